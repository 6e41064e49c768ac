import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pytest import approx

import fastot
from bench import data
from bench.census import checks, clouds
from bench.census.problems import FAMILIES
from fastot import Distance, Points, Sinkhorn, sinkhorn
from fastot._runtime import memory
from tests.interrupt import assert_interruptible
from tests.methods import storing

CLOUDS = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "heavy tails": lambda rng, n, d: rng.standard_t(2, (n, d)),
    "clusters": lambda rng, n, d: rng.normal(size=(n, d)) + 4 * rng.integers(3, size=(n, 1)),
    "repeated": lambda rng, n, d: rng.integers(3, size=(n, d)) * 1.0,
    "far from the origin": lambda rng, n, d: 1e6 + rng.normal(size=(n, d)),
}
WEIGHTS = {
    "uniform": lambda rng, n: np.ones(n),
    "some empty": lambda rng, n: rng.random(n) * (rng.random(n) < 0.8),
    "uneven": lambda rng, n: 10 ** rng.uniform(-30, 0, n),
}


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(700, 700), (900, 260), (257, 600)]),
    st.sampled_from([1, 2, 30]),
    st.sampled_from(list(CLOUDS)),
    st.sampled_from(list(WEIGHTS)),
    st.sampled_from(["sqeuclidean", "euclidean", Distance("cityblock", power=1.5), None]),
    st.sampled_from([0.01, 0.05, 30]),
    st.sampled_from([None, (1, 1), (0.05, 20), (np.inf, 1), (1, np.inf)]),
)
def test_it_agrees_with_the_stored_kernel(seed, shape, axes, cloud, weights, metric, share, rho):
    rng = np.random.default_rng(seed)
    cost = Points(*(CLOUDS[cloud](rng, n, axes) for n in shape), metric or "sqeuclidean")
    matrix, (a, b) = cost.matrix(), (WEIGHTS[weights](rng, n) for n in shape)
    reg, b = share * matrix.mean(), b * (1 if rho else a.sum() / b.sum())
    options = {"unbalanced": rho and tuple(matrix.mean() * np.array(rho)), "tol": 1e-9}
    wanted = sinkhorn(a, b, matrix, reg, **options)
    with storing(0):
        found = sinkhorn(a, b, cost if metric else matrix, reg, **options)
    assert found.converged and found.objective == approx(wanted.objective, rel=1e-9)
    assert found.cost == approx(wanted.cost, rel=1e-6)
    assert np.abs(found.plan - wanted.plan).sum() < 1e-6 * wanted.plan.sum()
    (f, g), reference = found.potentials, np.outer(a, b) / (1 if rho else a.sum())
    exponents = np.where(reference > 0, (f[:, None] + g - matrix) / reg, 0)
    assert np.abs(found.plan - reference * np.exp(exponents)).sum() < 1e-8 * found.plan.sum()


@pytest.mark.parametrize("entries", [0, 20_000])
@pytest.mark.parametrize("seed", range(2 * len(FAMILIES)))
def test_the_census_with_a_kernel_that_never_or_only_sometimes_fits(seed, entries):
    with storing(entries):
        assert not checks.examine(seed, 400).failure


@pytest.mark.parametrize("sweeps", [1, 2, 30])
@pytest.mark.parametrize("rho", [None, (2.0, 5.0)])
def test_textbook_sweeps_differ_from_stored_ones_by_rounding(sweeps, rho):
    rng = np.random.default_rng(sweeps)
    cost = Points(rng.normal(size=(301, 3)), rng.normal(1, 1, (531, 3)), "sqeuclidean")
    wanted = sinkhorn(None, None, cost, 0.02, sweeps=sweeps, unbalanced=rho)
    with storing(0):
        found = sinkhorn(None, None, cost, 0.02, sweeps=sweeps, unbalanced=rho)
    for field in "cost", "objective", "marginal_error", "plan":
        assert getattr(found, field) == approx(getattr(wanted, field), rel=1e-9, abs=1e-20)


@pytest.mark.parametrize("axes", [2, 30, 90, 300])
@pytest.mark.parametrize("kind", ["two samples", "identical", "unbalanced", "wide"])
def test_clouds_take_few_passes(axes, kind):
    rng = np.random.default_rng(axes)
    x = rng.normal(size=(700 if kind == "wide" else 2100, axes))
    y = x if kind == "identical" else rng.normal(0.3, 1, (6000 if kind == "wide" else 2050, axes))
    posed = None, None, Points(x, y, "sqeuclidean"), axes / 10
    rho = 2 * axes if kind == "unbalanced" else None
    with storing(0):
        one, two = (sinkhorn(*posed, unbalanced=rho, n_jobs=k) for k in (1, 2))
        assert sinkhorn(*posed, unbalanced=rho, init=one.potentials).n_iter <= 3
    assert one.converged and one.n_iter <= 20
    assert_array_equal(np.concatenate(one.potentials), np.concatenate(two.potentials))
    assert rho or np.abs(one.marginals[1] - 1 / len(y)).sum() <= 1e-6


def test_many_rows_share_a_small_sample():
    x, y = (np.random.default_rng(n).normal(size=(n, 3)) for n in (100_000, 500))
    result = sinkhorn(None, None, Points(x, y, "sqeuclidean"), 0.25)
    assert result.n_iter <= 20 and np.abs(result.marginals[1] - 1 / 500).sum() <= 1e-6


@pytest.mark.parametrize("axes", [3, 30, 100])
def test_free_memory_changes_no_bit(axes, monkeypatch):
    cost = Points(*np.random.default_rng(0).normal(size=(2, 6000, axes)), "sqeuclidean")
    wanted = sinkhorn(None, None, cost, axes, tol=1e-3)
    monkeypatch.setattr(memory, "available", lambda: 300_000_000)
    found = sinkhorn(None, None, cost, axes, tol=1e-3)
    assert_array_equal(np.concatenate(found.potentials), np.concatenate(wanted.potentials))


def test_it_refuses_what_cannot_fit(monkeypatch):
    cost = Points(*np.random.default_rng(0).normal(size=(2, 100_000, 2)))
    monkeypatch.setattr(memory, "available", lambda: 300_000_000)
    with pytest.raises(MemoryError, match="Sinkhorn on 100,000 by 100,000 bins"):
        sinkhorn(None, None, cost, 1.0)


def test_a_collection_streams_its_large_pairs():
    x, y = np.random.default_rng(0).normal(size=(2, 6000, 5))
    metric = Sinkhorn("sqeuclidean", 1.0, debias=True)
    found = fastot.pairwise([x, y, x[:50]], metric=metric)
    parts = [
        sinkhorn(None, None, Points(*both, "sqeuclidean"), 1.0) for both in [(x, y), (x, x), (y, y)]
    ]
    wanted = np.dot([1, -0.5, -0.5], [part.objective for part in parts])
    assert found[0, 1] == approx(wanted, abs=1e-9) and found[0, 1] == metric(x, y)


@pytest.mark.parametrize("max_iter", [1, 2, 4])
def test_falling_short_warns(max_iter):
    cost = Points(*np.random.default_rng(0).normal(size=(2, 600, 3)), "sqeuclidean")
    with storing(0), pytest.warns(fastot.ConvergenceWarning):
        result = sinkhorn(None, None, cost, 0.1, max_iter=max_iter)
    assert result.n_iter <= max_iter and not result.converged


@pytest.mark.parametrize("seed", range(2))
def test_a_slice_of_the_census(seed):
    assert not clouds.examine(seed, 10_000).failure


def test_ctrl_c():
    cost = Points(*np.random.default_rng(0).normal(size=(2, 60_000, 30)), "sqeuclidean")
    assert_interruptible(lambda: sinkhorn(None, None, cost, 1.0))


def test_float32_sweeps_do_not_stall_on_long_rows(mnist):
    x, y = data.digit_components(20_000, 30).reshape(2, 10_000, 30)
    reg = 0.05 * np.median(Points(x[:500], y[:500], "sqeuclidean").matrix())
    with storing(len(x) * len(y)):
        assert 15 < sinkhorn(None, None, Points(x, y, "sqeuclidean"), reg).n_iter < 40  # so, stored


@pytest.mark.parametrize("entries", [0, 60_000, 250_000])
@pytest.mark.parametrize("axes", [2, 30])
def test_columns_too_light_for_the_sample(axes, entries):
    rng = np.random.default_rng(0)
    cost = Points(*(CLOUDS["heavy tails"](rng, 700, axes) for _ in "xy"), "sqeuclidean")
    a, b = (WEIGHTS["uneven"](rng, 700) for _ in "ab")
    with storing(entries):
        result = sinkhorn(a, b, cost, 0.01 * cost.matrix().mean(), tol=1e-9, normalize=True)
    assert np.abs(result.plan.sum(axis=0) - b / b.sum()).sum() <= 1e-9 and result.n_iter < 500


@pytest.mark.parametrize(
    ("metric", "axes", "reg", "rho"),
    [
        ("sqeuclidean", 3, 0.5, None),
        ("euclidean", 30, 0.01, (2.0, 5.0)),
        ("cityblock", 2, 0.01, None),
    ],
)
def test_free_memory_changes_no_bit_of_textbook_sweeps(metric, axes, reg, rho, monkeypatch):
    rng = np.random.default_rng(0)
    cost = Points(rng.normal(size=(4603, axes)), rng.normal(size=(4411, axes)), metric)
    wanted = sinkhorn(None, None, cost, reg, sweeps=3, unbalanced=rho)
    monkeypatch.setattr(memory, "available", lambda: 300_000_000)
    found = sinkhorn(None, None, cost, reg, sweeps=3, unbalanced=rho)
    for field in "cost", "objective", "marginal_error":
        assert getattr(found, field) == getattr(wanted, field)
    assert_array_equal(np.concatenate(found.potentials), np.concatenate(wanted.potentials))
