"""One entropic solve to a tolerance: lower reg in stages, then certify on the whole kernel."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastot._kernels import simd, status
from fastot._kernels.entropic import anderson, memory, smooth, vectors
from fastot._kernels.entropic.ascent import Climber, climb
from fastot._kernels.entropic.dual import (
    LOG_COLUMN_MASS,
    LOG_ROW_MASS,
    REG,
    RHO,
    Dual,
    certify,
    evaluate,
    new_dual,
    place,
    read_potential,
    read_rows,
    rebase,
    rounding,
    take_stock,
)
from fastot._kernels.entropic.gibbs import FULL_DEPTH, SINGLE_DEPTH, lane_tiles
from fastot._kernels.entropic.kinds import column_minima, soft_columns
from fastot._kernels.entropic.laplacian import Laplacian, new_laplacian
from fastot._kernels.entropic.memory import Memory
from fastot._kernels.entropic.momentum import glide
from fastot._kernels.entropic.result import (
    Account,
    Space,
    export,
    mass_penalty,
    new_space,
    unreachable,
)
from fastot._kernels.entropic.softmin import FAR
from fastot._kernels.ground import Block, Ground, Side, aligned, cost_at, open_block
from fastot._kernels.simd import WIDTH, load, store
from fastot._kernels.types import Floats
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.lanes import Team, stopped

_STAGE_FACTOR = 4.0
_STAGE_TOL = 1e-2
_EASY_RATIO = 15.0  # A reg above the costs' spread over this needs no stage before it.
_SAMPLES = 31
_SINGLE_TOL, _SINGLE_NOISE = 5e-7, 5e-8  # the least tol that float32 can steer to, and its margin
_SINGLE, _DOUBLE, _NEWTON, _THOROUGH = range(4)  # levels of effort
_SMOOTH_ENTRIES = 1 << 17  # Larger problems are worth several threads.
_SMOOTH_RATIO, _SMOOTH_SWEEPS = 60.0, 64
_PATIENCE = (160, 160, 80, 600)  # sweeps at one reg, for each level


class Entropic(NamedTuple):
    """The options of an entropic solve."""

    reg: float
    rho: float  # inf when balanced
    tol: float
    max_iter: int
    by_objective: bool  # whether a pair's value is the objective rather than the cost


class Workspace(NamedTuple):
    shared: Space
    laplacian: Any  # a Laplacian, or None where the kernel is not stored
    room: Any  # a smooth.Room, or None likewise
    columns: Floats  # for the climber
    scalars: Floats


@allocating
def workspace_around(
    shared: Space, m: int, laplacian: Laplacian | None, room: smooth.Room | None
) -> Workspace:
    columns = aligned(max(memory.ARRAYS + 3, anderson.ARRAYS) * simd.padded(m))
    return Workspace(shared, laplacian, room, columns, aligned(max(2 * memory.LENGTH, _SAMPLES)))


@allocating
def _stored_space(ground: Ground, n: int, m: int, n_lanes: int, tiles: Floats) -> Workspace:
    shared = new_space(ground, n, m, n_lanes, tiles)
    return workspace_around(shared, m, new_laplacian(n + m), smooth.new_room(n, m))


@allocating
def entropic_space(solver: Entropic, ground: Ground, n: int, m: int) -> Workspace:
    return _stored_space(ground, n, m, 1, lane_tiles(n, m))


@helper
def _spread(block: Block, samples: Floats) -> tuple[float, float]:
    """The median and the largest cost of swapping two rows' targets. Shifts change neither."""
    n, m, count = block.rows.size, block.columns.size, 0
    for k in range(1, _SAMPLES + 1):
        i, j = (k * 424 & 1023) * n >> 10, (k * 749 & 1023) * m >> 10
        p, q = (k * 241 & 1023) * n >> 10, (k * 661 & 1023) * m >> 10
        straight = cost_at(block, i, j) + cost_at(block, p, q)
        swap = abs(straight - cost_at(block, i, q) - cost_at(block, p, j))
        if 2.0**-40 * abs(straight) < swap < np.inf:
            at, count = count, count + 1
            while at > 0 and samples[at - 1] > swap:
                samples[at], at = samples[at - 1], at - 1
            samples[at] = swap
    return (samples[count // 2], samples[count - 1]) if count else (0.0, 0.0)


@inline
def _negligible(tol: float, columns: int) -> float:
    """What truncation drops from all rows, and all such columns hold, is a sliver of `tol`."""
    return 0.05 * min(tol, 1e-3) / columns


@inline
def _start_smooth(
    solver: Entropic, team: Team, dual: Dual, room: smooth.Room | None, history: Floats, g: Floats
) -> tuple[float, float, int]:
    """Try `smooth.approach`, and leave its point in g. Return the error, ⟨P, C⟩ and the sweeps.

    An error within the solver's `tol` is certified.
    """
    if room is None:  # Numba settles this while compiling, because it is an argument.
        return np.inf, 0.0, 0
    budget, lightest = min(_SMOOTH_SWEEPS, solver.max_iter - 1), np.inf
    for j in range(dual.block.columns.size):
        lightest = min(lightest, dual.b[j])
    if budget < 1 or lightest < _negligible(_SINGLE_TOL, g.size):
        return np.inf, 0.0, 0
    vectors.fill(g, 0.0)
    place(dual, g, solver.reg)
    aim = max(solver.tol, _SINGLE_TOL) - _SINGLE_NOISE
    error, sweeps = smooth.approach(dual, room, history, aim, budget)
    cost = 0.0
    if error <= aim and solver.tol >= _SINGLE_TOL:
        take_stock(dual, FULL_DEPTH, False)
        error, cost = certify(team, dual, solver.tol)
    else:
        error = max(error, 2 * solver.tol)
    read_potential(dual, g)
    return error, cost, sweeps


@inline
def _start_cold(team: Team, dual: Dual, g: Floats) -> bool:
    """Give every column a row that likes it best. Say whether any move is allowed."""
    column_minima(dual.gibbs, team, dual.block, g)
    for j in range(g.size):
        if not g[j] < np.inf:  # padding, or an unbalanced problem's unreachable column
            g[j] = dual.b[j] = dual.wanted[j] = 0.0
    return vectors.total(dual.b) > 0


@inline
def _is_neglected(dual: Dual, j: int, negligible: float) -> bool:
    """Whether the climb leaves this column alone, or has starved it beyond its own reach."""
    wanted = dual.wanted[j]
    return dual.b[j] > 0 and (wanted < negligible or dual.x.sums[j] < 1e-6 * wanted)


@helper
def _serve_columns(team: Team, dual: Dual, negligible: float, f: Floats, g: Floats) -> bool:
    """Give neglected columns their exact update. Say if there were any."""
    m, reg, found = dual.block.columns.size, dual.scalars[REG], False
    for j in range(m):
        found |= _is_neglected(dual, j, negligible)
    if not found:
        return False
    read_rows(dual, reg, f)
    for i in range(dual.a.size):
        dual.spare[i] = dual.x.u[i] * dual.x.z[i]
    soft_columns(dual.gibbs, team, dual.block, dual.spare, f, reg, g, dual.gradient)
    for j in range(m):
        if _is_neglected(dual, j, negligible) and g[j] < 1e-5 * FAR:
            potential = (g[j] - reg * dual.scalars[LOG_COLUMN_MASS]) / (1 + reg / dual.scalars[RHO])
            dual.gibbs.base[j], dual.y[j] = potential + reg * dual.log_b[j], 0.0
    return True


@inline
def _first_reg(reg: float, spread: float) -> float:
    # Wider stages would leave offsets in the potentials that float64 cannot resolve at `reg`.
    spread = min(spread, 1e7 * reg)
    while reg * _EASY_RATIO < spread:
        reg *= _STAGE_FACTOR
    return reg


@inline
def _ascend(
    team: Team,
    dual: Dual,
    climber: Climber,
    laplacian: Laplacian | None,
    tol: float,
    negligible: float,
    effort: int,
    budget: int,
) -> tuple[bool, int]:
    if laplacian is None:
        return glide(team, dual, climber.direction, tol, budget)
    budget = min(budget, _PATIENCE[effort])
    return climb(team, dual, climber, tol, negligible, effort >= _NEWTON, budget)


@helper
def _converge(
    solver: Entropic,
    team: Team,
    dual: Dual,
    climber: Climber,
    out: Space,
    regs: tuple[float, float],
    sweeps: int,
) -> tuple[float, float, int]:
    """Go from ``out.g`` at ``regs[0]`` down to the solver's reg. Return the error, ⟨P, C⟩, sweeps.

    Each time that a climb runs out of patience, the effort goes up a level. The last level starts
    again from ``regs[1]`` and solves every stage to the full tolerance, since a trickle that must
    cross a wide gap is only found while reg is as wide.
    """
    g, reg = out.g[: dual.y.size], regs[0]
    negligible = _negligible(solver.tol, g.size)
    depth, effort = min(1 - math.log(negligible), FULL_DEPTH), _SINGLE
    while True:
        left = solver.max_iter - sweeps
        if left <= 1 or stopped(team):
            reg = solver.reg
        last = reg == solver.reg
        tol = solver.tol if last or effort == _THOROUGH else max(solver.tol, _STAGE_TOL)
        single = effort == _SINGLE and tol >= _SINGLE_TOL and depth <= SINGLE_DEPTH
        centre = vectors.dot(dual.wanted, g)
        for j in range(0, g.size, WIDTH):
            store(g, j, load(g, j) - centre)
        place(dual, g, reg)
        rebase(team, dual, depth, single)
        budget = left if last else left - 1
        aim = tol - _SINGLE_NOISE * single
        reached, spent = _ascend(
            team, dual, climber, climber.laplacian, aim, negligible, effort, budget
        )
        sweeps += spent
        final = sweeps >= solver.max_iter or stopped(team)
        ended = reached or (effort == _THOROUGH and spent < _PATIENCE[effort])
        served = (last or not reached) and _serve_columns(team, dual, negligible, out.f, g)
        if last and (ended or final):
            if served:
                rebase(team, dual, depth, single)
            error, cost = certify(team, dual, solver.tol)
            hopeless = depth == FULL_DEPTH or error < rounding(dual)
            if error <= solver.tol or final or hopeless or not reached:
                return error, cost, sweeps
            effort, depth = max(effort, _DOUBLE), min(depth if single else 2 * depth, FULL_DEPTH)
        elif ended:
            reg = max(reg / _STAGE_FACTOR, solver.reg)
        elif effort < _NEWTON:
            effort = _NEWTON
        elif effort == _NEWTON:
            effort, reg = _THOROUGH, regs[1]
        read_potential(dual, g)


@helper
def _account(
    solver: Entropic,
    dual: Dual,
    a: Floats,
    b: Floats,
    totals: tuple[float, float],
    out: Space,
) -> tuple[float, float]:
    """Fill `out` with the solution at the true masses. Return its mass and dual objective."""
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
    return mass, objective


@inline
def _move_nothing(
    solver: Entropic, a: Side, b: Side, totals: tuple[float, float], out: Space
) -> Account:
    """The solution of an unbalanced problem that forbids every move."""
    for i in range(a.mass.size):
        out.f[i], out.row_mass[i] = unreachable(np.inf, solver.rho), 0.0
    for j in range(b.mass.size):
        out.g[j], out.h[j] = unreachable(np.inf, solver.rho), 0.0
    objective = solver.rho * (totals[0] + totals[1]) + solver.reg * totals[0] * totals[1]
    return Account(status.SOLVED, 0.0, objective, 0.0, 0)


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

    reg, small = solver.reg, a.bins.size * m < _SMOOTH_ENTRIES
    typical, widest = _spread(block, space.scalars)
    error, cost, sweeps = np.inf, 0.0, 0
    if small and not warm and solver.rho == np.inf and typical <= _SMOOTH_RATIO * reg:
        error, cost, sweeps = _start_smooth(solver, team, dual, space.room, space.columns, g)
        warm = error < 1.0
    if not error <= solver.tol:
        if not _start_cold(team, dual, climber.direction):
            return _move_nothing(solver, a, b, totals, out)
        if warm:  # A start that gets most of the mass wrong is worse than none.
            place(dual, g, reg)
            rebase(team, dual, SINGLE_DEPTH, True)
            warm = evaluate(team, dual) < 1.0
        if not warm:
            vectors.set_scaled(g, 1.0, climber.direction)
        regs = reg if warm else _first_reg(reg, typical), _first_reg(reg, widest)
        error, cost, sweeps = _converge(solver, team, dual, climber, out, regs, sweeps)
    mass, objective = _account(solver, dual, a.mass, b.mass, totals, out)
    cost *= mass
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


@inline
def solve_into(
    solver: Entropic,
    team: Team,
    ground: Ground,
    a: Side,
    b: Side,
    totals: tuple[float, float],
    warm: bool,
    space: Workspace,
    rows: Floats,
    columns: Floats,
) -> Account:
    """`solve`, from the potential ``columns[0]`` if `warm`, and `export`."""
    n, m = a.bins.size, b.bins.size
    for j in range(space.shared.g.size):
        space.shared.g[j] = columns[0, j] if warm and j < m else 0.0
    account = solve(solver, team, ground, a, b, totals, warm, space)
    export(space.shared, n, m, rows, columns)
    return account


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
    """`solve_into` on the whole team, with the kernel stored in `tiles`."""
    n, m = a.bins.size, b.bins.size
    space = _stored_space(ground, n, m, team.n_lanes, tiles)
    return solve_into(solver, team, ground, a, b, totals, warm, space, rows, columns)
