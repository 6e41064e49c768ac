"""Costs between the two sides that their structure suggests. Transport on them is a start.

Each bin gets *marks*: first some traits of its row of costs, and then its cost from each *anchor*.
An anchor is a source with the free target whose marks are nearest so far, so the anchors settle
which of several alike parts goes where. The costs are the squared distances between the marks,
plus those `between`. Of a few tries with different first anchors, the closest is kept.

If all mass moves, the traits are a row's mean and deviation, both sides are brought to one scale,
and the anchors lie far apart. If only a part moves, what surrounds it must not count. So the traits
are the least costs of a row, and each anchor is the best match that is left. Termwise
slopes get such *local* marks too, since a few large costs would drown a mean.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats
from fastot._kernels.gromov.slopes import InnerSpace, SlopeWork, SpacePair, is_partial, row_moments
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, stopped

TRIES, _ANCHORS, _NEAREST = 4, 8, 6
_BINS_AN_ANCHOR = 8  # if all mass moves, since one bin's may then spread over several
_TRAIT = 2.0  # the factor of a row's mean and deviation, against an anchor's cost
_TERMS = 6  # About so many squares together weigh as the four-index sum does against `between`.


class _Marked(NamedTuple):
    """One side, whose costs count as ``scale * (cost - centre)``."""

    space: InnerSpace
    centre: float
    scale: float
    marks: Floats  # (traits and anchors, bins), padded to whole vectors like the rest
    barred: Floats  # inf for a bin that is empty or is an anchor, and otherwise 0
    apart: Floats  # the least cost from an anchor
    tried: Floats  # the least cost from a first anchor


@inline
def _is_local(spaces: SpacePair, work: SlopeWork) -> bool:
    return is_partial(spaces) or work.is_termwise


@helper
def _set_nearest(side: _Marked, i: int) -> None:
    costs, weights, marks, found = side.space.costs, side.space.weights, side.marks, 0
    for k in range(weights.size):
        cost = side.scale * (costs[i, k] - side.centre)
        if weights[k] > 0 and k != i and (found < _NEAREST or cost < marks[_NEAREST - 1, i]):
            found = min(found + 1, _NEAREST)
            at = found - 1
            while at and marks[at - 1, i] > cost:
                marks[at, i], at = marks[at - 1, i], at - 1
            marks[at, i] = cost


@allocating
def _marked(space: InnerSpace, centre: float, scale: float, local: bool) -> _Marked:
    costs, weights, width = space.costs, space.weights, simd.padded(space.weights.size)
    marks = np.zeros(((_NEAREST if local else 2) + _ANCHORS, width))
    barred, apart, tried = np.full(width, np.inf), np.full(width, np.inf), np.full(width, np.inf)
    side = _Marked(space, centre, scale, marks, barred, apart, tried)
    for i in range(weights.size):
        if local:
            _set_nearest(side, i)
        else:
            mean, square = row_moments(costs[i], weights, centre)
            marks[0, i] = _TRAIT * scale * mean
            marks[1, i] = _TRAIT * scale * np.sqrt(max(square - mean**2, 0.0))
    return side


@inline
def _release(side: _Marked) -> None:
    for i in range(side.space.weights.size):
        side.barred[i], side.apart[i] = 0.0 if side.space.weights[i] > 0 else np.inf, np.inf


@helper
def _add_anchor(side: _Marked, k: int, depth: int, is_first: bool) -> None:
    row, side.barred[k] = side.space.costs[k], np.inf
    for i in range(row.size):
        side.marks[depth, i] = side.scale * (row[i] - side.centre)
        side.apart[i] = min(side.apart[i], row[i])
    for i in range(row.size if is_first else 0):
        side.tried[i] = min(side.tried[i], row[i])


@inline
def _least(values: Floats, sign: float, barred: Floats) -> int:
    """The free bin at which ``sign * values`` is least."""
    best, least = -1, np.inf
    for k in range(barred.size):
        if not barred[k] and (best < 0 or sign * values[k] < least):
            best, least = k, sign * values[k]
    return best


@helper
def _row(between: Floats, a: _Marked, b: _Marked, depth: int, i: int, out: Floats) -> float:
    """Write the costs from source i, by the first `depth` marks. Return the least to a free bin."""
    least, width = simd.double(np.inf), b.barred.size
    for j in range(between.shape[1]):
        out[j] = between[i, j]
    for j in range(0, width, WIDTH):
        costs = load(out, j) if between.size else simd.double(0.0)
        for mark in range(depth):
            gaps = load(b.marks, mark * width + j) - a.marks[mark, i]
            costs = simd.fma(gaps, gaps, costs)
        costs = simd.where_less(load(b.barred, j), 1.0, costs, np.inf)
        store(out, j, costs)
        least = simd.minimum(least, costs)
    return simd.least(least)


@helper
def _row_minima(
    team: Team, between: Floats, a: _Marked, b: _Marked, depth: int, work: SlopeWork
) -> None:
    """Write each source's least cost to a free target to ``work.row_terms``."""
    for i in work.a.bins:
        work.row_terms[i] = (
            0.0 if stopped(team) else _row(between, a, b, depth, i, work.column_terms)
        )


@helper
def _next_source(
    team: Team, spaces: SpacePair, work: SlopeWork, a: _Marked, b: _Marked, depth: int
) -> int:
    is_first = depth == len(a.marks) - _ANCHORS
    if not _is_local(spaces, work):
        return _least(a.marks[0] if is_first else a.apart, -1.0, a.barred)
    _row_minima(team, spaces.between, a, b, depth, work)
    for i in range(len(a.space.costs) if is_first else 0):
        if a.tried[i] <= a.space.costs[i, i]:  # It was a first anchor before.
            work.row_terms[i] = np.inf
    return _least(work.row_terms, 1.0, a.barred)


@helper
def _try(
    team: Team, spaces: SpacePair, work: SlopeWork, a: _Marked, b: _Marked, number: int
) -> int:
    """Set the anchors, and return the number of marks."""
    first, row = len(a.marks) - _ANCHORS, work.column_terms
    bins = min(work.a.bins.size, work.b.bins.size)
    last = first + min(_ANCHORS, bins if _is_local(spaces, work) else 1 + bins // _BINS_AN_ANCHOR)
    _release(a)
    _release(b)
    for depth in range(first, last):
        i = _next_source(team, spaces, work, a, b, depth)
        _row(spaces.between, a, b, depth, i, row)
        is_new = depth == first and number > 0 and not _is_local(spaces, work)
        j = _least(b.tried, -1.0, b.barred) if is_new else _least(row, 1.0, b.barred)
        _add_anchor(a, i, depth, depth == first)
        _add_anchor(b, j, depth, depth == first)
    _release(b)
    return last


@helper
def _distance(work: SlopeWork) -> float:
    """Between the sides, from the `_row_minima`. If a part moves, its close matches count most."""
    bins, mass, least, total = work.a.bins, work.a.mass, np.inf, 0.0
    for i in bins:
        least = min(least, work.row_terms[i])
    for k in range(bins.size):
        total += mass[k] * np.sqrt(work.row_terms[bins[k]] - least)
    return least + total**2


@allocating
def anchor_costs(
    team: Team, spaces: SpacePair, work: SlopeWork, first: int, stop: int, out: Floats
) -> None:
    """Fill a table of zeros from the closest of tries `first` to `stop`. The spread is above 0."""
    local, scale = _is_local(spaces, work), np.sqrt(spaces.weight / _TERMS)
    ratio = 1.0 if local else np.sqrt(work.deviations[1] / work.deviations[0])
    a = _marked(spaces.a, work.means[0], scale * ratio, local)
    b = _marked(spaces.b, work.means[0 if local else 1], scale / ratio, local)
    closest = np.inf
    for number in range(stop):
        depth = _try(team, spaces, work, a, b, number)
        _row_minima(team, spaces.between, a, b, depth, work)
        distance = _distance(work)
        if number >= first and distance < closest and not stopped(team):
            closest = distance
            for i in work.a.bins:
                _row(spaces.between, a, b, depth, i, work.column_terms)
                for j in work.b.bins:
                    out[i, j] = work.column_terms[j]
