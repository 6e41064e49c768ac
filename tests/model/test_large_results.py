"""What a result gives without its dense plan."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import fastot
from fastot import Distance, Grid, Points, emd, sinkhorn
from tests.methods import forced
from tests.naive.distances import cost_matrix
from tests.naive.transport import random_problem

rng = np.random.default_rng(0)
A, B, COSTS = random_problem(0, 300, 270, empty=0.2)
X, Y, IMAGES = rng.uniform(-1, 1, (300, 2)), rng.uniform(-1, 1, (270, 2)), rng.random((2, 5, 6))
FORBIDDEN = np.where((COSTS > 0.9) | (np.arange(270) == B.argmax()), np.inf, COSTS)


def by_axes():
    with forced("axis by axis"):
        return sinkhorn(*IMAGES * (IMAGES > 0.2), Grid((5, 6), "sqeuclidean"), 1.0, unbalanced=3)


RESULTS = {
    "exact": lambda: emd(A, B, COSTS),
    "line": lambda: emd(A, B, Points(X[:, 0], Y[:, 0])),
    "cancelled": lambda: emd(*IMAGES, Grid((5, 6)), normalize=True),
    "partial": lambda: emd(A, 2 * B, Points(X, Y), mass=0.3 * A.sum()),
    "entropic": lambda: sinkhorn(A, B, Points(X, Y), 0.02),
    "flat": lambda: sinkhorn(A, B, COSTS, 1e30),
    "wide": lambda: sinkhorn(None, None, COSTS[:20], 0.02),
    "two penalties": lambda: sinkhorn(A, 3 * B, COSTS, 0.05, unbalanced=(0.1, np.inf)),
    "unreachable": lambda: sinkhorn(A, B, FORBIDDEN, 0.05, unbalanced=1),
    "nothing moves": lambda: sinkhorn(None, None, np.full((3, 2), np.inf), 1, unbalanced=1),
    "sweeps": lambda: sinkhorn(A, B, COSTS, 0.01, sweeps=2),
    "constrained": lambda: fastot.sinkhorn_constrained(3 * A, 3 * B, COSTS, 0.5),
    "axis by axis": by_axes,
    "gromov": lambda: fastot.gromov(None, None, Points(X[:9]), Points(Y[:7])),
    "of a batch": lambda: fastot.solve_batch(A, B, [COSTS], 0.1)[0],
}


@pytest.mark.parametrize("kind", RESULTS)
@pytest.mark.parametrize("backwards", [False, True])
def test_marginals_and_push_are_those_of_the_plan(kind, backwards):
    result = RESULTS[kind]().T if backwards else RESULTS[kind]()
    n, m = result._solution.shape
    shares = np.random.default_rng(1).normal(size=(n, 19))
    found = *result.marginals, result.push(shares), result.push(shares[:, 0])
    assert "plan" not in vars(result)
    plan = result.plan
    wanted = plan.sum(axis=1), plan.sum(axis=0), plan.T @ shares, plan.T @ shares[:, 0]
    for own, right in zip(found, wanted, strict=True):
        assert_allclose(own, right, 1e-9, 1e-12 * plan.sum())


def test_push_keeps_the_shape_of_a_grid_and_checks_its_input():
    result = RESULTS["cancelled"]()
    assert_allclose(result.push(np.ones((5, 6, 2)))[..., 1], IMAGES[1] / IMAGES[1].sum())
    with pytest.raises(ValueError, match="shares has shape .* 30 source bins"):
        result.push(np.ones(29))


@pytest.mark.parametrize("scale", [1, 1e120])
@pytest.mark.parametrize(
    "distance",
    [Distance(), Distance(power=2, period=1.5), Distance("cosine"), Distance("haversine")],
    ids=str,
)
def test_new_points(distance, scale):
    new, values = 1.3 * X[:50, ::-1], np.random.default_rng(1).normal(size=(270, 3))
    costs, unit = cost_matrix(new, Y, distance), scale**distance.power
    if distance.name != "euclidean":
        scale = unit = 1
    posed = distance.replace(period=distance.period and scale * distance.period)
    for solve in emd, lambda *problem: sinkhorn(*problem, 0.05 * unit):
        forward = solve(A, B, Points(scale * X, scale * Y, posed))
        backward = solve(B, A, Points(scale * Y, scale * X, posed)).T
        for result in forward, backward, pickle.loads(pickle.dumps(forward)):
            reduced = np.where(B > 0, costs - result.potentials[1] / unit, np.inf)
            shares = softmax(np.log(B + (B == 0)) - reduced / 0.05, axis=1)
            if solve is emd:
                nearest = cost_matrix(new, X[A > 0], distance).argmin(axis=1)
                shares = (result.plan[A > 0] / A[A > 0, None])[nearest]
            assert_allclose(result.map(values, at=scale * new), shares @ values, atol=1e-9)


def test_the_sources_themselves_map_as_without_at():
    result = by_axes()
    nodes = np.indices((5, 6)).reshape(2, -1).T
    assert_allclose(result.map(IMAGES[0], at=nodes), result.map(IMAGES[0]).ravel())
    line = emd(None, None, Points([0, 1, 2], [5, 7, 9], "sqeuclidean"))
    assert_array_equal(line.map([5, 7, 9], at=[-4, 9]), [5, 9])


@pytest.mark.parametrize(
    ("kind", "at", "error", "words"),
    [
        ("exact", X, TypeError, "needs the coordinates"),
        ("entropic", np.ones((4, 3)), ValueError, "at has 3 coordinates"),
        ("entropic", [[0, np.nan]], ValueError, r"at\[0, 1\] is nan"),
        ("entropic", [[0, 1e300]], ValueError, "overflow"),
    ],
)
def test_bad_new_points(kind, at, error, words):
    with pytest.raises(error, match=words):
        RESULTS[kind]().map(Y, at=at)


@pytest.mark.parametrize("reg", [None, 0.05])
@pytest.mark.parametrize("n", [20, 2100, 8200])
def test_the_bar_fills_on_the_way(reg, n, capsys, monkeypatch):
    from fastot._runtime import progress, threads

    cost, steps = Points(*rng.normal(size=(2, n, 2)), "sqeuclidean"), []
    solve = (
        (lambda **o: sinkhorn(None, None, cost, reg, **o))
        if reg
        else (lambda **o: emd(None, None, cost, **o))
    )
    assert solve(progress=True).cost == solve(progress=False).cost
    assert "100/100" in capsys.readouterr().err
    bar = type("Bar", (), {"update": lambda _, count: steps.append(count), "close": lambda _: None})
    monkeypatch.setattr(progress, "_show", lambda *_: bar())
    monkeypatch.setattr(threads, "_POLL_SECONDS", 0.001)
    solve(progress=True)
    assert sum(steps) == 100 and min(steps) >= 0 and (n < 100 or np.count_nonzero(steps) > 2)
    with pytest.raises(TypeError, match="progress must be"):
        solve(progress="yes")
