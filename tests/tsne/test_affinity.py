import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

import fastot
from fastot._tsne.vectors import Vectors
from tests.naive import tsne as naive

pytestmark = pytest.mark.usefixtures("sparse_rows_stay_sparse")
X, _ = naive.blobs(120)
D = cdist(X, X)


def assert_same(P, expected, atol=1e-11):
    expected = expected.toarray() if sparse.issparse(expected) else expected
    np.testing.assert_allclose(P.toarray(), expected, atol=atol, rtol=0)


def knn_graph(D, k, diagonal=False):
    columns = naive.nearest(D, k)
    if diagonal:
        columns = np.column_stack([np.arange(len(D)), columns])
    values = np.take_along_axis(D, columns, axis=1)
    starts = np.arange(len(D) + 1) * columns.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=D.shape)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize(("k", "used"), [(None, 30), (12, 12), (500, 119)])
def test_matches_the_definition(metric, form, k, used):
    P = fastot.affinities(form(X), 10, metric=metric, k=k)
    assert isinstance(P, sparse.csr_array) and P.has_canonical_format
    assert (P != P.T).nnz == 0
    assert_same(P, naive.affinities(cdist(X, X, metric), 10, used), atol=1e-10)


@given(
    st.integers(0, 2**32),
    st.integers(2, 400),
    st.sampled_from([1, 2, 7, 15, 40]),
    st.sampled_from(["normal", "lattice", "distant", "outlier", "sparse"]),
)
def test_neighbours_are_exact_with_ties_to_the_lower_index(seed, n, d, kind):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(n, d))
    if kind == "lattice":
        points = points.round()
    elif kind == "distant":
        points += 1e8 * rng.integers(3, size=(n, 1))
    elif kind == "outlier":
        points[0] *= 1e30
    elif kind == "sparse":
        points = points.round() * (rng.random((n, d)) < 0.3)
    k = int(rng.integers(1, min(n, 30)))
    source = Vectors(sparse.csr_array(points) if kind == "sparse" else points, False, "exact", 0)
    graph = source.neighbors(None, k, 1, False).sorted_indices()
    true = cdist(points, points)
    expected = np.sort(naive.nearest(true, k), axis=1)
    np.testing.assert_allclose(
        np.sort(graph.data.reshape(n, k)), np.sort(np.take_along_axis(true, expected, 1)), 1e-13
    )
    if kind in ("normal", "lattice", "sparse"):  # Elsewhere, rounding makes and breaks ties.
        np.testing.assert_array_equal(graph.indices.reshape(n, k), expected)


@pytest.mark.parametrize("scale", [1e-200, 1e-18, 1e18, 1e200])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_scale_does_not_matter(scale, metric):
    data = D if metric == "precomputed" else X
    assert_same(*(fastot.affinities(data * s, 10, metric=metric) for s in (scale, 1)))


def test_every_form_of_the_distances_gives_the_same_p():
    expected = fastot.affinities(X, 10)
    squares, large_diagonal = D**2, D + 1e9 * np.eye(len(D))
    forms = [D, large_diagonal, knn_graph(D, 30), knn_graph(D, 30, True), knn_graph(D, 30).tolil()]
    for distances in forms:
        assert_same(fastot.affinities(distances, 10, metric="precomputed"), expected)
    assert_same(fastot.affinities(squares, 10, metric="precomputed", squared=True), expected)
    assert_same(fastot.affinities(knn_graph(D, 50), 10, metric="precomputed", k=30), expected)
    np.testing.assert_array_equal(D, cdist(X, X))
    np.testing.assert_array_equal(squares, D**2)


def test_a_graph_is_used_as_it_is():
    twins = np.vstack([X, X[:5]])
    distances = cdist(twins, twins)
    graph = knn_graph(distances, 50, diagonal=True)
    before = graph.copy()
    P = fastot.affinities(graph, 10, metric="precomputed")
    assert_same(P, naive.affinities(distances, 10, 50), atol=1e-10)
    np.testing.assert_array_equal(graph.indices, before.indices)
    np.testing.assert_array_equal(graph.data, before.data)


def test_multiscale_is_the_mean():
    expected = (naive.affinities(D, 5, 60) + naive.affinities(D, 20, 60)) / 2
    assert_same(fastot.affinities(X, [5, 20]), expected, atol=1e-10)


def test_a_ready_p_is_made_joint():
    P = fastot.affinities([[7, 3, 0], [1, 0, 0], [0, 4, 0]], metric="affinity")
    assert_same(P, np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.uint8),
        lambda x: x.reshape(-1, 2, 5),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    ],
)
def test_any_layout(form):
    whole = (5 * X + 128).round()
    assert_same(fastot.affinities(form(whole), 10), fastot.affinities(whole, 10), atol=0)


def broken_graph():
    graph = knn_graph(D, 30)
    graph.indices[7] = 10**6
    return graph


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X, {"perplexity": 0.9}, "between 1 and 119"),
        (X, {"perplexity": [5, 120]}, "between 1 and 119"),
        (X, {"perplexity": []}, "empty"),
        (X, {"k": 10}, "between 1 and 10"),
        (X[:1], {}, "at least 2 points"),
        (X[:, 0], {}, "reshape"),
        (np.where(X[3, 2] == X, np.nan, X), {}, r"X\[3, 2\] is nan"),
        (sparse.csr_array(np.where(X[3, 2] == X, np.inf, X)), {}, r"X\[3, 2\] is inf"),
        (X * (np.arange(120) != 4)[:, None], {"metric": "cosine"}, "row 4 of X"),
        (X, {"metric": "taxicab"}, "metric must be"),
        (X, {"metric": "precomputed"}, "square"),
        (-D, {"metric": "precomputed"}, r"X\[0, 1\]"),
        (knn_graph(D, 20), {"metric": "precomputed"}, "row 0 of X has 20 neighbours"),
        (broken_graph(), {"metric": "precomputed"}, "is a damaged sparse matrix"),
        (D, {"metric": "precomputed", "neighbors": "pynndescent"}, "euclidean"),
        (-D, {"metric": "affinity"}, r"X\[0, 1\]"),
        (np.eye(5), {"metric": "affinity"}, "links no two points"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(ValueError, match=message):
        fastot.affinities(data, **options)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_outlier_excuses_no_negative_distance(form):
    distances = D.copy()
    distances[0, 1:] = distances[1:, 0] = 1e20
    distances[2, 3] = -1e-9
    fastot.affinities(form(distances), 119, metric="precomputed")
    distances[2, 3] = -1
    with pytest.raises(ValueError, match=r"X\[2, 3\] is -1"):
        fastot.affinities(form(distances), 119, metric="precomputed")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fill", [0, 1e16, 9.96921e36])
def test_pynndescent_leaves_each_point_out_and_bears_a_fill_value(monkeypatch, form, fill):
    """It takes a minute to compile, so an exact search in float32 stands in for it."""
    twins = np.vstack([X, X[:5]])
    twins[10:50, 3] = fill

    def descend(points, n_neighbors, random_state, n_jobs):
        points = points.toarray() if sparse.issparse(points) else points
        distances = np.square(points[:, None] - points).sum(axis=2, dtype=np.float32)
        labels = distances.argsort(axis=1, kind="stable")[:, :n_neighbors]
        return SimpleNamespace(neighbor_graph=(labels, np.take_along_axis(distances, labels, 1)))

    monkeypatch.setitem(sys.modules, "pynndescent", SimpleNamespace(NNDescent=descend))
    P = fastot.affinities(form(twins), 10, neighbors="pynndescent")
    assert_same(P, fastot.affinities(twins, 10))
