"""The series, by name. Their ranges reach past each threshold between two of fastot's methods."""

import math
from collections.abc import Iterator

import numpy as np

from bench import data
from bench.cliffs import cases
from bench.cliffs.walk import Series

_STEP = 1.3
_REG = 0.05  # of the typical cost
_PIXEL_REG = 1.6
_AREA = 100_000  # n·m, while the aspect ratio changes

Named = Iterator[tuple[str, Series]]


def ladder(first: float, last: float, step: float = _STEP) -> list[float]:
    """From `first` to `last`, up or down, by one factor of at most `step`."""
    count = math.ceil(abs(math.log(last / first)) / math.log(step))
    return np.geomspace(first, last, count + 1).tolist()


def counts(first: int, last: int, step: float = _STEP) -> list[int]:
    return list(dict.fromkeys(map(round, ladder(first, last, step))))


def _sides(first: int, last: int) -> list[int]:
    """The sides of squares whose numbers of bins make a ladder."""
    return counts(first, last, math.sqrt(_STEP))


def _either_solver(reg: float | None) -> Named:
    yield "array-size", Series(counts(4, 2600), lambda n: cases.array(n, n, reg))
    yield "random-size", Series(counts(4, 1500), lambda n: cases.random_costs(n, reg))
    yield "points-size", Series(counts(4, 3400), lambda n: cases.points(n, n, reg))
    yield "embeddings-size", Series(counts(16, 1400), lambda n: cases.points(n, n, reg, 768))
    yield "dimension-200", Series(counts(2, 1000), lambda d: cases.points(200, 200, reg, d))
    yield "dimension-1100", Series(counts(2, 1000), lambda d: cases.points(1100, 1100, reg, d))
    yield "dimension-2100", Series(counts(2, 10), lambda d: cases.points(2100, 2100, reg, d))

    few = counts(math.isqrt(_AREA), 2)
    yield "aspect-wide", Series(few, lambda n: cases.array(n, _AREA // n, reg))
    yield "aspect-tall", Series(few, lambda m: cases.array(_AREA // m, m, reg))
    yield "ten-to-many", Series(counts(50, 70_000), lambda m: cases.points(10, m, reg))
    yield "many-to-ten", Series(counts(50, 70_000), lambda n: cases.points(n, 10, reg))
    yield "few-to-20000", Series(counts(30, 350), lambda n: cases.points(n, 20_000, reg))

    yield "grid-size", Series(_sides(4, 56), lambda side: cases.grid(side, "euclidean", reg))
    yield "squared-size", Series(_sides(4, 64), lambda side: cases.grid(side, "sqeuclidean", reg))
    yield "grid-fill", Series(ladder(0.05, 1), lambda f: cases.grid(52, "sqeuclidean", reg, f))


def _by_reg() -> Named:
    shares = ladder(1, 0.001)
    yield "array-reg", Series(shares, lambda reg: cases.array(100, 100, reg))
    yield "points-reg", Series(shares, lambda reg: cases.points(700, 700, reg))
    yield "grid-reg", Series(shares, lambda reg: cases.grid(40, "sqeuclidean", reg))


def _large() -> Named:
    sizes = counts(2000, 50_000)
    yield "digits-size", Series(sizes, lambda n: cases.large(n, 0.05, True))
    yield "normal-size", Series(sizes, lambda n: cases.large(n, 0.05, False))
    yield "tol", Series(ladder(1e-3, 1e-10, 3), lambda tol: cases.large(10_000, 0.05, True, tol))
    yield "reg", Series(ladder(0.3, 0.005), lambda reg: cases.large(10_000, reg, True))
    yield "exact-size", Series(counts(5000, 20_000), lambda n: cases.large(n, None, True))


def _assignments() -> Named:
    sizes, copy = counts(4, 2500), data.noisy_copy_costs
    yield "random-size", Series(sizes, lambda n: cases.assignment(data.random_costs(n)))
    yield "clouds-size", Series(sizes, lambda n: cases.assignment(copy(n, 1)))
    yield "copies-size", Series(sizes, lambda n: cases.assignment(copy(n, 0.01)))
    yield "noise", Series(ladder(0.001, 1), lambda noise: cases.assignment(copy(700, noise)))


def _pairwise(reg: float | None, sweeps: int | None = None) -> Named:
    yield "fill", Series(ladder(0.05, 1), lambda fill: cases.pairwise(reg, sweeps, fill=fill))
    most = 32 if reg is None else 50
    yield "bins", Series(_sides(4, most), lambda side: cases.pairwise(reg, sweeps, side))
    if reg is not None:
        regs = ladder(10, 0.2)
        yield "reg-full", Series(regs, lambda reg: cases.pairwise(reg, sweeps))
        yield "reg-sparse", Series(regs, lambda reg: cases.pairwise(reg, sweeps, fill=0.2))
        yield "pairs", Series(counts(1, 64), lambda k: cases.pairwise(reg, sweeps, 20, count=k))


SERIES = {
    f"{group}-{name}": series
    for group, named in [
        ("exact", _either_solver(None)),
        ("sinkhorn", _either_solver(_REG)),
        ("sinkhorn", _by_reg()),
        ("large", _large()),
        ("assignment", _assignments()),
        ("pairwise-exact", _pairwise(None)),
        ("pairwise-sinkhorn", _pairwise(_PIXEL_REG)),
        ("pairwise-sweeps", _pairwise(_PIXEL_REG, 20)),
    ]
    for name, series in named
}
