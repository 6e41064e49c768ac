"""The dual problem as a concave function of y, where h = gibbs.base + reg·y.

Its gradient is the column masses wanted, less those of the plan. Everything is at unit mass. In an
unbalanced problem the best common shift of the potentials has a closed form, which leaves a
balanced problem whose marginals are a·exp(-f/ρ) and b·exp(-g/ρ), normalised. Each side has its
own ρ, which is inf if its marginal must hold.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import exp, log
from fastot._kernels.base.simd import WIDTH, fma, load, store
from fastot._kernels.base.types import Floats, Records
from fastot._kernels.entropic.gibbs.kinds import (
    Kernel,
    build,
    measure,
    soft_columns,
    sweep,
    swept_cost,
)
from fastot._kernels.entropic.gibbs.sweep import Scalings
from fastot._kernels.model.block import Block
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, note_left

ROW_ARRAYS, COLUMN_ARRAYS = 5, 8
# What changes during a solve. Kernels keep such a record in an array of one, to write to it.
STATE = np.dtype(
    [
        ("reg", "f8"),  # of the current stage
        ("n_starts", "i8"),  # the stages so far, above the final reg
        ("least_error", "f8"),  # at `Dual.best`
        ("depth", "f8"),  # These three are set by `choose_kernel`.
        ("leeway", "f8"),
        ("single", "?"),
        ("row_offset", "f8"),  # what the kernel's floor and base add to the `value`
        ("column_offset", "f8"),
        ("magnitude", "f8"),  # the mean size of the potentials, over reg
        ("log_row_mass", "f8"),  # of each side's marginal, before it was normalised
        ("log_column_mass", "f8"),
    ],
    align=True,
)


class Dual(NamedTuple):
    """A problem and the current point. Arrays are padded to whole vectors, with empty bins."""

    block: Block
    gibbs: Kernel
    x: Scalings
    a: Floats
    b: Floats
    log_b: Floats
    y: Floats
    wanted: Floats  # the column masses
    gradient: Floats
    best: Floats  # h where the error was least, of all points at the final reg
    spare: Floats  # as long as `a`
    final_reg: float
    row_rho: float
    column_rho: float
    state: Records  # one STATE


class DualSpace(NamedTuple):
    """The memory of a `Dual`, and of its solution."""

    block: Floats
    gibbs: Kernel
    rows: Floats
    columns: Floats
    state: Records
    # The solution. Row i of the plan is ``row_mass[i] * softmax((h - C[i]) / reg)``.
    f: Floats
    g: Floats
    row_mass: Floats
    h: Floats


@inline
def new_dual(
    space: DualSpace, block: Block, a: Floats, b: Floats, reg: float, rho: tuple[float, float]
) -> Dual:
    """Lay a problem out. For `helper` callers only."""
    n, m, rows, columns = simd.padded(a.size), block.stride, space.rows, space.columns
    gibbs, state = space.gibbs, space.state[0]
    x = Scalings(columns[:m], rows[:n], rows[n : 2 * n], rows[2 * n : 3 * n], columns[m : 2 * m])
    dual = Dual(
        block, gibbs, x, rows[3 * n : 4 * n], columns[2 * m : 3 * m], columns[3 * m : 4 * m],
        columns[4 * m : 5 * m], columns[5 * m : 6 * m], columns[6 * m : 7 * m],
        columns[7 * m : 8 * m], rows[4 * n : 5 * n], reg, rho[0], rho[1], space.state,
    )  # fmt: skip
    for i in range(n):
        dual.a[i] = x.weights[i] = a[i] if i < a.size else 0.0
        x.z[i], x.u[i], gibbs.floor[i] = 1.0, 0.0, 0.0
    for j in range(m):
        dual.b[j] = dual.wanted[j] = b[j] if j < b.size else 0.0
    for j in range(0, m, WIDTH):
        mass = load(dual.b, j)
        store(dual.log_b, j, simd.where_less(0.0, mass, log(simd.maximum(mass, 1e-305)), 0.0))
        store(dual.y, j, 0.0)
    state.log_row_mass = state.log_column_mass = 0.0
    state.n_starts, state.least_error = 0, np.inf
    return dual


@inline
def is_balanced(dual: Dual) -> bool:
    return min(dual.row_rho, dual.column_rho) == np.inf


@inline
def hardness(reg: float, rho: float) -> float:
    """The share of a soft minimum that Sinkhorn's update keeps: 1 where a marginal must hold."""
    return 1 / (1 + reg / rho)


@inline
def place(dual: Dual, g: Floats, reg: float) -> None:
    """Make the potential g, at `reg`, the current point. `rebase` must follow."""
    dual.state[0].reg = reg
    for j in range(0, dual.y.size, WIDTH):
        store(dual.gibbs.base, j, load(dual.log_b, j) * reg + load(g, j))
        store(dual.y, j, 0.0)


@inline
def read_potential(dual: Dual, g: Floats) -> None:
    """The current point as a potential."""
    reg = dual.state[0].reg
    for j in range(0, dual.y.size, WIDTH):
        # This undoes `place` with the same rounding, so that a small y keeps its digits.
        placed = load(dual.gibbs.base, j) - load(dual.log_b, j) * reg
        store(g, j, fma(load(dual.y, j), reg, placed))


@inline
def keep_if_best(dual: Dual, y: Floats, error: float) -> None:
    """Note a point y with this `error`."""
    state, reg = dual.state[0], dual.final_reg
    if state.reg == reg and error < state.least_error:
        state.least_error = error
        for j in range(0, y.size, WIDTH):
            store(dual.best, j, fma(load(y, j), reg, load(dual.gibbs.base, j)))


@inline
def return_to_best(dual: Dual) -> None:
    """Make the best point so far the current one. `rebase` must follow."""
    dual.state[0].reg = dual.final_reg
    vectors.set_scaled(dual.gibbs.base[: dual.y.size], 1.0, dual.best)
    vectors.fill(dual.y, 0.0)


@inline
def read_rows(dual: Dual, reg: float, f: Floats) -> None:
    """The rows' soft minima, as of the latest sweep."""
    for i in range(0, dual.a.size, WIDTH):
        store(f, i, load(dual.gibbs.floor, i) - log(load(dual.x.z, i)) * reg)


@inline
def read_columns(team: Team, dual: Dual, f: Floats, g: Floats, reg: float) -> None:
    """The columns' soft minima of C - f, in the log domain. It overwrites the gradient."""
    soft_columns(dual.gibbs, team, dual.block, dual.a, f, reg, g, dual.gradient)


@helper
def _tilt(mass: Floats, exponent: Floats, out: Floats) -> float:
    """Set `out` to mass·exp(exponent), normalised, and return the log of its sum before that."""
    top = simd.double(-np.inf)
    for j in range(0, out.size, WIDTH):
        top = simd.maximum(simd.where_less(0.0, load(mass, j), load(exponent, j), -np.inf), top)
    shift = simd.greatest(top)
    for j in range(0, out.size, WIDTH):
        store(out, j, load(mass, j) * exp(simd.minimum(load(exponent, j) - shift, 0.0)))
    total = vectors.total(out)
    vectors.set_scaled(out, 1 / total, out)
    return shift + math.log(total)


@inline
def choose_kernel(dual: Dual, depth: float, leeway: float, single: bool) -> None:
    """Have `rebase` build down to exp(-depth) in each row, for use while |y| ≤ `leeway`."""
    state = dual.state[0]
    state.depth, state.leeway, state.single = depth, leeway, single


@helper
def rebase(team: Team, dual: Dual) -> None:
    """Absorb y into the base, and build the kernel there."""
    state = dual.state[0]
    vectors.add_scaled(dual.gibbs.base[: dual.y.size], state.reg, dual.y)
    vectors.fill(dual.y, 0.0)
    build(dual.gibbs, team, dual.block, state.reg, state.depth, state.single)
    update_offsets(dual)


@inline
def update_offsets(dual: Dual) -> None:
    """Follow up the building of a kernel."""
    state, reg, rho = dual.state[0], dual.state[0].reg, dual.row_rho
    base, floor = dual.gibbs.base[: dual.y.size], dual.gibbs.floor[: dual.a.size]
    state.column_offset = vectors.dot(dual.b, base) / reg
    if rho == np.inf:
        state.row_offset = vectors.dot(dual.a, floor) / reg
    else:
        vectors.set_scaled(dual.spare, -1 / (rho + reg), floor)
        state.row_offset = _tilt(dual.a, dual.spare, dual.x.weights)
    rows = vectors.dot_magnitudes(dual.x.weights, floor)
    state.magnitude = (rows + vectors.dot_magnitudes(dual.wanted, base)) / reg


@inline
def rounding(dual: Dual) -> float:
    """The relative error that storing the potentials in float64 puts on the plan's entries."""
    return 2.0**-52 * (dual.state[0].magnitude + 1)


@inline
def has_drifted(dual: Dual) -> bool:
    """Whether y could raise dropped entries to matter."""
    return vectors.largest_magnitude(dual.y) > dual.state[0].leeway


@inline
def _set_scaling(dual: Dual) -> None:
    for j in range(0, dual.y.size, WIDTH):
        store(dual.x.v, j, exp(load(dual.y, j)))


@inline
def _set_gradient(dual: Dual) -> float:
    """Follow up a sweep, and return the L1 error."""
    x, state = dual.x, dual.state[0]
    if dual.row_rho < np.inf:
        mass = vectors.total(x.sums)
        vectors.set_scaled(x.sums, 1 / mass, x.sums)
        vectors.set_scaled(x.u, 1 / mass, x.u)
        state.log_row_mass = state.row_offset + math.log(mass)
    if dual.column_rho < np.inf:
        read_potential(dual, dual.gradient)
        vectors.set_scaled(dual.gradient, -1 / dual.column_rho, dual.gradient)
        state.log_column_mass = _tilt(dual.b, dual.gradient, dual.wanted)
    error = simd.double(0.0)
    for j in range(0, x.v.size, WIDTH):
        gap = load(dual.wanted, j) - load(x.sums, j)
        store(dual.gradient, j, gap)
        error += simd.absolute(gap)
    return simd.total(error)


@inline
def evaluate_inline(team: Team, dual: Dual) -> float:
    """`evaluate`, for the inner loop. To pass a `Dual` takes a fifth as long as a tiny sweep."""
    reg, rho = dual.state[0].reg, dual.row_rho
    _set_scaling(dual)
    sweep(dual.gibbs, team, dual.block, dual.x, reg / (rho + reg), dual.x.v)
    error = _set_gradient(dual)
    keep_if_best(dual, dual.y, error)
    note_left(team, dual.state[0].least_error)
    return error


@helper
def evaluate(team: Team, dual: Dual) -> float:
    """One sweep. Set the gradient, and return the L1 error."""
    return evaluate_inline(team, dual)


@helper
def certify(team: Team, dual: Dual, tol: float) -> tuple[float, float]:
    """Repeat the latest sweep in float64 on the true costs. Return the error and ⟨P, C⟩.

    `rebase` must come before the next sweep of a stored kernel.
    """
    reg, rho = dual.state[0].reg, dual.row_rho
    if rounding(dual) > 1e-3 * tol:  # Measure the very numbers that will be stored.
        rebase(team, dual)
    _set_scaling(dual)
    # Only entries below the rounding of their row's mass and cost are skipped.
    depth = 37.0 + math.log(dual.y.size) + 2 * vectors.largest_magnitude(dual.y)
    depth += math.log(1 + vectors.largest_magnitude(dual.gibbs.base[: dual.y.size]) / reg)
    cost = swept_cost(dual.gibbs, team, dual.block, depth)
    if not math.isnan(cost):
        return vectors.total_magnitude(dual.gradient), cost
    cost = measure(dual.gibbs, team, dual.block, dual.x, reg / (rho + reg), depth, dual.spare)
    if rho < np.inf:
        cost /= vectors.total(dual.x.sums)
    return _set_gradient(dual), cost


@helper
def value(dual: Dual) -> float:
    """The dual value over reg, up to a constant, as of the latest sweep."""
    state, reg = dual.state[0], dual.state[0].reg
    if dual.column_rho < np.inf:
        columns = -dual.column_rho * state.log_column_mass / reg
    else:
        columns = state.column_offset + vectors.dot(dual.b, dual.y)
    if dual.row_rho < np.inf:
        return columns - (dual.row_rho + reg) * state.log_row_mass / reg
    logs = simd.double(0.0)
    for i in range(0, dual.a.size, WIDTH):
        logs = fma(log(load(dual.x.z, i)), load(dual.a, i), logs)
    return columns + (state.row_offset - simd.total(logs))


@inline
def value_noise(dual: Dual) -> float:
    """How far two results of `value` can differ by rounding alone."""
    leverage = 0.0
    for rho in dual.row_rho, dual.column_rho:
        leverage = max(leverage, rho / dual.state[0].reg if rho < np.inf else 0.0)
    noise = 2.0**-48 * (dual.state[0].magnitude + 40 + leverage)
    return noise + 2.0**-22 * (1 + leverage) * dual.state[0].single
