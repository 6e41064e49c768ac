import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastot
from fastot._kernels import embedded
from fastot._kernels.metrics.pairs import solve_pairs
from fastot.nopython import emd_cost, emd_plan, perplexity_row, sinkhorn_cost, sinkhorn_plan

A, B = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.3, 0.6])
L = np.abs(np.subtract.outer(np.arange(3.0), np.arange(3.0)))


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 2**32), st.integers(-290, 290))
def test_agrees_with_linprog_and_the_python_calls(n, m, seed, power):
    rng = np.random.default_rng(seed)
    a, b = (rng.random(k) * np.r_[1, rng.random(k - 1) < 0.7] for k in (n, m))
    b *= a.sum() / b.sum()
    unit = 10.0**power
    C, plan = rng.normal(size=(n, m)), np.full((n, m), 7.0)
    expected = fastot.reference.emd_linprog(a, b, C)
    assert emd_cost(a, b, C * unit) / unit == pytest.approx(expected, abs=1e-8)
    assert emd_plan(a, b, C * unit, plan) == emd_cost(a, b, C * unit)
    assert_allclose(
        np.r_[plan.sum(1), plan.sum(0), (plan * C).sum()], np.r_[a, b, expected], 0, 1e-8
    )
    entropic = fastot.sinkhorn(a, b, C, 0.3).cost
    assert sinkhorn_cost(a, b, C * unit, 0.3 * unit) / unit == pytest.approx(entropic, abs=1e-4)


@pytest.mark.parametrize(
    ("a", "b", "C"),
    [
        (A, 2 * B, L),
        (0 * A, 0 * B, L),
        (A, 0 * B, L),
        (A[:0], B[:0], L[:0, :0]),
        (np.array([1.5, -0.5, 0]), B, L),
        (A * np.nan, B, L),
        (A * np.inf, B * np.inf, L),
        (A, B, L[:2]),
        (A, B, np.where(L == 2, np.nan, L)),
        (A, B, np.where(L == 2, -np.inf, L)),
        (A, B, np.where(L > 0, np.inf, L)),
        (A * 1e300, B * 1e300, L * 1e300),
    ],
)
def test_a_failure_is_nan(a, b, C):
    plan = np.zeros((a.size, b.size))
    assert np.isnan([emd_cost(a, b, C), emd_plan(a, b, C, plan), sinkhorn_cost(a, b, C, 1.0)]).all()
    assert np.isnan(plan).all()


def test_bad_options_and_forbidden_moves():
    assert np.isnan([sinkhorn_cost(A, B, L, reg) for reg in (0.0, -1.0, np.nan, np.inf)]).all()
    assert np.isnan(emd_plan(A, B, L, np.zeros((3, 2))))
    third, C = np.full(3, 1 / 3), np.array([[4, 1, np.inf], [2, 6, 3], [np.inf, 2, 5]])
    assert emd_cost(third, third, C) == pytest.approx(8 / 3)
    assert sinkhorn_cost(third, third, C, 1.0) == pytest.approx(2.8074194451, abs=1e-5)
    with pytest.raises(numba.TypingError, match="1-D array of real numbers"):
        emd_cost(L, B, L)
    with pytest.raises(numba.TypingError, match="writable 2-D array of floats"):
        emd_plan(A, B, L, np.zeros((3, 3), int))


def test_no_layout_compiles_a_kernel_and_no_dtype_a_solver():
    fastot.emd(A, B, L), emd_cost(A, B, L)
    kernels = len(embedded.exact_cost.overloads)
    assert emd_cost(A[::-1], np.repeat(B, 2)[::-2], np.asfortranarray(L)) == pytest.approx(0.8)
    assert emd_cost(A, B, np.broadcast_to(np.arange(3.0), (3, 3))) == pytest.approx(1.5)
    assert len(embedded.exact_cost.overloads) == kernels
    assert emd_cost(np.array([5, 3, 2]), np.array([1, 3, 6]), L.astype("u1")) == pytest.approx(8)
    assert sum("Exact" in str(types) for types in solve_pairs.signatures) == 1


def test_a_cached_parallel_caller_works_in_a_later_process(tmp_path):
    script = """
        import numba, numpy as np
        from fastot.nopython import emd_cost, emd_plan, sinkhorn_cost

        @numba.njit(parallel=True, cache=True, fastmath=True)
        def solve(X, C, plans, out):
            for i in numba.prange(X.shape[1]):
                out[0, i] = emd_cost(X[:, 0], X[:, i], C)
                out[1, i] = emd_plan(X[:, 0], X[:, i], C, plans[i])
                out[2, i] = sinkhorn_cost(X[:, 0], X[:, i], C, 0.5)

        X, C = np.load("X.npy"), np.load("C.npy")
        out = np.zeros((3, X.shape[1]))
        solve(X, C, np.empty((X.shape[1], *C.shape)), out)
        np.save("out.npy", out)
        print(len(solve.stats.cache_hits))
    """
    rng = np.random.default_rng(0)
    X, C = rng.dirichlet(np.ones(20), 200).T, rng.random((20, 20))
    expected = [[emd_cost(X[:, 0], x, C)] * 2 + [sinkhorn_cost(X[:, 0], x, C, 0.5)] for x in X.T]
    X[3, -1], expected[-1] = np.nan, [np.nan] * 3
    np.save(tmp_path / "X.npy", X), np.save(tmp_path / "C.npy", C)
    (tmp_path / "user.py").write_text(textwrap.dedent(script))
    env = os.environ | {"PYTHONPATH": str(Path(fastot.__file__).parent.parent)}
    for hits in "01":
        command = [sys.executable, "-W", "error::numba.NumbaWarning", "user.py"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.stdout.strip() == hits, done.stderr
        assert_array_equal(np.load(tmp_path / "out.npy").T, expected)


@pytest.mark.parametrize("parallel", [False, True])
def test_a_cached_caller_of_a_cached_caller(tmp_path, parallel):
    """The outer function is compiled around an inner one that comes from the user's cache."""
    script = f"""
        import sys
        import numba, numpy as np
        from fastot.nopython import emd_cost

        @numba.njit(cache=True)
        def inner(a, C):
            return emd_cost(a, a[::-1], C)

        @numba.njit(cache=True, parallel={parallel})
        def outer(a, C):
            total = 0.0
            for _ in numba.prange(8):
                total += inner(a, C) / 8
            return total

        function = globals()[sys.argv[1]]
        print(function(np.array([0.75, 0.25]), 1 - np.eye(2)), len(function.stats.cache_hits))
    """
    (tmp_path / "user.py").write_text(textwrap.dedent(script))
    env = os.environ | {"PYTHONPATH": str(Path(fastot.__file__).parent.parent)}
    for name, hits in ("inner", 0), ("outer", 0), ("outer", 1):
        command = [sys.executable, "user.py", name]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.stdout.strip() == f"0.5 {hits}", done.stderr


@pytest.mark.slow
def test_as_a_pynndescent_metric():
    pynndescent = pytest.importorskip("pynndescent")
    X = np.random.default_rng(0).dirichlet(np.ones(9), 120).astype(np.float32)
    C = fastot.Grid((3, 3)).matrix()

    @numba.njit
    def metric(x, y):
        return emd_cost(x, y, C)

    index = pynndescent.NNDescent(X, metric, n_neighbors=10, tree_init=False, random_state=0)
    found, distances = index.neighbor_graph
    exact = fastot.pairwise(X, metric=fastot.EMD(C))
    assert_allclose(distances, np.take_along_axis(exact, found, 1), atol=1e-6)
    assert np.mean(distances <= np.sort(exact)[:, 9:10] + 1e-6) > 0.95


def test_plans_and_bandwidths_in_a_parallel_loop():
    @numba.njit(parallel=True)
    def rows(a, C, plans, probabilities):
        out = np.empty((len(C), 2))
        for k in numba.prange(len(C)):
            out[k, 0] = sinkhorn_plan(a, a, C[k], 0.05, plans[k])
            out[k, 1] = perplexity_row(C[k, :, 0], 3, probabilities[k])
        return out

    a, C = np.arange(9.0), np.random.default_rng(0).random((6, 9, 9))
    C[0, 1, 2], C[5, 1, :2] = np.inf, np.nan
    out = rows(a, C, plans := np.empty_like(C), probabilities := np.empty((6, 9), np.float32))
    batch, found = fastot.solve_batch(a, a, C[:5], 0.05), fastot.perplexity_search(C[:5, :, 0], 3)
    assert np.allclose(plans[:5], batch.plan, 0, 1e-5) and np.allclose(out[:5, 0], batch.cost)
    assert np.allclose(probabilities[:5], found.probabilities) and (out[:5, 1] == found.sigma).all()
    assert all(np.isnan(part[5]).all() for part in (out, plans, probabilities))
