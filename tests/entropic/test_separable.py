"""Sinkhorn at large sizes: grids one axis at a time, and clouds in spatial order."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastot
from fastot._entropic.grid import SeparablePlan
from fastot._solvers import direct
from fastot._solvers.large import ByAxes
from tests.interrupt import assert_interruptible
from tests.methods import forced
from tests.naive.transport import marginal_error, random_problem

SQUARED = fastot.Grid((48, 48), "sqeuclidean")


def images(count, shape, seed=0):
    rng = np.random.default_rng(seed)
    ramps = np.tensordot(rng.normal(size=(count, 2)), np.indices(shape) / shape[0], 1)
    return np.exp(ramps) * rng.random((count, *shape))


def by_axes(*arguments, **options):
    """`sinkhorn` through the product alone, however small the grid."""
    with pytest.MonkeyPatch.context() as patch, forced("axis by axis"):
        patch.setattr(ByAxes, "STORABLE_ENTRIES", 0)
        return fastot.sinkhorn(*arguments, **options)


@given(
    st.sampled_from([(5, 4), (18, 3), (2, 1, 7), (3, 4, 5)]),
    st.sampled_from(["sqeuclidean", "cityblock"]),
    st.sampled_from([0.7, 3, 1e4]),
    st.sampled_from([None, 0.5, 20]),
    st.sampled_from([1e-120, 1, 1e60]),
    st.integers(0, 999),
)
def test_agrees_with_the_stored_kernel(shape, metric, reg, rho, scale, seed):
    rng, bins = np.random.default_rng(seed), np.prod(shape)
    grid = fastot.Grid(shape, metric, scale * rng.uniform(0.3, 1, len(shape)))
    unit = scale**2 if metric == "sqeuclidean" else scale
    a, b, _ = random_problem(seed, bins, bins, empty=seed % 3 / 3)
    a, b = 2 * a, b * (3 if rho else 2)
    options = {"reg": reg * unit, "unbalanced": rho and rho * unit, "tol": 1e-10}
    found, wanted = by_axes(a, b, grid, **options), fastot.sinkhorn(a, b, grid.matrix(), **options)
    assert found.cost / unit == pytest.approx(wanted.cost / unit, rel=1e-7)
    assert found.objective / unit == pytest.approx(wanted.objective / unit, rel=1e-7)
    assert_allclose(found.plan, wanted.plan, atol=1e-8)
    assert_allclose(found.sparse_plan.toarray(), wanted.plan, atol=1e-8)
    sums = [np.add.outer(*result.potentials) / unit for result in (found, wanted)]
    assert_allclose(*sums, atol=1e-4 * reg)
    values = rng.normal(size=(bins, 9))
    assert_allclose(found.map(values), wanted.map(values), atol=1e-5)


def test_distant_and_faint_bins_do_not_underflow():
    a, b, grid = *np.zeros((2, 90, 70)), fastot.Grid((90, 70), "sqeuclidean")
    a[:3, :3], b[-3:, -3:], a[50, 50], b[7, 60] = 1, 1, 1e-200, 1e-100
    result = by_axes(a, b, grid, 0.01, normalize=True)
    assert result.cost == pytest.approx(87**2 + 67**2, rel=1e-6)
    assert all(np.isfinite(potential).all() for potential in result.potentials)
    assert_allclose(result.map(np.indices((90, 70))[0])[:3, 0], [87, 88, 89], atol=1e-4)


def test_a_large_grid_chooses_the_product_and_stays_usable():
    (a, b), grid = images(2, (150, 140)), fastot.Grid((150, 140), "sqeuclidean")
    result = pickle.loads(pickle.dumps(fastot.sinkhorn(a, b, grid, 2.0, tol=1e-4, normalize=True)))
    assert isinstance(result._solution, SeparablePlan)
    plan, a, b = result.sparse_plan, a.ravel() / a.sum(), b.ravel() / b.sum()
    assert plan.has_canonical_format and marginal_error(plan, a, b) < 2e-4
    listed = plan.tocoo()
    moves = np.subtract(divmod(listed.row, 140), divmod(listed.col, 140))
    assert (moves**2).sum(axis=0) @ listed.data == pytest.approx(result.cost, rel=1e-5)
    assert_allclose(result.map(b), plan @ b / a, rtol=1e-4)
    assert fastot.sinkhorn(a, b, grid, 2.0, tol=1e-4, init=result.potentials).n_iter <= 3


def test_a_sparse_plan_that_cannot_fit_is_refused():
    result = fastot.sinkhorn(None, None, fastot.Grid((700, 700), "cityblock"), 1e9)
    with pytest.raises(MemoryError, match="map"):
        _ = result.sparse_plan


def test_a_stored_kernel_takes_over_where_the_product_is_slow(monkeypatch):
    a, b = images(2, (48, 48))
    monkeypatch.setattr(ByAxes, "PATIENCE", 4)
    found = fastot.sinkhorn(a, b, SQUARED, 9.0, normalize=True)
    wanted = fastot.sinkhorn(a.ravel(), b.ravel(), SQUARED.matrix(), 9.0, normalize=True)
    assert found.converged and found.cost == pytest.approx(wanted.cost, rel=1e-5)
    assert found.n_iter > 4


def test_falling_short_warns():
    with pytest.warns(fastot.ConvergenceWarning):
        result = fastot.sinkhorn(*images(2, (48, 48)), SQUARED, 1.0, max_iter=5, normalize=True)
    assert not result.converged and result.marginal_error > 1e-6


@pytest.mark.parametrize("options", [{}, {"debias": True}, {"unbalanced": 30.0}])
def test_the_metric_routes_each_pair_by_itself(options):
    X = images(3, (48, 48))
    X[2, 5:] = 0
    metric = fastot.Sinkhorn(SQUARED, 20.0, **options)
    found = fastot.pairwise(X, metric=metric, n_jobs=2)
    assert np.array_equal(found, fastot.pairwise(X[::-1], X, metric=metric, n_jobs=1)[::-1])
    assert metric(X[1], X[0]) == found[0, 1]
    stored = metric.replace(cost=SQUARED.matrix())
    assert_allclose(found, fastot.pairwise(X.reshape(3, -1), metric=stored), 1e-4, 1e-9)


def test_threads_change_no_bit():
    a, b = images(2, (48, 48))
    one, two = (fastot.sinkhorn(a, b, SQUARED, 30.0, normalize=True, n_jobs=k) for k in (1, 2))
    assert one.cost == two.cost and np.array_equal(one.potentials, two.potentials)


def test_ctrl_c():
    X, metric = images(6, (300, 300)), fastot.Sinkhorn(SQUARED, 30.0, tol=1e-12)
    metric(X[0, :48, :48], X[1, :48, :48])
    metric = metric.replace(cost=SQUARED.replace(shape=(300, 300)), reg=0.5)
    assert_interruptible(lambda: metric.transport(X[0], X[1]))
    assert_interruptible(lambda: fastot.pairwise(X, metric=metric))


@pytest.mark.parametrize("sweeps", [None, 5])
def test_clouds_in_spatial_order_agree_with_their_matrix(monkeypatch, sweeps):
    rng, (a, b, _) = np.random.default_rng(0), random_problem(0, 300, 200, empty=0.2)
    points = fastot.Points(rng.random((300, 2)), rng.random((200, 2)), "sqeuclidean")
    wanted = fastot.sinkhorn(a, b, points.matrix(), 0.01, tol=1e-10, sweeps=sweeps)
    monkeypatch.setattr(direct, "_ORDERED_ENTRIES", 0)
    found = fastot.sinkhorn(a, b, points, 0.01, tol=1e-10, sweeps=sweeps)
    assert_allclose(found.sparse_plan.toarray(), wanted.plan, atol=1e-9)
    assert fastot.sinkhorn(a, b, points, 0.01, init=found.potentials).n_iter <= 3 or sweeps


@pytest.mark.parametrize("reg", [1e9, 1e12, 1e30])
@pytest.mark.parametrize("rho", [None, 500.0])
def test_a_reg_that_dwarfs_the_costs(reg, rho):
    a, b = (image.ravel() / image.sum() for image in images(2, (48, 48)))
    found, wanted = (
        fastot.sinkhorn(a, b, c, reg, unbalanced=rho) for c in (SQUARED, SQUARED.matrix())
    )
    assert isinstance(found._solution, SeparablePlan)
    assert found.objective == pytest.approx(wanted.objective, rel=1e-9)
    assert_allclose(np.add.outer(*found.potentials), np.add.outer(*wanted.potentials), 1e-9, 1e-6)


def test_a_collection_stores_only_a_lanes_share_of_the_kernel(monkeypatch):
    sizes, allocate = [], direct.new_tiles
    monkeypatch.setattr(ByAxes, "PATIENCE", 1)

    def spy(*arguments):
        sizes.append((tiles := allocate(*arguments)).size)
        return tiles

    monkeypatch.setattr(direct, "new_tiles", spy)
    metric = fastot.Sinkhorn(fastot.Grid((70, 70), "sqeuclidean"), 30.0, tol=1e-4)
    fastot.paired(*images(4, (70, 70)).reshape(2, 2, 70, 70), metric=metric)
    assert len(sizes) == 2 and 8 * max(sizes) < 136e6 < 8 * 70**4
