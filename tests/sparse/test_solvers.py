"""Moves and graphs against `linprog`, the dense path and the certificate."""

import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy.optimize import linear_sum_assignment, linprog
from scipy.sparse import coo_array, csr_array, eye_array, kron
from scipy.sparse.csgraph import shortest_path

import fastot
from bench.workloads.sparse import graph, nearest_moves
from fastot import Graph, InfeasibleError, Moves, emd, sinkhorn
from tests.interrupt import assert_interruptible
from tests.methods import forced
from tests.naive.transport import assert_optimal

EDGES = coo_array(([1, 2, 1, 3, 2, 4], ([0, 1, 2, 3, 0, 1], [1, 2, 3, 4, 4, 3])), (5, 5))
MOVES = coo_array(([0, 2, 0, 1, 5, 3], ([0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 0, 2])))
KINDS = "tree", "grid", "parts", "random", "star"


@pytest.mark.parametrize("method", ["on moves", "on edges", "among filled bins", "simplex"])
def test_known_values(method):
    a, b = [0.5, 0, 0.5, 0, 0], [0, 0.2, 0, 0.3, 0.5]
    with forced(method):
        results = [emd(a, b, Graph(EDGES)), emd(a, b, Graph(EDGES, directed=True))]
        a, b = [0.5, 0.3, 0.2], [0.1, 0.5, 0.4]
        results += [emd(a, b, Moves(MOVES)), sinkhorn(a, b, Moves(MOVES), 1, tol=1e-11)]
    assert [result.cost for result in results] == approx([1.7, 1.9, 1.6, 1.6008376677], abs=1e-9)
    assert method in [result.method for result in results]


def random_graph(rng, kind, n):
    """Its edges, and the part that each node is in."""
    nodes, parts = np.arange(1, n), np.zeros(n, int)
    tails, heads = nodes, rng.integers(nodes) if kind != "star" else 0 * nodes
    if kind == "grid":
        width = int(n**0.5)
        across = nodes[nodes % width > 0]
        tails, heads = (
            np.r_[across, nodes[width - 1 :]],
            np.r_[across - 1, nodes[width - 1 :] - width],
        )
    elif kind in ("random", "parts"):
        tails, heads = np.r_[tails, rng.integers(n, size=n)], np.r_[heads, rng.integers(n, size=n)]
    if kind == "parts":
        parts = np.arange(n) % 3
        tails, heads = np.r_[tails, nodes[2:]], np.r_[heads, nodes[2:] - 3]
        tails, heads = (ends[parts[tails] == parts[heads]] for ends in (tails, heads))
    lengths = [
        rng.random(tails.size),
        rng.integers(3, size=tails.size),
        rng.lognormal(0, 4, tails.size),
    ]
    lengths = np.ones(tails.size) if kind == "grid" else lengths[rng.integers(3)]
    return csr_array((lengths.astype(float), (tails, heads)), (n, n)), parts


def histograms(rng, parts):
    """Two, with equal masses in each part."""
    both = rng.random((2, parts.size)) ** rng.choice([0, 1, 30], (2, 1))
    both *= (rng.random(both.shape) < rng.choice([0.1, 1], (2, 1))) | (np.arange(parts.size) < 3)
    return [x / np.bincount(parts, x)[parts] / (parts.max() + 1) for x in both]


def by_linprog(a, b, tails, heads, costs):
    """The cheapest flow, or None."""
    arcs = np.arange(costs.size)
    ends = csr_array(
        (np.repeat([1, -1], costs.size), (np.r_[tails, heads], np.r_[arcs, arcs])),
        (a.size, arcs.size),
    )
    return linprog(costs, A_eq=ends, b_eq=a - b).fun


def check_graph(seed, kind, n, method):
    rng = np.random.default_rng(seed)
    edges, parts = random_graph(rng, kind, n)
    if directed := seed % 3 == 0:  # Each edge gets a dearer way back, so that a plan exists.
        i, j, lengths = edges.tocoo().row, edges.indices, edges.data
        edges = csr_array((np.r_[lengths, 2 * lengths], (np.r_[i, j], np.r_[j, i])), (n, n))
    edges.sum_duplicates()  # SciPy 1.13.0 has not.
    narrow = edges.copy()  # SciPy 1.13's searches take 32-bit indices only.
    narrow.indices, narrow.indptr = np.int32(narrow.indices), np.int32(narrow.indptr)
    (a, b), paths = histograms(rng, parts), shortest_path(narrow, "D", directed)
    with forced(method):
        result = emd(a, b, cost := Graph(edges, directed=directed))
    assert_allclose(cost.matrix(), paths, 1e-13)
    assert result.cost == approx(emd(a, b, paths).cost, rel=1e-10, abs=1e-14 * edges.max())
    flow, plan, (f, g) = result.flow.tocoo(), result.plan, result.potentials
    assert_allclose(flow.sum(axis=1) - flow.sum(axis=0), a - b, atol=1e-14)
    assert_allclose([plan.sum(axis=1), plan.sum(axis=0)], [a, b], atol=1e-14)
    dual, slack = a @ f + b @ g, 1e-12 * (np.abs(f).max() + np.abs(g).max() + edges.max())
    for value in flow.data @ paths[flow.row, flow.col], plan[plan > 0] @ paths[plan > 0], dual:
        assert value == approx(result.cost, rel=1e-10, abs=slack)
    assert (f[:, None] + g <= paths + slack).all()
    assert (result.T.flow != result.flow.T).nnz == 0
    return result, (a, b, cost._geometry.matrix.tocoo())


@given(st.integers(0, 2**32), st.sampled_from(KINDS), st.integers(6, 30))
def test_small_graphs_against_linprog(seed, kind, n):
    result, (a, b, arcs) = check_graph(seed, kind, n, "on edges")
    wanted = by_linprog(a, b, arcs.row, arcs.col, arcs.data)
    assert result.cost == approx(wanted, rel=1e-6, abs=1e-6 * arcs.max())


@pytest.mark.parametrize("method", ["on edges", "among filled bins"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_graphs_of_several_levels(seed, kind, method):
    check_graph(seed, kind, 500, method)


def random_moves(rng, n, m, weighted):
    """Feasible ones, and their histograms."""
    count = rng.choice([2, 5, 40])
    rows, columns = np.arange(n).repeat(count), rng.integers(m, size=n * count)
    if not weighted:
        columns[::count] = rng.permutation(n)
    places = np.unique(rows * m + columns)
    costs = [
        rng.normal(size=places.size),
        rng.integers(3, size=places.size),
        rng.lognormal(0, 4, places.size),
    ]
    moves = csr_array((costs[rng.integers(3)].astype(float), np.divmod(places, m)), (n, m))
    plan = csr_array((rng.random(places.size) ** rng.choice([1, 20]), np.divmod(places, m)), (n, m))
    plan = plan / plan.sum() if weighted else eye_array(n) / n
    return Moves(moves), plan.sum(axis=1), plan.sum(axis=0)


@given(st.integers(0, 2**32), st.integers(1, 90), st.integers(1, 90), st.booleans())
def test_moves_against_the_dense_path(seed, n, m, weighted):
    moves, a, b = random_moves(np.random.default_rng(seed), n, m if weighted else n, weighted)
    costs = moves.matrix()
    with forced("on moves"):
        whole, part = emd(a, b, moves), emd(2 * a, 1.5 * b, moves, mass=0.7)
    assert_optimal(whole, a, b, costs)
    assert part.cost == approx(emd(2 * a, 1.5 * b, costs, mass=0.7).cost, rel=1e-9, abs=1e-13)
    assert part.plan.sum() == approx(0.7) and (part.plan.sum(axis=0) <= 1.5 * b + 1e-14).all()
    if not weighted:
        assert whole.cost == approx(costs[linear_sum_assignment(costs)].mean())


def test_moves_against_linprog():
    moves, a, b = nearest_moves(400, 300)
    flow = np.r_[a, 0 * b], np.r_[0 * a, b], moves.tocoo().row, 400 + moves.indices, moves.data
    assert emd(a, b, Moves(moves)).cost == approx(by_linprog(*flow), rel=1e-9)


@pytest.mark.parametrize("unbalanced", [None, 2.0, (np.inf, 1.0), (0.5, np.inf)])
@pytest.mark.parametrize("seed", range(8))
def test_sinkhorn_against_the_dense_path(seed, unbalanced):
    rng = np.random.default_rng(seed)
    moves, a, b = random_moves(rng, 60, 60 if seed % 2 else 140, seed % 2 == 0)
    costs, values = moves.matrix(), rng.normal(size=(b.size, 2))
    reg, b = (
        [1, 0.02][seed // 4] * np.median(np.abs(moves._entries.data) + 0.1),
        b * (1 + bool(unbalanced)),
    )
    with forced("on moves"):
        found = sinkhorn(a, b, moves, reg, tol=1e-9, unbalanced=unbalanced)
        again = sinkhorn(a, b, moves, reg, tol=1e-9, unbalanced=unbalanced, init=found.potentials)
    wanted = sinkhorn(a, b, costs, reg, tol=1e-9, unbalanced=unbalanced)
    assert found.objective == approx(wanted.objective, rel=1e-6, abs=1e-6) and again.n_iter < 10
    assert_allclose(found.plan, wanted.plan, atol=1e-7)
    assert_allclose(found.marginals[1], wanted.marginals[1], atol=1e-7)
    assert_allclose(a[:, None] * found.map(values), a[:, None] * wanted.map(values), atol=1e-6)
    assert_allclose(found.T.push(values), wanted.plan @ values, atol=1e-6)


def test_other_solvers_on_a_graph():
    rng = np.random.default_rng(0)
    edges, _, _ = graph(400, "roads")
    cost, paths = Graph(edges), shortest_path(edges)
    a, b = rng.random((2, 400)) * (rng.random((2, 400)) < 0.1)
    a, b = a / a.sum(), b / b.sum()
    for options in {}, {"sweeps": 3}, {"unbalanced": 500}:
        found, wanted = (sinkhorn(a, b, c, 100, **options) for c in (cost, paths))
        assert found.objective == approx(wanted.objective)
        assert_allclose(found.map(np.arange(400)), wanted.map(np.arange(400)), 1e-5)
        assert_allclose(found.potentials, wanted.potentials, atol=1e-2)
    part = emd(a, b, cost, mass=0.5)
    assert part.cost == approx(emd(a, b, paths, mass=0.5).cost) == (part.flow * edges).sum()
    found = fastot.gromov(a, b, cost, cost, between=cost)
    i, j = np.nonzero(found.plan)
    flows, gaps = found.plan[i, j], paths[np.ix_(i, i)] - paths[np.ix_(j, j)]
    assert found.cost == approx((flows @ gaps**2 @ flows + flows @ paths[i, j]) / 2)
    assert_allclose(found.marginals, [a, b], atol=1e-14)
    assert np.isfinite(found.potentials).all()
    bounded = (fastot.sinkhorn_constrained(a, b, c, 0.2).cost for c in (cost, paths))
    assert_allclose(*bounded, 1e-5)


@pytest.mark.parametrize("n", [20, 400])
def test_an_impossible_problem_names_a_bin(n):
    crowded = eye_array(n).tolil()
    crowded[7, 7], crowded[7, 6], crowded[3, 7] = 0, 1, 1
    for solve in emd, lambda *problem: sinkhorn(*problem, 1.0):
        with pytest.raises(
            InfeasibleError, match="bin [67] of a cannot be served, since it and 1 "
        ):
            solve(None, None, Moves(crowded))
    crowded[7, 6] = 0
    with pytest.raises(InfeasibleError, match="bin 7 of a cannot be served, since no move"):
        sinkhorn(None, None, Moves(crowded), 1.0, unbalanced=(np.inf, 1))
    with pytest.raises(InfeasibleError):
        emd(None, None, Moves(crowded), mass=1.0)
    halves, a = Graph(kron(eye_array(2), eye_array(n // 2, k=1), "csr")), np.ones(n)
    a[n // 2 :] += 1e-9
    with pytest.raises(InfeasibleError, match="of a cannot be served") as refusal:
        emd(a, None, halves, normalize=True)
    assert int(re.search(r"bin (\d+)", str(refusal.value))[1]) >= n // 2
    with pytest.raises(InfeasibleError, match=f"bin {n - 1} of a"):
        emd(np.arange(n) > 0, np.arange(n) < n - 1, Graph(eye_array(n, k=1), directed=True))


def test_a_light_bin_is_served_or_refused():
    a = np.r_[np.ones(399), 1e-40]
    moves = eye_array(400).tolil()
    assert emd(a, a, Moves(moves)).plan[-1, -1] == approx(1e-40, abs=0)
    moves[-1, -1] = 0
    with pytest.raises(InfeasibleError, match="bin 399"):
        emd(a, a, Moves(moves))


def test_large_problems_stay_sparse():
    (moves, a, b), (edges, p, q) = nearest_moves(20_000, 16_000), graph(20_000, "roads")
    few = np.arange(20_000) < 3

    def solve(moves, edges):
        results = emd(a, b, moves), sinkhorn(a, b, moves, 3e4, tol=1e-3), emd(p, q, edges)
        results += emd(few, few[::-1], edges), sinkhorn(few, few[::-1], edges, 100.0)
        return [(r.sparse_plan, r.potentials, r.T.map(a), r.marginals) for r in results]

    solve(Moves(moves), Graph(edges))
    tracemalloc.start()
    solve(Moves(moves), Graph(edges))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 5000
    with pytest.raises(MemoryError, match="shortest paths"):
        sinkhorn(None, None, Graph(eye_array(10**6, k=1)), 1.0)


def test_ctrl_c_while_the_flow_is_routed():
    """The plan is quick to find, but each of its sources then searches the whole path."""
    n, ends = 200_000, 150
    path, (a, b) = eye_array(n, k=1, format="csr"), np.zeros((2, n))
    a[:ends] = b[-ends:] = 1.0
    with forced("among filled bins"):
        result = emd(a, b, Graph(path))
    assert_interruptible(lambda: result.flow, after=0.03)
    assert result.flow.sum() == pytest.approx(ends * (n - ends))


@pytest.mark.parametrize(("spacing", "method"), [(1, "among filled bins"), (40, "on edges")])
def test_few_nodes_take_searches_only_if_those_are_short(spacing, method):
    nodes, filled = np.random.default_rng(0).permutation(20_000).astype(np.int32), 200
    path = coo_array((np.ones(nodes.size - 1), (nodes[:-1], nodes[1:])), (nodes.size,) * 2)
    a, b = np.zeros((2, nodes.size))
    a[nodes[:: 2 * spacing][:filled]] = b[nodes[spacing :: 2 * spacing][:filled]] = 1.0
    result = fastot.emd(a, b, fastot.Graph(path))
    assert result.method == method and result.cost == pytest.approx(filled * spacing, rel=1e-12)


def test_a_ring_takes_the_flow_sooner_than_a_graph_with_many_cycles():
    rng, nodes = np.random.default_rng(0), np.arange(14_000, dtype=np.int32)
    a, b = np.zeros((2, nodes.size))
    a[rng.choice(nodes, 570, replace=False)] = b[rng.choice(nodes, 570, replace=False)] = 1.0
    ring = coo_array((np.ones(nodes.size), (nodes, np.roll(nodes, -1))))
    result = fastot.emd(a, b, fastot.Graph(ring, directed=True))
    passing = np.cumsum(a - b)  # The least flow round the ring that leaves no edge negative.
    assert result.method == "on edges"
    assert result.cost == pytest.approx((passing - passing.min()).sum(), rel=1e-12)
