"""The exact transport cost as a metric."""

from typing import Any, Self, cast

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import FREE, MOST, Exact
from fastot._metrics.metrics import Metric
from fastot._metrics.pairs import Pairs
from fastot._model import inputs
from fastot._model.collection import Collection, PricedClouds, clouds, histograms, priced_clouds
from fastot._model.costs import Cost
from fastot._model.distances import GivenDistance, Named
from fastot._model.geometry import Geometry
from fastot._model.problem import pose
from fastot._model.staying import (
    OWN,
    Prices,
    Unmatched,
    in_unit,
    prices_on,
    read_moved,
    read_unmatched,
)
from fastot._model.transport import Transport
from fastot._model.weights import read_gap, require_enough
from fastot._solvers.emd import emd, exact_value
from fastot._stored import State


class EMD(Metric):
    """The exact transport cost between two items, which is `Transport.objective`.

    Parameters
    ----------
    cost : Grid, Points, Moves, Graph, array_like, str, function or Distance
        The cost between bins. With only a distance, such as "euclidean", each item brings its own
        points: an (n, d) array, or a tuple ``(points, weights)``.
    mass : float or "max", optional
        Move only this much, as in `emd`. With `normalize`, a number is a share of each item.
    unmatched : float, (source's, target's) or "own", optional
        The prices of mass that stays, as in `emd`. With "own", each cloud is
        ``(points, weights, prices)``.
    gap : float
        As in `emd`: a value may be above the optimum by this share of itself.
    normalize : bool, optional
        Scale every item to mass 1. By default yes, but with `unmatched` or ``mass="max"`` the items
        keep their masses, and may be empty. Otherwise those must agree, unless `mass` is set.

    Examples
    --------
    >>> import fastot
    >>> fastot.EMD(fastot.Grid(3))([2, 0, 0], [0, 5, 5])
    1.5
    >>> fastot.EMD("euclidean")([[0, 0]], [[3, 4], [0, 1]])
    3.0
    >>> fastot.EMD(fastot.Grid(3), unmatched=4)([2, 0, 0], [0, 1, 0])
    5.0
    """

    _stored_as = "EMD"
    _version = 4
    mass: float | str | None
    unmatched: Unmatched
    gap: float
    normalize: bool
    _moved: float
    _given_normalize: bool | None

    def __init__(
        self,
        cost: Cost | GivenDistance,
        *,
        normalize: bool | None = None,
        mass: float | str | None = None,
        unmatched: Unmatched = None,
        gap: float = 0.0,
    ) -> None:
        self._set_cost(cost)
        moved = read_moved(mass, unmatched)
        given = None if normalize is None else inputs.flag(normalize, "normalize")
        self._set(_moved=moved, _given_normalize=given, gap=read_gap(gap))
        self._set(mass=mass if mass is None or moved == MOST else moved)
        self._set(normalize=not self._is_open if given is None else given)
        self._set(unmatched=None if unmatched is None else self._read_prices(unmatched))
        if self.normalize:
            require_enough(moved, 1.0, 0.0, lambda _: "a normalised item")

    def _read_prices(self, unmatched: Unmatched) -> Unmatched:
        if isinstance(self.cost, Named) and isinstance(unmatched, str):
            return inputs.choice(unmatched, "unmatched", (OWN,))
        prices = read_unmatched(unmatched)
        if isinstance(prices, tuple) and any(map(np.ndim, prices)):
            if isinstance(self.cost, Named):
                raise ValueError(
                    f'clouds share no bins, so unmatched takes numbers; or pass "{OWN}", and each '
                    "cloud as (points, weights, prices)"
                )
            if getattr(self.cost, "shape", None) != (-1,):
                self._prices_on(self._fit(None, None), unmatched)  # for its checks
        return prices

    @staticmethod
    def _prices_on(geometry: Geometry, unmatched: Unmatched) -> Prices:
        return prices_on(unmatched, geometry.shape, geometry.unit, geometry.grid, geometry.labels)

    @property
    def _is_open(self) -> bool:
        """Whether each solve decides how much moves."""
        return self._moved in (FREE, MOST)

    @property
    def _normalizes(self) -> bool:
        return self.normalize

    @property
    def _arguments(self) -> State:
        """A `normalize` that says what the default would is the same metric."""
        stated = None if self.normalize != self._is_open else self.normalize
        return super()._arguments | {"normalize": stated}

    def replace(self, **changes: object) -> Self:
        """A copy with the given arguments changed."""
        return super().replace(**{"normalize": self._given_normalize} | changes)

    def _read(self, value: Any, name: str, keep_empty: bool = False) -> Collection:
        may_be_empty = self._is_open and not self.normalize
        if not isinstance(self.cost, Named):
            return histograms(value, name, may_be_empty)
        if isinstance(self.unmatched, str):
            return priced_clouds(value, name, self.cost, may_be_empty)
        return clouds(value, name, self.cost, keep_empty=keep_empty, may_be_empty=may_be_empty)

    def _pairs(self, x: Collection, y: Collection) -> Pairs:
        geometry, first_bin = self._place(x, y)
        cancel = self._moved == np.inf and x.points is None and geometry.is_metric
        if isinstance(x, PricedClouds) and isinstance(y, PricedClouds):
            both = x.prices if y is x else np.r_[x.prices, y.prices]
            own = in_unit(np.resize(both, geometry.shape[0]), geometry.unit)
            geometry = geometry.priced(Prices(own, own))
        elif self.unmatched is not None:
            geometry = geometry.priced(self._prices_on(geometry, self.unmatched))
        return Pairs(Exact(cancel, self._moved, False, self.gap), geometry, x, y, first_bin)

    def __call__(self, a: Any, b: Any) -> float:
        """The value for one pair of items, as `pairwise` gives it."""
        # The engine would take ten times as long as a small solve.
        is_plain = self.normalize and self._moved == np.inf and not isinstance(self.cost, Named)
        if is_plain and not (inputs.is_sparse(a) or inputs.is_sparse(b)):
            problem = pose(a, b, self._matrix or self.cost, normalize=True)
            value = exact_value(problem)
            if value is not None:
                return value
        return super().__call__(a, b)

    def transport(self, a: Any, b: Any) -> Transport:
        """The `Transport` behind ``self(a, b)``."""
        unmatched = self.unmatched
        if self._is_open and isinstance(self.cost, Named):  # `Points` would refuse an empty cloud.
            x, y = self._read([a], "[a]", True), self._read([b], "[b]", True)
            both, n = self._place(x, y)[0], len(a := _all_weights(x))
            b, first = _all_weights(y), n if len(cast(Floats, y.points)) else 0
            cost: Any = both.between(slice(n), slice(first, first + len(b)))
            if isinstance(x, PricedClouds) and isinstance(y, PricedClouds):
                unmatched = x.prices, y.prices
        else:
            a, b, cost = self._unpack(a, b)
        return emd(
            a, b, cost, mass=self.mass, unmatched=unmatched, gap=self.gap, normalize=self.normalize
        )


def _all_weights(one: Collection) -> Floats:
    return np.bincount(one.bins, one.shares * one.totals, len(cast(Floats, one.points))).astype(
        float
    )
