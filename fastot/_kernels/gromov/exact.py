"""Conditional gradient (Frank and Wolfe 1956): each step aims at the plan with the least slope.

That plan is a *vertex*, which the simplex finds by resuming from the last one. Along the way to it
the objective is a parabola, so the best step is known (Vayer, Chapel, Flamary, Tavenard and Courty
2019, "Optimal transport for structured data with application on graphs"). The *gap* is how steeply
the objective falls at first. It is 0 at a stationary point. If the best step stops short of the
vertex, `hull` takes it.
"""

from typing import Any, NamedTuple

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Records
from fastot._kernels.gromov.hull import (
    ATOMS,
    Hull,
    add_atom,
    begin,
    free_place,
    mix,
    new_hull,
    shift_shares,
)
from fastot._kernels.gromov.slopes import (
    Spaces,
    Work,
    apply_change,
    inner,
    new_work,
    set_linear,
    start,
    zeros,
)
from fastot._kernels.gromov.value import Ending, measure
from fastot._kernels.gromov.vertex import (
    Vertex,
    add_vertex,
    new_vertex,
    price,
    read_vertex,
    sort_vertex,
)
from fastot._kernels.metrics.pairs import solve_exact_pair
from fastot._kernels.model.ground import MATRIX
from fastot._kernels.model.solvers import TREE_NODE
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.symbols import call, read_only
from fastot._runtime.team import Team, report

NOISE = 1e-13  # of the objective's spread. Each step gains more, so ties cannot keep it circling.
_SMALL_STEP = 5e-3  # of that spread. After a larger gap, the simplex is quicker from a new start.


class Limits(NamedTuple):
    tol: float
    max_iter: int
    has_start: bool  # whether the plan holds one
    reports: bool  # whether each step advances the progress bar


class _Latest(NamedTuple):
    """The latest optimum of the simplex, and the slopes there."""

    nodes: Records
    vertex: Vertex
    slopes: Floats


@inline
def linear_problem(team: Team, work: Work, slopes: Floats) -> tuple[Any, ...]:
    """The fields of a single solve on the slopes. For `helper` callers only."""
    ground = MATRIX, read_only(slopes), read_only(slopes), 1.0, 1.0, read_only(work.a.mass[:0])
    return team[:], ground, work.a[:], work.b[:], (1.0, 1.0), False


@inline
def _go_to(latest: _Latest, plan: Floats, slopes: Floats) -> None:
    for k in range(0, plan.size, WIDTH):
        store(plan, k, 0.0)
        store(slopes, k, load(latest.slopes, k))
    add_vertex(latest.vertex, 1.0, plan)


@helper
def _descend(
    team: Team,
    spaces: Spaces,
    limits: Limits,
    work: Work,
    latest: _Latest,
    hull: Hull,
    plan: Floats,
    slopes: Floats,
    is_sorted: bool,
) -> tuple[int, float, int]:
    """Return the status, the relative gap and the steps. The first vertex may be there, sorted."""
    set_linear(spaces, latest.slopes)
    # For the plan P and the vertex S, with slopes C(P) and C(S): `here` is ⟨C(P), P⟩, `there` is
    # ⟨C(S), S⟩, `ahead` is ⟨C(P), S⟩ and `behind` is ⟨C(S), P⟩.
    here, linear = inner(plan, slopes), inner(plan, spaces.between)
    at_start, vertex, resumes, atoms, steps = here + linear, latest.vertex, False, 0, 0
    while True:
        if not is_sorted:
            problem = linear_problem(team, work, slopes)
            outcome = call(
                solve_exact_pair, ((False, np.inf, resumes, 0.0), problem, latest.nodes)
            )[0]
            if outcome != status.SOLVED:
                return outcome, 0.0, steps
            read_vertex(work, latest.nodes, vertex)
        apply_change(team, spaces, work, latest.slopes)
        ahead, there = price(vertex, slopes), price(vertex, latest.slopes)
        its_linear = price(vertex, spaces.between)
        behind = ahead + linear - its_linear
        gap, curvature = here - ahead, (here + there - ahead - behind) / 2
        scale, is_short = work.spread + max(abs(linear), abs(its_linear)), 0 < gap < 2 * curvature
        is_done = gap <= limits.tol * scale if is_short else gap - curvature <= NOISE * scale
        if is_done and steps == 0 and not limits.has_start:
            is_short = is_done = False  # Symmetry may hold a⊗b in place, so see what lies beyond.
        if is_done or steps == limits.max_iter:
            break
        if is_short:
            if atoms == 0 or free_place(hull, atoms) == ATOMS:
                atoms = begin(hull, plan, here, linear)
            atoms = add_atom(hull, atoms, vertex, latest.slopes, its_linear)
            shift_shares(hull, atoms, gap)
            mix(hull, atoms, plan)
            start(team, spaces, work, True, plan, slopes)
            here, linear = inner(plan, slopes), inner(plan, spaces.between)
        else:
            _go_to(latest, plan, slopes)
            here, linear, atoms = there, its_linear, 0
        resumes, is_sorted = gap < _SMALL_STEP * scale and not is_sorted, False
        steps += 1
        report(team, int(limits.reports))
    # Up to a constant, ``here + linear`` is twice the objective.
    if here + linear > at_start + NOISE * scale and not limits.has_start:
        start(team, spaces, work, False, plan, slopes)  # Nothing better lay beyond.
        return status.SOLVED, 0.0, steps
    outcome = status.SOLVED if is_done else status.NOT_CONVERGED
    return outcome, gap / scale if gap > 0 else 0.0, steps


@kernel
def descend(team: Team, spaces: Spaces, limits: Limits, plan: Floats, slopes: Floats) -> Ending:
    """Fill the padded plan and its slopes."""
    work = new_work(spaces, plan.shape[1])
    count = work.a.bins.size + work.b.bins.size
    latest = _Latest(np.empty(count, TREE_NODE), new_vertex(count), zeros(*plan.shape))
    hull = new_hull(plan, count)
    start(team, spaces, work, limits.has_start, plan, slopes)
    is_symmetric = len(work.right) == spaces.b.weights.size
    sorts = is_symmetric and not limits.has_start and not spaces.between.size
    if sorts:  # The slopes have rank 1, on which the simplex is at its slowest.
        sort_vertex(team, work, work.sums[0], work.sums[2], latest.vertex)
    outcome, gap, steps = _descend(team, spaces, limits, work, latest, hull, plan, slopes, sorts)
    value, error = measure(spaces, work, plan, slopes)
    return Ending(outcome, value, gap, error, steps)
