"""Solves that keep their costs, because these are slow to compute again in every pass."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fastot._kernels.base.types import Records, frozen
from fastot._kernels.model.ground import MATRIX, Ground, Side
from fastot._model import method
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem
from fastot._runtime.team import Team

Result = TypeVar("Result")


def on_stored_costs(
    run: Callable[[Problem], Result], team: Team, problem: Problem, nodes: Records
) -> Result:
    """``run(problem)``, which fills `nodes`, with the costs as a matrix if memory allows.

    The costs have the same bits either way, and so has the result.
    """
    geometry, a, b, totals = problem
    n, m = a.bins.size, b.bins.size
    if not method.has_room_for_costs(n, m):
        return run(problem)
    costs = frozen(geometry.costs(team, a.bins, b.bins))
    rows, columns = (Side(np.arange(side.bins.size, dtype="u4"), side.mass) for side in (a, b))
    result = run(Problem(Geometry(Ground(MATRIX, costs, costs, 1.0)), rows, columns, totals))
    for part, own, other in (nodes[:n], a, b), (nodes[n : n + m], b, a):
        part["bin"] = own.bins
        if "parent" in (nodes.dtype.names or ()):  # These are unset after a failure.
            part["parent"] = other.bins.take(part["parent"], mode="clip")
    return result
