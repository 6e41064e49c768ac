"""Slow, obvious references and certificates for transport."""

from fractions import Fraction

import numpy as np
from scipy.optimize import linprog
from scipy.special import logsumexp, rel_entr

A, B = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.3, 0.6])
L = np.abs(np.arange(3.0)[:, None] - np.arange(3))


def random_problem(seed, n, m, *, empty=0.0):
    rng = np.random.default_rng(seed)
    a, b = (rng.random(k) * (rng.random(k) >= empty) for k in (n, m))
    a[rng.integers(n)] += 0.5
    b[rng.integers(m)] += 0.5
    return a / a.sum(), b / b.sum(), rng.random((n, m))


def assert_optimal(result, a, b, costs, rtol=1e-9):
    """The duality certificate: a feasible plan, feasible potentials, and no gap between them."""
    plan, (f, g) = result.plan, result.potentials
    used = plan > 0
    assert (plan >= 0).all() and used.sum() <= len(a) + len(b) - 1
    assert np.abs(plan.sum(1) - a).sum() <= 1e-12 * a.sum()
    assert np.abs(plan.sum(0) - b * a.sum() / b.sum()).sum() <= 1e-12 * a.sum()
    assert np.isfinite(f).all() and np.isfinite(g).all()
    reduced, size = costs - f[:, None] - g, np.abs(f)[:, None] + np.abs(g)
    scale = np.abs(costs[used]).max()
    assert (reduced >= -1e-12 * (size + scale)).all()
    assert (np.abs(reduced[used]) <= 1e-12 * (size[used] + scale)).all()
    assert abs(result.cost - plan[used] @ costs[used]) <= 1e-12 * (plan[used] @ abs(costs[used]))
    assert abs(result.cost - (a @ f + b @ g * a.sum() / b.sum())) <= rtol * scale * a.sum()


def rational_emd(a, b, costs):
    """The optimum in exact arithmetic, by successive shortest paths. None if infeasible."""
    n, m = len(a), len(b)
    supply, demand = [Fraction(x) for x in a], [Fraction(x) for x in b]
    demand = [x * sum(supply) / sum(demand) for x in demand]
    cost = {(i, j): Fraction(c) for (i, j), c in np.ndenumerate(costs) if c < np.inf}
    flow = dict.fromkeys(cost, Fraction(0))
    while any(supply):
        best = {i: (Fraction(0), []) for i in range(n) if supply[i]}
        for _ in range(n + m):
            for (i, j), c in cost.items():
                steps = [(i, n + j, c, 1)] + ([(n + j, i, -c, -1)] if flow[i, j] else [])
                for tail, head, length, sign in steps:
                    if tail in best and (
                        head not in best or best[tail][0] + length < best[head][0]
                    ):
                        best[head] = best[tail][0] + length, [*best[tail][1], (i, j, sign)]
        ends = [best[n + j] for j in range(m) if demand[j] and n + j in best]
        if not ends:
            return None
        path = min(ends)[1]
        room = [flow[i, j] for i, j, sign in path if sign < 0]
        amount = min(supply[path[0][0]], demand[path[-1][1]], *room)
        supply[path[0][0]] -= amount
        demand[path[-1][1]] -= amount
        for i, j, sign in path:
            flow[i, j] += sign * amount
    return float(sum(flow[arc] * cost[arc] for arc in cost))


def sinkhorn_plan(a, b, costs, reg, rho=np.inf, sweeps=20_000, stop=1e-14):
    """Textbook sweeps in the log domain, from v = 1."""
    with np.errstate(divide="ignore"):
        log_a, log_b = np.log(a), np.log(b)
    balanced, damping = np.min(rho) == np.inf, 1 / (1 + reg / np.broadcast_to(rho, 2))
    shift = -np.log(a.sum()) if balanced else 0.0
    log_v = np.zeros(len(b)) if balanced else log_b + shift
    for _ in range(sweeps):
        f = -damping[0] * logsumexp(log_v - costs / reg, axis=1)
        g = -damping[1] * logsumexp((log_a + f + shift)[:, None] - costs / reg, axis=0)
        earlier, log_v = log_v, log_b + g + shift
        if np.abs(earlier[b > 0] - log_v[b > 0]).max() < stop:
            break
    return np.exp((log_a + f)[:, None] + log_v - costs / reg)


def divergence(p, q):
    return (rel_entr(p, q) - p + q).sum()


def sinkhorn_objective(plan, a, b, costs, reg, rho=np.inf):
    value = plan[plan > 0] @ costs[plan > 0]
    if np.min(rho) == np.inf:
        return value + reg * divergence(plan, np.outer(a, b) / a.sum())
    misses = divergence(plan.sum(1), a), divergence(plan.sum(0), b)
    penalty = np.nan_to_num(np.broadcast_to(rho, 2), posinf=0.0) @ misses
    return value + reg * divergence(plan, np.outer(a, b)) + penalty


def partial_by_linprog(a, b, costs, mass):
    """The least cost of moving `mass`, or None if no plan does."""
    n, m = costs.shape
    sums = np.vstack([np.kron(np.eye(n), np.ones(m)), np.tile(np.eye(m), n)])
    is_open = np.isfinite(costs).ravel()
    bounds = [(0, None if one else 0) for one in is_open]
    prices = np.where(is_open, costs.ravel(), 0)
    found = linprog(prices, sums, np.r_[a, b], np.ones((1, n * m)), [mass], bounds)
    return found.fun if found.success else None


def marginal_error(plan, a, b):
    return max(np.abs(plan.sum(1) - a).sum(), np.abs(plan.sum(0) - b).sum()) / a.sum()


def precise_potentials(a, b, costs, reg, start, digits=200):
    """The entropic f and g by Newton's method in so many digits, from the potential g `start`.

    Also the gradients of ⟨P, C⟩ for a and b, which are the potentials less reg times their slope.
    """
    from mpmath import mp

    with mp.workdps(digits):
        number, exp, log = (np.vectorize(f, "O") for f in (mp.mpf, mp.exp, mp.log))
        a, b, costs, reg, g = number(a), number(b), number(costs), mp.mpf(reg), number(start)
        a, b = a / a.sum(), b / b.sum()

        def solve(plan, right):
            system = np.diag(plan.sum(axis=0)) - plan.T @ (plan / a[:, None])
            found = mp.lu_solve(mp.matrix(system[1:, 1:].tolist()), mp.matrix(right[1:].tolist()))
            return np.array([0, *found], object)

        for _ in range(1000):
            kernel = exp((g - costs) / reg) * b
            f, plan = -reg * log(kernel.sum(axis=1)), kernel * (a / kernel.sum(axis=1))[:, None]
            step = solve(plan, b - plan.sum(axis=0))
            if (size := np.abs(step).max()) < 1e-12:
                break
            g = g + reg * step * min(1, 2 / size)
        else:
            raise AssertionError("Newton's method did not converge")
        by_rows = (plan * costs).sum(axis=1) / a
        v = solve(plan, (plan * costs).sum(axis=0) - by_rows @ plan)
        return [side.astype(float) for side in (f, g, by_rows - plan @ v / a, v)]
