"""Gromov-Wasserstein between large clouds under squared distances, in linear memory.

A step is plain transport between the `lifted` points. The objective is concave, so each goes the
whole way. The second start comes from the dense solver, on samples of both clouds. Steps
go either by `moments`, which are quick, or by the parts of `far`, which do not cancel.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastot._entropic.options import read_solver
from fastot._entropic.solution import GibbsPlan
from fastot._gromov.dense import solve_dense
from fastot._gromov.far import EPSILON, FarObjective, UnitPlan, orders
from fastot._gromov.moments import (
    PLAIN,
    TAME,
    CentredPoints,
    FactoredCloud,
    MomentObjective,
    centred,
)
from fastot._gromov.posing import CheckedCosts, GromovProblem, Stepping, pose, require_size
from fastot._gromov.solution import Lifted, Stationary
from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.gromov.entropic import inner_tol, is_hopeless, momentum
from fastot._kernels.gromov.exact import BOTH, DROWNED, NOISE, SLACK
from fastot._kernels.model.formulas import SQEUCLIDEAN
from fastot._kernels.model.solvers import MAX_ITER
from fastot._model.costs import Grid, Points, Structured
from fastot._model.distances import Named, distance_of
from fastot._model.point_sets import point_geometry
from fastot._model.problem import Problem, sampled
from fastot._model.transport import Solution, Transport
from fastot._solvers.emd import solve_exact
from fastot._solvers.method import Earlier
from fastot._solvers.sinkhorn import solve_entropic

_SAMPLE = 256
_IDLE = 50  # steps without a new lowest gap
_WIDEST = 1e4  # A spread of up to so many reg is ordinary.
_SMALL_FALL = 4e-3  # of the spread. After a larger one, the simplex is quicker from a new start.


def is_squared_distance(name: Named) -> bool:
    """Whether it is the squared Euclidean one, between the points that kernels see."""
    if name == "precomputed":
        return False
    record, power = distance_of(name)._formula
    return record.kind == SQEUCLIDEAN and power == 1 and distance_of(name).period is None


def squared_axes(posed: GromovProblem) -> int:
    """The most axes on either side, if all costs are squared distances, and otherwise 0."""
    for cost in (
        posed.cost_a,
        posed.cost_b,
        posed.cost_a if posed.between is None else posed.between,
    ):
        if not isinstance(cost, Grid | Points) or not is_squared_distance(cost.metric):
            return 0
    a, b = (cost._geometry for cost in (posed.cost_a, posed.cost_b) if isinstance(cost, Structured))
    return max(a.axes, b.axes) if a.shared and b.shared else 0


class _CostPoints(NamedTuple):
    sources: Floats
    targets: Floats
    about_median: CentredPoints  # the sources again


def _points(cost: CheckedCosts, name: str, shares: Floats, part: float = 1.0) -> _CostPoints:
    """Points whose plain squared distances are a `part` of the costs."""
    assert isinstance(cost, Structured)
    ground, unit = cost._geometry.ground, cost._geometry.unit
    extents = np.maximum(*(np.abs(x - ground.x[0]).max(axis=0) for x in (ground.x, ground.y)))
    require_size(float(np.square(extents).sum()) * ground.scale * unit, name)
    factor = math.sqrt(part * ground.scale * unit)
    own = centred(ground.x, shares, factor)
    origin = ground.x[own.squares.argmin() if own.is_far[0] else 0]
    return _CostPoints(factor * (ground.x - origin), factor * (ground.y - origin), own)


class CloudStep(NamedTuple):
    linear: Transport  # between the lifted points u and v
    u: Floats
    v: Floats
    pushed: Floats
    level: float  # with the entropy
    gap: float = math.inf
    converged: bool = False
    n_iter: int = 0


class Declined(NamedTuple):
    """A method's answer that it leaves the problem to the next."""

    reached: CloudStep | None  # the end of its descent, if it made one


class CloudDescent:
    """One problem, to be solved `by_moments` or `by_parts`. Its result names the `method`."""

    def __init__(
        self, posed: GromovProblem, stepping: Stepping, method: str, advance: Callable[[int], None]
    ) -> None:
        self.posed, self.stepping, self.method, self.advance = posed, stepping, method, advance
        self.limits, self.reg, self.n_jobs = stepping.limits, stepping.reg, stepping.n_jobs
        a = _points(posed.cost_a, "cost_a", posed.a.shares)
        b = _points(posed.cost_b, "cost_b", posed.b.shares)
        features = a.sources[:, :0], b.sources[:, :0]
        if posed.between is not None:
            between = _points(posed.between, "between", posed.a.shares, 1 - posed.alpha)
            features = between.sources, between.targets
        x = FactoredCloud(a.sources, a.about_median, posed.a.shares)
        y = FactoredCloud(b.sources, b.about_median, posed.b.shares)
        self.objective = MomentObjective(x, y, features, posed.alpha * posed.moved)
        self.parted = FarObjective(posed, a.about_median, b.about_median, features)
        self.is_sharp = self.reg is not None and self.objective.size > _WIDEST * self.reg

    def _solve(
        self, u: Floats, v: Floats, last: CloudStep | None = None, g: Floats | None = None
    ) -> CloudStep:
        """Transport between lifted points, after the `last` step. `g` guesses its potentials."""
        u, v = frozen(np.ascontiguousarray(u)), frozen(np.ascontiguousarray(v))
        geometry = point_geometry(u, v, "sqeuclidean")
        problem = Problem(geometry, self.posed.a.side, self.posed.b.side, self.posed.totals)
        if self.reg is None:
            earlier = None
            if last and g is not None and last.gap < _SMALL_FALL:
                earlier = Earlier(self._solution(last).arcs(), g)  # type: ignore[attr-defined]
            linear = solve_exact(problem, self.n_jobs, start=earlier)
        else:
            tol = inner_tol(self.limits.tol, last.gap if last else 1.0)
            start = None if g is None else g[problem.b.bins] / geometry.unit
            solver = read_solver(self.reg, tol, MAX_ITER, None, None)
            linear = solve_entropic(problem, solver, start, self.n_jobs)
        solution = linear._solution.on_threads(self.n_jobs)
        pushed = solution.push(self.objective.values) / self.posed.moved
        entropy = (linear.objective - linear.cost) / self.posed.moved
        self.advance(1)
        return CloudStep(linear, u, v, pushed, self.objective.level(pushed) + entropy)

    def _solution(self, step: CloudStep) -> Solution:
        return step.linear._solution.on_threads(self.n_jobs)

    def _plan(self, step: CloudStep) -> UnitPlan:
        solution = self._solution(step)
        return UnitPlan(solution if isinstance(solution, GibbsPlan) else step.linear.sparse_plan)

    def _step(self, covariance: Floats, last: CloudStep | None) -> CloudStep:
        scale = min(self.objective.spread, _WIDEST * (self.reg or math.inf))
        (u, v), g = self.objective.lifted(covariance, scale), None
        if last is not None:  # |v|² is a term of one bin, which the potential takes up.
            g = self._solution(last).potentials()[1]
            g = g + np.square(v).sum(1) - np.square(last.v).sum(1)
        return self._solve(u, v, last, g)

    def _judge(self, step: CloudStep, change: Floats, gaps: list[float]) -> tuple[float, bool]:
        """The gap after an entropic step that so changed the covariances, and whether to stop.

        It joins the earlier `gaps`. One that the slopes' rounding can cause may never fall.
        """
        length = float(np.linalg.norm(change[TAME])) / self.objective.tame_size
        error, tol = step.linear.marginal_error, self.limits.tol
        gaps.append(gap := max(length, error))
        is_stalled = not step.linear.converged and length <= max(tol, 2 * error)
        is_noise = gap * (self.reg or 0.0) < EPSILON * self.objective.spread
        is_idle = is_noise and len(gaps) - np.argmin(gaps) > _IDLE
        return gap, bool(gap <= tol or is_stalled or is_idle)

    def _run(self, covariances: Floats, rival: float) -> CloudStep:
        """From a plan with these covariances, unless it has no hope to get below the `rival`."""
        objective, last, way, run = self.objective, None, 0 * covariances, 0
        gaps: list[float] = []
        for count in range(1, self.limits.max_iter + 1):
            step = self._step(covariances[PLAIN], last)
            reached = objective.covariances(step.pushed)
            change, fall = reached - covariances, last.level - step.level if last else math.inf
            if self.reg is None:
                gap = max(fall, 0.0) / (objective.spread + objective.linear(step.pushed) or 1.0)
                is_solved = is_last = gap <= NOISE
            else:
                gap, is_last = self._judge(step, change, gaps)
                is_solved = gap <= self.limits.tol
                way = reached - objective.covariances(last.pushed) if last else change
                run = run + 1 if np.vdot(change[TAME], way[TAME]) > 0 and momentum(1, gap) else 0
            last = step._replace(gap=gap, converged=bool(is_solved), n_iter=count)
            covariances = reached + momentum(run, gap) * way
            if is_last or is_hopeless(count, last.level - rival, fall, objective.spread):
                break
            rival = math.inf if last.level < rival else rival
        assert last is not None
        return last

    def _sampled_covariances(self) -> Floats:
        """Those of the dense solver's exact plan between samples."""
        objective, posed = self.objective, self.posed
        a, b = (sampled(w.side, 1 + w.side.bins.size // _SAMPLE) for w in (posed.a, posed.b))
        x, y = objective.a.x[a.bins], objective.b.x[b.bins]
        between, f, g = None, objective.f[a.bins], objective.g[b.bins]
        if posed.alpha < 1:
            between = Points(f, g, "sqeuclidean").matrix() / (1 - posed.alpha)
        costs = Points(x, metric="sqeuclidean"), Points(y, metric="sqeuclidean")
        few = pose(posed.moved * a.mass, posed.moved * b.mass, *costs, between, posed.alpha)
        limits = self.limits._replace(tol=1e-3, max_iter=100)
        plan = solve_dense(few, Stepping(limits, None, 1, False), self.method).result.plan
        tame = objective.a.tame[a.bins].T @ plan @ objective.b.tame[b.bins]
        return np.array([x.T @ plan @ y, tame]) / posed.moved

    def _descend(self) -> CloudStep:
        """The lower end of the descents from all starts."""
        objective, start = self.objective, self.posed.start
        pushed = np.zeros((len(objective.b.x), objective.values.shape[1]))
        pushed = pushed if start is None else start.T @ objective.values
        found = self._run(objective.covariances(pushed), math.inf)
        if self.limits.start == BOTH and objective.spread > 0:
            rival = found.level - objective.spread * (self.limits.tol if self.reg else NOISE)
            second = self._run(self._sampled_covariances(), rival)
            found = second if second.level < rival else found
        return found

    def _go_on(self, plan: UnitPlan, steps: int) -> Stationary:
        """Go on from a plan, which took so many steps, by sums that do not cancel."""
        parted, objective, tol, last = self.parted, self.objective, self.limits.tol, None
        value = parted.value(plan) if self.reg is None else math.nan
        covariances = objective.covariances(plan.push(objective.values))
        gaps: list[float] = []
        for count in range(steps + 1, max(self.limits.max_iter, steps + 1) + 1):
            u, v, variances, rounding = parted.lifted(plan)
            g = self._solution(last).potentials()[1] if last and self.reg else None
            last = self._solve(u, v, last, g)._replace(n_iter=count)
            plan = self._plan(last)
            if self.reg is None:
                before, value = value, parted.value(plan)
                gap = abs(before - value) / parted.scale(value)
                is_last = before - value <= NOISE * parted.scale(value)
            else:
                former, covariances = covariances, objective.covariances(last.pushed)
                gap, is_last = self._judge(last, covariances - former, gaps)
            last = last._replace(gap=gap)
            if is_last or rounding**2 > (self.reg or parted.scale(value)):
                break
        assert last is not None
        value = value if self.reg is None else parted.value(plan)
        blur = rounding * (rounding + 2 * math.sqrt(value)) / (self.reg or parted.scale(value))
        gap = max(last.gap, blur / SLACK)
        if self.reg is None and parted.is_of_copies(value):
            return self._copy(last, value)
        last = last._replace(gap=gap, converged=gap <= tol)
        return self._result(last, value, (np.zeros(len(u)), variances))

    def _result(self, step: CloudStep, value: float, margins: tuple[Floats, Floats]) -> Stationary:
        linear, moved = step.linear, self.posed.moved
        solution = linear._solution
        geometry = solution.problem.geometry.without_costs()
        geometry.labels = self.posed.labels
        lifted = Lifted(solution.problem._replace(geometry=geometry), solution, margins)
        entropy = linear.objective - linear.cost
        if self.reg and self.is_sharp:  # Sinkhorn's own figure suffers from large potentials.
            shares = self.posed.a.shares, self.posed.b.shares
            entropy = moved * self.reg * self._plan(step).divergence(*shares)
        cost, error = moved * value, linear.marginal_error
        fields = cost, cost + entropy, step.converged, step.n_iter, error, lifted, self.method
        return Stationary(Transport(*fields), step.gap)

    def _after_moments(self, found: CloudStep) -> Stationary:
        """Go on from an exact step whose value they drown, or from a lower plan in sorted order."""
        parted, posed = self.parted, self.posed
        value = parted.value(self._plan(found))
        if parted.a.is_far.any() or parted.b.is_far.any():
            keys = orders(parted.a, posed.a.shares), orders(parted.b, posed.b.shares)
            for u, v in zip(*keys, strict=True):
                other = self._solve(u, v)._replace(n_iter=1)
                if (lower := parted.value(self._plan(other))) < value:
                    found, value = other, lower
        if parted.is_of_copies(value):
            return self._copy(found, value)
        return self._go_on(self._plan(found), found.n_iter)

    def _copy(self, step: CloudStep, value: float) -> Stationary:
        """No slope is below 0, and the plan's own are 0. So are its potentials."""
        f, g = self._solution(step).potentials()
        return self._result(step._replace(gap=0.0, converged=True), value, (-f, -g))

    def _rough_value(self, step: CloudStep) -> tuple[float, bool]:
        """The value from the moments, and whether their rounding drowns it."""
        value = self.objective.value(step.pushed, self._plan(step).sent)
        return value, self.objective.size > DROWNED * value

    def by_moments(self) -> Stationary | Declined:
        """It declines if their rounding would blur an entropic step, or drowns an exact value."""
        objective, reg = self.objective, self.reg
        is_blurred = reg and self.is_sharp and NOISE * objective.spread > self.limits.tol * reg
        if is_blurred and objective.least < objective.spread:
            return Declined(None)
        found = self._descend()
        value, is_drowned = self._rough_value(found)
        if is_drowned and reg is None:
            return Declined(found)
        if is_drowned or self.is_sharp:
            value = self.parted.value(self._plan(found))
        return self._result(found, value, objective.margins(found.pushed, found.u, found.v))

    def by_parts(self, reached: CloudStep | None) -> Stationary:
        """From the caller's start, or else from an exact plan, which may be `reached` already."""
        from scipy.sparse import csr_array

        start = self.posed.start
        if start is None and self.reg is None:
            return self._after_moments(reached or self._descend())
        if start is None:
            stepping = self.stepping._replace(reg=None)
            exact = CloudDescent(self.posed, stepping, self.method, self.advance)
            found = exact._descend()
            _, is_drowned = exact._rough_value(found)
            start = (exact._after_moments(found).result if is_drowned else found.linear).sparse_plan
        return self._go_on(UnitPlan(csr_array(start)), 0)
