"""From points and a distance to a geometry, scaled so that no cost leaves float64."""

import math

import numpy as np

from fastot._kernels.base.types import Floats, frozen, named
from fastot._kernels.model.ground import NO_PERIODS, NO_PRICES, Ground, transpose
from fastot._kernels.model.survey import magnitudes
from fastot._model.distances import Distance, Named, Record, distance_of
from fastot._model.functions import Function, require_metric_axioms
from fastot._model.geometry import Geometry
from fastot._runtime import threads

Magnitudes = tuple[float, float]  # the largest size of a coordinate, and the least above 0

_SAMPLE = 24  # points of each side
_SAFE, _LIMIT = 660, 830  # The binary exponent of the largest cost: to aim at, and to refuse.


def point_geometry(
    x: Floats,
    y: Floats | None,
    metric: Named,
    grid: tuple[int, ...] | None = None,
    sizes: tuple[Magnitudes, Magnitudes] | None = None,
) -> Geometry:
    """The costs between finite points that nobody will change; `y` is `x` if None.

    A caller that knows the `sizes` of both spares a tiny solve their second measurement.
    """
    distance, sets = distance_of(metric), [x] if y is None else [x, y]
    (record, power), own, periods = distance._formula, distance._record, NO_PERIODS
    if isinstance(distance.name, Function):
        return _own_geometry(Ground(own.kind, sets[0], sets[-1], 1.0, power, periods), y is None)
    if own.embedding or distance.period is not None:
        (sets, periods), sizes = _prepared(distance, sets), None
    sizes = sizes or (magnitudes(sets[0]), magnitudes(sets[-1]))
    shift = _shift_for_points(sets, sizes, record) if record.degree else 0
    if power != 1:
        shift += _shift_for_power(np.ldexp(extents_of(sets, periods), -shift), distance)
    scale, unit = own.factor**distance.power, 1.0
    if shift:
        sets = [frozen(np.ldexp(points, -shift)) for points in sets]
        with np.errstate(over="ignore"):
            periods = frozen(np.ldexp(periods, -shift))
        whole, fraction = divmod(shift * record.degree * power, 1)
        if whole > 1000:
            raise ValueError(f"costs under {distance!r} overflow; rescale the points")
        scale, unit = scale * 2**fraction, math.ldexp(1.0, max(int(whole), -1074))
    ground = named(
        Ground, (record.kind, sets[0], sets[-1], scale, power, periods, NO_PRICES, NO_PRICES)
    )
    return Geometry(ground, unit, y is None, False, grid, name=distance.name, shift=shift)


def _own_geometry(ground: Ground, shared: bool) -> Geometry:
    """Only a sample tells whether a function `forbids` moves, so a failure must ask again."""
    x, y = (points[:: 1 + len(points) // _SAMPLE] for points in (ground.x, ground.y))
    both = frozen(np.concatenate([x, y][: 2 - shared]))
    sample, rows = (
        Geometry(ground._replace(x=both, y=both, power=1.0)),
        np.arange(len(both), dtype="u4"),
    )
    if sample.record.is_metric:
        require_metric_axioms(repr(sample.function), sample.costs(threads.SOLO, rows, rows))
        return Geometry(ground, shared=shared)
    costs = sample.costs(threads.SOLO, rows[: len(x)], rows[len(both) - len(y) :])
    return Geometry(ground, shared=shared, forbids=bool(np.isinf(costs).any()))


def from_new_points(geometry: Geometry, points: Floats, backwards: bool) -> Geometry:
    """The costs from the caller's new `points` to the targets, or to the sources if `backwards`."""
    ground, distance = geometry.ground, distance_of(geometry.name or "euclidean")
    distance._require(points, "at")
    embedding, others = distance._record.embedding, ground.x if backwards else ground.y
    points = embedding.embed(points) if embedding else points
    if points.shape[1] != geometry.axes:
        raise ValueError(
            f"at has {points.shape[1]} coordinates a point, but the bins have {geometry.axes}"
        )
    if geometry.function:
        return Geometry((transpose(ground) if backwards else ground)._replace(x=frozen(points)))
    with np.errstate(over="ignore", invalid="ignore"):
        points = np.ldexp(points, -geometry.shift)
        if ground.periods.size:
            points = wrapped(np.fmod(points, ground.periods), ground.periods)
        reach = np.float64(geometry.record.largest(extents_of([points, others], ground.periods)))
        if not reach**ground.power < 2.0**920:
            raise ValueError("the costs from the points of at overflow; scale them as the bins are")
    return Geometry(ground._replace(x=frozen(points), y=others), geometry.unit)


def slope_unit(geometry: Geometry) -> float:
    """As `unit`, for the gradients of the costs by the points."""
    exponent = math.floor(geometry.shift * geometry.record.degree * geometry.ground.power)
    return math.ldexp(1.0, min(exponent - geometry.shift, 1023))


def _prepared(distance: Distance, sets: list[Floats]) -> tuple[list[Floats], Floats]:
    """The points as the formula takes them, and the period of each axis."""
    for points, name in zip(sets, "xy", strict=False):
        distance._require(points, name)
    if embedding := distance._record.embedding:
        return [frozen(embedding.embed(points)) for points in sets], NO_PERIODS
    lengths = distance.period if isinstance(distance.period, tuple) else [distance.period]
    periods = np.resize([length or math.inf for length in lengths], sets[0].shape[1])
    sets = [frozen(wrapped(_remainders(points, periods), periods)) for points in sets]
    return sets, frozen(periods)


def _remainders(points: Floats, periods: Floats) -> Floats:
    """`fmod` is exact, but slow."""
    return np.fmod(points, periods) if magnitudes(points)[0] > periods.min() else points


def wrapped(gaps: Floats, periods: Floats) -> Floats:
    """Gaps of at most a period along the last axis, as the shorter way round. This is exact."""
    if not periods.size:
        return gaps
    return gaps - np.where(np.abs(gaps) > periods / 2, np.copysign(periods, gaps), 0.0)


def extents_of(sets: list[Floats], periods: Floats) -> Floats:
    """The longest gap along each axis."""
    extents = np.ptp(
        [end(axis=0) for points in sets if len(points) for end in (points.min, points.max)], axis=0
    )
    return np.minimum(extents, periods / 2) if periods.size else extents


def largest_cost(geometry: Geometry, sets: list[Floats] | None = None) -> float:
    """A bound over `unit` on the costs between a geometry's points, or within these `sets`."""
    ground = geometry.ground
    extents = extents_of(sets or [ground.x, ground.y], ground.periods)
    return ground.scale * float(geometry.record.largest(extents)) ** ground.power


def _has_close_points(sets: list[Floats], gap: float) -> bool:
    """Whether two points differ, but by less than about `gap` along every axis."""
    points = np.unique(np.concatenate(sets), axis=0)
    order = points.argsort(axis=0)
    rising = np.take_along_axis(points, order, axis=0)
    runs = np.empty_like(order)  # Values that follow each other within `gap` share a number.
    np.put_along_axis(runs, order, (np.diff(rising, axis=0, prepend=0) >= gap).cumsum(axis=0), 0)
    return len(np.unique(runs, axis=0)) < len(points)


def _shift_for_points(
    sets: list[Floats], sizes: tuple[Magnitudes, Magnitudes], record: Record
) -> int:
    """The power of two to divide the points by, so that no distance leaves float64 on the way."""
    (largest, least), (y_largest, y_least) = sizes
    if least > 1e-100 and y_least > 1e-100 and largest < 1e100 and y_largest < 1e100:
        return 0
    largest, least = max(largest, y_largest), min(least, y_least)
    top, has_root = math.frexp(largest)[1] - 1, record.norm > record.degree
    if top * record.degree > 1000:
        raise ValueError(f"costs between points as large as {largest:g} overflow; rescale them")

    def loses_distances(shift: int) -> bool:
        gap = math.ldexp(1.0, shift + (-511 if record.norm == 2 else -1022))  # That squares them.
        # Larger coordinates are either equal or further apart.
        return least < gap * 2.0**53 and (shift > 0 or has_root) and _has_close_points(sets, gap)

    shift = top if largest > 1e100 or 0 < largest < 1e-100 else 0
    if not loses_distances(shift):
        return shift
    # Give close points all the room there is: up to where a sum of squares would overflow, or a
    # cost would be too large for the solvers. At 2**563 times its size, any gap can be squared.
    shift = max(top - 495, -563) if has_root else max(top - 450, 0)
    if shift > 0 and loses_distances(shift):
        raise ValueError(
            f"float64 cannot measure the closest points beside a coordinate of {largest:g}; "
            "drop the farthest points, or pass the costs as an array"
        )
    return shift


def _shift_for_power(extents: Floats, distance: Distance) -> int:
    """The further power of two that brings the largest cost into range, high if it was huge."""
    record, power = distance._formula
    reach, shift = math.log2(record.largest(extents) or 1.0), 0
    if record.degree and abs(reach) * power > _SAFE:
        shift = math.ceil((reach - _SAFE / power * (reach > 0)) / record.degree)
    if abs(reach - shift * record.degree) * power > _LIMIT:
        raise ValueError(
            f"costs overflow or vanish at a power of {distance.power:g}; lower the power"
        )
    return shift
