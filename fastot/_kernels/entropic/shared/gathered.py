"""Easy pairs of sparse images, whose kernel is gathered from tables that all pairs share.

On a grid, a cost depends on the offset between two bins alone. So the tables have an entry for each
offset, and fit the first cache. Adjacent columns are adjacent there too, and are read a *run* of at
most WIDTH at a time. The sweeps are `sinkhorn.scale`. A pair that it does not solve is DECLINED.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import dense, methods, simd, status, vectors
from fastot._kernels.base.elementary import log
from fastot._kernels.base.simd import WIDTH, fma, load, store
from fastot._kernels.base.types import Floats, Indices, Ints, Records, Singles, signed, unsigned
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic import sinkhorn
from fastot._kernels.entropic.ascent import anderson, smooth
from fastot._kernels.entropic.ascent.objective import checked
from fastot._kernels.entropic.ascent.stages import SINGLE_NOISE, negligible_mass
from fastot._kernels.entropic.sinkhorn import ColumnScaling
from fastot._kernels.model.block import STRIP
from fastot._kernels.model.ground import Ground, Pair, Side
from fastot._kernels.model.solvers import Account, Entropic
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team

_Four = tuple[int, int, int, int]


class Gathered(NamedTuple):
    """The solver. K[i, j] = exp(-C[i, j] / reg) is at ``centre + place[j] - place[i]``."""

    entropic: Entropic
    place: Ints
    centre: int
    singles: Singles  # All three are padded by a vector.
    doubles: Floats
    weighted: Floats  # K∘C / reg


def with_tables(solver: Entropic, place: Ints, costs: Floats) -> Gathered:
    """`costs` has an entry for each offset."""
    exponents = np.append(costs, np.zeros(WIDTH)) / solver.reg
    kernel = np.exp(-exponents)
    singles = np.where(kernel < 1e-30, 0, kernel).astype(np.float32)  # no denormals
    return Gathered(solver, place, costs.size // 2, singles, kernel, kernel * exponents)


class GatheredSpace(NamedTuple):
    kernel: Singles
    singles: Singles  # the vectors of a `Dense`
    memory: Floats  # for `anderson`
    a: Floats
    z: Floats  # K v
    columns: ColumnScaling  # with a vector to spare, for a run to spill over
    run_v: Floats  # v and Kᵀu, with a whole vector for each run
    run_sums: Floats
    starts: Ints  # of each run, in the tables
    firsts: Indices  # each run's first column, and then the number of columns


@allocating
def new_workspace(
    solver: Gathered, ground: Ground, n: int, m: int, n_threads: int, tiles: Floats
) -> GatheredSpace:
    n = m = max(n, m)  # A pair may be turned.
    height, stride = dense.shape(n, m)
    entries = min(height * stride, smooth.MOST_ENTRIES + 2 * WIDTH * (height + stride))
    wide = stride + WIDTH
    return GatheredSpace(
        aligned(entries // 2 + WIDTH).view(np.float32),
        smooth.new_vectors(n, m),
        aligned(anderson.memory_size(stride)),
        aligned(height),
        aligned(height),
        ColumnScaling(aligned(wide), aligned(wide), aligned(wide), aligned(wide), np.empty(0)),
        aligned(WIDTH * m),
        aligned(WIDTH * m),
        np.empty(m, np.int64),
        np.empty(m + 1, np.uint32),
    )


@inline
def _find_runs(solver: Gathered, columns: Indices, space: GatheredSpace) -> int:
    count = length = 0
    for j in range(columns.size):
        start = solver.centre + solver.place[columns[j]]
        if j == 0 or length == WIDTH or start != space.starts[count - 1] + length:
            space.starts[count], space.firsts[count], count, length = start, j, count + 1, 0
        length += 1
    space.firsts[count] = columns.size
    return count


@helper
def _gather(solver: Gathered, rows: Indices, runs: int, space: GatheredSpace, stride: int) -> None:
    """Each vector spills over the next run, or over the next row, before that is written."""
    for i in range(rows.size):
        place, at = solver.place[rows[i]], i * stride
        for run in range(runs):
            entries = load(solver.singles, space.starts[run] - place)
            store(space.kernel, at + signed(space.firsts[run]), entries)
        for j in range(signed(space.firsts[runs]), stride, WIDTH):
            store(space.kernel, at + j, 0.0)


@inline
def _sum_rows(table: Floats, places: _Four, runs: int, space: GatheredSpace) -> tuple[float, ...]:
    """The products of four rows with v. One table at a time leaves the sums in registers."""
    z0 = z1 = z2 = z3 = simd.double(0.0)
    for run in range(runs):
        at, v = space.starts[run], load(space.run_v, WIDTH * run)
        z0, z1 = fma(load(table, at - places[0]), v, z0), fma(load(table, at - places[1]), v, z1)
        z2, z3 = fma(load(table, at - places[2]), v, z2), fma(load(table, at - places[3]), v, z3)
    return simd.totals(z0, z1, z2, z3)


@helper
def _measure(solver: Gathered, rows: Indices, runs: int, space: GatheredSpace) -> float:
    """One sweep in float64, from v by runs. Set K v and Kᵀu, and return ⟨P, C⟩ / reg."""
    a, z, sums = space.a, space.z, space.run_sums
    kernel, weighted, last, cost = solver.doubles, solver.weighted, rows.size - 1, 0.0
    vectors.fill(sums[: WIDTH * runs], 0.0)
    for i in range(0, rows.size, STRIP):
        p0, p1 = solver.place[rows[i]], solver.place[rows[min(i + 1, last)]]
        p2, p3 = solver.place[rows[min(i + 2, last)]], solver.place[rows[min(i + 3, last)]]
        products = _sum_rows(kernel, (p0, p1, p2, p3), runs, space)
        costs = _sum_rows(weighted, (p0, p1, p2, p3), runs, space)
        u = (
            a[i] / products[0],
            a[i + 1] / products[1],
            a[i + 2] / products[2],
            a[i + 3] / products[3],
        )
        for k in range(STRIP):
            z[unsigned(i + k)], cost = products[k], cost + u[k] * costs[k]
        for run in range(runs):
            at = space.starts[run]
            upper = fma(load(kernel, at - p0), u[0], load(kernel, at - p1) * u[1])
            lower = fma(load(kernel, at - p2), u[2], load(kernel, at - p3) * u[3])
            store(sums, WIDTH * run, load(sums, WIDTH * run) + (upper + lower))
    return cost


@inline
def _pad(side: Side, out: Floats) -> float:
    """Copy the masses to `out`, and return the least."""
    vectors.fill(out, 0.0)
    least = np.inf
    for k in range(side.mass.size):
        out[k], least = side.mass[k], min(side.mass[k], least)
    return least


@inline
def _certify(
    solver: Gathered, rows: Indices, runs: int, space: GatheredSpace, x: ColumnScaling
) -> tuple[float, float, float]:
    """The error, and the cost and the objective over reg, at unit mass."""
    for run in range(runs):
        first = signed(space.firsts[run])
        own = simd.where_less(simd.ramp(), signed(space.firsts[run + 1]) - first, 1.0, 0.0)
        store(
            space.run_v, WIDTH * run, simd.where_less(0.0, own, load(space.columns.v, first), 0.0)
        )
    cost = _measure(solver, rows, runs, space)
    for run in range(runs):
        store(space.columns.step, signed(space.firsts[run]), load(space.run_sums, WIDTH * run))
    error = objective = simd.double(0.0)
    for j in range(0, x.b.size, WIDTH):
        b, v = load(x.b, j), load(x.v, j)
        error += simd.where_less(0.0, b, simd.absolute(b - v * load(x.step, j)), 0.0)
        objective += simd.where_less(0.0, b, b * log(v / b), 0.0)
    for i in range(0, rows.size, WIDTH):
        a = load(space.a, i)
        objective -= simd.where_less(0.0, a, a * log(load(space.z, i)), 0.0)
    return simd.total(error), cost, simd.total(objective)


@helper
def solve(
    solver: Gathered, team: Team, pair: Pair, space: GatheredSpace, nodes: Records
) -> Account:
    """Solve a balanced problem of under `smooth.MOST_ENTRIES` entries, or decline it."""
    a, b, reg, tol = pair.a, pair.b, solver.entropic.reg, solver.entropic.tol
    kernel = dense.lay_out(space.kernel, space.singles, a.bins.size, b.bins.size)
    x, width = space.columns, kernel.b.size
    x = ColumnScaling(x.b[:width], x.v[:width], x.log_v[:width], x.step[:width], x.best)
    if _pad(b, x.b) < negligible_mass(tol, width):
        return Account(status.DECLINED, 0.0, 0.0, 0.0, 0, 0, 0, methods.ANY)
    _pad(a, space.a[: kernel.a.size])
    smooth.set_masses(kernel, space.a)
    runs = _find_runs(solver, b.bins, space)
    _gather(solver, a.bins, runs, space, kernel.v.size)
    aim, budget = tol - SINGLE_NOISE, min(smooth.MOST_SWEEPS, solver.entropic.max_iter - 1)
    error, _, sweeps = sinkhorn.scale(kernel, x, space.memory, aim, budget)
    cost = objective = np.inf
    if error <= aim:
        error, cost, objective = _certify(solver, a.bins, runs, space, x)
    mass = pair.totals[0]
    cost, objective = mass * reg * cost, mass * reg * objective
    account = Account(status.SOLVED, cost, objective, error, sweeps, 0, 0, methods.ANY)
    return checked(account, mass if error <= tol else np.inf, reg)
