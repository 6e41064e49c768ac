"""The gradients that docs/gradients.md states, against central differences."""

import numpy as np
import pytest

import fastot
from tests.naive.transport import random_problem

REG, RHO, STEP = 0.1, 0.7, 1e-6
SOLVERS = {
    "exact": fastot.emd,
    "balanced": lambda a, b, costs: fastot.sinkhorn(a, b, costs, REG, tol=1e-12),
    "unbalanced": lambda a, b, costs: fastot.sinkhorn(a, b, costs, REG, tol=1e-12, unbalanced=RHO),
}


def slopes(solve, x, directions):
    ends = [[solve(x + sign * STEP * d).objective for sign in (1, -1)] for d in directions]
    return np.subtract(*np.transpose(ends)) / (2 * STEP)


@pytest.mark.parametrize("name", SOLVERS)
def test_the_plan_is_the_gradient_in_the_cost(name):
    a, b, costs = random_problem(0, 4, 5)
    a, b = 2 * a, (3 if name == "unbalanced" else 2) * b
    found = slopes(lambda c: SOLVERS[name](a, b, c), costs, np.eye(20).reshape(20, 4, 5))
    np.testing.assert_allclose(found, SOLVERS[name](a, b, costs).plan.ravel(), atol=1e-7)


@pytest.mark.parametrize("name", ["exact", "balanced"])
def test_the_potentials_are_the_gradients_in_the_weights_up_to_a_constant(name):
    a, b, costs = random_problem(1, 5, 5)
    a, b, solve, directions = 2 * a, 2 * b, SOLVERS[name], np.eye(5) - 1 / 5
    f, g = solve(a, b, costs).potentials
    in_a = slopes(lambda x: solve(x, b, costs), a, directions)
    in_b = slopes(lambda x: solve(a, x, costs), b, directions)
    np.testing.assert_allclose([in_a, in_b], [f - f.mean(), g - g.mean()], atol=1e-7)


def test_unbalanced_gradients_in_the_weights():
    a, b, costs = random_problem(2, 5, 5)
    a, b, solve = 2 * a, 3 * b, SOLVERS["unbalanced"]
    f, g = solve(a, b, costs).potentials
    in_a = slopes(lambda x: solve(x, b, costs), a, np.eye(5))
    in_b = slopes(lambda x: solve(a, x, costs), b, np.eye(5))
    np.testing.assert_allclose(in_a, RHO + REG * 3 - (RHO + REG) * np.exp(-f / RHO), atol=1e-7)
    np.testing.assert_allclose(in_b, RHO + REG * 2 - (RHO + REG) * np.exp(-g / RHO), atol=1e-7)


def test_an_empty_bin_has_the_one_sided_gradient():
    a, b, costs = random_problem(3, 5, 5)
    a[0], solve = 0, SOLVERS["unbalanced"]
    result = solve(a, b, costs)
    found = (solve(a + STEP * np.eye(5)[0], b, costs).objective - result.objective) / STEP
    stated = RHO + REG - (RHO + REG) * np.exp(-result.potentials[0][0] / RHO)
    assert found == pytest.approx(stated, abs=1e-4)
