"""The Gromov-Wasserstein metric."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from fastot._gromov.solve import (
    MAX_STEPS,
    TOL,
    gromov,
    read_limits,
    read_space,
    require_room,
)
from fastot._kernels.base.types import Floats, Ints, Records, frozen
from fastot._kernels.gromov.exact import Limits
from fastot._kernels.gromov.pairs import Shelf, descend_pairs
from fastot._kernels.gromov.slopes import Space
from fastot._kernels.model.solvers import ACCOUNT, Exact
from fastot._metrics.metrics import Metric
from fastot._metrics.pairs import BY_GAP, Pairs, Shortfall
from fastot._model import inputs
from fastot._model.collection import Collection, cloud, item_length
from fastot._model.costs import Points
from fastot._model.geometry import KINDS
from fastot._model.transport import Transport
from fastot._runtime import memory, threads
from fastot._runtime.progress import Advance


class Gromov(Metric):
    """The cost that `gromov` finds between two items, each scaled to mass 1.

    It is that of a stationary point, and so may be above the least one. An item is at 0 from an
    exact copy, and the value does not depend on which item comes first.

    Parameters
    ----------
    cost : str
        With "precomputed", an item is a square array of the costs within it. With the name of a
        metric of `Points`, it is an array of points, in any dimension. Either may come in a tuple
        with its weights. A collection is a list of items, or a 3-D array.
    tol, max_iter
        As in `gromov`.

    Examples
    --------
    >>> import fastot
    >>> fastot.Gromov("euclidean")([[0, 0], [3, 4]], [0, 3])
    2.0
    """

    _stored_as = "Gromov"
    _normalizes = _is_squared = True
    tol: float
    max_iter: int

    def __init__(
        self, cost: str = "precomputed", *, tol: float = TOL, max_iter: int = MAX_STEPS
    ) -> None:
        cost, limits = (
            inputs.choice(cost, "cost", ("precomputed", *KINDS)),
            read_limits(tol, max_iter),
        )
        self._set(cost=cost, tol=float(tol), max_iter=limits.max_iter, _matrix=None)

    def _space(self, item: Any, name: str) -> Space:
        if self.cost != "precomputed":
            points, weights = cloud(item, name)
            item = Points(points, metric=str(self.cost)), weights
        elif not isinstance(item, tuple):
            item = item, None
        elif len(item) != 2:
            raise ValueError(f"{name} is a tuple, so it must be (costs, weights); pass an array")
        return read_space(item[1], item[0], (f"{name}[1]", name))[0]

    def _collect(self, value: Any, name: str) -> Collection:
        """The `points` of the result are the items' costs, laid end to end in one column."""
        if not isinstance(value, list) and np.ndim(value) != 3:
            raise TypeError(
                f"under Gromov, {name} must be a list of items or a 3-D array of them; "
                f"for a single item pass [{name}]"
            )
        given = value if isinstance(value, list) else inputs.real_array(value, name)
        entries = sum(item_length(item) ** 2 for item in given)
        memory.require(32 * entries, f"the costs within the items of {name}", "sample fewer points")
        spaces = [_filled(self._space(item, f"{name}[{k}]")) for k, item in enumerate(given)]
        starts = np.cumsum([0] + [space.weights.size for space in spaces], dtype=np.int64)
        shares = np.concatenate([np.empty(0)] + [space.weights for space in spaces])
        costs = np.concatenate([np.empty(0)] + [space.costs.ravel() for space in spaces])
        bins, totals = np.arange(shares.size, dtype=np.uint32), np.ones(len(spaces))
        return Collection(name, starts, bins, shares, totals, (), 0.0, frozen(costs[:, None]))

    def _pairs(self, x: Collection, y: Collection) -> Pairs:
        return _GromovPairs(read_limits(self.tol, self.max_iter), x, y)

    def transport(self, a: Any, b: Any) -> Transport:
        """The `Transport` behind ``self(a, b)``."""
        spaces = self._space(a, "a"), self._space(b, "b")
        keys = [_key(_filled(space)) for space in spaces]
        (A, p), (B, q) = spaces if keys[0] <= keys[1] else spaces[::-1]
        start = None
        if keys[0] == keys[1]:
            start = np.zeros((p.size, q.size))
            start[p > 0, q > 0] = p[p > 0]
        result = gromov(p, q, A, B, init=start, tol=self.tol, max_iter=self.max_iter)
        return result if keys[0] <= keys[1] else result.T


def _filled(space: Space) -> Space:
    """Without its empty bins."""
    kept = space.weights > 0
    return space if kept.all() else Space(space.costs[np.ix_(kept, kept)], space.weights[kept])


def _key(space: Space) -> tuple[int, bytes]:
    """An order on items by their content alone, in which only equal ones tie."""
    digest = hashlib.sha256((space.costs + 0.0).data)  # The sum turns -0 into 0.
    digest.update(space.weights.data)
    return space.weights.size, digest.digest()


@dataclasses.dataclass(frozen=True)
class _Engine:
    """As `Engine`, for items that bring their own costs. Those of y start at `y_first`."""

    limits: Limits
    shelf: Shelf
    ranks: Ints  # by `_key`
    y_first: int
    symmetric = True

    def solve(self, pairs: Ints, n_jobs: int | None, advance: Advance) -> Records:
        pairs = pairs + np.array([[0], [self.y_first]], np.int64)
        accounts = np.zeros(pairs.shape[1], ACCOUNT)
        first, second = self.ranks[pairs]
        differ = first != second  # Equal items are at 0, which a descent might not find.
        posed = np.ascontiguousarray(np.where(first < second, pairs, pairs[::-1])[:, differ])
        found, n_threads = accounts[differ], min(threads.count(n_jobs), posed.shape[1])
        if advance is not None:
            advance(accounts.size - found.size)
        if found.size:
            n, m = np.diff(self.shelf.starts)[posed].max(axis=1).tolist()
            require_room(n, m, n_threads)
            job = self.shelf, self.limits, posed, found
            threads.run(lambda team: descend_pairs(team, *job), n_threads, advance)
        accounts[differ] = found
        return accounts


class _GromovPairs(Pairs):
    allows_pruning = False
    remark = BY_GAP

    def __init__(self, limits: Limits, x: Collection, y: Collection) -> None:
        both = [x] if y is x else [x, y]
        sizes = np.concatenate([np.diff(items.starts) for items in both])
        starts, corners = (np.cumsum(np.r_[0, own], dtype=np.int64) for own in (sizes, sizes**2))
        weights: Floats = np.concatenate([items.shares for items in both])
        costs = np.concatenate([np.ravel(items.points) for items in both])  # type: ignore[arg-type]
        keys = [
            _key(Space(costs[corners[k] : corners[k + 1]], weights[starts[k] : starts[k + 1]]))
            for k in range(sizes.size)
        ]
        rank = {key: place for place, key in enumerate(sorted(set(keys)))}
        shelf = Shelf._make(map(frozen, (starts, weights, corners, costs)))
        ranks = np.array([rank[key] for key in keys], np.int64)
        self.engine = _Engine(limits, shelf, ranks, 0 if y is x else len(x))  # type: ignore[assignment]
        self.solver, self.x, self.y = Exact(False), x, y
        self.shortfall, self.field = Shortfall(), "cost"
