"""Load eight scattered points as one vector for each axis.

A point is read whole and the vectors are made by shuffles, which is several times as fast as the
CPU's gather instruction, one axis at a time.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastot._kernels.base.simd import WIDTH, Vector
from fastot._kernels.base.vector_type import VectorType, shuffle

Triple = tuple[Vector, Vector, Vector]  # along x, y and z

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_AXES = types.UniTuple(VectorType(types.float32), 3)


def _join(builder: ir.IRBuilder, parts: list[ir.Value]) -> ir.Value:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    first, second = _join(builder, parts[:half]), _join(builder, parts[half:])
    return shuffle(builder, first, second, list(range(2 * first.type.count)))


def _deal(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> list[ir.Value]:
    """The even and the odd entries, taken within each half of the vectors, which is cheapest."""
    evens = [0, 2, 8, 10, 4, 6, 12, 14]
    return [shuffle(builder, first, second, [k + odd for k in evens]) for odd in (0, 1)]


def _flat_axes(builder: ir.IRBuilder, p: list[ir.Value]) -> list[ir.Value]:
    x, y = _deal(builder, _join(builder, p[0:2] + p[4:6]), _join(builder, p[2:4] + p[6:8]))
    return [x, y, ir.Constant(x.type, None)]


def _solid_axes(builder: ir.IRBuilder, p: list[ir.Value]) -> list[ir.Value]:
    a, b, c, d = (_join(builder, [p[k], p[k + 4]]) for k in range(4))
    (xz_ab, y_ab), (xz_cd, y_cd) = _deal(builder, a, b), _deal(builder, c, d)
    (x, z), (y, _) = _deal(builder, xz_ab, xz_cd), _deal(builder, y_ab, y_cd)
    return [x, y, z]


def _loader(width: int, to_axes: Callable[..., list[ir.Value]]) -> Callable[..., Triple]:
    """The load of ``points[labels[start : start + WIDTH]]``, from float32 of shape (n, width)."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        points, labels = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:2], values[:2], strict=True)
        )
        base = builder.bitcast(points.data, ir.VectorType(ir.FloatType(), width).as_pointer())
        count, loaded = builder.extract_value(points.shape, 0), []
        for lane in range(WIDTH):
            position = builder.add(values[2], _I64(lane))
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, position, labels.nitems)
            label = builder.zext(builder.load(builder.gep(labels.data, [position])), _I64)
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, label, count)
            loaded.append(builder.load(builder.gep(base, [label]), align=4))
        return context.make_tuple(builder, signature.return_type, to_axes(builder, loaded))

    return intrinsic(lambda _, points, labels, start: (_AXES(points, labels, types.intp), generate))


flat_points = _loader(2, _flat_axes)  # gives (x, y, 0)
solid_points = _loader(4, _solid_axes)  # gives (x, y, z)
