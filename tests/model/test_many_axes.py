"""Points in many dimensions, against differences in extended precision."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from fastot import EMD, Points, Sinkhorn, compat, emd, pairwise, sinkhorn
from fastot._kernels.model import many_axes
from fastot._solvers import stored
from tests.naive.transport import assert_optimal, random_problem, sinkhorn_plan

METRICS = ["euclidean", "sqeuclidean", "cityblock"]
CLOUDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "about to cancel": lambda rng, shape: rng.normal(size=shape) + 5.5,
    "far from the origin": lambda rng, shape: rng.normal(size=shape) + 1e8,
    "clusters": lambda rng, shape: (
        rng.normal(size=shape) + 1e6 * rng.integers(3, size=(shape[0], 1))
    ),
    "mixed lengths": lambda rng, shape: (
        rng.normal(size=shape) * np.logspace(-40, 40, shape[0])[:, None]
    ),
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e140,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-140,
}


def distances(x, y, metric):
    gaps = (point - y.astype(np.longdouble) for point in x)
    sums = np.array([(abs(g) if metric == "cityblock" else g * g).sum(axis=1) for g in gaps])
    return (np.sqrt(sums) if metric == "euclidean" else sums).astype(float)


def allow_storing(monkeypatch, allowed):
    """Return a list of the shapes for which storing is considered."""
    asked = []
    monkeypatch.setattr(stored, "has_room_for_costs", lambda *shape: asked.append(shape) or allowed)
    return asked


def problem(n, m, kind="about to cancel"):
    rng, (a, b, _) = np.random.default_rng(n), random_problem(n, n, m, empty=0.15)
    return a, b, CLOUDS[kind](rng, (n, 27)), CLOUDS[kind](rng, (m, 27))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", CLOUDS)
def test_distances_keep_all_but_a_few_bits(kind, metric):
    rng = np.random.default_rng(0)
    for n, m, axes in (1, 1, 24), (5, 17, 25), (49, 15, 31), (7, 33, 200), (103, 67, 24):
        x, y = CLOUDS[kind](rng, (n, axes)), CLOUDS[kind](rng, (m, axes))
        costs = Points(x, y, metric).matrix()
        assert_allclose(costs, distances(x, y, metric), rtol=32 * axes**0.5 * 2.0**-52)
        assert_array_equal(compat.dist(x, y, metric), costs)
        assert_array_equal(Points(y, x, metric).matrix(), costs.T)
        assert_array_equal(Points(x[-1:], y[-2:], metric).matrix(), costs[-1:, -2:])


def test_entries_come_from_the_product_unless_it_cancels():
    """With integers this large, the product rounds and the differences do not."""
    x, y = np.random.default_rng(1).integers(2**24, 2**25, (2, 40, many_axes.MANY_AXES)) * 1.0
    for axes, offset, is_exact in (24, 0, False), (23, 0, True), (24, 2**30, True):
        near, far = x[:, :axes] + offset, y[:, :axes] + offset
        exact = distances(near, far, "sqeuclidean")
        assert np.array_equal(Points(near, far, "sqeuclidean").matrix(), exact) == is_exact


@pytest.mark.parametrize("metric", METRICS)
def test_offsets_and_duplicates_are_exact(metric):
    x = np.full((2, 24), 1e8)
    x[1, -1] += 1
    assert_array_equal(Points(x, metric=metric).matrix(), [[0, 1], [1, 0]])
    assert emd(None, None, Points(x[:1], x[1:], metric)).cost == 1
    rng = np.random.default_rng(2)
    labels = rng.integers(9, size=300)
    for make in CLOUDS.values():
        x = make(rng, (9, 29))[labels]
        assert_array_equal(compat.dist(x, metric=metric) == 0, labels[:, None] == labels)
    assert emd(None, None, Points(x, x[::-1], metric)).cost == 0


def test_more_columns_than_are_laid_out_at_a_time():
    x, y = np.split(np.random.default_rng(3).normal(size=(560, 2001)), [7])
    assert_allclose(Points(x, y).matrix(), distances(x, y, "euclidean"), rtol=1e-14)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shared", [False, True])
def test_exact_solves_on_stored_costs(metric, shared, monkeypatch):
    a, b, x, y = problem(351, 351 if shared else 333)
    y, asked = x if shared else y, allow_storing(monkeypatch, True)
    solved, costs = emd(a, b, Points(x, y, metric)), distances(x, y, metric)
    assert len(asked) == 1
    for result in pickle.loads(pickle.dumps(solved)), solved:
        assert_optimal(result, a, b, costs)
        assert_array_equal(result.sparse_plan.toarray(), result.plan)
        assert_allclose(result.map(y) * a[:, None], result.plan @ y, rtol=1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("options", [{}, {"sweeps": 5}, {"unbalanced": 20.0}], ids=str)
def test_entropic_solves(metric, options, monkeypatch):
    (a, b, x, y), asked = problem(311, 329), allow_storing(monkeypatch, True)
    costs = distances(x, y, metric)
    reg, rho = 2 * costs.std(), options.get("unbalanced", np.inf)
    result = sinkhorn(a, b, Points(x, y, metric), reg, tol=1e-12, **options)
    assert len(asked) == ("sweeps" not in options)
    plan = sinkhorn_plan(a, b, costs, reg, rho, options.get("sweeps", 200), stop=1e-13)
    assert_allclose(result.plan, plan, rtol=1e-9)
    assert result.cost == approx((plan * costs).sum(), rel=1e-10)
    f, g = result.potentials
    assert_allclose(np.outer(a, b) * np.exp((f[:, None] + g - costs) / reg), plan, rtol=1e-9)
    assert_allclose(result.map(y) * plan.sum(axis=1)[:, None], plan @ y, rtol=1e-9)
    on_array = sinkhorn(a, b, costs, reg, tol=1e-12, **options)  # for the empty bins
    assert_allclose(f[:, None] + g, np.add.outer(*on_array.potentials), rtol=1e-9)


@pytest.mark.parametrize("reg", [None, 10.0])
def test_the_gradient_in_the_points(reg, monkeypatch):
    (a, b, x, y), asked = problem(311, 329), allow_storing(monkeypatch, True)

    def solve(x):
        cost = Points(x, y, "sqeuclidean")
        return emd(a, b, cost) if reg is None else sinkhorn(a, b, cost, reg, tol=1e-12)

    step = 1e-7 * np.random.default_rng(4).normal(size=x.shape)
    gradient = 2 * a[:, None] * (x - solve(x).map(y))
    change = (solve(x + step).objective - solve(x - step).objective) / 2
    assert change == approx((gradient * step).sum(), rel=1e-5, abs=0) and len(asked) == 3


@pytest.mark.parametrize("solver", ["exact", "assignment", "entropic"])
@pytest.mark.parametrize(
    ("n", "m", "metric"),
    [(311, 329, "cityblock"), (45, 2501, "euclidean"), (1301, 1203, "sqeuclidean")],
)
def test_storing_changes_no_bit(n, m, metric, solver, monkeypatch):
    a, b, x, y = problem(n, m)
    if solver == "assignment":
        a, b, x = None, None, problem(min(m, 1203), 1)[2]
        y = y[: len(x)]
    cost, results = Points(x, y, metric), []
    for allowed, n_jobs in (True, 3), (False, 1):
        asked = allow_storing(monkeypatch, allowed)
        if solver == "entropic":
            result = sinkhorn(a, b, cost, 2.0, n_jobs=n_jobs)
        else:
            result = emd(a, b, cost, n_jobs=n_jobs)
        assert len(asked) == 1
        results.append([result.cost, result.n_iter, result.plan, *result.potentials])
    for kept, computed in zip(*results, strict=True):
        assert_array_equal(kept, computed)


@pytest.mark.parametrize(
    "metric", [EMD("euclidean"), Sinkhorn("sqeuclidean", 9.0, tol=1e-11)], ids=str
)
def test_collections_of_small_and_large_clouds(metric, monkeypatch):
    clouds = [(x, a) for a, _, x, _ in (problem(n, 1) for n in (331, 13, 350))]
    asked = allow_storing(monkeypatch, True)
    values = pairwise(clouds, metric=metric, n_jobs=2)
    assert asked
    allow_storing(monkeypatch, False)
    assert_array_equal(pairwise(clouds, metric=metric, n_jobs=1), values)
    for (i, j), value in np.ndenumerate(values):
        (x, a), (y, b) = clouds[i], clouds[j]
        assert value == metric(clouds[i], clouds[j])
        assert value == approx(metric.replace(cost=distances(x, y, metric.cost))(a, b), rel=1e-9)
