import inspect
import warnings
from operator import attrgetter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastot
from fastot import compat
from fastot.compat._entropic import _METHODS

ot = pytest.importorskip("ot")

A, B = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.3, 0.6])
L = np.abs(np.subtract.outer(np.arange(3.0), np.arange(3.0)))


def problem(n=7, m=5, k=None, seed=0):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.ones(n)), rng.dirichlet(np.ones(m), k).T, rng.random((n, m))


def assert_same(ours, theirs):
    """The same containers, with the same numbers in them."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = [ours[key] for key in theirs], list(theirs.values())
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif theirs is not None:
        assert np.shape(ours) == np.shape(theirs)
        assert_allclose(ours, theirs, rtol=0, atol=1e-8)


PATHS = [
    path
    for name in compat.__all__
    for path in [f"{name}.{own}" for own in getattr(getattr(compat, name), "__all__", ())] or [name]
]


@pytest.mark.parametrize("path", PATHS)
def test_signatures_are_pots(path):
    parameters = inspect.signature(attrgetter(path)(ot)).parameters.values()
    theirs = [(p.name, p.default) for p in parameters if p.kind != p.VAR_KEYWORD]
    if path.split(".")[-1] == "sinkhorn2":
        theirs = [(name, True if name == "warn" else default) for name, default in theirs]
    ours = [
        (p.name, p.default) for p in inspect.signature(attrgetter(path)(compat)).parameters.values()
    ]
    assert ours[: len(theirs)] == theirs
    assert len(ours) == len(theirs) or len(parameters) > len(theirs)  # POT's **kwargs


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 2**32))
def test_random_problems_agree(n, m, seed):
    a, b, M = problem(n, m, seed=seed)
    assert_same(compat.emd(a, b, M, log=True), ot.emd(a, b, M, log=True))
    assert_same(compat.sinkhorn(a, b, M, 0.3), ot.sinkhorn(a, b, M, 0.3))


@pytest.mark.parametrize(("n", "m"), [(3, 40), (40, 3), (300, 250)])
def test_plans_with_empty_bins_are_writable_at_any_size(n, m):
    a, b, M = problem(n, m)
    a[0] = b[-1] = 0
    a, b = 3 * a / a.sum(), 3 * b / b.sum()
    plan = compat.emd(a, b, M)
    assert plan.flags.writeable
    assert_same(plan, ot.emd(a, b, M))
    assert np.array_equal(plan, fastot.emd(a, b, M).sparse_plan.toarray())


@pytest.mark.parametrize("k", [None, 1, 3, 20])
@pytest.mark.parametrize("options", [{}, {"log": True}, {"return_matrix": True}])
def test_emd2(k, options):
    arguments = problem(k=k)
    assert_same(compat.emd2(*arguments, **options), ot.emd2(*arguments, **options))


@pytest.mark.parametrize("k", [None, 1, 3, 20])
@pytest.mark.parametrize("name", ["sinkhorn", "sinkhorn2"])
def test_sinkhorn_and_its_scalings(k, name):
    a, b, M = problem(k=k)
    a, b = 3 * a, 3 * b
    expected, their_log = getattr(ot, name)(a, b, M, 0.2, log=True)
    value, log = getattr(compat, name)(a, b, M, 0.2, log=True)
    assert_same(value, expected)
    assert_same(getattr(compat, name)(a, b, M, 0.2), expected)
    assert log.keys() >= their_log.keys()
    assert_allclose(log["u"][:, None] * log["v"], their_log["u"][:, None] * their_log["v"], 1e-6)


@pytest.mark.parametrize("method", _METHODS)
def test_methods_and_warm_starts(method):
    a, b, M = problem()
    with warnings.catch_warnings(action="ignore"):
        expected, their_log = ot.sinkhorn(a, b, M, 0.1, method, log=True)
    plan, log = compat.sinkhorn(a, b, M, 0.1, method, log=True)
    assert_allclose(plan, expected, atol=1e-4)  # POT's epsilon scaling stops at about 1e-5.
    assert log.keys() >= their_log.keys()
    start = log["warmstart"] if "warmstart" in their_log else (log["log_u"], log["log_v"])
    again, warm_log = compat.sinkhorn(a, b, M, 0.1, method, log=True, warmstart=start)
    assert_same(again, plan)
    assert warm_log["niter"] <= 3 < log["niter"]


def test_uniform_weights_rescaling_and_writable_results():
    a, b, M = problem()
    assert_same(compat.emd([], [], M), ot.emd([], [], M))
    assert_same(compat.sinkhorn2([], b, M, 1), ot.sinkhorn2([], b, M, 1))
    loose = {"check_marginals": False}
    assert_same(compat.emd(a, 5 * b, M, **loose), ot.emd(a, 5 * b, M, **loose))
    assert compat.emd(a, b, M).flags.writeable and compat.sinkhorn(a, b, M, 1).flags.writeable
    assert_same(compat.unif(3), ot.unif(3))
    assert compat.unif(3, a.astype("f4")).dtype == np.float32


@pytest.mark.parametrize(
    "options",
    [{"metric": name} for name in ("sqeuclidean", "euclidean", "cityblock", "cosine", "chebyshev")]
    + [{"metric": "minkowski", "p": 3, "w": np.arange(1.0, 4)}, {"metric": "correlation"}],
)
def test_dist(options):
    x, y = np.split(np.random.default_rng(0).normal(size=(11, 3)), [6])
    assert_same(compat.dist(x, y, **options), ot.dist(x, y, **options))
    assert_same(compat.dist(x, **options), ot.dist(x, **options))


def test_right_where_pot_is_wrong():
    assert compat.sinkhorn2(A, B, L, 0.001) == pytest.approx(0.8)
    assert compat.sinkhorn2(A, B, L + 800, 1) == pytest.approx(800.8556585)
    assert compat.sinkhorn2([0.6, 0, 0.4], [0, 0.7, 0.3], L, 0.5) == pytest.approx(0.7472126750)
    assert compat.sinkhorn2(A * 1e-12, B * 1e-12, L, 1) * 1e12 == pytest.approx(0.8556584748)
    assert compat.sinkhorn2(A * 1e9, B * 1e9, L, 1) == pytest.approx(0.8556584748e9)
    assert compat.emd2(A, B, L - 10) == pytest.approx(-9.2)
    assert compat.emd2(A, B, L, numItermax=1) == pytest.approx(0.8)
    assert compat.emd2([5, 3, 2], [1, 3, 6], L) == pytest.approx(8)
    assert compat.dist([[1e8]], [[1e8 + 1]], "euclidean") == 1
    assert compat.dist([[0, 0]], [[1, 1]], w=[2, 3]) == 5


def test_long_histograms_converge_at_the_defaults():
    a, b = np.random.default_rng(0).dirichlet(np.full(1000, 0.5), 2)
    M = fastot.Grid(1000).matrix()
    assert 0 <= compat.sinkhorn2(a, b, M, 0.1) - compat.emd2(a, b, M) + 1e-6 < 0.1


@pytest.mark.parametrize("k", [None, 3, 20])
def test_a_short_run_warns_once(k):
    arguments = *problem(k=k), 0.01
    with pytest.warns(fastot.ConvergenceWarning) as caught:
        compat.sinkhorn2(*arguments, numItermax=2)
    assert len(caught) == 1 and caught[0].filename == __file__
    compat.sinkhorn2(*arguments, numItermax=2, warn=False)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: compat.emd(A, 2 * B, L), ValueError, "dividing it by its sum"),
        (lambda: compat.emd2(A, 2 * B, L * np.nan), ValueError, "dividing it by its sum"),
        (lambda: compat.sinkhorn([], 2 * B, L, 1), ValueError, "dividing it by its sum"),
        (lambda: compat.emd2(A, B, L * np.nan), ValueError, r"\[0, 0\] is nan"),
        (lambda: compat.sinkhorn2(A, np.c_[B, 2 * B], L, 1), ValueError, r"b\[:, 1\]"),
        (lambda: compat.sinkhorn2(A * np.nan, B, L, 1), ValueError, r"a\[0\] is nan"),
        (lambda: compat.emd2(A, 0 * B, L, check_marginals=False), ValueError, "all zeros"),
        (lambda: compat.emd(A[:2], B, L), ValueError, "a has shape"),
        (lambda: compat.emd(A, B, L + np.inf), fastot.InfeasibleError, "forbidden"),
        (lambda: compat.sinkhorn(A, B, L, 1, method="screenkhorn"), ValueError, "method"),
        (lambda: compat.sinkhorn(A, B, L, 1, reg_m=1), TypeError, "reg_m"),
        (lambda: compat.sinkhorn(A, B, L, 1, warmstart=(A, B[:2])), ValueError, "warmstart"),
        (lambda: compat.factored_optimal_transport, AttributeError, "covers"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("seed", range(20))
def test_small_plain_calls_give_the_bits_of_those_with_a_log(seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.random(n) * np.r_[0, 1, rng.random(n - 2) < 0.8] for n in rng.integers(3, 40, 2))
    b, M = b * (a.sum() / b.sum()), rng.normal(size=(a.size, b.size))
    plan, log = compat.emd(a, b, M, log=True)
    assert np.array_equal(compat.emd(a, b, M), plan) and compat.emd2(a, b, M) == log["cost"]
    M[0, 0] = np.nan  # between two empty bins
    for call in compat.emd, compat.emd2:
        with pytest.raises(ValueError, match="nan"):
            call(a, b, M)
