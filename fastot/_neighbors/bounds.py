"""Which pairs are worth solving: the lower bounds of a block of queries, round by round."""

import math

import numpy as np

from fastot._kernels.entropic.pair import Entropic
from fastot._kernels.ground import CITYBLOCK, MATRIX, SQEUCLIDEAN
from fastot._kernels.neighbors.frontier import REFINED, SKETCHED, Round, State, Task, propose
from fastot._kernels.simd import WIDTH
from fastot._kernels.simplex.pair import Exact
from fastot._kernels.types import Floats, Ints
from fastot._neighbors.sketches import Sketches, box_of
from fastot._pairs import DebiasedPairs, Pairs
from fastot._runtime import threads

_BLOCK_BYTES = 1 << 27
_MOST_QUERIES = 128  # in a block
_TABLE_ENTRIES = 1 << 24  # for each thread
_POOL_ENTRIES = 1 << 20  # for each query
_BINS_A_SUPPORT = 32  # Items that fill less of the bins have too little in common for a pool.


def apply_to(pairs: Pairs) -> bool:
    """Whether every value of `pairs` is about the exact transport cost, or more, and none raises.

    An infeasible pair or unequal masses are an error, which must not depend on what is pruned.
    """
    solver = getattr(pairs, "solver", None)
    if not isinstance(solver, Exact | Entropic) or isinstance(pairs, DebiasedPairs):
        return False
    if not pairs.balanced or pairs.geometry.forbids or pairs.geometry.unit != 1:
        return False
    return _mass_spread(pairs) <= max(pairs.x.mass_tolerance, pairs.y.mass_tolerance)


def _mass_spread(pairs: Pairs) -> float:
    totals = np.r_[pairs.x.totals, pairs.y.totals]
    return 1 - totals.min() / totals.max() if 1e-100 < totals.max() < 1e100 else math.inf


def _span(pairs: Pairs, sketches: Sketches | None) -> float:
    """A positive number that no cost exceeds in size."""
    ground = pairs.geometry.ground
    if ground.kind == MATRIX or sketches is None:
        return max(ground.x.max(), -ground.x.min()) or 1.0
    corners = sketches.box
    if pairs.x.points is not None or not pairs.geometry.shared:
        corners = np.vstack([corners, box_of(ground.x)])
    diagonal = float(np.linalg.norm(np.ptp(corners, axis=0), 1 if ground.kind == CITYBLOCK else 2))
    return max(diagonal, 1e-140) ** (2 if ground.kind == SQEUCLIDEAN else 1) * ground.scale


class Bounds:
    """The state of the search, for one block of at most `height` queries at a time."""

    def __init__(
        self, pairs: Pairs, sketches: Sketches | None, n_queries: int, k: int, n_jobs: int
    ) -> None:
        self._pairs, self._sketches, self._n_jobs = pairs, sketches, n_jobs
        self._span, self._mass_spread = _span(pairs, sketches), _mass_spread(pairs)
        geometry, queries, items = pairs.geometry, pairs.x_items, pairs.y_items
        ground, bins, count = geometry.ground, geometry.shape[1], len(pairs.y)

        capacity = min(bins, _TABLE_ENTRIES // (WIDTH * -(-queries.widest // WIDTH)))
        on_line = ground.kind != MATRIX and ground.x.shape[1] == 1  # where sketches are sharp
        if capacity < items.widest or on_line:
            capacity = 0
        shared = pairs.y.points is None
        pooled = shared and capacity == bins <= _BINS_A_SUPPORT * items.bins.size / count
        groups = min(4 + k // 2, 32, _POOL_ENTRIES // (WIDTH * bins)) if pooled else 0
        self._task = Task(
            ground._replace(scale=ground.scale / self._span),
            shared and geometry.is_metric,
            queries,
            items,
            capacity,
            2.0**-23 * (max(queries.widest, items.widest) + 16),
        )

        bucket = WIDTH * math.ceil(math.sqrt(count) / WIDTH)
        buckets = -(-count // bucket)
        bytes_a_query = 7 * buckets * bucket + 4 * groups * WIDTH * bins
        self.height = height = max(1, min(n_queries, _MOST_QUERIES, _BLOCK_BYTES // bytes_a_query))
        self._state = State(
            np.empty((height, buckets, bucket), np.float32),
            np.empty((height, buckets * bucket), np.uint8),
            np.empty((height, buckets * bucket), np.uint16),
            np.zeros((height, groups, bins if groups else 0, WIDTH), np.float32),
            np.empty((height, groups * WIDTH), np.float32),
            np.empty(height, np.int64),
        )
        self._bounds = self._state.bounds.reshape(height, -1)
        self._block = range(0)

    def start(self, block: range) -> None:
        """Turn to the next queries."""
        state, self._block = self._state, block
        state.levels[:] = SKETCHED if self._task.capacity else REFINED
        state.seen[:], state.offsets[:], state.sizes[:] = 0, -np.inf, 0
        self._bounds[:] = -np.inf
        if self._sketches is not None:
            self._sketches.compare(self._pairs, block, self._span, self._n_jobs, self._bounds)
        self._bounds[:, len(self._pairs.y) :] = np.inf

    def strike(self, rows: Ints, columns: Ints) -> None:
        """Never propose these pairs, whose queries are in the block."""
        self._bounds[rows - self._block.start, columns] = np.inf

    def concede(self, columns: range, least: Floats) -> None:
        """Learn that no pair left with these items has a value below `least`."""
        bounds = self._bounds[: len(self._block), columns.start : columns.stop]
        np.maximum(bounds, self._in_spans(least, np.array(self._block)), out=bounds)

    def _in_spans(self, values: Floats, rows: Ints) -> Floats:
        return values / self._pairs.x.totals[rows, None] / self._span

    def propose(self, rows: Ints, limits: Floats) -> tuple[Ints, Ints]:
        """The next pairs for the queries `rows`, as (queries, items), least bound first.

        A query's t-th pair is left out, with all that follow, only if its value is sure to be
        above ``limits[:, t]``.
        """
        pairs, first = self._pairs, self._block.start
        limits = self._in_spans(limits, rows)
        # A value is at the mass of either item, and bounds are rounded to float32.
        limits += (2 * self._mass_spread + 2.0**-22) * np.abs(limits) + 1e-30
        if isinstance(pairs.solver, Entropic):  # Its plan's marginals are off by up to tol.
            limits += 8 * pairs.solver.tol
        limits = np.ascontiguousarray(limits)
        this = Round(first, rows - first, limits, np.full(limits.shape, -1, np.int64))
        lanes = min(self._n_jobs, rows.size)
        threads.run(lambda team: propose(team, self._task, self._state, this), lanes)
        made = this.proposals >= 0
        return np.repeat(rows, made.sum(axis=1)), this.proposals[made]
