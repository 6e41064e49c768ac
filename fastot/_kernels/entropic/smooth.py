"""A head start for small problems whose reg is wide enough for the whole kernel to fit float32.

They need no stages, truncation or line search. Sinkhorn's sweeps on a dense kernel, mixed by
Anderson's method, nearly always arrive by themselves. Nothing here is trusted: the caller measures
the point in float64, and goes on from it, or starts afresh, if it falls short.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.dense import Dense, lay_out, sweep, vector_entries
from fastot._kernels.base.elementary import LOG2_E, exp, exp2_single, log
from fastot._kernels.base.simd import WIDE, WIDTH, load, load_wide, store
from fastot._kernels.base.types import Floats, Singles, unsigned
from fastot._kernels.entropic import anderson
from fastot._kernels.entropic.dual import REG, Dual, keep_if_best
from fastot._kernels.entropic.gibbs import BUILT_REG, reduced_tile, row_minima
from fastot._kernels.model.ground import STRIP, aligned, strip_count
from fastot._runtime.compile import allocating, helper, inline

_LEAST_POWER = -100.0  # of two, in the kernel
_FARTHEST = 30.0  # A longer way for any column could raise flushed entries to matter.


class Room(NamedTuple):
    singles: Singles
    equations: Floats


@allocating
def new_room(n: int, m: int) -> Room:
    singles = aligned(vector_entries(n, m) // 2).view(np.float32)
    return Room(singles, aligned(anderson.SCALARS))


@inline
def _build(dual: Dual, singles: Singles) -> Dense:
    block, gibbs, rate = dual.block, dual.gibbs, LOG2_E / dual.scalars[REG]
    dense = lay_out(gibbs.singles, singles, block.rows.size, block.stride)
    n, m = dense.a.size, dense.v.size
    gibbs.built[BUILT_REG] = dual.scalars[REG]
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
    for i in range(0, n, WIDTH):
        store(dense.a, i, simd.where_less(1e-20, load(dual.a, i), load(dual.a, i), 0.0))
    return dense


@inline
def _update(dual: Dual, dense: Dense, update: Floats) -> float:
    """Sweep at `dual.y`, set Sinkhorn's update of it, and return the L1 error."""
    for j in range(0, update.size, WIDTH):
        v = exp(load(dual.y, j))
        store(dual.x.v, j, v)
        store(dense.v, j, v)
    sweep(dense, False)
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
