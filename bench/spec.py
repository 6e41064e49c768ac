"""What a workload is made of. docs/benchmarks.md shows how to write one."""

import fnmatch
import functools
import importlib
import inspect
import itertools
import math
import pkgutil
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bench import data, workloads

SYNTHETIC = "-synthetic"


def relative_error(ours: Any, theirs: Any) -> float:
    """The worst relative difference between two numbers or arrays; NaN if either holds one."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    if ours.shape != theirs.shape:
        return math.inf
    scale = np.maximum(np.abs(ours), np.abs(theirs))
    return float(np.max(np.abs(ours - theirs) / np.where(scale == 0, 1, scale)))


@dataclass(frozen=True)
class Peer:
    """Another way to the same answer. With a module of fastot, a baseline of our own."""

    name: str
    module: str  # imported outside the timer, and handed to `run`
    run: Callable[[Any], Any]
    target: float | None = None  # the least wanted ratio of its time to fastot's
    answer: Callable[[Any], Any] = lambda result: result  # applied outside the timer

    def call(self) -> Callable[[], Any]:
        """`run`, with its module imported."""
        return functools.partial(self.run, importlib.import_module(self.module))


@dataclass(frozen=True)
class Race:
    """fastot and its peers, timed in turn. Yielding one gives back its `Outcome`."""

    ours: Callable[[], Any]
    peers: Sequence[Peer] = ()
    label: str = ""
    per: int = 1  # the pairs or queries in a run; times are given for one of them
    error: Callable[[Any, Any], float] | None = relative_error  # None if Figures judge the answers
    tolerance: float = 1e-9
    also: Mapping[str, Callable[[], Any]] = field(default_factory=dict)  # more routes, no target
    warm_up: Callable[[], Any] | None = None  # a small stand-in, where `ours` is long
    count: Callable[[], float] | None = None  # the pivots or sweeps that the workload `counts`
    within: float | None = None  # seconds; the target of a race without peers


class Outcome(NamedTuple):
    """By contender: "fastot", a peer's name or a key of `Race.also`. Absent peers are left out."""

    seconds: dict[str, float]
    answers: dict[str, Any]
    spreads: dict[str, float | None]  # see `measure.spread`


@dataclass(frozen=True)
class Figure:
    """A plain measurement, and its target if it has one."""

    label: str
    value: float
    unit: str = ""  # "s" and "B" are shown with a prefix
    at_least: float | None = None
    at_most: float | None = None
    spread: float | None = None  # of a time's samples; see `measure.spread`
    judges: bool = False  # whether it is an answer's error, which fails the command above `at_most`


Steps = Generator[Race | Figure, Any, None]


@dataclass(frozen=True)
class Workload:
    """A generator of races and figures, and how to run it. See `workload`."""

    name: str
    function: Callable[..., Steps]
    threads: int | None
    sizes: Sequence[Any]
    tracked: Sequence[Any]
    digits: bool
    counts: str | None
    memory: bool
    reference: bool
    needs: str | None

    @property
    def title(self) -> str:
        """The name that results go under: made-up digits are never mistaken for MNIST."""
        return self.name + (SYNTHETIC if self.digits and not data.has_mnist() else "")

    def steps(self, size: Any) -> Steps:
        return self.function() if size is None else self.function(size)

    def first_race(self, size: Any) -> Race:
        """The race whose fastot side the regression suites follow."""
        return next(step for step in self.steps(size) if isinstance(step, Race))


def workload(
    name: str,
    *,
    threads: int | None = 1,
    sizes: Sequence[Any] = (None,),
    tracked: Sequence[Any] | bool = False,
    digits: bool = False,
    counts: str | None = None,
    memory: bool = True,
    reference: bool = False,
    needs: str | None = None,
) -> Callable[[Callable[..., Steps]], Workload]:
    """Declare a generator of `Race` and `Figure` rows. Its docstring describes the input.

    Parameters
    ----------
    threads : the limit for every library in the comparison; None for all cores.
    sizes : the generator's argument in the comparison, one run each. Empty keeps it out.
    tracked : its arguments in asv and pytest-benchmark, or True for `sizes`. Keep these quick.
    digits : whether it calls `bench.data.digits`.
    counts : what `Race.count` counts, such as "pivots".
    memory : whether the suites track peak memory; False if the work is done in other processes.
    reference : whether the suites also time the first peer, which must need no other package.
    needs : an extra's module, without which the suites skip it.
    """
    followed = sizes if tracked is True else tracked or ()
    return lambda function: Workload(
        name, function, threads, sizes, followed, digits, counts, memory, reference, needs
    )


def beside(usual: Race, others: list[Race], *most: float) -> Steps:
    """Each of the `others` may take at `most` so many times as long as the `usual` one.

    That is one number for all, or one for each.
    """
    seconds = (yield usual).seconds["fastot"]
    for race, limit in zip(others, itertools.cycle(most)):
        ratio = (yield race).seconds["fastot"] / seconds
        yield Figure(f"{race.label}: time over that of {usual.label}", ratio, "×", at_most=limit)


def discover() -> dict[str, Workload]:
    """Every workload by name, in the order of modules and then of their source."""
    found: dict[str, Workload] = {}
    for info in pkgutil.iter_modules(workloads.__path__, f"{workloads.__name__}."):
        for value in vars(importlib.import_module(info.name)).values():
            if isinstance(value, Workload) and found.setdefault(value.name, value) is not value:
                raise ValueError(f"two workloads are named {value.name}")
    return found


def select(known: Collection[str], patterns: Sequence[str]) -> list[str]:
    """The names that match any pattern, or all of them if there is none."""
    chosen = []
    for pattern in patterns or ["*"]:
        if not (names := fnmatch.filter(known, pattern)):
            raise LookupError(f"nothing is named {pattern}; choose from {', '.join(known)}")
        chosen += names
    return list(dict.fromkeys(chosen))


def subject(item: Workload) -> str:
    """The first line of the docstring of the workload's module."""
    return (inspect.getdoc(inspect.getmodule(item.function)) or "").splitlines()[0].rstrip(".")
