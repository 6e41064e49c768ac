"""Where the data decides between methods. Steps and names stand in for times."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import shortest_path

import fastot
from fastot import EMD, Graph, Moves, Points, emd, sinkhorn
from tests.methods import forced, storing
from tests.untidy.checks import assert_exact


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def weights(rng, n):
    return rng.dirichlet(np.full(n, 10), 2)


@pytest.mark.parametrize(("filled", "method"), [(1, "coarse to fine"), (10, "shortlisted")])
def test_the_dimension_that_points_fill_decides_even_beside_a_fill_value(rng, filled, method):
    x, y = rng.normal(size=(2, 2100, filled)) @ np.linalg.qr(rng.normal(size=(10, filled))).Q.T
    x[8] = 1e6
    result = emd(*weights(rng, 2100), Points(x, y + rng.normal(0, 0.01, y.shape), "sqeuclidean"))
    assert result.method == method and result.gap < 1e-12


@pytest.mark.parametrize("offset", [0, -5])
def test_a_large_random_array_is_shortlisted(rng, offset):
    (a, b), costs = weights(rng, 1500), rng.random((1500, 1500)) + offset
    assert (result := emd(a, b, costs)).method == "shortlisted"
    assert_exact(result, a, b, costs)


def test_large_near_copies_are_an_assignment(rng):
    x = rng.normal(size=(2100, 5))
    assert emd(None, None, Points(x, x + rng.normal(0, 0.02, x.shape))).method == "assignment"


@pytest.mark.parametrize(
    ("n", "m", "mass"), [(600, 601, None), (1500, 1499, None), (600, 600, 0.9)]
)
@pytest.mark.parametrize("noise", [0.01, 1])
def test_other_near_copies_start_from_prices_of_zero(rng, n, m, mass, noise):
    x = rng.normal(size=(max(n, m), 5))
    cost = Points(x[:n], rng.permutation(x[:m]) + rng.normal(0, noise, (m, 5)))
    result = emd(None, None, cost, mass=mass)
    assert (result.method == "simplex") == (noise < 1) and result.gap < 1e-12
    with forced("coarse start"):
        assert result.cost == pytest.approx(emd(None, None, cost, mass=mass).cost, rel=1e-12)


@pytest.mark.parametrize("name", ["cityblock", "chebyshev"])
def test_shifted_clouds_whose_moves_tie(rng, name):
    cost, a = (
        Points(*(rng.random((2, 900, 2)) + np.reshape([0, 0.5], (2, 1, 1))), name),
        np.ones(900),
    )
    with forced("coarse to fine"):
        assert_exact(emd(a, a, cost), a, a, cost.matrix())


def test_lists_are_not_tried_where_most_moves_tie(rng):
    costs = Points(rng.random((1600, 5)), rng.random((1599, 5)) + 0.6, "cityblock").matrix()
    assert (result := emd(None, None, costs)).n_iter < 20_000 and result.gap < 1e-12


@pytest.mark.parametrize(("n", "m", "method"), [(900, 901, "coarse start"), (70, 3000, "stars")])
def test_the_tour_is_not_tried_where_much_mass_stays(rng, n, m, method):
    costs, a, b = rng.random((n, m)), np.full(n, 1 / n), np.full(m, 1 / m)
    assert (result := emd(a, b, costs, mass=0.4)).method == method
    assert_exact(result, a, b, costs, 0.4)


def test_a_large_plan_between_very_uneven_weights_takes_few_passes(rng):
    (a, b), costs = np.exp(3 * rng.normal(size=(2, 4200))), rng.random((4200, 4200))
    result = sinkhorn(a, b, costs, 0.005, normalize=True)
    assert result.n_iter < 40 and np.abs(result.marginals[1] - b / b.sum()).sum() <= 1e-6


def test_very_uneven_weights_take_few_pivots(rng):
    a, b = np.exp(3 * rng.normal(size=(2, 500)))
    costs = Points(*rng.normal(size=(2, 500)), "sqeuclidean").matrix()
    assert emd(a, b, costs, normalize=True).n_iter < 5000


@pytest.mark.parametrize("scale", [1e-45, 1e45])
def test_costs_beyond_float32_stay_on_the_tour(rng, scale):
    (a, b), costs = weights(rng, 60), rng.random((60, 60))
    result = emd(a, b, scale * costs)
    assert result.method == "Euler tour"
    assert result.cost == pytest.approx(scale * emd(a, b, costs).cost, rel=1e-13, abs=0)


def test_a_one_way_ring(rng):
    n, (a, b), lengths = 20_000, weights(rng, 20_000), rng.uniform(0.5, 1.5, 20_000)
    ring = coo_array((lengths, (np.arange(n), (np.arange(n) + 1) % n)))
    result, passing = emd(a, b, Graph(ring, directed=True)), (a - b).cumsum()
    assert result.cost == pytest.approx(lengths @ (passing - passing.min()), rel=1e-10)
    assert result.n_iter < 1000


@pytest.mark.parametrize("digits", [1, 15])
def test_an_assignment_among_random_moves(rng, digits):
    n, costs = 3000, np.full((3000, 3000), np.inf)
    columns = np.c_[rng.permutation(n), rng.integers(n, size=(n, 9))]
    costs[np.arange(n)[:, None], columns] = rng.random((n, 10)).round(digits)
    ends = np.nonzero(costs < np.inf)
    result = emd(None, None, Moves(coo_array((costs[ends], ends))))
    assert result.method == "sparse assignment" and result.gap < 1e-12
    assert result.cost == pytest.approx(costs[linear_sum_assignment(costs)].mean(), rel=1e-12)


def small_world(rng, n):
    ends = np.c_[[np.arange(n), np.roll(np.arange(n), 1)], rng.integers(n, size=(2, 2 * n))]
    return coo_array((rng.uniform(0.5, 1.5, 3 * n), tuple(ends.astype(np.int32)))).tocsr()


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("options", [{}, {"mass": 0.6}, {"reg": 1.0}])
def test_small_pairs_on_a_graph_share_their_searches(rng, directed, options):
    edges = small_world(rng, 400)
    X, Y = rng.random((2, 60, 400)) * (rng.random((2, 60, 400)) < 0.03) + np.eye(60, 400)
    kind = fastot.Sinkhorn if "reg" in options else EMD
    metric = kind(Graph(edges, directed=directed), **options)
    values = fastot.paired(csr_array(X), csr_array(Y), metric=metric)
    assert values.tolist() == [
        fastot.paired([a], [b], metric=metric)[0] for a, b in zip(X, Y, strict=True)
    ]
    table = kind(shortest_path(edges, directed=directed), **options)
    assert_allclose(values, fastot.paired(X, Y, metric=table), 1e-5 if "reg" in options else 1e-12)


def test_an_entropic_map_on_a_graph_takes_its_targets_in_parts(rng, monkeypatch):
    edges, (a, b) = small_world(rng, 400), weights(rng, 400) * (rng.random((2, 400)) < 0.1)
    monkeypatch.setattr("fastot._entropic.solution._TABLE_ENTRIES", 2000)
    costs = Graph(edges), shortest_path(edges, directed=False)
    ours, dense = (sinkhorn(a, b, cost, 1.0, normalize=True, tol=1e-11) for cost in costs)
    assert_allclose(ours.map(values := rng.normal(size=(400, 2))), dense.map(values), 0, 1e-8)


@pytest.mark.parametrize("unbalanced", [None, 0.5])
def test_sinkhorn_merges_repeated_colours(rng, unbalanced):
    cost, (a, b) = Points(*rng.integers(5, size=(2, 700, 3)) / 4, "sqeuclidean"), weights(rng, 700)
    options = {"reg": 0.05, "unbalanced": unbalanced, "tol": 1e-10}
    ours, dense = sinkhorn(a, b, cost, **options), sinkhorn(a, b, cost.matrix(), **options)
    assert ours.method == "merged" and ours.objective == pytest.approx(dense.objective, rel=1e-8)
    assert np.abs(ours.plan - dense.plan).sum() < 1e-8
    assert sinkhorn(a, b, cost, init=ours.potentials, **options).n_iter < ours.n_iter / 2


@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean"])
def test_kept_costs_change_no_bit(rng, name, monkeypatch):
    cost, found = Points(*rng.normal(size=(2, 11_000, 96)), name), []
    for size in 0, 10**8:
        monkeypatch.setattr("fastot._solvers.direct.Streamed.KEPT_BYTES", size)
        with storing(0):
            found.append(sinkhorn(None, None, cost, 2.0 if name == "euclidean" else 30.0, tol=1e-3))
    assert found[0].method == "streamed" and found[0].cost == found[1].cost
    assert np.array_equal(found[0].potentials, found[1].potentials)


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_an_index_of_clouds_answers_queries_of_any_size_and_scale(rng, name):
    clouds = [rng.normal(size=(rng.integers(2, 9), 3)) for _ in range(80)]
    index = fastot.NeighborIndex(clouds, metric=(metric := EMD(name)))
    for query in *clouds[:2], rng.normal(size=(300, 3)), 1e120 * clouds[3], clouds[0] + 1:
        wanted = np.sort(fastot.pairwise([query], clouds, metric=metric))[:, :3]
        assert np.array_equal(index.query([query], k=3).distances, wanted)
