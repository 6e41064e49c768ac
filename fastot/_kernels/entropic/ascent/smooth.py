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
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.ascent import anderson
from fastot._kernels.entropic.ascent.dual import REG, Dual, keep_if_best
from fastot._kernels.entropic.gibbs.gibbs import BUILT_REG, BUILT_STREAMED, reduced_tile, row_minima
from fastot._kernels.model.block import STRIP, read_strip, strip_count
from fastot._runtime.compile import allocating, helper, inline

MOST_ENTRIES = 1 << 17  # Larger problems are worth several threads.
MOST_SWEEPS = 64
_LEAST_POWER = -100.0  # of two, in the kernel
_FARTHEST = 30.0  # A longer way for any column could raise flushed entries to matter.


class Room(NamedTuple):
    singles: Singles
    equations: Floats


class Columns(NamedTuple):
    """The size of the first two is that of the padded columns."""

    b: Floats
    y: Floats
    v: Floats  # exp(y)
    update: Floats  # Sinkhorn's, of y


@allocating
def new_room(n: int, m: int) -> Room:
    singles = aligned(vector_entries(n, m) // 2).view(np.float32)
    return Room(singles, aligned(anderson.SCALARS))


@inline
def set_masses(dense: Dense, a: Floats) -> None:
    for i in range(0, dense.a.size, WIDTH):
        store(dense.a, i, simd.where_less(1e-20, load(a, i), load(a, i), 0.0))


@helper
def _build(dual: Dual, singles: Singles) -> Dense:
    block, gibbs, rate = dual.block, dual.gibbs, LOG2_E / dual.scalars[REG]
    dense = lay_out(gibbs.singles, singles, block.rows.size, block.stride)
    m = dense.v.size
    gibbs.built[BUILT_REG], gibbs.built[BUILT_STREAMED] = dual.scalars[REG], False
    strips, kernel = strip_count(block.rows.size), dense.kernel
    for strip in range(strips):
        at, to = read_strip(block, strip, 0), STRIP * strip * m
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
    set_masses(dense, dual.a)
    return dense


@inline
def _update(dense: Dense, x: Columns) -> float:
    """Sweep at y, set Sinkhorn's update of it, and return the L1 error."""
    for j in range(0, x.y.size, WIDTH):
        v = exp(load(x.y, j))
        store(x.v, j, v)
        store(dense.v, j, v)
    sweep(dense, False)
    error = simd.double(0.0)
    for j in range(0, x.y.size, WIDTH):
        wanted, got = load(x.b, j), load(x.v, j) * load(dense.sums, j)
        error += simd.absolute(wanted - got)
        store(x.update, j, simd.where_less(0.0, wanted, wanted / got, 1.0))
    for j in range(0, x.y.size, WIDTH):
        store(x.update, j, log(load(x.update, j)))
    return simd.total(error)


@helper
def iterate(
    dense: Dense,
    x: Columns,
    history: Floats,
    room: Room,
    tol: float,
    budget: int,
    dual: Dual | None,
) -> tuple[float, int]:
    """Move a balanced problem's y from 0 until the error is `tol`, or give up.

    Return the error as float32 sees it, and the sweeps. `history` holds `anderson.ARRAYS` columns.
    A `dual` keeps the best point.
    """
    error, update = np.inf, x.update[: x.y.size]
    for sweeps in range(1, budget + 1):
        error = _update(dense, x)
        if dual is not None:
            keep_if_best(dual, error)
        # The second test is for columns too light to show in the first.
        if error <= tol and vectors.largest_magnitude(update) < 0.5:
            return error, sweeps
        anderson.step(history, room.equations, sweeps - 1, x.b, update, x.y)
        if not vectors.largest_magnitude(x.y) + 0 * vectors.total(x.y) < _FARTHEST:
            return np.inf, sweeps
    return max(error, 2 * tol), budget


@inline
def approach(dual: Dual, room: Room, history: Floats, tol: float, budget: int) -> tuple[float, int]:
    """Build the kernel of a `dual` whose y is 0, and `iterate`."""
    x = Columns(dual.b, dual.y, dual.x.v, dual.gradient)
    return iterate(_build(dual, room.singles), x, history, room, tol, budget, dual)
