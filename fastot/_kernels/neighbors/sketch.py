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

_Room = tuple[Floats, Indices, SortRoom]
Form = tuple[int, int]  # a distance's norm and degree: (1, 1), (2, 1) or (2, 2)


class View(NamedTuple):
    """How items are sketched. A point stands at ``axes @ (point - centre) / length``."""

    centre: Floats
    length: float
    axes: Floats  # frame after frame; with one slab, the points' own axes are meant
    frames: int
    slabs: int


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
    bins, mass = item(items, i)
    for k in range(bins.size):
        point, weight = points[bins[k]], mass[k]
        for axis in range(out.size):
            out[axis] += weight * _offset(view, point, axis)


@helper
def _slab_means(
    team: Team, view: View, points: Floats, items: Items, i: int, room: _Room, out: Floats
) -> None:
    (bins, mass), (places, order, spare) = item(items, i), room
    places, order = places[: bins.size], order[: bins.size]
    for axis in range(len(view.axes)):
        for k in range(bins.size):
            place = 0.0
            for c in range(view.centre.size):
                place += view.axes[axis, c] * _offset(view, points[bins[k]], c)
            places[k] = place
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
def _sketch_worker(
    team: Team,
    thread: int,
    view: View,
    points: Floats,
    items: Items,
    first: int,
    out: Singles,
    reaches: Floats,
) -> None:
    corner = np.empty(view.centre.size)
    room = np.empty(items.widest), np.empty(items.widest, np.uint32), sort_room(items.widest)
    for group in share(team, thread, len(out)):
        for member in range(min(WIDTH, items.totals.size - first - WIDTH * group)):
            if stopped(team):
                return
            i, sketch = first + WIDTH * group + member, np.zeros(out.shape[1])
            reaches[i - first] = _reach(view, points, items, i, corner)
            if view.slabs == 1:
                _centroid(view, points, items, i, sketch)
            else:
                _slab_means(team, view, points, items, i, room, sketch)
            for feature in range(sketch.size):
                out[group, feature, member] = sketch[feature]


@kernel
def sketch_items(
    team: Team, view: View, points: Floats, items: Items, first: int, out: Singles, reaches: Floats
) -> None:
    """Write item ``first + i``'s sketch to ``out[i // WIDTH, :, i % WIDTH]``, and its `_reach`."""
    spread(team, _sketch_worker, (view, points, items, first, out, reaches))


@inline
def _group_bound(form: Form, view: View, query: Singles, group: Singles) -> Vector:
    squares, has_root = form[1] == 2, form[0] > form[1]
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
def _compare_worker(
    team: Team,
    thread: int,
    rule: tuple[Form, View, float, Singles, Singles],
    queries: Singles,
    items: Singles,
    out: Singles,
) -> None:
    form, view, factor, query_margins, item_margins = rule
    for group in share(team, thread, len(items)):  # outermost, so that the items are read once
        if stopped(team):
            return
        for q in range(len(queries)):
            bound = _group_bound(form, view, queries[q], items[group])
            margin = load(item_margins, WIDTH * group) + query_margins[q]
            store(out, q * out.shape[1] + WIDTH * group, (bound - margin) * factor)


@kernel
def compare_sketches(
    team: Team,
    rule: tuple[Form, View, float, Singles, Singles],
    queries: Singles,
    items: Singles,
    out: Singles,
) -> None:
    """Set ``out[q, i]`` to their bound less both margins, times the factor.

    The rule is (form, view, factor, the queries' margins, the items').
    `items` are as `sketch_items` writes them. Each of the `queries` fills a whole group.
    """
    spread(team, _compare_worker, (rule, queries, items, out))


def new_sketches(view: View, count: int) -> Singles:
    """Room for `sketch_items`, which gives each item a lane of a group."""
    return np.zeros((-(-count // WIDTH), len(view.axes) * view.slabs, WIDTH), np.float32)


def as_queries(sketches: Singles, count: int) -> Singles:
    """The first `count` sketches, each in all lanes of a group of its own."""
    return np.repeat(
        sketches.transpose(0, 2, 1).reshape(-1, sketches.shape[1], 1)[:count], WIDTH, 2
    )
