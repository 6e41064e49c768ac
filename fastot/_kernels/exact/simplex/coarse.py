"""Coarser problems: similar bins merge into the one nearest to their centre.

Bins are similar when they have similar costs to a few landmarks, so a plain matrix needs no
geometry. A poor grouping only gives a poor start.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import methods, simd
from fastot._kernels.base.simd import WIDTH, Vector, load
from fastot._kernels.base.types import Floats, Indices, signed
from fastot._kernels.exact.simplex.stars import has_stars
from fastot._kernels.exact.tour.space import TOUR_ENTRIES
from fastot._kernels.model.ground import Ground, Side
from fastot._kernels.model.one_cost import ground_cost
from fastot._runtime.compile import helper, inline
from fastot._runtime.symbols import on_demand

_FAR = 1e150
_COARSEST_SIDE = 96


class CoarseSide(NamedTuple):
    """Room for a coarser side, and scratch for merging. Each array is as long as the finer side."""

    bins: Indices
    mass: Floats
    order: Indices
    stops: Indices


@inline
def _is_small(n: int, m: int) -> bool:
    """Whether a problem is solved sooner without a coarser one."""
    return n * m <= TOUR_ENTRIES and not (has_stars(n, m) and max(n, m) > 2 * _COARSEST_SIDE)


@inline
def cell_sizes(n: int, m: int, level: int) -> tuple[int, int]:
    """The rows and the columns that merge into one. Beside stars' many bins, the few wait."""
    if _is_small(n, m):  # Its one coarser level was forced.
        return 4, 4
    lag = 0
    while has_stars(min(n, m), max(n, m) >> 2 * lag):
        lag += 1
    few, many = 4 ** max(0, level - lag), 4**level
    rows, columns = (few, many) if n < m else (many, few)
    return max(1, min(rows, n // _COARSEST_SIDE)), max(1, min(columns, m // _COARSEST_SIDE))


@inline
def count_levels(method: int, n: int, m: int, reservoirs: tuple[bool, bool]) -> int:
    """How many coarser problems are solved first. A reservoir merges with no bin."""
    if method != methods.ANY and method != methods.COARSE_START:
        return 0
    level, cells = 0, (1, 1)
    while not _is_small(n // cells[0], m // cells[1]):
        level += 1
        cells = cell_sizes(n, m, level)
    can_merge = max(n - reservoirs[0], m - reservoirs[1]) > 1
    return max(level, int(method == methods.COARSE_START and can_merge))


@on_demand
def describe(ground: Ground, rows: Indices, columns: Indices, signatures: Floats) -> None:
    """Give each row, and then each column, a vector of its costs to landmarks."""
    n, m = rows.size, columns.size
    for node in range(n + m):
        for k in range(WIDTH):
            spot = (0.5 + k * 0.618034) % 1.0  # Steps of the golden ratio spread evenly.
            i = rows[node if node < n else int(spot * n)]
            j = columns[int(spot * m) if node < n else node - n]
            cost = ground_cost(ground, signed(i), signed(j))
            signatures[WIDTH * node + k] = max(-_FAR, min(cost, _FAR))


@inline
def _centre(signatures: Floats, mass: Floats, members: Indices) -> tuple[Vector, float]:
    moment, total = simd.double(0.0), 0.0
    for k in members:
        moment = simd.fma(load(signatures, WIDTH * k), mass[k], moment)
        total += mass[k]
    return moment / total, total


@inline
def _split(signatures: Floats, members: Indices) -> int:
    """Reorder `members` about the mean of their widest axis; return the size of the lower part."""
    mean, spread = simd.double(0.0), simd.double(0.0)
    for k in members:
        mean += load(signatures, WIDTH * k) / members.size
    for k in members:
        spread += simd.absolute(load(signatures, WIDTH * k) - mean)
    narrower, axis = simd.mask_less(spread, simd.greatest(spread)), 0
    while narrower >> axis & 1:
        axis += 1
    middle = simd.total(simd.where_less(simd.absolute(simd.ramp() - axis), 0.5, mean, 0.0))
    lower = 0
    for place in range(members.size):
        if signatures[WIDTH * members[place] + axis] < middle:
            members[place], members[lower] = members[lower], members[place]
            lower += 1
    return lower if 0 < lower < members.size else members.size // 2


@on_demand
def _coarsen(side: Side, signatures: Floats, cell: int, out: CoarseSide) -> int:
    """Merge about `cell` bins into each, write these to `out`, and count them."""
    bins, mass, order, stops = out.bins, out.mass, out.order, out.stops
    for k in range(side.bins.size):
        order[k] = k
    stops[0] = side.bins.size
    start, depth, count = 0, 0, 0
    while depth >= 0:
        members = order[start : stops[depth]]
        if 2 * members.size > 3 * cell:
            depth += 1
            stops[depth] = start + _split(signatures, members)
            continue
        centre, mass[count] = _centre(signatures, side.mass, members)
        nearest, bins[count] = np.inf, side.bins[members[0]]
        for k in members:
            distance = simd.total(simd.absolute(load(signatures, WIDTH * k) - centre))
            if distance < nearest:
                nearest, bins[count] = distance, side.bins[k]
        start, depth, count = start + members.size, depth - 1, count + 1
    return count


@on_demand
def _sample(side: Side, cell: int, out: CoarseSide) -> int:
    """As `_coarsen`, in one pass: each run of `cell` bins goes to one of them, drawn by mass."""
    bins, mass, count = out.bins, out.mass, side.bins.size // cell
    for k in range(count):
        run = range(k * cell, side.bins.size if k == count - 1 else (k + 1) * cell)
        mass[k] = 0.0
        for member in run:
            mass[k] += side.mass[member]
        left = mass[k] * (k * 0.618034 % 1.0)
        for member in run:
            bins[k] = side.bins[member] if left >= 0 else bins[k]
            left -= side.mass[member]
    return count


@helper
def merge_bins(
    whole: Side, reservoir: bool, others: int, signatures: Floats, cell: int, out: CoarseSide
) -> Side:
    """A coarser side, at the start of `out`. For `helper` callers only."""
    size = whole.bins.size - reservoir
    side = Side(whole.bins[:size], whole.mass[:size])
    if size > others and has_stars(size, others):
        count = _sample(side, cell, out)  # A few borders are found well enough, and sooner.
    else:
        count = _coarsen(side, signatures, cell, out)
    if reservoir:
        out.bins[count], out.mass[count], count = whole.bins[size], whole.mass[size], count + 1
    return Side(out.bins[:count], out.mass[:count])
