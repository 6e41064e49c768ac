"""Exact solutions on a graph: a flow on its edges, and the plan that it carries."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastot._exact.solution import Vertex
from fastot._kernels.base.types import Floats, Indices, Ints
from fastot._kernels.exact.large.paths import trace
from fastot._model.networks import network_of, of_entries
from fastot._model.problem import Problem

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def node_masses(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """What leaves each node, and what both histograms have there."""
    a, b = (np.bincount(*side, problem.geometry.shape[0]) for side in (problem.a, problem.b))
    return a - b, a + b


@dataclass
class EdgeFlow(Vertex):
    """Shared mass stays in place. No edge is shorter than the fall in price along it."""

    _stored_as = "edge flow"
    edges: tuple[Ints, Ints, Floats]  # their tails, heads and flows at unit mass
    price: Floats  # of each node, over `unit`

    def flow(self) -> "csr_array":
        if self.problem.geometry.form != "graph":  # A grid has one only at some sizes.
            return super().flow()
        tails, heads, flow = self.edges
        return of_entries(flow * self.moved, tails, heads, self.shape)

    @functools.cached_property
    def _traced(self) -> tuple[Indices, Indices, Floats]:
        # Each target passes what it keeps to a copy of itself, which has no arcs.
        supply, n = node_masses(self.problem)[0], self.shape[0]
        sources, targets = np.flatnonzero(supply > 0), np.flatnonzero(supply < 0)
        tails, heads, flow = map(np.append, self.edges, (targets, n + targets, -supply[targets]))
        network, room = network_of(of_entries(flow, tails, heads, (2 * n, 2 * n))), n + flow.size
        origin, mass = np.resize(sources, room), np.resize(supply[sources], room)
        count = trace(network, origin, mass, target := np.zeros(room, np.int64), sources.size)
        arrived = np.flatnonzero(target[:count] >= n)  # The rest is rounding.
        return origin[arrived].astype("u4"), (target[arrived] - n).astype("u4"), mass[arrived]

    def _moves(self) -> tuple[Indices, Indices, Floats]:
        return self._traced

    def prices(self) -> tuple[Indices, Floats, Indices, Floats]:
        nodes = np.arange(self.shape[0], dtype=np.uint32)
        return nodes, self.price, nodes, -self.price
