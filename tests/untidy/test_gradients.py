"""`fastot.torch` and `compat` on the untidy inputs: values, plans, potentials and gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import fastot
from fastot import compat as ot
from tests.naive import transport as naive
from tests.untidy.inputs import draw, every_kind, seeds

torch = pytest.importorskip("torch", reason="install fastot[torch] to test gradients")
from fastot.torch import match, paired, solve  # noqa: E402

SQUARED = fastot.EMD("sqeuclidean", normalize=False)


def small(kind, seed):
    """A pair that exact arithmetic solves quickly, and its squared distances."""
    x, y, a, b = draw(kind, seed, n=4 + seed % 4)
    return x, y, a, b, np.square(x[:, None] - y).sum(-1)


def slopes(call, *arrays):
    """The value, and its gradient for each of the arrays."""
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    value = call(*leaves).sum()
    return value.item(), *(slope.numpy() for slope in torch.autograd.grad(value, leaves))


def assert_pulls(found, weights, x, y, power=2, missed=0.0):
    """The gradients of Σ weights·|x - y|**power, each to a share of its own terms.

    The weights may be wrong by `missed`, which then moves as far as the longest of theirs.
    """
    gaps = x[:, None] - y
    lengths = np.linalg.norm(gaps, axis=-1, keepdims=True)
    terms = power * weights[..., None] * gaps * np.where(lengths, lengths, 1) ** (power - 2)
    slack = missed * lengths[weights > 0].max(initial=0)
    for own, sign, axis in zip(found, (1, -1), (1, 0), strict=True):
        allowed = 1e-9 * np.abs(terms).sum((axis, 2))[:, None] + slack
        assert (np.abs(own - sign * terms.sum(axis)) <= allowed).all()


def assert_least(plan, a, b, C, least):
    assert plan.min() >= 0 and naive.marginal_error(plan, a, b) < 1e-12
    assert (plan * C).sum() == pytest.approx(least, rel=1e-9, abs=0)


def assert_duals(u, v, plan, C):
    """Up to a constant, they are feasible, and tight on the plan."""
    reduced, heaviest = C - u[:, None] - v, plan.argmax()
    reduced -= reduced.flat[heaviest]
    rounding = 1e-12 * (np.abs(u).max() + np.abs(v).max() + C[plan > 0].max())
    assert reduced.min() >= -rounding and reduced[plan > 1e-13 * plan.sum()].max() <= rounding


def natural_reg(C):
    """A share of what it costs a typical source to take its next best moves."""
    steps = np.sort(C, axis=1)[:, 2] - C.min(axis=1)
    return float(np.median(steps)) or 1.0


@every_kind
def test_exact_costs(kind):
    for seed in seeds(1, 40):
        x, y, a, b, C = small(kind, seed)
        least = naive.rational_emd(a, b, C)
        for call in solve, ot.emd2, lambda a, b, C: ot.solve(C, a, b).value:
            value, u, v, plan = slopes(call, a, b, C)
            assert value == pytest.approx(least, rel=1e-9, abs=0)
            assert_least(plan, a, b, C, least)
            assert_duals(u, v, plan, C)
        for M in C, sparse.coo_array((C.ravel(), np.indices(C.shape).reshape(2, -1))):
            plan, log = ot.emd(a, b, M, log=True)
            plan = plan if M is C else plan.toarray()
            assert_least(plan, a, b, C, least)
            assert_duals(log["u"], log["v"], plan, C)
            assert [log["cost"], ot.emd2(a, b, M)] == pytest.approx([least] * 2, rel=1e-9, abs=0)


@every_kind
def test_exact_clouds(kind):
    calls = (
        lambda x, y, a, b: paired((x, a), (y, b), metric=SQUARED),
        lambda x, y, a, b: ot.solve_sample(x, y, a, b).value,
    )
    for seed in seeds(1, 40):
        x, y, a, b, C = small(kind, seed)
        least, plan = naive.rational_emd(a, b, C), ot.emd(a, b, C)
        for call in calls:
            value, of_x, of_y, u, v = slopes(call, x, y, a, b)
            assert value == pytest.approx(least, rel=1e-9, abs=0)
            assert_duals(u, v, plan, C)
            if kind not in ("ties", "repeated points"):  # which have several optimal plans
                assert_pulls((of_x, of_y), plan, x, y, missed=1e-14 * a.sum())
        if len(x) == len(y):
            even, order = np.ones(len(x)), match(x, y).numpy()
            assert_least(np.eye(len(x))[order], even, even, C, naive.rational_emd(even, even, C))


@every_kind
def test_distances(kind):
    for seed in seeds(2, 50):
        x, y, _, _ = draw(kind, seed)
        C = np.square(x[:, None] - y).sum(-1)
        weights = 1.0 * (np.sort(C, axis=1)[:, [seed % 2]] >= C)  # to one or two neighbours
        for metric, power in ("sqeuclidean", 2), ("euclidean", 1):

            def total(x, y, metric=metric, weights=weights):
                return ot.dist(x, y, metric) * torch.tensor(weights)

            value, *found = slopes(total, x, y)
            assert value == pytest.approx((weights * C ** (power / 2)).sum(), rel=1e-12, abs=0)
            assert_pulls(found, weights, x, y, power)


@every_kind
def test_lines(kind):
    for seed in seeds(1, 40):
        x, y, a, b = draw(kind, seed, n=4 + seed % 4, axes=1)
        C = np.square(x - y.T)
        least, plan = naive.rational_emd(a, b, C), ot.emd_1d(x, y, a, b, dense=False).toarray()
        assert_least(plan, a, b, C, least)
        for call in (
            ot.emd2_1d,
            lambda *given: ot.wasserstein_1d(*given, p=2),
            lambda *given: ot.sliced_wasserstein_distance(*given, projections=[[-1]]) ** 2,
            lambda x, y, a, b: (
                paired((x, a), (y, b), metric=fastot.Sliced("sqeuclidean")) * a.sum().item()
            ),
        )[: 4 if least else 2]:
            value, of_x, of_y, u, v = slopes(call, x, y, a, b)
            assert value == pytest.approx(least, rel=1e-9, abs=0)
            assert_duals(u, v, plan, C)
            if kind not in ("ties", "repeated points"):
                assert_pulls((of_x, of_y), plan, x, y, missed=1e-14 * a.sum())


@every_kind
def test_partial(kind):
    for seed in seeds(1, 40):
        _, _, a, b, C = small(kind, seed)
        mass, (n, m) = 0.7 * a.sum(), C.shape
        padded = np.block([[C, np.zeros((n, 1))], [np.zeros((1, m)), np.inf]])
        least = naive.rational_emd(np.r_[a, b.sum() - mass], np.r_[b, a.sum() - mass], padded)
        for call in solve, ot.partial.partial_wasserstein2:
            option = {"mass" if call is solve else "m": mass}
            value, u, v, plan = slopes(lambda *x, f=call, o=option: f(*x, **o), a, b, C)
            assert [value, (plan * C).sum()] == pytest.approx([least] * 2, rel=1e-9, abs=0)
            assert plan.sum() == pytest.approx(mass) and max(u.max(), v.max()) <= 0
            assert_duals(u, v, plan, C)


def entropic(kind, seed):
    """At a mass of 1, with a `reg` and a `tol` that float64 resolves on the moves in use."""
    x, y, a, b, C = small(kind, seed)
    a, b, used = a / a.sum(), b / b.sum(), C[ot.emd(a, b, C) > 0].max()
    reg = max(natural_reg(C), 1e-9 * used)
    return x, y, a, b, C, reg, max(1e-12, 1e-15 * used / reg)


def assert_entropic(plan, a, b, C, reg, rho, tol):
    """The conditions of optimality: the plan is exp((f ⊕ g - C)/reg)·a⊗b, and f and g fit it."""
    i, j = np.nonzero(plan > 1e-200)
    logs = np.log(plan[i, j] / (a[i] * b[j])) + C[i, j] / reg
    if rho == np.inf:
        assert naive.marginal_error(plan, a, b) <= 2 * tol
        ends = np.c_[np.eye(len(a))[i], np.eye(len(b))[j]]
        missed = logs - ends @ np.linalg.lstsq(ends, logs, rcond=None)[0]
    else:
        missed = logs + rho / reg * (np.log(plan.sum(1)[i] / a[i]) + np.log(plan.sum(0)[j] / b[j]))
    assert plan[i, j] @ np.abs(missed) <= 100 * tol + 1e-14 * np.abs(logs).max(initial=0)


def by_costs(plan, G, reg, rho):
    """The gradient of ⟨P, G⟩ for the costs, by the dual's whole Hessian, made regular."""
    n, sums = len(plan), np.r_[plan.sum(1), plan.sum(0)] * (1 + reg / rho)
    hessian = np.diag(sums * (1 + 1e-13) + 1e-300)
    hessian[:n, n:], hessian[n:, :n] = plan, plan.T
    duals = np.linalg.solve(hessian, np.r_[(plan * G).sum(1), (plan * G).sum(0)])
    return plan * (duals[:n, None] + duals[n:] - G) / reg


@every_kind
@pytest.mark.parametrize("softness", [np.inf, 3.0])
def test_entropic_plans(kind, softness):
    for seed in seeds(1, 30):
        check_plans(*entropic(kind, seed), softness, np.random.default_rng(seed))


def check_plans(x, y, a, b, C, reg, tol, softness, rng):
    rho, G = softness * reg, rng.normal(size=C.shape)
    options = {"tol": tol, "unbalanced": None if rho == np.inf else rho}
    objective, plan = slopes(lambda C: solve(a, b, C, reg, **options), C)
    assert_entropic(plan, a, b, C, reg, rho, tol)
    wanted = naive.sinkhorn_objective(plan, a, b, C, reg, rho)
    assert objective == pytest.approx(wanted, rel=1000 * tol)

    def solved(C):
        return ot.sinkhorn_unbalanced(a, b, C, reg, rho, stopThr=tol)

    assert_entropic(solved(C), a, b, C, reg, rho, tol)
    found = slopes(lambda C: solved(C) * torch.tensor(G), C)[1]
    assert_allclose(reg * found, reg * by_costs(plan, G, reg, rho), atol=1e-9 + 100 * tol)
    metric = fastot.Sinkhorn("sqeuclidean", reg, debias=False, **options)
    for call in (
        lambda x, y: ot.solve_sample(x, y, a, b, reg=reg, **options).value,
        lambda x, y: paired((x, a), (y, b), metric=metric),
    )[: 1 if rho == np.inf else 2]:
        value, *found = slopes(call, x, y)
        assert value == pytest.approx(wanted, rel=1000 * tol)
        assert_pulls(found, plan, x, y, missed=100 * tol)


@every_kind
def test_entropic_weights(kind):
    """Against Newton's method in 100 digits, on the problems whose flows these can resolve."""
    pytest.importorskip("mpmath")
    for seed in seeds(1, 15):
        _, _, a, b, C, reg, tol = entropic(kind, seed)
        value, *of_objective = slopes(
            lambda a, b, C=C, r=reg, t=tol: solve(a, b, C, r, tol=t), a, b
        )
        _, *of_cost = slopes(
            lambda a, b, C=C, r=reg, t=tol: ot.sinkhorn2(a, b, C, r, stopThr=t), a, b
        )
        assert np.isfinite(np.concatenate(of_objective + of_cost)).all()
        strong = (
            np.add.outer(*of_objective) - C - (a @ of_objective[0] + b @ of_objective[1] - value)
            > -150 * reg
        )
        links = sparse.bmat([[None, sparse.coo_array(strong)], [sparse.coo_array(strong.T), None]])
        if connected_components(links)[0] > 1:
            continue
        wanted = naive.precise_potentials(a, b, C, reg, of_objective[1], 100)
        rounding = 1e-13 * np.abs(np.concatenate(wanted)).max()  # Each f + g is a cost in use.
        for found, own in zip(of_objective + of_cost, wanted, strict=True):
            assert np.ptp(found - own) <= 1e-6 * (reg + np.ptp(own)) + rounding
