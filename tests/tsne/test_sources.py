"""Maps under transport metrics."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import fastot
from tests.naive import tsne as naive

RNG = np.random.default_rng(0)
LABELS = np.arange(132) % 3
CENTRES = np.array([3.0, 10.0, 17.0])[LABELS] + RNG.normal(0, 0.5, len(LABELS))
BUMPS = np.exp(-((np.arange(20) - CENTRES[:, None]) ** 2))
CLOUDS = [centre + RNG.normal(0, 0.3, (2 + i % 3, 2)) for i, centre in enumerate(CENTRES)]
LINE = fastot.Grid(20)


@pytest.mark.parametrize("k", [6, 60])
@pytest.mark.parametrize(("cost", "root"), [("euclidean", 1), ("sqeuclidean", 0.5)])
def test_w2_is_not_squared_twice(cost, root, k):
    metric = fastot.EMD(fastot.Grid(20, cost))
    expected = naive.affinities(fastot.pairwise(BUMPS, metric=metric) ** root, 3, k)
    P = fastot.affinities(BUMPS, 3, metric=metric, k=k)
    np.testing.assert_allclose(P.toarray(), expected, atol=1e-9)


@pytest.mark.parametrize("method", ["exact", "fast"])
@pytest.mark.parametrize(
    ("items", "metric"),
    [
        (BUMPS, fastot.EMD(LINE)),
        (sparse.csr_array(BUMPS * (BUMPS > 1e-3)), fastot.EMD(LINE)),
        (BUMPS[:, :, None], fastot.Sinkhorn(fastot.Grid((20, 1)), 5.0, debias=True)),
        (CLOUDS, fastot.EMD("euclidean")),
    ],
)
def test_maps_and_places_any_kind_of_item(items, metric, method):
    found = fastot.tsne(items[:120], perplexity=15, metric=metric, method=method)
    assert naive.purity(found.coords, LABELS[:120]) == 1
    places = pickle.loads(pickle.dumps(found)).transform(items[120:])
    np.testing.assert_array_equal(LABELS[cdist(places, found.coords).argmin(axis=1)], LABELS[120:])
    np.testing.assert_array_equal(found.transform(items[123:124]), places[3:4])


def test_a_map_owns_its_items():
    items = BUMPS[:40].copy()
    found = fastot.tsne(items, perplexity=5, metric=fastot.EMD(LINE))
    places = found.transform(BUMPS[40:45])
    items[:] = 1
    np.testing.assert_array_equal(found.transform(BUMPS[40:45]), places)
    with pytest.raises(ValueError, match="X_new"):
        found.transform(-BUMPS[:2])
