"""Exact transport on a circle: where to cut it, so that the rest is a line.

See Delon, Salomon and Sobolevski 2010, "Fast transport optimization for Monge costs on the circle".
Unroll the sources over five turns, and shift the targets' quantiles by θ. The cost is convex and
piecewise linear in θ. Its slope is a sum over the *junctions*, where one target ends and the next
begins: each adds what its source would pay more at the next target. A junction changes its source
at a *breakpoint*, so the search is for the breakpoint where the slope passes 0.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.pieces import split
from fastot._kernels.base.sums import accumulate
from fastot._kernels.base.types import Floats, Indices, Ints, signed, unsigned
from fastot._kernels.exact.lines.line import GapCost, Line, Steps, convex_cost, merge
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.symbols import call

_LOPSIDED = 64.0  # the most by which a secant may favour one end of the bracket


class _CutSearch(NamedTuple):
    sources: Line  # unrolled, with the quantile at which each ends in place of its mass
    targets: Line  # the same, and the first position once more, a turn on
    low: Ints  # each junction's source at the upper end of the bracket
    high: Ints  # and at the lower end
    trial: Ints
    open: Indices  # the junctions at which those two differ


@inline
def wraps(gap_cost: GapCost, x: Floats, y: Floats) -> bool:
    """Whether some gap between these rising positions is shorter the other way round."""
    return max(x[-1], y[-1]) - min(x[0], y[0]) > 0.5 * gap_cost.period


@helper
def _quantiles(mass: Floats, out: Floats) -> None:
    """The share of the mass up to each bin's end."""
    total = lost = 0.0
    for k in range(mass.size):
        total, lost = accumulate(total, lost, mass[k])
        out[k] = max(total + lost, out[k - 1]) if k else total
    for k in range(mass.size):
        out[k] /= out[mass.size - 1]


@allocating
def _new_search(period: float, x: Line, y: Line) -> _CutSearch:
    n, m = x.mass.size, y.mass.size
    sources, targets = Line(np.empty(5 * n), np.empty(5 * n)), Line(np.empty(m + 1), np.empty(m))
    _quantiles(x.mass, sources.mass[2 * n :])
    _quantiles(y.mass, targets.mass)
    for i in range(n):
        for turn in range(-2, 3):  # The best θ may be -1 or 1, and the slope counts on both sides.
            sources.position[i + n * (turn + 2)] = x.position[i] + turn * period
            sources.mass[i + n * (turn + 2)] = sources.mass[2 * n + i] + turn
    (low, high, trial), junctions = split(np.empty(3 * m, np.int64), 3, m), np.empty(m, np.uint32)
    for j in range(m):
        targets.position[j], junctions[j], low[j], high[j] = y.position[j], j, 0, 5 * n - 1
    targets.position[m] = y.position[0] + period
    return _CutSearch(sources, targets, low, high, trial, junctions)


@inline
def _surcharge(gap_cost: GapCost, search: _CutSearch, j: int, source: int) -> float:
    x, y = search.sources.position[unsigned(source)], search.targets.position
    return convex_cost(gap_cost, y[unsigned(j + 1)] - x) - convex_cost(gap_cost, y[unsigned(j)] - x)


@inline
def _breakpoint(search: _CutSearch, j: int, source: int) -> float:
    """The least θ at which the junction's source is this one, or one before it."""
    return search.targets.mass[unsigned(j)] - search.sources.mass[unsigned(source)]


@helper
def _slope(gap_cost: GapCost, search: _CutSearch, count: int, shift: float) -> float:
    """The part of `count` open junctions, whose sources at this `shift` go to `trial`."""
    slope, source = 0.0, 0
    for j in search.open[:count]:
        source = max(source, search.low[j])
        while source < search.high[j] and _breakpoint(search, signed(j), source) > shift:
            source += 1
        search.trial[j] = source
        slope += _surcharge(gap_cost, search, signed(j), source)
    return slope


@helper
def _narrow(
    gap_cost: GapCost, search: _CutSearch, count: int, end: Ints
) -> tuple[int, float, float, float]:
    """Move one `end` of the bracket to the trial.

    Return how many junctions stay open, the slope of those that close, and the least and the
    greatest breakpoint that is left.
    """
    kept, closed, least, greatest = 0, 0.0, np.inf, -np.inf
    for k in range(count):
        j = signed(search.open[k])
        end[j] = search.trial[j]
        low, high = search.low[j], search.high[j]
        if low == high:
            closed += _surcharge(gap_cost, search, j, low)
        else:
            search.open[kept], kept = j, kept + 1
            least = min(least, _breakpoint(search, j, high - 1))
            greatest = max(greatest, _breakpoint(search, j, low))
    return kept, closed, least, greatest


@helper
def _close_in(gap_cost: GapCost, search: _CutSearch) -> None:
    """Regula falsi (Illinois), until all open junctions have their breakpoint at the best θ."""
    count, closed, shift, rose = search.open.size, 0.0, 0.0, -1
    below, above, lower, upper = np.inf, np.inf, -1.0, 1.0  # the slopes' sizes at the two ends
    while True:
        slope = closed + _slope(gap_cost, search, count, shift)
        rises, size = int(slope >= 0), abs(slope) + 1e-300
        end = search.low if rises else search.high
        count, closing, least, greatest = _narrow(gap_cost, search, count, end)
        if not least < greatest:
            return
        other = below if rises else above
        other = min(max(other, size / _LOPSIDED), size * _LOPSIDED) / (1 + (rises == rose))
        below, above = (other, size) if rises else (size, other)
        lower, upper = max(lower, least), min(upper, greatest)
        closed, rose = closed + closing, rises
        shift = lower + (upper - lower) * (below / (below + above))
        shift = shift if least <= shift < greatest else least  # Either way, a breakpoint goes.


@allocating
def _rotated(line: Line, first: int) -> Line:
    size = line.mass.size
    out = Line(np.empty(size), np.empty(size))
    for k in range(size):
        place = k + first - size * (k + first >= size)
        out.position[k], out.mass[k] = line.position[place], line.mass[place]
    return out


@inline
def _precedes(x: Line, y: Line) -> bool:
    for k in range(x.mass.size if x.mass.size == y.mass.size else 0):
        if x.position[k] != y.position[k]:
            return x.position[k] < y.position[k]
        if x.mass[k] != y.mass[k]:
            return x.mass[k] < y.mass[k]
    return x.mass.size >= y.mass.size  # The search is quicker with fewer junctions.


@kernel
def solve_circle(gap_cost: GapCost, x: Line, y: Line, steps: Steps) -> tuple[float, int]:
    """As `merge`, from the best cut. Here too, exchanging `x` and `y` changes no bit."""
    if not _precedes(x, y):
        x, y, steps = y, x, Steps(steps.column, steps.row, steps.flow)
    search, n, m = _new_search(gap_cost.period, x, y), x.mass.size, y.mass.size
    _close_in(gap_cost, search)
    junction = signed(search.open[0])
    i, j = (search.low[junction] + 1) % n, (junction + 1) % m
    cost, count = merge(gap_cost, _rotated(x, i), _rotated(y, j), steps)
    for k in range(count if steps.flow.size else 0):
        steps.row[k] += i - n * (steps.row[k] + i >= n)
        steps.column[k] += j - m * (steps.column[k] + j >= m)
    return cost, count


@inline
def match(gap_cost: GapCost, x: Line, y: Line, steps: Steps) -> tuple[float, int]:
    """The optimal plan on a line or on a circle, as `merge` gives it."""
    if wraps(gap_cost, x.position, y.position):
        return call(solve_circle, (gap_cost, x, y, steps))
    return merge(gap_cost, x, y, steps)
