"""Rounding makes no feasible problem infeasible, and no infeasible one feasible."""

import numpy as np
import pytest
from pytest import approx
from scipy.sparse import coo_array

import fastot
from fastot import InfeasibleError, Moves, emd
from tests.methods import forced
from tests.naive.transport import rational_emd

INF = np.inf
every_form = pytest.mark.parametrize("method", ["simplex", "on moves", "among filled bins"])


def posed(costs, method):
    ends = np.nonzero(costs < INF)
    return costs if method == "simplex" else Moves(coo_array((costs[ends], ends), costs.shape))


@every_form
def test_whole_counts_that_just_fit(method):
    a, b = [4, 4099, 2, 35], [35, 4, 4101]
    cost = posed(np.array([[1, 2, 1], [INF, INF, 2], [INF, INF, 1], [2, INF, INF]]), method)
    with forced(method):
        assert emd(a, b, cost).cost == approx(8278, rel=1e-13)
        assert emd(a, b, cost, mass=4140).cost == approx(8278, rel=1e-13)
        assert fastot.sinkhorn(a, b, cost, 0.1).cost == approx(8278, rel=1e-5)


@every_form
def test_tight_counts_against_exact_arithmetic(method):
    """Every third problem has one count in the wrong bin, which may leave it no plan."""
    refused = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        n, m = rng.integers(2, 7, 2)
        plan = np.floor(10 ** rng.uniform(0, 7, (n, m))) * (rng.random((n, m)) < 0.25)
        plan[0, 0] += 2
        is_allowed = (plan > 0) | (rng.random((n, m)) < 0.15)
        costs, a, b = (
            np.where(is_allowed, rng.integers(1, 4, (n, m)), INF),
            plan.sum(1),
            plan.sum(0),
        )
        b[[0, -1]] += np.array([-1, 1]) * (seed % 3 == 0)
        wanted = rational_emd(a, b, costs)
        for mass in None, a.sum():
            with forced(method):
                if wanted is not None:
                    assert emd(a, b, posed(costs, method), mass=mass).cost == approx(wanted, 1e-12)
                    continue
                with pytest.raises(InfeasibleError):
                    emd(a, b, posed(costs, method), mass=mass)
                refused += 1
    assert refused > 20


@every_form
def test_the_most_that_can_move_does(method):
    """A little weight is stranded on each side, so the reservoirs are differences of large sums."""
    for seed in range(100):
        rng = np.random.default_rng(seed)
        counts, spare = np.floor(10 ** rng.uniform(0, 7, 4)), rng.integers(1, 5, 2)
        costs = np.where(np.diag([1, 1, 1, 1, 0]), 1.0, INF)
        a, b = np.r_[counts, spare[0]], np.r_[counts, spare[1]]
        with forced(method):
            assert emd(a, b, posed(costs, method), mass=counts.sum()).cost == approx(counts.sum())
            with pytest.raises(InfeasibleError):
                emd(a, b, posed(costs, method), mass=counts.sum() + 0.5)


@every_form
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (20, 20)])
def test_no_mass_needs_no_move(method, shape):
    costs, (a, b) = np.full(shape, INF), map(np.ones, shape)
    with forced(method):
        results = [emd(a, b, posed(costs, method), mass=0)]
        assert fastot.EMD(posed(costs, method), mass=0)(a, b) == 0
    for result in *results, fastot.solve_batch(a, b, costs[None], mass=0)[0]:
        assert result.cost == result.gap == result.marginal_error == 0 and not result.plan.any()
        assert np.isfinite(np.concatenate(result.potentials)).all()
