"""Equal weights on equally many bins, against SciPy's matching and the duality certificate."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fastot import EMD, InfeasibleError, Points, emd, pairwise, solve_batch
from tests.naive.transport import assert_optimal


def forbid(rng, n, share):
    """Random costs, of which one permutation is sure to stay allowed."""
    costs = np.where(rng.random((n, n)) < share, np.inf, rng.random((n, n)))
    costs[np.arange(n), rng.permutation(n)] = rng.random(n)
    return costs


def jittered(rng, n, noise):
    x = rng.normal(size=(n, 2))
    return cdist(x, rng.permutation(x) + noise * rng.normal(size=x.shape), "sqeuclidean")


MATCHED = {
    "random": lambda rng, n: rng.random((n, n)),
    "negative": lambda rng, n: rng.normal(size=(n, n)) - 5,
    "huge": lambda rng, n: rng.random((n, n)) * 1e300,
    "tiny": lambda rng, n: rng.random((n, n)) * 1e-300,
    "offset": lambda rng, n: rng.random((n, n)) + 1e12,
    "cheap columns": lambda rng, n: rng.random((n, n)) + 10 * rng.random(n),
    "identical": lambda rng, n: jittered(rng, n, 0.0),
    "nearly identical": lambda rng, n: jittered(rng, n, 1e-3),
}
OTHERS = {  # These may be handed on to the simplex.
    "two values": lambda rng, n: rng.integers(2, size=(n, n)) * 1.0,
    "small integers": lambda rng, n: rng.integers(10, size=(n, n)) * 1.0,
    "constant": lambda rng, n: np.full((n, n), 3.0),
    "zero": lambda rng, n: np.zeros((n, n)),
    "wide": lambda rng, n: 10.0 ** rng.uniform(-30, 30, (n, n)),
    "wide and signed": lambda rng, n: rng.standard_cauchy((n, n)) ** 3,
    "a dear column": lambda rng, n: rng.random((n, n)) + 1e15 * (np.arange(n) == 1),
    "a few forbidden": lambda rng, n: forbid(rng, n, 0.002),
    "half forbidden": lambda rng, n: forbid(rng, n, 0.5),
    "most forbidden": lambda rng, n: forbid(rng, n, 1 - 2 / n),
    "repeated rows": lambda rng, n: rng.random((n // 2, n))[rng.integers(n // 2, size=n)],
    "jittered": lambda rng, n: jittered(rng, n, 0.5 / n**0.5),
}
COSTS = MATCHED | OTHERS


def was_matched(result):
    """Whether partners are each other's parents, which no tree of the simplex allows."""
    rows, columns = np.split(result._solution.nodes, 2)
    back = set(zip(columns["parent"], columns["bin"], strict=True))
    return set(zip(rows["bin"], rows["parent"], strict=True)) == back


def least_mean(costs):
    return costs[linear_sum_assignment(costs)].mean()


def check(costs, cost=None):
    result, n = emd(None, None, costs if cost is None else cost), len(costs)
    assert_optimal(result, np.full(n, 1 / n), np.full(n, 1 / n), costs)
    assert result.cost == approx(least_mean(costs), rel=1e-12, abs=0)
    return result


@pytest.mark.parametrize("kind", COSTS)
def test_arrays_and_their_transposes(kind):
    for n in 16, 17, 23, 40, 97, 300:
        costs = COSTS[kind](np.random.default_rng(n), n)
        for result in check(costs), check(costs.T):
            assert was_matched(result) or kind in OTHERS or n < 40


@pytest.mark.parametrize("kind", ["random", "small integers", "nearly identical"])
def test_large_arrays(kind):
    assert was_matched(check(COSTS[kind](np.random.default_rng(0), 1500)))


def test_uneven_problems_go_to_the_simplex():
    costs, a = np.random.default_rng(0).random((16, 16)), np.ones(16)
    assert was_matched(check(costs)) and was_matched(check(costs[:3, :3]))
    a[-1] += 1e-9
    assert not was_matched(emd(a, None, costs, normalize=True))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock"])
@pytest.mark.parametrize(("n", "axes"), [(50, 20), (61, 40), (401, 20), (401, 40)])
def test_points_in_many_dimensions(n, axes, metric):
    x, y = np.random.default_rng(n).normal(size=(2, n, axes))
    for targets in y, x[::-1], x[::-1] + 1e-6 * y:
        assert was_matched(check(cdist(x, targets, metric), Points(x, targets, metric)))


@pytest.mark.parametrize("axes", [10, 30])
def test_shared_points_cancel_first(axes):
    rng = np.random.default_rng(0)
    x, part = rng.normal(size=(900, axes)), rng.permutation(900) // 300
    a, b = (part != 0) / 600, (part != 1) / 600
    result = emd(a, b, Points(x))
    assert was_matched(result)
    assert_optimal(result, a, b, cdist(x, x))


def test_forbidden_moves_that_the_sample_misses():
    """An infinite cost among those sampled would send the problem to the simplex."""
    rng, n = np.random.default_rng(0), 64
    costs, sampled = forbid(rng, n, 0.9), np.s_[::4, 2::4]
    costs[sampled] = rng.random((16, 16))
    assert was_matched(check(costs))
    for rows, columns in ([1], []), ([1, 3], [0]), ([1, 3, 5, 7], [0, 1, 3]):
        blocked = costs.copy()
        blocked[rows] = np.inf
        blocked[np.ix_(rows, columns)] = rng.random((len(rows), len(columns)))
        for array in blocked, blocked.T:
            with pytest.raises(InfeasibleError):
                emd(None, None, array)


def test_everything_derived_from_a_matching():
    rng = np.random.default_rng(1)
    costs, values = rng.random((70, 65)), rng.normal(size=(65, 2))
    rows, columns = (np.sort(rng.permutation(size)[:50]) for size in costs.shape)
    a, b = np.bincount(rows, minlength=70) * 3.0, np.bincount(columns, minlength=65) * 3.0
    partners = columns[linear_sum_assignment(costs[np.ix_(rows, columns)])[1]]
    solved = emd(a, b, costs)
    for result in pickle.loads(pickle.dumps(solved)), solved:
        assert was_matched(result) and result.marginal_error < 1e-15
        assert_optimal(result, a, b, costs)
        assert result.sparse_plan.nnz == 50
        assert_array_equal(result.sparse_plan.toarray(), result.plan)
        assert_allclose(result.map(values)[rows], values[partners], rtol=1e-14)
        assert np.isfinite(result.map(values)).all()


def test_batches():
    rng, uniform = np.random.default_rng(2), np.full(45, 1 / 45)
    stack = np.array([make(rng, 45) for make in COSTS.values()])
    batch = solve_batch(None, None, stack, n_jobs=2)
    assert was_matched(batch[0])
    for k, costs in enumerate(stack):
        assert_optimal(batch[k], uniform, uniform, costs)
        assert batch.cost[k] == check(costs).cost
        assert_array_equal(batch.plan[k], batch[k].plan)
        assert_array_equal(batch.potentials[1][k], batch[k].potentials[1])


def test_clouds_of_mixed_sizes_share_a_workspace():
    rng, metric = np.random.default_rng(3), EMD("sqeuclidean")
    clouds = [rng.normal(size=(n, 20)) for n in (60, 20, 60, 120, 20, 60)]
    assert was_matched(metric.transport(clouds[0], clouds[2]))
    for (i, j), value in np.ndenumerate(pairwise(clouds, metric=metric, n_jobs=1)):
        costs = cdist(clouds[i], clouds[j], "sqeuclidean")
        n, (height, width) = max(costs.shape), costs.shape
        assert value == approx(
            least_mean(costs.repeat(n // height, 0).repeat(n // width, 1)), 1e-12
        )


@pytest.mark.parametrize("axes", [8, 16])
def test_a_thousand_points_in_many_dimensions_start_from_rough_prices(axes):
    """From prices of 0, over a third of the rows would need a path."""
    x, y = np.random.default_rng(0).normal(size=(2, 1000, axes))
    result = emd(None, None, Points(x, y))
    assert result.method == "assignment" and result.n_iter < 200 and result.gap < 1e-12
