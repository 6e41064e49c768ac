import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

import fastot
from fastot import EMD, Grid, Points, Sinkhorn, gram, paired, pairwise
from tests.naive.transport import A, B, L

IMAGES = load_digits().images[:14]
ROWS = IMAGES.reshape(14, 64)
PIXELS = Grid((8, 8))
SKEWED = PIXELS.matrix() + np.triu(np.ones((64, 64)))
METRICS = [
    EMD(PIXELS),
    EMD(PIXELS.matrix()),
    EMD(PIXELS.replace(metric="sqeuclidean")),
    EMD(PIXELS.matrix() ** 2),
    EMD(SKEWED),
    Sinkhorn(PIXELS, 0.3),
    Sinkhorn(SKEWED, 0.3),
    Sinkhorn(PIXELS, 0.3, sweeps=3),
]


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_values_are_the_solvers_and_depend_on_no_batch(metric):
    full = pairwise(ROWS, metric=metric)
    singly = [[metric.transport(a, b).cost for b in ROWS[:5]] for a in ROWS[:5]]
    assert_allclose(full[:5, :5], singly, rtol=1e-12 if isinstance(metric, EMD) else 1e-5)
    assert_array_equal(pairwise(ROWS, ROWS.copy(), metric=metric, n_jobs=1), full)
    assert_array_equal(pairwise(ROWS[9:], ROWS[2:4], metric=metric), full[9:, 2:4])
    assert_array_equal(paired(ROWS, ROWS[::-1], metric=metric), np.fliplr(full).diagonal())
    assert metric(ROWS[7], ROWS[3]) == full[7, 3]
    assert_array_equal(gram(ROWS, metric=metric, gamma=0.7), np.exp(-0.7 * full))


SOURCES, TARGETS = np.random.default_rng(0).normal(size=(2, 6, 2))
COSTS = {
    "line": Grid(-1),
    "grid": Grid((2, 3), "sqeuclidean"),
    "one set": Points(SOURCES),
    "one set twice": Points(SOURCES, SOURCES.copy(), "cosine"),
    "two sets": Points(SOURCES, TARGETS, "cityblock"),
    "two lines": Points(SOURCES[:, 0], TARGETS[:, 0]),
    "symmetric": cdist(SOURCES, SOURCES),
    "asymmetric": cdist(SOURCES, TARGETS),
    "clouds": "euclidean",
}
ENTROPIC = [
    {"debias": debias, "unbalanced": rho, "sweeps": sweeps}
    for debias in (False, True)
    for rho in (None, 2.0)
    for sweeps in (None, 1)
]


def items_with_empty_bins(cost):
    rng = np.random.default_rng(1)
    weights = rng.random((5, 6)) * (1 - np.eye(5, 6))
    return [(rng.normal(size=(6, 2)), w) for w in weights] if isinstance(cost, str) else weights


@pytest.mark.parametrize("name", COSTS)
def test_a_collection_against_itself_is_as_against_its_copy(name):
    cost, X = COSTS[name], items_with_empty_bins(COSTS[name])
    metrics = [EMD(cost), *(Sinkhorn(cost, 1.0, **options) for options in ENTROPIC)]
    for metric in metrics + ([] if isinstance(cost, np.ndarray) else [fastot.Sliced(cost)]):
        full = pairwise(X, X.copy(), metric=metric)
        assert_array_equal(pairwise(X, metric=metric), full, repr(metric))
        assert_array_equal(gram(X, metric=metric, gamma=1), np.exp(-full), repr(metric))
        near = fastot.NeighborIndex(X, metric=metric).query(k=2)
        np.fill_diagonal(full, np.inf)
        assert_array_equal(near.distances, np.sort(full)[:, :2], repr(metric))


def test_a_divergence_between_two_sets_of_bins_is_directed():
    metric = Sinkhorn(Points([0, 1], [10, 20]), 1.0, debias=True)
    assert_allclose(pairwise(np.eye(2), metric=metric), [[10, 20], [9, 19]])
    assert_allclose(
        fastot.NeighborIndex(np.eye(2), metric=metric).query(k=1).distances, [[20], [9]]
    )


@pytest.mark.parametrize("options", ENTROPIC, ids=str)
@pytest.mark.parametrize("name", COSTS)
def test_a_metric_equals_its_transport_despite_empty_bins(name, options):
    cost, (a, b, *_) = COSTS[name], items_with_empty_bins(COSTS[name])
    metric = Sinkhorn(cost, 1.0, tol=1e-10, **options)
    result = metric.transport(a, b)
    expected = result.objective if metric.debias or metric.unbalanced else result.cost
    for side, item in zip("xy", (a, b), strict=True) if metric.debias else ():
        own = Points(getattr(cost, side), None, cost.metric) if name.startswith("two") else cost
        expected -= metric.replace(cost=own).transport(item, item).objective / 2
    if metric.debias and metric.unbalanced:
        expected += np.sum(a[1] - b[1] if name == "clouds" else a - b) ** 2 / 2
    assert metric(a, b) == approx(expected, abs=1e-8)


def test_a_point_of_no_weight_is_absent_from_the_first_sweep():
    metric, padded = Sinkhorn("euclidean", 1.0, sweeps=1), ([0, 1, 3], [0.5, 0.5, 0])
    expected = fastot.sinkhorn(None, None, Points([0, 3], [0, 1]), 1.0, sweeps=1)
    result = metric.transport([0, 3], padded)
    assert [metric([0, 3], padded), result.cost] == approx([expected.cost] * 2)
    assert_allclose(result.plan, np.c_[expected.plan, [0, 0]])


@pytest.mark.parametrize(
    "form",
    [
        np.copy,
        np.ndarray.tolist,
        pd.DataFrame,
        sparse.csr_array,
        sparse.csc_matrix,
        sparse.coo_array,
        sparse.lil_array,
    ],
)
def test_every_form_of_collection_gives_the_same_bits(form):
    assert_array_equal(
        pairwise(form(ROWS), metric=EMD(PIXELS)), pairwise(IMAGES, metric=EMD(PIXELS))
    )


def test_a_matrix_that_is_almost_a_metric_is_not_taken_for_one():
    costs = PIXELS.matrix()
    costs[3, 60] = costs[60, 3] = costs[3, 60] + 2
    a, b = np.zeros((2, 64))
    a[[3, 27]] = b[[27, 60]] = 1
    assert EMD(costs)(a, b) == approx(fastot.reference.emd_linprog(a / 2, b / 2, costs))
    assert EMD(PIXELS.matrix())._matrix.is_metric and not EMD(costs)._matrix.is_metric


def test_masses_are_kept_on_request():
    assert_allclose(pairwise([3 * A], [3 * B], metric=EMD(L, normalize=False)), [[2.4]])
    with pytest.raises(ValueError, match=r"X\[0\] has a mass of 1 and Y\[1\] of 2.*normalize"):
        pairwise([A], [B, 2 * B], metric=EMD(L, normalize=False))


def test_divergence():
    assert Sinkhorn(L, 1, debias=True)(A, A) == 0
    x, y = [0.0, 1, 3], [0.5, 2]
    assert Sinkhorn("sqeuclidean", 1, debias=True)(x, y) == approx(0.3350718191, abs=1e-10)
    metric = Sinkhorn(Points(x, y, "sqeuclidean"), 1, debias=True)
    assert metric(None, None) == approx(0.3350718191, abs=1e-10)


@pytest.mark.parametrize("rho", [None, 2.0])
def test_divergence_matrix(rho):
    rows, grid = ROWS[:6] / 300, PIXELS.replace(metric="sqeuclidean")
    plain = Sinkhorn(grid, 0.5, unbalanced=rho, debias=False)
    objective = np.array([[plain.transport(a, b).objective for b in rows] for a in rows])
    own, mass = objective.diagonal(), rows.sum(1) if rho else np.ones(6)
    expected = objective - (own[:, None] + own) / 2 + 0.25 * (mass[:, None] - mass) ** 2
    found = pairwise(rows, metric=plain.replace(debias=True))
    assert_allclose(found, expected, atol=1e-9)
    assert not found.diagonal().any() and (found >= 0).all()
    assert_array_equal(
        pairwise(rows[:2], rows[1:], metric=plain.replace(debias=True)), found[:2, 1:]
    )


def test_unbalanced_values_grow_with_distance():
    assert Sinkhorn(L, 1, unbalanced=2, debias=False)(A, 2 * B) == approx(1.6311599799, abs=1e-9)
    spikes = np.eye(40)[[0, 1, 4, 15, 39]]
    assert (
        np.diff(pairwise(spikes[:1], spikes, metric=Sinkhorn(Grid(-1), 1, unbalanced=2))) > 0
    ).all()


@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean", "cityblock", "cosine"])
def test_ragged_clouds(name):
    rng = np.random.default_rng(0)
    points = [rng.normal(size=(n, 3)) for n in (1, 7, 7, 30)]
    weights = [None, None, np.arange(7.0), rng.random(30)]
    items = [p if w is None else (p, w) for p, w in zip(points, weights, strict=True)]
    found = pairwise(items, metric=EMD(name))
    for i, j in np.ndindex(4, 4):
        solved = fastot.emd(
            weights[i], weights[j], cdist(points[i], points[j], name), normalize=True
        )
        assert found[i, j] == approx(solved.cost, abs=1e-12)
        assert found[i, j] == approx(EMD(name).transport(items[i], items[j]).cost, abs=1e-12)
    assert_array_equal(pairwise(items[2:], items[:3], metric=EMD(name)), found[2:, :3])
    with pytest.raises(TypeError, match="list of point clouds"):
        pairwise(IMAGES, metric=EMD(name))


def test_one_warning_names_the_count_and_the_worst_pair():
    metric = Sinkhorn(PIXELS, 0.02, max_iter=4)
    with pytest.warns(fastot.ConvergenceWarning, match=r"6 pair.*X\[\d\] to Y\[\d\]") as caught:
        pairwise(ROWS[:2], ROWS[2:5], metric=metric)
    assert len(caught) == 1


@pytest.mark.parametrize("kind", [EMD, lambda costs: Sinkhorn(costs, 1.0)])
def test_an_infeasible_pair_is_named(kind):
    with pytest.raises(fastot.InfeasibleError, match=r"X\[0\] onto Y\[1\]"):
        pairwise([A], [A, B], metric=kind(np.where(np.eye(3), 0, np.inf)))


def test_empty_collections_and_mismatches():
    assert pairwise(ROWS[:0], ROWS, metric=EMD(PIXELS)).shape == (0, 14)
    assert pairwise([], metric=EMD("euclidean")).shape == (0, 0)
    with pytest.raises(ValueError, match="as many"):
        paired(ROWS, ROWS[1:], metric=EMD(PIXELS))
    with pytest.raises(ValueError, match="labels"):
        pairwise(pd.DataFrame(ROWS), pd.DataFrame(ROWS).iloc[:, ::-1], metric=EMD(PIXELS))
    with pytest.raises(TypeError, match="transport metric"):
        pairwise(ROWS, metric="euclidean")


def test_progress(capsys):
    pairwise(ROWS, metric=EMD(PIXELS))
    assert capsys.readouterr().err == ""
    pairwise(ROWS, metric=EMD(PIXELS), progress=True)
    assert "105/105" in capsys.readouterr().err


def test_scipy_and_scikit_learn_take_a_metric():
    metric = EMD(PIXELS)
    full = pairwise(ROWS, metric=metric)
    assert_array_equal(cdist(ROWS[:3], ROWS, metric), full[:3])
    search = NearestNeighbors(n_neighbors=2, metric=metric, algorithm="brute").fit(ROWS)
    assert_array_equal(search.kneighbors(ROWS[:3])[1], np.argsort(full[:3])[:, :2])


@pytest.mark.parametrize(
    "value",
    [PIXELS, Grid(-1), Points([1, 2], [3]), EMD(L), EMD("cosine"), Sinkhorn(PIXELS, 1, sweeps=2)],
    ids=repr,
)
def test_costs_and_metrics_are_values(value):
    for copy in (pickle.loads(pickle.dumps(value)), value.replace()):
        assert copy == value and hash(copy) == hash(value)
    changed = (
        value.replace(metric="cityblock") if hasattr(value, "metric") else value.replace(cost=2 * L)
    )
    assert changed != value and not hasattr(value, "get_params")
    with pytest.raises(AttributeError, match="replace"):
        value.metric = "cityblock"
