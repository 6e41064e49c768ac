"""The census's problems. A seed decides everything about one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

Generator = np.random.Generator

LARGEST = 2000
DIMENSIONS = (1, 2, 2, 3, 8, 64, 768)
FORMS = ("balanced", "balanced", "unbalanced", "debiased", "debiased and unbalanced")


class Sample(NamedTuple):
    """Two sets of points. Weights of None are uniform, and `edit` changes the costs in place."""

    x: np.ndarray
    y: np.ndarray
    a: np.ndarray | None = None
    b: np.ndarray | None = None
    edit: Callable[[np.ndarray], None] | None = None


def _normal(rng: Generator, n: int, d: int) -> Sample:
    x, y = rng.normal(size=(2, n, d))
    return Sample(x, y + rng.choice([0, 0.5, 3]))


def _heavy_tailed(rng: Generator, n: int, d: int) -> Sample:
    freedom = rng.choice([1, 2, 3])  # Student's t, of which the first is Cauchy's
    scales = np.sqrt(rng.chisquare(freedom, (2, n, 1)) / freedom)
    return Sample(*rng.normal(size=(2, n, d)) / scales)


def _clustered(rng: Generator, n: int, d: int) -> Sample:
    centres = rng.normal(size=(rng.integers(2, 21), d))
    x, y = centres[rng.integers(len(centres), size=(2, n))]
    if rng.random() < 0.5:  # Each cluster is then closed, with as many targets as sources.
        y = rng.permutation(x)
    width = 10 ** rng.uniform(-2, -0.5)
    return Sample(x + width * rng.normal(size=(n, d)), y + width * rng.normal(size=(n, d)))


def _resampled(rng: Generator, n: int, d: int) -> Sample:
    both = rng.normal(size=(n, d))[rng.integers(n, size=(2, n))]
    return Sample(*both + rng.choice([0, 1e-6, 1e-2]) * rng.normal(size=both.shape))


def _identical(rng: Generator, n: int, d: int) -> Sample:
    x = rng.normal(size=(n, d))
    return Sample(x, x if rng.random() < 0.5 else rng.permutation(x))


def _slightly_unequal(rng: Generator, n: int, d: int) -> Sample:
    sample = (_normal, _clustered)[rng.integers(2)](rng, n, d)
    return Sample(sample.x, sample.y[: n - rng.integers(1, 2 + n // 50)])


def _very_unequal(rng: Generator, n: int, d: int) -> Sample:
    sample = (_normal, _clustered)[rng.integers(2)](rng, n, d)
    return Sample(sample.x, sample.y[: max(2, int(n / 10 ** rng.uniform(0.5, 2.5)))])


def _nearly_uniform(rng: Generator, n: int, d: int) -> Sample:
    sample = (_normal, _clustered)[rng.integers(2)](rng, n, d)
    a, b = 1 + 10 ** rng.uniform(-8, -1) * rng.uniform(-1, 1, (2, n))
    return Sample(sample.x, sample.y, a, b)


def _histograms(rng: Generator, n: int, d: int) -> Sample:
    side = n if d == 1 else math.isqrt(n)
    grid = np.indices((side,) * min(d, 2), float).reshape(min(d, 2), -1).T
    bins = grid if d <= 2 else rng.random((n, d))
    if rng.random() < 0.3:  # bells, whose tails span many orders of magnitude
        distances = cdist(bins[rng.integers(len(bins), size=2)], bins, "sqeuclidean")
        a, b = np.exp(-(10 ** rng.uniform(0, 2, (2, 1))) * distances / distances.max())
    else:
        a, b = rng.dirichlet(np.full(len(bins), rng.choice([0.05, 0.5, 1, 10])), 2)
    return Sample(bins, bins, a, b)


def _outliers(rng: Generator, n: int, d: int) -> Sample:
    both = rng.normal(size=(2, n, d))
    for points in both[: rng.integers(1, 3)]:
        count = rng.integers(1, 2 + n // 20)
        points[:count] *= 10 ** rng.uniform(1, 3, (count, 1))
    return Sample(*both, *(rng.dirichlet(np.ones(n), 2) if rng.random() < 0.5 else ()))


def _barred(rng: Generator, n: int, d: int, cost: float) -> Sample:
    """Most moves are dear, or all but one from a few rows. With a finite cost, some get used."""
    a, b = rng.dirichlet(np.ones(n), 2) if rng.random() < 0.5 else np.full((2, n), 1 / n)
    if rng.random() < 0.5:
        barred = rng.random((n, n)) < rng.choice([0.1, 0.5, 0.9])
    else:
        barred = np.repeat(np.arange(n)[:, None] <= rng.integers(3), n, axis=1)
    np.fill_diagonal(barred, False)
    if cost > 1e8:  # Keep a plan open: the one that moves the mass in order.
        rows, columns = np.cumsum([a, b], axis=1)
        overlap = np.minimum.outer(rows, columns) - np.maximum.outer(rows - a, columns - b)
        barred &= overlap < 1e-13

    def edit(costs: np.ndarray) -> None:
        costs[barred] = cost * np.median(costs)

    return Sample(*rng.normal(size=(2, n, d)), a, b, edit)


def _huge_costs(rng: Generator, n: int, d: int) -> Sample:
    return _barred(rng, n, d, rng.choice([1e2, 1e4, 1e6, 1e15, 1e300]))


def _forbidden_moves(rng: Generator, n: int, d: int) -> Sample:
    return _barred(rng, n, d, math.inf)


FAMILIES = {
    "normal": _normal,
    "heavy-tailed": _heavy_tailed,
    "clustered": _clustered,
    "resampled": _resampled,
    "identical": _identical,
    "slightly unequal sizes": _slightly_unequal,
    "very unequal sizes": _very_unequal,
    "nearly uniform weights": _nearly_uniform,
    "weighted histograms": _histograms,
    "outliers": _outliers,
    "huge costs": _huge_costs,
    "forbidden moves": _forbidden_moves,
}


class Problem(NamedTuple):
    """`points` is (x, y, metric) if the costs are their plain distances."""

    seed: int
    family: str
    form: str
    a: np.ndarray
    b: np.ndarray
    costs: np.ndarray
    points: tuple[np.ndarray, np.ndarray, str] | None
    reg: float
    rho: tuple[float, float] | None
    tol: float

    def __str__(self) -> str:
        rho = f", rho {self.rho[0]:.2g} and {self.rho[1]:.2g}" if self.rho else ""
        return (
            f"seed {self.seed}: {self.family}, {self.form}, {len(self.a)} by {len(self.b)}, "
            f"reg {self.reg:.2g}{rho}, tol {self.tol:g}"
        )


def draw(seed: int, largest: int = LARGEST) -> Problem:
    """Families take turns. The size and `reg` are uniform in their logarithms."""
    rng, family = np.random.default_rng(seed), list(FAMILIES)[seed % len(FAMILIES)]
    n = round(5 * (largest / 5) ** rng.random())
    sample = FAMILIES[family](rng, n, rng.choice(DIMENSIONS))
    x, y, metric = sample.x, sample.y, ("sqeuclidean", "euclidean")[rng.random() < 0.3]
    a, b = (np.ones(len(p)) if w is None else w for p, w in ((x, sample.a), (y, sample.b)))
    costs = cdist(x, y, metric)
    median = float(np.median(costs[costs > 0])) if costs.any() else 1.0
    if sample.edit:
        sample.edit(costs)
    if rng.random() < 0.5:
        x, y, a, b, costs = y, x, b, a, costs.T.copy()

    form, rho, mass = FORMS[rng.integers(len(FORMS))], None, 1.0
    if "unbalanced" in form:
        rho, mass = median * 10 ** rng.uniform(-2, 2), rng.choice([1, 10 ** rng.uniform(-1, 1)])
    reg, tol = median * 10 ** rng.uniform(-4, 1), float(rng.choice([1e-6, 1e-9]))
    points, penalties = None if sample.edit else (x, y, metric), None
    if rho:  # The sides have one penalty, or two, or one of them must hold.
        other = (rho, median * 10 ** rng.uniform(-2, 2), math.inf)[rng.integers(3)]
        penalties = (rho, other) if rng.random() < 0.5 else (other, rho)
    a, b = a / a.sum(), mass * b / b.sum()
    return Problem(seed, family, form, a, b, costs, points, reg, penalties, tol)
