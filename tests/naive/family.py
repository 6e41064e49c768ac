"""Slow, obvious references for barycenters and for the hard form of entropic transport."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, minimize
from scipy.special import logsumexp, rel_entr


def log_product(items, costs, reg):
    return reg * logsumexp((items[:, None, :] - costs) / reg, axis=2)


def bregman_barycenter(items, costs, reg, weights, debias, sweeps=20_000):
    """Plain iterated projections in the log domain."""
    with np.errstate(divide="ignore"):
        log_items = np.log(items / items.sum(axis=1, keepdims=True))
    log_u, log_d, mean = np.zeros(items.shape), np.zeros(items.shape[1]), 0
    for _ in range(sweeps):
        pull = log_product(log_items - log_product(log_u, costs.T / reg, 1), costs / reg, 1)
        level = log_d + weights @ pull
        log_u = level - pull
        if debias:
            log_d = (log_d + level - log_product(log_d[None], costs / reg, 1)[0]) / 2
        earlier, mean = mean, np.exp(level)
        if np.abs(mean - earlier).sum() + abs(mean.sum() - 1) < 1e-13:
            break
    return mean


def least_mean_cost(items, costs):
    """That of the exact barycenter: a linear program in the plans, whose rows must all agree."""
    (count, n), eye = items.shape, sparse.identity
    rows, columns = sparse.kron(eye(n), np.ones((1, n))), sparse.kron(np.ones((1, n)), eye(n))
    sums = sparse.vstack(
        [sparse.kron(np.diff(np.eye(count), axis=0), rows), sparse.kron(eye(count), columns)]
    )
    wanted = np.r_[np.zeros((count - 1) * n), (items / items.sum(axis=1, keepdims=True)).ravel()]
    prices = np.tile(costs.ravel(), count) / count
    return linprog(prices, A_eq=sums, b_eq=wanted, options={"presolve": False}).fun


def information(plan, a, b):
    return rel_entr(plan, np.outer(a, b)).sum()


def constrained_cost(a, b, costs, alpha):
    """The primal problem, by a general optimiser."""
    shape = costs.shape

    def marginals(plan):
        plan = plan.reshape(shape)
        return np.r_[plan.sum(1) - a, (plan.sum(0) - b)[1:]]

    bound = {"type": "ineq", "fun": lambda plan: alpha - information(plan.reshape(shape), a, b)}
    return minimize(
        lambda plan: plan @ costs.ravel(),
        np.outer(a, b).ravel(),
        method="SLSQP",
        bounds=[(1e-12, 1)] * costs.size,
        constraints=[{"type": "eq", "fun": marginals}, bound],
        options={"ftol": 1e-13, "maxiter": 1000},
    ).fun
