"""A fixed number of plain sweeps, u = a/Kv and then v = b/Kᵀu, at any reg and any size.

See Cuturi 2013, "Sinkhorn distances", and for the unbalanced update Chizat, Peyré, Schmitzer and
Vialard 2018, "Scaling algorithms for unbalanced optimal transport problems".

Potentials here are relative to the shares of the masses: P = a⊗b·exp((f ⊕ g - C)/reg) with a and b
of unit mass. A sweep runs on the stored kernel while that represents every column, and in the log
domain otherwise, so nothing underflows.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import methods, simd, status, vectors
from fastot._kernels.base.elementary import log
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Indices, Records
from fastot._kernels.entropic.ascent import flat
from fastot._kernels.entropic.ascent.dual import (
    Dual,
    DualSpace,
    choose_kernel,
    evaluate,
    hardness,
    has_drifted,
    is_balanced,
    new_dual,
    place,
    read_columns,
    read_potential,
    read_rows,
    rebase,
)
from fastot._kernels.entropic.ascent.objective import finalise, side_terms, swept_account
from fastot._kernels.entropic.ascent.result import (
    export,
    is_stranded,
    new_space,
    read_start,
    unreachable,
)
from fastot._kernels.entropic.gibbs.gibbs import FULL_DEPTH, FULL_LEEWAY, thread_tiles
from fastot._kernels.entropic.gibbs.kinds import is_streamed, measure
from fastot._kernels.entropic.gibbs.softmin import FAR, soft_rows
from fastot._kernels.model.block import block_space, open_block
from fastot._kernels.model.ground import MATRIX, Ground, Pair
from fastot._kernels.model.solvers import Account, Textbook
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, alone, stopped

_FAINT = 1e-80  # A column sum below this may lack entries that the kernel flushed to 0.


class TextbookSpace(NamedTuple):
    shared: DualSpace
    all_bins: Indices
    all_block: Floats
    zeros: Floats


@allocating
def new_workspace(
    solver: Textbook, ground: Ground, n: int, m: int, n_threads: int, tiles: Floats
) -> TextbookSpace:
    width = ground.x.shape[1] if ground.kind == MATRIX else ground.y.shape[0]
    width = width if solver.shared_bins else m
    bins = np.empty(width, np.uint32)
    for j in range(width):
        bins[j] = j
    shared = new_space(ground, n, m, n_threads, tiles if tiles.size else thread_tiles(n, m), 0)
    return TextbookSpace(
        shared, bins, block_space(ground, n, width, 1), np.zeros(simd.padded(width))
    )


@inline
def _damp(potential: Floats, count: int, reg: float, rho: float, log_mass: float) -> None:
    """Turn soft minima against unit mass into the update against exp(log_mass)."""
    for k in range(count):
        potential[k] = (potential[k] - reg * log_mass) * hardness(reg, rho)


@inline
def _is_faint(dual: Dual) -> bool:
    faint = False
    for j in range(dual.block.columns.size):
        faint |= dual.x.sums[j] < _FAINT and dual.b[j] > 0
    return faint


@helper
def _enter(team: Team, dual: Dual, g: Floats, reg: float) -> None:
    """Make g the current point, leaving out the columns that no row reaches."""
    for j in range(g.size):
        if j >= dual.block.columns.size or g[j] > 1e-5 * FAR:
            g[j] = dual.b[j] = dual.wanted[j] = 0.0
    place(dual, g, reg)
    rebase(team, dual)


@helper
def _iterate(
    solver: Textbook, team: Team, dual: Dual, logs: tuple[float, float], f: Floats, g: Floats
) -> None:
    """Finish the first sweep from f, and run the others."""
    reg, x, n, m = solver.reg, dual.x, dual.block.rows.size, dual.block.columns.size
    of_f, of_g = hardness(reg, solver.rho_a), hardness(reg, solver.rho_b)
    for done in range(solver.max_iter):
        if stopped(team):
            return
        if done:
            evaluate(team, dual)
        faint = done == 0 or _is_faint(dual)
        if done and (faint or done == solver.max_iter - 1):
            read_rows(dual, reg, f)
            _damp(f, n, reg, solver.rho_a, logs[1])
        if faint:
            read_columns(team, dual, f, g, reg)
            _damp(g, m, reg, solver.rho_b, logs[0])
            _enter(team, dual, g, reg)
            continue
        # The log of the mass that the columns want over that of the rows.
        excess = dual.state[0].log_column_mass - dual.state[0].log_row_mass
        excess += of_f * logs[1] - logs[0]
        for j in range(0, g.size, WIDTH):
            wanted, sums = load(dual.wanted, j), load(x.sums, j)
            ratio = simd.maximum(wanted, 1e-300) / simd.maximum(sums, _FAINT)
            update = simd.where_less(0.0, load(dual.b, j), (log(ratio) + excess) * of_g, 0.0)
            store(dual.y, j, load(dual.y, j) + update)
        if has_drifted(dual):
            rebase(team, dual)


@inline
def _sharpen(
    team: Team,
    dual: Dual,
    b: Floats,
    totals: tuple[float, float],
    objective: float,
    f: Floats,
    g: Floats,
) -> float:
    """Take the optimum's objective and potentials, if this plan's differ by rounding alone."""
    mass, least = finalise(team, dual, b, totals, dual.spare, dual.wanted)
    if abs(objective - least) > 1e-13 * dual.state[0].reg * mass:
        return objective
    vectors.set_scaled(f[: dual.a.size], 1.0, dual.spare)
    vectors.set_scaled(g, 1.0, dual.wanted)
    return least


@helper
def solve(
    solver: Textbook, team: Team, pair: Pair, space: TextbookSpace, nodes: Records
) -> Account:
    """Sweep, account for that very plan, and `export` it to `nodes`."""
    ground, a, b, totals = pair.ground, pair.a, pair.b, pair.totals
    out, reg, n, m = space.shared, solver.reg, a.bins.size, b.bins.size
    block, rho = open_block(team, ground, a.bins, b.bins, out.block), (solver.rho_a, solver.rho_b)
    if is_stranded(block, rho):
        return Account(status.INFEASIBLE, 0.0, 0.0, 0.0, 0, n, m, methods.ANY)
    dual = new_dual(out, block, a.mass, b.mass, reg, rho)
    choose_kernel(dual, FULL_DEPTH, FULL_LEEWAY, False)
    f, g, x = out.f, out.g[: block.stride], dual.x
    balanced = is_balanced(dual)
    totals = (totals[0], totals[0]) if balanced else totals
    logs = (0.0, 0.0) if balanced else (math.log(totals[0]), math.log(totals[1]))

    if balanced and not solver.warm:  # v = 1 on every bin, empty ones too
        bins = space.all_bins if solver.shared_bins else b.bins
        wide = open_block(alone(team), ground, a.bins, bins, space.all_block)
        soft_rows(team, wide, space.zeros, reg, f)
    else:  # The unbalanced kernel carries a⊗b, so there v = 1 means g = 0.
        if solver.warm:
            read_start(out, n, m, nodes)
        else:
            vectors.fill(g, 0.0)
        place(dual, g, reg)
        soft_rows(team, block, dual.gibbs.base, reg, f)
        _damp(f, n, reg, solver.rho_a, logs[1])
    _iterate(solver, team, dual, logs, f, g)

    # The rows' masses follow from the last f and g. One more pass, with those, measures the plan.
    evaluate(team, dual)
    read_potential(dual, g)
    read_rows(dual, reg, dual.spare)
    reference, mass = totals[0] if balanced else totals[0] * totals[1], 0.0
    for i in range(n):
        reached = dual.spare[i] < 1e-5 * FAR
        out.row_mass[i] = reference * a.mass[i] * math.exp((f[i] - dual.spare[i]) / reg) * reached
        f[i] = f[i] if reached else unreachable(np.inf, rho[0])
        mass += out.row_mass[i]
    for i in range(n):
        x.weights[i] = out.row_mass[i] / mass if mass > 0 else 0.0
    for j in range(m):
        out.h[j] = dual.gibbs.base[j] + reg * dual.y[j]
        g[j] = g[j] if dual.b[j] else unreachable(np.inf, rho[1])
    cost = mass * measure(dual.gibbs, team, block, x, 0.0, FULL_DEPTH, dual.spare)
    rows = side_terms(x.weights, mass, a.mass, totals[0], f, rho[0])
    columns = side_terms(x.sums, mass, b.mass, totals[1], g, rho[1])
    swept = swept_account(solver, cost, (mass, reference), rows, columns)
    outcome, objective = swept.status, swept.objective
    if mass > 0 and flat.read_potentials(dual, dual.spare, dual.wanted):
        objective = _sharpen(team, dual, b.mass, totals, objective, f, g)
    if not abs(cost) + abs(objective) < np.inf:  # After few sweeps, the error alone may be inf.
        outcome = status.OVERFLOW
    export(out, a, b, nodes)
    method = methods.STREAMED if is_streamed(dual.gibbs) else methods.TEXTBOOK
    return Account(outcome, cost, objective, swept.error, solver.max_iter, n, m, method)
