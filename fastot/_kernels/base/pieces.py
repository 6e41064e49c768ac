"""Many arrays from one allocation, each of which gets its name where it is unpacked."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic

from fastot._kernels.base.types import Array
from fastot._runtime.compile import inline
from fastot._runtime.emit import Typed, typed


@intrinsic(prefer_literal=True)
def split(typing: object, memory: types.Array, count: types.Integer, size: types.Integer) -> object:
    """A tuple of the first runs of `size` entries in a flat array. Their `count` is a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    returned = types.UniTuple(memory, count.literal_value)

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: list) -> object:
        (whole, _, length), pieces = values, []
        for k in range(returned.count):
            piece = context.make_array(memory)(context, builder, whole)
            piece.data = builder.gep(piece.data, [builder.mul(length, length.type(k))])
            piece.nitems, piece.shape = length, cgutils.pack_array(builder, [length])
            pieces.append(piece._getvalue())
        packed = context.make_tuple(builder, returned, pieces)
        return impl_ret_borrowed(context, builder, returned, packed)

    return returned(memory, count, types.intp), generate


@intrinsic
def borrowed(typing: object, memory: types.Array) -> Typed:
    """The array without its owner, so that views of it count no references. Keep the owner."""

    def emit(context: BaseContext, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        view = context.make_array(memory)(context, builder, value)
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return typed(memory(memory), emit)


@inline
def cut(memory: Array, size: int) -> tuple[Array, Array]:
    """So many entries of a `borrowed` array, and the rest."""
    return memory[:size], memory[size:]  # type: ignore[return-value]
