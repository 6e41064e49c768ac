"""Exact transport from few bins to many, by its duality certificate."""

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import cdist

from fastot import EMD, InfeasibleError, Points, emd, pairwise
from fastot._kernels.exact.simplex import stars
from tests.naive.transport import assert_optimal

SIZES = [(1, 200), (2, 201), (3, 1000), (9, 777), (40, 800), (17, 5003)]
CLOUDS = {
    "normal": lambda rng, n: rng.normal(size=(n, 2)),
    "sorted": lambda rng, n: np.sort(rng.normal(size=(n, 2)), axis=0),
    "periodic": lambda rng, n: rng.normal(size=(n, 2)) + 20 * (np.arange(n) % 4)[:, None],
    "lattice": lambda rng, n: rng.integers(30, size=(n, 2)) * 1.0,
    "duplicates": lambda rng, n: rng.integers(2, size=(n, 3)) * 1.0,
    "apart": lambda rng, n: rng.normal(size=(n, 2)) + 1e3 * rng.normal(size=2),
    "heavy tails": lambda rng, n: rng.standard_cauchy((n, 2)),
    "many axes": lambda rng, n: rng.normal(size=(n, 25)),
}
WEIGHTS = {
    "uniform": lambda rng, n: np.ones(n),
    "some empty": lambda rng, n: rng.random(n) * (np.arange(n) % 50 != 1),
    "wild": lambda rng, n: 10.0 ** rng.uniform(-20, 0, n),
}
ARRAYS = {
    "random": lambda rng, shape: rng.random(shape),
    "ties": lambda rng, shape: rng.integers(-1, 2, shape) * 1.0,
    "constant": lambda rng, shape: np.ones(shape),
    "wide": lambda rng, shape: 10.0 ** rng.uniform(-15, 15, shape),
    "rank one": lambda rng, shape: np.outer(rng.normal(size=shape[0]), rng.normal(size=shape[1])),
}


def weights(rng, kind, sizes):
    return [w / w.sum() for w in (WEIGHTS[kind](rng, size) for size in sizes)]


def check_both_ways(a, b, costs, forth=None, back=None):
    # The sizes alone decide whether the simplex pivots on stars.
    assert stars.has_stars.py_func(np.count_nonzero(a), np.count_nonzero(b))
    one, other = emd(a, b, forth or costs), emd(b, a, back or costs.T)
    assert_optimal(one, a, b, costs)
    assert_optimal(other, b, a, costs.T)
    return one


def check_clouds(rng, sizes, kind, weighting, metric):
    x, y = (CLOUDS[kind](rng, size) for size in sizes)
    costs = cdist(x, y, metric), Points(x, y, metric), Points(y, x, metric)
    return check_both_ways(*weights(rng, weighting, sizes), *costs)


def forbid(rng, a, b, costs, share):
    """Forbid moves, but none that the north-west corner rule makes."""
    i, j = rng.permutation(a.size), rng.permutation(b.size)
    ends = np.cumsum(a[i])[:, None], np.cumsum(b[j])
    starts = ends[0] - a[i, None], ends[1] - b[j]
    needed = np.empty(costs.shape, bool)
    needed[np.ix_(i, j)] = np.minimum(*ends) - np.maximum(*starts) > -1e-12
    return np.where(needed | (rng.random(costs.shape) > share), costs, np.inf)


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("kind", CLOUDS)
def test_clouds(kind, weighting):
    rng = np.random.default_rng(0)
    for sizes, metric in zip(SIZES, ["euclidean", "cityblock", "sqeuclidean"] * 2, strict=True):
        check_clouds(rng, sizes, kind, weighting, metric)


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_with_and_without_forbidden_moves(kind, weighting):
    rng = np.random.default_rng(1)
    for sizes, share in zip(SIZES, [0.5, 0.9, 0.1] * 2, strict=True):
        (a, b), costs = weights(rng, weighting, sizes), ARRAYS[kind](rng, sizes)
        check_both_ways(a, b, costs)
        check_both_ways(a, b, forbid(rng, a, b, costs, share))


@pytest.mark.parametrize(("few", "kind"), [(2, "sorted"), (10, "normal"), (5, "lattice")])
def test_very_many_bins(few, kind):
    check_clouds(np.random.default_rng(2), (few, 50_000), kind, "uniform", "sqeuclidean")


def test_the_border_does_not_creep_through_ties():
    """If the pool is left as the pivots sort it, this takes four million of them."""
    result = check_clouds(np.random.default_rng(0), (2, 50_000), "periodic", "uniform", "cityblock")
    assert result.n_iter < 200_000


def test_prices_that_shrink_by_many_orders():
    rng, sizes = np.random.default_rng(0), (10, 50_000)
    check_both_ways(*weights(rng, "uniform", sizes), ARRAYS["wide"](rng, sizes))


def test_a_hub_that_reaches_too_little_is_infeasible():
    costs = np.random.default_rng(3).random((4, 4000))
    costs[0, 1000:] = np.inf
    check_both_ways(np.full(4, 1 / 4), np.full(4000, 1 / 4000), costs)
    costs[0, 999] = np.inf
    for array in costs, costs.T:
        with pytest.raises(InfeasibleError):
            emd(None, None, array)


def test_clouds_of_mixed_sizes_share_a_workspace():
    rng = np.random.default_rng(4)
    clouds = [rng.normal(size=(n, 2)) for n in (3, 900, 20, 1, 300)]
    for (i, j), value in np.ndenumerate(pairwise(clouds, metric=EMD("euclidean"), n_jobs=1)):
        assert value == approx(emd(None, None, cdist(clouds[i], clouds[j])).cost, rel=1e-12)
