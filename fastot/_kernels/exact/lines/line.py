"""Exact transport on a line. Under a convex cost, the optimal plan keeps the points in order."""

import math
from typing import NamedTuple

from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.team import Team, stopped


class GapCost(NamedTuple):
    """A gap t costs ``abs(t)**power``, with power ≥ 1.

    On a circle, all positions lie within one period, and a gap is the shorter way round.
    """

    power: float
    period: float  # inf on a line


LENGTH = GapCost(1.0, math.inf)


class Line(NamedTuple):
    """Masses at rising positions."""

    position: Floats
    mass: Floats


class Steps(NamedTuple):
    """The arcs of a plan in order, between places on two lines. Empty arrays record nothing."""

    row: Indices
    column: Indices
    flow: Floats


@inline
def _raised(length: float, power: float) -> float:
    return length if power == 1 else length * length if power == 2 else length**power


@inline
def convex_cost(gap_cost: GapCost, gap: float) -> float:
    """The cost of a gap on the unrolled circle. Past half a turn it is linear, to stay small."""
    power, half = gap_cost.power, 0.5 * gap_cost.period
    if abs(gap) <= half:
        return _raised(abs(gap), power)
    return _raised(half, power) * (1 + power * (abs(gap) / half - 1))


@inline
def move_cost(gap_cost: GapCost, x: float, y: float) -> float:
    """The shorter way round."""
    return _raised(min(abs(x - y), gap_cost.period - abs(x - y)), gap_cost.power)


@inline
def _step(
    gap_cost: GapCost, x: Line, y: Line, i: int, j: int, flow: float, steps: Steps, count: int
) -> float:
    if steps.flow.size:
        k = unsigned(count)
        steps.row[k], steps.column[k], steps.flow[k] = i, j, flow
    cost = move_cost(gap_cost, x.position[unsigned(i)], y.position[unsigned(j)])
    return flow * cost if flow else 0.0


@helper
def merge(gap_cost: GapCost, x: Line, y: Line, steps: Steps) -> tuple[float, int]:
    """Match the masses from left to right. Return the cost and the number of steps.

    Exchanging `x` and `y` changes no bit of the cost.
    """
    a, b, n, m = x.mass, y.mass, x.mass.size, y.mass.size
    i = j = count = 0
    supply, demand = a[0], b[0]
    cost = passed = lost = 0.0  # `passed` is the mass since both sides came out even.
    while True:
        flow, rough = min(supply, demand), supply - demand
        cost += _step(gap_cost, x, y, i, j, flow, steps, count)
        count, passed = count + 1, passed + flow
        # Compensated, since one heavy bin may serve a million light ones.
        lost += (supply - max(rough, 0.0)) - (demand + min(rough, 0.0))
        excess = rough + lost
        lost -= excess - rough
        # What is only the rounding of the masses must not travel, as the next gap may be vast.
        noise = min(2.0**-50 * passed, 2.0**-20 * min(a[unsigned(i)], b[unsigned(j)]))
        if excess > noise:
            j += 1
            if j == m:
                break
            supply, demand = excess, b[unsigned(j)]
        elif excess < -noise:
            i += 1
            if i == n:
                break
            supply, demand = a[unsigned(i)], -excess
        else:
            i, j, excess, passed, lost = i + 1, j + 1, 0.0, 0.0, 0.0
            if i == n or j == m:
                break
            supply, demand = a[unsigned(i)], b[unsigned(j)]
    # Rounding can leave light bins unserved. The other side's last bin takes them.
    for row in range(i + (excess > 0), n):
        cost += _step(gap_cost, x, y, row, m - 1, a[row], steps, count)
        count += 1
    for column in range(j + (excess < 0), m):
        cost += _step(gap_cost, x, y, n - 1, column, b[column], steps, count)
        count += 1
    return cost, count


@inline
def surcharge(gap_cost: GapCost, x: float, left: float, right: float) -> float:
    """The cost from x to `right` less that to `left`, accurate however far away x is."""
    power, near, far = gap_cost.power, abs(left - x), abs(right - x)
    if power == 1:
        x = min(max(x, left), right)
        return (right - x) - (x - left)
    is_plain = max(near, far) <= 0.5 * gap_cost.period
    if is_plain and power == 2:
        return (right - left) * ((right - x) + (left - x))
    if not is_plain or right - left > 0.25 * min(near, far):
        return convex_cost(gap_cost, far) - convex_cost(gap_cost, near)
    growth = (right - left) / (left - x) if right > left else 0.0
    return near**power * math.expm1(power * math.log1p(growth))


@kernel
def cheapest_on_line(
    team: Team, gap_cost: GapCost, x: Floats, y: Floats, g: Floats, least: Floats, where: Indices
) -> None:
    """For each x, the least cost to a y less its g, and which y has it. Both must rise.

    The best y rises with x. So each round settles the x midway between those settled before,
    searching only between their answers.
    """
    gap = 1
    while 2 * gap <= x.size:
        gap *= 2
    while gap and not stopped(team):
        for i in range(gap - 1, x.size, 2 * gap):
            first = signed(where[i - gap]) if i >= gap else 0
            last = signed(where[i + gap]) if i + gap < x.size else y.size - 1
            best = first
            for j in range(first + 1, last + 1):
                if surcharge(gap_cost, x[i], y[best], y[j]) < g[j] - g[best]:
                    best = j
            least[i], where[i] = convex_cost(gap_cost, x[i] - y[best]) - g[best], best
        gap //= 2
