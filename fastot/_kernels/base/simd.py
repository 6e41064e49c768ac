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
from collections.abc import Iterable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context
from numba.extending import intrinsic

from fastot._kernels.base.vector_type import (
    LANES,
    VectorType,
    broadcast,
    constant,
    convert,
    holds_whole,
    lane_count,
    lanewise,
    shuffle,
)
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

WIDTH, WIDE = LANES, 2 * LANES

# Six spans and their operands fit the registers.
_SPAN_BYTES = 128 if "+avx512f" in target.here().features else 64


class Vector:
    """For annotations. These values exist in compiled code only, where they have a `VectorType`."""

    def __add__(self, other: "Vector | float") -> "Vector":
        raise NotImplementedError

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
    __and__ = __add__


def _bits(vector: ir.Value) -> int:
    return 64 if vector.type.element == ir.DoubleType() else 32


def _call(builder: ir.IRBuilder, name: str, x: ir.Value, *others: ir.Value) -> ir.Value:
    return call_external(builder, f"llvm.{name}.v{x.type.count}f{_bits(x)}", x.type, x, *others)


def _compare(builder: ir.IRBuilder, relation: str, x: ir.Value, y: ir.Value) -> ir.Value:
    return (builder.icmp_signed if holds_whole(x) else builder.fcmp_ordered)(relation, x, y)


def _lesser(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(_compare(builder, "<", x, y), x, y)


def _greater(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(_compare(builder, ">", x, y), x, y)


minimum = lanewise(_lesser)  # y where x is NaN
maximum = lanewise(_greater)  # y where x is NaN
sqrt = lanewise(lambda builder, x: _call(builder, "sqrt", x))
absolute = lanewise(lambda builder, x: _call(builder, "fabs", x))


@lanewise
def fma(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    """``x * y + z``, fused where the CPU can."""
    return _call(builder, "fmuladd", x, y, z)


@lanewise
def where_less(
    builder: ir.IRBuilder, x: ir.Value, y: ir.Value, then: ir.Value, otherwise: ir.Value
) -> ir.Value:
    """`then` in the lanes where ``x < y``, `otherwise` in the rest."""
    return builder.select(_compare(builder, "<", x, y), then, otherwise)


@functools.partial(lanewise, returned=types.int64)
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
    return constant(ir.DoubleType(), map(float, range(WIDTH)))


def _conversion(source: types.Type, dtype: types.Number, *others: types.Type) -> Typed:
    target = VectorType(dtype, max(map(lane_count, (source, *others))))

    def emit(context: BaseContext, builder: ir.IRBuilder, x: ir.Value, *_: ir.Value) -> ir.Value:
        return convert(context, builder, x, source, target)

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
        vector = convert(context, builder, value, x, VectorType(array.dtype, lane_count(x)))
        address = _address(context, builder, array, lane_count(x), *place)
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
        lanes = constant(wanted.type, range(x.count))
        mask = builder.icmp_signed("<", lanes, broadcast(builder, wanted, x.count))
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
    return constant(word, [52 if word.width == 64 else 23] * bits.type.count)


@lanewise
def scale_by_power(builder: ir.IRBuilder, x: ir.Value, power: ir.Value) -> ir.Value:
    """x * 2**k for a whole k in the lowest mantissa bits of `power`; the result must be normal."""
    bits = _as_integers(builder, power)
    raised = builder.add(_as_integers(builder, x), builder.shl(bits, _mantissa_length(bits)))
    return builder.bitcast(raised, x.type)


@lanewise
def binary_exponent(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """floor(log2(x)) of a positive, normal float64."""
    bits = _as_integers(builder, x)
    biased = builder.trunc(builder.lshr(bits, _mantissa_length(bits)), ir.VectorType(I32, WIDTH))
    return builder.sitofp(builder.sub(biased, constant(I32, [1023] * WIDTH)), x.type)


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
    kept = builder.and_(_as_integers(builder, x), builder.not_(broadcast(builder, mask)))
    return builder.bitcast(builder.or_(kept, broadcast(builder, tag)), x.type)
