"""A first tour. Its arcs are listed so that each cuts one leaf off what is left of the tree.

Flows are whole numbers of a small unit, and each is nudged by a few units. So hardly a pivot is
degenerate, even between equal weights. The true flows follow from the final tree alone.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import select
from fastot._kernels.base.simd import WIDE, load_wide, store
from fastot._kernels.base.types import Floats, Indices, Words, signed, unsigned
from fastot._kernels.exact.simplex.tree import Tree
from fastot._kernels.exact.tour.pivots import Tour, cheapest_column
from fastot._kernels.exact.tour.rough import STEEPEST
from fastot._runtime.compile import inline

_NUDGES = np.frombuffer(hashlib.shake_128(b"tour").digest(1024), np.int8) / 16
_CLOSED = 3 * STEEPEST  # as the price of a column, which no row then takes
_PRIME = 8209  # above any number of rows, so that steps of this length visit them all
_AHEAD = 4  # rows whose searches the CPU overlaps


class Peeling(NamedTuple):
    """Scratch for a start. Each array has an entry for each node."""

    leaf: Indices  # of each arc
    queue: Indices  # of the open rows
    liked: Words  # by each row: the column that was the cheapest when it last looked
    span: Words  # the places that a subtree takes on the tour
    left: Floats  # the mass that no arc carries yet


@inline
def _nudge(k: int) -> float:
    return _NUDGES[unsigned(k & (_NUDGES.size - 1))]


@inline
def _flow_scale(tour: Tour, tree: Tree) -> float:
    """The units in a mass of 1. An arc carries no more than the lighter of its two ends."""
    row = column = 0.0
    for supply in tree.supply:
        row, column = max(row, supply), max(column, -supply)
    return 0.75 * 2.0**31 / (tour.slots * max(min(row, column), 1e-290))


@inline
def _set_arc(tour: Tour, arc: int, i: int, j: int, units: float) -> None:
    tour.row[arc], tour.column[arc], tour.flow[arc] = i, j, int(units) * tour.slots + arc


@inline
def peel_greedily(tour: Tour, tree: Tree, x: Peeling) -> None:
    """Go round the open rows, and give each its cheapest open column, under the columns' prices.

    Each arc closes its row or its column, which is then its leaf. The last of a side stays open.
    """
    n, m, scale, left = tour.n_rows, tour.n_columns, _flow_scale(tour, tree), x.left
    for node in range(n + m):
        left[node] = abs(tree.weight[node] * scale + _nudge(node))
    i, step = 0, signed(np.uint32(_PRIME) % np.uint32(n))  # Neighbours would vie for columns.
    for k in range(n):
        x.queue[k], i = i, select(i + step < n, i + step, i + step - n)
    queued = n
    for arc in range(n + m - 1):
        for k in range(arc, min(arc + _AHEAD, queued) if arc % _AHEAD == 0 else arc):
            x.liked[x.queue[unsigned(k)]] = cheapest_column(tour, signed(x.queue[unsigned(k)]))
        i = signed(x.queue[arc])
        j = signed(x.liked[unsigned(i)])
        if tour.price[unsigned(j)] == _CLOSED:
            j = cheapest_column(tour, i)
        supply, demand = left[unsigned(i)], left[unsigned(n + j)]
        units, open_rows, open_columns = min(supply, demand), queued - arc, n + m - queued
        closes_row = ((supply <= demand) & (open_rows > 1)) | (open_columns == 1)
        left[unsigned(i)], left[unsigned(n + j)] = supply - units, demand - units
        _set_arc(tour, arc, i, j, units)
        x.leaf[arc] = select(closes_row, m + i, j)
        tour.price[unsigned(j)] = select(closes_row, signed(tour.price[unsigned(j)]), _CLOSED)
        x.queue[unsigned(queued)], queued = i, queued + (not closes_row)


@inline
def peel_tree(tour: Tour, tree: Tree, x: Peeling) -> None:
    """Take the arcs and the flows of a tree whose `order` has each node after its parent."""
    n, m, scale = tour.n_rows, tour.n_columns, _flow_scale(tour, tree)
    for arc in range(n + m - 1):
        node = signed(tree.order[unsigned(n + m - 1 - arc)])
        parent = signed(tree.parent[unsigned(node)])
        i, j = min(node, parent), max(node, parent) - n
        _set_arc(tour, arc, i, j, tree.flow[unsigned(node)] * scale + 1 + abs(_nudge(arc)))
        x.leaf[arc] = select(node < n, m + i, j)


@inline
def _ends(tour: Tour, x: Peeling, arc: int) -> tuple[int, int]:
    """The arc's leaf, and its other end."""
    leaf = x.leaf[arc]
    return unsigned(leaf), unsigned(tour.n_columns + tour.row[arc] + tour.column[arc] - leaf)


@inline
def walk(tour: Tour, x: Peeling) -> None:
    """Give the peeled arcs their crossings, and the nodes their places and their prices."""
    arcs, zeros = tour.n_rows + tour.n_columns - 1, simd.like(0, load_wide(tour.out, 0))
    for k in range(0, tour.place.size, WIDE):
        for shorts in tour.place, tour.out, tour.back:
            store(shorts, k, zeros)
        for words in tour.price, x.span:
            store(words, k, zeros)
    for arc in range(arcs):  # For now, a place is counted from that of the arc's other end.
        leaf, stem = _ends(tour, x, arc)
        tour.place[leaf] = x.span[stem] + 2
        x.span[stem] += x.span[leaf] + 4
    for k in range(arcs):
        arc = unsigned(arcs - 1 - k)
        leaf, stem = _ends(tour, x, arc)
        tour.place[leaf] = place = tour.place[leaf] + tour.place[stem]
        down, up, is_column = place - 1, place + x.span[leaf] + 1, signed(leaf) < tour.n_columns
        tour.out[arc], tour.back[arc] = select(is_column, down, up), select(is_column, up, down)
        cost = signed(tour.costs[unsigned(tour.row[arc] * tour.stride + tour.column[arc])])
        tour.price[leaf] = tour.price[stem] + select(is_column, -cost, cost)
