"""Which cells of the tree act on a box. One walk serves eight boxes, one to a lane.

An entry of the walk is ``node << WIDTH | lanes``. The loops have no branches, which here would be
mispredicted half the time: every entry is written to every list, and the counts decide what stays.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, Vector, fma
from fastot._kernels.base.types import Indices, Ints, Singles, signed
from fastot._kernels.tsne.ordering import LEAF
from fastot._kernels.tsne.tree import IS_LEAF, REACH, MapTree, X, Y, Z
from fastot._runtime.compile import allocating, helper, inline, kernel

_LANES = (1 << WIDTH) - 1
_SURVEYED = 4 * WIDTH
_CELL_COST = 3  # a summary and its share of the walk, in direct interactions


class TreeWalk(NamedTuple):
    """One thread's boxes and lists."""

    boxes: Singles  # (2, 3, WIDTH): the least and the greatest coordinates
    queue: Ints
    far: Ints  # the cells whose summaries serve a whole box
    near: Ints  # the leaves that remain
    far_nodes: Indices  # those of one box
    near_nodes: Indices


@allocating
def new_walk(tree: MapTree) -> TreeWalk:
    size = len(tree.spans) + 2  # for the entries that are written and do not stay
    return TreeWalk(
        np.zeros((2, 3, WIDTH), np.float32),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.uint32),
        np.empty(size, np.uint32),
    )


@inline
def _bounds(boxes: Singles, axis: int) -> tuple[Vector, Vector]:
    return simd.load(boxes[0, axis], 0), simd.load(boxes[1, axis], 0)


@inline
def _outside(value: float, bounds: tuple[Vector, Vector]) -> Vector:
    return simd.minimum(simd.maximum(bounds[0], value), bounds[1]) - value


@inline  # A call would copy the whole walk, which is slow beside a short one.
def list_cells(cells: Singles, count: int, walk: TreeWalk) -> tuple[int, int]:
    """Fill the lists `far` and `near` for `count` of the walk's boxes, and return their lengths.

    The walk is breadth first, so a box meets its cells in an order that no other box affects.
    """
    boxes, queue = walk.boxes, walk.queue
    along_x, along_y, along_z = _bounds(boxes, X), _bounds(boxes, Y), _bounds(boxes, Z)
    one = np.uint64(1)
    head = n_far = n_near = np.uint64(0)
    queue[0], tail = 1 << WIDTH | (1 << count) - 1, one
    while head < tail:
        entry, head = queue[head], head + one
        cell, lanes = cells[np.uint64(entry >> WIDTH)], entry & _LANES
        x, y, z = _outside(cell[X], along_x), _outside(cell[Y], along_y), _outside(cell[Z], along_z)
        far = simd.mask_less(cell[REACH], fma(x, x, fma(y, y, z * z))) & lanes
        rest, is_leaf = lanes - far, np.uint64(cell[IS_LEAF] > 0)
        walk.far[n_far], walk.near[n_near] = entry - rest, entry - far
        child = 2 * (entry - lanes) + rest
        queue[tail], queue[tail + one] = child, child + (1 << WIDTH)
        n_far += np.uint64(far != 0)
        n_near += np.uint64(rest != 0) & is_leaf
        tail += (np.uint64(rest != 0) & ~is_leaf) << one
    return signed(n_far), signed(n_near)


@helper
def _select(entries: Ints, lane: int, nodes: Indices) -> int:
    """Fill `nodes` with those of the entries that concern one lane. Returns their number."""
    count = np.uint64(0)
    for k in range(len(entries)):
        nodes[count] = entries[k] >> WIDTH
        count += np.uint64(entries[k] >> lane & 1)
    return signed(count)


@inline
def lists_of(walk: TreeWalk, n_far: int, n_near: int, lane: int) -> tuple[Indices, Indices]:
    """One box's far cells and near leaves, out of a walk for eight. For `helper` callers only."""
    n_far = _select(walk.far[:n_far], lane, walk.far_nodes)
    n_near = _select(walk.near[:n_near], lane, walk.near_nodes)
    return walk.far_nodes[:n_far], walk.near_nodes[:n_near]


@inline
def put_box(tree: MapTree, leaf: int, boxes: Singles, lane: int) -> None:
    """Copy a leaf's box into one lane of `boxes`."""
    for axis in range(3):
        for side in range(2):
            boxes[side, axis, lane] = tree.boxes[tree.leaf_nodes[leaf], side, axis]


@helper
def _count_lanes(entries: Ints) -> int:
    count = 0
    for entry in entries:
        for lane in range(WIDTH):
            count += entry >> lane & 1
    return count


@kernel
def survey(tree: MapTree) -> float:
    """Estimate from a few leaves the work of repelling a point, in direct interactions."""
    walk, work = new_walk(tree), 0
    for first in range(0, _SURVEYED, WIDTH):
        for lane in range(WIDTH):
            leaf = (2 * (first + lane) + 1) * len(tree.points) // (2 * _SURVEYED)
            put_box(tree, leaf, walk.boxes, lane)
        n_far, n_near = list_cells(tree.cells, WIDTH, walk)
        work += _CELL_COST * _count_lanes(walk.far[:n_far]) + LEAF * _count_lanes(
            walk.near[:n_near]
        )
    return work / _SURVEYED
