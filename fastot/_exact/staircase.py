"""The solution that sorting leaves, on a line or on a circle."""

from dataclasses import dataclass

import numpy as np

from fastot._exact.c_transform import cheapest
from fastot._exact.lines import arrange, gap_costs, potential_steps
from fastot._exact.solution import Vertex
from fastot._kernels.base.types import Floats, Indices, Ints
from fastot._kernels.exact.circle import circle_potential
from fastot._kernels.exact.line import Law, Line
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
        (geometry, a, b, _), (rows, columns, flow) = self.problem, self.steps
        rows = _sorted_bins(geometry.ground.x, a, self.orders[0])[rows]
        columns = _sorted_bins(geometry.ground.y, b, self.orders[1])[columns]
        return rows, columns, flow

    def _prices(self) -> tuple[Indices, Floats, Indices, Floats]:
        geometry, (rows, columns, flow) = self.problem.geometry, self._moves()
        ground, law = geometry.ground, geometry.law
        assert law is not None
        x, y = ground.x[rows, 0], ground.y[columns, 0]
        if np.ptp([x, y]) > law[1] / 2:
            return self._circle_prices(law)
        change = ground.scale * potential_steps(law, x, y)
        middle = int(np.searchsorted(flow.cumsum(), 0.5))  # f is 0 here, not at a far outlier.
        f = np.concatenate([-change[:middle][::-1].cumsum()[::-1], [0.0], change[middle:].cumsum()])
        return rows, f, columns, ground.scale * gap_costs(law, x - y) - f

    def _circle_prices(self, law: Law) -> tuple[Indices, Floats, Indices, Floats]:
        geometry, a, b, _ = self.problem
        ground, g = geometry.ground, np.empty(b.bins.size)
        x, a_shares, _ = arrange(positions(ground.x, a), a.mass)
        y, b_shares, order = arrange(positions(ground.y, b), b.mass)
        circle_potential(law, Line(x[0], a_shares[0]), Line(y[0], b_shares[0]), g)
        columns = _sorted_bins(ground.y, b, None if order is None else order[0])
        g *= ground.scale
        return a.bins, cheapest(geometry, a.bins, columns, g)[0], columns, g
