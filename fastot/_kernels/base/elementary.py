"""Vector `exp`, `log`, powers and `arctan`. Numba's own are scalar calls into the C library."""

import math

from fastot._kernels.base import simd
from fastot._kernels.base.simd import Vector, fma
from fastot._runtime.compile import helper, inline

LOG2_E = 1 / math.log(2)
_LN2 = math.log(2)
_LN2_HEAD = 6.93147180369123816490e-01  # 32 bits of ln 2, so that whole multiples are exact
_LN2_TAIL = 1.90821492927058770002e-10
# Adding these rounds to a whole number, which lands in the lowest bits of the mantissa.
_ROUND_DOUBLE = 1.5 * 2.0**52
_ROUND_SINGLE = 1.5 * 2.0**23

_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_EXPM1_SERIES = _EXP_SERIES[:-1]
# 2**x on [-1/2, 1/2], interpolated at Chebyshev's nodes
_POWER_SERIES = (
    7.072585949269223e-09,
    1.0208690299958306e-07,
    1.321544258792169e-06,
    1.5252657260200837e-05,
    0.0001540353044173605,
    0.0013333558230164974,
    0.009618129107606888,
    0.05550410866444772,
    0.24022650695910097,
    0.69314718055995,
    1.0,
)
_POWER_SERIES_SINGLE = (
    0.0001546144469856913,
    0.0013400428177615838,
    0.009618056678524637,
    0.05550327226670302,
    0.24022650922288757,
    0.6931472067028326,
    1.0,
)
_ATANH_SERIES = tuple(2 / k for k in range(19, 0, -2))
_ARCTAN_SERIES = tuple((-1) ** k / (2 * k + 1) for k in range(19, -1, -1))


@inline
def _polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    """Highest power first. Horner's rule in x², as two chains that the CPU can overlap."""
    square, count = x * x, len(coefficients)
    first, second = simd.like(coefficients[0], x), simd.like(coefficients[1], x)
    for k in range(2, count - 1):
        first, second = second, fma(first, square, coefficients[k])
    return fma(fma(first, x, second), x, coefficients[count - 1])


@inline
def exp_above(x: Vector, lowest: float) -> Vector:
    """exp of a float64 vector with x <= 700, to about 3e-16; 0 below `lowest` >= -700."""
    power = fma(x, LOG2_E, _ROUND_DOUBLE)
    whole = power - _ROUND_DOUBLE
    rest = fma(whole, -_LN2_TAIL, fma(whole, -_LN2_HEAD, x))
    value = simd.scale_by_power(_polynomial(_EXP_SERIES, rest), power)
    return simd.where_less(x, lowest, 0.0, value)


@inline
def exp(x: Vector) -> Vector:
    """exp of any float64 vector: 0 below -700 (no denormals), and capped above 700."""
    return exp_above(simd.minimum(x, 700.0), -700.0)


@inline
def expm1(x: Vector) -> Vector:
    """exp(x) - 1 of any float64 vector, to about 1e-15 of itself."""
    near = x * _polynomial(_EXPM1_SERIES, x)
    return simd.where_less(simd.absolute(x), 0.25, near, exp(x) - 1.0)


@inline
def exp2(x: Vector, lowest: float) -> Vector:
    """2**x of a float64 vector with x < 1000, to about 5e-16; 0 below `lowest` >= -1000.

    It is quicker than `exp`, for callers that can fold LOG2_E into a factor of their own.
    """
    power = x + _ROUND_DOUBLE
    value = _polynomial(_POWER_SERIES, x - (power - _ROUND_DOUBLE))
    return simd.where_less(x, lowest, 0.0, simd.scale_by_power(value, power))


@inline
def exp2_single(x: Vector, lowest: float) -> Vector:
    """The same in float32, for x < 120, to about 1e-7; 0 below `lowest` >= -120."""
    power = x + _ROUND_SINGLE
    value = _polynomial(_POWER_SERIES_SINGLE, x - (power - _ROUND_SINGLE))
    return simd.where_less(x, lowest, 0.0, simd.scale_by_power(value, power))


@inline
def log(x: Vector) -> Vector:
    """log of a float64 vector of positive, normal numbers below 1e308, to about 3e-16."""
    whole = simd.binary_exponent(x * math.sqrt(2.0))
    mantissa = simd.scale_by_power(x, _ROUND_DOUBLE - whole)  # within a factor √2 of 1
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return fma(whole, _LN2, ratio * _polynomial(_ATANH_SERIES, ratio * ratio))


@inline
def arctan(x: Vector) -> Vector:
    """arctan of a float64 vector within ±tan(π/8), to about 3e-16."""
    return x * _polynomial(_ARCTAN_SERIES, x * x)


@helper
def raised(x: Vector, power: float) -> Vector:
    """x**power of a finite float64 vector x >= 0, for a positive power.

    Whole powers and their halves take products and a root. Others lose about 1e-16·|log(x)|.
    """
    whole, fraction, result = int(min(power, 2.0**62)), power % 1.0, simd.double(1.0)
    if fraction == 0.5:
        result = simd.sqrt(x)
    elif fraction:
        lifted = simd.where_less(x, 1e-290, x * 2.0**128, x)  # `log` takes no denormals.
        logs = log(lifted) - simd.where_less(x, 1e-290, 128 * _LN2, 0.0)
        result = simd.where_less(lifted, 1e-300, 0.0, exp(logs * fraction))
    while whole:
        if whole & 1:
            result *= x
        x, whole = x * x, whole >> 1
    return result
