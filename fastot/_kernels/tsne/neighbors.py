"""Exact nearest neighbours of vectors.

Cheap arithmetic only ever proves that a pair is too far apart. Every pair that survives is
measured in float64, by differences. Each query keeps its `Nearest` by squared distance.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.nearest import Nearest, offer
from fastot._kernels.base.simd import WIDTH, Vector, fma
from fastot._kernels.base.types import Floats, Indices, Ints, Singles, signed, unsigned
from fastot._kernels.tsne.ordering import LEAF
from fastot._kernels.tsne.rows import SparseRows
from fastot._runtime.compile import allocating, helper, inline, kernel, reassociating
from fastot._runtime.team import Team, claims, report, spread, stopped

BLOCK = 64  # queries that search together, a bit for each
LEADING = WIDTH  # the coordinates that a box bounds
FARTHEST = 2.0**48  # typical radii. Clipping there lengthens no distance, and squares fit float32.
_RINGS = 2048  # eight for each exponent of a float32


class Leaves(NamedTuple):
    """The data in k-d order, with float32 sketches.

    The product of a query's sketch and a point's, up to the end of any stage, is at most their
    squared distance times `scale`. Most pairs are ruled out by a box or by the first stage.
    """

    points: Floats  # (n, d), in the caller's order
    order: Indices  # of the points to search
    sketches: Singles  # (leaves, width, LEAF)
    boxes: Singles  # (leaves, 2, LEADING): the least and the greatest coordinates
    stages: Ints  # where each one ends in a sketch
    scale: float


class Blocks(NamedTuple):
    """The queries, likewise."""

    points: Floats
    order: Indices
    sketches: Singles  # (blocks, BLOCK, width)
    boxes: Singles  # (blocks, 2, LEADING)
    leading: Singles  # (blocks, LEADING, BLOCK)
    skip_self: bool  # whether they are the data, so that each leaves itself out
    are_new: bool  # whether this is their first search, which counts as progress


class SparseSearch(NamedTuple):
    queries: SparseRows
    rows: SparseRows  # of the data
    columns: SparseRows  # the same entries, transposed
    norms: Floats  # the squared length of each row
    skip_self: bool


class _Visits(NamedTuple):
    """One thread's state while a block of queries visits the leaves."""

    bounds: Singles  # (BLOCK, LEAF): from the queries to the points of one leaf
    limits: Singles  # the bound below which a point may be a query's neighbour
    order: Indices  # of the leaves
    rings: Indices  # each leaf's rough distance
    starts: Indices  # of each ring in the order


@reassociating
def squared_distance(x: Floats, y: Floats) -> float:
    total = 0.0
    for axis in range(len(x)):
        gap = x[axis] - y[axis]
        total += gap * gap  # A power would take the flags of whatever compiled one first.
    return total


@inline
def _box_gap(first: Singles, second: Singles) -> float:
    """The squared distance between two boxes."""
    ahead = simd.load(first, 0) - simd.load(second, WIDTH)
    behind = simd.load(second, 0) - simd.load(first, WIDTH)
    gap = simd.maximum(simd.maximum(ahead, behind), 0.0)
    return simd.total(gap * gap)


@helper
def _plan_visits(box: Singles, boxes: Singles, visits: _Visits) -> None:
    """Order the leaves roughly by distance, in a counting sort, so that limits tighten early."""
    n, rings, starts = len(boxes), visits.rings, visits.starts
    centre = simd.load(box, 0) + simd.load(box, WIDTH)
    for ring in range(_RINGS + 1):
        starts[ring] = 0
    for leaf in range(n):
        offset = simd.load(boxes[leaf], 0) + simd.load(boxes[leaf], WIDTH) - centre
        rings[leaf] = np.float32(simd.total(offset * offset)).view(np.int32) >> 20 & _RINGS - 1
        starts[rings[leaf] + 1] += 1
    for ring in range(_RINGS):
        starts[ring + 1] += starts[ring]
    for leaf in range(n):
        visits.order[starts[rings[leaf]]] = leaf
        starts[rings[leaf]] += 1


@helper
def _within_reach(leading: Singles, limits: Singles, box: Singles) -> int:
    """A bit for each query of a block that is nearer to the box than its limit."""
    bits = 0
    for first in range(0, BLOCK, WIDTH):
        total = simd.single(0.0)
        for axis in range(WIDTH):
            x = simd.load(leading, axis * BLOCK + first)
            gap = x - simd.minimum(simd.maximum(x, box[0, axis]), box[1, axis])
            total = fma(gap, gap, total)
        bits |= simd.mask_less(total, simd.load(limits, first)) << first
    return bits


@inline
def _next_query(bits: int, fallback: int) -> tuple[int, int]:
    return unsigned(simd.lowest_bit(bits) if bits else fallback), bits & (bits - 1)


@inline
def _resume(bounds: Singles, query: int, fresh: bool) -> tuple[Vector, Vector]:
    if fresh:
        return simd.single(0.0), simd.single(0.0)
    return simd.load(bounds[query], 0), simd.load(bounds[query], WIDTH)


@inline
def _keep(bounds: Singles, limits: Singles, query: int, left: Vector, right: Vector) -> int:
    """Store a query's bounds on a leaf. Returns its bit if one of them is within its limit."""
    simd.store(bounds[query], 0, left)
    simd.store(bounds[query], WIDTH, right)
    alive = simd.mask_less(simd.minimum(left, right), limits[query]) != 0
    return signed(alive) << signed(query)


@helper
def _tighten(
    bits: int, sketches: Singles, leaf: Singles, stage: range, bounds: Singles, limits: Singles
) -> int:
    """Add one stage to the bounds of the queries in `bits`. Returns those that still count.

    Four queries at a time make eight accumulators, enough to hide the latency of an FMA.
    """
    alive, fresh = 0, stage.start == 0
    while bits:
        a, bits = _next_query(bits, 0)
        b, bits = _next_query(bits, signed(a))  # A short tile repeats its first query.
        c, bits = _next_query(bits, signed(a))
        d, bits = _next_query(bits, signed(a))
        (a0, a1), (b0, b1) = _resume(bounds, a, fresh), _resume(bounds, b, fresh)
        (c0, c1), (d0, d1) = _resume(bounds, c, fresh), _resume(bounds, d, fresh)
        for axis in range(unsigned(stage.start), unsigned(stage.stop)):
            left, right = simd.load(leaf[axis], 0), simd.load(leaf[axis], WIDTH)
            a0, a1 = fma(left, sketches[a, axis], a0), fma(right, sketches[a, axis], a1)
            b0, b1 = fma(left, sketches[b, axis], b0), fma(right, sketches[b, axis], b1)
            c0, c1 = fma(left, sketches[c, axis], c0), fma(right, sketches[c, axis], c1)
            d0, d1 = fma(left, sketches[d, axis], d0), fma(right, sketches[d, axis], d1)
        alive |= _keep(bounds, limits, a, a0, a1) | _keep(bounds, limits, b, b0, b1)
        alive |= _keep(bounds, limits, c, c0, c1) | _keep(bounds, limits, d, d0, d1)
    return alive


@inline
def _limit(data: Leaves, squared: float) -> float:
    """A squared distance as sketches measure it, rounded upwards."""
    return squared * data.scale * (1 + 2e-6) + 1e-30


@helper
def _visit(
    queries: Blocks, block: int, data: Leaves, leaf: int, nearest: Nearest, visits: _Visits
) -> bool:
    """Offer the points of a leaf to the queries of a block. Returns whether any was measured."""
    bounds, limits = visits.bounds, visits.limits
    bits, start = _within_reach(queries.leading[block], limits, data.boxes[leaf]), 0
    for stop in data.stages:
        stage, start = range(start, stop), stop
        bits = _tighten(bits, queries.sketches[block], data.sketches[leaf], stage, bounds, limits)
        if bits == 0:
            return False
    members = data.order[leaf * LEAF : (leaf + 1) * LEAF]
    while bits:
        query, bits = _next_query(bits, 0)
        i = queries.order[block * BLOCK + signed(query)]
        point, values, labels = queries.points[i], nearest.values[i], nearest.labels[i]
        left, right = _resume(bounds, query, False)
        slots = simd.mask_less(left, limits[query]) | simd.mask_less(right, limits[query]) << WIDTH
        slots &= (1 << len(members)) - 1
        while slots:
            j, slots = members[unsigned(simd.lowest_bit(slots))], slots & (slots - 1)
            if not (queries.skip_self and i == j):
                offer(values, labels, squared_distance(point, data.points[j]), signed(j))
        limits[query] = _limit(data, values[0])
    return True


@helper
def _search_block(
    team: Team, queries: Blocks, block: int, data: Leaves, nearest: Nearest, visits: _Visits
) -> None:
    members, limits = queries.order[block * BLOCK : (block + 1) * BLOCK], visits.limits
    for query in range(BLOCK):
        limits[query] = -np.inf
    for query, i in enumerate(members):
        limits[query] = _limit(data, nearest.values[i, 0])
    box, reach = queries.boxes[block], np.float32(np.inf)
    _plan_visits(box, data.boxes, visits)
    for leaf in visits.order:
        if _box_gap(box, data.boxes[leaf]) > reach:
            continue
        if stopped(team):
            return
        if _visit(queries, block, data, signed(leaf), nearest, visits):
            widest = simd.single(0.0)
            for first in range(0, BLOCK, WIDTH):
                widest = simd.maximum(simd.load(limits, first), widest)
            reach = simd.greatest(widest)
    report(team, len(members) * queries.are_new)


@allocating
def _search_blocks(
    team: Team, thread: int, queries: Blocks, data: Leaves, nearest: Nearest, counter: Ints
) -> None:
    visits = _Visits(
        np.empty((BLOCK, LEAF), np.float32),
        np.empty(BLOCK, np.float32),
        np.empty(len(data.boxes), np.uint32),
        np.empty(len(data.boxes), np.uint32),
        np.empty(_RINGS + 1, np.uint32),
    )
    for blocks in claims(team, counter, 1, len(queries.boxes)):
        _search_block(team, queries, blocks.start, data, nearest, visits)


@kernel
def search_dense(team: Team, queries: Blocks, data: Leaves, nearest: Nearest) -> bool:
    """Improve `nearest` by the points of `data`. Return whether the search ran to its end."""
    spread(team, _search_blocks, (queries, data, nearest, np.zeros(1, np.int64)))
    return not stopped(team)


@helper
def _sparse_distance(first: SparseRows, i: int, second: SparseRows, j: int) -> float:
    """The squared distance of two sparse rows, by merging them."""
    a, a_end = first.starts[i], first.starts[i + 1]
    b, b_end = second.starts[j], second.starts[j + 1]
    total = 0.0
    while a < a_end or b < b_end:
        take_a = b == b_end or (a < a_end and first.columns[a] <= second.columns[b])
        take_b = a == a_end or (b < b_end and second.columns[b] <= first.columns[a])
        gap = (first.values[a] if take_a else 0.0) - (second.values[b] if take_b else 0.0)
        total += gap**2
        a, b = a + take_a, b + take_b
    return total


@helper
def _search_rows(
    team: Team, thread: int, job: SparseSearch, nearest: Nearest, scratch: Floats, counter: Ints
) -> None:
    queries, columns, norms, products = job.queries, job.columns, job.norms, scratch[thread]
    for claimed in claims(team, counter, 1, len(nearest.values)):
        i = claimed.start
        own_norm = 0.0
        for entry in range(queries.starts[i], queries.starts[i + 1]):
            column, value = signed(queries.columns[entry]), queries.values[entry]
            own_norm += value * value
            for match in range(columns.starts[column], columns.starts[column + 1]):
                products[columns.columns[match]] += value * columns.values[match]
        values, labels = nearest.values[i], nearest.labels[i]
        for j in range(len(norms)):
            bound = (own_norm + norms[j]) * (1 - 1e-10) - 2 * products[j]
            products[j] = 0.0
            if bound < values[0] and not (job.skip_self and i == j):
                offer(values, labels, _sparse_distance(queries, i, job.rows, j), j)
        report(team, 1)


@kernel
def search_sparse(team: Team, job: SparseSearch, nearest: Nearest) -> None:
    """As `search_dense`, for sparse points. Products rule pairs out here too."""
    scratch = np.zeros((team.n_threads, len(job.norms)))
    spread(team, _search_rows, (job, nearest, scratch, np.zeros(1, np.int64)))
