"""The Gibbs kernel K[i, j] = exp((base[j] + floor[i] - C[i, j]) / reg), in tiles.

`floor` makes the largest entry of each row 1. A tile is a strip by a vector, and only tiles that
matter are kept, side by side in their strip's slot: in float32 to steer, or in float64. A strip
that outgrows its slot is computed again whenever it is needed, so memory stays within a fixed
budget at any size.
"""

from typing import Any, NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.elementary import LOG2_E, exp2, exp2_single
from fastot._kernels.base.simd import WIDTH, Vector, load, store
from fastot._kernels.base.types import Floats, Indices, Ints, Singles, signed, unsigned
from fastot._kernels.base.vectors import aligned
from fastot._kernels.model.block import STRIP, Block, cost_at, read_strip, strip_count
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, share, spread, stopped

TILE = STRIP * WIDTH
FULL_DEPTH = 300.0  # Entries below exp(-300) are 0, which keeps denormals out of the sweep.
FULL_LEEWAY = 40.0  # how far the log of a scaling may then stray before K is built again
SINGLE_DEPTH = 35.0  # the same, in float32
STORED_ENTRIES = 120_000_000  # under 1 GB, for one solve
THREAD_ENTRIES = STORED_ENTRIES // 8  # for each thread, over many pairs
_GROUPS = 128
SAMPLES = 31  # for `swap_spread`
BUILT_REG, BUILT_DEPTH, BUILT_SINGLE = range(3)  # how the kernel was last built; 1 for float32

Four = tuple[float, float, float, float]  # one for each row of a strip
Tile = tuple[Vector, Vector, Vector, Vector]


class Gibbs(NamedTuple):
    tiles: Floats  # a slot for each strip, then two whole strips for each thread
    singles: Singles  # the same memory
    starts: Indices  # the first column of each tile
    counts: Ints  # the tiles that each strip needs; more than its slot holds if it is not stored
    base: Floats
    floor: Floats
    partial: Floats  # a row of column sums for each group
    partial_singles: Singles  # the same memory, and then v
    built: Floats  # at BUILT_REG, BUILT_DEPTH and BUILT_SINGLE
    budget: int  # tiles, in all slots together


@inline
def group_count(n: int, stride: int) -> int:
    """Strips form fixed groups whose sums are added in order, so threads change no result.

    A group is worth a thread, or is as long as a sum in float32 should be.
    """
    return max(1, min(n * max(stride, 256) >> 16, strip_count(n), _GROUPS))


@inline
def group_strips(block: Block, group: int) -> range:
    strips, groups = strip_count(block.rows.size), group_count(block.rows.size, block.stride)
    return range(strips * group // groups, strips * (group + 1) // groups)


def tile_entries(n: int, m: int, entries: int, n_threads: int) -> int:
    """The size of `Gibbs.tiles`, to store at most `entries` of a block of at most n by m."""
    strip = -(-m // WIDTH) * TILE
    return min(-(-n // STRIP) * strip, entries) + 2 * n_threads * strip


_tile_entries = inline(tile_entries)


@allocating
def thread_tiles(n: int, m: int) -> Floats:
    """`Gibbs.tiles` for one of many threads that each solve pairs of their own."""
    return aligned(_tile_entries(n, m, THREAD_ENTRIES, 1))


@allocating
def new_gibbs(n: int, m: int, n_threads: int, tiles: Floats) -> Gibbs:
    """A kernel for blocks of at most n by m, stored in `tiles`."""
    stride = simd.padded(m)
    partial = aligned(group_count(n, stride) * stride)
    return Gibbs(
        tiles,
        tiles.view(np.float32),
        np.empty(tiles.size // TILE, np.uint32),
        np.empty(strip_count(n), np.int64),
        aligned(stride),
        aligned(simd.padded(n)),
        partial,
        partial.view(np.float32),
        np.empty(3),
        (tiles.size - 2 * n_threads * STRIP * stride) // TILE,
    )


@inline
def slot_size(gibbs: Gibbs, block: Block) -> int:
    """The tiles that a strip can store."""
    return min(block.stride // WIDTH, gibbs.budget // strip_count(block.rows.size))


@inline
def thread_slot(gibbs: Gibbs, block: Block, thread: int, strip: int) -> int:
    """The first tile of one of the thread's own two slots, which take any strips in turn."""
    return gibbs.budget + (2 * thread + strip % 2) * (block.stride // WIDTH)


@inline
def reduced_tile(block: Block, at: int, j: int, h: Floats) -> Tile:
    """C - h in the four rows at `at`, from column j."""
    values, stride, shift = block.values, block.stride, load(h, j)
    return (
        load(values, at + j) - shift,
        load(values, at + stride + j) - shift,
        load(values, at + 2 * stride + j) - shift,
        load(values, at + 3 * stride + j) - shift,
    )


@inline
def row_minima(block: Block, at: int, h: Floats) -> Four:
    """The least C - h in each of the four rows at `at`, and at most 1e300."""
    f0 = f1 = f2 = f3 = simd.double(1e300)
    for j in range(0, block.stride, WIDTH):
        x0, x1, x2, x3 = reduced_tile(block, at, j, h)
        f0, f1 = simd.minimum(x0, f0), simd.minimum(x1, f1)
        f2, f3 = simd.minimum(x2, f2), simd.minimum(x3, f3)
    return simd.least(f0), simd.least(f1), simd.least(f2), simd.least(f3)


@helper
def compute_strip(gibbs: Gibbs, block: Block, strip: int, at: int, first: int, room: int) -> int:
    """Set the strip's `floor`, write up to `room` tiles from `first` on, and count them all."""
    rate, level = LOG2_E / gibbs.built[BUILT_REG], -LOG2_E * gibbs.built[BUILT_DEPTH]
    single = gibbs.built[BUILT_SINGLE] != 0
    f0, f1, f2, f3 = floors = row_minima(block, at, gibbs.base)
    count = 0
    for k in range(STRIP):
        gibbs.floor[STRIP * strip + k] = floors[k]
    for j in range(0, block.stride, WIDTH):
        x0, x1, x2, x3 = reduced_tile(block, at, j, gibbs.base)
        x = (f0 - x0) * rate, (f1 - x1) * rate, (f2 - x2) * rate, (f3 - x3) * rate
        if count < room:  # Written always and kept by counting: no branch to mispredict.
            gibbs.starts[unsigned(first + count)], to = j, TILE * (first + count)
            for k in range(STRIP):
                if single:
                    store(gibbs.singles, to + k * WIDTH, x[k])
                else:
                    store(gibbs.tiles, to + k * WIDTH, x[k])
        top = simd.maximum(simd.maximum(x[0], x[1]), simd.maximum(x[2], x[3]))
        count += simd.mask_less(level, top) != 0
    if count > room:
        return count
    written = range(TILE * first, TILE * (first + count), WIDTH)
    if single:
        for k in written:
            store(gibbs.singles, k, exp2_single(load(gibbs.singles, k), -LOG2_E * SINGLE_DEPTH))
    else:
        for k in written:
            store(gibbs.tiles, k, exp2(load(gibbs.tiles, k), -LOG2_E * FULL_DEPTH))
    return count


@inline
def strip_tiles(gibbs: Gibbs, block: Block, strip: int, thread: int, slot: int) -> range:
    """The strip's tiles, computed now into the thread's own slot if they are not stored."""
    first, count = strip * slot, gibbs.counts[strip]
    if count > slot:
        first, at = thread_slot(gibbs, block, thread, strip), read_strip(block, strip, thread)
        count = compute_strip(gibbs, block, strip, at, first, block.stride // WIDTH)
    return range(first, first + count)


@helper
def _build_worker(team: Team, thread: int, gibbs: Gibbs, block: Block) -> None:
    slot = slot_size(gibbs, block)
    for strip in share(team, thread, strip_count(block.rows.size)):
        gibbs.counts[strip] = 0
        if not stopped(team):
            at = read_strip(block, strip, thread)
            gibbs.counts[strip] = compute_strip(gibbs, block, strip, at, strip * slot, slot)


@helper
def build(gibbs: Gibbs, team: Team, block: Block, reg: float, depth: float, single: bool) -> None:
    """Compute K at `gibbs.base`, without the tiles that lie wholly below exp(-depth)."""
    gibbs.built[BUILT_REG], gibbs.built[BUILT_DEPTH] = reg, depth
    gibbs.built[BUILT_SINGLE] = single
    spread(team, _build_worker, (gibbs, block))


@helper
def _minima_worker(team: Team, thread: int, gibbs: Gibbs, block: Block) -> None:
    for group in share(team, thread, group_count(block.rows.size, block.stride)):
        least = gibbs.partial[group * block.stride :]
        for j in range(0, block.stride, WIDTH):
            store(least, j, np.inf)
        for strip in group_strips(block, group):
            if stopped(team):
                return
            at = read_strip(block, strip, thread)
            f0, f1, f2, f3 = row_minima(block, at, gibbs.base)
            for j in range(0, block.stride, WIDTH):
                x0, x1, x2, x3 = reduced_tile(block, at, j, gibbs.base)
                upper, lower = simd.minimum(x0 - f0, x1 - f1), simd.minimum(x2 - f2, x3 - f3)
                store(least, j, simd.minimum(simd.minimum(upper, lower), load(least, j)))


@helper
def column_minima(gibbs: Gibbs, team: Team, block: Block, g: Floats) -> None:
    """The least cost of each column, once each row's least is taken off. Clears `gibbs.base`."""
    for j in range(0, block.stride, WIDTH):
        store(gibbs.base, j, 0.0)
    spread(team, _minima_worker, (gibbs, block))
    for j in range(0, block.stride, WIDTH):
        least = simd.double(np.inf)
        for group in range(group_count(block.rows.size, block.stride)):
            least = simd.minimum(load(gibbs.partial, group * block.stride + j), least)
        store(g, j, least)


@inline
def own_strip_tiles(gibbs: Gibbs, block: Block, strip: int) -> range:
    """`strip_tiles`, for a single thread."""
    return strip_tiles(gibbs, block, strip, 0, slot_size(gibbs, block))


@inline
def row_tiles(gibbs: Gibbs, tiles: range, i: int) -> range:
    """Those of its strip's `tiles` that row i has entries in."""
    return tiles


@inline
def tile_row(gibbs: Gibbs, t: int, i: int) -> tuple[int, Vector]:
    """The first column of tile t, and its entries in row i."""
    return signed(gibbs.starts[unsigned(t)]), load(gibbs.tiles, TILE * t + i % STRIP * WIDTH)


@inline
def block_cost(kernel: Any, block: Block, i: int, j: int) -> float:
    return cost_at(block, i, j)


@helper
def swap_spread(kernel: Any, block: Block, samples: Floats) -> float:
    """The median cost of swapping two rows' targets, which no shift of a row or column changes."""
    n, m, count = block.rows.size, block.columns.size, 0
    for k in range(1, SAMPLES + 1):  # Each factor over 1024 is near a square root's fraction.
        i, j = (k * 424 & 1023) * n >> 10, (k * 749 & 1023) * m >> 10
        p, q = (k * 241 & 1023) * n >> 10, (k * 661 & 1023) * m >> 10
        straight = cost_at(block, i, j) + cost_at(block, p, q)
        swap = abs(straight - cost_at(block, i, q) - cost_at(block, p, j))
        if 2.0**-40 * abs(straight) < swap < np.inf:
            at, count = count, count + 1
            while at > 0 and samples[at - 1] > swap:
                samples[at], at = samples[at - 1], at - 1
            samples[at] = swap
    return samples[count // 2] if count else 0.0
