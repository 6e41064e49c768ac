"""Equal weights on equally many bins: a matching, by shortest augmenting paths.

See Jonker and Volgenant 1987, "A shortest augmenting path algorithm for dense and sparse linear
assignment problems". The simplex stalls on such problems, since half of its tree carries nothing.

Invariant: a matched row's column has the least C[i, j] - g[j] of its row. Each row has a short
list of likely columns, and a bound on all the others. The bound stays true because g only falls.
So a search reads a whole row only when it has gone as far as that bound.

The costs are a `Block`, or a `Network`, whose arcs are each row's whole list.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import methods, simd, vectors
from fastot._kernels.base.heap import Heap, pop, push
from fastot._kernels.base.intrinsics import scratch, select
from fastot._kernels.base.simd import WIDTH, Vector, load, store
from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._kernels.exact.simplex.tree import HEADROOM, Tree
from fastot._kernels.model.block import (
    Block,
    cost_at,
    least_reduced,
    read_one_row,
    read_strip,
    scattering_step,
    strip_count,
    strip_rows,
)
from fastot._kernels.model.network import Network, arc_cost
from fastot._runtime.compile import generic, helper, inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team, note_left, stopped

COPIES_ONLY = 100  # Up to so many rows, the tour is quicker for all but near copies.
_LISTED = 24
NONE = np.uint32(0xFFFFFFFF)
_SAMPLE = 16  # rows and columns, whose rank is measured
_SAMPLED = _SAMPLE * _SAMPLE
_HIGH_RANK = 3.0
BUDGET = 400  # steps of the searches, for each row
_BIDS = 32
_OPENING = 4  # the steps that reading a row counts for


class Matching(NamedTuple):
    lists: Network  # from each row to its likely columns
    rest: Floats  # for each row: at most C - g in the other columns
    paid: Floats  # for each row: the cost to its column
    column: Indices  # of each row, or NONE
    row: Indices  # of each column, or NONE
    g: Floats  # padded by a vector, like the next two
    # A search's state. On a block, the queue has the distance of each column that is not settled
    # yet. In a settled column's place, it has the distance at which that column's row must be read.
    distance: Floats  # -inf once settled
    queue: Floats
    queued: Indices  # On a network, the queue is a heap of these columns.
    source: Indices  # for each column: the row from which it was reached
    settled: Indices  # in order, and their distances
    settled_at: Floats


@inline
def takes_assignment(method: int, a: Floats, b: Floats) -> bool:
    is_wanted = a.size > 4 if method == methods.ANY else method == methods.ASSIGNMENT
    if a.size != b.size or not is_wanted:
        return False
    k = 1
    while k < a.size and a[k] == a[0] and b[k] == b[0]:
        k += 1
    return k == a.size


@helper
def _sample_rank(block: Block) -> float:
    """The effective rank of a few costs, less their rows' and columns' means.

    Between points it is about their dimension. If that is low, augmenting paths are long.
    """
    n, costs, gram = block.rows.size, scratch(_SAMPLED), scratch(_SAMPLE)
    for i in range(_SAMPLE):
        for j in range(_SAMPLE):
            row, column = i * n // _SAMPLE, (2 * j + 1) * n // (2 * _SAMPLE)
            costs[_SAMPLE * i + j] = cost_at(block, row, column)
    vectors.fill(gram, 0.0)
    for i in range(_SAMPLE):
        vectors.add_scaled(gram, 1 / _SAMPLE, costs[_SAMPLE * i :])
    scale = 1 / vectors.largest_magnitude(costs)
    for i in range(0, costs.size, _SAMPLE):
        vectors.add_scaled(costs[i : i + _SAMPLE], -1.0, gram)
        mean = vectors.total(costs[i : i + _SAMPLE]) / _SAMPLE
        for j in range(i, i + _SAMPLE, WIDTH):
            store(costs, j, (load(costs, j) - mean) * scale)
    squares = 0.0
    for i in range(0, costs.size, _SAMPLE):
        for k in range(0, costs.size, _SAMPLE):
            squares += vectors.dot(costs[i : i + _SAMPLE], costs[k : k + _SAMPLE]) ** 2
    return vectors.dot(costs, costs) ** 2 / squares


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
def _list_row(block: Block, x: Matching, i: int) -> float:
    """List about two columns for each lane from row i. Return its least C - g."""
    at = read_one_row(block, i)
    first, second = _lowest(block, at, x.g)
    bound, length = simd.total(second) / WIDTH, _LISTED + 1
    while length > _LISTED:  # At the least of the `second`, the list is sure to fit.
        length, x.rest[i] = 0, bound
        for j in range(0, block.stride, WIDTH):
            low = simd.mask_less(load(block.values, at + j) - load(x.g, j), bound)
            while low:
                k, to = j + simd.lowest_bit(low), unsigned(_LISTED * i + min(length, _LISTED - 1))
                x.lists.heads[to], x.lists.costs[to] = k, block.values[unsigned(at + k)]
                low, length = low & (low - 1), length + 1
        bound = simd.least(second)
    x.lists.stops[i] = _LISTED * i + length
    return simd.least(first)


@inline
def _keep_list(moves: Network, x: Matching, i: int) -> float:
    """A whole list never changes, and no row of a network has a column beyond it."""
    return np.inf


@inline
def _best_column(block: Block, at: int, g: Floats) -> tuple[float, int]:
    """The least C - g of the row at `at`, and where it is."""
    least = least_reduced(block, at, g)
    for j in range(0, block.stride, WIDTH):
        higher = simd.mask_less(least, load(block.values, at + j) - load(g, j))
        if higher != (1 << WIDTH) - 1:
            return least, j + simd.lowest_bit(~higher)
    return least, 0


@helper
def _match_greedily(team: Team, block: Block, x: Matching, tolerated: float) -> int:
    """Give each row its best column, if that is free, and return how many found it taken.

    Give up, with -1, if that happens more than `tolerated` times as often as by chance.
    """
    n, strips, refused, done = block.rows.size, strip_count(block.rows.size), 0, 0
    for k in range(n):
        x.row[k] = x.column[k] = NONE
        x.lists.starts[k] = x.lists.stops[k] = _LISTED * k
    vectors.fill(x.distance, np.inf)  # It gets each column's least reduced cost.
    strip, step = 0, scattering_step(strips)
    for _ in range(strips):
        at = read_strip(block, strip, 0)
        for i in strip_rows(block, strip):
            least, j = _best_column(block, at, x.g)
            x.rest[i] = least
            if x.row[j] == NONE and least < np.inf:
                x.row[j], x.column[i], x.paid[i] = i, j, block.values[at + j]
            else:
                refused += 1
            for j in range(0, block.stride if tolerated == np.inf else 0, WIDTH):
                reduced = load(block.values, at + j) - least
                store(x.distance, j, simd.minimum(reduced, load(x.distance, j)))
            at, done = at + block.stride, done + 1
        if stopped(team) or refused > min(4, n // 16) + tolerated * done * done / (2 * n):
            return -1
        strip = (strip + step) % strips
    return refused


@inline
def _entries(x: Matching, i: int) -> range:
    return range(x.lists.starts[unsigned(i)], x.lists.stops[unsigned(i)])


@inline
def _reduced(x: Matching, entry: int) -> float:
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


@inline
def _reprice(x: Matching, count: int, end: int) -> None:
    """Keep the invariant, after a search that settled so many columns on its way to `end`."""
    for column in x.settled[:count]:
        x.g[column] -= max(x.distance[end] - x.settled_at[column], 0.0)


@helper
def _search_block(block: Block, x: Matching, root: int) -> tuple[int, int]:
    """Dijkstra's search from a free row. Return the nearest free column or n, and the steps."""
    n = block.rows.size  # As a column, n stands for none, and holds the root's place in the queue.
    vectors.fill(x.distance, np.inf)
    vectors.fill(x.queue, np.inf)
    i, j, offset, end, count, steps = root, n, 0.0, n, 0, 0
    is_new, former = True, 0.0
    while True:
        if not is_new:  # The search has come to the row's bound. A fresh list may raise that.
            former, steps = x.rest[i], steps + _OPENING
            _list_row(block, x, i)
        if is_new or x.rest[i] > former:
            for k in _entries(x, i):
                end = _reach(x, i, signed(x.lists.heads[unsigned(k)]), _reduced(x, k) + offset, end)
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
    _reprice(x, count, end)
    return end, steps


@helper
def _search_network(moves: Network, x: Matching, root: int) -> tuple[int, int]:
    """The same with a heap for the queue, so that a short search is quick."""
    heap, i, offset, end, count, size = Heap(x.queue, x.queued), root, 0.0, x.row.size, 0, 0
    while i >= 0:
        for k in _entries(x, i):
            j, distance = x.lists.heads[unsigned(k)], _reduced(x, k) + offset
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
    _reprice(x, count, end)
    for touched in x.settled[:count], heap.nodes[:size]:
        for j in touched:
            x.distance[j] = np.inf
    return end, count


_cost = generic({Block: cost_at, Network: arc_cost})
_relist = generic({Block: _list_row, Network: _keep_list})
_search = generic({Block: _search_block, Network: _search_network})


@helper
def _bid(costs: Block | Network, x: Matching, i: int) -> None:
    """Let a free row take its best column, at a price that leaves it indifferent to the next.

    The row that it ousts does the same, for a few turns. This spares most rows a search.
    """
    for _ in range(_BIDS):
        if not len(_entries(x, i)):
            _relist(costs, x, i)
        first = second = x.rest[i]
        best = -1
        for k in _entries(x, i):
            reduced = _reduced(x, k)
            best, second = select(reduced < first, k, best), min(max(reduced, first), second)
            first = min(reduced, first)
        if best < 0 or not first < second < np.inf:
            return
        j = x.lists.heads[best]
        x.g[j] -= second - first
        ousted, x.row[j], x.column[i], x.paid[i] = x.row[j], i, j, x.lists.costs[best]
        if ousted == NONE:
            return
        i, x.column[ousted] = signed(ousted), NONE


@helper
def match_free_rows(team: Team, costs: Block | Network, x: Matching, budget: int) -> int:
    """By bids, and then by augmenting paths. Count those; or return -1 if a row stays free."""
    n, paths = x.row.size, 0
    for i in range(2 * n):
        if x.column[i % n] == NONE and not stopped(team):
            _bid(costs, x, i % n)
    for root in range(n):
        if x.column[root] != NONE:
            continue
        end, steps = _search(costs, x, root)
        budget, paths = budget - steps, paths + 1
        if end == n or budget < 0 or stopped(team):
            return -1
        while end != NONE:
            i = signed(x.source[end])
            x.row[end], x.paid[i] = i, _cost(costs, i, end)
            x.column[i], end = end, signed(x.column[i])
        note_left(team, 1 - root / n)
    return paths


@helper
def certify(costs: Block | Network, x: Matching, mass: Floats, f: Floats) -> float:
    """Write the rows' feasible potentials to f. Return the cost, or NaN if a gap remains."""
    cost = size = height = gap = 0.0
    for i in range(mass.size):
        j = x.column[i]
        least = own = x.paid[i] - x.g[j]
        if x.rest[i] < own:
            least = _relist(costs, x, i)
        for k in _entries(x, i):
            least = min(least, _reduced(x, k))
        f[i], cost, size = least, cost + mass[i] * x.paid[i], size + abs(x.paid[i])
        height, gap = height + abs(x.g[j]), gap + (own - least)
    return cost if height <= HEADROOM * size and gap <= 2.0**-48 * (size + height) else np.nan


@on_demand
def match(
    team: Team, block: Block, mass: Floats, x: Matching, tree: Tree, is_forced: bool
) -> tuple[float, int]:
    """Return the optimal cost and the augmentations, or NaN for a problem that suits the simplex.

    The plan and the prices are in `tree`, though they form no tree: each node's parent is its
    partner. A search that `is_forced` never gives up for being slow.
    """
    n = block.rows.size
    is_geometric = not (is_forced or (n > COPIES_ONLY and _sample_rank(block) > _HIGH_RANK))
    vectors.fill(x.g, 0.0)
    # In few dimensions, paths are short only between clouds that nearly coincide.
    refused = _match_greedily(
        team, block, x, (0.6 if n > COPIES_ONLY else 0.3) if is_geometric else np.inf
    )
    if not is_geometric and refused > 0.45 * n:  # Some columns are cheap for all rows.
        for j in range(0, block.stride, WIDTH):
            store(x.g, j, simd.where_less(load(x.distance, j), np.inf, load(x.distance, j), 0.0))
        refused = _match_greedily(team, block, x, 1e9)
    if refused < 0 or match_free_rows(team, block, x, 1 << 62 if is_forced else BUDGET * n) < 0:
        return np.nan, refused
    for k in range(n):
        tree.parent[k], tree.flow[k] = n + signed(x.column[k]), mass[k]
        tree.parent[n + k], tree.flow[n + k], tree.price[n + k] = x.row[k], 0.0, -x.g[k]
    return certify(block, x, mass, tree.price), refused
