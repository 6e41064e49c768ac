"""The method for partial transport between equal weights on a line."""

import math

import numpy as np

from fastot._exact.lines import gap_costs
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.exact.lines.forest import write_forest
from fastot._kernels.exact.lines.line import GapCost
from fastot._kernels.exact.lines.nested import highest_prices, use_points
from fastot._kernels.exact.lines.slices import match_lines
from fastot._kernels.model.solvers import Account, Exact
from fastot._model.geometry import Geometry
from fastot._solvers.method import DECLINED, Answer, Method, Sizes, Task, Verdicts


def _to_nearest(gap_cost: GapCost, x: Floats, y: Floats) -> Floats:
    """The cost from each x to the nearest of the rising y."""
    padded, places = np.r_[-np.inf, y, np.inf], y.searchsorted(x)
    return gap_costs(gap_cost, np.minimum(x - padded[places], padded[places + 1] - x))


def _prices(
    gap_cost: GapCost, x: Floats, y: Floats, used: tuple[np.ndarray, np.ndarray], price: float
) -> tuple[Floats, Floats] | None:
    """f and g for the pairs that are `used` at this `price` a pair; None if they prove nothing."""
    sources, targets = x[used[0]], y[used[1]]
    f, g, paid = np.full(x.size, price), np.zeros(y.size), gap_costs(gap_cost, sources - targets)
    own = np.minimum(price, _to_nearest(gap_cost, sources, y[~used[1]]))
    highest_prices(gap_cost.power, sources, targets, own)
    f[used[0]], g[used[1]] = own, paid - own
    excess = g[used[1]] - np.minimum(0.0, _to_nearest(gap_cost, targets, x[~used[0]]) - price)
    g[used[1]] -= np.maximum(excess, 0.0)
    return (
        (f, g)
        if excess.max(initial=0.0) <= 2.0**-40 * paid.sum() / max(paid.size, 1) + 2.0**-44 * price
        else None
    )


class Nested(Method[Exact]):
    """Partial transport between equal weights on a long line.

    It declines other weights, and what it cannot certify.
    """

    name, solvers, forms = "nested", (Exact,), ("points",)

    ENTRIES = 1 << 16

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return (
            not solver.balanced
            and geometry.gap_cost is not None
            and geometry.gap_cost.period == math.inf
        )

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return n * m >= self.ENTRIES

    def solve(self, task: Task[Exact]) -> Answer:
        solver, (geometry, a, b, totals), nodes = task.solver, task.problem, task.new_nodes()
        weights = np.r_[a.mass * totals[0], b.mass * totals[1]]
        if np.ptp(weights) > 2.0**-50 * weights[0]:
            return DECLINED
        ground, gap_cost, n, m = geometry.ground, geometry.projected_cost, a.bins.size, b.bins.size
        x, y, scale = ground.x, ground.y, ground.scale
        i, j = x[a.bins, 0].argsort(), y[b.bins, 0].argsort()
        x, y, moved = x[a.bins[i], 0], y[b.bins[j], 0], min(solver.mass, *totals)
        count = min(moved / totals[0] * n, n, m)  # of the pairs; the last may be a part of one
        count = round(count) if math.isclose(count, round(count), rel_tol=2.0**-50) else count
        rank, steps = np.full(n + m, n + m), math.ceil(count)
        price = use_points(task.team, gap_cost.power, x, y, steps, rank)
        whole = rank[:n] < math.floor(count), rank[n:] < math.floor(count)
        if not (count and price >= 0 and (prices := _prices(gap_cost, x, y, whole, price))):
            return DECLINED
        rows, columns = np.flatnonzero(rank[:n] < steps), np.flatnonzero(rank[n:] < steps)
        shares = np.minimum(count - rank, 1.0) / count
        places, flow, cost = (
            np.empty((2, 1, 2 * steps), np.uint32),
            np.empty((1, 2 * steps)),
            np.empty(1),
        )
        sides = x[rows][None], shares[rows][None], y[columns][None], shares[n + columns][None]
        arcs, error = match_lines(gap_cost[:], sides, places, flow, cost)
        ends = i[rows[places[0, 0, :arcs]]], j[columns[places[1, 0, :arcs]]]
        write_forest(*ends, flow[0, :arcs], (frozen(a.bins), frozen(b.bins)), nodes)
        nodes["potential"][np.r_[i, n + j]] = scale * np.concatenate(prices)
        value = cost.item() * scale * moved
        return Answer(Account(status.SOLVED, value, value, error, steps, n, m), nodes)
