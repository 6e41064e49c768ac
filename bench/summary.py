"""Group all recorded speed-ups into tasks, each with its worst case."""

import fnmatch
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from bench import tables
from bench.record import Result

# These only name the groups. A workload that matches no pattern becomes a task of its own.
_TASKS = {
    "Exact distances between digits": ("exact-w?", "knn-mnist", "linearize"),
    "Exact distances between other small items": ("exact-patches", "jets*"),
    "Sinkhorn distances between digits": ("sinkhorn-*",),
    "Sinkhorn between many full histograms": ("shared-*",),
    "Small problems, in a loop or a batch": ("tiny", "compat-loop", "batch-*"),
    "Few points to many": ("few-to-many*", "general-unequal"),
    "One problem of up to 4,000 points a side": ("cloud-*", "general-*"),
    "Sinkhorn on hard problems": ("equal-samples", "census-families"),
    "PyTorch losses, and unequal masses": ("torch-*", "two-penalties", "partial"),
    "Gromov-Wasserstein": ("gromov-*",),
    "Tracking and persistence diagrams": ("tracking", "diagrams"),
    "A test for drift": ("two-sample",),
    "Assignments": ("assignment",),
    "Embeddings and documents": ("embeddings*", "dist", "wmd"),
    "Photographs and barycenters": ("photo-*", "barycenter"),
    "Graphs and sparse moves": ("sparse-*", "graph-w1", "curvature"),
    "Lines, circles and the sliced distance": ("line*", "partial-line", "circle", "sliced"),
    "t-SNE and its perplexity search": ("tsne-*", "perplexity"),
}
# The label of a figure that is a speed-up, from a workload that times its peers by itself.
_RATIO = re.compile(r"(?P<label>.+): (?P<peer>.+)'s time over that")


class Case(NamedTuple):
    """One problem, against one peer."""

    speed_up: float
    title: str  # of the workload
    label: str
    peer: str
    seconds: float = 0.0  # fastot's, if it was recorded


class Task(NamedTuple):
    words: str
    cases: list[Case]  # each against its quickest peer

    @property
    def worst(self) -> Case:
        return min(self.cases)

    @property
    def median(self) -> float:
        return statistics.median(case.speed_up for case in self.cases)


def falls_short(result: Result) -> bool:
    """Whether answers differ, or figures judge the answers and one of them misses its target."""
    rows = result.record["rows"]
    judged = any(row.get("peer_seconds") and row["error"] is None for row in rows)
    missed = any(tables.misses(row) for row in rows if "peer" not in row)
    return (judged and missed) or not all(row.get("agrees", True) for row in rows)


def _cases(result: Result) -> Iterator[Case]:
    for row in result.record["rows"]:
        if "peer" in row:
            if not row["baseline"] and (ratio := tables.speed_up(row)):
                yield Case(ratio, result.title, row["label"], row["peer"], row["seconds"])
        elif found := _RATIO.match(row["label"]):
            yield Case(row["value"], result.title, found["label"], found["peer"])


def _against_the_quickest(result: Result) -> list[Case]:
    cases: dict[str, Case] = {}
    for case in _cases(result):
        cases[case.label] = min(cases.get(case.label, case), case)
    return list(cases.values())


def counted(result: Result) -> list[Case]:
    """A workload that falls short can only count as a loss."""
    cases = _against_the_quickest(result)
    return [case for case in cases if case.speed_up < 1] if falls_short(result) else cases


def _words(name: str) -> str:
    for words, patterns in _TASKS.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            return words
    return name


def tasks(results: list[Result]) -> list[Task]:
    """Every case that has a peer, by task."""
    found: dict[str, list[Case]] = {words: [] for words in _TASKS}
    for result in results:
        found.setdefault(_words(result.workload.name), []).extend(counted(result))
    return [Task(words, cases) for words, cases in found.items() if cases]
