"""The objective and the potentials of a solution, in forms where no large terms cancel.

Scaling a or b only scales the optimal plan. So all follows from V, the least objective over plans
of mass 1 between histograms of mass 1. For masses A and B, and with κ = 2ρ + reg, an unbalanced
plan has the mass M·exp(-V/κ), where M = (A·B)^((ρ + reg)/κ) is its mass at no cost.
"""

import math

import numpy as np

from fastot._kernels import simd
from fastot._kernels.elementary import expm1
from fastot._kernels.entropic import vectors
from fastot._kernels.entropic.dual import REG, RHO, Dual, read_potential, read_rows
from fastot._kernels.entropic.result import unreachable
from fastot._kernels.ground import read_strip, strip_count, strip_rows
from fastot._kernels.simd import WIDTH, fma, load, store
from fastot._kernels.types import Floats
from fastot._runtime.compile import helper, inline
from fastot._runtime.lanes import Team, stopped

_FLAT = 1e-5  # Potentials below this share of reg have lost too many digits beside reg·log b.
_REFINEMENTS = 32  # Each gains 15 digits, and reg can exceed the costs by 300 or more.


@helper
def _soft_mean(mass: Floats, values: Floats, scale: float) -> float:
    """-scale·log Σ mass·exp(-values/scale), for masses that sum to 1. Their mean, at scale inf."""
    least, mean = np.inf, 0.0
    for k in range(mass.size):
        least, mean = min(least, values[k]), mean + mass[k] * values[k]
    if scale == np.inf:
        return mean
    change = total = 0.0
    for k in range(mass.size):
        change += mass[k] * math.expm1((least - values[k]) / scale)
        total += mass[k] * math.exp((least - values[k]) / scale)
    return least - scale * (math.log1p(change) if change > -0.5 else math.log(total))


@inline
def _centre(dual: Dual, f: Floats, g: Floats) -> float:
    """Shift g to a mean of 0 under the plan, and f with it. Return their mean size."""
    shift = vectors.dot(dual.x.sums, g)
    for j in range(0, g.size, WIDTH):
        store(g, j, load(g, j) - shift)
    for i in range(0, f.size, WIDTH):
        store(f, i, load(f, i) + shift)
    return vectors.dot_magnitudes(dual.a, f) + vectors.dot_magnitudes(dual.b, g)


@inline
def is_flat(dual: Dual, f: Floats, g: Floats) -> bool:
    """Read the potentials, centred. Say whether reg dwarfs them, so that the plan is about a⊗b."""
    reg = dual.scalars[REG]
    read_potential(dual, g)
    read_rows(dual, reg, f)
    return _centre(dual, f, g) < _FLAT * reg


@inline
def _corrected(potential: float, excess: float, reg: float) -> float:
    return potential - reg * math.log1p(max(excess, 2.0**-53 - 1))


@helper
def _refine(team: Team, dual: Dual, b: Floats, f: Floats, g: Floats) -> None:
    """Sinkhorn's updates for a flat problem, in expm1 and log1p, until the potentials settle."""
    block, reg, excess, shares = dual.block, dual.scalars[REG], dual.gradient, dual.best
    hardness, size = 1 / (1 + reg / dual.scalars[RHO]), np.inf
    for j in range(shares.size):
        shares[j] = b[j] if j < b.size else 0.0
    for _ in range(_REFINEMENTS):
        vectors.fill(excess, 0.0)
        for strip in range(strip_count(block.rows.size)):
            if stopped(team):
                return
            at = read_strip(block, strip, 0)
            for i in strip_rows(block, strip):
                total = simd.double(0.0)
                for j in range(0, g.size, WIDTH):
                    slack = load(g, j) - load(block.values, at + j)
                    total = fma(expm1((slack + f[i]) / reg), load(shares, j), total)
                f[i] = _corrected(f[i], simd.total(total), reg)
                for j in range(0, g.size, WIDTH):
                    slack = load(g, j) - load(block.values, at + j)
                    change = expm1((slack + hardness * f[i]) / reg)
                    store(excess, j, fma(change, dual.a[i], load(excess, j)))
                at += block.stride
        former, size = size, _centre(dual, f, g)
        if abs(former - size) <= 1e-12 * size:
            return
        for j in range(b.size):
            g[j] = hardness * _corrected(g[j], excess[j], reg)
        _centre(dual, f, g)


@inline
def divergence_of_masses(mass: float, given: float, log_ratio: float) -> float:
    """KL(mass | given), where `log_ratio` is log(given / mass) to full precision."""
    t = log_ratio
    if abs(t) > 0.01:
        return given - mass * (1 + t)
    return mass * t * t / 2 * (1 + t / 3 * (1 + t / 4 * (1 + t / 5 * (1 + t / 6))))


@helper
def settle(
    team: Team, dual: Dual, b: Floats, totals: tuple[float, float], f: Floats, g: Floats
) -> tuple[float, float]:
    """Write the latest sweep's potentials at the true masses. Return the mass and objective."""
    reg, rho, a = dual.scalars[REG], dual.scalars[RHO], dual.a[: dual.block.rows.size]
    if is_flat(dual, f, g):
        _refine(team, dual, b, f, g)
    for j in range(b.size):
        g[j] = g[j] if dual.b[j] else np.inf
    rows, columns = _soft_mean(a, f, rho + reg), _soft_mean(b, g, rho)
    if rho == np.inf:
        return totals[0], totals[0] * (rows + columns)

    # Shift g by the amount at which the rows and the columns ask for the same mass.
    log_a, log_b, kappa = math.log(totals[0]), math.log(totals[1]), 2 * rho + reg
    by_rho, by_reg, hardness = rho / kappa, reg / kappa, rho / (rho + reg)
    row_ratio = by_rho * (log_a - log_b) - by_reg * log_b  # log(A / M)
    column_ratio = by_rho * (log_b - log_a) - by_reg * log_a
    shift = by_rho * (rows + columns) - columns + rho * column_ratio
    for i in range(a.size):
        f[i] = (unreachable(f[i], rho + reg) - shift - reg * log_b) * hardness
    for j in range(b.size):
        g[j] = unreachable(g[j] + shift, rho)

    free = totals[0] * math.exp(-row_ratio)  # M
    objective = rho * divergence_of_masses(free, totals[0], row_ratio)
    objective += rho * divergence_of_masses(free, totals[1], column_ratio)
    objective += reg * divergence_of_masses(free, totals[0] * totals[1], by_rho * (log_a + log_b))
    objective -= free * (kappa * math.expm1(-(rows + columns) / kappa))
    return free * math.exp(-(rows + columns) / kappa), objective
