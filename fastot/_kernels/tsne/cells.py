"""Approximate neighbours: each query searches only some of the k-means cells.

It searches its few nearest cells first. They give it k neighbours, and it then searches every other
cell whose centre is about as near as the last of these. That adds little in a dense place, and most
of the cells for a point that lies alone.

The cells are chosen in float64. Within a cell, float32 products about its own centre and at its own
scale rule points out, with a margin for their rounding, and the rest are measured in float64. So
the result is the exact one among the points of those cells, whatever other cells hold.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.matmul import (
    HEIGHT,
    PANEL_BYTES,
    SQUARED_GAPS,
    multiply,
    sum_tile,
    tile_rows,
)
from fastot._kernels.base.nearest import Nearest, offer
from fastot._kernels.base.simd import WIDTH, load
from fastot._kernels.base.types import Floats, Indices, Ints, Singles, signed, unsigned
from fastot._kernels.tsne.neighbors import FARTHEST, squared_distance
from fastot._runtime.compile import allocating, helper, inline, kernel, reassociating
from fastot._runtime.team import Team, claims, report, spread, stopped

PANEL = PANEL_BYTES // 4  # points
BATCH = 192  # queries that search together
_SPAN = 8 * PANEL  # points that they meet at a time
_ABOUT_AS_NEAR = 1.3  # a ratio of squared distances


class Voronoi(NamedTuple):
    """The points by cells. For a query x and a point y, less their cell's centre and times its
    scale, |x − y|² is at least the product of (−2x, m·|x|², 1) and (y, 1, m·|y|²)."""

    centres: Floats
    centre_panels: Floats
    scales: Floats  # one over the median distance of each cell's points from its centre
    margin: float  # m
    starts: Ints  # of each cell in `members`, in whole panels
    sizes: Ints
    members: Indices
    points: Floats  # of the members, in that order
    panels: Singles  # their factors


class Homes(NamedTuple):
    """The nearest centre of each point."""

    cells: Indices
    squared: Floats  # its distance


class Queries(NamedTuple):
    """The points that search. Similar ones should follow each other in `rows`."""

    rows: Indices  # of the `points`, of `found` and of `met`
    points: Floats
    skip_self: bool
    probes: int  # the cells that each searches first
    handicaps: Floats  # added to the squared distances of the other cells' centres
    found: Nearest
    met: Ints  # counts the points in the cells that each searches
    is_progress: bool


@helper
def _measure_centres(points: Floats, rows: Indices, panels: Floats, out: Floats) -> None:
    """Fill row k of `out` with the squared distances from ``points[rows[k]]`` to the centres."""
    width = out.shape[1]
    for j in range(0, width, simd.span(panels)):
        for first in range(0, rows.size, HEIGHT):
            sums = sum_tile(SQUARED_GAPS, points, tile_rows(rows, first), panels, j, (0, 1))
            for k in range(HEIGHT):  # BATCH is a multiple of HEIGHT.
                simd.store_first(out, (first + k) * width + j, sums[k], width - j)


@inline
def _least_at(values: Floats) -> int:
    best, least = 0, np.inf
    for k in range(len(values)):
        if values[k] < least:
            best, least = k, values[k]
    return best


@allocating
def _nearest_worker(
    team: Team, thread: int, points: Floats, panels: Floats, count: int, out: Homes, counter: Ints
) -> None:
    rows, distances = np.empty(BATCH, np.uint32), np.empty((BATCH, count))
    for batch in claims(team, counter, BATCH, len(points)):
        for k in range(len(batch)):
            rows[k] = batch.start + k
        _measure_centres(points, rows[: len(batch)], panels, distances)
        for k in range(len(batch)):
            cell = _least_at(distances[k])
            out.cells[rows[k]], out.squared[rows[k]] = cell, distances[k, cell]


@kernel
def nearest_centres(team: Team, points: Floats, panels: Floats, count: int, out: Homes) -> None:
    """Fill `out` with each point's nearest of the `count` centres in `panels`."""
    spread(team, _nearest_worker, (points, panels, count, out, np.zeros(1, np.int64)))


class _Requests(NamedTuple):
    """Which queries of a batch ask for which cells."""

    distances: Floats  # (BATCH, cells), and inf once the query has asked for the cell
    factors: Singles  # (BATCH, d + 2): of the queries, for one cell
    products: Singles
    chosen: Nearest  # of one query's cells
    askers: Indices  # (cells, BATCH): the queries that are to search each cell
    counts: Ints
    closest: Floats  # each cell's distance from the nearest of those


@inline
def _ask(asked: _Requests, k: int, cell: int) -> None:
    asked.askers[cell, asked.counts[cell]] = k
    asked.counts[cell] += 1
    asked.closest[cell] = min(asked.closest[cell], asked.distances[k, cell])
    asked.distances[k, cell] = np.inf


@helper
def _ask_nearest(asked: _Requests, k: int) -> None:
    distances, values, labels = asked.distances[k], asked.chosen.values[0], asked.chosen.labels[0]
    for rank in range(values.size):
        values[rank], labels[rank] = np.inf, distances.size
    for cell in range(distances.size):
        if distances[cell] < values[0]:
            offer(values, labels, distances[cell], cell)
    for cell in labels:
        _ask(asked, k, cell)


@helper
def _ask_within(asked: _Requests, k: int, handicaps: Floats, reach: float) -> None:
    distances = asked.distances[k]
    for cell in range(distances.size):
        if distances[cell] + handicaps[cell] < reach:
            _ask(asked, k, cell)


@reassociating
def _write_factor(point: Floats, centre: Floats, scale: float, margin: float, out: Singles) -> None:
    norm = 0.0
    for axis in range(len(point)):
        x = (point[axis] - centre[axis]) * scale
        x = FARTHEST if x > FARTHEST else -FARTHEST if x < -FARTHEST else x
        out[axis] = -2 * x
        norm += x * x
    out[len(point)], out[len(point) + 1] = margin * norm, 1.0


@inline
def _take_span(
    queries: Queries,
    cells: Voronoi,
    i: int,
    span: range,
    scale: float,
    bounds: Singles,
) -> None:
    point, values, labels = queries.points[i], queries.found.values[i], queries.found.labels[i]
    unit = scale * scale * (1 + 2e-6)
    for at in range(0, len(span), WIDTH):
        slots = simd.mask_less(load(bounds, at), values[0] * unit + 1e-29)
        slots &= (1 << min(len(span) - at, WIDTH)) - 1
        while slots:
            place, slots = unsigned(span.start + at + simd.lowest_bit(slots)), slots & (slots - 1)
            if not (queries.skip_self and cells.members[place] == i):
                squared = squared_distance(point, cells.points[place])
                offer(values, labels, squared, signed(cells.members[place]))


@helper
def _search_cell(
    queries: Queries, cells: Voronoi, rows: Indices, cell: int, asked: _Requests
) -> None:
    askers, depth = asked.askers[cell, : asked.counts[cell]], asked.factors.shape[1]
    centre, scale = cells.centres[cell], cells.scales[cell]
    for k in askers:
        _write_factor(queries.points[rows[k]], centre, scale, cells.margin, asked.factors[k])
        queries.met[rows[k]] += cells.sizes[cell]
    stop = cells.starts[cell] + cells.sizes[cell]
    for start in range(cells.starts[cell], stop, _SPAN):
        span = range(start, min(start + _SPAN, stop))
        width = len(span) + -len(span) % PANEL
        bounds = asked.products[: BATCH * width].reshape(BATCH, width)
        multiply(asked.factors, askers, cells.panels[start * depth :], bounds)
        for k in askers:
            _take_span(queries, cells, signed(rows[k]), span, scale, bounds[k])


@helper
def _search_asked(
    team: Team, queries: Queries, cells: Voronoi, rows: Indices, asked: _Requests
) -> None:
    """Near cells go first, so that the limits tighten early."""
    while not stopped(team):
        cell = _least_at(asked.closest)
        if not asked.counts[cell]:
            return
        _search_cell(queries, cells, rows, cell, asked)
        asked.counts[cell], asked.closest[cell] = 0, np.inf


@allocating
def _search_worker(
    team: Team, thread: int, queries: Queries, cells: Voronoi, counter: Ints
) -> None:
    count, d = cells.centres.shape
    asked = _Requests(
        np.empty((BATCH, count)),
        np.empty((BATCH, d + 2), np.float32),
        np.empty(BATCH * _SPAN, np.float32),
        Nearest(np.empty((1, queries.probes)), np.empty((1, queries.probes), np.int32)),
        np.empty((count, BATCH), np.uint32),
        np.zeros(count, np.int64),
        np.full(count, np.inf),
    )
    for batch in claims(team, counter, BATCH, queries.rows.size):
        rows = queries.rows[batch.start : batch.stop]
        _measure_centres(queries.points, rows, cells.centre_panels, asked.distances)
        for k in range(len(rows)):
            _ask_nearest(asked, k)
        _search_asked(team, queries, cells, rows, asked)
        if stopped(team):
            return
        for k in range(len(rows)):
            reach = _ABOUT_AS_NEAR * queries.found.values[rows[k], 0]
            _ask_within(asked, k, queries.handicaps, reach)
        _search_asked(team, queries, cells, rows, asked)
        report(team, len(batch) * queries.is_progress)


@kernel
def search_cells(team: Team, queries: Queries, cells: Voronoi) -> bool:
    """Fill ``queries.found``. Return whether the search ran to its end."""
    spread(team, _search_worker, (queries, cells, np.zeros(1, np.int64)))
    return not stopped(team)
