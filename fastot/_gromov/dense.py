"""Gromov-Wasserstein on any costs, as arrays."""

import math

import numpy as np

from fastot._gromov.posing import GromovProblem, Stepping, as_array
from fastot._gromov.solution import Coupling, Stationary
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.entropic.ascent.solve import solved_shape
from fastot._kernels.gromov.entropic import iterate
from fastot._kernels.gromov.exact import descend
from fastot._kernels.gromov.products import PANEL
from fastot._kernels.gromov.slopes import InnerSpace, SpacePair
from fastot._kernels.gromov.value import Ending
from fastot._kernels.model.many_axes import STORED_ENTRIES
from fastot._model.cost_arrays import matrix_geometry
from fastot._model.problem import Problem, refuse_outcome
from fastot._model.spaces import ABSENT, require_room
from fastot._model.transport import Transport
from fastot._runtime import threads
from fastot._runtime.progress import bar
from fastot._runtime.team import Team
from fastot._solvers.direct import new_tiles

TERMWISE = "termwise"  # the method that compiled code may choose in place of the one that it runs
QUICK_BINS = 64  # on each side. An exact solve is then over before Ctrl-C would be missed.
_PARALLEL_ENTRIES = 1 << 17


def new_tables(n: int, m: int) -> tuple[Floats, Floats]:
    """A plan of zeros and its slopes, padded for the kernels."""
    shape = n, -(-m // PANEL) * PANEL
    return np.zeros(shape), np.zeros(shape)


def _spaces(posed: GromovProblem) -> SpacePair:
    a = InnerSpace(as_array(posed.cost_a, "cost_a"), posed.a.shares)
    b = InnerSpace(as_array(posed.cost_b, "cost_b"), posed.b.shares)
    linear, totals, moved = ABSENT, posed.totals, posed.moved
    if posed.between is not None:
        linear = frozen((1 - posed.alpha) * as_array(posed.between, "between"))
    factors = (totals[0] / moved, totals[1] / moved) if moved else totals
    return SpacePair(a, b, linear, posed.alpha * moved, factors)


def solve_dense(posed: GromovProblem, stepping: Stepping, method: str) -> Stationary:
    """The result names this `method`, unless its last steps were termwise."""
    a, b, moved, start, (n, m) = posed.a, posed.b, posed.moved, posed.start, posed.shape
    require_room(n, m)
    spaces, (plan, slopes) = _spaces(posed), new_tables(n, m)
    reg, progress = stepping.reg, stepping.progress
    if start is not None:
        plan[:, :m] = start if isinstance(start, np.ndarray) else start.toarray()
        plan[a.shares == 0], plan[:, np.flatnonzero(b.shares == 0)] = 0.0, 0.0

    def job(team: Team) -> Ending:
        if reg is None:
            return descend(team, spaces, stepping.limits, plan, slopes)
        shape = solved_shape(a.side.bins.size, b.side.bins.size)
        tiles = new_tiles(*shape, STORED_ENTRIES, team.n_threads)
        return iterate(team, spaces, stepping.limits, reg, tiles, plan, slopes)

    if not moved:
        end = Ending(status.SOLVED, 0.0, 0.0, 0.0, 0.0, 0, False)
        slopes[:, :m] = spaces.between if spaces.between.size else 0.0
    elif reg is None and max(n, m) <= QUICK_BINS and (progress is None or progress is False):
        end = job(threads.SOLO)
    else:
        with bar(None, "step", progress) as advance:
            end = threads.run(job, stepping.n_jobs if n * m >= _PARALLEL_ENTRIES else 1, advance)
    if end.status > status.STALLED or not math.isfinite(moved * end.value):
        refuse_outcome(end.status, "a onto b")
    problem = Problem(matrix_geometry(slopes[:, :m], own=True), a.side, b.side, posed.totals)
    problem.geometry.labels, entries = posed.labels, plan[:, :m].ravel()
    places, part = (entries > 0).nonzero()[0], moved if posed.is_partial else math.inf
    solution = Coupling(problem, places, moved * entries[places], reg, part)
    values = moved * end.value, moved * (end.value + max(end.entropy, 0.0))
    converged, method = end.status == status.SOLVED, TERMWISE if end.is_termwise else method
    return Stationary(
        Transport(*values, converged, end.steps, end.error, solution, method), end.gap
    )
