"""Vectors of eight numbers, for loops that LLVM does not vectorise well by itself.

They are plain LLVM vectors, which become whatever registers the CPU has. A float64 and a float32
vector have the same eight lanes, so one loop serves both precisions. ``+ - * /`` and the functions
below take scalars beside vectors. Reductions have a fixed order, so results never vary.

`load_wide` gives sixteen lanes, which fill the widest registers in float32. They serve in lanewise
arithmetic and `store`, and `fold` brings them back to eight. `load_span` gives as many lanes as
suit this CPU's registers, so it is for lanewise arithmetic only.

Vectors of int16 and int32 wrap around. They have ``+ - * &``, comparisons, and least lanes.
"""

import functools
import operator
from collections.abc import Iterable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastot._runtime import target
from fastot._runtime.compile import inline
from fastot._runtime.emit import (
    I32,
    WORD,
    Emit,
    Intrinsic,
    Typed,
    call_external,
    instruction,
    typed,
)

WIDTH, WIDE = 8, 16

# Six spans and their operands fit the registers.
_SPAN_BYTES = 128 if "+avx512f" in target.here().features else 64


class Vector:
    """For annotations. These values exist in compiled code only, where they have a `VectorType`."""

    def __add__(self, other: "Vector | float") -> "Vector":
        raise NotImplementedError

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
    __and__ = __add__


class VectorType(types.Type):
    def __init__(self, dtype: types.Number, count: int = WIDTH) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"vector[{count} {dtype}]")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _lanes(element: ir.Type, values: Iterable[float]) -> ir.Constant:
    listed = list(values)
    return ir.Constant(ir.VectorType(element, len(listed)), listed)


def shuffle(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, picks: Iterable[int]) -> ir.Value:
    """Emit a vector of these lanes, which are numbered through `x` and then `y`."""
    return builder.shuffle_vector(x, y, _lanes(I32, picks))


def _broadcast(builder: ir.IRBuilder, scalar: ir.Value, count: int = WIDTH) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, I32(0)), empty, [0] * count)


def _count(kind: types.Type) -> int:
    return kind.count if isinstance(kind, VectorType) else WIDTH


def _convert(
    context: BaseContext, builder: ir.IRBuilder, x: ir.Value, source: types.Type, target: VectorType
) -> ir.Value:
    if not isinstance(source, VectorType):
        return _broadcast(builder, context.cast(builder, x, source, target.dtype), target.count)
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


def _is_whole(vector: ir.Value) -> bool:
    return isinstance(vector.type.element, ir.IntType)


def _bits(vector: ir.Value) -> int:
    return 64 if vector.type.element == ir.DoubleType() else 32


def _call(builder: ir.IRBuilder, name: str, x: ir.Value, *others: ir.Value) -> ir.Value:
    return call_external(builder, f"llvm.{name}.v{x.type.count}f{_bits(x)}", x.type, x, *others)


def _first_vector(*operands: types.Type) -> types.Type | None:
    return next((kind for kind in operands if isinstance(kind, VectorType)), None)


def _on_vectors(emit: Emit, operands: tuple[types.Type, ...]) -> Emit:
    """Bring all operands to the type of the first vector among them, and then `emit`."""
    vector: types.Type = _first_vector(*operands)

    def converting(context: BaseContext, builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        pairs = zip(values, operands, strict=True)
        return emit(builder, *(_convert(context, builder, x, kind, vector) for x, kind in pairs))

    return converting


def _lanewise(emit: Emit, returned: types.Type | None = None) -> Intrinsic:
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
    return lambda builder, x, y: (on_whole if _is_whole(x) else on_floats)(builder, x, y)


_IR = ir.IRBuilder
_define_operator(_either(_IR.fadd, _IR.add), operator.add, operator.iadd)
_define_operator(_either(_IR.fsub, _IR.sub), operator.sub, operator.isub)
_define_operator(_either(_IR.fmul, _IR.mul), operator.mul, operator.imul)
_define_operator(_IR.fdiv, operator.truediv, operator.itruediv)
_define_operator(_IR.and_, operator.and_)


def _compare(builder: ir.IRBuilder, relation: str, x: ir.Value, y: ir.Value) -> ir.Value:
    return (builder.icmp_signed if _is_whole(x) else builder.fcmp_ordered)(relation, x, y)


def _lesser(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(_compare(builder, "<", x, y), x, y)


def _greater(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(_compare(builder, ">", x, y), x, y)


minimum = _lanewise(_lesser)  # y where x is NaN
maximum = _lanewise(_greater)  # y where x is NaN
sqrt = _lanewise(lambda builder, x: _call(builder, "sqrt", x))
absolute = _lanewise(lambda builder, x: _call(builder, "fabs", x))


@_lanewise
def fma(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    """``x * y + z``, fused where the CPU can."""
    return _call(builder, "fmuladd", x, y, z)


@_lanewise
def where_less(
    builder: ir.IRBuilder, x: ir.Value, y: ir.Value, then: ir.Value, otherwise: ir.Value
) -> ir.Value:
    """`then` in the lanes where ``x < y``, `otherwise` in the rest."""
    return builder.select(_compare(builder, "<", x, y), then, otherwise)


@functools.partial(_lanewise, returned=types.int64)
def mask_less(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    """An integer whose bit k says whether ``x < y`` in lane k."""
    bits = builder.bitcast(_compare(builder, "<", x, y), ir.IntType(x.type.count))
    return builder.zext(bits, WORD)


@instruction(lambda _: types.int64(types.int64))
def lowest_bit(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    """The first lane of a `mask_less` that is not 0."""
    return builder.cttz(mask, cgutils.true_bit)


def _reduction(combine: Emit) -> Intrinsic:
    @instruction(lambda x: x.dtype(x))
    def reduce(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        for step in (8, 4, 2, 1)[x.type.count == WIDTH :]:
            partners = shuffle(builder, x, x, [k ^ step for k in range(x.type.count)])
            x = combine(builder, x, partners)
        return builder.extract_element(x, I32(0))

    return reduce


total = _reduction(ir.IRBuilder.fadd)
least = _reduction(_lesser)
greatest = _reduction(_greater)


def _add_picks(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, *picks: Iterable[int]) -> ir.Value:
    """The sum of two shuffles."""
    return builder.fadd(*(shuffle(builder, x, y, lanes) for lanes in picks))


@instruction(lambda *vectors: types.UniTuple(vectors[0].dtype, 4)(*vectors))
def totals(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value, d: ir.Value) -> ir.Value:
    """The `total` of each of four vectors, in a third of the steps."""
    evens = [0, 2, 8, 10, 4, 6, 12, 14]
    odds = [k + 1 for k in evens]
    ab, cd = _add_picks(builder, a, b, evens, odds), _add_picks(builder, c, d, evens, odds)
    both = _add_picks(builder, ab, cd, evens, odds)
    sums = _add_picks(builder, both, both, [0, 1, 2, 3] * 2, [4, 5, 6, 7] * 2)
    return cgutils.pack_array(builder, [builder.extract_element(sums, I32(k)) for k in range(4)])


@instruction(lambda x: VectorType(x.dtype)(x))
def fold(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The sum of a wide vector's two halves."""
    return _add_picks(builder, x, x, range(WIDTH), range(WIDTH, WIDE))


@instruction(lambda: VectorType(types.float64)())
def ramp(builder: ir.IRBuilder) -> ir.Value:
    """0, 1, 2, ... in float64."""
    return _lanes(ir.DoubleType(), map(float, range(WIDTH)))


def _conversion(source: types.Type, dtype: types.Number, *others: types.Type) -> Typed:
    target = VectorType(dtype, max(map(_count, (source, *others))))

    def emit(context: BaseContext, builder: ir.IRBuilder, x: ir.Value, *_: ir.Value) -> ir.Value:
        return _convert(context, builder, x, source, target)

    return typed(target(source, *others), emit)


# Each makes a vector from a scalar or from another vector.
double = intrinsic(lambda typing, x: _conversion(x, types.float64))
single = intrinsic(lambda typing, x: _conversion(x, types.float32))
whole = intrinsic(lambda typing, x: _conversion(x, types.int32))  # Floats must fit, and are cut.
like = intrinsic(lambda typing, x, model: _conversion(x, model.dtype, model))  # array or vector


def _address(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Array, count: int, *place: ir.Value
) -> ir.Value:
    """A pointer to `count` lanes at a `place`, which is an array and an index."""
    array, at = place
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for index in (at, builder.add(at, at.type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, view.nitems)
    vector = context.get_value_type(VectorType(kind.dtype, count))
    return builder.bitcast(builder.gep(view.data, [at], inbounds=True), vector.as_pointer())


def _alignment(array: types.Array) -> int:
    return min(4, array.dtype.bitwidth // 8)


def _loader(lanes: int | None) -> Intrinsic:
    @intrinsic
    def load(typing: Context, array: types.Array, start: types.Integer) -> Typed:
        count = lanes or 8 * _SPAN_BYTES // array.dtype.bitwidth

        def emit(context: BaseContext, builder: ir.IRBuilder, *place: ir.Value) -> ir.Value:
            address = _address(context, builder, array, count, *place)
            return builder.load(address, align=_alignment(array))

        signature = VectorType(array.dtype, count)(array, types.intp)
        return typed(signature, emit) if array.layout == "C" else None

    return load


# ``array.flat[start : start + count]`` of a C-ordered array
load, load_wide, load_span = _loader(WIDTH), _loader(WIDE), _loader(None)


@inline
def span(array: np.ndarray) -> int:
    """The lanes that `load_span` takes from this array."""
    return _SPAN_BYTES // array.itemsize


class _WholeStore(ir.StoreInstr):
    """A volatile store. LLVM would turn a plain one that keeps some lanes into a masked store.

    That is several times slower on AMD's CPUs without AVX-512, as in every running minimum.
    """

    def descr(self, text: list[str]) -> None:
        super().descr(text)
        text[-1] = text[-1].replace("store", "store volatile", 1)


@intrinsic
def store(typing: Context, array: types.Array, start: types.Integer, x: types.Type) -> Typed:
    """``array.flat[start : start + WIDTH] = x``, in the array's precision."""

    def emit(context: BaseContext, builder: ir.IRBuilder, *values: ir.Value) -> None:
        *place, value = values
        vector = _convert(context, builder, value, x, VectorType(array.dtype, _count(x)))
        address = _address(context, builder, array, _count(x), *place)
        builder.store(vector, address, align=_alignment(array)).__class__ = _WholeStore

    writable = array.layout == "C" and array.mutable
    return typed(types.none(array, types.intp, x), emit) if writable else None


@intrinsic
def store_first(
    typing: Context, array: types.Array, start: types.Integer, x: VectorType, count: types.Integer
) -> Typed:
    """`store` only the first `count` >= 1 lanes of `x`, which has the array's precision."""

    def emit(context: BaseContext, builder: ir.IRBuilder, *values: ir.Value) -> None:
        data, at, vector, wanted = values
        lanes = _lanes(wanted.type, range(x.count))
        mask = builder.icmp_signed("<", lanes, _broadcast(builder, wanted, x.count))
        whole = wanted.type(x.count)
        used = builder.select(builder.icmp_signed("<", wanted, whole), wanted, whole)
        _address(context, builder, array, 1, data, builder.add(at, builder.sub(used, at.type(1))))
        address = _address(context, builder, array, 1, data, at)
        operands = vector, builder.bitcast(address, vector.type.as_pointer()), I32(4), mask
        name = f"llvm.masked.store.v{x.count}f{_bits(vector)}.p0"
        call_external(builder, name, ir.VoidType(), *operands)

    fits = array.layout == "C" and array.mutable and array.dtype == x.dtype
    return typed(types.none(array, types.intp, x, types.intp), emit) if fits else None


def _as_integers(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return builder.bitcast(x, ir.VectorType(ir.IntType(_bits(x)), x.type.count))


@instruction(lambda x: VectorType(types.float32, x.count)(x))
def as_single(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The float32 vector with the bits of an int32 one."""
    return builder.bitcast(x, ir.VectorType(ir.FloatType(), x.type.count))


@instruction(lambda x: VectorType(types.int32, x.count)(x))
def as_whole(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The int32 vector with the bits of a float32 one."""
    return _as_integers(builder, x)


def _mantissa_length(bits: ir.Value) -> ir.Constant:
    """In each lane of a vector `_as_integers`."""
    word = bits.type.element
    return _lanes(word, [52 if word.width == 64 else 23] * bits.type.count)


@_lanewise
def scale_by_power(builder: ir.IRBuilder, x: ir.Value, power: ir.Value) -> ir.Value:
    """x * 2**k for a whole k in the lowest mantissa bits of `power`; the result must be normal."""
    bits = _as_integers(builder, power)
    raised = builder.add(_as_integers(builder, x), builder.shl(bits, _mantissa_length(bits)))
    return builder.bitcast(raised, x.type)


@_lanewise
def binary_exponent(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """floor(log2(x)) of a positive, normal float64."""
    bits = _as_integers(builder, x)
    biased = builder.trunc(builder.lshr(bits, _mantissa_length(bits)), ir.VectorType(I32, WIDTH))
    return builder.sitofp(builder.sub(biased, _lanes(I32, [1023] * WIDTH)), x.type)


@inline
def one_lane(lane: int, value: float) -> Vector:
    """A float64 vector that is 0 but for this lane."""
    return where_less(absolute(ramp() - lane), 0.5, value, 0.0)


@inline
def padded(count: int) -> int:
    """`count`, rounded up to whole vectors."""
    return (count + WIDTH - 1) & -WIDTH


@instruction(lambda x, mask, tag: x(x, types.int64, types.int64))
def tagged(builder: ir.IRBuilder, x: ir.Value, mask: ir.Value, tag: ir.Value) -> ir.Value:
    """`x` (float64) with the bits `mask` of each lane replaced by `tag`.

    The minimum of tagged values says where it came from, at no cost but the last few digits.
    An infinity becomes NaN or stays infinite, and `minimum(x, best)` passes over both.
    """
    kept = builder.and_(_as_integers(builder, x), builder.not_(_broadcast(builder, mask)))
    return builder.bitcast(builder.or_(kept, _broadcast(builder, tag)), x.type)
