"""Entropic steps: each aims at Sinkhorn's plan on the slopes of this one.

A plan that this leaves in place is a stationary point of the objective plus reg·KL(P | a⊗b).

Once steps are short, each runs on along the last *way*, as in Nesterov's method, until that stops
helping (O'Donoghue and Candès 2015, "Adaptive restart for accelerated gradient schemes"). The
slopes are linear in the plan, so that costs no product. The last step is a plain one. Most
products are `singles`, but the slopes at the end are in float64, up to a short change.

Where even those would round by a share `tol` of reg, the slopes are termwise. A plan that has yet
to match the largest costs has large slopes all the same, so its step takes a wider reg.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import methods, simd, status
from fastot._kernels.base.elementary import exp_above
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Records
from fastot._kernels.base.vectors import fill, total
from fastot._kernels.gromov.anchors import TRIES, anchor_costs
from fastot._kernels.gromov.copies import find_copy
from fastot._kernels.gromov.exact import (
    GIVEN,
    NOISE,
    PATIENCE,
    Limits,
    has_second_start,
    level,
    linear_problem,
)
from fastot._kernels.gromov.singles import SingleCosts, apply_roughly, can_steer, new_singles
from fastot._kernels.gromov.slopes import (
    SlopeWork,
    SpacePair,
    copy_table,
    inner,
    made_termwise,
    new_work,
    scale_of,
    set_linear,
    start,
    zeros,
)
from fastot._kernels.gromov.value import DescentEnd, Ending, measure
from fastot._kernels.metrics.pairs import solve_entropic_pair
from fastot._kernels.model.solvers import GIBBS_NODE, MAX_ITER, Account, Entropic
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.symbols import call
from fastot._runtime.team import Team, report, share, spread, stopped

_DEPTH = 60.0  # An entry that is so many reg below its row's largest counts as 0.
_SHORT = 0.05  # Longer steps stay plain, and so choose the same stationary point as plain ones.
_ROUGHEST = 1e-4  # error of the marginals
_DRIFT = 1e-4  # Slopes are computed afresh once a step is this share of the rough ones before it.
_GAIN = 1e-4  # of the objective's spread. A second descent goes on only if it may gain this.
_FINEST = 1e-10  # reg, as a share of the slopes, that a step can follow
_CANCELLED = 100  # A value so many times below the spread is summed termwise.


class _GibbsState(NamedTuple):
    """What one descent leaves to the next."""

    reg: float
    nodes: Records
    way: Floats
    tiles: Floats
    singles: SingleCosts
    is_rough: bool  # whether they steer
    lengths: Floats  # for each non-empty row: the L1 length of its change,
    alongs: Floats  # its part of ⟨change, way⟩,
    formers: Floats  # and that of ⟨way, way⟩


def inner_tol(tol: float, length: float) -> float:
    """For Sinkhorn's solve after a step of this length."""
    return max(tol / 10, min(length / 100, _ROUGHEST))


def momentum(run: int, length: float) -> float:
    """The share of the way to run on, after so many steps in one direction."""
    return run / (run + 3) if length < _SHORT else 0.0


def is_hopeless(steps: int, above: float, fall: float, spread: float) -> bool:
    """Whether to give up a descent that is so far `above` its rival, after such a `fall`."""
    return above > 0 and (steps >= PATIENCE or PATIENCE * abs(fall) < above + _GAIN * spread)


_inner_tol, _momentum, _is_hopeless = inline(inner_tol), inline(momentum), inline(is_hopeless)


@inline
def _gibbs_row(h: Floats, slopes: Floats, reg: float, out: Floats) -> float:
    """Write exp((h - slopes) / reg), over its largest entry. Return the sum."""
    tops, sums = load(h, 0) - load(slopes, 0), simd.like(0.0, load(h, 0))
    for j in range(0, out.size, WIDTH):
        tops = simd.maximum(tops, load(h, j) - load(slopes, j))
    top = simd.greatest(tops)
    for j in range(0, out.size, WIDTH):
        power = simd.maximum((load(h, j) - load(slopes, j) - top) * (1 / reg), -2 * _DEPTH)
        entries = exp_above(power, -_DEPTH)
        store(out, j, entries)
        sums = sums + entries
    return simd.total(sums)


@helper
def _aim_worker(
    team: Team, thread: int, work: SlopeWork, steps: _GibbsState, reg: float, plan: Floats,
    slopes: Floats,
) -> None:  # fmt: skip
    for row in share(team, thread, work.a.bins.size):
        i = work.a.bins[row]
        change, way, own = work.change[i], steps.way[i], plan[i]
        scale = steps.nodes[row].weight / _gibbs_row(work.column_terms, slopes[i], reg, change)
        length = along = former = simd.like(0.0, load(own, 0))
        for j in range(0, change.size, WIDTH):
            step, last = load(change, j) * scale - load(own, j), load(way, j)
            store(change, j, step)
            length = length + simd.absolute(step)
            along, former = simd.fma(step, last, along), simd.fma(last, last, former)
        steps.lengths[row], steps.alongs[row] = simd.total(length), simd.total(along)
        steps.formers[row] = simd.total(former)


@helper
def _aim(
    team: Team, spaces: SpacePair, work: SlopeWork, steps: _GibbsState, solver: Entropic,
    plan: Floats, slopes: Floats,
) -> Account:  # fmt: skip
    """Make the change that leads to Sinkhorn's plan, unless that solve fails or is stopped."""
    problem, nodes = linear_problem(team, spaces, work, slopes), steps.nodes
    found = Account(*call(solve_entropic_pair, (solver, problem, nodes, steps.tiles)))
    if found.status <= status.STALLED and not stopped(team):
        fill(work.column_terms, -np.inf)
        for k in range(work.a.bins.size, nodes.size):
            work.column_terms[nodes[k].bin] = nodes[k].weight
        spread(team, _aim_worker, (work, steps, solver.reg, plan, slopes))
    return found


@helper
def _move(
    work: SlopeWork, way: Floats, taken: float, ran: float, runs: float, plan: Floats
) -> None:
    """Take a share of the change, and then one of the new way. The plan ran one of the old."""
    for i in work.a.bins:
        for j in range(plan.shape[1]):
            way[i, j] = ran * way[i, j] + taken * work.change[i, j]
            work.change[i, j] = taken * work.change[i, j] + runs * way[i, j]
            plan[i, j] += work.change[i, j]


@helper
def _iterate(
    team: Team, spaces: SpacePair, limits: Limits, work: SlopeWork, steps: _GibbsState,
    plan: Floats, slopes: Floats, rival: float,
) -> DescentEnd:  # fmt: skip
    """Step until the plan stays in place. The `rival` is the level of another descent, or inf."""
    taken, ran, run, length, at_restart, here = 1.0, 0.0, 0, 2.0, np.inf, np.inf
    drift = 1.0 if rival < np.inf else 0.0  # the length of the rough changes in the slopes
    for i in range(len(plan)):
        fill(steps.way[i], 0.0)
    size, reg = np.inf, steps.reg
    for count in range(1, limits.max_iter + 1):
        earlier, size = size, inner(plan, slopes) if work.is_termwise else 0.0
        aim, is_warm = _inner_tol(limits.tol, length), count > 1 and reg == steps.reg
        reg = max(steps.reg, _FINEST * size) if size < earlier / 2 else steps.reg
        solver = Entropic(reg, np.inf, np.inf, aim, MAX_ITER, is_warm, True, methods.ANY, 0)
        found = _aim(team, spaces, work, steps, solver, plan, slopes)
        if found.status > status.STALLED or stopped(team):
            return DescentEnd(max(found.status, status.STALLED + 1), 0.0, count, np.inf, 0.0)
        error, entropy = found.error, found.objective - found.cost
        length, along = total(steps.lengths), total(steps.alongs)
        # Where the objective is convex, steps can overshoot for ever. A plain one then undoes the
        # last, and a run ends no nearer than the one before.
        if ran and along <= 0:
            taken, at_restart = taken / (1 + (length > 0.9 * at_restart)), length
        elif taken * along < -total(steps.formers) / 2:
            taken /= 2
        is_solved = reg == steps.reg and max(length, error) <= limits.tol
        is_stalled = reg == steps.reg and error > aim and length <= max(limits.tol, 2 * error)
        is_last = is_solved or is_stalled or count == limits.max_iter
        run = run + 1 if along > 0 and length < _SHORT and rival == np.inf else 0
        runs = 0.0 if is_last else _momentum(run, length)
        _move(work, steps.way, 1.0 if is_last else taken, ran, runs, plan)
        drift += length
        if not steps.is_rough or length < _DRIFT * drift or (is_last and drift > 10 * _DRIFT):
            start(team, spaces, work, True, plan, slopes)
            drift = 0.0
        else:
            apply_roughly(team, work, steps.singles, slopes)
        report(team, int(limits.reports))
        ran, before = runs, here
        if is_last or rival < np.inf:
            here = level(spaces, plan, slopes) + entropy
        if is_last or _is_hopeless(count, here - rival, before - here, scale_of(work, here)):
            break
        rival = np.inf if here < rival else rival
    outcome = status.STALLED if is_stalled else status.NOT_CONVERGED
    return DescentEnd(
        status.SOLVED if is_solved else outcome, max(length, error), count, here, entropy
    )


@helper
def _divergence(spaces: SpacePair, plan: Floats) -> float:
    """KL(P | a⊗b) by its terms. Sinkhorn's own figure suffers from large potentials."""
    a, b, whole = spaces.a.weights, spaces.b.weights, 0.0
    for i in range(a.size):
        for j in range(b.size):
            if plan[i, j] > 0:
                whole += plan[i, j] * np.log(plan[i, j] / a[i] / b[j])
    return whole


@kernel
def iterate(
    team: Team,
    spaces: SpacePair,
    limits: Limits,
    reg: float,
    tiles: Floats,
    plan: Floats,
    slopes: Floats,
) -> Ending:
    """Fill the padded plan and its gradient. `tiles` is as in a `Job`."""
    work = new_work(spaces, plan.shape[1])
    nodes = np.empty(work.a.bins.size + work.b.bins.size, GIBBS_NODE)
    is_rough, rows = can_steer(spaces, work, reg) and not limits.is_termwise, work.row_terms.size
    steps = _GibbsState(
        reg, nodes, zeros(*plan.shape), tiles, new_singles(spaces, work), is_rough, np.zeros(rows),
        np.zeros(rows), np.zeros(rows),
    )  # fmt: skip
    unlike = (work.means[0] - work.means[1]) ** 2 + (work.deviations[0] - work.deviations[1]) ** 2
    is_blurred = not is_rough and NOISE * work.spread > limits.tol * reg
    may_cancel = spaces.weight * unlike < work.spread  # No value is below the left side.
    is_termwise = limits.is_termwise or (is_blurred and may_cancel)
    if is_termwise:
        work = made_termwise(spaces, work)
    start(team, spaces, work, limits.start == GIVEN, plan, slopes)
    found = _iterate(team, spaces, limits, work, steps, plan, slopes, np.inf)
    if has_second_start(limits, work, found):
        other, its_slopes = zeros(*plan.shape), zeros(*plan.shape)
        if not find_copy(team, spaces, work, other):
            anchor_costs(team, spaces, work, 0, TRIES, its_slopes)
            solver = Entropic(reg, np.inf, np.inf, _ROUGHEST, MAX_ITER, False, True, methods.ANY, 0)
            _aim(team, spaces, work, steps, solver, other, its_slopes)
            copy_table(work.change, other)  # From an empty plan, the change is Sinkhorn's plan.
        if is_rough:
            set_linear(spaces, its_slopes)
            copy_table(other, work.change)
            apply_roughly(team, work, steps.singles, its_slopes)
        else:
            start(team, spaces, work, True, other, its_slopes)
        rival = found.level - limits.tol * scale_of(work, found.level)
        second = _iterate(team, spaces, limits, work, steps, other, its_slopes, rival)
        if second.level < rival:
            found = second
            copy_table(other, plan)
            copy_table(its_slopes, slopes)
    measured = measure(spaces, work, plan, slopes)
    if not is_termwise and work.spread > _CANCELLED * measured.size:
        work = made_termwise(spaces, work)
        start(team, spaces, work, True, plan, slopes)
        measured = measure(spaces, work, plan, slopes)
    gap = max(found.gap, measured.error)
    outcome = status.STALLED if found.status == status.SOLVED and gap > limits.tol else found.status
    entropy = found.entropy if is_rough else reg * _divergence(spaces, plan)
    return Ending(outcome, measured.value, entropy, gap, measured.error, found.steps, is_termwise)
