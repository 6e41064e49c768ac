"""Gromov-Wasserstein between the items of collections.

The pairs that the table leaves to the dense descent share the threads in one compiled loop, if
their items keep arrays of costs. Any other is a single solve, which takes all threads in its turn.
"""

from typing import NamedTuple

import numpy as np

from fastot._gromov import table
from fastot._gromov.dense import QUICK_BINS, new_tables
from fastot._gromov.solution import Stationary
from fastot._gromov.solve import solve_gromov
from fastot._kernels.base import status
from fastot._kernels.base.types import Bools, Ints, Records, frozen
from fastot._kernels.gromov.exact import Limits, descend
from fastot._kernels.gromov.pairs import descend_pairs
from fastot._kernels.gromov.slopes import InnerSpace, SpacePair
from fastot._kernels.model.solvers import ACCOUNT, Descent
from fastot._model.costs import Points
from fastot._model.distances import Named
from fastot._model.point_sets import point_geometry
from fastot._model.spaces import ABSENT, InnerCosts, Item, require_room
from fastot._runtime import threads
from fastot._runtime.progress import Advance

_BINS = np.arange(QUICK_BINS, dtype=np.uint32)


def _is_on_arrays(x: Item, y: Item) -> bool:
    """Whether the compiled loop takes these two, which have no empty bins."""
    bins, axes = max(x.weights.size, y.weights.size), (x.points.shape[1], y.points.shape[1])
    traits = table.PairTraits(False, all(axes), bins, max(axes))
    return bool(x.costs.size and y.costs.size and table.goes_to_last(traits))


def _are_on_arrays(inner: InnerCosts, pairs: Ints) -> Bools:
    """`_is_on_arrays` for each column of `pairs`."""
    bins, axes = np.diff(inner.items.starts)[pairs], inner.point_axes[pairs]
    traits = table.PairTraits(False, axes.min(axis=0) > 0, bins.max(axis=0), axes.max(axis=0))
    return (np.diff(inner.items.corners)[pairs].min(axis=0) > 0) & table.goes_to_last(traits)


class ItemDescent(NamedTuple):
    """A `Gromov` metric's options. Each solve puts its two items in the order of their content."""

    cost: Named
    between: Named | None
    mass: float | None
    solver: Descent
    limits: Limits

    def solve(self, x: Item, y: Item, n_jobs: int | None) -> Stationary:
        filled = x.filled(), y.filled()
        x_key, y_key = (item.content() for item in filled)
        if x_key > y_key:
            turned = self.solve(y, x, n_jobs)
            return turned._replace(result=turned.result.T)
        start = None
        if x_key == y_key:
            from scipy.sparse import coo_array

            rows, columns = np.flatnonzero(x.weights), np.flatnonzero(y.weights)
            flows = self.solver.moved * x.weights[rows]
            start = coo_array((flows, (rows, columns)), (x.weights.size, y.weights.size))
        between = None if self.between is None else Points(x.features, y.features, self.between)
        on_arrays = _is_on_arrays(*filled)
        A, B = (
            item.costs
            if on_arrays or not item.points.size
            else Points(item.points, None, self.cost)
            for item in (x, y)
        )
        options = between, self.solver.alpha, self.mass, self.limits, None, start, n_jobs
        return solve_gromov((x.weights, y.weights, A, B), *options)

    def quick_value(self, x: Item, y: Item) -> float | None:
        """What `solve_pairs` gives for a small pair. None leaves the pair or its error to that."""
        if max(x.weights.size, y.weights.size) > QUICK_BINS:
            return None
        x, y, alpha, moved = x.filled(), y.filled(), self.solver.alpha, self.solver.moved
        x_key, y_key, between = x.content(), y.content(), ABSENT
        if x_key == y_key or not moved:
            return 0.0
        if not _is_on_arrays(x, y):
            return None
        x, y = (x, y) if x_key < y_key else (y, x)
        n, m = x.weights.size, y.weights.size
        if self.between is not None:
            geometry = point_geometry(x.features, y.features, self.between)
            costs = geometry.costs(threads.SOLO, _BINS[:n], _BINS[:m])
            between = frozen(costs * ((1 - alpha) * geometry.unit))
        sides = InnerSpace(x.costs, x.weights), InnerSpace(y.costs, y.weights)
        spaces = SpacePair(*sides, between, alpha * moved, (1 / moved, 1 / moved))
        end = descend(threads.SOLO, spaces, self.limits, *new_tables(n, m))
        return moved * end.value if end.status == status.SOLVED and end.value < np.inf else None

    def solve_pairs(
        self, inner: InnerCosts, pairs: Ints, n_jobs: int | None, advance: Advance
    ) -> Records:
        """An ACCOUNT for each column of `pairs`. Its error is the gap at the end."""
        pairs = pairs + np.array([[0], [inner.y_first]], np.int64)
        accounts, (first, second) = np.zeros(pairs.shape[1], ACCOUNT), inner.ranks[pairs]
        pairs = np.where(first < second, pairs, pairs[::-1])
        differ = (first != second) & (self.solver.moved > 0)  # The others are at 0.
        together, advance = differ & _are_on_arrays(inner, pairs), advance or (lambda _: None)
        advance(int(np.count_nonzero(~differ)))
        if together.any():
            listed, found = pairs.compress(together, axis=1), accounts[together]
            n_threads = min(threads.count(n_jobs), found.size)
            n, m = np.diff(inner.items.starts)[listed].max(axis=1).tolist()
            require_room(n, m, n_threads)
            job = self.solver, inner.items, listed, found
            threads.run(lambda team: descend_pairs(team, *job), n_threads, advance)
            accounts[together] = found
        for k in np.flatnonzero(differ & ~together):
            x, y = (inner.members[place] for place in pairs[:, k])
            result, accounts["error"][k] = self.solve(x, y, n_jobs)
            accounts["status"][k] = status.SOLVED if result.converged else status.NOT_CONVERGED
            accounts["cost"][k] = result.cost
            advance(1)
        return accounts
