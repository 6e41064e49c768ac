"""Small exact problems, as the kernel chooses to solve them, each held against its certificate.

`make test-long` solves over 50,000 of these.
"""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import fastot
from fastot.reference import emd_linprog
from tests.naive.transport import assert_optimal
from tests.untidy.checks import assert_exact
from tests.untidy.inputs import draw, every_kind, seeds


def _cut(rng, a, b, costs):
    """Few bins against many, either way round."""
    rows = rng.permutation(len(a))[: rng.integers(1, len(a) // 3 + 2)]
    a, b, costs = a[rows] / a[rows].sum(), b / b.sum(), costs[rows]
    return (a, b, costs) if rng.random() < 0.5 else (b, a, costs.T)


def _masked(fill):
    """Many moves get the fill, but none of some feasible plan."""

    def mask(rng, a, b, costs):
        kept = fastot.emd(a, b, rng.random(costs.shape)).plan > 0
        return a, b, np.where(kept | (rng.random(costs.shape) < rng.random()), costs, fill)

    return mask


CHANGES = {
    "none": lambda rng, a, b, costs: (a, b, costs),
    "weights": lambda rng, a, b, costs: (*(rng.dirichlet(1 + 0 * side) for side in (a, b)), costs),
    "narrow": _cut,
    "forbidden": _masked(np.inf),
    "big M": _masked(1e12),
    "negative": lambda rng, a, b, costs: (a, b, -costs),
    "scaled": lambda rng, a, b, costs: (a, b, costs * 10 ** rng.uniform(-60, 60)),
}


@every_kind
@pytest.mark.parametrize("change", CHANGES)
def test_whole_and_partial_plans(kind, change):
    for seed in seeds(6, 660):
        rng = np.random.default_rng([seed, len(change)])
        x, y, a, b = draw(kind, seed, int(np.exp(rng.uniform(np.log(3), np.log(160)))))
        costs = cdist(x, y, rng.choice(["euclidean", "sqeuclidean", "cityblock"]))
        a, b, costs = CHANGES[change](rng, a, b, costs)
        mass = a.sum() * rng.uniform(0.05, 1) if seed % 3 == 0 else None
        print("seed", seed)
        assert_exact(fastot.emd(a, b, costs, mass=mass), a, b, costs, mass)


@given(st.data(), st.integers(1, 7), st.integers(1, 7))
def test_whole_numbers_against_linprog(data, n, m):
    """Small whole weights and costs make nearly every pivot degenerate."""

    def whole(size, low):
        return np.array(data.draw(st.lists(st.integers(low, 3), min_size=size, max_size=size)))

    a, b, costs = whole(n, 1), whole(m, 1), whole(n * m, -1).reshape(n, m)
    a, b = a / a.sum(), b / b.sum()
    result = fastot.emd(a, b, costs)
    assert result.cost == pytest.approx(emd_linprog(a, b, costs), abs=1e-12)
    assert_optimal(result, a, b, costs)


@pytest.mark.parametrize("shape", [(5, 7), (30, 30), (100, 20), (128, 150)])
@pytest.mark.parametrize("fill", [None, np.inf, 1e9, 1e30])
def test_the_tour_seldom_leaves_work(shape, fill):
    """It only steers, so a fault in it would show in no answer, but here."""
    rng, (n, m), count = np.random.default_rng(0), shape, 40
    costs = np.array([cdist(rng.random((n, 2)), rng.random((m, 2))) for _ in range(count)])
    if fill and n > 5:
        costs[rng.random(costs.shape) < 0.2] = fill
    found = fastot.solve_batch(*(rng.dirichlet(np.ones(k), count) for k in shape), costs)
    assert collections.Counter(found.method)["Euler tour"] >= 0.85 * count
    assert found.n_iter.mean() < 2 * (n + m) * (1 + (fill == 1e9) + 4 * (fill == 1e30))


def test_costs_that_differ_below_the_rounding_are_left_to_the_simplex():
    rng = np.random.default_rng(0)
    a, b = rng.dirichlet(np.ones(40), 2)
    costs = np.abs(np.arange(40) - np.arange(40)[:, None]) + 1e-10 * rng.random((40, 40))
    result = fastot.emd(a, b, costs)
    assert result.method == "simplex"
    assert_exact(result, a, b, costs)
    assert result.gap < 1e-14


def test_threads_and_company_change_no_bit():
    rng = np.random.default_rng(0)
    sizes = [1, 2, 5, 5, 9, 16, 16, 17, 60, 60, 200]
    clouds = [(rng.normal(size=(n, 2)), rng.random(n) if n % 2 else None) for n in sizes]
    metric, others = fastot.EMD("euclidean"), clouds[::-1]
    alone = [[fastot.pairwise([x], [y], metric=metric)[0, 0] for y in others] for x in clouds]
    for n_jobs in 1, 2, 3:
        together = fastot.pairwise(clouds, others, metric=metric, n_jobs=n_jobs)
        np.testing.assert_array_equal(together, alone)
