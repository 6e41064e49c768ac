"""Rough prices from a few float32 Sinkhorn sweeps. They only steer: any values are valid.

The bits of a float32, read as a whole number, rise by 2**23 for each doubling. That is within 6% of
a logarithm, which is close enough here, so the kernel and the prices need no `exp` and no `log`.
"""

import math

from fastot._kernels.base import dense, simd
from fastot._kernels.base.dense import Dense
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Singles, Words
from fastot._kernels.exact.tour.pivots import Tour
from fastot._kernels.exact.tour.rounding import DEAREST
from fastot._runtime.compile import inline

_FIRST_REG = 0.07  # of the mean cost
_SHARPENING = 3  # the factor by which each stage lowers reg
_SWEEPS = 5  # in each stage
_DOUBLING = 1 << 23
_ONE = 127 * _DOUBLING
_MOST_POWER = 36  # of two, either way, in the kernel, whose sums then stay normal
STEEPEST = 2 * DEAREST  # No price exceeds this in size.


@inline
def rough_space(n: int, m: int) -> int:
    """The float32 entries that `estimate_prices` needs."""
    height, stride = dense.shape(n, m)
    return height * stride + dense.vector_entries(n, m)


@inline
def _count_stages(n: int, m: int) -> int:
    """A stage pays if it spares enough pivots, which grow dearer with the nodes."""
    side = min(n, m)
    return (side > 12) + (side > 24) + (side > 200) + (side > 600)


@inline
def _as_shares(mass: Floats, shares: Singles) -> None:
    total = 0.0
    for x in mass:
        total += x
    store(shares, shares.size - WIDTH, dense.TINY)
    for k in range(mass.size):
        shares[k] = max(mass[k] / total, 1e-9)


@inline
def _build(tour: Tour, f: Words, rate: int, x: Dense) -> None:
    """The kernel 2**(-reduced cost · rate / _DOUBLING), and scalings that leave it as it is."""
    reach, stride = _MOST_POWER * _DOUBLING // rate, x.v.size
    for i in range(tour.n_rows):
        own = f[i]
        for j in range(0, tour.stride, WIDTH):
            reduced = load(tour.costs, i * tour.stride + j) + load(tour.price, j) - own
            reduced = simd.maximum(simd.minimum(reduced, reach), -reach)
            store(x.kernel, i * stride + j, simd.as_single(_ONE - reduced * rate))
    for scaling, shares in (x.u, x.a), (x.v, x.b):
        for k in range(0, shares.size, WIDTH):
            store(scaling, k, load(shares, k))


@inline
def _absorb(prices: Words, scaling: Singles, shares: Singles, factor: float) -> None:
    for k in range(0, shares.size, WIDTH):
        gain = simd.single(simd.as_whole(load(scaling, k)) - simd.as_whole(load(shares, k)))
        moved = simd.single(load(prices, k)) + gain * factor
        store(prices, k, simd.maximum(simd.minimum(moved, STEEPEST), -STEEPEST))


@inline
def estimate_prices(
    tour: Tour, a: Floats, b: Floats, mean: float, f: Words, space: Singles
) -> None:
    """Set the prices of the columns, given the `mean` cost. `f` is scratch for the rows."""
    (height, stride), stages = dense.shape(a.size, b.size), _count_stages(a.size, b.size)
    for j in range(0, tour.stride, WIDTH):
        store(tour.price, j, 0)
    if not (stages and 256 < mean < DEAREST):
        return
    x = dense.lay_out(space, space[height * stride :], a.size, b.size)
    _as_shares(a, x.a)
    _as_shares(b, x.b)
    for i in range(0, height, WIDTH):
        store(f, i, 0)
    rate = int(_DOUBLING / (math.log(2) * _FIRST_REG * mean)) + 1
    for _ in range(stages):
        _build(tour, f, rate, x)
        dense.over_relax(x, _SWEEPS)
        _absorb(f, x.u, x.a, 1 / rate)
        _absorb(tour.price, x.v, x.b, -1 / rate)
        rate *= _SHARPENING
