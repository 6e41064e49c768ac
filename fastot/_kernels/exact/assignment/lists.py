"""Searches that read short lists of columns, where whole rows are slow to read.

Each row of a block has a list of likely columns, and a bound on all the others. The bound stays
true because g only falls. So a search reads a whole row only when it has gone as far as that bound.
The arcs of a `Network` are each row's whole list.
"""

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.heap import Heap, pop, push
from fastot._kernels.base.intrinsics import select
from fastot._kernels.base.simd import WIDTH, Vector, load
from fastot._kernels.base.types import Floats, signed, unsigned
from fastot._kernels.exact.assignment.matching import LISTED, NONE, Matching, reprice
from fastot._kernels.model.block import (
    Block,
    read_one_row,
)
from fastot._kernels.model.network import Network
from fastot._runtime.compile import generic, helper, inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team, stopped

_BIDS = 32
_OPENING = 4  # the steps that reading a row counts for


@inline
def _lowest(block: Block, at: int, g: Floats) -> tuple[Vector, Vector]:
    """The least and the second least C - g in each lane of the row at `at`."""
    first = second = simd.double(np.inf)
    for j in range(0, block.stride, WIDTH):
        reduced = load(block.values, at + j) - load(g, j)
        second = simd.minimum(simd.maximum(reduced, first), second)
        first = simd.minimum(reduced, first)
    return first, second


@helper
def list_row(block: Block, x: Matching, i: int) -> float:
    """List about two columns for each lane from row i. Return its least C - g."""
    at = read_one_row(block, i)
    first, second = _lowest(block, at, x.g)
    bound, length = simd.total(second) / WIDTH, LISTED + 1
    while length > LISTED:  # At the least of the `second`, the list is sure to fit.
        length, x.rest[i] = 0, bound
        for j in range(0, block.stride, WIDTH):
            low = simd.mask_less(load(block.values, at + j) - load(x.g, j), bound)
            while low:
                k, to = j + simd.lowest_bit(low), unsigned(LISTED * i + min(length, LISTED - 1))
                x.lists.heads[to], x.lists.costs[to] = k, block.values[unsigned(at + k)]
                low, length = low & (low - 1), length + 1
        bound = simd.least(second)
    x.lists.stops[i] = LISTED * i + length
    return simd.least(first)


@inline
def keep_list(moves: Network, x: Matching, i: int) -> float:
    """A whole list never changes, and no row of a network has a column beyond it."""
    return np.inf


relist = generic({Block: list_row, Network: keep_list})


@inline
def entries(x: Matching, i: int) -> range:
    return range(x.lists.starts[unsigned(i)], x.lists.stops[unsigned(i)])


@inline
def listed_cost(x: Matching, entry: int) -> float:
    return x.lists.costs[unsigned(entry)] - x.g[x.lists.heads[unsigned(entry)]]


@inline
def _reach(x: Matching, i: int, j: int, distance: float, end: int) -> int:
    """Offer column j a way from row i. Return the nearest free column, which was `end`."""
    at, known = unsigned(j), x.distance[unsigned(j)]  # Selections, since no branch is predictable.
    is_nearer = distance < known
    x.distance[at], x.source[at] = min(distance, known), select(is_nearer, i, signed(x.source[at]))
    x.queue[at] = select(is_nearer, distance, x.queue[at])
    return j if (x.row[at] == NONE) & (distance <= x.distance[unsigned(end)]) & is_nearer else end


@helper
def _reach_all(block: Block, x: Matching, i: int, offset: float, end: int) -> int:
    """`_reach` every column of row i that could lie on a shorter path."""
    at = read_one_row(block, i)
    for j in range(0, block.stride, WIDTH):
        distances = (load(block.values, at + j) - load(x.g, j)) + offset
        nearer = simd.mask_less(distances, simd.minimum(load(x.distance, j), x.distance[end]))
        while nearer:
            k, nearer = j + simd.lowest_bit(nearer), nearer & (nearer - 1)
            end = _reach(x, i, k, (block.values[unsigned(at + k)] - x.g[unsigned(k)]) + offset, end)
    return end


@inline
def _nearest(queue: Floats) -> tuple[float, int]:
    d0 = d1 = d2 = d3 = simd.double(np.inf)  # Four minima in turn hide the wait for each.
    for j in range(0, queue.size, WIDTH):
        d0, d1, d2, d3 = d1, d2, d3, simd.minimum(load(queue, j), d0)
    least, j = simd.least(simd.minimum(simd.minimum(d0, d1), simd.minimum(d2, d3))), 0
    while simd.mask_less(least, load(queue, j)) == (1 << WIDTH) - 1:
        j += WIDTH
    return least, j + simd.lowest_bit(~simd.mask_less(least, load(queue, j)))


@on_demand
def search_lists(block: Block, x: Matching, root: int) -> tuple[int, int]:
    """`search_whole`, for a block that is not stored."""
    n = block.rows.size  # As a column, n stands for none, and holds the root's place in the queue.
    vectors.fill(x.distance, np.inf)
    vectors.fill(x.queue, np.inf)
    i, j, offset, end, count, steps = root, n, 0.0, n, 0, 0
    is_new, former = True, 0.0
    while True:
        if not is_new:  # The search has come to the row's bound. A fresh list may raise that.
            former, steps = x.rest[i], steps + _OPENING
            list_row(block, x, i)
        if is_new or x.rest[i] > former:
            for k in entries(x, i):
                end = _reach(
                    x, i, signed(x.lists.heads[unsigned(k)]), listed_cost(x, k) + offset, end
                )
            x.queue[j], steps = x.rest[i] + offset, steps + 1
        else:
            x.queue[j], end = np.inf, _reach_all(block, x, i, offset, end)
        least, j = _nearest(x.queue)
        if x.distance[end] <= least:
            break
        is_new = j < n and x.distance[j] > -np.inf
        if is_new:
            x.settled[count], x.settled_at[j], x.distance[j] = j, least, -np.inf
            count += 1
        i = signed(x.row[j]) if j < n else root
        offset = x.settled_at[j] - (x.paid[i] - x.g[j]) if j < n else 0.0
    reprice(x, count, end)
    return end, steps


@helper
def search_network(moves: Network, x: Matching, root: int) -> tuple[int, int]:
    """The same with a heap for the queue, so that a short search is quick."""
    heap, i, offset, end, count, size = Heap(x.queue, x.queued), root, 0.0, x.row.size, 0, 0
    while i >= 0:
        for k in entries(x, i):
            j, distance = x.lists.heads[unsigned(k)], listed_cost(x, k) + offset
            if distance < min(x.distance[j], x.distance[unsigned(end)]):
                x.distance[j], x.source[j] = distance, i
                size = push(heap, size, distance, signed(j))
                end = signed(j) if x.row[j] == NONE else end
        i = -1
        while i < 0 and size and heap.keys[0] < x.distance[end]:
            least, column, size = pop(heap, size)
            if least == x.distance[column]:
                x.settled[count], x.settled_at[column], x.distance[column] = column, least, -np.inf
                i, count = signed(x.row[column]), count + 1
                offset = least - (x.paid[i] - x.g[column])
    reprice(x, count, end)
    for touched in x.settled[:count], heap.nodes[:size]:
        for j in touched:
            x.distance[j] = np.inf
    return end, count


@inline
def bid(costs: Block | Network, x: Matching, i: int, premium: float) -> int:
    """Let a free row take its best column, and pay a `premium` beyond what leaves it indifferent.

    Return the row that it ousts, or NONE.
    """
    if not len(entries(x, i)):
        relist(costs, x, i)
    first = second = x.rest[i]
    best = -1
    for k in entries(x, i):
        reduced = listed_cost(x, k)
        best, second = select(reduced < first, k, best), min(max(reduced, first), second)
        first = min(reduced, first)
    rise = premium + (second - first if second < np.inf else 0.0)
    if best < 0 or not rise > 0:
        return signed(NONE)
    j = x.lists.heads[best]
    x.g[j] -= rise
    ousted, x.row[j], x.column[i], x.paid[i] = signed(x.row[j]), i, j, x.lists.costs[best]
    if ousted != NONE:
        x.column[ousted] = NONE
    return ousted


@helper
def bid_for_columns(team: Team, costs: Block | Network, x: Matching) -> None:
    """Let each free row `bid` at no premium, and those that it ousts. This spares most a search."""
    for k in range(2 * x.row.size):
        i, turns = k % x.row.size, _BIDS * (not stopped(team))
        while turns and i != NONE and x.column[i] == NONE:
            i, turns = bid(costs, x, i, 0.0), turns - 1
