"""An approximate inverse of the dual's Hessian, for problems where sweeps make slow progress.

The Hessian is the Laplacian of the bipartite graph whose edge weights are the plan. At small reg
it is as ill-conditioned as a long chain with weak links. We sample a sparse graph with the same
expectation, and eliminate its nodes one by one, replacing each clique that this would create by a
random tree with the same expectation (Kyng and Sachdeva's idea). The draws are seeded.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.entropic.dual import REG, RHO, Dual
from fastot._kernels.entropic.gibbs import TILE, slot_size, strip_tiles
from fastot._kernels.ground import STRIP, scattering_step, strip_count, strip_rows
from fastot._kernels.simd import WIDTH, load
from fastot._kernels.types import Floats, Ints
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.lanes import Team, stopped

_EDGES = 12  # a node, sampled
_EDGE_ROOM, _FACTOR_ROOM = 16, 96  # a node
_OCTAVES = 48  # Edges lighter than 2**-48 of both their ends are ignored.
_NONE = -1


class Laplacian(NamedTuple):
    """Nodes are numbered in the order of elimination. An edge is listed at its earlier end."""

    number: Ints  # of each row, then of each column
    first: Ints  # each node's list of edges
    seen: Ints  # a neighbour's place in the factor, while its node is being eliminated
    stop: Ints  # the end of each node's entries in the factor
    leak: Floats  # each node's weight to the ground; after elimination, its total weight
    work: Floats
    edge_links: Ints  # (2, edges): the later end, and the next edge of the list
    edge_weight: Floats
    neighbour: Ints  # the factor
    weight: Floats
    census: Floats  # for each octave of importance: (number of edges, their importance)


@allocating
def new_laplacian(nodes: int) -> Laplacian:
    i, x = np.empty((4, nodes), np.int64), np.empty((2, nodes))
    edges, entries = _EDGE_ROOM * nodes, _FACTOR_ROOM * nodes
    return Laplacian(
        i[0], i[1], i[2], i[3], x[0], x[1], np.empty((2, edges), np.int64), np.empty(edges),
        np.empty(entries, np.int64), np.empty(entries), np.empty((_OCTAVES + 1, 2)),
    )  # fmt: skip


@inline
def _uniform(seed: int) -> float:
    """A number in [0, 1) that looks unrelated to that of any other seed."""
    x = np.uint64(seed + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(x >> np.uint64(11)) * 2.0**-53


@inline
def _link(graph: Laplacian, edge: int, p: int, q: int, weight: float) -> None:
    graph.edge_links[0, edge], graph.edge_links[1, edge] = max(p, q), graph.first[min(p, q)]
    graph.edge_weight[edge], graph.first[min(p, q)] = weight, edge


@helper
def _sample(team: Team, dual: Dual, graph: Laplacian, rate: float, seed: int) -> None:
    """Keep each edge with the chance `rate` times its importance, its share of its lighter end.

    With a `rate` of 0, only take the census of importances.
    """
    block, gibbs, x = dual.block, dual.gibbs, dual.x
    n, edges = block.rows.size, 0
    room, credit = _EDGE_ROOM * (n + block.columns.size), _uniform(seed)
    for strip in range(strip_count(n)):
        if stopped(team):
            return
        span = strip_tiles(gibbs, block, strip, 0, slot_size(gibbs, block))
        for i in strip_rows(block, strip):
            row_mass = x.u[i] * x.z[i]
            for t in span:
                start, at = np.int64(gibbs.starts[t]), TILE * t + i % STRIP * WIDTH
                weights = load(gibbs.tiles, at) * load(x.v, start) * x.u[i]
                ends = simd.maximum(simd.minimum(load(x.sums, start), row_mass), 1e-200)
                importances = weights / ends
                if rate == 0:  # A vector counts as one edge, and as many as it is worth.
                    top = min(simd.greatest(importances), 1.0)
                    octave = min(1023 - (simd.bits_of(top) >> 52), _OCTAVES)
                    graph.census[octave, 0] += 1
                    graph.census[octave, 1] += simd.total(importances)
                    continue
                chances = simd.minimum(importances * rate, 1.0)
                if simd.total(chances) < credit:  # Systematic sampling skips most vectors.
                    credit -= simd.total(chances)
                    continue
                simd.store(dual.spare, 0, chances)
                for k in range(WIDTH):
                    credit -= dual.spare[k]
                    if credit < 0 and edges < room:
                        weight = gibbs.tiles[at + k] * x.v[start + k] * x.u[i] / dual.spare[k]
                        _link(graph, edges, graph.number[i], graph.number[n + start + k], weight)
                        edges += 1
                    if credit < 0:
                        credit += 1
        credit = _uniform(seed + strip)


@inline
def _sampling_rate(census: Floats, edges: int) -> float:
    """The highest rate at which at most `edges` are expected."""
    rate = 1.0
    for _ in range(_OCTAVES):
        expected = 0.0
        for octave in range(_OCTAVES + 1):
            expected += min(WIDTH * census[octave, 0], 2 * rate * census[octave, 1])
        if expected > edges:
            break
        rate *= 2
    return rate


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
        other, weight = graph.edge_links[0, edge], graph.edge_weight[edge]
        if graph.seen[other] >= start:
            graph.weight[graph.seen[other]] += weight
        elif stop < room:
            graph.neighbour[stop], graph.weight[stop], graph.seen[other] = other, weight, stop
            stop += 1
        else:  # A full factor treats the edge as two leaks.
            graph.leak[node] += weight
            graph.leak[other] += weight
        edge = graph.edge_links[1, edge]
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
        weights[k] /= total
        graph.leak[neighbours[k]] += weights[k] * leak
        if k + 1 < weights.size:
            draw, low, high = _uniform(seed + start + k) * heavier[k], k + 1, weights.size - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if heavier[middle] <= draw else (middle + 1, high)
            following = graph.edge_links[1, edge]
            _link(graph, edge, neighbours[k], neighbours[low], weights[k] * heavier[k])
            edge = following
    return stop


@helper
def factorise(team: Team, dual: Dual, graph: Laplacian, radius: float, seed: int) -> None:
    """Factorise at the latest sweep, damped so that its update stays within `radius`."""
    n, nodes = dual.block.rows.size, dual.block.rows.size + dual.block.columns.size
    softness = dual.scalars[REG] / dual.scalars[RHO]
    step, number = scattering_step(nodes), 0
    for node in range(nodes):
        if node < n:
            leak = dual.x.u[node] * dual.x.z[node] * softness
        else:
            mass = dual.wanted[node - n] + dual.x.sums[node - n]
            # The second term holds back a starved column, whose mass grows exponentially.
            gap = abs(dual.gradient[node - n])
            leak = (
                gap / radius + 0.1 * gap * gap / (mass + 1e-300) + mass * (0.5 * softness + 1e-15)
            )
        graph.number[node], graph.leak[number] = number, leak + 1e-200
        graph.first[node] = graph.seen[node] = _NONE
        number = (number + step) % nodes
    for octave in range(_OCTAVES + 1):
        graph.census[octave, 0] = graph.census[octave, 1] = 0.0
    seed <<= 32
    _sample(team, dual, graph, 0.0, seed)
    _sample(team, dual, graph, _sampling_rate(graph.census, _EDGES * nodes), seed)
    filled = 0
    for node in range(nodes):
        if not stopped(team):
            filled = _eliminate(graph, node, filled, _FACTOR_ROOM * nodes, seed)
        graph.stop[node] = filled


@helper
def apply_inverse(graph: Laplacian, n: int, m: int, columns: Floats) -> None:
    """Turn a gradient on the columns into Newton's update for it, in place."""
    x = graph.work
    for node in range(n + m):
        x[graph.number[node]] = 0.0 if node < n else columns[node - n]
    start = 0
    for node in range(n + m):
        for k in range(start, graph.stop[node]):
            x[graph.neighbour[k]] += graph.weight[k] * x[node]
        start = graph.stop[node]
    for node in range(n + m - 1, -1, -1):
        value = x[node] / graph.leak[node]
        for k in range(graph.stop[node - 1] if node else 0, graph.stop[node]):
            value += graph.weight[k] * x[graph.neighbour[k]]
        x[node] = value
    for j in range(m):
        columns[j] = x[graph.number[n + j]]
