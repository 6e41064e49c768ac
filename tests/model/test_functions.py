"""A user's own function as the distance, against the array that it fills."""

import math
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import fastot
from fastot import EMD, Distance, InfeasibleError, Points, Sinkhorn, emd, sinkhorn
from fastot._solvers.table import BY_NAME
from tests.methods import forced
from tests.untidy.checks import assert_entropic, assert_exact, assert_priced
from tests.untidy.inputs import draw, every_kind


@numba.njit
def hyperbolic(x, y):
    return math.acosh(1 + 2 * np.sum((x - y) ** 2) / ((1 - np.sum(x**2)) * (1 - np.sum(y**2))))


def uphill(x, y):
    return np.maximum(y - x, 0).sum()


def lopsided(x, y):
    """It is not symmetric, and often below 0."""
    return abs(x[0] - 2 * y[0]) + abs(x[-1] - y[-1]) - 1


def near_only(x, y):
    return abs(x[0] - y[0]) if x[0] < 50 else np.inf


def filled(function, x, y):
    return cdist(x, y, getattr(function, "py_func", function))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_known_values():
    x, y = [[0, 0], [0.1, 0.2], [0.4, 0.1]], [[0.5, 0.5], [-0.3, 0.3]]
    assert emd(None, None, Points(x, y, hyperbolic)).cost == pytest.approx(1.0788347536)
    assert_allclose([EMD(uphill)(x, y), EMD(uphill)(y, x)], [0.4, 1 / 6])


@every_kind
@pytest.mark.parametrize(
    "method",
    [
        "Euler tour",
        "simplex",
        "stars",
        "coarse start",
        "shortlisted",
        "stored costs",
        "merged",
        "streamed",
        "Newton",
    ],
)
def test_every_general_method_on_untidy_inputs(method, kind):
    assert method in BY_NAME
    x, y, a, b = draw(kind, 0, 36)
    for points, weights in (
        ((x, y), (a, b)),
        ((y[:5], x), (b[:5] + 1, a)),
        ((x, y[:5]), (a, b[:5] + 1)),
    ):
        cost, costs = Points(*points, lopsided), filled(lopsided, *points)
        p, q = (side / side.sum() for side in weights)
        with forced(method):
            assert_exact(emd(p, q, cost), p, q, costs)
            prices = np.full(p.size, 0.5), np.full(q.size, 0.25)
            assert_priced(emd(p, q, cost, unmatched=prices), p, q, costs, *prices)
            reg = np.median(np.abs(costs)) + 1
            assert_entropic(sinkhorn(p, q, cost, reg), p, q, costs, reg)


@pytest.mark.parametrize(
    "make", [EMD, lambda cost: Sinkhorn(cost, 0.5), lambda cost: Sinkhorn(cost, 0.5, debias=True)]
)
def test_collections_keep_the_direction(rng, make):
    clouds, x, X = (
        [rng.normal(size=(n, 2)) for n in (3, 40, 9, 17)],
        rng.normal(size=(20, 2)),
        rng.random((5, 20)),
    )
    values = fastot.pairwise(clouds, metric=(metric := make(lopsided)))
    assert values.tolist() == [[metric(one, other) for other in clouds] for one in clouds]
    assert not np.allclose(values, values.T)
    index = fastot.NeighborIndex(clouds, metric=metric)
    assert np.array_equal(index.query(clouds, k=4).distances, np.sort(values))
    on_bins = (
        fastot.pairwise(X, metric=make(cost))
        for cost in (Points(x, None, lopsided), filled(lopsided, x, x))
    )
    assert_allclose(*on_bins, 1e-5, 1e-9)


def test_a_metric_lets_the_index_prune(rng):
    x, X = rng.uniform(-0.5, 0.5, (60, 2)), rng.random((200, 60)) ** 30
    metric = EMD(Points(x, None, Distance(hyperbolic, is_metric=True)))
    near = fastot.NeighborIndex(X, metric=metric).query(X[:5], k=3)
    assert_allclose(
        near.distances,
        np.sort(fastot.pairwise(X[:5], X, metric=EMD(filled(hyperbolic, x, x))))[:, :3],
        1e-9,
        1e-12,
    )
    assert near.n_solved < 500


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (uphill, "not symmetric"),
        (lambda x, y: (x[0] - y[0]) ** 2, "triangle"),
        (lambda x, y: 1.0, "itself"),
    ],
)
def test_a_false_claim_is_refused(rng, function, words):
    with pytest.raises(ValueError, match=words):
        Points(rng.random((50, 2)), None, Distance(function, is_metric=True))


def test_powers_new_points_and_gromov(rng):
    x, y = rng.uniform(-0.5, 0.5, (2, 30, 2))
    assert_allclose(Points(x, y, Distance(uphill, power=1.5)).matrix(), filled(uphill, x, y) ** 1.5)
    result = sinkhorn(None, None, Points(x, y, uphill), 0.1, tol=1e-10)
    assert_allclose(result.map(y, at=x[::-1]), result.map(y)[::-1], 0, 1e-9)
    assert_allclose(result.T.map(x, at=y[::-1]), result.T.map(x)[::-1], 0, 1e-9)
    arrays = filled(hyperbolic, x, x), filled(hyperbolic, y, y)
    assert fastot.Gromov(hyperbolic)(x, y) == pytest.approx(fastot.Gromov()(*arrays))
    costs = (Points(one, None, hyperbolic) for one in (x, y))
    assert fastot.gromov(None, None, *costs, reg=0.1).cost == pytest.approx(
        fastot.gromov(None, None, *arrays, reg=0.1).cost
    )


@pytest.mark.parametrize(
    "solve",
    [emd, lambda *posed: sinkhorn(*posed, 1.0), lambda a, b, cost: Sinkhorn(cost, 1.0)(a, b)],
)
def test_forbidden_moves_that_a_sample_misses(rng, solve):
    x = rng.random(200)
    x[101] = 99
    with pytest.raises(InfeasibleError):
        solve(None, None, Points(x, rng.random(90), near_only))


def picky(x, y):
    if x[0] == 7 and y[0] == 8:
        raise KeyError("no such pair")
    return np.nan if x[0] == 5 and y[0] == 8 else abs(x[0] - y[0])


@pytest.mark.parametrize(
    ("value", "words"),
    [(5, r"picky\(\[5.\], \[8.\]\) is nan"), (7, r"picky\(\[7.\], \[8.\]\) raises KeyError")],
)
def test_a_failure_on_any_thread_names_the_points(rng, value, words):
    x, y = rng.random((2, 700))
    x[601], y[333] = value, 8
    clouds = [*rng.random((20, 5)), x[600:605], y[330:335]]
    for call in (
        lambda: emd(None, None, Points(x, y, picky), n_jobs=2),
        lambda: sinkhorn(None, None, Points(x[595:610], y, picky), 1.0, n_jobs=2),
        lambda: fastot.pairwise(clouds, metric=EMD(picky), n_jobs=2),
    ):
        with pytest.raises(ValueError, match=words):
            call()


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: 0.0, TypeError, "cannot compile"),
        (lambda x, y: x - y, TypeError, "one number"),
        (lambda x, y: open("f"), TypeError, "cannot compile"),  # noqa: SIM115
        (np.subtract, TypeError, "must be a function"),
        (lambda x, y: x[2] - y[2], ValueError, "IndexError"),
        (lambda x, y: 1e308, ValueError, "return inf"),
        ("canberra", ValueError, "of your own"),
    ],
)
def test_bad_functions(function, error, words):
    with pytest.raises(error, match=words):
        Points(np.eye(2), None, function).matrix()


def scaled(factor):
    weights = np.array([factor, 1.0])
    return lambda x, y: np.abs(weights * (x - y)).sum()


def test_a_file_is_continued_only_under_the_same_function(rng, tmp_path):
    clouds, path = list(rng.random((4, 3, 2))), tmp_path / "D.npy"
    first = np.array(fastot.pairwise(clouds, metric=EMD(scaled(2)), out=path))
    assert np.array_equal(fastot.pairwise(clouds, metric=EMD(scaled(2)), out=path), first)
    with pytest.raises((ValueError, FileExistsError), match="metric"):
        fastot.pairwise(clouds, metric=EMD(scaled(3)), out=path)


def test_a_changed_global_or_helper_is_another_function(monkeypatch):
    def through_helper(x, y):
        return hyperbolic(x, y)

    before = Distance(through_helper)
    assert Distance(through_helper) == before
    monkeypatch.setitem(globals(), "hyperbolic", numba.njit(uphill))
    assert Distance(through_helper) != before


def test_another_process_opens_a_metric_and_a_result(rng):
    x, y = rng.random((2, 9, 2))
    metric = Sinkhorn(scaled(2), 0.3)
    code = "import pickle, sys\nm, r, x, y = pickle.load(sys.stdin.buffer)\n"
    code += "print(m(x, y), r.plan[0, 0])"
    stored = pickle.dumps((metric, result := metric.transport(x, y), x, y))
    out = subprocess.run(
        [sys.executable, "-c", code], input=stored, capture_output=True, check=True
    )
    assert list(map(float, out.stdout.split())) == [metric(x, y), result.plan[0, 0]]
    assert pickle.loads(stored)[0] == metric


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("correlation",) * 2, ("manhattan", "cityblock"), ("l1", "cityblock"), ("l2", "euclidean")],
)
def test_more_names(rng, name, theirs):
    x, y = rng.normal(5, 1, (2, 9, 4))
    assert_allclose(Points(x, y, name).matrix(), cdist(x, y, theirs), 1e-10)
    assert EMD(name)(x, y) == EMD(theirs)(x, y)
