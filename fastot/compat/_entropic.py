"""POT's Sinkhorn solvers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._gradients.adapter import backend_of
from fastot._gradients.backend import Values
from fastot._metrics.metrics import Sinkhorn
from fastot.compat._arguments import MANY_COLUMNS, Arguments, Log, adapted
from fastot.compat._sweeps import ColumnSolves, SweepOptions
from fastot.compat._utils import PointMetric, between_samples

_METHODS = (
    "sinkhorn",
    "sinkhorn_log",
    "sinkhorn_stabilized",
    "sinkhorn_epsilon_scaling",
    "greenkhorn",
)
_WARM_IN_COST_UNITS = ("sinkhorn_stabilized", "sinkhorn_epsilon_scaling")


def _answer(
    field: str, problem: Arguments, reg: float, options: SweepOptions
) -> Values | tuple[Values, Log]:
    """What `sinkhorn` or `sinkhorn2` returns. For several columns, both give the costs."""
    method, on = options.read_method(_METHODS), problem.backend
    solver = options.solver(reg, float(problem.a.sum(dtype=float)))
    is_plain = not (options.verbose or options.log or on.tracks) and options.warmstart is None
    if is_plain and problem.b.ndim == 2 and problem.b.shape[1] >= MANY_COLUMNS:
        metric = Sinkhorn(
            problem.M, solver.reg, tol=solver.tol, max_iter=solver.max_iter, normalize=False
        )
        return problem.to_columns(metric, options.warn)
    unit = solver.reg if method in _WARM_IN_COST_UNITS else 1.0
    solved = ColumnSolves(solver, problem, options, unit=unit)
    value = solved.value(field)
    if not options.log:
        return value
    (log_u, log_v), count, error = solved.log_scalings(), solved.sweeps, solved.error
    with np.errstate(over="ignore", under="ignore"):
        u, v = on.xp.exp(log_u), on.xp.exp(log_v)
    found = {"err": [error], "niter": count, "u": u, "v": v, "log_u": log_u, "log_v": log_v}
    if method not in _METHODS[:2]:  # These name the same things otherwise.
        alpha, beta = solver.reg * log_u, solver.reg * log_v
        found |= {"n_iter": count, "logu": log_u, "logv": log_v, "alpha": alpha, "beta": beta}
        found["warmstart"] = alpha, beta
    return value, found


@adapted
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
    options = SweepOptions(method, numItermax, stopThr, verbose, log, warn, warmstart)
    return _answer("plan", Arguments(a, b, M), reg, options)


@adapted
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
    options = SweepOptions(method, numItermax, stopThr, verbose, log, warn, warmstart)
    return _answer("cost", Arguments(a, b, M), reg, options)


@adapted
def sinkhorn_stabilized(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    numItermax: int = 1000,
    tau: float = 1e3,
    stopThr: float = 1e-9,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
    verbose: bool = False,
    print_period: int = 20,
    log: bool = False,
    warn: bool = True,
) -> Any:
    """`sinkhorn` with this `method`. `tau` and `print_period` have no effect."""
    method = "sinkhorn_stabilized"
    options = SweepOptions(method, numItermax, stopThr, verbose, log, warn, warmstart)
    return _answer("plan", Arguments(a, b, M), reg, options)


@adapted
def sinkhorn_epsilon_scaling(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    numItermax: int = 100,
    epsilon0: float = 1e4,
    numInnerItermax: int = 100,
    tau: float = 1e3,
    stopThr: float = 1e-9,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
    verbose: bool = False,
    print_period: int = 10,
    log: bool = False,
    warn: bool = True,
) -> Any:
    """`sinkhorn` with this `method`, and at most `numItermax` times `numInnerItermax` sweeps.

    The solver has stages of its own, so `epsilon0`, `tau` and `print_period` have no effect.
    """
    method, limit = "sinkhorn_epsilon_scaling", numItermax * numInnerItermax
    options = SweepOptions(method, limit, stopThr, verbose, log, warn, warmstart)
    return _answer("plan", Arguments(a, b, M), reg, options)


@adapted
def empirical_sinkhorn_divergence(
    X_s: ArrayLike,
    X_t: ArrayLike,
    reg: float,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    metric: PointMetric = "sqeuclidean",
    numIterMax: int = 10000,
    stopThr: float = 1e-9,
    verbose: bool = False,
    log: bool = False,
    warn: bool = True,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
) -> Any:
    """W(s, t) - ½W(s, s) - ½W(t, t), or 0 if that is negative, where W is `sinkhorn2`.

    As in POT it subtracts costs, where ``fastot.Sinkhorn(debias=True)`` subtracts objectives.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> print(round(ot.bregman.empirical_sinkhorn_divergence([[0], [1]], [[2], [3]], 1.0), 6))
    4.0
    """
    points, weights, terms, logs = (X_s, X_t), (a, b), {}, {}
    on = backend_of(*points, *weights)
    for name, (i, j) in {"ab": (0, 1), "a": (0, 0), "b": (1, 1)}.items():
        problem = between_samples(points[i], points[j], weights[i], weights[j], metric, on)
        start = None if warmstart is None else (warmstart[i], warmstart[j])
        options = SweepOptions("sinkhorn", numIterMax, stopThr, verbose, log, warn, start)
        found = _answer("cost", problem, reg, options)
        terms[f"sinkhorn_loss_{name}"], logs[f"log_sinkhorn_{name}"] = found if log else (found, {})
    across, within_s, within_t = terms.values()
    value = (across - (within_s + within_t) / 2).clip(min=0)
    return (value, terms | logs) if log else value
