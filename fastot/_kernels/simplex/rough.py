"""Rough potentials from a few float32 Sinkhorn sweeps. They only steer: any values are valid."""

import numpy as np

from fastot._kernels import simd
from fastot._kernels.elementary import LOG2_E, exp2_single, log
from fastot._kernels.ground import STRIP, Block, least_reduced
from fastot._kernels.simd import WIDTH, Vector, fma, load, store
from fastot._kernels.types import Floats, Singles, unsigned
from fastot._runtime.compile import helper, inline

_FIRST_REG = 0.06  # of the mean reduced cost
_STAGES = 2  # each divides reg by 3
_SWEEPS = 8  # in each stage
_TINY, _HUGE = 1e-12, 1e12  # Scalings and kernel entries stay clear of float32's denormals.


@inline
def _reduce(block: Block, f: Floats, g: Floats) -> float:
    """Set f and g to leave a zero in each row and column. Return a typical reduced cost."""
    n, stride = block.rows.size, block.stride
    for j in range(0, stride, WIDTH):
        store(g, j, 0.0)
    for i in range(n):
        f[i] = min(least_reduced(block, i * stride, g), 1e300)
    typical = 0.0
    for j in range(0, stride, WIDTH):
        least, total = simd.double(np.inf), simd.double(0.0)
        for i in range(n):
            reduced = load(block.values, i * stride + j) - f[i]
            least = simd.minimum(reduced, least)
            total += simd.where_less(reduced, np.inf, reduced, 0.0)
        least = simd.where_less(least, np.inf, least, 0.0)
        store(g, j, least)
        typical += simd.total(simd.maximum(total - least * n, 0.0))
    return typical / (n * block.columns.size)


@inline
def _relaxed(scaling: Vector, mass: Vector, marginal: Vector) -> Vector:
    """Sinkhorn's update, raised to the power 1.75: overshooting converges sooner."""
    ratio = mass / simd.maximum(marginal, _TINY)
    root = simd.sqrt(simd.minimum(ratio, 4.0))
    ratio *= root * simd.sqrt(root)
    return simd.minimum(simd.maximum(scaling * ratio, _TINY), _HUGE)


@inline
def _sweep(
    kernel: Singles, stride: int, a: Singles, b: Singles, u: Singles, v: Singles, sums: Singles
) -> None:
    for strip in range(a.size // STRIP):
        at = STRIP * strip * stride
        z0 = z1 = z2 = z3 = simd.single(0.0)
        for j in range(0, stride, WIDTH):
            x = load(v, j)
            z0 = fma(load(kernel, at + j), x, z0)
            z1 = fma(load(kernel, at + stride + j), x, z1)
            z2 = fma(load(kernel, at + 2 * stride + j), x, z2)
            z3 = fma(load(kernel, at + 3 * stride + j), x, z3)
        i = unsigned(STRIP * strip)
        sums[i], sums[i + unsigned(1)] = simd.total(z0), simd.total(z1)
        sums[i + unsigned(2)], sums[i + unsigned(3)] = simd.total(z2), simd.total(z3)
    for i in range(0, a.size, WIDTH):
        store(u, i, _relaxed(load(u, i), load(a, i), load(u, i) * load(sums, i)))
    for j in range(0, stride, WIDTH):
        s0 = s1 = s2 = s3 = simd.single(0.0)
        for i in range(0, a.size, STRIP):
            at = i * stride + j
            s0 = fma(load(kernel, at), u[unsigned(i)], s0)
            s1 = fma(load(kernel, at + stride), u[unsigned(i + 1)], s1)
            s2 = fma(load(kernel, at + 2 * stride), u[unsigned(i + 2)], s2)
            s3 = fma(load(kernel, at + 3 * stride), u[unsigned(i + 3)], s3)
        store(v, j, _relaxed(load(v, j), load(b, j), load(v, j) * ((s0 + s1) + (s2 + s3))))


@inline
def rough_space(n: int, m: int) -> int:
    """The float32 entries that `estimate_prices` needs."""
    return (simd.padded(n) + 2) * (simd.padded(m) + 3)


@inline
def _as_shares(mass: Floats, shares: Singles, scaling: Singles) -> None:
    total = 0.0
    for x in mass:
        total += x
    for k in range(shares.size):
        scaling[k] = shares[k] = max(mass[k] / total, 1e-9) if k < mass.size else _TINY


@inline
def _absorb(potential: Floats, scaling: Singles, shares: Singles, reg: float) -> None:
    for k in range(0, shares.size, WIDTH):
        gain = log(simd.double(load(scaling, k) / load(shares, k)))
        store(potential, k, fma(gain, reg, load(potential, k)))
        store(scaling, k, load(shares, k))


@helper
def estimate_prices(
    block: Block, a: Floats, b: Floats, f: Floats, g: Floats, space: Singles
) -> float:
    """Fill the padded f and g for a whole block. Likely arcs are cheaper than the result."""
    n, height, stride = a.size, simd.padded(a.size), block.stride
    reg = _FIRST_REG * _reduce(block, f, g)
    if not 1e-290 < reg < 1e290:
        return np.inf
    kernel, rest = space[: height * stride], space[height * stride :]
    shares_a, u, sums = rest[:height], rest[height : 2 * height], rest[2 * height : 3 * height]
    shares_b, v = rest[3 * height : 3 * height + stride], rest[3 * height + stride :]
    _as_shares(a, shares_a, u)
    _as_shares(b, shares_b, v)
    for i in range(n, height):
        f[i] = 0.0
        for j in range(0, stride, WIDTH):
            store(kernel, i * stride + j, 0.0)
    for _ in range(_STAGES):
        rate = LOG2_E / reg
        for i in range(n):
            for j in range(0, stride, WIDTH):
                gain = (load(g, j) + f[i] - load(block.values, i * stride + j)) * rate
                entry = exp2_single(simd.minimum(simd.single(gain), 36.0), -39.0)
                store(kernel, i * stride + j, entry)
        for _ in range(_SWEEPS):
            _sweep(kernel, stride, shares_a, shares_b, u, v, sums)
        _absorb(f, u, shares_a, reg)
        _absorb(g, v, shares_b, reg)
        reg /= 3
    return reg
