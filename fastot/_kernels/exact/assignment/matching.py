"""A matching with its prices, and the steps that read whole rows of a block.

Invariant: a matched row's column has the least C[i, j] - g[j] of its row, and g only falls.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.intrinsics import bits_of
from fastot._kernels.base.simd import WIDTH, Vector, load, store
from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._kernels.exact.simplex.pool import tag_mask
from fastot._kernels.model.block import (
    Block,
    read_strip,
    scattering_step,
    strip_count,
    strip_rows,
)
from fastot._kernels.model.network import Network
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, stopped

LISTED = 24  # the most columns in a row's list
NONE = np.uint32(0xFFFFFFFF)


class Matching(NamedTuple):
    lists: Network  # from each row to its likely columns
    rest: Floats  # for each row: at most C - g in the other columns
    paid: Floats  # for each row: the cost to its column
    column: Indices  # of each row, or NONE
    row: Indices  # of each column, or NONE
    g: Floats  # padded by a vector, like the next two
    # A search's state. On a block, the queue has the distance of each column that is not settled
    # yet. In a settled column's place, it has the distance at which that column's row must be read.
    distance: Floats  # -inf once settled
    queue: Floats
    queued: Indices  # On a network, the queue is a heap of these columns.
    source: Indices  # for each column: the row from which it was reached
    settled: Indices  # in order, and their distances
    settled_at: Floats


@inline
def _tagged_column(lanes: Vector, mask: int) -> int:
    """Where the least of the lanes came from, if each is tagged with the start of its vector."""
    least = simd.least(lanes)
    return (bits_of(least) & mask) + simd.lowest_bit(~simd.mask_less(least, lanes))


@inline
def _best_column(block: Block, at: int, g: Floats) -> tuple[float, int]:
    """The least C - g of the row at `at`, and where it is."""
    lanes, starts, start = simd.double(np.inf), simd.double(0.0), simd.double(0.0)
    for j in range(0, block.stride, WIDTH):
        reduced = load(block.values, at + j) - load(g, j)
        starts, lanes = simd.where_less(reduced, lanes, start, starts), simd.minimum(reduced, lanes)
        start += WIDTH
    least = simd.least(lanes)
    return least, int(simd.least(simd.where_less(least, lanes, np.inf, starts + simd.ramp())))


@helper
def match_greedily(team: Team, block: Block, x: Matching, tolerated: float) -> int:
    """Give each row its best column, if that is free, and return how many found it taken.

    Give up, with -1, if that happens more than `tolerated` times as often as by chance.
    """
    n, strips, refused, done = block.rows.size, strip_count(block.rows.size), 0, 0
    for k in range(n):
        x.row[k] = x.column[k] = NONE
        x.lists.starts[k] = x.lists.stops[k] = LISTED * k
    vectors.fill(x.distance, np.inf)  # It gets each column's least reduced cost.
    strip, step = 0, scattering_step(strips)
    for _ in range(strips):
        at = read_strip(block, strip, 0)
        for i in strip_rows(block, strip):
            least, j = _best_column(block, at, x.g)
            x.rest[i] = least
            if x.row[j] == NONE and least < np.inf:
                x.row[j], x.column[i], x.paid[i] = i, j, block.values[at + j]
            else:
                refused += 1
            for j in range(0, block.stride if tolerated == np.inf else 0, WIDTH):
                reduced = load(block.values, at + j) - least
                store(x.distance, j, simd.minimum(reduced, load(x.distance, j)))
            at, done = at + block.stride, done + 1
        if stopped(team) or refused > min(4, n // 16) + tolerated * done * done / (2 * n):
            return -1
        strip = strip + step - strips if strip + step >= strips else strip + step
    return refused


@inline
def reprice(x: Matching, count: int, end: int) -> None:
    """Keep the invariant, after a search that settled so many columns on its way to `end`."""
    for column in x.settled[:count]:
        x.g[column] -= max(x.distance[end] - x.settled_at[column], 0.0)


@inline
def search_whole(block: Block, x: Matching, root: int) -> tuple[int, int]:
    """Dijkstra's search from a free row. Return the nearest free column or n, and the steps.

    Each step is one pass over a stored row, with no branch. The distance of a settled column is
    NaN, which no comparison picks, and `queue` holds the sources.
    """
    n, mask = block.rows.size, tag_mask(block)
    vectors.fill(x.distance, np.inf)
    i, offset, count = root, -x.rest[root], 0  # Distances start near 0, so tags cost them little.
    while True:
        lanes = simd.double(np.inf)
        for j in range(0, block.stride, WIDTH):
            new = (load(block.values, i * block.stride + j) - load(x.g, j)) + offset
            old = load(x.distance, j)
            store(x.queue, j, simd.where_less(new, old, i, load(x.queue, j)))
            distances = simd.minimum(new, old)
            store(x.distance, j, distances)
            lanes = simd.minimum(simd.tagged(distances, mask, j), lanes)
        if simd.least(lanes) == np.inf:
            return n, count
        end = _tagged_column(lanes, mask)
        at = unsigned(end)
        x.source[at], i = x.queue[at], signed(x.row[at])
        if i == NONE:
            reprice(x, count, end)
            return end, count + 1
        offset = x.distance[at] - (x.paid[unsigned(i)] - x.g[at])
        x.settled[count], x.settled_at[at], x.distance[at] = end, x.distance[at], np.nan
        count += 1
