"""The recorded results as docs/performance.md, and in full for the site."""

import inspect
import itertools
from collections.abc import Iterable
from pathlib import Path

from bench import chart, summary, tables
from bench.record import RESULTS, Result, load, load_cliffs
from bench.spec import SYNTHETIC, Workload, subject

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"

_TITLE = """\
# Performance

<!-- Written by `make compare` from bench/results/. Edit bench/render.py, not this page. -->

A **speed-up** is the time of the quickest other library that was run on a case, over fastot's time.
Below 1×, fastot is the slower. Each row covers all the cases of its task, and names the worst of
them. `make compare` measures every figure, and the [records](records.md) have them all.
"""
_HEADLINES = """\
## The workloads

Each row is the worst case of one workload, against the quickest other library.
"""
_CLIFFS = """\
## Cliffs

[`make cliffs`](benchmarks.md#find-the-cliffs) steps through series of problems on one thread. It
flags a step where the time changes much more than the size, or where another library wins. In the
series `regret-*`, it flags a random problem on which another of fastot's methods is twice as quick
as the chosen one. Each row has the worst flag of one series, or every regret that was found.
{flagged} of the {walked} series have any, on {hardware}.
"""
_TASK_COLUMNS = ("Task", "Worst speed-up", "Median", "Cases", "The worst case", "Against")


def _links(results: Iterable[Result]) -> str:
    return ", ".join(f"[{result.title}](records.md#{result.title})" for result in results)


def _task_cells(task: summary.Task) -> list[str]:
    worst = task.worst
    return [
        task.words,
        f"**{tables.quantity(worst.speed_up, '×')}**",
        tables.quantity(task.median, "×"),
        str(len(task.cases)),
        ", ".join(filter(None, [f"[{worst.title}](records.md#{worst.title})", worst.label])),
        worst.peer,
    ]


def _caveats(results: list[Result]) -> str:
    """What the first table does not show."""
    machines = sorted({result.record["hardware"] for result in results})
    sentences = [f"The hardware is {machines[0]}."] if len(machines) == 1 else []
    if len(machines) > 1:
        sentences.append(
            f"The workloads were measured on {len(machines)} machines, and each record names its "
            "own. Times from different machines cannot be compared."
        )
    if short := _links(filter(summary.falls_short, results)):
        sentences.append(
            f"No speed-up is counted from {short}, where fastot's answer differs from a peer's or "
            "falls short of its quality."
        )
    if missed := _links(r for r in results if any(map(tables.misses, r.record["rows"]))):
        sentences.append(f"A target is missed in {missed}.")
    return "\n".join(sentences) + "\n"


def _section(result: Result) -> list[str]:
    record = result.record
    description = inspect.getdoc(result.workload.function) or ""
    if result.title.endswith(SYNTHETIC):
        description += " Made-up pen strokes stand in for the digits."
    threads = "one thread" if record["threads"] == 1 else f"{record['threads']} threads"
    races = [tables.cells(row) for row in record["rows"] if "peer" in row]
    figures = [tables.cells(row) for row in record["rows"] if "peer" not in row]
    return [
        f"### {result.title}\n",
        f"{description}\n",
        f"Measured with {threads} on {record['hardware']}.\n",
        *tables.table(tables.RACE_COLUMNS, races),
        *tables.table(tables.FIGURE_COLUMNS, figures),
    ]


def _settings(results: list[Result]) -> list[str]:
    """One line for each machine and day; a workload lists only the libraries that it loaded."""
    lines: dict[tuple[str, str], tuple[set[str], list[str]]] = {}
    for title, _, record in results:
        versions, titles = lines.setdefault((record["date"], record["hardware"]), (set(), []))
        versions.update(map(" ".join, record["versions"].items()))
        titles.append(title)
    return tables.table(
        ("Date", "Hardware", "Versions", "Workloads"),
        [
            [*key, ", ".join(sorted(versions, key=str.lower)), ", ".join(titles) * (len(lines) > 1)]
            for key, (versions, titles) in lines.items()
        ],
    )


def _headline(result: Result) -> list[str]:
    worst = min(summary.counted(result))
    speed_up = tables.quantity(worst.speed_up, "×")
    time = tables.quantity(worst.seconds, "s") if worst.seconds else ""
    return [_links([result]), worst.label, time, speed_up, worst.peer]


def _cliffs(folder: Path) -> list[str]:
    if not (series := load_cliffs(folder)):
        return []
    rows = [
        [f"`{name}`", str(len(flags)), "<br>".join(flags if "regret" in name else flags[:1])]
        for name, s in series.items()
        if (flags := s["flags"])
    ]
    hardware = " and ".join(sorted({own["hardware"] for own in series.values()}))
    text = _CLIFFS.format(flagged=len(rows), walked=len(series), hardware=hardware)
    return [text, *tables.table(("Series", "Flags", "The worst"), rows)]


def write_page(workloads: Iterable[Workload], folder: Path = RESULTS, page: Path = PAGE) -> None:
    """Write the page and its chart from the results in `folder`."""
    results = load(workloads, folder)
    tasks = summary.tasks(results)
    lines = [_TITLE, *tables.table(_TASK_COLUMNS, list(map(_task_cells, tasks))), _caveats(results)]
    if tasks:
        chart.draw(tasks, page.with_suffix(".svg"))
        lines.append(f"![The worst and the median speed-up of each task]({page.stem}.svg)\n")
    headlines = [_headline(result) for result in results if summary.counted(result)]
    lines += [
        _HEADLINES,
        *tables.table(("Workload", "Case", "fastot", "Speed-up", "Against"), headlines),
    ]
    page.write_text("\n".join(lines + _cliffs(folder)), encoding="utf-8")


def records(results: list[Result]) -> str:
    """Every row of every workload, as the sections of a page."""
    lines = []
    for heading, group in itertools.groupby(results, lambda result: subject(result.workload)):
        lines += [f"## {heading}\n", *itertools.chain.from_iterable(map(_section, group))]
    return "\n".join([*lines, "## Hardware and versions\n", *_settings(results)])
