"""The gradients of one solution, for its costs and for the weights that the solver saw."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastot._entropic.solution import GibbsPlan
from fastot._exact.solution import PartialTree, Vertex
from fastot._gradients import weights
from fastot._gradients.adjoint import Adjoint, CostBlock, blocks
from fastot._gradients.empty_bins import one_sided
from fastot._gradients.refine import refined
from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import Solver
from fastot._metrics.batch.result import TransportBatch
from fastot._model.transport import Solution


class Envelope(NamedTuple):
    """The gradients of a minimum. By the envelope theorem, these are the potentials and the plan.

    If `normalized`, the masses are held at 1, so one bin gains what the others lose.

    If `debiased`, the terms that are linear in a mass are left out. Those cancel in a divergence,
    and their rounding would bury it at large masses.
    """

    solver: Solver
    solution: Solution | TransportBatch
    normalized: bool = False
    debiased: bool = False

    def by_weights(self) -> weights.Both:
        solver, solution, normalized, debiased = self
        if isinstance(solution, TransportBatch):
            u, v = (np.empty((len(solution), size)) for size in solution._shape[1:])
            for k, one in enumerate(solution):
                u[k], v[k] = self._replace(solution=one._solution).by_weights()
            return u, v
        totals = (1.0, 1.0) if debiased else solution.problem.totals
        if isinstance(solution, GibbsPlan):
            return weights.by_potentials(solver, refined(solution)[0].potentials(), totals)
        assert isinstance(solution, Vertex)
        if isinstance(solution, PartialTree) and solution.falls_short:
            raise NotImplementedError(
                'mass="max" has no gradient for the weights where forbidden moves limit it, since '
                "more weight may or may not move; detach them, or use unmatched="
            )
        slopes = weights.by_potentials(solver, solution.potentials(), totals)
        return one_sided(solution, slopes, normalized)

    def by_costs(self) -> Iterator[CostBlock]:
        """Of an entropic plan. An exact one is better read as its arcs."""
        assert isinstance(self.solution, GibbsPlan)
        return blocks(self.solution)


def derivative(
    minimum: Envelope, field: str, by_weights: bool, by_plan: Floats | None = None
) -> Envelope | Adjoint:
    """The gradients of a solution's "objective", of its "cost", or of ⟨P, by_plan⟩ for its "plan".

    Those for the weights may be asked for only if `by_weights`.
    """
    plan = minimum.solution
    if field == "plan" and not isinstance(plan, GibbsPlan):
        raise NotImplementedError(
            "an exact plan has no gradient with respect to the weights here; "
            "differentiate its cost, as emd2 gives it, or detach the plan"
        )
    if field == "objective" or not isinstance(plan, GibbsPlan):
        return minimum
    return Adjoint(plan, by_plan, by_weights)
