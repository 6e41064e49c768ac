"""The Gibbs kernel where its tiles do not fit: each pass computes it anew, in linear memory.

A thread takes a band of rows, keeps its pieces while it sums the rows, and then sums the columns.
Pieces that cannot matter are skipped. Now and then a sweep also draws a `sample` of the plan, from
which `hessian` makes steps so good that few passes will do.

The public functions stand in for their namesakes in `gibbs` and `sweep`, and call those if the
kernel is stored. In float64 both take their sums in one order, so they give the same bits.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import LOG2_E, exp2, exp2_single, log
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.matmul import Reals
from fastot._kernels.base.simd import WIDE, WIDTH, fma, load, load_span, load_wide, store
from fastot._kernels.base.types import Floats, Singles
from fastot._kernels.entropic.gibbs import gibbs as tiles
from fastot._kernels.entropic.gibbs import minima, pieces, sample
from fastot._kernels.entropic.gibbs import sweep as stored
from fastot._kernels.entropic.gibbs.gibbs import (
    FULL_DEPTH,
    SINGLE_DEPTH,
    Gibbs,
    group_count,
    is_streamed,
)
from fastot._kernels.entropic.gibbs.pieces import (
    BAND,
    CHUNK,
    PIECE,
    Stream,
    band_rows,
    claim_task,
    group_bands,
)
from fastot._kernels.entropic.gibbs.sweep import LEAST_SINGLE, LINEAR, Scalings, gather, scale_row
from fastot._kernels.model.block import Block
from fastot._runtime.compile import helper, inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team, spread, stopped

_LANES = 2 * WIDTH * BAND
_STALE = 0.5  # the typical move of a potential, over reg, after which the sample is drawn anew


class _Pass(NamedTuple):
    gibbs: Gibbs
    block: Block
    stream: Stream
    x: Scalings
    power: float
    draws: bool


@inline
def _is_kept(job: _Pass, band: int, chunk: int) -> bool:
    return 2 * job.stream.gaps[band, chunk] < job.gibbs.built[0].depth


@helper
def _fill_singles(
    job: _Pass, rows: range, chunk: int, own: Singles, out: Singles, z: Floats
) -> None:
    """Write a piece of the kernel to `out`, and add its product with the scalings to z."""
    pieces.single_costs(job.stream, job.block, rows, chunk, own)
    base, v = job.stream.base[CHUNK * chunk :], job.stream.v[CHUNK * chunk :]
    rate, lowest = LOG2_E / job.gibbs.built[0].reg, -LOG2_E * SINGLE_DEPTH
    for k, i in enumerate(rows):
        total, floor = load_wide(v, 0) * 0.0, rate * job.gibbs.floor[i]
        for j in range(0, CHUNK, WIDE):
            reduced = load_wide(own, CHUNK * k + j) - load_wide(base, j)
            entries = exp2_single(floor - reduced, lowest)
            store(out, CHUNK * k + j, entries)
            total = fma(entries, load_wide(v, j), total)
        z[k] += simd.total(total)


@helper
def _fill_doubles(
    team: Team, job: _Pass, rows: range, chunk: int, own: Floats, out: Floats, lanes: Floats
) -> None:
    """The same in float64. Each row has two vectors of `lanes`, for `add_entries`."""
    stride = pieces.double_costs(team, job.stream, job.block, rows, chunk, own).stride
    base, v = job.gibbs.base[CHUNK * chunk :], job.x.v[CHUNK * chunk :]
    rate, lowest = LOG2_E / job.gibbs.built[0].reg, -LOG2_E * FULL_DEPTH
    for k, i in enumerate(rows):
        at, floor = 2 * WIDTH * k, job.gibbs.floor[i]
        sums = load(lanes, at), load(lanes, at + WIDTH)
        for j in range(0, stride, WIDTH):
            costs = load(own, stride * k + j)
            entries = exp2((floor - (costs - load(base, j))) * rate, lowest)
            store(out, CHUNK * k + j, entries)
            sums = stored.add_entries(sums, entries, load(v, j), costs)
        store(lanes, at, sums[0])
        store(lanes, at + WIDTH, sums[1])


@helper
def _draw_row(job: _Pass, band: int, i: int, kept: Reals, v: Reals) -> None:
    """Draw at ever higher rates, until the row has enough entries or has had too many."""
    while True:
        rate = sample.begin_row(job.stream.sample, i)
        at = i % BAND * CHUNK
        for chunk in range(job.stream.gaps.shape[1]):
            if _is_kept(job, band, chunk):
                part = v[CHUNK * chunk : CHUNK * (chunk + 1)]
                sample.draw(job.stream.sample, i, CHUNK * chunk, kept[at:], part, job.x.z[i])
                at += PIECE
        if job.stream.sample.rates[i] < rate or not sample.is_underfilled(job.stream.sample, i):
            return


@inline
def _add_rows(piece: Reals, u: Floats, width: int, sums: Reals) -> None:
    """Add u times the piece's first `width` columns to `sums`, row by row."""
    whole = width & -simd.span(piece)  # A last span would reach into another thread's sums.
    for k in range(u.size):
        for j in range(0, whole, simd.span(piece)):
            store(sums, j, fma(load_span(piece, CHUNK * k + j), u[k], load_span(sums, j)))
        for j in range(whole, width, WIDTH):
            store(sums, j, fma(load(piece, CHUNK * k + j), u[k], load(sums, j)))


@helper
def _sum_columns(job: _Pass, band: int, kept: Floats, u: Floats, own: Floats, sums: Floats) -> None:
    """Add u times the band's `kept` pieces to `sums`. Only one piece is summed in float32."""
    at, part = 0, own.view(np.float32)
    for chunk in range(job.stream.gaps.shape[1]):
        if not _is_kept(job, band, chunk):
            continue
        first, width = CHUNK * chunk, min(CHUNK, job.block.stride - CHUNK * chunk)
        if job.gibbs.built[0].single:
            vectors.fill(own[: CHUNK // 2], 0.0)
            _add_rows(kept.view(np.float32)[at:], u, CHUNK, part)
            for j in range(0, width, WIDTH):
                store(sums, first + j, load(sums, first + j) + load(part, j))
        else:
            _add_rows(kept[at:], u, width, sums[first:])
        at += PIECE


@helper
def _sweep_band(team: Team, job: _Pass, band: int, own: Floats, sums: Floats, cost: float) -> float:
    """Scale the band's rows and add them to `sums`. Return the `cost` so far, with theirs."""
    rows, z, lanes, at = band_rows(job.block, band), scratch(BAND), scratch(_LANES), 0
    single, kept = job.gibbs.built[0].single, own[2 * PIECE :]
    own_singles, kept_singles = own.view(np.float32), kept.view(np.float32)
    vectors.fill(z, 0.0)
    vectors.fill(lanes, 0.0)
    for chunk in range(job.stream.gaps.shape[1]):
        if _is_kept(job, band, chunk) and not stopped(team):
            if single:
                _fill_singles(job, rows, chunk, own_singles, kept_singles[at:], z)
            else:
                _fill_doubles(team, job, rows, chunk, own, kept[at:], lanes)
            at += PIECE
    if stopped(team):
        return 0.0
    for k, i in enumerate(rows):
        total, paid = stored.row_totals(
            load(lanes, 2 * WIDTH * k), load(lanes, (2 * k + 1) * WIDTH)
        )
        z[k] = scale_row(job.x, i, z[k] if single else total, job.power, LEAST_SINGLE * single)
        cost += z[k] * paid
        if job.draws and single:
            _draw_row(job, band, i, kept_singles, job.stream.v)
        elif job.draws:
            _draw_row(job, band, i, kept, job.x.v)
    _sum_columns(job, band, kept, z[: len(rows)], own, sums)
    return cost


@helper
def _sweep_worker(team: Team, thread: int, job: _Pass, groups: int) -> None:
    stream, stride = job.stream, job.block.stride
    while True:
        group = claim_task(team, stream, groups)
        if group >= groups:
            return
        sums, cost = job.gibbs.partial[group * stride : (group + 1) * stride], 0.0
        vectors.fill(sums, 0.0)
        for band in group_bands(stream, group, groups):
            cost = _sweep_band(team, job, band, stream.threads[thread], sums, cost)
        stream.costs[group] = cost


@inline
def _is_stale(origin: Floats, x: Scalings) -> bool:
    """Whether the scalings have left the `origin`, on the columns that the last sweep filled."""
    first = second = simd.double(0.0)
    for j in range(0, origin.size, WIDTH):
        moves, mass = log(load(x.v, j) / load(origin, j)), load(x.sums, j)
        first, second = fma(moves, mass, first), fma(moves * moves, mass, second)
    total = vectors.total(x.sums)
    return not simd.total(second) / total - (simd.total(first) / total) ** 2 < _STALE**2


@on_demand
def _pass(gibbs: Gibbs, team: Team, block: Block, x: Scalings, power: float, v: Floats) -> float:
    """Set ``x.sums`` to v times the columns' sums, and return the cost, if in float64."""
    stream = pieces.lay_out(gibbs.stream, block, team.n_threads)
    origin, stream.state[0].next_task = stream.sample.origin, 0
    if math.isnan(origin[0]):
        sample.reset(stream.sample, x.weights)
    draws = power != LINEAR and (math.isnan(origin[0]) or _is_stale(origin, x))
    if draws:
        vectors.set_scaled(origin, 1.0, x.v)
    for j in range(0, block.stride, WIDTH):
        store(stream.v, j, load(x.v, j))
    groups, cost = min(group_count(block.rows.size, block.stride), len(stream.gaps)), 0.0
    spread(team, _sweep_worker, (_Pass(gibbs, block, stream, x, power, draws), groups))
    gather(team, gibbs.partial, groups, v, x.sums)
    for group in range(groups):
        cost += stream.costs[group]
    is_measured = power != LINEAR and not gibbs.built[0].single
    stream.state[0].swept_cost = cost / vectors.total(x.sums) if is_measured else np.nan
    return cost


@on_demand
def _swept_cost(gibbs: Gibbs, team: Team, block: Block, depth: float) -> float:
    stream = pieces.lay_out(gibbs.stream, block, team.n_threads)
    for gap in stream.gaps.reshape(stream.gaps.size):
        if gibbs.built[0].depth <= 2 * gap < depth:
            return np.nan
    return stream.state[0].swept_cost


@inline
def swept_cost(gibbs: Gibbs, team: Team, block: Block, depth: float) -> float:
    """⟨P, C⟩ at unit mass if the latest pass was as good as a `measure` to `depth`, or else NaN."""
    return _swept_cost(gibbs, team, block, depth) if is_streamed(gibbs) else np.nan


@inline
def column_minima(gibbs: Gibbs, team: Team, block: Block, reg: float, g: Floats) -> None:
    if tiles.holds_whole(gibbs, team, block):
        tiles.column_minima(gibbs, team, block, g)
    else:
        minima.column_minima(gibbs, team, block, reg, g)


@inline
def build(gibbs: Gibbs, team: Team, block: Block, reg: float, depth: float, single: bool) -> None:
    tiles.build(gibbs, team, block, reg, depth, single)
    if is_streamed(gibbs):
        gibbs.built[0].single = single
        minima.find_floors(gibbs, team, block)


@inline
def sweep(gibbs: Gibbs, team: Team, block: Block, x: Scalings, power: float, v: Floats) -> None:
    if is_streamed(gibbs):
        _pass(gibbs, team, block, x, power, v)
    else:
        stored.sweep(gibbs, team, block, x, power, v)


@inline
def measure(
    gibbs: Gibbs, team: Team, block: Block, x: Scalings, power: float, depth: float, spare: Floats
) -> float:
    gibbs.built[0].depth, gibbs.built[0].single = min(depth, FULL_DEPTH), False
    if is_streamed(gibbs):
        return _pass(gibbs, team, block, x, power, x.v)
    return stored.measure(gibbs, team, block, x, power, spare)
