"""Scalar and memory instructions of LLVM for which Numba has no function."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context
from numba.extending import intrinsic

from fastot._runtime.emit import I32, WORD, Typed, call_external, instruction, typed


@instruction(lambda holds, then, otherwise: then(types.boolean, then, then))
def select(builder: ir.IRBuilder, holds: ir.Value, then: ir.Value, otherwise: ir.Value) -> ir.Value:
    """``then if holds else otherwise`` for scalars of one type, without a branch."""
    chosen = builder.select(holds, then, otherwise)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@intrinsic(prefer_literal=True)
def scratch(typing: Context, size: types.Type) -> Typed:
    """A few float64 on the stack, until the calling function returns. `size` is a constant."""
    kind = types.Array(types.float64, 1, "C")

    def emit(context: BaseContext, builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
        array, step = context.make_array(kind)(context, builder), count.type(8)
        data = cgutils.alloca_once(builder, ir.DoubleType(), size.literal_value)
        context.populate_array(
            array, data=data, shape=[count], strides=[step], itemsize=step, meminfo=None
        )
        return array._getvalue()

    return typed(kind(size), emit) if isinstance(size, types.IntegerLiteral) else None


@instruction(lambda _: types.int64(types.float64))
def bits_of(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The bits of a float64 scalar, as an int64."""
    return builder.bitcast(x, WORD)


@intrinsic
def prefetch(typing: Context, array: types.Array, index: types.Integer) -> Typed:
    """Hint that ``array.flat[index]`` is read soon. Any index is harmless."""

    def emit(context: BaseContext, builder: ir.IRBuilder, values: ir.Value, at: ir.Value) -> None:
        data = context.make_array(array)(context, builder, values).data
        address = builder.bitcast(builder.gep(data, [at]), cgutils.voidptr_t)
        call_external(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return typed(types.none(array, types.intp), emit)
