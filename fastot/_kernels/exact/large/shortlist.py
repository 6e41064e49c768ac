"""Each row's cheapest columns under a potential, from one pass that stores no costs."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, load
from fastot._kernels.base.types import Floats, Indices, Ints, unsigned
from fastot._kernels.model.block import Block, block_space, open_block
from fastot._kernels.model.ground import Ground
from fastot._kernels.model.network import Network
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, alone, claims, spread, stopped

LISTED = 256  # arcs from a row; `Lists.network` has room for one more
_BAND, CHUNK = 192, 256


class Lists(NamedTuple):
    """Column j is the node ``first + j`` of the network, whose rows are those of `bins`."""

    network: Network
    rest: Floats  # for each row: at most C - g in the columns that it does not list
    bins: Indices
    columns: Indices  # their bins, in chunks
    g: Floats  # padded with -inf
    first: int


@inline
def _reduced(lists: Lists, arc: int) -> float:
    column = lists.network.heads[unsigned(arc)] - lists.first
    return lists.network.costs[unsigned(arc)] - lists.g[unsigned(column)]


@helper
def _shorten(lists: Lists, i: int) -> None:
    """Drop the arcs from the mean reduced cost on, until some room is free. The best one stays."""
    starts, stops, heads, costs = lists.network
    while 4 * (stops[i] - starts[i]) > 3 * LISTED:
        arcs, least, most, total = range(starts[i], stops[i]), np.inf, -np.inf, 0.0
        for arc in arcs:
            reduced = _reduced(lists, arc)
            least, most, total = min(least, reduced), max(most, reduced), total + reduced
        bound, kept = min(max(total / len(arcs), least), most), arcs.start
        for arc in arcs:
            reduced = _reduced(lists, arc)
            heads[unsigned(kept)] = heads[unsigned(arc)]
            costs[unsigned(kept)] = costs[unsigned(arc)]
            kept += (reduced < bound) | ((reduced == least) & (kept < arcs.start + LISTED // 2))
        stops[i], lists.rest[i] = kept, bound


@inline
def _list_chunk(block: Block, at: int, lists: Lists, i: int, first: int) -> None:
    starts, stops, heads, costs = lists.network
    for j in range(0, CHUNK, WIDTH):
        low = simd.mask_less(load(block.values, at + j) - load(lists.g, first + j), lists.rest[i])
        if not low:
            continue
        while low:
            k, low, arc = j + simd.lowest_bit(low), low & (low - 1), unsigned(stops[i])
            heads[arc], costs[arc] = lists.first + first + k, block.values[unsigned(at + k)]
            stops[i] += 1
        if stops[i] - starts[i] > LISTED - WIDTH:
            _shorten(lists, i)


@helper
def _list_band(
    team: Team, ground: Ground, lists: Lists, rows: Indices, bins: Indices, space: Floats
) -> None:
    for k in range(rows.size):
        i = rows[k]
        bins[k], lists.rest[i] = lists.bins[i], np.inf
        lists.network.stops[i] = lists.network.starts[i]
    for chunk in range(len(lists.columns)):
        block = open_block(team, ground, bins[: rows.size], lists.columns[chunk], space)
        if stopped(team):
            return
        for k in range(rows.size):
            _list_chunk(block, k * CHUNK, lists, rows[k], chunk * CHUNK)


@allocating
def _worker(team: Team, thread: int, job: tuple[Ground, Lists, Indices], counter: Ints) -> None:
    ground, lists, rows = job
    bins, space = np.empty(_BAND, np.uint32), block_space(ground, _BAND, CHUNK, 1)
    for claimed in claims(team, counter, _BAND, rows.size):
        _list_band(alone(team), ground, lists, rows[claimed.start : claimed.stop], bins, space)


@kernel
def list_rows(team: Team, ground: Ground, lists: Lists, rows: Indices) -> bool:
    """Write the lists of these `rows` anew. Return whether that ran to its end."""
    spread(team, _worker, ((ground, lists, rows), np.zeros(1, np.int64)))
    return not stopped(team)
