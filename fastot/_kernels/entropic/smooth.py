"""A head start for small problems whose reg is wide enough for the whole kernel to fit float32.

They need no stages, truncation or line search. Sinkhorn's sweeps on a dense kernel, mixed by
Anderson's method, nearly always arrive by themselves. Nothing here is trusted: the caller measures
the point in float64, and goes on from it, or starts afresh, if it falls short.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.elementary import LOG2_E, exp, exp2_single, log
from fastot._kernels.entropic import anderson, vectors
from fastot._kernels.entropic.dual import REG, Dual, keep_if_best
from fastot._kernels.entropic.gibbs import reduced_tile, row_minima
from fastot._kernels.ground import STRIP, aligned, strip_count
from fastot._kernels.simd import WIDE, WIDTH, fma, load, load_wide, store
from fastot._kernels.types import Floats, Singles, unsigned
from fastot._runtime.compile import allocating, helper, inline

_CACHED_ENTRIES = 1 << 11  # A band of rows stays in the first cache between its two half-steps.
_LEAST_POWER = -100.0  # of two, in the kernel
_SEED = 1e-30  # Sums start here, so that none is ever denormal or 0.
_FARTHEST = 30.0  # A longer way for any column could raise flushed entries to matter.


class Room(NamedTuple):
    singles: Singles
    equations: Floats


class _Dense(NamedTuple):
    """The kernel and a sweep's vectors, padded with zeros to whole vectors both ways."""

    kernel: Singles
    v: Singles
    sums: Singles  # Kᵀu
    a: Singles
    u: Singles


@allocating
def new_room(n: int, m: int) -> Room:
    singles = aligned(simd.padded(n) + simd.padded(m) + WIDTH).view(np.float32)
    return Room(singles, aligned(anderson.SCALARS))


@inline
def _build(dual: Dual, singles: Singles) -> _Dense:
    block, gibbs, rate = dual.block, dual.gibbs, LOG2_E / dual.scalars[REG]
    n, m = dual.a.size, (block.stride + WIDE - 1) & -WIDE
    rows = singles[2 * m :]
    dense = _Dense(gibbs.singles, singles[:m], singles[m : 2 * m], rows[:n], rows[n : 2 * n])
    gibbs.state[0] = dual.scalars[REG]
    strips, kernel = strip_count(block.rows.size), dense.kernel
    for strip in range(strips):
        at, to = STRIP * strip * block.stride, STRIP * strip * m
        floors = row_minima(block, at, gibbs.base)
        for k in range(STRIP):
            gibbs.floor[unsigned(STRIP * strip + k)] = floors[k]
            store(kernel, to + k * m + m - WIDTH, -np.inf)
        for j in range(0, block.stride, WIDTH):
            reduced = reduced_tile(block, at, j, gibbs.base)
            for k in range(STRIP):
                store(kernel, to + k * m + j, (floors[k] - reduced[k]) * rate)
        for k in range(to, to + STRIP * m, WIDE):
            store(kernel, k, exp2_single(load_wide(kernel, k), _LEAST_POWER))
    for k in range(STRIP * strips * m, n * m, WIDTH):
        store(kernel, k, 0.0)
    for i in range(0, n, WIDTH):
        store(dense.a, i, simd.where_less(1e-20, load(dual.a, i), load(dual.a, i), 0.0))
    store(dense.v, m - WIDTH, 0.0)
    return dense


@inline
def _sum_rows(dense: _Dense, i: int) -> None:
    """Put K v for the strip from row i in the place of u."""
    kernel, m = dense.kernel, dense.v.size
    z0 = z1 = z2 = z3 = simd.like(_SEED, load_wide(dense.v, 0))
    for j in range(0, m, WIDE):
        v, at = load_wide(dense.v, j), i * m + j
        z0 = fma(load_wide(kernel, at), v, z0)
        z1 = fma(load_wide(kernel, at + m), v, z1)
        z2 = fma(load_wide(kernel, at + 2 * m), v, z2)
        z3 = fma(load_wide(kernel, at + 3 * m), v, z3)
    z = simd.totals(simd.fold(z0), simd.fold(z1), simd.fold(z2), simd.fold(z3))
    for k in range(STRIP):
        dense.u[unsigned(i + k)] = z[k]


@inline
def _add_to_columns(dense: _Dense, i: int, ahead: int) -> None:
    """Add WIDTH rows from row i, times u, to the sums. Meanwhile fetch those from row `ahead`."""
    kernel, m, u = dense.kernel, dense.v.size, dense.u[i:]
    weights = u[0], u[1], u[2], u[3], u[4], u[5], u[6], u[7]
    for j in range(0, m, WIDE):
        sums = load_wide(dense.sums, j)
        even = odd = simd.like(_SEED, sums)
        for k in range(WIDTH):
            simd.prefetch(kernel, ahead * m + WIDTH * j + WIDE * k)
            even, odd = odd, fma(load_wide(kernel, (i + k) * m + j), weights[k], even)
        store(dense.sums, j, sums + (even + odd))


@inline
def _sweep(dense: _Dense) -> None:
    n, m = dense.a.size, dense.v.size
    for j in range(0, m, WIDTH):
        store(dense.sums, j, 0.0)
    height = simd.padded(_CACHED_ENTRIES // m + 1)
    for first in range(0, n, height):
        last = min(first + height, n)
        for i in range(first, last, STRIP):
            _sum_rows(dense, i)
        for i in range(first, last, WIDTH):
            store(dense.u, i, load(dense.a, i) / load(dense.u, i))
        for i in range(first, last, WIDTH):
            _add_to_columns(dense, i, i + height)


@inline
def _update(dual: Dual, dense: _Dense, update: Floats) -> float:
    """Sweep at `dual.y`, set Sinkhorn's update of it, and return the L1 error."""
    for j in range(0, update.size, WIDTH):
        v = exp(load(dual.y, j))
        store(dual.x.v, j, v)
        store(dense.v, j, v)
    _sweep(dense)
    error = simd.double(0.0)
    for j in range(0, update.size, WIDTH):
        wanted, got = load(dual.b, j), load(dual.x.v, j) * load(dense.sums, j)
        error += simd.absolute(wanted - got)
        store(update, j, simd.where_less(0.0, wanted, wanted / got, 1.0))
    for j in range(0, update.size, WIDTH):
        store(update, j, log(load(update, j)))
    return simd.total(error)


@helper
def approach(dual: Dual, room: Room, history: Floats, tol: float, budget: int) -> tuple[float, int]:
    """Move a balanced problem's `dual.y` from 0 until the error is `tol`, or give up.

    Return the error as float32 sees it, and the sweeps. `history` holds `anderson.ARRAYS` columns.
    """
    dense, update = _build(dual, room.singles), dual.gradient
    for sweeps in range(1, budget + 1):
        error = _update(dual, dense, update)
        keep_if_best(dual, error)
        # The second test is for columns too light to show in the first.
        if error <= tol and vectors.largest_magnitude(update) < 0.5:
            return error, sweeps
        anderson.step(history, room.equations, sweeps - 1, dual.b, update, dual.y)
        if not vectors.largest_magnitude(dual.y) + 0 * vectors.total(dual.y) < _FARTHEST:
            return np.inf, sweeps
    return max(error, 2 * tol), budget
