"""t-SNE under every distance, against the matrix of its values."""

import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastot
from fastot import Distance, Points
from fastot._model.distances import RECORDS
from fastot._tsne import measured
from fastot.estimators import TSNE
from tests.naive.distances import cost_matrix

SHORT = {"perplexity": 5, "early_iter": 5, "n_iter": 5}
DISTANCES = [Distance(name, power=power) for name in RECORDS for power in (1, 0.7)]


@numba.njit
def uphill(x, y):
    return abs(x[0] - y[0]) + max(y[1] - x[1], 0) + 3 * max(x[1] - y[1], 0)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(measured, "_ROWS", 48)
    monkeypatch.setattr(measured, "_COLUMNS", 56)


@pytest.mark.parametrize("metric", [*DISTANCES, Distance(period=2), Distance(uphill)], ids=str)
@pytest.mark.parametrize("axes", [4, 40])
def test_affinities_and_new_points(metric, axes):
    Z = np.random.default_rng(axes).uniform(-1.5, 1.5, (150, metric._axes or axes))
    X, new = Z[:130], Z[130:]
    D = Points(Z, X, metric).matrix() if callable(metric.name) else cost_matrix(Z, X, metric)
    P = fastot.affinities(X, 5, metric=metric)
    assert abs(P - fastot.affinities(D[:130], 5, metric="precomputed")).sum() < 1e-7
    assert (fastot.affinities(X, 5, metric=metric, n_jobs=1) != P).nnz == 0
    found = pickle.loads(pickle.dumps(fastot.tsne(X, metric=metric, **SHORT)))
    rows = found._neighborhoods.rows(new, 5, None, False)
    ready = fastot.tsne(D[:130], metric="precomputed", **SHORT)._neighborhoods
    assert abs(rows - ready.rows(D[130:], 5, None, False)).sum() < 1e-6
    assert_array_equal(found.transform(new)[:1], found.transform(new[:1]))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_ties_go_to_the_lower_index_at_any_scale(scale):
    X = np.random.default_rng(0).integers(6, size=(140, 5)).astype(float)
    D = cost_matrix(X, X, Distance("cityblock")) + np.diag(np.full(140, np.inf))
    scale = 2.0 ** np.frexp(scale)[1]
    graph = measured.Measured(X * scale, Distance("cityblock")).neighbors(None, 9, None, False)
    wanted = np.sort(D.argsort(kind="stable")[:, :9])
    graph.sort_indices()
    assert_array_equal(graph.indices.reshape(-1, 9), wanted)
    assert_allclose(graph.data.reshape(-1, 9), scale * np.take_along_axis(D, wanted, 1), 1e-14)
    assert np.isfinite(
        fastot.tsne(X * scale, metric="l1", **SHORT | {"perplexity": 20}).coords
    ).all()


@pytest.mark.parametrize("metric", ["correlation", "manhattan", uphill, Distance(power=0.5)])
def test_the_estimator_takes_our_search(metric):
    X = np.random.default_rng(0).normal(size=(60, 4))
    wanted = fastot.tsne(X, metric=metric, **SHORT).coords
    assert_array_equal(TSNE(metric=metric, **SHORT).fit_transform(X), wanted)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "cityblock"])
def test_filled_sparse_rows_give_the_map_of_dense_ones(metric):
    rows = sparse.random_array((80, 300), density=0.1, format="csr", random_state=0)
    found, wanted = (fastot.tsne(X, metric=metric, **SHORT) for X in (rows, rows.toarray()))
    assert_array_equal(found.coords, wanted.coords)
    assert_array_equal(found.transform(rows[:3]), wanted.transform(rows[:3].toarray()))


@pytest.mark.parametrize(
    ("metric", "options", "words"),
    [
        ("canberra", {}, "of your own"),
        ("cityblock", {"neighbors": "approximate"}, "Euclidean neighbours"),
        ("correlation", {}, "row 0 of X is constant"),
        ("haversine", {}, "3 coordinates"),
        (lambda x, y: x[0] - y[0], {}, "not negative"),
        (lambda x, y: np.inf, {}, "finite"),
        (lambda x, y: np.nan, {}, "is nan"),
    ],
)
def test_bad_input(metric, options, words):
    with pytest.raises(ValueError, match=words):
        fastot.affinities(np.arange(9.0)[:, None] ** [1, 2, 3], 2, metric=metric, **options)


@pytest.mark.parametrize("metric", ["cityblock", "correlation"])
def test_new_rows_need_the_same_columns(metric):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
    with pytest.raises(ValueError, match="columns of X_new"):
        fastot.tsne(table, metric=metric, **SHORT).transform(table[list("bac")])
