"""Conditional gradient (Frank and Wolfe 1956): each step aims at the plan with the least slope.

That plan is a *vertex*, which the simplex finds by resuming from the last one. Along the way to it
the objective is a parabola, so the best step is known (Vayer, Chapel, Flamary, Tavenard and Courty
2019, "Optimal transport for structured data with application on graphs"). The *gap* is how steeply
the objective falls at first. It is 0 at a stationary point. If the best step stops short of the
vertex, `hull` takes it.

Tolerances are first shares of the objective's spread. If the value that is reached is far below
that, the descent goes on with termwise slopes, and with tolerances that are shares of the value.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import methods, status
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
    SlopeWork,
    SpacePair,
    apply_change,
    copy_table,
    inner,
    is_partial,
    is_symmetric,
    made_termwise,
    new_work,
    scale_of,
    set_linear,
    start,
    zeros,
)
from fastot._kernels.gromov.value import DescentEnd, Ending, measure
from fastot._kernels.gromov.vertex import (
    VertexPlan,
    add_vertex,
    new_vertex,
    price,
    read_vertex,
    sort_vertex,
)
from fastot._kernels.metrics.pairs import Fields, solve_exact_pair
from fastot._kernels.model.ground import MATRIX
from fastot._kernels.model.solvers import TREE_NODE, Account, Exact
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
    is_termwise: bool  # whether to end with termwise slopes, however large the value is


class _Latest(NamedTuple):
    """The latest optimum of the simplex, the slopes there, and the hull of those before it."""

    nodes: Records
    vertex: VertexPlan
    slopes: Floats
    hull: Hull


@inline
def linear_problem(team: Team, spaces: SpacePair, work: SlopeWork, slopes: Floats) -> Fields:
    """The fields of a single solve on the slopes. For `helper` callers only."""
    none = read_only(work.a.mass[:0])
    ground = MATRIX, read_only(slopes), read_only(slopes), 1.0, 1.0, none, none, none
    return team[:], ground, work.a[:], work.b[:], spaces.totals, False


@inline
def level(spaces: SpacePair, plan: Floats, slopes: Floats) -> float:
    """The objective, up to a constant."""
    return (inner(plan, slopes) + inner(plan, spaces.between)) / 2


@inline
def has_second_start(limits: Limits, work: SlopeWork, first: DescentEnd) -> bool:
    return limits.start == BOTH and first.status <= status.STALLED and work.spread > 0


@inline
def _from_the_plan(limits: Limits, spent: int) -> Limits:
    """For a descent from the plan as it stands, after so many steps."""
    return Limits(limits.tol, limits.max_iter - spent, GIVEN, limits.reports, limits.is_termwise)


@inline
def _go_to(latest: _Latest, plan: Floats, slopes: Floats) -> None:
    for k in range(0, plan.size, WIDTH):
        store(plan, k, 0.0)
        store(slopes, k, load(latest.slopes, k))
    add_vertex(latest.vertex, 1.0, plan)


@helper
def _aim(
    team: Team, spaces: SpacePair, work: SlopeWork, latest: _Latest, costs: Floats, resumes: bool
) -> int:
    """Make the optimum under the costs the latest vertex, and return the status."""
    mass, is_warm = (1.0, False) if is_partial(spaces) else (np.inf, resumes)
    solver = Exact(False, mass, is_warm, 0.0, methods.ANY)
    problem = linear_problem(team, spaces, work, costs)
    outcome = Account(*call(solve_exact_pair, (solver[:], problem, latest.nodes))).status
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
    spaces: SpacePair,
    limits: Limits,
    work: SlopeWork,
    latest: _Latest,
    plan: Floats,
    slopes: Floats,
    is_sorted: bool,
    rival: float,
) -> DescentEnd:
    """Step until the plan is stationary. The first vertex may be there already, sorted.

    The `rival` is the `level` of another descent, or inf.
    """
    # For the plan P and the vertex S, with slopes C(P) and C(S): `here` is ⟨C(P), P⟩, `there` is
    # ⟨C(S), S⟩, `ahead` is ⟨C(P), S⟩ and `behind` is ⟨C(S), P⟩.
    here, linear = inner(plan, slopes), inner(plan, spaces.between)
    vertex, hull = latest.vertex, latest.hull
    at_start, resumes, atoms, steps = here + linear, False, 0, 0
    while True:
        outcome = status.SOLVED if is_sorted else _aim(team, spaces, work, latest, slopes, resumes)
        if outcome != status.SOLVED:
            return DescentEnd(outcome, 0.0, steps, np.inf, 0.0)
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
        resumes, is_sorted = gap < _SMALL_STEP * scale and not is_sorted, False
        steps += 1
        report(team, int(limits.reports))
    if here + linear > at_start + NOISE * scale and limits.start != GIVEN:
        start(team, spaces, work, False, plan, slopes)  # Nothing better lay beyond.
        is_done, gap = True, 0.0
    outcome = status.SOLVED if is_done else status.NOT_CONVERGED
    return DescentEnd(
        outcome, gap / scale if gap > 0 else 0.0, steps, level(spaces, plan, slopes), 0.0
    )


@allocating
def _try_anchors(
    team: Team, spaces: SpacePair, limits: Limits, work: SlopeWork, latest: _Latest,
    best: DescentEnd, plan: Floats, slopes: Floats,
) -> DescentEnd:  # fmt: skip
    """Descend from the anchors as well, and keep the lowest plan."""
    each = 1 if work.a.bins.size * work.b.bins.size <= _TINY else TRIES
    given = _from_the_plan(limits, 0)
    for first in range(0, TRIES if has_second_start(limits, work, best) else 0, each):
        other, its_slopes = zeros(*plan.shape), zeros(*plan.shape)
        anchor_costs(team, spaces, work, first, first + each, its_slopes)
        if stopped(team) or _aim(team, spaces, work, latest, its_slopes, False) != status.SOLVED:
            continue
        _go_to(latest, other, its_slopes)
        rival = best.level - NOISE * scale_of(work, best.level)
        found = _descend(team, spaces, given, work, latest, other, its_slopes, False, rival)
        if found.status <= status.STALLED and found.level < rival:
            best = found
            copy_table(other, plan)
            copy_table(its_slopes, slopes)
    return best


@kernel
def descend(team: Team, spaces: SpacePair, limits: Limits, plan: Floats, slopes: Floats) -> Ending:
    """Fill the padded plan and its gradient."""
    work = new_work(spaces, plan.shape[1])
    count = work.a.bins.size + work.b.bins.size
    nodes, hull = np.empty(count, TREE_NODE), new_hull(plan, count)
    latest = _Latest(nodes, new_vertex(count), zeros(*plan.shape), hull)
    if limits.start == BOTH and find_copy(team, spaces, work, plan):
        limits = _from_the_plan(limits, 0)
    start(team, spaces, work, limits.start == GIVEN, plan, slopes)
    set_linear(spaces, latest.slopes)
    is_plain = is_symmetric(work) and not spaces.between.size and not is_partial(spaces)
    sorts = is_plain and limits.start != GIVEN
    if sorts:  # The slopes have rank 1, on which the simplex is at its slowest.
        sort_vertex(team, work, work.row_terms, work.column_terms, latest.vertex)
        apply_change(team, spaces, work, latest.slopes)
    best = _descend(team, spaces, limits, work, latest, plan, slopes, sorts, np.inf)
    best = _try_anchors(team, spaces, limits, work, latest, best, plan, slopes)
    found = measure(spaces, work, plan, slopes)
    is_drowned = work.spread * spaces.totals[0] * spaces.totals[1] > DROWNED * found.size
    is_loose = max(best.gap, NOISE) * work.spread > SLACK * limits.tol * found.size
    if best.status <= status.STALLED and (is_drowned or is_loose or limits.is_termwise):
        work, rest = made_termwise(spaces, work), _from_the_plan(limits, best.steps)
        start(team, spaces, work, True, plan, slopes)
        more = _descend(team, spaces, rest, work, latest, plan, slopes, False, np.inf)
        best = DescentEnd(more.status, more.gap, best.steps + more.steps, more.level, 0.0)
        if is_drowned and best.level != 0:
            best = _try_anchors(team, spaces, limits, work, latest, best, plan, slopes)
        found = measure(spaces, work, plan, slopes)
    return Ending(
        best.status, found.value, 0.0, best.gap, found.error, best.steps, work.is_termwise
    )
