"""The default's second start, which comes from the structure of the costs."""

import numpy as np
import pytest
from pytest import approx
from scipy.linalg import block_diag
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from fastot import Grid, Gromov, compat, gromov
from tests.gromov.test_gromov import KINDS, problem
from tests.naive import gromov as naive
from tests.untidy.inputs import seeds


def tree(rng, n):
    edges = np.zeros((n, n))
    edges[np.arange(1, n), rng.integers(np.arange(1, n))] = 1
    return np.maximum(edges, edges.T)


def small_world(rng, n):
    edges, nodes = np.zeros((n, n)), np.arange(n)
    edges[nodes, (nodes + 1) % n] = 1
    edges[nodes, np.where(rng.random(n) < 0.2, rng.integers(n, size=n), (nodes + 2) % n)] = 1
    return np.maximum(edges, edges.T) * (1 - np.eye(n))


def relabelled(rng, costs):
    order = rng.permutation(len(costs))
    return costs[np.ix_(order, order)]


@pytest.mark.parametrize("graph", [tree, small_world])
@pytest.mark.parametrize("costs", [shortest_path, np.asarray], ids=["paths", "edges"])
def test_relabelled_graphs_are_at_zero(graph, costs):
    rng = np.random.default_rng(0)
    for n in rng.integers(10, 101, 100):
        A = costs(graph(rng, n))
        assert Gromov()(A, relabelled(rng, A)) == 0


def regular(rng, n, degree):
    """A random graph whose nodes all have one degree: a union of perfect matchings."""
    edges = np.zeros((n, n))
    while edges.sum() < n * degree:
        i, j = rng.permutation(n).reshape(2, -1)
        if not edges[i, j].any():
            edges[i, j] = edges[j, i] = 1
    return edges


def cycles(*sizes):
    return block_diag(*(np.roll(np.eye(n), 1, 0) + np.roll(np.eye(n), -1, 0) for n in sizes))


def torus(n, m):
    return np.kron(cycles(n), np.eye(m)) + np.kron(np.eye(n), cycles(m))


def paley(prime):
    nodes = np.arange(prime)
    return 1.0 * np.isin((nodes[:, None] - nodes) % prime, nodes[1:] ** 2 % prime)


def latin(square):
    """Strongly regular: cells are joined if they share a row, a column or a symbol."""
    traits = np.c_[np.indices(square.shape).reshape(2, -1).T, square.ravel()]
    return 1.0 * ((traits[:, None] == traits).sum(axis=2) == 1)


def random_square(rng, n):
    square = np.empty((0, n), int)
    for _ in range(n):
        taken = (square[:, :, None] == np.arange(n)).any(axis=0)
        square = np.r_[square, [linear_sum_assignment(rng.random((n, n)) + n * taken)[1]]]
    return square


CYCLIC, KLEIN = (
    latin(np.add.outer(*[np.arange(4)] * 2) % 4),
    latin(np.arange(4)[:, None] ^ np.arange(4)),
)
ALIKE = {
    "cubic": lambda rng: regular(rng, 100, 3),
    "large cubic": lambda rng: regular(rng, 300, 3),
    "degree 4": lambda rng: regular(rng, 60, 4),
    "degree 9": lambda rng: regular(rng, 150, 9),
    "dense": lambda rng: 1 - regular(rng, 80, 5),
    "signed": lambda rng: 2 * regular(rng, 80, 5) - 1,
    "directed": lambda rng: sum(np.eye(90)[rng.permutation(90)] for _ in range(2)),
    "cycles": lambda rng: cycles(*rng.integers(3, 12, 15)),
    "torus": lambda rng: torus(*rng.integers(3, 14, 2)),
    "paley": lambda rng: paley(rng.choice([13, 29, 61, 101])),
    "latin square": lambda rng: latin(random_square(rng, 8)),
    "strongly regular parts": lambda rng: block_diag(CYCLIC, KLEIN, CYCLIC, KLEIN),
}


@pytest.mark.parametrize("family", ALIKE)
def test_copies_of_graphs_whose_nodes_look_alike(family):
    for rng in map(np.random.default_rng, seeds(3 if family != "cubic" else 12, 30)):
        A = ALIKE[family](rng)
        assert Gromov()(A, relabelled(rng, A)) == 0


def test_the_search_ends_on_graphs_that_only_look_alike():
    """Each order of the equal parts fails only at the last one, so the budget must end it."""
    rng = np.random.default_rng(0)
    A, B = (relabelled(rng, block_diag(*[KLEIN] * 4, last)) for last in (KLEIN, CYCLIC))
    assert Gromov()(A, B) > 0
    assert Gromov()(cycles(*[3] * 20), relabelled(rng, cycles(*[3] * 18, 6))) > 0


@pytest.mark.parametrize("fill", [1e6, 1e20])
def test_a_large_cost_does_not_hide_a_copy(fill):
    rng = np.random.default_rng(0)
    A = shortest_path(block_diag(regular(rng, 30, 3), tree(rng, 12), 0)).clip(max=fill)
    assert Gromov()(A, relabelled(rng, A)) == 0


def test_a_copy_keeps_its_weights_features_and_directions():
    for rng in map(np.random.default_rng, range(30)):
        A = shortest_path(tree(rng, 25) * rng.integers(1, 3, (25, 25)))
        a, kinds, order = (
            rng.integers(0, 3, 25) * 1.0,
            rng.integers(2, size=25),
            rng.permutation(25),
        )
        sides, M = (a, a[order], A, A[np.ix_(order, order)]), 1.0 * (kinds[:, None] != kinds[order])
        assert gromov(*sides).cost == gromov(*sides, between=M).cost == 0
        assert gromov(*sides, mass=5).cost == 0


def test_noisy_copies_are_found_too():
    found = 0
    for rng in map(np.random.default_rng, range(40)):
        edges = tree(rng, 30) * rng.uniform(0.5, 1.5, (30, 30))
        A, B = (
            shortest_path(edges * rng.normal(1, 0.01, edges.shape), directed=False) for _ in "ab"
        )
        found += gromov(None, None, A, relabelled(rng, B)).cost <= 1.01 * np.mean((A - B) ** 2)
    assert found >= 36


def test_the_order_of_a_line_is_reversed_where_that_is_better():
    assert gromov([0.5, 0.1, 0.2, 0.2], [0.1, 0.3, 0.4, 0.2], Grid(4), Grid(4)).cost == approx(0.72)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fused", [False, True])
def test_no_value_is_above_that_from_the_product(kind, fused):
    gains = []
    for seed in range(25):
        a, b, A, B, M = problem(seed, kind, 5 + seed, 30 - seed, empty=0.1)
        alone = compat.fused_gromov_wasserstein2(M, A, B, a, b, alpha=0.9)
        alone = alone if fused else compat.gromov_wasserstein2(A, B, a, b)
        gains.append(alone - gromov(a, b, A, B, between=M if fused else None, alpha=0.9).cost)
    assert min(gains) >= 0 < max(gains)


@pytest.mark.parametrize("seed", range(10))
def test_an_entropic_result_is_no_worse_either(seed):
    a, b, A, B, _ = problem(seed, "distances", 25, 20)
    result = gromov(a, b, A, B, reg=0.1)
    assert result.objective <= gromov(a, b, A, B, reg=0.1, init=np.outer(a, b)).objective + 1e-7
    assert result.cost == approx(naive.objective(result.plan, A, B), rel=1e-10)


def test_entropic_steps_find_a_relabelled_tree():
    for rng in map(np.random.default_rng, range(10)):
        A = shortest_path(tree(rng, 20))
        assert gromov(None, None, A, relabelled(rng, A), reg=0.02).cost < 0.01


def test_slow_entropic_descents_are_accelerated():
    """Just below the reg at which two clouds begin to align, plain steps are at their slowest."""
    x, y = np.random.default_rng(0).random((2, 40, 2))
    A, B, a = cdist(x, x), cdist(y, y), np.full(40, 1 / 40)
    result, plan = gromov(a, a, A, B, reg=0.07, init=np.outer(a, a)), np.outer(a, a)
    for _ in range(2 * result.n_iter):
        plan, last = naive.sinkhorn_plan(a, a, -4 * A @ plan @ B, 0.07), plan
    assert result.converged and np.abs(plan - last).sum() > 1e-6
