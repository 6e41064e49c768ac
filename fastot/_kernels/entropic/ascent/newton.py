"""Maximise the dual at one reg by a damped Newton method, for problems where sweeps are slow.

In y, the dual's Hessian is minus diag(Pᵀ1) - Pᵀ·diag(1/P1)·P: the Laplacian of the graph whose
edges are the plan's entries, seen from the columns. Conjugate gradients solve for the step with
products by that very Hessian, each of which costs a sweep. A factor of a sparse sample of the graph
only preconditions them, so an unlucky sample costs time, and spoils no step.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.simd import WIDTH, fma, load, store
from fastot._kernels.base.types import Floats
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.ascent.dual import Dual, evaluate, hardness, rounding
from fastot._kernels.entropic.ascent.line_search import search
from fastot._kernels.entropic.ascent.sparsify import Contraction, new_contraction, sparsify
from fastot._kernels.entropic.gibbs import laplacian
from fastot._kernels.entropic.gibbs.kinds import sweep
from fastot._kernels.entropic.gibbs.laplacian import Laplacian
from fastot._kernels.entropic.gibbs.sweep import LINEAR, Scalings
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, stopped

_FIRST_RADIUS, _LEAST_RADIUS = 8.0, 2.0  # of a step, in units of reg
_PATIENCE = 14  # steps, for the error to halve
_FORCING = 0.3  # the share of the error that a step may leave, by the Hessian's prediction
_MOST_PRODUCTS = 30  # for one step
# A factor costs dozens of sweeps. It serves until the point is this far on, or a step this slow.
_STALE_DISTANCE, _STALE_PRODUCTS = 3.0, 5


class NewtonSpace(NamedTuple):
    graph: Laplacian
    clusters: Contraction
    columns: Floats  # those of a `_System`


class _System(NamedTuple):
    """(Hessian + damping)·step = gradient, with the vectors of conjugate gradients."""

    damping: Floats
    step: Floats
    residual: Floats
    direction: Floats
    product: Floats
    scratch: Floats


@allocating
def new_newton_space(n: int, m: int) -> NewtonSpace:
    return NewtonSpace(
        laplacian.new_laplacian(n, m), new_contraction(n, m), aligned(6 * simd.padded(m))
    )


@inline
def _damp(dual: Dual, system: _System, radius: float, error: float, negligible: float) -> None:
    """Set the right-hand side, and a damping that keeps every column's step within `radius`.

    The damping includes the curvature of an unbalanced problem's penalty on the columns.
    """
    softness = dual.state[0].reg / dual.column_rho
    for j in range(0, system.step.size, WIDTH):
        wanted, sums = load(dual.wanted, j), load(dual.x.sums, j)
        # Columns too light to matter only follow their neighbours.
        gradient = simd.where_less(negligible, simd.maximum(wanted, sums), wanted - sums, 0.0)
        gap, mass = simd.absolute(gradient), wanted + sums + 1e-200
        # The shares of the mass keep the system's condition within the reach of float64.
        damping = (gap + mass * (0.01 * error)) / radius + mass * 1e-15
        # A starved column's mass grows exponentially with its step, so it is held back further.
        damping += gap * gap / mass * 0.03
        store(system.damping, j, fma(wanted, softness, damping))
        store(system.residual, j, gradient)


@helper
def _precondition(team: Team, dual: Dual, space: NewtonSpace, damping: Floats, seed: int) -> None:
    n, m, graph = dual.block.rows.size, dual.block.columns.size, space.graph
    softness = dual.state[0].reg / dual.row_rho
    laplacian.clear(graph, n, m)
    for i in range(n):
        graph.leak[i] = dual.x.u[i] * dual.x.z[i] * softness + 1e-200
    for j in range(m):
        graph.leak[n + j] = damping[j]
    edges = sparsify(team, dual, space.clusters, graph, seed)
    laplacian.factorise(team, graph, n, m, edges, seed)


@inline
def _multiply(team: Team, dual: Dual, system: _System) -> None:
    """product = (Hessian + damping)·direction, where `dual.spare` holds the rows' part."""
    x, direction, product = dual.x, system.direction, system.product
    for j in range(0, direction.size, WIDTH):
        store(system.scratch, j, load(x.v, j) * load(direction, j))
    trip = Scalings(system.scratch, dual.spare, x.z, x.u, product)
    sweep(dual.gibbs, team, dual.block, trip, LINEAR, x.v)
    for j in range(0, direction.size, WIDTH):
        own = load(x.sums, j) * load(direction, j) - load(product, j)
        store(product, j, fma(load(system.damping, j), load(direction, j), own))


@helper
def _conjugate_gradients(
    team: Team, dual: Dual, graph: Laplacian, system: _System, aim: float, budget: int
) -> int:
    """Solve for the step until the residual's L1 norm is `aim`. Return the sweeps."""
    n, m = dual.block.rows.size, dual.block.columns.size
    residual, direction = system.residual, system.direction
    kept = hardness(dual.state[0].reg, dual.row_rho)
    for i in range(0, dual.a.size, WIDTH):
        store(dual.spare, i, load(dual.x.u, i) / load(dual.x.z, i) * kept)
    vectors.fill(system.step, 0.0)
    vectors.fill(direction, 0.0)
    former = np.inf
    for sweeps in range(1, budget + 1):
        vectors.set_scaled(system.scratch, 1.0, residual)
        laplacian.apply_inverse(graph, n, m, system.scratch)
        size = vectors.dot(residual, system.scratch)
        vectors.set_scaled(direction, size / former, direction)
        vectors.add_scaled(direction, 1.0, system.scratch)
        _multiply(team, dual, system)
        length, former = size / vectors.dot(direction, system.product), size
        if not 0 < length < np.inf:  # Rounding has swamped the curvature.
            return sweeps
        vectors.add_scaled(system.step, length, direction)
        vectors.add_scaled(residual, -length, system.product)
        if vectors.total_magnitude(residual) <= aim or stopped(team):
            return sweeps
    return budget


@helper
def maximise(
    team: Team, dual: Dual, space: NewtonSpace, tol: float, negligible: float, budget: int
) -> tuple[bool, int]:
    """Go on while the error keeps falling, on a kernel in float64.

    Say whether it got down to `tol`, or else to what float64 can resolve, and the sweeps.
    """
    m, x = dual.y.size, space.columns
    system = _System(
        x[:m], x[m : 2 * m], x[2 * m : 3 * m], x[3 * m : 4 * m], x[4 * m : 5 * m], x[5 * m : 6 * m]
    )
    error, height, sweeps, radius = evaluate(team, dual), np.nan, 1, _FIRST_RADIUS
    milestone, idle, distance, products, step = np.inf, 0, np.inf, 0, system.step
    while error > max(tol, 0.1 * rounding(dual) + 2e-15):
        milestone, idle = (0.5 * error, 0) if error < milestone else (milestone, idle + 1)
        if idle >= _PATIENCE or sweeps + 2 > budget or stopped(team):
            break
        _damp(dual, system, radius, error, negligible)
        if distance >= _STALE_DISTANCE or products > _STALE_PRODUCTS:
            _precondition(team, dual, space, system.damping, sweeps << 40)
            distance = 0.0
        allowed = min(_MOST_PRODUCTS, budget - sweeps - 1)
        products = _conjugate_gradients(team, dual, space.graph, system, _FORCING * error, allowed)
        sweeps += products

        reach, slope = vectors.largest_magnitude(step), vectors.dot(step, dual.gradient)
        if not slope > 0:
            break
        tried = min(1.0, radius / reach)
        line = tried, slope, height
        length, height, error, spent = search(team, dual, step, line, tol, budget - sweeps)
        sweeps, distance = sweeps + spent, distance + length * reach
        if length < tried:
            radius = max(_LEAST_RADIUS, radius / 4, length * reach)
        elif 2 * reach >= radius:
            radius *= 2
    return error <= max(tol, rounding(dual) + 1e-14), sweeps
