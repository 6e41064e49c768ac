import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import fastot
from fastot._tsne import starts
from tests.naive import tsne as naive

pytestmark = pytest.mark.usefixtures("sparse_rows_stay_sparse")
X, LABELS = naive.blobs(160)
NO_DESCENT = {"early_iter": 0, "n_iter": 0}


@pytest.fixture(params=["exact", "fast"])
def method(request):
    return request.param


@pytest.mark.parametrize(("n_components", "dof"), [(1, 1), (2, 1), (3, 1), (2, 0.5), (2, np.inf)])
def test_keeps_clusters_and_reports_its_divergence(method, n_components, dof):
    found = fastot.tsne(X, perplexity=10, method=method, n_components=n_components, dof=dof)
    assert type(found.coords) is np.ndarray and found.coords.shape == (160, n_components)
    assert naive.purity(found.coords, LABELS) == 1
    assert naive.recall(X, found.coords) > 0.4
    P = naive.affinities(cdist(X, X), 10, 159 if method == "exact" else 30)
    assert found.kl == pytest.approx(naive.kl_divergence(P, found.coords, dof), rel=1e-7)


@pytest.mark.parametrize(("dof", "most"), [(3, 0.06), (10, 0.015), (100, 0.006), (np.inf, 0.006)])
def test_a_light_tail_does_not_burst_the_map(method, dof, most):
    line = np.random.default_rng(0).normal(size=(200, 1))
    start = 1e-4 * np.c_[line, 0.01 * np.random.default_rng(1).normal(size=200)]  # as by PCA
    options = {"perplexity": 1, "dof": dof, "method": method, "init": start}
    found = fastot.tsne(line, **options)
    assert found.kl < most  # One heap has 5.05.
    watched = fastot.tsne(line, callback=lambda *_: False, callback_every=7, n_jobs=1, **options)
    assert (watched.coords == found.coords).all()


@pytest.mark.parametrize("metric", ["precomputed", "affinity"])
def test_distances_and_affinities(method, metric):
    data = cdist(X, X) if metric == "precomputed" else fastot.affinities(X, 10)
    found = fastot.tsne(data, perplexity=10, metric=metric, method=method)
    assert naive.purity(found.coords, LABELS) == 1
    assert (found.sigma is None) == (metric == "affinity")


def test_sigma_has_a_row_for_each_perplexity():
    single = fastot.tsne(X, perplexity=10, k=60, **NO_DESCENT).sigma
    several = fastot.tsne(X, perplexity=[10, 20], k=60, **NO_DESCENT).sigma
    assert several.shape == (2, 160)
    np.testing.assert_array_equal(several[0], single)


def test_tied_groups_stay_apart(method):
    groups = np.arange(60) // 20
    D = np.where(groups[:, None] == groups, 1.0, 2.0) - np.eye(60)
    with pytest.warns(fastot.ConvergenceWarning) as caught:
        coords = fastot.tsne(D, perplexity=10, metric="precomputed", method=method).coords
    assert len(caught) == 1 and caught[0].filename == __file__
    apart = cdist(coords, coords)
    assert apart[D == 1].max() < apart[D == 2].min()


@pytest.mark.parametrize("rows", [np.ones((40, 3)), np.repeat(np.eye(3), 25, axis=0)])
def test_duplicates(method, rows):
    with pytest.warns(fastot.ConvergenceWarning):
        found = fastot.tsne(rows, perplexity=10, method=method)
        assert not fastot.affinities(rows, 10).diagonal().any()
    assert np.isfinite(found.coords).all() and 0 <= found.kl < 1


@pytest.mark.parametrize("early_iter", [150, 3000])
def test_a_collapsed_map_grows_back(method, early_iter):
    points = np.random.default_rng(0).normal(size=(100, 20))
    found = fastot.tsne(points, method=method, early_iter=early_iter)
    assert found.coords.std(axis=0).min() > 1
    assert naive.recall(points, found.coords) > 0.35


@pytest.mark.parametrize("n", [2, 3, 17])
def test_tiny_inputs(method, n):
    for data, metric in [(X[:n], "euclidean"), (cdist(X[:n], X[:n]), "precomputed")]:
        found = fastot.tsne(data, perplexity=1, method=method, metric=metric, n_components=3)
        assert np.isfinite(found.coords).all() and found.kl >= 0


@pytest.mark.parametrize("n", [999, 1000])
def test_containers(method, n):
    points, short = naive.blobs(n)[0], {"early_iter": 2, "n_iter": 2, "method": method, "k": 40}
    expected = fastot.tsne(points, **short).coords
    for data in (pd.DataFrame(points, index=np.arange(n)[::-1]), points.tolist()):
        np.testing.assert_array_equal(fastot.tsne(data, **short).coords, expected)
    found = fastot.tsne(sparse.csr_matrix(points), **short).coords
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("init", ["pca", "spectral"])
def test_the_seed_alone_decides_the_map(method, init):
    points, short = naive.blobs(700)[0], {"early_iter": 20, "n_iter": 20, "init": init}
    one, two, other = (
        fastot.tsne(points, method=method, n_jobs=n_jobs, random_state=seed, **short)
        for n_jobs, seed in [(1, 0), (2, 0), (1, 1)]
    )
    np.testing.assert_array_equal(one.coords, two.coords)
    assert one.kl == two.kl != other.kl


def test_threads_do_not_change_a_deep_tree():
    points, short = naive.blobs(9000)[0], {"perplexity": 5, "early_iter": 30, "n_iter": 10}
    one, two = (fastot.tsne(points, n_jobs=n_jobs, **short) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.coords, two.coords)


def test_pca_start():
    start = fastot.tsne(X, **NO_DESCENT).coords
    expected = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0]
    assert start[:, 0].std() == pytest.approx(1e-4, rel=0.01)
    for axis in range(2):
        assert abs(np.corrcoef(start[:, axis], expected[:, axis])[0, 1]) > 0.999


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n", "far", "count"), [(400, 1e4, 1), (400, 1e20, 4), (21_000, -1e37, 9)])
def test_far_points_leave_the_pca_start_of_the_others_alone(form, n, far, count):
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(n, 5)) * [5, 3, 1, 1, 1]
    points = clean + 1e9
    points[:count, 4] += far
    P = sparse.eye_array(n)  # PCA reads only its size.
    start = starts.make("pca", form(points), P, 2, rng, 1)[count:]
    assert start[:, 0].std() == pytest.approx(1e-4, rel=0.1)
    assert abs(np.corrcoef(start[:, 0], clean[count:, 0])[0, 1]) > 0.98


def test_spectral_start_unrolls_a_curve_and_parts_components():
    angle = np.linspace(2, 12, 400)
    spiral = angle[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    start = fastot.tsne(spiral, perplexity=5, k=15, init="spectral", **NO_DESCENT).coords
    assert abs(spearmanr(start[:, 0], angle).statistic) > 0.99
    points, labels = naive.blobs(600, n_blobs=12, apart=50)
    start = fastot.tsne(points, perplexity=5, k=15, init="spectral", **NO_DESCENT).coords
    assert naive.purity(start, labels) > 0.95


def test_a_callback_watches_without_changing_the_run(method):
    seen, options = [], {"method": method, "early_iter": 30, "n_iter": 30}

    def watch(iteration, kl, coords):
        seen.append((iteration, kl, threading.current_thread()))
        coords[:] = 0

    watched = fastot.tsne(X, callback=watch, **options)
    assert [iteration for iteration, _, _ in seen] == [25, 50, 60]
    assert seen[-1][1:] == (watched.kl, threading.current_thread())
    np.testing.assert_array_equal(watched.coords, fastot.tsne(X, **options).coords)
    assert fastot.tsne(X, callback=lambda *_: True, callback_every=7, **options).n_iter == 7


def test_progress(capsys):
    fastot.tsne(X, early_iter=5, n_iter=6, progress=True)
    assert "11/11" in capsys.readouterr().err


@pytest.mark.parametrize(("n", "twin"), [(500, "exact"), (501, "fast")])
def test_auto_chooses_by_size(n, twin):
    points, short = naive.blobs(n)[0], {"early_iter": 2, "n_iter": 2}
    assert fastot.tsne(points, **short).kl == fastot.tsne(points, method=twin, **short).kl


def test_more_than_three_dimensions():
    points, labels = naive.blobs(501)
    found = fastot.tsne(points, n_components=4, early_iter=50, n_iter=50)
    assert naive.purity(found.coords, labels) == 1
    with pytest.raises(ValueError, match='method="exact" for 4'):
        fastot.tsne(points, n_components=4, method="fast")


def test_a_large_map_reports_its_divergence():
    points = naive.blobs(5100)[0]
    found = fastot.tsne(points, perplexity=5, early_iter=30, n_iter=60)
    expected = fastot.kl_divergence(fastot.affinities(points, 5), found.coords)
    assert found.kl == pytest.approx(expected, abs=1e-4)


def test_both_methods_reach_the_same_divergence():
    exact, fast = (fastot.tsne(X, method=name, k=40, perplexity=13) for name in ("exact", "fast"))
    assert fast.kl == pytest.approx(exact.kl, rel=0.1)


def test_exaggeration_tightens_clusters():
    plain, tight = (fastot.tsne(X, perplexity=10, exaggeration=e).coords for e in (1, 4))
    assert tight[LABELS == 0].std(axis=0).max() < plain[LABELS == 0].std(axis=0).max() / 3


def test_refuses_what_cannot_fit():
    with pytest.raises(MemoryError, match='GB.*method="fast"'):
        fastot.tsne(np.zeros((10**6, 1)), method="exact")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"perplexity": 160}, "between 1 and 159"),
        ({"perplexity": 0.5}, "between 1 and 159"),
        ({"init": np.full((160, 2), np.nan)}, r"init\[0, 0\] is nan"),
        ({"init": np.zeros((160, 3))}, "shape"),
        ({"init": 1e30 * X[:, :2]}, "scale it"),
        ({"init": "umap"}, "init must be"),
        ({"dof": -1}, "dof"),
        ({"n_components": 0}, "n_components"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"n_iter": -1}, "n_iter"),
    ],
)
def test_bad_input(method, options, message):
    with pytest.raises(ValueError, match=message):
        fastot.tsne(X, method=method, **options)
