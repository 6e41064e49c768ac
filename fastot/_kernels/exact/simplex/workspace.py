"""The simplex's memory: allocated once for the largest problem, and laid out anew for each."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.pieces import borrowed, cut, split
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
    memory: Floats  # which the others borrow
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
    """Room for problems of at most n by m non-empty bins. Tiny solves notice each allocation."""
    many = min(n, MOST_NODES)  # A tall problem is solved as its transpose, of at most few by many.
    few, nodes = min(m, many), n + m
    block_entries = max(block_size(ground, n, m, 1), block_size(ground, few, many, 1))
    words = max(tour_words(n, m), tour_words(few, many))
    most_picks = max(pick_count(n, m), pick_count(few, many))
    arcs, wide = 3 * most_picks, nodes + WIDTH
    vectors = simd.padded(block_entries), simd.padded(words // 2), simd.padded(most_picks)
    n_floats = vectors[0] + vectors[1] + vectors[2] + (WIDTH + 1) * nodes + arcs + 11 * wide
    memory = aligned(n_floats + (3 * arcs + 15 * nodes + 1) // 2)

    block, rest = cut(borrowed(memory), vectors[0])
    whole, rest = cut(rest, vectors[1])
    picks, rest = cut(rest, vectors[2])
    signatures, rest = cut(rest, WIDTH * nodes)
    masses, rest = cut(rest, nodes)
    costs, rest = cut(rest, arcs)
    floats, rest = cut(rest, 8 * wide)
    other_floats, rest = cut(rest, 3 * wide)
    bins, integers = cut(rest.view(np.uint32), nodes)
    indices, integers = cut(integers, 10 * nodes)
    other_indices, integers = cut(integers, 4 * nodes)
    rows, columns, ranking = split(integers, 3, arcs)
    return SimplexSpace(
        memory, block, whole.view(np.int32), signatures, Side(bins, masses),
        Pool(rows, columns, costs), picks, ranking, indices, floats, other_indices, other_floats,
    )  # fmt: skip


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
