"""Gromov-Wasserstein between large clouds under squared distances, in linear memory.

A step is plain transport between the `lifted` points. The objective is concave, so each goes the
whole way. The second start comes from the dense solver, on samples of both clouds. Steps
go by `moments`, unless the value or `reg` is too small for their rounding. They then go by `far`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastot._entropic.options import read_solver
from fastot._gromov.dense import solve_dense
from fastot._gromov.far import EPSILON, Parted, Plan, orders
from fastot._gromov.moments import FAR, Cloud, Objective, Sized, sized
from fastot._gromov.posing import Posed, Table, pose, require_size
from fastot._gromov.solution import Lifted
from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.gromov.entropic import inner_tol, is_hopeless, momentum
from fastot._kernels.gromov.exact import BOTH, DROWNED, NOISE, SLACK, Limits
from fastot._kernels.model.formulas import SQEUCLIDEAN
from fastot._kernels.model.solvers import MAX_ITER
from fastot._model.costs import Grid, Points
from fastot._model.distances import distance_of
from fastot._model.point_sets import point_geometry
from fastot._model.problem import Problem, sampled
from fastot._model.transport import Transport
from fastot._runtime.progress import bar
from fastot._solvers.emd import solve_exact
from fastot._solvers.method import Earlier
from fastot._solvers.sinkhorn import solve_entropic

BINS = 512  # Up to so many on each side, arrays are as quick.
_BINS_AN_AXIS = 8
_SAMPLE = 256
_IDLE = 50  # steps without a new lowest gap
_FLOOR = 1e-8  # of the usual cost, squared. No tolerance is a share of less.
_COPY = 1e-16  # of that floor. A value below is the rounding of one between copies.
_WIDEST = 1e4  # A spread of up to so many reg is ordinary.
_SMALL_FALL = 4e-3  # of the spread. After a larger one, the simplex is quicker from a new start.


def pays(bins: int, axes: int) -> bool:
    """Whether the low rank is worth using, where the larger side has so many bins."""
    return bins > max(BINS, _BINS_AN_AXIS * axes)


def is_squared_distance(name: Any) -> bool:
    """Whether it is the squared Euclidean one, between the points that kernels see."""
    if name == "precomputed":
        return False
    record, power = distance_of(name)._formula
    return record.kind == SQEUCLIDEAN and power == 1 and distance_of(name).period is None


def is_squared(cost: Table) -> bool:
    return isinstance(cost, Grid | Points) and is_squared_distance(cost.metric)


def serves(posed: Posed) -> bool:
    bins = max(posed.a.shares.size, posed.b.shares.size)
    sides: Any = posed.cost_a, posed.cost_b
    if bins <= BINS or posed.is_partial or not all(map(is_squared, sides)):
        return False
    if posed.between is not None and not is_squared(posed.between):
        return False
    return all(side._geometry.shared and pays(bins, side._geometry.axes) for side in sides)


def _points(
    cost: Any, name: str, shares: Floats, part: float = 1.0
) -> tuple[Floats, Floats, Sized]:
    """Sources and targets whose plain squared distances are a `part` of the costs."""
    ground, unit = cost._geometry.ground, cost._geometry.unit
    extents = np.maximum(*(np.abs(x - ground.x[0]).max(axis=0) for x in (ground.x, ground.y)))
    require_size(float(np.square(extents).sum()) * ground.scale * unit, name)
    factor = math.sqrt(part * ground.scale * unit)
    own = sized(ground.x, shares, factor)
    origin = ground.x[0 if own.squares[0] <= FAR * own.usual else own.squares.argmin()]
    return factor * (ground.x - origin), factor * (ground.y - origin), own


class _Step(NamedTuple):
    linear: Transport  # between the lifted points
    points: tuple[Floats, Floats]
    pushed: Floats
    level: float  # with the entropy
    gap: float = math.inf
    converged: bool = False
    n_iter: int = 0


class _Descent:
    def __init__(
        self, posed: Posed, limits: Limits, reg: float | None, n_jobs: int | None,
        advance: Callable[[int], None],
    ) -> None:  # fmt: skip
        self.posed, self.limits, self.reg, self.n_jobs = posed, limits, reg, n_jobs
        x, _, of_a = _points(posed.cost_a, "cost_a", posed.a.shares)
        y, _, of_b = _points(posed.cost_b, "cost_b", posed.b.shares)
        features = x[:, :0], y[:, :0]
        if posed.between is not None:
            features = _points(posed.between, "between", posed.a.shares, 1 - posed.alpha)[:2]
        clouds = Cloud(x, of_a, posed.a.shares), Cloud(y, of_b, posed.b.shares)
        self.objective = Objective(*clouds, features, posed.alpha * posed.moved)
        self.parted, self.advance = Parted(posed, of_a, of_b, features), advance
        self.is_sharp = reg is not None and self.objective.size > _WIDEST * reg

    def _solve(self, u: Floats, v: Floats, last: _Step | None, g: Any, resumes: bool) -> _Step:
        """Transport between lifted points. `g` is a guess at its potentials, or None."""
        u, v = frozen(np.ascontiguousarray(u)), frozen(np.ascontiguousarray(v))
        geometry = point_geometry(u, v, "sqeuclidean")
        problem = Problem(geometry, self.posed.a.side, self.posed.b.side, self.posed.totals)
        if self.reg is None:
            earlier = Earlier(self._solution(last).arcs(), g) if last and resumes else None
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
        return _Step(linear, (u, v), pushed, self.objective.level(pushed) + entropy)

    def _solution(self, step: _Step) -> Any:
        return step.linear._solution.on_threads(self.n_jobs)

    def plan(self, step: _Step) -> Plan:
        return Plan(step.linear.sparse_plan if self.reg is None else self._solution(step))

    def _step(self, covariance: Floats, last: _Step | None) -> _Step:
        scale = min(self.objective.spread, _WIDEST * (self.reg or math.inf))
        (u, v), g = self.objective.lifted(covariance, scale), None
        if last is not None:  # |v|² is a term of one bin, which the potential takes up.
            g = self._solution(last).potentials()[1]
            g = g + np.square(v).sum(1) - np.square(last.points[1]).sum(1)
        return self._solve(u, v, last, g, last is not None and last.gap < _SMALL_FALL)

    def _judge(self, step: _Step, change: Floats, gaps: list[float]) -> tuple[float, bool]:
        """The gap after an entropic step that so changed the covariances, and whether to stop.

        It joins the earlier `gaps`. One that the slopes' rounding can cause may never fall.
        """
        length = float(np.linalg.norm(change[1])) / self.objective.tame_size
        error, tol = step.linear.marginal_error, self.limits.tol
        gaps.append(gap := max(length, error))
        is_stalled = not step.linear.converged and length <= max(tol, 2 * error)
        is_noise = gap * (self.reg or 0.0) < EPSILON * self.objective.spread
        is_idle = is_noise and len(gaps) - np.argmin(gaps) > _IDLE
        return gap, bool(gap <= tol or is_stalled or is_idle)

    def run(self, covariances: Floats, rival: float) -> _Step:
        """From a plan with these covariances, unless it has no hope to get below the `rival`."""
        objective, last, way, run = self.objective, None, 0 * covariances, 0
        gaps: list[float] = []
        for count in range(1, self.limits.max_iter + 1):
            step = self._step(covariances[0], last)
            reached = objective.covariances(step.pushed)
            change, fall = reached - covariances, last.level - step.level if last else math.inf
            if self.reg is None:
                gap = max(fall, 0.0) / (objective.spread + objective.linear(step.pushed) or 1.0)
                is_solved = is_last = gap <= NOISE
            else:
                gap, is_last = self._judge(step, change, gaps)
                is_solved = gap <= self.limits.tol
                way = reached - objective.covariances(last.pushed) if last else change
                run = run + 1 if np.vdot(change[1], way[1]) > 0 and momentum(1, gap) else 0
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
        plan = solve_dense(few, limits, None, 1, False)[0].plan
        tame = objective.a.tame[a.bins].T @ plan @ objective.b.tame[b.bins]
        return np.array([x.T @ plan @ y, tame]) / posed.moved

    def by_moments(self) -> _Step:
        """The lower end of the descents from all starts."""
        objective, start = self.objective, self.posed.start
        pushed = np.zeros((len(objective.b.x), objective.values.shape[1]))
        pushed = pushed if start is None else start.T @ objective.values
        found = self.run(objective.covariances(pushed), math.inf)
        if self.limits.start == BOTH and objective.spread > 0:
            rival = found.level - objective.spread * (self.limits.tol if self.reg else NOISE)
            second = self.run(self._sampled_covariances(), rival)
            found = second if second.level < rival else found
        return found

    def by_parts(self, plan: Plan, steps: int) -> tuple[Transport, float]:
        """Go on from a plan, which took so many steps, by sums that do not cancel."""
        parted, objective, tol, last = self.parted, self.objective, self.limits.tol, None
        value = parted.value(plan) if self.reg is None else math.nan
        covariances = objective.covariances(plan.push(objective.values))
        gaps: list[float] = []
        for count in range(steps + 1, max(self.limits.max_iter, steps + 1) + 1):
            u, v, variances, rounding = parted.lifted(plan)
            g = self._solution(last).potentials()[1] if last and self.reg else None
            last = self._solve(u, v, last, g, False)._replace(n_iter=count)
            plan = self.plan(last)
            if self.reg is None:
                before, value = value, parted.value(plan)
                gap = abs(before - value) / self.scale(value)
                is_last = before - value <= NOISE * self.scale(value)
            else:
                former, covariances = covariances, objective.covariances(last.pushed)
                gap, is_last = self._judge(last, covariances - former, gaps)
            last = last._replace(gap=gap)
            if is_last or rounding**2 > (self.reg or self.scale(value)):
                break
        assert last is not None
        value = value if self.reg is None else parted.value(plan)
        blur = rounding * (rounding + 2 * math.sqrt(value)) / (self.reg or self.scale(value))
        gap = max(last.gap, blur / SLACK)
        if self.reg is None and value <= _COPY * self.scale(0.0):
            return self._copy(last, value)
        last = last._replace(converged=gap <= tol)
        return self.result(last, value, (np.zeros(len(u)), variances)), gap

    def scale(self, value: float) -> float:
        """Of the tolerances at this value."""
        parted = self.parted
        return max(value, _FLOOR * parted.weight * parted.a.usual * parted.b.usual) or 1.0

    def result(self, step: _Step, value: float, margins: tuple[Floats, Floats]) -> Transport:
        linear, moved = step.linear, self.posed.moved
        solution = linear._solution
        geometry = solution.problem.geometry.without_costs()
        geometry.labels = self.posed.labels
        lifted = Lifted(solution.problem._replace(geometry=geometry), solution, margins)
        entropy = linear.objective - linear.cost
        if self.reg and self.is_sharp:  # Sinkhorn's own figure suffers from large potentials.
            shares = self.posed.a.shares, self.posed.b.shares
            entropy = moved * self.reg * self.plan(step).divergence(*shares)
        values = moved * value, moved * value + entropy
        return Transport(*values, step.converged, step.n_iter, linear.marginal_error, lifted)

    def _after_moments(self, found: _Step) -> tuple[Transport, float]:
        """Go on from an exact step whose value they drown, or from a lower plan in sorted order."""
        parted, posed = self.parted, self.posed
        value = parted.value(self.plan(found))
        if any(side.squares.max() > FAR * side.usual for side in (parted.a, parted.b)):
            keys = orders(parted.a, posed.a.shares), orders(parted.b, posed.b.shares)
            for u, v in zip(*keys, strict=True):
                other = self._solve(u, v, None, None, False)._replace(n_iter=1)
                if (lower := parted.value(self.plan(other))) < value:
                    found, value = other, lower
        if value > _COPY * self.scale(0.0):
            return self.by_parts(self.plan(found), found.n_iter)
        return self._copy(found, value)

    def _copy(self, step: _Step, value: float) -> tuple[Transport, float]:
        """No slope is below 0, and the plan's own are 0. So are its potentials."""
        f, g = self._solution(step).potentials()
        return self.result(step._replace(converged=True), value, (-f, -g)), 0.0

    def solve(self) -> tuple[Transport, float]:
        from scipy.sparse import csr_array

        objective, reg, given = self.objective, self.reg, self.posed.start
        is_blurred = reg and self.is_sharp and NOISE * objective.spread > self.limits.tol * reg
        if is_blurred and objective.least < objective.spread:
            if given is None:
                exact = _Descent(self.posed, self.limits, None, self.n_jobs, self.advance)
                given = exact.solve()[0].sparse_plan
            return self.by_parts(Plan(csr_array(given)), 0)
        found = self.by_moments()
        value = objective.value(found.pushed, self.plan(found).sent)
        is_drowned = objective.size > DROWNED * value
        if is_drowned and reg is None:
            if given is None:
                return self._after_moments(found)
            return self.by_parts(Plan(csr_array(given)), 0)
        if is_drowned or self.is_sharp:
            value = self.parted.value(self.plan(found))
        return self.result(found, value, objective.margins(found.pushed, *found.points)), found.gap


def solve_low_rank(
    posed: Posed, limits: Limits, reg: float | None, n_jobs: int | None, progress: bool | None
) -> tuple[Transport, float]:
    """The result, and what `tol` bounds."""
    with bar(None, "step", progress) as advance:
        return _Descent(posed, limits, reg, n_jobs, advance).solve()
