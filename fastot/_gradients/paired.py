"""The values of `paired`, and their gradients with respect to the items' weights and points."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastot._entropic.solution import GibbsPlan
from fastot._entropic.solve import plan_of
from fastot._exact.solution import tree_of
from fastot._gradients import lines, objective, points, weights
from fastot._gradients.adjoint import Adjoint, blocks
from fastot._gradients.weights import Both
from fastot._kernels.base.types import Floats, Ints
from fastot._kernels.model.ground import SQEUCLIDEAN, Side
from fastot._kernels.model.solvers import Entropic, Exact
from fastot._metrics.divergence import DebiasedPairs
from fastot._metrics.metrics import Metric
from fastot._metrics.pairs import Solved, solve_paired
from fastot._model import labelling, method
from fastot._model.collection import clouds, histograms
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem
from fastot._model.transport import Solution

# The solves behind a value: the factor of each, and whether its two items are of X (0) or Y (1).
_TERMS = (1.0, (0, 1)), (-0.5, (0, 0)), (-0.5, (1, 1))


class Wanted(NamedTuple):
    """For X and for Y."""

    weights: tuple[bool, bool]
    points: tuple[bool, bool]


class Gradient(NamedTuple):
    """With an entry for each bin of each item of X, and then of Y."""

    weights: Floats
    points: Floats


class Paired:
    """Solves the pairs at once, and keeps what the gradients need, in linear memory."""

    def __init__(self, metric: Metric, X: Any, Y: Any, n_jobs: int | None) -> None:
        self.metric, self.are_clouds = metric, isinstance(metric.cost, str)
        self.given = [
            clouds(items, name, str(metric.cost), keep_empty=True)
            if self.are_clouds
            else histograms(items, name)
            for items, name in ((X, "X"), (Y, "Y"))
        ]
        labelling.require_same_rows(X, "the rows of X", Y, "those of Y")
        x, y = (items.normalized() if metric._normalizes else items for items in self.given)
        self.pairs = pairs = metric._pairs(x, y)
        if not pairs.solver.converges:
            raise ValueError(
                "with sweeps=, the value is that of no optimum, so its solution does not give its "
                "gradient; leave sweeps out, and raise tol to save time"
            )
        self.sorts = method.choose(pairs.solver, pairs.geometry, 1, 1) == method.SORTING
        self.solved = [] if self.sorts else pairs.keep_solutions()
        self.values = solve_paired(pairs, n_jobs, False)
        if self.are_clouds:
            sizes = [len(item[0] if isinstance(item, tuple) else item) for item in (*X, *Y)]
        else:
            sizes = np.repeat(pairs.geometry.shape, len(x)).tolist()
        self.starts = np.cumsum([0, *sizes], dtype=np.int64)

    def _span(self, side: int, k: int) -> slice:
        """Where an item lies in a `Gradient`. For clouds, these are its bins in the geometry."""
        return slice(*self.starts[side * self.values.size + k :][:2].tolist())

    def _item(self, side: int, k: int) -> tuple[Side, Floats]:
        """An item on its own bins, as the solver saw it and with all its weights as given."""
        items, span = self.given[side], self._span(side, k)
        part = slice(*items.starts[k : k + 2])
        first = span.start - self._span(side, 0).start if self.are_clouds else 0
        own = Side(items.bins[part] - np.uint32(first), items.shares[part])
        given = np.zeros(span.stop - span.start)
        given[own.bins] = own.mass * items.totals[k]
        return own, given

    def _geometry(self, whole: Geometry, spans: list[slice]) -> Geometry:
        if not self.are_clouds:
            return whole
        x, y = (whole.ground.x[span] for span in spans)
        return replace(whole, ground=whole.ground._replace(x=x, y=y), shared=False)

    def _solution(self, solved: Solved, sides: tuple[int, ...], k: int) -> Solution:
        (engine, accounts, nodes), spans = solved, [self._span(side, k) for side in sides]
        solver, geometry = engine.solver, self._geometry(engine.geometry, spans)
        totals = [float((self.pairs.x, self.pairs.y)[side].totals[k]) for side in sides]
        a, b = (self._item(side, k)[0] for side in sides)
        problem = Problem(geometry, a, b, (totals[0], totals[not solver.balanced]))
        n, m = int(accounts["n_rows"][k]), int(accounts["n_columns"][k])
        own = nodes[k, : n + m].copy()
        if isinstance(solver, Entropic):
            chosen = method.choose(solver, geometry, n, m)
            return plan_of(problem, solver.in_units(geometry.unit), chosen, own)
        assert isinstance(solver, Exact)
        if self.are_clouds:
            own["bin"] -= np.repeat([span.start for span in spans], [n, m]).astype(np.uint32)
            own["parent"] -= np.repeat([span.start for span in spans[::-1]], [n, m]).astype("u4")
        return tree_of(problem, solver, n, own)

    def arcs(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Of all exact plans between clouds: the pair, both ends in any order, and the share."""
        nodes = self.solved[0].nodes
        used = nodes["flow"] > 0
        own, parent = (nodes[field][used].astype(np.int64) for field in ("bin", "parent"))
        return used.nonzero()[0], own, parent, nodes["flow"][used]

    def gradient(self, factors: Floats, wanted: Wanted) -> Gradient:
        """Of the sum of the values times `factors`. What is not `wanted` may be left incomplete."""
        pairs, size = self.pairs, self.starts[-1]
        axes = pairs.geometry.ground.x.shape[1] if any(wanted.points) else 0
        out = Gradient(np.zeros(size), np.zeros((size, axes)))
        if isinstance(pairs.solver, Exact) and not self.sorts and axes:
            owners, tails, heads, shares = self.arcs()
            moved = np.minimum(np.minimum(pairs.x.totals, pairs.y.totals), pairs.solver.mass)
            flows = shares * (factors * moved)[owners]
            out.points[:] = points.of_arcs(pairs.geometry.ground, tails, heads, flows)
            wanted = wanted._replace(points=(False, False))
        for k in np.flatnonzero(factors).tolist() if any(wanted.weights + wanted.points) else ():
            if self.sorts:
                self._add_lines(k, factors[k], wanted, out)
            for solved, (factor, sides) in zip(self.solved, _TERMS, strict=False):
                self._add_solution(solved, sides, k, factor * factors[k], wanted, out)
        if isinstance(pairs, DebiasedPairs) and not pairs.balanced:
            excess = pairs.solver.reg * factors * (pairs.x.totals - pairs.y.totals)
            out.weights[:] += np.repeat(np.r_[excess, -excess], np.diff(self.starts))
        if not axes:
            return out
        given = np.concatenate([items.points for items in self.given])
        cost = str(self.metric.cost)
        return out._replace(points=points.as_given(out.points, pairs.geometry, given, cost))

    def _add_weights(
        self, sides: tuple[int, ...], k: int, factor: float, slopes: Both, out: Gradient
    ) -> None:
        a, b = (self._item(side, k)[1] for side in sides)
        slopes = weights.as_given(slopes, (a, b), self.pairs.balanced, self.metric._normalizes)
        for side, own in zip(sides, slopes, strict=True):
            out.weights[self._span(side, k)] += factor * own

    def _add_solution(
        self,
        solved: Solved,
        sides: tuple[int, ...],
        k: int,
        factor: float,
        wanted: Wanted,
        out: Gradient,
    ) -> None:
        by_weights, by_points = (any(kind[side] for side in sides) for kind in wanted)
        if not (by_weights or by_points):
            return
        if self.are_clouds and solved.nodes["bin"][k, 0] >= self._span(1, 0).start:
            sides = sides[::-1]  # The engine turned this pair.
        solution, adjoint = self._solution(solved, sides, k), None
        if isinstance(solution, GibbsPlan) and self.pairs.field == "cost":
            adjoint = Adjoint(solution, None, by_weights)
        if by_weights:
            posed = self.pairs.solver, solution, self.metric._normalizes
            slopes = adjoint.by_weights() if adjoint else objective.by_weights(*posed)
            self._add_weights(sides, k, factor, slopes, out)
        if by_points:
            assert isinstance(solution, GibbsPlan)
            of_x, of_y = (out.points[self._span(side, k)] for side in sides)
            for rows, columns, block in adjoint.by_costs() if adjoint else blocks(solution):
                slopes = points.of_block(solution.problem.geometry, rows, columns, block)
                of_x[rows] += factor * slopes[0]
                of_y[columns] += factor * slopes[1]

    def _add_lines(self, k: int, factor: float, wanted: Wanted, out: Gradient) -> None:
        spans = [self._span(side, k) for side in (0, 1)]
        geometry = self._geometry(self.pairs.geometry, spans)
        kind, x, y, scale = geometry.ground
        a, b = (given / given.sum() for _, given in (self._item(0, k), self._item(1, k)))
        directions = getattr(self.pairs.solver, "directions", np.ones((1, 1)))
        factor /= len(directions)
        for some in _batches(directions, max(1, lines.ENTRIES // (len(x) + len(y)))):
            solved = lines.Lines(some @ x.T, a, some @ y.T, b, 2 if kind == SQEUCLIDEAN else 1)
            if any(wanted.weights):
                f, g = (side.sum(axis=0) * scale * geometry.unit for side in solved.potentials())
                self._add_weights((0, 1), k, factor, (f, g), out)
            if any(wanted.points):
                for span, slopes in zip(spans, solved.by_positions(), strict=True):
                    out.points[span] += factor * self.pairs.x.totals[k] * (slopes.T @ some)


def _batches(rows: Floats, count: int) -> Iterator[Floats]:
    return (rows[first : first + count] for first in range(0, len(rows), count))
