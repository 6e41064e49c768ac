"""The head start for smooth problems, through `sinkhorn`: what it solves, and what it hands on."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

from fastot import ConvergenceWarning, Grid, pairwise, sinkhorn
from fastot import Sinkhorn as Metric
from tests.naive.transport import marginal_error, random_problem, sinkhorn_plan


@given(st.integers(0, 999), st.integers(1, 70), st.integers(1, 70), st.floats(-1.3, 2))
def test_every_padding_agrees_with_the_naive_loop(seed, n, m, exponent):
    a, b, costs = random_problem(seed, n, m, empty=0.2)
    result = sinkhorn(a, b, costs, 10**exponent)
    assert_allclose(result.plan, sinkhorn_plan(a, b, costs, 10**exponent, np.inf), atol=2e-6)
    assert result.marginal_error == approx(marginal_error(result.plan, a, b), abs=1e-14)


def test_mixing_needs_a_fraction_of_the_plain_sweeps():
    a, b = np.random.default_rng(0).dirichlet(np.ones(100), 2)
    result = sinkhorn(a, b, Grid((10, 10)), 1.0)
    assert result.n_iter <= 16
    assert not sinkhorn(a, b, Grid((10, 10)), 1.0, sweeps=3 * result.n_iter).converged


@pytest.mark.parametrize("offset", [20, 45, 80, 1e6])
def test_a_column_beyond_float32_is_handed_on(offset):
    a, b, costs = random_problem(3, 40, 40)
    shifted = costs + offset * (np.arange(40) == 7)
    assert_allclose(sinkhorn(a, b, shifted, 1.0).plan, sinkhorn(a, b, costs, 1.0).plan, atol=1e-6)


def test_a_column_too_light_for_the_tolerance_is_served_too():
    a, b, costs = random_problem(4, 30, 30)
    b[5], costs[:, 5] = 1e-8, costs[:, 5] + 15
    b /= b.sum()
    assert sinkhorn(a, b, costs, 1.0).plan[:, 5].sum() == approx(b[5], rel=0.01)


@pytest.mark.parametrize("limit", [1, 2, 3, 5])
def test_its_sweeps_count_towards_max_iter(limit):
    with pytest.warns(ConvergenceWarning):
        assert sinkhorn(*random_problem(5, 30, 30), 0.03, max_iter=limit).n_iter == limit


def test_an_earlier_pair_leaves_no_trace():
    rng = np.random.default_rng(0)
    items = rng.random((12, 49)) * (rng.random((12, 49)) < np.linspace(0.2, 1, 12)[:, None])
    metric = Metric(Grid((7, 7)), 1.0)
    alone = [[metric(a, b) for b in items] for a in items]
    assert pairwise(items, metric=metric, n_jobs=1).tolist() == alone
