"""A guess at the dual's Hessian, from the sample of a streamed plan.

It is the Laplacian of the graph whose edges are the plan's entries, as in `newton`. The sample is
scaled to the marginals of each new point, so only the smooth part of a step suffers from its noise.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.simd import WIDTH, load, store, where_less
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.ascent.dual import Dual, hardness
from fastot._kernels.entropic.gibbs import pieces
from fastot._kernels.entropic.gibbs.gibbs import Gibbs, group_count
from fastot._kernels.entropic.gibbs.sample import Sample, row
from fastot._kernels.entropic.gibbs.sweep import gather
from fastot._runtime.compile import helper, inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team, share, spread, stopped

LEAST_RADIUS = 6.0  # of a column's step, in units of reg
_GROUPS = 8
_BALANCINGS = 4
_FORCING, _MOST_PRODUCTS = 0.03, 200  # of conjugate gradients


class ScaledSample(NamedTuple):
    """The sample S as the plan u·S·v, where z is S·v and u is the rows' weights over z."""

    sample: Sample
    v: Floats
    z: Floats
    weights: Floats
    partial: Floats  # a row of column sums for each group
    groups: int
    spare: Floats  # five arrays as long as v, end to end


@helper
def _trip_worker(team: Team, thread: int, plan: ScaledSample, x: Floats, divides: bool) -> None:
    sample, n = plan.sample, plan.sample.counts.size
    for group in share(team, thread, plan.groups):
        sums = plan.partial[group * x.size : (group + 1) * x.size]
        vectors.fill(sums, 0.0)
        for i in range(n * group // plan.groups, n * (group + 1) // plan.groups):
            (columns, shares), count = row(sample, i), sample.counts[i]
            z = other = 0.0  # Two sums hide the time of an addition.
            for k in range(count):
                z, other = other, z + shares[k] * x[columns[k]]
            z += other
            if divides:
                plan.z[i] = z = max(z, 1e-100)
            u = plan.weights[i] / z if divides else plan.weights[i] * z
            for k in range(count):
                sums[columns[k]] += u * shares[k]


@inline
def _trip(team: Team, plan: ScaledSample, x: Floats, divides: bool, out: Floats) -> None:
    """out = v∘Sᵀ·(the weights times S·x, or over it). Dividing also sets z to S·x."""
    spread(team, _trip_worker, (plan, x, divides))
    gather(team, plan.partial, plan.groups, plan.v, out)


@helper
def lay_out(team: Team, dual: Dual) -> ScaledSample:
    """For `helper` callers only."""
    gibbs: Gibbs = dual.gibbs  # type: ignore[assignment]  # No other kind is streamed.
    stream = pieces.lay_out(gibbs.stream, dual.block, team.n_threads)
    n, m = dual.a.size, dual.y.size
    groups = min(_GROUPS, group_count(dual.block.rows.size, m))
    v, spare = stream.columns[:m], stream.columns[m:]
    return ScaledSample(
        stream.sample, v, stream.rows[:n], stream.rows[n:], gibbs.partial, groups, spare
    )


@helper
def balance(team: Team, dual: Dual, plan: ScaledSample, aims: Floats, sums: Floats) -> None:
    """Scale the sample to this point's rows, and its columns' `sums` towards their `aims`."""
    x = dual.x
    for j in range(0, sums.size, WIDTH):
        store(plan.v, j, load(x.v, j) / load(plan.sample.origin, j))
    for i in range(0, dual.a.size, WIDTH):
        store(plan.weights, i, load(x.u, i) * load(x.z, i))
    for left in range(_BALANCINGS, -1, -1):
        _trip(team, plan, plan.v, True, sums)
        for j in range(0, sums.size if left else 0, WIDTH):
            factor = (load(aims, j) + 1e-200) / load(sums, j)
            store(plan.v, j, load(plan.v, j) * simd.maximum(simd.minimum(factor, 4.0), 0.25))


@helper
def _fit(
    team: Team, dual: Dual, plan: ScaledSample, diagonal: Floats, sums: Floats, radii: Floats
) -> None:
    """Scale the sample to this point, and damp it so that a step stays within about the `radii`.

    Its column sums become the logarithmic means of the wanted ones and the plan's. A column alone
    then gets Sinkhorn's own update. So does one that the sample misses, until its radius grows.
    """
    means, reg = diagonal, dual.state[0].reg
    for j in range(0, sums.size, WIDTH):
        wanted, got = load(dual.wanted, j), load(dual.x.sums, j)
        store(means, j, simd.fma(simd.sqrt(wanted * got), 4.0, wanted + got) / 6 + 1e-200)
    balance(team, dual, plan, means, sums)
    for j in range(0, sums.size, WIDTH):
        mean, got, radius = load(means, j), load(sums, j), load(radii, j)
        damping = simd.absolute(load(dual.gradient, j)) / radius + 1e-12 * mean
        damping += load(dual.wanted, j) * (reg / dual.column_rho)
        missed = simd.maximum(mean * LEAST_RADIUS**2 / (radius * radius), got)
        store(diagonal, j, where_less(got, 0.5 * mean, missed, got) + damping)
    for i in range(dual.block.rows.size):
        plan.weights[i] *= hardness(reg, dual.row_rho) / plan.z[i] ** 2


@on_demand
def apply_inverse(team: Team, dual: Dual, step: Floats, negligible: float, radii: Floats) -> None:
    """Turn a gradient into its `step`, by conjugate gradients. Negligible columns only follow."""
    plan = lay_out(team, dual)
    m, spare = step.size, plan.spare
    diagonal, residual, direction = spare[:m], spare[m : 2 * m], spare[2 * m : 3 * m]
    product, scaled = spare[3 * m : 4 * m], spare[4 * m :]
    _fit(team, dual, plan, diagonal, product, radii)
    for j in range(0, m, WIDTH):
        mass = simd.maximum(load(dual.wanted, j), load(dual.x.sums, j))
        store(residual, j, where_less(negligible, mass, load(step, j), 0.0))
    # No step changes the total mass, so its rounding must go.
    vectors.add_scaled(residual, -vectors.total(residual), dual.wanted)
    vectors.fill(step, 0.0)
    vectors.fill(direction, 0.0)
    aim = former = np.inf
    for count in range(_MOST_PRODUCTS):
        for j in range(0, m, WIDTH):
            store(scaled, j, load(residual, j) / load(diagonal, j))
        size = vectors.dot(residual, scaled)
        aim = aim if count else _FORCING**2 * size
        if not size > aim or stopped(team):
            break
        for j in range(0, m, WIDTH):
            store(direction, j, simd.fma(load(direction, j), size / former, load(scaled, j)))
            store(scaled, j, load(direction, j) * load(plan.v, j))
        _trip(team, plan, scaled, False, product)
        for j in range(0, m, WIDTH):
            store(product, j, load(diagonal, j) * load(direction, j) - load(product, j))
        length, former = size / vectors.dot(direction, product), size
        if not 0 < length < np.inf:  # Rounding has swamped the curvature.
            break
        vectors.add_scaled(step, length, direction)
        vectors.add_scaled(residual, -length, product)


@inline
def adapt_radii(radii: Floats, step: Floats, before: Floats, after: Floats, largest: float) -> None:
    """Follow up a step, given the gradient `before` and `after` it.

    A column's radius grows if it went far and its gradient has held, as where a distant point
    still has no partner. The others shrink, so that the sample's noise throws none about.
    """
    for j in range(0, radii.size, WIDTH):
        radius, gradient = load(radii, j), load(after, j)
        uphill = where_less(0.0, gradient, load(step, j), 0.0 - load(step, j))
        half = simd.absolute(load(before, j)) / 2
        uphill = where_less(half, simd.absolute(gradient), uphill, 0.0)
        radius = where_less(radius, uphill * 2.2, radius * 2, radius * 0.25)
        store(radii, j, simd.minimum(simd.maximum(radius, LEAST_RADIUS), largest))
