import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

import fastot
from tests.naive import tsne as naive

ALL, ALL_LABELS = naive.blobs(260)
X, NEW, LABELS, NEW_LABELS = ALL[:200], ALL[200:], ALL_LABELS[:200], ALL_LABELS[200:]


def inputs(metric):
    if metric == "precomputed":
        return cdist(X, X), cdist(NEW, X)
    if metric == "affinity":
        return fastot.affinities(X, 10), np.exp(-cdist(NEW, X, "sqeuclidean") / 2)
    return X, NEW


@pytest.mark.parametrize("method", ["exact", "fast"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed", "affinity"])
def test_a_point_joins_its_cluster_whatever_its_batch(method, metric):
    data, new = inputs(metric)
    found = fastot.tsne(data, perplexity=10, metric=metric, method=method)
    before = found.coords.copy()
    places = found.transform(new, n_jobs=2)
    np.testing.assert_array_equal(LABELS[cdist(places, before).argmin(axis=1)], NEW_LABELS)
    np.testing.assert_array_equal(found.transform(new[7:8], n_jobs=1), places[7:8])
    np.testing.assert_array_equal(found.transform(new[::-1]), places[::-1])
    np.testing.assert_array_equal(found.transform(sparse.csr_array(new)).round(3), places.round(3))
    np.testing.assert_array_equal(found.coords, before)
    assert found.transform(new[:0]).shape == (0, 2)


@pytest.mark.parametrize("method", ["exact", "fast"])
@pytest.mark.parametrize(("n_components", "dof"), [(1, 1), (2, 1), (3, 0.5), (2, np.inf)])
def test_a_place_minimises_its_divergence(method, n_components, dof):
    found = fastot.tsne(X, perplexity=10, method=method, n_components=n_components, dof=dof)
    for point, place in zip(NEW[:5], found.transform(NEW[:5]), strict=True):
        distances = cdist([point], X)[0]
        nearest = distances.argsort()[:15]
        p = naive.conditional(distances[nearest], 5)[0]

        def divergence(at, p=p, nearest=nearest):
            log_w = naive.log_weights(np.vstack([at, found.coords]), dof)[0, 1:]
            return np.logaddexp.reduce(log_w) - p @ log_w[nearest]

        assert divergence(place) < minimize(divergence, place).fun + 1e-3


def test_a_row_of_huge_affinities_leaves_the_others_alone():
    P, new = inputs("affinity")
    found = fastot.tsne(P, metric="affinity", early_iter=20, n_iter=20)
    rows = new[:2] * [[1e300], [1e-30]]
    np.testing.assert_array_equal(found.transform(rows)[1:], found.transform(rows[1:]))


def test_a_map_owns_its_data_and_pickles():
    refilled = X.copy()
    found = fastot.tsne(refilled, perplexity=10)
    places = found.transform(NEW)
    refilled[:] = 0
    restored = pickle.loads(pickle.dumps(found))
    np.testing.assert_array_equal(restored.transform(NEW), places)
    assert repr(restored) == repr(found) and len(repr(found)) < 80


def test_a_map_does_not_keep_precomputed_distances():
    found = fastot.tsne(cdist(X, X), metric="precomputed", k=35, early_iter=0, n_iter=0)
    assert len(pickle.dumps(found)) < 10_000 + 12 * found.affinities.nnz + 4 * len(X)


@pytest.mark.parametrize(
    ("metric", "new", "message"),
    [
        ("euclidean", NEW[:, :3], "3 features"),
        ("euclidean", NEW[0], r"\(1, d\)"),
        ("euclidean", NEW * np.nan, r"X_new\[0, 0\]"),
        ("euclidean", np.vstack([NEW, NEW[0] * 1e30]), "row 60 of X_new.*scale it"),
        ("precomputed", cdist(NEW, NEW), "each of the 200 points"),
        ("precomputed", -cdist(NEW, X), r"X_new\[0, 0\]"),
        ("affinity", np.eye(200)[:2] * [[1], [0]], "row 1 of X_new"),
    ],
)
def test_bad_input(metric, new, message):
    found = fastot.tsne(inputs(metric)[0], metric=metric, early_iter=0, n_iter=0)
    with pytest.raises(ValueError, match=message):
        found.transform(new)


def test_refuses_other_columns():
    frame = pd.DataFrame(X, columns=list("abcdefghij"))
    found = fastot.tsne(frame, early_iter=0, n_iter=0)
    with pytest.raises(ValueError, match="columns"):
        found.transform(frame[frame.columns[::-1]])
