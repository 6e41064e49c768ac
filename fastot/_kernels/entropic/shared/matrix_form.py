"""Sinkhorn's matrix form: many pairs on one kernel, swept together by matrix products.

See Cuturi 2013, "Sinkhorn distances". Each pair of a group has a *slot*: a row in each array of
the `Group`. No row reads another, so a pair's bits do not depend on its company.

The columns' scaling is v = b·exp(y), and a sweep is u = a·(K v)^-τ and then y = -τ·log(Kᵀu), where
each side has its τ = ρ / (ρ + reg), which is 1 if its marginal must hold. Any factor common to all
of u or v is left out. A pair that is too slow or too sharp for plain scalings is DECLINED, and left
to the general solver.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import methods, simd, status, vectors
from fastot._kernels.base.elementary import exp, log
from fastot._kernels.base.matmul import Reals
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Indices, Records, Singles
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.ascent import anderson
from fastot._kernels.entropic.ascent.dual import hardness
from fastot._kernels.entropic.ascent.objective import (
    checked,
    side_terms,
    soft_mean,
    swept_account,
    unbalanced_optimum,
)
from fastot._kernels.entropic.shared.tables import (
    BACK,
    FORTH,
    WEIGHTED,
    PanelBuffers,
    Panels,
    Tables,
    apply,
    new_buffers,
)
from fastot._kernels.model.ground import Pair, Side
from fastot._kernels.model.solvers import Account, Entropic
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, stopped

SLOTS = 48
_SINGLE_ERROR = 2.5e-6  # Float32 steers this far, well above its noise.
_PATIENCE = 20.0  # sweeps, for each tenfold fall of the error
_FAINT = 1e-50  # A smaller product may lack entries that the tables or the scalings flushed to 0.

STATE = np.dtype(
    [("a_total", "f8"), ("b_total", "f8"), ("error", "f8"), ("sweeps", "i8"), ("declined", "?")],
    align=True,
)


class GroupScalings(NamedTuple):
    """In one precision, with a row for each slot."""

    v: Reals
    z: Reals  # K v
    u: Reals
    sums: Reals  # Kᵀu


class Group(NamedTuple):
    a: Floats  # (slots, bins): the shares of all bins, padded with zeros
    b: Floats
    y: Floats
    doubles: GroupScalings
    singles: GroupScalings
    weighted: Floats  # (K∘C / reg)·v, at the end
    last_z: Floats  # K v after a fixed number of sweeps
    memory: Floats  # for `anderson`
    states: Records
    active: Indices  # the slots that are still being swept
    f: Floats  # scratch, for one slot
    g: Floats
    tables: Tables
    buffers: PanelBuffers


@allocating
def _rows(count: int, width: int) -> Floats:
    return aligned(count * width).reshape(count, width)


@allocating
def _single_rows(count: int, width: int) -> Singles:
    return aligned(count * width // 2).view(np.float32).reshape(count, width)


@allocating
def new_group(tables: Tables, slots: int) -> Group:
    n, m = simd.padded(tables.shape[0]), simd.padded(tables.shape[1])
    v, z = _single_rows(slots, m), _single_rows(slots, n)
    return Group(
        _rows(slots, n),
        _rows(slots, m),
        _rows(slots, m),
        GroupScalings(_rows(slots, m), _rows(slots, n), _rows(slots, n), _rows(slots, m)),
        GroupScalings(v, z, _single_rows(slots, n), _single_rows(slots, m)),
        _rows(slots, n),
        _rows(slots, n),
        _rows(slots, anderson.memory_size(m)),
        np.empty(slots, STATE),
        np.empty(slots, np.uint32),
        aligned(n),
        aligned(m),
        tables,
        new_buffers(tables, slots),
    )


@inline
def _scatter(side: Side, shares: Floats) -> None:
    vectors.fill(shares, 0.0)
    for k in range(side.bins.size):
        shares[side.bins[k]] = side.mass[k]


@helper
def enter(group: Group, slot: int, pair: Pair) -> None:
    """Put a pair into a slot."""
    _scatter(pair.a, group.a[slot])
    _scatter(pair.b, group.b[slot])
    vectors.fill(group.y[slot], 0.0)
    state = group.states[slot]
    state.a_total, state.b_total = pair.totals
    state.error, state.sweeps, state.declined = np.inf, 0, False


@inline
def _store_scaling(scaling: Reals, j: int, values: simd.Vector) -> None:
    least = 1e-30 if scaling.itemsize == 4 else 1e-130  # This keeps denormals out of the products.
    store(scaling, j, simd.where_less(values, least, 0.0, values))


@inline
def _product(products: Reals, j: int) -> simd.Vector:
    return simd.maximum(simd.double(load(products, j)), 1e-300)


@helper
def _is_faint(mass: Floats, products: Floats) -> bool:
    faint = 0
    for j in range(0, mass.size, WIDTH):
        wanted = simd.where_less(0.0, load(mass, j), _FAINT, -np.inf)
        faint |= simd.mask_less(load(products, j), wanted)
    return faint != 0


@helper
def _scale_columns(group: Group, x: GroupScalings, slots: Indices) -> None:
    for slot in slots:
        b, y = group.b[slot], group.y[slot]
        for j in range(0, b.size, WIDTH):
            _store_scaling(x.v[slot], j, load(b, j) * exp(load(y, j)))


@helper
def _sweep(
    team: Team, group: Group, x: GroupScalings, kernel: Panels, tau: float, slots: Indices
) -> None:
    """From v, set z, u and the sums."""
    apply(team, group.tables, group.buffers, (BACK, kernel.back), x.v, slots, x.z)
    for slot in slots:
        a = group.a[slot]
        for i in range(0, a.size, WIDTH):
            z = _product(x.z[slot], i)
            u = load(a, i) / z if tau == 1 else load(a, i) * exp(log(z) * -tau)
            _store_scaling(x.u[slot], i, u)
    apply(team, group.tables, group.buffers, (FORTH, kernel.forth), x.u, slots, x.sums)


@inline
def _is_balanced(solver: Entropic) -> bool:
    return min(solver.rho_a, solver.rho_b) == np.inf


@helper
def _residual(solver: Entropic, b: Floats, y: Floats, sums: Reals, out: Floats) -> float:
    """Set `out` to Sinkhorn's update of y, and return the L1 error of the columns at unit mass."""
    softness, tau = solver.reg / solver.rho_b, hardness(solver.reg, solver.rho_b)
    wanted, got, balanced = simd.double(0.0), simd.double(0.0), _is_balanced(solver)
    for j in range(0, 0 if balanced else b.size, WIDTH):
        wanted += load(b, j) * exp(load(y, j) * -softness)
        got += load(b, j) * exp(load(y, j)) * _product(sums, j)
    shift = 0.0 if balanced else math.log(simd.total(got) / simd.total(wanted))
    error, scale = simd.double(0.0), 1 / simd.total(wanted) if softness else 1.0
    for j in range(0, b.size, WIDTH):
        # The log of what a column gets, over what it wants.
        excess = load(y, j) * (1 + softness) + log(_product(sums, j)) - shift
        excess = simd.where_less(0.0, load(b, j), excess, 0.0)
        mass = load(b, j) * exp(load(y, j) * -softness) if softness else load(b, j)
        error = simd.fma(mass, simd.absolute(exp(excess) - 1.0), error)
        store(out, j, excess * -tau)
    return simd.total(error) * scale


@inline
def _remaining(group: Group, count: int) -> int:
    """List the slots that are not declined in `active`, and count them."""
    kept = 0
    for slot in range(count):
        group.active[kept] = slot
        kept += not group.states[slot].declined
    return kept


@helper
def _iterate(
    team: Team, solver: Entropic, group: Group, count: int, x: GroupScalings, kernel: Panels
) -> None:
    """Sweep until each pair has the error that this precision aims at, or is declined."""
    certifies, slots = x.v.itemsize == 8, group.active[: _remaining(group, count)]
    goal = solver.tol if certifies else max(_SINGLE_ERROR, 2.5 * solver.tol)
    while slots.size and not stopped(team):
        _scale_columns(group, x, slots)
        _sweep(team, group, x, kernel, hardness(solver.reg, solver.rho_a), slots)
        kept = 0
        for slot in slots:
            state, b, y = group.states[slot], group.b[slot], group.y[slot]
            state.error = _residual(solver, b, y, x.sums[slot], group.g)
            state.sweeps += 1
            if certifies and state.error <= goal:
                continue
            is_slow = not state.error < 10.0 ** (1 - state.sweeps / _PATIENCE)
            state.declined = is_slow or state.sweeps >= solver.max_iter
            anderson.step(group.memory[slot], state.sweeps - 1, b, group.g, y)
            slots[kept] = slot
            kept += state.error > goal and not state.declined
        slots = slots[:kept]


@helper
def converge(solver: Entropic, team: Team, tables: Tables, group: Group, count: int) -> None:
    """Solve the first `count` slots: in float32 while that can steer, and then in float64."""
    _iterate(team, solver, group, count, group.singles, tables.singles)
    _iterate(team, solver, group, count, group.doubles, tables.doubles)
    x = group.doubles
    for slot in group.active[: _remaining(group, count)]:
        in_range = vectors.largest_magnitude(x.v[slot]) < 1 / _FAINT
        group.states[slot].declined = _is_faint(group.a[slot], x.z[slot]) or not in_range
    slots = group.active[: _remaining(group, count)]
    apply(team, tables, group.buffers, (WEIGHTED, tables.weighted), x.v, slots, group.weighted)


@helper
def optimum(solver: Entropic, tables: Tables, group: Group, slot: int) -> Account:
    """The account of a slot after `converge`."""
    state, x, reg, rho = group.states[slot], group.doubles, solver.reg, (solver.rho_a, solver.rho_b)
    a, b, y, u, z = group.a[slot], group.b[slot], group.y[slot], x.u[slot], x.z[slot]
    f, g = group.f, group.g
    for i in range(0, a.size, WIDTH):
        store(f, i, tables.floor - log(_product(z, i)) * reg)
    vectors.set_scaled(g, reg, y)
    if _is_balanced(solver):
        mass, objective = state.a_total, state.a_total * (vectors.dot(a, f) + vectors.dot(b, g))
    else:
        least = soft_mean(a, f, rho[0] + reg) + soft_mean(b, g, rho[1])
        mass, objective = unbalanced_optimum(least, (state.a_total, state.b_total), reg, rho)
    cost = mass * (reg * vectors.dot(u, group.weighted[slot]) / vectors.dot(u, z))
    account = Account(status.SOLVED, cost, objective, state.error, state.sweeps, 0, 0, methods.ANY)
    return checked(account, np.inf if state.declined else mass, reg)


@helper
def run_sweeps(solver: Entropic, team: Team, tables: Tables, group: Group, count: int) -> None:
    """Give the first `count` slots `max_iter` plain sweeps, as in `scaling`."""
    tau_a, tau_b = hardness(solver.reg, solver.rho_a), hardness(solver.reg, solver.rho_b)
    x, slots = group.doubles, group.active[: _remaining(group, count)]
    _scale_columns(group, x, slots)
    for slot in range(count if _is_balanced(solver) else 0):
        vectors.fill(x.v[slot], 1.0)
    for _ in range(solver.max_iter):
        if stopped(team) or not slots.size:
            return
        _sweep(team, group, x, tables.doubles, tau_a, slots)
        for slot in slots:
            a, b, y, sums = group.a[slot], group.b[slot], group.y[slot], x.sums[slot]
            group.states[slot].declined = _is_faint(a, x.z[slot]) or _is_faint(b, sums)
            for j in range(0, b.size, WIDTH):
                store(y, j, simd.where_less(0.0, load(b, j), log(_product(sums, j)) * -tau_b, 0.0))
        slots = group.active[: _remaining(group, count)]
        _scale_columns(group, x, slots)
    apply(team, tables, group.buffers, (BACK, tables.doubles.back), x.v, slots, group.last_z)
    apply(team, tables, group.buffers, (WEIGHTED, tables.weighted), x.v, slots, group.weighted)


@helper
def last_plan(solver: Entropic, tables: Tables, group: Group, slot: int) -> Account:
    """The account of a slot after `run_sweeps`."""
    state, x, reg, rho = group.states[slot], group.doubles, solver.reg, (solver.rho_a, solver.rho_b)
    a, b, floor = group.a[slot], group.b[slot], tables.floor / reg
    tau_a, tau_b = hardness(reg, rho[0]), hardness(reg, rho[1])
    a_total, b_total = state.a_total, state.a_total if _is_balanced(solver) else state.b_total
    reference, row_factor, column_factor = a_total, floor, 0.0
    if not _is_balanced(solver):  # The logs of the common factors follow the sweeps by themselves.
        reference = a_total * b_total
        for _ in range(solver.max_iter):
            row_factor = tau_a * (floor - column_factor - math.log(b_total))
            column_factor = tau_b * (floor - row_factor - math.log(a_total))
    scale = reference * math.exp(row_factor + column_factor - floor)
    cost = scale * reg * vectors.dot(x.u[slot], group.weighted[slot])

    f, g = group.f, group.g
    rows, columns = group.last_z[slot], x.sums[slot]
    for i in range(0, a.size, WIDTH):
        logs = row_factor - log(_product(x.z[slot], i)) * tau_a
        store(f, i, simd.where_less(0.0, load(a, i), logs * reg, 0.0))
        store(rows, i, load(rows, i) * load(x.u[slot], i))
    for j in range(0, b.size, WIDTH):
        logs = column_factor + load(group.y[slot], j)
        store(g, j, simd.where_less(0.0, load(b, j), logs * reg, 0.0))
        store(columns, j, load(columns, j) * load(x.v[slot], j))
    by_rows = side_terms(rows, scale, a, a_total, f, rho[0])
    by_columns = side_terms(columns, scale, b, b_total, g, rho[1])
    mass = scale * vectors.total(columns)
    account = swept_account(solver, cost, (mass, reference), by_rows, by_columns)
    return checked(account, np.inf if state.declined else mass, reg)
