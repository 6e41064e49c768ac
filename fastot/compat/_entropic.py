"""POT's Sinkhorn solvers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._entropic.options import advice, ended_early, read_solver
from fastot._entropic.solve import solve_entropic
from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import MAX_ITER
from fastot._metrics.metrics import Sinkhorn
from fastot._model import inputs
from fastot._model.errors import warn_not_converged
from fastot._model.transport import Transport
from fastot.compat._arguments import MANY_COLUMNS, own_plan, pose_pair, read, to_columns

_METHODS = (
    "sinkhorn",
    "sinkhorn_log",
    "sinkhorn_stabilized",
    "sinkhorn_epsilon_scaling",
    "greenkhorn",
)
_WARM_IN_COST_UNITS = ("sinkhorn_stabilized", "sinkhorn_epsilon_scaling")
_TIGHTEST_TOL = 1e-12
_POT_LIMIT = 1000  # POT's default, which stands for our own


class _Entropic:
    """One call of `sinkhorn` or `sinkhorn2`."""

    def __init__(
        self, a: Any, b: Any, M: Any, reg: float, method: str, limit: Any, stop: float, warn: bool
    ) -> None:
        self.a, self.b, self.M = read(a, b, M)
        self.method = inputs.choice(str(method).lower(), "method", _METHODS)
        self.reg, self.warn = inputs.positive(reg, "reg"), warn
        limit = inputs.integer(limit, "numItermax")
        self.max_iter = limit if limit < _POT_LIMIT else max(limit, MAX_ITER)
        # POT bounds an absolute L2 error, and `tol` a relative L1 error. This meets both.
        mass = max(1.0, float(self.a.sum(dtype=float)))
        self.tol = max(inputs.real(stop, "stopThr") / mass, _TIGHTEST_TOL)

    def answer(self, want_plan: bool, verbose: bool, log: bool, warmstart: Any) -> Any:
        single, columns = self.b.ndim == 1, self.b.reshape(len(self.b), -1).T
        if len(columns) >= MANY_COLUMNS and not (verbose or log) and warmstart is None:
            options: Any = {"tol": self.tol, "max_iter": self.max_iter, "normalize": False}
            return to_columns(Sinkhorn(self.M, self.reg, **options), self.a, self.b, self.warn)
        results = list(map(self._solve, columns, self._starts(warmstart, columns)))
        sweeps = max(result.n_iter for result in results)
        error = max(result.marginal_error for result in results)
        if verbose:
            print(f"{sweeps} sweeps, marginal error {error:.3e}")
        if self.warn and not all(result.converged for result in results):
            stalled = ended_early(sweeps, self.max_iter)
            warn_not_converged(
                f"Sinkhorn did not converge in {sweeps} sweeps: the marginal error is {error:.2g}; "
                + advice(stalled, "numItermax", "stopThr")
            )
        costs = np.array([result.cost for result in results])
        value = costs if not single else own_plan(results[0]) if want_plan else costs[0]
        if not log:
            return value
        scalings = zip(*map(self._log_scalings, results, columns), strict=True)
        log_u, log_v = (side[0] if single else np.stack(side, axis=1) for side in scalings)
        return value, self._log(log_u, log_v, sweeps, error)

    def _solve(self, b: np.ndarray, g: Floats | None) -> Transport:
        problem = pose_pair(self.a, b, self.M)
        solver = read_solver(self.reg, self.tol, self.max_iter, None, None)
        start = None if g is None else g[problem.b.bins] / problem.geometry.unit
        return solve_entropic(problem, solver, start, None)

    def _starts(self, warmstart: Any, columns: np.ndarray) -> list[Floats | None]:
        """The potential g for each column. The first sweep derives f from it."""
        if warmstart is None:
            return [None] * len(columns)
        given = inputs.floats(warmstart[1], "warmstart[1]")
        if given.shape not in (self.b.shape, self.b.shape[:1]):
            raise ValueError(f"warmstart[1] has shape {given.shape}, but b has {self.b.shape}")
        g = given.T * (1.0 if self.method in _WARM_IN_COST_UNITS else self.reg)
        g = np.where(columns > 0, g - self.reg * np.log(np.where(columns > 0, columns, 1.0)), 0.0)
        inputs.require_finite(g.T.reshape(self.b.shape), "warmstart[1]")
        return list(g)

    def _log_scalings(self, result: Transport, b: np.ndarray) -> tuple[Floats, Floats]:
        """log u and log v of P = diag(u)·exp(-M/reg)·diag(v), with equal maxima."""
        f, g = result.potentials
        a, b = np.asarray(self.a, float), np.asarray(b, float)
        with np.errstate(divide="ignore"):
            log_u, log_v = f / self.reg + np.log(a), g / self.reg + np.log(b / b.sum())
        shift = (log_v.max() - log_u.max()) / 2
        return log_u + shift, log_v - shift

    def _log(self, log_u: Floats, log_v: Floats, sweeps: int, error: float) -> dict[str, Any]:
        with np.errstate(over="ignore", under="ignore"):
            u, v = np.exp(log_u), np.exp(log_v)
        log = {"err": [error], "niter": sweeps, "u": u, "v": v, "log_u": log_u, "log_v": log_v}
        if self.method not in _METHODS[:2]:  # These name the same things otherwise.
            alpha, beta = self.reg * log_u, self.reg * log_v
            log |= {"n_iter": sweeps, "logu": log_u, "logv": log_v, "alpha": alpha, "beta": beta}
            log["warmstart"] = alpha, beta
        return log


def sinkhorn(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    method: str = "sinkhorn",
    numItermax: int = 1000,
    stopThr: float = 1e-9,
    verbose: bool = False,
    log: bool = False,
    warn: bool = True,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
) -> Any:
    """The entropic plan P = diag(u)·exp(-M/reg)·diag(v) with P1 = a and Pᵀ1 = b.

    Parameters
    ----------
    a, b, M
        As in `emd2`.
    reg : float
        The weight of the entropy.
    method : str
        Any of POT's five. They name one problem, and one stable solver serves them all.
    numItermax : int
        The most sweeps of the accelerated solver. From POT's default of 1,000 on, it is raised to
        at least the default of `fastot.sinkhorn`, since a few hard problems need more.
    stopThr : float
        The bound on the L1 error of both marginals, absolute and relative to the mass. Nothing
        tighter than a relative 1e-12 is tried.
    verbose : bool
        Print the sweeps and the error at the end.
    log : bool
        Also return a dict with ``u``, ``v``, ``log_u``, ``log_v``, ``niter`` and ``err``, which
        lists the last error alone. At a small `reg`, only the logarithms are in range.
    warn : bool
        Issue a `ConvergenceWarning` if `numItermax` ends the solve.
    warmstart : (log_u, log_v), optional
        The start; times `reg` for the stabilized and epsilon-scaling methods.

    Returns
    -------
    ndarray, or (ndarray, dict)
        The (n, m) plan. For a 2-D `b`, the k costs, as in POT.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.sinkhorn([], [], [[0, 1], [1, 0]], 1.0).round(4)
    array([[0.3655, 0.1345],
           [0.1345, 0.3655]])
    """
    call = _Entropic(a, b, M, reg, method, numItermax, stopThr, warn)
    return call.answer(True, verbose, log, warmstart)


def sinkhorn2(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    method: str = "sinkhorn",
    numItermax: int = 1000,
    stopThr: float = 1e-9,
    verbose: bool = False,
    log: bool = False,
    warn: bool = True,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
) -> Any:
    """The cost ⟨P, M⟩ of the plan of `sinkhorn`. Unlike POT's, it warns by default.

    Returns
    -------
    float or ndarray of shape (k,), or a pair of that and a dict

    Examples
    --------
    >>> from fastot import compat as ot
    >>> print(round(ot.sinkhorn2([], [], [[0, 1], [1, 0]], 1.0), 4))
    0.2689
    """
    call = _Entropic(a, b, M, reg, method, numItermax, stopThr, warn)
    return call.answer(False, verbose, log, warmstart)
