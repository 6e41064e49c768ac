"""Lattices, gaps, repeated points and large partial problems, against the dense simplex."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

import fastot
from fastot import EMD, Grid, Points, emd
from tests.exact.test_partial import certify
from tests.methods import forced
from tests.naive.transport import assert_optimal

seeds = st.integers(0, 2**32)


def weights(rng, n):
    mass = rng.random(n) ** rng.choice([0, 1, 20]) * (rng.random(n) < rng.choice([0.3, 1, 1]))
    mass[rng.integers(n)] = 1
    return mass / mass.sum()


@given(seeds, st.sampled_from([(9, 30), (17, 17), (5, 6, 9), (1, 40, 1), (2, 2)]))
def test_cityblock_grids_are_graphs(seed, shape):
    rng = np.random.default_rng(seed)
    grid = Grid(shape, "cityblock", rng.choice([1, 0.3, 40], len(shape)))
    a, b = (weights(rng, np.prod(shape)) for _ in "ab")
    with forced("on a lattice"):
        result = emd(a, b, grid)
    assert result.method == "on a lattice" and not hasattr(result, "flow")
    assert_optimal(result, a, b, grid.matrix())


@pytest.mark.parametrize("name", ["sqeuclidean", "euclidean", "chebyshev"])
@pytest.mark.parametrize("seed", range(8))
def test_a_gap_is_proved(seed, name):
    rng, mass = np.random.default_rng(seed), 0.8 if seed % 4 == 3 else None
    x, y = rng.normal(size=(700, 3)), rng.normal(size=(600, 3)) + 2
    cost = Grid((24, 26), name) if seed % 2 else Points(x, y, name)
    costs = cost.matrix()
    a, b = (
        weights(rng, n) * np.linspace(*ends, n)
        for n, ends in zip(costs.shape, [(9, 1), (1, 9)], strict=True)
    )
    a, b = a / a.sum(), b / b.sum()
    least, pivots = emd(a, b, costs, mass=mass).cost, []
    for gap in 0.5, 0.03, 1e-4, 0:
        with forced("coarse to fine"):
            result = emd(a, b, cost, mass=mass, gap=gap)
        plan, (f, g) = result.plan, result.potentials
        assert plan.sum() == approx(mass or 1) and np.vdot(plan, costs) == approx(result.cost)
        assert (plan.sum(axis=1) <= a + 1e-14).all() and (plan.sum(axis=0) <= b + 1e-14).all()
        assert (f[:, None] + g <= costs + 1e-12 * costs.max()).all()
        assert 1 - least / result.cost <= result.gap + 1e-12 <= gap + 2e-12
        assert pickle.loads(pickle.dumps(result.T)).gap == result.gap
        pivots.append(result.n_iter)
    assert pivots[0] < pivots[-1]


def test_gaps_in_metrics_and_other_solvers():
    items, grid = (
        np.random.default_rng(0).random((2, 48, 48)) * np.arange(48),
        Grid((48, 48), "sqeuclidean"),
    )
    items[1] = items[1].T
    exact, rough = (EMD(grid, gap=gap)(*items) for gap in (0, 0.1))
    assert exact < rough <= exact / 0.9
    assert EMD(grid, gap=0.1).transport(*items).gap <= 0.1
    assert fastot.sinkhorn(None, None, Grid(3), 1).gap is None
    assert emd([1, 0], [1, 0], Grid(2)).gap == 0
    for gap in -0.1, 1, np.nan:
        with pytest.raises(ValueError, match="gap"):
            emd(None, None, Grid(3), gap=gap)


@given(seeds, st.integers(1, 60), st.integers(1, 150), st.sampled_from([None, 1e-6, 0.6, 1.0]))
def test_repeated_points(seed, n, m, mass):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(3, size=(n, 2)), rng.integers(3, size=(m, 2)) / rng.choice([1, 3])
    cost = Points(x, y) if seed % 4 else Points(y)
    a, b = (weights(rng, size) for size in cost.matrix().shape)
    with forced("merged"):
        result = emd(a, b, cost, mass=mass)
    assert_optimal(result, a, b, cost.matrix()) if mass is None else certify(
        result, a, b, cost.matrix(), mass
    )


def test_a_pair_is_merged_whatever_its_company():
    rng = np.random.default_rng(0)
    clouds = [rng.random((16, 2)), rng.integers(4, size=(900, 2)), rng.random((600, 2))]
    found = fastot.pairwise(clouds, metric=(metric := EMD("euclidean")))
    assert found.tolist() == [[metric(x, y) for y in clouds] for x in clouds]
    assert emd(None, None, Points(*clouds[:2])).n_iter < 100
    assert_allclose(found[0, 1], emd(None, None, Points(*clouds[:2]).matrix()).cost, 1e-13)


@given(
    seeds, st.integers(1, 3), st.sampled_from([1e-7, 0.3, 0.95, 1.0]), st.sampled_from([1, 1, 3])
)
def test_partial_transport_from_coarse_to_fine(seed, axes, mass, ratio):
    rng = np.random.default_rng(seed)
    x, y = (rng.normal(size=(rng.integers(1, 400), axes)) for _ in "xy")
    name = str(rng.choice(["euclidean", "sqeuclidean", "cityblock"]))
    cost = Points(x, y + 1, name) if seed % 3 else Grid((7,) * axes, name)
    a, b = (weights(rng, size) for size in cost.matrix().shape)
    with forced("coarse to fine"):
        result = emd(a, ratio * b, cost, mass=mass)
    certify(result, a, ratio * b, cost.matrix(), mass)


def test_the_dotmark_pair():
    folder = Path(os.environ.get("FASTOT_MNIST", "")).parent / "dotmark"
    if not (files := sorted(folder.glob("*.csv"))):
        pytest.skip("set FASTOT_MNIST to a folder beside the DOTmark images")
    a, b = (np.kron(np.loadtxt(file, delimiter=","), np.ones((2, 2))).ravel() for file in files)
    a, b, grid = a / a.sum(), b / b.sum(), Grid((64, 64), "cityblock")
    assert_optimal(emd(a, b, grid), a, b, grid.matrix())
    rough, exact = (emd(a, b, grid.replace(metric="sqeuclidean"), gap=gap) for gap in (0.05, 0))
    assert 1 - exact.cost / rough.cost <= rough.gap <= 0.05 and rough.n_iter < exact.n_iter
