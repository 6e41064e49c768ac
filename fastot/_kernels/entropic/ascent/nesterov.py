"""Sinkhorn's own update with Nesterov's momentum.

The momentum restarts when it points downhill, in place of a known curvature (O'Donoghue and Candès
2015, "Adaptive restart for accelerated gradient schemes").

This needs column sums that are right however small, which a truncated kernel cannot give. In
return, light columns keep up with the heavy ones, so smooth tails cost no extra sweeps.
"""

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import log
from fastot._kernels.base.simd import WIDTH, Vector, fma, load, store
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.ascent.dual import (
    Dual,
    evaluate,
    hardness,
    has_drifted,
    rebase,
    rounding,
)
from fastot._kernels.entropic.gibbs.separable import Separable
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, stopped

_STRETCH = 0.3  # With full momentum, steps are stable up to 4/3 of their length.
_KEPT = 0.7  # of the run of good steps, after a bad one


@inline
def lengthened(step: Vector, reg: float) -> Vector:
    """A plain step, stretched as far as it is short enough for the dual to be a parabola."""
    short = simd.maximum(simd.minimum(step, _STRETCH * reg), -_STRETCH * reg)
    return simd.fma(short, _STRETCH, step)


@inline
def momentum(run: float, slope: float) -> tuple[float, float]:
    """The share of the latest move to repeat, given the slope along it, and the new `run`."""
    return (run / (run + 3), run + 1) if slope >= 0 else (0.0, _KEPT * run)


@helper
def maximise(
    kernel: Separable, team: Team, dual: Dual, work: Floats, error: float, tol: float,
    negligible: float, budget: int,
) -> tuple[bool, int]:  # fmt: skip
    """As `lbfgs.maximise`, but no column is `negligible`."""
    travel = work[: dual.y.size]  # the way between the ends of two plain steps
    kept = hardness(dual.state[0].reg, dual.column_rho)
    vectors.fill(travel, 0.0)
    sweeps, run, carried = 1, 0.0, 0.0
    while error > max(tol, 0.5 * rounding(dual)):
        if sweeps >= budget or stopped(team):
            return False, sweeps
        for j in range(0, travel.size, WIDTH):
            wanted, sums = load(dual.wanted, j), load(dual.x.sums, j)
            ratio = simd.maximum(wanted, 1e-300) / simd.maximum(sums, 1e-300)
            step = lengthened(log(simd.maximum(ratio, 1e-300)) * kept, 1.0)
            step = simd.where_less(0.0, load(dual.b, j), step, 0.0)
            store(dual.y, j, load(dual.y, j) + step)
            store(travel, j, fma(load(travel, j), carried, step))
        carried, run = momentum(run, vectors.dot(dual.gradient, travel))
        vectors.add_scaled(dual.y, carried, travel)
        if has_drifted(dual):
            rebase(team, dual)
        error, sweeps = evaluate(team, dual), sweeps + 1
    return True, sweeps
