"""Transport on a graph, from coarse to fine.

Each level merges nodes into small clusters. The optimal tree of the coarser graph, with a tree
within each cluster, is the finer graph's first basis.
"""

import numpy as np

from fastot._exact.basis import Flow
from fastot._kernels.base.types import Indices
from fastot._kernels.exact.large.graphs import NodeClusters, cluster, contract, find_arcs
from fastot._kernels.model.network import Network
from fastot._model.networks import GraphGeometry, network_of, undirected
from fastot._runtime.team import Team

_COARSEST = 200  # nodes
_PICKS = 8  # arcs from each node, in the first pool


class Hierarchy:
    """A graph and its coarser ones. In `order`, each cluster's nodes are together.

    Clusters form along the edges `either_way`, but a coarser graph keeps the `arcs`' directions.
    """

    rank: Indices  # each node's place in that order

    def __init__(self, arcs: Network, back: Network, either_way: Network) -> None:
        self.arcs, nodes = arcs, arcs.starts.size
        self.coarse: Hierarchy | None = None
        self.clusters = NodeClusters(
            np.full(nodes, -1, np.int64), np.empty(nodes, np.uint32), np.empty(nodes)
        )
        count, number = cluster(either_way, self.clusters), self.clusters.number
        self.order = np.argsort(number, kind="stable")
        if nodes > _COARSEST and count < 0.9 * nodes:
            coarse, self.ends = self._reversed_between_clusters(back, either_way)
            others = [
                coarse if graph is back else self._reversed_between_clusters(graph, either_way)[0]
                for graph in (arcs, either_way)
            ]
            self.coarse = Hierarchy(coarse, *others)
            self.order = np.argsort(self.coarse.rank[number], kind="stable")
        self.rank = np.empty(nodes, np.uint32)
        self.rank[self.order] = np.arange(nodes)

    def _reversed_between_clusters(self, graph: Network, most: Network) -> tuple[Network, Indices]:
        """And the ends of each arc in `graph`. No node has more arcs into it than `most` has."""
        room = np.bincount(self.clusters.number, most.stops - most.starts).astype(np.int64)
        starts, size = room.cumsum() - room, int(room.sum())
        coarse = Network(starts, starts.copy(), np.empty(size, np.uint32), np.empty(size))
        contract(graph, self.clusters, self.order, coarse, ends := np.empty((2, size), np.uint32))
        return coarse, ends

    def solve(
        self, team: Team, masses: tuple[np.ndarray, np.ndarray], largest: float, is_finest: bool
    ) -> tuple[Flow, int]:
        """The flow of this supply and weight, and the status."""
        flow = Flow(team, self.arcs, *masses, largest)
        number, parent = self.clusters.number, self.clusters.parent
        edges, zeros = [np.array([self.order, parent[self.order]])], np.zeros(flow.size)
        pool = flow.best(zeros, zeros, _PICKS, np.inf)
        likely = np.array([pool.row, pool.column])
        if self.coarse is None:
            edges.append(likely[:, pool.cost.argsort(kind="stable")])
        else:
            merged = np.bincount(number, masses[0]), np.bincount(number, masses[1])
            longest = flow.size * largest  # of the coarser edges
            rough, _ = self.coarse.solve(team, merged, longest, False)
            find_arcs(rough.network, rough.tree, found := np.empty(rough.size, np.int64))
            edges += [self.ends[:, found[found >= 0]], likely]
            flow.pivots = rough.pivots
        flow.plant(np.concatenate(edges, axis=1), self.order)
        flow.pivot_locally(pool, self.rank)
        return flow, flow.optimise(pool, is_finest)


def hierarchy_of(graph: GraphGeometry) -> Hierarchy:
    def build() -> Hierarchy:
        edges = network_of(undirected(graph.matrix), graph.unit) if graph.directed else graph.forth
        return Hierarchy(graph.forth, graph.back, edges)

    return graph.kept("hierarchy", None, build)
