"""Passes over the Gibbs kernel: the sweep that steers, and the one that measures."""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.entropic.gibbs import (
    FULL_DEPTH,
    TILE,
    Gibbs,
    compute_strip,
    group_count,
    group_strips,
    lane_slot,
    slot_size,
    strip_tiles,
)
from fastot._kernels.ground import STRIP, Block, read_strip
from fastot._kernels.simd import WIDTH, fma, load, store
from fastot._kernels.types import Floats, Indices, Singles, signed, unsigned
from fastot._runtime.compile import helper, inline
from fastot._runtime.lanes import Team, share, spread, stopped

Reals = Floats | Singles
Four = tuple[float, float, float, float]


class Scalings(NamedTuple):
    """A sweep's vectors, padded with zeros. The plan is ``u[i] * K[i, j] * v[j]``."""

    v: Floats  # in
    weights: Floats  # in: row i gets the mass ``weights[i] * z[i] ** power``
    z: Floats  # out: K v
    u: Floats  # out
    sums: Floats  # out: the plan's column sums


@inline
def _row_sums(tiles: Reals, starts: Indices, span: range, v: Reals) -> Four:
    z0 = z1 = z2 = z3 = simd.like(0.0, tiles)
    for t in span:
        x = load(v, starts[unsigned(t)])
        z0 = fma(load(tiles, TILE * t), x, z0)
        z1 = fma(load(tiles, TILE * t + WIDTH), x, z1)
        z2 = fma(load(tiles, TILE * t + 2 * WIDTH), x, z2)
        z3 = fma(load(tiles, TILE * t + 3 * WIDTH), x, z3)
    return simd.totals(z0, z1, z2, z3)


@inline
def _scale_row(x: Scalings, i: int, z: float, power: float, least: float) -> float:
    z = max(np.float64(z), 1e-300)
    u = x.weights[unsigned(i)] / z
    if power != 0:
        u *= math.exp(power * math.log(z))
    x.z[unsigned(i)], x.u[unsigned(i)] = z, u
    return u if least < u and z > 1e-300 else 0.0


@inline
def _scale_rows(x: Scalings, strip: int, z: Four, power: float, least: float) -> Four:
    """Set the strip's z and u. Return u, or 0 where it is below `least`."""
    i = STRIP * strip
    return (
        _scale_row(x, i, z[0], power, least),
        _scale_row(x, i + 1, z[1], power, least),
        _scale_row(x, i + 2, z[2], power, least),
        _scale_row(x, i + 3, z[3], power, least),
    )


@inline
def _add_columns(
    tiles: Reals, starts: Indices, span: range, u: Four, sums: Reals, ahead: int
) -> None:
    for t in span:
        # This loop reads what is cached, so it fetches a later strip from memory meanwhile.
        simd.prefetch(tiles, TILE * (t + ahead))
        simd.prefetch(tiles, TILE * (t + ahead) + TILE // 2)
        start = starts[unsigned(t)]
        s = fma(load(tiles, TILE * t + WIDTH), u[1], load(tiles, TILE * t) * u[0])
        s = fma(load(tiles, TILE * t + 2 * WIDTH), u[2], s)
        store(sums, start, fma(load(tiles, TILE * t + 3 * WIDTH), u[3], s) + load(sums, start))


@inline
def _sweep_group(
    team: Team,
    lane: int,
    gibbs: Gibbs,
    block: Block,
    x: Scalings,
    power: float,
    group: int,
    arrays: tuple[Reals, Reals, Reals],
) -> None:
    # Both half-steps pass over a strip while it is in the nearest cache.
    tiles, v, partial = arrays
    sums, slot = partial[group * block.stride :], slot_size(gibbs, block)
    least = 1e-22 if tiles.itemsize == 4 else 0.0  # no denormals
    for j in range(0, block.stride, WIDTH):
        store(sums, j, 0.0)
    # The second half-step trails by a strip, and so never waits for the divisions.
    earlier, u = range(0), (0.0, 0.0, 0.0, 0.0)
    for strip in group_strips(block, group):
        if stopped(team):
            return
        span = strip_tiles(gibbs, block, strip, lane, slot)
        scaled = _scale_rows(x, strip, _row_sums(tiles, gibbs.starts, span, v), power, least)
        _add_columns(tiles, gibbs.starts, earlier, u, sums, 2 * slot)
        earlier, u = span, scaled
    _add_columns(tiles, gibbs.starts, earlier, u, sums, 2 * slot)


@helper
def _sweep_lane(
    team: Team, lane: int, gibbs: Gibbs, block: Block, x: Scalings, power: float
) -> None:
    groups = group_count(block.rows.size, block.stride)
    first, last = share(team, lane, groups)
    for group in range(first, last):
        if gibbs.state[2]:
            singles = (
                gibbs.singles,
                gibbs.partial_singles[groups * block.stride :],
                gibbs.partial_singles,
            )
            _sweep_group(team, lane, gibbs, block, x, power, group, singles)
        else:
            _sweep_group(
                team, lane, gibbs, block, x, power, group, (gibbs.tiles, x.v, gibbs.partial)
            )


@helper
def _gather_lane(
    team: Team, lane: int, partial: Reals, groups: int, v: Floats, sums: Floats
) -> None:
    first, last = share(team, lane, v.size // WIDTH)
    for j in range(WIDTH * first, WIDTH * last, WIDTH):
        total = simd.double(0.0)
        for group in range(groups):
            total += load(partial, group * v.size + j)
        store(sums, j, total * load(v, j))


@helper
def sweep(team: Team, gibbs: Gibbs, block: Block, x: Scalings, power: float) -> None:
    """Give each row its mass, and sum the columns, on the kernel as it was built."""
    groups, single = group_count(block.rows.size, block.stride), gibbs.state[2] != 0
    for j in range(0, block.stride if single else 0, WIDTH):
        store(gibbs.partial_singles, groups * block.stride + j, load(x.v, j))
    spread(team, _sweep_lane, (gibbs, block, x, power))
    if single:
        spread(team, _gather_lane, (gibbs.partial_singles, groups, x.v, x.sums))
    else:
        spread(team, _gather_lane, (gibbs.partial, groups, x.v, x.sums))


@inline
def _strip_cost(gibbs: Gibbs, block: Block, span: range, at: int, u: Four, v: Floats) -> float:
    total = simd.double(0.0)
    for t in span:
        j, tile = signed(gibbs.starts[unsigned(t)]), simd.double(0.0)
        for k in range(STRIP):
            cost = simd.minimum(load(block.values, at + k * block.stride + j), 1e300)
            tile = fma(load(gibbs.tiles, TILE * t + k * WIDTH) * cost, u[k], tile)
        total = fma(tile, load(v, j), total)
    return simd.total(total)


@helper
def _measure_lane(
    team: Team, lane: int, gibbs: Gibbs, block: Block, x: Scalings, power: float, costs: Floats
) -> None:
    first, last = share(team, lane, group_count(block.rows.size, block.stride))
    own = lane_slot(gibbs, block, lane, 0)
    for group in range(first, last):
        sums, costs[group] = gibbs.partial[group * block.stride :], 0.0
        for j in range(0, block.stride, WIDTH):
            store(sums, j, 0.0)
        for strip in group_strips(block, group):
            if stopped(team):
                return
            at = read_strip(block, strip, lane)
            count = compute_strip(gibbs, block, strip, at, own, block.stride // WIDTH)
            span = range(own, own + count)
            u = _scale_rows(x, strip, _row_sums(gibbs.tiles, gibbs.starts, span, x.v), power, 0.0)
            _add_columns(gibbs.tiles, gibbs.starts, span, u, sums, 0)
            costs[group] += _strip_cost(gibbs, block, span, at, u, x.v)


@helper
def measure(
    team: Team, gibbs: Gibbs, block: Block, x: Scalings, power: float, depth: float, spare: Floats
) -> float:
    """`sweep` in float64, on the kernel computed afresh down to exp(-depth). Return ⟨P, C⟩.

    The kernel must be built again before the next sweep.
    """
    groups = group_count(block.rows.size, block.stride)
    gibbs.state[1], gibbs.state[2] = min(depth, FULL_DEPTH), 0.0
    spread(team, _measure_lane, (gibbs, block, x, power, spare))
    spread(team, _gather_lane, (gibbs.partial, groups, x.v, x.sums))
    cost = 0.0
    for group in range(groups):
        cost += spare[group]
    return cost
