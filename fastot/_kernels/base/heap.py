"""A binary heap of nodes by their distances. A node may be in it several times."""

from typing import NamedTuple

from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._runtime.compile import inline


class Heap(NamedTuple):
    """Its size is passed beside it."""

    keys: Floats
    nodes: Indices


@inline
def push(heap: Heap, size: int, key: float, node: int) -> int:
    at = unsigned(size)
    while at:
        above = (at - unsigned(1)) >> unsigned(1)
        if heap.keys[above] <= key:
            break
        heap.keys[at], heap.nodes[at], at = heap.keys[above], heap.nodes[above], above
    heap.keys[at], heap.nodes[at] = key, node
    return size + 1


@inline
def pop(heap: Heap, size: int) -> tuple[float, int, int]:
    """The least key, its node, and the new size."""
    least, nearest, last = heap.keys[0], signed(heap.nodes[0]), unsigned(size - 1)
    at, child, key = unsigned(0), unsigned(1), heap.keys[last]
    while child < last:  # The last entry is still in its place, so a second child exists.
        child += unsigned(heap.keys[child + unsigned(1)] < heap.keys[child])
        if key <= heap.keys[child]:
            break
        heap.keys[at], heap.nodes[at] = heap.keys[child], heap.nodes[child]
        at, child = child, child + child + unsigned(1)
    heap.keys[at], heap.nodes[at] = key, heap.nodes[last]
    return least, nearest, size - 1
