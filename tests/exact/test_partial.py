import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

import fastot
from bench.census.checks import certify_partial
from bench.census.problems import Problem
from fastot import EMD, Grid, Points, emd
from tests.naive.transport import A, B, L, partial_by_linprog, random_problem


def certify(result, a, b, costs, mass):
    certify_partial(result, Problem(0, "", "", a, b, costs, None, 0, None, 0), mass, "it")


@pytest.mark.parametrize("cost", [L, Grid(3), Points([0, 1, 2])], ids=["array", "Grid", "Points"])
@pytest.mark.parametrize(
    ("b", "mass", "expected"), [(B, 0.6, 0), (B, 0.8, 0.4), (B, 0.9, 0.6), (2 * B, 1, 0.3)]
)
def test_known_values(cost, b, mass, expected):
    result = emd(A, b, cost, mass=mass)
    assert result.cost == approx(expected, abs=1e-14)
    certify(result, A, b, L, mass)


@given(
    st.integers(1, 9),
    st.integers(1, 9),
    st.integers(0, 2**32),
    st.sampled_from([0.01, 0.5, 0.9, 1]),
    st.sampled_from([0.3, 1, 4]),
    st.sampled_from([0, -5]),
    st.sampled_from([0, 0.4]),
)
def test_against_linprog(n, m, seed, share, ratio, offset, forbidden):
    a, b, costs = random_problem(seed, n, m, empty=0.3)
    b, costs, mass = ratio * b, np.round(costs, 1) + offset, share * min(1, ratio)
    costs[np.random.default_rng(seed).random((n, m)) < forbidden] = np.inf
    expected = partial_by_linprog(a, b, costs, mass)
    if expected is None:
        with pytest.raises(fastot.InfeasibleError):
            emd(a, b, costs, mass=mass)
    else:
        result = emd(a, b, costs, mass=mass)
        assert result.cost == approx(expected, abs=1e-7)
        certify(result, a, b, costs, mass)


@pytest.mark.parametrize(
    ("n", "m", "d"), [(300, 300, 2), (200, 330, 64), (4, 900, 3), (400, 300, 1), (1600, 1500, 2)]
)
@pytest.mark.parametrize("mass", [1e-9, 0.5, 0.99])
def test_clouds_of_every_shape(n, m, d, mass):
    rng = np.random.default_rng(n)
    cost = Points(rng.normal(size=(n, d)), rng.normal(size=(m, d)) + 0.3, "sqeuclidean")
    result = emd(None, None, cost, mass=mass)
    certify(result, np.full(n, 1 / n), np.full(m, 1 / m), cost.matrix(), mass)


def test_a_mass_of_0_moves_nothing():
    result = emd(A, B, L + 1, mass=0)
    assert result.cost == 0 and not result.plan.any()


def test_mass_is_a_share_after_normalizing():
    assert emd(7 * A, 3 * B, L, mass=0.8, normalize=True).cost == approx(0.4)
    assert EMD(Grid(3), mass=0.8)(7 * A, 3 * B) == approx(0.4)
    assert EMD(Grid(3), mass=1, normalize=False)(A, 2 * B) == approx(0.3)


def test_collections_batches_and_the_index():
    X = np.random.default_rng(0).random((12, 3, 3))
    metric, costs = EMD(Grid((3, 3)), mass=0.95), Grid((3, 3)).matrix()
    expected = np.array([[metric.transport(x, y).cost for y in X] for x in X])
    D = fastot.pairwise(X, metric=metric)
    assert_allclose(D, expected, atol=1e-14)
    near = fastot.NeighborIndex(X, metric=metric).query(k=3)
    assert_allclose(near.distances, np.sort(D, axis=1)[:, 1:4], atol=1e-14)
    rows = X.reshape(12, 9)
    batch = fastot.solve_batch(rows, rows[0], [costs] * 12, mass=0.95, normalize=True)
    assert_allclose(batch.cost, expected[:, 0], atol=1e-14)
    assert_allclose(batch.plan.sum(axis=(1, 2)), 0.95)
    for k, one in enumerate(pickle.loads(pickle.dumps(batch))):
        certify(one, rows[k] / rows[k].sum(), rows[0] / rows[0].sum(), costs, 0.95)
        assert_allclose(batch.potentials[0][k], one.potentials[0], atol=1e-14)
        assert_allclose(batch.plan[k], one.plan, atol=1e-14)


def test_a_result_pickles():
    result = emd(A, 2 * B, L, mass=0.9)
    assert np.array_equal(pickle.loads(pickle.dumps(result)).plan, result.plan)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: emd(A, 2 * B, L, mass=1.5), "more than a holds"),
        (lambda: emd(A, B, L, mass=-1), "0 or more"),
        (lambda: emd(A, B, L, mass=np.inf), "finite"),
        (lambda: EMD(L, mass=2), "a normalised item"),
        (lambda: fastot.pairwise([A, B / 2], metric=EMD(L, mass=1, normalize=False)), r"X\[1\]"),
        (lambda: fastot.solve_batch(A, [B, B / 2], [L, L], mass=1), r"b\[1\]"),
        (lambda: fastot.solve_batch(A, B, [L], 1.0, mass=1), "exact"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("seed", range(3))
def test_a_small_mass_keeps_its_digits_beside_what_stays(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 1100, 2))
    result = fastot.emd(None, None, fastot.Points(x, y[:1064]), mass=1e-3)
    assert result.sparse_plan.sum() == pytest.approx(1e-3, rel=1e-12, abs=0)
