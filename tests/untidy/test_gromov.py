"""Gromov-Wasserstein on untidy input: each field against the plan and the four-index sums."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy.optimize import linprog
from scipy.sparse import csr_array
from scipy.special import logsumexp

import fastot
from fastot import Graph, Gromov, Points, gromov
from fastot._gromov import table
from fastot._gromov.solution import Lifted
from tests.naive import gromov as naive
from tests.naive.transport import divergence
from tests.untidy.inputs import draw, every_kind, seeds

ALPHA, EPSILON = 0.4, 2.0**-52
# The kinds whose value may be far below their largest costs.
CANCELLING = "fill value", "near copies", "repeated points"


class Case:
    """A pair, with the costs within its sides and, on odd seeds, those between them."""

    def __init__(self, kind, seed, metric=None):
        self.x, self.y, self.a, self.b = draw(kind, seed, n=3 + (7 * seed + 11) % 22)
        if np.abs(self.x).max() > 1e29:  # Its square is beyond the range that gromov takes.
            self.x, self.y = self.x.clip(max=1e25), self.y.clip(max=1e25)
        self.metric = metric or ["sqeuclidean", "euclidean", "cityblock"][seed % 3]
        self.costs = Points(self.x, metric=self.metric), Points(self.y, metric=self.metric)
        self.A, self.B = (cost.matrix() for cost in self.costs)
        self.between = Points(self.x, self.y, self.metric) if seed % 2 else None
        self.alpha = ALPHA if seed % 2 else 1.0
        self.M = (1 - ALPHA) * self.between.matrix() if seed % 2 else 0.0
        self.mass = self.a.sum()

    def solve(self, **options):
        return gromov(self.a, self.b, *self.costs, between=self.between, alpha=ALPHA, **options)

    def sums(self, plan):
        """The value and the gradient."""
        slopes = self.alpha * naive.termwise_gradient(plan, self.A, self.B)
        return (plan * (slopes / 2 + self.M)).sum(), slopes + self.M

    def rounding(self, plan):
        """What the last bits of the costs, which low rank never forms, do to the gradient."""
        total = np.zeros(plan.shape)
        for k, h in zip(*np.nonzero(plan), strict=True):
            A, B = self.A[:, k, None], self.B[:, h]
            bits = 64 * EPSILON * (A + B) * (A + B < 1e35)  # Beyond, they are all the same.
            total += 2 * plan[k, h] * bits * (2 * np.abs(A - B) + bits)
        return total


def least_price(a, b, slopes, mass, price):
    """A lower bound on ⟨P, slopes⟩, by HiGHS, in units of the `price` of a known plan."""
    n, m = slopes.shape
    sums = np.vstack([np.kron(np.eye(n), np.ones(m)), np.tile(np.eye(m), n)])
    costs = (slopes.ravel() * mass / price).clip(max=1e12)
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-9}
    limits = np.r_[a, b] / mass * (1 + 1e-15)
    found = linprog(costs, sums, limits, np.ones((1, n * m)), [1], options=options)
    if not found.success:
        found = linprog(costs, sums, limits, np.ones((1, n * m)), [1], options={"presolve": False})
    return found.fun * price


def assert_follows_the_plan(result, case, mass, tol):
    plan, (sent, received) = result.plan, result.marginals
    assert plan.min() >= 0 and plan.sum() == approx(mass, rel=1e-11)
    for found, own, weights in (sent, plan.sum(1), case.a), (received, plan.sum(0), case.b):
        assert_allclose(found, own, atol=tol * mass)
        assert (own - weights).clip(min=0).sum() <= tol * mass
    assert result.marginal_error <= tol
    values, shares = np.cos(np.arange(len(case.b))), np.cos(np.arange(len(case.a)))
    assert_allclose(result.push(shares), shares @ plan, atol=tol * mass)
    means, sends = result.map(values), plan.sum(1) > 0
    assert np.abs(means).max() <= 1 + 1e-12
    assert_allclose(means[sends], (plan @ values)[sends] / plan.sum(1)[sends], atol=tol)


def assert_stationary(result, case, mass):
    plan, (f, g) = result.plan, result.potentials
    value, slopes = case.sums(plan)
    blur = case.rounding(plan) if isinstance(result._solution, Lifted) else 0 * plan
    price, noise = (plan * slopes).sum(), (plan * blur).sum()
    assert result.converged
    assert result.cost == result.objective == approx(value, rel=1e-9, abs=noise)
    assert_follows_the_plan(result, case, mass, 1e-11)
    if price > noise:
        least = least_price(case.a, case.b, slopes + blur, mass, price)
        assert price - least <= 1e-5 * value + noise
    reduced, size = slopes - f[:, None] - g, np.abs(f)[:, None] + np.abs(g) + slopes
    allowed = 1e-12 * size + blur + (1e-7 * price + noise) / mass
    assert (np.minimum.outer(case.a, case.b) * (reduced + allowed)).min() >= -1e-7 * price - noise
    assert (plan * (np.abs(reduced) - allowed)).sum() <= 1e-5 * value


def assert_a_fixed_point(result, case, reg):
    plan, (f, g), product = result.plan, result.potentials, np.outer(case.a, case.b) / case.mass
    value, slopes = case.sums(plan)
    blur = case.rounding(plan) if isinstance(result._solution, Lifted) else 0 * plan
    noise = (plan * blur).sum()
    assert result.converged
    assert result.cost == approx(value, rel=1e-8, abs=noise)
    entropy = reg * divergence(plan, product)
    assert result.objective == approx(value + entropy, rel=1e-5, abs=1e-5 * reg * case.mass + noise)
    assert_follows_the_plan(result, case, case.mass, 2e-6)
    if noise < 1e-4 * reg * case.mass:
        logs = np.log(case.b) + (g - slopes) / reg
        gibbs = case.a[:, None] * np.exp(logs - logsumexp(logs, axis=1, keepdims=True))
        assert np.abs(gibbs - plan).sum() <= 1e-3 * case.mass
        gaps = np.abs(f[:, None] + g - slopes - reg * np.log((plan / product).clip(min=1e-300)))
        assert (plan * (gaps - 1e-12 * np.abs(f)[:, None])).sum() <= 1e-3 * reg * case.mass


def fitting_reg(case, seed):
    """Some share of the cost of a good plan, but not so small that the plan is that one."""
    usual = np.quantile(case.A[case.A > 0], 0.25, method="lower") if case.A.any() else 1.0
    return max(case.solve().cost / case.mass, case.mass * usual**2) * [0.3, 3][seed % 4 // 2]


@pytest.fixture
def in_low_rank(monkeypatch):
    monkeypatch.setattr(table, "BINS", 0)
    monkeypatch.setattr(table, "_BINS_AN_AXIS", 0)


@every_kind
def test_exact_steps(kind):
    for seed in seeds(4, 60):
        case = Case(kind, seed)
        assert_stationary(case.solve(), case, case.mass)


@every_kind
def test_partial_steps(kind):
    for seed in seeds(4, 60):
        case = Case(kind, seed)
        mass = case.mass * [0.1, 0.5, 0.7, 0.9, 0.99][seed % 5]
        assert_stationary(case.solve(mass=mass), case, mass)


@every_kind
def test_entropic_steps(kind):
    for seed in seeds(4, 40):
        case = Case(kind, seed)
        reg = fitting_reg(case, seed)
        assert_a_fixed_point(case.solve(reg=reg), case, reg)


@every_kind
def test_exact_steps_in_low_rank(in_low_rank, kind):
    for seed in seeds(4, 60):
        case = Case(kind, seed, "sqeuclidean")
        result = case.solve()
        assert isinstance(result._solution, Lifted)
        assert_stationary(result, case, case.mass)


@every_kind
def test_entropic_steps_in_low_rank(in_low_rank, kind):
    for seed in seeds(2, 40):
        case = Case(kind, seed, "sqeuclidean")
        reg = fitting_reg(case, seed)
        assert_a_fixed_point(case.solve(reg=reg), case, reg)


def as_graphs(case):
    """Each side becomes the paths along a tree, which joins its points in their order."""
    lengths = (np.diagonal(costs, 1) for costs in (case.A, case.B))
    trees = (csr_array(np.diag(own.clip(min=1e-3, max=1e6), 1)) for own in lengths)
    case.costs = tuple(map(Graph, trees))
    case.A, case.B = (graph.matrix() for graph in case.costs)


@every_kind
@pytest.mark.parametrize("name", [method.name for method in table.METHODS])
def test_each_method_when_forced(monkeypatch, name, kind):
    """Products cancel on some inputs. Then "low rank" declines, and arrays go on termwise."""
    monkeypatch.setattr("fastot._solvers.table.FORCED", name)
    may_leave = name != "far points" and kind in CANCELLING
    for seed in seeds(2, 20):
        case = Case(kind, seed, "sqeuclidean" if name in ("low rank", "far points") else None)
        if name == "filled nodes":
            as_graphs(case)
        reg = fitting_reg(case, seed)
        exact, entropic = case.solve(), case.solve(reg=reg)
        assert {exact.method, entropic.method} <= ({name, "termwise"} if may_leave else {name})
        assert_stationary(exact, case, case.mass)
        assert_a_fixed_point(entropic, case, reg)


@every_kind
def test_a_reg_of_any_size_gives_the_cost_of_the_plan(kind):
    """Float64 may not resolve this one beside the costs. Then the result must say so."""
    for seed in seeds(1, 10):
        case = Case(kind, seed)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = case.solve(reg=1.0, max_iter=20)
        assert len(caught) == (not result.converged)
        assert result.cost == approx(case.sums(result.plan)[0], rel=1e-8)
        missed = np.abs(result.plan.sum(0) - case.b).sum() / case.mass
        assert missed <= 2e-6 or not result.converged


@every_kind
def test_the_metric(kind):
    for seed in seeds(4, 60):
        case, mass = Case(kind, seed), [None, None, 0.6][seed // 2 % 3]
        case.a, case.b = case.a / case.mass, case.b / case.mass
        between, order = case.between and case.metric, np.random.default_rng(seed).permutation
        metric, order = (
            Gromov(case.metric, between=between, alpha=ALPHA, mass=mass),
            order(len(case.a)),
        )
        sides = (case.x, case.a), (case.y, case.b), (case.x[order], case.a[order])
        x, y, copy = items = [(z, z, w) if between else (z, w) for z, w in sides]
        D, result = fastot.pairwise(items, metric=metric, n_jobs=1), metric.transport(x, y)
        assert metric(x, y) == metric(y, x) == D[0, 1] == D[1, 0] == approx(result.cost, rel=1e-12)
        assert_stationary(result, case, mass or 1.0)
        assert metric(x, copy) == D[0, 2] == 0
