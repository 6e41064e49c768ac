"""Conditional gradient (Frank and Wolfe 1956): each step aims at the plan with the least slope.

That plan is a *vertex*, which the simplex finds by resuming from the last one. Along the way to it
the objective is a parabola, so the best step is known (Vayer, Chapel, Flamary, Tavenard and Courty
2019, "Optimal transport for structured data with application on graphs"). The *gap* is how steeply
the objective falls at first. It is 0 at a stationary point. If the best step stops short of the
vertex, `hull` takes it.

Tolerances are first shares of the objective's spread. If the value that is reached is far below
that, the descent goes on with termwise slopes, and with tolerances that are shares of the value.
"""

from typing import Any, NamedTuple

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Records
from fastot._kernels.gromov.anchors import TRIES, anchor_costs
from fastot._kernels.gromov.copies import find_copy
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
    copy_table,
    inner,
    is_partial,
    made_termwise,
    new_work,
    scale_of,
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
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.symbols import call, read_only
from fastot._runtime.team import Team, report, stopped

NOISE = 1e-13  # of the objective's spread. Each step gains more, so ties cannot keep it circling.
_SMALL_STEP = 5e-3  # of that spread. After a larger gap, the simplex is quicker from a new start.
SLACK = 10  # At convergence, the gap is at most so many `tol` of the value.
DROWNED = 1e5  # A value that is so many times below the spread loses too many digits in products.
_TINY = 100  # entries. So few are worth a descent from each try of the anchors.
PATIENCE = 10  # steps, after which a second descent is given up unless it is below the first
_HOPE = 4  # It is given up sooner if so many steps like the next would not get it there.
PRODUCT, GIVEN, BOTH = range(3)  # starts: a⊗b, the plan, or a⊗b and one from the structure


class Limits(NamedTuple):
    tol: float
    max_iter: int
    start: int
    reports: bool  # whether each step advances the progress bar


class _Reached(NamedTuple):
    status: int
    gap: float
    steps: int
    level: float


class _Latest(NamedTuple):
    """The latest optimum of the simplex, and the slopes there."""

    nodes: Records
    vertex: Vertex
    slopes: Floats


@inline
def linear_problem(team: Team, spaces: Spaces, work: Work, slopes: Floats) -> tuple[Any, ...]:
    """The fields of a single solve on the slopes. For `helper` callers only."""
    ground = MATRIX, read_only(slopes), read_only(slopes), 1.0, 1.0, read_only(work.a.mass[:0])
    return team[:], ground, work.a[:], work.b[:], spaces.totals, False


@inline
def level(spaces: Spaces, plan: Floats, slopes: Floats) -> float:
    """The objective, up to a constant."""
    return (inner(plan, slopes) + inner(plan, spaces.between)) / 2


@inline
def _go_to(latest: _Latest, plan: Floats, slopes: Floats) -> None:
    for k in range(0, plan.size, WIDTH):
        store(plan, k, 0.0)
        store(slopes, k, load(latest.slopes, k))
    add_vertex(latest.vertex, 1.0, plan)


@helper
def _aim(
    team: Team, spaces: Spaces, work: Work, latest: _Latest, costs: Floats, resumes: bool
) -> int:
    """Make the optimum under the costs the latest vertex, and return the status."""
    solver = False, 1.0 if is_partial(spaces) else np.inf, resumes and not is_partial(spaces), 0.0
    problem = linear_problem(team, spaces, work, costs)
    outcome = call(solve_exact_pair, (solver, problem, latest.nodes))[0]
    if outcome == status.SOLVED:
        if work.is_termwise:  # Taking out the last vertex would cancel.
            for k in range(latest.nodes.size):
                latest.vertex.flows[k] = 0.0
            set_linear(spaces, latest.slopes)
        read_vertex(work, latest.nodes, latest.vertex)
        apply_change(team, spaces, work, latest.slopes)
    return outcome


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
    rival: float,
) -> tuple[int, float, int]:
    """Return the status, the relative gap and the steps. The first vertex may be there, sorted.

    The `rival` is the `level` of another descent, or inf.
    """
    # For the plan P and the vertex S, with slopes C(P) and C(S): `here` is ⟨C(P), P⟩, `there` is
    # ⟨C(S), S⟩, `ahead` is ⟨C(P), S⟩ and `behind` is ⟨C(S), P⟩.
    here, linear = inner(plan, slopes), inner(plan, spaces.between)
    at_start, vertex, resumes, atoms, steps = here + linear, latest.vertex, False, 0, 0
    while True:
        outcome = status.SOLVED if is_sorted else _aim(team, spaces, work, latest, slopes, resumes)
        if outcome != status.SOLVED:
            return outcome, 0.0, steps
        ahead, there = price(vertex, slopes), price(vertex, latest.slopes)
        its_linear = price(vertex, spaces.between)
        behind = ahead + linear - its_linear
        gap, curvature = here - ahead, (here + there - ahead - behind) / 2
        scale = scale_of(work, (here - linear) / 2) + max(abs(linear), abs(its_linear))
        is_short = 0 < gap < 2 * curvature
        is_done = gap <= limits.tol * scale if is_short else gap - curvature <= NOISE * scale
        if is_done and steps == 0 and limits.start != GIVEN:
            is_short = is_done = False  # Symmetry may hold a⊗b in place, so see what lies beyond.
        above = (here + linear) / 2 - rival
        is_lost = above > 0 and (steps >= PATIENCE or _HOPE * (gap - min(curvature, 0)) < above)
        if is_done or is_lost or steps == limits.max_iter:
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
        resumes, is_sorted = (
            gap < _SMALL_STEP * scale and not is_sorted,
            False,
        )
        steps += 1
        report(team, int(limits.reports))
    if here + linear > at_start + NOISE * scale and limits.start != GIVEN:
        start(team, spaces, work, False, plan, slopes)  # Nothing better lay beyond.
        return status.SOLVED, 0.0, steps
    outcome = status.SOLVED if is_done else status.NOT_CONVERGED
    return outcome, gap / scale if gap > 0 else 0.0, steps


@allocating
def _keep_lower(
    team: Team,
    spaces: Spaces,
    limits: Limits,
    state: tuple[Work, _Latest, Hull],
    tries: tuple[int, int],
    best: _Reached,
    plan: Floats,
    slopes: Floats,
) -> _Reached:
    """Descend from the anchors as well."""
    (work, latest, hull), rival = state, best.level - NOISE * scale_of(state[0], best.level)
    other, its_slopes = zeros(*plan.shape), zeros(*plan.shape)
    anchor_costs(team, spaces, work, tries, its_slopes)
    if stopped(team) or _aim(team, spaces, work, latest, its_slopes, False) != status.SOLVED:
        return best
    _go_to(latest, other, its_slopes)
    given = Limits(limits.tol, limits.max_iter, GIVEN, limits.reports)
    outcome, gap, steps = _descend(
        team, spaces, given, work, latest, hull, other, its_slopes, False, rival
    )
    reached = level(spaces, other, its_slopes)
    if outcome > status.STALLED or reached >= rival:
        return best
    copy_table(other, plan)
    copy_table(its_slopes, slopes)
    return _Reached(outcome, gap, steps, reached)


@allocating
def _try_anchors(
    team: Team, spaces: Spaces, limits: Limits, state: tuple[Work, _Latest, Hull], best: _Reached,
    plan: Floats, slopes: Floats,
) -> _Reached:  # fmt: skip
    work = state[0]
    if limits.start == BOTH and best.status <= status.STALLED and work.spread > 0:
        each = 1 if work.a.bins.size * work.b.bins.size <= _TINY else TRIES
        for first in range(0, TRIES, each):
            tries = first, first + each
            best = _keep_lower(team, spaces, limits, state, tries, best, plan, slopes)
    return best


@kernel
def descend(team: Team, spaces: Spaces, limits: Limits, plan: Floats, slopes: Floats) -> Ending:
    """Fill the padded plan and its gradient."""
    work = new_work(spaces, plan.shape[1])
    count = work.a.bins.size + work.b.bins.size
    latest = _Latest(np.empty(count, TREE_NODE), new_vertex(count), zeros(*plan.shape))
    hull = new_hull(plan, count)
    if limits.start == BOTH and find_copy(team, spaces, work, plan):
        limits = Limits(limits.tol, limits.max_iter, GIVEN, limits.reports)
    start(team, spaces, work, limits.start == GIVEN, plan, slopes)
    set_linear(spaces, latest.slopes)
    is_plain = len(work.right) == 1 and not spaces.between.size and not is_partial(spaces)
    sorts = is_plain and limits.start != GIVEN
    if sorts:  # The slopes have rank 1, on which the simplex is at its slowest.
        sort_vertex(team, work, work.sums[0], work.sums[2], latest.vertex)
        apply_change(team, spaces, work, latest.slopes)
    outcome, gap, steps = _descend(
        team, spaces, limits, work, latest, hull, plan, slopes, sorts, np.inf
    )
    best = _Reached(outcome, gap, steps, level(spaces, plan, slopes))
    best = _try_anchors(team, spaces, limits, (work, latest, hull), best, plan, slopes)
    found = measure(spaces, work, plan, slopes)
    is_drowned = work.spread * spaces.totals[0] * spaces.totals[1] > DROWNED * found.size
    is_loose = max(best.gap, NOISE) * work.spread > SLACK * limits.tol * found.size
    if best.status <= status.STALLED and (is_drowned or is_loose):
        work = made_termwise(spaces, work)
        start(team, spaces, work, True, plan, slopes)
        rest = Limits(limits.tol, limits.max_iter - best.steps, GIVEN, limits.reports)
        outcome, gap, steps = _descend(
            team, spaces, rest, work, latest, hull, plan, slopes, False, np.inf
        )
        best = _Reached(outcome, gap, best.steps + steps, level(spaces, plan, slopes))
        if is_drowned and best.level != 0:
            best = _try_anchors(team, spaces, limits, (work, latest, hull), best, plan, slopes)
        found = measure(spaces, work, plan, slopes)
    return Ending(best.status, found.value, best.gap, found.error, best.steps)
