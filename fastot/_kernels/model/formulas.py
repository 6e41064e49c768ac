"""The distances between points, in compiled code. `fastot._model.distances` has their records.

A distance is built up axis by axis in two running sums, for a vector of targets at a time.
`add_axis` and `finish` are the one switch over the formulas, and give NaN for an unknown one.
"""

import math

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.elementary import arctan, raised
from fastot._kernels.base.simd import WIDTH, Vector, fma, load, store
from fastot._kernels.base.types import Floats, unsigned
from fastot._kernels.model.ground import Ground
from fastot._kernels.model.many_axes import MANY_AXES
from fastot._runtime.compile import helper, inline
from fastot._runtime.symbols import on_demand

EUCLIDEAN, SQEUCLIDEAN, CITYBLOCK, CHEBYSHEV, ANGLE = range(1, 6)  # ANGLE is between unit vectors.
Sums = tuple[Vector, Vector]

_LONGEST_CHORD = 1.9999  # at which to take a tangent, since the angle's slope is infinite at 2


@inline
def add_axis(kind: int, sums: Sums, x: float, y: Vector, gap: Vector) -> Sums:
    """The `gap` is y - x, the shorter way round a periodic axis."""
    total, other = sums
    if kind in (EUCLIDEAN, SQEUCLIDEAN):
        return fma(gap, gap, total), other
    if kind == CITYBLOCK:
        return total + simd.absolute(gap), other
    if kind == CHEBYSHEV:
        return simd.maximum(simd.absolute(gap), total), other
    if kind == ANGLE:
        return fma(gap, gap, total), fma(y + x, y + x, other)
    return simd.double(np.nan), other


@inline
def finish(kind: int, sums: Sums) -> Vector:
    if kind == EUCLIDEAN:
        return simd.sqrt(sums[0])
    if kind == ANGLE:
        return _angle(simd.sqrt(sums[0]), simd.sqrt(sums[1]))
    return sums[0]


@helper
def _angle(chord: Vector, across: Vector) -> Vector:
    """2·atan2 of the chords to a point and to its antipode. It is accurate near both."""
    near = 4 * arctan(simd.minimum(chord, across) / (simd.maximum(chord, across) + 2))
    return simd.where_less(across, chord, math.pi - near, near)


@inline
def tangent(kind: int, sums: Sums, power: float) -> tuple[Vector, Vector]:
    """A plane under the cost near these targets: its height, and the factor of each `direction`.

    Only a record that claims `has_boxes` needs these two. The angle is a convex function of the
    chord, and the chord is convex also inside the sphere.
    """
    length, steepness, beyond = finish(kind, sums), simd.double(1.0), simd.double(0.0)
    if kind == ANGLE:
        chord = simd.minimum(simd.sqrt(sums[0]), _LONGEST_CHORD)
        across = simd.sqrt((2 - chord) * (2 + chord))
        length, steepness, beyond = _angle(chord, across), 2 / across, simd.sqrt(sums[0]) - chord
    height = raised(length, power)
    steepness *= simd.where_less(length, 1e-140, 0.0, power * height / length)
    height = simd.where_less(length, 1e-140, 0.0, fma(steepness, beyond, height))
    if kind in (EUCLIDEAN, ANGLE):
        steepness /= simd.maximum(simd.sqrt(sums[0]), 1e-140)
    return height, steepness


@inline
def direction(kind: int, gap: Vector, total: Vector) -> tuple[Vector, Vector]:
    """One axis's part of the `tangent`. `total` starts as the first sum, and is handed on."""
    sign = simd.where_less(gap, 0.0, -1.0, 1.0)
    if kind in (EUCLIDEAN, ANGLE):
        return gap, total
    if kind == SQEUCLIDEAN:
        return 2 * gap, total
    if kind == CITYBLOCK:
        return sign, total
    if kind == CHEBYSHEV:  # Only the first of the longest gaps counts.
        size = simd.absolute(gap)
        return simd.where_less(size, total, 0.0, sign), simd.where_less(size, total, total, np.inf)
    return simd.double(np.nan), total


@inline
def on_sphere(ground: Ground) -> bool:
    return ground.kind == ANGLE


@inline
def is_tuned(ground: Ground) -> bool:
    """Whether the distance has loops of its own, with the same bits as the general ones."""
    return EUCLIDEAN <= ground.kind <= CITYBLOCK and not ground.periods.size


@inline
def has_many_axes(ground: Ground) -> bool:
    """Whether `many_axes` measures it."""
    return is_tuned(ground) and ground.x.shape[1] >= MANY_AXES


@inline
def add_tuned(kind: int, total: Vector, gap: Vector) -> Vector:
    """`add_axis` for a tuned distance, with a single branch."""
    return add_axis(CITYBLOCK if kind == CITYBLOCK else EUCLIDEAN, (total, total), 0.0, gap, gap)[0]


@inline
def finish_tuned(kind: int, total: Vector) -> Vector:
    return simd.sqrt(total) if kind == EUCLIDEAN else total


@inline
def period_of(ground: Ground, axis: int) -> float:
    return ground.periods[axis] if ground.periods.size else np.inf


@inline
def wrapped(gap: Vector, period: float) -> Vector:
    """The shorter way round, between two coordinates within half a period of 0."""
    gap = simd.where_less(0.5 * period, gap, gap - period, gap)
    return simd.where_less(gap, -0.5 * period, gap + period, gap)


@inline
def distances(ground: Ground, i: int, targets: Floats, at: int, step: int) -> Vector:
    """From ``x[i]`` to the WIDTH targets at `at`, whose axes lie `step` apart."""
    sums = simd.double(0.0), simd.double(0.0)
    for axis in range(ground.x.shape[1]):
        x, y = ground.x[unsigned(i), axis], load(targets, at + step * axis)
        sums = add_axis(ground.kind, sums, x, y, wrapped(y - x, period_of(ground, axis)))
    return finish(ground.kind, sums)


@on_demand
def measure_row(ground: Ground, i: int, layout: Floats, scale: float, out: Floats) -> None:
    """Write `scale` times the distances from ``x[i]`` to the columns of a block's `layout`."""
    for j in range(0, out.size, WIDTH):
        store(out, j, distances(ground, i, layout, j * ground.x.shape[1], WIDTH) * scale)


@on_demand
def measure_one(ground: Ground, i: int, j: int) -> float:
    """One distance, with the bits that it has in a row."""
    sums = simd.double(0.0), simd.double(0.0)
    for axis in range(ground.x.shape[1]):
        x, y = ground.x[i, axis], simd.double(ground.y[j, axis])
        sums = add_axis(ground.kind, sums, x, y, wrapped(y - x, period_of(ground, axis)))
    return simd.least(finish(ground.kind, sums))


@on_demand
def raise_one(distance: float, power: float) -> float:
    return simd.least(raised(simd.double(distance), power))


@on_demand
def raise_all(values: Floats, power: float, scale: float) -> None:
    """Turn distances into costs."""
    whole = values.size & -WIDTH
    for j in range(0, whole, WIDTH):
        store(values, j, raised(load(values, j), power) * scale)
    for j in range(whole, values.size):
        values[j] = simd.least(raised(simd.double(values[j]), power)) * scale
