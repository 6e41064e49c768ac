"""Partial transport on a line between equal weights, under a convex cost.

The best k + 1 pairs use the points of the best k, and two more of opposite sides that are
neighbours among the unused ones (Chapel and Tavenard 2025, "One for all and all for one"). The
used points between those two are matched in order, before and after. So a heap of such neighbours
does it.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.heap import Heap, pop, push
from fastot._kernels.base.sums import accumulate
from fastot._kernels.base.types import Floats, Ints
from fastot._kernels.exact.lines.line import GapCost, convex_cost, move_cost
from fastot._runtime.compile import allocating, helper, inline, kernel, reassociating
from fastot._runtime.team import Team, stopped

_BUDGET = 3000  # terms of the costs for each point, which take about as long as the level sets


class _Sums(NamedTuple):
    """Compensated sums, one for each point."""

    total: Floats
    lost: Floats


class _Interleaved(NamedTuple):
    """Both sides in one order. Point t has ``before[t]`` sources before it."""

    x: Floats
    y: Floats
    before: Ints
    # Under power 1: the cost of matching all points up to t in order, from the first after which
    # sources and targets have the same difference in number as they have up to t.
    costs: _Sums


@inline
def _extend(sums: _Sums, s: int, t: int, term: float) -> None:
    sums.total[t], sums.lost[t] = accumulate(sums.total[s], sums.lost[s], term)


@inline
def _since(sums: _Sums, s: int, t: int) -> float:
    return (sums.total[t] - sums.total[s]) + (sums.lost[t] - sums.lost[s])


@allocating
def _interleave(x: Floats, y: Floats) -> _Interleaved:
    size = x.size + y.size + 1
    points = _Interleaved(x, y, np.zeros(size, np.int64), _Sums(np.zeros(size), np.zeros(size)))
    # Between two visits to one difference, all moves lead one way, so sums of positions do.
    positions, visit = _Sums(np.zeros(size), np.zeros(size)), np.full(size, -1)
    visit[y.size] = 0
    for t in range(1, size):
        i = points.before[t - 1]
        is_source = i < x.size and (t - 1 - i == y.size or x[i] <= y[t - 1 - i])
        _extend(positions, t - 1, t, x[i] if is_source else -y[t - 1 - i])
        points.before[t] = i + is_source
        level = y.size + 2 * points.before[t] - t
        s, visit[level] = visit[level], t
        if s >= 0:
            _extend(points.costs, s, t, abs(_since(positions, s, t)))
    return points


@reassociating
def _squared_gaps(x: Floats, y: Floats) -> float:
    total = 0.0
    for k in range(x.size):
        total += (x[k] - y[k]) * (x[k] - y[k])
    return total


@helper
def _surcharge(
    points: _Interleaved, power: float, p: int, q: int, inner: float
) -> tuple[float, int]:
    """What using p and q adds to the `inner` cost of the points between them, and its terms."""
    i, j = points.before[p], p - points.before[p]
    count = (q + 1 - p) // 2
    if power == 1:
        return _since(points.costs, p, q + 1) - inner, 1
    x, y = points.x[i : i + count], points.y[j : j + count]
    if power == 2:
        return _squared_gaps(x, y) - inner, count
    total = 0.0
    for k in range(count):
        total += convex_cost(GapCost(power, np.inf), x[k] - y[k])
    return total - inner, 100 * count


@kernel
def use_points(team: Team, power: float, x: Floats, y: Floats, pairs: int, rank: Ints) -> float:
    """Write to `rank` in which of so many steps each of x, and then of y, comes into use.

    Return what the last step costs, or NaN if the work outgrows its budget.
    """
    points, size = _interleave(x, y), x.size + y.size
    before, heap = points.before, Heap(np.empty(2 * size), np.empty(2 * size, np.uint32))
    # The unused points form a list, between two that stand for its ends. Point t is entry t + 1.
    following, preceding = np.arange(1, size + 3), np.arange(-1, size + 1)
    inner, offered = np.zeros(size + 2), np.full(size + 2, np.nan)  # from each entry to the next
    count, budget, price, step, waiting = 0, _BUDGET * size, 0.0, 0, range(1, size)
    while step < pairs:
        for p in waiting:
            q = following[p]
            offered[p] = np.nan
            if p > 0 and q <= size and before[p] - before[p - 1] != before[q] - before[q - 1]:
                offered[p], terms = _surcharge(points, power, p - 1, q - 1, inner[p])
                count, budget = push(heap, count, offered[p], p), budget - terms
        if budget < 0 or not count or stopped(team):
            return np.nan
        price, p, count = pop(heap, count)
        waiting = range(0)
        if price == offered[p]:
            q, left = following[p], preceding[p]
            for t in p - 1, q - 1:
                rank[before[t] if before[t + 1] > before[t] else x.size + t - before[t]] = step
            inner[left] += inner[p] + price + inner[q]
            following[left], preceding[following[q]] = following[q], left
            offered[p] = offered[q] = np.nan
            step, waiting = step + 1, range(left, left + 1)
    return price


@kernel
def highest_prices(gap_cost: GapCost, x: Floats, y: Floats, f: Floats) -> None:
    """Lower f until no source of some arcs in order would rather have the next arc's target."""
    for step in range(2 * x.size - 2):
        k = step + 1 if step < x.size - 1 else 2 * x.size - 3 - step
        other = k - 1 if step < x.size - 1 else k + 1
        swap = move_cost(gap_cost, x[k], y[other]) - move_cost(gap_cost, x[other], y[other])
        f[k] = min(f[k], f[other] + swap)
