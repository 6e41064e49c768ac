"""The exact earth mover's distance."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._exact.line import solve_on_line
from fastot._exact.solution import Vertex, tree_of
from fastot._kernels.base import status
from fastot._kernels.base.types import Records
from fastot._kernels.exact.multiscale import solve_multiscale, uncommon
from fastot._kernels.metrics.pairs import solve_exact_pair
from fastot._kernels.model.solvers import TREE_NODE, Account, Exact
from fastot._model import method
from fastot._model.costs import Cost
from fastot._model.method import Method
from fastot._model.problem import Problem, pose, pose_partial, refuse_outcome
from fastot._model.stored_costs import on_stored_costs
from fastot._model.transport import Transport
from fastot._model.weights import read_mass
from fastot._runtime import threads
from fastot._runtime.team import Team

_SOLVERS = Exact(False), Exact(True)


def emd(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost: Cost,
    *,
    mass: float | None = None,
    normalize: bool = False,
    n_jobs: int | None = None,
) -> Transport:
    """Exact optimal transport: the least ⟨P, C⟩ over all P ≥ 0 with P1 = a and Pᵀ1 = b.

    There is no iteration cap. The result is certified against every move in float64. A line is
    solved by sorting, and a large `Grid` or `Points` from coarse to fine, in linear memory.

    Parameters
    ----------
    a, b : array_like of shapes (n,) and (m,), or shaped like the grid, or None
        The weights; None is uniform with mass 1. The masses must agree to a relative 1e-6, and `b`
        is then rescaled to the mass of `a`.
    cost : Grid, Points or array_like of shape (n, m)
        In an array any finite value is allowed, and ``+inf`` forbids a move.
    mass : float, optional
        Partial transport: move exactly this much, with P1 ≤ a and Pᵀ1 ≤ b. The two masses may then
        differ, and it must not exceed either. After `normalize` it is a share.
    normalize : bool
        Scale both histograms to mass 1.
    n_jobs : int, optional
        The threads that search a large `Grid` or `Points`; by default all cores. The pivots run
        on one thread.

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
    """
    return borrowing_emd(a, b, cost, mass, normalize, n_jobs)._detached()


def borrowing_emd(
    a: Any, b: Any, cost: Any, mass: Any, normalize: bool, n_jobs: int | None
) -> Transport:
    """`emd`, with a result that may still refer to a large cost array."""
    threads.check(n_jobs)
    if mass is None:
        return solve_exact(pose(a, b, cost, normalize=normalize), n_jobs)
    mass = read_mass(mass)
    return solve_exact(pose_partial(a, b, cost, mass, normalize=normalize), n_jobs, mass)


def run_multiscale(solver: Exact, team: Team, problem: Problem, nodes: Records) -> Account:
    """Solve from coarse to fine, and write the optimal tree to `nodes`."""
    geometry, a, b, totals = problem
    return solve_multiscale(solver, team, geometry.ground, a, b, totals[0], nodes)


def run_stored_costs(solver: Exact, team: Team, problem: Problem, nodes: Records) -> Account:
    """Compute the costs once on the whole team, and write the optimal tree to `nodes`."""
    geometry, a, b, totals = problem
    a, b = uncommon(a, b) if solver.cancel else (a, b)
    if not (a.bins.size and b.bins.size):
        return Account(status.SOLVED, 0.0, 0.0, 0.0, 0, 0, 0)

    def run(posed: Problem) -> Account:
        fields = (1, 0, team.signals), posed.geometry.ground[:], posed.a[:], posed.b[:], totals
        return Account(*solve_exact_pair((False, solver.mass, False), fields, nodes))

    return on_stored_costs(run, team, Problem(geometry, a, b, totals), nodes)


def _run(chosen: Method, solver: Exact, problem: Problem, nodes: Records, team: Team) -> Any:
    """The fields of the `Account`; if balanced, at unit mass, where nothing can overflow yet."""
    geometry, a, b, totals = problem
    totals = (1.0, 1.0) if solver.mass == math.inf else totals
    if chosen == method.MULTISCALE:
        return solve_multiscale(solver, team, geometry.ground, a, b, 1.0, nodes)
    if chosen == method.STORED_COSTS:
        return run_stored_costs(solver, team, problem._replace(totals=totals), nodes)
    fields = team[:], geometry.ground[:], a[:], b[:], totals
    return solve_exact_pair(solver[:], fields, nodes)


def solve_exact(problem: Problem, n_jobs: int | None = 1, mass: float = math.inf) -> Transport:
    """`emd` for checked input."""
    geometry, a, b, totals = problem
    solver, n, m = _SOLVERS[geometry.is_distance], a.bins.size, b.bins.size
    solver, scale = (solver, totals[0]) if mass == math.inf else (Exact(False, mass), 1.0)
    chosen = method.choose(solver, geometry, n, m)
    solution: Vertex
    if chosen == method.SORTING:
        outcome, pivots, (cost, error, solution) = status.SOLVED, 0, solve_on_line(problem)
    else:
        nodes = np.empty(n + m, TREE_NODE)
        if method.is_quick(solver, geometry, n, m):
            account = _run(chosen, solver, problem, nodes, threads.SOLO)
        else:
            job = functools.partial(_run, chosen, solver, problem, nodes)
            account = threads.run(job, n_jobs if method.suits_threads(chosen, solver, n, m) else 1)
        outcome, cost, _, error, pivots, n, m = account
        solution = tree_of(problem, solver, n, nodes if n + m == nodes.size else nodes[: n + m])
    cost = cost * geometry.unit * scale
    if outcome != status.SOLVED or not math.isfinite(cost):
        refuse_outcome(outcome, "a onto b")
    return Transport(cost, cost, True, pivots, error, solution)
