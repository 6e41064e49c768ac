"""`Embedding.optimize` and `Embedding.affinities`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import fastot

DIGITS = load_digits().data
X = np.random.default_rng(0).normal(size=(600, 6)) + 4 * np.eye(6)[np.arange(600) % 3]
SHORT = {"early_iter": 10, "n_iter": 10}


@pytest.mark.parametrize("points", [DIGITS[:400], DIGITS, X], ids=["exact", "fast", "normal"])
def test_a_continued_map_is_as_good_as_one_run(points):
    begun = fastot.tsne(points, n_iter=100)
    before, continued = begun.coords.copy(), begun.optimize(300)
    assert continued.n_iter == 550 and continued.kl < begun.kl
    assert continued.kl == pytest.approx(fastot.tsne(points).kl, rel=0.01)
    exact = fastot.kl_divergence(continued.affinities, continued.coords)
    assert continued.kl == pytest.approx(exact, rel=1e-3)
    assert_array_equal(begun.coords, before)
    places = continued.transform(points[:50])
    gaps = np.linalg.norm(places - continued.coords[:50], axis=1)
    assert np.median(gaps) < 0.02 * np.ptp(continued.coords)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "precomputed", "affinity"])
def test_it_goes_on_after_pickling(metric):
    P = fastot.affinities(X, metric="cityblock" if metric == "cityblock" else "euclidean")
    given = {"precomputed": cdist(X, X), "affinity": P}.get(metric, X)
    begun = fastot.tsne(given, metric=metric, **SHORT)
    assert abs(begun.affinities - P).sum() < 1e-9
    begun.affinities.data[:] = 0  # It is a copy.
    again = pickle.loads(pickle.dumps(begun)).optimize(20, n_jobs=1)
    assert_array_equal(again.coords, begun.optimize(20).coords)


def test_other_settings():
    begun, seen = fastot.tsne(X), []
    assert np.ptp(begun.optimize(200, exaggeration=4).coords) < 0.8 * np.ptp(begun.coords)
    heavy = begun.optimize(50, dof=0.5)
    assert heavy.kl == pytest.approx(
        fastot.kl_divergence(heavy.affinities, heavy.coords, dof=0.5), 1e-3
    )
    stopped = begun.optimize(
        99, callback=lambda k, *_: seen.append(k) or k == 20, callback_every=10
    )
    assert seen == [10, 20] and stopped.n_iter == 570
    with pytest.raises(ValueError, match="n_iter"):
        begun.optimize(-1)


@pytest.mark.parametrize(
    ("points", "options"),
    [
        (X, {}),
        (X[:200], {"perplexity": 7.5}),
        (X, {"perplexity": [10, 60], "metric": "cosine"}),
        (X, {"perplexity": 20, "k": 33, "squared": True}),
        (DIGITS[:700], {"neighbors": "approximate"}),
        (DIGITS[:60], {"metric": fastot.EMD(fastot.Grid((8, 8), "sqeuclidean")), "perplexity": 5}),
    ],
)
def test_a_map_stored_without_its_affinities_finds_them_again(points, options):
    whole = fastot.tsne(points, **options, **SHORT)
    old = pickle.loads(pickle.dumps(replace(whole, _P=None)))
    assert abs(old.affinities - whole.affinities).sum() < 1e-4
    assert old.optimize(0).kl == pytest.approx(whole.kl, rel=1e-3)


def test_without_its_items_it_says_what_to_do():
    old = replace(fastot.tsne(cdist(X[:50], X[:50]), metric="precomputed", **SHORT), _P=None)
    with pytest.raises(ValueError, match="init=coords, early_iter=0"):
        old.optimize(10)
