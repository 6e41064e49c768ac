"""The search for an order in which one side is a copy of the other. No plan beats that one.

The bins of both sides are divided alike into *cells*, so that a copy can only match a cell with its
twin. Cells are *refined*: split by their bins' costs to another cell, until none splits (Weisfeiler
and Leman 1968). Then one bin is matched, which gives it a cell of its own, and the cells are
refined again, as in tests of graph isomorphism. Where the two sides split differently, the search
goes back. It has a budget, and almost any pair that is no copy fails before it begins.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.disjoint import find_leader
from fastot._kernels.base.sorting import SortRoom, sort, sort_room
from fastot._kernels.base.types import Bools, Floats, Indices, Ints
from fastot._kernels.gromov.slopes import SlopeWork, SpacePair, is_symmetric
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, stopped

_ROUNDING = 2.0**-40  # by which equal costs or weights may differ, relatively
_FLOOR = 256  # A cost may be rounded as if it were so many times that between neighbours.
_BUDGET = 4096  # costs read for each pair of bins, beside as many as a step multiplies
_UNCUT = 1 << 62


class _Partition(NamedTuple):
    """A cell is a run of places, the same on both sides."""

    bins: Ints  # (2, n): the source and the target at each place
    cuts: Ints  # the depth of the search at which a cell came to start at each place, or _UNCUT
    waits: Bools  # whether the cell that starts there has yet to split the others
    keys: Floats  # (2, n): whole numbers by which to split
    unit: float  # the usual cost between neighbours
    order: Indices
    moved: Ints
    room: SortRoom


@inline
def _key(cost: float, unit: float, salt: int) -> float:
    """A hash of the leading bits, of which rounding changes one only by rare chance."""
    bits = np.float64(abs(cost + 0.371 * unit) + unit).view(np.uint64) + np.uint64(0x5A82799)
    mixed = ((bits >> np.uint64(28)) + np.uint64(salt << 40)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return float(np.int64(mixed >> np.uint64(34)))


@inline
def _end(cells: _Partition, first: int) -> int:
    end = first + 1
    while cells.cuts[end] == _UNCUT:
        end += 1
    return end


@helper
def _split(team: Team, cells: _Partition, first: int, end: int, depth: int) -> bool:
    """Split a cell by its keys. Return whether both sides have the same ones."""
    keys, size = cells.keys, end - first
    for side in range(2):
        sort(team, keys[side, first:end], cells.order[:size], cells.room)
        for k in range(size):
            cells.moved[k] = cells.bins[side, first + cells.order[k]]
        for k in range(size):
            cells.bins[side, first + k] = cells.moved[k]
    waited, start, largest, most = cells.waits[first], first, first, 0
    for p in range(first, end):
        if keys[0, p] != keys[1, p]:
            return False
        if p + 1 == end or keys[0, p + 1] != keys[0, p]:
            cells.cuts[start], cells.waits[start] = min(cells.cuts[start], depth), True
            largest, most = (start, p + 1 - start) if p + 1 - start > most else (largest, most)
            start = p + 1
    cells.waits[largest] = waited  # Or else it splits nothing that the other parts do not.
    return True


@helper
def _split_all(team: Team, cells: _Partition, depth: int) -> bool:
    first, keys = 0, cells.keys
    while first < cells.waits.size:
        end, is_mixed = _end(cells, first), False
        for p in range(first, end):
            is_mixed |= keys[0, p] != keys[0, first] or keys[1, p] != keys[0, first]
        if is_mixed and not _split(team, cells, first, end, depth):
            return False
        first = end
    return True


@helper
def _set_keys(
    costs: Floats, cells: _Partition, side: int, first: int, end: int, symmetric: bool
) -> None:
    """From the costs between each bin and those of one cell."""
    bins, keys = cells.bins[side], cells.keys[side]
    for p in range(bins.size):
        keys[p] = 0.0
    for k in bins[first:end]:
        for p in range(bins.size):
            keys[p] += _key(costs[k, bins[p]], cells.unit, 0)
        for p in range(0 if symmetric else bins.size):
            keys[p] += _key(costs[bins[p], k], cells.unit, 1)


@helper
def _refine(
    team: Team, spaces: SpacePair, work: SlopeWork, cells: _Partition, depth: int
) -> tuple[bool, int]:
    """Return whether the sides stay alike, and the number of costs read."""
    n, read, symmetric = cells.waits.size, 0, is_symmetric(work)
    while not stopped(team):
        first, end = 0, n + 1
        for p in range(n):  # A small cell is the quickest to show a difference.
            if cells.waits[p] and _end(cells, p) - p < end - first:
                first, end = p, _end(cells, p)
        if end > n:
            return True, read
        cells.waits[first], read = False, read + 2 * n * (end - first + 2)
        _set_keys(spaces.a.costs, cells, 0, first, end, symmetric)
        _set_keys(spaces.b.costs, cells, 1, first, end, symmetric)
        if not _split_all(team, cells, depth):
            break
    return False, read


@allocating
def _median(team: Team, values: Floats) -> float:
    sort(team, values, np.empty(values.size, np.uint32), sort_room(values.size))
    return values[(values.size - 1) // 2]


@allocating
def _unit(team: Team, costs: Floats, bins: Indices) -> float:
    """The median, over the rows that vary, of the least step away from the diagonal's cost."""
    steps, count = np.empty(bins.size), 0
    for i in bins:
        least = np.inf
        for k in bins:
            step = abs(costs[i, k] - costs[i, i])
            least = step if 0 < step < least else least
        steps[count] = least
        count += least < np.inf
    return _median(team, steps[:count]) if count else 1.0


@allocating
def _lowest_cost(team: Team, between: Floats, cells: _Partition, unit: float) -> float:
    """With an allowance for rounding."""
    (rows, columns), least, some = cells.bins, np.inf, np.empty(cells.waits.size)
    for p in range(some.size):
        some[p] = between[rows[p], columns[p]]
        for j in columns:
            least = min(least, between[rows[p], j])
    return least + _ROUNDING * (abs(least) + abs(_median(team, some)) + unit)


@allocating
def _set_kinds(between: Floats, lowest: float, cells: _Partition) -> None:
    """Give one key to all bins that moves of the lowest cost connect."""
    n = cells.waits.size
    leader = np.zeros(2 * n, np.uint32)  # of the sources, then the targets: one set, if no costs
    for node in range(2 * n if between.size else 0):
        leader[node] = node
    for p in range(n if between.size else 0):
        for q in range(n):
            if between[cells.bins[0, p], cells.bins[1, q]] <= lowest:
                sets = find_leader(leader, np.uint32(p)), find_leader(leader, np.uint32(n + q))
                leader[max(sets)] = min(sets)
    for node in range(2 * n):
        cells.keys[node // n, node % n] = find_leader(leader, np.uint32(node))


@helper
def _is_copy(spaces: SpacePair, cells: _Partition, lowest: float) -> bool:
    """Whether the bins at each place match."""
    A, a, B, b = spaces.a.costs, spaces.a.weights, spaces.b.costs, spaces.b.weights
    rows, columns = cells.bins[0], cells.bins[1]
    for p in range(rows.size):
        i, j = rows[p], columns[p]
        if abs(a[i] - b[j]) > _ROUNDING * a[i]:
            return False
        if spaces.between.size and spaces.between[i, j] > lowest:
            return False
        for q in range(rows.size):
            cost = A[i, rows[q]]
            if abs(cost - B[j, columns[q]]) > _ROUNDING * (abs(cost) + _FLOOR * cells.unit):
                return False
    return True


@helper
def _smallest_cell(cells: _Partition) -> int:
    """Of those with several bins, or -1."""
    best, least, first = -1, _UNCUT, 0
    while first < cells.waits.size:
        size = _end(cells, first) - first
        best, least = (first, size) if 1 < size < least else (best, least)
        first += size
    return best


@helper
def _match_next(cells: _Partition, depth: int, first: int, tried: int) -> int:
    """Undo the cuts from this depth on, and match the cell's first source with its next target.

    That is the least one above `tried`. Return it, or -1 if none is left.
    """
    for p in range(cells.waits.size):
        cells.cuts[p], cells.waits[p] = _UNCUT if cells.cuts[p] >= depth else cells.cuts[p], False
    targets, best = cells.bins[1], -1
    for p in range(first, _end(cells, first)):
        best = p if targets[p] > tried and (best < 0 or targets[p] < targets[best]) else best
    if best < 0:
        return -1
    targets[first], targets[best] = targets[best], targets[first]
    cells.cuts[first + 1], cells.waits[first] = depth, True
    return targets[first]


@allocating
def _new_cells(team: Team, spaces: SpacePair, work: SlopeWork) -> _Partition:
    n = work.a.bins.size
    bins, cuts, waits = np.empty((2, n), np.int64), np.full(n + 1, _UNCUT), np.zeros(n, np.bool_)
    for p in range(n):
        bins[0, p], bins[1, p] = work.a.bins[p], work.b.bins[p]
    cuts[0], cuts[n], waits[0] = 0, 0, True
    return _Partition(
        bins, cuts, waits, np.empty((2, n)), _unit(team, spaces.a.costs, work.a.bins),
        np.empty(n, np.uint32), np.empty(n, np.int64), sort_room(n),
    )  # fmt: skip


@allocating
def find_copy(team: Team, spaces: SpacePair, work: SlopeWork, plan: Floats) -> bool:
    """Write such an order to the empty plan. Each of its moves has the least cost `between`."""
    (mean, other_mean), (deviation, other_deviation) = work.means, work.deviations
    n, allowed = work.a.bins.size, _ROUNDING * (abs(mean) + deviation)
    apart = max(abs(mean - other_mean), abs(deviation - other_deviation))
    if n != work.b.bins.size or apart > allowed or deviation <= allowed:
        return False
    cells, lowest = _new_cells(team, spaces, work), 0.0
    if spaces.between.size:
        lowest = _lowest_cost(team, spaces.between, cells, spaces.weight * cells.unit**2)
    _set_kinds(spaces.between, lowest, cells)
    for side in range(2):
        own = spaces.b if side else spaces.a
        for p in range(n):
            i = cells.bins[side, p]
            cells.keys[side, p] += _key(own.weights[i], 0.0, 2) + _key(
                own.costs[i, i], cells.unit, 3
            )
    firsts, tried = np.empty(n + 1, np.int64), np.empty(n + 1, np.int64)
    depth, budget = 0, (_BUDGET + n) * n * n * _split_all(team, cells, 0)
    while budget > 0 and not stopped(team):
        is_alike, read = _refine(team, spaces, work, cells, depth)
        first, budget = _smallest_cell(cells) if is_alike else -1, budget - read
        if first >= 0:
            depth += 1
            firsts[depth], tried[depth] = first, -1
        elif is_alike:
            if _is_copy(spaces, cells, lowest):
                for p in range(n):
                    plan[cells.bins[0, p], cells.bins[1, p]] = spaces.a.weights[cells.bins[0, p]]
                return True
            budget -= n * n
        while depth:
            tried[depth] = _match_next(cells, depth, firsts[depth], tried[depth])
            if tried[depth] >= 0:
                break
            depth -= 1
        budget *= depth > 0
    return False
