"""The solver for a stack of problems."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from fastot import _entropic, _problem
from fastot._batch.problems import Problems, pose
from fastot._batch.result import TransportBatch
from fastot._errors import warn_not_converged
from fastot._kernels import status
from fastot._kernels.batch import Solutions, Stack, solve_stack
from fastot._kernels.simplex.pair import Exact
from fastot._kernels.types import Bools
from fastot._runtime import memory, threads
from fastot._runtime.progress import Advance, bar


def solve_batch(
    a: ArrayLike | None,
    b: ArrayLike | None,
    costs: ArrayLike,
    reg: float | None = None,
    *,
    tol: float = 1e-6,
    max_iter: int = _entropic.MAX_ITER,
    sweeps: int | None = None,
    unbalanced: float | None = None,
    normalize: bool = False,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> TransportBatch:
    """Solve many problems, each with its own cost matrix, in one parallel call.

    Problem k is ``emd(a[k], b[k], costs[k])``, or ``sinkhorn(a[k], b[k], costs[k], reg)``.

    Parameters
    ----------
    a, b : array_like of shapes (B, n) and (B, m), or (n,) and (m,), or None
        The weights of each problem, or one set for all; None is uniform with mass 1. Empty bins
        cost no time, so pad problems of different sizes with weights of 0.
    costs : array_like, shape (B, n, m)
        Any finite value is allowed, and ``+inf`` forbids a move.
    reg : float, optional
        As in `sinkhorn`. By default the problems are solved exactly.
    tol, max_iter, sweeps, unbalanced, normalize
        As in `sinkhorn`. An exact solve needs no `tol` or `max_iter`, and ignores them.
    n_jobs, progress
        As in `pairwise`.

    Returns
    -------
    TransportBatch
        The fields of `Transport`, stacked along a first axis of length B. Item k is the
        `Transport` of problem k.

    Raises
    ------
    InfeasibleError
        If the forbidden moves leave a balanced problem no plan. The message names the first.

    Examples
    --------
    >>> import fastot
    >>> result = fastot.solve_batch(None, None, [[[0, 2], [2, 1]], [[5, 1], [3, 5]]])
    >>> result.cost
    array([0.5, 2. ])
    >>> result.plan[1]
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
    solver: Exact | _entropic.Solver = Exact(False)
    if reg is not None:
        solver = _entropic.choose_solver(reg, tol, max_iter, sweeps, unbalanced)
    elif sweeps is not None or unbalanced is not None:
        name = "sweeps" if unbalanced is None else "unbalanced"
        raise ValueError(f"{name} is an option of entropic transport; pass reg too")
    lanes = threads.count(n_jobs)
    problems = pose(a, b, costs, normalize=normalize, balanced=unbalanced is None, n_jobs=lanes)
    count, out = len(problems.costs), _room(problems)
    with bar(count, "problem", progress) as advance:
        if reg is not None and problems.balanced:
            # Sweeps alone cannot tell an impossible problem from a hard one.
            _solve(problems, Exact(False), problems.forbids, out, lanes, None)
        _solve(problems, solver, np.ones(count, bool), out, lanes, advance)
    result = TransportBatch.of(problems, solver, out)
    if sweeps is None and not result.converged.all():
        worst = result.marginal_error.argmax()
        warn_not_converged(
            f"{count - result.converged.sum():,} of {count:,} problems fell short of tol; the "
            f"worst, problem {worst}, has a marginal error of {result.marginal_error[worst]:.2g}; "
            + _entropic.advice(out.status[worst] == status.STALLED)
        )
    return result


def _room(problems: Problems) -> Solutions:
    count = len(problems.costs)
    nodes = sum(int(np.diff(side.starts).max(initial=1)) for side in (problems.a, problems.b))
    memory.require(count * (24 * nodes + 56), "the batch's results", "solve a part at a time")
    (outcome, steps), (cost, objective, error) = (
        np.zeros((2, count), np.int64),
        np.zeros((3, count)),
    )
    ends, values = np.zeros((count, 2, nodes), np.uint32), np.zeros((count, 2, nodes))
    sizes = np.zeros((count, 2), np.int64)
    return Solutions(outcome, cost, objective, error, steps, sizes, ends, values)


def _solve(
    problems: Problems,
    solver: Exact | _entropic.Solver,
    wanted: Bools,
    out: Solutions,
    lanes: int,
    advance: Advance,
) -> None:
    """Fill `out` for the wanted problems, or raise for the first that has no result."""
    a, b = problems.a.items(), problems.b.items()
    for unit in np.unique(problems.units[wanted]).tolist():
        chosen = np.flatnonzero(wanted & (problems.units == unit))
        stack = Stack(problems.costs, 1 / unit, a, b, chosen)
        scaled = solver if isinstance(solver, Exact) else _entropic.in_units(solver, unit)
        job = functools.partial(solve_stack, solver=scaled, stack=stack, out=out)
        threads.run(job, min(lanes, chosen.size), advance)
        with np.errstate(over="ignore", under="ignore"):
            out.cost[chosen] *= unit
            out.objective[chosen] *= unit
    failed = (out.status > status.STALLED) | ~np.isfinite([out.cost, out.objective]).all(0)
    if failed.any():
        k = failed.argmax()
        _problem.refuse_outcome(out.status[k], f"a onto b in problem {k} (costs[{k}])")
