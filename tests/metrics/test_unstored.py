"""The matrix form on a kernel that it computes anew in each product."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastot
from fastot._solvers import shared
from tests.methods import forced

rng = np.random.default_rng(0)
COSTS = {
    "grid": lambda: fastot.Grid((7, 9), spacing=0.2),
    "points": lambda: fastot.Points(*np.split(rng.random((98, 30)), [61])),
    "array": lambda: np.where(rng.random((45, 70)) < 0.1, np.inf, rng.normal(size=(45, 70))),
}


@pytest.mark.parametrize("options", [{}, {"sweeps": 4}, {"unbalanced": (1, 3), "debias": False}])
@pytest.mark.parametrize("kind", COSTS)
def test_it_gives_the_values_of_single_solves(kind, options, monkeypatch):
    monkeypatch.setattr(shared, "_TABLE_ENTRIES", 0)
    cost = COSTS[kind]()
    shape = (cost if kind == "array" else cost.matrix()).shape
    X, Y = (rng.dirichlet(np.full(size, 5), 7) for size in shape)
    metric = fastot.Sinkhorn(cost, 0.5, tol=1e-10, **options)
    with forced("matrix form") as used:
        found = fastot.paired(X, Y, metric=metric)
    assert used - {"simplex", "Euler tour"} == {"matrix form"}  # These check for a plan first.
    assert_array_equal(found[2:4], fastot.paired(X[2:4], Y[2:4], metric=metric))
    with forced("L-BFGS"):
        assert_allclose(found, fastot.paired(X, Y, metric=metric), 1e-8)
