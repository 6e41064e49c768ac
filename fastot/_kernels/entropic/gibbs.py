"""The Gibbs kernel K[i, j] = exp((base[j] + floor[i] - C[i, j]) / reg), and the sweep over it.

`floor` makes the largest entry of each row 1. K is cut into tiles of a strip by a vector, and only
tiles that matter are kept, side by side in their strip's slot. A strip that outgrows its slot is
computed again whenever it is needed, so memory stays within a fixed budget at any size.

Work is split into fixed groups of strips whose sums are added in order, so no result depends on
the number of threads.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.elementary import exp
from fastot._kernels.ground import (
    STRIP,
    Block,
    aligned,
    least_reduced,
    read_strip,
    strip_count,
    strip_rows,
)
from fastot._kernels.simd import WIDTH, fma, load, store
from fastot._kernels.types import Floats, Indices, Ints, signed, unsigned
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.lanes import Team, share, spread, stopped

TILE = STRIP * WIDTH
FULL_DEPTH = 300.0  # Entries below exp(-300) are 0, which keeps denormals out of the sweep.
_GROUPS = 128
STORED_ENTRIES = 1 << 27  # 1 GB for one solve; an eighth of that for each lane over many pairs


class Gibbs(NamedTuple):
    tiles: Floats  # a slot for each strip, then a whole strip for each lane
    starts: Indices  # the first column of each tile
    counts: Ints  # the tiles that each strip needs; more than `slot` if it is not stored
    base: Floats
    floor: Floats
    partial: Floats  # a row of column sums for each group
    state: Floats  # reg and depth, as last built
    budget: int  # tiles, in all slots together


@inline
def _group_count(n: int, stride: int) -> int:
    return max(1, min(n * stride >> 16, strip_count(n), _GROUPS))


def tile_entries(n: int, m: int, entries: int, n_lanes: int) -> int:
    """The size of `Gibbs.tiles`, to store at most `entries` of a block of at most n by m."""
    strip = -(-m // WIDTH) * TILE
    return min(-(-n // STRIP) * strip, entries) + n_lanes * strip


_tile_entries = inline(tile_entries)


@allocating
def lane_tiles(n: int, m: int) -> Floats:
    """`Gibbs.tiles` for one of many lanes that each solve pairs of their own."""
    return aligned(_tile_entries(n, m, STORED_ENTRIES // 8, 1))


@allocating
def new_gibbs(n: int, m: int, n_lanes: int, tiles: Floats) -> Gibbs:
    """A kernel for blocks of at most n by m, stored in `tiles`."""
    stride, height = simd.padded(m), simd.padded(n)
    return Gibbs(
        tiles,
        np.empty(tiles.size // TILE, np.uint32),
        np.empty(strip_count(n), np.int64),
        aligned(stride),
        aligned(height),
        aligned(_group_count(n, stride) * stride),
        np.empty(2),
        (tiles.size - n_lanes * STRIP * stride) // TILE,
    )


@inline
def slot_size(gibbs: Gibbs, block: Block) -> int:
    """The tiles that a strip can store."""
    return min(block.stride // WIDTH, gibbs.budget // strip_count(block.rows.size))


@helper
def _compute_strip(gibbs: Gibbs, block: Block, strip: int, lane: int, first: int, room: int) -> int:
    """Set the strip's `floor`, write up to `room` tiles from `first` on, and count them all."""
    at, stride, i = read_strip(block, strip, lane), block.stride, STRIP * strip
    for k in range(STRIP):
        gibbs.floor[i + k] = min(least_reduced(block, at + k * stride, gibbs.base), 1e300)
    f0, f1, f2, f3 = gibbs.floor[i], gibbs.floor[i + 1], gibbs.floor[i + 2], gibbs.floor[i + 3]
    rate, limit = 1 / gibbs.state[0], -gibbs.state[1] * gibbs.state[0]
    count = 0
    for j in range(0, stride, WIDTH):
        h = load(gibbs.base, j)
        x0 = f0 - (load(block.values, at + j) - h)
        x1 = f1 - (load(block.values, at + stride + j) - h)
        x2 = f2 - (load(block.values, at + 2 * stride + j) - h)
        x3 = f3 - (load(block.values, at + 3 * stride + j) - h)
        if simd.mask_less(limit, simd.maximum(simd.maximum(x0, x1), simd.maximum(x2, x3))):
            if count < room:
                gibbs.starts[first + count], tile = j, TILE * (first + count)
                store(gibbs.tiles, tile, x0)
                store(gibbs.tiles, tile + WIDTH, x1)
                store(gibbs.tiles, tile + 2 * WIDTH, x2)
                store(gibbs.tiles, tile + 3 * WIDTH, x3)
            count += 1
    if count <= room:
        for k in range(TILE * first, TILE * (first + count), WIDTH):
            x = load(gibbs.tiles, k) * rate
            store(gibbs.tiles, k, simd.where_less(x, -FULL_DEPTH, 0.0, exp(x)))
    return count


@inline
def strip_tiles(gibbs: Gibbs, block: Block, strip: int, lane: int, slot: int) -> range:
    """The strip's tiles, computed now into the lane's own slot if they are not stored."""
    first, count = strip * slot, gibbs.counts[strip]
    if count > slot:
        room = block.stride // WIDTH
        first = gibbs.budget + lane * room
        count = _compute_strip(gibbs, block, strip, lane, first, room)
    return range(first, first + count)


@helper
def _build_lane(team: Team, lane: int, gibbs: Gibbs, block: Block) -> None:
    slot = slot_size(gibbs, block)
    first, last = share(team, lane, strip_count(block.rows.size))
    for strip in range(first, last):
        gibbs.counts[strip] = 0
        if not stopped(team):
            gibbs.counts[strip] = _compute_strip(gibbs, block, strip, lane, strip * slot, slot)


@helper
def build(team: Team, gibbs: Gibbs, block: Block, reg: float, depth: float) -> bool:
    """Compute K at `gibbs.base`, without the tiles below exp(-depth). Say if any were left out."""
    gibbs.state[0], gibbs.state[1] = reg, depth
    spread(team, _build_lane, (gibbs, block))
    kept = 0
    for strip in range(strip_count(block.rows.size)):
        kept += gibbs.counts[strip]
    return depth < FULL_DEPTH and kept < strip_count(block.rows.size) * (block.stride // WIDTH)


class Scalings(NamedTuple):
    """A sweep's vectors, padded with zeros. The plan is ``u[i] * K[i, j] * v[j]``."""

    v: Floats  # in
    weights: Floats  # in: row i gets the mass ``weights[i] * z[i] ** power``
    z: Floats  # out: K v
    u: Floats  # out
    sums: Floats  # out: the plan's column sums


@inline
def _scale_row(x: Scalings, i: int, z: float, power: float) -> float:
    z = max(z, 1e-300)
    u = x.weights[unsigned(i)] / z
    if power != 0:
        u *= math.exp(power * math.log(z))
    x.z[unsigned(i)], x.u[unsigned(i)] = z, u
    return u


@helper
def _sweep_lane(
    team: Team, lane: int, gibbs: Gibbs, block: Block, x: Scalings, power: float
) -> None:
    # Both half-steps pass over a strip while it is in the nearest cache.
    tiles, stride, slot = gibbs.tiles, block.stride, slot_size(gibbs, block)
    strips, groups = strip_count(block.rows.size), _group_count(block.rows.size, stride)
    first, last = share(team, lane, groups)
    for group in range(first, last):
        sums = gibbs.partial[group * stride :]
        for j in range(0, stride, WIDTH):
            store(sums, j, 0.0)
        for strip in range(strips * group // groups, strips * (group + 1) // groups):
            if stopped(team):
                return
            span = strip_tiles(gibbs, block, strip, lane, slot)
            z0 = z1 = z2 = z3 = simd.double(0.0)
            for t in span:
                v = load(x.v, gibbs.starts[unsigned(t)])
                z0 = fma(load(tiles, TILE * t), v, z0)
                z1 = fma(load(tiles, TILE * t + WIDTH), v, z1)
                z2 = fma(load(tiles, TILE * t + 2 * WIDTH), v, z2)
                z3 = fma(load(tiles, TILE * t + 3 * WIDTH), v, z3)
            u0 = _scale_row(x, STRIP * strip, simd.total(z0), power)
            u1 = _scale_row(x, STRIP * strip + 1, simd.total(z1), power)
            u2 = _scale_row(x, STRIP * strip + 2, simd.total(z2), power)
            u3 = _scale_row(x, STRIP * strip + 3, simd.total(z3), power)
            for t in span:
                start = gibbs.starts[unsigned(t)]
                s = fma(load(tiles, TILE * t), u0, load(sums, start))
                s = fma(load(tiles, TILE * t + WIDTH), u1, s)
                s = fma(load(tiles, TILE * t + 2 * WIDTH), u2, s)
                store(sums, start, fma(load(tiles, TILE * t + 3 * WIDTH), u3, s))


@helper
def _gather_lane(team: Team, lane: int, gibbs: Gibbs, block: Block, x: Scalings) -> None:
    first, last = share(team, lane, block.stride // WIDTH)
    groups = _group_count(block.rows.size, block.stride)
    for j in range(WIDTH * first, WIDTH * last, WIDTH):
        total = simd.double(0.0)
        for group in range(groups):
            total += load(gibbs.partial, group * block.stride + j)
        store(x.sums, j, total * load(x.v, j))


@inline
def sweep(team: Team, gibbs: Gibbs, block: Block, x: Scalings, power: float) -> None:
    """Give each row its mass, and sum the columns."""
    spread(team, _sweep_lane, (gibbs, block, x, power))
    spread(team, _gather_lane, (gibbs, block, x))


@helper
def _cost_lane(team: Team, lane: int, gibbs: Gibbs, block: Block, x: Scalings, out: Floats) -> None:
    first, last = share(team, lane, strip_count(block.rows.size))
    for strip in range(first, last):
        if stopped(team):
            return
        span = strip_tiles(gibbs, block, strip, lane, slot_size(gibbs, block))
        at = read_strip(block, strip, lane)
        for i in strip_rows(block, strip):
            total, k = simd.double(0.0), i % STRIP
            for t in span:
                j = signed(gibbs.starts[unsigned(t)])
                entry = load(gibbs.tiles, TILE * t + k * WIDTH) * load(x.v, j) * x.u[i]
                cost = simd.minimum(load(block.values, at + k * block.stride + j), 1e308)
                total = fma(entry, cost, total)
            out[i] = simd.total(total)


@helper
def plan_cost(team: Team, gibbs: Gibbs, block: Block, x: Scalings, by_row: Floats) -> float:
    """⟨P, C⟩ of the latest sweep's plan."""
    spread(team, _cost_lane, (gibbs, block, x, by_row))
    total = 0.0
    for i in range(block.rows.size):
        total += by_row[i]
    return total


@helper
def _minima_lane(team: Team, lane: int, gibbs: Gibbs, block: Block) -> None:
    stride, strips = block.stride, strip_count(block.rows.size)
    groups = _group_count(block.rows.size, stride)
    first, last = share(team, lane, groups)
    for group in range(first, last):
        least = gibbs.partial[group * stride :]
        for j in range(0, stride, WIDTH):
            store(least, j, np.inf)
        for strip in range(strips * group // groups, strips * (group + 1) // groups):
            if stopped(team):
                return
            start = read_strip(block, strip, lane)
            for at in range(start, start + STRIP * stride, stride):
                own = least_reduced(block, at, gibbs.base)
                for j in range(0, stride, WIDTH):
                    store(least, j, simd.minimum(load(block.values, at + j) - own, load(least, j)))


@helper
def column_minima(team: Team, gibbs: Gibbs, block: Block, g: Floats) -> None:
    """The least cost of each column, once each row's least is taken off. Clears `gibbs.base`."""
    for j in range(0, block.stride, WIDTH):
        store(gibbs.base, j, 0.0)
    spread(team, _minima_lane, (gibbs, block))
    for j in range(0, block.stride, WIDTH):
        least = simd.double(np.inf)
        for group in range(_group_count(block.rows.size, block.stride)):
            least = simd.minimum(load(gibbs.partial, group * block.stride + j), least)
        store(g, j, least)
