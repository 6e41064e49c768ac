"""Any cost in the one form that the solvers take, with what is known of its structure."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastot._kernels.base.types import Floats, Indices, frozen
from fastot._kernels.entropic import tables
from fastot._kernels.entropic.gathered import Gathered, with_tables
from fastot._kernels.entropic.tables import Tables
from fastot._kernels.model import ground as kinds
from fastot._kernels.model.fill import fill_costs
from fastot._kernels.model.ground import Ground
from fastot._kernels.model.survey import obeys_triangles, survey
from fastot._model import inputs, labelling
from fastot._model.labelling import Labels
from fastot._model.offsets import Offsets, of_grid, of_matrix
from fastot._runtime import memory, threads
from fastot._runtime.team import Team
from fastot._stored import State, Stored

KINDS = {
    "euclidean": kinds.EUCLIDEAN,
    "sqeuclidean": kinds.SQEUCLIDEAN,
    "cityblock": kinds.CITYBLOCK,
    "cosine": kinds.SQEUCLIDEAN,  # half the squared distance of unit vectors
}
MOST_BINS = 2**31 - 1
_STORED_KINDS = {"matrix": kinds.MATRIX} | {k: v for k, v in KINDS.items() if k != "cosine"}
_TRIANGLE_BINS = 2048  # The cubic check of a larger matrix would rarely pay.
_CHUNK_ENTRIES = 1 << 18


@dataclass(eq=False)
class Geometry(Stored):
    """The kernels see the costs divided by `unit`, a power of two that keeps them in range."""

    _stored_as = "geometry"
    _version = 2
    ground: Ground
    unit: float = 1.0
    shared: bool = False  # whether rows and columns are known to be the same points
    forbids: bool = False  # whether any cost is +inf
    grid: tuple[int, ...] | None = None  # the shape, if the bins are a grid's
    digest: int | None = None  # of a matrix that is still the caller's
    labels: tuple[Labels, Labels] = ((), ())  # of the source bins and of the target bins
    height: int = 0  # of each matrix, if the ground is a stack of them

    @property
    def shape(self) -> tuple[int, int]:
        x, y = self.ground.x, self.ground.y
        return len(x), x.shape[1] if self.ground.kind == kinds.MATRIX else len(y)

    @property
    def axes(self) -> int:
        """The coordinates of a point; 0 for a matrix."""
        return 0 if self.ground.kind == kinds.MATRIX else self.ground.x.shape[1]

    @property
    def has_boxes(self) -> bool:
        """Whether the costs into a box of points have a lower bound."""
        return self.axes > 0

    @property
    def law(self) -> tuple[float, float] | None:
        """The (power, period) of the gaps, if sorting solves it: a convex line, or a circle."""
        return self.projected_law if self.axes == 1 else None

    @property
    def projected_law(self) -> tuple[float, float]:
        return 2.0 if self.ground.kind == kinds.SQEUCLIDEAN else 1.0, math.inf

    @property
    def is_distance(self) -> bool:
        """Whether the costs are a metric by construction."""
        return self.shared and self.ground.kind in (kinds.EUCLIDEAN, kinds.CITYBLOCK)

    @property
    def has_same_bins(self) -> bool:
        """Whether row i and column i are one bin, as far as the costs tell."""
        return stays_are_free(self.ground.x) if self.ground.kind == kinds.MATRIX else self.shared

    @functools.cached_property
    def is_symmetric(self) -> bool:
        x = self.ground.x
        if self.ground.kind != kinds.MATRIX or self.height or len(x) != x.shape[1]:
            return self.shared
        bands = (slice(i, i + 64) for i in range(0, len(x), 64))
        return all(np.array_equal(x[band, band.start :], x[band.start :, band].T) for band in bands)

    @functools.cached_property
    def is_metric(self) -> bool:
        """`is_distance`, or a matrix that proves to be a metric. It depends on the cost alone."""
        x = self.ground.x
        if self.ground.kind != kinds.MATRIX or self.forbids or self.unit != 1:
            return self.is_distance
        if len(x) > _TRIANGLE_BINS or x.diagonal().any() or not self.is_symmetric:
            return False
        return threads.run(lambda team: obeys_triangles(team, x), 1)

    @functools.cached_property
    def profiles(self) -> list[Floats] | None:
        """The cost of 0, 1, 2, ... steps along each axis, if the whole cost is the sum of these."""
        grid, (kind, points, _, scale) = self.grid, self.ground
        if grid is None:
            return None
        long = [axis for axis, size in enumerate(grid) if size > 1] or [0]
        if kind == kinds.EUCLIDEAN and len(long) > 1:
            return None
        power = 2 if kind == kinds.SQEUCLIDEAN else 1
        return [points[:: math.prod(grid[k + 1 :]), k][: grid[k]] ** power * scale for k in long]

    @functools.cached_property
    def offsets(self) -> Offsets | None:
        """The costs by the offset between two bins, if they are a grid's."""
        if self.grid is not None:
            bins = np.arange(self.shape[1], dtype="u4")
            return of_grid(self.costs(threads.SOLO, bins[:1], bins)[0], self.grid)
        is_plain = self.ground.kind == kinds.MATRIX and not self.height and self.unit == 1
        return of_matrix(self.ground.x) if is_plain else None

    def labelled(self, source: Labels, target: Labels) -> "Geometry":
        """A copy whose bins have the labels of two histograms, where the cost gave them none."""
        if self.has_same_bins:
            source, target = source or target, target or source
        twin = object.__new__(Geometry)
        vars(twin).update(vars(self))  # with all that is known of its structure
        twin.labels = self.labels[0] or source, self.labels[1] or target
        return twin

    def between(self, rows: slice, columns: slice) -> "Geometry":
        """The costs from some of the source points to some of the target points."""
        ground = self.ground._replace(x=self.ground.x[rows], y=self.ground.y[columns])
        return replace(self, ground=ground, shared=False)

    def without_costs(self) -> "Geometry":
        """What a result needs of a matrix that it will not read again."""
        costs = absent_costs(self.shape)
        return Geometry(Ground(kinds.MATRIX, costs, costs, 1.0), self.unit, labels=self.labels)

    def verify(self) -> None:
        """Raise if the caller has changed a borrowed matrix."""
        if self.digest is not None and survey_matrix(self.ground.x, 1)[-1] != self.digest:
            raise RuntimeError(
                "the cost array has changed since this result was computed, and is too large "
                "for results to keep a copy; solve again, or pass cost.copy()"
            )

    def costs(self, team: Team, rows: Indices, columns: Indices) -> Floats:
        """The costs between two lists of bins, over `unit`."""
        out = np.empty((rows.size, columns.size))
        fill_costs(team, self.ground, np.array(rows, "u4"), np.array(columns, "u4"), out)
        return out

    def _latest(self, name: str, key: Any, build: Callable[[], Any]) -> Any:
        """``build()``, which is kept for callers that ask pair by pair with one `key`."""
        kept = vars(self).get(name)
        if kept is None or kept[0] != key:
            kept = vars(self)[name] = key, build()
        return kept[1]

    def tables(self, solver: Any) -> Tables:
        """The Gibbs kernel on all bins."""

        def build() -> Tables:
            memory.require(48 * math.prod(self.shape), "the kernel on all bins", "use fewer bins")
            costs = self.costs(threads.SOLO, *(np.arange(size, dtype="u4") for size in self.shape))
            return tables.build(costs, solver.reg, self.is_symmetric, solver.converges)

        return self._latest("_tables", (solver.reg, solver.converges), build)

    def gathered(self, solver: Any) -> Gathered:
        """The solver with the Gibbs kernel on all `offsets`."""
        assert self.offsets is not None
        costs, place, _ = self.offsets
        return self._latest("_gathered", solver, lambda: with_tables(solver, place, costs))

    def chunks(
        self, rows: Indices, columns: Indices, backwards: bool = False
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield (part of `rows`, its costs to `columns` over `unit`), a few megabytes at a time.

        If `backwards`, the rows are target bins and the columns source bins.
        """
        self.verify()
        axes = 1 if self.ground.kind == kinds.MATRIX else self.ground.x.shape[1]
        height = max(16, _CHUNK_ENTRIES // max(1, columns.size * (1 + axes // 512)))
        for start in range(0, rows.size if columns.size else 0, height):
            part = slice(start, start + height)
            if backwards:
                yield part, self.costs(threads.SOLO, columns, rows[part]).T
            else:
                yield part, self.costs(threads.SOLO, rows[part], columns)

    def _state(self) -> State:
        self.verify()
        kind, x, y, scale = self.ground
        (name,) = (name for name, code in _STORED_KINDS.items() if code == kind)
        own_y = None if y is x or self.shared else y
        points = {"kind": name, "x": stored_costs(x), "y": own_y, "scale": scale}
        labels = tuple(map(labelling.kept, self.labels))
        return points | {"unit": self.unit, "grid": self.grid, "labels": labels}

    def _restore(self, state: State) -> None:
        kind, x = _STORED_KINDS[state["kind"]], restored_costs(state["x"])
        y = x if state["y"] is None else inputs.floats(state["y"], "y")
        is_matrix, ground = kind == kinds.MATRIX, Ground(kind, x, y, state["scale"])
        forbids = is_matrix and bool(x.max() == np.inf)
        shared, labels = y is x and not is_matrix, state["labels"]
        Geometry.__init__(self, ground, state["unit"], shared, forbids, state["grid"], None, labels)


def absent_costs(shape: tuple[int, ...]) -> Floats:
    """A stand-in for costs that were let go. It has their shape, and takes no memory."""
    return np.broadcast_to(np.nan, shape)


def stored_costs(costs: Floats) -> Floats | tuple[int, ...]:
    """For a pickle: the array, or the shape of `absent_costs`."""
    return costs.shape if costs.size and np.isnan(costs.flat[0]) else costs


def restored_costs(stored: Floats | tuple[int, ...]) -> Floats:
    return absent_costs(stored) if isinstance(stored, tuple) else inputs.floats(stored, "costs")


def stays_are_free(costs: np.ndarray) -> bool:
    """Whether a matrix, or each of a stack, is square with a diagonal of zeros."""
    return costs.shape[-1] == costs.shape[-2] and not costs.diagonal(0, -2, -1).any()


def survey_matrix(matrix: Floats, n_jobs: int | None) -> tuple[float, bool, bool, int]:
    if matrix.size <= 8 * _CHUNK_ENTRIES:
        return survey(threads.SOLO[:], matrix)
    return threads.run(lambda team: survey(team[:], matrix), n_jobs)


def _directions(points: Floats, name: str) -> Floats:
    largest = np.abs(points).max(axis=1, keepdims=True)
    if not largest.all():
        raise ValueError(
            f"row {largest.argmin()} of {name} is all zeros, which has no direction under "
            "the cosine metric; drop it"
        )
    points = points / largest
    return frozen(points / np.sqrt((points * points).sum(axis=1, keepdims=True)))


def _has_close_points(sets: list[Floats], gap: float) -> bool:
    """Whether two points differ, but by less than about `gap` along every axis."""
    small = gap * 2.0**53  # Larger coordinates are either equal or further apart.
    if all(np.count_nonzero(np.abs(p) < small) == p.size - np.count_nonzero(p) for p in sets):
        return False
    points = np.unique(np.concatenate(sets), axis=0)
    order = points.argsort(axis=0)
    rising = np.take_along_axis(points, order, axis=0)
    runs = np.empty_like(order)  # Values that follow each other within `gap` share a number.
    np.put_along_axis(runs, order, (np.diff(rising, axis=0, prepend=0) >= gap).cumsum(axis=0), 0)
    return len(np.unique(runs, axis=0)) < len(points)


def _scaling_power(sets: list[Floats], kind: int) -> int:
    """The power of two to divide the points by, so that no distance leaves float64 on the way."""
    largest = max(max(points.max(), -points.min()) for points in sets)
    top = math.frexp(largest)[1] - 1
    if top * (2 if kind == kinds.SQEUCLIDEAN else 1) > 1000:
        raise ValueError(f"costs between points as large as {largest:g} overflow; rescale them")

    def loses_distances(power: int) -> bool:
        least = -1022 if kind == kinds.CITYBLOCK else -511  # The others square their gaps.
        gap = math.ldexp(1.0, power + least)
        return gap > 0 and (power > 0 or kind == kinds.EUCLIDEAN) and _has_close_points(sets, gap)

    power = top if largest > 1e100 or 0 < largest < 1e-100 else 0
    if not loses_distances(power):
        return power
    # Give close points all the room there is: up to where a sum of squares would overflow, or a
    # cost would be too large for the solvers. At 2**563 times its size, any gap can be squared.
    power = max(top - 495, -563) if kind == kinds.EUCLIDEAN else max(top - 450, 0)
    if power > 0 and loses_distances(power):
        raise ValueError(
            f"float64 cannot measure the closest points beside a coordinate of {largest:g}; "
            "drop the farthest points, or pass the costs as an array"
        )
    return power


def point_geometry(
    x: Floats, y: Floats | None, metric: str, grid: tuple[int, ...] | None = None
) -> Geometry:
    """The distances between finite points that nobody will change; `y` is `x` if None."""
    sets = [x] if y is None else [x, y]
    if metric == "cosine":
        sets = [_directions(points, name) for points, name in zip(sets, "xy", strict=False)]
    power = _scaling_power(sets, KINDS[metric])
    if power:
        sets = [frozen(np.ldexp(points, -power)) for points in sets]
    unit = math.ldexp(1.0, max(power * (2 if metric == "sqeuclidean" else 1), -1074))
    ground = Ground(KINDS[metric], sets[0], sets[-1], 0.5 if metric == "cosine" else 1.0)
    return Geometry(ground, unit, y is None, False, grid)
