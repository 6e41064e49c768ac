import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

from fastot import EMD, Grid, NeighborIndex, Points, Sinkhorn, Sliced
from fastot._neighbors.search import search
from tests.naive.neighbors import check

DIGITS = load_digits().data
X = DIGITS[np.r_[:50, 3, 3, 20]]  # with duplicates
Q = DIGITS[np.r_[100:108, 3]]
PIXELS = Grid((8, 8))
SKEWED = PIXELS.matrix() + np.triu(np.ones((64, 64)))
SPOTS = np.random.default_rng(0).normal(size=(2, 64, 5))
METRICS = [
    EMD(PIXELS),
    EMD(Grid((8, 8), "sqeuclidean", (1.0, 0.3))),
    EMD(Grid((4, 4, 4), "cityblock")),
    EMD(Grid(-1)),
    EMD(Points(SPOTS[0], metric="cosine")),
    EMD(Points(*SPOTS)),
    EMD(PIXELS.matrix()),
    EMD(SKEWED),
    EMD(SKEWED - 20),
    EMD(np.where(SKEWED > 9, np.inf, SKEWED)),
    Sinkhorn(PIXELS, 0.2),
    Sinkhorn(SKEWED, 0.3, tol=1e-2),
    Sinkhorn(PIXELS, 1.0, debias=True),
    Sinkhorn(PIXELS, 1.0, unbalanced=2.0),
    Sinkhorn(PIXELS, 0.3, sweeps=3),
    Sliced(PIXELS, n_projections=4),
]


@pytest.mark.parametrize("metric", METRICS, ids=repr)
@pytest.mark.parametrize("queries", [Q, None], ids=["new", "own"])
def test_every_metric_agrees_with_brute_force(metric, queries):
    check(X, queries, metric, 4)


@pytest.mark.parametrize("metric", [EMD(PIXELS), Sinkhorn(PIXELS, 1.0, debias=True)], ids=repr)
def test_runs_and_threads_do_not_change_the_result(metric):
    index = pickle.loads(pickle.dumps(NeighborIndex(X, metric=metric)))
    whole, alone = index.query(k=3), index.query(k=3, n_jobs=1)
    assert whole.n_solved == alone.n_solved
    parts = [search(index._library, None, 3, run, 1) for run in (range(7), range(7, len(X)))]
    for others in ([alone], parts, [pickle.loads(pickle.dumps(whole))]):
        assert_array_equal(np.vstack([part.indices for part in others]), whole.indices)
        assert_array_equal(np.vstack([part.distances for part in others]), whole.distances)


def test_scikit_learn_reads_the_same_neighbours_from_the_graph():
    index = NeighborIndex(DIGITS[:40], metric=EMD(PIXELS))
    own, new = index.query(k=4), index.query(Q, k=4)
    reader = NearestNeighbors(n_neighbors=4, metric="precomputed").fit(own.graph())
    for near, read in ((own, reader.kneighbors()), (new, reader.kneighbors(new.graph()))):
        assert_array_equal(read[0], near.distances)
        assert_array_equal(read[1], near.indices)


@pytest.mark.parametrize("cost", [PIXELS, SKEWED - np.eye(64)], ids=["symmetric", "skewed"])
def test_graphs_start_with_the_item_and_keep_zeros(cost):
    near = NeighborIndex(X, metric=EMD(cost)).query(k=3)
    directed = np.full((len(X), len(X)), np.inf)
    np.put_along_axis(directed, near.indices, near.distances, axis=1)
    for symmetric, edges in ((False, directed), (True, np.minimum(directed, directed.T))):
        graph = near.graph(symmetric)
        assert isinstance(graph, sparse.csr_array)
        for i, row in enumerate(edges):
            stored = slice(graph.indptr[i], graph.indptr[i + 1])
            others = np.argsort(row, kind="stable")[: np.isfinite(row).sum()]
            assert_array_equal(graph.indices[stored], [i, *others])
            assert_array_equal(graph.data[stored], [0, *row[others]])


def test_the_index_owns_its_items():
    items = X.copy()
    index = NeighborIndex(items, metric=EMD(PIXELS))
    items[:] = 1
    assert index.query(X[7:8], k=1).indices.item() == 7


def test_no_queries_and_all_neighbours():
    assert check(X, X[:0], EMD(PIXELS), 2).graph().shape == (0, len(X))
    check(X, Q[:2], EMD(PIXELS), len(X))
    assert check(X[:12], None, EMD(PIXELS), 11).n_solved == 12 * 11 // 2


def test_bad_input_is_named():
    index = NeighborIndex(X[:5], metric=EMD(PIXELS))
    for call, error, message in [
        (lambda: NeighborIndex(X, metric="euclidean"), TypeError, "transport metric"),
        (lambda: NeighborIndex(X[:0], metric=EMD(PIXELS)), ValueError, "X has no items"),
        (lambda: NeighborIndex(X[:, :60], metric=EMD(PIXELS)), ValueError, "each item of X"),
        (lambda: index.query(k=5), ValueError, "only 4 others"),
        (lambda: index.query(Q, k=6), ValueError, "X has 5"),
        (lambda: index.query(Q, k=0), ValueError, "k must be at least 1"),
        (lambda: index.query(Q, k=1.0), TypeError, "k must be an integer"),
        (lambda: index.query(Q, n_jobs=0), ValueError, "n_jobs"),
        (lambda: index.query(Q[:, :60]), ValueError, "each item of Q"),
        (lambda: index.query([Q[0], 0 * Q[0]]), ValueError, r"Q\[1\] is all zeros"),
        (lambda: index.query(Q).graph(symmetric=True), ValueError, "without Q"),
    ]:
        with pytest.raises(error, match=message):
            call()
