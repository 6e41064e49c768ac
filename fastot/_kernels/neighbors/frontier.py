"""Best-first search: keep raising the least lower bound, until it can rise no further.

Each item climbs from cheap bounds to dear ones, and only while it has the least. One that is still
the least at the top is proposed for a solve. The kernel solves nothing, and resumes where it left.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, load
from fastot._kernels.base.types import Floats, Ints, Singles, signed
from fastot._kernels.model.block import Block
from fastot._kernels.model.ground import Ground, Side
from fastot._kernels.model.items import Items
from fastot._kernels.model.items import item as item_of
from fastot._kernels.neighbors import duals
from fastot._kernels.neighbors.duals import DualBuffers, Duals, Margin, new_buffers
from fastot._kernels.neighbors.pool import PotentialPool, add_entry, best_entry
from fastot._kernels.neighbors.table import CostTable, fetch, new_table, open_table
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, alone, claims, spread, stopped

# The levels: a bound from sketches, from two c-transforms, and from Sinkhorn's sweeps before those.
SKETCHED, RELAXED, REFINED = range(3)
_BLOCK_BYTES = 1 << 27
_POOL_ENTRIES = 1 << 20  # for each query
_POOL_RANGE = 1e3  # times a pair's potentials. A far bin's is cut to this, for the margin's sake.


class NeighborProblem(NamedTuple):
    """What stays the same for all queries."""

    ground: Ground  # scaled so that no cost is below -1. The table cuts those above 2.
    cancel: bool  # whether the cost is a metric on bins that both sides share
    queries: Items
    items: Items
    capacity: int  # rows of the table; every bin, if there is a pool
    margin: Margin
    usual: float  # the median cost


class Frontier(NamedTuple):
    """A row for each query of a block."""

    bounds: Singles  # (queries, buckets, items a bucket); +inf for an item that is dealt with
    levels: NDArray[np.uint8]
    seen: NDArray[np.uint16]  # how many of the pool's entries each bound has heard of
    potentials: Singles  # These three are the pools.
    offsets: Singles
    sizes: Ints


def new_frontier(most_queries: int, n_items: int, pooled_bins: int, k: int) -> Frontier:
    """The state of as many queries as fit a block, with pools for k neighbours over these bins."""
    groups = min(4 + k // 2, 32, _POOL_ENTRIES // (WIDTH * pooled_bins)) if pooled_bins else 0
    bucket = WIDTH * math.ceil(math.sqrt(n_items) / WIDTH)
    buckets = -(-n_items // bucket)
    bytes_a_query = 7 * buckets * bucket + 4 * groups * WIDTH * pooled_bins
    height = max(1, min(most_queries, _BLOCK_BYTES // bytes_a_query))
    return Frontier(
        np.empty((height, buckets, bucket), np.float32),
        np.empty((height, buckets * bucket), np.uint8),
        np.empty((height, buckets * bucket), np.uint16),
        np.zeros((height, groups, pooled_bins if groups else 0, WIDTH), np.float32),
        np.empty((height, groups * WIDTH), np.float32),
        np.empty(height, np.int64),
    )


class Proposals(NamedTuple):
    """One round. A query's t-th proposal must have a bound of at most ``limits[query, t]``."""

    problem: NeighborProblem
    state: Frontier
    first: int  # the number of the block's first query
    active: Ints  # the queries that go on, counted from it
    limits: Floats  # a row for each of those
    items: Ints  # likewise; the places left over are not written


class _OpenQuery(NamedTuple):
    """The query that a thread works on."""

    side: Side
    pool: PotentialPool
    table: CostTable
    block: Block  # which fills the table
    buffers: DualBuffers


@inline
def _least(bounds: Singles) -> float:
    least = simd.single(np.inf)
    for at in range(0, bounds.size, WIDTH):
        least = simd.minimum(load(bounds, at), least)
    return simd.least(least)


@inline
def _find(bounds: Singles, least: float) -> int:
    at = 0
    while simd.mask_less(least, load(bounds, at)) == 2**WIDTH - 1:
        at += WIDTH
    while bounds[at] > least:
        at += 1
    return at


@helper
def _pool_potential(team: Team, problem: NeighborProblem, query: _OpenQuery, pair: Duals) -> None:
    """Extend the pair's g to every bin, and add it to the pool."""
    buffers, margin = query.buffers, problem.margin
    term = duals.dual_term(pair.a, pair.f, margin)
    offset = term.value
    ceiling = _POOL_RANGE * (term.size + duals.dual_term(pair.b, pair.g, margin).size)
    bins, places = buffers.bins[: problem.capacity], buffers.places[: problem.capacity]
    g = buffers.g[: problem.capacity]
    for j in range(bins.size):
        bins[j] = j
    fetch(team, query.table, query.block, bins, places)
    duals.update_g(Duals(pair.costs, places, pair.a, pair.f, pair.b, g), problem.usual)
    for j in range(g.size):
        g[j] = min(g[j], ceiling)
    if problem.cancel:  # Under a metric, g is 1-Lipschitz, so -g serves on all of the query's bins.
        offset = -2 * margin.rounding * term.size
        for i in range(query.side.bins.size):
            own = g[query.side.bins[i]]
            offset -= query.side.mass[i] * (own + 2 * margin.rounding * abs(own))
    add_entry(query.pool, g, offset, margin)


@helper
def _tighten(
    team: Team, problem: NeighborProblem, query: _OpenQuery, item: Side, level: int
) -> float:
    """The bound of this `level` on one pair, starting from the pool's best potential for it."""
    pool, buffers, stride = query.pool, query.buffers, query.block.stride
    count = duals.load_masses(problem.cancel, query.side, item, buffers)
    if count == 0:
        return -np.inf
    bins, places, height = buffers.bins[:count], buffers.places[:count], simd.padded(count)
    a, f = buffers.a[:stride], buffers.f[:stride]
    pair = Duals(query.table.values, places, a, f, buffers.b[:height], buffers.g[:height])
    fetch(team, query.table, query.block, bins, places)
    _, leader = best_entry(pool, 0, item)
    for j in range(count):
        pair.g[j] = 0.0 if leader < 0 else pool.potentials[leader // WIDTH, bins[j], leader % WIDTH]
    duals.update_f(pair)
    gaps = duals.update_g(pair, problem.usual)
    if level == REFINED:
        duals.improve(pair, gaps, buffers)
    bound = duals.bound(pair, problem.margin)
    if level == REFINED and pool.size[0] < pool.offsets.size:
        _pool_potential(team, problem, query, pair)
    return bound


@helper
def _advance(
    team: Team, this: Proposals, turn: int, minima: Singles, table: CostTable, buffers: DualBuffers
) -> None:
    """One round of one query. The least bound is found through the minima of the buckets."""
    problem, state = this.problem, this.state
    row, limits, proposals = this.active[turn], this.limits[turn], this.items[turn]
    bounds, levels, seen = state.bounds[row], state.levels[row], state.seen[row]
    pool = PotentialPool(state.potentials[row], state.offsets[row], state.sizes[row : row + 1])
    side = item_of(problem.queries, this.first + row)
    block = open_table(team, table, problem.ground, side.bins)
    query = _OpenQuery(side, pool, table, block, buffers)
    for bucket in range(len(bounds)):
        minima[bucket] = _least(bounds[bucket])

    count = 0
    while count < limits.size and not stopped(team):
        least = _least(minima)
        if least > limits[count] or least == np.inf:
            break
        bucket = _find(minima, least)
        place = _find(bounds[bucket], least)
        i = bucket * bounds.shape[1] + place
        item = item_of(problem.items, i)
        if seen[i] < pool.size[0]:
            bound, _ = best_entry(pool, signed(seen[i]), item)
        elif levels[i] < REFINED:
            levels[i] += 1
            bound = _tighten(team, problem, query, item, signed(levels[i]))
        else:
            bound, proposals[count] = np.inf, i
            count += 1
        seen[i] = pool.size[0]
        if bound > least:
            bounds[bucket, place] = bound
            minima[bucket] = _least(bounds[bucket])


@allocating
def _propose_worker(team: Team, thread: int, this: Proposals, counter: Ints) -> None:
    problem, state = this.problem, this.state
    n, m = problem.queries.widest, min(problem.items.widest, problem.capacity)
    table = new_table(problem.ground, n, problem.capacity)
    buffers = new_buffers(n, m, state.potentials.shape[2])
    minima = np.full(simd.padded(state.bounds.shape[1]), np.inf, np.float32)
    for claimed in claims(team, counter, 1, this.active.size):
        _advance(alone(team), this, claimed.start, minima, table, buffers)


@kernel
def propose(team: Team, this: Proposals) -> None:
    """Write the next items to solve for each active query, in the order of their bounds."""
    spread(team, _propose_worker, (this, np.zeros(1, np.int64)))
