"""Pricing: the simplex pivots on a pool of promising arcs, which scans of all arcs refill."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import bits_of
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._kernels.exact.simplex.tree import Trail, Tree, pivot, recompute_prices
from fastot._kernels.model.block import (
    Block,
    cost_at,
    read_strip,
    scattering_step,
    strip_count,
    strip_rows,
)
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, stopped

# A scan picks one arc from each row for each vector lane, and one from each column for each bank.
BANKS = 2
TRUSTED = 2.0**-30  # Updated prices are believed to this relative precision.
_PIVOTS_BETWEEN_CHECKS = 2048
_SCATTERED = 1 << 15  # nodes


class Pool(NamedTuple):
    """Arcs between nodes of the tree. How many are in use is passed beside the pool."""

    row: Indices
    column: Indices
    cost: Floats


class Picks(NamedTuple):
    """The least reduced costs that a scan found, each tagged with its position."""

    by_row: Floats  # (n, WIDTH), flat
    by_column: Floats  # (BANKS, stride), flat


@inline
def tag_mask(block: Block) -> int:
    mask = WIDTH - 1
    while mask < max(block.rows.size, block.stride):
        mask = 2 * mask + 1
    return mask


@inline
def _salt(index: int, mask: int) -> int:
    """Scrambles the tags of a row or column, so that ties do not all fall on the same few bins."""
    # The factor is 2**32 over the golden ratio, as in Knuth's multiplicative hash.
    return (index * 2654435761 >> 8) & mask & -WIDTH


@inline
def _least_in_row(block: Block, at: int, own: float, price: Floats) -> float:
    n, least = block.rows.size, simd.double(np.inf)
    for j in range(0, block.stride, WIDTH):
        least = simd.minimum((load(block.values, at + j) - own) + load(price, n + j), least)
    return simd.least(least)


@inline
def _pick_in_row(block: Block, at: int, i: int, price: Floats, picks: Picks, mask: int) -> None:
    n, own, salt, bank = block.rows.size, price[i], _salt(i, mask), i % BANKS * block.stride
    best = simd.double(np.inf)
    for j in range(0, block.stride, WIDTH):
        reduced = (load(block.values, at + j) - own) + load(price, n + j)
        best = simd.minimum(simd.tagged(reduced, mask, j ^ salt), best)
        so_far = load(picks.by_column, bank + j)
        store(picks.by_column, bank + j, simd.minimum(simd.tagged(reduced, mask, i), so_far))
    store(picks.by_row, i * WIDTH, best)


@helper
def scan(team: Team, block: Block, price: Floats, picks: Picks, everywhere: bool) -> float:
    """Price every arc, and return the least reduced cost (or -inf, if `everywhere`).

    Pick the best few arcs of each row and column: `everywhere`, or in rows with a negative one.
    """
    mask, overall = tag_mask(block), np.inf
    for j in range(0, BANKS * block.stride, WIDTH):
        store(picks.by_column, j, np.inf)
    for strip in range(strip_count(block.rows.size)):
        if stopped(team):
            break
        at = read_strip(block, strip, 0)
        for i in strip_rows(block, strip):
            least = -np.inf if everywhere else _least_in_row(block, at, price[i], price)
            if least < 0:
                _pick_in_row(block, at, i, price, picks, mask)
            else:
                store(picks.by_row, i * WIDTH, np.inf)
            overall, at = min(least, overall), at + block.stride
    return overall


@inline
def _row_pick(picks: Picks, i: int, lane: int, mask: int) -> int:
    return (bits_of(picks.by_row[unsigned(i * WIDTH + lane)]) & mask ^ _salt(i, mask)) + lane


@inline
def _step(count: int) -> int:
    """Scattered arcs make each batch a fair sample, unless their prices outgrow the cache."""
    return 1 if count > _SCATTERED else scattering_step(count)


@inline
def measure(block: Block, pool: Pool, arcs: range) -> None:
    """Fill in the costs of these arcs."""
    n = block.rows.size
    for arc in arcs:
        pool.cost[arc] = cost_at(block, signed(pool.row[arc]), signed(pool.column[arc]) - n)


@helper
def add_picks(block: Block, picks: Picks, below: float, pool: Pool, count: int) -> int:
    """Append the picks with reduced costs under `below` to the pool, and return its new count."""
    n, m, mask = block.rows.size, block.columns.size, tag_mask(block)
    first = count
    i, step = 0, _step(n)
    for _ in range(n):
        lanes = WIDTH if simd.mask_less(load(picks.by_row, i * WIDTH), below) else 0
        for lane in range(lanes):  # Written always and kept by counting: no branch to mispredict.
            pool.row[count], pool.column[count] = i, n + _row_pick(picks, i, lane, mask)
            count += picks.by_row[i * WIDTH + lane] < below
        i = i + step - n if i + step >= n else i + step
    j, step = 0, _step(m)
    for _ in range(m):
        for bank in range(BANKS):
            pick = picks.by_column[bank * block.stride + j]
            i = bits_of(pick) & mask
            pool.row[count], pool.column[count] = i, n + j
            count += (pick < below) & (_row_pick(picks, i, j % WIDTH, mask) != j)
        j = j + step - m if j + step >= m else j + step
    measure(block, pool, range(first, count))
    return count


@inline
def reduced_cost(pool: Pool, price: Floats, arc: int) -> float:
    at = unsigned(arc)
    return (pool.cost[at] - price[pool.row[at]]) + price[pool.column[at]]


@helper
def thin(pool: Pool, count: int, price: Floats, keep: int) -> int:
    """Keep at most `keep` arcs, those with the least reduced costs, and return how many."""
    # Bisect for the threshold on the bits of a float, which are ordered like its value.
    low, high = -1, bits_of(np.inf)
    while high - low > 1 << 50:
        middle, kept = low + (high - low) // 2, 0
        for arc in range(count):
            kept += bits_of(reduced_cost(pool, price, arc)) <= middle
        low, high = (middle, high) if kept <= keep else (low, middle)
    kept = 0
    for arc in range(count):
        if bits_of(reduced_cost(pool, price, arc)) <= high and kept < keep:
            pool.row[kept], pool.column[kept] = pool.row[arc], pool.column[arc]
            pool.cost[kept] = pool.cost[arc]
            kept += 1
    return kept


@inline
def _next_trusted(
    pool: Pool, count: int, price: Floats, start: int, batch: int, noise: float
) -> tuple[int, int]:
    """The best arc of the first batch with a clearly negative one, or -1; and where to go on."""
    searched = 0
    while searched < count:
        stop = min(start + batch, count)
        least, best = 0.0, -1
        for arc in range(start, stop):
            reduced = reduced_cost(pool, price, arc)
            best = arc if reduced < least else best
            least = min(reduced, least)
        searched += stop - start
        start = stop if stop < count else 0
        if best >= 0:
            size = abs(price[pool.row[best]]) + abs(price[pool.column[best]]) + noise
            if least < -TRUSTED * size:
                return best, start
    return -1, start


@inline
def best_certain(tree: Tree, pool: Pool, count: int) -> int:
    """The best arc that is negative for certain under freshly recomputed prices, or -1."""
    least, best = 0.0, -1
    for arc in range(count):
        reduced = reduced_cost(pool, tree.price, arc)
        if reduced < min(least, -(tree.slack[pool.row[arc]] + tree.slack[pool.column[arc]])):
            least, best = reduced, arc
    return best


@helper
def pivot_on_pool(
    team: Team, tree: Tree, trail: Trail, pool: Pool, count: int, ceiling: float
) -> int:
    """Pivot until no arc of the pool improves the plan, and return the number of pivots.

    Every pivot is on a truly negative arc. The prices and their slack are fresh afterwards.
    """
    batch = max(16, int(np.sqrt(2 * count)))
    pivots = start = 0
    while not stopped(team):
        recompute_prices(tree, ceiling, trail.spare)
        arc = best_certain(tree, pool, count)
        if arc < 0:
            break
        noise = 0.0  # the largest shift since the prices were recomputed
        for _ in range(_PIVOTS_BETWEEN_CHECKS):
            row, column, cost = pool.row[arc], pool.column[arc], pool.cost[arc]
            reduced = (min(cost, ceiling) - tree.price[row]) + tree.price[column]
            pivot(tree, trail, row, column, cost, reduced)
            pivots += 1
            noise = max(noise, -reduced, tree.slack[row] * 2.0**30, tree.slack[column] * 2.0**30)
            arc, start = _next_trusted(pool, count, tree.price, start, batch, noise)
            if arc < 0:
                break
    return pivots
