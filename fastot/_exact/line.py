"""Exact transport on a line, by sorting."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastot._exact.solution import Vertex
from fastot._kernels.base.types import Floats, Indices, Ints
from fastot._kernels.exact.line import Line, Steps, solve_line
from fastot._kernels.model.ground import SQEUCLIDEAN, Side
from fastot._model.problem import Problem
from fastot._runtime import threads
from fastot._runtime.team import Team

_QUICK_BINS = 1 << 19


def _positions(points: Floats, side: Side) -> Floats:
    return points[:, 0].copy() if side.bins.size == len(points) else points[side.bins, 0]


def _rough_order(positions: Floats) -> Ints:
    """An argsort of rounded positions. Bare integers sort fastest, so each carries its index."""
    bits, low = positions.size.bit_length(), positions.min()
    scaled = positions - low
    scaled /= (positions.max() - low) or 1.0
    keys = np.multiply(scaled, 2.0 ** (62 - bits), out=scaled).astype(np.int64)
    keys <<= bits
    keys |= np.arange(keys.size, dtype=np.uint32)
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


def _arrange(points: Floats, side: Side) -> tuple[Line, Ints | None]:
    """The side in order, and that order, unless the cost does not need it."""
    positions = _positions(points, side)
    if side.mass.min() == side.mass.max():
        positions.sort()
        return Line(positions, side.mass), None
    order = _rough_order(positions)
    positions = positions.take(order)
    if (positions[1:] < positions[:-1]).any():
        mended = positions.argsort(kind="stable")  # It takes one pass if few are out of order.
        order, positions = order.take(mended), positions.take(mended)
    return Line(positions, side.mass.take(order)), order


def solve_on_line(problem: Problem) -> tuple[float, float, "Staircase"]:
    """The cost at unit mass over `unit`, the marginal error and the plan."""
    ground, a, b = problem.geometry.ground, problem.a, problem.b
    nodes = a.bins.size + b.bins.size

    def job(team: Team) -> tuple[float, float, Staircase]:
        (x, x_order), (y, y_order) = _arrange(ground.x, a), _arrange(ground.y, b)
        steps = Steps(np.empty(nodes, np.uint32), np.empty(nodes, np.uint32), np.empty(nodes))
        cost, error, count = solve_line(ground.kind == SQEUCLIDEAN, x, y, steps)
        taken = steps.row[:count], steps.column[:count], steps.flow[:count]
        return cost * ground.scale, error, Staircase(problem, False, (x_order, y_order), taken)

    return job(threads.SOLO) if nodes <= _QUICK_BINS else threads.run(job, 1)


def _sorted_bins(points: Floats, side: Side, order: Ints | None) -> Indices:
    return side.bins[_positions(points, side).argsort() if order is None else order]


@dataclass
class Staircase(Vertex):
    """The plan that keeps the order. Each arc has the next source, the next target or both."""

    _stored_as = "staircase"
    orders: tuple[Ints | None, Ints | None]  # as `_arrange` gives them
    steps: tuple[Indices, Indices, Floats]  # the fields of `Steps`

    def _moves(self) -> tuple[Indices, Indices, Floats]:
        (geometry, a, b, _), steps = self.problem, Steps(*self.steps)
        rows = _sorted_bins(geometry.ground.x, a, self.orders[0])[steps.row]
        columns = _sorted_bins(geometry.ground.y, b, self.orders[1])[steps.column]
        return rows, columns, steps.flow

    def _prices(self) -> tuple[Indices, Floats, Indices, Floats]:
        ground, (rows, columns, flow) = self.problem.geometry.ground, self._moves()
        x, y = ground.x[rows, 0], ground.y[columns, 0]

        def cost(gap: Floats) -> Floats:
            return ground.scale * (gap * gap if ground.kind == SQEUCLIDEAN else np.abs(gap))

        change = potential_steps(x, y, cost)
        middle = int(np.searchsorted(flow.cumsum(), 0.5))  # f is 0 here, not at a far outlier.
        f = np.concatenate([-change[:middle][::-1].cumsum()[::-1], [0.0], change[middle:].cumsum()])
        return rows, f, columns, cost(x - y) - f


def potential_steps(x: Floats, y: Floats, cost: Callable[[Floats], Floats]) -> Floats:
    """How f changes from each arc of a staircase to the next. The last axis has the arcs' ends.

    It must change by so much that neither crossed arc is negative. That leaves a choice only where
    both ends advance, and the least change is the most exact.
    """
    used = cost(x - y)
    low = used[..., 1:] - cost(x[..., :-1] - y[..., 1:])
    high = cost(x[..., 1:] - y[..., :-1]) - used[..., :-1]
    return np.minimum(np.maximum(low, 0.0), high)
