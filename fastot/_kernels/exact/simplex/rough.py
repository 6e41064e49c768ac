"""Rough potentials from a few float32 Sinkhorn sweeps. They only steer: any values are valid."""

import numpy as np

from fastot._kernels.base import dense, methods, simd
from fastot._kernels.base.dense import Dense
from fastot._kernels.base.elementary import LOG2_E, exp2_single, log
from fastot._kernels.base.simd import WIDE, WIDTH, fma, load, load_wide, store
from fastot._kernels.base.types import Floats, Singles
from fastot._kernels.model.block import Block, least_reduced, read_row
from fastot._runtime.compile import helper, inline

ROUGH_ENTRIES = 1 << 21  # the largest problem that gets rough potentials
_FIRST_REG = 0.09  # of the mean reduced cost
_STAGES = 3  # each divides reg by 3
_SWEEPS = 6  # in each stage
_LEAST_POWER, _MOST_POWER = -39.0, 36.0  # of two, in the kernel, whose sums then stay normal


@inline
def _reduce(block: Block, f: Floats, g: Floats, zeros: Floats) -> float:
    """Set f and g to leave a zero in each row and column. Return a typical reduced cost."""
    n, stride, total = block.rows.size, block.stride, simd.double(0.0)
    for j in range(0, stride, WIDTH):
        store(g, j, np.inf)
        store(zeros, j, 0.0)
    for i in range(n):
        at = read_row(block, i)
        f[i] = min(least_reduced(block, at, zeros), 1e300)
        for j in range(0, stride, WIDTH):
            reduced = load(block.values, at + j) - f[i]
            store(g, j, simd.minimum(reduced, load(g, j)))
            total += simd.where_less(reduced, np.inf, reduced, 0.0)
    for j in range(0, stride, WIDTH):
        least = simd.where_less(load(g, j), np.inf, load(g, j), 0.0)
        store(g, j, least)
        total -= least * n
    return simd.total(total) / (n * block.columns.size)


@inline
def rough_space(n: int, m: int) -> int:
    """The float32 entries that `estimate_prices` needs."""
    height, stride = dense.shape(n, m)
    return height * stride + dense.vector_entries(n, m)


@inline
def takes_rough_start(method: int, n: int, m: int, space: Singles) -> bool:
    if method == methods.ANY:  # The pool holds most arcs of a narrow problem.
        return min(n, m) > WIDTH and n * m <= ROUGH_ENTRIES
    return method == methods.ROUGH_START and rough_space(n, m) <= space.size


@inline
def _as_shares(mass: Floats, shares: Singles, scaling: Singles) -> None:
    total = 0.0
    for x in mass:
        total += x
    for k in range(shares.size):
        scaling[k] = shares[k] = max(mass[k] / total, 1e-9) if k < mass.size else dense.TINY


@inline
def _absorb(potential: Floats, scaling: Singles, shares: Singles, reg: float) -> None:
    for k in range(0, shares.size, WIDTH):
        gain = log(simd.double(load(scaling, k) / load(shares, k)))
        store(potential, k, fma(gain, reg, load(potential, k)))
        store(scaling, k, load(shares, k))


@inline
def _build(block: Block, f: Floats, g: Floats, reg: float, x: Dense) -> None:
    rate, stride = LOG2_E / reg, x.v.size
    for i in range(block.rows.size):
        store(x.kernel, i * stride + stride - WIDTH, -np.inf)
        at = read_row(block, i)
        for j in range(0, block.stride, WIDTH):
            store(x.kernel, i * stride + j, (load(g, j) + f[i] - load(block.values, at + j)) * rate)
    for k in range(0, block.rows.size * stride, WIDE):
        power = simd.minimum(load_wide(x.kernel, k), _MOST_POWER)
        store(x.kernel, k, exp2_single(power, _LEAST_POWER))


@inline
def _sharpen(x: Dense) -> None:
    """Absorb the scalings into the kernel, and cube it, which divides reg by 3 without any exp."""
    stride, least, most = x.v.size, 2.0 ** (_LEAST_POWER / 3), 2.0 ** (_MOST_POWER / 3)
    for j in range(0, x.b.size, WIDTH):
        store(x.sums, j, load(x.v, j) / load(x.b, j))
    for i in range(x.a.size):
        gain = x.u[i] / x.a[i]
        for j in range(0, stride, WIDE):
            entry = load_wide(x.kernel, i * stride + j) * (load_wide(x.sums, j) * gain)
            entry = simd.where_less(least, entry, simd.minimum(entry, most), 0.0)
            store(x.kernel, i * stride + j, entry * entry * entry)


@helper
def estimate_prices(
    block: Block, a: Floats, b: Floats, f: Floats, g: Floats, space: Singles, spare: Floats
) -> float:
    """Fill the padded f and g for a block. Likely arcs are cheaper than the result."""
    n, (height, stride) = a.size, dense.shape(a.size, b.size)
    reg = _FIRST_REG * _reduce(block, f, g, spare)
    if not 1e-290 < reg < 1e290:
        return np.inf
    x = dense.lay_out(space, space[height * stride :], n, b.size)
    _as_shares(a, x.a, x.u)
    _as_shares(b, x.b, x.v)
    for i in range(n, height):
        f[i] = 0.0
    _build(block, f, g, reg, x)
    for stage in range(_STAGES):
        dense.over_relax(x, _SWEEPS)
        if stage < _STAGES - 1:
            _sharpen(x)
        _absorb(f, x.u, x.a, reg)
        _absorb(g, x.v, x.b, reg)
        reg /= 3
    return reg
