"""Sinkhorn's sweep on a dense float32 kernel that fits the cache. Its results only steer.

The entropic solver's head start, the simplex's first prices and the neighbour search's bounds all
use it. Each fills the kernel in its own way.
"""

from typing import NamedTuple

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import prefetch
from fastot._kernels.base.simd import WIDE, WIDTH, Vector, fma, load, load_wide, store
from fastot._kernels.base.types import Singles, unsigned
from fastot._runtime.compile import helper, inline

TINY, _HUGE = 1e-12, 1e12  # Over-relaxed scalings stay between these, clear of denormals.
CACHED_ENTRIES = 1 << 11  # A band of rows stays in the first cache between its two half-steps.
_SEED = 1e-30  # Sums start here, so that none is ever denormal or 0.


class Dense(NamedTuple):
    """The plan is ``u[i] * kernel[i, j] * v[j]``. The kernel is padded with zeros both ways."""

    kernel: Singles
    v: Singles  # These three have an entry for each column.
    sums: Singles  # Kᵀu
    b: Singles
    u: Singles  # And these for each row.
    z: Singles  # K v
    a: Singles


@inline
def shape(n: int, m: int) -> tuple[int, int]:
    """The rows and columns with their padding."""
    return simd.padded(n), (m + WIDE - 1) & -WIDE


@inline
def vector_entries(n: int, m: int) -> int:
    """The room that `lay_out` needs beside the kernel."""
    height, stride = shape(n, m)
    return 3 * (height + stride)


@inline
def lay_out(kernel: Singles, vectors: Singles, n: int, m: int) -> Dense:
    """Clear the padding. The caller fills n rows to whole vectors. For `helper` callers only."""
    height, stride = shape(n, m)
    for i in range(n):
        store(kernel, i * stride + stride - WIDTH, 0.0)
    for at in range(n * stride, height * stride, WIDTH):
        store(kernel, at, 0.0)
    store(vectors, stride - WIDTH, 0.0)
    x, y = vectors, vectors[3 * stride :]
    columns = x[:stride], x[stride : 2 * stride], x[2 * stride : 2 * stride + simd.padded(m)]
    return Dense(kernel, *columns, y[:height], y[height : 2 * height], y[2 * height : 3 * height])


@inline
def sum_rows(dense: Dense, i: int) -> None:
    """Set K v for the four rows from row i."""
    kernel, m = dense.kernel, dense.v.size
    z0 = z1 = z2 = z3 = simd.like(_SEED, load_wide(dense.v, 0))
    for j in range(0, m, WIDE):
        v, at = load_wide(dense.v, j), i * m + j
        z0 = fma(load_wide(kernel, at), v, z0)
        z1 = fma(load_wide(kernel, at + m), v, z1)
        z2 = fma(load_wide(kernel, at + 2 * m), v, z2)
        z3 = fma(load_wide(kernel, at + 3 * m), v, z3)
    z = simd.totals(simd.fold(z0), simd.fold(z1), simd.fold(z2), simd.fold(z3))
    for k in range(4):
        dense.z[unsigned(i + k)] = z[k]


@inline
def add_to_columns(dense: Dense, i: int, ahead: int) -> None:
    """Add WIDTH rows from row i, times u, to the sums. Meanwhile fetch those from row `ahead`."""
    kernel, m, u = dense.kernel, dense.v.size, dense.u[i:]
    weights = u[0], u[1], u[2], u[3], u[4], u[5], u[6], u[7]
    for j in range(0, m, WIDE):
        sums = load_wide(dense.sums, j)
        even = odd = simd.like(_SEED, sums)
        for k in range(WIDTH):
            prefetch(kernel, ahead * m + WIDTH * j + WIDE * k)
            even, odd = odd, fma(load_wide(kernel, (i + k) * m + j), weights[k], even)
        store(dense.sums, j, sums + (even + odd))


@inline
def _over_relaxed(scaling: Vector, mass: Vector, product: Vector) -> Vector:
    """Sinkhorn's update, raised to the power 1.75: overshooting converges sooner."""
    ratio = mass / simd.maximum(scaling * product, TINY)
    root = simd.sqrt(simd.minimum(ratio, 4.0))
    ratio *= root * simd.sqrt(root)
    return simd.minimum(simd.maximum(scaling * ratio, TINY), _HUGE)


@inline
def _sweep(dense: Dense) -> None:
    """Update u with over-relaxation, and sum the columns."""
    n, m = dense.a.size, dense.v.size
    for j in range(0, m, WIDTH):
        store(dense.sums, j, 0.0)
    height = simd.padded(CACHED_ENTRIES // m + 1)
    for first in range(0, n, height):
        last = min(first + height, n)
        for i in range(first, last, 4):
            sum_rows(dense, i)
        for i in range(first, last, WIDTH):
            a, z = load(dense.a, i), load(dense.z, i)
            store(dense.u, i, _over_relaxed(load(dense.u, i), a, z))
        for i in range(first, last, WIDTH):
            add_to_columns(dense, i, i + height)


@helper
def over_relax(dense: Dense, sweeps: int) -> None:
    """Update u and v in turn, with over-relaxation."""
    for _ in range(sweeps):
        _sweep(dense)
        for j in range(0, dense.b.size, WIDTH):
            v = _over_relaxed(load(dense.v, j), load(dense.b, j), load(dense.sums, j))
            store(dense.v, j, v)
