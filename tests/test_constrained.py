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
