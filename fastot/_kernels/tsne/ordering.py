"""A balanced k-d tree, which is nothing but an order of the points.

A leaf is a run of LEAF points (the last may be short). Node 1 holds all leaves, and node v gives
the first half of its own to node 2v and the rest to node 2v + 1.
"""

import numpy as np

from fastot._kernels.base.types import Indices, Ints, Singles, signed
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.team import Team, share, spread, stopped

LEAF = 16
_SAMPLE = 32


def node_spans(n_points: int) -> Ints:
    """The (first, past-the-last) leaf of every node. Nodes that do not exist have none."""
    levels = [np.array([[0, 0]]), np.array([[0, -(-n_points // LEAF)]])]
    while np.diff(levels[-1]).max() > 1:
        first, last = levels[-1].T
        middle = (first + last + 1) // 2
        halves = np.stack([first, middle, middle, last], axis=1) * (last - first > 1)[:, None]
        levels.append(halves.reshape(-1, 2))
    return np.concatenate(levels).astype(np.int64)


@helper
def _widest_axis(points: Singles, order: Indices) -> int:
    """The axis along which an even sample of the points varies most."""
    best, widest = 0, -1.0
    for axis in range(points.shape[1]):
        origin = points[order[0], axis]
        count = total = squares = 0.0
        for i in range(0, len(order), 1 + len(order) // _SAMPLE):
            x = np.float64(points[order[i], axis] - origin)
            count, total, squares = count + 1, total + x, squares + x * x
        if squares - total * total / count > widest:
            best, widest = axis, squares - total * total / count
    return best


@inline
def _key(value: float, index: int) -> int:
    """An integer that sorts like (value, index), and holds the index in its low half."""
    bits = signed(np.float32(value).view(np.int32))
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | signed(index)


@helper
def _partition(keys: Ints, rank: int) -> None:
    """Quickselect: permute the distinct keys so that the `rank` least come first."""
    low, high = 0, len(keys)
    while low < rank < high:
        part = keys[low:high]
        # The pivot is the median of three, one of them from an arbitrary place.
        a, b, c = part[0], part[rank - low], part[(part[0] & 0xFFFFFFFF) * 40503 % len(part)]
        pivot, below = max(min(a, b), min(max(a, b), c)), np.uint64(0)
        for i in range(len(part)):  # Always swapping is quicker than a branch.
            key = part[i]
            part[i], part[below] = part[below], key
            below += np.uint64(key < pivot)
        if below == 0:  # The pivot is the least key; settle it, to make progress.
            for i in range(len(part)):
                if part[i] == pivot:
                    part[i], part[0], below = part[0], pivot, np.uint64(1)
        if low + signed(below) <= rank:
            low += signed(below)
        else:
            high = low + signed(below)


@helper
def _split_level(
    team: Team, thread: int, points: Singles, spans: Ints, order: Indices, keys: Ints, level: int
) -> None:
    for k in share(team, thread, level):
        node = level + k
        first, last = spans[node, 0] * LEAF, spans[node, 1] * LEAF
        if last - first > LEAF:
            own, own_keys = order[first:last], keys[first:last]
            axis = _widest_axis(points, own)
            for i in range(len(own)):
                own_keys[i] = _key(points[own[i], axis], own[i])
            _partition(own_keys, spans[2 * node, 1] * LEAF - first)
            for i in range(len(own)):
                own[i] = own_keys[i] & 0xFFFFFFFF


@kernel
def arrange(team: Team, points: Singles, spans: Ints, order: Indices) -> None:
    """Permute `order` so that each node's points are split at their median, on the widest axis."""
    keys = np.empty(len(order), np.int64)
    level = 1  # the first node of a level, and also its number of nodes
    while 2 * level < len(spans) and not stopped(team):
        spread(team, _split_level, (points, spans, order, keys, level))
        level *= 2
