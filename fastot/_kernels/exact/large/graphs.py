"""Merge a graph's nodes into small clusters, and join these into a coarser graph."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Ints, signed, unsigned
from fastot._kernels.exact.simplex.tree import Tree, points_up
from fastot._kernels.model.network import Network, arcs_from, find_arc
from fastot._runtime.compile import helper, kernel

_REACH = 3.0  # of a cluster's centre, over its shortest edge


class NodeClusters(NamedTuple):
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
def cluster(graph: Network, out: NodeClusters) -> int:
    """A node joins its nearest neighbour's cluster, or else founds one. Count the clusters."""
    number, parent, depth, count = out.number, out.parent, out.depth, 0
    for founding in True, False:
        for node in range(number.size):
            if number[node] >= 0:
                continue
            nearest, least = _nearest(graph, node)
            if not founding:
                number[node], parent[node] = number[nearest], nearest
                depth[node] = depth[nearest] + least
            elif number[nearest] < 0:
                number[node], parent[node], depth[node] = count, node, 0.0
                for arc in arcs_from(graph, node):
                    head = graph.heads[arc]
                    if number[head] < 0 and graph.costs[arc] <= _REACH * least:
                        number[head], parent[head], depth[head] = count, node, graph.costs[arc]
                count += 1
    return count


@kernel
def contract(
    graph: Network, clusters: NodeClusters, members: Ints, out: Network, ends: Indices
) -> None:
    """Join two clusters by the shortest way between their centres, and note its arc's `ends`.

    `members` has the nodes by rising cluster. Each arc is listed in reverse, so the heads rise.
    """
    number, depth = clusters.number, clusters.depth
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
def find_arcs(graph: Network, tree: Tree, out: Ints) -> None:
    """The arc between each node and its parent, or -1."""
    for node in range(out.size):
        ends = node, signed(tree.parent[node])
        tail, head = ends if points_up(tree, np.uint32(node)) else (ends[1], ends[0])
        out[node] = find_arc(graph, tail, head)
