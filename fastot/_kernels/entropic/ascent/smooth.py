"""A head start for small problems whose reg is wide enough for the whole kernel to fit float32.

They need no stages, truncation or line search: `sinkhorn.scale` nearly always arrives by itself.
Its point is measured in float64. If that falls short, the caller goes on from it or starts afresh.
"""

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.dense import Dense, lay_out, vector_entries
from fastot._kernels.base.elementary import LOG2_E, exp2_single
from fastot._kernels.base.simd import WIDE, WIDTH, load, load_wide, store
from fastot._kernels.base.types import Floats, Singles, unsigned
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.ascent.dual import (
    Dual,
    certify,
    choose_kernel,
    keep_if_best,
    place,
    read_potential,
    update_offsets,
)
from fastot._kernels.entropic.ascent.stages import (
    SINGLE_NOISE,
    SINGLE_TOL,
    Goal,
    Outcome,
    negligible_mass,
)
from fastot._kernels.entropic.gibbs.gibbs import (
    FULL_DEPTH,
    FULL_LEEWAY,
    Gibbs,
    holds_whole,
    reduced_tile,
    row_minima,
)
from fastot._kernels.entropic.gibbs.kinds import Kernel
from fastot._kernels.entropic.gibbs.separable import Separable
from fastot._kernels.entropic.gibbs.sparse import Sparse
from fastot._kernels.entropic.sinkhorn import ColumnScaling, scale
from fastot._kernels.model.block import STRIP, read_strip, strip_count
from fastot._runtime.compile import allocating, generic, helper, inline
from fastot._runtime.team import Team

MOST_ENTRIES = 1 << 17  # Larger problems are worth several threads.
MOST_SWEEPS = 64
_LEAST_POWER = -100.0  # of two, in the kernel


@allocating
def new_vectors(n: int, m: int) -> Singles:
    """Room for those of a `Dense`."""
    return aligned(vector_entries(n, m) // 2).view(np.float32)


@inline
def set_masses(dense: Dense, a: Floats) -> None:
    for i in range(0, dense.a.size, WIDTH):
        store(dense.a, i, simd.where_less(1e-20, load(a, i), load(a, i), 0.0))


@helper
def _build(gibbs: Gibbs, dual: Dual, singles: Singles) -> Dense:
    block, rate = dual.block, LOG2_E / dual.final_reg
    dense = lay_out(gibbs.singles, singles, block.rows.size, block.stride)
    m = dense.v.size
    gibbs.built[0].reg, gibbs.built[0].streamed = dual.final_reg, False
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
def _approach(
    gibbs: Gibbs, team: Team, dual: Dual, goal: Goal, singles: Singles, memory: Floats, g: Floats
) -> Outcome:
    """Try a balanced problem, and leave the point in g. An error within `goal.tol` is certified."""
    budget, lightest = min(MOST_SWEEPS, goal.max_iter - 1), np.inf
    for j in range(dual.block.columns.size):
        lightest = min(lightest, dual.b[j])
    fits = holds_whole(gibbs, team, dual.block)
    if budget < 1 or lightest < negligible_mass(SINGLE_TOL, g.size) or not fits:
        return Outcome(np.inf, 0.0, 0)
    vectors.fill(g, 0.0)
    place(dual, g, dual.final_reg)
    aim, cost = max(goal.tol, SINGLE_TOL) - SINGLE_NOISE, 0.0
    x = ColumnScaling(dual.b, dual.x.v, dual.y, dual.gradient, dual.best)
    error, least, sweeps = scale(_build(gibbs, dual, singles), x, memory, aim, budget)
    keep_if_best(dual, x.best, least)
    if error <= aim and goal.tol >= SINGLE_TOL:
        choose_kernel(dual, FULL_DEPTH, FULL_LEEWAY, False)
        update_offsets(dual)
        error, cost = certify(team, dual, goal.tol)
    else:
        error = max(error, 2 * goal.tol)
    read_potential(dual, g)
    return Outcome(error, cost, sweeps)


@inline
def _skip(
    kernel: Kernel, team: Team, dual: Dual, goal: Goal, singles: Singles, memory: Floats, g: Floats
) -> Outcome:
    return Outcome(np.inf, 0.0, 0)


approach = generic({Gibbs: _approach, Separable: _skip, Sparse: _skip})
