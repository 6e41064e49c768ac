"""Gromov-Wasserstein on any costs, as arrays."""

import math

import numpy as np

from fastot._gromov.posing import Posed, as_array
from fastot._gromov.solution import Coupling
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.entropic.ascent.solve import solved_shape
from fastot._kernels.gromov.entropic import iterate
from fastot._kernels.gromov.exact import Limits, descend
from fastot._kernels.gromov.products import PANEL
from fastot._kernels.gromov.slopes import Space, Spaces
from fastot._kernels.gromov.value import Ending
from fastot._kernels.model.many_axes import STORED_ENTRIES
from fastot._model import inputs
from fastot._model.cost_arrays import matrix_geometry
from fastot._model.problem import Problem, refuse_outcome
from fastot._model.spaces import ABSENT, require_room
from fastot._model.transport import Transport
from fastot._runtime import threads
from fastot._runtime.progress import bar
from fastot._runtime.team import Team
from fastot._solvers.direct import new_tiles

QUICK_BINS = 64  # on each side. An exact solve is then over before Ctrl-C would be missed.
_PARALLEL_ENTRIES = 1 << 17


def new_tables(n: int, m: int) -> tuple[Floats, Floats]:
    """A plan of zeros and its slopes, padded for the kernels."""
    shape = n, -(-m // PANEL) * PANEL
    return np.zeros(shape), np.zeros(shape)


def _spaces(posed: Posed) -> Spaces:
    a, b, cost_a, cost_b, between, alpha, totals, moved, _, _ = posed
    spaces = (
        Space(as_array(cost_a, "cost_a"), a.shares),
        Space(as_array(cost_b, "cost_b"), b.shares),
    )
    linear = ABSENT if between is None else frozen((1 - alpha) * as_array(between, "between"))
    factors = (totals[0] / moved, totals[1] / moved) if moved else totals
    return Spaces(*spaces, linear, alpha * moved, factors)


def solve_dense(
    posed: Posed, limits: Limits, reg: float | None, n_jobs: int | None, progress: bool | None
) -> tuple[Transport, float]:
    """The result, and what `tol` bounds."""
    a, b, moved, start = posed.a, posed.b, posed.moved, posed.start
    n, m = a.shares.size, b.shares.size
    require_room(n, m)
    spaces, (plan, slopes) = _spaces(posed), new_tables(n, m)
    if start is not None:
        plan[:, :m] = start.toarray() if inputs.is_sparse(start) else start
        plan[a.shares == 0], plan[:, np.flatnonzero(b.shares == 0)] = 0.0, 0.0

    def job(team: Team) -> tuple[Ending, float]:
        if reg is None:
            return descend(team, spaces, limits, plan, slopes), 0.0
        shape = solved_shape(a.side.bins.size, b.side.bins.size)
        tiles = new_tiles(*shape, STORED_ENTRIES, team.n_threads)
        return iterate(team, spaces, limits, reg, tiles, plan, slopes)

    if not moved:
        end, entropy = Ending(status.SOLVED, 0.0, 0.0, 0.0, 0), 0.0
        slopes[:, :m] = spaces.between if spaces.between.size else 0.0
    elif reg is None and max(n, m) <= QUICK_BINS and (progress is None or progress is False):
        end, entropy = job(threads.SOLO)
    else:
        with bar(None, "step", progress) as advance:
            end, entropy = threads.run(job, n_jobs if n * m >= _PARALLEL_ENTRIES else 1, advance)
    if end.status > status.STALLED or not math.isfinite(moved * end.value):
        refuse_outcome(end.status, "a onto b")
    problem = Problem(matrix_geometry(slopes[:, :m], own=True), a.side, b.side, posed.totals)
    problem.geometry.labels, entries = posed.labels, plan[:, :m].ravel()
    places, part = (entries > 0).nonzero()[0], moved if posed.is_partial else math.inf
    solution = Coupling(problem, places, moved * entries[places], reg, part)
    values = moved * end.value, moved * (end.value + max(entropy, 0.0))
    return Transport(*values, end.status == status.SOLVED, end.steps, end.error, solution), end.gap
