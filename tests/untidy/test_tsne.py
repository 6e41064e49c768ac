"""t-SNE on the untidy inputs.

Which of two equally far neighbours is taken, and what a far point makes of its distances, can rest
on their last bit. So the neighbours are held against brute force, and all that follows from them is
held against the naive twin on those very neighbours.
"""

import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import entropy

import fastot
from fastot._tsne.vectors import Vectors
from fastot.estimators import TSNE
from tests.naive import tsne as naive
from tests.untidy.inputs import draw, every_kind, seeds

pytestmark = pytest.mark.usefixtures("sparse_rows_stay_sparse")
FORMS = np.asarray, sparse.csr_array


def points_of(kind, seed, n=None, axes=None):
    """Both clouds together, and a perplexity that is not whole, so that it equals no tie's size."""
    points = np.vstack(draw(kind, seed, n, axes)[:2])
    return points, 1.1 + np.random.default_rng(seed).random() * min(len(points) / 4, 10)


@contextmanager
def warns_if(expected):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fastot.ConvergenceWarning)
        yield
    assert [w.category for w in caught] == [fastot.ConvergenceWarning] * bool(expected)


def true_distances(Q, X, metric):
    """Those under the cosine are half the squared chords, which do not cancel."""
    if metric == "euclidean":
        return cdist(Q, X)
    Q, X = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (Q, X))
    return cdist(Q, X, "sqeuclidean") / 2


def checked_neighbours(X, Q, k, metric="euclidean", form=np.asarray, search="exact"):
    """The distances and the labels that the search finds, once brute force has agreed."""
    source = Vectors(form(X), metric == "cosine", search, 0)
    graph = source.neighbors(None if Q is None else form(Q), k, 1, False)
    found, labels = graph.data.reshape(-1, k), graph.indices.reshape(-1, k)
    true = true_distances(X if Q is None else Q, X, metric)
    if Q is None:
        np.fill_diagonal(true, np.inf)
    root, slack = (0.5, 1e-15) if metric == "cosine" else (1, 0)  # A unit vector is rounded.
    assert np.diff(np.sort(labels)).all()
    assert_allclose(found**root, np.take_along_axis(true, labels, 1) ** root, 1e-13, slack)
    is_near = found**root <= np.sort(true)[:, k - 1 : k] ** root * (1 + 1e-13) + slack
    assert is_near.mean() >= (1 if search == "exact" else 0.95)
    if search == "exact":
        assert_allclose(np.sort(found) ** root, np.sort(true)[:, :k] ** root, 1e-13, slack)
    return found, labels


def conditionals(distances, labels, n, perplexity):
    """p(j|i) as a dense matrix, and the bandwidths."""
    rows, sigma = zip(*(naive.conditional(row, perplexity) for row in distances), strict=True)
    C = np.zeros((len(labels), n))
    np.put_along_axis(C, labels, np.array(rows), 1)
    return C, np.array(sigma)


def nearest_of(D, k):
    labels = naive.nearest(D, k)
    return np.take_along_axis(D, labels, 1), labels


def joint(C):
    return (C + C.T) / (2 * len(C))


def assert_affinities(X, perplexity, distances, labels, **options):
    C, sigma = conditionals(distances, labels, len(labels), perplexity)
    with warns_if(not sigma.all()):
        P = fastot.affinities(X, perplexity, k=labels.shape[1], n_jobs=1, **options)
    assert_allclose(P.toarray(), joint(C), 0, 1e-7 / len(C))


@every_kind
def test_perplexity_search(kind):
    for seed in seeds(2, 30):
        X, perplexity = points_of(kind, seed)
        D, (x, y, _, _) = cdist(X, X), draw(kind, seed)
        others = nearest_of(D, len(X) - 1)
        across = cdist(x, np.vstack([y, y[:1], 2 * y]))
        every = np.tile(np.arange(across.shape[1]), (len(x), 1))
        for given, rows, options in [
            (D, others, {"exclude_diagonal": True}),
            (D**2, others, {"exclude_diagonal": True, "squared": True}),
            (across, (across, every), {}),
        ]:
            C, sigma = conditionals(*rows, given.shape[1], perplexity)
            with warns_if(not sigma.all()):
                found = fastot.perplexity_search(given, perplexity, n_jobs=1, **options)
            assert_allclose(found.perplexity, np.exp(entropy(C, axis=1)), 1e-8)
            assert_allclose(found.perplexity, np.exp(entropy(found.probabilities, axis=1)), 1e-12)
            if "squared" not in options or kind not in ("outlier", "heavy tails"):  # They round.
                assert_allclose(found.probabilities, C, 0, 1e-7)
                assert_allclose(found.sigma, sigma, 1e-6)


@every_kind
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_affinities_of_vectors(kind, metric):
    for seed in seeds(1, 20):
        X, perplexity = points_of(kind, seed)
        if metric == "cosine":
            X[~X.any(axis=1)] = 1
        k = min(int(3 * perplexity), len(X) - 1)
        for form, search in [(FORMS[0], "exact"), (FORMS[1], "exact"), (FORMS[0], "approximate")]:
            found = checked_neighbours(X, None, k, metric, form, search)
            assert_affinities(form(X), perplexity, *found, metric=metric, neighbors=search)


@every_kind
@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_neighbours_among_many_cells(kind, search):
    for seed in seeds(1, 12):
        x, y, _, _ = draw(kind, seed, 700)
        k, metric = (5, 15, 40)[seed % 3], "cosine" if seed % 4 == 3 else "euclidean"
        x[~x.any(axis=1)] = y[~y.any(axis=1)] = 1
        checked_neighbours(np.vstack([x, y[:300]]), None, k, metric, search=search)
        checked_neighbours(x, y, k, metric, search=search)


@every_kind
def test_affinities_of_distances_and_of_clouds(kind):
    for seed in seeds(1, 20):
        X, perplexity = points_of(kind, seed)
        D, k = cdist(X, X), min(int(3 * perplexity), len(X) - 1)
        graph = sparse.coo_array((D.ravel(), np.indices(D.shape).reshape(2, -1)))
        for given in (D, graph):
            assert_affinities(given, perplexity, *nearest_of(D, k), metric="precomputed")
        x, y, a, b = draw(kind, seed, 16)
        clouds = [(np.array([x[i], y[i]]), np.array([a[i], b[i]])) for i in range(len(y))]
        metric = fastot.EMD("euclidean")
        D = fastot.pairwise(clouds, metric=metric, n_jobs=1)
        assert_affinities(clouds, 2.5, *nearest_of(D, 8), metric=metric)


@every_kind
def test_divergence_of_an_untidy_map_under_untidy_affinities(kind):
    for seed in seeds(2, 50):
        x, _, a, _ = draw(kind, seed)
        W = np.outer(a, a[::-1]) * (1 - np.eye(len(a)))
        for dof, form in zip((1, 0.5, 5, np.inf), 2 * FORMS, strict=True):
            expected = naive.kl_divergence(W / W.sum(), x, dof)
            found = fastot.kl_divergence(form(W), x, dof=dof, n_jobs=1)
            assert found == pytest.approx(expected, rel=1e-11, abs=1e-11)
        P = fastot.affinities(W, metric="affinity")
        assert_allclose(P.toarray(), (W + W.T) / (2 * W.sum()), 1e-13)


@every_kind
@pytest.mark.parametrize("method", ["exact", "fast"])
def test_maps_and_places(kind, method):
    for seed in seeds(1, 24):
        x, y, _, _ = draw(kind, seed, 30 + seed % 50)
        X, new, perplexity = np.vstack([x, y[5:]]), np.vstack([y[:5], x[abs(x).argmax(0)[:2]]]), 6.5
        n, is_matrix = len(X), (seed + len(kind)) % 3 == 0
        k = n - 1 if method == "exact" else 20
        if is_matrix:  # It starts from the spectrum, and vectors start from PCA.
            data, asked, metric = cdist(X, X), cdist(new, X), "precomputed"
            labels = asked.argsort(axis=1, kind="stable")[:, :14]
            own, theirs = nearest_of(data, k), (np.take_along_axis(asked, labels, 1), labels)
        else:
            form, metric = FORMS[seed % 2], "euclidean"
            data, asked = form(X), form(new)
            own = checked_neighbours(X, None, k, form=form)
            theirs = checked_neighbours(X, new, 14, form=form)
        options = {"perplexity": perplexity, "metric": metric, "method": method, "n_jobs": 1}
        C, sigma = conditionals(*own, n, perplexity)
        with warns_if(not sigma.all()):
            found = fastot.tsne(data, **options)
        with warns_if(not sigma.all()):
            model = TSNE(**options).fit(data)
        assert_allclose(found.sigma, sigma, 1e-6)
        assert found.kl == pytest.approx(naive.kl_divergence(joint(C), found.coords), abs=1e-6)
        assert found.kl < 0.6 * naive.kl_divergence(joint(C), 0 * found.coords)
        assert found.n_iter == model.n_iter_ == 550 and model.kl_divergence_ == found.kl
        assert_array_equal(model.embedding_, found.coords)

        rows, sigma = conditionals(*theirs, n, 4.5)
        with warns_if(not sigma.all()):
            places = found.transform(asked, perplexity=4.5, n_jobs=1)
        for p, place in zip(rows, places, strict=True):
            on_likeliest = naive.own_divergence(p, found.coords[p.argmax()], found.coords)
            assert naive.own_divergence(p, place, found.coords) < on_likeliest + 0.01
        with warnings.catch_warnings(action="ignore", category=fastot.ConvergenceWarning):
            assert_array_equal(model.transform(asked)[:1], found.transform(asked[:1], n_jobs=1))
