"""Large clouds under squared distances, against their cost arrays."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import fastot
from fastot import Distance, Grid, Gromov, Points, compat, gromov
from fastot._exact.multiscale import Level
from fastot._gromov import far, low_rank, table
from fastot._gromov.solution import Lifted
from tests.interrupt import assert_interruptible
from tests.naive import gromov as naive
from tests.naive.transport import divergence, marginal_error
from tests.untidy.inputs import draw


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(table, "BINS", 0)
    monkeypatch.setattr(table, "_BINS_AN_AXIS", 0)


def squared(x, y=None):
    return Points(x, y, "sqeuclidean")


def small(seed):
    rng = np.random.default_rng(seed)
    (n, m), (d, e) = rng.integers(1, 20, 2), rng.integers(1, 5, 2)
    a, b = (rng.random(k) * np.r_[1, rng.random(k - 1) > 0.2] for k in (n, m))
    A, B = squared(rng.normal(size=(n, d)) + 100), squared(rng.random((m, e)) * 3)
    M = squared(rng.normal(size=(n, 2)), rng.normal(size=(m, 2))) if seed % 2 else None
    terms = (A.matrix(), B.matrix(), *([] if M is None else [M.matrix(), 0.3]))
    return (2 * a / a.sum(), 2 * b / b.sum(), A, B), {"between": M, "alpha": 0.3}, terms


@pytest.mark.parametrize("seed", range(30))
def test_exact_steps(at_any_size, seed):
    sides, options, terms = small(seed)
    result = pickle.loads(pickle.dumps(gromov(*sides, **options)))
    assert isinstance(result._solution, Lifted) and result.converged and result.gap is None
    (a, b, _, _), plan, (f, g) = sides, result.plan, result.potentials
    slopes = naive.gradient(plan, *terms)
    assert marginal_error(plan, a, b) < 1e-12
    assert result.cost == approx(naive.objective(plan, *terms), rel=1e-10, abs=1e-18)
    assert (plan * slopes).sum() == approx(fastot.emd(a, b, slopes).cost) == f @ a + g @ b
    assert (f[:, None] + g <= slopes + 1e-8).all()
    dense = gromov(a, b, *terms[:2], init=np.outer(a, b) / 2, **options)
    assert result.cost <= dense.cost * (1 + 1e-10)
    assert gromov(*sides, init=result.sparse_plan, **options).cost == approx(result.cost)


@pytest.mark.parametrize("seed", range(12))
def test_entropic_steps(at_any_size, seed):
    sides, options, terms = small(seed)
    result = gromov(*sides, reg=3.0, tol=1e-10, **options)
    (a, b, _, _), plan, (f, g) = sides, result.plan, result.potentials
    assert result.cost == approx(naive.objective(plan, *terms), rel=1e-9)
    assert result.objective == approx(result.cost + 3 * divergence(plan, np.outer(a, b) / 2))
    gibbs = np.outer(a, b) / 2 * np.exp((f[:, None] + g - naive.gradient(plan, *terms)) / 3)
    assert_allclose(gibbs, plan, atol=1e-6)
    assert_allclose(result.marginals[1], b, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_no_value_is_above_that_of_the_arrays(seed):
    rng = np.random.default_rng(seed)
    A, B = squared(rng.normal(size=(700, 3))), squared(rng.random((600, 2)) * 4)
    result, arrays = gromov(None, None, A, B, n_jobs=1), (A.matrix(), B.matrix())
    assert result.cost <= compat.gromov_wasserstein2(*arrays) * (1 + 1e-12)
    assert_array_equal(gromov(None, None, A, B, n_jobs=2).plan, result.plan)
    with pytest.raises(TypeError, match="coordinates"):
        result.map(B.x, at=A.x)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-20, 0), (1e20, 0), (1, 1e4)])
def test_a_turned_and_shuffled_copy_is_found(scale, offset):
    rng = np.random.default_rng(0)
    x, order = scale * rng.normal(size=(2000, 2)), rng.permutation(2000)
    y = x[order] @ np.linalg.qr(rng.normal(size=(3, 3)))[0][:2] + offset
    result = gromov(None, None, squared(x), Points(y, metric=Distance(power=2)))
    assert result.cost < 1e-18 * scale**4
    assert_allclose(result.T.map(np.arange(2000)), order, atol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_resumed_steps_reach_the_plan_of_fresh_ones(monkeypatch, weighted):
    rng, resumed, resume = np.random.default_rng(1), [], Level.resume
    a, b = (rng.random(n) * (rng.random(n) > 0.1) if weighted else np.ones(n) for n in (2400, 2200))
    A, B = squared(rng.exponential(size=(2400, 2))), squared(rng.exponential(size=(2200, 2)))
    monkeypatch.setattr(Level, "resume", lambda *own: resumed.append(1) or resume(*own))
    result = gromov(a / a.sum(), b / b.sum(), A, B)
    assert resumed and result.marginal_error < 1e-11
    monkeypatch.setattr(low_rank, "_SMALL_FALL", -1.0)
    assert result.cost == approx(gromov(a / a.sum(), b / b.sum(), A, B).cost, rel=1e-11)


def test_an_image_and_its_transpose():
    image = np.random.default_rng(0).random((20, 30)) ** 3
    grids = Grid((20, 30), "sqeuclidean"), Grid((30, 20), "sqeuclidean")
    assert gromov(image, image.T, *grids).cost < 1e-12


def test_memory_is_linear_beside_a_fill_value():
    x = np.random.default_rng(0).exponential(size=(6000, 1))
    x[0] = 1e20
    gromov(None, None, squared(x[:600]), squared(x[:600]))
    tracemalloc.start()
    assert gromov(None, None, squared(x), squared(x[::-1])).cost == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8


@pytest.mark.parametrize("reg", [None, 30.0])
def test_memory_is_linear(reg):
    rng = np.random.default_rng(0)
    A, B = squared(rng.exponential(size=(30_000, 2))), squared(rng.exponential(size=(50, 1)))
    gromov(None, None, squared(A.x[:600]), B, reg=reg)
    tracemalloc.start()
    assert gromov(None, None, A, B, reg=reg).converged
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8


def test_the_metric_takes_large_clouds_beside_small_ones():
    rng, metric = np.random.default_rng(0), Gromov("sqeuclidean")
    clouds = [rng.exponential(size=(n, 2)) for n in (30, 900, 40, 700)]
    D = fastot.pairwise([*clouds, clouds[1]], metric=metric)
    assert D[1, 4] == 0 and D[3, 1] == metric(clouds[1], clouds[3])
    assert D[0, 2] == metric(clouds[0], clouds[2])
    result = metric.transport(clouds[1], clouds[0])
    assert result.cost == D[0, 1] and result.plan.shape == (900, 30)
    assert metric(rng.random((5000, 1)), clouds[0]) > 0


def test_falling_short_warns(at_any_size):
    with pytest.warns(fastot.ConvergenceWarning, match="after 1 steps"):
        assert not gromov(*small(2)[0], max_iter=1).converged


def test_ctrl_c():
    x, y = np.random.default_rng(0).normal(size=(2, 40_000, 3))
    gromov(None, None, squared(x[:600]), squared(y[:600]))
    assert_interruptible(lambda: gromov(None, None, squared(x), squared(y)))


def spoilt(kind):
    rng = np.random.default_rng(2)
    if kind == "heavy tails":
        return (rng.standard_cauchy((520, 2)),) * 2
    x, y = rng.exponential(size=(2, 520, 2))
    if kind == "outlier":
        x[7] = 3000
        return x, x
    x[:40, 0] = y[:40, 1] = 1e20
    return x[:120], y[:120]


@pytest.mark.parametrize(("kind", "reg"), [("heavy tails", 10), ("outlier", 1), ("fill values", 3)])
def test_the_cost_is_that_of_the_plan_however_far_some_points_are(at_any_size, kind, reg):
    A, B = map(squared, spoilt(kind))
    for result in gromov(None, None, A, B), gromov(None, None, A, B, reg=reg):
        assert isinstance(result._solution, Lifted) and result.converged
        expected = naive.rowwise_objective(result.plan, A.matrix(), B.matrix())
        assert result.cost == approx(expected, rel=1e-9, abs=0)


def test_more_far_points_than_coordinates_are_not_called_converged(at_any_size, monkeypatch):
    monkeypatch.setattr(far, "_COORDINATES", 0)
    A, B = map(squared, spoilt("fill values"))
    with pytest.warns(fastot.ConvergenceWarning):
        result = gromov(None, None, A, B)
    assert result.cost == approx(naive.rowwise_objective(result.plan, A.matrix(), B.matrix()))


def test_steps_that_only_rounding_keeps_moving_end(at_any_size):
    x, y, _, _ = draw("outlier", 0, n=14)
    with pytest.warns(fastot.ConvergenceWarning, match="or reg"):
        assert gromov(None, None, squared(x), squared(y), reg=1.0).n_iter < 1000
