"""Sinkhorn's sweep on a dense float32 kernel that fits the cache. Its results only steer.

The entropic solver's head start, the Euler tour's first prices and the neighbour search's bounds
all use it. Each fills the kernel in its own way.
"""

from typing import NamedTuple

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDE, WIDTH, Vector, fma, load, load_wide, store
from fastot._kernels.base.types import Singles, unsigned
from fastot._runtime.compile import helper, inline

TINY, _HUGE = 1e-12, 1e12  # Over-relaxed scalings stay between these, clear of denormals.
_BAND_ENTRIES = 1 << 11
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
def band_height(dense: Dense) -> int:
    """The rows of a band, which stays in the first cache between its two products."""
    return simd.padded(_BAND_ENTRIES // dense.v.size + 1)


@inline
def _multiply(dense: Dense, i: int, k: int, sums_rows: bool, sums_columns: bool) -> None:
    """Set K v for the four rows from row i, and add the four from row k, times u, to the sums."""
    kernel, m, u = dense.kernel, dense.v.size, dense.u
    z0 = z1 = z2 = z3 = simd.like(_SEED, load_wide(dense.v, 0))
    u0, u1, u2, u3 = u[unsigned(k)], u[unsigned(k + 1)], u[unsigned(k + 2)], u[unsigned(k + 3)]
    for j in range(0, m, WIDE):
        if sums_rows:
            v, at = load_wide(dense.v, j), i * m + j
            z0, z1 = fma(load_wide(kernel, at), v, z0), fma(load_wide(kernel, at + m), v, z1)
            z2 = fma(load_wide(kernel, at + 2 * m), v, z2)
            z3 = fma(load_wide(kernel, at + 3 * m), v, z3)
        if sums_columns:
            at = k * m + j
            added = fma(load_wide(kernel, at + m), u1, load_wide(kernel, at) * u0)
            added = fma(load_wide(kernel, at + 2 * m), u2, added)
            added = fma(load_wide(kernel, at + 3 * m), u3, added)
            store(dense.sums, j, load_wide(dense.sums, j) + added)
    if sums_rows:
        z = simd.totals(simd.fold(z0), simd.fold(z1), simd.fold(z2), simd.fold(z3))
        for row in range(4):
            dense.z[unsigned(i + row)] = z[row]


@inline
def multiply_band(dense: Dense, first: int, height: int) -> None:
    """Set K v for the band from row `first`, and add to Kᵀu for the band before it.

    One loop does both, so that it has work while the new band comes from the second cache. A sweep
    starts with row 0, and ends one band beyond the last.
    """
    n = dense.a.size
    for j in range(0, dense.sums.size if first == 0 else 0, WIDTH):
        store(dense.sums, j, _SEED)
    for i in range(first, first + min(height, n), 4):
        if first == 0:
            _multiply(dense, i, 0, True, False)
        elif i < n:
            _multiply(dense, i, i - height, True, True)
        elif i - height < n:
            _multiply(dense, i, i - height, False, True)


@inline
def _over_relaxed(scaling: Vector, mass: Vector, product: Vector) -> Vector:
    """Sinkhorn's update, raised to the power 1.75: overshooting converges sooner."""
    ratio = mass / simd.maximum(scaling * product, TINY)
    root = simd.sqrt(simd.minimum(ratio, 4.0))
    ratio *= root * simd.sqrt(root)
    return simd.minimum(simd.maximum(scaling * ratio, TINY), _HUGE)


@helper
def over_relax(dense: Dense, sweeps: int) -> None:
    """Update u and v in turn, with over-relaxation."""
    n, height = dense.a.size, band_height(dense)
    for _ in range(sweeps):
        for first in range(0, n + height, height):
            multiply_band(dense, first, height)
            for i in range(first, min(first + height, n), WIDTH):
                u = _over_relaxed(load(dense.u, i), load(dense.a, i), load(dense.z, i))
                store(dense.u, i, u)
        for j in range(0, dense.b.size, WIDTH):
            v = _over_relaxed(load(dense.v, j), load(dense.b, j), load(dense.sums, j))
            store(dense.v, j, v)
