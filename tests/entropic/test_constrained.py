import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastot
from tests.naive.family import constrained_cost, information
from tests.naive.transport import A, B, L, marginal_error, random_problem

FORBIDDING = np.array([[4, 1, np.inf], [2, 6, 3], [np.inf, 2, 5]])


def test_no_information_is_the_independent_coupling():
    a, b, costs = random_problem(0, 7, 9, empty=0.3)
    result = fastot.sinkhorn_constrained(3 * a, 3 * b, costs, 0)
    np.testing.assert_allclose(result.plan, 3 * np.outer(a, b), rtol=1e-12)
    assert result.cost == result.objective == pytest.approx(3 * a @ costs @ b, rel=1e-12)
    assert result.converged and np.isfinite(result.potentials[0]).all()


def test_a_loose_bound_gives_the_exact_plan():
    a, b, costs = random_problem(1, 12, 9)
    exact = fastot.emd(a, b, costs)
    for alpha in (information(exact.plan, a, b) + 1e-3, 100, np.inf):
        result = fastot.sinkhorn_constrained(a, b, costs, alpha)
        assert result.cost == pytest.approx(exact.cost, rel=1e-12)


@pytest.mark.parametrize("alpha", [0.01, 0.1, 0.3])
def test_agrees_with_a_general_optimiser(alpha):
    a, b, costs = random_problem(2, 3, 4)
    cost = fastot.sinkhorn_constrained(a, b, costs, alpha).cost
    assert cost == pytest.approx(constrained_cost(a, b, costs, alpha), rel=1e-6)


@given(st.integers(0, 999), st.floats(1e-9, 0.99), st.sampled_from([1e-15, 1, 1e15]))
def test_the_bound_is_tight_in_between(seed, share, scale):
    a, b, costs = random_problem(seed, 2 + seed % 9, 2 + seed % 7, empty=0.2)
    alpha = share * max(information(fastot.emd(a, b, costs).plan, a, b), 0)
    result = fastot.sinkhorn_constrained(5 * a, 5 * b, scale * costs, alpha)
    assert result.converged and marginal_error(result.plan / 5, a, b) < 1e-8
    assert information(result.plan / 5, a, b) == pytest.approx(alpha, rel=1e-5, abs=1e-12)


def test_tied_optima_reach_the_exact_cost_before_any_vertex_does():
    a = np.random.default_rng(0).dirichlet(np.ones(8))
    b, line = np.r_[np.zeros(3), a[:5] / a[:5].sum()], fastot.Grid(8)
    exact = fastot.emd(a, b, line)
    even = information(fastot.sinkhorn(a, b, line, 0.02).plan, a, b)
    alpha = (even + information(exact.plan, a, b)) / 2
    result = fastot.sinkhorn_constrained(a, b, line, alpha)
    assert result.cost == pytest.approx(exact.cost, rel=1e-7)
    assert even - 1e-3 < information(result.plan, a, b) < alpha


def test_shifts_and_outliers_do_not_mislead_the_search():
    cost = fastot.sinkhorn_constrained(A, B, L, 0.05).cost
    assert fastot.sinkhorn_constrained(A, B, L - 800, 0.05).cost == pytest.approx(cost - 800)
    assert fastot.sinkhorn_constrained(A, B, 0 * L, 0.05).cost == 0
    forbidden, dear = (
        fastot.sinkhorn_constrained(None, None, np.minimum(FORBIDDING, most), 0.5)
        for most in (np.inf, 1e15)
    )
    assert information(forbidden.plan, *np.full((2, 3), 1 / 3)) == pytest.approx(0.5)
    assert dear.cost == pytest.approx(forbidden.cost)


def test_bad_input():
    for alpha in (0, 0.1):
        with pytest.raises(fastot.InfeasibleError, match="raise alpha"):
            fastot.sinkhorn_constrained(None, None, FORBIDDING, alpha)
    for alpha in (-1, np.nan):
        with pytest.raises(ValueError, match="alpha"):
            fastot.sinkhorn_constrained(A, B, L, alpha)
    with pytest.raises(ValueError, match="normalize"):
        fastot.sinkhorn_constrained(A, 2 * B, L, 0.1)


@pytest.mark.parametrize("size", [1e-300, 1e276, 1e300, np.finfo(float).max])
def test_costs_of_any_size(size):
    result = fastot.sinkhorn_constrained(None, None, [[0, size], [size, 0]], 0.1)
    assert result.converged and result.cost / size == pytest.approx(0.2802053738, abs=1e-8)
    assert information(result.plan, *np.full((2, 2), 0.5)) == pytest.approx(0.1)
    assert np.isfinite(result.potentials).all()


@pytest.mark.parametrize("seed", range(40))
def test_nearly_one_hot_weights(seed):
    rng = np.random.default_rng(seed)
    weights, costs = 10 ** rng.uniform(-9, -7) * rng.random((2, 30)), rng.random((30, 30))
    weights[[0, 1], rng.integers(30, size=2)] = 1
    a, b = weights / weights.sum(axis=1, keepdims=True)
    alpha = 10 ** rng.uniform(-7.5, -6.5)
    result = fastot.sinkhorn_constrained(a, b, costs, alpha)
    found = min(alpha, information(fastot.emd(a, b, costs).plan, a, b))
    assert result.converged and marginal_error(result.plan, a, b) < 1e-12
    assert information(result.plan, a, b) == pytest.approx(found, rel=1e-6, abs=2e-14)


def test_a_majority_of_huge_costs_does_not_end_the_search_early():
    rng = np.random.default_rng(0)
    costs, barred = rng.random((20, 20)), (rng.random((20, 20)) < 0.7) & ~np.eye(20, dtype=bool)
    dear, forbidden = (
        fastot.sinkhorn_constrained(None, None, np.where(barred, most, costs), 2.0)
        for most in (1e15, np.inf)
    )
    assert dear.converged and dear.cost == pytest.approx(forbidden.cost)


def test_the_bound_holds_on_a_grid_that_is_never_stored():
    a, b = np.random.default_rng(0).dirichlet(np.ones(48 * 48), 2)
    result = fastot.sinkhorn_constrained(a, b, fastot.Grid((48, 48), "sqeuclidean"), 2.0)
    assert result.converged and information(result.plan, a, b) == pytest.approx(2, rel=1e-7)


def test_a_bound_that_float64_cannot_reach_is_flagged():
    a, b, costs = random_problem(0, 30, 30)
    costs[0], costs[0, b.argmin()] = 1e15, 0
    with pytest.warns(fastot.ConvergenceWarning, match="lower alpha"):
        assert not fastot.sinkhorn_constrained(a, b, costs, 2.0).converged
