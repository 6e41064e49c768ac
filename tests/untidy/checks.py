"""Hold every field of a `Transport` against its plan, and the plan against a certificate.

All is plain NumPy on the matrix of costs. No margin scales with a cost that the plan leaves unused.
"""

import math

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import rel_entr


def _total(*terms):
    return math.fsum(np.concatenate([np.ravel(term) for term in terms]))


def _assert_means(result, plan, rng):
    """`push` and `map` from the sources' side."""
    shares, values = rng.random((len(plan), 2)), rng.normal(size=(plan.shape[1], 2))
    sent = plan.sum(axis=1)
    assert_allclose(result.push(shares), plan.T @ shares, 1e-6, 1e-9 * plan.sum())
    means, sends = result.map(values), sent > 1e-200
    assert_allclose(means[sends], (plan @ values)[sends] / sent[sends, None], 0, 1e-6)


def assert_fields(result, costs, dropped=0.0, reg=0.0):
    """The cost, the sparse plan, the marginals, `push` and `map`, both ways."""
    plan, rng = result.plan, np.random.default_rng(0)
    used, mass = plan > 0, plan.sum()
    assert (plan >= 0).all() and np.isfinite(costs[used]).all()
    paid = plan[used] * costs[used]
    assert abs(result.cost - _total(paid)) <= 1e-9 * (
        _total(np.abs(paid)) + reg * mass
    ) + dropped * abs(result.cost)
    assert np.abs(result.sparse_plan.toarray() - plan).sum() <= (1e-14 + dropped) * mass
    for way, rows in (result, plan), (result.T, plan.T):
        assert_allclose(way.marginals[0], rows.sum(axis=1), 1e-6, 1e-9 * mass)
        _assert_means(way, rows, rng)
    assert all(np.isfinite(side).all() for side in result.potentials)


def assert_exact(result, a, b, costs, mass=None):
    """The plan is feasible, and its potentials prove it optimal, as `gap` says."""
    assert_fields(result, costs)
    plan, (f, g), moved = result.plan, result.potentials, a.sum() if mass is None else mass
    used = plan > 0
    assert result.converged and result.objective == result.cost and result.marginal_error < 1e-12
    assert used.sum() < len(a) + len(b) and abs(plan.sum() - moved) <= 1e-13 * moved
    for sums, weights in (plan.sum(axis=1), a), (plan.sum(axis=0), b):
        excess = sums - weights
        assert (np.abs(excess) if mass is None else excess).max() <= 1e-13 * moved
    dearest = np.abs(costs[used]).max()
    sizes = np.abs(f)[:, None] + np.abs(g)
    assert (costs - f[:, None] - g >= -1e-12 * (sizes + dearest)).all()
    if mass is None:
        bound = _total(a * f, b * g)
    else:
        bound = _total(a * (f - f.max()), b * (g - g.max()), mass * f.max(), mass * g.max())
    # A change in the weights' last bit may have to travel by the dearest move, and back by others.
    allowed = 1e-9 * abs(result.cost) + 1e-13 * dearest * max(a.sum(), b.sum())
    assert abs(result.cost - bound) <= allowed
    assert 0 <= result.gap * abs(result.cost) <= allowed


def assert_flow(result, a, b, edges):
    """The flow keeps to the `edges`, turns a into b, and costs what the plan does."""
    flow = result.flow.toarray()
    used, plan = flow > 0, result.plan
    assert (flow >= 0).all() and np.isfinite(edges[used]).all()
    change = flow.sum(axis=1) - flow.sum(axis=0)
    assert_allclose(change, plan.sum(axis=1) - plan.sum(axis=0), 0, 1e-12 * a.sum())
    assert_allclose(_total(flow[used] * edges[used]), result.cost, 1e-9)


def assert_entropic(result, a, b, costs, reg, rho=math.inf, tol=1e-6):
    """The plan has the Gibbs form of its potentials, and meets the conditions of the optimum."""
    assert_fields(result, costs, tol, reg)
    plan, (f, g) = result.plan, result.potentials
    mass, reference = plan.sum(), np.outer(a, b) / (a.sum() if rho == math.inf else 1)
    assert result.converged
    # An exponent is only as exact as the terms that it is the sum of.
    blur = 1e-14 * (np.abs(f)[:, None] + np.abs(g)) / reg + 1e-8
    exponents, filled = (f[:, None] + g - costs) / reg, plan > 1e-200 * mass
    assert (
        np.abs(np.log(plan[filled] / reference[filled]) - exponents[filled]) <= blur[filled]
    ).all()
    assert (reference[~filled] * np.exp(exponents[~filled] - blur[~filled]) <= 1e-100 * mass).all()
    sides = (plan.sum(axis=1), a, f), (plan.sum(axis=0), b, g)
    error = max(np.abs(sums - w * np.exp(-h / rho)).sum() for sums, w, h in sides) / mass
    assert error <= 1.01 * tol and abs(result.marginal_error - error) <= 1e-9 + 0.01 * tol
    penalty = reg * _total(rel_entr(plan, reference), -plan, reference)
    if rho < math.inf:
        penalty += rho * sum(_total(rel_entr(sums, w), -sums, w) for sums, w, _ in sides)
    typical = _total(plan[filled] * (np.abs(f)[:, None] + np.abs(g))[filled])
    # The objective is that of the optimum, which differs by what the plan misses at these prices.
    missed = sum(np.abs(sums - w * np.exp(-h / rho)) @ np.abs(h) for sums, w, h in sides)
    assert abs(result.objective - (result.cost + penalty)) <= missed + tol * (typical + penalty)


def assert_priced(result, a, b, costs, p, q):
    """As `assert_exact`, where mass may stay at the prices p and q."""
    assert_fields(result, costs)
    plan, (f, g), mass = result.plan, result.potentials, a.sum() + b.sum()
    stays = np.r_[a - plan.sum(axis=1), b - plan.sum(axis=0)]
    prices, weights, both = np.r_[p, q], np.r_[a, b], np.r_[f, g]
    is_open = prices < np.inf
    assert stays.min() >= -1e-13 * mass and (stays[~is_open] <= 1e-13 * mass).all()
    dearest = max(
        np.abs(costs[plan > 0]).max(initial=0),
        prices[is_open & (stays > 1e-13 * mass)].max(initial=0),
    )
    assert (costs - f[:, None] - g >= -1e-12 * (np.abs(f)[:, None] + np.abs(g) + dearest)).all()
    assert (both <= prices + 1e-12 * dearest).all()
    allowed = 1e-9 * abs(result.objective) + 1e-13 * dearest * mass
    paid = is_open & (stays > 1e-14 * mass)
    assert abs(result.cost + _total(prices[paid] * stays[paid]) - result.objective) <= allowed
    assert abs(_total(weights * both) - result.objective) <= allowed
    assert 0 <= result.gap * abs(result.objective) <= allowed
