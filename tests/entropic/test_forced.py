"""The kernel takes the method that it is given, and names the one that finished the solve."""

import numpy as np
import pytest
from pytest import approx

from fastot import Points
from fastot._kernels.base import methods, status
from fastot._kernels.metrics.pairs import solve_entropic_pair
from fastot._kernels.model.solvers import GIBBS_NODE, Account, Entropic, Textbook
from fastot._model.problem import pose
from fastot._runtime import threads
from fastot._solvers.direct import new_tiles


def solve(n, reg, method=methods.ANY, stored=True, to_itself=False, kind=Entropic):
    x, y = np.random.default_rng(0).random((2, n, 2))
    geometry, a, b, totals = pose(None, None, Points(x, x if to_itself else y), normalize=False)
    solver = kind(reg, np.inf, np.inf, 1e-6, 500, method=method).in_units(geometry.unit)
    fields = threads.SOLO[:], geometry.ground[:], a[:], b[:], totals, False
    tiles = new_tiles(n, n, 2 * n * n * stored, 1)
    account = Account(*solve_entropic_pair(solver, fields, np.empty(2 * n, GIBBS_NODE), tiles))
    assert account.status == status.SOLVED
    return account


@pytest.mark.parametrize("n", [40, 700])
@pytest.mark.parametrize(
    "method", [methods.SMOOTH, methods.MIRRORED, methods.LBFGS, methods.NEWTON]
)
def test_a_forced_method_does_the_work_at_any_size(n, method):
    found = solve(n, 0.1, method, to_itself=True)
    assert found.method == method
    assert found.cost == approx(solve(n, 0.1, to_itself=True).cost, rel=1e-4)


def test_a_free_choice_is_named():
    assert solve(40, 0.1).method == methods.SMOOTH
    assert solve(700, 0.1).method == methods.LBFGS
    assert solve(700, 0.1, to_itself=True).method == methods.MIRRORED
    assert solve(700, 0.1, stored=False).method == methods.STREAMED


def test_a_method_that_would_be_wrong_is_not_taken():
    assert solve(40, 0.1, methods.MIRRORED).method == methods.LBFGS
    assert solve(700, 0.1, methods.SMOOTH, stored=False).method == methods.STREAMED


def test_textbook_sweeps_say_whether_they_streamed():
    assert solve(40, 0.1, kind=Textbook).method == methods.TEXTBOOK
    assert solve(300, 0.1, stored=False, kind=Textbook).method == methods.STREAMED
