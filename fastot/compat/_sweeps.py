"""What POT's Sinkhorn calls share: their limits, warm starts, scalings and warning."""

import math
from typing import Any

import numpy as np

from fastot._entropic.options import advice, ended_early, read_solver
from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import MAX_ITER
from fastot._model import inputs
from fastot._model.errors import warn_not_converged
from fastot._model.transport import Transport
from fastot._solvers.sinkhorn import solve_entropic
from fastot.compat._arguments import Arguments, number

TIGHTEST_TOL = 1e-12
POT_LIMIT = 1000  # POT's default, which stands for our own
_NO_LIMIT = 2**31 - 1


def whole(limit: Any) -> Any:
    """POT's users also write a limit as 1e4, or as inf."""
    limit = number(limit, "the limit")
    if isinstance(limit, float) and (limit.is_integer() or limit == math.inf):
        return int(min(limit, _NO_LIMIT))
    return limit


def sweep_limit(limit: Any) -> int:
    limit = inputs.integer(whole(limit), "numItermax")
    return limit if limit < POT_LIMIT else max(limit, MAX_ITER)


def log_or_zero(weights: Any, xp: Any = np) -> Any:
    """The logarithms of the weights, with 0 for an empty bin."""
    return xp.log(xp.where(weights > 0, weights, 1.0))


class Sweeps:
    """The solves of one call. POT writes a plan as diag(u)·K·diag(v).

    K is exp(-M/reg), times a⊗b where `weighted`.
    """

    def __init__(self, mass: float, reg: Any, limit: Any, stop: Any, penalty: Any = None) -> None:
        # POT bounds an absolute L2 error, and `tol` a relative L1 error. This meets both.
        tol = max(inputs.real(stop, "stopThr") / max(1.0, mass), TIGHTEST_TOL)
        self.solver = read_solver(number(reg, "reg"), tol, sweep_limit(limit), None, penalty)
        self.results: list[Transport] = []

    def solve(
        self, problem: Arguments, log_v: Floats | None = None, weighted: bool = False
    ) -> Transport:
        """Start from `log_v`, if it is given. The first sweep derives u from it."""
        posed, start = problem.pose(), None
        if log_v is not None:
            g = self.solver.reg * (log_v if weighted else log_v - log_or_zero(problem.b))
            g = np.where(problem.b > 0, g, 0.0)
            inputs.require_finite(g, "warmstart[1]")
            start = g[posed.b.bins] / posed.geometry.unit
        self.results.append(solve_entropic(posed, self.solver, start, None))
        return self.results[-1]

    def log_scalings(
        self, problem: Arguments, result: Transport, weighted: bool = False
    ) -> tuple[Floats, Floats]:
        """log u and log v. Where only their sum counts, they have equal maxima."""
        log_u, log_v = (side / self.solver.reg for side in result.potentials)
        if not weighted:
            with np.errstate(divide="ignore"):
                log_u, log_v = (
                    log_u + np.log(problem.a, dtype=float),
                    log_v + np.log(problem.b, dtype=float),
                )
        if not self.solver.balanced:
            return log_u, log_v
        log_v -= np.log(problem.b.sum(dtype=float))
        shift = (log_v.max() - log_u.max()) / 2
        return log_u + shift, log_v - shift

    def report(self, verbose: bool, warn: bool) -> tuple[int, float]:
        """The most sweeps of any solve, and the largest error."""
        sweeps = max(result.n_iter for result in self.results)
        error = max(result.marginal_error for result in self.results)
        if verbose:
            print(f"{sweeps} sweeps, marginal error {error:.3e}")
        if warn and not all(result.converged for result in self.results):
            stalled = ended_early(sweeps, self.solver.max_iter)
            warn_not_converged(
                f"Sinkhorn did not converge in {sweeps} sweeps: the marginal error is {error:.2g}; "
                + advice(stalled, "numItermax", "stopThr")
            )
        return sweeps, error


def warm_starts(warmstart: Any, problem: Arguments, unit: float = 1.0) -> list[Floats | None]:
    """log v for each column of b, from a `warmstart` that has it times `unit`."""
    b = problem.b.reshape(len(problem.b), -1)
    if warmstart is None:
        return [None] * b.shape[1]
    given = inputs.floats(problem.backend.numpy(warmstart[1]), "warmstart[1]")
    if given.shape not in (problem.b.shape, b.shape[:1]):
        raise ValueError(f"warmstart[1] has shape {given.shape}, but b has {problem.b.shape}")
    return list(np.broadcast_to(given.T / unit, b.T.shape))
