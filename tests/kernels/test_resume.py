"""The simplex resumes from an earlier solution, under new costs."""

import numpy as np
import pytest

import fastot
from fastot._exact.solution import OptimalTree
from fastot._kernels.base import methods
from fastot._kernels.metrics.pairs import solve_exact_pair
from fastot._kernels.model.solvers import TREE_NODE, Account, Exact
from fastot._model.problem import pose
from tests.naive.transport import assert_optimal, random_problem


@pytest.mark.parametrize(
    ("n", "m"), [(1, 1), (1, 5), (7, 9), (40, 40), (90, 30), (3, 400), (2, 2000)]
)
@pytest.mark.parametrize("uniform", [False, True])
@pytest.mark.parametrize("ties", [False, True])
def test_each_resumed_solve_is_optimal(n, m, uniform, ties):
    a, b, costs = random_problem(n, n, m, empty=0.3)
    a, b = (np.full(n, 1 / n), np.full(m, 1 / m)) if uniform else (a, b)
    nodes = np.empty(np.count_nonzero(a) + np.count_nonzero(b), TREE_NODE)
    for step, change in enumerate([0, 0.01, 1, 0.1, 100, 1e-9]):
        costs = costs + change * np.random.default_rng(step).random((n, m))
        used = np.round(3 * costs) if ties else costs
        problem = pose(a, b, used, normalize=False)
        fields = (
            (1, 0, 0),
            problem.geometry.ground[:],
            problem.a[:],
            problem.b[:],
            (1.0, 1.0),
            False,
        )
        found = Account(*solve_exact_pair(Exact(False, warm=step > 0)[:], fields, nodes))
        tree = OptimalTree(problem, False, found.n_rows, nodes.copy())
        assert_optimal(fastot.Transport(found.cost, 0, True, 0, 0, tree), a, b, used)
    if not uniform:  # Equal weights leave empty arcs, which are chosen anew.
        assert found.steps <= 2
        assert found.method == (methods.STARS if m > 1000 else methods.TOUR) or n == 1
