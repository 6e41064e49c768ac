"""Lower bounds on ``c(x, y) - g(y)`` over the targets y in a box.

Inside a box with the centre z, the potential g lies under a plane, and the convex cost lies over
its tangent at z. The bound is tight where the two slopes agree, which is near the best y, however
far that is from x.
"""

from typing import NamedTuple

from fastot._kernels.base import simd
from fastot._kernels.base.elementary import raised
from fastot._kernels.base.simd import WIDTH, Vector, load
from fastot._kernels.base.types import Floats, Ints, unsigned
from fastot._kernels.model import formulas
from fastot._kernels.model.formulas import CITYBLOCK, EUCLIDEAN, add_tuned, finish_tuned, is_tuned
from fastot._kernels.model.ground import Ground
from fastot._runtime.compile import inline
from fastot._runtime.symbols import on_demand

ROUNDING = 2.0**-49  # Each term of a bound gives way by this share, so that the bound is certain.


class Boxes(NamedTuple):
    """Level 0 is the targets. Each level is padded to whole vectors, with a height of -inf."""

    starts: Ints  # of the levels
    centre: Floats  # (axes, boxes)
    radius: Floats  # (axes, boxes)
    slope: Floats  # (axes, boxes)
    height: Floats  # of the plane at the centre


@inline
def _is_plain(ground: Ground) -> bool:
    return is_tuned(ground) and ground.power == 1


@inline
def _costs(ground: Ground, boxes: Boxes, i: int, at: int) -> Vector:
    """From ``x[i]`` to WIDTH centres, with the bits of `ground_cost`. Only if `_is_plain`."""
    distance, stride = simd.double(0.0), boxes.height.size
    for axis in range(ground.x.shape[1]):
        gap = load(boxes.centre, axis * stride + at) - ground.x[unsigned(i), axis]
        distance = add_tuned(ground.kind, distance, gap)
    return finish_tuned(ground.kind, distance) * ground.scale


@inline
def _bounds(ground: Ground, boxes: Boxes, i: int, at: int) -> Vector:
    """No target in these WIDTH boxes has a lower ``c(x[i], y) - g(y)``. Only if `_is_plain`."""
    cost, drop, stride = _costs(ground, boxes, i, at), simd.double(0.0), boxes.height.size
    steepness = simd.double(2 * ground.scale)
    if ground.kind == EUCLIDEAN:
        steepness = ground.scale**2 / simd.maximum(cost, 1e-150)
    for axis in range(ground.x.shape[1]):
        gap = load(boxes.centre, axis * stride + at) - ground.x[unsigned(i), axis]
        tangent = gap * steepness
        if ground.kind == CITYBLOCK:
            tangent = simd.where_less(gap, 0.0, -ground.scale, ground.scale)
        mismatch = simd.absolute(tangent - load(boxes.slope, axis * stride + at))
        drop = simd.fma(mismatch, load(boxes.radius, axis * stride + at), drop)
    return (cost - drop) - (cost + drop) * ROUNDING - load(boxes.height, at)


@inline
def _gap(ground: Ground, boxes: Boxes, i: int, at: int, axis: int) -> tuple[Vector, Vector]:
    """From ``x[i]`` to WIDTH centres along an axis, and 1 where the cost is convex along it.

    It is not in a box that reaches past the far side of a periodic axis. There the box's least gap
    stands for all.
    """
    period, place = formulas.period_of(ground, axis), axis * boxes.height.size + at
    gap = formulas.wrapped(load(boxes.centre, place) - ground.x[unsigned(i), axis], period)
    size, radius = simd.absolute(gap), load(boxes.radius, place)
    least, far = simd.maximum(size - radius, 0.0), 0.5 * period * (1 - ROUNDING) - radius
    return simd.where_less(far, size, least, gap), simd.where_less(far, size, 0.0, 1.0)


@inline
def _mismatches(
    ground: Ground,
    boxes: Boxes,
    i: int,
    at: int,
    sums: formulas.Sums,
    steepness: Vector,
    out: Floats,
) -> Vector:
    """Write the tangent less the slope of g for each axis. Return what rounding may cost."""
    total, rounding = sums[0], simd.double(0.0)
    for axis in range(ground.x.shape[1]):
        place, (gap, is_convex) = axis * boxes.height.size + at, _gap(ground, boxes, i, at, axis)
        direction, total = formulas.direction(ground.kind, gap, total)
        tangent = direction * steepness
        simd.store(out, WIDTH * axis, tangent * is_convex - load(boxes.slope, place))
        way = simd.absolute(load(boxes.centre, place) - ground.x[unsigned(i), axis])
        way += load(boxes.radius, place) + 1.0 * formulas.on_sphere(ground)
        rounding = simd.fma(simd.absolute(tangent), way, rounding)
    return 4 * ROUNDING * rounding


@inline
def _drop_along_normal(boxes: Boxes, at: int, mismatches: Floats) -> Vector:
    """On a sphere, targets hardly move along the normal z. Take that part out of the `mismatches`.

    Return the most that it is worth, by 2·z·(y - z) = 1 - |z|² - |y - z|².
    """
    along = norm = reach = simd.double(0.0)
    for axis in range(3):
        place = axis * boxes.height.size + at
        z, radius = load(boxes.centre, place), load(boxes.radius, place)
        along = simd.fma(z, load(mismatches, WIDTH * axis), along)
        norm, reach = simd.fma(z, z, norm), simd.fma(radius, radius, reach)
    for axis in range(3):
        z = load(boxes.centre, axis * boxes.height.size + at)
        simd.store(mismatches, WIDTH * axis, load(mismatches, WIDTH * axis) - along * z)
    outwards, inwards = 0.5 * (1 - norm), 0.5 * (1 - norm - reach)
    return simd.absolute(along) * ROUNDING - simd.minimum(along * outwards, along * inwards)


@on_demand
def _general_bounds(ground: Ground, boxes: Boxes, i: int, at: int, lanes: Floats) -> None:
    """Write `_bounds` under any convex cost to `lanes`, which has a vector for each axis."""
    sums = simd.double(0.0), simd.double(0.0)
    for axis in range(ground.x.shape[1]):
        gap = _gap(ground, boxes, i, at, axis)[0]
        sums = formulas.add_axis(ground.kind, sums, 0.0, gap, gap)
    cost, steepness = formulas.tangent(ground.kind, sums, ground.power)
    cost *= ground.scale
    drop = _mismatches(ground, boxes, i, at, sums, steepness * ground.scale, lanes)
    if formulas.on_sphere(ground):
        drop += _drop_along_normal(boxes, at, lanes)
    for axis in range(ground.x.shape[1]):
        radius = load(boxes.radius, axis * boxes.height.size + at)
        drop = simd.fma(simd.absolute(load(lanes, WIDTH * axis)), radius, drop)
    is_plain = ground.power == 1 and not formulas.on_sphere(ground)  # It needs no log or arctan.
    rounding = (cost + simd.absolute(drop)) * ((2 if is_plain else 512) * ROUNDING * ground.power)
    simd.store(lanes, 0, (cost - drop) - rounding - load(boxes.height, at))


@on_demand
def _general_values(ground: Ground, boxes: Boxes, i: int, at: int, lanes: Floats) -> None:
    """Write ``c(x[i], y) - g(y)`` for WIDTH targets to `lanes`."""
    costs = raised(formulas.distances(ground, i, boxes.centre, at, boxes.height.size), ground.power)
    simd.store(lanes, 0, costs * ground.scale - load(boxes.height, at))


@inline
def lowest(ground: Ground, boxes: Boxes, i: int, at: int, level: int, lanes: Floats) -> Vector:
    """The bounds of WIDTH boxes, or at level 0 the values of WIDTH targets."""
    if _is_plain(ground):
        if level:
            return _bounds(ground, boxes, i, at)
        return _costs(ground, boxes, i, at) - load(boxes.height, at)
    if level:
        _general_bounds(ground, boxes, i, at, lanes)
    else:
        _general_values(ground, boxes, i, at, lanes)
    return load(lanes, 0)
