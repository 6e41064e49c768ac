"""The gradient of a solution's objective with respect to the weights that the solver saw."""

from typing import Any

from fastot._entropic.solution import GibbsPlan
from fastot._exact.solution import Vertex
from fastot._gradients import weights
from fastot._gradients.empty_bins import one_sided
from fastot._gradients.refine import refined
from fastot._kernels.model.solvers import Solver
from fastot._model.transport import Solution


def by_weights(
    solver: Solver, solution: Solution, normalized: bool, debiased: bool = False
) -> weights.Both:
    """If `normalized`, the masses are held at 1, so one bin gains what the others lose.

    If `debiased`, the terms that are linear in a mass are left out. Those cancel in a divergence,
    and their rounding would bury it at large masses.
    """
    totals: Any = (1.0, 1.0) if debiased else solution.problem.totals
    if isinstance(solution, GibbsPlan):
        return weights.by_potentials(solver, refined(solution)[0].potentials(), totals)
    assert isinstance(solution, Vertex)
    slopes = weights.by_potentials(solver, solution.potentials(), totals)
    return one_sided(solution, slopes, normalized)
