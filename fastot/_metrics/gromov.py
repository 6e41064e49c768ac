"""The Gromov-Wasserstein metric."""

from typing import Any

import numpy as np

from fastot._gromov.solve import MAX_STEPS, TOL, gromov, read_limits, read_space
from fastot._kernels.gromov.slopes import Space
from fastot._kernels.model.solvers import Descent
from fastot._metrics.metrics import Metric
from fastot._metrics.pairs import Pairs
from fastot._model import inputs
from fastot._model.collection import Collection, cloud, item_length
from fastot._model.costs import Points
from fastot._model.distances import Named, read_distance
from fastot._model.spaces import InnerCosts, Spaces, content
from fastot._model.transport import Transport
from fastot._runtime import memory


class Gromov(Metric):
    """The cost that `gromov` finds between two items, each scaled to mass 1.

    It is that of a stationary point, and so may be above the least one. An item is at 0 from an
    exact copy, and the value does not depend on which item comes first.

    Parameters
    ----------
    cost : str or Distance
        With "precomputed", an item is a square array of the costs within it. With a distance, it
        is an array of points, in any dimension. Either may come in a tuple with its weights.
        A collection is a list of items, or a 3-D array.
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
    cost: Named
    tol: float
    max_iter: int

    def __init__(
        self, cost: Named = "precomputed", *, tol: float = TOL, max_iter: int = MAX_STEPS
    ) -> None:
        cost, limits = (
            read_distance(cost, "cost", ("precomputed",)),
            read_limits(tol, max_iter),
        )
        self._set(cost=cost, tol=float(tol), max_iter=limits.max_iter, _matrix=None)

    def _space(self, item: Any, name: str) -> Space:
        if self.cost != "precomputed":
            points, weights = cloud(item, name)
            item = Points(points, metric=self.cost), weights
        elif not isinstance(item, tuple):
            item = item, None
        elif len(item) != 2:
            raise ValueError(f"{name} is a tuple, so it must be (costs, weights); pass an array")
        return read_space(item[1], item[0], (f"{name}[1]", name))[0]

    def _collect(self, value: Any, name: str) -> Collection:
        if not isinstance(value, list) and np.ndim(value) != 3:
            raise TypeError(
                f"under Gromov, {name} must be a list of items or a 3-D array of them; "
                f"for a single item pass [{name}]"
            )
        given = value if isinstance(value, list) else inputs.real_array(value, name)
        entries = sum(item_length(item) ** 2 for item in given)
        memory.require(32 * entries, f"the costs within the items of {name}", "sample fewer points")
        spaces = [_filled(self._space(item, f"{name}[{k}]")) for k, item in enumerate(given)]
        return Spaces.of(spaces, name)

    def _pairs(self, x: Collection, y: Collection) -> Pairs:
        assert isinstance(x, Spaces) and isinstance(y, Spaces)
        tol, max_iter, _, _ = read_limits(self.tol, self.max_iter)
        return Pairs(Descent(tol, max_iter), InnerCosts(x, y), x, y)

    def transport(self, a: Any, b: Any) -> Transport:
        """The `Transport` behind ``self(a, b)``."""
        spaces = self._space(a, "a"), self._space(b, "b")
        keys = [content(_filled(space)) for space in spaces]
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
