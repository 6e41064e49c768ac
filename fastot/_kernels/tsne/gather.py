"""Load eight scattered points as one vector for each axis.

A point is read whole and the vectors are made by shuffles, which is several times as fast as the
CPU's gather instruction, one axis at a time.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastot._kernels.base.simd import WIDTH, VectorType

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_SINGLE = VectorType(types.float32)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes)
    )


def _read_points(context: Any, builder: Any, signature: Any, values: Any, width: int) -> list[Any]:
    points, labels = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args[:2], values[:2], strict=True)
    )
    record = ir.VectorType(ir.FloatType(), width)
    base = builder.bitcast(points.data, record.as_pointer())
    loaded = []
    for lane in range(WIDTH):
        position = builder.add(values[2], _I64(lane))
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, position, labels.nitems)
        label = builder.zext(builder.load(builder.gep(labels.data, [position])), _I64)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, label, builder.extract_value(points.shape, 0))
        loaded.append(builder.load(builder.gep(base, [label]), align=4))
    return loaded


def _join(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    first, second = (
        _join(builder, parts[: len(parts) // 2]),
        _join(builder, parts[len(parts) // 2 :]),
    )
    return _shuffle(builder, first, second, list(range(2 * first.type.count)))


def _deal(builder: Any, first: Any, second: Any) -> list[Any]:
    """The even and the odd entries, taken within each half of the vectors, which is cheapest."""
    evens = [0, 2, 8, 10, 4, 6, 12, 14]
    return [_shuffle(builder, first, second, [k + odd for k in evens]) for odd in (0, 1)]


@intrinsic
def flat_points(typing: Any, points: Any, labels: Any, start: Any) -> Any:
    """(x, y, 0) of ``points[labels[start : start + WIDTH]]``, for float32 of shape (n, 2)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        p = _read_points(context, builder, signature, values, 2)
        x, y = _deal(builder, _join(builder, p[0:2] + p[4:6]), _join(builder, p[2:4] + p[6:8]))
        return context.make_tuple(builder, signature.return_type, [x, y, ir.Constant(x.type, None)])

    return types.UniTuple(_SINGLE, 3)(points, labels, types.intp), generate


@intrinsic
def solid_points(typing: Any, points: Any, labels: Any, start: Any) -> Any:
    """(x, y, z) of ``points[labels[start : start + WIDTH]]``, for float32 of shape (n, 4)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        p = _read_points(context, builder, signature, values, 4)
        a, b, c, d = (_join(builder, [p[k], p[k + 4]]) for k in range(4))
        (xz_ab, y_ab), (xz_cd, y_cd) = _deal(builder, a, b), _deal(builder, c, d)
        (x, z), (y, _) = _deal(builder, xz_ab, xz_cd), _deal(builder, y_ab, y_cd)
        return context.make_tuple(builder, signature.return_type, [x, y, z])

    return types.UniTuple(_SINGLE, 3)(points, labels, types.intp), generate
