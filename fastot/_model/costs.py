"""Costs that know their structure."""

import functools
import math
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats
from fastot._kernels.model.survey import magnitudes
from fastot._model import inputs, labelling
from fastot._model.cost_arrays import matrix_geometry
from fastot._model.distances import GivenDistance, Named, distance_of, is_distance, read_distance
from fastot._model.geometry import MOST_BINS, Geometry
from fastot._model.labelling import AxisLabels, Labels
from fastot._model.point_sets import Magnitudes, point_geometry
from fastot._model.value import Value
from fastot._runtime import memory, threads
from fastot._stored import State

_QUICK_TERMS = 1 << 24  # costs times axes, which are not worth starting threads for


class Structured(Value):
    metric: Named

    @functools.cached_property
    def _geometry(self) -> Geometry:
        raise NotImplementedError

    @functools.cached_property
    def _size(self) -> tuple[int, int]:
        """The numbers of source and of target bins."""
        return self._geometry.shape

    def matrix(self) -> Floats:
        """All costs as an (n, m) array. The solvers never need this."""
        n, m = self._size
        instead = f"pass the {type(self).__name__} itself as the cost"
        memory.require(8 * n * m, f"a cost matrix of {n:,} by {m:,}", instead)
        geometry, bins = self._geometry, np.arange(max(n, m), dtype="u4")
        quick = n * m * (geometry.axes or 256) <= _QUICK_TERMS
        matrix = threads.run(
            lambda team: geometry.costs(team, bins[:n], bins[:m]), None, quick=quick
        )
        if geometry.unit != 1:
            matrix *= geometry.unit
        return matrix


class Grid(Structured):
    """Distances between the bins of a regular grid, numbered in C order.

    Parameters
    ----------
    shape : int or tuple of int
        The number of bins along each axis. An int is a line, and -1 is a line as long as the
        histograms.
    metric : {"euclidean", "sqeuclidean", "cityblock", "chebyshev"} or Distance
        No root is ever taken: the exact cost is W1 under "euclidean" and W2² under "sqeuclidean".
    spacing : float or tuple of float
        The distance between neighbouring bins, for all axes or for each.

    Examples
    --------
    >>> import fastot
    >>> fastot.Grid(3, "sqeuclidean").matrix()
    array([[0., 1., 4.],
           [1., 0., 1.],
           [4., 1., 0.]])
    """

    _stored_as = "Grid"
    shape: tuple[int, ...]
    spacing: float | tuple[float, ...]

    def __init__(
        self, shape: int | tuple[int, ...], metric: Named = "euclidean", spacing: ArrayLike = 1.0
    ) -> None:
        given = shape if np.iterable(shape) and not isinstance(shape, str) else (shape,)
        sizes = tuple(inputs.integer(size, "shape", -1) for size in given)
        if sizes != (-1,) and not (sizes and min(sizes) > 0):
            raise ValueError(f"shape must hold positive sizes, or be -1 for a line, not {shape}")
        if math.prod(sizes) > MOST_BINS:
            raise ValueError(f"shape {shape} has more than {MOST_BINS:,} bins")
        steps = inputs.floats(spacing, "spacing")
        if steps.shape not in ((), (len(sizes),)):
            raise ValueError(f"spacing must be one number, or {len(sizes)}: one for each axis")
        checked = tuple(inputs.positive(step, "spacing") for step in steps.reshape(-1).tolist())
        distance = distance_of(metric := read_distance(metric, "metric"))
        if not distance._record.of_gaps:
            raise ValueError(
                f"a Grid has no origin, which the metric {distance.name!r} may need; "
                "pass the coordinates of the bins to Points"
            )
        distance._require(np.zeros((1, len(sizes))), "the grid")
        self._set(
            shape=sizes,
            metric=metric,
            spacing=checked[0] if len(set(checked)) == 1 else checked,
        )

    @functools.cached_property
    def _size(self) -> tuple[int, int]:
        if self.shape == (-1,):
            raise ValueError("Grid(-1) has no length without a histogram; state it, as in Grid(10)")
        return math.prod(self.shape), math.prod(self.shape)

    @functools.cached_property
    def _geometry(self) -> Geometry:
        axes, bins = len(self.shape), self._size[0]
        memory.require(16 * axes * bins, f"a grid of {bins:,} bins", "use a coarser one")
        points = np.indices(self.shape, float).reshape(axes, -1).T * self.spacing
        return point_geometry(as_points(points, "spacing"), None, self.metric, self.shape)


class Labelled(Value):
    """A value whose arrays may have come with labels for their bins. Its copies keep these."""

    # The arguments that the labels of the source bins come from, and those of the target bins.
    _labelled_arguments: ClassVar[tuple[tuple[str, ...], tuple[str, ...]]]

    @property
    def _labelled(self) -> Geometry | None:
        raise NotImplementedError

    def replace(self, **changes: object) -> Self:
        """A copy with the given arguments changed."""
        copy = super().replace(**changes)
        if self._labelled and copy._labelled:
            sides = self._labelled_arguments, self._labelled.labels, copy._labelled.labels
            source, target = (
                new if changes.keys() & names else old
                for names, old, new in zip(*sides, strict=True)
            )
            copy._labelled.labels = source, target
        return copy

    def _state(self) -> State:
        labels = self._labelled.labels if self._labelled else ()
        return super()._state() | {"labels": tuple(map(labelling.kept, labels))}

    def _restore(self, state: State) -> None:
        labels = state.pop("labels", ())
        super()._restore(state)
        if labels and self._labelled:
            self._labelled.labels = labels


class Points(Structured, Labelled):
    """Distances between bins at given points.

    Parameters
    ----------
    x : array_like, shape (n, d) or (n,)
        The source bins. A 1-D array is points on a line.
    y : array_like, shape (m, d) or (m,), optional
        The target bins; by default `x`.
    metric : str, function or Distance
        `Distance` lists the names, says what a function may be, and adds powers and periodic axes.

    Examples
    --------
    >>> import fastot
    >>> fastot.Points([[0, 0], [3, 0]], [[3, 4]]).matrix()
    array([[5.],
           [4.]])
    """

    _stored_as = "Points"
    x: Floats
    y: Floats | None
    _version = 2
    _labelled_arguments = ("x",), ("x", "y")

    def __init__(
        self, x: ArrayLike, y: ArrayLike | None = None, metric: GivenDistance = "euclidean"
    ) -> None:
        if is_distance(y):
            raise TypeError(f"y must be an array of points; did you mean metric={y!r}?")
        sources, x_sizes = _measured_points(x, "x")
        targets, y_sizes = (None, x_sizes) if y is None else _measured_points(y, "y")
        if targets is not None and targets.shape[1] != sources.shape[1]:
            raise ValueError(
                f"x has {sources.shape[1]} coordinates a point but y has {targets.shape[1]}; "
                "each row is a point"
            )
        are_same = targets is None or (
            sources.item(0) == targets.item(0) and np.array_equal(sources, targets)  # quick first
        )
        geometry = point_geometry(
            sources,
            None if are_same else targets,
            metric := read_distance(metric, "metric"),
            None,
            (x_sizes, y_sizes),
        )
        if type(x) is not np.ndarray or type(y) is not np.ndarray:  # Bare arrays have no labels.
            (x_bins, x_axes), (y_bins, y_axes) = point_labels(x, "x"), point_labels(y, "y")
            labelling.require_order(x_axes, "x", y_axes, "y")
            geometry.labels = labelling.sides(x_bins, x_bins if y is None else y_bins)
        self._set(x=sources, y=targets, metric=metric, _geometry=geometry)

    @property
    def _labelled(self) -> Geometry:
        return self._geometry


Cost = Structured | ArrayLike
GivenCost = Cost | Named | Geometry  # A bare distance is refused, with the remedy.


def as_points(value: object, name: str) -> Floats:
    """An owned, finite (n, d) array."""
    return _measured_points(value, name)[0]


def _measured_points(value: object, name: str) -> tuple[Floats, Magnitudes]:
    """`as_points`, with the `magnitudes` that its check has found."""
    points = inputs.for_kernels(inputs.real_array(value, name), True)
    if points.ndim not in (1, 2) or points.size == 0:
        raise ValueError(
            f"{name} must be (n, d) points, or (n,) points on a line, but has shape {points.shape}"
        )
    rows = points.reshape(len(points), -1)
    if not (sizes := magnitudes(rows))[0] < math.inf:
        inputs.require_finite(points, name, value)
    return rows, sizes


def point_labels(value: object, name: str) -> tuple[AxisLabels, Labels]:
    """The labels of some points, or None, and those of their coordinates."""
    labels = labelling.of(value, name)
    if isinstance(value, list | tuple):
        return None, labels
    return labels[0] if labels else None, labels[1:]


class BinLayout(NamedTuple):
    """What a cost must fit of a histogram."""

    name: str
    shape: tuple[int, ...]
    labels: Labels


@functools.lru_cache(maxsize=4)
def _line(grid: Grid, length: int) -> Grid:
    return grid.replace(shape=length)


def _require_shapes(
    a: BinLayout | None, b: BinLayout | None, size: tuple[int, int], grid: tuple[int, ...] | None
) -> None:
    for side, bins in (a, size[0]), (b, size[1]):
        if side is not None and side.shape != (bins,) and side.shape != grid:
            wanted = f"({bins},)" + (f" or {grid}" if grid and len(grid) > 1 else "")
            raise ValueError(
                f"{side.name} has shape {side.shape}, but the cost is {size[0]} by {size[1]}, "
                f"so it must have shape {wanted}"
            )


def _require_labels(a: BinLayout | None, b: BinLayout | None, geometry: Geometry) -> None:
    for side, bins in zip((a, b), geometry.labels, strict=True):
        if side is not None:
            labelling.require_order(side.labels, side.name, bins, "the cost")
    if a and b and a.labels and b.labels and geometry.has_same_bins:
        is_one_set = not labelling.differ(*geometry.labels)
        labelling.require_order(a.labels, a.name, b.labels, b.name, same_bins=is_one_set)


def geometry_of(
    cost: GivenCost, a: BinLayout | None, b: BinLayout | None, n_jobs: int | None = 1
) -> Geometry:
    """The geometry of a cost, if histograms like `a` fit its rows and like `b` its columns."""
    grid = None
    if type(cost) is np.ndarray:  # Tiny solves would notice the other tests.
        geometry = matrix_geometry(cost, own=False, n_jobs=n_jobs)
    elif isinstance(cost, Geometry):
        geometry = cost
    elif isinstance(cost, Grid):
        if cost.shape == (-1,) and (given := a or b) and (length := math.prod(given.shape)):
            cost = _line(cost, length)
        _require_shapes(a, b, cost._size, cost.shape)  # first, since the points may be many
        geometry, grid = cost._geometry, cost.shape
    elif isinstance(cost, Structured):
        geometry = cost._geometry
    elif is_distance(cost):
        raise TypeError(
            f"cost must say where the bins are: pass Grid(shape, {cost!r}), "
            f"Points(x, y, {cost!r}) or an array"
        )
    else:
        geometry = matrix_geometry(cost, own=False, n_jobs=n_jobs)
    n, m = geometry.shape
    if grid is None and ((a and a.shape != (n,)) or (b and b.shape != (m,))):
        _require_shapes(a, b, geometry.shape, None)
    if (a and a.labels) or (b and b.labels):
        _require_labels(a, b, geometry)
    return geometry
