"""An exact result needs its cost array no longer."""

import pickle

import numpy as np
import pytest

import fastot


@pytest.mark.parametrize("mass", [None, 0.6])
@pytest.mark.parametrize("empty", [0, 0.3])
@pytest.mark.parametrize("is_batch", [False, True])
def test_the_costs_may_be_overwritten(is_batch, empty, mass):
    rng = np.random.default_rng(0)
    costs, values = rng.random((513, 520)), rng.random(520)
    a, b = (rng.random(size) * (rng.random(size) >= empty) for size in costs.shape)
    wanted = fastot.EMD(costs, mass=mass).transport(a, b)
    if is_batch:
        costs = np.stack([costs] * 8)
        result = fastot.solve_batch(a, b, costs, normalize=True, mass=mass)[0]
    else:
        result = fastot.emd(a, b, costs, normalize=True, mass=mass)
    costs[:] = np.nan
    stored = pickle.dumps(result)
    assert len(stored) < a.size * b.size
    for found in result, pickle.loads(stored):
        np.testing.assert_allclose(found.plan, wanted.plan, atol=1e-15)
        np.testing.assert_allclose(np.r_[found.potentials], np.r_[wanted.potentials], atol=1e-12)
        np.testing.assert_allclose(found.map(values)[a == 0], wanted.map(values)[a == 0])
        back = values[:513]
        np.testing.assert_allclose(found.T.map(back)[b == 0], wanted.T.map(back)[b == 0])
