"""The Gibbs kernel on the arcs of a network. Its heads are the columns, counted from 0.

Each function stands in for its namesake on `gibbs.Gibbs`. All entries are kept, in float64, so
`depth` and `single` have no effect.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import exp_above
from fastot._kernels.base.simd import WIDTH, Vector, load, store
from fastot._kernels.base.types import Floats, signed, unsigned
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.gibbs.gibbs import FULL_DEPTH
from fastot._kernels.entropic.gibbs.softmin import FAR
from fastot._kernels.entropic.gibbs.sweep import Scalings, scale_row
from fastot._kernels.model.block import Block
from fastot._kernels.model.network import Network, arc_cost, arcs_from
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team


class Sparse(NamedTuple):
    moves: Network
    entries: Floats  # for each arc
    base: Floats
    floor: Floats


@allocating
def new_sparse(moves: Network, m: int) -> Sparse:
    entries = np.zeros(simd.padded(moves.costs.size))
    return Sparse(moves, entries, aligned(simd.padded(m)), aligned(simd.padded(moves.starts.size)))


@inline
def cost_at(kernel: Sparse, block: Block, i: int, j: int) -> float:
    return arc_cost(kernel.moves, i, j)


@inline
def _reduced(moves: Network, arc: int, h: Floats) -> float:
    return moves.costs[unsigned(arc)] - h[moves.heads[unsigned(arc)]]


@inline
def _row_minimum(moves: Network, i: int, h: Floats) -> float:
    least = FAR
    for arc in arcs_from(moves, i):
        least = min(least, _reduced(moves, arc, h))
    return least


@helper
def spread(kernel: Sparse, block: Block) -> float:
    """Few swaps are allowed, so this is the mean range of a row's costs."""
    moves, total = kernel.moves, 0.0
    for i in range(block.rows.size):
        least, most = FAR, -FAR
        for arc in arcs_from(moves, i):
            least, most = min(least, moves.costs[arc]), max(most, moves.costs[arc])
        total += max(most - least, 0.0) / block.rows.size
    return total


@helper
def build(kernel: Sparse, team: Team, block: Block, reg: float, depth: float, single: bool) -> None:
    moves, entries, base, floor = kernel.moves, kernel.entries, kernel.base, kernel.floor
    for i in range(block.rows.size):
        floor[i] = _row_minimum(moves, i, base)
        for arc in arcs_from(moves, i):
            entries[unsigned(arc)] = floor[i] - _reduced(moves, arc, base)
    for k in range(0, entries.size, WIDTH):
        store(entries, k, exp_above(simd.minimum(load(entries, k) / reg, 0.0), -FULL_DEPTH))


@helper
def sweep(kernel: Sparse, team: Team, block: Block, x: Scalings, power: float, v: Floats) -> None:
    heads, entries = kernel.moves.heads, kernel.entries
    vectors.fill(x.sums, 0.0)
    for i in range(kernel.moves.starts.size):
        z = other = 0.0  # Two sums hide the time of an addition.
        for arc in arcs_from(kernel.moves, i):
            z, other = other, z + entries[unsigned(arc)] * x.v[heads[unsigned(arc)]]
        u = scale_row(x, i, z + other, power, 0.0)
        for arc in arcs_from(kernel.moves, i):
            x.sums[heads[unsigned(arc)]] += u * entries[unsigned(arc)]
    for j in range(0, v.size, WIDTH):
        store(x.sums, j, load(x.sums, j) * load(v, j))


@helper
def measure(
    kernel: Sparse, team: Team, block: Block, x: Scalings, power: float, depth: float, spare: Floats
) -> float:
    sweep(kernel, team, block, x, power, x.v)
    moves, total = kernel.moves, 0.0
    for i in range(block.rows.size):
        paid = 0.0
        for arc in arcs_from(moves, i):
            paid += kernel.entries[arc] * x.v[moves.heads[arc]] * moves.costs[arc]
        total += paid * x.u[i]
    return total


@helper
def column_minima(kernel: Sparse, team: Team, block: Block, reg: float, g: Floats) -> None:
    moves = kernel.moves
    vectors.fill(kernel.base, 0.0)
    vectors.fill(g, np.inf)
    for i in range(block.rows.size):
        least = _row_minimum(moves, i, kernel.base)
        for arc in arcs_from(moves, i):
            g[moves.heads[arc]] = min(g[moves.heads[arc]], moves.costs[arc] - least)


@helper
def soft_columns(
    kernel: Sparse, team: Team, block: Block, a: Floats, f: Floats, reg: float, g: Floats,
    total: Floats,
) -> None:  # fmt: skip
    moves = kernel.moves
    vectors.fill(g, FAR)
    vectors.fill(total, 0.0)
    for summing in range(2):
        for i in range(moves.starts.size):
            own = f[i] + reg * math.log(a[i])
            for arc in arcs_from(moves, i):
                j, reduced = moves.heads[arc], moves.costs[arc] - own
                if summing:
                    total[j] += math.exp((g[j] - reduced) / reg)
                else:
                    g[j] = min(g[j], reduced)
    for j in range(g.size):
        g[j] -= reg * math.log(max(total[j], 1.0))


@inline
def row_tiles(kernel: Sparse, i: int) -> range:
    """Each arc counts as a tile with one entry."""
    return arcs_from(kernel.moves, i)


@inline
def tile_row(kernel: Sparse, t: int, i: int) -> tuple[int, Vector]:
    j = signed(kernel.moves.heads[unsigned(t)])
    return j & -WIDTH, simd.one_lane(j % WIDTH, kernel.entries[unsigned(t)])
