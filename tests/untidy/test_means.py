"""Barycenters, linearised transport and pixel clouds on untidy input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import sobel
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import fastot
from fastot import estimators
from fastot._entropic.barycenter import find_barycenter
from tests.naive.family import least_mean_cost
from tests.untidy.inputs import draw, every_kind, seeds


@every_kind
def test_barycenter(kind):
    for seed in seeds(3, 60):
        (x, y, a, b), rng = draw(kind, seed, 4 + seed % 17), np.random.default_rng(seed)
        bins, name = np.vstack([x, y]), ["sqeuclidean", "euclidean"][seed % 4 == 1]
        items = np.array([np.r_[a, 0 * b], np.r_[0 * a, b], rng.permutation(np.r_[a, b])])
        items, costs = items[: 2 + seed % 2], cdist(bins, bins, name)
        items /= items.sum(axis=1, keepdims=True)
        cost = costs if seed % 3 == 2 else fastot.Points(bins, metric=name)
        found = find_barycenter(items, cost, None, None, True, 1e-6, 20_000, 1, False)
        p, h, logs = found.histogram, found.logs, -costs / found.reg
        assert found.converged and p.min() >= 0 and p.sum() == pytest.approx(1), seed
        assert_array_equal(fastot.barycenter(items, cost, 1e6 * found.reg), p)

        for item, own in zip(items, h, strict=False):
            plan = np.exp(own[:, None] + logs - logsumexp(own[:, None] + logs, axis=0)) * item
            assert np.abs(plan.sum(axis=1) - p).sum() < 2e-6, seed
        assert np.abs(np.exp(h[-1] + logsumexp(h[-1] + logs, axis=1)) - p).sum() < 2e-6, seed
        assert p @ np.abs(h[:-1].mean(axis=0) - h[-1]) < 2e-6, seed

        if costs.max() < 1e9 * found.reg and costs.any():  # Beyond, the program is not accurate.
            unit = np.sqrt(costs.max() * found.reg)
            least = unit * least_mean_cost(items, costs / unit)
            ours = fastot.pairwise([p], items, metric=fastot.EMD(costs)).mean()
            assert ours - least < 0.5 * found.reg + 1e-5 * costs.max(), seed


@pytest.mark.parametrize("far", [1e6, 9.96921e36])
@pytest.mark.parametrize("mass", [0, 0.1])
def test_a_far_bin_that_needs_no_move_changes_no_barycenter(far, mass):
    rng = np.random.default_rng(0)
    bins, items = rng.normal(size=(30, 2)), rng.dirichlet(np.ones(30), 3)
    alone = fastot.barycenter(items, fastot.Points(bins, metric="sqeuclidean"))
    spoilt = fastot.Points(np.vstack([bins, [far, 0]]), metric="sqeuclidean")
    found = fastot.barycenter(np.c_[items, [mass] * 3], spoilt) * (1 + mass)
    assert np.abs(found - np.r_[alone, mass]).sum() < 0.02


def images_of(reference, cloud):
    """Where the plan of `emd` sends each point, on average."""
    (points, weights), size = cloud, len(reference)
    cost = fastot.Points(reference, points, "sqeuclidean")
    plan = fastot.emd(None, weights, cost, normalize=True).plan
    return size * np.einsum("ij,ijd->id", plan, points - reference[:, None]) + reference


@every_kind
def test_linearize(kind):
    for seed in seeds(5, 100):
        x, y, _, b = draw(kind, seed)
        model, costs = estimators.LinearTransport(len(x)), cdist(x, y, "sqeuclidean")
        model.reference_, model._axes = x, ()
        moves = fastot.linearize([(y, b)], x)
        assert_array_equal(model.transform([(y, b)]), moves)
        moves = moves.reshape(x.shape) * np.sqrt(len(x))
        plan = fastot.emd(None, b, costs, normalize=True).plan
        gaps = y - x[:, None]
        sizes = np.einsum("ij,ijd->id", plan, np.abs(gaps))
        wanted = np.einsum("ij,ijd->id", plan, gaps)
        if kind not in ("ties", "repeated points", "fill value"):  # Many plans are optimal there.
            assert (
                np.abs(moves / len(x) - wanted) <= 1e-9 * sizes + 1e-14 * np.abs(gaps).max(axis=1)
            ).all(), seed
        assert_allclose(moves.mean(axis=0), wanted.sum(axis=0), atol=1e-12 * sizes.sum(), rtol=0)
        assert np.square(moves).sum() / len(x) <= (1 + 1e-9) * (plan * costs).sum(), seed


@every_kind
def test_cloud_barycenter_ends_where_a_step_moves_nothing(kind):
    for seed in seeds(3, 100):
        x, y, _, _ = draw(kind, seed)
        clouds = [x[: len(y)], y, draw(kind, seed + 1, len(x), x.shape[1]).x[: len(y)]]
        if kind in ("fill value", "far offset"):  # Keep the costs that are paid within float64.
            clouds[2] = (x[: len(y)] + np.random.default_rng(seed).normal(size=y.shape))[::-1]
        found = fastot.cloud_barycenter(clouds, len(y), tol=1e-12, random_state=seed)
        middle, size = np.mean(clouds, axis=(0, 1)), np.abs(clouds).mean(axis=(0, 1))
        assert (np.abs(found.mean(axis=0) - middle) <= 1e-12 * size).all(), seed
        if kind in ("ties", "repeated points", "fill value"):  # Many plans are optimal there.
            continue
        matched = [c[linear_sum_assignment(cdist(found, c, "sqeuclidean"))[1]] for c in clouds]
        moves = np.array(matched) - found
        gain, objective = np.square(moves.mean(axis=0)).mean(), np.square(moves).mean()
        assert gain <= 1e-8 + 1e-13 * objective, seed  # An exact solve resolves no finer.


@pytest.mark.parametrize("spoilt", [slice(1), slice(None)], ids=["outlier", "far cloud"])
def test_far_points_do_not_end_the_cloud_barycenter_early(spoilt):
    clouds = np.random.default_rng(0).normal(size=(5, 40, 2))
    clouds[0, spoilt] += 1e4
    found = fastot.cloud_barycenter(list(clouds), 40)
    step = np.mean([images_of(found, (cloud, None)) for cloud in clouds], axis=0) - found
    assert np.square(step).mean() < 1e-5
    reference = estimators.LinearTransport(40).fit(list(clouds)).reference_
    assert np.square(fastot.linearize(list(clouds), reference).mean(axis=0)).sum() < 1e-3


@every_kind
def test_pixel_clouds(kind):
    for seed in seeds(3, 100):
        images = [np.abs(side) for side in draw(kind, seed)[:2]]
        clouds = estimators.PixelClouds(patch=1, strength=8, threshold=0.3).transform(images)
        for image, (points, weights) in zip(images, clouds, strict=True):
            ink = image / (image.max() or 1)
            if (kept := ink > 0.3 * (1 + 1e-6)).any():
                assert_allclose(weights, ink[kept] / ink[kept].sum())
                places = np.argwhere(kept) - weights @ np.argwhere(kept)
                slopes = [sobel(ink, axis, mode="constant")[kept] for axis in (0, 1)]
                assert_allclose(points, np.c_[places, *slopes], atol=1e-12)
