"""Gromov-Wasserstein between large clouds under squared distances, in linear memory.

A step is plain transport between the `lifted` points. The objective is concave, so each goes the
whole way. The second start comes from the dense solver, on samples of both clouds.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastot._entropic.options import read_solver
from fastot._gromov.dense import solve_dense
from fastot._gromov.moments import Cloud, Objective
from fastot._gromov.posing import Posed, Table, pose, require_size
from fastot._gromov.solution import Lifted
from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.gromov.entropic import inner_tol, is_hopeless, momentum
from fastot._kernels.gromov.exact import BOTH, NOISE, Limits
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


def _points(cost: Any, name: str, share: float = 1.0) -> tuple[Floats, Floats]:
    """Sources and targets whose plain squared distances are a `share` of the costs."""
    ground, unit = cost._geometry.ground, cost._geometry.unit
    extents = np.maximum(*(np.abs(x - ground.x[0]).max(axis=0) for x in (ground.x, ground.y)))
    require_size(float(np.square(extents).sum()) * ground.scale * unit, name)
    factor = math.sqrt(share * ground.scale * unit)
    return factor * (ground.x - ground.x[0]), factor * (ground.y - ground.x[0])


class _Step(NamedTuple):
    linear: Transport  # between the lifted points
    points: tuple[Floats, Floats]
    pushed: Floats
    level: float  # with the entropy
    gap: float = math.inf
    converged: bool = False
    n_iter: int = 0


class _Descent:
    def __init__(self, posed: Posed, limits: Limits, reg: float | None, n_jobs: int | None) -> None:
        self.posed, self.limits, self.reg, self.n_jobs = posed, limits, reg, n_jobs
        a = Cloud(_points(posed.cost_a, "cost_a")[0], posed.a.shares)
        b = Cloud(_points(posed.cost_b, "cost_b")[0], posed.b.shares)
        features = a.x[:, :0], b.x[:, :0]
        if posed.between is not None:
            features = _points(posed.between, "between", 1 - posed.alpha)
        self.objective = Objective(a, b, features, posed.alpha * posed.moved)

    def _step(self, covariance: Floats, last: _Step | None) -> _Step:
        u, v = self.objective.lifted(covariance)
        geometry = point_geometry(frozen(u), frozen(v), "sqeuclidean")
        problem = Problem(geometry, self.posed.a.side, self.posed.b.side, self.posed.totals)
        g: Any = None
        if last is not None:  # |v|² is a term of one bin, which the potential takes up.
            solved: Any = last.linear._solution.on_threads(self.n_jobs)
            g = solved.potentials()[1] + np.square(v).sum(1) - np.square(last.points[1]).sum(1)
        if self.reg is None:
            earlier = Earlier(solved.arcs(), g) if last and last.gap < _SMALL_FALL else None
            linear = solve_exact(problem, self.n_jobs, start=earlier)
        else:
            tol = inner_tol(self.limits.tol, last.gap if last else 1.0)
            start = None if g is None else g[problem.b.bins] / geometry.unit
            solver = read_solver(self.reg, tol, MAX_ITER, None, None)
            linear = solve_entropic(problem, solver, start, self.n_jobs)
        solution = linear._solution.on_threads(self.n_jobs)
        pushed = solution.push(self.objective.values) / self.posed.moved
        entropy = (linear.objective - linear.cost) / self.posed.moved
        return _Step(linear, (u, v), pushed, self.objective.level(pushed) + entropy)

    def run(self, covariance: Floats, advance: Callable[[int], None], rival: float) -> _Step:
        """From a plan with this covariance, unless it has no hope to get below the `rival`."""
        objective, tol, last, way, run = self.objective, self.limits.tol, None, 0 * covariance, 0
        size = math.sqrt(objective.a.variances[1] * objective.b.variances[1]) or 1.0
        for count in range(1, self.limits.max_iter + 1):
            step = self._step(covariance, last)
            reached, error = objective.covariance(step.pushed), step.linear.marginal_error
            change, fall = reached - covariance, last.level - step.level if last else math.inf
            if self.reg is None:
                gap = max(fall, 0.0) / (objective.spread + objective.linear(step.pushed) or 1.0)
                is_solved = is_last = gap <= NOISE
            else:
                length = float(np.linalg.norm(change)) / size
                gap, is_stalled = max(length, error), not step.linear.converged
                is_solved, is_last = gap <= tol, is_stalled and length <= max(tol, 2 * error)
                way = reached - objective.covariance(last.pushed) if last else change
                run = run + 1 if np.vdot(change, way) > 0 and momentum(1, gap) else 0
            last = step._replace(gap=gap, converged=bool(is_solved), n_iter=count)
            covariance = reached + momentum(run, gap) * way
            advance(1)
            if (
                is_solved
                or is_last
                or is_hopeless(count, last.level - rival, fall, objective.spread)
            ):
                break
            rival = math.inf if last.level < rival else rival
        assert last is not None
        return last

    def sampled_covariance(self) -> Floats:
        """That of the dense solver's exact plan between samples."""
        objective, posed = self.objective, self.posed
        a, b = (sampled(w.side, 1 + w.side.bins.size // _SAMPLE) for w in (posed.a, posed.b))
        x, y = objective.a.x[a.bins], objective.b.x[b.bins]
        between, f, g = None, objective.f[a.bins], objective.g[b.bins]
        if posed.alpha < 1:
            between = Points(f, g, "sqeuclidean").matrix() / (1 - posed.alpha)
        costs = Points(x, metric="sqeuclidean"), Points(y, metric="sqeuclidean")
        few = pose(posed.moved * a.mass, posed.moved * b.mass, *costs, between, posed.alpha)
        limits = self.limits._replace(tol=1e-3, max_iter=100)
        return x.T @ solve_dense(few, limits, None, 1, False)[0].plan @ y / posed.moved

    def result(self, step: _Step) -> Transport:
        linear, objective, moved = step.linear, self.objective, self.posed.moved
        solution = linear._solution
        if self.reg is None:
            value = objective.sparse_value(solution.sparse().tocoo())
        else:
            sent = solution.on_threads(self.n_jobs).marginals()[0] / moved
            value = objective.value(step.pushed, sent)
        geometry = solution.problem.geometry.without_costs()
        geometry.labels = self.posed.labels
        problem = solution.problem._replace(geometry=geometry)
        lifted = Lifted(problem, solution, objective.margins(step.pushed, *step.points))
        values = moved * value, moved * value + (linear.objective - linear.cost)
        return Transport(*values, step.converged, step.n_iter, linear.marginal_error, lifted)


def solve_low_rank(
    posed: Posed, limits: Limits, reg: float | None, n_jobs: int | None, progress: bool | None
) -> tuple[Transport, float]:
    """The result, and what `tol` bounds."""
    descent = _Descent(posed, limits, reg, n_jobs)
    x, y, spread = descent.objective.a.x, descent.objective.b.x, descent.objective.spread
    covariance = (
        np.zeros((x.shape[1], y.shape[1])) if posed.start is None else x.T @ (posed.start @ y)
    )
    with bar(None, "step", progress) as advance:
        found = descent.run(covariance, advance, math.inf)
        if limits.start == BOTH and spread > 0:
            rival = found.level - spread * (NOISE if reg is None else limits.tol)
            second = descent.run(descent.sampled_covariance(), advance, rival)
            found = second if second.level < rival else found
    return descent.result(found), found.gap
