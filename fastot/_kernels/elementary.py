"""Vector `exp` and `log`. Numba's own are scalar calls into the C library."""

import math

from fastot._kernels import simd
from fastot._kernels.simd import Vector, fma
from fastot._runtime.compile import inline

_LOG2_E = 1 / math.log(2)
_LN2 = math.log(2)
_LN2_HEAD = 6.93147180369123816490e-01  # 32 bits of ln 2, so that whole multiples are exact
_LN2_TAIL = 1.90821492927058770002e-10
# Adding these rounds to a whole number, which lands in the lowest bits of the mantissa.
_ROUND_DOUBLE = 1.5 * 2.0**52
_ROUND_SINGLE = 1.5 * 2.0**23

_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_EXP_SERIES_SINGLE = _EXP_SERIES[-8:]
_ATANH_SERIES = tuple(2 / k for k in range(19, 0, -2))


@inline
def _polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    value = simd.like(coefficients[0], x)
    for k in range(1, len(coefficients)):
        value = fma(value, x, coefficients[k])
    return value


@inline
def exp(x: Vector) -> Vector:
    """exp of a float64 vector, to about 3e-16; 0 below -700 (no denormals), capped above 700."""
    capped = simd.minimum(x, 700.0)
    power = fma(capped, _LOG2_E, _ROUND_DOUBLE)
    whole = power - _ROUND_DOUBLE
    rest = fma(whole, -_LN2_TAIL, fma(whole, -_LN2_HEAD, capped))
    value = simd.scale_by_power(_polynomial(_EXP_SERIES, rest), power)
    return simd.where_less(x, -700.0, 0.0, value)


@inline
def exp_single(x: Vector) -> Vector:
    """exp of a float32 vector with x < 80, to about 1e-7; 0 below -60."""
    power = fma(x, _LOG2_E, _ROUND_SINGLE)
    rest = fma(power - _ROUND_SINGLE, -_LN2, x)
    value = simd.scale_by_power(_polynomial(_EXP_SERIES_SINGLE, rest), power)
    return simd.where_less(x, -60.0, 0.0, value)


@inline
def log(x: Vector) -> Vector:
    """log of a float64 vector of positive, normal numbers below 1e308, to about 3e-16."""
    whole = simd.binary_exponent(x * math.sqrt(2.0))
    mantissa = simd.scale_by_power(x, _ROUND_DOUBLE - whole)  # within a factor √2 of 1
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return fma(whole, _LN2, ratio * _polynomial(_ATANH_SERIES, ratio * ratio))
