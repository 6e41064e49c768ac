"""Exact transport on a line. Under a convex cost, the optimal plan keeps the points in order."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.sorting import SortRoom, sort, sort_room
from fastot._kernels.base.types import Floats, Indices, Ints, signed, unsigned
from fastot._kernels.model.items import Items, item
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, claim, report, spread, stopped


class Line(NamedTuple):
    """Masses at rising positions."""

    position: Floats
    mass: Floats


class Steps(NamedTuple):
    """The arcs of a plan in order, between places on two lines. Empty arrays record nothing."""

    row: Indices
    column: Indices
    flow: Floats


class Slices(NamedTuple):
    """Items on several lines. Those of item i lie end to end from ``n_lines * starts[i]``."""

    starts: Ints
    n_lines: int
    lines: Line


@inline
def _cost(squared: bool, gap: float) -> float:
    return gap * gap if squared else abs(gap)


@inline
def _step(
    squared: bool, x: Line, y: Line, i: int, j: int, flow: float, steps: Steps, count: int
) -> float:
    if steps.flow.size:
        k = unsigned(count)
        steps.row[k], steps.column[k], steps.flow[k] = i, j, flow
    return flow * _cost(squared, x.position[unsigned(i)] - y.position[unsigned(j)])


@helper
def merge(squared: bool, x: Line, y: Line, steps: Steps) -> tuple[float, int]:
    """Match the masses from left to right. Return the cost and the number of steps.

    Exchanging `x` and `y` changes no bit of the cost.
    """
    a, b, n, m = x.mass, y.mass, x.mass.size, y.mass.size
    i = j = count = 0
    supply, demand = a[0], b[0]
    cost = passed = lost = 0.0  # `passed` is the mass since both sides came out even.
    while True:
        flow, rough = min(supply, demand), supply - demand
        cost += _step(squared, x, y, i, j, flow, steps, count)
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
        cost += _step(squared, x, y, row, m - 1, a[row], steps, count)
        count += 1
    for column in range(j + (excess < 0), m):
        cost += _step(squared, x, y, n - 1, column, b[column], steps, count)
        count += 1
    return cost, count


@inline
def _project(points: Floats, direction: Floats, bins: Indices, positions: Floats) -> None:
    for k in range(bins.size):
        position = 0.0
        for axis in range(direction.size):
            position += points[bins[k], axis] * direction[axis]
        positions[k] = position


@helper
def _marginal_error(mass: Floats, places: Indices, flow: Floats) -> float:
    error = served = lost = 0.0
    last = flow.size - 1
    for k in range(flow.size):
        grown = served + flow[k]
        served, lost = grown, lost + ((max(served, flow[k]) - grown) + min(served, flow[k]))
        # Multiplying by 0 or 1 spares a branch that could not be predicted.
        more = 1.0 * ((k < last) & (places[unsigned(min(k + 1, last))] == places[k]))
        error += (1 - more) * abs((served - mass[places[k]]) + lost)
        served, lost = more * served, more * lost
    return error


@kernel
def solve_line(squared: bool, x: Line, y: Line, steps: Steps) -> tuple[float, float, int]:
    """Record the plan in `steps`. Return the cost, the marginal error and the number of steps."""
    cost, count = merge(squared, x, y, steps)
    row_error = _marginal_error(x.mass, steps.row, steps.flow[:count])
    column_error = _marginal_error(y.mass, steps.column, steps.flow[:count])
    return cost, max(row_error, column_error), count


@kernel
def match_in_order(a: Floats, b: Floats, steps: Steps) -> None:
    """Record the plan from each row of masses in `a` to that in `b`, in a row of `steps`.

    The rest of that row repeats its last arc, without flow. No positions are needed.
    """
    for k in range(len(a)):
        own = Steps(steps.row[k], steps.column[k], steps.flow[k])
        count = merge(False, Line(a[k], a[k]), Line(b[k], b[k]), own)[1]
        for step in range(count, own.flow.size):
            own.row[step], own.column[step] = own.row[count - 1], own.column[count - 1]
            own.flow[step] = 0.0


@inline
def _slice(slices: Slices, i: int, k: int) -> Line:
    """For `helper` callers only."""
    size = slices.starts[i + 1] - slices.starts[i]
    at = slices.n_lines * slices.starts[i] + k * size
    return Line(slices.lines.position[at : at + size], slices.lines.mass[at : at + size])


class Slicing(NamedTuple):
    """The `chosen` items, of at most `widest` bins, to be laid out along each direction."""

    points: Floats
    directions: Floats
    items: Items
    chosen: Ints
    widest: int
    out: Slices


@helper
def _slice_tasks(team: Team, job: Slicing, counter: Ints, order: Indices, room: SortRoom) -> None:
    count, handful = job.chosen.size * job.out.n_lines, 1 + 2048 // job.widest
    while True:
        claimed = claim(team, counter, handful, count)
        if not len(claimed):
            return
        for task in claimed:
            i, k = divmod(task, job.out.n_lines)
            side, line = item(job.items, job.chosen[i]), _slice(job.out, i, k)
            _project(job.points, job.directions[k], side.bins, line.position)
            sort(team, line.position, order, room)
            for place in range(side.bins.size):
                line.mass[place] = side.mass[order[place]]


@allocating
def _slice_worker(team: Team, thread: int, job: Slicing, counter: Ints) -> None:
    _slice_tasks(team, job, counter, np.empty(job.widest, np.uint32), sort_room(job.widest))


@kernel
def slice_items(team: Team, job: Slicing) -> None:
    """Project the items on each direction, and sort them."""
    spread(team, _slice_worker, (job, np.zeros(1, np.int64)))


@helper
def _cost_worker(
    team: Team,
    thread: int,
    job: tuple[bool, Slices, Slices, Ints, Steps],
    handful: int,
    counter: Ints,
    sums: Floats,
) -> None:
    squared, x, y, pairs, unrecorded = job
    while True:
        claimed = claim(team, counter, handful, sums.size)
        if not len(claimed):
            return
        for pair in claimed:
            total = sums[pair]
            for k in range(x.n_lines):
                source, target = _slice(x, pairs[0, pair], k), _slice(y, pairs[1, pair], k)
                total += merge(squared, source, target, unrecorded)[0]
            sums[pair] = total
        report(team, x.n_lines * len(claimed))


@kernel
def add_costs(
    team: Team, squared: bool, x: Slices, y: Slices, pairs: Ints, handful: int, sums: Floats
) -> bool:
    """Add to ``sums[k]`` the cost on each line between the items ``pairs[:, k]``, in order.

    Return whether to go on.
    """
    none = np.empty(0, np.uint32)
    job = squared, x, y, pairs, Steps(none, none, np.empty(0))
    spread(team, _cost_worker, (job, handful, np.zeros(1, np.int64), sums))
    return not stopped(team)


@inline
def _surcharge(squared: bool, x: float, left: float, right: float) -> float:
    """The cost from x to `right` less that to `left`, accurate however far away x is."""
    if squared:
        return (right - left) * ((right - x) + (left - x))
    x = min(max(x, left), right)
    return (right - x) - (x - left)


@kernel
def cheapest_on_line(
    team: Team, squared: bool, x: Floats, y: Floats, g: Floats, least: Floats, where: Indices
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
                if _surcharge(squared, x[i], y[best], y[j]) < g[j] - g[best]:
                    best = j
            least[i], where[i] = _cost(squared, x[i] - y[best]) - g[best], best
        gap //= 2
