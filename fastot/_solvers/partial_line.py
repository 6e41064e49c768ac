"""The methods for partial transport on a line or a circle, under a convex cost."""

import math
from typing import NamedTuple

import numpy as np

from fastot._exact.level_sets import used_masses
from fastot._exact.lines import Lines, gap_costs
from fastot._exact.staircase import Staircase, positions
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, frozen
from fastot._kernels.exact.lines.forest import write_forest
from fastot._kernels.exact.lines.line import GapCost
from fastot._kernels.exact.lines.nested import highest_prices, use_points
from fastot._kernels.exact.pair import PLENTY
from fastot._kernels.model.solvers import Account, Exact
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem
from fastot._runtime.team import Team
from fastot._solvers.method import DECLINED, Answer, Method, Sizes, Task, Verdicts

Used = tuple[Ints, Ints, float]  # what each point sends or receives, and the last unit's price
_UNITS = 61  # The bits of both sides' mass. In whole units, no rounding travels.


class _Row(NamedTuple):
    """One side's non-empty bins along the line."""

    places: Ints
    given: Floats  # their positions
    unrolled: Floats  # rising, and rounded if they have passed a circle's seam


def _costs(gap_cost: GapCost, x: Floats, y: Floats) -> Floats:
    gaps = np.abs(x - y)
    return gap_costs(gap_cost, np.minimum(gaps, gap_cost.period - gaps))


def _to_nearest(gap_cost: GapCost, x: Floats, y: Floats) -> Floats:
    """The cost from each x to the nearest y."""
    if not y.size:
        return np.full(x.size, np.inf)
    places = (y := np.sort(y)).searchsorted(x)
    return np.minimum(*(_costs(gap_cost, x, y.take(places - k, mode="wrap")) for k in (0, 1)))


def _prices(
    gap_cost: GapCost, sources: Floats, targets: Floats, spare: tuple[Floats, Floats], price: float
) -> tuple[Floats, Floats, float]:
    """Feasible f and g at the arcs' ends, and f at points with mass to `spare`, where g is 0."""
    price = _to_nearest(gap_cost, *spare).min(initial=price)
    f = np.minimum(price, _to_nearest(gap_cost, sources, spare[1]))
    highest_prices(gap_cost, sources, targets, f)
    most = np.minimum(0.0, _to_nearest(gap_cost, targets, spare[0]) - price)
    return f, np.minimum(_costs(gap_cost, sources, targets) - f, most), price


def _whole_masses(problem: Problem, moved: float) -> tuple[Ints, Ints, float]:
    """Both sides' masses in whole units, and so many of those as move. Equal ones stay equal."""
    (_, a, b, totals), n = problem, problem.a.bins.size
    shares = np.minimum(np.r_[a.mass * (totals[0] / moved), b.mass * (totals[1] / moved)], PLENTY)
    if np.ptp(shares) <= 2.0**-50 * shares[0]:
        shares[:] = shares[0]
    unit = 2.0 ** (_UNITS - math.frexp(shares.sum())[1])
    masses = np.maximum(np.rint(shares * unit), 1).astype(np.int64)
    return masses[:n], masses[n:], unit


def _fits(row: _Row, used: Ints, mass: Ints) -> bool:
    """Whether no bin gives more than it has. The one at a circle's cut gives at both ends."""
    at_cut = used[0] + used[-1] * (used.size > mass.size)
    return bool(used.min() >= 0 and at_cut <= mass[row.places[0]])


def _in_order(sent: Ints, received: Ints) -> tuple[tuple[Ints, Ints], Ints]:
    """The arcs and the flows that match two lists of whole masses."""
    rows, columns = np.flatnonzero(sent), np.flatnonzero(received)
    if np.array_equal(sent[rows], received[columns]):
        return (rows, columns), sent[rows]
    ends = np.concatenate([sent[rows].cumsum(), received[columns].cumsum()])
    order = ends.argsort(kind="stable")
    flow, is_row = np.diff(ends[order], prepend=0), order < rows.size
    arcs = np.flatnonzero(flow)
    passed = (is_row.cumsum() - is_row)[arcs]
    return (rows[passed], columns[arcs - passed]), flow[arcs]


def _in_rows(problem: Problem, gap_cost: GapCost) -> list[_Row]:
    """A circle is cut at a bin that no move passes, since it has mass to spare.

    The bin that is the dearest to serve in full transport is one, on the heavier side. It stands at
    both ends.
    """
    ground, a, b, period = problem.geometry.ground, problem.a, problem.b, gap_cost.period
    points = positions(ground.x, a)[0], positions(ground.y, b)[0]
    rows = [_Row(order := own.argsort(), rising := own[order], rising) for own in points]
    if period == math.inf:
        return rows
    full = Lines(points[0][None], a.mass, points[1][None], b.mass, gap_cost).staircase()
    heavier = int(problem.totals[1] > problem.totals[0])
    bins, potential = Staircase(problem, False, *full).prices()[2 * heavier :][:2]
    cut = int(((a, b)[heavier].bins[rows[heavier].places] == bins[potential.argmax()]).argmax())
    origin = rows[heavier].given[cut]
    for side, (places, given, _) in enumerate(rows):
        first = cut if side == heavier else given.searchsorted(origin)
        turns, k = np.divmod(first + np.arange(given.size + (side == heavier)), given.size)
        rows[side] = _Row(places[k], given[k], np.maximum(given[k] + period * turns, origin))
    return rows


class LevelSets(Method[Exact]):
    """Partial transport on a long line or circle, by a search for the price of a unit of mass.

    It declines what it cannot certify.
    """

    name, solvers, forms = "level sets", (Exact,), ("points",)
    moves_all = False

    ENTRIES = 1 << 18

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return not solver.balanced and solver.mass > 0 and geometry.gap_cost is not None

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return n * m >= self.ENTRIES

    def takes(self, a: Ints, b: Ints) -> bool:
        return True

    def use(
        self, team: Team, power: float, x: Floats, a: Ints, y: Floats, b: Ints, goal: int
    ) -> Used | None:
        return used_masses(team, power, x, a, y, b, goal)

    def solve(self, task: Task[Exact]) -> Answer:
        (geometry, _, _, totals), nodes = task.problem, task.new_nodes()
        moved, gap_cost = min(task.solver.mass, *totals), geometry.projected_cost
        a, b, unit = _whole_masses(task.problem, moved)
        if not self.takes(a, b):
            return DECLINED
        x, y = _in_rows(task.problem, gap_cost)
        p, q, goal = a[x.places], b[y.places], min(int(unit), int(a.sum()), int(b.sum()))
        if (
            used := self.use(task.team, gap_cost.power, x.unrolled, p, y.unrolled, q, goal)
        ) is None:
            return DECLINED
        sent, received, price = used
        error = abs(int(sent.sum()) - unit) / unit
        if sent.sum() != received.sum() or not (_fits(x, sent, a) and _fits(y, received, b)):
            return DECLINED
        (rows, columns), units = _in_order(sent, received)
        sources, targets, flow = x.given[rows], y.given[columns], units / units.sum()
        spare = x.given[sent < p], y.given[received < q]
        f, g, price = _prices(gap_cost, sources, targets, spare, price)
        paid = _costs(gap_cost, sources, targets)
        cost, gap = (flow * paid).sum(), (flow * (paid - f - g)).sum()
        lost = ((price - f) * (p - sent)[rows] - g * (q - received)[columns]).sum()
        if not (error < 1e-12 and gap + lost / unit <= 2.0**-38 * cost + 2.0**-44 * price):
            return DECLINED
        rows, columns, scale = x.places[rows], y.places[columns], geometry.ground.scale
        bins = frozen(task.problem.a.bins), frozen(task.problem.b.bins)
        write_forest(rows, columns, flow, bins, nodes)
        nodes["potential"] = np.repeat([scale * price, 0.0], [a.size, b.size])
        nodes["potential"][rows], nodes["potential"][a.size + columns] = scale * f, scale * g
        cost *= scale * moved
        return Answer(Account(status.SOLVED, cost, cost, error, flow.size, a.size, b.size), nodes)


class Nested(LevelSets):
    """Partial transport between equal weights on a long line or circle, a pair at a time."""

    name = "nested"

    ENTRIES = 1 << 16

    def use(
        self, team: Team, power: float, x: Floats, a: Ints, y: Floats, b: Ints, goal: int
    ) -> Used | None:
        weight, n = int(a[0]), x.size
        whole = round(goal / weight) * weight  # Each weight was rounded by up to half a unit.
        goal = whole if abs(whole - goal) <= goal // weight + (goal >> 50) else goal
        rank = np.full(n + y.size, n + y.size)
        if not (price := use_points(team, power, x, y, -(-goal // weight), rank)) >= 0:
            return None
        used = np.clip(goal - rank * weight, 0, weight)
        return used[:n], used[n:], price

    def takes(self, a: Ints, b: Ints) -> bool:
        return bool((a == a[0]).all() and (b == a[0]).all())
