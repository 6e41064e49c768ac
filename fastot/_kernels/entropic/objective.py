"""The objective and the potentials of a solution, in forms where no large terms cancel.

Scaling a or b only scales the optimal plan. So all follows from V, the least objective over plans
of mass 1 between histograms of mass 1. For masses A and B, and with κ = 2ρ + reg, an unbalanced
plan has the mass M·exp(-V/κ), where M = (A·B)^((ρ + reg)/κ) is its mass at no cost.
"""

import math

import numpy as np

from fastot._kernels.base import status, vectors
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic import flat
from fastot._kernels.entropic.dual import REG, RHO, Dual
from fastot._kernels.entropic.result import unreachable
from fastot._kernels.model.solvers import Account
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team

_FLAT = 1e-5  # Below so many reg, a cost or an objective from plain scalings has lost digits.


@inline
def checked(account: Account, mass: float, reg: float) -> Account:
    """The account of a first attempt, or DECLINED if its values are too small or too large."""
    cost, objective = abs(account.cost), abs(account.objective)
    if _FLAT * reg * mass < min(cost, objective) and cost + objective < np.inf:
        return account
    return Account(status.DECLINED, 0.0, 0.0, 0.0, 0, 0, 0)


@helper
def soft_mean(mass: Floats, values: Floats, scale: float) -> float:
    """-scale·log Σ mass·exp(-values/scale), for masses that sum to 1."""
    least = np.inf
    for k in range(mass.size):
        least = min(least, values[k]) if mass[k] else least
    change = total = 0.0
    for k in range(mass.size):
        if mass[k]:
            change += mass[k] * math.expm1((least - values[k]) / scale)
            total += mass[k] * math.exp((least - values[k]) / scale)
    return least - scale * (math.log1p(change) if change > -0.5 else math.log(total))


@inline
def side_terms(
    plan: Floats, scale: float, shares: Floats, total: float, potential: Floats, rho: float
) -> tuple[float, float]:
    """One marginal's part of the primal objective, and its L1 distance from what is wanted."""
    objective = error = 0.0
    for k in range(shares.size):
        got, given = scale * plan[k], total * shares[k]
        objective += got * potential[k]
        error += abs(got - given * math.exp(-potential[k] / rho))
        if rho < np.inf:
            # A large rho magnifies the rounding of got / given, so a small gap goes by log1p.
            gap = got - given
            ratio = math.log1p(gap / given) if abs(gap) < given / 2 else math.log(got / given)
            objective += rho * ((got * ratio if got > 0 else 0.0) - gap)
    return objective, error


@inline
def _divergence(mass: float, given: float, log_ratio: float) -> float:
    """KL(mass | given), where `log_ratio` is log(given / mass) to full precision."""
    t = log_ratio
    if abs(t) > 0.01:
        return given - mass * (1 + t)
    return mass * t * t / 2 * (1 + t / 3 * (1 + t / 4 * (1 + t / 5 * (1 + t / 6))))


@inline
def unbalanced_optimum(
    least: float, totals: tuple[float, float], reg: float, rho: float
) -> tuple[float, float]:
    """The mass and the objective at these `totals`, where V is `least`."""
    log_a, log_b, kappa = math.log(totals[0]), math.log(totals[1]), 2 * rho + reg
    by_rho, by_reg = rho / kappa, reg / kappa
    row_ratio = by_rho * (log_a - log_b) - by_reg * log_b  # log(A / M)
    free = totals[0] * math.exp(-row_ratio)  # M
    objective = rho * _divergence(free, totals[0], row_ratio)
    objective += rho * _divergence(free, totals[1], by_rho * (log_b - log_a) - by_reg * log_a)
    objective += reg * _divergence(free, totals[0] * totals[1], by_rho * (log_a + log_b))
    objective -= free * (kappa * math.expm1(-least / kappa))
    return free * math.exp(-least / kappa), objective


@helper
def finalise(
    team: Team, dual: Dual, b: Floats, totals: tuple[float, float], f: Floats, g: Floats
) -> tuple[float, float]:
    """Write the latest sweep's potentials at the true masses. Return the mass and objective."""
    reg, rho, a = dual.scalars[REG], dual.scalars[RHO], dual.a[: dual.block.rows.size]
    if flat.read_potentials(dual, f, g):
        flat.refine(dual.gibbs, team, dual, b, f, g)
    if rho == np.inf:
        return totals[0], totals[0] * (vectors.dot(dual.a, f) + vectors.dot(dual.b, g))
    for j in range(b.size):
        g[j] = g[j] if dual.b[j] else np.inf
    rows, columns = soft_mean(a, f, rho + reg), soft_mean(b, g, rho)

    # Shift g by the amount at which the rows and the columns ask for the same mass.
    log_a, log_b, kappa = math.log(totals[0]), math.log(totals[1]), 2 * rho + reg
    by_rho, by_reg, hardness = rho / kappa, reg / kappa, rho / (rho + reg)
    column_ratio = by_rho * (log_b - log_a) - by_reg * log_a
    shift = by_rho * (rows + columns) - columns + rho * column_ratio
    for i in range(a.size):
        f[i] = (unreachable(f[i], rho + reg) - shift - reg * log_b) * hardness
    for j in range(b.size):
        g[j] = unreachable(g[j] + shift, rho)
    return unbalanced_optimum(rows + columns, totals, reg, rho)
