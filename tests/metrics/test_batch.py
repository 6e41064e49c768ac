import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastot
from fastot import solve_batch
from fastot.reference import emd_linprog
from tests.interrupt import assert_interruptible
from tests.naive import transport as naive
from tests.naive.transport import A, B, L

FIELDS = "cost", "objective", "converged", "n_iter", "marginal_error"
OPTIONS = [
    {},
    {"reg": 0.05},
    {"reg": 0.2, "unbalanced": 0.7},
    {"reg": 0.2, "sweeps": 3},
]


def problems(count, n, m, empty=0.0, seed=0):
    stack = [naive.random_problem(seed + k, n, m, empty=empty) for k in range(count)]
    return [np.array(part) for part in zip(*stack, strict=True)]


def alone(a, b, cost, **options):
    return (fastot.sinkhorn if "reg" in options else fastot.emd)(a, b, cost, **options)


@pytest.mark.parametrize("empty", [0.0, 0.3])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_field_is_that_of_a_single_solve(options, empty, monkeypatch):
    monkeypatch.setattr("fastot._metrics.batch.solutions._CHUNK_ENTRIES", 500)
    a, b, costs = problems(9, 11, 14, empty)
    a, b = (weights * np.arange(1, 10)[:, None] for weights in (a, b))
    b = b * 1.5 if "unbalanced" in options else b
    values = np.random.default_rng(0).random((9, 14, 2))
    batch = solve_batch(a, b, costs, **options)
    means = batch.map(values)
    assert len(list(batch)) == len(batch) == 9
    for k in range(9):
        single = alone(a[k], b[k], costs[k], **options)
        for field in FIELDS:
            assert getattr(batch[k], field) == getattr(batch, field)[k]
            assert getattr(batch, field)[k] == pytest.approx(getattr(single, field), 1e-9, 1e-12)
        for plan in (batch.plan[k], batch[k - 9].plan):
            assert_allclose(plan, single.plan, atol=1e-12)
        assert_allclose(batch.sparse_plan[k].toarray(), single.plan, atol=1e-5)
        for side in (0, 1):
            assert_allclose(batch.potentials[side][k], single.potentials[side], atol=1e-9)
        assert_allclose(means[k], single.map(values[k]), atol=1e-9)


@given(st.integers(0, 10**6), st.integers(1, 20), st.integers(1, 20), st.booleans())
def test_exact_results_carry_their_certificates(seed, n, m, ties):
    a, b, costs = problems(3, n, m, 0.3, seed)
    costs = (np.round(3 * costs) if ties else costs) * np.array([1e-12, 1, 1e15])[:, None, None]
    batch = solve_batch(a, b, costs, n_jobs=1)
    for k in range(3):
        naive.assert_optimal(batch[k], a[k], b[k], costs[k])
        assert_array_equal(batch.plan[k], batch[k].plan)


def test_against_linprog_and_textbook_sweeps():
    a, b, costs = problems(4, 12, 9, 0.2)
    exact, smooth = solve_batch(a, b, costs), solve_batch(a, b, costs, 0.1, tol=1e-11)
    for k in range(4):
        assert exact.cost[k] == pytest.approx(emd_linprog(a[k], b[k], costs[k]), 1e-9)
        assert_allclose(smooth.plan[k], naive.sinkhorn_plan(a[k], b[k], costs[k], 0.1), atol=1e-10)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_no_result_depends_on_threads_or_on_the_rest_of_the_batch(options):
    a, b, costs = problems(40, 20, 17, 0.3)
    whole = solve_batch(a, b, costs, n_jobs=2, **options)
    for part in (slice(None), slice(30, 31), slice(None, None, -3)):
        some = solve_batch(a[part], b[part], costs[part], n_jobs=1, **options)
        for field in (*FIELDS, "plan"):
            assert_array_equal(getattr(some, field), getattr(whole, field)[part])


def test_each_problem_keeps_its_own_scale():
    scales = np.array([1e-305, 1.0, 1e300, 0.0])
    batch = solve_batch(A, B, scales[:, None, None] * L)
    assert_allclose(batch.cost, 0.8 * scales, rtol=1e-12)
    assert_allclose(batch.potentials[0] @ A + batch.potentials[1] @ B, batch.cost, rtol=1e-12)
    smooth = solve_batch(A, B, [1e300 * L, L], 1e300)
    assert_allclose(smooth.cost, [0.8556584748e300, A @ L @ B], rtol=1e-5)
    assert_allclose(smooth.plan[1], np.outer(A, B), atol=1e-6)


def test_forms_of_input():
    _, _, costs = problems(5, 3, 3)
    stacked = np.tile(A, (5, 1))
    expected = solve_batch(stacked, np.tile(B, (5, 1)), costs).plan
    for a in (A, A[None], A.tolist(), pd.DataFrame(stacked), sparse.csr_array(stacked)):
        assert_array_equal(solve_batch(a, B, np.asfortranarray(costs)).plan, expected)
    assert_allclose(solve_batch(7 * A, 2 * B, costs.astype(">f8"), normalize=True).plan, expected)
    assert_allclose(solve_batch(None, B, costs).plan.sum(axis=2), 1 / 3)
    assert solve_batch([1, 1], [0, 2], np.array([[[10, 30], [30, 250]]], np.uint8)).cost == [280]


@pytest.mark.parametrize("reg", [None, 1.0])
def test_an_empty_batch(reg):
    batch = solve_batch(np.empty((0, 2)), None, np.empty((0, 2, 3)), reg)
    assert batch.cost.shape == (0,) and batch.plan.shape == (0, 2, 3)
    assert batch.potentials[1].shape == (0, 3) and batch.map(np.empty((0, 3))).shape == (0, 2)


@pytest.mark.parametrize(("reg", "cost"), [(None, 8 / 3), (1.0, 2.8074194451)])
def test_forbidden_moves(reg, cost):
    costs = np.array([L, [[4, 1, np.inf], [2, 6, 3], [np.inf, 2, 5]], L])
    batch = solve_batch(None, None, costs, reg)
    assert batch.cost[1] == pytest.approx(cost, 1e-5) and batch.plan[1, 0, 2] == 0
    costs[2, 0] = np.inf
    with pytest.raises(fastot.InfeasibleError, match="problem 2"):
        solve_batch(None, None, costs, reg)


def test_one_warning_names_the_worst_problem():
    a, b, costs = problems(6, 20, 20)
    costs[0] = 1.0
    with pytest.warns(fastot.ConvergenceWarning, match="5 of 6 problems") as caught:
        batch = solve_batch(a, b, costs, 0.005, max_iter=4)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert f"problem {batch.marginal_error.argmax()}," in str(caught[0].message)
    assert batch.converged.tolist() == [True] + 5 * [False]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"costs": L}, ValueError, r"\(B, n, m\).*paired"),
        ({"costs": fastot.Grid(3)}, TypeError, "paired"),
        ({"costs": [L, L[:2]]}, ValueError, "a must be a list with an entry for each"),
        ({"costs": [[[0, 1], [2]]]}, ValueError, "rectangular"),
        ({"costs": [L, np.where(L == 2, np.nan, L)]}, ValueError, r"costs\[1, 0, 2\] is nan"),
        ({"costs": [L, L - np.inf]}, ValueError, r"costs\[1, 0, 0\] is -inf"),
        ({"costs": [L, L * 1e300], "a": A * 1e20, "b": B * 1e20}, ValueError, "problem 1.*overf"),
        ({"a": [A, A, A]}, ValueError, r"a has shape \(3, 3\).*\(2, 3\)"),
        ({"b": B[:2]}, ValueError, r"b has shape \(2,\)"),
        ({"a": [A, -A]}, ValueError, r"a\[1\]\[0\] is -0.5"),
        ({"a": [1, np.nan, 0]}, ValueError, r"a\[1\] is nan"),
        ({"b": [B, 0 * B]}, ValueError, r"b\[1\] is all zeros"),
        ({"b": [B, 2 * B]}, ValueError, r"a has a mass of 1 and b\[1\] of 2.*normalize"),
        ({"reg": 0}, ValueError, "reg"),
        ({"unbalanced": 1.0}, ValueError, "unbalanced.*reg"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        solve_batch(**{"a": A, "b": B, "costs": [L, L]} | changes)


def test_refilled_input_never_changes_a_result(monkeypatch):
    a, b, costs = problems(4, 5, 6, 0.3)
    expected = solve_batch(a, b, costs, 0.1).plan
    owner = solve_batch(a, b, costs, 0.1)
    monkeypatch.setattr("fastot._model.cost_arrays._COPIED_STACK", 10)
    borrower = solve_batch(a, b, costs, 0.1)
    copy = pickle.loads(pickle.dumps(borrower))
    a[:], b[:], costs[3, 2, 1] = 1, 1, 9
    assert_array_equal(owner.plan, expected)
    assert_array_equal(copy.plan, expected)
    assert_array_equal(copy[3].plan, owner[3].plan)
    for use in (lambda: borrower.plan, lambda: borrower[3].plan, lambda: pickle.dumps(borrower)):
        with pytest.raises(RuntimeError, match="has changed"):
            use()
    assert not (copy.cost.flags.writeable or owner.plan.flags.writeable)
    assert repr(owner) == "TransportBatch(shape=(4, 5, 6), converged=True)"


def test_ctrl_c_stops_an_endless_batch():
    a, b, costs = problems(50, 30, 30)
    solve_batch(a, b, costs, 0.1, sweeps=1)
    assert_interruptible(lambda: solve_batch(a, b, costs, 0.1, sweeps=10**12))
    assert solve_batch(A, B, [L]).cost == pytest.approx([0.8])
