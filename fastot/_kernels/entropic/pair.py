"""One entropic solve to a tolerance: lower reg in stages, then certify on the whole kernel."""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels import simd, status
from fastot._kernels.entropic import memory, vectors
from fastot._kernels.entropic.ascent import PATIENCE, Climber, climb
from fastot._kernels.entropic.dual import (
    LOG_COLUMN_MASS,
    LOG_ROW_MASS,
    TRUNCATED,
    Dual,
    evaluate,
    new_dual,
    place,
    read_potential,
    rebase,
    rounding,
)
from fastot._kernels.entropic.gibbs import (
    FULL_DEPTH,
    column_minima,
    lane_tiles,
    plan_cost,
)
from fastot._kernels.entropic.laplacian import Laplacian, new_laplacian
from fastot._kernels.entropic.memory import Memory
from fastot._kernels.entropic.result import (
    Account,
    Space,
    export,
    mass_penalty,
    new_space,
    unreachable,
)
from fastot._kernels.entropic.softmin import FAR, read_rows, soft_columns
from fastot._kernels.ground import Block, Ground, Side, aligned, cost_at, open_block
from fastot._kernels.simd import WIDTH, load, store
from fastot._kernels.types import Floats
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.lanes import Team, stopped

_STAGE_FACTOR = 4.0
_STAGE_TOL = 1e-2
_EASY_RATIO = 36.0  # A reg above the costs' spread over this needs no stage before it.
_SAMPLES = 31


class Entropic(NamedTuple):
    """The options of an entropic solve."""

    reg: float
    rho: float  # inf when balanced
    tol: float
    max_iter: int
    by_objective: bool  # whether a pair's value is the objective rather than the cost


class Workspace(NamedTuple):
    shared: Space
    laplacian: Laplacian
    columns: Floats  # for the climber
    scalars: Floats


@allocating
def _workspace(ground: Ground, n: int, m: int, n_lanes: int, tiles: Floats) -> Workspace:
    return Workspace(
        new_space(ground, n, m, n_lanes, tiles),
        new_laplacian(n + m),
        aligned((memory.ARRAYS + 3) * simd.padded(m)),
        aligned(max(2 * memory.LENGTH, _SAMPLES)),
    )


@allocating
def entropic_space(solver: Entropic, ground: Ground, n: int, m: int) -> Workspace:
    return _workspace(ground, n, m, 1, lane_tiles(n, m))


@helper
def _spread(block: Block, samples: Floats) -> float:
    """The median cost of swapping the targets of two rows. Shifts and outliers do not move it."""
    n, m, count = block.rows.size, block.columns.size, 0
    for k in range(1, _SAMPLES + 1):
        i, j = int(k * 0.414214 % 1.0 * n), int(k * 0.732051 % 1.0 * m)
        p, q = int(k * 0.236068 % 1.0 * n), int(k * 0.645751 % 1.0 * m)
        straight = cost_at(block, i, j) + cost_at(block, p, q)
        swap = abs(straight - cost_at(block, i, q) - cost_at(block, p, j))
        if 2.0**-40 * abs(straight) < swap < np.inf:
            at, count = count, count + 1
            while at > 0 and samples[at - 1] > swap:
                samples[at], at = samples[at - 1], at - 1
            samples[at] = swap
    return samples[count // 2] if count else 0.0


@inline
def _start_cold(team: Team, dual: Dual, g: Floats) -> bool:
    """Give every column a row that likes it best. Say whether any move is allowed."""
    column_minima(team, dual.gibbs, dual.block, g)
    for j in range(g.size):
        if not g[j] < np.inf:  # padding, or an unbalanced problem's unreachable column
            g[j] = dual.b[j] = dual.wanted[j] = 0.0
    return vectors.total(dual.b) > 0


@helper
def _serve_light_columns(
    solver: Entropic, team: Team, dual: Dual, negligible: float, f: Floats, g: Floats
) -> bool:
    """Give the columns that the climb left alone their exact update. Say if there were any."""
    m, reg, found = dual.block.columns.size, solver.reg, False
    for j in range(m):
        found |= dual.b[j] > 0 and dual.wanted[j] < negligible
    if not found:
        return False
    read_rows(dual, reg, f)
    for i in range(dual.a.size):
        dual.spare[i] = dual.x.u[i] * dual.x.z[i]
    soft_columns(team, dual, dual.spare, f, reg, g)
    for j in range(m):
        if dual.b[j] > 0 and dual.wanted[j] < negligible and g[j] < 1e-5 * FAR:
            potential = (g[j] - reg * dual.scalars[LOG_COLUMN_MASS]) / (1 + reg / solver.rho)
            dual.gibbs.base[j], dual.y[j] = potential + reg * dual.log_b[j], 0.0
    return True


@helper
def _converge(
    solver: Entropic, team: Team, dual: Dual, climber: Climber, f: Floats, g: Floats, reg: float
) -> tuple[float, int]:
    """Go from g at `reg` down to the solver's reg. Return the certified error and the sweeps."""
    # What truncation drops from all rows, and all negligible columns hold, is a sliver of `tol`.
    negligible = 0.05 * min(solver.tol, 1e-3) / g.size
    depth = min(1 - math.log(negligible), FULL_DEPTH)
    sweeps, patience = 0, PATIENCE
    while True:
        if sweeps + 1 >= solver.max_iter or stopped(team):
            reg = solver.reg
        centre = vectors.dot(dual.wanted, g)
        for j in range(0, g.size, WIDTH):
            store(g, j, load(g, j) - centre)
        place(dual, g, reg)
        rebase(team, dual, depth)
        if reg == solver.reg:
            break
        tol = _STAGE_TOL if patience else min(_STAGE_TOL, max(solver.tol, 1e-4))
        _, spent = climb(
            team, dual, climber, tol, negligible, patience, solver.max_iter - sweeps - 1
        )
        sweeps, patience = sweeps + spent, 0 if spent > patience else patience
        read_potential(dual, g)
        reg = max(reg / _STAGE_FACTOR, solver.reg)

    while True:
        budget = solver.max_iter - sweeps
        error, spent = climb(team, dual, climber, solver.tol, negligible, patience, budget)
        sweeps, patience = sweeps + spent, 0 if spent > patience else patience
        reached = error <= solver.tol
        served = _serve_light_columns(solver, team, dual, negligible, f, g)
        if served or dual.scalars[TRUNCATED] or rounding(dual) > 1e-3 * solver.tol:
            rebase(team, dual, FULL_DEPTH)
            _, error = evaluate(team, dual)
        if error <= solver.tol or not reached or sweeps >= solver.max_iter or stopped(team):
            return error, sweeps
        if spent > 1 or depth == FULL_DEPTH:
            rebase(team, dual, depth)
        depth = min(depth + 4, FULL_DEPTH)


@helper
def _account(
    solver: Entropic,
    team: Team,
    dual: Dual,
    a: Floats,
    b: Floats,
    totals: tuple[float, float],
    out: Space,
) -> tuple[float, float]:
    """Fill `out` with the solution at the true masses. Return its cost and dual objective."""
    reg, rho, x = solver.reg, solver.rho, dual.x
    read_potential(dual, out.g)
    read_rows(dual, reg, out.f)
    mass, reference = totals[0], totals[0]
    if rho < np.inf:
        # Shift g by the amount at which the rows and the columns ask for the same mass.
        log_b = math.log(totals[1])
        log_rows = dual.scalars[LOG_ROW_MASS] + math.log(totals[0]) + reg / (rho + reg) * log_b
        log_columns = dual.scalars[LOG_COLUMN_MASS] + log_b
        shift = (log_columns - log_rows) / (1 / rho + 1 / (rho + reg))
        mass, reference = math.exp(log_columns - shift / rho), totals[0] * totals[1]
        for i in range(a.size):
            out.f[i] = unreachable(out.f[i], rho + reg)
            out.f[i] = (out.f[i] - shift - reg * log_b) * (rho / (rho + reg))
        for j in range(b.size):
            out.g[j] = unreachable(out.g[j] + shift if dual.b[j] else np.inf, rho)
    for i in range(a.size):
        out.row_mass[i] = mass * (x.u[i] * x.z[i])
    for j in range(b.size):
        out.h[j] = dual.gibbs.base[j] + reg * dual.y[j]
    objective = mass_penalty(a, totals[0], out.f, rho) - reg * (mass - reference)
    objective += mass_penalty(b, totals[0] if rho == np.inf else totals[1], out.g, rho)
    return mass * plan_cost(team, dual.gibbs, dual.block, x, dual.spare), objective


@helper
def solve(
    solver: Entropic,
    team: Team,
    ground: Ground,
    a: Side,
    b: Side,
    totals: tuple[float, float],
    warm: bool,
    space: Workspace,
) -> Account:
    """Solve, from the potential in ``space.shared.g`` if `warm`. A balanced plan must exist."""
    out = space.shared
    block = open_block(team, ground, a.bins, b.bins, out.block)
    m, g, length = block.stride, out.g[: block.stride], memory.LENGTH
    dual = new_dual(
        block, out.gibbs, a.mass, b.mass, solver.rho, out.rows, out.columns, out.scalars
    )
    history = Memory(space.columns[3 * m :], space.scalars[:length], space.scalars[length:], m)
    climber = Climber(
        history, space.laplacian, space.columns[:m], space.columns[m : 2 * m],
        space.columns[2 * m : 3 * m],
    )  # fmt: skip

    reg = solver.reg
    if not _start_cold(team, dual, climber.direction):
        for i in range(a.mass.size):
            out.f[i], out.row_mass[i] = unreachable(np.inf, solver.rho), 0.0
        for j in range(b.mass.size):
            out.g[j], out.h[j] = unreachable(np.inf, solver.rho), 0.0
        objective = solver.rho * (totals[0] + totals[1]) + reg * totals[0] * totals[1]
        return Account(status.SOLVED, 0.0, objective, 0.0, 0)
    if warm:  # A start that gets most of the mass wrong is worse than none.
        place(dual, g, reg)
        rebase(team, dual, FULL_DEPTH)
        warm = evaluate(team, dual)[1] < 1.0
    if not warm:
        vectors.set_scaled(g, 1.0, climber.direction)
        easy = _spread(block, space.scalars) / _EASY_RATIO
        while reg < easy:
            reg *= _STAGE_FACTOR

    error, sweeps = _converge(solver, team, dual, climber, out.f, g, reg)
    cost, objective = _account(solver, team, dual, a.mass, b.mass, totals, out)
    outcome = status.SOLVED if error <= solver.tol else status.NOT_CONVERGED
    if not abs(cost) + abs(objective) + error < np.inf:
        outcome = status.OVERFLOW
    return Account(outcome, cost, objective, error, sweeps)


@helper
def entropic_value(
    solver: Entropic,
    team: Team,
    ground: Ground,
    a: Side,
    b: Side,
    totals: tuple[float, float],
    space: Workspace,
) -> tuple[int, float, float]:
    """The status, the value and the marginal error."""
    account = solve(solver, team, ground, a, b, totals, False, space)
    return account.status, account.objective if solver.by_objective else account.cost, account.error


@kernel
def solve_entropic(
    team: Team,
    solver: Entropic,
    ground: Ground,
    a: Side,
    b: Side,
    totals: tuple[float, float],
    warm: bool,
    tiles: Floats,
    rows: Floats,
    columns: Floats,
) -> Account:
    """One solve on the whole team, from the potential ``columns[0]`` if `warm`. See `export`."""
    n, m = a.bins.size, b.bins.size
    space = _workspace(ground, n, m, team.n_lanes, tiles)
    for j in range(space.shared.g.size):
        space.shared.g[j] = columns[0, j] if warm and j < m else 0.0
    account = solve(solver, team, ground, a, b, totals, warm, space)
    export(space.shared, n, m, rows, columns)
    return account
