"""The exact earth mover's distance."""

import math

from numpy.typing import ArrayLike

from fastot._kernels.base import status
from fastot._kernels.base.types import named
from fastot._kernels.model.solvers import FREE, Exact
from fastot._model.costs import Cost
from fastot._model.problem import Problem, pose, pose_partial, refuse_outcome
from fastot._model.staying import Unmatched, read_moved
from fastot._model.transport import Transport
from fastot._model.weights import read_gap
from fastot._runtime import threads
from fastot._solvers.direct import Simplex
from fastot._solvers.method import Earlier, Task
from fastot._solvers.networks import unserved
from fastot._solvers.sorting import Sorting
from fastot._solvers.table import BY_CODE, MOST_MASS, choose, solve, watch

_SOLVERS = Exact(False), Exact(True)


def emd(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost: Cost,
    *,
    mass: float | str | None = None,
    unmatched: Unmatched = None,
    gap: float = 0.0,
    normalize: bool = False,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Transport:
    """Exact optimal transport: the least ⟨P, C⟩ over all P ≥ 0 with P1 = a and Pᵀ1 = b.

    There is no iteration cap. The result is certified against every move in float64. A line is
    solved by sorting, and a large `Grid` or `Points` from coarse to fine, in linear memory.

    Parameters
    ----------
    a, b : array_like of shapes (n,) and (m,), or shaped like the grid, or None
        The weights; None is uniform with mass 1. The masses must agree to a relative 1e-6, and `b`
        is then rescaled to the mass of `a`.
    cost : Grid, Points, Moves, Graph or array_like of shape (n, m)
        In an array any finite value is allowed, and ``+inf`` forbids a move.
    mass : float or "max", optional
        Partial transport: move exactly this much, with P1 ≤ a and Pᵀ1 ≤ b. The two masses may then
        differ, and it must not exceed either. After `normalize` it is a share. "max" moves as much
        as can move, at the least cost.
    unmatched : float or (source's, target's), optional
        Let mass stay, at the prices p and q for a unit. Each is a number, or has one for each bin.
        The `objective` is then the least ⟨P, C⟩ + p·(a - P1) + q·(b - Pᵀ1) with P1 ≤ a and
        Pᵀ1 ≤ b, and `cost` is its ⟨P, C⟩. A bin with a price of ``inf`` must be served.
    gap : float
        Allow a feasible plan whose cost is proved to be within this share of the optimum, as
        `Transport.gap` then tells. It saves time on large grids, and on clouds in few dimensions.
    normalize : bool
        Scale both histograms to mass 1.
    n_jobs : int, optional
        The threads that search a large `Grid` or `Points`; by default all cores. The pivots run
        on one thread.
    progress : bool, optional
        Show a bar, which follows the number of moves that could still improve the plan, or the gap
        on its way to `gap`. By default it appears on a terminal or in a notebook, once the solve
        proves long.

    Returns
    -------
    Transport

    Raises
    ------
    InfeasibleError
        If the forbidden moves leave no plan.

    Examples
    --------
    >>> import fastot
    >>> result = fastot.emd([0.5, 0.3, 0.2], [0.1, 0.3, 0.6], fastot.Grid(3, "sqeuclidean"))
    >>> round(result.cost, 12)
    1.0
    >>> result.plan
    array([[0.1, 0.3, 0.1],
           [0. , 0. , 0.3],
           [0. , 0. , 0.2]])
    >>> round(fastot.emd([0.5, 0.3, 0.2], [0.1, 0.3, 0.6], fastot.Grid(3), mass=0.8).cost, 12)
    0.4
    >>> result = fastot.emd([1, 1], [1, 1], [[1, 2], [2, 9]], unmatched=1.25)
    >>> result.objective, result.cost
    (3.5, 1.0)
    """
    return borrowing_emd(a, b, cost, mass, normalize, n_jobs, progress, gap, unmatched)._detached()


def borrowing_emd(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost: Cost,
    mass: float | str | None,
    normalize: bool,
    n_jobs: int | None,
    progress: bool | None = False,
    gap: float = 0.0,
    unmatched: Unmatched = None,
) -> Transport:
    """`emd`, with a result that may still refer to a large cost array."""
    if n_jobs is not None:
        threads.check(n_jobs)
    if type(gap) is not float or gap:
        gap = read_gap(gap)
    if mass is None and unmatched is None:
        return solve_exact(pose(a, b, cost, normalize=normalize), n_jobs, math.inf, progress, gap)
    moved = read_moved(mass, unmatched)
    problem = pose_partial(a, b, cost, moved, normalize=normalize, unmatched=unmatched)
    return solve_exact(problem, n_jobs, moved, progress, gap)


def why_not(outcome: int, problem: Problem, mass: float) -> str:
    """If an exact solve has no plan: the cause, as far as it can be told."""
    if outcome != status.INFEASIBLE or mass == math.inf:
        return unserved(outcome, problem)
    if mass == FREE:
        return "a bin whose price is inf must be served, and too little mass can reach it"
    most = threads.run(lambda team: MOST_MASS.movable(Task(_SOLVERS[0], team, problem)), 1)
    return f'only {most:.12g} can move without a forbidden move, not {mass:.12g}; pass mass="max"'


def solve_exact(
    problem: Problem,
    n_jobs: int | None = 1,
    mass: float = math.inf,
    progress: bool | None = False,
    gap: float = 0.0,
    start: Earlier | None = None,
) -> Transport:
    """`emd` for checked input."""
    geometry, a, b, totals = problem
    solver, n, m = _SOLVERS[geometry.is_distance], a.bins.size, b.bins.size
    solver = solver if mass == math.inf else Exact(False, mass)
    solver, posed, scale = solver._replace(gap=gap) if gap else solver, problem, geometry.unit
    if scale != 1 and mass == math.inf:  # At unit mass, the rescaled costs cannot overflow.
        posed = Problem(geometry, a, b, (1.0, 1.0))
    method = choose(solver, geometry, n, m)
    task = named(Task, (solver, threads.SOLO, posed, start, 0, False))
    if (progress is None or progress is False) and method.is_quick(solver, geometry, n, m):
        answer = solve(method, task)
    else:
        answer = watch(method, task, n_jobs, progress)
    account = answer.account
    cost, method = account.cost * scale, BY_CODE[account.method]
    cost = cost if posed is problem else cost * totals[0]
    objective = account.objective * scale if mass == FREE else cost
    if account.status != status.SOLVED or not math.isfinite(objective):
        refuse_outcome(account.status, "a onto b", why_not(account.status, problem, mass))
    solution = method.solution(solver, problem, answer)
    return Transport(cost, objective, True, account.steps, account.error, solution, method.name)


def exact_value(problem: Problem) -> float | None:
    """The cost that the engine would give, if the problem is quick and has one."""
    geometry, n, m = problem.geometry, problem.a.bins.size, problem.b.bins.size
    method = choose(solver := _SOLVERS[geometry.is_metric], geometry, n, m)
    if not (isinstance(method, (Simplex, Sorting)) and method.is_quick(solver, geometry, n, m)):
        return None  # Only these two give one pair the bits of a collection.
    account = solve(method, named(Task, (solver, threads.SOLO, problem, None, 0, True))).account
    cost = account.cost * geometry.unit
    return cost if account.status == status.SOLVED and math.isfinite(cost) else None
