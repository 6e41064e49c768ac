"""Exact nearest neighbours of vectors.

Cheap arithmetic only ever proves that a pair is too far apart. Every pair that survives is
measured in float64, by differences. Each query keeps its k best in a max-heap that is ordered by
(squared distance, index), so the result does not depend on the order of the visits.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from fastot._kernels import simd
from fastot._kernels.simd import WIDTH, fma
from fastot._kernels.tsne.ordering import LEAF
from fastot._kernels.tsne.rows import SparseRows
from fastot._kernels.types import Floats, Indices, Ints, Singles
from fastot._runtime.compile import helper, inline, kernel, reassociating
from fastot._runtime.lanes import Team, claim, report, spread, stopped

Labels = NDArray[np.int32]
Heaps = tuple[Floats, Labels]  # (squared distances, indices), each of shape (queries, k)

_TILE = 4  # queries against one leaf: eight accumulators, enough to hide the latency of an FMA


class Leaves(NamedTuple):
    """Points in k-d order, with float32 sketches whose dot products bound distances from below.

    The product of a query's sketch and a point's, up to any stage's end, is at most their squared
    distance. Most pairs are ruled out by the first stage.
    """

    points: Floats  # (n, d), in the caller's order
    order: Indices  # (n,)
    sketches: Singles  # (leaves, width, LEAF)
    boxes: Singles  # (leaves, 2, WIDTH): the bounds of the leading coordinates


@helper
def _offer(values: Floats, labels: Labels, value: float, label: int | np.int64) -> None:
    """Let a candidate replace the heap's worst entry, if it is better."""
    if value > values[0] or (value == values[0] and label > labels[0]):
        return
    at, child, size = np.uint64(0), np.uint64(1), np.uint64(len(values))
    while child < size:
        other = min(child + np.uint64(1), size - np.uint64(1))
        a, b = values[child], values[other]
        child += np.uint64((b > a) | ((b == a) & (labels[other] > labels[child])))
        if values[child] < value or (values[child] == value and labels[child] < label):
            break
        values[at], labels[at] = values[child], labels[child]
        at, child = child, child + child + np.uint64(1)
    values[at], labels[at] = value, label


@reassociating
def _squared_distance(x: Floats, y: Floats) -> float:
    total = 0.0
    for axis in range(len(x)):
        total += (x[axis] - y[axis]) ** 2
    return total


@inline
def _survivors(queries: Singles, leaf: Singles, stages: Ints, limits: Singles) -> int:
    """A bit for each pair, of _TILE queries and a leaf, that the sketches cannot rule out."""
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = simd.single(0.0)
    bits, start = 0, np.uint64(0)
    for stage in range(len(stages)):
        end = np.uint64(stages[stage])
        for axis in range(start, end):
            left, right = simd.load(leaf, axis * LEAF), simd.load(leaf, axis * LEAF + WIDTH)
            a, b, c, d = queries[0, axis], queries[1, axis], queries[2, axis], queries[3, axis]
            a0, a1 = fma(left, a, a0), fma(right, a, a1)
            b0, b1 = fma(left, b, b0), fma(right, b, b1)
            c0, c1 = fma(left, c, c0), fma(right, c, c1)
            d0, d1 = fma(left, d, d0), fma(right, d, d1)
        bits = _below(a0, a1, limits[0]) | _below(b0, b1, limits[1]) << LEAF
        bits |= _below(c0, c1, limits[2]) << 2 * LEAF | _below(d0, d1, limits[3]) << 3 * LEAF
        if bits == 0:
            break
        start = end
    return bits


@inline
def _below(left: simd.Vector, right: simd.Vector, limit: float) -> int:
    return simd.mask_less(left, limit) | simd.mask_less(right, limit) << WIDTH


@inline
def _box_gap(first: Singles, second: Singles) -> float:
    """The squared distance between two boxes."""
    ahead = simd.load(first, 0) - simd.load(second, WIDTH)
    behind = simd.load(second, 0) - simd.load(first, WIDTH)
    gap = simd.maximum(simd.maximum(ahead, behind), 0.0)
    return simd.total(gap * gap)


@helper
def _compare_leaves(
    queries: Leaves,
    data: Leaves,
    pair: tuple[int, int],
    stages: Ints,
    skip_self: bool,
    heaps: Heaps,
    work: tuple[Singles, Singles],
) -> None:
    """Offer the points of one leaf of the data to the queries of one leaf."""
    own, other = pair
    sketches, limits = work
    values, labels = heaps
    for tile in range(0, LEAF, _TILE):
        bits = _survivors(sketches[tile:], data.sketches[other], stages, limits[tile:])
        while bits:
            bit = trailing_zeros(bits)
            bits &= bits - 1
            slot, position = tile + (bit >> 4), other * LEAF + (bit & 15)
            if position < len(data.order):
                i, j = queries.order[own * LEAF + slot], data.order[position]
                if not (skip_self and i == j):
                    distance = _squared_distance(queries.points[i], data.points[j])
                    _offer(values[i], labels[i], distance, np.int64(j))
                    limits[slot] = values[i, 0] * (1 + 1e-6) + 1e-30  # rounded upwards


@helper
def _search_leaves(
    team: Team,
    lane: int,
    queries: Leaves,
    data: Leaves,
    stages: Ints,
    skip_self: bool,
    heaps: Heaps,
    scratch: tuple[Singles, Singles],
    counter: Ints,
) -> None:
    sketches, limits = scratch[0][lane], scratch[1][lane]
    n_leaves = len(data.boxes)
    while True:
        own = claim(counter, 1)
        if own >= len(queries.boxes):
            return
        count = min(LEAF, len(queries.order) - own * LEAF)
        for slot in range(LEAF):
            limits[slot] = np.inf if slot < count else -np.inf
            for axis in range(sketches.shape[1]):
                sketches[slot, axis] = queries.sketches[own, axis, slot]
        # Counting under an exclusive or visits the nearer branches first, which tightens limits.
        home, n_visits = own * n_leaves // len(queries.boxes), 1
        while n_visits < n_leaves:
            n_visits *= 2
        reach = np.float32(np.inf)
        for visit in range(n_visits):
            other = home ^ visit
            if other < n_leaves and _box_gap(queries.boxes[own], data.boxes[other]) <= reach:
                work = (sketches, limits)
                _compare_leaves(queries, data, (own, other), stages, skip_self, heaps, work)
                reach = simd.greatest(simd.maximum(simd.load(limits, 0), simd.load(limits, WIDTH)))
                if stopped(team):
                    return
        report(team, count)


@kernel
def search_dense(
    team: Team, queries: Leaves, data: Leaves, stages: Ints, skip_self: bool, heaps: Heaps
) -> None:
    """Improve `heaps`, which start at infinity, to each query's nearest points."""
    sketches = np.empty((team.n_lanes, LEAF, data.sketches.shape[1]), np.float32)
    limits = np.empty((team.n_lanes, 4 * LEAF), np.float32)  # the lanes a cache line apart
    counter = np.zeros(1, np.int64)
    spread(
        team, _search_leaves, (queries, data, stages, skip_self, heaps, (sketches, limits), counter)
    )


@helper
def _sparse_distance(first: SparseRows, i: int, second: SparseRows, j: int) -> float:
    """The squared distance of two sparse rows, by merging them."""
    a, a_end, b, b_end = first[0][i], first[0][i + 1], second[0][j], second[0][j + 1]
    total = 0.0
    while a < a_end or b < b_end:
        take_a = b == b_end or (a < a_end and first[1][a] <= second[1][b])
        take_b = a == a_end or (b < b_end and second[1][b] <= first[1][a])
        total += ((first[2][a] if take_a else 0.0) - (second[2][b] if take_b else 0.0)) ** 2
        a, b = a + take_a, b + take_b
    return total


@helper
def _search_rows(
    team: Team,
    lane: int,
    queries: SparseRows,
    data: tuple[SparseRows, SparseRows, Floats],
    skip_self: bool,
    heaps: Heaps,
    scratch: Floats,
    counter: Ints,
) -> None:
    rows, (column_starts, column_rows, column_values), norms = data
    products = scratch[lane]
    while not stopped(team):
        i = claim(counter, 1)
        if i >= len(heaps[0]):
            return
        own_norm = 0.0
        for entry in range(queries[0][i], queries[0][i + 1]):
            column, value = np.int64(queries[1][entry]), queries[2][entry]
            own_norm += value * value
            for match in range(column_starts[column], column_starts[column + 1]):
                products[column_rows[match]] += value * column_values[match]
        values, labels = heaps[0][i], heaps[1][i]
        for j in range(len(norms)):
            bound = (own_norm + norms[j]) * (1 - 1e-10) - 2 * products[j]
            products[j] = 0.0
            if bound < values[0] and not (skip_self and i == j):
                _offer(values, labels, _sparse_distance(queries, i, rows, j), j)
        report(team, 1)


@kernel
def search_sparse(
    team: Team,
    queries: SparseRows,
    data: tuple[SparseRows, SparseRows, Floats],
    skip_self: bool,
    heaps: Heaps,
) -> None:
    """As `search_dense`, for data given as (its rows, its columns, its squared norms)."""
    scratch = np.zeros((team.n_lanes, len(data[2])))
    spread(team, _search_rows, (queries, data, skip_self, heaps, scratch, np.zeros(1, np.int64)))
