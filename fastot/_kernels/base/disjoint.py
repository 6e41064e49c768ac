"""Disjoint sets, as a forest in which each node points towards the leader of its set."""

import numpy as np

from fastot._kernels.base.types import Indices
from fastot._runtime.compile import inline


@inline
def find_leader(leader: Indices, node: np.uint32) -> np.uint32:
    while leader[node] != node:
        leader[node] = leader[leader[node]]
        node = leader[node]
    return node
