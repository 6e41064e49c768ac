"""A k-d tree over the map, in float32, that summarises each cell to second order.

The order of the points decides only how tight the cells are. Their summaries are refitted to the
current coordinates, so an old order costs time and never accuracy. One dimension is stored as two.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, Vector, fma
from fastot._kernels.base.types import Floats, Indices, Ints, Singles
from fastot._kernels.tsne.ordering import LEAF, node_spans
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.team import Team, alone, share, spread

# The columns of a cell: its centre of mass; the squared distance beyond which its summary will do;
# its number of points; the trace and the entries of its second moments about the centre; its
# radius about the centre; and 1 for a leaf.
X, Y, Z, REACH, COUNT, TRACE, XX, XY, YY, XZ, YZ, ZZ, RADIUS, IS_LEAF = range(14)
CELL_WIDTH = 16

_NODES_WORTH_THREADS = 512


class MapTree(NamedTuple):
    spans: Ints  # (nodes, 2), as in `ordering`
    leaf_nodes: Ints  # (leaves,)
    order: Indices  # (n,)
    points: Singles  # (leaves, 3, LEAF); a short leaf repeats its last point
    cells: Singles  # (nodes, CELL_WIDTH)
    boxes: Singles  # (nodes, 2, 3): the least and the greatest coordinates


def new_tree(n: int) -> MapTree:
    """The storage of a tree over n points, in their given order."""
    spans = node_spans(n)
    leaves = np.flatnonzero(spans[:, 1] - spans[:, 0] == 1)
    return MapTree(
        spans,
        leaves[spans[leaves, 0].argsort()],
        np.arange(n, dtype=np.uint32),
        np.zeros((-(-n // LEAF), 3, LEAF), np.float32),
        np.zeros((len(spans), CELL_WIDTH), np.float32),
        np.zeros((len(spans), 2, 3), np.float32),
    )


@inline
def _dot(a: tuple[Vector, Vector], b: tuple[Vector, Vector]) -> float:
    return simd.total(fma(a[0], b[0], a[1] * b[1]))


@inline
def _centre_axis(
    values: Singles, weights: tuple[Vector, Vector], cell: Singles, box: Singles, axis: int
) -> tuple[Vector, Vector]:
    """Record a leaf's centre and bounds on one axis. Returns the offsets from that centre."""
    left, right = simd.load(values, 0), simd.load(values, WIDTH)
    box[0, axis] = low = simd.least(simd.minimum(left, right))
    box[1, axis] = simd.greatest(simd.maximum(left, right))
    cell[axis] = centre = low + _dot((left - low, right - low), weights) / cell[COUNT]
    return (left - centre) * weights[0], (right - centre) * weights[1]


@helper
def _fit_leaf(tree: MapTree, coords: Floats, node: int) -> None:
    leaf = tree.spans[node, 0]
    own, points = tree.order[leaf * LEAF : (leaf + 1) * LEAF], tree.points[leaf]
    cell, box = tree.cells[node], tree.boxes[node]
    for slot in range(LEAF):
        cell[slot] = slot < len(own)  # The cell's row serves as scratch for the weights.
        i = own[min(slot, len(own) - 1)]
        for axis in range(coords.shape[1]):
            points[axis, slot] = coords[i, axis]
    weights = (simd.load(cell, 0), simd.load(cell, WIDTH))
    cell[COUNT], cell[IS_LEAF] = len(own), 1
    x = _centre_axis(points[X], weights, cell, box, X)
    y = _centre_axis(points[Y], weights, cell, box, Y)
    z = _centre_axis(points[Z], weights, cell, box, Z)
    cell[XX], cell[XY], cell[YY] = _dot(x, x), _dot(x, y), _dot(y, y)
    cell[XZ], cell[YZ], cell[ZZ] = _dot(x, z), _dot(y, z), _dot(z, z)
    left = fma(x[0], x[0], fma(y[0], y[0], z[0] * z[0]))
    right = fma(x[1], x[1], fma(y[1], y[1], z[1] * z[1]))
    cell[RADIUS] = np.sqrt(simd.greatest(simd.maximum(left, right)))


@helper
def _merge_children(tree: MapTree, node: int) -> None:
    cell, a, b = tree.cells[node], tree.cells[2 * node], tree.cells[2 * node + 1]
    cell[COUNT], cell[IS_LEAF] = a[COUNT] + b[COUNT], 0
    part = b[COUNT] / cell[COUNT]
    corner = np.float32(0)
    for axis in range(3):
        cell[axis] = a[axis] + part * (b[axis] - a[axis])
        low = min(tree.boxes[2 * node, 0, axis], tree.boxes[2 * node + 1, 0, axis])
        high = max(tree.boxes[2 * node, 1, axis], tree.boxes[2 * node + 1, 1, axis])
        tree.boxes[node, 0, axis], tree.boxes[node, 1, axis] = low, high
        corner += max(cell[axis] - low, high - cell[axis]) ** 2
    x, y, z, reduced = b[X] - a[X], b[Y] - a[Y], b[Z] - a[Z], a[COUNT] * part
    between = (x * x, x * y, y * y, x * z, y * z, z * z)
    for entry in range(6):  # the parallel axis theorem
        cell[XX + entry] = a[XX + entry] + b[XX + entry] + reduced * between[entry]
    apart = np.sqrt(x * x + y * y + z * z)
    enclosing = max(a[RADIUS] + part * apart, b[RADIUS] + (1 - part) * apart)
    cell[RADIUS] = min(enclosing, np.sqrt(corner))


@helper
def _fit_level(
    team: Team, thread: int, tree: MapTree, coords: Floats, angle: float, core: float, level: int
) -> None:
    for k in share(team, thread, level):
        node = level + k
        n_leaves = tree.spans[node, 1] - tree.spans[node, 0]
        if n_leaves == 1:
            _fit_leaf(tree, coords, node)
        elif n_leaves > 1:
            _merge_children(tree, node)
        cell = tree.cells[node]
        cell[TRACE] = cell[XX] + cell[YY] + cell[ZZ]
        # A lone point must not summarise itself: its own weight of 1 would drown the others'.
        cell[REACH] = (cell[RADIUS] / angle) ** 2 - core if cell[COUNT] > 1 else np.inf


@kernel
def fit(team: Team, tree: MapTree, coords: Floats, angle: float, core: float) -> None:
    """Summarise the cells, from the leaves up.

    A summary serves at distance d if radius² < angle²·(d² + core).
    The core is there because the kernel is smooth near 0.
    """
    level = len(tree.spans) // 2
    while level:
        workers = team if level >= _NODES_WORTH_THREADS else alone(team)
        spread(workers, _fit_level, (tree, coords, angle, core, level))
        level //= 2
