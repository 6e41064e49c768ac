"""Which cells of the tree act on a box. One walk serves eight boxes, one to a lane.

An entry of the walk is ``node << WIDTH | lanes``. The loops have no branches, which here would be
mispredicted half the time: every entry is written to every list, and the counts decide what stays.
"""

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, Vector, fma
from fastot._kernels.base.types import Indices, Ints, Singles, signed
from fastot._kernels.tsne.ordering import LEAF
from fastot._kernels.tsne.tree import IS_LEAF, REACH, Tree, X, Y, Z
from fastot._runtime.compile import helper, inline, kernel

FAR, NEAR, _QUEUE = range(3)  # the rows of the entries

_LANES = (1 << WIDTH) - 1
_SURVEYED = 4 * WIDTH
_CELL_COST = 3  # a summary and its share of the walk, in direct interactions


@inline
def _bounds(boxes: Singles, axis: int) -> tuple[Vector, Vector]:
    return simd.load(boxes[0, axis], 0), simd.load(boxes[1, axis], 0)


@inline
def _outside(value: float, bounds: tuple[Vector, Vector]) -> Vector:
    return simd.minimum(simd.maximum(bounds[0], value), bounds[1]) - value


@helper
def walk(cells: Singles, boxes: Singles, count: int, entries: Ints) -> tuple[int, int]:
    """For `count` of the boxes (2, 3, WIDTH), list the far cells, whose summaries serve a whole
    box, and the near leaves that remain. Returns the lengths of those two lists.

    The walk is breadth first, so a box meets its cells in an order that no other box affects.
    """
    along_x, along_y, along_z = _bounds(boxes, X), _bounds(boxes, Y), _bounds(boxes, Z)
    far_list, near_list, queue = entries[FAR], entries[NEAR], entries[_QUEUE]
    one = np.uint64(1)
    head = n_far = n_near = np.uint64(0)
    queue[0], tail = 1 << WIDTH | (1 << count) - 1, one
    while head < tail:
        entry, head = queue[head], head + one
        cell, lanes = cells[np.uint64(entry >> WIDTH)], entry & _LANES
        x, y, z = _outside(cell[X], along_x), _outside(cell[Y], along_y), _outside(cell[Z], along_z)
        far = simd.mask_less(cell[REACH], fma(x, x, fma(y, y, z * z))) & lanes
        rest, is_leaf = lanes - far, np.uint64(cell[IS_LEAF] > 0)
        far_list[n_far], near_list[n_near] = entry - rest, entry - far
        child = 2 * (entry - lanes) + rest
        queue[tail], queue[tail + one] = child, child + (1 << WIDTH)
        n_far += np.uint64(far != 0)
        n_near += np.uint64(rest != 0) & is_leaf
        tail += (np.uint64(rest != 0) & ~is_leaf) << one
    return signed(n_far), signed(n_near)


@helper
def select(entries: Ints, lane: int, nodes: Indices) -> int:
    """Fill `nodes` with those of the entries that concern one lane. Returns their number."""
    count = np.uint64(0)
    for k in range(len(entries)):
        nodes[count] = entries[k] >> WIDTH
        count += np.uint64(entries[k] >> lane & 1)
    return signed(count)


@inline
def put_box(tree: Tree, leaf: int, boxes: Singles, lane: int) -> None:
    """Copy a leaf's box into one lane of `boxes`."""
    for axis in range(3):
        for side in range(2):
            boxes[side, axis, lane] = tree.boxes[tree.leaf_nodes[leaf], side, axis]


@kernel
def survey(tree: Tree) -> float:
    """Estimate from a few leaves the work of repelling a point, in direct interactions."""
    entries = np.empty((3, len(tree.spans) + 2), np.int64)
    boxes, work = np.empty((2, 3, WIDTH), np.float32), 0
    for first in range(0, _SURVEYED, WIDTH):
        for lane in range(WIDTH):
            leaf = (2 * (first + lane) + 1) * len(tree.points) // (2 * _SURVEYED)
            put_box(tree, leaf, boxes, lane)
        counts = walk(tree.cells, boxes, WIDTH, entries)
        for row, cost in ((FAR, _CELL_COST), (NEAR, LEAF)):
            for k in range(counts[row]):
                for lane in range(WIDTH):
                    work += cost * (entries[row, k] >> lane & 1)
    return work / _SURVEYED
