"""POT's two regularisers, "kl" and "entropy", with or without penalties on the marginals."""

from typing import Any

import numpy as np

from fastot._entropic.options import Penalty, read_penalty
from fastot._kernels.base.types import Floats
from fastot._model import inputs
from fastot._model.costs import Structured
from fastot._model.sparse_costs import Moves
from fastot.compat._arguments import Arguments, number
from fastot.compat._sweeps import Sweeps, log_or_zero


def is_weighted(reg_type: Any) -> bool:
    """Whether the plan is compared with a⊗b, rather than with all ones."""
    if not isinstance(reg_type, str) or reg_type.lower() == "l2":
        raise NotImplementedError('fastot regularises by "kl" or "entropy" alone; call POT')
    return inputs.choice(reg_type.lower(), "reg_type", ("kl", "entropy")) == "kl"


def penalties(value: Any, name: str) -> Penalty:
    """POT gives one penalty, alone or in a list, or two."""
    value = number(value, name)
    both = (
        [number(rho, name) for rho in value]
        if isinstance(value, list | tuple | np.ndarray)
        else [value]
    )
    return read_penalty(both * 2 if len(both) == 1 else both, name)


class Regularised:
    """One solve of `sweeps`. The solver compares plans with a⊗b, so ones need shifted costs."""

    def __init__(
        self, sweeps: Sweeps, problem: Arguments, log_v: Floats | None, weighted: bool
    ) -> None:
        self.sweeps, self.problem, self.posed, self.weighted = sweeps, problem, problem, weighted
        self.solver, on = sweeps.solver, problem.backend
        if not weighted and not self.solver.balanced:  # Fixed marginals make both alike.
            a, b, _ = problem.given
            self.shifts = [self.solver.reg * log_or_zero(side, on.xp) for side in (a, b)]
            self.posed = Arguments(a, b, self._shifted_costs(), False, backend=on)
        self.is_shifted = self.posed is not problem
        self.result = sweeps.solve(self.posed, log_v, weighted or self.is_shifted)

    def _shifted_costs(self) -> Any:
        (u, v), on, M = self.shifts, self.problem.backend, self.problem.M
        given = self.problem.given[2]
        if type(M) is Moves:
            rows, columns, costs = on.entries(on.array(given, M._entries))
            return on.listed(rows, columns, costs + (u[rows] + v[columns]), M._size)
        return (on.array(M.matrix()) if isinstance(M, Structured) else given) + (u[:, None] + v)

    def plan(self) -> Any:
        return self.posed.field(self.result, "plan", self.solver)

    def cost(self) -> Any:
        """⟨P, M⟩."""
        cost = self.posed.field(self.result, "cost", self.solver)
        if not self.is_shifted:
            return cost
        plan, (u, v) = self.plan(), self.shifts
        if type(self.problem.M) is Moves:
            rows, columns, flows = self.problem.backend.entries(plan)
            return cost - flows @ (u[rows] + v[columns])
        return cost - ((plan.sum(1) * u).sum() + (plan.sum(0) * v).sum())

    def total(self) -> Any:
        """The minimum. As in ``ot.solve``, "entropy" has no constant, nor has a balanced "kl"."""
        objective = self.posed.field(self.result, "objective", self.solver)
        (a, b, _), xp, reg = self.problem.given, self.problem.backend.xp, self.solver.reg
        if self.is_shifted:  # The two terms may cancel, so their value is taken in float64.
            masses = self.result._solution.problem.totals
            value = self.result.objective - reg * masses[0] * masses[1]
            return self.problem.backend.valued(objective - reg * a.sum() * b.sum(), value)
        if not self.solver.balanced:
            return objective
        b = b * (a.sum() / b.sum())
        entropies = 0 if self.weighted else sum((p * log_or_zero(p, xp)).sum() for p in (a, b))
        return objective + reg * (entropies - a.sum() * xp.log(a.sum()))

    def log_scalings(self) -> tuple[Floats, Floats]:
        """log u and log v, for the kernel exp(-M/reg) times what the plan is compared with."""
        return self.sweeps.log_scalings(self.posed, self.result, self.weighted or self.is_shifted)
