"""The least costs of the rows and the columns of a streamed kernel, found piece by piece."""

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import LOG2_E
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.matmul import Reals
from fastot._kernels.base.simd import WIDE, WIDTH, load, load_wide, store
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.gibbs import pieces, sample
from fastot._kernels.entropic.gibbs.gibbs import (
    BUILT_DEPTH,
    BUILT_REG,
    BUILT_SINGLE,
    FULL_DEPTH,
    Gibbs,
    gather_minima,
    group_count,
)
from fastot._kernels.entropic.gibbs.pieces import (
    BAND,
    CHUNK,
    HAS_FACTORS,
    NEXT,
    PIECE,
    Room,
    band_rows,
    claim_work,
    group_bands,
)
from fastot._kernels.entropic.gibbs.softmin import FAR
from fastot._kernels.model.block import Block
from fastot._runtime.compile import helper, inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team, spread, stopped


@helper
def _piece_minima(
    team: Team, gibbs: Gibbs, block: Block, room: Room, band: int, chunk: int, costs: Floats,
    least: Floats,
) -> None:  # fmt: skip
    """Write a piece's `costs`, in float32 if there are factors, and each row's `least` C - base."""
    rows = band_rows(block, band)
    if room.counters[HAS_FACTORS]:
        singles, base = costs.view(np.float32), room.base[CHUNK * chunk :]
        pieces.single_costs(room, block, rows, chunk, singles)
        for k in range(len(rows)):
            wide = load_wide(singles, CHUNK * k) - load_wide(base, 0)
            for j in range(WIDE, CHUNK, WIDE):
                wide = simd.minimum(load_wide(singles, CHUNK * k + j) - load_wide(base, j), wide)
            least[k] = simd.least(wide) * (gibbs.built[BUILT_REG] / LOG2_E)
        return
    stride = pieces.double_costs(team, room, block, rows, chunk, costs)
    for k in range(len(rows)):
        low = simd.double(FAR)
        for j in range(0, stride, WIDTH):
            reduced = load(costs, stride * k + j) - load(gibbs.base, CHUNK * chunk + j)
            low = simd.minimum(reduced, low)
        least[k] = simd.least(low)


@helper
def _floors_worker(team: Team, thread: int, gibbs: Gibbs, block: Block, room: Room) -> None:
    own, (bands, chunks) = room.threads[thread], room.gaps.shape
    least = own[PIECE : PIECE + chunks * BAND].reshape(chunks, BAND)
    while True:
        band = claim_work(team, room, bands)
        if band >= bands:
            return
        for chunk in range(chunks):
            _piece_minima(team, gibbs, block, room, band, chunk, own, least[chunk])
        rows = band_rows(block, band)
        for k, i in enumerate(rows):
            gibbs.floor[i] = FAR
            for chunk in range(chunks):
                gibbs.floor[i] = min(gibbs.floor[i], least[chunk, k])
        for chunk in range(chunks):
            gap = np.inf
            for k, i in enumerate(rows):
                gap = min(gap, least[chunk, k] - gibbs.floor[i])
            room.gaps[band, chunk] = int(min(gap / gibbs.built[BUILT_REG] / 2, 255.0))


@on_demand
def find_floors(gibbs: Gibbs, team: Team, block: Block) -> None:
    """Build a streamed kernel: set the rows' floors and the pieces' gaps, and forget the sample."""
    room = pieces.lay_out(gibbs.room, block, team.n_threads)
    pieces.prepare(room, block, gibbs.base, LOG2_E / gibbs.built[BUILT_REG])
    # At full depth the floors are exact, as those of a stored kernel are.
    room.counters[HAS_FACTORS] *= gibbs.built[BUILT_DEPTH] < FULL_DEPTH
    gibbs.built[BUILT_SINGLE] *= room.counters[HAS_FACTORS]
    sample.reset(room.sample)
    room.counters[NEXT], room.costs[-1] = 0, np.nan
    spread(team, _floors_worker, (gibbs, block, room))


@inline
def _lower_columns(costs: Reals, stride: int, unit: float, floors: Floats, least: Floats) -> None:
    """Lower `least` to the piece's costs, in this `unit`, less the `floors` of their rows."""
    for k in range(floors.size):
        for j in range(0, least.size, WIDTH):
            reduced = simd.double(load(costs, stride * k + j)) * unit - floors[k]
            store(least, j, simd.minimum(reduced, load(least, j)))


@helper
def _lower_by_band(
    team: Team, gibbs: Gibbs, block: Block, room: Room, band: int, own: Floats, least: Floats
) -> None:
    """Lower `least` to the band's costs, once each row's least is taken off."""
    floors, found, height = scratch(BAND), scratch(BAND), len(band_rows(block, band))
    step = PIECE // 2 if room.counters[HAS_FACTORS] else PIECE
    vectors.fill(floors, FAR)
    for chunk in range(room.gaps.shape[1]):
        _piece_minima(team, gibbs, block, room, band, chunk, own[step * chunk :], found)
        for k in range(height):
            floors[k] = min(floors[k], found[k])
    for chunk in range(room.gaps.shape[1]):
        costs, part = own[step * chunk :], least[CHUNK * chunk : CHUNK * (chunk + 1)]
        if room.counters[HAS_FACTORS]:
            unit = gibbs.built[BUILT_REG] / LOG2_E
            _lower_columns(costs.view(np.float32), CHUNK, unit, floors[:height], part)
        else:
            _lower_columns(costs, part.size, 1.0, floors[:height], part)


@helper
def _columns_worker(
    team: Team, thread: int, gibbs: Gibbs, block: Block, room: Room, groups: int
) -> None:
    while True:
        group = claim_work(team, room, groups)
        if group >= groups:
            return
        least = gibbs.partial[group * block.stride : (group + 1) * block.stride]
        vectors.fill(least, np.inf)
        for band in group_bands(room, group, groups):
            if not stopped(team):
                _lower_by_band(team, gibbs, block, room, band, room.threads[thread], least)


@on_demand
def column_minima(gibbs: Gibbs, team: Team, block: Block, reg: float, g: Floats) -> None:
    """As in `gibbs`, to within a small part of `reg`."""
    room = pieces.lay_out(gibbs.room, block, team.n_threads)
    groups = min(group_count(block.rows.size, block.stride), len(room.gaps))
    vectors.fill(gibbs.base[: block.stride], 0.0)
    pieces.prepare(room, block, gibbs.base, LOG2_E / reg)
    gibbs.built[BUILT_REG], room.counters[NEXT] = reg, 0
    spread(team, _columns_worker, (gibbs, block, room, groups))
    gather_minima(gibbs.partial, groups, block.stride, g)
    for j in range(block.columns.size, block.stride):
        g[j] = np.inf
