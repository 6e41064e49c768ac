import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import fastot
from fastot import Grid, Points, gromov
from fastot._gromov import dense
from tests.interrupt import assert_interruptible
from tests.naive import gromov as naive
from tests.naive.transport import divergence, marginal_error

quietly = pytest.mark.filterwarnings("ignore::fastot.ConvergenceWarning")
KINDS = ["distances", "asymmetric", "half symmetric", "graphs", "kernels"]


def costs(rng, kind, n):
    x = rng.normal(size=(n, 3))
    if kind == "graphs":
        edges = np.triu(rng.random((n, n)) < 0.3, 1)
        return 1.0 * (edges | edges.T)
    return {"distances": cdist(x, x), "kernels": x @ x.T}.get(kind, rng.normal(size=(n, n)))


def problem(seed, kind, n, m, empty=0.0):
    rng = np.random.default_rng(seed)
    a, b = (rng.random(k) * np.r_[1, rng.random(k - 1) >= empty] for k in (n, m))
    A = costs(rng, "distances" if kind == "half symmetric" else kind, n)
    return a / a.sum(), b / b.sum(), A, costs(rng, kind, m), rng.normal(size=(n, m))


@given(
    st.integers(0, 2**32),
    st.sampled_from(KINDS),
    st.integers(1, 18),
    st.integers(1, 18),
    st.sampled_from([None, 0, 0.3, 1]),
    st.sampled_from([1, 3]),
)
def test_the_result_is_stationary_and_its_value_is_the_sum(seed, kind, n, m, alpha, mass):
    a, b, A, B, M = problem(seed, kind, n, m, empty=0.2)
    a, b, terms = mass * a, mass * b, (A, B) if alpha is None else (A, B, M, alpha)
    result = gromov(a, b, A, B, **{} if alpha is None else {"between": M, "alpha": alpha})
    plan, slopes = result.plan, naive.gradient(result.plan, *terms)
    assert plan.min() >= 0 and marginal_error(plan, a, b) < 1e-11 > result.marginal_error
    assert result.cost == result.objective == approx(naive.objective(plan, *terms), abs=1e-11)
    best = fastot.emd(a, b, slopes).cost
    assert (plan * slopes).sum() - best <= 1e-5 * mass * np.abs(slopes).max() + 1e-12
    f, g = result.potentials
    assert (f[:, None] + g <= slopes + 1e-9).all() and f @ a + g @ b == approx(best, abs=1e-9)


@quietly
@pytest.mark.parametrize("kind", ["distances", "asymmetric", "half symmetric"])
@pytest.mark.parametrize("seed", range(4))
def test_the_steps_are_the_twins_and_never_rise(kind, seed):
    a, b, A, B, M = problem(seed, kind, 9, 7)
    values = []
    for count, plan in enumerate(itertools.islice(naive.exact_steps(a, b, A, B, M, 0.9), 6), 1):
        options = {"init": np.outer(a, b), "max_iter": count, "tol": 1e-12}
        result = gromov(a, b, A, B, between=M, alpha=0.9, **options)
        assert_allclose(result.plan, plan, atol=1e-7)
        values.append(result.cost)
    assert (np.diff(values) <= 1e-14).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reg", [0.05, 1.0])
def test_an_entropic_plan_is_a_fixed_point(kind, reg):
    a, b, A, B, M = problem(1, kind, 10, 8, empty=0.2)
    result = gromov(2 * a, 2 * b, A, B, between=M, alpha=0.7, reg=reg, tol=1e-10)
    plan, terms = result.plan, (A, B, M, 0.7)
    assert_allclose(plan, naive.entropic_step(plan, 2 * a, 2 * b, reg, *terms), atol=1e-4)
    assert result.cost == approx(naive.objective(plan, *terms))
    assert result.objective == approx(result.cost + reg * divergence(plan, 2 * np.outer(a, b)))
    f, g = result.potentials
    gibbs = 2 * np.outer(a, b) * np.exp((f[:, None] + g - naive.gradient(plan, *terms)) / reg)
    assert_allclose(gibbs, plan, atol=1e-7)


@pytest.mark.parametrize(("n", "m"), [(150, 150), (300, 170), (20, 600), (600, 20), (1100, 1100)])
def test_larger_problems_on_any_threads(n, m):
    rng = np.random.default_rng(n)
    A, B = costs(rng, "distances", n), costs(rng, "distances", m)
    result = gromov(None, None, A, B, n_jobs=1)
    plan = result.plan
    cross = A @ plan @ B
    assert result.cost == approx(np.mean(A**2) + np.mean(B**2) - 2 * (cross * plan).sum())
    assert (cross * plan).sum() == approx(-fastot.emd(None, None, -cross).cost, rel=1e-11)
    assert np.array_equal(gromov(None, None, A, B, n_jobs=2).plan, plan)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-40, 0), (1e40, 0), (1, 1e7)])
def test_a_turned_and_shuffled_copy_is_found(scale, offset):
    rng = np.random.default_rng(0)
    x, order = rng.exponential(size=(80, 3)) * [4, 2, 1], rng.permutation(80)
    y = x[order] @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    result = gromov(None, None, scale * cdist(x, x) + offset, scale * cdist(y, y) + offset)
    assert 0 <= result.cost < 1e-17 * scale**2 and result.sparse_plan.nnz == 80
    assert_allclose(result.T.map(np.arange(80)), order)


@pytest.mark.parametrize("n", [4, 12, 60])
@pytest.mark.parametrize("reg", [None, 0.01])
def test_two_rings_leave_their_stationary_start(n, reg):
    turns = 2 * np.pi * np.arange(n) / n
    ring = Points(np.c_[np.cos(turns), np.sin(turns)]).matrix()
    order = np.random.default_rng(0).permutation(n)
    result = gromov(None, None, ring, ring[np.ix_(order, order)], reg=reg, tol=1e-4)
    assert result.cost < (1e-20 if reg is None else 0.02) < 2 * ring.var()


def test_a_start_that_nothing_beats_is_kept():
    result = gromov(None, None, np.eye(5), -np.eye(5))  # The objective is convex.
    assert result.converged
    assert_allclose(result.plan, 1 / 25, atol=1e-3)
    assert gromov(None, None, np.ones((4, 4)), np.zeros((3, 3))).cost == approx(1)


@pytest.mark.parametrize("kind", ["asymmetric", "graphs"])
@pytest.mark.parametrize(("n", "m"), [(6, 5), (15, 12), (30, 30)])
def test_stationary_points_between_vertices_take_few_steps(kind, n, m):
    for rng in map(np.random.default_rng, range(40)):
        assert gromov(None, None, costs(rng, kind, n), costs(rng, kind, m), max_iter=100).converged


def test_a_convex_objective_has_one_optimum_from_any_start():
    a, b, A, B, M = problem(0, "kernels", 30, 25)
    starts = None, fastot.emd(a, b, -M).plan
    one, other = (gromov(a, b, A, -B, between=M, init=start).cost for start in starts)
    assert one == approx(other, rel=1e-5)


def test_a_start_is_never_made_worse():
    a, b, A, B, _ = problem(0, "distances", 12, 15)
    smooth = gromov(a, b, A, B, reg=0.3)
    sharp = gromov(a, b, A, B, init=smooth.plan)
    again = gromov(a, b, A, B, init=sharp.sparse_plan)
    assert again.n_iter == 0 and again.cost == approx(sharp.cost) and sharp.cost < smooth.cost


def test_the_result_is_a_transport():
    a, b, A, B, _ = problem(3, "distances", 6, 8, empty=0.4)
    result = gromov(a, b, A, B)
    A += 1
    result = pickle.loads(pickle.dumps(result))
    assert np.array_equal(result.sparse_plan.toarray(), result.plan)
    assert np.isfinite(means := result.map(np.arange(8))).all() and not a.all()
    assert_allclose(means * a, result.plan @ np.arange(8))
    assert gromov(np.ones((2, 3)), np.ones(6), Grid((2, 3)), Points(np.arange(6))).cost > 0


@pytest.mark.parametrize("reg", [None, 0.05])
def test_falling_short_warns(reg):
    with pytest.warns(fastot.ConvergenceWarning, match="after 1 steps"):
        result = gromov(*problem(0, "asymmetric", 30, 30)[:4], reg=reg, max_iter=1)
    assert not result.converged


@pytest.mark.parametrize("reg", [None, 0.01])
def test_ctrl_c(reg):
    gromov(*problem(0, "distances", 5, 5)[:4], reg=reg and 1.0)
    big = problem(0, "asymmetric", 1500, 1500)[:4]
    assert_interruptible(lambda: gromov(*big, reg=reg))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cost_a": np.ones((3, 2))}, "square"),
        ({"cost_b": np.full((4, 4), np.inf)}, r"cost_b\[0, 0\] is inf"),
        ({"cost_b": np.full((4, 4), np.nan)}, "nan"),
        ({"cost_b": np.eye(4) * 1e200}, "rescale"),
        ({"a": [0.5, 0.5]}, "a has shape"),
        ({"a": [1, 1, -1]}, "not negative"),
        ({"b": np.ones(4)}, "must be equal"),
        ({"alpha": 1.5}, "alpha"),
        ({"between": np.ones((4, 3))}, "between has shape"),
        ({"reg": 0}, "reg"),
        ({"init": np.ones((3, 4))}, "marginals"),
        ({"init": np.full((3, 4), 1 / 12), "mass": 0.5}, "mass=mass"),
        ({"mass": 1.5}, "more than a holds"),
        ({"mass": -1}, "0 or more"),
        ({"mass": np.nan}, "mass"),
        ({"mass": 0.5, "reg": 1}, "exact steps"),
    ],
)
def test_refusals(change, words):
    with pytest.raises(ValueError, match=words):
        gromov(**{"a": None, "b": None, "cost_a": np.eye(3), "cost_b": np.eye(4)} | change)


def test_too_many_points_are_refused_at_once():
    with pytest.raises(MemoryError):
        gromov(None, None, Grid((2000, 2000)), Grid(3))


@pytest.mark.parametrize("kind", ["asymmetric", "half symmetric"])
def test_entropic_steps_do_not_circle_where_the_objective_is_convex(kind):
    for seed in range(20):
        n, m = np.random.default_rng(seed).integers(1, 30, 2)
        assert gromov(None, None, *problem(seed, kind, n, m)[2:4], reg=1e-3).converged


@pytest.mark.parametrize("other", [fastot.Graph, lambda edges: edges.toarray()])
def test_a_bare_sparse_matrix_is_refused_with_remedies_that_work(other):
    edges = csr_array([[0.0, 1, 0], [1, 0, 2], [0, 2, 0]])
    words = r"cost_b is a sparse .* Graph\(cost_b\) .* cost_b.toarray\(\)"
    with pytest.raises(TypeError, match=words):
        gromov(None, None, other(edges), edges)
    assert gromov(None, None, other(edges), other(edges)).cost == 0
    with pytest.raises(TypeError, match=r"between.toarray\(\)"):
        gromov(None, None, other(edges), other(edges), between=edges)


def test_an_entropic_start_may_miss_the_marginals():
    a, b, A, B, M = problem(0, "distances", 9, 7)
    result = gromov(a, b, A, B, reg=2.0, init=np.abs(M), tol=0)
    assert_allclose(result.plan, naive.entropic_step(result.plan, a, b, 2.0, A, B), atol=1e-10)


def test_an_empty_bin_may_have_any_costs():
    a, b, A, B, _ = problem(0, "distances", 9, 7)
    padded = np.pad(A, (0, 1), constant_values=1e50)
    for reg in None, 0.5:
        expected = gromov(a, b, A, B, reg=reg).cost
        assert gromov(np.r_[a, 0], b, padded, B, reg=reg).cost == approx(expected, rel=1e-5)


@pytest.mark.parametrize("reg", [None, 2.0])
def test_termwise_slopes_of_many_asymmetric_costs_on_any_threads(monkeypatch, reg):
    monkeypatch.setattr(dense, "_PARALLEL_ENTRIES", 0)
    A, B = np.random.default_rng(0).normal(size=(2, 140, 140))
    A[3, :3] = B[139, :3] = 1e20
    result = gromov(None, None, A, B, reg=reg, n_jobs=1)
    slopes = naive.termwise_gradient(result.plan, A, B)
    assert result.converged and result.cost == approx((result.plan * slopes).sum() / 2, rel=1e-10)
    assert result.cost < 3
    assert np.array_equal(gromov(None, None, A, B, reg=reg, n_jobs=2).plan, result.plan)
