"""The simplex's memory: allocated once for the largest problem, and laid out anew for each."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH
from fastot._kernels.base.types import Floats, Indices, Singles
from fastot._kernels.base.vectors import aligned
from fastot._kernels.exact.simplex.assignment import Matching
from fastot._kernels.exact.simplex.pool import BANKS, Picks, Pool
from fastot._kernels.exact.simplex.rough import ROUGH_ENTRIES, rough_space
from fastot._kernels.exact.simplex.start import Forest
from fastot._kernels.exact.simplex.tree import Trail, Tree
from fastot._kernels.model.block import block_space
from fastot._kernels.model.ground import Ground, Side
from fastot._runtime.compile import allocating, inline


class Workspace(NamedTuple):
    block: Floats
    rough: Singles
    signatures: Floats  # a vector for each node
    indices: Indices  # rows with an entry for each node, which `Parts` and `Levels` name
    floats: Floats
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
    forest: Forest  # of the first basis, whose memory `slack` and `spare` then take over
    slack: Floats  # the rounding of each price
    spare: Floats
    moved: Floats  # the flows, without their rounding


class Levels(NamedTuple):
    """Views of a workspace, for what passes from a coarser problem to a finer one."""

    f: Floats
    g: Floats
    bins: Indices  # of the merged rows, and then of the merged columns
    former_bins: Indices
    mass: Floats
    order: Indices  # These two are scratch for merging, in the memory of the forest.
    stops: Indices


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
        np.empty((13, nodes), np.uint32),
        np.empty((10, nodes + WIDTH)),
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
        Forest(i[0], i[1], x[0], x[1][:nodes], i[2]),
        x[0],
        x[1],
        x[2],
    )


@inline
def lay_out_matching(space: Workspace, n: int) -> Matching:
    """It shares no memory with the tree. For `helper` callers only."""
    i, x, size = space.indices, space.floats, simd.padded(n + 1)
    return Matching(
        space.arc_indices[0], space.arc_costs, x[0][:0].view(np.int64), i[4], x[0], x[1], i[0],
        i[1], space.picks[:size], space.picks[size : 2 * size],
        space.picks[2 * size : 3 * size], i[2], i[3], x[2],
    )  # fmt: skip


@inline
def lay_out_sides(space: Workspace) -> Side:
    """Room for a copy of both sides, which the solver leaves alone. For `helper` callers only."""
    return Side(space.indices[12], space.floats[9])


@inline
def lay_out_levels(space: Workspace) -> Levels:
    """For `helper` callers only."""
    i, x = space.indices, space.floats
    return Levels(x[3], x[4], i[3], i[4], x[5], i[0], i[1])
