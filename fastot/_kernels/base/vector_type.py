"""Teach Numba the type of `simd`'s vectors: its layout, its conversions and its operators."""

import functools
import operator
from collections.abc import Iterable

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastot._runtime.emit import I32, Emit, Intrinsic, Typed, typed

LANES = 8  # unless a type says otherwise


class VectorType(types.Type):
    def __init__(self, dtype: types.Number, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"vector[{count} {dtype}]")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def constant(element: ir.Type, values: Iterable[float]) -> ir.Constant:
    listed = list(values)
    return ir.Constant(ir.VectorType(element, len(listed)), listed)


def shuffle(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, picks: Iterable[int]) -> ir.Value:
    """Emit a vector of these lanes, which are numbered through `x` and then `y`."""
    return builder.shuffle_vector(x, y, constant(I32, picks))


def broadcast(builder: ir.IRBuilder, scalar: ir.Value, count: int = LANES) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, I32(0)), empty, [0] * count)


def lane_count(kind: types.Type) -> int:
    return kind.count if isinstance(kind, VectorType) else LANES


def convert(
    context: BaseContext, builder: ir.IRBuilder, x: ir.Value, source: types.Type, target: VectorType
) -> ir.Value:
    if not isinstance(source, VectorType):
        return broadcast(builder, context.cast(builder, x, source, target.dtype), target.count)
    if source == target:
        return x
    was_whole, is_whole = (isinstance(kind.dtype, types.Integer) for kind in (source, target))
    grows = target.dtype.bitwidth > source.dtype.bitwidth
    if was_whole != is_whole:
        cast = builder.fptosi if is_whole else builder.sitofp
    elif is_whole:
        cast = builder.sext if grows else builder.trunc
    else:
        cast = builder.fpext if grows else builder.fptrunc
    return cast(x, context.get_value_type(target))


def holds_whole(vector: ir.Value) -> bool:
    return isinstance(vector.type.element, ir.IntType)


def _first_vector(*operands: types.Type) -> types.Type | None:
    return next((kind for kind in operands if isinstance(kind, VectorType)), None)


def _on_vectors(emit: Emit, operands: tuple[types.Type, ...]) -> Emit:
    """Bring all operands to the type of the first vector among them, and then `emit`."""
    vector: types.Type = _first_vector(*operands)

    def converting(context: BaseContext, builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        pairs = zip(values, operands, strict=True)
        return emit(builder, *(convert(context, builder, x, kind, vector) for x, kind in pairs))

    return converting


def lanewise(emit: Emit, returned: types.Type | None = None) -> Intrinsic:
    """Make an intrinsic of ``emit(builder, *vectors)``. By default it returns such a vector."""

    @functools.wraps(emit)  # Numba then counts the arguments of `emit`.
    def answer(typing: Context, *operands: types.Type) -> Typed:
        vector = _first_vector(*operands)
        return vector and typed((returned or vector)(*operands), _on_vectors(emit, operands))

    return intrinsic(answer)


def _define_operator(emit: Emit, *operators: object) -> None:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        return _on_vectors(emit, signature.args)(context, builder, *values)

    for name in operators:
        type_callable(name)(lambda context: lambda x, y: _first_vector(x, y))
        for other in (VectorType, types.Float, types.Integer):
            lower_builtin(name, VectorType, other)(generate)
            if other is not VectorType:
                lower_builtin(name, other, VectorType)(generate)


def _either(on_floats: Emit, on_whole: Emit) -> Emit:
    return lambda builder, x, y: (on_whole if holds_whole(x) else on_floats)(builder, x, y)


_IR = ir.IRBuilder
_define_operator(_either(_IR.fadd, _IR.add), operator.add, operator.iadd)
_define_operator(_either(_IR.fsub, _IR.sub), operator.sub, operator.isub)
_define_operator(_either(_IR.fmul, _IR.mul), operator.mul, operator.imul)
_define_operator(_IR.fdiv, operator.truediv, operator.itruediv)
_define_operator(_IR.and_, operator.and_)
