"""Exact transport on a line, by sorting."""

from dataclasses import dataclass

import numpy as np

from fastot._kernels.ground import SQEUCLIDEAN
from fastot._kernels.line import Steps, solve_line
from fastot._kernels.types import Floats, Indices
from fastot._problem import Problem
from fastot._runtime import threads
from fastot._runtime.lanes import Team
from fastot._vertex import Vertex

_QUICK_BINS = 1 << 19


def solve(problem: Problem) -> tuple[float, float, "Staircase"]:
    """The cost at unit mass over `unit`, the marginal error and the plan."""
    ground, a, b = problem.geometry.ground, problem.a, problem.b
    nodes, squared = a.bins.size + b.bins.size, ground.kind == SQEUCLIDEAN
    orders = np.empty(a.bins.size, np.uint32), np.empty(b.bins.size, np.uint32)
    steps = Steps(np.empty(nodes, np.uint32), np.empty(nodes, np.uint32), np.empty(nodes))
    points, sides = (ground.x, ground.y), ((a.bins, a.mass), (b.bins, b.mass))

    def job(team: Team) -> tuple[float, float, int]:
        return solve_line(team, squared, points, sides, orders, steps)

    cost, error, count = job(threads.SOLO) if nodes <= _QUICK_BINS else threads.run(job, 1)
    taken = Steps(steps.row[:count], steps.column[:count], steps.flow[:count])
    return cost * ground.scale, error, Staircase(problem, False, orders, taken)


@dataclass
class Staircase(Vertex):
    """The plan that keeps the order. Each arc has the next source, the next target or both."""

    orders: tuple[Indices, Indices]  # that sort the non-empty bins
    steps: Steps

    def _moves(self) -> tuple[Indices, Indices, Floats]:
        a, b, steps = self.problem.a, self.problem.b, self.steps
        rows = a.bins[self.orders[0]][steps.row]
        columns = b.bins[self.orders[1]][steps.column]
        return rows, columns, steps.flow

    def _prices(self) -> tuple[Indices, Floats, Indices, Floats]:
        ground, (rows, columns, flow) = self.problem.geometry.ground, self._moves()
        x, y = ground.x[rows, 0], ground.y[columns, 0]

        def cost(gap: Floats) -> Floats:
            return ground.scale * (gap * gap if ground.kind == SQEUCLIDEAN else np.abs(gap))

        # From one arc to the next, f must change by so much that neither crossed arc is negative.
        # That leaves a choice only where both ends advance, and the least change is the most exact.
        used = cost(x - y)
        low, high = used[1:] - cost(x[:-1] - y[1:]), cost(x[1:] - y[:-1]) - used[:-1]
        change = np.minimum(np.maximum(low, 0.0), high)
        middle = int(np.searchsorted(flow.cumsum(), 0.5))  # f is 0 here, not at a far outlier.
        f = np.concatenate([-change[:middle][::-1].cumsum()[::-1], [0.0], change[middle:].cumsum()])
        return rows, f, columns, used - f
