"""Each of the exact kernel's methods can be forced, is then optimal, and says that it ran."""

import math

import numpy as np
import pytest
from pytest import approx

from fastot import Transport
from fastot._exact.solution import OptimalTree
from fastot._kernels.base import methods, status
from fastot._kernels.metrics.pairs import solve_exact_pair
from fastot._kernels.model.solvers import TREE_NODE, Account, Exact
from fastot._model.problem import pose
from fastot._runtime.team import SIGNAL_WORDS, STOP
from tests.naive.transport import assert_optimal

SIMPLICES = methods.STARS, methods.COARSE_START, methods.TOUR, methods.SIMPLEX
SIZES = (1, 2), (2, 1), (2, 2), (3, 7), (9, 8), (20, 20), (70, 31), (3, 400), (210, 200)


def run(method, a, b, costs, mass=math.inf):
    problem, nodes = pose(a, b, costs, normalize=False), np.empty(a.size + b.size, TREE_NODE)
    fields = (1, 0, 0), problem.geometry.ground[:], problem.a[:], problem.b[:], (1.0, 1.0), False
    found = Account(*solve_exact_pair(Exact(False, mass, method=method)[:], fields, nodes))
    if found.status == status.SOLVED and mass == math.inf:
        tree = OptimalTree(problem, False, found.n_rows, nodes)
        assert_optimal(Transport(found.cost, 0, True, 0, 0, tree), a, b, costs)
    return found


def problems(n, m, uniform):
    rng = np.random.default_rng(n * m)
    a, b = (np.ones(size) if uniform else rng.random(size) for size in (n, m))
    costs = rng.random((n, m))
    for used in (
        costs,
        np.round(3 * costs),
        np.subtract.outer(rng.random(n), rng.random(m)) ** 2,
        np.where(rng.random((n, m)) < 0.3, np.inf, costs),
    ):
        yield a / a.sum(), b / b.sum(), used


@pytest.mark.parametrize("method", SIMPLICES)
@pytest.mark.parametrize("mass", [math.inf, 0.6])
@pytest.mark.parametrize("uniform", [False, True])
def test_forced_simplices(method, mass, uniform):
    names = []
    for n, m in SIZES:
        for problem in problems(n, m, uniform):
            found, free = run(method, *problem, mass), run(methods.ANY, *problem, mass)
            names.append(found.method)
            assert found.status == free.status
            assert found.cost == approx(free.cost, rel=1e-12, abs=1e-15)
    if method == methods.TOUR:  # It leaves the infeasible problems, and a few that are too fine.
        assert set(names) <= {method, methods.SIMPLEX} and names.count(method) > 0.75 * len(names)
    else:
        assert set(names) == {method}


@pytest.mark.parametrize("n", [1, 2, 7, 8, 9, 15, 16, 50, 300])
def test_forced_assignment(n):
    for problem in problems(n, n, True):
        found = run(methods.ASSIGNMENT, *problem)
        assert found.status == run(methods.SIMPLEX, *problem).status
        assert (found.method == methods.ASSIGNMENT) == (found.status == status.SOLVED)


@pytest.mark.parametrize(
    ("forced", "n", "m", "uniform", "expected"),
    [
        (methods.ANY, 40, 40, True, methods.ASSIGNMENT),
        (methods.ANY, 3, 400, False, methods.TOUR),
        (methods.ANY, 400, 3, False, methods.TOUR),
        (methods.ANY, 3, 1400, False, methods.STARS),
        (methods.ANY, 1500, 1450, False, methods.COARSE_START),
        (methods.ANY, 40, 40, False, methods.TOUR),
        (methods.ANY, 8, 8, True, methods.ASSIGNMENT),
        (methods.ANY, 8, 9, True, methods.TOUR),
        (methods.ASSIGNMENT, 40, 40, False, methods.TOUR),
        (methods.COARSE_START, 1, 1, True, methods.SIMPLEX),
    ],
)
def test_the_method_that_ran_is_reported(forced, n, m, uniform, expected):
    assert run(forced, *next(problems(n, m, uniform))).method == expected


@pytest.mark.parametrize("uniform", [False, True])
@pytest.mark.parametrize(("n", "m"), [(9, 9), (131, 205), (301, 301), (700, 13), (3, 900)])
def test_ctrl_c_before_the_costs_are_read(n, m, uniform):
    """The solver must not steer by a block that was never filled."""
    problem, signals = (
        pose(*next(problems(n, m, uniform)), normalize=False),
        np.zeros(SIGNAL_WORDS, np.int64),
    )
    signals[STOP], team = 1, (1, 0, signals.ctypes.data)
    fields = team, problem.geometry.ground[:], problem.a[:], problem.b[:], (1.0, 1.0), False
    found = Account(*solve_exact_pair(Exact(False)[:], fields, np.empty(n + m, TREE_NODE)))
    assert (found.status, found.steps) == (status.STOPPED, 0)
