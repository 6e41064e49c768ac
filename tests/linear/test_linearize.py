import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastot
from fastot import cloud_barycenter, linearize
from fastot._model import collection
from fastot.estimators import LinearTransport, PixelClouds

ot = pytest.importorskip("ot")


def weighted(rng, sizes, axes):
    """Clouds of any mass, with some points of weight 0."""
    return [
        (rng.normal(size=(m, axes)) + rng.normal(), rng.random(m) * (np.arange(m) % 5 < 4))
        for m in sizes
    ]


def twin(reference, points, weights):
    size, costs = len(reference), ot.dist(reference, points)
    plan = ot.emd(ot.unif(size), weights / weights.sum(), costs, numItermax=10**8)
    return (size * plan @ points - reference).ravel() / np.sqrt(size), np.vdot(plan, costs)


@pytest.mark.parametrize(
    ("size", "sizes", "axes"),
    [
        (20, [1, 7, 20, 90, 33], 3),
        (1, [5, 1], 2),
        (9, [30, 4, 200], 1),  # on a line
        (6, [3000, 10], 2),  # stars
        (150, [20, 900, 700], 40),  # stored costs
        (1900, [30, 2900], 2),  # from coarse to fine
    ],
)
def test_rows_are_pots_maps(size, sizes, axes):
    rng = np.random.default_rng(size)
    clouds, reference = weighted(rng, sizes, axes), rng.normal(size=(size, axes))
    for row, cloud in zip(linearize(clouds, reference), clouds, strict=True):
        expected, cost = twin(reference, *cloud)
        assert_allclose(row, expected, atol=1e-9)
        assert row @ row <= cost * (1 + 1e-12)


@pytest.mark.parametrize("scale", [1, 1e-120, 1e120])
def test_a_matching_keeps_the_whole_distance(scale):
    reference, *clouds = np.random.default_rng(0).normal(size=(4, 40, 8)) * scale
    norms = np.square(linearize(clouds, reference)).sum(axis=1)
    assert_allclose(
        norms, fastot.pairwise([reference], clouds, metric=fastot.EMD("sqeuclidean"))[0]
    )


def test_a_row_depends_on_its_cloud_alone(monkeypatch):
    rng = np.random.default_rng(1)
    clouds, reference = weighted(rng, rng.integers(1, 40, 70), 2), rng.normal(size=(12, 2))
    whole = linearize(clouds, reference, n_jobs=1)
    monkeypatch.setattr(collection, "_MOST_CLOUDS", 32)
    assert_array_equal(linearize(clouds[::-1], reference, n_jobs=2), whole[::-1])
    assert linearize([], reference).shape == (0, 24)
    for bad, message in (
        ((clouds[0][0] * np.nan, clouds[0][1]), r"X\[70\]\[0\]\[0, 0\] is nan"),
        ((clouds[0][0], -clouds[0][1]), r"X\[70\]"),
        (np.ones((3, 5)), r"X\[70\] has 5 coordinates"),
    ):
        for call in (lambda X: linearize(X, reference), LinearTransport(3, subsample=5).fit):
            with pytest.raises(ValueError, match=message):
                call([*clouds, bad])
    with pytest.raises(ValueError, match=r"X\[32\] has 5 coordinates a point, but X\[0\] has 2"):
        linearize([*clouds[:32], np.ones((3, 5))], reference)


def test_bad_arguments_are_named():
    frame = pd.DataFrame(np.eye(2), columns=["u", "v"])
    with pytest.raises(TypeError, match="must be a list of point clouds"):
        linearize(np.ones((3, 4, 2)), frame)
    with pytest.raises(ValueError, match="reference has 2 coordinates a point, but the clouds"):
        linearize([np.ones((4, 3))], frame)
    with pytest.raises(ValueError, match="order"):
        linearize([frame[["v", "u"]]], frame)
    with pytest.raises(ValueError, match="order"):
        LinearTransport(2).fit([frame]).transform([frame[["v", "u"]]])
    with pytest.raises(MemoryError, match="smaller reference"):
        linearize([frame] * 10**6, np.ones((10**6, 2)))
    with pytest.raises(ValueError, match="holds no items"):
        cloud_barycenter([], 3)
    with pytest.raises(ValueError, match="init has 2 points, but size is 3"):
        cloud_barycenter([frame], 3, init=frame)
    with pytest.raises(ValueError, match="but X has 1 items"):
        cloud_barycenter([frame], 3, weights=[1, 2])


@pytest.mark.parametrize("seed", range(5))
def test_the_barycenter_is_pots_from_the_same_start(seed):
    rng = np.random.default_rng(seed)
    clouds, start = weighted(rng, [30, 45, 12, 60], 3), rng.normal(size=(16, 3))
    weights = rng.dirichlet(np.ones(4))
    points, masses = [c[0] for c in clouds], [c[1] / c[1].sum() for c in clouds]
    expected = ot.lp.free_support_barycenter(
        points, masses, start, weights=weights, numItermax=1000, stopThr=1e-20
    )
    found = cloud_barycenter(clouds, 16, weights=3 * weights, init=start, tol=1e-20)
    assert_allclose(found, expected, atol=1e-9)


def test_the_barycenter_of_shifted_copies_is_the_mean_shift():
    rng = np.random.default_rng(0)
    cloud, shifts = rng.normal(size=(25, 2)) + 1e6, rng.normal(size=(40, 2))
    for X, middle in ([cloud + shift for shift in shifts], shifts.mean(axis=0)), ([cloud] * 3, 0):
        found = cloud_barycenter(X, 25)
        assert_allclose(np.sort(found - middle, axis=0), np.sort(cloud, axis=0), atol=1e-8, rtol=0)


def test_the_barycenter_is_seeded_and_says_when_it_falls_short():
    clouds = weighted(np.random.default_rng(0), [40] * 9, 2)
    found = cloud_barycenter(clouds, 400, n_jobs=1)  # more points than the clouds have
    assert_array_equal(cloud_barycenter(clouds, 400, n_jobs=2), found)
    assert not np.array_equal(cloud_barycenter(clouds, 400, random_state=1), found)
    settled = cloud_barycenter(clouds, 400, init=found, tol=1e-14)
    assert np.abs(linearize(clouds, settled).mean(axis=0)).max() < 1e-12
    assert (settled - found).std() < 0.01 * found.std(axis=0).min()  # The default stops near it.
    with pytest.warns(fastot.ConvergenceWarning, match="raise max_iter"):
        cloud_barycenter(clouds, 20, max_iter=1)


class OnInk(Pipeline):
    """A pipeline does not pass its first step's tags on."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self[0].__sklearn_tags__().input_tags.positive_only
        return tags


def cannot_apply(estimator):
    mutates = "a Pipeline fits its own steps"
    names = "check_estimators_overwrite_params", "check_dont_overwrite_parameters"
    return dict.fromkeys(names, mutates) if hasattr(estimator, "steps") else {}


# Most checks need arrays on both sides, which only the two steps together have.
@parametrize_with_checks(
    [
        PixelClouds(),
        LinearTransport(),
        OnInk([("clouds", PixelClouds(shape=(1, -1))), ("linear", LinearTransport(3))]),
    ],
    expected_failed_checks=cannot_apply,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_pipeline_classifies_pickles_and_inverts():
    X, y = load_digits().images, load_digits().target
    model = make_pipeline(PixelClouds(), LinearTransport(32), PCA(100, random_state=0), SVC(C=10))
    assert model.fit(X[:700], y[:700]).score(X[700:1000], y[700:1000]) > 0.96
    copy = pickle.loads(pickle.dumps(model))
    linear, vectors = model[1], model[:2].transform(X[:9])
    assert_array_equal(copy[:2].transform(X[:9]), vectors)
    assert_array_equal(copy[:2].set_output(transform="pandas").transform(X[:9]).values, vectors)
    assert len(linear.get_feature_names_out()) == vectors.shape[1] == 32 * 20
    assert_allclose(linear.transform(linear.inverse_transform(vectors)), vectors, atol=1e-12)
    with pytest.raises(ValueError, match="but the vectors have 640"):
        linear.inverse_transform(vectors[:, 1:])
