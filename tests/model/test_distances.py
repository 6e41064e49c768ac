import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import fastot
from fastot import EMD, Distance, Grid, Points, emd
from fastot._kernels.model.solvers import Exact
from fastot._solvers.table import choose
from tests.methods import forced
from tests.naive.distances import cost_matrix
from tests.naive.transport import assert_optimal

X, Y = [[0, 0], [1, 2], [4, 1]], [[1, 1], [3, 3]]
PLACES = np.radians([[[51.5, -0.1], [0, 179]], [[48.9, 2.4], [0, -179]]])


@pytest.mark.parametrize(
    ("x", "y", "distance", "value"),
    [
        (X, Y, "chebyshev", 1.5),
        (X, Y, Distance(power=3), 6.699645652),
        ([0, 1], [1, 2], Distance(power=0.5), 0.7071067812),  # Sorting would give 1.
        ([23, 6, 12], [1, 5, 22], Distance(period=24), 13 / 3),
        ([23, 6, 12], [1, 5, 22], Distance(power=2, period=24), 25),
        ([-1, 6 + 240, 12], [1, 5 - 48, 22], Distance("sqeuclidean", period=[24]), 25),
        (*PLACES, "haversine", 280.9111258 / 6371),
    ],
)
def test_known_values(x, y, distance, value):
    assert emd(None, None, Points(x, y, distance)).cost == approx(value, rel=1e-9)
    assert EMD(distance)(x, y) == approx(value, rel=1e-9)


def test_the_hours_of_a_day():
    assert EMD(Grid(24, Distance(period=24)))(*np.eye(24)[[23, 1]]) == 2
    assert EMD(Grid(-1, Distance(period=24)))(*np.eye(24)[[23, 1]]) == 2


DRAWS = {
    "even": lambda rng, n: rng.uniform(-30, 30, n),
    "whole": lambda rng, n: rng.integers(0, 24, n),
    "two clusters": lambda rng, n: 12 * rng.integers(0, 2, n) + rng.normal(0, 0.01, n),
    "one arc": lambda rng, n: rng.normal(rng.uniform(0, 24), 2, n),
    "one point": lambda rng, n: np.full(n, rng.integers(24)),
}
SHARES = {
    "uniform": lambda rng, n: np.ones(n),
    "counts": lambda rng, n: rng.integers(0, 3, n) + (np.arange(n) == 0),
    "uneven": lambda rng, n: 10 ** rng.uniform(-25, 0, n),
    "random": lambda rng, n: rng.random(n),
}


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 2, 3, 12, 30, 600]),
    st.sampled_from([1, 2, 12, 31, 600]),
    st.sampled_from(list(DRAWS)),
    st.sampled_from(list(SHARES)),
    st.sampled_from([1, 1.1, 2, 3, 7.5]),
    st.sampled_from([24, None]),
)
def test_circles_and_lines_are_optimal(seed, n, m, draw, shares, power, period):
    rng, distance = np.random.default_rng(seed), Distance(power=power, period=period)
    (x, a), (y, b) = ((DRAWS[draw](rng, size), SHARES[shares](rng, size)) for size in (n, m))
    result, matrix = emd(a, b, Points(x, y, distance), normalize=True), cost_matrix(x, y, distance)
    a, b, rounding = a / a.sum(), b / b.sum(), 1e-12 * matrix.max()
    (f, g), plan = result.potentials, result.plan
    assert result.n_iter == 0 and (f[:, None] + g <= matrix + rounding).all()
    assert_allclose([np.vdot(plan, matrix), a @ f + b @ g], result.cost, 1e-9, rounding)
    assert_allclose(np.r_[plan.sum(axis=1), plan.sum(axis=0)], np.r_[a, b], atol=1e-14)
    there, back = (x, a), (y, b)
    assert (
        EMD(distance)(there, back)
        == EMD(distance)(back, there)
        == approx(result.cost, abs=rounding)
    )
    assert EMD(distance)(there, there) <= 1e-3 * rounding


@pytest.mark.parametrize("power", [1, 2, 7.5])
def test_arcs_that_meet_across_the_ends_of_the_period(power):
    rng, distance = np.random.default_rng(0), Distance(power=power, period=24)
    for _ in range(300):
        x, y = rng.uniform(-12, -1, rng.choice([1, 3, 12])), rng.uniform(8, 12, rng.choice([2, 5]))
        for both in (x, y), (y, x), (-x, -y):
            a, b = (np.full(side.size, 1 / side.size) for side in both)
            matrix, result = cost_matrix(*both, distance), emd(a, b, Points(*both, distance))
            (f, g), wanted = result.potentials, emd(a, b, matrix).cost
            assert_allclose([result.cost, a @ f + b @ g], wanted, 1e-9, 1e-12 * matrix.max())


@pytest.mark.parametrize("power", [1, 2, 2.5])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_large_circle_has_a_certificate(power, weighted):
    rng, n = np.random.default_rng(0), 100_000
    x, y = rng.vonmises(3, 1, n), rng.vonmises(-2, 2, n)
    a, b = rng.dirichlet(np.ones(n), 2) if weighted else np.full((2, n), 1 / n)
    distance = Distance(power=power, period=2 * np.pi)
    result = emd(a, b, Points(x, y, distance))
    f, g = result.potentials
    assert a @ f + b @ g == approx(result.cost, rel=1e-10)
    assert (f[:20, None] + g <= cost_matrix(x[:20], y, distance) + 1e-10).all()


LARGE = [
    Distance(power=3),
    Distance(power=1.2),
    Distance("chebyshev"),
    Distance("chebyshev", power=2, period=2),
    Distance("cityblock", power=1.5),
    Distance(period=2),
    Distance(power=2, period=(None, 1.5)),
    Distance("cosine", power=0.5),
    Distance("haversine"),
    Distance("haversine", power=2),
]


@given(
    st.integers(0, 10**6),
    st.sampled_from(LARGE),
    st.sampled_from(["spread", "lattice", "tiny", "opposite"]),
    st.booleans(),
)
def test_boxes_certify_every_convex_cost(seed, distance, layout, uniform):
    rng = np.random.default_rng(seed)
    x, y = (rng.uniform([-1.5, -3], [1.5, 3], (n, 2)) for n in (300, rng.choice([70, 300])))
    if layout == "lattice":
        x, y = (np.floor(4 * points) / 4 + [0, 0.125] for points in (x, y))
    elif layout != "spread":
        x, y = 1 + 1e-3 * x, 1 + 1e-3 * y
        y = [-1, 1] * y + [0, np.pi] if layout == "opposite" else y
    a, b = (
        np.full(len(p), 1 / len(p)) if uniform else rng.dirichlet(np.ones(len(p))) for p in (x, y)
    )
    cost = Points(x, y, distance)
    with forced("coarse to fine"):
        assert_optimal(result := emd(a, b, cost), a, b, cost.matrix())
    assert result.method == "coarse to fine"


@pytest.mark.parametrize("distance", [*LARGE, Distance(power=0.5)], ids=str)
def test_large_clouds_go_from_coarse_to_fine_under_convex_costs(distance):
    geometry = Points(*PLACES, distance)._geometry
    chosen = choose(Exact(False), geometry, 10**4, 10**4).name
    assert chosen == ("shortlisted" if distance == Distance(power=0.5) else "coarse to fine")


@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean", "cityblock", "chebyshev"])
@pytest.mark.parametrize("power", [0.3, 1, 1.25, 3])
@pytest.mark.parametrize("exponent", [-280, -210, -30, 30, 210, 280])
@pytest.mark.parametrize("axes", [1, 2])
def test_costs_of_any_size(name, power, exponent, axes):
    (x, y), degree = np.random.default_rng(0).random((2, 9, axes)), 1 + (name == "sqeuclidean")
    size = 10.0 ** np.clip(exponent / (degree * power), -290, 290)
    wanted = emd(None, None, cost_matrix(x, y, Distance(name, power=power, period=0.8))).cost
    cost = Points(size * x, size * y, Distance(name, power=power, period=0.8 * size))
    for found in emd(None, None, cost).cost, emd(None, None, cost.matrix()).cost:
        assert found == approx(wanted * size ** (degree * power), rel=1e-11, abs=0)


@pytest.mark.parametrize(("power", "far"), [(0.5, 1e200), (1.5, 1e190), (3, 1e95)])
def test_an_outlier_on_both_sides_hides_nothing(power, far):
    cost = Points([[0, 0], [far, 0]], [[3, 4], [far, 0]], Distance(power=power))
    assert emd(None, None, cost).cost == approx(5**power / 2)


def test_haversine_is_accurate_between_neighbours_and_antipodes():
    near = Points([[0.3, 1]], [[0.3 + 1e-9, 1], [-0.3 + 1e-9, 1 - np.pi]], "haversine").matrix()
    assert_allclose(near, [[1e-9, np.pi - 1e-9]], 0, 1e-15)
    assert Points(np.float32([[np.pi / 2, 0], [0, 2]]), metric="haversine").matrix()[
        0, 1
    ] == approx(np.pi / 2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Distance("minkowski"), "name must be one of"),
        (lambda: Distance(power=0), "power must be positive"),
        (lambda: Distance(period=[24, -1]), r"period\[1\] must be positive"),
        (lambda: Distance(period=[]), "period is empty"),
        (lambda: Distance("haversine", period=1), "no axes that could wrap"),
        (
            lambda: Points(X, Y, Distance(period=[24])),
            "x has 2 coordinates a point, but .* takes 1",
        ),
        (lambda: Grid(24, Distance(period=[24, None])), "the grid has 1 coordinates"),
        (lambda: Grid((3, 3), "haversine"), "no origin"),
        (lambda: Points(*np.degrees(PLACES), "haversine"), "row 0 of x .* 51.5.*degrees"),
        (lambda: Points(np.ones((2, 3)), metric="haversine"), "takes 2"),
        (lambda: fastot.pairwise([PLACES[0], Y], metric=EMD("haversine")), r"row 1 of X\[1\]"),
        (lambda: Points([0, 1e200], metric=Distance(power=3)), "overflow"),
        (lambda: Points(*PLACES, Distance("haversine", power=1e3)), "lower the power"),
        (lambda: EMD("canberras"), "or a Distance"),
    ],
)
def test_bad_input(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_a_distance_alone_is_no_cost_for_histograms():
    with pytest.raises(TypeError, match="must say where the bins are"):
        emd([1], [1], Distance(power=2))


@pytest.mark.parametrize("distance", LARGE, ids=str)
def test_pickles(distance):
    cost = Points(*PLACES, distance)
    for result in emd([0, 1], None, cost), fastot.sinkhorn(None, None, cost, 1.0):
        assert_array_equal(pickle.loads(pickle.dumps(result)).potentials, result.potentials)
    assert pickle.loads(pickle.dumps(EMD(cost))) == EMD(cost) != EMD(cost.replace(metric="cosine"))


def test_a_file_tells_two_periods_apart(tmp_path):
    items, path = np.eye(24)[[0, 23]], tmp_path / "D.npy"
    assert fastot.pairwise(items, metric=EMD(Grid(24, Distance(period=24))), out=path)[0, 1] == 1
    with pytest.raises(ValueError, match="metric"):
        fastot.pairwise(items, metric=EMD(Grid(24, Distance(period=25))), out=path)


def test_an_estimator_searches_over_the_power():
    estimators = pytest.importorskip("fastot.estimators")
    model = estimators.NeighborsClassifier(EMD(Distance(period=24)), n_neighbors=1)
    model.set_params(metric__cost__power=2).fit([np.array([23.0]), np.array([4.0])], ["a", "b"])
    assert model.metric.cost == Distance(power=2, period=24)
    assert model.predict([np.array([1.0])]).tolist() == ["a"]


def test_the_debiased_barycenter_on_a_circle():
    ends = np.roll(np.r_[1, 2, 1, np.zeros(21)], -3), np.roll(np.r_[1, 2, 1, np.zeros(21)], 1)
    found = fastot.barycenter(ends, Grid(24, Distance(power=2, period=24)), 1.0)
    assert_allclose(found, np.roll(ends[0], 2) / 4, atol=1e-3)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("power", [1, 2, 3])
def test_potentials_prove_the_plan_between_near_copies_on_a_circle(seed, power):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 24, 200)
    cost = fastot.Points(x, x + 1e-6 * rng.normal(size=200), Distance(period=24, power=power))
    result, costs = fastot.emd(None, None, cost), cost.matrix()
    f, g = result.potentials
    assert result.gap < 1e-9 and (costs - f[:, None] - g).min() > -1e-9 * result.cost


def test_a_power_that_overflows_is_named():
    with pytest.raises(ValueError, match="a power of 10000;"):
        fastot.Points([[0, 0], [1, 2]], metric=Distance(power=1e4))
