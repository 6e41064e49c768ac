import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.spatial.distance import cdist

import fastot
from fastot import Points, gromov
from tests.gromov.test_gromov import KINDS, problem
from tests.naive import gromov as naive
from tests.naive.transport import partial_by_linprog


@given(
    st.integers(0, 2**32),
    st.sampled_from(KINDS),
    st.integers(1, 16),
    st.integers(1, 16),
    st.sampled_from([None, 0, 0.3]),
    st.sampled_from([0, 1e-3, 0.4, 1, 2]),
    st.sampled_from([0, 5]),
)
def test_the_result_is_feasible_and_stationary(seed, kind, n, m, alpha, mass, offset):
    a, b, A, B, M = problem(seed, kind, n, m, empty=0.2)
    a, b, A = 2 * a, 3 * b, A + offset
    terms = (A, B) if alpha is None else (A, B, M, alpha)
    options = {} if alpha is None else {"between": M, "alpha": alpha}
    result = pickle.loads(pickle.dumps(gromov(a, b, A, B, mass=mass, **options)))
    plan, slopes = result.plan, naive.gradient(result.plan, *terms)
    assert plan.min() >= 0 and plan.sum() == approx(mass) and result.marginal_error < 1e-11
    assert (plan.sum(axis=1) <= a + 1e-12).all() and (plan.sum(axis=0) <= b + 1e-12).all()
    assert result.cost == approx(naive.objective(plan, *terms), abs=1e-11)
    best = fastot.emd(a, b, slopes, mass=mass).cost
    assert (plan * slopes).sum() - best <= 1e-4 * mass * np.abs(slopes).max() + 1e-12
    f, g = result.potentials
    assert (f[:, None] + g <= slopes + 1e-9).all()


def test_all_of_the_mass_is_the_whole_problem():
    sides = np.ones(8), np.ones(8), *problem(0, "distances", 8, 8)[2:4]
    assert gromov(*sides, mass=8).cost == gromov(*sides).cost


@pytest.mark.parametrize("seed", range(10))
def test_the_shared_part_of_two_clouds_is_found(seed):
    x = np.random.default_rng(seed).random((150, 2)) * [2, 1]
    x = x[x[:, 0].argsort()]
    result = gromov(np.ones(100), np.ones(100), Points(x[:100]), Points(x[50:, ::-1] + 7), mass=50)
    assert result.cost < 1e-18
    assert np.allclose(result.plan[50:, :50], np.eye(50))


def test_a_start_is_never_made_worse():
    a, b, A, B, M = problem(0, "distances", 12, 15)
    start = fastot.emd(a, b, M, mass=0.5).sparse_plan
    assert gromov(a, b, A, B, mass=0.5, init=start).cost < naive.objective(start.toarray(), A, B)


def test_threads_change_no_bit():
    A, B = (cdist(x, x) for x in np.random.default_rng(0).random((2, 400, 2)))
    one, two = (gromov(None, None, A, B, mass=0.3, n_jobs=n_jobs).plan for n_jobs in (1, 2))
    assert np.array_equal(one, two)


@pytest.mark.parametrize("far", [30, 1000, 1e20])
def test_an_unmatched_outlier_sets_no_tolerance(far):
    rng = np.random.default_rng(0)
    x, y = rng.random((60, 2)), rng.random((50, 2))
    x[0] = far
    A, B = cdist(x, x, "sqeuclidean"), cdist(y, y, "sqeuclidean")
    result = gromov(np.ones(60), np.ones(50), A, B, mass=40)
    slopes = naive.termwise_gradient(result.plan, A, B)[1:]
    assert result.converged and not result.plan[0].any()
    assert far != 1000 or result.cost < 8.23
    assert partial_by_linprog(np.ones(59), np.ones(50), slopes, 40) == approx(2 * result.cost)
