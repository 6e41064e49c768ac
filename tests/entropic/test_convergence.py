"""Sinkhorn converges on ordinary input, and more work never makes its answer worse."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy.spatial.distance import cdist

import fastot
from bench.census import checks, grids
from bench.census.problems import FAMILIES, draw
from fastot import ConvergenceWarning, Points, Sinkhorn, compat, emd, sinkhorn
from fastot._solvers.table import choose
from tests.methods import storing
from tests.naive.transport import A, B, L, marginal_error, random_problem, sinkhorn_plan

quietly = pytest.mark.filterwarnings("ignore::fastot.ConvergenceWarning")


def normal(seed, n, d, shift=0.0):
    x, y = np.random.default_rng(seed).normal(size=(2, n, d))
    return Points(x, y + shift, "sqeuclidean")


def assert_solved(result, a=None, b=None, tol=1e-6):
    n, m = result.plan.shape
    a, b = np.full(n, 1 / n) if a is None else a, np.full(m, 1 / m) if b is None else b
    assert result.converged and result.n_iter < 1000
    assert marginal_error(result.plan, a, b) <= tol + 1e-13


@pytest.mark.parametrize("family", range(len(FAMILIES)), ids=list(FAMILIES))
def test_a_slice_of_the_census(family):
    verdicts = [checks.examine(family + k * len(FAMILIES), 150) for k in range(50)]
    assert [verdict.failure for verdict in verdicts if verdict.failure] == []
    assert sum(verdict.past_limit for verdict in verdicts) <= 2


@pytest.mark.parametrize(
    ("family", "count"), list(zip(grids.GRID_FAMILIES, (8, 30, 30), strict=True))
)
def test_a_slice_of_the_census_on_grids(family, count):
    verdicts = [grids.examine(family, seed, 400) for seed in range(count)]
    assert [verdict.failure for verdict in verdicts if verdict.failure or verdict.past_limit] == []


def test_the_census_solves_its_grids_axis_by_axis():
    for seed in range(20):
        p, grid = grids.draw_axis_by_axis(seed, 700)
        sizes, solver = map(np.count_nonzero, (p.a, p.b)), Sinkhorn(grid, p.reg)._solver
        assert choose(solver, grid._geometry, *sizes).name == "axis by axis"


@pytest.mark.parametrize("reg", [1e-4, 0.05, 0.5])
@pytest.mark.parametrize("seed", range(4))
def test_an_item_to_itself_takes_few_sweeps_at_any_reg(seed, reg):
    rng = np.random.default_rng(seed)
    x, a = rng.standard_t(3, (700, 2)), rng.dirichlet(np.full(700, [1e3, 0.05][seed % 2]))
    result = sinkhorn(a, a, Points(x, metric="sqeuclidean"), reg)
    assert_solved(result, a, a)
    assert result.n_iter <= 30


@pytest.mark.parametrize("reg", [0.003, 0.1])
@pytest.mark.parametrize("flaw", ["asymmetric", "negative", "forbidden"])
def test_a_problem_that_only_looks_mirrored(flaw, reg):
    rng, n = np.random.default_rng(0), 120
    costs = rng.random((n, n)) - (flaw == "negative")
    costs[rng.random((n, n)) < 0.5 * (flaw == "forbidden")] = np.inf
    rows = np.arange(n)
    costs[rows, rows // 2] = costs[rows // 2, rows] = 1.0
    costs[rows, rows], a = 0.0, rng.dirichlet(np.ones(n))
    assert_solved(sinkhorn(a, a, costs, reg), a, a)


def test_the_census_rejects_a_wrong_plan():
    problem = draw(0, 50)._replace(rho=None, tol=1e-9)
    problem = problem._replace(b=problem.b / problem.b.sum())
    for options, flaw in [({"tol": 1e-2}, "marginal error"), ({"reg": 2 * problem.reg}, "gap")]:
        options = {"reg": problem.reg, "tol": 1e-9} | options
        with pytest.raises(Exception, match=flaw):
            checks.certify(problem, sinkhorn(problem.a, problem.b, problem.costs, **options), "it")


@pytest.mark.parametrize(
    ("cost", "reg", "expected"),
    [
        (normal(0, 200, 2), 0.01, 0.11245922),
        (normal(1, 200, 2), 0.03, 0.16575742),
        (normal(0, 512, 64, 0.5), 1.0, 98.7072829),
    ],
)
def test_equal_samples(cost, reg, expected):
    assert_solved(sinkhorn(None, None, cost, reg))
    assert sinkhorn(None, None, cost, reg, tol=1e-10).cost == approx(expected, rel=5e-8)


@pytest.mark.parametrize("seed", range(16))
def test_blobs_to_crescents(seed):
    rng = np.random.default_rng(seed)
    turns, arc = rng.integers(8, size=256) * np.pi / 4, rng.random(256) * np.pi
    x = 5 * np.c_[np.cos(turns), np.sin(turns)] + 0.3 * rng.normal(size=(256, 2))
    y = (np.c_[np.cos(arc), np.sin(arc)] - [0.5, 0.25]) * rng.choice([-3, 3], (256, 1))
    costs = cdist(x, y + 0.2 * rng.normal(size=(256, 2)), "sqeuclidean")
    assert_solved(sinkhorn(None, None, costs, 1e-4 * np.median(costs)))


@pytest.mark.parametrize("huge", [1e6, 1e7])
@pytest.mark.parametrize("seed", range(12))
def test_mass_that_must_pay_a_huge_cost(seed, huge):
    rng = np.random.default_rng(seed)
    (a, b), costs = rng.dirichlet(np.ones(30), 2), rng.random((30, 30))
    costs[0, 1:] = huge
    result, exact = sinkhorn(a, b, costs, 0.05), emd(a, b, costs).cost
    assert_solved(result, a, b)
    assert exact - 1e-6 * huge < result.cost < exact + 1e-6 * huge + 0.1


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_unbalanced_outliers_on_both_sides(metric):
    cost = Points([0, 1, 11000], [0, 1, 10000], metric)
    result = sinkhorn(None, None, cost, 0.5, unbalanced=2, tol=1e-11)
    assert (result.cost, result.objective) == approx((0.0713357240, 1.8070227420), abs=1e-10)


@quietly
@pytest.mark.parametrize("seed", range(0, 60))
def test_a_larger_budget_is_never_clearly_worse(seed):
    p = draw(seed, 60)

    def solve(**options):
        return sinkhorn(p.a, p.b, p.costs, p.reg, unbalanced=p.rho, tol=p.tol, **options)

    limits = np.unique(np.linspace(1, solve().n_iter + 3, 30).astype(int))
    results = [solve(max_iter=limit) for limit in limits]
    assert all(result.n_iter <= limit for result, limit in zip(results, limits, strict=True))
    errors = np.maximum([result.marginal_error for result in results], p.tol)
    assert (errors <= 2 * np.minimum.accumulate(errors)).all()


@quietly
def test_errors_fall_with_the_budget_and_the_tolerance():
    def error(**options):
        plan = sinkhorn(None, None, normal(0, 200, 2), 0.01, **options).plan
        return marginal_error(plan, *np.full((2, 200), 1 / 200))

    by_budget = [error(max_iter=limit) for limit in (20, 60, 100, 140, 260, 300)]
    assert all(np.diff(by_budget) <= 1e-15) and by_budget[-1] <= 1e-6
    tolerances = np.array([1e-3, 1e-5, 1e-6, 1e-9, 1e-12])
    assert all([error(tol=tol) for tol in tolerances] <= tolerances)
    assert error(tol=1e-30) < 1e-12


def test_the_advice_fits_the_cause():
    a, b, costs = random_problem(3, 40, 40)
    routes = [
        lambda **options: sinkhorn(a, b, costs, 1e-3, **options),
        lambda **options: Sinkhorn(costs, 1e-3, **options)(a, b),
        lambda **options: Sinkhorn(costs, 1e-3, debias=True, **options)(a, b),
        lambda **options: fastot.solve_batch(a, b, [costs], 1e-3, **options),
    ]
    for route in routes:
        with pytest.warns(ConvergenceWarning, match="raise max_iter"):
            route(max_iter=9)
        with pytest.warns(ConvergenceWarning, match="cannot help.*raise tol"):
            route(tol=1e-30)
    with pytest.warns(ConvergenceWarning, match="cannot help.*raise stopThr"):
        compat.sinkhorn(a, b, costs + 1e6, 1e-3, stopThr=1e-12)


def test_a_hopeless_solve_stops_soon():
    a, b, costs = random_problem(0, 30, 30)
    costs[0], costs[0, a.argmin()] = 1e15, 0
    with pytest.warns(ConvergenceWarning, match="cannot help"):
        result = sinkhorn(np.r_[0.5, a[1:]], b, costs, 1e-3, normalize=True)
    assert result.n_iter < 2000 and not result.converged


@given(st.integers(0, 999), st.integers(1, 9), st.integers(20, 90), st.sampled_from([None, 0.3]))
def test_a_wide_problem_agrees_with_the_naive_loop(seed, n, m, rho):
    a, b, costs = random_problem(seed, n, m, empty=0.2)
    b *= 3 if rho else 1
    result = sinkhorn(a, b, costs, 0.1, unbalanced=rho, tol=1e-11)
    plan, (f, g) = sinkhorn_plan(a, b, costs, 0.1, rho or np.inf), result.potentials
    assert_allclose(result.plan, plan, atol=1e-10)
    assert_allclose(np.outer(a, b) * np.exp((f[:, None] + g - costs) / 0.1), plan, atol=1e-10)
    assert_allclose(result.map(b)[a > 0], (plan @ b)[a > 0] / plan.sum(1)[a > 0], rtol=1e-6)
    assert sinkhorn(a, b, costs, 0.1, unbalanced=rho, init=(f, g)).n_iter <= 2


@pytest.mark.parametrize("shape", [(10, 3000), (60, 20_000)])
@pytest.mark.parametrize("as_array", [False, True])
def test_a_transpose_takes_the_same_sweeps(shape, as_array):
    x, y = (np.random.default_rng(n).normal(size=(n, 2)) for n in shape)
    costs = Points(x, y, "sqeuclidean"), Points(y, x, "sqeuclidean")
    wide, tall = (sinkhorn(None, None, c.matrix() if as_array else c, 0.1) for c in costs)
    assert_solved(wide)
    assert wide.n_iter == tall.n_iter < 100 and wide.cost == tall.cost
    assert_allclose(wide.plan, tall.plan.T, rtol=1e-9, atol=1e-30)


def test_wide_pairs_share_a_lane_with_tall_ones():
    rng = np.random.default_rng(0)
    X, Y = ([rng.normal(size=(n, 2)) for n in sizes] for sizes in ([1, 3, 40], [2, 7, 90, 300]))
    metric = Sinkhorn("sqeuclidean", 0.01, unbalanced=5.0, debias=False)
    wanted = [[metric.transport(x, y).objective for y in Y] for x in X]
    assert_allclose(fastot.pairwise(X, Y, metric=metric), wanted, rtol=1e-6)


@pytest.mark.parametrize("entries", [0, 12_000, 1 << 24])
def test_newton_needs_no_stored_kernel_and_no_thread_changes_a_bit(entries):
    x, y = np.random.default_rng(2).normal(size=(2, 420, 2))
    x[:210, 0] += 100
    y[:211, 0] += 100  # So a little mass has to go far.
    cost = Points(x, y, "sqeuclidean")
    with storing(entries):
        results = [sinkhorn(None, None, cost, 0.01, n_jobs=k) for k in (1, 2)]
    assert_solved(results[0])
    assert len({(r.cost, np.r_[r.potentials].tobytes()) for r in results}) == 1


@pytest.mark.parametrize("reg", [1e9, 1e16, 1e30, 1e200])
@pytest.mark.parametrize("options", [{}, {"sweeps": 3}, {"unbalanced": 10.0}])
def test_a_reg_that_dwarfs_the_costs(reg, options):
    result = sinkhorn(A, B, L, reg, **options)
    assert (result.cost, result.objective) == approx((1.06, 1.06), rel=1e-7)
    assert Sinkhorn(L, reg, debias=True, **options)(A, B) == approx(0.32, rel=1e-7)
    if "unbalanced" not in options:
        assert_allclose(np.diff(result.potentials), np.diff([L @ B, A @ L]), atol=1e-7)


def test_refined_potentials_describe_the_plan_of_nearly_one_hot_weights():
    a, costs = 0.1 * np.array([1, 1e-7, 1e-9, 1e-10]), 1 - np.eye(4)
    result = sinkhorn(a, a, costs, 0.003, unbalanced=0.15, tol=1e-10)
    gibbs = np.outer(a, a) * np.exp((np.add.outer(*result.potentials) - costs) / 0.003)
    assert np.abs(gibbs - result.plan).sum() < 1e-10 * result.plan.sum()


@pytest.mark.parametrize("rho", [1e9, 1e16, 1e200])
def test_a_penalty_that_dwarfs_the_costs_is_a_constraint(rho):
    assert sinkhorn(A, B, L, 1.0, unbalanced=rho).objective == approx(0.9406090615, abs=1e-8)


@pytest.mark.parametrize("scale", [1e-200, 1e-16, 1e8, 1e16, 1e100])
def test_the_unbalanced_divergence_scales_with_a_power_of_the_masses(scale):
    def objective(a, b):
        return sinkhorn(a, b, L, 1.0, unbalanced=10, tol=1e-12).objective

    at_one = objective(A, 2 * B) - objective(A, A) / 2 - objective(2 * B, 2 * B) / 2 + 0.5
    found = Sinkhorn(L, 1.0, debias=True, unbalanced=10)(scale * A, 2 * scale * B)
    assert found / scale ** (22 / 21) == approx(at_one, rel=1e-9)


def test_fixed_sweeps_refuse_a_divergence_that_rounding_would_bury():
    with pytest.raises(ValueError, match="with sweeps=.* lost in the rounding"):
        Sinkhorn(L, 1.0, debias=True, unbalanced=10, sweeps=50)(1e16 * A, 1e16 * B)
