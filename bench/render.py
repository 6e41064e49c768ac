"""Turn recorded rows into text, and the recorded results into docs/performance.md."""

import inspect
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bench.record import RESULTS, Row
from bench.spec import SYNTHETIC, Workload, subject

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"

_INTRODUCTION = """\
# Performance

<!-- Written by `make compare` from bench/results/. Edit bench/render.py, not this page. -->

`make compare` measures every figure here and writes this page; `make compare W="NAME ..."`
repeats single workloads. A speed-up is the peer's time over fastot's, both taken in one run with
the same number of threads. "Differ by" is the worst difference between their answers, relative
unless the workload says otherwise. [Benchmarks](benchmarks.md) has the rules.
"""
_PREFIXES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}
_RACE_COLUMNS = ("Case", "fastot", "Peer", "Peer's time", "Speed-up", "Target", "Differ by")
_FIGURE_COLUMNS = ("Case", "Measured", "Target")


class _Result(NamedTuple):
    title: str
    workload: Workload
    record: dict[str, Any]


def _quantity(value: float, unit: str = "") -> str:
    if prefixes := _PREFIXES.get(unit):
        scale, unit = next((p for p in prefixes if abs(value) >= p[0]), prefixes[-1])
        value /= scale
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return number + unit if unit in ("", "×", "%") else f"{number} {unit}"


def _speed_up(row: Row) -> float | None:
    """None where there is nothing to claim: the peer is absent, or the answers differ."""
    return row["peer_seconds"] / row["seconds"] if row["peer_seconds"] and row["agrees"] else None


def _bounds(row: Row) -> Iterator[tuple[str, bool]]:
    """Each target of the row as text, and whether it is met."""
    if "peer" in row:
        if row["target"] is not None and row["peer_seconds"]:
            yield f"≥ {_quantity(row['target'], '×')}", (_speed_up(row) or 0) >= row["target"]
        return
    if row["at_least"] is not None:
        yield f"≥ {_quantity(row['at_least'], row['unit'])}", row["value"] >= row["at_least"]
    if row["at_most"] is not None:
        yield f"≤ {_quantity(row['at_most'], row['unit'])}", row["value"] <= row["at_most"]


def cells(row: Row) -> list[str]:
    """The row as a table shows it."""
    target = ", ".join(f"{text} {'met' if met else '**missed**'}" for text, met in _bounds(row))
    if "peer" not in row:
        return [row["label"], _quantity(row["value"], row["unit"]), target]
    error = "" if row["error"] is None else f"{row['error']:.1g}"
    if ratio := _speed_up(row):
        theirs = [_quantity(row["peer_seconds"], "s"), _quantity(ratio, "×")]
    else:
        theirs = ["not installed", ""] if row["agrees"] else ["", "**failed: answers differ**"]
    return [row["label"], _quantity(row["seconds"], "s"), row["peer"], *theirs, target, error]


def _table(columns: Iterable[str], lines: list[list[str]]) -> list[str]:
    """Markdown, without the columns that are empty throughout."""
    kept = [column for column in zip(columns, *lines, strict=True) if any(column[1:])]
    if not kept:
        return []
    header, *body = ("| " + " | ".join(line) + " |" for line in zip(*kept, strict=True))
    return [header, "|" + "---|" * len(kept), *body, ""]


def _section(result: _Result) -> list[str]:
    rows, threads = result.record["rows"], result.record["threads"]
    description = inspect.getdoc(result.workload.function) or ""
    if result.title.endswith(SYNTHETIC):
        description += " Made-up pen strokes stand in for the digits."
    return [
        f"### {result.title}\n",
        f"{description} {'One thread' if threads == 1 else f'{threads} threads'}.\n",
        *_table(_RACE_COLUMNS, [cells(row) for row in rows if "peer" in row]),
        *_table(_FIGURE_COLUMNS, [cells(row) for row in rows if "peer" not in row]),
    ]


def _summary(results: list[_Result]) -> str:
    verdicts = [
        (result.title, met)
        for result in results
        for row in result.record["rows"]
        for _, met in _bounds(row)
    ]
    text = f"{sum(met for _, met in verdicts)} of {len(verdicts)} targets are met."
    if missed := dict.fromkeys(f"[{title}](#{title})" for title, met in verdicts if not met):
        text += f" The misses are in {', '.join(missed)}."
    return text + "\n"


def _settings(results: list[_Result]) -> list[str]:
    """One line for each machine and day; a workload lists only the libraries that it loaded."""
    lines: dict[tuple[str, str], tuple[set[str], list[str]]] = {}
    for title, _, record in results:
        versions, titles = lines.setdefault((record["date"], record["hardware"]), (set(), []))
        versions.update(map(" ".join, record["versions"].items()))
        titles.append(title)
    return _table(
        ("Date", "Hardware", "Versions", "Workloads"),
        [
            [*key, ", ".join(sorted(versions, key=str.lower)), ", ".join(titles) * (len(lines) > 1)]
            for key, (versions, titles) in lines.items()
        ],
    )


def _bars(results: list[_Result]) -> dict[str, tuple[float, float | None]]:
    """(speed-up, target) by label: each workload's worst case with a target against each peer."""
    bars: dict[str, tuple[float, float | None]] = {}
    for title, _, record in results:
        for row in record["rows"]:
            if "peer" in row and not row["baseline"] and row["target"] and _speed_up(row):
                label, bar = f"{title} / {row['peer']}", (_speed_up(row), row["target"])
                bars[label] = min(bars.get(label, bar), bar)
    return bars


def _chart(bars: dict[str, tuple[float, float | None]], file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    ratios, targets = zip(*bars.values(), strict=True)
    figure = Figure(figsize=(8, 1.2 + 0.27 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if ratio >= target else "#d98032" for ratio, target in bars.values()]
    labels = [label.replace("`", "") for label in bars]
    axes.barh(labels, [ratio - 1 for ratio in ratios], 0.7, left=1, color=colours)
    axes.plot(targets, range(len(bars)), "k|", markersize=13, markeredgewidth=1.5)
    for place, bar in enumerate(bars.values()):
        axes.text(1.1 * max(*bar, 1), place, _quantity(bar[0], "×"), va="center", fontsize=9)
    axes.set(xscale="log", xlim=(0.8 * min(1, *ratios), 2.5 * max(*ratios, *targets)))
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.set_xlabel("times as fast as the peer, in the slowest case that has a target")
    axes.set_title("Ticks mark the targets; orange bars miss theirs", fontsize=10)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.hashsalt": "fastot", "svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})


def write_page(workloads: Iterable[Workload], folder: Path = RESULTS, page: Path = PAGE) -> None:
    """Write the page and its chart from the results in `folder`."""
    results = [
        _Result(file.stem, item, json.loads(file.read_text()))
        for item in workloads
        for file in (folder / f"{item.name}.json", folder / f"{item.name}{SYNTHETIC}.json")
        if file.exists()
    ]
    lines = [_INTRODUCTION, _summary(results)]
    if bars := _bars(results):
        _chart(bars, page.with_suffix(".svg"))
        lines.append(f"![Speed-ups over the peers]({page.stem}.svg)\n")
    for heading, group in itertools.groupby(results, lambda result: subject(result.workload)):
        lines += [f"## {heading}\n", *itertools.chain.from_iterable(map(_section, group))]
    lines += ["## Hardware and versions\n", *_settings(results)]
    page.write_text("\n".join(lines), encoding="utf-8")
