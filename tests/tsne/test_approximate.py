import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import fastot
from fastot._runtime import threads
from fastot._tsne import approximate, vectors
from fastot._tsne.vectors import Vectors
from tests.naive import tsne as naive
from tests.untidy.inputs import seeds

pytestmark = pytest.mark.usefixtures("sparse_rows_stay_sparse")
DATA = {
    "normal": lambda rng, n: rng.normal(size=(n, 20)),
    "manifold": lambda rng, n: np.sin(rng.normal(size=(n, 4)) @ rng.normal(size=(4, 50))),
    "heavy tails": lambda rng, n: rng.standard_cauchy((n, 12)),
    "far clusters": lambda rng, n: rng.normal(size=(n, 9)) + 1e7 * rng.integers(5, size=(n, 1)),
    "duplicates": lambda rng, n: rng.integers(2, size=(n, 6)) * 1.0,
    "one point": lambda rng, n: np.ones((n, 3)),
}


def distances(graph):
    return np.sort(graph.data.reshape(graph.shape[0], -1))


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("k", [5, 90])
@pytest.mark.parametrize("own", [True, False])
def test_recall_and_threads(kind, k, own):
    points = DATA[kind](np.random.default_rng(k), 6000)
    X, Q = points[:4000], None if own else 1.1 * points[4000:]
    wanted = distances(Vectors(X, False, "exact", 0).neighbors(Q, k, None, False))
    one, two = (Vectors(X, False, "approximate", 0).neighbors(Q, k, jobs, False) for jobs in (1, 2))
    assert_array_equal(one.indices, two.indices)
    assert (distances(one) <= wanted[:, -1:] * (1 + 1e-12)).mean() >= 0.95
    labels, queries = one.indices.reshape(-1, k), X if own else Q
    assert_allclose(one.data, np.linalg.norm(X[labels] - queries[:, None], axis=2).ravel())
    assert (np.diff(np.sort(labels)) > 0).all() and not (
        own and (np.arange(4000) == labels.T).any()
    )


def recalls(X, rows, k, neighbors="approximate"):
    """The share of its k nearest that each of these rows finds, by brute force."""
    labels = Vectors(X, False, neighbors, 0).neighbors(None, k, 1, False).indices.reshape(-1, k)
    true = cdist(X[rows], X)
    true[np.arange(len(rows)), rows] = np.inf
    last = np.partition(true, k - 1)[:, k - 1 : k]
    return (np.take_along_axis(true, labels[rows], 1) <= last * (1 + 1e-12)).mean(axis=1)


@pytest.mark.untidy
@pytest.mark.parametrize(("fill", "count"), [(1e20, 1), (-9999, 30), (9.96921e36, 300)])
def test_a_fill_value_leaves_the_recall_and_the_work_alone(fill, count):
    for seed in seeds(1, 10):
        X = naive.blobs(3000, 30, 20, seed=seed)[0]
        clean = approximate.Index(threads.SOLO, X, 30, 0).share
        X[:count, seed % 20] = fill
        found = recalls(X, np.arange(1000), 30)
        assert found.mean() >= 0.95 and found[:count].mean() >= 0.9
        assert approximate.Index(threads.SOLO, X, 30, 0).share < 2 * clean


def test_one_huge_entry_among_enough_points_for_the_default_to_approximate():
    X = naive.blobs(101_000, 60, 20)[0]
    X[7, 3] = 1e16
    assert recalls(X, np.arange(100, 400), 9, "auto").mean() >= 0.95


@pytest.mark.untidy
@pytest.mark.parametrize(("clusters", "k"), [(60, 90), (150, 15)])
def test_scattered_points_find_their_neighbours_too(clusters, k):
    for seed in seeds(1, 10):
        scattered = 10 * np.random.default_rng([seed, 1]).normal(size=(200, 50))
        X = np.vstack([scattered, naive.blobs(20_000, clusters, 50, 10, seed)[0]])
        found = recalls(X, np.arange(400), k)
        assert found[:200].mean() >= 0.9 and found[200:].mean() >= 0.95


def test_the_points_farthest_from_any_centre_have_a_check_of_their_own():
    X = DATA["manifold"](np.random.default_rng(0), 10_000)
    farthest = approximate.Index(threads.SOLO, X, 15, 0).homes.squared.argsort()[-200:]
    assert recalls(X, farthest, 15).mean() >= 0.95


def test_the_check_sees_a_filter_that_loses_points(monkeypatch):
    """A margin on the wrong side rules out true neighbours, so no number of cells is enough."""
    X, cells = DATA["manifold"](np.random.default_rng(0), 2000), approximate._cells
    assert approximate.Index(threads.SOLO, X, 15, 0).share < 0.5
    monkeypatch.setattr(approximate, "_cells", lambda *a: cells(*a)._replace(margin=2.0))
    assert approximate.Index(threads.SOLO, X, 15, 0).share == 1


def test_new_points_have_the_same_neighbours_in_any_batch():
    points = DATA["normal"](np.random.default_rng(0), 3000)
    source, new = Vectors(points[:2000], False, "approximate", 0), points[2000:]
    whole, part = (source.neighbors(Q, 15, 1, False) for Q in (new, new[:50]))
    assert (whole[:50] != part).nnz == 0


def test_the_check_is_not_counted_as_progress(capsys):
    X = DATA["normal"](np.random.default_rng(0), 700)
    fastot.affinities(X, 5, neighbors="approximate", progress=True)
    assert "700/700" in capsys.readouterr().err.split("\r")[-1]


@pytest.mark.parametrize("n", [2, 3, 40])
def test_few_points_are_searched_in_full(n):
    X = np.random.default_rng(n).normal(size=(n, 3))
    found, wanted = (fastot.affinities(X, 1, neighbors=way) for way in ("approximate", "exact"))
    assert abs(found - wanted).max() == 0


@pytest.mark.parametrize(
    ("kind", "n", "used"),
    [("manifold", 3001, True), ("manifold", 3000, False), ("flat", 3001, False)],
)
def test_auto_takes_it_only_for_many_points_and_where_it_saves_work(kind, n, used, monkeypatch):
    calls, search = [], approximate.Index.search
    monkeypatch.setattr(vectors, "_EXACT_POINTS", 3000)
    monkeypatch.setattr(approximate.Index, "search", lambda *a: calls.append(1) or search(*a))
    rng = np.random.default_rng(0)
    X = DATA["manifold"](rng, n) if kind == "manifold" else rng.normal(size=(n, 200))
    embedding = fastot.tsne(X, early_iter=1, n_iter=1, method="fast")
    assert len(calls) == used
    pickle.loads(pickle.dumps(embedding)).transform(X[:5])
    assert len(calls) == 2 * used
    assert used or abs(fastot.affinities(X) - fastot.affinities(X, neighbors="exact")).max() == 0


def test_other_input_is_refused():
    with pytest.raises(ValueError, match="needs dense vectors"):
        fastot.affinities(sparse.eye_array(9), 2, neighbors="approximate")
    with pytest.raises(ValueError, match='needs metric="euclidean"'):
        fastot.affinities(np.ones((9, 9)), 2, metric="precomputed", neighbors="approximate")
