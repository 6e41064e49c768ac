import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pytest import approx

import fastot
from bench import data
from bench.census import clouds
from fastot import Distance, Points, Sinkhorn, sinkhorn
from fastot._solvers.direct import Direct
from fastot._solvers.streamed import Streamed
from tests.interrupt import assert_interruptible
from tests.methods import forced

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


@pytest.fixture
def handed_over(monkeypatch):
    """The sizes of the problems that `Direct` gets."""
    sizes, run = [], Direct.run

    def spy(self, solver, team, problem, *more):
        sizes.append(problem.a.bins.size)
        return run(self, solver, team, problem, *more)

    monkeypatch.setattr(Direct, "run", spy)
    return sizes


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
    with forced("streamed"):
        found = sinkhorn(a, b, cost if metric else matrix, reg, **options)
    assert found.converged and found.objective == approx(wanted.objective, rel=1e-9)
    assert found.cost == approx(wanted.cost, rel=1e-6)
    assert np.abs(found.plan - wanted.plan).sum() < 1e-6 * wanted.plan.sum()
    (f, g), reference = found.potentials, np.outer(a, b) / (1 if rho else a.sum())
    exponents = np.where(reference > 0, (f[:, None] + g - matrix) / reg, 0)
    assert np.abs(found.plan - reference * np.exp(exponents)).sum() < 1e-8 * found.plan.sum()


@pytest.mark.parametrize("axes", [2, 30, 90, 300])
@pytest.mark.parametrize("kind", ["two samples", "identical", "unbalanced", "wide"])
def test_clouds_take_few_passes_and_no_stored_kernel(axes, kind, handed_over, monkeypatch):
    monkeypatch.setattr(Streamed, "ENTRIES", 1 << 24)
    rng = np.random.default_rng(axes)
    x = rng.normal(size=(1500 if kind == "wide" else 4200, axes))
    y = x if kind == "identical" else rng.normal(0.3, 1, (12_000 if kind == "wide" else 4100, axes))
    cost, rho = Points(x, y, "sqeuclidean"), 2 * axes if kind == "unbalanced" else None
    one, two = (sinkhorn(None, None, cost, axes / 10, unbalanced=rho, n_jobs=k) for k in (1, 2))
    assert one.converged and one.n_iter <= 20 and max(handed_over) < 1000
    assert_array_equal(np.concatenate(one.potentials), np.concatenate(two.potentials))
    assert rho or np.abs(one.marginals[1] - 1 / len(y)).sum() <= 1e-6
    assert sinkhorn(None, None, cost, axes / 10, unbalanced=rho, init=one.potentials).n_iter <= 3


def test_a_collection_streams_its_large_pairs(handed_over):
    x, y = np.random.default_rng(0).normal(size=(2, 8192, 5))
    metric = Sinkhorn("sqeuclidean", 1.0, debias=True)
    found = fastot.pairwise([x, y], metric=metric)
    parts = [
        sinkhorn(None, None, Points(*both, "sqeuclidean"), 1.0) for both in [(x, y), (x, x), (y, y)]
    ]
    wanted = np.dot([1, -0.5, -0.5], [part.objective for part in parts])
    assert found[0, 1] == approx(wanted, abs=1e-9) and max(handed_over) < 2000


def test_a_sparse_kernel_is_stored(handed_over):
    cost = Points(*np.random.default_rng(0).normal(size=(2, 8192, 2)), "sqeuclidean")
    assert sinkhorn(None, None, cost, 0.003, tol=1e-3).converged and max(handed_over) == 8192


@pytest.mark.parametrize("max_iter", [1, 2, 4])
def test_falling_short_warns(max_iter):
    cost = Points(*np.random.default_rng(0).normal(size=(2, 600, 3)), "sqeuclidean")
    with forced("streamed"), pytest.warns(fastot.ConvergenceWarning):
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
    with forced("direct"):
        assert sinkhorn(None, None, Points(x, y, "sqeuclidean"), reg).n_iter < 40
