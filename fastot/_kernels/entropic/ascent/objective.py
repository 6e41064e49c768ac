"""The objective and the potentials of a solution, in forms where no large terms cancel.

Scaling a or b only scales the optimal plan. So all follows from V, the least objective over plans
of mass 1 between histograms of mass 1. For masses A and B, and with κ = ρa + ρb + reg, an
unbalanced plan has the mass M·exp(-V/κ). Here M, its mass at no cost, is the geometric mean of A, B
and A·B with the weights ρa, ρb and reg. Where one ρ is inf, the formulas take their limits.
"""

import math

import numpy as np

from fastot._kernels.base import methods, status, vectors
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.ascent import flat
from fastot._kernels.entropic.ascent.dual import Dual, hardness, is_balanced
from fastot._kernels.entropic.ascent.result import unreachable
from fastot._kernels.model.solvers import Account, Entropic
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team

_FLAT = 1e-5  # Below so many reg, a cost or an objective from plain scalings has lost digits.


@inline
def checked(account: Account, mass: float, reg: float) -> Account:
    """The account of a first attempt, or DECLINED if its values are too small or too large."""
    cost, objective = abs(account.cost), abs(account.objective)
    if _FLAT * reg * mass < min(cost, objective) and cost + objective < np.inf:
        return account
    return Account(status.DECLINED, 0.0, 0.0, 0.0, 0, 0, 0, methods.ANY)


@helper
def soft_mean(mass: Floats, values: Floats, scale: float) -> float:
    """-scale·log Σ mass·exp(-values/scale), for masses that sum to 1."""
    least, mean = np.inf, 0.0
    for k in range(mass.size):
        if mass[k]:
            least, mean = min(least, values[k]), mean + mass[k] * values[k]
    if scale == np.inf:
        return mean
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
def _shares(reg: float, rho: tuple[float, float]) -> tuple[float, float, float]:
    """ρa, ρb and reg over κ."""
    kappa = rho[0] + rho[1] + reg
    if kappa == np.inf:
        by_a = 1 / (1 + rho[1] / rho[0]) if rho[1] < np.inf else 0.0
        return by_a, 1 - by_a, 0.0
    return rho[0] / kappa, rho[1] / kappa, reg / kappa


@inline
def unbalanced_optimum(
    least: float, totals: tuple[float, float], reg: float, rho: tuple[float, float]
) -> tuple[float, float]:
    """The mass and the objective at these `totals`, where V is `least`."""
    log_a, log_b, kappa = math.log(totals[0]), math.log(totals[1]), rho[0] + rho[1] + reg
    by_a, by_b, by_reg = _shares(reg, rho)
    # log(A / M) and log(B / M)
    ratios = by_b * (log_a - log_b) - by_reg * log_b, by_a * (log_b - log_a) - by_reg * log_a
    firmer = int(rho[1] > rho[0])
    free = totals[firmer] * math.exp(-ratios[firmer])  # M
    objective = reg * _divergence(free, totals[0] * totals[1], by_b * log_a + by_a * log_b)
    for side in range(2):
        if rho[side] < np.inf:
            objective += rho[side] * _divergence(free, totals[side], ratios[side])
    objective += free * (least if kappa == np.inf else -kappa * math.expm1(-least / kappa))
    return free * math.exp(-least / kappa), objective


@helper
def finalise(
    team: Team, dual: Dual, b: Floats, totals: tuple[float, float], f: Floats, g: Floats
) -> tuple[float, float]:
    """Write the latest sweep's potentials at the true masses. Return the mass and objective."""
    reg, a = dual.state[0].reg, dual.a[: dual.block.rows.size]
    rho = dual.row_rho, dual.column_rho
    if flat.read_potentials(dual, f, g):
        flat.refine(dual.gibbs, team, dual, b, f, g)
    if is_balanced(dual):
        return totals[0], totals[0] * (vectors.dot(dual.a, f) + vectors.dot(dual.b, g))
    for j in range(b.size):
        g[j] = g[j] if dual.b[j] else np.inf
    rows, columns = soft_mean(a, f, rho[0] + reg), soft_mean(b, g, rho[1])

    # Shift g by the amount at which the rows and the columns ask for the same mass.
    log_a, log_b, (by_a, by_b, _) = math.log(totals[0]), math.log(totals[1]), _shares(reg, rho)
    shift = by_b * (rows + columns - reg * log_a) - columns
    shift += min(rho[0], rho[1]) * max(by_a, by_b) * (log_b - log_a)  # The factor is ρa·ρb/κ.
    for i in range(a.size):
        f[i] = (unreachable(f[i], rho[0] + reg) - shift - reg * log_b) * hardness(reg, rho[0])
    for j in range(b.size):
        g[j] = unreachable(g[j] + shift, rho[1])
    return unbalanced_optimum(rows + columns, totals, reg, rho)


@inline
def swept_account(
    solver: Entropic,
    cost: float,
    masses: tuple[float, float],
    rows: tuple[float, float],
    columns: tuple[float, float],
) -> Account:
    """Of the plan after a fixed number of sweeps, with no nodes.

    `masses` are the plan's and its reference measure's, and each side has its `side_terms`.
    """
    mass, reference = masses
    objective = rows[0] + columns[0] - solver.reg * (mass - reference)
    error = max(rows[1], columns[1]) / mass if mass > 0 else 0.0
    outcome = status.SOLVED if error <= solver.tol else status.NOT_CONVERGED
    return Account(outcome, cost, objective, error, solver.max_iter, 0, 0, methods.ANY)
