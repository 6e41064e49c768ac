"""The simplex on lists of likely columns, against the dense one and by its certificate."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx

import fastot
from tests.methods import forced
from tests.naive.transport import assert_optimal


def problem(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.choice([1, 40, 300, 700, 900], 2)
    x, y = (rng.normal(size=(size, [3, 12, 100][seed % 3])) for size in (n, m))
    if seed % 4 == 1:  # Ties everywhere, and repeated points.
        x, y = np.sign(x), np.sign(y)
    if seed % 4 == 2:  # Clusters of unlike masses, and an outlier.
        x[: n // 3], y[: m // 2], y[0] = x[: n // 3] + 30, y[: m // 2] + 30, 1e4
    a, b = (rng.random(size) ** [0, 1, 40, 0, 1][seed % 5] for size in (n, m))
    name = rng.choice(["euclidean", "sqeuclidean", "cityblock"])
    return a / a.sum(), b / b.sum(), fastot.Points(x, y, str(name))


@pytest.mark.parametrize("seed", range(30))
def test_whole_and_partial_plans(seed):
    a, b, cost = problem(seed)
    matrix, mass = cost.matrix(), [1e-9, 0.5, 1.0][seed // 3 % 3]
    with forced("shortlisted"):
        whole, part = fastot.emd(a, b, cost), fastot.emd(a, 2 * b, cost, mass=mass)
    assert whole.method == part.method == "shortlisted"
    assert_optimal(whole, a, b, matrix)
    assert part.cost == approx(fastot.emd(a, 2 * b, matrix, mass=mass).cost, rel=1e-10, abs=0)
    assert part.plan.sum() == approx(mass) and np.vdot(part.plan, matrix) == approx(part.cost)
    assert (part.plan.sum(axis=1) <= a + 1e-15).all()
    assert (part.plan.sum(axis=0) <= 2 * b + 1e-15).all()


def test_it_is_chosen_stores_no_table_and_ignores_the_threads():
    x, y = np.random.default_rng(0).normal(size=(2, 4200, 30))
    cost = fastot.Points(x, y, "sqeuclidean")
    one = fastot.emd(None, None, cost, n_jobs=1)
    tracemalloc.start()
    two = fastot.emd(None, None, cost, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 4200**2
    assert np.array_equal(one.potentials, two.potentials)
    assert one.cost == approx(fastot.emd(None, None, cost.matrix()).cost, rel=1e-12)
