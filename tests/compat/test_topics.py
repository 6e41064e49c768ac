"""The calls beyond `emd` and `sinkhorn`, each against POT's."""

import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

import fastot
from fastot import compat
from tests.compat.test_core import assert_same, problem
from tests.naive.transport import A, B, L, divergence, sinkhorn_objective

ot = pytest.importorskip("ot")
pytestmark = pytest.mark.filterwarnings("ignore:.*([Rr]eg_type|overwritten):UserWarning")

a, b, M = problem()
x, y = np.split(np.random.default_rng(0).normal(size=(12, 2)), [7])
TIGHT = {"stopThr": 1e-12, "numItermax": 100_000}


def both(call):
    return call(compat), call(ot)


@pytest.mark.parametrize("rho", [0.5, [2.0], (1, 50), (np.inf, 1)])
@pytest.mark.parametrize("reg_type", ["kl", "entropy"])
def test_unbalanced(rho, reg_type):
    options = {"reg_type": reg_type, "log": True} | TIGHT
    (plan, log), (expected, theirs) = both(
        lambda lib: lib.unbalanced.sinkhorn_unbalanced(a, 2 * b, M, 0.2, rho, **options)
    )
    assert_same(plan, expected)
    assert log.keys() == theirs.keys()
    for key in ("logu", "logv", "cost"):
        assert_allclose(log[key], theirs[key], atol=1e-7)
    assert_same(*both(lambda lib: lib.sinkhorn_unbalanced2(a, 2 * b, M, 0.2, rho, **options)[0]))
    assert_same(
        compat.unbalanced.sinkhorn_knopp_unbalanced(a, 2 * b, M, 0.2, rho, **options)[0], plan
    )
    total = sinkhorn_objective(plan, a, 2 * b, M, 0.2, rho)
    if reg_type == "entropy":
        total += 0.2 * (divergence(plan, np.ones(M.shape)) - divergence(plan, np.outer(a, 2 * b)))
        total -= 0.2 * M.size
    assert log["total_cost"] == approx(total)
    start = log["logu"], log["logv"]
    again = compat.sinkhorn_unbalanced(a, 2 * b, M, 0.2, rho, "sinkhorn", reg_type, None, start, 4)
    assert_allclose(again, plan, atol=1e-6)


def test_unbalanced_columns():
    columns = problem(k=3)[1] * [1, 2, 3]
    assert_same(*both(lambda lib: lib.sinkhorn_unbalanced2(a, columns, M, 0.2, 1, **TIGHT)))


@pytest.mark.parametrize("m", [None, 0.3, 0.5])
def test_partial(m):
    assert_same(*both(lambda lib: lib.partial.partial_wasserstein(a, b / 1.9, M, m)))
    (cost, log), (expected, theirs) = both(
        lambda lib: lib.partial.partial_wasserstein2(a, b / 1.9, M, m, log=True)
    )
    assert cost == approx(expected) == log["partial_w_dist"]
    assert_same(log["T"], theirs["T"])


@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 2**32), st.floats(1, 5))
def test_lines(n, m, seed, p):
    a, b, M = problem(n, m, seed=seed)
    u, v, a, b = M[:, 0], M[0] + 0.1, 3 * a, 3 * b
    expected = fastot.emd(a, b, np.abs(u[:, None] - v) ** p).cost
    assert compat.wasserstein_1d(u, v, a, b, p) == approx(expected)
    assert_same(*both(lambda lib: lib.wasserstein_1d(u, v, a, b, p)))
    assert_same(*both(lambda lib: lib.emd_1d(u, v, a, b, "minkowski", p)))
    assert_same(*both(lambda lib: float(lib.emd2_1d(u, v, a, b, "minkowski", p))))


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cityblock"])
def test_a_lines_log_and_sparse_plan(metric):
    (plan, log), (expected, theirs) = both(
        lambda lib: lib.emd_1d(x[:, :1], y[:, 0], a, b, metric, dense=False, log=True)
    )
    assert_same(plan.toarray(), expected.toarray())
    assert log.keys() == theirs.keys()
    assert all(np.allclose(log[key], theirs[key]) for key in log)
    assert_same(*both(lambda lib: lib.emd2_1d(x[:, 0], y[:, 0], metric=metric, log=True)[1]))


def test_many_lines():
    own = np.random.default_rng(1).dirichlet(np.ones(7), 2).T
    for weights in (None, a, own):
        assert_same(*both(lambda lib, w=weights: lib.wasserstein_1d(x, y, w, b, p=2)))


@pytest.mark.parametrize("p", [1, 2, 2.5])
def test_sliced(p):
    assert_same(
        *both(lambda lib: lib.sliced_wasserstein_distance(x, y, a, b, 9, p, seed=3, log=True))
    )
    assert_same(*both(lambda lib: lib.sliced.sliced_wasserstein_distance(x, y, projections=y.T)))


@pytest.mark.parametrize("metric", ["sqeuclidean", "chebyshev"])
def test_the_divergence(metric):
    (value, log), (expected, theirs) = both(
        lambda lib: lib.bregman.empirical_sinkhorn_divergence(x, y, 2.0, a, b, metric, log=True)
    )
    assert value == approx(expected) and log.keys() == theirs.keys()
    assert compat.bregman.empirical_sinkhorn_divergence(x, y, 2.0, a, b, metric) == value


def test_barycenters():
    rng = np.random.default_rng(0)
    columns, costs, weights = rng.dirichlet(np.ones(12), 3).T, rng.random((12, 12)), A
    assert_same(*both(lambda lib: lib.barycenter(2 * columns, costs, 0.2, **TIGHT)))
    arguments = columns, costs, 0.2, weights, "sinkhorn_log"  # POT's default is biased by weights.
    assert_same(*both(lambda lib: lib.barycenter(*arguments, **TIGHT)))
    images = columns.T.reshape(3, 3, 4)
    assert_same(*both(lambda lib: lib.bregman.convolutional_barycenter2d(images, 0.1, **TIGHT)))
    with pytest.warns(fastot.ConvergenceWarning):
        _, log = compat.barycenter(columns, costs, 0.01, numItermax=2, log=True)
    assert log["niter"] <= 2 and log["err"][-1] > 1e-4


@pytest.mark.parametrize("held", [None, A])
def test_a_free_support_barycenter(held):
    arguments = [x, y], [a, b], x[:3], held, np.array([0.3, 0.7])
    assert_same(*both(lambda lib: lib.lp.free_support_barycenter(*arguments, log=True)))


@pytest.mark.parametrize(
    "options",
    [{}, {"reg": 2.0}, {"reg": 2.0, "reg_type": "entropy"}, {"reg": 2.0, "unbalanced": 3.0}],
)
def test_solve(options):
    for call in (
        lambda lib: lib.solve(M, 2 * a, 2 * b, **options),
        lambda lib: lib.solve_sample(x, y, **options),
        lambda lib: lib.solve_sample(x, y, a, b, "euclidean", debias=True, **options),
    ):
        ours, theirs = both(call)
        ours = pickle.loads(pickle.dumps(ours))
        for name in ["value_linear", "plan", "marginal_a", "marginal_b"]:
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-7)
        assert_allclose(ours.sparse_plan.toarray(), theirs.plan, atol=1e-7)
        sums = (result.potential_a[:, None] + result.potential_b for result in (ours, theirs))
        assert_allclose(*(np.where(theirs.plan > 0, one, 0) for one in sums), atol=1e-6)
        assert "unbalanced" in options or ours.value == approx(theirs.value)


def test_an_unbalanced_value_is_the_minimum():
    assert compat.solve(L, A, 2 * B, 1, unbalanced=(1, 50)).value == approx(2.0711823184)


def test_input_that_pot_takes():
    columns = (np.c_[B, A] * (1 + 6e-6)).astype("f4")
    assert compat.emd2(A.astype("f4"), columns, L) == approx([0.8, 0], abs=1e-6)
    assert compat.emd2(A, columns[:, 0], L) == approx(0.8, abs=1e-6)
    assert_allclose(compat.sinkhorn2(A, np.tile(columns, 9), L, 1)[0], 0.8556585, 1e-5)
    assert_same(compat.dist(x, backend="numpy"), compat.dist(x))
    assert compat.sinkhorn2(A[:, None], np.c_[B, B], L, 1) == approx([0.8556585] * 2)
    assert compat.emd2(A, B, L, potentials_init=(A, B)) == approx(0.8)
    with warnings.catch_warnings(action="error"):
        assert compat.sinkhorn2(A, B, L, 1, numItermax=1e4) == approx(0.8556585)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: compat.emd2(A, (1.01 * B).astype("f4"), L), ValueError, "its sum"),
        (lambda: compat.solve(L, c=L), NotImplementedError, "honour c"),
        (lambda: compat.solve(L, unbalanced=1.0), NotImplementedError, "reg > 0"),
        (lambda: compat.solve(L, reg=1, reg_type="L2"), NotImplementedError, "entropy"),
        (lambda: compat.solve_sample(x, y, method="gaussian"), NotImplementedError, "method"),
        (lambda: compat.partial.partial_wasserstein(A, B, L, 2), ValueError, "more than"),
        (lambda: compat.wasserstein_1d(A, B, p=0.5), ValueError, "at least 1"),
        (lambda: compat.wasserstein_1d(A, B, A, 2 * B), ValueError, "v_weights"),
        (lambda: compat.wasserstein_1d(x, y, np.c_[a, 2 * a], b), ValueError, "must be equal"),
        (lambda: compat.wasserstein_1d(A, B, -A, -B), ValueError, "not negative"),
        (lambda: compat.wasserstein_1d(A * np.nan, B), ValueError, "nan"),
        (lambda: compat.wasserstein_1d(A * 1e200, B, p=2), ValueError, "overflow"),
        (lambda: compat.emd_1d(x, y), ValueError, "x_a must have shape"),
        (lambda: compat.barycenter(np.c_[A, 2 * B], L, 1), ValueError, "must be equal"),
        (lambda: compat.lp.free_support_barycenter([x], [a], x[:2], [1, 0]), ValueError, "weight"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_the_unbalanced_entropy_has_no_constant():
    line = np.abs(np.arange(3.0)[:, None] - np.arange(3))
    options = {"reg": 0.5, "unbalanced": 2, "reg_type": "entropy"}
    found = compat.solve(line, [0.5, 0.3, 0.2], [0.2, 0.6, 1.2], **options)
    assert found.value == approx(-0.5687417, abs=1e-6)
