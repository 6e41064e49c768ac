"""What both entropic solvers share: their memory, and the way in and out of it."""

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.types import Floats, Records
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.ascent import dual
from fastot._kernels.entropic.ascent.dual import DualSpace
from fastot._kernels.entropic.gibbs.gibbs import new_gibbs
from fastot._kernels.entropic.gibbs.kinds import Kernel
from fastot._kernels.model.block import Block, block_space, cost_at
from fastot._kernels.model.ground import MATRIX, OWN, Ground, Side
from fastot._runtime.compile import allocating, helper, inline

_OUT_OF_REACH = 745.0  # exp(-745) is the least positive float64

_CHEAP_AXES, _CACHED_COSTS = 4, 1 << 18


@inline
def _stored_rows(ground: Ground, n: int, stride: int) -> int:
    """Costs between points in few dimensions are computed sooner than fresh memory is touched."""
    is_cheap = MATRIX < ground.kind < OWN and ground.x.shape[1] <= _CHEAP_AXES
    return min(n, _CACHED_COSTS // max(stride, 1)) if is_cheap else n


@allocating
def new_space(
    ground: Ground, n: int, m: int, n_threads: int, tiles: Floats, kept: int
) -> DualSpace:
    block = block_space(ground, _stored_rows(ground, n, simd.padded(m)), m, n_threads)
    return space_around(new_gibbs(ground, n, m, n_threads, tiles, kept), block, n, m)


@allocating
def space_around(gibbs: Kernel, block: Floats, n: int, m: int) -> DualSpace:
    height, stride = simd.padded(n), simd.padded(m)
    longer = max(height, stride)  # The solution's sides change places if a problem is transposed.
    return DualSpace(
        block,
        gibbs,
        aligned(dual.ROW_ARRAYS * height),
        aligned(dual.COLUMN_ARRAYS * stride),
        np.empty(1, dual.STATE),
        aligned(longer),
        aligned(longer),
        aligned(longer),
        aligned(longer),
    )


@inline
def unreachable(potential: float, rho: float) -> float:
    """`potential`, or a finite stand-in if no allowed move serves its bin."""
    return potential if potential < 1e295 / 2 else _OUT_OF_REACH * rho


@helper
def is_stranded(block: Block, rho: tuple[float, float]) -> bool:
    """Whether the one marginal that must hold has a bin with no allowed move."""
    if (rho[0] == np.inf) == (rho[1] == np.inf):
        return False
    n, m, by_rows = block.rows.size, block.columns.size, rho[0] == np.inf
    for own in range(n if by_rows else m):
        for other in range(m if by_rows else n):
            if cost_at(block, own if by_rows else other, other if by_rows else own) < np.inf:
                break
        else:
            return True
    return False


@helper
def read_start(space: DualSpace, n: int, m: int, nodes: Records) -> None:
    """Take g from the target nodes."""
    for j in range(space.g.size):
        space.g[j] = nodes[n + j].potential if j < m else 0.0


@helper
def export(space: DualSpace, a: Side, b: Side, nodes: Records) -> None:
    """Write the solution to `nodes`, unless that is empty."""
    if not nodes.size:
        return
    for i in range(a.bins.size):
        row = nodes[i]
        row.bin, row.potential, row.weight = a.bins[i], space.f[i], space.row_mass[i]
    for j in range(b.bins.size):
        column = nodes[a.bins.size + j]
        column.bin, column.potential, column.weight = b.bins[j], space.g[j], space.h[j]
