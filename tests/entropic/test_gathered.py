"""Pairs of sparse images on tables of offsets, against the log-domain twin."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastot import Grid, Points, Sinkhorn, paired, pairwise
from fastot._kernels.base import status
from fastot._kernels.entropic.shared.gathered import Gathered
from fastot._model.offsets import of_array
from fastot._solvers import shared
from tests.naive.transport import sinkhorn_objective, sinkhorn_plan

GRIDS = [
    Grid((13, 21)),
    Grid((21, 3), "cityblock"),
    Grid((5, 6, 7), spacing=(0.5, 1, 2)),
    Grid((12, 12), "sqeuclidean", 0.3),
    Grid((1, 40), spacing=0.2),
    Grid(90, spacing=0.1),
]


@pytest.fixture
def kept(monkeypatch):
    """For each pair that is gathered, whether it was solved that way."""
    outcomes, solve = [], shared.solve_pairs

    def spy(team, inner, solver, job):
        solve(team, inner, solver, job)
        if isinstance(solver, Gathered):
            outcomes.extend(job.accounts["status"] != status.DECLINED)

    monkeypatch.setattr(shared, "solve_pairs", spy)
    return outcomes


def strokes(seed, count, bins):
    """Runs of 1 to 19 filled bins, on under half of all. Some touch the first or the last."""
    rng, items = np.random.default_rng(seed), np.zeros((count, bins))
    for item in items:
        for start in rng.choice([0, bins - 1, *rng.integers(bins, size=4)], 1 + bins // 60):
            item[start : start + rng.integers(1, 20)] = 1
    items *= rng.uniform(0.1, 1, items.shape)
    return items / items.sum(axis=1, keepdims=True)


def twin(a, b, costs, reg):
    a, b, costs = a[a > 0], b[b > 0], costs[np.ix_(a > 0, b > 0)]
    plan = sinkhorn_plan(a, b, costs, reg, np.inf, 20_000, stop=1e-12)
    return np.vdot(plan, costs), sinkhorn_objective(plan, a, b, costs, reg, np.inf)


@pytest.mark.parametrize("grid", GRIDS, ids=repr)
def test_costs_and_divergences_match_the_twin(grid, kept):
    costs = grid.matrix()
    X = strokes(0, 7, len(costs))
    expected = np.array([[twin(a, b, costs, 1.5) for b in X] for a in X])
    values = pairwise(X, metric=Sinkhorn(grid, 1.5))
    assert_allclose(values, expected[..., 0], rtol=0, atol=1e-6 * costs.max())  # what tol promises
    assert np.mean(kept) > 0.8
    objectives, own = expected[..., 1], expected[..., 1].diagonal()
    divergences = pairwise(3 * X, metric=Sinkhorn(grid, 1.5, debias=True, normalize=False))
    expected = objectives - (own[:, None] + own) / 2
    assert_allclose(divergences / 3, expected, rtol=0, atol=1e-6 * costs.max())


def test_bits_depend_on_the_pair_alone(kept):
    X, metric = strokes(1, 9, 273), Sinkhorn(GRIDS[0], 1.0)
    whole = pairwise(X, metric=metric, n_jobs=1)
    assert any(kept)
    assert_array_equal(pairwise(X[::-1], X[:4], metric=metric, n_jobs=2), whole[::-1, :4])
    assert metric(X[5], X[2]) == whole[2, 5]
    assert_array_equal(pairwise(X, metric=Sinkhorn(GRIDS[0].matrix(), 1.0)), whole)


def test_pairs_that_float32_cannot_solve_are_handed_on(kept):
    X, Y = strokes(2, 8, 273).reshape(2, 4, -1)
    for item in *X, *Y:
        item[item.argmin()] = 1e-15
    costs = GRIDS[0].matrix()
    expected = [twin(a, b, costs, 1.0)[0] for a, b in zip(X, Y, strict=True)]
    assert_allclose(paired(X, Y, metric=Sinkhorn(GRIDS[0], 1.0)), expected, rtol=2e-5)
    assert kept == [False] * 4


def test_only_an_array_with_a_grids_very_costs_gets_offsets():
    for grid in GRIDS[0], GRIDS[1], Grid(30):
        costs = grid.matrix()
        table, place, _ = of_array(costs)
        assert_array_equal(table[table.size // 2 + place - place[:, None]], costs)
        costs[-2, 5] = np.nextafter(costs[-2, 5], 0)
        assert of_array(costs) is None
    assert of_array(Points(np.random.default_rng(0).random((20, 2))).matrix()) is None
    assert of_array(np.ones((3, 4))) is None
