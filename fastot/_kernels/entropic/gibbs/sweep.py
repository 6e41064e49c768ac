"""Passes over the stored Gibbs kernel: the sweep that steers, and the one that measures."""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import LOG2_E, exp2
from fastot._kernels.base.intrinsics import prefetch
from fastot._kernels.base.matmul import Reals
from fastot._kernels.base.simd import WIDTH, Vector, fma, load, store
from fastot._kernels.base.types import Floats, Indices, unsigned
from fastot._kernels.entropic.gibbs.gibbs import (
    TILE,
    Four,
    Gibbs,
    Tile,
    group_count,
    group_strips,
    strip_tiles,
)
from fastot._kernels.model.block import STRIP, Block, read_strip, strip_rows
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, share, spread, stopped

_AHEAD = 12  # tiles to prefetch
# The tiles of a row that are summed in float32. A longer sum would drop the small terms that it
# meets late, and leave every column with more mass than any step can take from it.
_SINGLE_RUN = 64
LEAST_SINGLE = 1e-22  # of a row's scaling in float32, to keep denormals out
LINEAR = 2.0  # the power at which u is weights·z, of either sign


class Scalings(NamedTuple):
    """A sweep's vectors, padded with zeros. The plan is ``u[i] * K[i, j] * v[j]``."""

    v: Floats  # in
    weights: Floats  # in: row i gets the mass ``weights[i] * z[i] ** power``
    z: Floats  # out: K v
    u: Floats  # out
    sums: Floats  # out: the plan's column sums


@inline
def _add_to_rows(tiles: Reals, starts: Indices, t: int, v: Reals, z: Tile) -> Tile:
    """z plus tile t times v."""
    x = load(v, starts[unsigned(t)])
    return (
        fma(load(tiles, TILE * t), x, z[0]),
        fma(load(tiles, TILE * t + WIDTH), x, z[1]),
        fma(load(tiles, TILE * t + 2 * WIDTH), x, z[2]),
        fma(load(tiles, TILE * t + 3 * WIDTH), x, z[3]),
    )


@inline
def _add_to_columns(tiles: Reals, starts: Indices, t: int, u: Four, sums: Reals) -> None:
    """Add u times tile t to `sums`."""
    start = starts[unsigned(t)]
    s = fma(load(tiles, TILE * t), u[0], load(sums, start))
    s = fma(load(tiles, TILE * t + WIDTH), u[1], s)
    s = fma(load(tiles, TILE * t + 2 * WIDTH), u[2], s)
    store(sums, start, fma(load(tiles, TILE * t + 3 * WIDTH), u[3], s))


@inline
def _add_run(
    operands: tuple[Reals, Reals, Reals], starts: Indices, first: int, stop: int, paired: int,
    lag: int, u: Four,
) -> Four:  # fmt: skip
    """Sum the rows of tiles `first` to `stop`. Up to `paired`, add tile t + `lag` to the columns.

    So one strip's first half-step shares a loop with the second half-step of the strip before:
    one waits for memory and for its own sums, while the other reads what is cached.
    """
    tiles, v, sums = operands
    zero = simd.like(0.0, tiles)
    z = zero, zero, zero, zero
    for t in range(first, min(stop, paired)):
        prefetch(tiles, TILE * (t + _AHEAD))
        prefetch(tiles, TILE * (t + _AHEAD) + TILE // 2)
        z = _add_to_rows(tiles, starts, t, v, z)
        _add_to_columns(tiles, starts, t + lag, u, sums)
    for t in range(max(first, paired), stop):
        z = _add_to_rows(tiles, starts, t, v, z)
    z0, z1, z2, z3 = simd.totals(z[0], z[1], z[2], z[3])
    return np.float64(z0), np.float64(z1), np.float64(z2), np.float64(z3)


@inline
def scale_row(x: Scalings, i: int, z: float, power: float, least: float) -> float:
    if power == LINEAR:
        return x.weights[unsigned(i)] * z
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
        scale_row(x, i, z[0], power, least),
        scale_row(x, i + 1, z[1], power, least),
        scale_row(x, i + 2, z[2], power, least),
        scale_row(x, i + 3, z[3], power, least),
    )


@inline
def _sweep_group(
    team: Team,
    gibbs: Gibbs,
    block: Block,
    x: Scalings,
    power: float,
    group: int,
    arrays: tuple[Reals, Reals, Reals],
) -> None:
    tiles, v, partial = arrays
    sums, least = partial[group * block.stride :], LEAST_SINGLE if tiles.itemsize == 4 else 0.0
    for j in range(0, block.stride, WIDTH):
        store(sums, j, 0.0)
    starts, earlier, u = gibbs.starts, range(0), (0.0, 0.0, 0.0, 0.0)
    run = _SINGLE_RUN if tiles.itemsize == 4 else block.stride
    for strip in group_strips(block, group):
        if stopped(team):
            return
        span = strip_tiles(gibbs, strip)
        both = min(span.stop - span.start, earlier.stop - earlier.start)
        stop, lag = min(span.start + run, span.stop), earlier.start - span.start
        operands = tiles, v, sums
        z = _add_run(operands, starts, span.start, stop, span.start + both, lag, u)
        while stop < span.stop:
            first, stop = stop, min(stop + run, span.stop)
            more = _add_run(operands, starts, first, stop, span.start + both, lag, u)
            z = z[0] + more[0], z[1] + more[1], z[2] + more[2], z[3] + more[3]
        scaled = _scale_rows(x, strip, z, power, least)
        for t in range(earlier.start + both, earlier.stop):
            _add_to_columns(tiles, starts, t, u, sums)
        earlier, u = span, scaled
    for t in earlier:
        _add_to_columns(tiles, starts, t, u, sums)


@helper
def _sweep_worker(
    team: Team, thread: int, gibbs: Gibbs, block: Block, x: Scalings, power: float
) -> None:
    groups = group_count(block.rows.size, block.stride)
    for group in share(team, thread, groups):
        if gibbs.built[0].single:
            v = gibbs.partial_singles[groups * block.stride :]
            singles = gibbs.singles, v, gibbs.partial_singles
            _sweep_group(team, gibbs, block, x, power, group, singles)
        else:
            _sweep_group(team, gibbs, block, x, power, group, (gibbs.tiles, x.v, gibbs.partial))


@helper
def _gather_worker(
    team: Team, thread: int, partial: Reals, groups: int, v: Floats, sums: Floats
) -> None:
    for vector in share(team, thread, v.size // WIDTH):
        j = WIDTH * vector
        total = simd.double(0.0)
        for group in range(groups):
            total += load(partial, group * v.size + j)
        store(sums, j, total * load(v, j))


@inline
def gather(team: Team, partial: Reals, groups: int, v: Floats, sums: Floats) -> None:
    """Set `sums` to v times the sum of the groups' rows in `partial`, taken in order."""
    spread(team, _gather_worker, (partial, groups, v, sums))


@helper
def sweep(gibbs: Gibbs, team: Team, block: Block, x: Scalings, power: float, v: Floats) -> None:
    """Give each row its mass, and set ``x.sums`` to v∘Kᵀu, on the kernel as it was built."""
    groups, single = group_count(block.rows.size, block.stride), gibbs.built[0].single
    if single:
        for j in range(0, block.stride, WIDTH):
            store(gibbs.partial_singles, groups * block.stride + j, load(x.v, j))
    spread(team, _sweep_worker, (gibbs, block, x, power))
    if single:
        gather(team, gibbs.partial_singles, groups, v, x.sums)
    else:
        gather(team, gibbs.partial, groups, v, x.sums)


@inline
def _exponent(row: tuple[Floats, Floats, float, float], j: int) -> Vector:
    costs, base, floor, rate = row
    return (floor - (load(costs, j) - load(base, j))) * rate


@inline
def add_entries(
    sums: tuple[Vector, Vector], entries: Vector, v: Vector, costs: Vector
) -> tuple[Vector, Vector]:
    """Add to the lanes of a row's K v and (K∘C) v."""
    return fma(entries, v, sums[0]), fma(entries * v, simd.minimum(costs, 1e300), sums[1])


@inline
def row_totals(total: Vector, cost: Vector) -> tuple[float, float]:
    """The sums of those lanes, in the order of a sweep."""
    z, paid, _, _ = simd.totals(total, cost, total, cost)
    return z, paid


@inline
def _measure_row(
    gibbs: Gibbs, block: Block, i: int, at: int, own: int, v: Floats
) -> tuple[range, float, float]:
    """Write row i of K to `gibbs.tiles` from `own`. Return its columns, K v and (K∘C) v."""
    rate, level = LOG2_E / gibbs.built[0].reg, -LOG2_E * gibbs.built[0].depth
    row = block.values[at:], gibbs.base, gibbs.floor[i], rate
    start, stop = 0, block.stride
    while start < stop and not simd.mask_less(level, _exponent(row, start)):
        start += WIDTH
    while start < stop and not simd.mask_less(level, _exponent(row, stop - WIDTH)):
        stop -= WIDTH
    total = cost = simd.double(0.0)
    for j in range(start, stop, WIDTH):
        entry = exp2(_exponent(row, j), level)
        store(gibbs.tiles, own + j, entry)
        total, cost = add_entries((total, cost), entry, load(v, j), load(block.values, at + j))
    z, paid = row_totals(total, cost)
    return range(start, stop, WIDTH), z, paid


@helper
def _measure_worker(
    team: Team, thread: int, gibbs: Gibbs, block: Block, x: Scalings, power: float, costs: Floats
) -> None:
    own = thread * STRIP * block.stride
    for group in share(team, thread, group_count(block.rows.size, block.stride)):
        sums, costs[group] = gibbs.partial[group * block.stride : (group + 1) * block.stride], 0.0
        vectors.fill(sums, 0.0)
        for strip in group_strips(block, group):
            if stopped(team):
                return
            at = read_strip(block, strip, thread)
            for i in strip_rows(block, strip):
                span, z, cost = _measure_row(gibbs, block, i, at, own, x.v)
                u, at = scale_row(x, i, z, power, 0.0), at + block.stride
                costs[group] += u * cost
                for j in span:
                    store(sums, j, fma(load(gibbs.tiles, own + j), u, load(sums, j)))


@helper
def measure(
    gibbs: Gibbs, team: Team, block: Block, x: Scalings, power: float, spare: Floats
) -> float:
    """`sweep` in float64, on entries computed afresh down to the built depth. Return ⟨P, C⟩.

    The kernel must be built again before the next sweep.
    """
    groups = group_count(block.rows.size, block.stride)
    spread(team, _measure_worker, (gibbs, block, x, power, spare))
    gather(team, gibbs.partial, groups, x.v, x.sums)
    cost = 0.0
    for group in range(groups):
        cost += spare[group]
    return cost
