"""The Gibbs kernel K[i, j] = exp((base[j] + floor[i] - C[i, j]) / reg), in tiles.

`floor` makes the largest entry of each row 1. A tile is a strip by a vector, and only tiles that
matter are kept: in float32 to steer, or in float64. If they outgrow their budget, none is stored,
and `stream` computes the kernel in each pass.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import LOG2_E, exp2, exp2_single
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.simd import WIDTH, Vector, load, store
from fastot._kernels.base.types import Floats, Indices, Ints, Records, Singles, signed, unsigned
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.gibbs.pieces import BAND, STATE_SIZE, stream_size
from fastot._kernels.model.block import STRIP, Block, cost_at, read_strip, strip_count
from fastot._kernels.model.ground import Ground
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, claim, share, spread, stopped

TILE = STRIP * WIDTH
FULL_DEPTH = 300.0  # Entries below exp(-300) are 0, which keeps denormals out of the sweep.
FULL_LEEWAY = 40.0  # how far the log of a scaling may then stray before K is built again
SINGLE_DEPTH = 35.0  # the same, in float32
# The budget of tiles, in float64. A solve to a tolerance streams a larger kernel about as quickly.
KERNEL_ENTRIES, _ENTRIES_A_BIN = 1 << 24, 256
_GROUPS = 128
_SAMPLES = 31  # for `swap_spread`
_SINGLE_ROWS = 1 << 16  # Longer columns sum too roughly in float32.
_PROBES = 32  # strips, which tell whether all would fit
# How a kernel was last built. `next_tile` is the first that no strip has taken.
BUILT = np.dtype(
    [("reg", "f8"), ("depth", "f8"), ("next_tile", "i8"), ("single", "?"), ("streamed", "?")],
    align=True,
)

Counts = TypeVar("Counts", int, np.ndarray)
Four = tuple[float, float, float, float]  # one for each row of a strip
Tile = tuple[Vector, Vector, Vector, Vector]


class Gibbs(NamedTuple):
    tiles: Floats  # a whole strip of scratch for each thread, and then those that are stored
    singles: Singles  # the same memory
    starts: Indices  # the first column of each tile
    spans: Ints  # the first tile of each strip and the one past its last
    base: Floats
    floor: Floats
    partial: Floats  # a row of column sums for each group
    partial_singles: Singles  # the same memory, and then v
    built: Records  # one BUILT
    stream: Floats  # the memory of a `pieces.Stream`; empty if every kernel fits


@inline
def group_count(n: int, stride: int) -> int:
    """Strips form fixed groups whose sums are added in order, so threads change no result.

    A group is worth a thread, or is as long as a sum in float32 should be.
    """
    return max(1, min(n * max(stride, 256) >> 16, strip_count(n), _GROUPS))


@inline
def group_strips(block: Block, group: int) -> range:
    """A kernel that might be streamed has groups of whole bands, so both ways sum in one order."""
    n, stride = block.rows.size, block.stride
    strips, groups = strip_count(n), group_count(n, stride)
    if 2 * n * stride < KERNEL_ENTRIES:
        return range(strips * group // groups, strips * (group + 1) // groups)
    bands, height = -(-n // BAND), BAND // STRIP
    first, stop = bands * group // groups, bands * (group + 1) // groups
    return range(height * first, min(height * stop, strips))


def tile_entries(n: int, m: int, entries: int, n_threads: int) -> int:
    """The size of `Gibbs.tiles`, to store at most `entries` of a block of at most n by m."""
    strip = -(-m // WIDTH) * TILE
    return min(-(-n // STRIP) * strip, entries) + n_threads * strip


def kernel_entries(n: Counts, m: Counts) -> Counts:
    """The budget of n by m bins, elementwise. Streaming would take as much for each bin."""
    excess = _ENTRIES_A_BIN * (n + m) - KERNEL_ENTRIES
    return KERNEL_ENTRIES + excess * (excess > 0)  # A tiny solve would notice np.maximum.


def may_outgrow(n: int | np.ndarray, m: int | np.ndarray) -> bool | np.ndarray:
    """Whether the tiles of n by m bins, or of the transpose, can exceed that budget."""
    return (n + WIDTH) * (m + WIDTH) > kernel_entries(n, m)  # type: ignore[type-var]


_tile_entries, _kernel_entries = inline(tile_entries), inline(kernel_entries)


@inline
def _all_fit(tiles: Floats, n: int, stride: int, n_threads: int) -> bool:
    """Whether all tiles fit, even in float64."""
    return tiles.size >= (strip_count(n) + n_threads) * STRIP * stride


@allocating
def thread_tiles(n: int, m: int) -> Floats:
    """`Gibbs.tiles` for one of many threads that each solve pairs of their own."""
    return aligned(_tile_entries(n, m, _kernel_entries(n, m), 1))


@allocating
def new_gibbs(ground: Ground, n: int, m: int, n_threads: int, tiles: Floats, kept: int) -> Gibbs:
    """A kernel for blocks of at most n by m, stored in `tiles`; or streamed, with `kept` costs."""
    stride = simd.padded(m)
    partial = aligned(group_count(n, stride) * stride)
    fits = _all_fit(tiles, n, stride, n_threads)
    stream = partial[:0] if fits else aligned(stream_size(ground, n, m, n_threads) + kept // 2)
    stream[:STATE_SIZE] = 0.0
    return Gibbs(
        tiles,
        tiles.view(np.float32),
        np.empty(2 * tiles.size // TILE, np.uint32),
        np.empty(2 * strip_count(n), np.int64),
        aligned(stride),
        aligned(simd.padded(n)),
        partial,
        partial.view(np.float32),
        np.zeros(1, BUILT),
        stream,
    )


@inline
def is_streamed(gibbs: Gibbs) -> bool:
    return gibbs.built[0].streamed


@inline
def holds_whole(gibbs: Gibbs, team: Team, block: Block) -> bool:
    return _all_fit(gibbs.tiles, block.rows.size, block.stride, team.n_threads)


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
def _write_exponents(gibbs: Gibbs, block: Block, strip: int, thread: int, first: int) -> int:
    """Set the strip's `floor`, write its tiles' exponents from `first` on, and count them."""
    rate, level = LOG2_E / gibbs.built[0].reg, -LOG2_E * gibbs.built[0].depth
    single, at = gibbs.built[0].single, read_strip(block, strip, thread)
    f0, f1, f2, f3 = floors = row_minima(block, at, gibbs.base)
    count = 0
    for k in range(STRIP):
        gibbs.floor[STRIP * strip + k] = floors[k]
    for j in range(0, block.stride, WIDTH):
        x0, x1, x2, x3 = reduced_tile(block, at, j, gibbs.base)
        x = (f0 - x0) * rate, (f1 - x1) * rate, (f2 - x2) * rate, (f3 - x3) * rate
        # Written always and kept by counting: no branch to mispredict.
        gibbs.starts[unsigned(first + count)], to = j, TILE * (first + count)
        for k in range(STRIP):
            if single:
                store(gibbs.singles, to + k * WIDTH, x[k])
            else:
                store(gibbs.tiles, to + k * WIDTH, x[k])
        top = simd.maximum(simd.maximum(x[0], x[1]), simd.maximum(x[2], x[3]))
        count += simd.mask_less(level, top) != 0
    return count


@inline
def _store_tiles(gibbs: Gibbs, source: int, span: range) -> None:
    """Make the tiles of the `span` from the exponents at `source`."""
    shift, written = TILE * (source - span.start), range(TILE * span.start, TILE * span.stop, WIDTH)
    for t in range(len(span) if shift else 0):
        gibbs.starts[unsigned(span.start + t)] = gibbs.starts[unsigned(source + t)]
    if gibbs.built[0].single:
        for k in written:
            exponents = load(gibbs.singles, k + shift)
            store(gibbs.singles, k, exp2_single(exponents, -LOG2_E * SINGLE_DEPTH))
    else:
        for k in written:
            store(gibbs.tiles, k, exp2(load(gibbs.tiles, k + shift), -LOG2_E * FULL_DEPTH))


@inline
def strip_tiles(gibbs: Gibbs, strip: int) -> range:
    return range(gibbs.spans[unsigned(2 * strip)], gibbs.spans[unsigned(2 * strip + 1)])


@helper
def _build_worker(team: Team, thread: int, gibbs: Gibbs, block: Block, end: int) -> None:
    """Where not all tiles fit, a strip takes the next free ones before the `end`, or gives up."""
    width, is_whole = block.stride // WIDTH, holds_whole(gibbs, team, block)
    for strip in share(team, thread, strip_count(block.rows.size)):
        gibbs.spans[2 * strip] = gibbs.spans[2 * strip + 1] = 0
        if stopped(team) or is_streamed(gibbs):
            continue
        source = width * (team.n_threads + strip if is_whole else thread)
        count = _write_exponents(gibbs, block, strip, thread, source)
        span = range(source, source + count)
        if not is_whole:
            span = claim(team, gibbs.built["next_tile"], count, end)
        if len(span) < count:
            gibbs.built[0].streamed = not stopped(team)
        else:
            gibbs.spans[2 * strip], gibbs.spans[2 * strip + 1] = span.start, span.stop
            _store_tiles(gibbs, source, span)


@helper
def build(gibbs: Gibbs, team: Team, block: Block, reg: float, depth: float, single: bool) -> None:
    """Compute K at `gibbs.base`, without the tiles wholly below exp(-depth), if it then fits."""
    single &= block.rows.size <= _SINGLE_ROWS
    built = gibbs.built[0]
    built.reg, built.depth, built.single, built.streamed = reg, depth, single, False
    built.next_tile = first = team.n_threads * block.stride // WIDTH
    budget = (gibbs.tiles.size // TILE - first) * (1 + single)
    if not holds_whole(gibbs, team, block):
        strips, count = strip_count(block.rows.size), 0
        for k in range(_PROBES):
            count += _write_exponents(gibbs, block, strips * (2 * k + 1) // (2 * _PROBES), 0, 0)
        built.streamed = count * strips > _PROBES * budget
    spread(team, _build_worker, (gibbs, block, first + budget))


@helper
def _minima_worker(team: Team, thread: int, gibbs: Gibbs, block: Block) -> None:
    for group in share(team, thread, group_count(block.rows.size, block.stride)):
        least = gibbs.partial[group * block.stride : (group + 1) * block.stride]
        vectors.fill(least, np.inf)
        for strip in group_strips(block, group):
            if stopped(team):
                return
            at = read_strip(block, strip, thread)
            f0, f1, f2, f3 = row_minima(block, at, gibbs.base)
            for j in range(0, block.stride, WIDTH):
                x0, x1, x2, x3 = reduced_tile(block, at, j, gibbs.base)
                upper, lower = simd.minimum(x0 - f0, x1 - f1), simd.minimum(x2 - f2, x3 - f3)
                store(least, j, simd.minimum(simd.minimum(upper, lower), load(least, j)))


@inline
def gather_minima(partial: Floats, groups: int, stride: int, g: Floats) -> None:
    for j in range(0, stride, WIDTH):
        least = simd.double(np.inf)
        for group in range(groups):
            least = simd.minimum(load(partial, group * stride + j), least)
        store(g, j, least)


@helper
def column_minima(gibbs: Gibbs, team: Team, block: Block, g: Floats) -> None:
    """The least cost of each column, once each row's least is taken off. Clears `gibbs.base`."""
    vectors.fill(gibbs.base[: block.stride], 0.0)
    spread(team, _minima_worker, (gibbs, block))
    gather_minima(gibbs.partial, group_count(block.rows.size, block.stride), block.stride, g)


@inline
def row_tiles(gibbs: Gibbs, i: int) -> range:
    return strip_tiles(gibbs, i // STRIP)


@inline
def tile_row(gibbs: Gibbs, t: int, i: int) -> tuple[int, Vector]:
    """The first column of tile t, and its entries in row i."""
    return signed(gibbs.starts[unsigned(t)]), load(gibbs.tiles, TILE * t + i % STRIP * WIDTH)


@inline
def block_cost(kernel: object, block: Block, i: int, j: int) -> float:
    return cost_at(block, i, j)


@helper
def swap_spread(kernel: object, block: Block) -> float:
    """The median cost of swapping two rows' targets, which no shift of a row or column changes."""
    n, m, samples, count = block.rows.size, block.columns.size, scratch(_SAMPLES), 0
    for k in range(1, _SAMPLES + 1):  # Each factor over 1024 is near a square root's fraction.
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
