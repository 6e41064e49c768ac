"""The neighbour index, and the estimators on metrics, on untidy collections."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import fastot
from fastot import EMD, Distance, Points, Sinkhorn, Sliced, estimators
from tests.naive.neighbors import check, nearest
from tests.untidy.inputs import draw, every_kind, seeds

DISTANCES = "euclidean", "sqeuclidean", "cityblock", "chebyshev", Distance(power=3)


def cloud_items(kind, seed):
    """Sixteen parts of the two clouds, some of which have what spoils them."""
    (x, y, a, b), rng = draw(kind, seed), np.random.default_rng(seed)
    parts = [
        (side, np.flatnonzero(rng.random(len(side[0])) < 0.3)) for side in [(x, a), (y, b)] * 8
    ]
    return [(points[[0, *part]], weights[[0, *part]]) for (points, weights), part in parts]


def histogram_items(kind, seed):
    """The points of both clouds as bins, and sixteen histograms on them, sparse or dense."""
    (x, y, a, b), rng = draw(kind, seed), np.random.default_rng(seed)
    items = np.r_[a, b] * (rng.random((16, a.size + b.size)) < rng.choice([0.1, 0.5, 0.95]))
    items[:, rng.integers(a.size)] += a.mean()
    return np.vstack([x, y]), items


def check_some(items, metric, turn):
    """By turns, the items ask about each other, or some ask about the rest."""
    check(*((items, None) if turn % 2 else (items[3:], items[:4])), metric, 1 + turn % 3)


@every_kind
def test_clouds(kind):
    for seed in seeds(1, 20):
        for turn, distance in enumerate(DISTANCES, seed):
            check_some(cloud_items(kind, seed), EMD(distance), turn)
        check_some(cloud_items(kind, seed), Sliced("sqeuclidean"), seed)


@every_kind
def test_histograms(kind):
    for seed in seeds(1, 20):
        bins, items = histogram_items(kind, seed)
        for turn, distance in enumerate(DISTANCES, seed):
            check_some(items, EMD(Points(bins, metric=distance)), turn)
        for turn, name in enumerate(("cityblock", "sqeuclidean"), seed):
            check_some(items, EMD(cdist(bins, bins, name)), turn)


@every_kind
@pytest.mark.filterwarnings("error::fastot.ConvergenceWarning")
def test_entropic_metrics(kind):
    for seed in seeds(1, 12):
        bins, items = histogram_items(kind, seed)
        name = DISTANCES[seed % 2]
        reg = 0.02 * np.quantile((costs := cdist(bins, bins, name))[costs > 0], 0.25)
        options = [{}, {"tol": 1e-3}, {"debias": True}][seed % 3]
        for X, cost in (items, Points(bins, metric=name)), (cloud_items(kind, seed), name):
            metric = Sinkhorn(cost, reg, max_iter=1000, **options)
            with contextlib.suppress(fastot.ConvergenceWarning):  # No bound holds for such a value.
                check_some(X[:8], metric, seed)


def spoil(place, far, name):
    """(items, queries, cost), in which `far` is one coordinate of one point."""
    rng = np.random.default_rng(0)
    if place in ("item", "query"):
        clouds = [rng.normal(size=(12, 2)) + 3 * rng.normal(size=2) for _ in range(205)]
        clouds[9 if place == "item" else 0][0, 0] = far
        return clouds[5:], clouds[:5], name
    bins = rng.normal(size=(40, 2))
    items = np.exp(-cdist(rng.normal(size=(205, 2)), bins, "sqeuclidean"))
    bins[0, 0], items[:, 0] = far, 1e-9 * (place == "trace") * items[:, 1:].sum(axis=1)
    items[9, 0] = 1
    return (
        items[5:],
        items[:5],
        cdist(bins, bins, name) if place == "array" else Points(bins, metric=name),
    )


@pytest.mark.parametrize("reg", [None, 0.05])
@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean", "chebyshev"])
@pytest.mark.parametrize("place", ["item", "query", "bin", "array"])
@pytest.mark.filterwarnings("ignore::fastot.ConvergenceWarning")  # of the outlier's own pairs
def test_one_outlier_does_not_stop_the_pruning(place, name, reg):
    def solved(far):
        items, queries, cost = spoil(place, far, name)
        index = fastot.NeighborIndex(items, metric=Sinkhorn(cost, reg) if reg else EMD(cost))
        return index.query(queries, 2).n_solved

    own = 200 * (place == "query")  # All items are equally far from the outlier, to float32.
    for far in (1e6, 9.96921e36):
        assert solved(far) <= 1.5 * solved(0) + own + 5


@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean"])
def test_nor_does_a_far_bin_that_holds_a_trace_of_every_item(name):
    spoilt = (spoil("trace", far, name) for far in (0, 1e6))
    near, far = (check(items, queries, EMD(cost), 2).n_solved for items, queries, cost in spoilt)
    assert far <= 1.5 * near


@every_kind
def test_estimators(kind):
    for seed in seeds(1, 6):
        bins, rows = histogram_items(kind, seed)
        name, labels = DISTANCES[seed % 2], np.arange(12) % 2
        for items, cost in (cloud_items(kind, seed), name), (rows, Points(bins, metric=name)):
            known, new, metric = items[:12], items[12:], EMD(cost)
            inner, outer = (fastot.pairwise(side, known, metric=metric) for side in (known, new))
            distances, indices = nearest(outer, 3)

            voters = estimators.NeighborsClassifier(metric, n_neighbors=3).fit(known, labels)
            assert_allclose(voters.predict_proba(new)[:, 1], labels[indices].mean(axis=1))
            graph = estimators.NeighborsTransformer(metric, n_neighbors=2).fit(known).transform(new)
            assert_array_equal(graph.indices, indices.ravel())
            assert_array_equal(graph.data, distances.ravel())

            model = estimators.KernelSVC(metric).fit(known, labels)
            between = inner[np.triu_indices(12, 1)]
            usual = np.median(between) or (np.median(between[between > 0]) if between.any() else 1)
            twin = SVC(kernel="precomputed").fit(np.exp(-inner / usual), labels)
            wanted = twin.decision_function(np.exp(-outer / usual))
            assert_allclose(model.decision_function(new), wanted, atol=5e-3)  # SVC's tol is 1e-3.


def test_an_outlier_hides_no_negative_distance():
    distances = cdist(points := np.r_[0:5, 1e20][:, None], points)
    distances[0, 1] = distances[1, 0] = -1
    with pytest.raises(ValueError, match="Negative"):
        estimators.KernelSVC("precomputed").fit(distances, np.arange(6) % 2)
