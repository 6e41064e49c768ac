"""Run one workload in this process, and describe what happened as plain JSON values."""

import contextlib
import datetime
import json
import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from bench.measure import FULL, ONCE, Effort, best_times
from bench.spec import SYNTHETIC, Figure, Outcome, Race, Workload

RESULTS = Path(__file__).parent / "results"

Row = dict[str, Any]

_LIBRARIES = {
    "numba": "numba",
    "numpy": "numpy",
    "scipy": "scipy",
    "ot": "POT",
    "regot": "regot",
    "lap": "lapx",
    "pylmcf": "pylmcf",
    "wasserstein": "wasserstein",
    "ortools": "ortools",
    "sklearn": "scikit-learn",
    "openTSNE": "openTSNE",
    "tsne_h2pack": "tsne-h2pack",
    "sklearnex": "scikit-learn-intelex",
}


class Result(NamedTuple):
    title: str
    workload: Workload
    record: dict[str, Any]  # the `setting`, and the rows


def load(workloads: Iterable[Workload], folder: Path = RESULTS) -> list[Result]:
    """What has been recorded for the workloads, on real or made-up digits."""
    return [
        Result(file.stem, item, json.loads(file.read_text()))
        for item in workloads
        for file in (folder / f"{item.name}.json", folder / f"{item.name}{SYNTHETIC}.json")
        if file.exists()
    ]


def load_cliffs(folder: Path = RESULTS) -> dict[str, Any]:
    """For each series that has been walked, the hardware and its flags, the worst first."""
    file = folder / "cliffs.json"
    return json.loads(file.read_text()) if file.exists() else {}


def save_cliffs(series: str, flags: list[str], folder: Path = RESULTS) -> None:
    found = load_cliffs(folder) | {series: {"hardware": _hardware(), "flags": flags}}
    (folder / "cliffs.json").write_text(json.dumps(found, indent=1) + "\n")


def rows(item: Workload, *, once: bool = False) -> Iterator[Row]:
    """Run the workload at each of its sizes, and yield each row as it is measured."""
    for size in item.sizes:
        steps, outcome = item.steps(size), None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration:
                break
            if isinstance(step, Figure):
                outcome = None
                yield _figure_row(step)
                continue
            outcome = run_race(step, ONCE if once else FULL)
            yield from _race_rows(step, outcome)
            if item.counts and step.count:
                yield _figure_row(Figure(step.label, step.count(), item.counts))


def run_race(race: Race, effort: Effort) -> Outcome:
    """Warm fastot up, and time it beside the peers that are installed."""
    contenders = {"fastot": race.ours, **race.also}
    for run in [race.warm_up] if race.warm_up else contenders.values():
        run()
    installed = []
    for peer in race.peers:
        with contextlib.suppress(ModuleNotFoundError):
            contenders[peer.name] = peer.call()
            installed.append(peer)
    for peer in installed:
        if peer.module == "fastot" and not race.warm_up:
            contenders[peer.name]()
    outcome = best_times(contenders, effort)
    for peer in installed:
        outcome.answers[peer.name] = peer.answer(outcome.answers[peer.name])
    return outcome


def _figure_row(figure: Figure) -> Row:
    row = asdict(figure) | {"value": float(figure.value)}
    if row.pop("judges"):
        row["agrees"] = row["value"] <= figure.at_most
    return row


def _race_rows(race: Race, outcome: Outcome) -> Iterator[Row]:
    seconds = {name: time / race.per for name, time in outcome.seconds.items()}
    for route in ("fastot", *race.also):
        label = race.label if route == "fastot" else route
        if not race.peers:
            spread = outcome.spreads[route]
            yield _figure_row(Figure(label, seconds[route], "s", None, race.within, spread))
        for peer in race.peers:
            error = None
            if race.error and peer.name in seconds:
                error = float(race.error(outcome.answers[route], outcome.answers[peer.name]))
            yield {
                "label": label,
                "seconds": seconds[route],
                "spread": outcome.spreads[route],
                "peer": peer.name,
                "baseline": peer.module.partition(".")[0] == "fastot",
                "peer_seconds": seconds.get(peer.name),
                "peer_spread": outcome.spreads.get(peer.name),
                "target": peer.target if route == "fastot" else None,
                "error": error,
                "agrees": error is None or error <= race.tolerance,  # false for NaN
            }


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def setting(item: Workload) -> dict[str, Any]:
    """The date, the hardware and the versions of the libraries that this process has used."""
    versions = {
        name: metadata.version(name) for module, name in _LIBRARIES.items() if module in sys.modules
    }
    return {
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
        "hardware": _hardware(),
        "threads": min(item.threads or cores(), cores()),
        "versions": {"Python": platform.python_version()} | versions,
    }


def _hardware() -> str:
    return f"{_processor()}, {cores()} cores, {platform.system()} {platform.machine()}"


def _processor() -> str:
    with contextlib.suppress(OSError, IndexError):
        info = Path("/proc/cpuinfo").read_text()
        vectors = "AVX-512" if "avx512f" in info else "AVX2" if "avx2" in info else "no AVX2"
        model = re.findall(r"model name\s*: (.*)", info)[0]
        return f"{model.strip()} ({vectors})"
    return platform.processor() or platform.machine()
