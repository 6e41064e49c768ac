"""One pair of histograms and their cost: checked and converted."""

import functools
import math
from typing import NamedTuple, NoReturn

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import named
from fastot._kernels.base.vectors import UNEVEN
from fastot._kernels.model.ground import Side
from fastot._kernels.model.solvers import FREE, MOST
from fastot._kernels.model.survey import MASS_TOLERANCE, compress
from fastot._model import inputs, labelling
from fastot._model.costs import BinLayout, GivenCost, geometry_of
from fastot._model.errors import InfeasibleError
from fastot._model.geometry import Geometry
from fastot._model.staying import prices_on
from fastot._model.weights import mass_tolerance, refuse_weights, require_enough, require_masses
from fastot._runtime import threads

_FLOAT, _BIN = np.dtype(np.float64), np.dtype(np.uint32)
_SHARED_BINS = 1024
_LONG_TAIL = 20  # times the mean squared distance. A normal sample in the plane reaches 12.
_SAMPLE = 64  # bins a side, for `cost_rank`


class Problem(NamedTuple):
    geometry: Geometry
    a: Side
    b: Side
    totals: tuple[float, float]


def refuse_outcome(outcome: int, what: str, cause: str = "") -> NoReturn:
    """Raise for a solve that has no result."""
    if cause:
        raise InfeasibleError(f"no plan moves {what}: {cause}")
    if outcome == status.INFEASIBLE:
        raise InfeasibleError(f"no plan moves {what} without a forbidden move (a cost of +inf)")
    raise ValueError(f"moving {what} overflows float64; rescale the costs, the masses or reg")


def _read(value: object, name: str) -> tuple[np.ndarray | None, BinLayout | None]:
    """One histogram as an array, and what a cost must fit. None, for uniform, fits any."""
    if value is None:
        return None, None
    if type(value) is np.ndarray and value.dtype is _FLOAT:  # Tiny solves notice each call.
        return value, named(BinLayout, (name, value.shape, ()))
    array = inputs.real_array(value, name)
    return array, BinLayout(name, array.shape, () if array is value else labelling.of(value, name))


def uniform(bins: int) -> Side:
    """Small ones are shared, as making one takes a tenth of a tiny solve. Nothing writes to it."""
    return _shared_uniform(bins) if bins <= _SHARED_BINS else _new_uniform(bins)


def _new_uniform(bins: int) -> Side:
    return Side(np.arange(bins, dtype=_BIN), np.full(bins, 1 / bins))


_shared_uniform = functools.lru_cache(maxsize=16)(_new_uniform)


def sampled(side: Side, shrinkage: int) -> Side:
    """One bin from each of some equal shares of the mass: one for so many bins, or 256."""
    count = max(side.bins.size // shrinkage, min(side.bins.size, 256))
    levels = (np.arange(count) + np.random.default_rng(0).random(count)) / count
    places, repeats = np.unique(side.mass.cumsum()[:-1].searchsorted(levels), return_counts=True)
    return Side(side.bins[places], repeats / count)


def is_uneven(problem: Problem) -> bool:
    """Whether most bins of a side are very light beside its heaviest."""
    return any(side.mass.max() > UNEVEN * np.median(side.mass) for side in (problem.a, problem.b))


def has_long_tails(problem: Problem) -> bool:
    """Whether either cloud has a point much farther from its middle than a normal sample has."""
    ground = problem.geometry.ground
    for points in ground.x[problem.a.bins], ground.y[problem.b.bins]:
        scaled = points / (np.abs(points).max() or 1.0)
        squares = np.square(scaled - scaled.mean(axis=0)).sum(axis=1)
        if squares.max() > _LONG_TAIL * squares.mean():
            return True
    return False


def cost_rank(problem: Problem) -> float:
    """The effective rank of a sample of the costs, less their rows' and columns' means.

    Between points it is about the dimension that they fill, whatever their number of coordinates.
    """
    steps = (np.arange(_SAMPLE)[:, None] + [0.25, 0.75]) / _SAMPLE
    sides = zip((problem.a.bins, problem.b.bins), steps.T, strict=True)
    costs = problem.geometry.costs(
        threads.SOLO, *(bins[(at * bins.size).astype(int)] for bins, at in sides)
    )
    if not np.isfinite(costs).all():  # Forbidden moves leave it no rank.
        return math.nan
    for _ in range(2):  # The dearest rows and columns go, since an outlier would decide it alone.
        costs = costs[costs.sum(axis=1).argsort()[: -_SAMPLE // 8]].T
    costs = costs / (np.abs(costs).max() or 1.0)
    costs = costs - costs.mean(axis=0) - costs.mean(axis=1, keepdims=True) + costs.mean()
    gram = np.einsum("ik,jk->ij", costs, costs)
    return float(np.trace(gram) ** 2 / (np.square(gram).sum() or 1.0))


def read_side(weights: np.ndarray, name: str, may_be_empty: bool = False) -> tuple[Side, float]:
    """The non-empty bins, and the mass."""
    bins = weights.size
    places, shares = np.empty(bins, _BIN), weights.flatten()
    shares = shares if shares.dtype is _FLOAT else shares.astype(_FLOAT)
    count, total = compress(places, shares)
    if count == 0 and (weights.any() or not may_be_empty):
        refuse_weights(weights, name)
    if count < bins:
        places, shares = places[:count].copy(), shares[:count].copy()
    return named(Side, (places, shares)), total


def pose_partial(
    a: object,
    b: object,
    cost: GivenCost,
    mass: float,
    *,
    normalize: bool,
    n_jobs: int | None = 1,
    unmatched: object = None,
) -> Problem:
    """`pose`, for a plan of this `mass`. If that is left open, a side may be empty."""
    is_open = mass in (FREE, MOST)
    options = {"normalize": normalize, "balanced": False, "may_be_empty": is_open and not normalize}
    problem = pose(a, b, cost, **options, n_jobs=n_jobs)
    if mass == FREE:
        geometry = problem.geometry
        prices = prices_on(unmatched, geometry.shape, geometry.unit, geometry.grid, geometry.labels)
        return problem._replace(geometry=geometry.priced(prices))
    kinds = [inputs.real_array(given, "a").dtype for given in (a, b) if given is not None]
    require_enough(
        mass, problem.totals, max(map(mass_tolerance, kinds), default=0), "ab".__getitem__
    )
    return problem


def pose(
    a: object,
    b: object,
    cost: GivenCost,
    *,
    normalize: bool,
    balanced: bool = True,
    n_jobs: int | None = 1,
    may_be_empty: bool = False,
) -> Problem:
    """The problem that a solver's arguments describe."""
    (p, a_layout), (q, b_layout) = _read(a, "a"), _read(b, "b")
    geometry = geometry_of(cost, a_layout, b_layout, n_jobs)
    if (a_layout and a_layout.labels) or (b_layout and b_layout.labels):
        geometry = geometry.labelled(
            *(side.labels if side else () for side in (a_layout, b_layout))
        )
    source, a_total = (
        (uniform(geometry.shape[0]), 1.0) if p is None else read_side(p, "a", may_be_empty)
    )
    target, b_total = (
        (uniform(geometry.shape[1]), 1.0) if q is None else read_side(q, "b", may_be_empty)
    )
    if normalize is not False and inputs.flag(normalize, "normalize"):
        a_total = b_total = 1.0
    elif a_total == math.inf or not math.isclose(a_total, b_total, rel_tol=MASS_TOLERANCE):
        allowed = max(mass_tolerance(weights.dtype) for weights in (p, q) if weights is not None)
        require_masses(a_total, b_total, allowed if balanced else 1.0, lambda _: ("a", "b"))
    return named(Problem, (geometry, source, target, (a_total, a_total if balanced else b_total)))
