"""Vectors of eight floats, for loops that LLVM does not vectorise well by itself.

They are plain LLVM vectors, which become whatever registers the CPU has. A float64 and a float32
vector have the same eight lanes, so one loop serves both precisions. ``+ - * /`` and the functions
below take scalars beside vectors. Reductions have a fixed order, so results never vary.

`load_wide` gives sixteen lanes, which fill the widest registers in float32. They serve in lanewise
arithmetic and `store`, and `fold` brings them back to eight. `load_span` gives as many lanes as
suit this CPU's registers, so it is for lanewise arithmetic only.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastot._runtime import target
from fastot._runtime.compile import inline

WIDTH, WIDE = 8, 16
Vector = Any  # in annotations: these values exist in compiled code only

_I32 = ir.IntType(32)
# Six spans and their operands fit the registers.
_SPAN_BYTES = 128 if "+avx512f" in target.here().features else 64


class VectorType(types.Type):
    def __init__(self, dtype: Any, count: int = WIDTH) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"vector[{count} {dtype}]")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _lanes(element: Any, values: list[Any]) -> Any:
    return ir.Constant(ir.VectorType(element, len(values)), values)


def _broadcast(builder: Any, scalar: Any, count: int = WIDTH) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, empty, _lanes(_I32, [0] * count))


def _count(value_type: Any) -> int:
    return value_type.count if isinstance(value_type, VectorType) else WIDTH


def _convert(context: Any, builder: Any, value: Any, source: Any, target: VectorType) -> Any:
    if not isinstance(source, VectorType):
        return _broadcast(builder, context.cast(builder, value, source, target.dtype), target.count)
    if source == target:
        return value
    resize = builder.fpext if target.dtype == types.float64 else builder.fptrunc
    return resize(value, context.get_value_type(target))


def _bits(vector: Any) -> int:
    return 64 if vector.type.element == ir.DoubleType() else 32


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(vectors[0].type, [v.type for v in vectors])
    full_name = f"llvm.{name}.v{vectors[0].type.count}f{_bits(vectors[0])}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), vectors)


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """Type and lower an operation in the precision of its first vector operand."""
    result: Any = next((t for t in operands if isinstance(t, VectorType)), None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, operands, strict=True)
        return emit(builder, *(_convert(context, builder, v, t, result) for v, t in pairs))

    return result and (result(*operands), generate)


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, x: _lanewise(emit, x))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, x, y: _lanewise(emit, x, y))


def _define_operator(instruction: str, *operators: Any) -> None:
    def emit(builder: Any, x: Any, y: Any) -> Any:
        return getattr(builder, instruction)(x, y)

    def result_type(x: Any, y: Any) -> Any:
        return next((t for t in (x, y) if isinstance(t, VectorType)), None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, values)

    for name in operators:
        type_callable(name)(lambda context: result_type)
        for other in (VectorType, types.Float, types.Integer):
            lower_builtin(name, VectorType, other)(generate)
            if other is not VectorType:
                lower_builtin(name, other, VectorType)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)


def _lesser(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _greater(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


minimum = _binary(_lesser)  # y where x is NaN
maximum = _binary(_greater)  # y where x is NaN
sqrt = _unary(lambda builder, x: _call(builder, "sqrt", x))
absolute = _unary(lambda builder, x: _call(builder, "fabs", x))


@intrinsic
def fma(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """``x * y + z``, fused where the CPU can."""
    return _lanewise(lambda builder, *xyz: _call(builder, "fmuladd", *xyz), x, y, z)


@intrinsic
def where_less(typing: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where ``x < y``, `otherwise` in the rest."""

    def emit(builder: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", x, y), then, otherwise)

    return _lanewise(emit, x, y, then, otherwise)


@intrinsic
def mask_less(typing: Any, x: Any, y: Any) -> Any:
    """An integer whose bit k says whether ``x < y`` in lane k."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", x, y), ir.IntType(x.type.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(x, y), _lanewise(emit, x, y)[1]


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    """The first lane of a `mask_less` that is not 0."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(
        values[0], cgutils.true_bit
    )


def _reduction(combine: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x = values[0]
        for step in (8, 4, 2, 1)[x.type.count == WIDTH :]:
            partners = _lanes(_I32, [k ^ step for k in range(x.type.count)])
            x = combine(builder, x, builder.shuffle_vector(x, x, partners))
        return builder.extract_element(x, _I32(0))

    return intrinsic(lambda typing, x: (x.dtype(x), generate))


total = _reduction(lambda builder, x, y: builder.fadd(x, y))
least = _reduction(_lesser)
greatest = _reduction(_greater)


@intrinsic
def totals(typing: Any, x0: Any, x1: Any, x2: Any, x3: Any) -> Any:
    """The `total` of each of four vectors, in a third of the steps."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pair(x: Any, y: Any, left: list[int], right: list[int]) -> Any:
            halves = (builder.shuffle_vector(x, y, _lanes(_I32, picks)) for picks in (left, right))
            return builder.fadd(*halves)

        a, b, c, d = values
        evens = [0, 2, 8, 10, 4, 6, 12, 14]
        odds = [k + 1 for k in evens]
        both = pair(pair(a, b, evens, odds), pair(c, d, evens, odds), evens, odds)
        sums = pair(both, both, [0, 1, 2, 3] * 2, [4, 5, 6, 7] * 2)
        parts = [builder.extract_element(sums, _I32(k)) for k in range(4)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(x0.dtype, 4)(x0, x1, x2, x3), generate


@intrinsic
def fold(typing: Any, x: Any) -> Any:
    """The sum of a wide vector's two halves."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = (_lanes(_I32, list(range(k, k + WIDTH))) for k in (0, WIDTH))
        return builder.fadd(*(builder.shuffle_vector(*values, *values, half) for half in halves))

    return VectorType(x.dtype)(x), generate


@intrinsic
def ramp(typing: Any) -> Any:
    """0, 1, 2, ... in float64."""
    numbers = _lanes(ir.DoubleType(), [float(k) for k in range(WIDTH)])
    return VectorType(types.float64)(), lambda *_: numbers


def _conversion(source: Any, dtype: Any, *others: Any) -> Any:
    target = VectorType(dtype, max(map(_count, (source, *others))))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _convert(context, builder, values[0], source, target)

    return target(source, *others), generate


# Each makes a vector from a scalar or from another vector.
double = intrinsic(lambda typing, x: _conversion(x, types.float64))
single = intrinsic(lambda typing, x: _conversion(x, types.float32))
like = intrinsic(lambda typing, x, model: _conversion(x, model.dtype, model))  # array or vector


def _address(context: Any, builder: Any, array_type: Any, count: int, array: Any, at: Any) -> Any:
    view = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for index in (at, builder.add(at, at.type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, view.nitems)
    vector = context.get_value_type(VectorType(array_type.dtype, count))
    return builder.bitcast(builder.gep(view.data, [at], inbounds=True), vector.as_pointer())


def _loader(lanes: int | None) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, start: Any) -> Any:
        count = lanes or 8 * _SPAN_BYTES // array.dtype.bitwidth

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, array, count, *values), align=4)

        signature = VectorType(array.dtype, count)(array, types.intp)
        return (signature, generate) if array.layout == "C" else None

    return load


# ``array.flat[start : start + count]`` of a C-ordered array
load, load_wide, load_span = _loader(WIDTH), _loader(WIDE), _loader(None)


@inline
def span(array: Any) -> int:
    """The lanes that `load_span` takes from this array."""
    return _SPAN_BYTES // array.itemsize


@intrinsic
def store(typing: Any, array: Any, start: Any, x: Any) -> Any:
    """``array.flat[start : start + WIDTH] = x``, in the array's precision."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _convert(context, builder, values[2], x, VectorType(array.dtype, _count(x)))
        builder.store(vector, _address(context, builder, array, _count(x), *values[:2]), align=4)
        return context.get_dummy_value()

    writable = array.layout == "C" and array.mutable
    return (types.none(array, types.intp, x), generate) if writable else None


@intrinsic
def store_first(typing: Any, array: Any, start: Any, x: Any, count: Any) -> Any:
    """`store` only the first `count` >= 1 lanes of `x`, which has the array's precision."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, at, vector, wanted = values
        lanes = _lanes(wanted.type, list(range(x.count)))
        mask = builder.icmp_signed("<", lanes, _broadcast(builder, wanted, x.count))
        whole = wanted.type(x.count)
        used = builder.select(builder.icmp_signed("<", wanted, whole), wanted, whole)
        _address(context, builder, array, 1, data, builder.add(at, builder.sub(used, at.type(1))))
        address = _address(context, builder, array, 1, data, at)
        operands = [vector, builder.bitcast(address, vector.type.as_pointer()), _I32(4), mask]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        name = f"llvm.masked.store.v{x.count}f{_bits(vector)}.p0"
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
        return context.get_dummy_value()

    fits = array.layout == "C" and array.mutable and array.dtype == x.dtype
    return (types.none(array, types.intp, x, types.intp), generate) if fits else None


def _as_integers(builder: Any, x: Any) -> tuple[Any, Callable[[int], Any], int]:
    """The bits of `x`, a maker of integer constants to match, and the mantissa's length."""
    word, count = ir.IntType(_bits(x)), x.type.count
    bits = builder.bitcast(x, ir.VectorType(word, count))
    return bits, lambda value: _lanes(word, [value] * count), 52 if word.width == 64 else 23


def _emit_scale(builder: Any, x: Any, power: Any) -> Any:
    bits, constant, mantissa = _as_integers(builder, power)
    raised = builder.add(builder.bitcast(x, bits.type), builder.shl(bits, constant(mantissa)))
    return builder.bitcast(raised, x.type)


def _emit_exponent(builder: Any, x: Any) -> Any:
    bits, constant, mantissa = _as_integers(builder, x)
    biased = builder.trunc(builder.lshr(bits, constant(mantissa)), ir.VectorType(_I32, WIDTH))
    return builder.sitofp(builder.sub(biased, _lanes(_I32, [1023] * WIDTH)), x.type)


# x * 2**k for a whole k in the lowest mantissa bits of `power`; the result must be normal.
scale_by_power = _binary(_emit_scale)
# floor(log2(x)) of a positive, normal float64.
binary_exponent = _unary(_emit_exponent)


@inline
def one_lane(lane: int, value: float) -> Vector:
    """A float64 vector that is 0 but for this lane."""
    return where_less(absolute(ramp() - lane), 0.5, value, 0.0)


@inline
def padded(count: int) -> int:
    """`count`, rounded up to whole vectors."""
    return (count + WIDTH - 1) & -WIDTH


@intrinsic
def tagged(typing: Any, x: Any, mask: Any, tag: Any) -> Any:
    """`x` (float64) with the bits `mask` of each lane replaced by `tag`.

    The minimum of tagged values says where it came from, at no cost but the last few digits.
    An infinity becomes NaN or stays infinite, and `minimum(x, best)` passes over both.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits, _, _ = _as_integers(builder, values[0])
        masks, tags = (_broadcast(builder, value) for value in values[1:])
        bits = builder.or_(builder.and_(bits, builder.not_(masks)), tags)
        return builder.bitcast(bits, values[0].type)

    return x(x, types.int64, types.int64), generate
