"""The solution that sorting leaves, on a line or on a circle."""

from dataclasses import dataclass

import numpy as np

from fastot._exact.lines import circle_steps, gap_costs, potential_steps
from fastot._exact.solution import Vertex
from fastot._kernels.base.types import Floats, Indices, Ints
from fastot._kernels.exact.simplex.optimum import ROUNDING
from fastot._kernels.exact.simplex.tree import HEADROOM
from fastot._kernels.model.ground import Side


def positions(points: Floats, side: Side) -> Floats:
    """Those of the non-empty bins, in one row."""
    return points.T if side.bins.size == len(points) else points[side.bins].T


def _sorted_bins(points: Floats, side: Side, order: Ints | None) -> Indices:
    return side.bins[positions(points, side)[0].argsort() if order is None else order]


@dataclass
class Staircase(Vertex):
    """The plan that keeps the order. Each arc has the next source, the next target or both."""

    _stored_as = "staircase"
    orders: tuple[Ints | None, Ints | None]  # as `arrange` gives them
    steps: tuple[Indices, Indices, Floats]  # each arc's places in those orders, and its flow

    def _moves(self) -> tuple[Indices, Indices, Floats]:
        ground, (rows, columns, flow) = self.problem.geometry.ground, self.steps
        rows = _sorted_bins(ground.x, self.problem.a, self.orders[0])[rows]
        columns = _sorted_bins(ground.y, self.problem.b, self.orders[1])[columns]
        return rows, columns, flow

    def prices(self) -> tuple[Indices, Floats, Indices, Floats]:
        geometry, (rows, columns, flow) = self.problem.geometry, self._moves()
        ground, gap_cost = geometry.ground, geometry.gap_cost
        assert gap_cost is not None
        x, y = ground.x[rows, 0], ground.y[columns, 0]
        if wraps := np.ptp([x, y]) > gap_cost.period / 2:
            # Rounding decides the cut among lighter arcs, so these need not be optimal.
            kept = flow > ROUNDING
            sources, targets = (1 * (places < places[0])[kept] for places in self.steps[:2])
            rows, columns, flow, x, y = rows[kept], columns[kept], flow[kept], x[kept], y[kept]
            used, change = circle_steps(gap_cost, x, y, (sources, targets), flow)
        else:
            used, change = gap_costs(gap_cost, x - y), potential_steps(gap_cost, x, y)
        middle = int(np.searchsorted(flow.cumsum(), 0.5))  # f is 0 here, not at a far outlier.
        f = np.concatenate([-change[:middle][::-1].cumsum()[::-1], [0.0], change[middle:].cumsum()])
        if wraps:  # g is 0 at the first target, unless that would drown the other potentials.
            origin = (used - f)[y.argmin()]
            f += origin * (abs(origin) <= HEADROOM * (flow @ used))
        return rows, ground.scale * f, columns, ground.scale * (used - f)
