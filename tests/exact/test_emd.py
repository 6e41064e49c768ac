import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import fastot
from fastot import Grid, Points, emd
from fastot.reference import emd_linprog
from tests.naive.transport import A, B, L, assert_optimal, random_problem

SHAPES = [(1, 1), (1, 9), (9, 1), (2, 2), (5, 5), (8, 17), (30, 30), (61, 7), (5, 300), (90, 70)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["random", "empty bins", "ties", "uniform", "constant"])
def test_agrees_with_linprog_and_is_certified(shape, kind):
    a, b, costs = random_problem(1, *shape, empty=0.4 * (kind == "empty bins"))
    if kind in ("ties", "uniform"):
        costs = np.floor(4 * costs) + 1
    if kind == "uniform":
        a, b = np.full(len(a), 1 / len(a)), np.full(len(b), 1 / len(b))
    if kind == "constant":
        costs[:] = 3
    result = emd(a, b, costs)
    assert result.cost == approx(emd_linprog(a, b, costs), rel=1e-9)
    assert result.objective == result.cost and result.converged and result.marginal_error < 1e-14
    assert_optimal(result, a, b, costs)
    assert_array_equal(result.sparse_plan.toarray(), result.plan)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock"])
@pytest.mark.parametrize("shape", [(40,), (7, 9), (3, 4, 5), (24, 24)])
def test_grids(metric, shape):
    size = np.prod(shape)
    a, b, _ = random_problem(2, size, size, empty=0.3)
    grid = Grid(shape, metric, spacing=np.linspace(0.5, 2, len(shape)))
    assert_optimal(emd(a.reshape(shape), b, grid), a, b, grid.matrix())
    same = emd(a, a, grid)
    assert same.cost == 0
    assert_optimal(same, a, a, grid.matrix())


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "cosine"])
@pytest.mark.parametrize("sizes", [(20, 31, 50), (400, 350, 2), (1100, 1100, 3), (6, 3000, 2)])
def test_clouds_of_every_size_class(metric, sizes):
    n, m, d = sizes
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(n, d)), rng.normal(size=(m, d)) + 0.5
    a, b, _ = random_problem(3, n, m)
    costs = Points(x, y, metric).matrix()
    assert_allclose(costs, cdist(x, y, metric), rtol=1e-12, atol=1e-15)
    result = emd(a, b, Points(x, y, metric))
    assert_optimal(result, a, b, costs)
    assert emd(a, b, costs).cost == approx(result.cost, rel=1e-12)


@pytest.mark.parametrize("n", [50, 700])
@pytest.mark.parametrize(
    "kind", ["random", "few values", "product", "wide range", "mostly forbidden"]
)
def test_assignments(n, kind):
    rng = np.random.default_rng(4)
    costs = {
        "random": lambda: rng.random((n, n)),
        "few values": lambda: rng.integers(1, 50, (n, n)).astype(float),
        "product": lambda: np.outer(np.arange(n), np.arange(n)).astype(float),
        "wide range": lambda: 10 ** rng.uniform(-15, 15, (n, n)),
        "mostly forbidden": lambda: np.where(
            (rng.random((n, n)) < 3 / n) | np.eye(n, dtype=bool), rng.random((n, n)), np.inf
        ),
    }[kind]()
    expected = costs[linear_sum_assignment(costs)].mean()
    assert emd(None, None, costs).cost == approx(expected, rel=1e-10, abs=0)


def test_published_digits(mnist):
    images, pixels = mnist[0], Grid((28, 28))
    for i, j, expected in [
        (27, 12, 2.2149592569635),
        (12, 27, 2.2149592569635),
        (27, 32, 2.8760742619412),
    ]:
        assert emd(images[i], images[j], pixels, normalize=True).cost == approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("sqeuclidean", 6.270162333984), ("euclidean", 2.012874548606), ("cityblock", 2.522654248047)],
)
def test_dotmark(metric, expected):
    folder = Path(os.environ.get("FASTOT_MNIST", "")).parent / "dotmark"
    if not folder.is_dir():
        pytest.skip(
            "needs DOTmark's data32_1001.csv and data32_1002.csv in dotmark/, beside $FASTOT_MNIST"
        )
    a, b = (np.loadtxt(folder / f"data32_100{k}.csv", delimiter=",") for k in (1, 2))
    assert emd(a, b, Grid((32, 32), metric), normalize=True).cost == approx(expected, abs=1e-11)


@pytest.mark.parametrize("huge", [1e15, 1e300, np.finfo(float).max, np.inf])
@pytest.mark.parametrize("share", [0.002, 0.5, 1.0])
def test_unused_huge_costs_change_nothing(huge, share):
    a, b, costs = random_problem(5, 30, 30)
    expected = emd(a, b, costs)
    costs[(expected.plan == 0) & (np.random.default_rng(0).random(costs.shape) < share)] = huge
    result = emd(a, b, costs)
    assert result.cost == approx(expected.cost, rel=1e-12)
    assert_optimal(result, a, b, costs)


@pytest.mark.parametrize("huge", [1e15, 1e100, np.inf])
def test_blocks_that_balance_only_up_to_rounding(huge):
    blocks = [random_problem(seed, 9 + seed, 14) for seed in range(6)]
    a, b = (np.concatenate([block[side] for block in blocks]) for side in (0, 1))
    costs, i = np.full((len(a), len(b)), huge), 0
    for k, (weights, _, block) in enumerate(blocks):
        costs[i : i + len(weights), 14 * k : 14 * k + 14] = block
        i += len(weights)
    result = emd(a, b, costs)
    assert result.cost == approx(sum(emd_linprog(*block) for block in blocks), rel=1e-10)
    assert_optimal(result, a, b, costs)


@pytest.mark.parametrize("factor", [1e-300, 1e-15, 1e15, 1e305])
def test_costs_and_masses_scale(factor):
    a, b, costs = random_problem(6, 30, 30)
    expected = approx(emd(a, b, costs).cost * factor, rel=1e-12, abs=0)
    assert emd(a, b, costs * factor).cost == expected
    assert emd(a * factor, b * factor, costs).cost == expected


def test_small_known_values():
    assert emd(A, B, L).cost == approx(0.8, rel=1e-15)
    assert emd(A, B, L - 10).cost == approx(-9.2, rel=1e-15)
    assert emd(None, None, [[4, 1, np.inf], [2, 6, 3], [np.inf, 2, 5]]).cost == approx(8 / 3)
    heavy = np.array([1, 2, 4]) / 7 * 1e9
    assert emd(heavy, heavy[::-1], L).cost == approx(857142857.142857, rel=1e-14)
    assert emd([1, 1e-20], [1], [[1], [1e25]]).cost == approx(100_001, rel=1e-14)
    assert emd([1e308, 1e308], [0, 1], Grid(2), normalize=True).cost == 0.5


@pytest.mark.parametrize("solve", [emd, emd_linprog, lambda *args: fastot.sinkhorn(*args, 1.0)])
@pytest.mark.parametrize(
    "costs",
    [np.where(np.eye(3), 0, np.inf), np.full((3, 3), np.inf), [[1, 1, np.inf]] * 2 + [[1, 1, 1]]],
)
def test_no_feasible_plan(solve, costs):
    with pytest.raises(fastot.InfeasibleError, match="forbidden"):
        solve(A, B, costs)


def test_potentials_are_feasible_on_empty_bins_with_forbidden_moves():
    a, b, costs = random_problem(7, 20, 25, empty=0.5)
    costs[(emd(a, b, costs).plan == 0) & (costs > 0.3)] = np.inf
    costs[np.flatnonzero(a == 0)[0]] = np.inf
    assert_optimal(emd(a, b, costs), a, b, costs)


def test_map_is_the_plans_mean_and_covers_empty_bins():
    a, b, _ = random_problem(8, 20, 20, empty=0.3)
    values = np.random.default_rng(0).random((20, 3))
    for metric in ("euclidean", "sqeuclidean"):
        result = emd(a, b, Grid((4, 5), metric))
        means = result.map(values)
        assert_allclose(means[a > 0], (result.plan @ values)[a > 0] / a[a > 0, None])
        assert np.isfinite(means).all()
        assert_array_equal(result.map(values.reshape(4, 5, 3)), means.reshape(4, 5, 3))
    with pytest.raises(ValueError, match="a row for each of the 20"):
        result.map(values[1:])


def test_result_is_frozen_picklable_and_brief():
    result = emd(A, B, L)
    copy = pickle.loads(pickle.dumps(result))
    assert_array_equal(copy.plan, result.plan)
    assert_array_equal(copy.potentials, result.potentials)
    assert type(result.cost) is float and len(repr(result)) < 100
    with pytest.raises(AttributeError):
        result.cost = 0


@pytest.mark.parametrize("seed", range(20))
def test_the_rounding_of_closed_groups_strands_no_light_bin(seed):
    rng, groups = np.random.default_rng(seed), np.arange(9) % 3
    a, b = (x / np.bincount(groups, x)[groups] for x in rng.random((2, 9)) ** 30)
    costs = np.where(groups[:, None] == groups, rng.random((9, 9)), np.inf)
    parts = (fastot.emd(a[k::3], b[k::3], costs[k::3, k::3]).cost for k in range(3))
    assert fastot.emd(a, b, costs).cost == pytest.approx(sum(parts), rel=1e-12)
