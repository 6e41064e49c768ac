import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from fastot import EMD, Grid, Points, emd, pairwise
from fastot._exact import c_transform
from tests.interrupt import assert_interruptible
from tests.naive.transport import assert_optimal, random_problem

METRICS = ["euclidean", "sqeuclidean", "cityblock"]
CLOUDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "apart": lambda rng, shape: rng.normal(size=shape) + 1e3 * rng.normal(size=shape[1]),
    "far from the origin": lambda rng, shape: rng.normal(size=shape) + 1e8,
    "repeated": lambda rng, shape: rng.integers(1, 5, shape).astype(float),
    "flat": lambda rng, shape: rng.normal(size=(shape[0], 1)) * np.ones(shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "one point": lambda rng, shape: np.ones(shape),
}


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(c_transform, "_BOX_ARCS", 0)
    monkeypatch.setattr(c_transform, "_BOX_BINS", 1)


@pytest.mark.usefixtures("all_are_large")
@given(
    st.integers(0, 10**6),
    st.tuples(st.integers(1, 400), st.integers(1, 400)),
    st.integers(2, 6),
    st.sampled_from([*METRICS, "cosine"]),
    st.sampled_from(list(CLOUDS)),
    st.sampled_from(["random", "empty bins", "uniform", "wide"]),
)
def test_clouds_are_certified(seed, sizes, axes, metric, kind, weights):
    rng = np.random.default_rng(seed)
    a, b, _ = random_problem(seed, *sizes, empty=0.5 * (weights == "empty bins"))
    if weights in ("uniform", "wide"):
        a, b = (10 ** rng.uniform(-30 * (weights == "wide"), 0, n) for n in sizes)
        a, b = a / a.sum(), b / b.sum()
    points = Points(*(CLOUDS[kind](rng, (n, axes)) for n in sizes), metric)
    result = emd(a, b, points)
    assert_optimal(result, a, b, points.matrix())
    assert result.marginal_error < 1e-13


@pytest.mark.usefixtures("all_are_large")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", [(31, 23), (7, 9, 8)])
def test_grids_agree_with_their_matrix(metric, shape):
    grid = Grid(shape, metric)
    costs = grid.matrix()
    a, b, _ = random_problem(0, *costs.shape, empty=0.3)
    result = emd(a, b, grid)
    assert_optimal(result, a, b, costs)
    assert result.cost == approx(emd(a, b, costs).cost, rel=1e-12)
    g, empty = result.potentials[1], np.flatnonzero(a == 0)
    targets = result.map(np.arange(len(b)))[empty].astype(int)
    assert_allclose(costs[empty, targets] - g[targets], (costs - g)[empty][:, b > 0].min(axis=1))
    assert emd(a, a, grid).cost == 0


@pytest.mark.usefixtures("all_are_large")
def test_clusters_that_balance_across_a_vast_gap():
    rng = np.random.default_rng(1)
    x, y = (rng.integers(0, 2**20, (n, 2)) / 2**20 for n in (150, 210))
    expected = emd(None, None, Points(x, y, "sqeuclidean").matrix()).cost
    both = Points(np.r_[x, x + 2.0**30], np.r_[y, y + 2.0**30], "sqeuclidean")
    assert emd(None, None, both).cost == approx(expected, rel=1e-11)


@pytest.mark.usefixtures("all_are_large")
def test_a_long_shift_keeps_the_plan():
    x, y = np.random.default_rng(4).normal(size=(2, 1500, 2))
    near, far = (emd(None, None, Points(x, y + shift, "sqeuclidean")) for shift in (0, 1e4))
    assert_allclose(far.map(y), near.map(y), atol=1e-12)


def test_a_shuffled_shift_is_undone_at_full_size_on_any_number_of_threads():
    rng = np.random.default_rng(2)
    x, order = rng.normal(size=(6000, 2)), rng.permutation(6000)
    points = Points(x, x[order] + [3, 4], "sqeuclidean")
    one, two = (emd(None, None, points, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert one.cost == two.cost == approx(25, rel=1e-12)
    assert_allclose(one.map(order), np.arange(6000))
    assert_array_equal(one.potentials, two.potentials)


def test_collections_choose_pair_by_pair(monkeypatch):
    monkeypatch.setattr(c_transform, "_BOX_ARCS", 300**2)
    rng, metric = np.random.default_rng(3), EMD("euclidean")
    X = [rng.normal(size=(n, 2)) for n in (20, 400, 280, 400)]
    values = pairwise(X, metric=metric, n_jobs=1)
    assert_array_equal(pairwise(X, list(X), metric=metric, n_jobs=2), values)
    assert metric(X[3], X[1]) == values[1, 3] and metric(X[2], X[0]) == values[0, 2]
    expected = [emd(None, None, Points(X[1], y).matrix()).cost for y in X]
    assert_allclose(values[1], expected, rtol=1e-12)


@pytest.mark.parametrize("solve", [emd, lambda a, b, grid: EMD(grid)(a, b)])
def test_ctrl_c(solve, all_are_large):
    expected = solve(None, [0.5, 0, 0, 0.5], Grid((2, 2)))
    a = np.outer(*[np.arange(1.0, 401)] * 2)
    assert_interruptible(lambda: solve(a / a.sum(), None, Grid(a.shape, "sqeuclidean")), 1.0)
    assert repr(solve(None, [0.5, 0, 0, 0.5], Grid((2, 2)))) == repr(expected)
