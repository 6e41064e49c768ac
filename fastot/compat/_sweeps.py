"""What POT's Sinkhorn calls share: their options, their two regularisers, and their scalings.

POT writes a plan as diag(u)·K·diag(v). K is exp(-M/reg), times a⊗b under the regulariser "kl".
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastot._entropic.options import Penalty, advice, ended_early, read_penalty, read_solver
from fastot._gradients.backend import NUMPY, Backend, Entries, Values
from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import MAX_ITER, Entropic
from fastot._model import inputs
from fastot._model.costs import Structured
from fastot._model.errors import warn_not_converged
from fastot._model.sparse_costs import Moves
from fastot._solvers.sinkhorn import solve_entropic
from fastot.compat._arguments import TIGHTEST_TOL, Arguments, number, whole

POT_LIMIT = 1000  # POT's default, which stands for our own


class SweepOptions(NamedTuple):
    """Under POT's names."""

    method: str
    numItermax: float
    stopThr: float
    verbose: bool
    log: bool
    warn: bool
    warmstart: tuple[ArrayLike, ArrayLike] | None = None

    @property
    def limit(self) -> int:
        limit = inputs.integer(whole(self.numItermax), "numItermax")
        return limit if limit < POT_LIMIT else max(limit, MAX_ITER)

    def tol(self, mass: float = 1.0) -> float:
        """POT bounds an absolute L2 error, and `tol` a relative L1 error. This meets both."""
        return max(inputs.real(self.stopThr, "stopThr") / max(1.0, mass), TIGHTEST_TOL)

    def solver(self, reg: object, mass: float = 1.0, penalty: Penalty = None) -> Entropic:
        return read_solver(number(reg, "reg"), self.tol(mass), self.limit, None, penalty)

    def read_method(self, allowed: tuple[str, ...]) -> str:
        return inputs.choice(str(self.method).lower(), "method", allowed)

    def starts(self, problem: Arguments, unit: float = 1.0) -> list[Floats | None]:
        """log v for each column of b, from a `warmstart` that has it times `unit`."""
        b = problem.b.reshape(len(problem.b), -1)
        if self.warmstart is None:
            return [None] * b.shape[1]
        given = inputs.floats(problem.backend.numpy(self.warmstart[1]), "warmstart[1]")
        if given.shape not in (problem.b.shape, b.shape[:1]):
            raise ValueError(f"warmstart[1] has shape {given.shape}, but b has {problem.b.shape}")
        return list(np.broadcast_to(given.T / unit, b.T.shape))

    def report(self, solves: list["Regularised"]) -> tuple[int, float]:
        """The most sweeps of any solve, and the largest error."""
        sweeps = max(one.result.n_iter for one in solves)
        error = max(one.result.marginal_error for one in solves)
        if self.verbose:
            print(f"{sweeps} sweeps, marginal error {error:.3e}")
        if self.warn and not all(one.result.converged for one in solves):
            warn_not_converged(
                f"Sinkhorn did not converge in {sweeps} sweeps: the marginal error is {error:.2g}; "
                + advice(ended_early(sweeps, self.limit), "numItermax", "stopThr")
            )
        return sweeps, error


def is_weighted(reg_type: object) -> bool:
    """Whether the plan is compared with a⊗b, rather than with all ones."""
    if not isinstance(reg_type, str) or reg_type.lower() == "l2":
        raise NotImplementedError('fastot regularises by "kl" or "entropy" alone; call POT')
    return inputs.choice(reg_type.lower(), "reg_type", ("kl", "entropy")) == "kl"


def penalties(value: object, name: str) -> Penalty:
    """POT gives one penalty, alone or in a list, or two."""
    value = number(value, name)
    listed = value if isinstance(value, list | tuple | np.ndarray) else [value]
    both = [number(rho, name) for rho in listed]
    return read_penalty(both * 2 if len(both) == 1 else both, name)


def with_equal_maxima(log_u: Floats, log_v: Floats) -> tuple[Floats, Floats]:
    """For balanced scalings, of which only the product counts."""
    shift = (log_v.max() - log_u.max()) / 2
    return log_u + shift, log_v - shift


def _log_or_zero(weights: Values, on: Backend = NUMPY) -> Values:
    """The logarithms of the weights, with 0 for an empty bin."""
    return on.xp.log(on.xp.where(weights > 0, weights, 1.0))


class Regularised:
    """One solve, from `log_v` if that is given. The first sweep derives u from it.

    The solver compares plans with a⊗b. Unless they are `weighted`, that takes shifted costs.
    """

    def __init__(
        self, solver: Entropic, problem: Arguments, log_v: Floats | None, weighted: bool
    ) -> None:
        self.solver, self.problem, self.posed, self.weighted = solver, problem, problem, weighted
        self.is_shifted = not weighted and not solver.balanced  # Fixed marginals make both alike.
        if self.is_shifted:
            (a, b, _), on = problem.given, problem.backend
            self.shifts = [solver.reg * _log_or_zero(side, on) for side in (a, b)]
            self.posed = Arguments(a, b, self._shifted_costs(), False, backend=on)
        posed, start, b = self.posed.pose(), None, self.posed.b
        if log_v is not None:
            g = solver.reg * (log_v if weighted or self.is_shifted else log_v - _log_or_zero(b))
            g = np.where(b > 0, g, 0.0)
            inputs.require_finite(g, "warmstart[1]")
            start = g[posed.b.bins] / posed.geometry.unit
        self.result = solve_entropic(posed, solver, start, None)

    def _shifted_costs(self) -> Values:
        (u, v), on, M = self.shifts, self.problem.backend, self.problem.M
        given = self.problem.given.costs
        if type(M) is Moves:
            rows, columns, costs = on.entries(on.array(given, M._entries))
            return on.listed(Entries(rows, columns, costs + (u[rows] + v[columns])), M._size)
        return (on.array(M.matrix()) if isinstance(M, Structured) else given) + (u[:, None] + v)

    def plan(self) -> Values:
        return self.posed.field(self.result, "plan", self.solver)

    def cost(self) -> Values:
        """⟨P, M⟩."""
        cost = self.posed.field(self.result, "cost", self.solver)
        if not self.is_shifted:
            return cost
        plan, (u, v) = self.plan(), self.shifts
        if type(self.problem.M) is Moves:
            rows, columns, flows = self.problem.backend.entries(plan)
            return cost - flows @ (u[rows] + v[columns])
        return cost - ((plan.sum(1) * u).sum() + (plan.sum(0) * v).sum())

    def total(self) -> Values:
        """The minimum. As in ``ot.solve``, "entropy" has no constant, nor has a balanced "kl"."""
        objective = self.posed.field(self.result, "objective", self.solver)
        (a, b, _), on, reg = self.problem.given, self.problem.backend, self.solver.reg
        if self.is_shifted:  # The two terms may cancel, so their value is taken in float64.
            of_a, of_b = self.result._solution.problem.totals
            value = self.result.objective - reg * of_a * of_b
            return on.valued(objective - reg * a.sum() * b.sum(), value)
        if not self.solver.balanced:
            return objective
        b = b * (a.sum() / b.sum())
        entropies = 0 if self.weighted else sum((p * _log_or_zero(p, on)).sum() for p in (a, b))
        return objective + reg * (entropies - a.sum() * on.xp.log(a.sum()))

    def log_scalings(self, weighted: bool) -> tuple[Floats, Floats]:
        """log u and log v, for a K with a⊗b if `weighted`, and otherwise without."""
        log_u, log_v = (side / self.solver.reg for side in self.result.potentials)
        a, b = self.posed.a, self.posed.b
        if not (weighted or self.is_shifted):
            with np.errstate(divide="ignore"):
                log_u, log_v = log_u + np.log(a, dtype=float), log_v + np.log(b, dtype=float)
        if not self.solver.balanced:
            return log_u, log_v
        return with_equal_maxima(log_u, log_v - np.log(b.sum(dtype=float)))


class ColumnSolves:
    """A solve for `b`, or for each of its columns. The warm start is log v times `unit`."""

    def __init__(
        self,
        solver: Entropic,
        problem: Arguments,
        options: SweepOptions,
        weighted: bool = False,
        unit: float = 1.0,
    ) -> None:
        self.on, self.is_single = problem.backend, problem.b.ndim == 1
        columns = [problem] if self.is_single else problem.columns()
        both = zip(columns, options.starts(problem, unit), strict=True)
        self.each = [Regularised(solver, one, start, weighted) for one, start in both]
        self.sweeps, self.error = options.report(self.each)

    def value(self, field: str) -> Values:
        """The "plan", the "cost" or the "total". Several columns give their costs for a plan."""
        if self.is_single and field == "plan":
            return self.each[0].plan()
        values = [one.total() if field == "total" else one.cost() for one in self.each]
        return self.on.xp.stack(values)[0 if self.is_single else ...]

    def log_scalings(self) -> list[Values]:
        """log u and log v, with the axes of b."""
        sides = zip(*(one.log_scalings(one.weighted) for one in self.each), strict=True)
        return [self.on.array(x[0] if self.is_single else np.stack(x, axis=1)) for x in sides]
