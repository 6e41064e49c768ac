"""A penalty for each side."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

import fastot
from fastot import Grid, Sinkhorn, sinkhorn
from tests.naive.transport import A, B, L, random_problem, sinkhorn_objective, sinkhorn_plan

PAIRS = [(1, 50), (0.3, np.inf), (np.inf, 2), (5, 0.1)]


@pytest.mark.parametrize(
    ("rho", "expected"),
    [
        ((1, 50), (1.3202626163, 2.0711823184, 1.9409388016)),
        ((1, np.inf), (1.3646148620, 2.1194107445, 2)),
    ],
)
def test_known_values(rho, expected):
    for result in (
        sinkhorn(A, 2 * B, L, 1, unbalanced=rho, tol=1e-12),
        sinkhorn(2 * B, A, Grid(3), 1, unbalanced=rho[::-1], tol=1e-12),
        fastot.solve_batch(A, 2 * B, [L], 1, unbalanced=rho, tol=1e-12)[0],
    ):
        result = pickle.loads(pickle.dumps(result))
        assert (result.cost, result.objective, result.plan.sum()) == approx(expected, abs=1e-9)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 2**32), st.sampled_from(PAIRS))
def test_against_the_textbook(n, m, seed, rho):
    a, b, costs = random_problem(seed, n, m, empty=0.2)
    plan = sinkhorn_plan(a, 3 * b, costs, 0.2, rho)
    result = sinkhorn(a, 3 * b, costs, 0.2, unbalanced=rho, tol=1e-10)
    assert_allclose(result.plan, plan, atol=1e-8)
    assert result.objective == approx(sinkhorn_objective(plan, a, 3 * b, costs, 0.2, rho))
    early = sinkhorn(a, 3 * b, costs, 0.2, unbalanced=rho, sweeps=3)
    assert_allclose(early.plan, sinkhorn_plan(a, 3 * b, costs, 0.2, rho, 3), atol=1e-10)


@pytest.mark.parametrize("rho", PAIRS)
@pytest.mark.parametrize("sweeps", [None, 4])
def test_a_collection_is_directed(rho, sweeps):
    X, grid = np.random.default_rng(0).random((9, 16)) + 0.1, Grid((4, 4))
    metric = Sinkhorn(grid, 0.7, unbalanced=rho, sweeps=sweeps, debias=False)
    D = fastot.pairwise(X, metric=metric)
    assert_allclose(D, [[metric.transport(x, y).objective for y in X] for x in X], 1e-5)
    assert np.abs(D - D.T).max() > 1e-3
    if sweeps is None:
        assert_allclose(D.T, fastot.pairwise(X, metric=metric.replace(unbalanced=rho[::-1])), 1e-5)
        own, masses = np.diag(D), X.sum(axis=1)
        debiased = D - (own[:, None] + own) / 2 + 0.35 * (masses[:, None] - masses) ** 2
        assert_allclose(fastot.pairwise(X, metric=metric.replace(debias=True)), debiased, atol=1e-3)


@pytest.mark.parametrize("rho", PAIRS)
def test_a_large_grid_by_axes(rho):
    a, b = np.random.default_rng(0).random((2, 40, 40)) / [[[800]], [[500]]]
    grid = Grid((40, 40), "sqeuclidean", 0.2)
    ours, dense = (
        sinkhorn(a.ravel(), b.ravel(), c, 0.3, unbalanced=rho) for c in (grid, grid.matrix())
    )
    assert ours.objective == approx(dense.objective, rel=1e-5)
    assert_allclose(ours.T.map(a).ravel(), dense.T.map(a.ravel()), 1e-4)


def test_two_infinite_penalties_are_balanced():
    assert sinkhorn(A, B, L, 1, unbalanced=(np.inf, np.inf)).cost == sinkhorn(A, B, L, 1).cost
    with pytest.raises(ValueError, match="must be equal"):
        sinkhorn(A, 2 * B, L, 1, unbalanced=(np.inf, np.inf))


def test_a_bin_that_must_move_but_cannot():
    costs = np.where([[True], [False], [True]], L, np.inf)
    assert sinkhorn(A, B, costs, 1, unbalanced=(1, np.inf)).plan.sum(0) == approx(B, abs=1e-6)
    with pytest.raises(fastot.InfeasibleError):
        sinkhorn(A, B, costs, 1, unbalanced=(np.inf, 1))
    with pytest.raises(fastot.InfeasibleError):
        fastot.pairwise([A], [B], metric=Sinkhorn(costs.T, 1, debias=False, unbalanced=(1, np.inf)))


@pytest.mark.parametrize("rho", [(1, 0), (1, 2, 3), (np.nan, 1), (-1, 1)])
def test_refusals(rho):
    with pytest.raises(ValueError, match="unbalanced"):
        sinkhorn(A, B, L, 1, unbalanced=rho)


def test_sweeps_on_very_negative_costs_do_not_overflow_falsely():
    costs = np.random.default_rng(0).random((5, 6)) - 1e4
    result = fastot.sinkhorn(None, None, costs, 1.0, sweeps=2, unbalanced=10.0)
    assert np.isfinite([result.cost, result.objective]).all()
    assert result.cost == pytest.approx((result.plan * costs).sum())
