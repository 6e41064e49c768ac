import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from fastot._runtime import threads
from fastot._tsne import regions
from fastot._tsne.frame import Frame
from fastot._tsne.vectors import Vectors


def with_rows(points, rows, values):
    points[rows] = values
    return points


def two_clusters(rng, x):
    return x + 1e9 * rng.integers(2, size=(len(x), 1))


OUTLIERS = {
    "first row": lambda rng, x: with_rows(x, 0, 1e9),
    "second row": lambda rng, x: with_rows(x, 1, 1e9),
    "beyond float32": lambda rng, x: with_rows(x, slice(5, 9), 1e60 * (1 + 1e-9 * x[:4])),
    "many rows": lambda rng, x: with_rows(x, slice(0, None, 50), 1e9 * x[::50]),
    "heavy tails": lambda rng, x: x / rng.normal(size=(len(x), 1)),
}
CLUSTERS = {
    "two": two_clusters,
    "bridged": lambda rng, x: with_rows(two_clusters(rng, x), slice(60), 1e9 * abs(x[:60])),
    "nested": lambda rng, x: 5 + x * 1e-7 ** rng.integers(2, size=(len(x), 1)) + (x[:, :1] > 0),
    "repeated": lambda rng, x: two_clusters(rng, x.round()),
}


def assert_exact(points, queries, k):
    source = Vectors(points, False, "exact", 0)
    graph, other = (source.neighbors(queries, k, n_jobs, False) for n_jobs in (1, 2))
    assert_array_equal(graph.indices, other.indices)
    true = cdist(points if queries is None else queries, points)
    if queries is None:
        np.fill_diagonal(true, np.inf)
    labels = np.sort(graph.indices.reshape(-1, k))
    assert np.diff(labels).all()
    assert_allclose(np.sort(np.take_along_axis(true, labels, 1)), np.sort(true)[:, :k], 1e-13)


@pytest.mark.parametrize("d", [1, 5, 40, 300])
@pytest.mark.parametrize("kind", OUTLIERS | CLUSTERS)
def test_neighbours_are_exact(kind, d):
    rng = np.random.default_rng(0)
    points = (OUTLIERS | CLUSTERS)[kind](rng, rng.normal(size=(1700, d)))
    assert_exact(points[:1500], None, 20)
    assert_exact(points[:1500], points[1500:], 20)


@pytest.mark.parametrize("d", [1, 2, 20])
@pytest.mark.parametrize("k", [3, 150])
def test_any_centres_give_exact_neighbours(monkeypatch, d, k):
    """These regions touch, some have fewer than k points, and two have none."""
    monkeypatch.setattr(regions, "choose_centres", lambda x: [*x[:9], x[0], x[0] + 1e6])
    points = np.random.default_rng(1).normal(size=(700, d))
    assert_exact(points[:600], None, k)
    assert_exact(points[:600], 2 * points[600:], k)


@pytest.mark.parametrize(("clusters", "gap", "centres"), [(1, 0, 1), (6, 10, 1), (6, 1e7, 6)])
def test_only_far_clusters_get_centres(clusters, gap, centres):
    rng = np.random.default_rng(2)
    means = gap * rng.normal(size=(clusters, 5))
    points = rng.normal(size=(20_000, 5)) + means[np.arange(20_000) % clusters]
    used = cdist(points, regions.choose_centres(points)).argmin(axis=1)
    assert np.unique(used).size == centres


@pytest.mark.parametrize("kind", OUTLIERS)
def test_outliers_leave_the_sketches_sharp(kind):
    """The search is quick only if the first stage tells most of an ordinary distance."""
    rng = np.random.default_rng(3)
    points = OUTLIERS[kind](rng, rng.normal(size=(5000, 60)) * 0.7 ** np.arange(60)[::-1])
    points /= abs(points).max()
    members = np.arange(5000, dtype=np.uint32)
    frame = Frame(points, members, regions.choose_centres(points)[0])
    order, turned = frame.arranged(threads.SOLO, points, members)
    data = frame.leaves(points, order, turned)
    queries = frame.blocks(points, order, turned, skip_self=True, are_new=True)
    first = data.stages[0]
    bounds = queries.sketches[:, 0, :first] @ data.sketches[150, :first]
    true = cdist(points[order[::64]], points[order[2400:2416]], "sqeuclidean") * data.scale
    assert 0.95 < np.median(bounds / true) <= 1
