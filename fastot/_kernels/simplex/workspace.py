"""The simplex's memory: allocated once for the largest problem, and laid out anew for each."""

from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.ground import Ground, aligned, block_space
from fastot._kernels.simd import WIDTH
from fastot._kernels.simplex.pool import BANKS, Picks, Pool
from fastot._kernels.simplex.rough import rough_space
from fastot._kernels.simplex.tree import Trail, Tree
from fastot._kernels.types import Floats, Indices, Singles
from fastot._runtime.compile import allocating, inline

ROUGH_ENTRIES = 1 << 19  # the largest problem that gets rough potentials


class Workspace(NamedTuple):
    block: Floats
    rough: Singles
    signatures: Floats  # a vector for each node
    indices: Indices  # rows with an entry for each node: 5 spare, then the tree's and the trail's
    floats: Floats  # likewise: 6 spare, then the tree's
    arc_indices: Indices
    arc_costs: Floats
    picks: Floats


class Parts(NamedTuple):
    """Views of a workspace, cut to one problem."""

    tree: Tree
    trail: Trail
    pool: Pool
    picks: Picks
    ranking: Indices
    indices: Indices  # The first three rows of these two are the optimiser's to use.
    floats: Floats


@inline
def pick_count(n: int, m: int) -> int:
    """The most arcs that one scan adds to the pool, and one to spare."""
    return WIDTH * n + BANKS * simd.padded(m) + 1


@allocating
def workspace(ground: Ground, n: int, m: int) -> Workspace:
    """Room for problems of at most n by m non-empty bins."""
    nodes, picks = n + m, pick_count(n, m)
    return Workspace(
        block_space(ground, n, m, 1),
        np.empty(min(rough_space(n, m), 3 * ROUGH_ENTRIES), np.float32),
        np.empty(WIDTH * nodes),
        np.empty((12, nodes), np.uint32),
        np.empty((9, nodes + WIDTH)),
        np.empty((3, 3 * picks), np.uint32),
        np.empty(3 * picks),
        aligned(picks),
    )


@inline
def lay_out(space: Workspace, n: int, m: int) -> Parts:
    """For `helper` callers only."""
    i, x, arcs, nodes = space.indices, space.floats, space.arc_indices, n + m
    parent, size, place, order = i[5][:nodes], i[6][:nodes], i[7][:nodes], i[8][:nodes]
    return Parts(
        Tree(n, parent, size, place, order, x[6][:nodes], x[7][:nodes], x[8][: nodes + WIDTH]),
        Trail(i[9][:nodes], i[10][:nodes], i[11][:nodes]),
        Pool(arcs[0], arcs[1], space.arc_costs),
        Picks(space.picks, space.picks[WIDTH * n :]),
        arcs[2],
        i,
        x,
    )
