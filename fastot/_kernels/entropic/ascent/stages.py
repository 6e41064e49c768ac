"""The two phases of a solve. Each lowers reg in stages, and starts a stage from the one before.

`approach` is quick and usually arrives: a first-order method, with loose stages and in float32.
`finish` takes over where it does not: Newton's method in float64, with every stage solved in full.
On lowering reg, absorbing the scalings and truncating the kernel, see Schmitzer 2019, "Stabilized
sparse scaling algorithms for entropy regularized transport problems".
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import vectors
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.ascent import lbfgs, mirrored, nesterov, newton
from fastot._kernels.entropic.ascent.dual import (
    Dual,
    certify,
    choose_kernel,
    evaluate,
    hardness,
    place,
    read_columns,
    read_potential,
    read_rows,
    rebase,
    return_to_best,
)
from fastot._kernels.entropic.ascent.newton import NewtonSpace
from fastot._kernels.entropic.gibbs.gibbs import FULL_LEEWAY, SINGLE_DEPTH, Gibbs
from fastot._kernels.entropic.gibbs.kinds import Kernel, has_entries, is_streamed
from fastot._kernels.entropic.gibbs.separable import Separable
from fastot._kernels.entropic.gibbs.softmin import FAR
from fastot._kernels.entropic.gibbs.sparse import Sparse
from fastot._runtime.compile import generic, helper, inline
from fastot._runtime.team import Team, stopped

SPARE_SWEEPS = 2  # A solve that runs out of sweeps may leave so many, too few for a step.
SINGLE_TOL, SINGLE_NOISE = 5e-7, 5e-8  # the least tol that float32 can steer to, and its margin
# A reg above the costs' spread over this needs no stage before it. Below, the potentials would
# travel so far that building the kernel again and again took most of the time.
_EASY_RATIO = 7.0
_LOOSE_TOL = 1e-2
_LOOSE_FACTOR, _FULL_FACTOR = 4.0, 8.0  # from one stage's reg to the next, in the two phases
# After a stage that moves a potential by so many reg, the next would outrun its kernel many times.
_FAR_TRAVEL, _GENTLE_FACTOR = 6.0, 2.0
_WIDENING = 16.0
_STARVED = 1e-6  # Steps of a few reg would take long to feed such a column.
_KEPT_STARTS = 32
ARRAYS = lbfgs.ARRAYS + 2 + _KEPT_STARTS  # for `new_path`
_NEWTON_LEEWAY = 8.0

# The first-order method. Nesterov's needs a kernel that is not truncated.
_maximise = generic({Gibbs: lbfgs.maximise, Sparse: lbfgs.maximise, Separable: nesterov.maximise})


class Goal(NamedTuple):
    tol: float
    first_tol: float  # for the first try, which is in float32 if this allows
    max_iter: int
    is_mirrored: bool  # whether it seems to lead from an item to itself
    method: int  # the one that is forced, or ANY


class Outcome(NamedTuple):
    """How a phase ended. The error is inf unless it was certified, at the current point."""

    error: float
    cost: float
    sweeps: int  # since the solve began


class Path(NamedTuple):
    """Arrays with an entry for each column, and one with an entry for each row."""

    g: Floats  # where the next stage starts
    solved: Floats  # the solution of the latest stage that was solved
    slope: Floats  # how that changes with reg
    starts: Floats  # a ring of those of the stages above the final reg, end to end
    work: Floats  # for the first-order method
    f: Floats  # scratch


@inline
def new_path(f: Floats, g: Floats, columns: Floats) -> Path:
    """Lay a path out in ARRAYS `columns`. For `helper` callers only."""
    m, work, own = g.size, columns[: lbfgs.ARRAYS * g.size], columns[lbfgs.ARRAYS * g.size :]
    return Path(g, own[:m], own[m : 2 * m], own[2 * m :], work, f)


@inline
def negligible_mass(tol: float, columns: int) -> float:
    """What truncation drops from all rows, and all such columns hold, is a sliver of `tol`."""
    return 0.05 * min(tol, 1e-3) / columns


@inline
def _needed_depth(negligible: float) -> float:
    return 1 - math.log(max(negligible, 1e-30))


@inline
def _choose_safe_kernel(dual: Dual, negligible: float) -> None:
    """A kernel whose dropped entries stay negligible wherever y strays."""
    choose_kernel(dual, _needed_depth(negligible) + 2 * _NEWTON_LEEWAY, _NEWTON_LEEWAY, False)


@inline
def first_reg(reg: float, spread: float) -> float:
    # Wider stages would leave offsets in the potentials that float64 cannot resolve at `reg`.
    spread = min(spread, 1e7 * reg)
    while reg * _EASY_RATIO < spread:
        reg *= _LOOSE_FACTOR
    return reg


@inline
def _is_neglected(dual: Dual, j: int, negligible: float, largest_gap: float) -> bool:
    """Whether the ascent leaves this column alone, or has starved it beyond its own reach."""
    wanted, got = dual.wanted[j], dual.x.sums[j]
    is_underserved = wanted < negligible or got < _STARVED * wanted
    return dual.b[j] > 0 and is_underserved and abs(wanted - got) <= largest_gap


@helper
def _serve_columns(team: Team, dual: Dual, path: Path, negligible: float, gap: float) -> None:
    """Give Sinkhorn's update, in the log domain, to neglected columns within `gap` of their due."""
    m, reg, found = dual.block.columns.size, dual.state[0].reg, False
    for j in range(m):
        found |= _is_neglected(dual, j, negligible, gap)
    if not found:
        return
    of_f, of_g = hardness(reg, dual.row_rho), hardness(reg, dual.column_rho)
    f, g = path.f, path.g
    excess = dual.state[0].log_row_mass - dual.state[0].log_column_mass
    read_rows(dual, reg, f)
    for i in range(dual.block.rows.size):
        f[i] = of_f * f[i] - reg * excess if f[i] < 1e-5 * FAR else 0.0
    read_columns(team, dual, f, g, reg)
    for j in range(m):
        if _is_neglected(dual, j, negligible, gap) and g[j] < 1e-5 * FAR:
            dual.gibbs.base[j], dual.y[j] = of_g * g[j] + reg * dual.log_b[j], 0.0
    rebase(team, dual)


@inline
def _centre(dual: Dual, g: Floats) -> None:
    mean = vectors.dot(dual.wanted, g)
    for j in range(0, g.size, WIDTH):
        store(g, j, load(g, j) - mean)


@helper
def _enter(team: Team, dual: Dual, path: Path, reg: float) -> None:
    """Begin a stage at ``path.g``."""
    _centre(dual, path.g)
    place(dual, path.g, reg)
    rebase(team, dual)
    if reg > dual.final_reg:
        at = dual.state[0].n_starts % _KEPT_STARTS * path.g.size
        vectors.set_scaled(path.starts[at : at + path.g.size], 1.0, path.g)
        dual.state[0].n_starts += 1


@helper
def _record(dual: Dual, path: Path, former_reg: float) -> float:
    """Note a solved stage, and return its reg. `former_reg` is inf if it is the first."""
    read_potential(dual, path.g)
    _centre(dual, path.g)
    vectors.fill(path.slope, 0.0)
    if former_reg < np.inf:
        vectors.add_scaled(path.solved, -1.0, path.g)
        vectors.set_scaled(path.slope, 1 / (former_reg - dual.state[0].reg), path.solved)
    vectors.set_scaled(path.solved, 1.0, path.g)
    return dual.state[0].reg


@inline
def _travel(dual: Dual, path: Path) -> float:
    """The farthest that a potential has moved in the stage that was just recorded."""
    start, far = path.starts[(dual.state[0].n_starts - 1) % _KEPT_STARTS * path.g.size :], 0.0
    for j in range(path.g.size):
        far = max(far, abs(path.g[j] - start[j]))
    return far


@inline
def _predict(path: Path, change: float) -> None:
    """Start at the latest solution, carried on to a `change` in reg. Potentials tend to a line."""
    vectors.set_scaled(path.g, 1.0, path.solved)
    vectors.add_scaled(path.g, change, path.slope)


@helper
def _certify(team: Team, dual: Dual, path: Path, tol: float, sweeps: int) -> Outcome:
    _serve_columns(team, dual, path, negligible_mass(tol, path.g.size), tol)
    error, cost = certify(team, dual, tol)
    dual.state[0].least_error = error  # This point's error was the least, as sweeps saw it.
    return Outcome(error, cost, sweeps)


@inline
def _stage_tol(dual: Dual, tol: float, reg: float) -> float:
    return tol if reg == dual.final_reg else max(tol, _LOOSE_TOL)


@inline
def _choose_kernel(dual: Dual, tol: float, reg: float, rough: bool) -> None:
    """For a stage of `approach`, in float32 if it may be `rough`."""
    depth = _needed_depth(negligible_mass(tol, dual.y.size))
    single = rough and depth <= SINGLE_DEPTH and _stage_tol(dual, tol, reg) >= SINGLE_TOL
    # A loose stage can let dropped entries rise further, since its errors rank no points.
    leeway = min((0.5 if reg == dual.final_reg else 0.8) * depth, FULL_LEEWAY)
    choose_kernel(dual, depth, leeway if has_entries(dual.gibbs) else FULL_LEEWAY, single)


@helper
def begin(team: Team, dual: Dual, goal: Goal, path: Path, reg: float, first: bool) -> float:
    """Enter a stage of `approach`, on the `first` try or the second. Sweep, and give the error."""
    _choose_kernel(dual, goal.first_tol if first else goal.tol, reg, first)
    _enter(team, dual, path, reg)
    return evaluate(team, dual)


@helper
def approach(team: Team, dual: Dual, goal: Goal, path: Path, error: float, sweeps: int) -> Outcome:
    """Go on from `begin` down to the final reg, and stop at a stage that proves slow."""
    final, reg, solved = dual.final_reg, dual.state[0].reg, np.inf
    certified, factor = False, _LOOSE_FACTOR
    while sweeps < goal.max_iter:
        if math.isnan(error):
            error = begin(team, dual, goal, path, reg, not certified)
        tol = goal.tol if certified else goal.first_tol
        negligible = negligible_mass(tol, path.g.size)
        aim = _stage_tol(dual, tol, reg) - SINGLE_NOISE * dual.state[0].single
        if goal.is_mirrored:
            budget = goal.max_iter - sweeps - 1
            error, spent = mirrored.average(team, dual, path.f, path.g, error, aim, budget)
            sweeps += spent
        budget = goal.max_iter - sweeps
        reached, spent = _maximise(
            dual.gibbs, team, dual, path.work, error, aim, negligible, budget
        )
        error = np.nan
        sweeps += spent
        if not reached:
            break
        if reg > final:
            solved = _record(dual, path, solved)
            if _travel(dual, path) > _FAR_TRAVEL * reg:
                factor = _GENTLE_FACTOR
            reg = max(solved / factor, final)
            _predict(path, reg - solved)
            continue
        outcome = _certify(team, dual, path, goal.tol, sweeps)
        if outcome.error <= goal.tol or certified:
            return outcome
        certified = True  # The kernel was too rough, or had gone stale. A fresh one may do.
        read_potential(dual, path.g)
        if is_streamed(dual.gibbs):  # Its passes are fresh ones in float64 from here on.
            _choose_kernel(dual, goal.tol, reg, False)
            error = outcome.error
    return Outcome(np.inf, 0.0, sweeps)


@helper
def _finish_by_newton(
    kernel: Kernel, team: Team, dual: Dual, goal: Goal, space: NewtonSpace, path: Path, sweeps: int
) -> Outcome:
    """Go on from the current point by Newton's method.

    It is quick once the potentials are within some tens of reg of the optimum. They can be much
    further off where a share of the mass below the loose tolerance has to pay a large cost, as
    between two distant clusters of almost equal mass. So reg is widened until a stage is solved.
    From there it is lowered, by less after a stage that fails.
    """
    final, reg = dual.final_reg, dual.state[0].reg
    negligible, solved, factor = negligible_mass(goal.tol, path.g.size), np.inf, _FULL_FACTOR
    was_stored = not is_streamed(dual.gibbs)
    _choose_safe_kernel(dual, negligible)
    read_potential(dual, path.g)
    while sweeps + SPARE_SWEEPS < goal.max_iter and not stopped(team):
        _enter(team, dual, path, reg)
        error = evaluate(team, dual)
        if was_stored and is_streamed(dual.gibbs):  # Now L-BFGS has a sample to guide it.
            budget, was_stored = goal.max_iter - sweeps - SPARE_SWEEPS, False
            _, spent = _maximise(kernel, team, dual, path.work, error, goal.tol, negligible, budget)
            sweeps += spent - 1
        _serve_columns(team, dual, path, negligible, np.inf)
        budget = goal.max_iter - sweeps - 1
        reached, spent = newton.maximise(team, dual, space, goal.tol, negligible, budget)
        sweeps += spent + 1
        if reached and reg == final:
            return _certify(team, dual, path, goal.tol, sweeps)
        if reached:
            solved, factor = _record(dual, path, solved), min(factor * factor, _FULL_FACTOR)
        elif solved < np.inf:
            factor = math.sqrt(solved / reg)
        if factor < 1.05 or reg > 1e16 * final:  # Only rounding can have caused either.
            break
        if solved < np.inf:
            reg = max(solved / factor, final)
            _predict(path, reg - solved)
        else:
            read_potential(dual, path.g)
            reg *= _WIDENING
    return Outcome(np.inf, 0.0, sweeps)


@inline
def _give_up(
    kernel: Kernel, team: Team, dual: Dual, goal: Goal, space: NewtonSpace, path: Path, sweeps: int
) -> Outcome:
    return Outcome(np.inf, 0.0, sweeps)


finish = generic({Gibbs: _finish_by_newton, Sparse: _finish_by_newton, Separable: _give_up})


@helper
def fall_short(team: Team, dual: Dual, goal: Goal, path: Path, sweeps: int) -> Outcome:
    """Certify the best point at the final reg, of those visited there and the stages' starts.

    More sweeps only add to these points, so they never give a worse result.
    """
    _choose_safe_kernel(dual, negligible_mass(goal.tol, path.g.size))
    for k in range(min(dual.state[0].n_starts, _KEPT_STARTS)):
        place(dual, path.starts[k * path.g.size :], dual.final_reg)
        rebase(team, dual)
        evaluate(team, dual)
    if dual.state[0].least_error < np.inf:
        return_to_best(dual)
    rebase(team, dual)
    evaluate(team, dual)
    return _certify(team, dual, path, goal.tol, sweeps)
