import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from fastot import EMD, Grid, Points, emd, pairwise
from fastot.reference import emd_linprog
from tests.naive.line import line_cost
from tests.naive.transport import assert_optimal, random_problem

SPREADS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "ties": lambda rng, n: rng.integers(1, 6, n).astype(float),
    "wide": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-15, 15, n),
    "falling": lambda rng, n: -np.arange(1.0, n + 1),
    "tiny": lambda rng, n: np.r_[1, 5e-324 * rng.integers(1, 99, n - 1)],
}


@given(
    st.integers(0, 10**6),
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.sampled_from(["euclidean", "sqeuclidean", "cityblock", "cosine"]),
    st.sampled_from(["normal", "ties", "falling"]),
    st.sampled_from(["random", "empty bins", "uniform", "wide"]),
)
def test_is_certified(seed, sizes, metric, spread, weights):
    rng = np.random.default_rng(seed)
    a, b, _ = random_problem(seed, *sizes, empty=0.6 * (weights == "empty bins"))
    if weights in ("uniform", "wide"):
        a, b = (10 ** rng.uniform(-30 * (weights == "wide"), 0, n) for n in sizes)
        a, b = a / a.sum(), b / b.sum()
    points = Points(*(SPREADS[spread](rng, n) for n in sizes), metric)
    result = emd(a, b, points)
    assert_optimal(result, a, b, points.matrix())
    assert result.marginal_error < 1e-14
    assert (result.plan.sum(1) > 0).sum() == (a > 0).sum()
    assert EMD(points)(a, b) == approx(result.cost, rel=1e-14)


@pytest.mark.parametrize(("metric", "power"), [("euclidean", 1), ("sqeuclidean", 2)])
@pytest.mark.parametrize("spread", SPREADS)
def test_long_lines_of_any_spread(metric, power, spread):
    rng = np.random.default_rng(0)
    x, y, a, b = *(SPREADS[spread](rng, n) for n in (70_000, 900)), *map(rng.random, (70_000, 900))
    result = emd(a, b, Points(x, y, metric), normalize=True)
    assert result.cost == approx(line_cost(x, a, y, b, power), rel=1e-8)
    assert result.marginal_error < 1e-14
    assert EMD(metric)((x, a), (y, b)) == approx(result.cost, rel=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_potentials_and_map_of_a_long_grid_with_empty_bins(metric):
    n, power = 600_000, 1 + (metric == "sqeuclidean")
    a, b = (random_problem(seed, n, 1, empty=0.4)[0] for seed in (1, 2))
    result, x = pickle.loads(pickle.dumps(emd(a, b, Grid(-1, metric)))), np.arange(n)
    f, g = result.potentials
    assert a @ f + b @ g == approx(result.cost, rel=1e-9)
    for i in range(0, n, 49_999):
        assert (np.abs(x - i) ** power - g).min() == approx(f[i], abs=1e-6)
    assert_allclose(result.sparse_plan.sum(axis=0), b, rtol=1e-9)
    means = result.map(x)
    assert a @ means == approx(b @ x) and np.diff(means[a > 0]).min() > -1e-9
    assert power == 1 or np.diff(means).min() > -1e-9


def test_rounding_does_not_cross_a_vast_gap():
    near = np.arange(3) / 2, np.arange(7) / 6
    x, y = (np.r_[part, part + 2.0**30] for part in near)
    expected = emd_linprog(np.ones(3) / 3, np.ones(7) / 7, Points(*near, "sqeuclidean").matrix())
    result = emd(None, None, Points(x, y, "sqeuclidean"))
    assert result.cost == approx(expected, rel=1e-6)
    assert max(np.abs(side).max() for side in result.potentials) < 1


@pytest.mark.parametrize("far", [1e25, -1e25])
def test_light_bins_count(far):
    assert emd([1, 1e-20], [1], Points([1, far], [0])).cost == approx(100_001, rel=1e-14)
    assert emd([1], [1, 1e-20], Points([0], [1, far])).cost == approx(100_001, rel=1e-14)


def test_an_empty_outlier_spoils_no_potential():
    points = Points([0.5, 1.75, 1e18, 3], [0, 1, 2], "euclidean")
    a, b = np.array([0.5, 0, 0, 0.5]), np.array([0.25, 0.25, 0.5])
    assert_optimal(emd(a, b, points), a, b, points.matrix())


def test_collections_agree_with_the_simplex_and_keep_the_mass():
    X = 3 * np.array([random_problem(seed, 30, 1, empty=0.5)[0] for seed in range(6)])
    grid = Grid(30, "sqeuclidean", spacing=0.3)
    metric = EMD(grid, normalize=False)
    values = pairwise(X, metric=metric)
    assert_allclose(values, pairwise(X, metric=metric.replace(cost=grid.matrix())), rtol=1e-12)
    assert_array_equal(pairwise(X, X.copy(), metric=metric, n_jobs=1), values)
    with pytest.raises(ValueError, match="normalize"):
        metric(X[0], 2 * X[1])
