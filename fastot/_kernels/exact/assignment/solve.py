"""From the costs to a certified matching, or else to the verdict that the simplex should go on."""

import numpy as np

from fastot._kernels.base import methods, simd, vectors
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Records, signed
from fastot._kernels.exact.assignment.lists import (
    bid_for_columns,
    entries,
    keep_list,
    list_row,
    listed_cost,
    search_lists,
    search_network,
)
from fastot._kernels.exact.assignment.matching import NONE, Matching, match_greedily, search_whole
from fastot._kernels.exact.simplex.tree import HEADROOM
from fastot._kernels.exact.simplex.workspace import SimplexSpace, lay_out, lay_out_matching
from fastot._kernels.exact.tour.space import fits_tour, rough_potentials
from fastot._kernels.model.block import (
    NO_RESERVOIRS,
    Block,
    cost_at,
    fill_block,
    least_reduced,
    read_strip,
    strip_rows,
)
from fastot._kernels.model.ground import MATRIX
from fastot._kernels.model.network import Network, arc_cost
from fastot._runtime.compile import generic, inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team, note_left, stopped

BUDGET = 400  # steps of the searches, for each row
# The same where the tour is next: from g = 0, and from prices.
_SMALL_BUDGET, _PRICED_BUDGET = 60, 16
_NEAR_COPY = 0.6  # the most conflicts between rows for their best columns, beside those by chance
_PRICED_ROWS = 900  # Beyond these, rough prices pay only at a low rank. See "assignment-*-size".
_SAMPLE = 16  # rows and columns, whose rank is measured
_SAMPLED = _SAMPLE * _SAMPLE
_HIGH_RANK, _FULL_RANK = 3.0, 6.0  # The second is that of random costs, at the least.


@inline
def takes_assignment(method: int, a: Floats, b: Floats) -> bool:
    if a.size != b.size or method not in (methods.ANY, methods.ASSIGNMENT):
        return False
    k = 1
    while k < a.size and a[k] == a[0] and b[k] == b[0]:
        k += 1
    return k == a.size


@on_demand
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
def _search_in(block: Block, x: Matching, root: int) -> tuple[int, int]:
    return search_whole(block, x, root) if block.whole else search_lists(block, x, root)


@inline
def _least_in_block(block: Block, x: Matching, i: int) -> float:
    return least_reduced(block, i * block.stride, x.g) if block.whole else list_row(block, x, i)


_cost = generic({Block: cost_at, Network: arc_cost})
_search_from = generic({Block: _search_in, Network: search_network})
_least_beyond_list = generic({Block: _least_in_block, Network: keep_list})


@inline
def match_free_rows(team: Team, costs: Block | Network, x: Matching, budget: int) -> int:
    """By augmenting paths. Count those; or return -1 if a row stays free.

    The searches may take `budget` steps for each row. They grow longer as they go, so those that
    are well ahead of that pace end early.
    """
    n, paths, spent = x.row.size, 0, 0
    for root in range(n):
        if x.column[root] != NONE:
            continue
        end, steps = _search_from(costs, x, root)
        spent, paths = spent + steps, paths + 1
        if end == n or spent > budget * (root + n // 8 + 4) or stopped(team):
            return -1
        while end != NONE:
            i = signed(x.source[end])
            x.row[end], x.paid[i] = i, _cost(costs, i, end)
            x.column[i], end = end, signed(x.column[i])
        note_left(team, 1 - root / n)
    return paths


@inline
def certify(costs: Block | Network, x: Matching, mass: Floats, f: Floats) -> float:
    """Write the rows' feasible potentials to f. Return the cost, or NaN if a gap remains."""
    cost = size = height = gap = 0.0
    for i in range(mass.size):
        j = x.column[i]
        least = own = x.paid[i] - x.g[j]
        if x.rest[i] < own:
            least = _least_beyond_list(costs, x, i)
        for k in entries(x, i):
            least = min(least, listed_cost(x, k))
        f[i], cost, size = least, cost + mass[i] * x.paid[i], size + abs(x.paid[i])
        height, gap = height + abs(x.g[j]), gap + (own - least)
    return cost if height <= HEADROOM * size and gap <= 2.0**-48 * (size + height) else np.nan


@inline
def _start_by_columns(team: Team, block: Block, x: Matching) -> int:
    """`match_greedily`, and once more if some columns prove cheap for all rows."""
    refused = match_greedily(team, block, x, np.inf)
    if refused <= 0.45 * block.rows.size:
        return refused
    for j in range(0, block.stride, WIDTH):
        store(x.g, j, simd.where_less(load(x.distance, j), np.inf, load(x.distance, j), 0.0))
    return match_greedily(team, block, x, 1e9)


@inline
def _are_drowned(x: Matching) -> bool:
    """Whether the prices tower over the matched costs, as beside fill values. `certify` refuses."""
    height = size = 0.0
    for i in range(x.column.size):
        if x.column[i] != NONE:
            height, size = height + abs(x.g[x.column[i]]), size + abs(x.paid[i])
    return height > HEADROOM * size


@inline
def _has_ties(block: Block, g: Floats) -> bool:
    """Whether the first rows all have several least costs. Paths would wander among such ties."""
    at = read_strip(block, 0, 0)
    for _ in strip_rows(block, 0):
        least, count = least_reduced(block, at, g), 0
        for cost in block.values[at : at + block.stride]:
            count += cost == least
        if count < 2:
            return False
        at += block.stride
    return True


@inline
def _start_from_zero(team: Team, block: Block, x: Matching, insists: bool, can_price: bool) -> int:
    """Match greedily at g = 0, and count the free rows. Return -1 if their paths would be long.

    They are short between near copies, and if the costs have a high rank. Where rough prices can
    be had, only an array of random costs does better without them.
    """
    least = _HIGH_RANK if not can_price else _FULL_RANK if block.ground.kind == MATRIX else np.inf
    if insists or (block.rows.size > _PRICED_ROWS and _sample_rank(block) > least):
        free = _start_by_columns(team, block, x)
    else:
        free = match_greedily(team, block, x, _NEAR_COPY)
    if free > 0 and not block.whole:
        bid_for_columns(team, block, x)
    return free


@on_demand
def match(
    team: Team, block: Block, mass: Floats, space: SimplexSpace, earlier: Records, is_forced: bool
) -> tuple[float, int]:
    """Return the optimal cost and the augmentations, or NaN for a problem that suits the simplex.

    The prices start as those of the `earlier` TREE_NODE records, or else at 0, or else as rough
    ones. The plan and the prices go to the space's tree, though they form no tree: each node's
    parent is its partner. A search that `is_forced` never gives up for being slow.
    """
    n, is_small = mass.size, fits_tour(mass.size, mass.size)
    x, tree, budget = lay_out_matching(space, n), lay_out(space, n, n).tree, BUDGET
    if n <= 256 or (block.ground.kind != MATRIX and n <= _PRICED_ROWS):  # Else lists read less.
        block = fill_block(team, block, NO_RESERVOIRS)
    vectors.fill(x.g, 0.0)
    can_price = is_small and not _has_ties(block, x.g)
    insists = is_forced and not can_price
    free = -1 if earlier.size else _start_from_zero(team, block, x, insists, can_price)
    if is_small:
        budget = _SMALL_BUDGET if free >= 0 else _PRICED_BUDGET
    if can_price and free < 0:
        block = block if block.whole else fill_block(team, block, NO_RESERVOIRS)
        for j in range(n if earlier.size else 0):
            x.g[j] = earlier[n + j].potential
        if not earlier.size:
            rough_potentials(block, mass, space.whole, x.g)
        free = match_greedily(team, block, x, 1e9)
        free = -1 if _are_drowned(x) else free
    paths = -1 if free < 0 else match_free_rows(team, block, x, 1 << 30 if is_forced else budget)
    if paths < 0:
        return np.nan, 0
    for k in range(n):
        tree.parent[k], tree.flow[k] = n + signed(x.column[k]), mass[k]
        tree.parent[n + k], tree.flow[n + k], tree.price[n + k] = x.row[k], 0.0, -x.g[k]
    return certify(block, x, mass, tree.price), free
