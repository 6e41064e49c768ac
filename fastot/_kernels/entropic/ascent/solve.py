"""One entropic solve to a tolerance: choose a start, run the phases, and account for the result."""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import methods, simd, status, vectors
from fastot._kernels.base.types import Floats, Records, Singles
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.ascent import anderson, mirrored, smooth, stages
from fastot._kernels.entropic.ascent.dual import (
    Dual,
    DualSpace,
    hardness,
    is_balanced,
    new_dual,
    read_columns,
    read_rows,
    rounding,
)
from fastot._kernels.entropic.ascent.newton import NewtonSpace, new_newton_space
from fastot._kernels.entropic.ascent.objective import finalise
from fastot._kernels.entropic.ascent.result import (
    export,
    is_stranded,
    new_space,
    read_start,
    unreachable,
)
from fastot._kernels.entropic.ascent.stages import SINGLE_TOL, SPARE_SWEEPS, Goal, Outcome
from fastot._kernels.entropic.gibbs.gibbs import KERNEL_ENTRIES, thread_tiles
from fastot._kernels.entropic.gibbs.kinds import column_minima, has_entries, has_tiles, is_streamed
from fastot._kernels.entropic.gibbs.kinds import spread as spread_of
from fastot._kernels.entropic.gibbs.softmin import FAR, measure_by_columns
from fastot._kernels.model.block import Block, open_block
from fastot._kernels.model.ground import MATRIX, OWN, Ground, Pair, transposed
from fastot._kernels.model.solvers import Account, Entropic
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team

_SMOOTH_RATIO = 60.0
SAMPLED_ENTRIES = 1 << 22  # Between more points, a sample gives the start. See "regret-*".
# The error beyond which a start is worse than none. A sample's is wrong where that is hard to mend.
_ROUGHEST_START, _ROUGHEST_SAMPLED = 1.0, 0.2
_WIDEST = 2  # columns for each row; a wider problem is solved as its transpose


class AscentSpace(NamedTuple):
    shared: DualSpace
    newton: NewtonSpace  # empty unless the kernel `has_entries`
    smooth: Singles  # empty unless it `has_tiles`
    columns: Floats  # for Anderson's mixing, and later for the `stages.Path`


def solved_shape(n: int, m: int) -> tuple[int, int]:
    """The rows and columns as the solver takes them. Each column is an unknown, so it wants few."""
    return (m, n) if m > _WIDEST * n else (n, m)


_solved_shape = inline(solved_shape)  # for kernels


@allocating
def workspace_around(
    shared: DualSpace, m: int, for_newton: NewtonSpace, for_smooth: Singles
) -> AscentSpace:
    stride = simd.padded(m)
    columns = aligned(max(stages.ARRAYS * stride, anderson.memory_size(stride)))
    return AscentSpace(shared, for_newton, for_smooth, columns)


@allocating
def new_workspace(
    solver: Entropic, ground: Ground, n: int, m: int, n_threads: int, tiles: Floats
) -> AscentSpace:
    """Room for the n by m problem in `tiles`. Without tiles, for any problem up to that size."""
    if tiles.size:
        n, m = _solved_shape(n, m)
    else:
        n, m = max(n, m), min(m, _WIDEST * n)
        tiles = thread_tiles(n, m)
    shared = new_space(ground, n, m, n_threads, tiles, solver.kept_costs)
    return workspace_around(shared, m, new_newton_space(n, m), smooth.new_vectors(n, m))


@inline
def _start_cold(team: Team, dual: Dual, g: Floats) -> bool:
    """Give every column a row that likes it best. Say whether any move is allowed."""
    column_minima(dual.gibbs, team, dual.block, dual.final_reg, g)
    for j in range(g.size):
        if not g[j] < np.inf:  # padding, or an unbalanced problem's unreachable column
            g[j] = dual.b[j] = dual.wanted[j] = 0.0
    return vectors.total(dual.b) > 0


@inline
def _carry_start(team: Team, dual: Dual, f: Floats, g: Floats) -> None:
    """Turn a start on the rows into one on the columns, by Sinkhorn's update."""
    reg = dual.final_reg
    read_columns(team, dual, f, g, reg)
    for j in range(g.size):
        g[j] = g[j] * hardness(reg, dual.column_rho) if g[j] < 1e-5 * FAR else 0.0


@inline
def _set_goal(solver: Entropic, dual: Dual) -> Goal:
    # In long sweeps, float32 pays even on the way to a tight tol.
    entries = dual.block.rows.size * dual.block.columns.size
    first_tol = max(solver.tol, SINGLE_TOL * (has_tiles(dual.gibbs) and entries >= KERNEL_ENTRIES))
    # Streaming is forced by leaving no room for tiles.
    method = methods.ANY if solver.method == methods.STREAMED else solver.method
    is_free = not solver.warm and method != methods.LBFGS and method != methods.NEWTON
    is_mirrored = (is_free or method == methods.MIRRORED) and mirrored.looks_mirrored(dual)
    return Goal(solver.tol, first_tol, solver.max_iter, is_mirrored, method)


@helper
def _converge(
    team: Team, dual: Dual, goal: Goal, space: AscentSpace, f: Floats, g: Floats, warm: bool
) -> tuple[Outcome, int]:
    """Solve, from g if `warm`, and name the method. No sweeps mean that every move is forbidden."""
    path, outcome = stages.new_path(f, g, space.columns), Outcome(np.inf, 0.0, 0)
    reg, spread, cold = dual.final_reg, spread_of(dual.gibbs, dual.block), path.work[: g.size]
    entries = dual.block.rows.size * g.size
    is_smooth = goal.method == methods.ANY and not warm and spread <= _SMOOTH_RATIO * reg
    if is_smooth and entries >= smooth.MOST_ENTRIES:
        # Light bins would stray from the stages' kernels too often.
        is_smooth = vectors.is_uneven(dual.a) or vectors.is_uneven(dual.b)
    if (goal.method == methods.SMOOTH or is_smooth) and is_balanced(dual):
        outcome = smooth.approach(dual.gibbs, team, dual, goal, space.smooth, space.columns, g)
        if outcome.error <= goal.tol:
            return outcome, methods.SMOOTH
        warm = outcome.error < 1.0
    # The cold start also finds the columns that no move reaches, which a formula leaves none of.
    is_put_off = warm and has_tiles(dual.gibbs) and MATRIX < dual.block.ground.kind < OWN
    if not (is_put_off or _start_cold(team, dual, cold)):
        return outcome, methods.ANY
    error = stages.begin(team, dual, goal, path, reg, True) if warm else np.inf
    is_sampled = dual.block.ground.kind != MATRIX and entries > SAMPLED_ENTRIES
    if not error < (_ROUGHEST_SAMPLED if is_sampled else _ROUGHEST_START):
        if is_put_off:
            _start_cold(team, dual, cold)
        vectors.set_scaled(g, 1.0, cold)
        reg = reg if goal.is_mirrored else stages.first_reg(reg, spread)
        error = stages.begin(team, dual, goal, path, reg, True)

    method, sweeps = methods.MIRRORED if goal.is_mirrored else methods.LBFGS, outcome.sweeps
    if goal.method == methods.NEWTON and has_entries(dual.gibbs):
        outcome = Outcome(np.inf, 0.0, sweeps + 1)
    else:
        outcome = stages.approach(team, dual, goal, path, error, sweeps)
    if not outcome.error <= goal.tol:
        sweeps = outcome.sweeps
        outcome = stages.finish(dual.gibbs, team, dual, goal, space.newton, path, sweeps)
        method = methods.NEWTON if outcome.sweeps > sweeps else method
    if not outcome.error <= goal.tol:
        outcome = stages.fall_short(team, dual, goal, path, outcome.sweeps)
    return outcome, methods.STREAMED if is_streamed(dual.gibbs) else method


@inline
def _write_plan(dual: Dual, mass: float, turned: bool, out: DualSpace) -> None:
    """Describe the latest sweep's plan by the caller's rows: the dual's columns, if `turned`."""
    reg, rho, x = dual.final_reg, dual.row_rho, dual.x
    if not turned:
        for i in range(dual.block.rows.size):
            out.row_mass[i] = mass * (x.u[i] * x.z[i])
        for j in range(dual.block.columns.size):
            out.h[j] = dual.gibbs.base[j] + reg * dual.y[j]
        return
    for j in range(dual.block.columns.size):
        out.row_mass[j] = mass * x.sums[j]
    read_rows(dual, reg, out.h)
    for i in range(dual.block.rows.size):
        reached = out.h[i] < 1e-5 * FAR
        out.h[i] = out.h[i] * hardness(reg, rho) + reg * math.log(dual.a[i]) if reached else 0.0


@inline
def _measure_turned(team: Team, dual: Dual, h: Floats, spare: Floats) -> tuple[float, float]:
    """The error that rounding h puts on the exact side of a turned plan, and that plan's ⟨P, C⟩."""
    reg, x, missed = dual.final_reg, dual.x, 0.0
    cost = measure_by_columns(team, dual.block, reg, (x.sums, h), spare, dual.spare)
    for i in range(dual.block.rows.size):
        missed += abs(dual.spare[i] - x.u[i] * x.z[i])
    return missed, cost


@inline
def _move_nothing(
    solver: Entropic, n: int, m: int, totals: tuple[float, float], out: DualSpace
) -> float:
    """Solve an unbalanced problem that forbids every move, and return its objective."""
    for i in range(n):
        out.f[i], out.row_mass[i] = unreachable(np.inf, solver.rho_a), 0.0
    for j in range(m):
        out.g[j], out.h[j] = unreachable(np.inf, solver.rho_b), 0.0
    return solver.rho_a * totals[0] + solver.rho_b * totals[1] + solver.reg * totals[0] * totals[1]


@helper
def solve(solver: Entropic, team: Team, pair: Pair, space: AscentSpace, nodes: Records) -> Account:
    """Solve, and `export` the solution to `nodes`. A balanced plan must exist."""
    ground, a, b = pair.ground, pair.a, pair.b
    n, m = a.bins.size, b.bins.size
    turned = has_tiles(space.shared.gibbs) and _solved_shape(n, m)[0] != n
    costs, rows, columns = (transposed(ground), b, a) if turned else (ground, a, b)
    block = open_block(team, costs, rows.bins, columns.bins, space.shared.block)
    if is_stranded(block, (solver.rho_b, solver.rho_a) if turned else (solver.rho_a, solver.rho_b)):
        return Account(status.INFEASIBLE, 0.0, 0.0, 0.0, 0, n, m, methods.ANY)
    return solve_block(solver, team, pair, (block, turned), space, nodes)


@inline
def solve_block(
    solver: Entropic,
    team: Team,
    pair: Pair,
    posed: tuple[Block, bool],
    space: AscentSpace,
    nodes: Records,
) -> Account:
    """`solve`, given the pair's block and whether that is its transpose."""
    a, b, totals, (block, turned) = pair.a, pair.b, pair.totals, posed
    out, n, m, warm = space.shared, a.bins.size, b.bins.size, solver.warm
    if warm:
        read_start(out, n, m, nodes)
    rows, columns, f, g = (b, a, out.g, out.f) if turned else (a, b, out.f, out.g)
    rho = (solver.rho_b, solver.rho_a) if turned else (solver.rho_a, solver.rho_b)
    dual = new_dual(out, block, rows.mass, columns.mass, solver.reg, rho)
    f, g = f[: dual.a.size], g[: block.stride]
    if warm and turned:
        _carry_start(team, dual, f, g)
    goal = _set_goal(solver, dual)
    outcome, method = _converge(team, dual, goal, space, f, g, warm)
    error, cost, sweeps = outcome.error, outcome.cost, outcome.sweeps
    if not sweeps:
        objective = _move_nothing(solver, n, m, totals, out)
        export(out, a, b, nodes)
        return Account(status.SOLVED, 0.0, objective, 0.0, 0, n, m, methods.ANY)

    masses = (totals[1], totals[0]) if turned and not is_balanced(dual) else totals
    mass, objective = finalise(team, dual, columns.mass, masses, f, g)
    _write_plan(dual, mass, turned, out)
    if turned and rounding(dual) > 1e-3 * solver.tol:
        missed, cost = _measure_turned(team, dual, out.h, space.columns)
        error = max(error, missed)
    cost *= mass
    ending = status.SOLVED
    if not error <= solver.tol:
        ending = status.STALLED if sweeps + SPARE_SWEEPS < solver.max_iter else status.NOT_CONVERGED
    if not abs(cost) + abs(objective) + error < np.inf:
        ending = status.OVERFLOW
    export(out, a, b, nodes)
    return Account(ending, cost, objective, error, sweeps, n, m, method)
