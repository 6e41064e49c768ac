"""Many pairs swept on one kernel, against the log-domain twin and the solver of single pairs."""

import contextlib
import functools
import pickle
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import fastot
from fastot import Grid, Points, compat, paired, pairwise, sinkhorn
from fastot._kernels.base import status
from fastot._solvers import shared
from tests.methods import forced
from tests.naive.transport import sinkhorn_objective, sinkhorn_plan

GRID = Grid((6, 7))
COSTS = {  # and their scales
    "grid": lambda rng: (GRID, 4.0),
    "points": lambda rng: (Points(rng.normal(size=(35, 30)), rng.normal(size=(49, 30))), 4.0),
    "asymmetric": lambda rng: (rng.random((37, 37)), 1.0),
    "wide": lambda rng: (rng.random((3, 401)), 1.0),
    "tall": lambda rng: (rng.random((130, 9)), 1.0),
    "negative": lambda rng: (rng.random((33, 47)) - 3, 1.0),
    "offset": lambda rng: (rng.random((33, 47)) + 20, 1.0),
    "forbidden": lambda rng: (np.where(rng.random((40, 41)) < 0.1, np.inf, rng.random(41)), 1.0),
    "huge": lambda rng: (rng.random((33, 33)) * 1e250, 1e250),
    "tiny": lambda rng: (rng.random((33, 33)) * 1e-250, 1e-250),
}
MODES = [{}, {"sweeps": 7}, {"unbalanced": 3.0}, {"unbalanced": 3.0, "sweeps": 7}]
Sinkhorn = functools.partial(fastot.Sinkhorn, debias=False)


@pytest.fixture
def kept(monkeypatch):
    """For each pair that is given to the matrix form, whether it was solved there."""
    outcomes, solve = [], shared.solve_groups

    def spy(team, solver, tables, job):
        solve(team, solver, tables, job)
        outcomes.extend(job.accounts["status"] != status.DECLINED)

    monkeypatch.setattr(shared, "solve_groups", spy)
    return outcomes


def histograms(rng, count, bins):
    """Of mass 1, with some empty bins and some of hardly any mass."""
    items = rng.random((count, bins)) + 0.01
    for item in items:
        some = rng.permutation(bins)[: bins // 4]
        item[some] = np.resize([0, 1e-300, 0, 1e-35, 1e-12], some.size)
    return items / items.sum(axis=1, keepdims=True)


def mixed(count):
    """Items on GRID. At reg=0.1, some pairs are easy, some hard, and some too sparse to try."""
    rng = np.random.default_rng(0)
    items = 1 + 0.01 * rng.random((count, 42))
    items[::3] = histograms(rng, len(items[::3]), 42) ** 4
    items[1, 3:] = 0
    return items / items.sum(axis=1, keepdims=True)


def twin(a, b, costs, reg, unbalanced=np.inf, sweeps=20_000):
    """The cost and the objective."""
    plan = sinkhorn_plan(a, b, costs, reg, unbalanced, sweeps, stop=1e-13)
    with np.errstate(all="ignore"):  # The twin cannot divide by a product that underflows.
        plan = np.where(np.outer(a, b) > 0, plan, 0.0)
    objective = sinkhorn_objective(plan, a, b, costs, reg, unbalanced)
    return plan[plan > 0] @ costs[plan > 0], objective


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("kind", COSTS)
def test_values_match_the_twin_and_single_solves(kind, mode, kept):
    rng = np.random.default_rng(1)
    cost, scale = COSTS[kind](rng)
    costs, is_soft = cost if isinstance(cost, np.ndarray) else cost.matrix(), "unbalanced" in mode
    totals = np.array([[1.0], [0.01], [30.0]])
    X, Y = (histograms(rng, 3, bins) * totals for bins in costs.shape)
    Y = Y[[1, 0, 2]] if is_soft else Y
    options = mode | {"tol": 1e-11} | ({"unbalanced": 3 * scale} if is_soft else {})
    values = paired(X, Y, metric=Sinkhorn(cost, 0.2 * scale, normalize=False, **options))
    assert kept == [True] * 3
    for a, b, value in zip(X, Y, values, strict=True):
        alone = sinkhorn(a, b, cost, 0.2 * scale, **options)
        assert value == approx(alone.objective if is_soft else alone.cost, rel=1e-9, abs=0)
        assert value / scale == approx(twin(a, b, costs / scale, 0.2, **mode)[is_soft], rel=1e-9)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_debiased_values(mode, kept):
    X, costs = histograms(np.random.default_rng(2), 3, 42), GRID.matrix()
    X *= [[1.0], [2.0], [0.3]] if "unbalanced" in mode else 1.0
    values = pairwise(X, metric=Sinkhorn(GRID, 1.0, debias=True, tol=1e-11, **mode))
    assert kept and all(kept)
    objectives = np.array([[twin(a, b, costs, 1.0, **mode)[1] for b in X] for a in X])
    own, mass = objectives.diagonal(), X.sum(axis=1)
    expected = objectives - (own[:, None] + own) / 2 + (mass[:, None] - mass) ** 2 / 2
    assert_allclose(values, expected, atol=1e-9)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_sharp_pairs_are_handed_on(mode, kept):
    X, Y = np.random.default_rng(3).random((2, 4, 42))
    X[:, 28:] = Y[:, :14] = 0
    options = mode | {"tol": 1e-10, "normalize": True}
    with forced("matrix form"):
        values = paired(X, Y, metric=Sinkhorn(GRID, 0.004, **options))
    assert kept == [False] * 4
    alone = [sinkhorn(a, b, GRID, 0.004, **options) for a, b in zip(X, Y, strict=True)]
    field = "objective" if "unbalanced" in mode else "cost"
    assert_allclose(values, [getattr(result, field) for result in alone], rtol=1e-8)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_bits_depend_on_no_company(mode, kept):
    X, metric = mixed(15), Sinkhorn(GRID, 0.1, **mode)
    full = pairwise(X, metric=metric, n_jobs=1)
    assert sum(kept) > 48 and (mode or not all(kept))
    i, j = np.divmod(np.random.default_rng(4).permutation(225), 15)
    for count, n_jobs in (225, 1), (225, 3), (49, 2), (7, 1), (5, 8):
        rows, columns = i[:count], j[:count]
        values = paired(X[rows], X[columns], metric=metric, n_jobs=n_jobs)
        assert_array_equal(values, full[rows, columns])
    assert_array_equal([metric(X[2], b) for b in X], full[2])


def test_gram_neighbours_and_compat_share_the_kernel(kept):
    X, metric = histograms(np.random.default_rng(5), 17, 42), Sinkhorn(GRID, 1.0)
    full = pairwise(X[:2], X, metric=metric)
    kept.clear()
    assert_allclose(fastot.gram(X[:2], X, metric=metric, gamma=2.0), np.exp(-2 * full), rtol=1e-15)
    assert kept == [True] * 34
    kept.clear()
    near = fastot.NeighborIndex(X, metric=metric).query(X[:2], 3)
    assert kept and all(kept)
    assert_array_equal(near.distances, np.sort(full)[:, :3])
    kept.clear()
    values = compat.sinkhorn2(X[0], X.T, GRID.matrix(), 1.0)
    assert kept == [True] * 17
    assert_allclose(values, [twin(X[0], b, GRID.matrix(), 1.0)[0] for b in X], rtol=1e-8)


def test_each_pair_that_falls_short_counts_once(kept):
    X, metric = histograms(np.random.default_rng(6), 5, 42), Sinkhorn(GRID, 0.3, max_iter=3)
    with pytest.warns(fastot.ConvergenceWarning, match=r"^6 pair\(s\)") as caught:
        pairwise(X[:2], X[2:], metric=metric)
    assert len(caught) == 1 and kept == [False] * 6


@pytest.mark.parametrize("options", [{}, {"sweeps": 3}, {"debias": True}], ids=str)
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_progress_counts_each_pair_once(options, n_jobs, kept, monkeypatch):
    X, steps = mixed(12), []
    module = import_module("fastot._matrix.pairwise")
    monkeypatch.setattr(module, "bar", lambda *_: contextlib.nullcontext(steps.append))
    pairwise(X[:5], X, metric=Sinkhorn(GRID, 0.1, **options), n_jobs=n_jobs)
    assert sum(steps) == 60 and any(kept) and ("sweeps" in options or not all(kept))


@pytest.mark.parametrize("bins", [40, 520])  # A single solve would borrow the larger array.
def test_a_refilled_array_leaves_no_stale_tables(bins, kept):
    rng = np.random.default_rng(7)
    X, costs = histograms(rng, 16, bins), rng.random((bins, bins))
    metric = Sinkhorn(costs, 0.3)
    before = metric(X[0], X[1])
    for _ in range(2):
        costs[:] = rng.random(costs.shape) * rng.uniform(1, 2)
        expected = sinkhorn(X[0], X[1], costs.copy(), 0.3, tol=1e-10).cost
        assert compat.sinkhorn2(X[0], X.T, costs, 0.3)[1] == approx(expected, rel=1e-8)
        assert Sinkhorn(costs, 0.3, tol=1e-10)(X[0], X[1]) == approx(expected, rel=1e-8)
        assert metric(X[0], X[1]) == before
    assert kept and all(kept)


def test_metrics_on_one_grid_keep_their_tables_apart(kept):
    (a, b), grid = histograms(np.random.default_rng(8), 2, 42), Grid((6, 7))
    for reg, sweeps in (1.0, 4), (1.0, None), (2.0, None), (2.0, 4), (1.0, None):
        fresh = Sinkhorn(Grid((6, 7)), reg, sweeps=sweeps)
        assert Sinkhorn(grid, reg, sweeps=sweeps)(a, b) == fresh(a, b)
    assert kept == [True] * 10


@pytest.mark.parametrize("kind", ["grid", "points", "asymmetric"])
def test_a_used_metric_pickles_without_its_tables(kind, kept):
    rng = np.random.default_rng(9)
    metric = Sinkhorn(*COSTS[kind](rng))
    size, value = len(pickle.dumps(metric)), metric(None, None)
    assert len(pickle.dumps(metric)) == size
    assert pickle.loads(pickle.dumps(metric))(None, None) == value
    assert kept == [True] * 2


@pytest.mark.parametrize("rho", [1e9, 1e13])
def test_a_large_penalty_does_not_magnify_rounding(rho):
    a, b = histograms(np.random.default_rng(4), 2, 42)
    balanced = sinkhorn(a, b, GRID, 2.0, tol=1e-12).objective
    options = {"unbalanced": rho, "sweeps": 300}
    assert sinkhorn(a, b, GRID, 2.0, **options).objective == approx(balanced, rel=1e-8)
    assert Sinkhorn(GRID, 2.0, **options)(a, b) == approx(balanced, rel=1e-8)
