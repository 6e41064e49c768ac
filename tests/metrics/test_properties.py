"""Seeded and quick by default. `make test-long` draws many more examples, at random."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from fastot import EMD, Grid, InfeasibleError, Points, emd, pairwise, sinkhorn
from tests.naive.transport import assert_optimal, marginal_error, rational_emd

seeds = st.integers(0, 2**32 - 1)


def draw_values(rng, shape, kind):
    if kind == "uniform":
        return np.ones(shape)
    if kind == "ties":
        return rng.integers(0, 4, shape).astype(float)
    if kind == "wide":
        return 10 ** rng.uniform(-15, 15, shape)
    return rng.random(shape) * 10 ** rng.uniform(-15, 15)


@st.composite
def problems(draw, largest=24, kinds=("uniform", "ties", "wide", "plain"), forbid=True):
    """A feasible problem at unit mass."""
    rng, n = np.random.default_rng(draw(seeds)), draw(st.integers(1, largest))
    m = draw(st.sampled_from([n, 1]) | st.integers(1, largest))
    a, b = (
        draw_values(rng, k, draw(st.sampled_from(["uniform", "ties", "wide", "plain"])))
        for k in (n, m)
    )
    a[rng.integers(n)] += not a.any()
    b[rng.integers(m)] += not b.any()
    a, b = a / a.sum(), b / b.sum()
    costs = draw_values(rng, (n, m), draw(st.sampled_from(kinds)))
    if draw(st.booleans()):
        costs *= rng.choice([-1, 1], (n, m))
    if forbid and draw(st.booleans()):
        needed = emd(a, b, rng.random((n, m))).plan > 0
        needed[a.argmax()] = needed[:, b.argmax()] = True  # room for the masses' rounding
        costs[~needed & (rng.random((n, m)) < rng.random())] = np.inf
    return a, b, costs


def close_to(expected, result, costs, rel=1e-11):
    """Equal but for what the rounding of the masses does at the dearest move in use."""
    return approx(expected, rel=rel, abs=1e-13 * np.abs(costs[result.plan > 0]).max())


@given(problems())
def test_exact_plans_are_certified(problem):
    assert_optimal(emd(*problem), *problem)


@given(problems(), seeds)
def test_exact_cost_ignores_order_and_direction(problem, seed):
    a, b, costs = problem
    rng, result = np.random.default_rng(seed), emd(*problem)
    i, j = rng.permutation(len(a)), rng.permutation(len(b))
    assert emd(a[i], b[j], costs[i][:, j]).cost == close_to(result.cost, result, costs)
    assert emd(b, a, costs.T).cost == close_to(result.cost, result, costs)


@given(problems(), st.floats(-15, 15), st.floats(-15, 15), seeds)
def test_exact_cost_scales_and_shifts(problem, mass_power, cost_power, seed):
    a, b, costs = problem
    result, mass, unit = emd(*problem), 10**mass_power, 10**cost_power
    scaled = emd(a * mass, b * mass, costs * unit).cost / mass / unit
    assert scaled == close_to(result.cost, result, costs)
    rng, size = np.random.default_rng(seed), np.abs(costs[result.plan > 0]).max()
    f, g = size * rng.normal(size=len(a)), size * rng.normal(size=len(b))
    shifted = emd(a, b, costs + f[:, None] + g).cost - a @ f - b @ g
    assert shifted == approx(result.cost, abs=1e-12 * size)


@given(seeds, st.integers(1, 5), st.integers(1, 5), st.sampled_from(["ties", "wide"]))
def test_exact_arithmetic_agrees_also_on_feasibility(seed, n, m, kind):
    rng = np.random.default_rng(seed)
    a, b = rng.multinomial(16, np.ones(n) / n), rng.multinomial(16, np.ones(m) / m)
    costs = np.where(rng.random((n, m)) < 0.3, np.inf, draw_values(rng, (n, m), kind))
    expected = rational_emd(a.tolist(), b.tolist(), costs)
    if expected is None:
        with pytest.raises(InfeasibleError):
            emd(a, b, costs)
    else:
        assert emd(a, b, costs).cost == approx(expected, rel=1e-11, abs=0)


@given(
    seeds,
    st.sampled_from(["euclidean", "cityblock"]),
    st.sampled_from(["ties", "wide"]),
    st.booleans(),
)
def test_w1_is_a_metric(seed, name, kind, on_grid):
    rng = np.random.default_rng(seed)
    cost = (
        Grid((4, 5), name) if on_grid else Points(draw_values(rng, (20, 2), "plain"), metric=name)
    )
    items = draw_values(rng, (4, 20), kind) + np.eye(20)[:4]
    d = pairwise(items, items.copy(), metric=EMD(cost), n_jobs=1)
    assert (d == d.T).all() and not d.diagonal().any()
    assert (d[:, None] <= d[:, :, None] + d + 1e-14 * cost.matrix().max()).all()
    plain = emd(items[0], items[1], cost.matrix(), normalize=True).cost
    assert d[0, 1] == approx(plain, abs=1e-14 * cost.matrix().max())


@given(problems(kinds=("uniform", "ties", "plain")), st.floats(-4, 3), seeds)
def test_entropic_plans(problem, power, seed):
    a, b, costs = problem
    size = np.abs(costs[np.isfinite(costs)]).max() or 1.0
    reg, slack = size * 10**power, 1e-4 * size
    result = sinkhorn(a, b, costs, reg)
    assert marginal_error(result.plan, a, b) <= 1e-6 + 1e-12
    assert not result.plan[np.isinf(costs)].any() and np.isfinite(np.r_[result.potentials]).all()
    assert emd(a, b, costs).cost - slack <= result.cost <= result.objective + slack + 1e-4 * reg
    i = np.random.default_rng(seed).permutation(len(a))
    turned = sinkhorn(3 * b, 3 * a[i], 1e9 * (costs[i].T + size), 1e9 * reg)
    assert turned.objective / 3e9 - size == approx(result.objective, abs=slack + 1e-4 * reg)


@given(problems(kinds=("wide",)), st.floats(-4, 3))
@pytest.mark.filterwarnings("ignore::fastot.ConvergenceWarning")
def test_entropic_reports_are_true_where_costs_outrun_float64(problem, power):
    a, b, costs = problem
    reg = np.median(np.abs(costs[np.isfinite(costs)])) * 10**power
    result = sinkhorn(a, b, costs, reg, max_iter=2000)
    assert marginal_error(result.plan, a, b) == approx(result.marginal_error, abs=1e-8)
    assert result.converged == (result.marginal_error <= 1e-6)


@given(
    problems(kinds=("ties", "plain"), forbid=False),
    st.floats(-3, 2),
    st.floats(-2, 4),
    st.floats(-3, 3),
)
def test_unbalanced_plans_are_stationary(problem, reg_power, rho_power, mass_power):
    a, b, costs = problem[0], problem[1] * 10**mass_power, np.abs(problem[2])
    size = costs.max() or 1.0
    reg, rho = size * 10**reg_power, size * 10**rho_power
    result = sinkhorn(a, b, costs, reg, unbalanced=rho)
    (f, g), plan = result.potentials, result.plan
    assert marginal_error(plan, a * np.exp(-f / rho), b * np.exp(-g / rho)) <= 1.01e-6
