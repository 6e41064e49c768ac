"""A pass over a Gibbs kernel that is never stored, and products with a sparse sample of it.

The kernel is K[i, j] = 2**(p[i] + q[j] - rate·C[i, j]). A pass gives K·b and Kᵀ·a together, from
pieces that stay in the cache. To steer, their costs come from a float32 product of the points.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.elementary import exp2, exp2_single
from fastot._kernels.base.matmul import Reals, multiply
from fastot._kernels.base.simd import WIDE, WIDTH, fma, load, load_wide, store
from fastot._kernels.base.types import Floats, Indices, Ints, Singles, unsigned
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.laplacian import uniform
from fastot._kernels.entropic.soft import BAND, CHUNK
from fastot._kernels.model.block import block_space, open_block
from fastot._kernels.model.ground import Ground
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, alone, claim, share, spread, stopped

SLOTS = 128  # the most entries that a row keeps in the sample
TICKETS = 4096


class Costs(NamedTuple):
    """The columns come in chunks of CHUNK, whose padding has a b of 0 and a q of -inf."""

    ground: Ground
    rows: Indices
    columns: Indices
    rate: float
    # Factors of rate·C in float32, or of its square if `has_root`. They may be empty.
    x: Singles
    panels: Singles
    has_root: bool


class Pass(NamedTuple):
    single: bool  # whether to work in float32
    p: Floats
    a: Floats
    q: Floats
    b: Floats
    row_sums: Floats  # out; it starts at 0, like the next two
    column_sums: Floats  # out: (groups, chunks, CHUNK). The bands of rows form fixed groups.
    paid: Floats  # out, in float64 only: each group's part of Σ a·K·b·C


class Sample(NamedTuple):
    """Entry (i, j) is kept with the chance rates[i]·K[i, j]·b[j], and divided by that chance.

    A row's rate falls until its entries fit, so it keeps light ones too if it has few heavy ones.
    """

    columns: Indices  # (rows, SLOTS)
    weights: Singles
    counts: Ints
    rates: Floats
    tickets: Singles  # the numbers below TICKETS, shuffled, and then the first CHUNK again


@helper
def _thin(sample: Sample, i: int, count: int, seed: int) -> int:
    """Lower the row's rate until some of its slots are free, and return its new count."""
    columns, weights = sample.columns[i], sample.weights[i]
    while 4 * count > 3 * SLOTS:
        sample.rates[i] *= 0.5
        kept, rate, seed = 0, sample.rates[i], seed + (1 << 52)
        for k in range(count):
            weight = weights[k]
            columns[kept], weights[kept] = columns[k], max(weight, 1 / rate)
            kept += uniform(seed + k) < weight * rate
        count = kept
    return count


@inline
def _draw(sample: Sample, i: int, first: int, terms: Reals, b: Reals, seed: int) -> None:
    """Sample one chunk of row i. Its tickets start at a random place, with a random fraction."""
    seed += (i << 28) + first
    luck, count, rate = TICKETS * uniform(seed), sample.counts[i], sample.rates[i]
    tickets, fraction = sample.tickets[int(luck) :], luck - int(luck)
    for j in range(0, CHUNK, WIDTH):
        shares = simd.single(load(terms, j) * load(b, j))
        drawn = simd.mask_less(load(tickets, j), shares * (rate * TICKETS) - fraction)
        if not drawn:
            continue
        while drawn:
            k, drawn = unsigned(j + simd.lowest_bit(drawn)), drawn & (drawn - 1)
            sample.columns[i, count] = unsigned(first) + k
            sample.weights[i, count] = min(max(terms[k] * b[k], 1 / rate), 1e30)
            count += 1
        if count > SLOTS - WIDTH:
            count, rate = _thin(sample, i, count, seed + j), sample.rates[i]
    sample.counts[i] = count


@inline
def _add_singles(terms: Singles, p: float, a: float, has_root: bool, columns: Singles) -> float:
    """Turn a row's costs into its terms, add a times these to the columns' sums, and sum them.

    `columns` has q, b and those sums, one after another.
    """
    total = load_wide(columns, CHUNK) * 0.0
    for j in range(0, CHUNK, WIDE):
        costs = load_wide(terms, j)
        costs = simd.sqrt(simd.maximum(costs, 0.0)) if has_root else costs
        entries = exp2_single(simd.minimum((load_wide(columns, j) + p) - costs, 80.0), -60.0)
        store(terms, j, entries)
        store(columns, 2 * CHUNK + j, fma(entries, a, load_wide(columns, 2 * CHUNK + j)))
        total = fma(entries, load_wide(columns, CHUNK + j), total)
    return simd.total(simd.fold(total))


@inline
def _add_doubles(
    terms: Floats, p: float, a: float, rate: float, columns: tuple[Floats, Floats, Floats]
) -> tuple[float, float]:
    """The same in float64. It also sums the terms times their costs."""
    (q, b, sums), total, paid = columns, simd.double(0.0), simd.double(0.0)
    for j in range(0, CHUNK, WIDTH):
        costs = load(terms, j)
        entries = exp2(simd.minimum(fma(costs, -rate, load(q, j) + p), 900.0), -700.0)
        store(terms, j, entries)
        store(sums, j, fma(entries, a, load(sums, j)))
        entries *= load(b, j)
        total, paid = total + entries, fma(entries, costs, paid)
    return simd.total(total), simd.total(paid)


class _Job(NamedTuple):
    costs: Costs
    io: Pass
    sample: Sample
    seed: int  # of the draws; negative for none


@helper
def _piece_in_singles(
    job: _Job, group: int, band: range, chunk: int, room: tuple[Singles, Singles, Indices]
) -> None:
    (costs, io, sample, seed), (terms, columns, places) = job, room
    multiply(costs.x[band.start : band.stop], places[: len(band)], costs.panels[chunk], terms)
    for j in range(0, CHUNK, WIDTH):
        store(columns, j, load(io.q[chunk], j))
        store(columns, CHUNK + j, load(io.b[chunk], j))
        store(columns, 2 * CHUNK + j, 0.0)
    for i in band:
        row = terms[i - band.start]
        io.row_sums[i] += _add_singles(row, io.p[i], io.a[i], costs.has_root, columns)
        if seed >= 0:
            _draw(sample, i, CHUNK * chunk, row, columns[CHUNK:], seed)
    sums = io.column_sums[group, chunk]
    for j in range(0, CHUNK, WIDTH):
        store(sums, j, load(sums, j) + load(columns, 2 * CHUNK + j))


@helper
def _piece_in_doubles(
    team: Team, job: _Job, group: int, band: range, chunk: int, space: Floats
) -> None:
    costs, io, sample, seed = job
    rows, paid = costs.rows[band.start : band.stop], 0.0
    block = open_block(team, costs.ground, rows, costs.columns[chunk], space)
    columns = io.q[chunk], io.b[chunk], io.column_sums[group, chunk]
    for i in band:
        row = block.values[CHUNK * (i - band.start) :]
        total, cost = _add_doubles(row, io.p[i], io.a[i], costs.rate, columns)
        io.row_sums[i], paid = io.row_sums[i] + total, paid + io.a[i] * cost
        if seed >= 0:
            _draw(sample, i, CHUNK * chunk, row, io.b[chunk], seed)
    io.paid[group] += paid


@allocating
def _pass_worker(team: Team, thread: int, job: _Job, counter: Ints) -> None:
    n, groups, places = job.io.p.size, job.io.paid.size, np.empty(BAND, np.uint32)
    for i in range(BAND):
        places[i] = i
    space, bands = block_space(job.costs.ground, BAND, CHUNK, 1), -(-n // BAND)
    terms = aligned(BAND * CHUNK // 2).view(np.float32).reshape(BAND, CHUNK)
    room = terms, aligned(2 * CHUNK).view(np.float32), places
    while True:
        claimed = claim(team, counter, 1, groups)
        if not len(claimed):
            return
        group = claimed.start
        for first in range(bands * group // groups, bands * (group + 1) // groups):
            band = range(BAND * first, min(BAND * first + BAND, n))
            for chunk in range(len(job.costs.columns)):
                if stopped(team):
                    return
                if job.io.single:
                    _piece_in_singles(job, group, band, chunk, room)
                else:
                    _piece_in_doubles(alone(team), job, group, band, chunk, space)


@kernel
def run_pass(team: Team, costs: Costs, io: Pass, sample: Sample, seed: int) -> bool:
    """Fill `io`, and add to the `sample` unless the seed is negative. Return whether to go on."""
    spread(team, _pass_worker, (_Job(costs, io, sample, seed), np.zeros(1, np.int64)))
    return not stopped(team)


class Trip(NamedTuple):
    """z = S·v, and then Sᵀ·u, where u is `fixed` plus `weights` times z, or over z."""

    v: Floats
    fixed: Floats
    weights: Floats
    divides: bool
    z: Floats  # out
    sums: Floats  # out: (groups, columns)


@helper
def _trip_worker(team: Team, thread: int, sample: Sample, trip: Trip) -> None:
    n, groups = trip.z.size, len(trip.sums)
    for group in share(team, thread, groups):
        sums = trip.sums[group]
        for j in range(sums.size):
            sums[j] = 0.0
        for i in range(n * group // groups, n * (group + 1) // groups):
            columns, weights, count = sample.columns[i], sample.weights[i], sample.counts[i]
            z = other = 0.0  # Two sums hide the time of an addition.
            for k in range(count):
                z, other = other, z + weights[k] * trip.v[columns[k]]
            trip.z[i] = z = z + other
            u = trip.fixed[i] + trip.weights[i] * ((1 / z if z else 0.0) if trip.divides else z)
            for k in range(count):
                sums[columns[k]] += u * weights[k]


@kernel
def round_trip(team: Team, sample: Sample, trip: Trip) -> None:
    spread(team, _trip_worker, (sample, trip))
