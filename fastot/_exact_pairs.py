"""Exact values over collections, with each pair sent to the solver that its structure suits."""

from typing import Any

import numpy as np

from fastot import _inputs
from fastot._cheapest import is_line, suits_boxes
from fastot._kernels import status
from fastot._kernels.pairs import Items, Outcomes
from fastot._kernels.types import Ints
from fastot._large import solve_large
from fastot._pairs import Pairs
from fastot._problem import Problem
from fastot._runtime.lanes import Team
from fastot._runtime.progress import Advance
from fastot._slices import mean_costs

_ALONG_THE_LINE = _inputs.floats([[1.0]], "direction")


class ExactPairs(Pairs):
    """Values of `EMD`. The choice of solver depends on nothing but the cost and the pair."""

    def _route(
        self,
        solver: Any,
        x: Items,
        y: Items,
        pairs: Ints,
        n_jobs: int | None,
        advance: Advance,
    ) -> Outcomes:
        if not is_line(self.geometry.ground):
            return super()._route(solver, x, y, pairs, n_jobs, advance)
        costs = mean_costs(_ALONG_THE_LINE, self.geometry, (x, y), pairs, n_jobs, advance)
        totals = x.totals[pairs[0]], y.totals[pairs[1]]  # They agree, up to their rounding.
        with np.errstate(over="ignore"):
            costs *= np.minimum(*totals) if self.symmetric else totals[0]
        return Outcomes(np.full(costs.size, status.SOLVED), costs, np.zeros(costs.size))

    def _is_large(self, solver: Any, n: Any, m: Any) -> Any:
        return suits_boxes(self.geometry.ground, n, m)

    def _solve_large(self, solver: Any, team: Team, problem: Problem) -> tuple[int, float, float]:
        geometry, a, b, totals = problem
        shape = 2, a.bins.size + b.bins.size
        room = np.empty(shape, np.uint32), np.empty(shape)
        outcome, cost, error = solve_large(team, solver.cancel, geometry.ground, a, b, *room)[:3]
        return outcome, cost * totals[0] * geometry.unit, error
