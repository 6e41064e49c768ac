"""Gromov-Wasserstein by its four-index definition."""

import numpy as np
from scipy.optimize import linprog

from tests.naive.transport import sinkhorn_plan


def losses(A, B):
    return (A[:, None, :, None] - B[None, :, None, :]) ** 2


def objective(plan, A, B, between=0.0, alpha=1.0):
    quadratic = np.einsum("ijkl,ij,kl", losses(A, B), plan, plan)
    return alpha * quadratic + (1 - alpha) * (plan * between).sum()


def gradient(plan, A, B, between=0.0, alpha=1.0):
    both = np.einsum("ijkl,kl->ij", losses(A, B), plan) + np.einsum(
        "ijkl,ij->kl", losses(A, B), plan
    )
    return alpha * both + (1 - alpha) * between


def best_vertex(a, b, costs):
    sums = np.vstack([np.kron(np.eye(a.size), np.ones(b.size)), np.tile(np.eye(b.size), a.size)])
    return linprog(costs.ravel(), A_eq=sums, b_eq=np.r_[a, b]).x.reshape(costs.shape)


def _best_step(plan, way, most, terms):
    """How steeply the objective falls along `way`, and how far it does, up to `most`."""
    fall = -(gradient(plan, *terms) * way).sum()
    bend = 2 * (objective(plan + way, *terms) - objective(plan, *terms) + fall)
    return fall, fall / bend if 0 < fall < bend * most else most * (fall > bend * most / 2)


def exact_steps(a, b, *terms):
    """Yield the plan after each step of conditional gradient, with its corrections."""
    plan = np.outer(a, b) / a.sum()
    atoms, shares = [plan], [1.0]
    while True:
        vertex = best_vertex(a, b, gradient(plan, *terms))
        gap, step = _best_step(plan, vertex - plan, 1, terms)
        if step == 1:
            plan, atoms, shares = vertex, [vertex], [1.0]
        elif gap > 1e-13:
            place = [*shares, 0].index(0, 1)
            atoms[place : place + 1], shares[place : place + 1] = [vertex], [0.0]
            while True:
                prices = np.tensordot(atoms, gradient(plan, *terms))
                dear, cheap = np.where(shares, prices, -np.inf).argmax(), prices.argmin()
                fall, step = _best_step(plan, atoms[cheap] - atoms[dear], shares[dear], terms)
                if fall <= 1e-8 * gap + 1e-14:
                    break
                shares[dear], shares[cheap] = shares[dear] - step, shares[cheap] + step
                plan = np.tensordot(shares, atoms, 1)
        yield plan


def entropic_step(plan, a, b, reg, *terms):
    return sinkhorn_plan(a, b, gradient(plan, *terms), reg)


def termwise_gradient(plan, A, B):
    """`gradient` of the quadratic term in little memory, still from one squared difference each."""
    total = np.zeros(plan.shape)
    for k, h in zip(*np.nonzero(plan), strict=True):
        total += plan[k, h] * ((A[:, k, None] - B[:, h]) ** 2 + (A[k, :, None] - B[h]) ** 2)
    return total


def rowwise_objective(plan, A, B):
    """`objective` under symmetric costs, for some hundreds of bins, and with nothing to cancel."""
    (i, j), total = np.nonzero(plan), 0.0
    flows = plan[i, j]
    for k, row in enumerate(plan):
        base, own = B[row.argmax()], row[row > 0]
        gaps = B[row > 0] - base
        shift = own @ gaps / own.sum()
        variance = own @ (gaps - shift) ** 2
        total += flows @ (own.sum() * (A[k, i] - base[j] - shift[j]) ** 2 + variance[j])
    return total
