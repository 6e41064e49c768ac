"""Scalar and memory instructions of LLVM for which Numba has no function."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I32 = ir.IntType(32)


@intrinsic
def select(typing: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    """``then if condition else otherwise`` for scalars of one type, without a branch."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return then(types.boolean, then, then), generate


@intrinsic(prefer_literal=True)
def scratch(typing: Any, size: Any) -> Any:
    """A few float64 on the stack, until the calling function returns. `size` is a constant."""
    kind = types.Array(types.float64, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, step = context.make_array(kind)(context, builder), values[0].type(8)
        data = cgutils.alloca_once(builder, ir.DoubleType(), size.literal_value)
        context.populate_array(
            array, data=data, shape=list(values), strides=[step], itemsize=step, meminfo=None
        )
        return array._getvalue()

    return (kind(size), generate) if isinstance(size, types.IntegerLiteral) else None


@intrinsic
def bits_of(typing: Any, x: Any) -> Any:
    """The bits of a float64 scalar, as an int64."""
    return types.int64(types.float64), lambda _, builder, __, values: builder.bitcast(
        values[0], ir.IntType(64)
    )


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Hint that ``array.flat[index]`` is read soon. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, _I32(0), _I32(3), _I32(1)])
        return context.get_dummy_value()

    return types.none(array, types.intp), generate
