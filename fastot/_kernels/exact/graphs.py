"""Transport on a graph, from coarse to fine.

Each level merges nodes into small clusters. The optimal tree of the coarser graph, with a tree
within each cluster, is the finer graph's first basis.
"""

from typing import Any, NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Ints, signed, unsigned
from fastot._kernels.exact.basis import Flow
from fastot._kernels.model.network import Network, arcs_from, find_arc
from fastot._runtime.compile import helper, kernel
from fastot._runtime.team import Team

_COARSEST = 200  # nodes
_REACH = 3.0  # of a cluster's centre, over its shortest edge
_PICKS = 8  # arcs from each node, in the first pool


class _Clusters(NamedTuple):
    number: Ints  # of each node's cluster
    parent: Indices  # each node's next on the way to its cluster's centre
    depth: Floats  # the length of that way


@helper
def _nearest(graph: Network, node: int) -> tuple[int, float]:
    nearest, least = node, np.inf
    for arc in arcs_from(graph, node):
        if graph.costs[unsigned(arc)] < least:
            nearest, least = signed(graph.heads[unsigned(arc)]), graph.costs[unsigned(arc)]
    return nearest, least


@kernel
def _cluster(graph: Network, out: _Clusters) -> int:
    """A node joins its nearest neighbour's cluster, or else founds one. Count the clusters."""
    number, parent, depth = out
    count = 0
    for founding in True, False:
        for node in range(number.size):
            if number[node] >= 0:
                continue
            nearest, least = _nearest(graph, node)
            if not founding:
                number[node], parent[node], depth[node] = (
                    number[nearest],
                    nearest,
                    depth[nearest] + least,
                )
            elif number[nearest] < 0:
                number[node], parent[node], depth[node] = count, node, 0.0
                for arc in arcs_from(graph, node):
                    head = graph.heads[arc]
                    if number[head] < 0 and graph.costs[arc] <= _REACH * least:
                        number[head], parent[head], depth[head] = count, node, graph.costs[arc]
                count += 1
    return count


@kernel
def _contract(
    graph: Network, clusters: _Clusters, members: Ints, out: Network, ends: Indices
) -> None:
    """Join two clusters by the shortest way between their centres, and note its arc's `ends`.

    `members` has the nodes by rising cluster. Each arc is listed in reverse, so the heads rise.
    """
    number, _, depth = clusters
    for node in members:
        for arc in arcs_from(graph, node):
            other = graph.heads[unsigned(arc)]
            tail, length = number[other], graph.costs[unsigned(arc)] + (depth[node] + depth[other])
            if tail == number[node]:
                continue
            at = out.stops[tail] - 1
            if at < out.starts[tail] or out.heads[at] != number[node]:
                at, out.stops[tail] = at + 1, at + 2
                out.heads[at], out.costs[at] = number[node], np.inf
            if length < out.costs[at]:
                out.costs[at], ends[0, at], ends[1, at] = length, other, node


@kernel
def _find_arcs(graph: Network, parents: Indices, out: Ints) -> None:
    for node in range(parents.size):
        out[node] = find_arc(graph, node, signed(parents[node]))


class Hierarchy:
    """An undirected graph and its coarser ones. In `order`, each cluster's nodes are together."""

    rank: Indices  # each node's place in that order

    def __init__(self, graph: Network) -> None:
        self.graph, nodes = graph, graph.starts.size
        self.coarse: Hierarchy | None = None
        self.clusters = _Clusters(np.full(nodes, -1), np.empty(nodes, np.uint32), np.empty(nodes))
        count, number = _cluster(graph, self.clusters), self.clusters.number
        self.order = np.argsort(number, kind="stable")
        if nodes > _COARSEST and count < 0.9 * nodes:
            room = np.bincount(number, graph.stops - graph.starts).astype(np.int64)
            starts, size = room.cumsum() - room, int(room.sum())
            coarse = Network(starts, starts.copy(), np.empty(size, np.uint32), np.empty(size))
            self.ends = np.empty((2, size), np.uint32)
            _contract(graph, self.clusters, self.order, coarse, self.ends)
            self.coarse = Hierarchy(coarse)
            self.order = np.argsort(self.coarse.rank[number], kind="stable")
        self.rank = np.empty(nodes, np.uint32)
        self.rank[self.order] = np.arange(nodes)

    def solve(
        self,
        team: Team,
        arcs: Network,
        masses: tuple[Floats, Floats],
        largest: float,
        is_finest: bool,
    ) -> tuple[Flow, int]:
        """The flow of this supply and weight on `arcs` between its nodes, and the status."""
        flow, (number, parent, _) = Flow(team, arcs, *masses, largest), self.clusters
        edges, zeros = [np.array([self.order, parent[self.order]])], np.zeros(flow.size)
        pool = flow.best(zeros, zeros, _PICKS, np.inf)
        if self.coarse is None:
            edges.append(np.array(pool[:2])[:, pool.cost.argsort(kind="stable")])
        else:
            merged: Any = np.bincount(number, masses[0]), np.bincount(number, masses[1])
            rough = self.coarse.solve(team, self.coarse.graph, merged, flow.size * largest, False)[
                0
            ]
            _find_arcs(rough.network, rough.tree.parent, found := np.empty(rough.size, np.int64))
            edges += [self.ends[:, found[found >= 0]], np.array(pool[:2])]
            flow.pivots = rough.pivots
        flow.plant(np.concatenate(edges, axis=1), self.order)
        flow.pivot_locally(pool, self.rank)
        return flow, flow.optimise(pool, is_finest)
