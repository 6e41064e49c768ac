"""Pivots that follow no pointer: each of their steps is one pass over short arrays.

Walk once round the tree, so that each arc is crossed twice. That walk is the *Euler tour*. Arc k is
crossed towards its column at the place ``out[k]``, and back at ``back[k]``. Crossings have odd
places, and a node has any even place at which the walk is at that node. So the nodes on the
column's side of an arc are those whose places lie between its two crossings. There is no root, no
parent and no depth.

Places are int16, which wrap around as the tour does. Only their order round that circle counts.
Prices may wrap too, since only their differences count. Whatever the numbers are, the arcs always
form a spanning tree.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import select
from fastot._kernels.base.simd import WIDE, WIDTH, Vector, load, load_wide, store, where_less
from fastot._kernels.base.types import Indices, Shorts, Words, signed, unsigned
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, stopped

MOST_NODES = 1 << 13  # Each takes four places, and leaves the flows fewer bits.
_HALF_TURN = 1 << 15
_MOST = (1 << 31) - 1
_PATIENCE = 32  # pivots for each node, where about one is usual. It ends any cycle of ties.

Three = tuple[int, int, int]
Places = TypeVar("Places", int, Vector)


class Tour(NamedTuple):
    """A basis in whole numbers. An arc's reduced cost is ``cost - price[row] + price[column]``."""

    n_rows: int
    n_columns: int
    stride: int  # of the costs, whose padding is dearer than any arc
    slots: int  # a power of two that is at least the number of arcs
    costs: Words
    # For each column, and then for each row. All these arrays are padded to one length.
    price: Words
    place: Shorts
    # For each arc. One of the padding is crossed twice at the same place.
    row: Indices
    column: Indices
    flow: Words  # times `slots`, plus the arc's own number, so that a minimum says where it is
    out: Shorts
    back: Shorts
    sign: Shorts  # how a pivot changes the flow


@inline
def _after(origin: int, place: Places) -> Places:
    """The place, on a tour that is turned to have `origin` at the lowest int16."""
    return place - origin - _HALF_TURN


@inline
def is_on_column_side(tour: Tour, arc: int, place: int) -> np.bool_:
    out = tour.out[arc]
    return np.int16(_after(out, place)) < np.int16(_after(out, tour.back[arc]))


@inline
def _first_least(lanes: Vector, starts: Vector) -> tuple[int, int]:
    """The least of the lanes, and its column, given the start of the vector that each came from."""
    least, columns = simd.least(lanes), starts + simd.whole(simd.ramp())
    return signed(least), signed(simd.least(where_less(least, lanes, _MOST, columns)))


@inline
def cheapest_column(tour: Tour, i: int) -> int:
    """The column with the least reduced cost from row i."""
    least, starts, start = simd.whole(_MOST), simd.whole(0), simd.whole(0)
    for j in range(0, tour.stride, WIDTH):
        reduced = load(tour.costs, i * tour.stride + j) + load(tour.price, j)
        starts, least = where_less(reduced, least, start, starts), simd.minimum(reduced, least)
        start += WIDTH
    return _first_least(least, starts)[1]


@inline
def _cheapest_arc(tour: Tour, i0: int, step: int) -> Three:
    """The least reduced cost in four rows that are `step` apart, or 0; its row; and its column."""
    costs, price, stride, m = tour.costs, tour.price, tour.stride, tour.n_columns
    last = tour.n_rows - 1
    i1, i2, i3 = min(i0 + step, last), min(i0 + 2 * step, last), min(i0 + 3 * step, last)
    own = price[unsigned(m + i0)]  # The other prices are taken relative to this one.
    d1, d2 = own - price[unsigned(m + i1)], own - price[unsigned(m + i2)]
    d3 = own - price[unsigned(m + i3)]
    lanes = starts = start = simd.whole(0)
    for j in range(0, stride, WIDTH):
        first = simd.minimum(load(costs, i0 * stride + j), load(costs, i1 * stride + j) + d1)
        second = simd.minimum(load(costs, i2 * stride + j) + d2, load(costs, i3 * stride + j) + d3)
        reduced = simd.minimum(first, second) + (load(price, j) - own)
        starts, lanes = where_less(reduced, lanes, start, starts), simd.minimum(reduced, lanes)
        start += WIDTH
    least, j = _first_least(lanes, starts)
    i, wanted = i0, least - price[unsigned(j)] + own
    for other, difference in (i1, d1), (i2, d2), (i3, d3):
        i = select(
            np.int32(costs[unsigned(other * stride + j)] + difference - wanted) == 0, other, i
        )
    return least, i, j


@inline
def _leaving_flow(tour: Tour, at_row: int, at_column: int) -> int:
    """Set the `sign` of each arc on an entering arc's cycle. Return the least flow that falls.

    The walk from the column to the row crosses the arcs of that cycle once, and others twice or
    never. Flow rises on those that it crosses outwards.
    """
    end, least = _after(at_column, at_row), simd.like(_MOST, load_wide(tour.flow, 0))
    for k in range(0, tour.flow.size, WIDE):
        goes_out = where_less(_after(at_column, load_wide(tour.out, k)), end, -1, 0)
        sign = where_less(_after(at_column, load_wide(tour.back, k)), end, -1, 0) - goes_out
        store(tour.sign, k, sign)
        least = simd.minimum(where_less(simd.whole(sign), 0, load_wide(tour.flow, k), _MOST), least)
    return signed(simd.least(least))


@inline
def _moved(places: Vector, cuts: Three, jumps: Three) -> Vector:
    """Each place moves by the jumps of all the cuts below it."""
    first = where_less(cuts[0], places, jumps[0], 0)
    second = where_less(cuts[1], places, jumps[1], 0)
    return places + first + second + where_less(cuts[2], places, jumps[2], 0)


@inline
def pivot(tour: Tour, i: int, j: int, reduced: int) -> None:
    """Bring in the arc from row i to column j. It takes the leaving arc's slot and crossings.

    Round the tour come the leaving arc's `out`, column j, its `back`, and row i. They cut the tour
    into four runs. The two runs of each side change places, so that it starts at its new end.
    """
    at_row, at_column = tour.place[unsigned(tour.n_columns + i)], tour.place[unsigned(j)]
    flow = _leaving_flow(tour, at_row, at_column)
    slot, amount = unsigned(flow & (tour.slots - 1)), flow & -tour.slots
    out, back = tour.out[slot], tour.back[slot]
    # How far each run goes. Turning the whole tour back by the first of these spares a step.
    first, second = back - 1 - at_column, out + 1 - at_column
    third, fourth = out - 1 - at_row, back + 1 - at_row
    cuts = _after(out, at_column - 1), _after(out, back), _after(out, at_row - 1)
    jumps = second - first, third - second, fourth - third
    for k in range(0, tour.flow.size, WIDE):
        store(tour.flow, k, load_wide(tour.flow, k) + simd.whole(load_wide(tour.sign, k)) * amount)
        store(tour.out, k, _moved(_after(out, load_wide(tour.out, k)), cuts, jumps))
        store(tour.back, k, _moved(_after(out, load_wide(tour.back, k)), cuts, jumps))
        places = _after(out, load_wide(tour.place, k))
        store(tour.place, k, _moved(places, cuts, jumps))
        on_row_side = simd.whole(where_less(cuts[1], places, -1, 0))
        store(tour.price, k, load_wide(tour.price, k) + (on_row_side & reduced))
    tour.row[slot], tour.column[slot], tour.flow[slot] = i, j, flow
    tour.out[slot], tour.back[slot] = _after(out, out) - first, _after(out, back) - first


@helper
def pivot_to_optimum(team: Team, tour: Tour) -> int:
    """Go round the rows until none has a negative arc, or patience ends. Count the pivots."""
    step, most = (tour.n_rows + 3) // 4, _PATIENCE * (tour.n_rows + tour.n_columns)
    first = idle = pivots = 0
    while idle < step and pivots < most and not stopped(team):
        reduced, i, j = _cheapest_arc(tour, first, step)
        first, idle = select(first + 1 < step, first + 1, 0), idle + 1
        if reduced < 0 and j < tour.n_columns:  # Only an overflow can make the padding cheap.
            pivot(tour, i, j, reduced)
            idle, pivots = 0, pivots + 1
    return pivots
