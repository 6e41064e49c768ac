"""A sparse graph with about the same Laplacian as the plan, whose entries are the edges' weights.

An edge must be kept with a chance in proportion to its weight times the effective resistance
between its ends (Spielman and Srivastava). Its share of its row does not tell that: between equal
weights, a row and a column are often almost closed, and hang on edges of 1e-9 of their mass.

So the resistances come from Borůvka's contraction. In each round, every cluster of nodes joins the
one at the end of its heaviest outgoing edge, and adds one over its whole cut to the resistance of
its nodes. An edge is sampled once its ends are in one cluster. Each cluster of each round thus
keeps a few edges of its cut, however light that is, and there are under two clusters for each node.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.disjoint import find_leader
from fastot._kernels.base.simd import WIDTH, Vector, load, store, where_less
from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.ascent import hessian
from fastot._kernels.entropic.ascent.dual import Dual
from fastot._kernels.entropic.gibbs.kinds import Kernel, is_streamed, row_tiles, tile_row
from fastot._kernels.entropic.gibbs.laplacian import EDGE_ROOM, Laplacian, link, uniform
from fastot._kernels.entropic.gibbs.sample import Sample
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team, stopped

_RATE = EDGE_ROOM / 2  # the edges that each cluster can expect to keep


class Contraction(NamedTuple):
    """An entry for each column, padded to whole vectors, and then for each row.

    A cluster is named after one of its nodes. Names are floats, to be compared in vectors.
    """

    leader: Indices  # the names, as a forest of disjoint sets
    name: Floats
    former_name: Floats  # in the round before
    resistance: Floats
    leak: Floats  # of the cluster with this name
    cut: Floats  # the weight of the node's edges that leave its cluster
    heaviest: Floats  # of those edges
    partner: Floats  # the cluster at the end of that one
    lanes: Floats  # scratch, for two vectors


class _Edges(NamedTuple):
    """Its entries are u[i]·K[i, j]·v[j], where v is padded."""

    kernel: Kernel | Sample
    u: Floats
    v: Floats
    m: int


@allocating
def new_contraction(n: int, m: int) -> Contraction:
    size = simd.padded(m) + simd.padded(n)
    return Contraction(
        np.empty(size, np.uint32), aligned(size), aligned(size), aligned(size), aligned(size),
        aligned(size), aligned(size), aligned(size), aligned(2 * WIDTH),
    )  # fmt: skip


@inline
def _differs(names: Vector, name: float) -> bool:
    return simd.mask_less(0.0, simd.absolute(names - name)) != 0


@inline
def _between(names: Vector, name: float, weights: Vector) -> Vector:
    """The weights of the edges whose ends have different names, and 0 for the others."""
    return where_less(0.0, simd.absolute(names - name), weights, 0.0)


@inline
def _weights(plan: _Edges, j: int, entries: Vector, i: int) -> Vector:
    """The plan's entries in row i from column j, where the kernel has these."""
    return entries * load(plan.v, j) * plan.u[unsigned(i)]


@inline
def _measure_cut(plan: _Edges, nodes: Contraction, i: int) -> None:
    """Take in the edges that leave row i's cluster, at both of their ends."""
    row = plan.v.size + i
    name = nodes.name[row]
    cut = heaviest = partner = simd.double(0.0)
    for t in row_tiles(plan.kernel, i):
        j, entries = tile_row(plan.kernel, t, i)
        names, rival = load(nodes.name, j), load(nodes.heaviest, j)
        if not _differs(names, name):  # In later rounds, most edges lie inside one large cluster.
            continue
        leaving = _between(names, name, _weights(plan, j, entries, i))
        cut += leaving
        partner = where_less(heaviest, leaving, names, partner)
        heaviest = simd.maximum(leaving, heaviest)
        store(nodes.cut, j, load(nodes.cut, j) + leaving)
        store(nodes.partner, j, where_less(rival, leaving, name, load(nodes.partner, j)))
        store(nodes.heaviest, j, simd.maximum(leaving, rival))
    nodes.cut[row], nodes.heaviest[row] = simd.total(cut), simd.greatest(heaviest)
    nodes.partner[row] = simd.greatest(where_less(heaviest, nodes.heaviest[row], -1.0, partner))


@inline
def _sample_row(
    plan: _Edges, nodes: Contraction, i: int, graph: Laplacian, edges: int, seed: int
) -> int:
    """Sample the edges of row i that the latest round has closed. Return the graph's edges.

    Sampling is systematic: an edge is drawn each time that the chances add up to a whole.
    """
    n, row = plan.u.size, plan.v.size + i
    room = EDGE_ROOM * (n + plan.m)
    name, former_name, resistance = nodes.name[row], nodes.former_name[row], nodes.resistance[row]
    credit, lanes = uniform(seed + edges + i), nodes.lanes
    for t in row_tiles(plan.kernel, i):
        j, entries = tile_row(plan.kernel, t, i)
        names, former_names = load(nodes.name, j), load(nodes.former_name, j)
        if not _differs(former_names, former_name):
            continue
        weights = _between(former_names, former_name, _weights(plan, j, entries, i))
        weights -= _between(names, name, weights)
        chances = simd.minimum(weights * (load(nodes.resistance, j) + resistance) * _RATE, 1.0)
        if simd.total(chances) <= credit:
            credit -= simd.total(chances)
            continue
        store(lanes, 0, chances)
        store(lanes, WIDTH, weights)
        for k in range(WIDTH):
            credit -= lanes[k]
            if credit < 0:
                credit += 1
                if edges < room:
                    link(graph, edges, i, n + j + k, lanes[WIDTH + k] / lanes[k])
                    edges += 1
    return edges


@helper
def _scan(
    team: Team,
    plan: _Edges,
    nodes: Contraction,
    graph: Laplacian,
    edges: int,
    count: int,
    seed: int,
) -> int:
    """One round's pass over the plan, with this `count` of clusters. Return the graph's edges."""
    vectors.fill(nodes.cut[: plan.v.size], 0.0)
    vectors.fill(nodes.heaviest[: plan.v.size], 0.0)
    for i in range(plan.u.size):
        if stopped(team):
            break
        if count > 1:
            _measure_cut(plan, nodes, i)
        if count < plan.u.size + plan.m:
            edges = _sample_row(plan, nodes, i, graph, edges, seed)
    return edges


@helper
def _contract(nodes: Contraction, count: int) -> int:
    """Join each cluster to its partner. Return the number of joins."""
    for node in range(count):  # Gather each cluster's figures in the node that it is named after.
        head = signed(nodes.name[node])
        if head != node:
            nodes.cut[head] += nodes.cut[node]
            if nodes.heaviest[node] > nodes.heaviest[head]:
                nodes.heaviest[head] = nodes.heaviest[node]
                nodes.partner[head] = nodes.partner[node]
    for node in range(count):
        head, nodes.former_name[node] = signed(nodes.name[node]), nodes.name[node]
        nodes.resistance[node] += 1 / (nodes.cut[head] + nodes.leak[head])
    joins = 0
    for node in range(count):
        if nodes.former_name[node] == node and nodes.heaviest[node] > 0:
            own = find_leader(nodes.leader, np.uint32(node))
            other = find_leader(nodes.leader, np.uint32(nodes.partner[node]))
            if own != other:
                nodes.leader[own], joins = other, joins + 1
                nodes.leak[other] += nodes.leak[own]
    for node in range(count):
        nodes.name[node] = find_leader(nodes.leader, np.uint32(node))
    return joins


@helper
def _sparsify(team: Team, plan: _Edges, nodes: Contraction, graph: Laplacian, seed: int) -> int:
    n, m, stride = plan.u.size, plan.m, plan.v.size
    for node in range(stride + n):
        nodes.leader[node] = nodes.name[node] = nodes.former_name[node] = node
        nodes.resistance[node], nodes.leak[node] = 0.0, 1.0
    for j in range(m):
        nodes.leak[j] = graph.leak[n + j]
    for i in range(n):
        nodes.leak[stride + i] = graph.leak[i]
    edges, clusters = 0, n + m
    while True:
        edges = _scan(team, plan, nodes, graph, edges, clusters, seed)
        joins = 0 if clusters == 1 or stopped(team) else _contract(nodes, stride + n)
        if not joins:
            return edges
        clusters -= joins


@on_demand
def _sparsify_sample(
    team: Team, dual: Dual, nodes: Contraction, graph: Laplacian, seed: int
) -> int:
    """Where the streamed kernel's sample misses a column, that column's mass leaks instead."""
    scaled, n, m = hessian.lay_out(team, dual), dual.block.rows.size, dual.block.columns.size
    sums = scaled.spare[: scaled.v.size]
    hessian.balance(team, dual, scaled, dual.x.sums, sums)
    for j in range(m):
        graph.leak[n + j] += dual.x.sums[j] * (sums[j] < 0.5 * dual.x.sums[j])
    for i in range(n):
        scaled.weights[i] /= scaled.z[i]
    plan = _Edges(scaled.sample, scaled.weights[:n], scaled.v, m)
    return _sparsify(team, plan, nodes, graph, seed)


@inline
def sparsify(team: Team, dual: Dual, nodes: Contraction, graph: Laplacian, seed: int) -> int:
    """Give `graph`, which has only its leaks, a sample of the latest sweep's plan. Count it."""
    if is_streamed(dual.gibbs):
        return _sparsify_sample(team, dual, nodes, graph, seed)
    plan = _Edges(dual.gibbs, dual.x.u[: dual.block.rows.size], dual.x.v, dual.block.columns.size)
    return _sparsify(team, plan, nodes, graph, seed)
