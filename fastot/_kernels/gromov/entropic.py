"""Entropic steps: the next plan is Sinkhorn's on the slopes of this one.

A plan that this leaves in place is a stationary point of the objective plus reg·KL(P | a⊗b).
"""

import math

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Records
from fastot._kernels.gromov.exact import Limits, linear_problem
from fastot._kernels.gromov.slopes import Spaces, Work, apply_change, new_work, start, zeros
from fastot._kernels.gromov.value import Ending, measure
from fastot._kernels.metrics.pairs import solve_entropic_pair
from fastot._kernels.model.solvers import GIBBS_NODE, MAX_ITER, Entropic
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.symbols import call
from fastot._runtime.team import Team, report, stopped


@inline
def _write_row(nodes: Records, n: int, row: int, reg: float, slopes: Floats, out: Floats) -> None:
    """One row of the plan that GIBBS_NODE records describe."""
    top, total = -np.inf, 0.0
    for k in range(n, nodes.size):
        top = max(top, nodes[k].weight - slopes[nodes[k].bin])
    for k in range(n, nodes.size):
        j = nodes[k].bin
        out[j] = math.exp((nodes[k].weight - slopes[j] - top) / reg)
        total += out[j]
    for k in range(n, nodes.size):
        out[nodes[k].bin] *= nodes[row].weight / total


@helper
def _aim(
    team: Team, work: Work, nodes: Records, reg: float, plan: Floats, slopes: Floats, way: Floats
) -> tuple[float, bool]:
    """Set the `way` to Sinkhorn's plan. Return its L1 length, and whether it undoes the last."""
    n, target = work.a.bins.size, work.sums[0]
    length = along = former = 0.0
    for row in range(n):
        if stopped(team):
            break
        i = work.a.bins[row]
        _write_row(nodes, n, row, reg, slopes[i], target)
        for j in work.b.bins:
            step = target[j] - plan[i, j]
            length, along, former = (
                length + abs(step),
                along + step * way[i, j],
                former + way[i, j] ** 2,
            )
            way[i, j] = step
    return length, along < -former / 2


@helper
def _iterate(
    team: Team,
    spaces: Spaces,
    limits: Limits,
    reg: float,
    work: Work,
    room: tuple[Records, Floats, Floats],
    plan: Floats,
    slopes: Floats,
) -> tuple[int, float, int]:
    """Return the status, the length of the last step and the steps."""
    (nodes, way, tiles), t, length = room, 1.0, 0.0
    start(team, spaces, work, limits.has_start, plan, slopes)
    for steps in range(limits.max_iter):
        solver = Entropic(reg, np.inf, np.inf, limits.tol / 10, MAX_ITER, steps > 0, True)
        problem = linear_problem(team, work, slopes)
        outcome, _, _, error, _, _, _ = call(solve_entropic_pair, (solver, problem, nodes, tiles))
        if outcome > status.STALLED or stopped(team):
            return outcome, 0.0, steps
        length, swings = _aim(team, work, nodes, reg, plan, slopes, way)
        t /= 1 + swings  # Where the objective is convex, full steps can overshoot for ever.
        for i in work.a.bins:
            work.changed[i] = True
            for j in work.b.bins:
                work.change[i, j] = t * way[i, j]
                plan[i, j] += t * way[i, j]
        apply_change(team, spaces, work, slopes)
        report(team, int(limits.reports))
        if length <= max(limits.tol, 2 * error):
            is_solved = max(length, error) <= limits.tol
            return status.SOLVED if is_solved else status.STALLED, max(length, error), steps + 1
    return status.NOT_CONVERGED, length, limits.max_iter


@kernel
def iterate(
    team: Team, spaces: Spaces, limits: Limits, reg: float, plan: Floats, slopes: Floats
) -> Ending:
    """Fill the padded plan and its slopes."""
    work = new_work(spaces, plan.shape[1])
    room = (
        np.empty(work.a.bins.size + work.b.bins.size, GIBBS_NODE),
        zeros(*plan.shape),
        np.empty(0),
    )
    outcome, length, steps = _iterate(team, spaces, limits, reg, work, room, plan, slopes)
    value, error = measure(spaces, work, plan, slopes)
    return Ending(outcome, value, length, error, steps)
