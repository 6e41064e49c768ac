"""The dual problem as a concave function of y, where h = gibbs.base + reg·y.

Its gradient is the column masses wanted, less those of the plan. Everything is at unit mass. In an
unbalanced problem the best common shift of the potentials has a closed form, which leaves a
balanced problem whose marginals lean on the potentials: a·exp(-f/ρ) and b·exp(-g/ρ), normalised.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.elementary import exp, log
from fastot._kernels.entropic import vectors
from fastot._kernels.entropic.gibbs import Gibbs, Scalings, build, sweep
from fastot._kernels.ground import Block
from fastot._kernels.simd import WIDTH, fma, load, store
from fastot._kernels.types import Floats
from fastot._runtime.compile import helper, inline
from fastot._runtime.lanes import Team

ROW_ARRAYS, COLUMN_ARRAYS = 5, 7
# The entries of `Dual.scalars`.
REG, RHO, DEPTH, TRUNCATED, OFFSET, MAGNITUDE, LOG_ROW_MASS, LOG_COLUMN_MASS, SCALARS = range(9)


class Dual(NamedTuple):
    """A problem and the current point. Arrays are padded to whole vectors, with empty bins."""

    block: Block
    gibbs: Gibbs
    x: Scalings
    a: Floats
    b: Floats
    log_b: Floats
    y: Floats
    wanted: Floats  # the column masses
    gradient: Floats
    spare: Floats  # as long as `a`
    scalars: Floats


@inline
def new_dual(
    block: Block,
    gibbs: Gibbs,
    a: Floats,
    b: Floats,
    rho: float,
    rows: Floats,
    columns: Floats,
    scalars: Floats,
) -> Dual:
    """Lay a problem out in ROW_ARRAYS `rows` and COLUMN_ARRAYS `columns`; `helper` callers only."""
    n, m = simd.padded(a.size), block.stride
    x = Scalings(columns[:m], rows[:n], rows[n : 2 * n], rows[2 * n : 3 * n], columns[m : 2 * m])
    dual = Dual(
        block, gibbs, x, rows[3 * n : 4 * n], columns[2 * m : 3 * m], columns[3 * m : 4 * m],
        columns[4 * m : 5 * m], columns[5 * m : 6 * m], columns[6 * m : 7 * m], rows[4 * n : 5 * n],
        scalars,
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
    scalars[RHO], scalars[LOG_COLUMN_MASS] = rho, 0.0
    return dual


@inline
def place(dual: Dual, g: Floats, reg: float) -> None:
    """Make the potential g, at `reg`, the current point. `rebase` must follow."""
    dual.scalars[REG] = reg
    for j in range(0, dual.y.size, WIDTH):
        store(dual.gibbs.base, j, fma(load(dual.log_b, j), reg, load(g, j)))
        store(dual.y, j, 0.0)


@inline
def read_potential(dual: Dual, g: Floats) -> None:
    """The current point as a potential."""
    for j in range(0, dual.y.size, WIDTH):
        offset = load(dual.y, j) - load(dual.log_b, j)
        store(g, j, fma(offset, dual.scalars[REG], load(dual.gibbs.base, j)))


@helper
def _lean(mass: Floats, exponent: Floats, out: Floats) -> float:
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


@helper
def rebase(team: Team, dual: Dual, depth: float) -> None:
    """Absorb y into the base, and compute the kernel there, down to exp(-depth) in each row."""
    gibbs, scalars, reg, rho = dual.gibbs, dual.scalars, dual.scalars[REG], dual.scalars[RHO]
    base, floor = gibbs.base[: dual.y.size], gibbs.floor[: dual.a.size]
    vectors.add_scaled(base, reg, dual.y)
    vectors.fill(dual.y, 0.0)
    scalars[DEPTH], scalars[TRUNCATED] = depth, build(team, gibbs, dual.block, reg, depth)
    if rho == np.inf:
        scalars[OFFSET] = (vectors.dot(dual.a, floor) + vectors.dot(dual.b, base)) / reg
    else:
        vectors.set_scaled(dual.spare, -1 / (rho + reg), floor)
        scalars[OFFSET] = _lean(dual.a, dual.spare, dual.x.weights)
    magnitude = 0.0
    for i in range(dual.block.rows.size):
        magnitude += dual.x.weights[i] * abs(floor[i])
    for j in range(dual.block.columns.size):
        magnitude += dual.wanted[j] * abs(base[j])
    scalars[MAGNITUDE] = magnitude / reg


@inline
def rounding(dual: Dual) -> float:
    """The relative error that storing the potentials in float64 puts on the plan's entries."""
    return 2.0**-52 * (dual.scalars[MAGNITUDE] + 1)


@inline
def has_drifted(dual: Dual) -> bool:
    """Whether y could raise dropped entries to matter, or leave the range of float64."""
    limit = 0.5 * dual.scalars[DEPTH] if dual.scalars[TRUNCATED] else 40.0
    return vectors.largest_magnitude(dual.y) > limit


@helper
def evaluate(team: Team, dual: Dual) -> tuple[float, float]:
    """One sweep. Set the gradient, and return the dual value over reg and the L1 error."""
    x, scalars, reg, rho = dual.x, dual.scalars, dual.scalars[REG], dual.scalars[RHO]
    for j in range(0, x.v.size, WIDTH):
        store(x.v, j, exp(load(dual.y, j)))
    sweep(team, dual.gibbs, dual.block, x, reg / (rho + reg))
    if rho == np.inf:
        logs = simd.double(0.0)
        for i in range(0, x.z.size, WIDTH):
            logs = fma(log(load(x.z, i)), load(dual.a, i), logs)
        value = scalars[OFFSET] + (vectors.dot(dual.b, dual.y) - simd.total(logs))
    else:
        mass = vectors.total(x.sums)
        vectors.set_scaled(x.sums, 1 / mass, x.sums)
        vectors.set_scaled(x.u, 1 / mass, x.u)
        read_potential(dual, dual.gradient)
        vectors.set_scaled(dual.gradient, -1 / rho, dual.gradient)
        scalars[LOG_ROW_MASS] = scalars[OFFSET] + math.log(mass)
        scalars[LOG_COLUMN_MASS] = _lean(dual.b, dual.gradient, dual.wanted)
        value = -((rho + reg) * scalars[LOG_ROW_MASS] + rho * scalars[LOG_COLUMN_MASS]) / reg
    error = simd.double(0.0)
    for j in range(0, x.v.size, WIDTH):
        gap = load(dual.wanted, j) - load(x.sums, j)
        store(dual.gradient, j, gap)
        error += simd.absolute(gap)
    return value, simd.total(error)


@inline
def value_noise(dual: Dual) -> float:
    """How far two values of `evaluate` can differ by rounding alone."""
    leverage = dual.scalars[RHO] / dual.scalars[REG]
    return 2.0**-48 * (dual.scalars[MAGNITUDE] + 40 + (leverage if leverage < np.inf else 0.0))
