"""The least costs of the rows and the columns of a streamed kernel, found piece by piece."""

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import LOG2_E
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.matmul import Reals
from fastot._kernels.base.simd import WIDE, WIDTH, load, load_wide, store
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.gibbs import pieces
from fastot._kernels.entropic.gibbs.gibbs import FULL_DEPTH, Gibbs, gather_minima, group_count
from fastot._kernels.entropic.gibbs.pieces import (
    BAND,
    CHUNK,
    PIECE,
    Stream,
    band_rows,
    claim_task,
    group_bands,
)
from fastot._kernels.entropic.gibbs.softmin import FAR
from fastot._kernels.model.block import Block, least_reduced
from fastot._runtime.compile import helper, inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team, spread, stopped


@helper
def _piece_minima(
    team: Team, gibbs: Gibbs, block: Block, stream: Stream, band: int, chunk: int, costs: Floats,
    least: Floats,
) -> None:  # fmt: skip
    """Write a piece's `costs`, in float32 if there are factors, and each row's `least` C - base."""
    rows = band_rows(block, band)
    if stream.state[0].has_factors:
        singles, base = costs.view(np.float32), stream.base[CHUNK * chunk :]
        pieces.single_costs(stream, block, rows, chunk, singles)
        for k in range(len(rows)):
            wide = load_wide(singles, CHUNK * k) - load_wide(base, 0)
            for j in range(WIDE, CHUNK, WIDE):
                wide = simd.minimum(load_wide(singles, CHUNK * k + j) - load_wide(base, j), wide)
            least[k] = simd.least(wide) * (gibbs.built[0].reg / LOG2_E)
        return
    piece = pieces.double_costs(team, stream, block, rows, chunk, costs)
    for k in range(len(rows)):
        least[k] = min(least_reduced(piece, piece.stride * k, gibbs.base[CHUNK * chunk :]), FAR)


@helper
def _floors_worker(team: Team, thread: int, gibbs: Gibbs, block: Block, stream: Stream) -> None:
    own, (bands, chunks) = stream.threads[thread], stream.gaps.shape
    least = own[PIECE : PIECE + chunks * BAND].reshape(chunks, BAND)
    while True:
        band = claim_task(team, stream, bands)
        if band >= bands:
            return
        for chunk in range(chunks):
            _piece_minima(team, gibbs, block, stream, band, chunk, own, least[chunk])
        rows = band_rows(block, band)
        for k, i in enumerate(rows):
            gibbs.floor[i] = FAR
            for chunk in range(chunks):
                gibbs.floor[i] = min(gibbs.floor[i], least[chunk, k])
        for chunk in range(chunks):
            gap = np.inf
            for k, i in enumerate(rows):
                gap = min(gap, least[chunk, k] - gibbs.floor[i])
            stream.gaps[band, chunk] = int(min(gap / gibbs.built[0].reg / 2, 255.0))


@on_demand
def find_floors(gibbs: Gibbs, team: Team, block: Block) -> None:
    """Build a streamed kernel: set the rows' floors and the pieces' gaps, and forget the sample."""
    stream = pieces.lay_out(gibbs.stream, block, team.n_threads)
    pieces.prepare(stream, block, gibbs.base, LOG2_E / gibbs.built[0].reg)
    # At full depth the floors are exact, as those of a stored kernel are.
    stream.state[0].has_factors &= gibbs.built[0].depth < FULL_DEPTH
    gibbs.built[0].single &= stream.state[0].has_factors
    stream.sample.origin[0] = np.nan
    stream.state[0].next_task, stream.state[0].swept_cost = 0, np.nan
    spread(team, _floors_worker, (gibbs, block, stream))
    pieces.end_pass(stream)


@inline
def _lower_columns(costs: Reals, stride: int, unit: float, floors: Floats, least: Floats) -> None:
    """Lower `least` to the piece's costs, in this `unit`, less the `floors` of their rows."""
    for k in range(floors.size):
        for j in range(0, least.size, WIDTH):
            reduced = simd.double(load(costs, stride * k + j)) * unit - floors[k]
            store(least, j, simd.minimum(reduced, load(least, j)))


@helper
def _lower_by_band(
    team: Team, gibbs: Gibbs, block: Block, stream: Stream, band: int, own: Floats, least: Floats
) -> None:
    """Lower `least` to the band's costs, once each row's least is taken off."""
    floors, found, height = scratch(BAND), scratch(BAND), len(band_rows(block, band))
    step = PIECE // 2 if stream.state[0].has_factors else PIECE
    vectors.fill(floors, FAR)
    for chunk in range(stream.gaps.shape[1]):
        _piece_minima(team, gibbs, block, stream, band, chunk, own[step * chunk :], found)
        for k in range(height):
            floors[k] = min(floors[k], found[k])
    for chunk in range(stream.gaps.shape[1]):
        costs, part = own[step * chunk :], least[CHUNK * chunk : CHUNK * (chunk + 1)]
        if stream.state[0].has_factors:
            unit = gibbs.built[0].reg / LOG2_E
            _lower_columns(costs.view(np.float32), CHUNK, unit, floors[:height], part)
        else:
            _lower_columns(costs, part.size, 1.0, floors[:height], part)


@helper
def _columns_worker(
    team: Team, thread: int, gibbs: Gibbs, block: Block, stream: Stream, groups: int
) -> None:
    while True:
        group = claim_task(team, stream, groups)
        if group >= groups:
            return
        least = gibbs.partial[group * block.stride : (group + 1) * block.stride]
        vectors.fill(least, np.inf)
        for band in group_bands(stream, group, groups):
            if not stopped(team):
                _lower_by_band(team, gibbs, block, stream, band, stream.threads[thread], least)


@on_demand
def column_minima(gibbs: Gibbs, team: Team, block: Block, reg: float, g: Floats) -> None:
    """As in `gibbs`, to within a small part of `reg`."""
    stream = pieces.lay_out(gibbs.stream, block, team.n_threads)
    groups = min(group_count(block.rows.size, block.stride), len(stream.gaps))
    vectors.fill(gibbs.base[: block.stride], 0.0)
    pieces.prepare(stream, block, gibbs.base, LOG2_E / reg)
    gibbs.built[0].reg, stream.state[0].next_task = reg, 0
    spread(team, _columns_worker, (gibbs, block, stream, groups))
    pieces.end_pass(stream)
    gather_minima(gibbs.partial, groups, block.stride, g)
    for j in range(block.columns.size, block.stride):
        g[j] = np.inf
