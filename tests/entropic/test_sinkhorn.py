import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from fastot import ConvergenceWarning, Grid, Points, emd, sinkhorn
from tests.methods import storing
from tests.naive.transport import (
    A,
    B,
    L,
    marginal_error,
    random_problem,
    sinkhorn_objective,
    sinkhorn_plan,
)

FORBIDDING = [[4, 1, np.inf], [2, 6, 3], [np.inf, 2, 5]]


@pytest.mark.parametrize(
    ("a", "b", "costs", "reg", "expected"),
    [
        (A, B, L, 1, 0.8556584748),
        (A, B, L, 0.001, 0.8),
        (A, B, L, 0.002, 0.8),
        (A, B, L + 800, 1, 800.8556584748),
        ([0.6, 0, 0.4], [0, 0.7, 0.3], L, 0.5, 0.7472126750),
        ([0.6, 0, 0.4], [0, 0.7, 0.3], L, 0.02, 0.7),
        (A, A, L, 1, 0.3983056730),
        (None, None, FORBIDDING, 1, 2.8074194451),
    ],
)
def test_known_values(a, b, costs, reg, expected):
    assert sinkhorn(a, b, costs, reg).cost == approx(expected, abs=3e-6)
    assert sinkhorn(a, b, costs, reg, tol=1e-11).cost == approx(expected, abs=2e-10)


def test_known_objectives():
    assert sinkhorn(A, B, L, 1).objective == approx(0.9406090615, abs=1e-10)
    result = sinkhorn(A, 2 * B, L, 1, unbalanced=2, tol=1e-12)
    found = result.cost, result.objective, result.plan.sum()
    assert found == approx((0.8766608033, 1.6311599799, 1.2737680040), abs=1e-10)


def test_float32_input():
    a, b, costs = (x.astype(np.float32) for x in (A, B, L))
    assert sinkhorn(a, b, costs, np.float32(0.01)).cost == approx(0.8, abs=3e-6)


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (6, 1), (5, 9), (33, 20)])
@pytest.mark.parametrize("reg", [0.03, 1.0, 100.0])
@pytest.mark.parametrize("rho", [None, 0.05, 3.0])
def test_agrees_with_the_naive_loop(shape, reg, rho):
    a, b, costs = random_problem(1, *shape, empty=0.25)
    a, b = 7 * a, (3 if rho else 7) * b
    plan = sinkhorn_plan(a, b, costs, reg, rho or np.inf)
    result = sinkhorn(a, b, costs, reg, unbalanced=rho, tol=1e-11)
    assert_allclose(result.plan, plan, atol=1e-9)
    assert result.cost == approx((plan * costs).sum(), rel=1e-8)
    assert result.objective == approx(sinkhorn_objective(plan, a, b, costs, reg, rho or np.inf))
    f, g = result.potentials
    reference = np.outer(a, b) / (1 if rho else 7)
    assert_allclose(reference * np.exp((f[:, None] + g - costs) / reg), result.plan, rtol=1e-9)
    assert np.isfinite(f).all() and np.isfinite(g).all()


@pytest.mark.parametrize("sweeps", [1, 2, 7, 200])
@pytest.mark.parametrize("reg", [1e-4, 0.05, 2.0])
@pytest.mark.parametrize("rho", [None, 0.7])
def test_sweeps_are_the_textbooks(sweeps, reg, rho):
    a, b, costs = random_problem(2, 13, 21, empty=0.3)
    a, b = 2 * a, (5 if rho else 2) * b
    plan = sinkhorn_plan(a, b, costs, reg, rho or np.inf, sweeps, stop=0)
    result = sinkhorn(a, b, costs, reg, sweeps=sweeps, unbalanced=rho)
    assert_allclose(result.plan, plan, atol=1e-9)
    assert result.cost == approx((plan * costs).sum(), rel=1e-8)
    assert result.objective == approx(sinkhorn_objective(plan, a, b, costs, reg, rho or np.inf))
    assert result.n_iter == sweeps and result.converged == (result.marginal_error <= 1e-6)
    if rho is None:
        assert result.marginal_error == approx(marginal_error(plan, a, b), abs=1e-9)


def test_published_digits(mnist):
    def solve(i, j, **options):
        return sinkhorn(mnist[0][i], mnist[0][j], Grid((28, 28)), 0.1, normalize=True, **options)

    for i, j, published, converged in [
        (27, 12, 2.2481722, 2.2481826),
        (12, 27, 2.2481691, 2.2481826),
        (27, 32, 2.9099664, 2.9099677),
    ]:
        assert solve(i, j, sweeps=1001).cost == approx(published, abs=1e-6)
        assert solve(i, j, tol=1e-10).cost == approx(converged, abs=1e-7)
    assert solve(27, 12, sweeps=3).cost == approx(0.3091605, abs=1e-7)
    assert solve(12, 27, sweeps=3).cost == approx(0.5668071, abs=1e-7)
    assert solve(27, 12, sweeps=3).marginal_error == approx(0.72, abs=0.01)


def hard_problem(kind, seed=0):
    rng = np.random.default_rng(seed)
    if kind == "digits":
        a, b = load_digits().data[[seed, seed + 1]]
        return a / a.sum(), b / b.sum(), Grid((8, 8)).matrix()
    if kind.startswith("line"):
        a, b = rng.dirichlet(np.full(1000, 0.5), 2)
        return a, b, Grid(1000, kind.split()[1]).matrix()
    if kind == "bells":
        a, b = (
            np.exp(-(((np.arange(400) - mid) / width) ** 2)) for mid, width in [(90, 15), (300, 30)]
        )
        return a / a.sum(), b / b.sum(), Grid(400, "sqeuclidean").matrix()
    x, y = rng.normal(size=(300, 2)), rng.normal(size=(260, 2)) + 0.5
    a, b = np.full(300, 1 / 300), np.full(260, 1 / 260)
    if kind == "clusters":  # Almost balanced, so that a trickle has to cross the gaps.
        centres = 40 * rng.normal(size=(10, 2))
        x, y = x + centres[np.arange(300) % 10], y + centres[np.arange(260) % 10]
        a = a * (1 + 1e-3 * rng.normal(size=300))
    return a / a.sum(), b, cdist(x, y, "sqeuclidean")


@pytest.mark.parametrize(
    "kind", ["digits", "clouds", "clusters", "line euclidean", "line sqeuclidean", "bells"]
)
@pytest.mark.parametrize("factor", [1e-4, 1e-3, 1e-2, 1e-1, 1e3])
def test_converges_at_any_reg(kind, factor):
    a, b, costs = hard_problem(kind)
    result = sinkhorn(a, b, costs, factor * np.median(costs))
    assert result.converged and result.n_iter < 2000
    assert marginal_error(result.plan, a, b) == approx(result.marginal_error, abs=1e-11)
    assert result.marginal_error <= 1e-6
    assert result.cost >= emd(a, b, costs).cost - 1e-6 * costs.max()


def test_long_histograms_end_just_above_the_exact_cost():
    a, b, costs = hard_problem("line euclidean")
    exact = np.abs(np.cumsum(a - b)).sum()
    assert exact - 1e-3 < sinkhorn(a, b, costs, 0.1).cost < exact + 0.01


@pytest.mark.parametrize("max_iter", [1, 2, 5, 30])
def test_falling_short_is_flagged_and_measured(max_iter):
    a, b, costs = hard_problem("clouds")
    with pytest.warns(ConvergenceWarning, match="marginal error") as caught:
        result = sinkhorn(a, b, costs, 0.002, max_iter=max_iter)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert not result.converged and result.n_iter <= max_iter
    assert result.marginal_error == approx(marginal_error(result.plan, a, b))
    assert result.cost == approx((result.plan * costs).sum())


def test_a_tolerance_beyond_float64_ends_promptly():
    a, b, costs = random_problem(3, 40, 40)
    with pytest.warns(ConvergenceWarning):
        result = sinkhorn(a, b, costs, 0.01, tol=1e-30)
    assert result.marginal_error < 1e-13 and result.n_iter < 2000


@pytest.mark.parametrize("rho", [None, 5.0])
def test_init(rho):
    a, b, costs = hard_problem("clouds")
    cold = sinkhorn(a, b, costs, 0.02, unbalanced=rho)
    assert sinkhorn(a, b, costs, 0.02, unbalanced=rho, init=cold.potentials).n_iter <= 2
    wild = np.zeros(300), 1e6 * np.random.default_rng(0).normal(size=260)
    assert sinkhorn(a, b, costs, 0.02, unbalanced=rho, init=wild).cost == approx(
        cold.cost, rel=1e-4
    )
    first = sinkhorn(a, b, costs, 0.02, unbalanced=rho, sweeps=3)
    resumed = sinkhorn(a, b, costs, 0.02, unbalanced=rho, sweeps=4, init=first.potentials)
    assert resumed.cost == approx(sinkhorn(a, b, costs, 0.02, unbalanced=rho, sweeps=7).cost)
    with pytest.raises(ValueError, match=r"init\[1\]"):
        sinkhorn(a, b, costs, 0.02, init=(a, a))


def test_light_bins_get_their_true_potentials():
    a, b, costs = random_problem(4, 12, 12)
    a[:3] *= 1e-25
    b[:3] *= 1e-25
    a, b = a / a.sum(), b / b.sum()
    assert_allclose(sinkhorn(a, b, costs, 0.1).plan, sinkhorn_plan(a, b, costs, 0.1), rtol=1e-4)


def test_unbalanced_with_unreachable_bins():
    a, b, costs = random_problem(5, 6, 7)
    costs[0], costs[:, 2] = np.inf, np.inf
    plan = sinkhorn_plan(a, b, np.minimum(costs, 1e3), 0.2, 1.0)
    expected = sinkhorn_objective(plan, a, b, np.minimum(costs, 1e3), 0.2, 1.0)
    for options in ({"tol": 1e-10}, {"sweeps": 300}):
        result = sinkhorn(a, b, costs, 0.2, unbalanced=1.0, **options)
        assert_allclose(result.plan, plan, atol=1e-9)
        assert result.objective == approx(expected) and np.isfinite(np.r_[result.potentials]).all()
    for far in (1e6, np.inf):
        apart = sinkhorn(a, b, np.full((6, 7), far), 0.2, unbalanced=1.0)
        assert (apart.cost, apart.objective) == approx((0, 2.2))


def test_sparse_plan_map_and_pickle():
    a, b, costs = hard_problem("clouds")
    result = pickle.loads(pickle.dumps(sinkhorn(a, b, costs, 0.02, tol=1e-4)))
    kept = result.sparse_plan.toarray()
    assert_array_equal(kept[kept > 0], result.plan[kept > 0])
    assert 0 < (result.plan - kept).sum() <= 1e-4 and result.sparse_plan.nnz < costs.size / 4
    values = np.arange(520.0).reshape(260, 2)
    assert_allclose(result.map(values), result.plan @ values / a[:, None])


@pytest.mark.parametrize("reg", [0.01, 1.0])
@pytest.mark.parametrize("entries", [300_000, 1 << 24])
def test_threads_change_no_bit(reg, entries):
    rng = np.random.default_rng(6)
    cost = Points(rng.normal(size=(1150, 2)), rng.normal(size=(1003, 2)), "sqeuclidean")
    with storing(entries):
        one, two = (sinkhorn(None, None, cost, reg, tol=1e-4, n_jobs=k) for k in (1, 2))
    assert one.cost == two.cost
    assert_array_equal(np.r_[one.potentials], np.r_[two.potentials])


@pytest.mark.parametrize("huge", [1e6, 1e15, 1e300])
@pytest.mark.parametrize("seed", range(5))
def test_huge_costs_act_as_forbidden_moves(huge, seed):
    a, b, costs = random_problem(seed, 30, 30)
    a, b = a**12 / (a**12).sum(), b**12 / (b**12).sum()
    masked = (emd(a, b, costs).plan == 0) & (np.random.default_rng(seed).random((30, 30)) < 0.8)
    expected = sinkhorn(a, b, np.where(masked, np.inf, costs), 0.1).objective
    assert sinkhorn(a, b, np.where(masked, huge, costs), 0.1).objective == approx(
        expected, rel=1e-4
    )


def test_problems_with_weights_across_thirty_orders_converge():
    for seed in range(1000):
        rng = np.random.default_rng(seed)
        n, m = rng.integers(2, 30, 2)
        a, b, costs = np.ones(n), 10 ** rng.uniform(-15, 15, m), rng.random((n, m))
        result = sinkhorn(a, b, costs, 10 ** rng.uniform(-4, 0), normalize=True)
        assert result.converged and result.n_iter < 5000


def test_a_light_bin_at_a_huge_cost_counts():
    result = sinkhorn([1], [1, 1e-22], [[1, 1e22]], 1e12)
    assert result.cost == approx(2, rel=1e-5)
