"""A few numbers for each item, whose differences bound transport costs from below.

Along an axis, cut an item into slabs of equal mass, and keep the mean position of each. Transport
on a line matches quantiles, so by Jensen's inequality the mean gap between two items' slabs is at
most the mean move along that axis under any plan; likewise for squares. The axes of an orthonormal
*frame* then add up as the coordinates of a move do. With one slab, this compares centroids.

Points are first pulled into a box that float32 can hold, which lengthens no move.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, Vector, load, store
from fastot._kernels.base.sorting import SortRoom, sort, sort_room
from fastot._kernels.base.types import Floats, Indices, Singles
from fastot._kernels.model.items import Items, item
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, share, spread, stopped

_FARTHEST = 2.0**40  # from the centre along an axis, in lengths


class View(NamedTuple):
    """How items are sketched. A point stands at ``axes @ (point - centre) / length``."""

    centre: Floats
    length: float
    axes: Floats  # frame after frame; with one slab, the points' own axes are meant
    frames: int
    slabs: int


class SketchedItems(NamedTuple):
    """Item ``first + i`` has the sketch ``values[i // WIDTH, :, i % WIDTH]``."""

    first: int
    values: Singles
    reaches: Floats  # see `_reach`


class Comparison(NamedTuple):
    """A bound is that of two sketches, less both their margins, times the factor."""

    seen_by: View  # Numba reserves the attribute `view`.
    norm: int  # The distance's norm and degree are (1, 1), (2, 1) or (2, 2).
    degree: int
    factor: float
    queries: Singles  # Each of these sketches fills a whole group.
    query_margins: Singles
    items: Singles
    item_margins: Singles


class _Projection(NamedTuple):
    """An item's bins along one axis."""

    places: Floats
    order: Indices
    spare: SortRoom


@inline
def _offset(view: View, point: Floats, axis: int) -> float:
    return min(max((point[axis] - view.centre[axis]) * (1 / view.length), -_FARTHEST), _FARTHEST)


@helper
def _reach(view: View, points: Floats, items: Items, i: int, corner: Floats) -> float:
    """A Euclidean distance from the centre that none of the item's bins exceeds."""
    bins = item(items, i).bins
    for axis in range(corner.size):
        corner[axis] = 0.0
    for k in range(bins.size):
        point = points[bins[k]]
        for axis in range(corner.size):
            corner[axis] = max(corner[axis], abs(_offset(view, point, axis)))
    total = 0.0
    for axis in range(corner.size):
        total += corner[axis] ** 2
    return np.sqrt(total)


@helper
def _centroid(view: View, points: Floats, items: Items, i: int, out: Floats) -> None:
    side = item(items, i)
    for k in range(side.bins.size):
        point, weight = points[side.bins[k]], side.mass[k]
        for axis in range(out.size):
            out[axis] += weight * _offset(view, point, axis)


@helper
def _slab_means(
    team: Team, view: View, points: Floats, items: Items, i: int, room: _Projection, out: Floats
) -> None:
    side = item(items, i)
    places, order = room.places[: side.bins.size], room.order[: side.bins.size]
    for axis in range(len(view.axes)):
        for k in range(places.size):
            place = 0.0
            for c in range(view.centre.size):
                place += view.axes[axis, c] * _offset(view, points[side.bins[k]], c)
            places[k] = place
        sort(team, places, order, room.spare)
        slab, last, free = axis * view.slabs, (axis + 1) * view.slabs - 1, 1.0
        for k in range(places.size):
            left = side.mass[order[k]] * view.slabs
            while left > free and slab < last:
                out[slab] += free * places[k]
                slab, left, free = slab + 1, left - free, 1.0
            out[slab] += left * places[k]
            free -= left


@allocating
def _sketch_worker(
    team: Team, thread: int, view: View, points: Floats, items: Items, out: SketchedItems
) -> None:
    widest, corner = items.widest, np.empty(view.centre.size)
    room = _Projection(np.empty(widest), np.empty(widest, np.uint32), sort_room(widest))
    for group in share(team, thread, len(out.values)):
        for member in range(min(WIDTH, items.totals.size - out.first - WIDTH * group)):
            if stopped(team):
                return
            i, sketch = out.first + WIDTH * group + member, np.zeros(out.values.shape[1])
            out.reaches[i - out.first] = _reach(view, points, items, i, corner)
            if view.slabs == 1:
                _centroid(view, points, items, i, sketch)
            else:
                _slab_means(team, view, points, items, i, room, sketch)
            for feature in range(sketch.size):
                out.values[group, feature, member] = sketch[feature]


@kernel
def sketch_items(team: Team, view: View, points: Floats, items: Items, out: SketchedItems) -> None:
    """Fill `out`, whose bins are at these `points`."""
    spread(team, _sketch_worker, (view, points, items, out))


@inline
def _group_bound(rule: Comparison, query: Singles, group: Singles) -> Vector:
    view, squares, has_root = rule.seen_by, rule.degree == 2, rule.norm > rule.degree
    best, at = simd.single(0.0), 0
    for _ in range(view.frames):
        frame = simd.single(0.0)
        for _ in range(len(view.axes) // view.frames):
            move = simd.single(0.0)
            for _ in range(view.slabs):
                gap = load(group, at) - load(query, at)
                move += gap * gap if squares else simd.absolute(gap)
                at += WIDTH
            frame += move * move if has_root else move
        best = simd.maximum(frame, best)
    return (simd.sqrt(best) if has_root else best) * (1 / view.slabs)


@helper
def _compare_worker(team: Team, thread: int, rule: Comparison, out: Singles) -> None:
    for group in share(team, thread, len(rule.items)):  # outermost, to read the items once
        if stopped(team):
            return
        for q in range(len(rule.queries)):
            bound = _group_bound(rule, rule.queries[q], rule.items[group])
            margin = load(rule.item_margins, WIDTH * group) + rule.query_margins[q]
            store(out, q * out.shape[1] + WIDTH * group, (bound - margin) * rule.factor)


@kernel
def compare_sketches(team: Team, rule: Comparison, out: Singles) -> None:
    """Set ``out[q, i]`` to the bound between query q and item i."""
    spread(team, _compare_worker, (rule, out))


def new_sketches(view: View, run: range) -> SketchedItems:
    """Room for a run of items, with a lane of a group for each."""
    groups = -(-len(run) // WIDTH)
    values = np.zeros((groups, len(view.axes) * view.slabs, WIDTH), np.float32)
    return SketchedItems(run.start, values, np.zeros(groups * WIDTH))


def as_queries(sketches: Singles, count: int) -> Singles:
    """The first `count` sketches, each in all lanes of a group of its own."""
    return np.repeat(
        sketches.transpose(0, 2, 1).reshape(-1, sketches.shape[1], 1)[:count], WIDTH, 2
    )
