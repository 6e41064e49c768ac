"""A few numbers for each item, whose differences bound transport costs from below.

Along an axis, cut an item into slabs of equal mass, and keep the mean position of each. Transport
on a line matches quantiles, so by Jensen's inequality the mean gap between two items' slabs is at
most the mean move along that axis under any plan; likewise for squares. The axes of an orthonormal
*frame* then add up as the coordinates of a move do. With one slab, this compares centroids.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.ground import EUCLIDEAN, SQEUCLIDEAN, Side
from fastot._kernels.pairs import Items
from fastot._kernels.simd import WIDTH, Vector, load, store
from fastot._kernels.sorting import SortRoom, sort, sort_room
from fastot._kernels.types import Floats, Indices, Singles
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.lanes import Team, share, spread, stopped

_Room = tuple[Floats, Indices, SortRoom]


class View(NamedTuple):
    """How items are sketched. A point stands at ``axes @ (point - centre) / length``."""

    centre: Floats
    length: float
    axes: Floats  # frame after frame; with one slab, the points' own axes are meant
    frames: int
    slabs: int


@helper
def _centroid(view: View, points: Floats, bins: Indices, mass: Floats, out: Floats) -> None:
    for k in range(bins.size):
        point, weight = points[bins[k]], mass[k] / view.length
        for axis in range(out.size):
            out[axis] += weight * (point[axis] - view.centre[axis])


@helper
def _slab_means(
    team: Team, view: View, points: Floats, item: Side, room: _Room, out: Floats
) -> None:
    (bins, mass), (places, order, spare) = item, room
    places, order = places[: bins.size], order[: bins.size]
    for axis in range(len(view.axes)):
        for k in range(bins.size):
            place = 0.0
            for c in range(view.centre.size):
                place += view.axes[axis, c] * (points[bins[k], c] - view.centre[c])
            places[k] = place / view.length
        sort(team, places, order, spare)
        slab, last, free = axis * view.slabs, (axis + 1) * view.slabs - 1, 1.0
        for k in range(bins.size):
            left = mass[order[k]] * view.slabs
            while left > free and slab < last:
                out[slab] += free * places[k]
                slab, left, free = slab + 1, left - free, 1.0
            out[slab] += left * places[k]
            free -= left


@allocating
def _sketch_lane(
    team: Team, lane: int, view: View, points: Floats, items: Items, first: int, out: Singles
) -> None:
    room = np.empty(items.widest), np.empty(items.widest, np.uint32), sort_room(items.widest)
    start, stop = share(team, lane, len(out))
    for group in range(start, stop):
        for member in range(min(WIDTH, items.totals.size - first - WIDTH * group)):
            if stopped(team):
                return
            i, sketch = first + WIDTH * group + member, np.zeros(out.shape[1])
            bins = items.bins[items.starts[i] : items.starts[i + 1]]
            mass = items.shares[items.starts[i] : items.starts[i + 1]]
            if view.slabs == 1:
                _centroid(view, points, bins, mass, sketch)
            else:
                _slab_means(team, view, points, Side(bins, mass), room, sketch)
            for feature in range(sketch.size):
                out[group, feature, member] = sketch[feature]


@kernel
def sketch_items(
    team: Team, view: View, points: Floats, items: Items, first: int, out: Singles
) -> None:
    """Write the sketch of item ``first + i`` to ``out[i // WIDTH, :, i % WIDTH]``."""
    spread(team, _sketch_lane, (view, points, items, first, out))


@inline
def _group_bound(kind: int, view: View, query: Singles, group: Singles) -> Vector:
    best, at = simd.single(0.0), 0
    for _ in range(view.frames):
        frame = simd.single(0.0)
        for _ in range(len(view.axes) // view.frames):
            move = simd.single(0.0)
            for _ in range(view.slabs):
                gap = load(group, at) - load(query, at)
                move += gap * gap if kind == SQEUCLIDEAN else simd.absolute(gap)
                at += WIDTH
            frame += move * move if kind == EUCLIDEAN else move
        best = simd.maximum(frame, best)
    return (simd.sqrt(best) if kind == EUCLIDEAN else best) * (1 / view.slabs)


@helper
def _compare_lane(
    team: Team,
    lane: int,
    rule: tuple[int, View, float, float],
    queries: Singles,
    items: Singles,
    out: Singles,
) -> None:
    kind, view, factor, margin = rule
    first, last = share(team, lane, len(items))
    for group in range(first, last):  # Groups outermost, so that the items are read once.
        if stopped(team):
            return
        for q in range(len(queries)):
            bound = _group_bound(kind, view, queries[q], items[group])
            store(out, q * out.shape[1] + WIDTH * group, bound * factor - margin)


@kernel
def compare_sketches(
    team: Team, rule: tuple[int, View, float, float], queries: Singles, items: Singles, out: Singles
) -> None:
    """Set ``out[q, i]`` to ``factor * bound - margin``, by the rule (kind, view, factor, margin).

    `items` are as `sketch_items` writes them. Each of the `queries` fills a whole group.
    """
    spread(team, _compare_lane, (rule, queries, items, out))
