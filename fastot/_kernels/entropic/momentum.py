"""Climb the dual at one reg, by Sinkhorn's own update with Nesterov's momentum.

This needs column sums that are right however small, which a truncated kernel cannot give. In
return, light columns keep up with the heavy ones, so smooth tails cost no extra sweeps.
"""

from fastot._kernels import simd
from fastot._kernels.elementary import log
from fastot._kernels.entropic import vectors
from fastot._kernels.entropic.dual import REG, RHO, Dual, evaluate, has_drifted, rebase, rounding
from fastot._kernels.nesterov import lengthened, momentum
from fastot._kernels.simd import WIDTH, fma, load, store
from fastot._kernels.types import Floats
from fastot._runtime.compile import helper
from fastot._runtime.lanes import Team, stopped


@helper
def glide(team: Team, dual: Dual, travel: Floats, tol: float, budget: int) -> tuple[bool, int]:
    """As `climb`. `travel` is scratch, for the way from one plain step's end to the next."""
    softness = 1 / (1 + dual.scalars[REG] / dual.scalars[RHO])
    vectors.fill(travel, 0.0)
    sweeps, run, carried = 1, 0.0, 0.0
    while evaluate(team, dual) > max(tol, 0.5 * rounding(dual)):
        if sweeps >= budget or stopped(team):
            return False, sweeps
        for j in range(0, travel.size, WIDTH):
            wanted, sums = load(dual.wanted, j), load(dual.x.sums, j)
            ratio = simd.maximum(wanted, 1e-300) / simd.maximum(sums, 1e-300)
            step = lengthened(log(simd.maximum(ratio, 1e-300)) * softness, 1.0)
            step = simd.where_less(0.0, load(dual.b, j), step, 0.0)
            store(dual.y, j, load(dual.y, j) + step)
            store(travel, j, fma(load(travel, j), carried, step))
        carried, run = momentum(run, vectors.dot(dual.gradient, travel))
        vectors.add_scaled(dual.y, carried, travel)
        if has_drifted(dual):
            rebase(team, dual)
        sweeps += 1
    return True, sweeps
