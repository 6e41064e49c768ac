"""Solve one of the census's problems, and check the answers with NumPy alone."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import kl_div

import fastot
from bench.census.problems import Problem, draw
from fastot import compat, nopython

_ANY_FORM = "Points", "pairwise", "solve_batch", "T", "mass"
ROUTES = (*_ANY_FORM, "nopython", "compat", "sinkhorn_constrained")


class Verdict(NamedTuple):
    family: str
    route: str
    sweeps: int  # of the first solve
    past_limit: bool  # whether a solve fell short, and said so, at the limit of float64
    failure: str  # empty if there was none


class _Failure(Exception):
    pass


class _PastLimit(Exception):
    pass


def require(value: float, bound: float, what: str) -> None:
    if not value <= bound:
        raise _Failure(f"{what} is {value:.3g}, above {bound:.3g}")


def resolution(a: np.ndarray, b: np.ndarray, f: np.ndarray, g: np.ndarray, reg: float) -> float:
    """The limit of float64 in docs/convergence.md, for weights of mass 1."""
    return 1e-15 * (a @ np.abs(f + b @ g) + b @ np.abs(g - b @ g)) / reg


def _excuse(p: Problem, error: float, tol: float, what: str) -> None:
    """Raise for a solve that fell short. The exact potentials say if float64 is to blame."""
    limit = 0.0 if p.rho else resolution(p.a, p.b, *fastot.emd(p.a, p.b, p.costs).potentials, p.reg)
    if tol < limit and error <= limit:
        raise _PastLimit
    raise _Failure(f"{what} did not converge: its error is {error:.2g}")


def marginal_error(plan: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    errors = np.abs(plan.sum(axis=1) - a).sum(), np.abs(plan.sum(axis=0) - b).sum()
    return max(errors) / plan.sum()


def _slack(p: Problem, result: fastot.Transport) -> float:
    """How far two right values can differ: a misplaced share of the mass, at the potentials."""
    spread = sum(np.abs(potential).max() for potential in result.potentials)
    return (
        8
        * max(p.tol, 1e-6)
        * (spread + p.reg + max((rho for rho in p.rho or () if rho < np.inf), default=0))
        * max(result.plan.sum(), p.a.sum(), p.b.sum())
    )


def certify(p: Problem, result: fastot.Transport, what: str) -> fastot.Transport:
    """A plan of the Gibbs form with the right marginals is the optimum."""
    if not result.converged:
        _excuse(p, result.marginal_error, p.tol, what)
    plan, (f, g), mass = result.plan, result.potentials, result.plan.sum()
    rho = p.rho or (np.inf, np.inf)
    wanted = p.a * np.exp(-f / rho[0]), p.b * np.exp(-g / rho[1])
    require(marginal_error(plan, *wanted), p.tol + 1e-12, f"{what}'s marginal error")
    with np.errstate(divide="ignore", over="ignore"):
        gibbs = np.exp((f[:, None] + g - p.costs) / p.reg + np.log(p.a)[:, None] + np.log(p.b))
    rounding = 1e-15 * (wanted[0] @ np.abs(f) + wanted[1] @ np.abs(g)) / mass / p.reg
    require(np.abs(gibbs - plan).sum() / mass, p.tol + rounding, f"{what}'s gap to its potentials")

    used = plan > 0
    cost = plan[used] @ p.costs[used]
    require(abs(result.cost - cost), 1e-10 * cost + 1e-4 * _slack(p, result), f"{what}'s cost")
    objective = cost + p.reg * kl_div(plan, np.outer(p.a, p.b)).sum()
    for penalty, sums, weights in zip(rho, (plan.sum(1), plan.sum(0)), (p.a, p.b), strict=True):
        objective += penalty * kl_div(sums, weights).sum() if penalty < np.inf else 0.0
    require(abs(result.objective - objective), _slack(p, result), f"{what}'s objective")
    return result


def _solve(p: Problem, cost: object = None) -> fastot.Transport:
    cost = p.costs if cost is None else cost
    return fastot.sinkhorn(p.a, p.b, cost, p.reg, tol=p.tol, unbalanced=p.rho, n_jobs=1)


def _by_metric(p: Problem, cost: object, debias: bool) -> float:
    metric = fastot.Sinkhorn(cost, p.reg, debias=debias, unbalanced=p.rho, tol=p.tol)
    with warnings.catch_warnings(record=True, action="always") as caught:
        value = fastot.pairwise([p.a], [p.b], metric=metric, n_jobs=1)[0, 0]
    if caught:
        _excuse(p, 0.0, p.tol, "pairwise")
    return value


def _check_divergence(p: Problem, cross: fastot.Transport) -> None:
    expected, slack = cross.objective, _slack(p, cross)
    for side, weights in enumerate((p.a, p.b)):
        costs = cdist(p.points[side], p.points[side], p.points[2]) if p.points else p.costs
        own = p._replace(a=weights, b=weights, costs=costs)
        result = certify(own, _solve(own), "an item against itself")
        expected, slack = expected - result.objective / 2, slack + _slack(own, result)
    if p.rho:
        expected += p.reg / 2 * (p.a.sum() - p.b.sum()) ** 2
    found = _by_metric(p, fastot.Points(*p.points) if p.points else p.costs, True)
    require(abs(found - expected), slack, "the divergence's error")


def _check_constrained(p: Problem, known: fastot.Transport) -> None:
    """With the KL of a known plan as the bound, the answer is that plan."""
    independent, tight = np.outer(p.a, p.b), _solve(p._replace(tol=1e-9))
    known = tight if tight.converged else known  # A loose plan may leave a costly trickle unpaid.
    alpha = kl_div(known.plan, independent).sum() * (1 + 1e-4) + 1e-5
    result = fastot.sinkhorn_constrained(p.a, p.b, p.costs, alpha, n_jobs=1)
    if not result.converged:
        _excuse(p, result.marginal_error, 1e-6, "sinkhorn_constrained")
    require(marginal_error(result.plan, p.a, p.b), 1e-6, "the constrained marginal error")
    require(kl_div(result.plan, independent).sum(), alpha * (1 + 1e-6), "the constrained KL")
    require(result.cost - known.cost, _slack(p, known), "the constrained cost's excess")


def certify_partial(result: fastot.Transport, p: Problem, mass: float, what: str) -> None:
    """A feasible plan, feasible potentials, and no gap between their values."""
    plan, (f, g) = result.plan, result.potentials
    excess = np.maximum(plan.sum(1) - p.a, 0).sum() + np.maximum(plan.sum(0) - p.b, 0).sum()
    require(excess + abs(plan.sum() - mass) - plan.min(), 1e-11 * mass, f"{what}'s marginal error")
    used = plan > 0
    size = np.abs(f).max() + np.abs(g).max() + np.abs(p.costs[used]).max()
    require((f[:, None] + g - p.costs).max(), 1e-12 * size, f"{what}'s potentials' excess")
    dual = p.a @ (f - f.max()) + p.b @ (g - g.max()) + mass * (f.max() + g.max())
    for value in (dual, result.cost):
        require(abs(plan[used] @ p.costs[used] - value), 1e-11 * size * mass, f"{what}'s gap")


def _check_partial(p: Problem) -> None:
    """Exact transport of a part of the mass: alone, on `Points`, in a batch and in a collection."""
    share = np.random.default_rng([p.seed, 2]).choice([1e-3, 0.1, 0.5, 0.9, 0.999, 1.0])
    mass = share * min(p.a.sum(), p.b.sum())
    if p.rho and not np.isfinite(p.costs).all():  # Only equal masses are sure to have a plan.
        p, mass = p._replace(b=p.b / p.b.sum()), share
    result = fastot.emd(p.a, p.b, p.costs, mass=mass)
    certify_partial(result, p, mass, "emd")
    certify_partial(fastot.solve_batch(p.a, p.b, p.costs[None], mass=mass)[0], p, mass, "a batch")
    if p.points:
        points = fastot.Points(*p.points)
        on_points = fastot.emd(p.a, p.b, points, mass=mass)
        certify_partial(on_points, p._replace(costs=points.matrix()), mass, "Points")
    value = fastot.EMD(p.costs, mass=mass, normalize=False)(p.a, p.b)
    require(abs(value - result.cost), 1e-11 * result.cost, "the metric's error")


def _check_route(p: Problem, route: str, known: fastot.Transport) -> None:
    if route == "Points":
        points = fastot.Points(*p.points)
        certify(p._replace(costs=points.matrix()), _solve(p, points), route)
    elif route == "pairwise":
        error = _by_metric(p, p.costs, False) - (known.objective if p.rho else known.cost)
        require(abs(error), _slack(p, known), "pairwise's error")
    elif route == "solve_batch":
        batch = fastot.solve_batch(p.a, p.b, p.costs[None], p.reg, tol=p.tol, unbalanced=p.rho)
        certify(p, batch[0], route)
    elif route == "T":
        rho = p.rho and p.rho[::-1]
        certify(p._replace(a=p.b, b=p.a, costs=p.costs.T, rho=rho), known.T, route)
    elif route == "mass":
        _check_partial(p)
    elif route == "nopython":
        cost = nopython.sinkhorn_cost(p.a, p.b, p.costs, p.reg)
        if np.isnan(cost):
            _excuse(p, 0.0, 1e-6, route)
        require(abs(cost - known.cost), _slack(p, known), "nopython's error")
    elif route == "compat":  # at POT's defaults
        error = marginal_error(compat.sinkhorn(p.a, p.b, p.costs, p.reg), p.a, p.b)
        if not error <= 1e-9 + 1e-12:
            _excuse(p, error, 1e-9, route)
    else:
        _check_constrained(p, known)


def examine(seed: int, largest: int) -> Verdict:
    """Check `sinkhorn` on the cost array, and then the divergence or one other route."""
    p = draw(seed, largest)
    routes = (_ANY_FORM if p.rho else ROUTES)[p.points is None :]
    route = routes[np.random.default_rng([p.seed, 1]).integers(len(routes))]
    route = "debias" if "debiased" in p.form else route
    with warnings.catch_warnings(action="ignore", category=fastot.ConvergenceWarning):
        result = _solve(p)

    def check() -> None:
        certify(p, result, "sinkhorn")
        if route == "debias":
            _check_divergence(p, result)
        else:
            _check_route(p, route, result)

    return judge(p.family, route, result.n_iter, str(p), check)


def judge(family: str, route: str, sweeps: int, name: str, check: Callable[[], object]) -> Verdict:
    with warnings.catch_warnings(action="ignore", category=fastot.ConvergenceWarning):
        try:
            check()
        except _PastLimit:
            return Verdict(family, route, sweeps, True, "")
        except (_Failure, ValueError) as failure:
            return Verdict(family, route, sweeps, False, f"{name}: {failure}")
    return Verdict(family, route, sweeps, False, "")
