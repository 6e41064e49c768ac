"""An approximate Cholesky factor of a sparse graph's Laplacian, plus a diagonal of leaks.

The nodes are the plan's rows and columns. They are eliminated one by one, and each clique that this
would create is replaced by a random tree with the same expectation (Kyng and Sachdeva's idea). So
the graph never gains an edge. The rows go first, which leaves the dual's Hessian on the columns.
Nothing is ever subtracted, so the lightest edge keeps its digits. The draws are seeded.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Ints, unsigned
from fastot._kernels.model.block import scattering_step
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, stopped

EDGE_ROOM = 16  # for each node
_FACTOR_ROOM = 96  # for each column
_NONE = -1


class Laplacian(NamedTuple):
    """Nodes are numbered in the order of elimination. An edge is listed at its earlier end."""

    number: Ints  # of each column; a row's is its own index
    first: Ints  # each node's list of edges
    seen: Ints  # a neighbour's place in the factor, while its node is being eliminated
    stop: Ints  # the end of each node's entries in the factor
    leak: Floats  # each node's weight to the ground; after elimination, its total weight
    work: Floats
    edge_end: Ints  # the later one
    edge_next: Ints  # in the list
    edge_weight: Floats
    neighbour: Ints  # the factor
    weight: Floats


@allocating
def new_laplacian(n: int, m: int) -> Laplacian:
    nodes, edges, entries, i8 = n + m, EDGE_ROOM * (n + m), _FACTOR_ROOM * m, np.int64
    return Laplacian(
        np.empty(m, i8), np.empty(nodes, i8), np.empty(nodes, i8), np.empty(nodes, i8),
        np.empty(nodes), np.empty(nodes), np.empty(edges, i8), np.empty(edges, i8),
        np.empty(edges), np.empty(entries, i8), np.empty(entries),
    )  # fmt: skip


@inline
def clear(graph: Laplacian, n: int, m: int) -> None:
    """Start a graph with no edges. Until it is factorised, column j is node n + j."""
    for node in range(n + m):
        graph.first[node] = graph.seen[node] = _NONE


@inline
def uniform(seed: int) -> float:
    """A number in [0, 1) that looks unrelated to that of any other seed."""
    x = np.uint64(seed + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(x >> np.uint64(11)) * 2.0**-53


@inline
def link(graph: Laplacian, edge: int, p: int, q: int, weight: float) -> None:
    graph.edge_end[edge], graph.edge_next[edge] = max(p, q), graph.first[min(p, q)]
    graph.edge_weight[edge], graph.first[min(p, q)] = weight, edge


@inline
def _sort_by_weight(neighbours: Ints, weights: Floats) -> None:
    gap = 1
    while gap < weights.size // 3:
        gap = 3 * gap + 1
    while gap > 0:
        for k in range(gap, weights.size):
            node, weight, at = neighbours[k], weights[k], k
            while at >= gap and weights[at - gap] > weight:
                neighbours[at], weights[at] = neighbours[at - gap], weights[at - gap]
                at -= gap
            neighbours[at], weights[at] = node, weight
        gap //= 3


@helper
def _eliminate(graph: Laplacian, node: int, start: int, room: int, seed: int) -> int:
    """Move the node's edges into the factor from `start`, and return where they end."""
    stop, edge = start, graph.first[node]
    while edge != _NONE:
        other, weight = graph.edge_end[edge], graph.edge_weight[edge]
        if graph.seen[other] != _NONE:
            graph.weight[graph.seen[other]] += weight
        elif stop < room:
            graph.neighbour[stop], graph.weight[stop], graph.seen[other] = other, weight, stop
            stop += 1
        else:  # A full factor treats the edge as two leaks.
            graph.leak[node] += weight
            graph.leak[other] += weight
        edge = graph.edge_next[edge]
    neighbours, weights, heavier = graph.neighbour[start:stop], graph.weight[start:stop], graph.work
    _sort_by_weight(neighbours, weights)
    total = 0.0
    for k in range(weights.size - 1, -1, -1):
        heavier[k] = total
        total += weights[k]
    leak = graph.leak[node]
    total += leak
    graph.leak[node] = total

    # Each neighbour is joined to one heavier neighbour. The new edges reuse the old ones' places.
    edge = graph.first[node]
    for k in range(weights.size):
        weights[k], graph.seen[neighbours[k]] = weights[k] / total, _NONE
        graph.leak[neighbours[k]] += weights[k] * leak
        if k + 1 < weights.size:
            draw, low, high = uniform(seed + k) * heavier[k], k + 1, weights.size - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if heavier[middle] <= draw else (middle + 1, high)
            following = graph.edge_next[edge]
            link(graph, edge, neighbours[k], neighbours[low], weights[k] * heavier[k])
            edge = following
    return stop


@inline
def _order_columns(graph: Laplacian, n: int, m: int, edges: int) -> None:
    """Renumber the columns by rising degree, since a tree stands in badly for a hub's clique.

    Within a factor of two they are scattered, so that no neighbours go one after another.
    """
    degree = graph.stop
    for j in range(m):
        degree[j], graph.number[j], graph.work[j] = 0, _NONE, graph.leak[n + j]
    for edge in range(edges):
        degree[graph.edge_end[edge] - n] += 1
    step, j, node, limit = scattering_step(m), 0, n, 1
    while node < n + m:
        for _ in range(m):
            if graph.number[j] == _NONE and degree[j] <= limit:
                graph.number[j], graph.leak[node], node = node, graph.work[j], node + 1
            j = j + step - m if j + step >= m else j + step
        limit *= 2
    for edge in range(edges):
        graph.edge_end[edge] = graph.number[graph.edge_end[edge] - n]


@helper
def factorise(team: Team, graph: Laplacian, n: int, m: int, edges: int, seed: int) -> None:
    _order_columns(graph, n, m, edges)
    filled = 0
    for node in range(n + m):
        if not stopped(team):
            filled = _eliminate(graph, node, filled, _FACTOR_ROOM * m, seed + node * m)
        if node < n:  # A gradient has no part on the rows, so their entries are not needed.
            filled = 0
        graph.stop[node] = filled


@helper
def apply_inverse(graph: Laplacian, n: int, m: int, columns: Floats) -> None:
    """Solve for a right-hand side on the columns, in place."""
    x = graph.work
    for j in range(m):
        x[graph.number[j]] = columns[j]
    for node in range(n, n + m):
        own = x[node]
        for k in range(graph.stop[node - 1], graph.stop[node]):
            x[unsigned(graph.neighbour[unsigned(k)])] += graph.weight[unsigned(k)] * own
    for node in range(n + m - 1, n - 1, -1):
        value = x[node] / graph.leak[node]
        for k in range(graph.stop[node - 1], graph.stop[node]):
            value += graph.weight[unsigned(k)] * x[unsigned(graph.neighbour[unsigned(k)])]
        x[node] = value
    for j in range(m):
        columns[j] = x[graph.number[j]]
