import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastot
from fastot._tsne import approximate, vectors
from fastot._tsne.vectors import Vectors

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
