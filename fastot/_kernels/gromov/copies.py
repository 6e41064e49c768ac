"""The search for an order in which one side is a copy of the other. No plan beats that one.

Each bin gets a *colour* that a relabelling keeps: a number that sums up its costs and the colours
at their ends, over some rounds (Weisfeiler and Leman 1968). Bins of one colour are then matched
depth first. The search has a budget, and almost any pair that is no copy fails before it begins.
"""

import numpy as np

from fastot._kernels.base.types import Floats, Ints
from fastot._kernels.gromov.slopes import Space, Spaces, Work, row_moments
from fastot._runtime.compile import allocating, helper, inline, reassociating
from fastot._runtime.team import Team, stopped

_ROUNDING = 2.0**-40  # by which equal costs or weights may differ, relatively
_SAME_COLOUR = 1e-7  # where colours have a deviation of 1
_ROUNDS = 10
_BUDGET = 256  # comparisons for each pair of bins


@reassociating
def _blend(row: Floats, weights: Floats, colours: Floats, centre: float, scale: float) -> float:
    """Any bounded function would do that is neither a sum nor a product of its two arguments."""
    total = 0.0
    for k in range(row.size):
        total += weights[k] / (1 + ((row[k] - centre) * scale + 0.7 * colours[k] + 0.3) ** 2)
    return total


@allocating
def _colours(team: Team, space: Space, mean: float, deviation: float) -> Floats:
    costs, weights = space
    colours, new = np.zeros(weights.size), np.empty(weights.size)
    for _ in range(_ROUNDS):
        for i in range(0 if stopped(team) else weights.size):
            new[i] = _blend(costs[i], weights, colours, mean, 1 / deviation)
        centre = row_moments(new, weights, 0.0)[0]
        size = np.sqrt(row_moments(new, weights, centre)[1])
        for i in range(weights.size):
            colours[i] = (new[i] - centre) / size if size > _SAME_COLOUR * centre else 0.0
    return colours


@allocating
def _telling_order(spaces: Spaces, work: Work) -> Ints:
    """The sources, each time the one with the most unusual costs from those before it."""
    bins = work.a.bins
    order, scores = np.empty(bins.size, np.int64), np.zeros(bins.size)
    best = 0
    for depth in range(bins.size):
        order[depth], scores[best] = bins[best], -np.inf
        row = spaces.a.costs[bins[best]]
        for k in range(bins.size):
            scores[k] += (row[bins[k]] - work.means[0]) ** 2
            best = k if scores[k] > scores[best] else best
    return order


@inline
def _agreements(spaces: Spaces, rows: Ints, columns: Ints, depth: int, allowed: float) -> int:
    """How many of the matches, from the one at `depth` back, agree with that one."""
    A, B, i, j = spaces.a.costs, spaces.b.costs, rows[depth], columns[depth]
    for back in range(depth + 1):
        k, h = rows[depth - back], columns[depth - back]
        if max(abs(A[i, k] - B[j, h]), abs(A[k, i] - B[h, j])) > allowed:
            return back
    return depth + 1


@helper
def _lowest_cost(between: Floats) -> float:
    """With an allowance for rounding."""
    least, most = np.inf, -np.inf
    for cost in between.flat:
        least, most = min(least, cost), max(most, cost)
    return least + _ROUNDING * (most - least)


@allocating
def find_copy(team: Team, spaces: Spaces, work: Work, plan: Floats) -> bool:
    """Write such an order to the empty plan. Each of its moves has the least cost `between`."""
    (mean, other_mean), (deviation, other_deviation) = work.means, work.deviations
    n, allowed = work.a.bins.size, _ROUNDING * (abs(mean) + deviation)
    apart = max(abs(mean - other_mean), abs(deviation - other_deviation))
    if n != work.b.bins.size or apart > allowed or deviation <= allowed:
        return False
    a, b, between, lowest = spaces.a.weights, spaces.b.weights, spaces.between, 0.0
    lowest = _lowest_cost(between) if between.size else lowest
    of_a, of_b = (
        _colours(team, spaces.a, mean, deviation),
        _colours(team, spaces.b, mean, deviation),
    )
    rows, columns, taken = _telling_order(spaces, work), np.full(n + 1, -1), np.zeros(b.size)
    depth, budget = 0, _BUDGET * n * n
    while 0 <= depth < n and budget > 0 and not stopped(team):
        i, fits = rows[depth], False
        while not fits and columns[depth] + 1 < b.size:
            j = columns[depth] = columns[depth] + 1
            budget -= 1
            if taken[j] or abs(of_a[i] - of_b[j]) > _SAME_COLOUR:
                continue
            if abs(a[i] - b[j]) > _ROUNDING * a[i] or (between.size and between[i, j] > lowest):
                continue
            agreed = _agreements(spaces, rows, columns, depth, allowed)
            fits, budget = agreed > depth, budget - agreed
        if fits:
            taken[columns[depth]], columns[depth + 1] = 1, -1
        elif depth:
            taken[columns[depth - 1]] = 0
        depth += 1 if fits else -1
    for k in range(n if depth == n else 0):
        plan[rows[k], columns[k]] = a[rows[k]]
    return depth == n
