"""Pivots from few bins to many, at a price that depends on the few alone.

The tree is then a few stars, and a subtree holds a fair share of all nodes. But each of the many
hangs from one of the few, the *hubs*, so its price follows from its parent's. For a round of
pivots, only the parents and the hubs' prices are kept, and the preorder is rebuilt afterwards.

Only the few of the many that lie near a border between two stars are in doubt. So the pool is
sorted into nested bands around the borders, and the narrowest is solved first.
"""

import numpy as np

from fastot._kernels.base import methods
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._kernels.exact.simplex.pool import TRUSTED, Pool, reduced_cost
from fastot._kernels.exact.simplex.runs import paths_to_apex
from fastot._kernels.exact.simplex.tree import (
    Trail,
    Tree,
    count_sizes,
    push_round,
    recompute_prices,
)
from fastot._runtime.compile import helper, inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team, stopped

_FEWEST_ARCS = 64
_MOST_BANDS = 32
_LONGEST_SPELL = 1 << 22  # pivots, whose rounding stays well below TRUSTED
_SHRINKAGE = 1024.0  # of the prices, which is worth another round
_STAR_RATIO = 16  # From this ratio of the two sides on, the tree is a few stars.


@inline
def has_stars(n: int, m: int) -> bool:
    return max(n, m) >= 128 + _STAR_RATIO * min(n, m)


@inline
def takes_stars(method: int, n: int, m: int) -> bool:
    """These pivots are correct at any shape."""
    return has_stars(n, m) if method == methods.ANY else method == methods.STARS


@inline
def _hubs(tree: Tree) -> range:
    n, nodes = tree.n_rows, tree.order.size
    return range(n) if 2 * n < nodes else range(n, nodes)


@inline
def _reduced_cost(
    tree: Tree, row: np.uint32, column: np.uint32, cost: float, ceiling: float
) -> float:
    """The root is its own parent at no cost, so it needs no case of its own."""
    if 2 * tree.n_rows < tree.order.size:
        own, above = min(tree.cost[column], ceiling), tree.price[tree.parent[column]]
        return (cost - own) + (above - tree.price[row])
    own, above = min(tree.cost[row], ceiling), tree.price[tree.parent[row]]
    return (cost - own) + (tree.price[column] - above)


@inline
def _shift_hubs(
    tree: Tree, top: np.uint32, shift: float, marks: Indices, path: Indices, stamp: int
) -> None:
    """Shift the prices of the hubs under `top`. A mark is `stamp` outside, and one more inside."""
    marks[tree.order[0]], marks[top] = stamp, stamp + 1
    for hub in _hubs(tree):
        node, length = np.uint32(hub), 0
        while marks[node] < stamp:
            path[unsigned(length)], node, length = node, tree.parent[node], length + 1
        for k in range(length):
            marks[path[unsigned(k)]] = marks[node]
        tree.price[unsigned(hub)] += shift if marks[node] > stamp else 0.0


@inline
def _pivot(tree: Tree, trail: Trail, pool: Pool, arc: int, reduced: float, stamp: int) -> None:
    row, column, cost = pool.row[arc], pool.column[arc], pool.cost[arc]
    rise, fall = paths_to_apex(tree, trail, row, column, stamp)
    flow, on_column_path, cut = push_round(tree, trail.from_row[:rise], trail.from_column[:fall])
    if on_column_path:
        stem, spare, parent, shift = trail.from_column[: cut + 1], trail.from_row, row, -reduced
    else:
        stem, spare, parent, shift = trail.from_row[: cut + 1], trail.from_column, column, reduced
    _shift_hubs(tree, stem[cut], shift, trail.moved, spare, stamp + 2)
    top, above = stem[cut], tree.parent[stem[cut]]
    pool.row[arc], pool.column[arc] = min(top, above), max(top, above)  # The arcs swap places.
    pool.cost[arc] = tree.cost[top]
    for node in stem:  # Each arc of the stem turns round, and passes to the next node.
        tree.parent[node], parent = parent, node
        tree.flow[node], flow = flow, tree.flow[node]
        tree.cost[node], cost = cost, tree.cost[node]


@helper
def _rebuild_preorder(tree: Tree, trail: Trail) -> None:
    """Derive the order, the places and the sizes from the parents."""
    root, child, sibling, stack = tree.order[0], trail.from_row, trail.from_column, trail.moved
    for node in range(tree.order.size):
        child[node] = root  # which is nobody's child, and so ends a list
    for node in range(tree.order.size):
        if node != root:
            sibling[node], child[tree.parent[node]] = child[tree.parent[node]], node
    stack[0], height = root, 1
    for place in range(tree.order.size):
        height -= 1
        owner = stack[height]
        tree.order[place], tree.place[owner], below = owner, place, child[owner]
        while below != root:
            stack[height], height, below = below, height + 1, sibling[below]
    count_sizes(tree)


@inline
def _next_trusted(
    tree: Tree, pool: Pool, count: int, ceiling: float, start: int, batch: int, noise: float
) -> tuple[int, int]:
    """The best clearly negative arc of the first batch that has one, or -1; and where to go on."""
    searched, least, best = 0, -TRUSTED * noise, -1
    while best < 0 and searched < count:
        stop = min(start + batch, count)
        for arc in range(start, stop):
            at = unsigned(arc)
            reduced = _reduced_cost(tree, pool.row[at], pool.column[at], pool.cost[at], ceiling)
            if reduced < least and reduced < -TRUSTED * abs(pool.cost[at]):
                least, best = reduced, arc
        searched += stop - start
        start = stop if stop < count else 0
    return best, start


@inline
def _swap(pool: Pool, arc: int, other: int) -> None:
    pool.row[arc], pool.row[other] = pool.row[other], pool.row[arc]
    pool.column[arc], pool.column[other] = pool.column[other], pool.column[arc]
    pool.cost[arc], pool.cost[other] = pool.cost[other], pool.cost[arc]


@helper
def _sort_into_bands(tree: Tree, pool: Pool, count: int, ends: Floats) -> int:
    """Move arcs with low reduced costs to the front. Return how many bands have their `ends`."""
    bands, below = 0, np.inf
    while True:
        ends[bands], bands, kept, mean = count, bands + 1, 0, 0.0
        if count < _FEWEST_ARCS or bands == _MOST_BANDS:
            return bands
        for arc in range(count):
            row, column = pool.row[arc], pool.column[arc]
            reduced = reduced_cost(pool, tree.price, arc)
            if reduced < below and tree.parent[row] != column and tree.parent[column] != row:
                _swap(pool, arc, kept)
                kept, mean = kept + 1, mean + max(reduced, 0.0)
        if bands > 1 and kept > 0.9 * count:
            return bands
        count, below = kept, 0.5 * mean / max(kept, 1)


@helper
def _shuffle(pool: Pool, count: int, seed: int) -> None:
    """Mix the first `count` arcs, by Park and Miller's generator."""
    for arc in range(1, count):
        seed = seed * 48271 % 2147483647
        _swap(pool, arc, seed * (arc + 1) >> 31)


@helper
def _noise(tree: Tree) -> float:
    """The size of the hubs' prices, just after they were recomputed."""
    noise = 0.0
    for hub in _hubs(tree):
        noise = max(noise, abs(tree.price[hub]), tree.slack[hub] * 2.0**30)
    return noise


@helper
def _pivot_round(
    team: Team, tree: Tree, trail: Trail, pool: Pool, ends: Floats, ceiling: float, noise: float
) -> tuple[int, float]:
    """Solve each band. Return the pivots, and `noise` raised to the largest shift of a price."""
    for node in range(tree.order.size):
        trail.moved[node] = 0  # the stamps
    band, batch = ends.size - 1, 16 + len(_hubs(tree))
    pivots = shuffled = start = 0
    while band >= 0 and pivots < _LONGEST_SPELL and not stopped(team):
        arc, start = _next_trusted(tree, pool, signed(ends[band]), ceiling, start, batch, noise)
        if arc < 0:
            band -= 1
            continue
        reduced = _reduced_cost(tree, pool.row[arc], pool.column[arc], pool.cost[arc], ceiling)
        _pivot(tree, trail, pool, arc, reduced, 4 * pivots + 1)
        pivots, noise = pivots + 1, max(noise, -reduced)
        # Each pivot leaves its arc's place to the last one's. That sorts the band, after which the
        # border creeps along it bin by bin, as in a bubble sort.
        if 4 * (pivots - shuffled) > ends[band]:
            _shuffle(pool, signed(ends[band]), pivots)
            shuffled = pivots
    if pivots:
        _rebuild_preorder(tree, trail)
    return pivots, noise


@on_demand
def pivot_on_stars(
    team: Team, tree: Tree, trail: Trail, pool: Pool, count: int, ceiling: float
) -> int:
    """Pivot while an arc of the pool is clearly negative. `pivot_on_pool` must settle the rest.

    The prices on entry need not be the tree's: they only say which arcs are likely.
    """
    ends, pivots, former = scratch(_MOST_BANDS), 0, np.inf
    bands = _sort_into_bands(tree, pool, count, ends)
    while True:
        recompute_prices(tree, ceiling, trail.spare)
        noise = _noise(tree)
        # If the prices have shrunk, the rounding of the former ones may have hidden many arcs.
        if not _SHRINKAGE * noise < former:
            return pivots
        steps, former = _pivot_round(team, tree, trail, pool, ends[:bands], ceiling, noise)
        pivots += steps
        if not steps or stopped(team):
            return pivots
