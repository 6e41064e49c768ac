"""`Transport.T`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastot
from tests.naive.transport import random_problem

a, b, COSTS = random_problem(0, 7, 5, empty=0.3)
LINE = fastot.Points(np.arange(7.0), np.arange(5.0) ** 2, "sqeuclidean")
SOLVES = {
    "exact": lambda: fastot.emd(a, b, COSTS),
    "line": lambda: fastot.emd(a, b, LINE),
    "cancelled": lambda: fastot.emd(a[:4], b[:4], fastot.Grid((2, 2)), normalize=True),
    "partial": lambda: fastot.emd(a, 2 * b, COSTS, mass=0.6),
    "entropic": lambda: fastot.sinkhorn(a, b, COSTS, 0.2, tol=1e-12),
    "unbalanced": lambda: fastot.sinkhorn(a, 2 * b, COSTS, 0.2, unbalanced=(1, 9), tol=1e-12),
    "sweeps": lambda: fastot.sinkhorn(a, b, COSTS, 0.2, sweeps=2),
    "constrained": lambda: fastot.sinkhorn_constrained(a, b, COSTS, 0.1),
    "independent": lambda: fastot.sinkhorn_constrained(a, b, COSTS, 0),
}


@pytest.mark.parametrize("name", SOLVES)
def test_it_is_the_same_solution_from_b_to_a(name):
    result = SOLVES[name]()
    back = pickle.loads(pickle.dumps(result.T))
    assert back.cost == result.cost and np.array_equal(back.plan, result.plan.T)
    assert np.array_equal(back.T.plan, result.plan)
    assert_allclose(back.sparse_plan.toarray(), back.plan, atol=1e-6)
    assert np.array_equal(back.potentials[0], result.potentials[1])
    values, mass = np.random.default_rng(1).random((len(result.plan), 2)), back.plan.sum(axis=1)
    means = back.map(values)
    assert np.isfinite(means).all()
    assert_allclose(means * mass[:, None], back.plan @ values, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"mass": 0.5}, {"reg": 0.2, "unbalanced": (1, 9)}])
def test_a_batch(options):
    batch = fastot.solve_batch(a, b, [COSTS, COSTS**2], **options)
    back, values = pickle.loads(pickle.dumps(batch.T)), np.arange(14.0).reshape(2, 7)
    assert np.array_equal(back.plan, batch.plan.swapaxes(1, 2))
    assert np.array_equal(back.potentials[0], batch.potentials[1])
    for k in range(2):
        assert_allclose(back[k].plan, back.plan[k], atol=1e-12)
        assert_allclose(back.sparse_plan[k].toarray(), back.plan[k], atol=1e-6)
        assert_allclose(back.map(values)[k], batch[k].T.map(values[k]))
