"""The cost of a single move, for kernels that read too few to need a block."""

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.model import formulas, many_axes
from fastot._kernels.model.formulas import (
    CITYBLOCK,
    add_tuned,
    finish_tuned,
    has_many_axes,
    is_tuned,
)
from fastot._kernels.model.ground import MATRIX, OWN, TRANSPOSED, Ground
from fastot._kernels.model.own import measure_own
from fastot._runtime.compile import helper, inline


@inline
def _tuned_distance(ground: Ground, i: int, j: int) -> float:
    if has_many_axes(ground) and ground.kind != CITYBLOCK:
        squares = many_axes.squared_distance(ground.x[i], ground.y[j])
        if squares >= 0:
            return simd.least(finish_tuned(ground.kind, simd.double(squares)))
    total = simd.double(0.0)
    for axis in range(ground.x.shape[1]):
        total = add_tuned(ground.kind, total, simd.double(ground.y[j, axis] - ground.x[i, axis]))
    return simd.least(finish_tuned(ground.kind, total))


@helper
def _point_cost(ground: Ground, i: int, j: int) -> float:
    if ground.kind >= OWN:
        out = scratch(1)
        measure_own(ground, i, ground.y[j], out)
        return out[0]
    cost = _tuned_distance(ground, i, j) if is_tuned(ground) else formulas.measure_one(ground, i, j)
    if ground.power != 1:
        cost = formulas.raise_one(cost, ground.power)
    return cost * ground.scale


@inline
def ground_cost(ground: Ground, i: int, j: int) -> float:
    """One cost, with the same bits as in a strip."""
    if ground.kind == MATRIX:
        return ground.x[i, j] * ground.scale
    return ground.x[j, i] * ground.scale if ground.kind == TRANSPOSED else _point_cost(ground, i, j)
