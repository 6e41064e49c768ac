"""The Gromov-Wasserstein metric."""

import functools
from typing import Any

import numpy as np

from fastot._gromov import low_rank
from fastot._gromov.dense import QUICK_BINS, new_tables
from fastot._gromov.posing import as_array, read_alpha, read_space
from fastot._gromov.solve import MAX_STEPS, TOL, read_limits, solve_gromov, warn_if_short
from fastot._kernels.base import status
from fastot._kernels.base.types import Ints, Records, frozen
from fastot._kernels.gromov import slopes
from fastot._kernels.gromov.exact import descend
from fastot._kernels.model.solvers import ACCOUNT, Descent
from fastot._metrics.engine import Engine
from fastot._metrics.metrics import Metric
from fastot._metrics.pairs import Pairs
from fastot._model import inputs, labelling
from fastot._model.collection import Collection, cloud, item_length
from fastot._model.costs import Points, as_points, point_labels
from fastot._model.distances import Named, distance_of, read_distance
from fastot._model.labelling import Labels
from fastot._model.point_sets import point_geometry
from fastot._model.spaces import ABSENT, InnerCosts, Item, Spaces
from fastot._model.transport import Transport
from fastot._model.weights import read_mass
from fastot._runtime import memory, threads
from fastot._runtime.progress import Advance

_BINS = np.arange(QUICK_BINS, dtype=np.uint32)


class Gromov(Metric):
    """The cost that `gromov` finds between two items, each scaled to mass 1.

    It is that of a stationary point, and so may be above the least one. An item is at 0 from a
    copy, and the value does not depend on which item comes first.

    Parameters
    ----------
    cost : str or Distance
        With "precomputed", an item is a square array of the costs within it. With a distance, it
        is an array of points, in any dimension. Either may come in a tuple with its weights.
        A collection is a list of items, or a 3-D array.
    between : str or Distance, optional
        The distance between the features of two bins, which makes the objective fused. An item is
        then ``(costs, features)`` or ``(costs, features, weights)``, with a row of features for
        each bin.
    alpha, tol, max_iter
        As in `gromov`.
    mass : float, optional
        The share of each item that moves, from 0 to 1.

    Examples
    --------
    >>> import fastot
    >>> fastot.Gromov("euclidean")([[0, 0], [3, 4]], [0, 3])
    2.0
    >>> fastot.Gromov("euclidean", between="cityblock")(([0, 5], [1, 1]), ([0, 3], [1, 2]))
    1.25
    """

    _stored_as = "Gromov"
    _version = 3
    _normalizes = _is_squared = True
    cost: Named
    between: Named | None
    alpha: float
    mass: float | None
    tol: float
    max_iter: int

    def __init__(
        self,
        cost: Named = "precomputed",
        *,
        between: Named | None = None,
        alpha: float = 0.5,
        mass: float | None = None,
        tol: float = TOL,
        max_iter: int = MAX_STEPS,
    ) -> None:
        cost, limits = read_distance(cost, "cost", ("precomputed",)), read_limits(tol, max_iter)
        between = None if between is None else read_distance(between, "between")
        if mass is not None and (mass := read_mass(mass)) > 1:
            raise ValueError(f"mass={mass:g} is more than an item holds, as each is scaled to 1")
        self._set(cost=cost, between=between, alpha=read_alpha(alpha), mass=mass, _matrix=None)
        self._set(tol=float(tol), max_iter=limits.max_iter)

    @functools.cached_property
    def _solver(self) -> Descent:
        tol, max_iter, _, _ = read_limits(self.tol, self.max_iter)
        alpha = 1.0 if self.between is None else self.alpha
        return Descent(tol, max_iter, alpha, 1.0 if self.mass is None else self.mass)

    @functools.cached_property
    def _has_low_rank(self) -> bool:
        named = [self.cost] + [self.between] * (self.between is not None)
        return self._solver.moved == 1 and all(map(low_rank.is_squared_distance, named))

    def _split(self, item: Any, name: str) -> tuple[Any, Any, Any]:
        """Its costs or points, its features and its weights, as they were given."""
        if self.between is not None:
            if not isinstance(item, tuple) or len(item) not in (2, 3):
                raise ValueError(
                    f"under between={self.between!r}, {name} must be a tuple (costs, features) "
                    "or (costs, features, weights)"
                )
            return item[0], item[1], item[2] if len(item) == 3 else None
        if isinstance(item, tuple) and len(item) != 2:
            raise ValueError(
                f"{name} is a tuple, so it must be (costs, weights); pass an array, or for items "
                "with features, give the metric a between="
            )
        return (item[0], None, item[1]) if isinstance(item, tuple) else (item, None, None)

    def _item(self, given: Any, name: str) -> tuple[Item, Labels]:
        """With the labels of its features' coordinates."""
        (costs, features, weights), points, axes = self._split(given, name), ABSENT, ()
        names = f"{name}[{1 + (self.between is not None)}]", name
        if self.cost != "precomputed":
            bins, (points, weights) = point_labels(costs, name)[0], cloud((costs, weights), name)
            costs = Points(points, metric=self.cost)
        weights, costs, labels = read_space(weights, costs, names)
        if self.between is not None:
            labels = labels if self.cost == "precomputed" else (bins,)
            features, axes = self._features(features, name, weights.shares.size, labels)
        if not self._has_low_rank:
            points = ABSENT
        is_large = points.size and low_rank.pays(weights.side.bins.size, points.shape[1])
        costs = ABSENT if is_large else as_array(costs, name)
        return Item(costs, weights.shares, ABSENT if features is None else features, points), axes

    def _features(self, given: Any, name: str, n: int, labels: Labels) -> tuple[Any, Any]:
        assert self.between is not None
        axes: Labels
        features, axes = as_points(given, f"{name}[1]"), ()
        if len(features) != n:
            raise ValueError(
                f"{name} has {n} bins, but features for {len(features)}; they need a row for each "
                "bin, and the weights come third"
            )
        distance_of(self.between)._require(features, f"{name}[1]")
        if type(given) is not np.ndarray:
            bins, axes = point_labels(given, f"{name}[1]")
            labelling.require_order((bins,), f"the features of {name}", labels, "its costs")
        return features, axes

    def _collect(self, value: Any, name: str) -> Collection:
        if not isinstance(value, list) and (self.between is not None or np.ndim(value) != 3):
            wanted = "items or a 3-D array of them" if self.between is None else "tuples"
            raise TypeError(
                f"under Gromov, {name} must be a list of {wanted}; for a single item pass [{name}]"
            )
        given = value if isinstance(value, list) else inputs.real_array(value, name)
        sizes = [item_length(item) for item in given]
        entries = sum(min(n, low_rank.BINS if self._has_low_rank else n) ** 2 for n in sizes)
        memory.require(32 * entries, f"the costs within the items of {name}", "sample fewer points")
        read = [self._item(item, f"{name}[{k}]") for k, item in enumerate(given)]
        for k, (item, _) in enumerate(read):
            _require_same_width(read[0][0], f"{name}[0]", item, f"{name}[{k}]")
        labels = labelling.kept(labelling.shared([axes for _, axes in read], name))
        return Spaces.of([_owned(item.filled()) for item, _ in read], name, labels)

    def _pairs(self, x: Collection, y: Collection) -> Pairs:
        assert isinstance(x, Spaces) and isinstance(y, Spaces)
        if len(x) and len(y):
            _require_same_width(x.members[0], f"{x.name}[0]", y.members[0], f"{y.name}[0]")
        labelling.require_order(x.item_labels, x.name, y.item_labels, y.name)
        return _SpacePairs(self, x, y)

    def _two(self, a: Any, b: Any) -> tuple[Item, Item]:
        (first, of_a), (second, of_b) = self._item(a, "a"), self._item(b, "b")
        if self.between is not None:
            _require_same_width(first, "a", second, "b")
            labelling.require_order(of_a, "a", of_b, "b")
        return first, second

    def __call__(self, a: Any, b: Any) -> float:
        """The value for one pair of items, as `pairwise` gives it."""
        x, y = self._two(a, b)
        if max(x.weights.size, y.weights.size) <= QUICK_BINS:
            value = self._quick_value(x.filled(), y.filled())
            if value is not None:
                return value
        return super().__call__(a, b)

    def _quick_value(self, x: Item, y: Item) -> float | None:
        """What the loop over pairs does for one. None leaves a warning or an error to that."""
        keys, (_, _, alpha, moved), between = (x.content(), y.content()), self._solver, ABSENT
        if keys[0] == keys[1] or not moved:
            return 0.0
        x, y = (x, y) if keys[0] < keys[1] else (y, x)
        n, m = x.weights.size, y.weights.size
        if self.between is not None:
            geometry = point_geometry(x.features, y.features, self.between)
            costs = geometry.costs(threads.SOLO, _BINS[:n], _BINS[:m])
            between = frozen(costs * ((1 - alpha) * geometry.unit))
        sides = slopes.Space(*x[:2]), slopes.Space(*y[:2])
        spaces = slopes.Spaces(*sides, between, alpha * moved, (1 / moved, 1 / moved))
        end = descend(threads.SOLO, spaces, self._limits, *new_tables(n, m))
        return moved * end.value if end.status == status.SOLVED and end.value < np.inf else None

    @functools.cached_property
    def _limits(self) -> Any:
        return read_limits(self.tol, self.max_iter)

    def _solve(self, x: Item, y: Item, n_jobs: int | None) -> tuple[Transport, float]:
        """As `solve_gromov`, with the items in the order of their content."""
        keys = [item.filled().content() for item in (x, y)]
        if keys[0] > keys[1]:
            result, gap = self._solve(y, x, n_jobs)
            return result.T, gap
        start = between = None
        if keys[0] == keys[1]:
            from scipy.sparse import coo_array

            rows, columns = np.flatnonzero(x.weights), np.flatnonzero(y.weights)
            flows = self._solver.moved * x.weights[rows]
            start = coo_array((flows, (rows, columns)), (x.weights.size, y.weights.size))
        if self.between is not None:
            between = Points(x.features, y.features, self.between)
        is_large = not (x.costs.size and y.costs.size)
        A, B = (
            Points(item.points, metric=self.cost) if is_large and item.points.size else item.costs
            for item in (x, y)
        )
        options = between, self.alpha, self.mass, self._limits, None, start, n_jobs
        return solve_gromov((x.weights, y.weights, A, B), *options)

    def transport(self, a: Any, b: Any) -> Transport:
        """The `Transport` behind ``self(a, b)``."""
        result, gap = self._solve(*self._two(a, b), None)
        warn_if_short(result, gap, self.tol, None)
        return result


def _owned(item: Item) -> Item:
    """Its costs may be the caller's array."""
    return item._replace(costs=frozen(item.costs.copy()))


def _require_same_width(x: Item, x_name: str, y: Item, y_name: str) -> None:
    if x.features.shape[1] != y.features.shape[1]:
        raise ValueError(
            f"{y_name} has {y.features.shape[1]} features for each bin, "
            f"but {x_name} has {x.features.shape[1]}"
        )


class _SpacePairs(Pairs):
    """A pair with a large cloud, which has no array of costs, takes all threads in its turn."""

    def __init__(self, metric: Gromov, x: Spaces, y: Spaces) -> None:
        super().__init__(metric._solver, InnerCosts(x, y, metric.between), x, y)
        self.metric, self.members = metric, (x.members, y.members)
        self.large = [np.array([not item.costs.size for item in own], bool) for own in self.members]

    def _run(self, engine: Engine, pairs: Ints, n_jobs: int | None, advance: Advance) -> Records:
        large = self.large[0][pairs[0]] | self.large[1][pairs[1]]
        accounts = np.zeros(large.size, ACCOUNT)
        accounts[~large] = super()._run(engine, pairs.compress(~large, axis=1), n_jobs, advance)
        for k in np.flatnonzero(large):
            x, y = (own[place] for own, place in zip(self.members, pairs[:, k], strict=True))
            if x.content() != y.content():
                result, accounts["error"][k] = self.metric._solve(x, y, n_jobs)
                accounts["status"][k] = status.SOLVED if result.converged else status.NOT_CONVERGED
                accounts["cost"][k] = result.cost
            if advance is not None:
                advance(1)
        return accounts
