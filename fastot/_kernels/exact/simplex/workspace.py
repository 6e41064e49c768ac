"""The simplex's memory: allocated once for the largest problem, and laid out anew for each."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.pieces import split
from fastot._kernels.base.simd import WIDTH
from fastot._kernels.base.types import Floats, Indices, Words
from fastot._kernels.base.vectors import aligned
from fastot._kernels.exact.assignment.matching import Matching
from fastot._kernels.exact.simplex.coarse import CoarseSide
from fastot._kernels.exact.simplex.pool import BANKS, Picks, Pool
from fastot._kernels.exact.simplex.start import Forest
from fastot._kernels.exact.simplex.tree import Trail, Tree
from fastot._kernels.exact.tour.pivots import MOST_NODES
from fastot._kernels.exact.tour.space import tour_words
from fastot._kernels.model.block import block_size
from fastot._kernels.model.ground import Ground, Side
from fastot._kernels.model.network import Network
from fastot._runtime.compile import allocating, inline


class SimplexSpace(NamedTuple):
    block: Floats
    whole: Words  # of the tour
    signatures: Floats  # a vector for each node
    sides: Side  # room for a copy of both, which the solver leaves alone
    pool: Pool
    picks: Floats
    ranking: Indices
    indices: Indices  # of the `SimplexParts`, like the next
    floats: Floats
    other_indices: Indices  # of the coarser levels or the `Matching`, like the next
    other_floats: Floats


class SimplexParts(NamedTuple):
    """Views of the space, cut to one problem."""

    tree: Tree
    trail: Trail
    pool: Pool
    picks: Picks
    forest: Forest  # of the first basis, whose memory the trail then takes over


@inline
def pick_count(n: int, m: int) -> int:
    """The most arcs that one scan adds to the pool, and one to spare."""
    return WIDTH * n + BANKS * simd.padded(m) + 1


@allocating
def workspace(ground: Ground, n: int, m: int) -> SimplexSpace:
    """Room for problems of at most n by m non-empty bins."""
    turned = min(n, MOST_NODES)  # the most columns of a pair that is solved as its transpose
    nodes, picks = n + m, max(pick_count(n, m), pick_count(m, turned))
    arcs = 3 * picks
    rows, columns, ranking = split(np.empty(3 * arcs, np.uint32), 3, arcs)
    return SimplexSpace(
        aligned(max(block_size(ground, n, m, 1), block_size(ground, m, turned, 1))),
        aligned(max(tour_words(n, m), tour_words(m, n)) // 2).view(np.int32),
        np.empty(WIDTH * nodes),
        Side(np.empty(nodes, np.uint32), np.empty(nodes)),
        Pool(rows, columns, np.empty(arcs)),
        aligned(picks),
        ranking,
        np.empty(10 * nodes, np.uint32),
        np.empty(8 * (nodes + WIDTH)),
        np.empty(4 * nodes, np.uint32),
        np.empty(3 * (nodes + WIDTH)),
    )


@inline
def lay_out(space: SimplexSpace, n: int, m: int) -> SimplexParts:
    """For `helper` callers only."""
    nodes = n + m
    parent, size, place, order = split(space.indices, 4, nodes)
    row, column, leader, part, linked, stack = split(space.indices[4 * nodes :], 6, nodes)
    flow, cost, slack, supply, weight, left = split(space.floats, 6, nodes)
    price, spare = split(space.floats[6 * nodes :], 2, nodes + WIDTH)
    return SimplexParts(
        Tree(n, parent, size, place, order, flow, cost, price, slack, supply, weight),
        Trail(part, linked, stack, spare, left),
        space.pool,
        Picks(space.picks, space.picks[WIDTH * n :]),
        Forest(spare, left, row, column, leader, part, linked, stack, space.ranking),
    )


@inline
def lay_out_matching(space: SimplexSpace, n: int) -> Matching:
    """It shares no memory with the tree. For `helper` callers only."""
    starts, stops = split(space.signatures.view(np.int64), 2, n)
    rest, paid, settled_at = split(space.other_floats, 3, n)
    column, row, source, settled = split(space.other_indices, 4, n)
    g, distance, queue = split(space.picks, 3, simd.padded(n + 1))
    lists = Network(starts, stops, space.pool.row, space.pool.cost)
    return Matching(
        lists, rest, paid, column, row, g, distance, queue, row[:0], source, settled, settled_at
    )


@inline
def lay_out_potentials(space: SimplexSpace) -> tuple[Floats, Floats]:
    """f and g, which pass from level to level. For `helper` callers only."""
    return split(space.other_floats, 2, space.sides.bins.size + WIDTH)


@inline
def lay_out_merged(space: SimplexSpace, level: int, at: int) -> CoarseSide:
    """From node `at` on. Its bins last through the next level. For `helper` callers only."""
    nodes = space.sides.bins.size
    even, odd, order, stops = split(space.other_indices, 4, nodes)
    mass = space.other_floats[2 * (nodes + WIDTH) :]
    return CoarseSide((odd if level & 1 else even)[at:], mass[at:], order, stops)
