"""Code that was written for scikit-learn's estimators."""

import inspect
import pickle
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import manifold
from sklearn.datasets import load_digits
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import make_pipeline

import fastot
from fastot.estimators import TSNE, KernelSVC, LinearTransport, NeighborsClassifier, PixelClouds

DIGITS = load_digits()
IMAGES, ROWS, LABELS = DIGITS.images[:60], DIGITS.data[:60], DIGITS.target[:60]
X = np.random.default_rng(0).normal(size=(60, 4))
EXACT = fastot.EMD(fastot.Grid((8, 8)))


def test_tsne_takes_all_of_scikit_learns_parameters(capsys):
    theirs = {p.name: p.default for p in inspect.signature(manifold.TSNE).parameters.values()}
    theirs.pop("n_iter", None)
    model = TSNE(**theirs | {"max_iter": 260, "verbose": 1, "random_state": 0}).fit(X)
    assert model.n_iter_ == 260 and "KL divergence after 260" in capsys.readouterr().out
    assert_array_equal(model.embedding_, fastot.tsne(X, method="fast", n_iter=110).coords)
    assert TSNE(max_iter=20).fit(X).n_iter_ == 20


def powered(u, v, power):
    return np.abs(u - v).sum() ** power


@pytest.mark.parametrize(
    ("metric", "parameters"),
    [
        *((name, {}) for name in ("manhattan", "l2", "sqeuclidean", "correlation", "chebyshev")),
        *((name, {}) for name in ("seuclidean", "mahalanobis", "canberra", "nan_euclidean")),
        ("minkowski", {"p": 3}),
        (powered, {"power": 0.5}),
    ],
)
@pytest.mark.parametrize("method", ["exact", "barnes_hut"])
def test_tsne_under_any_metric(metric, parameters, method):
    items = np.where(X > 2, np.nan, X) if metric == "nan_euclidean" else X
    options = {"perplexity": 5, "init": X[:, :2] * 1e-4, "max_iter": 5, "method": method}
    model = TSNE(metric=metric, metric_params=parameters, **options).fit(items)
    D = pairwise_distances(items, metric=metric, **parameters)
    expected = TSNE(metric="precomputed", **options).fit(D)
    assert_allclose(model.embedding_, expected.embedding_, atol=1e-4)
    assert pickle.loads(pickle.dumps(model)).transform(items[:3] + 0.1).shape == (3, 2)


@pytest.mark.parametrize(
    ("items", "metric"), [(X, "manhattan"), (sparse.csr_array(X), "l1"), (ROWS > 8, "jaccard")]
)
def test_another_metric_still_starts_by_pca(items, metric):
    assert TSNE(metric=metric, init="pca", perplexity=5).fit(items).kl_divergence_ < 1


@pytest.mark.parametrize(
    "options", [{"metric": "nope"}, {"learning_rate": "fast"}, {"metric_params": {"p": 1}}]
)
def test_tsne_refuses(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        TSNE(**options).fit(X)


def test_kneighbors_without_distances():
    model = NeighborsClassifier(EXACT).fit(IMAGES, LABELS)
    assert_array_equal(model.kneighbors(IMAGES[:4], 3, False), model.kneighbors(IMAGES[:4], 3)[1])


def test_gamma_by_name():
    scaled, default = (KernelSVC(EXACT, gamma=g).fit(IMAGES, LABELS) for g in ("scale", None))
    assert scaled.gamma_ == default.gamma_
    with pytest.raises(ValueError, match="scale"):
        KernelSVC(EXACT, gamma="auto").fit(IMAGES, LABELS)


@pytest.mark.parametrize(("fitted", "asked"), [(IMAGES, ROWS), (ROWS, IMAGES)])
def test_images_and_their_flat_rows_are_alike(fitted, asked):
    for model in (KernelSVC(EXACT), NeighborsClassifier(EXACT)):
        expected = model.fit(fitted, LABELS).predict(fitted[:9])
        assert_array_equal(model.predict(asked[:9]), expected)
        assert_array_equal(model.predict(sparse.csr_array(ROWS[:9])), expected)
        with pytest.raises(ValueError, match="features"):
            model.predict(ROWS[:, :60])
    model = TSNE(metric=EXACT, perplexity=5, max_iter=9).fit(fitted)
    assert_array_equal(model.transform(asked[:3]), model.transform(fitted[:3]))


def test_a_pipeline_on_pixel_clouds_takes_flat_rows():
    model = make_pipeline(PixelClouds(), LinearTransport(8)).fit(IMAGES)
    assert_array_equal(model.transform(ROWS[:3]), model.transform(IMAGES[:3]))


def test_tsne_follows_numpys_seed_and_tells_its_learning_rate():
    def fit(seed):
        np.random.seed(seed)
        return TSNE(init="random", random_state=None, max_iter=5).fit(X)

    assert_array_equal(fit(1).embedding_, fit(1).embedding_)
    assert not np.array_equal(fit(1).embedding_, fit(2).embedding_)
    assert fit(1).learning_rate_ == len(X) / TSNE().early_exaggeration / 4
    assert TSNE(learning_rate=7, max_iter=5).fit(X).learning_rate_ == 7


def test_a_learning_rate_takes_scikit_learns_step():
    """Both start with no momentum. Their first gains are 0.8 and 0.81."""
    steps, start = [], 1e-4 * (X - X.mean(axis=0))[:, :2]
    options = {"learning_rate": 200, "init": start, "method": "exact", "perplexity": 5}
    theirs = manifold.TSNE(**options, max_iter=250)
    descend = manifold._t_sne._gradient_descent

    def one_step(*arguments, **keywords):
        steps.append(descend(*arguments, **keywords | {"it": 0, "max_iter": 1}))
        return steps[-1]

    with mock.patch.object(manifold._t_sne, "_gradient_descent", one_step):
        theirs.fit(X)
    ours = TSNE(**options, max_iter=1).fit(X)
    expected = (steps[0][0].reshape(-1, 2) - start) / 0.8
    assert_allclose((ours.embedding_ - start) / 0.81, expected, atol=1e-3 * abs(expected).max())
    assert ours.learning_rate_ == theirs.learning_rate_ == 200


@pytest.mark.parametrize("rate", [200, None, "auto"])
@pytest.mark.parametrize("versioned", [True, False])
def test_a_pickle_in_the_earlier_unit_keeps_its_steps(rate, versioned):
    own = rate if rate == 200 else None
    state = vars(TSNE(max_iter=9)) | {"learning_rate": rate, "learning_rate_": own or 60 / 12}
    model = TSNE.__new__(TSNE)
    model.__setstate__((1, state) if versioned else state)
    told = model.learning_rate_
    expected = fastot.tsne(X, learning_rate=own, early_iter=9, n_iter=0).coords
    assert_array_equal(pickle.loads(pickle.dumps(model)).fit(X).embedding_, expected)
    assert model.fit(X).learning_rate_ == told


def test_scikit_learns_kernel_in_three_dimensions():
    theirs = manifold.TSNE(3, method="exact", perplexity=5, max_iter=400, random_state=0).fit(X)
    P, coords = fastot.affinities(X, 5, k=59), theirs.embedding_ * (1.5 / 2) ** 0.5
    assert fastot.kl_divergence(P, coords, dof=1.5) == pytest.approx(theirs.kl_divergence_, 0.01)


def test_tsne_takes_any_perplexity_below_the_number_of_items():
    assert np.isfinite(TSNE(perplexity=29.5, max_iter=5).fit_transform(X[:30])).all()
    with pytest.raises(ValueError, match="perplexity"):
        TSNE(perplexity=30).fit(X[:30])


@pytest.mark.parametrize("indefinite", ["shift", "keep"])
def test_items_of_weight_0_take_no_part_in_an_svm(indefinite):
    model, weights = KernelSVC(EXACT, indefinite=indefinite), np.arange(60) % 3 > 0
    wanted = model.fit(ROWS[weights], LABELS[weights]).decision_function(ROWS)
    assert_allclose(model.fit(ROWS, LABELS, weights).decision_function(ROWS), wanted, atol=1e-9)


def test_the_digit_pipeline_names_its_features():
    pipeline = make_pipeline(PixelClouds(), LinearTransport(4)).fit(IMAGES)
    assert len(set(pipeline.get_feature_names_out())) == pipeline.transform(IMAGES).shape[1]
    assert len(pipeline[0].get_feature_names_out()) == pipeline[0].transform(IMAGES)[0][0].shape[1]


@pytest.mark.parametrize("metric", ["l2", "minkowski", "sqeuclidean"])
def test_other_names_for_the_euclidean_distance_survive_a_far_offset(metric):
    X = np.random.default_rng(0).normal(size=(60, 3)) + 1e9
    options = {"perplexity": 5, "init": "random", "random_state": 0, "early_iter": 0, "n_iter": 1}
    distances = cdist(X, X, "sqeuclidean" if metric == "sqeuclidean" else "euclidean")
    wanted = TSNE(metric="precomputed", **options).fit(distances).kl_divergence_
    assert TSNE(metric=metric, **options).fit(X).kl_divergence_ == pytest.approx(wanted, rel=1e-9)
