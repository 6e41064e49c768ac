"""The values of `paired`, and their gradients with respect to the items' weights and points."""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from fastot._entropic.solution import GibbsPlan
from fastot._exact import lines
from fastot._gradients import points, weights
from fastot._gradients.derivative import Envelope, derivative
from fastot._gradients.weights import Both
from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import Exact, Projected
from fastot._metrics.divergence import DebiasedPairs
from fastot._metrics.metrics import Metric
from fastot._metrics.pairs import solve_paired
from fastot._metrics.solved import Solved
from fastot._model import labelling
from fastot._model.distances import Named
from fastot._model.transport import Solution
from fastot._solvers.sorting import directions_of

Sides = tuple[int, int]

# The solves behind a value: the factor of each, and whether its two items are of X (0) or Y (1).
_TERMS = (1.0, (0, 1)), (-0.5, (0, 0)), (-0.5, (1, 1))


class Wanted(NamedTuple):
    """The sides that need each kind of gradient."""

    weights: set[int]
    points: set[int]
    prices: set[int]


class Gradient(NamedTuple):
    """With an entry for each bin of each item of X, and then of Y."""

    weights: Floats
    points: Floats
    prices: Floats


class Paired:
    """Solves the pairs at once, and keeps what the gradients need, in linear memory."""

    def __init__(self, metric: Metric, X: Any, Y: Any, n_jobs: int | None) -> None:
        self.metric, self.are_clouds = metric, isinstance(metric.cost, Named)
        self.given = [metric._read(X, "X", True), metric._read(Y, "Y", True)]
        labelling.require_same_rows(X, "the rows of X", Y, "those of Y")
        x, y = (items.normalized() if metric._normalizes else items for items in self.given)
        self.pairs = pairs = metric._pairs(x, y)
        if not pairs.solver.converges:
            raise ValueError(
                "with sweeps=, the value is that of no optimum, so its solution does not give its "
                "gradient; leave sweeps out, and raise tol to save time"
            )
        self.solved = pairs.keep_solutions()
        self.values = solve_paired(pairs, n_jobs, False)
        is_sorted = isinstance(pairs.solver, Projected) or (
            pairs.geometry.gap_cost is not None and not self.solved[0].has_nodes
        )
        self.on_lines = is_sorted and pairs.geometry.projected_cost.period == math.inf
        if self.are_clouds:
            sizes = [len(item[0] if isinstance(item, tuple) else item) for item in (*X, *Y)]
        else:
            sizes = np.repeat(pairs.geometry.shape, len(x)).tolist()
        self.starts = np.cumsum([0, *sizes], dtype=np.int64)

    def span(self, side: int, k: int, count: int = 1) -> slice:
        """Where items lie in a `Gradient`. For clouds, these are their bins in the geometry."""
        first = side * self.values.size + k
        return slice(self.starts.item(first), self.starts.item(first + count))

    def _weights(self, side: int, k: int) -> Floats:
        """All weights of an item, as they were given."""
        items, span = self.given[side], self.span(side, k)
        part, given = slice(*items.starts[k : k + 2]), np.zeros(span.stop - span.start)
        first = span.start - self.span(side, 0).start if self.are_clouds else 0
        given[items.bins[part] - np.uint32(first)] = items.shares[part] * items.totals[k]
        return given

    def _solution(self, solved: Solved, sides: Sides, k: int) -> tuple[Solution, Sides]:
        """The engine's solution at the items' masses, and the sides in the order that it took."""
        spans = self.span(sides[0], k), self.span(sides[1], k)
        solution, turned = solved.solution(k, spans if self.are_clouds else None)
        sides = sides[::-1] if turned else sides
        if self.pairs.at_unit_mass:
            assert isinstance(solution, GibbsPlan)
            a, b = (float((self.pairs.x, self.pairs.y)[side].totals[k]) for side in sides)
            solution = solution.at_masses((a, b))
        return solution, sides

    def gradient(self, factors: Floats, wanted: Wanted) -> Gradient:
        """Of the sum of the values times `factors`. What is not `wanted` may be left incomplete."""
        pairs, size = self.pairs, self.starts[-1]
        axes = pairs.geometry.ground.x.shape[1] if wanted.points else 0
        out = Gradient(np.zeros(size), np.zeros((size, axes)), np.zeros(size))
        if isinstance(pairs.solver, Exact) and not self.on_lines and (axes or wanted.prices):
            (owners, tails, heads, shares), x, y = self.solved[0].arcs(), pairs.x, pairs.y
            moved = np.array(
                list(map(pairs.solver.unit_mass, zip(x.totals, y.totals, strict=True)))
            )
            flows = shares * (factors * moved)[owners]
            if axes:
                out.points[:] = points.of_arcs(pairs.geometry, tails, heads, flows)
            for side in wanted.prices:  # The slope is what stays.
                items, span = (x, y)[side], self.span(side, 0, len(x))
                held = items.shares * (factors * items.totals).repeat(np.diff(items.starts))
                out.prices[span][items.bins] = held
            out.prices[:] -= (
                np.bincount(np.r_[tails, heads], np.r_[flows, flows], size) if wanted.prices else 0
            )
            wanted = wanted._replace(points=set())
        for k in np.flatnonzero(factors).tolist() if wanted.weights or wanted.points else ():
            if self.on_lines:
                self._add_lines(k, factors[k], wanted, out)
                continue
            for solved, (factor, sides) in zip(self.solved, _TERMS, strict=False):
                self._add_solution(solved, sides, k, factor * factors[k], wanted, out)
        if not axes:
            return out
        clouds = (cast(Floats, items.points) for items in self.given)
        given = np.concatenate([cloud for cloud in clouds if len(cloud)])
        cost = cast(Named, self.metric.cost)
        return out._replace(points=points.as_given(out.points, pairs.geometry, given, cost))

    def _add_weights(
        self, sides: Sides, k: int, factor: float, slopes: Both, out: Gradient
    ) -> None:
        a, b = (self._weights(side, k) for side in sides)
        slopes = weights.as_given(slopes, (a, b), self.pairs.balanced, self.metric._normalizes)
        for side, own in zip(sides, slopes, strict=True):
            out.weights[self.span(side, k)] += factor * own

    def _add_solution(
        self, solved: Solved, sides: Sides, k: int, factor: float, wanted: Wanted, out: Gradient
    ) -> None:
        by_weights, by_points = (not kind.isdisjoint(sides) for kind in wanted[:2])
        if not (by_weights or by_points):
            return
        solution, sides = self._solution(solved, sides, k)
        debiased = isinstance(self.pairs, DebiasedPairs)
        minimum = Envelope(self.pairs.solver, solution, self.metric._normalizes, debiased)
        rule = derivative(minimum, self.pairs.field, by_weights)
        if by_weights:
            self._add_weights(sides, k, factor, rule.by_weights(), out)
        if by_points:
            of_x, of_y = (out.points[self.span(side, k)] for side in sides)
            for rows, columns, block in rule.by_costs():
                slopes = points.of_block(solution.problem.geometry, rows, columns, block)
                of_x[rows] += factor * slopes[0]
                of_y[columns] += factor * slopes[1]

    def _add_lines(self, k: int, factor: float, wanted: Wanted, out: Gradient) -> None:
        spans = [self.span(side, k) for side in (0, 1)]
        solver, geometry = self.pairs.solver, self.pairs.geometry
        geometry = geometry.between(*spans) if self.are_clouds else geometry
        x, y, scale = geometry.ground.x, geometry.ground.y, geometry.ground.scale
        a, b = (given / given.sum() for given in (self._weights(0, k), self._weights(1, k)))
        assert isinstance(solver, Exact | Projected)
        directions = directions_of(solver)
        factor /= len(directions)
        step = max(1, lines.ENTRIES // (len(x) + len(y)))
        for some in np.split(directions, range(step, len(directions), step)):
            solved = lines.Lines(some @ x.T, a, some @ y.T, b, geometry.projected_cost)
            if wanted.weights:
                f, g = (side.sum(axis=0) * scale * geometry.unit for side in solved.potentials())
                self._add_weights((0, 1), k, factor, (f, g), out)
            if wanted.points:
                for span, slopes in zip(spans, solved.by_positions(), strict=True):
                    out.points[span] += factor * self.pairs.x.totals[k] * (slopes.T @ some)
