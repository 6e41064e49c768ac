"""Metrics: a cost and a solver in one value, for everything that works on collections."""

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._entropic.options import Penalty, read_penalty, read_solver
from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.model.solvers import MAX_ITER, Entropic
from fastot._metrics.divergence import DebiasedPairs
from fastot._metrics.pairs import Pairs
from fastot._model import inputs, labelling
from fastot._model.collection import (
    Collection,
    cloud,
    clouds,
    coordinate_labels,
    histograms,
    require_same_labels,
)
from fastot._model.cost_arrays import matrix_geometry
from fastot._model.costs import Cost, Grid, Labelled, Points, Structured, geometry_of
from fastot._model.distances import GivenDistance, Named, distance_of, is_distance, read_distance
from fastot._model.geometry import Geometry
from fastot._model.point_sets import point_geometry
from fastot._model.problem import pose
from fastot._model.sparse_costs import SparseCost
from fastot._model.transport import Transport
from fastot._solvers.sinkhorn import sinkhorn, solve_entropic


class Metric(Labelled):
    """What all metrics share: reading items, and placing two collections on one geometry."""

    cost: Structured | Floats | Named
    _matrix: Geometry | None
    _version = 2
    _labelled_arguments = ("cost",), ("cost",)

    @property
    def _labelled(self) -> Geometry | None:
        return self._matrix

    def _set_cost(self, cost: Cost | GivenDistance) -> None:
        matrix = None
        if is_distance(cost):
            cost = read_distance(cost, "cost")
        elif not isinstance(cost, Structured):
            matrix = matrix_geometry(cost, own=True)
            cost = matrix.ground.x
        self._set(cost=cost, _matrix=matrix)

    @property
    def _normalizes(self) -> bool:
        raise NotImplementedError

    def _pairs(self, x: Collection, y: Collection) -> Pairs:
        """The engine for the items of `x` against those of `y`, which may be `x` itself."""
        raise NotImplementedError

    @property
    def _is_squared(self) -> bool:
        """Whether its values grow at least as the square of a distance."""
        named = self.cost.metric if isinstance(self.cost, Grid | Points) else self.cost
        if not isinstance(named, Named):
            return False
        record, power = distance_of(named)._record, distance_of(named).power
        return power * (record.degree if record.of_gaps else 1) >= 2

    def _read(self, value: Any, name: str, keep_empty: bool = False) -> Collection:
        """The items at their own masses. `keep_empty` is as in `clouds`."""
        if isinstance(self.cost, Named):
            return clouds(value, name, self.cost, keep_empty=keep_empty)
        return histograms(value, name)

    def _collect(self, value: Any, name: str) -> Collection:
        """Check and compress the items of the argument `name`."""
        items = self._read(value, name)
        return items.normalized() if self._normalizes else items

    def _place(self, x: Collection, y: Collection) -> tuple[Geometry, int]:
        """The geometry of two collections, and the bin from which those of `y` count in it."""
        require_same_labels(x, y)
        if x.points is not None and y.points is not None:
            labelling.require_order(x.item_labels, x.name, y.item_labels, y.name)
            has_x, has_y = len(x.points) > 0, len(y.points) > 0
            if has_x and has_y and x.points.shape[1] != y.points.shape[1]:
                raise ValueError(
                    f"the points of {x.name} have {x.points.shape[1]} coordinates, "
                    f"but those of {y.name} have {y.points.shape[1]}"
                )
            assert isinstance(self.cost, Named)
            if y is not x and has_x and has_y:
                return y.after(x.points, self.cost), len(x.points)
            anywhere = frozen(np.ones((1, distance_of(self.cost)._axes or 1)))
            points = x.points if has_x else y.points if has_y else anywhere
            cost = (
                self.cost
                if has_x or has_y or not callable(distance_of(self.cost).name)
                else "euclidean"
            )
            return point_geometry(points, None, cost), 0
        return self._fit(x, y), 0

    def _fit(self, x: Collection | None, y: Collection | None) -> Geometry:
        """The cost's geometry, if the items of `x` fit its rows and those of `y` its columns."""
        rows, columns = (None if items is None else items.layout for items in (x, y))
        return geometry_of(self._matrix or self.cost, rows, columns)

    def _one(self, item: Any, name: str) -> Collection:
        if isinstance(self.cost, Named):
            return self._collect([item], f"[{name}]")
        if inputs.is_sparse(item):
            return self._collect(_sparse_row(item, name), f"[{name}]")
        items = self._collect(inputs.real_array(item, name)[None], f"[{name}]")
        labels = labelling.of(item, name)
        return dataclasses.replace(items, item_labels=labels) if labels else items

    def _both(self, a: Any, b: Any) -> tuple[Collection, Collection]:
        """Two items as collections of one. On the bins of a cost, None is uniform."""
        if isinstance(self.cost, Named) or (a is not None and b is not None):
            return self._one(a, "a"), self._one(b, "b")
        x, y = None if a is None else self._one(a, "a"), None if b is None else self._one(b, "b")
        n, m = self._fit(x, y).shape
        return x or self._one(np.full(n, 1 / n), "a"), y or self._one(np.full(m, 1 / m), "b")

    def __call__(self, a: Any, b: Any) -> float:
        """The value for one pair of items, as `pairwise` gives it."""
        pairs, first = self._pairs(*self._both(a, b)), np.zeros(1, np.int64)
        value = float(pairs.solve(first, first, 1)[0])
        pairs.shortfall.warn()
        return value

    def _unpack(self, a: Any, b: Any) -> tuple[ArrayLike | None, ArrayLike | None, Any]:
        """Two items of any kind, as a solver's first three arguments."""
        if isinstance(self.cost, Named):
            (x, at_x), (y, at_y) = cloud(a, "a"), cloud(b, "b")
            a_axes, b_axes = map(coordinate_labels, (a, b), "ab")
            labelling.require_order(a_axes, "a", b_axes, "b")
            return at_x, at_y, Points(x, y, self.cost)
        a = _sparse_row(a, "a").toarray()[0] if inputs.is_sparse(a) else a
        b = _sparse_row(b, "b").toarray()[0] if inputs.is_sparse(b) else b
        return a, b, self._matrix or self.cost


def _sparse_row(item: Any, name: str) -> Any:
    if item.ndim == 2 and item.shape[0] != 1:
        raise ValueError(f"{name} must be one item, but is a sparse matrix of {item.shape[0]} rows")
    return item.reshape((1, -1))


def require_metric(metric: Any) -> Metric:
    if not isinstance(metric, Metric):
        raise TypeError(
            "metric must be a transport metric, such as fastot.EMD(fastot.Grid((28, 28))), "
            f"not {type(metric).__name__}"
        )
    return metric


def _require_one_set_of_bins(matrix: Geometry) -> None:
    if not (matrix.has_same_bins or matrix.is_symmetric):
        raise ValueError(
            "an unbalanced metric compares each item with itself too, but this cost array seems "
            "to lead from one set of bins to another; pass Points(x, y), or debias=True if its "
            "rows and columns are the same bins, or debias=False for the plain objective"
        )


class Sinkhorn(Metric):
    """The entropic transport cost between two items.

    A balanced value is `Transport.cost`. That is not 0 between an item and itself, and favours
    compact items, so prefer `EMD` or ``debias=True`` for neighbours and maps.

    Parameters
    ----------
    cost : Grid, Points, Moves, Graph, array_like, str or Distance
        As in `EMD`.
    reg, tol, max_iter, sweeps
        As in `sinkhorn`. A cloud's points of weight 0 take no part, even in the first sweep.
    debias : bool, optional
        Give the Sinkhorn divergence O(a, b) - ½O(a, a) - ½O(b, b) of the objectives O, plus
        (reg/2)·(Σa - Σb)² when unbalanced. A negative value within the tolerance is 0. By
        default, yes if `unbalanced` is set.
    unbalanced : float or (float, float), optional
        As in `sinkhorn`. Under unequal penalties the value depends on the direction. With
        ``debias=False`` it is `Transport.objective`, which grows with the product of the masses.
    normalize : bool, optional
        Scale every item to mass 1. By default, yes unless `unbalanced` is set.

    Examples
    --------
    >>> import fastot
    >>> metric = fastot.Sinkhorn(fastot.Grid(3), reg=1.0)
    >>> a = [0.5, 0.3, 0.2]
    >>> round(metric(a, a), 4), metric.replace(debias=True)(a, a)
    (0.3983, 0.0)
    """

    _stored_as = "Sinkhorn"
    reg: float
    debias: bool | None
    unbalanced: Penalty
    tol: float
    max_iter: int
    sweeps: int | None
    normalize: bool | None
    _solver: Entropic

    def __init__(
        self,
        cost: Cost | GivenDistance,
        reg: float,
        *,
        debias: bool | None = None,
        unbalanced: Penalty = None,
        tol: float = 1e-6,
        max_iter: int = MAX_ITER,
        sweeps: int | None = None,
        normalize: bool | None = None,
    ) -> None:
        self._set_cost(cost)
        debias = None if debias is None else inputs.flag(debias, "debias")
        solver = read_solver(reg, tol, max_iter, sweeps, unbalanced)
        table = cost._geometry if isinstance(cost, SparseCost) else self._matrix
        if debias and table is not None and len(set(table.shape)) > 1:
            raise ValueError(
                "debias=True compares each item with itself, so a cost array must be square, "
                f"not {table.shape}; Points(x, y) may have any sizes"
            )
        if debias is None and not solver.balanced and table is not None:
            _require_one_set_of_bins(table)
        self._set(
            reg=solver.reg,
            debias=debias,
            unbalanced=read_penalty(unbalanced),
            tol=solver.tol,
            max_iter=int(max_iter),
            sweeps=None if sweeps is None else int(sweeps),
            normalize=None if normalize is None else inputs.flag(normalize, "normalize"),
            _solver=solver._replace(shared_bins=not isinstance(self.cost, Named)),
        )

    @property
    def _normalizes(self) -> bool:
        return self._solver.balanced if self.normalize is None else self.normalize

    @property
    def _debiases(self) -> bool:
        return not self._solver.balanced if self.debias is None else self.debias

    def _pairs(self, x: Collection, y: Collection) -> Pairs:
        geometry, first_bin = self._place(x, y)
        arguments = self._solver, geometry, x, y, first_bin
        if not self._debiases:
            return Pairs(*arguments)
        return DebiasedPairs(*arguments, own_costs=self._own_costs)

    @functools.cached_property
    def _own_costs(self) -> tuple[Geometry, ...]:
        """The costs within the source bins and within the target bins, if these are two sets."""
        cost = self.cost
        if not isinstance(cost, Points) or cost.y is None or cost._geometry.shared:
            return ()
        return tuple(point_geometry(points, None, cost.metric) for points in (cost.x, cost.y))

    def transport(self, a: Any, b: Any) -> Transport:
        """The `Transport` behind ``self(a, b)``; with `debias`, that of its first term."""
        if self.sweeps is not None:  # The solver knows which bins the sweeps start on.
            balanced = self._solver.balanced
            problem = pose(
                *self._unpack(a, b), normalize=self._normalizes, balanced=balanced, n_jobs=None
            )
            return solve_entropic(problem, self._solver, None, None)
        return sinkhorn(
            *self._unpack(a, b),
            self.reg,
            tol=self.tol,
            max_iter=self.max_iter,
            unbalanced=self.unbalanced,
            normalize=self._normalizes,
        )
