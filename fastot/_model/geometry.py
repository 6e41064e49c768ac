"""Any cost in the one form that the solvers take, with what is known of its structure."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np

from fastot._kernels.base.types import Floats, Indices, named
from fastot._kernels.exact.lines.line import GapCost
from fastot._kernels.model.fill import fill_arcs, fill_costs
from fastot._kernels.model.ground import FLAGS, MATRIX, OWN, Ground, of_matrix
from fastot._kernels.model.survey import obeys_triangles, survey
from fastot._model import inputs, labelling
from fastot._model.distances import NAMES, RECORDS, record_of
from fastot._model.functions import Function
from fastot._model.labelling import Labels
from fastot._model.offsets import Offsets, of_array, of_grid
from fastot._model.staying import Prices
from fastot._runtime import threads
from fastot._runtime.team import Team
from fastot._stored import State, Stored

Kept = TypeVar("Kept")

MOST_BINS = 2**31 - 1
_TRIANGLE_BINS = 2048  # The cubic check of a larger matrix would rarely pay.
_CHUNK_ENTRIES = 1 << 18


@dataclass(eq=False)
class Geometry(Stored):
    """The kernels see the costs divided by `unit`, a power of two that keeps them in range."""

    _stored_as = "geometry"
    _version = 5
    ground: Ground
    unit: float = 1.0
    shared: bool = False  # whether rows and columns are known to be the same points
    forbids: bool = False  # whether any cost is +inf
    grid: tuple[int, ...] | None = None  # the shape, if the bins are a grid's
    digest: int | None = None  # of a matrix that is still the caller's
    labels: tuple[Labels, Labels] = ((), ())  # of the source bins and of the target bins
    height: int = 0  # of each matrix, if the ground is a stack of them
    name: str = ""  # of the distance, whose record says how the caller's points were embedded
    shift: int = 0  # They were then divided by two to this power.

    def __post_init__(self) -> None:
        kind, x, y = self.ground[:3]
        n, width = x.shape
        self.axes = 0 if kind == MATRIX else width  # the coordinates of a point
        self.form = "points" if self.axes else "matrix"  # See `networks` for "moves" and "graph".
        self.record = record_of(kind)
        self.shape = n, width if kind == MATRIX else len(y)
        self.gap_cost: GapCost | None = None  # if sorting solves it: a line or a circle, and convex
        if self.axes == 1 and (gap_cost := self.projected_cost).power >= 1:
            self.gap_cost = gap_cost

    prices = cast("Prices | None", None)  # for one solve; see `priced`

    @property
    def function(self) -> Function | None:
        """The distance, if it is a user's own."""
        return Function.of_kind(self.record.kind) if self.record.kind >= OWN else None

    @property
    def has_boxes(self) -> bool:
        """Whether the costs into a box of points have a lower bound."""
        return self.record.has_boxes and self.ground.power >= 1

    @property
    def projected_cost(self) -> GapCost:
        """What a gap along one direction costs, under a distance with a degree."""
        periods = self.ground.periods
        period = periods.item(0) if periods.size else math.inf
        return named(GapCost, (self.record.degree * self.ground.power, period))

    @property
    def is_distance(self) -> bool:
        """Whether the costs are a metric by construction."""
        return self.shared and self.record.is_metric and self.ground.power <= 1

    @property
    def has_same_bins(self) -> bool:
        """Whether row i and column i are one bin, as far as the costs tell."""
        return stays_are_free(self.ground.x) if self.ground.kind == MATRIX else self.shared

    @functools.cached_property
    def is_symmetric(self) -> bool:
        x = self.ground.x
        if self.ground.kind != MATRIX or self.height or len(x) != x.shape[1]:
            return self.shared and (self.record.is_metric or not self.function)
        bands = (slice(i, i + 64) for i in range(0, len(x), 64))
        return all(np.array_equal(x[band, band.start :], x[band.start :, band].T) for band in bands)

    @functools.cached_property
    def is_metric(self) -> bool:
        """`is_distance`, or a matrix that proves to be a metric. It depends on the cost alone."""
        x = self.ground.x
        if self.ground.kind != MATRIX or self.forbids or self.unit != 1:
            return self.is_distance
        if len(x) > _TRIANGLE_BINS or x.diagonal().any() or not self.is_symmetric:
            return False
        return threads.run(lambda team: obeys_triangles(team, x), 1)

    @functools.cached_property
    def spread(self) -> float:
        """The median cost of swapping the targets of two bins, in a sample, over `unit`."""
        steps = np.arange(1, 17)[:, None] * [0.414214, 0.732051] % 1  # fractions of square roots
        costs = self.costs(threads.SOLO, *(steps * self.shape).astype(np.uint32).T)
        with np.errstate(invalid="ignore"):
            swaps = np.sort(np.abs(np.diff(np.diff(costs), axis=0)), axis=None)
        swaps = swaps[swaps < np.inf]
        return float(swaps[swaps.size // 2]) if swaps.size else 0.0

    @functools.cached_property
    def has_repeats(self) -> bool:
        """Whether two source points, or two target points, may be equal."""
        sides = (self.ground.x,) if self.shared else (self.ground.x, self.ground.y)
        return not self.grid and any((np.diff(np.sort(point_keys(x))) == 0).any() for x in sides)

    @functools.cached_property
    def profiles(self) -> list[Floats] | None:
        """The cost of 0, 1, 2, ... steps along each axis, if the whole cost is the sum of these."""
        grid, origin = self.grid, np.zeros(1, np.uint32)
        if grid is None:
            return None
        long = [axis for axis, size in enumerate(grid) if size > 1] or [0]
        if len(long) > 1 and not (self.record.sums_axes and self.ground.power == 1):
            return None
        lines = (np.arange(grid[k], dtype="u4") * np.uint32(math.prod(grid[k + 1 :])) for k in long)
        return [self.costs(threads.SOLO, origin, bins)[0] for bins in lines]

    @functools.cached_property
    def offsets(self) -> Offsets | None:
        """The costs by the offset between two bins, if they are a grid's."""
        if self.grid is not None:
            bins = np.arange(self.shape[1], dtype="u4")
            return of_grid(self.costs(threads.SOLO, bins[:1], bins)[0], self.grid)
        is_plain = self.ground.kind == MATRIX and not self.height and self.unit == 1
        return of_array(self.ground.x) if is_plain else None

    def labelled(self, source: Labels, target: Labels) -> "Geometry":
        """A copy whose bins have the labels of two histograms, where the cost gave them none."""
        if self.has_same_bins:
            source, target = source or target, target or source
        return self._twin(labels=(self.labels[0] or source, self.labels[1] or target))

    def priced(self, prices: Prices | None) -> "Geometry":
        """A copy in which mass may stay at these prices. No pickle keeps them."""
        if prices is None:
            return self
        twin = self._twin(prices=prices)
        if "ground" in vars(self):  # A sparse geometry makes its own when that is needed.
            twin.ground = self.ground._replace(x_prices=prices.x, y_prices=prices.y)
        return twin

    def _twin(self, **changes: object) -> "Geometry":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **changes)  # with all that is known of its structure
        return twin

    def of_problem(self, k: int) -> "Geometry":
        """Matrix k, if the ground is a stack."""
        if not self.height:
            return self
        rows, columns = (slice(k * size, (k + 1) * size) for size in (self.height, self.shape[1]))
        one = Geometry(
            of_matrix(self.ground.x[rows], self.ground.scale), self.unit, forbids=self.forbids
        )
        return one.priced(self.prices and Prices(self.prices.x[rows], self.prices.y[columns]))

    def between(self, rows: slice, columns: slice) -> "Geometry":
        """The costs from some of the source points to some of the target points."""
        ground = self.ground._replace(x=self.ground.x[rows], y=self.ground.y[columns])
        prices = self.prices and Prices(self.prices.x[rows], self.prices.y[columns])
        return replace(self, ground=ground, shared=False).priced(prices)

    def in_own_unit(self) -> "Geometry":
        """The costs as the kernels see them."""
        return self if self.unit == 1 else replace(self, unit=1.0)

    def without_costs(self) -> "Geometry":
        """What a result needs of a matrix that it will not read again."""
        costs = absent_costs(self.shape)
        return Geometry(of_matrix(costs, 1.0), self.unit, labels=self.labels)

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

    def arc_costs(self, rows: Indices, columns: Indices) -> Floats:
        """The cost from each of the `rows` to its own one of the `columns`, over `unit`."""
        out = np.empty(rows.size)
        fill_arcs(self.ground, np.array(rows, "u4"), np.array(columns, "u4"), out)
        return out

    def restricted(
        self, team: Team, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[Ground, np.ndarray, np.ndarray]:
        """A ground that has the costs between two lists of bins, and their numbers in it."""
        return self.ground, rows, columns

    def kept(self, name: str, key: object, build: Callable[[], Kept]) -> Kept:
        """``build()``, which is kept for callers that ask pair by pair with one `key`."""
        kept = vars(self).get(name)
        if kept is None or kept[0] != key:
            kept = vars(self)[name] = key, build()
        return kept[1]

    def chunks(
        self, rows: Indices, columns: Indices, backwards: bool = False
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield (part of `rows`, its costs to `columns` over `unit`), a few megabytes at a time.

        If `backwards`, the rows are target bins and the columns source bins.
        """
        self.verify()
        height = max(16, _CHUNK_ENTRIES // max(1, columns.size * (1 + self.axes // 512)))
        for start in range(0, rows.size if columns.size else 0, height):
            part = slice(start, start + height)
            if backwards:
                yield part, self.costs(threads.SOLO, columns, rows[part]).T
            else:
                yield part, self.costs(threads.SOLO, rows[part], columns)

    def _state(self) -> State:
        self.verify()
        kind, x, y, scale, power, periods, _, _ = self.ground
        own_y = None if y is x or self.shared else y
        points: State = {"kind": NAMES.get(kind, "matrix"), "x": stored_costs(x), "y": own_y}
        points |= {
            "scale": scale,
            "power": power,
            "periods": periods,
            "name": self.name,
            "shift": self.shift,
            "function": self.function and (self.function, kind & FLAGS),
        }
        return points | {"unit": self.unit, "grid": self.grid, "labels": self._state_of_labels()}

    def _state_of_labels(self) -> tuple[Labels, ...]:
        return tuple(map(labelling.kept, self.labels))

    def _restore(self, state: State) -> None:
        own, x = state["function"], restored_costs(state["x"])
        is_matrix = state["kind"] == "matrix" and not own
        y = x if state["y"] is None else inputs.floats(state["y"], "y")
        form = state["scale"], state["power"], inputs.floats(state["periods"], "periods")
        kind = (
            own[0].address | own[1] if own else MATRIX if is_matrix else RECORDS[state["kind"]].kind
        )
        ground = Ground(kind, x, y, *form)
        forbids = is_matrix and bool(x.max() == np.inf)
        shared, labels = y is x and not is_matrix, state["labels"]
        Geometry.__init__(self, ground, state["unit"], shared, forbids, state["grid"], None, labels)
        self.name, self.shift = state["name"], state["shift"]


def point_keys(points: Floats) -> Floats:
    """A number for each point, which equal points share, and others seldom do."""
    return np.einsum("id,d->i", points, np.sin(np.arange(1, points.shape[1] + 1)))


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
