"""Approximate neighbours: each query searches only the k-means cells that are nearest to it.

Float32 products rule points out, with a margin for their rounding, and the rest are measured in
float64. So the result is the exact one among the points of those cells.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.matmul import PANEL_BYTES, multiply
from fastot._kernels.base.simd import WIDTH, load
from fastot._kernels.base.types import Floats, Indices, Ints, Singles, signed, unsigned
from fastot._kernels.tsne.neighbors import Heaps, offer, squared_distance
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, claim, report, spread, stopped

PANEL = PANEL_BYTES // 4  # points
BATCH = 192  # queries that search together
_SPAN = 8 * PANEL  # points that they meet at a time


class Cells(NamedTuple):
    """The product of a query's factor and a panel's point is at most their squared distance."""

    centres: Singles  # their panels
    starts: Ints  # of each cell in `members`, in whole panels
    sizes: Ints
    members: Indices
    points: Floats  # of the members, in that order
    panels: Singles


class Queries(NamedTuple):
    """In the order of the search, in which similar ones follow each other."""

    rows: Indices  # of the `points`, and of the heaps
    points: Floats
    factors: Singles
    skip_self: bool
    probes: int  # the cells that each searches


@allocating
def _places() -> Indices:
    places = np.empty(BATCH, np.uint32)
    for k in range(BATCH):
        places[k] = k
    return places


@allocating
def _nearest_worker(
    team: Team, thread: int, factors: Singles, centres: Singles, out: Indices, counter: Ints
) -> None:
    count = centres.size // factors.shape[1]
    places, distances = _places(), np.empty((BATCH, count), np.float32)
    while True:
        claimed = claim(team, counter, BATCH, out.size)
        if not len(claimed):
            return
        multiply(factors[claimed.start :], places[: len(claimed)], centres, distances)
        for k in range(len(claimed)):
            lanes, where = simd.single(np.inf), simd.single(0.0)
            for cell in range(0, count, WIDTH):
                own = load(distances, k * count + cell)
                where, lanes = simd.where_less(own, lanes, cell, where), simd.minimum(own, lanes)
            cells = simd.where_less(simd.least(lanes), lanes, np.inf, where + simd.ramp())
            out[claimed.start + k] = simd.least(cells)


@kernel
def nearest_centres(team: Team, factors: Singles, centres: Singles, out: Indices) -> None:
    """The padding of the `centres` must be far from everything."""
    spread(team, _nearest_worker, (factors, centres, out, np.zeros(1, np.int64)))


class _Room(NamedTuple):
    places: Indices
    distances: Singles  # (BATCH, cells)
    products: Singles
    chosen: Heaps  # of one query's cells
    askers: Indices  # (cells, BATCH): the queries that search each cell
    counts: Ints
    nearest: Floats  # each cell's distance from the nearest of those


@helper
def _choose_cells(queries: Queries, cells: Cells, batch: range, room: _Room) -> None:
    count, values, labels = cells.sizes.size, room.chosen.squared[0], room.chosen.labels[0]
    multiply(
        queries.factors[batch.start :], room.places[: len(batch)], cells.centres, room.distances
    )
    nearest = room.nearest
    for cell in range(count):
        room.counts[cell], nearest[cell] = 0, np.inf
    for k in range(len(batch)):
        for rank in range(values.size):
            values[rank], labels[rank] = np.inf, count
        for cell in range(count):
            if room.distances[k, cell] < values[0]:
                offer(values, labels, np.float64(room.distances[k, cell]), cell)
        for rank in range(values.size):
            cell = labels[rank]
            room.askers[cell, room.counts[cell]] = k
            room.counts[cell], nearest[cell] = (
                room.counts[cell] + 1,
                min(nearest[cell], values[rank]),
            )


@inline
def _take_span(
    queries: Queries, cells: Cells, i: int, span: range, bounds: Singles, heaps: Heaps
) -> None:
    point, values, labels = queries.points[i], heaps.squared[i], heaps.labels[i]
    for at in range(0, len(span), WIDTH):
        slots = simd.mask_less(load(bounds, at), values[0] * (1 + 2e-6) + 1e-37)
        slots &= (1 << min(len(span) - at, WIDTH)) - 1
        while slots:
            place, slots = unsigned(span.start + at + simd.lowest_bit(slots)), slots & (slots - 1)
            if not (queries.skip_self and cells.members[place] == i):
                squared = squared_distance(point, cells.points[place])
                offer(values, labels, squared, signed(cells.members[place]))


@helper
def _search_cell(
    queries: Queries, cells: Cells, first: int, cell: int, room: _Room, heaps: Heaps
) -> None:
    askers, depth = room.askers[cell, : room.counts[cell]], queries.factors.shape[1]
    stop = cells.starts[cell] + cells.sizes[cell]
    for start in range(cells.starts[cell], stop, _SPAN):
        span = range(start, min(start + _SPAN, stop))
        width = len(span) + -len(span) % PANEL
        bounds = room.products[: BATCH * width].reshape(BATCH, width)
        multiply(queries.factors[first:], askers, cells.panels[start * depth :], bounds)
        for k in askers:
            _take_span(queries, cells, signed(queries.rows[first + k]), span, bounds[k], heaps)


@allocating
def _search_worker(
    team: Team, thread: int, queries: Queries, cells: Cells, heaps: Heaps, counter: Ints
) -> None:
    count, width = cells.sizes.size, cells.centres.size // queries.factors.shape[1]
    room = _Room(
        _places(),
        np.empty((BATCH, width), np.float32),
        np.empty(BATCH * _SPAN, np.float32),
        Heaps(np.empty((1, queries.probes)), np.empty((1, queries.probes), np.int32)),
        np.empty((count, BATCH), np.uint32),
        np.empty(count, np.int64),
        np.empty(count),
    )
    nearest = room.nearest
    while True:
        batch = claim(team, counter, BATCH, queries.rows.size)
        if not len(batch):
            return
        _choose_cells(queries, cells, batch, room)
        while not stopped(team):  # Near cells go first, so that the limits tighten early.
            cell = 0
            for other in range(count):
                cell = other if nearest[other] < nearest[cell] else cell
            if nearest[cell] == np.inf:
                break
            nearest[cell] = np.inf
            _search_cell(queries, cells, batch.start, cell, room, heaps)
        report(team, len(batch))


@kernel
def search_cells(team: Team, queries: Queries, cells: Cells, heaps: Heaps) -> bool:
    """Improve `heaps`. Return whether the search ran to its end."""
    spread(team, _search_worker, (queries, cells, heaps, np.zeros(1, np.int64)))
    return not stopped(team)
