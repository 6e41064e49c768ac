"""Mass that stays at a price, and `mass="max"`, against SciPy's `linprog`."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.sparse import coo_array, csr_array

import fastot
from fastot import EMD, Graph, Grid, InfeasibleError, Moves, Points, compat, emd, solve_batch
from tests.methods import forced
from tests.untidy.checks import assert_exact, assert_priced

INF = np.inf
seeds = st.integers(0, 2**32)


def by_linprog(a, b, costs, p, q):
    """The objective, or None. The unknowns are the plan, and what stays on each side."""
    n, m = costs.shape
    sums = np.r_[np.eye(n).repeat(m, axis=1), np.tile(np.eye(m), n)]
    prices = np.r_[costs.ravel(), p, q]
    bounds = [(0, None if price < INF else 0) for price in prices]
    prices[prices == INF] = 0
    return linprog(prices, A_eq=np.c_[sums, np.eye(n + m)], b_eq=np.r_[a, b], bounds=bounds).fun


def drawn(rng, n=None, m=None):
    n, m = (n, m) if n else rng.integers(1, 12, 2)
    a, b = (rng.integers(4, size=size) * rng.choice([0, 1, 1, 1, 1, 0.37]) for size in (n, m))
    costs = np.where(rng.random((n, m)) < rng.choice([0, 0.6]), INF, rng.normal(1, 1, (n, m)))
    p, q = (np.where(rng.random(k) < rng.choice([0, 0.2]), INF, rng.random(k)) for k in (n, m))
    return a, b, costs, p, q


def as_moves(costs):
    ends = np.nonzero(costs < INF)
    return Moves(coo_array((costs[ends], ends), costs.shape))


def test_known_values():
    result = emd([1, 1], [1, 1], [[1, 2], [2, 9]], unmatched=1.25)
    assert (result.objective, result.cost) == (3.5, 1)
    a, b = [0.5, 0.3, 0.2], [0.2, 0.6, 1.2]
    assert emd(a, b, Grid(3), unmatched=0.75).objective == pytest.approx(1.05)
    assert emd(a, b, Grid(3), unmatched=(INF, [0.1, 0.2, 3])).objective == pytest.approx(2.04)


def test_persistence_diagrams():
    def cloud(points):
        points = np.reshape(points, (-1, 2))
        return points, np.ones(len(points)), np.diff(points).ravel() / 2

    one, other, empty = map(cloud, ([[0, 4], [1, 2], [3, 3.5]], [[0, 5], [2, 3]], []))
    metric = EMD("chebyshev", unmatched="own")
    wanted = [[0, 2.25, 2.75], [2.25, 0, 3], [2.75, 3, 0]]
    assert_allclose(fastot.pairwise([one, other, empty], metric=metric), wanted, 0, 1e-14)
    assert metric(one, empty) == metric.transport(empty, one).objective == pytest.approx(2.75)
    assert metric.transport(one, empty).plan.shape == (3, 0) and metric(empty, empty) == 0
    assert metric.transport(one, other).objective == pytest.approx(2.25)
    index = pickle.loads(pickle.dumps(fastot.NeighborIndex([empty, other], metric=metric)))
    assert index.query([one], k=2).indices.tolist() == [[1, 0]]


@pytest.mark.parametrize("method", ["Euler tour", "simplex", "stars", "on moves"])
@given(seeds)
def test_agrees_with_linprog(method, seed):
    a, b, costs, p, q = drawn(np.random.default_rng(seed))
    cost, wanted = as_moves(costs) if method == "on moves" else costs, by_linprog(a, b, costs, p, q)
    with forced(method):
        if wanted is None:
            with pytest.raises(InfeasibleError, match="must be served"):
                emd(a, b, cost, unmatched=(p, q))
            return
        result = pickle.loads(pickle.dumps(emd(a, b, cost, unmatched=(p, q))))
        value = EMD(cost, unmatched=(p, q))(a, b)
    assert_allclose([result.objective, value], wanted, 1e-9, 1e-12)
    assert_priced(result, a, b, costs, p, q)


@pytest.mark.parametrize("method", ["simplex", "on moves"])
@given(seeds)
def test_as_much_as_can_move(method, seed):
    a, b, costs, _, _ = drawn(np.random.default_rng(seed))
    lost = by_linprog(a, b, np.where(costs < INF, 0, INF), np.ones_like(a, float), 0.0 * b)
    with forced(method):
        result = emd(a, b, as_moves(costs) if method == "on moves" else costs, mass="max")
    assert result.plan.sum() == pytest.approx(a.sum() - lost, abs=1e-9)
    if result.plan.any():
        assert_exact(result, a, b, costs, result.plan.sum())
    assert EMD(costs, mass="max")(a, b) == pytest.approx(result.cost, abs=1e-12)


def test_a_mass_that_cannot_move_is_refused_with_the_most_that_can():
    costs, a = np.array([[1, INF, INF], [2, INF, INF], [INF, 4, 3]]), np.ones(3)
    result = emd(a, a, costs, mass="max")
    assert_allclose([result.plan.sum(), result.cost], [2, 4])
    batch = solve_batch(a, a, [costs, np.eye(3)], mass="max")
    assert_allclose([batch.plan.sum(axis=(1, 2)), batch.cost], [[2, 3], [4, 0]])
    metric = EMD(costs, mass=3, normalize=False)
    for call in (
        lambda: emd(a, a, costs, mass=3),
        lambda: solve_batch(a, a, [costs], mass=3),
        lambda: metric(a, a),
    ):
        with pytest.raises(InfeasibleError, match="only 2 can move"):
            call()


@given(seeds, st.booleans())
def test_a_batch(seed, is_ragged):
    rng = np.random.default_rng(seed)
    problems = [drawn(rng, *(rng.integers(1, 30, 2) if is_ragged else (4, 6))) for _ in range(8)]
    problems = [(a, b, costs, p.clip(0, 9), q.clip(0, 9)) for a, b, costs, p, q in problems]
    a, b, costs, p, q = map(list, zip(*problems, strict=True))
    batch = pickle.loads(pickle.dumps(solve_batch(a, b, costs, unmatched=(p, q))))
    for k, problem in enumerate(problems):
        assert_priced(batch[k], *problem)
        assert_allclose(batch.plan[k], batch.T.plan[k].T)
        assert_allclose(batch.plan[k], batch[k].plan)


@pytest.mark.parametrize("price", [0.01, 0.05, 0.5, 1e9])
@pytest.mark.parametrize("axes", [1, 2, 8])
@pytest.mark.parametrize("is_even", [False, True])
def test_large_clouds(price, axes, is_even):
    rng = np.random.default_rng(0)
    x = rng.random((2300, axes))
    cost = Points(x[:2200], x[200:] + rng.normal(0, 0.01, (2100, axes)))
    a, b = (np.ones(size) if is_even else rng.uniform(0.5, 1.5, size) for size in (2200, 2100))
    p, q = (price * rng.uniform(0.5, 1, size) for size in (2200, 2100))
    result = emd(a, b, cost, unmatched=(p, q))
    assert_priced(result, a, b, cost.matrix(), p, q)
    assert result.method == "near moves" or (price, axes) != (0.01, 2)


def test_collections_on_a_graph_keep_their_masses_and_directions():
    rng, ring = np.random.default_rng(0), np.arange(300)
    graph = Graph(coo_array((rng.random(300), (ring, np.roll(ring, 1)))))
    X = rng.random((9, 300)) * (rng.random((9, 300)) < 0.03) * (ring[:9, None] > 0)
    values = fastot.pairwise(csr_array(X), metric=EMD(graph, unmatched=(3, 8)))
    wanted = [[emd(a, b, graph.matrix(), unmatched=(3, 8)).objective for b in X] for a in X]
    assert_allclose(values, wanted, 1e-12, 1e-12)


def test_the_metric_is_a_value():
    metric = EMD(Grid(2), unmatched=([1, 2], INF))
    assert pickle.loads(pickle.dumps(metric)) == metric != metric.replace(unmatched=([1, 3], INF))
    assert hash(metric) and repr(metric) == "EMD(Grid((2,)), unmatched=(<array (2,)>, inf))"
    assert not EMD(Grid(2)).replace(unmatched=1).normalize
    assert EMD(Grid(2), normalize=True).replace(unmatched=1)([2, 0], [5, 0]) == 0


def test_a_file_is_not_continued_under_other_prices(tmp_path):
    metric, path = EMD("euclidean", unmatched="own"), tmp_path / "D.npy"
    fastot.pairwise([([0, 1], None, 1.0), ([], None, 1.0)], metric=metric, out=path)
    with pytest.raises((ValueError, FileExistsError), match="X"):
        fastot.pairwise([([0, 1], None, 2.0), ([], None, 1.0)], metric=metric, out=path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"unmatched": -1}, "0 or more"),
        ({"unmatched": (1, [1, np.nan])}, r"unmatched\[1\]\[1\]"),
        ({"unmatched": [1, 2]}, "or a tuple"),
        ({"unmatched": (1, [1, 2, 3])}, "2 bins"),
        ({"unmatched": "own"}, "on clouds"),
        ({"unmatched": 1e308}, "pass inf"),
        ({"unmatched": 1, "mass": 1}, "leave mass out"),
        ({"mass": "most"}, "max"),
    ],
)
def test_bad_options(options, words):
    for call in (
        lambda: emd(None, None, Grid(2), **options),
        lambda: EMD(Grid(2), **options)([1, 1], [1, 1]),
    ):
        with pytest.raises(ValueError, match=words):
            call()


def test_total_variation_in_compat():
    a, b, costs = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.6, 1.2]), Grid(3).matrix()
    result = compat.solve(costs, a, b, unbalanced=0.75, unbalanced_type="TV")
    missed = np.abs(np.r_[result.marginal_a - a, result.marginal_b - b]).sum()
    assert_allclose([result.value, result.value_linear + 0.75 * missed], 1.05)
    with pytest.raises(NotImplementedError, match="create mass"):
        compat.solve(costs, a, b, unbalanced=(0.1, 3), unbalanced_type="TV")


@pytest.mark.parametrize("options", [{}, {"reg": 0.1}, {"reg": 0.1, "sweeps": 3}, {"mass": 0.5}])
def test_problems_of_different_sizes(options):
    rng = np.random.default_rng(0)
    costs = [rng.random(shape) for shape in rng.integers(1, 40, (30, 2))]
    a = [rng.dirichlet(np.ones(len(one))) for one in costs]
    batch, solve = (
        solve_batch(a, None, costs, **options),
        fastot.sinkhorn if "reg" in options else emd,
    )
    means = batch.map(values := [rng.random(one.shape[1]) for one in costs])
    for k, one in enumerate(costs):
        alone = solve(a[k], None, one, **options)
        assert_allclose(batch.objective[k], alone.objective, 1e-5)
        assert_allclose(batch.plan[k], alone.plan, 0, 1e-5)
        assert_allclose(means[k], batch[k].map(values[k]))
        assert batch.potentials[1][k].shape == batch.marginals[1][k].shape == one.shape[1:]
    costs[17][0, 0] = np.nan
    with pytest.raises(ValueError, match="problem 17"):
        solve_batch(a, None, costs, **options)
