"""The Gromov-Wasserstein metric."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastot._gromov import table
from fastot._gromov.low_rank import is_squared_distance
from fastot._gromov.pairs import ItemDescent
from fastot._gromov.posing import as_array, read_alpha, read_space
from fastot._gromov.solve import MAX_STEPS, TOL, checked_result, read_limits
from fastot._kernels.base.types import Floats, Ints, Records, frozen
from fastot._kernels.model.solvers import Descent
from fastot._metrics.engine import Engine
from fastot._metrics.metrics import Metric
from fastot._metrics.pairs import Pairs
from fastot._model import inputs, labelling
from fastot._model.collection import Collection, cloud, item_length
from fastot._model.costs import Points, as_points, point_labels
from fastot._model.distances import Distance, Named, distance_of, read_distance
from fastot._model.labelling import Labels
from fastot._model.spaces import ABSENT, InnerCosts, Item, Spaces
from fastot._model.transport import Transport
from fastot._model.weights import read_mass
from fastot._runtime import memory
from fastot._runtime.progress import Advance


class _GivenItem(NamedTuple):
    costs: object  # or points
    features: object
    weights: object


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
        if isinstance(between, Distance) and callable(between.name) and not between.is_metric:
            raise ValueError(
                "this metric is symmetric, so a function between features must be too; pass "
                "Distance(function, is_metric=True), or call gromov with Points as its between"
            )
        if mass is not None and (mass := read_mass(mass)) > 1:
            raise ValueError(f"mass={mass:g} is more than an item holds, as each is scaled to 1")
        self._set(cost=cost, between=between, alpha=read_alpha(alpha), mass=mass, _matrix=None)
        self._set(tol=float(tol), max_iter=limits.max_iter)

    @functools.cached_property
    def _descent(self) -> ItemDescent:
        limits, moved = (
            read_limits(self.tol, self.max_iter),
            1.0 if self.mass is None else self.mass,
        )
        alpha = 1.0 if self.between is None else self.alpha
        solver = Descent(limits.tol, limits.max_iter, alpha, moved)
        return ItemDescent(self.cost, self.between, self.mass, solver, limits)

    @functools.cached_property
    def _has_low_rank(self) -> bool:
        named = (self.cost,) if self.between is None else (self.cost, self.between)
        return self.mass in (None, 1) and all(map(is_squared_distance, named))

    def _split(self, item: object, name: str) -> _GivenItem:
        if self.between is not None:
            if not isinstance(item, tuple) or len(item) not in (2, 3):
                raise ValueError(
                    f"under between={self.between!r}, {name} must be a tuple (costs, features) "
                    "or (costs, features, weights)"
                )
            return _GivenItem(item[0], item[1], item[2] if len(item) == 3 else None)
        if not isinstance(item, tuple):
            return _GivenItem(item, None, None)
        if len(item) != 2:
            raise ValueError(
                f"{name} is a tuple, so it must be (costs, weights); pass an array, or for items "
                "with features, give the metric a between="
            )
        return _GivenItem(item[0], None, item[1])

    def _item(self, item: object, name: str) -> tuple[Item, Labels]:
        """With the labels of its features' coordinates."""
        given, points, features = self._split(item, name), ABSENT, ABSENT
        axes: Labels = ()
        weights_name = f"{name}[{1 + (self.between is not None)}]"
        if self.cost == "precomputed":
            space = read_space(given.weights, given.costs, weights_name, name)
            labels = space.labels
        else:
            labels = (point_labels(given.costs, name)[0],)
            points, weights = cloud((given.costs, given.weights), name)
            space = read_space(weights, Points(points, metric=self.cost), weights_name, name)
        if self.between is not None:
            features, axes = self._features(given.features, name, space.weights.shares.size, labels)
        if not self._has_low_rank:
            points = ABSENT
        is_large = points.size and table.is_large_cloud(
            space.weights.side.bins.size, points.shape[1]
        )
        costs = ABSENT if is_large else as_array(space.costs, name)
        return Item(costs, space.weights.shares, features, points), axes

    def _features(self, given: object, name: str, n: int, labels: Labels) -> tuple[Floats, Labels]:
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
        entries = sum(min(n, table.BINS if self._has_low_rank else n) ** 2 for n in sizes)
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
        return _GromovPairs(self._descent, x, y)

    def _two(self, a: object, b: object) -> tuple[Item, Item]:
        (first, of_a), (second, of_b) = self._item(a, "a"), self._item(b, "b")
        if self.between is not None:
            _require_same_width(first, "a", second, "b")
            labelling.require_order(of_a, "a", of_b, "b")
        return first, second

    def __call__(self, a: object, b: object) -> float:
        """The value for one pair of items, as `pairwise` gives it."""
        value = self._descent.quick_value(*self._two(a, b))
        return super().__call__(a, b) if value is None else value

    def transport(self, a: object, b: object) -> Transport:
        """The `Transport` behind ``self(a, b)``."""
        return checked_result(self._descent.solve(*self._two(a, b), None), self.tol, None)


def _owned(item: Item) -> Item:
    """Its costs may be the caller's array."""
    return item._replace(costs=frozen(item.costs.copy()))


def _require_same_width(x: Item, x_name: str, y: Item, y_name: str) -> None:
    if x.features.shape[1] != y.features.shape[1]:
        raise ValueError(
            f"{y_name} has {y.features.shape[1]} features for each bin, "
            f"but {x_name} has {x.features.shape[1]}"
        )


class _GromovPairs(Pairs):
    """They go by the table of Gromov-Wasserstein, and not by the engine's."""

    geometry: InnerCosts

    def __init__(self, descent: ItemDescent, x: Spaces, y: Spaces) -> None:
        super().__init__(descent.solver, InnerCosts(x, y, descent.between), x, y)
        self.descent = descent

    def _run(self, engine: Engine, pairs: Ints, n_jobs: int | None, advance: Advance) -> Records:
        return self.descent.solve_pairs(self.geometry, pairs, n_jobs, advance)
