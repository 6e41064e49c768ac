"""Entropic transport."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastot._entropic.options import Penalty, advice, ended_early, read_solver
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats
from fastot._kernels.model.many_axes import STORED_ENTRIES
from fastot._kernels.model.solvers import MAX_ITER, Entropic
from fastot._model import inputs, labelling
from fastot._model.costs import Cost
from fastot._model.errors import warn_not_converged
from fastot._model.problem import Problem, pose, refuse_outcome
from fastot._model.transport import Transport
from fastot._runtime import threads
from fastot._solvers.emd import solve_exact
from fastot._solvers.method import Task, quick_sweeps
from fastot._solvers.networks import unserved
from fastot._solvers.table import (
    BY_CODE,
    choose,
    may_be_infeasible,
    needs_simplex_first,
    solve,
    watch,
)

_EASY_SOLVES, _MOST_SOLVES = 100, 1000  # sweeps; a trial that ends in between would waste much


def sinkhorn(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost: Cost,
    reg: float,
    *,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    sweeps: int | None = None,
    unbalanced: Penalty = None,
    init: tuple[ArrayLike, ArrayLike] | None = None,
    normalize: bool = False,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Transport:
    """Entropic optimal transport: the least ⟨P, C⟩ + reg·KL(P | a⊗b/M) with P1 = a and Pᵀ1 = b.

    M is the mass, and KL(p | q) = Σ p·log(p/q) - p + q. The one solver is accelerated, and stable
    at any `reg` and with empty bins.

    Parameters
    ----------
    a, b, cost, normalize
        As in `emd`.
    reg : float
        ε in exp(-C/ε), in the cost's units. Cuturi's λ is ``1 / reg``.
    tol : float
        The bound on the L1 error of both marginals, relative to M.
    max_iter : int
        The most sweeps, where a product with the Hessian counts as one. A solve that falls short
        returns its best plan at `reg` with ``converged=False``, and issues a `ConvergenceWarning`.
    sweeps : int, optional
        Run exactly this many textbook sweeps (v = 1 on every bin; then u = a/Kv, v = b/Kᵀu), with
        no acceleration and no warning. `converged` and `marginal_error` tell how far they got.
    unbalanced : float or (float, float), optional
        (ρa, ρb), or one ρ for both: minimise ⟨P, C⟩ + reg·KL(P | a⊗b) + ρa·KL(P1 | a) +
        ρb·KL(Pᵀ1 | b) instead. The masses may then differ, and `tol` bounds the residual of the
        optimality conditions. In a pair, ``inf`` keeps that marginal, and two are the same as None.
    init : (f, g), optional
        The `Transport.potentials` of a similar problem, to start from.
    n_jobs : int, optional
        The threads for a large problem; by default all cores. They do not change the result.
    progress : bool, optional
        Show a bar, which follows the digits of the marginals on their way to `tol`. By default it
        appears on a terminal or in a notebook, once the solve proves long.

    Returns
    -------
    Transport

    Raises
    ------
    InfeasibleError
        If the forbidden moves leave no plan with the marginals that must hold.

    Examples
    --------
    >>> import fastot
    >>> result = fastot.sinkhorn([0.5, 0.3, 0.2], [0.1, 0.3, 0.6], fastot.Grid(3), reg=1.0)
    >>> round(result.cost, 4), round(result.objective, 4)
    (0.8557, 0.9406)
    """
    solver = read_solver(reg, tol, max_iter, sweeps, unbalanced)
    problem = pose(a, b, cost, normalize=normalize, balanced=solver.balanced, n_jobs=n_jobs)
    start = None if init is None else _start(init, problem)
    result = solve_entropic(problem, solver, start, n_jobs, progress)
    if not result.converged and solver.converges:
        warn_not_converged(
            f"sinkhorn stopped after {result.n_iter} sweeps with a marginal error of "
            f"{result.marginal_error:.2g}, above tol={tol:g}; "
            + advice(ended_early(result.n_iter, solver.max_iter))
        )
    return result


def _start(init: object, problem: Problem) -> Floats:
    """The potential g on the non-empty bins. A sweep derives f from it."""
    if not isinstance(init, tuple | list | np.ndarray) or len(init) != 2:
        raise TypeError("init must be the pair (f, g), such as another result's .potentials")
    for k, bins in enumerate(problem.geometry.shape):
        potential = inputs.floats(init[k], f"init[{k}]")
        if potential.shape not in ((bins,), problem.geometry.grid):
            raise ValueError(f"init[{k}] has shape {potential.shape}, but there are {bins} bins")
        inputs.require_finite(potential, f"init[{k}]")
        labels = labelling.own(init[k]), f"init[{k}]", problem.geometry.labels[k], "ab"[k]
        labelling.require_order(*labels)
    return potential.reshape(-1)[problem.b.bins] / problem.geometry.unit


def solve_entropic(
    problem: Problem,
    solver: Entropic,
    start: Floats | None,
    n_jobs: int | None,
    progress: bool | None = False,
) -> Transport:
    """`sinkhorn` for checked input, without the warning."""
    geometry, n, m = problem.geometry, problem.a.bins.size, problem.b.bins.size
    if needs_simplex_first(solver, geometry):
        solve_exact(problem)
    solver = solver.in_units(geometry.unit)
    solver = solver if start is None else solver._replace(warm=True)
    method, answer = choose(solver, geometry, n, m), None
    task = Task(solver, threads.SOLO, problem, start, STORED_ENTRIES)
    threads.check(n_jobs)
    is_unseen = progress is None or progress is False
    if is_unseen and method.is_quick(solver, geometry, n, m):
        answer = solve(method, task)
    elif is_unseen and solver.converges:  # Most small solves end long before their limit.
        sweeps = quick_sweeps(n, m)
        trial = solver._replace(
            max_iter=sweeps if sweeps >= _MOST_SOLVES else min(sweeps, _EASY_SOLVES)
        )
        if method.is_quick(trial, geometry, n, m):
            answer = solve(method, task._replace(solver=trial))
            answer = answer if ended_early(answer.account.steps, trial.max_iter) else None
    answer = answer or watch(method, task, n_jobs, progress)
    account = answer.account
    if account.status != status.SOLVED and may_be_infeasible(solver, geometry):
        solve_exact(problem, n_jobs)
    cost, objective = account.cost * geometry.unit, account.objective * geometry.unit
    if account.status > status.STALLED or not math.isfinite(cost + objective):
        refuse_outcome(account.status, "a onto b", unserved(account.status, problem, solver.rho))
    method, converged = BY_CODE[account.method], account.status == status.SOLVED
    plan = method.solution(solver, problem, answer)
    return Transport(cost, objective, converged, account.steps, account.error, plan, method.name)
