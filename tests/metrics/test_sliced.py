import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy.sparse import csr_array

from fastot import EMD, Grid, Points, Sliced, gram, paired, pairwise
from fastot._metrics.sliced import directions
from fastot._solvers import sorting
from tests.interrupt import assert_interruptible
from tests.naive.line import line_cost


def naive(x, a, y, b, power, count=50, seed=0):
    lines = directions(x.shape[1], count, seed)
    return np.mean([line_cost(x @ line, a, y @ line, b, power) for line in lines])


def clouds(seed, sizes, axes):
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=(n, axes)) + rng.normal(size=axes), rng.random(n)) for n in sizes]


@pytest.mark.parametrize(
    ("name", "power"), [("euclidean", 1), ("cityblock", 1), ("sqeuclidean", 2)]
)
@pytest.mark.parametrize("axes", [1, 2, 3, 70])
def test_ragged_clouds_agree_with_quantiles(name, power, axes):
    X, Y = clouds(0, [1, 7, 300], axes), clouds(1, [40, 2], axes)
    expected = [[naive(*x, *y, power, 11, 5) for y in Y] for x in X]
    metric = Sliced(name, n_projections=11, random_state=5)
    assert_allclose(pairwise(X, Y, metric=metric), expected, rtol=1e-11)


def test_grids_points_and_sparse_rows_agree():
    rng = np.random.default_rng(2)
    X = rng.random((5, 6, 7)) * (rng.random((5, 6, 7)) < 0.5)
    points, flat = np.indices((6, 7)).reshape(2, -1).T * [1, 2.5], X.reshape(5, -1)
    values = pairwise(X, metric=Sliced(Grid((6, 7), spacing=(1, 2.5))))
    assert values[1, 3] == approx(naive(points, flat[1], points, flat[3], 1), rel=1e-12)
    assert_array_equal(pairwise(csr_array(flat), metric=Sliced(Points(points))), values)
    shifted = Sliced(Points(points, points[:9] + 1))(flat[0], None)
    assert shifted == approx(naive(points, flat[0], points[:9] + 1, np.ones(9), 1), rel=1e-12)


@pytest.mark.parametrize("axes", [2, 3, 5])
def test_directions_are_uniform(axes):
    lines = directions(axes, 6000, 1)
    assert_allclose(np.linalg.norm(lines, axis=1), 1)
    assert_allclose((lines**4).mean(axis=0), 3 / (axes * (axes + 2)), rtol=0.05)


@given(
    st.integers(0, 10**6),
    st.integers(1, 4),
    st.sampled_from(["euclidean", "sqeuclidean", "cityblock", "cosine"]),
)
def test_is_symmetric_and_below_the_exact_cost(seed, axes, name):
    x, y = clouds(seed, [1 + seed % 23, 1 + seed % 19], axes)
    metric, exact = Sliced(name, n_projections=5), EMD(name)(x, y)
    assert metric(x, y) == metric(y, x) <= exact * (1 + 1e-12) + 1e-15
    assert metric(x, x) == 0
    assert axes > 1 or metric(x, y) == approx(exact, rel=1e-12)


@pytest.mark.parametrize("gamma", [0.01, 1, 30])
def test_gram_is_positive_semi_definite(gamma):
    X = np.random.default_rng(3).dirichlet(np.full(16, 0.1), 120)
    assert np.linalg.eigvalsh(gram(X, metric=Sliced(Grid((4, 4))), gamma=gamma)).min() > -1e-12


def test_a_value_depends_on_the_pair_alone(monkeypatch):
    X, metric = clouds(4, range(100, 400, 20), 3), Sliced("euclidean")
    values = pairwise(X, metric=metric, n_jobs=1)
    assert metric(X[9], X[2]) == values[2, 9]
    assert_array_equal(paired(X, X[::-1], metric=metric), values[:, ::-1].diagonal())
    monkeypatch.setattr(sorting, "_SORTED_AT_ONCE", 50_000)
    assert_array_equal(pairwise(X, list(X), metric=metric, n_jobs=2), values)


def test_metric_and_engine_pickle():
    X, metric = clouds(5, [4, 6], 2), Sliced("euclidean", random_state=3)
    assert pickle.loads(pickle.dumps(metric)) == metric != metric.replace(random_state=4)
    assert metric(*X) != metric.replace(random_state=4)(*X)
    items = metric._collect(X, "X")
    engine = pickle.loads(pickle.dumps(metric._pairs(items, items)))
    assert engine.solve(np.array([0]), np.array([1]), 1) == metric(*X)


def test_bad_input():
    with pytest.raises(TypeError, match="no points to project"):
        Sliced(np.ones((3, 3)))
    with pytest.raises(ValueError, match="n_projections"):
        Sliced("euclidean", n_projections=0)
    with pytest.raises(TypeError, match="random_state"):
        Sliced("euclidean", random_state=None)
    with pytest.raises(TypeError, match="use EMD"):
        Sliced(Grid(2)).transport([1, 0], [0, 1])
    with pytest.raises(ValueError, match="overflow"):
        Sliced("euclidean")([1.7e308], [-1.7e308])


def test_ctrl_c():
    X, metric = clouds(6, [20_000] * 2, 2), Sliced("euclidean", n_projections=10**4)
    expected = Sliced("euclidean")(*X)
    assert_interruptible(lambda: metric(*X))
    assert Sliced("euclidean")(*X) == expected


@pytest.mark.parametrize("fill", [1e12, 1e20, 9.96921e36])
def test_a_column_of_fill_values_changes_nothing(fill):
    metric, (x, y) = Sliced("sqeuclidean"), np.random.default_rng(0).normal(size=(2, 50, 3))
    x[:, 1] = y[:, 1] = 0
    wanted = metric(x, y)
    x[:, 1] = y[:, 1] = fill
    assert metric(x, y) == metric(y, x) == pytest.approx(wanted, rel=1e-12) and metric(x, x) == 0
