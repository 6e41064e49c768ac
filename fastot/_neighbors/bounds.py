"""Which pairs are worth solving: the lower bounds of a block of queries, round by round."""

import math

import numpy as np

from fastot._kernels.base.types import Floats, Ints
from fastot._kernels.neighbors.frontier import (
    REFINED,
    SKETCHED,
    NeighborProblem,
    Proposals,
    new_frontier,
    propose,
)
from fastot._kernels.neighbors.table import table_capacity
from fastot._metrics.pairs import Pairs
from fastot._model.geometry import Geometry
from fastot._model.point_sets import largest_cost
from fastot._neighbors.sketches import Sketches, margin_for
from fastot._runtime import threads

_MOST_QUERIES = 128  # in a block
_TABLE_ENTRIES = 1 << 24  # for each thread
_BINS_A_SUPPORT = 32  # Items that fill less of the bins have too little in common for a pool.
_RANGE = 2.0**50  # times the usual cost. Larger ones are cut, so that float32 holds the rest.
_SAMPLE = 16  # bins of each side


def apply_to(pairs: Pairs) -> bool:
    """Whether lower bounds hold. Unequal masses are an error, which no pruning may hide."""
    if not pairs.allows_pruning:
        return False
    return _mass_spread(pairs) <= max(pairs.x.mass_tolerance, pairs.y.mass_tolerance)


def _mass_spread(pairs: Pairs) -> float:
    totals = np.r_[pairs.x.totals, pairs.y.totals]
    return 1 - totals.min() / totals.max() if 1e-100 < totals.max() < 1e100 else math.inf


def _usual_cost(geometry: Geometry) -> float:
    """The median size of a sample of the costs that are not 0, or inf if all are."""
    bins = (np.linspace(0, size - 1, _SAMPLE).astype(np.uint32) for size in geometry.shape)
    costs = np.abs(geometry.costs(threads.SOLO, *bins))
    return float(np.median(costs[costs > 0])) if costs.any() else math.inf


def _span(pairs: Pairs, sketches: Sketches | None, ceiling: float) -> float:
    """The unit of the bounds. No cost is below minus this, and only outliers' are above it."""
    geometry, ground = pairs.geometry, pairs.geometry.ground
    if not geometry.axes:
        return max(min(ground.x.max(), ceiling), -ground.x.min()) or 1.0
    sets = [ground.x, ground.y] if sketches is None else [sketches.box]
    if sketches is not None and (pairs.x.points is not None or not geometry.shared):
        sets.append(ground.x if pairs.x.points is None else ground.x[: len(pairs.x.points)])
    return max(min(largest_cost(geometry, sets), ceiling), 1e-140 ** (geometry.record.degree or 1))


class Bounds:
    """The state of the search, for one block of at most `height` queries at a time."""

    def __init__(
        self, pairs: Pairs, sketches: Sketches | None, n_queries: int, k: int, n_jobs: int
    ) -> None:
        self._pairs, self._sketches, self._n_jobs = pairs, sketches, n_jobs
        usual = _usual_cost(pairs.geometry)
        self._span, self._mass_spread = _span(pairs, sketches, _RANGE * usual), _mass_spread(pairs)
        geometry, queries, items = pairs.geometry, pairs.engine.x, pairs.engine.y
        ground, bins, count = geometry.ground, geometry.shape[1], len(pairs.y)

        shared = pairs.y.points is None
        # On a line or a circle, a table's bound would take as long as the solve.
        capacity = 0 if geometry.gap_cost else table_capacity(queries, items, bins, _TABLE_ENTRIES)
        pooled = shared and capacity == bins <= _BINS_A_SUPPORT * items.bins.size / count
        self._problem = NeighborProblem(
            ground._replace(scale=ground.scale / self._span),
            shared and geometry.is_metric,
            queries,
            items,
            capacity,
            margin_for(pairs, max(queries.widest, items.widest)),
            min(usual / self._span, 2.0),
        )
        self._state = new_frontier(min(n_queries, _MOST_QUERIES), count, bins if pooled else 0, k)
        self.height = len(self._state.sizes)
        self._bounds = self._state.bounds.reshape(self.height, -1)
        self._block = range(0)

    def start(self, block: range) -> None:
        """Turn to the next queries."""
        state, self._block = self._state, block
        state.levels[:] = SKETCHED if self._problem.capacity else REFINED
        state.seen[:], state.offsets[:], state.sizes[:] = 0, -np.inf, 0
        self._bounds[:] = -np.inf
        if self._sketches is not None:
            self._sketches.compare(self._pairs, block, self._span, self._n_jobs, self._bounds)
        self._bounds[:, len(self._pairs.y) :] = np.inf

    def exclude(self, rows: Ints, columns: Ints) -> None:
        """Never propose these pairs, whose queries are in the block."""
        self._bounds[rows - self._block.start, columns] = np.inf

    def raise_to(self, columns: range, least: Floats) -> None:
        """Learn that no pair left with these items has a value below `least`."""
        bounds = self._bounds[: len(self._block), columns.start : columns.stop]
        least = self._in_spans(least, np.array(self._block, np.int64))
        np.maximum(bounds, least.clip(max=1e30), out=bounds)  # An infinite one is never proposed.

    def _in_spans(self, values: Floats, rows: Ints) -> Floats:
        with np.errstate(over="ignore"):
            return values / self._pairs.x.totals[rows, None] / self._span

    def propose(self, rows: Ints, limits: Floats) -> tuple[Ints, Ints]:
        """The next pairs for the queries `rows`, as (queries, items), least bound first.

        A query's t-th pair is left out, with all that follow, only if its value is sure to be
        above ``limits[:, t]``.
        """
        first = self._block.start
        limits = self._in_spans(limits, rows)
        # A value is at the mass of either item, and bounds are rounded to float32.
        limits += (2 * self._mass_spread + 2.0**-22) * np.abs(limits) + 1e-30
        limits = np.ascontiguousarray(limits)
        items = np.full(limits.shape, -1, np.int64)
        this = Proposals(self._problem, self._state, first, rows - first, limits, items)
        threads.run(lambda team: propose(team, this), min(self._n_jobs, rows.size))
        made = items >= 0
        return np.repeat(rows, made.sum(axis=1)), items[made]
