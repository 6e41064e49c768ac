"""A network: costs on some arcs only."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Ints, unsigned
from fastot._runtime.compile import helper, inline


class Network(NamedTuple):
    """Node k is the tail of the arcs ``starts[k]..stops[k]``, whose heads rise.

    Nodes beyond the end of `starts` have no arcs.
    """

    starts: Ints
    stops: Ints
    heads: Indices
    costs: Floats


@inline
def arcs_from(network: Network, tail: int) -> range:
    if tail >= network.starts.size:
        return range(0)
    return range(network.starts[unsigned(tail)], network.stops[unsigned(tail)])


@helper
def find_arc(network: Network, tail: int, head: int) -> int:
    """By bisection. It is -1 if the arc is absent."""
    arcs = arcs_from(network, tail)
    low, high = arcs.start, arcs.stop
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if network.heads[middle] < head else (low, middle)
    return low if low < arcs.stop and network.heads[low] == head else -1


@inline
def arc_cost(network: Network, tail: int, head: int) -> float:
    arc = find_arc(network, tail, head)
    return network.costs[arc] if arc >= 0 else np.inf
