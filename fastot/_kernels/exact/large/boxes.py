"""The cheapest targets of each point, found without measuring most of them.

Targets are in spatial order, so that WIDTH neighbours form a box, WIDTH boxes a larger one, and so
on. A search passes over each box whose lower bound is no better than what it has found.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH
from fastot._kernels.base.sorting import sort, sort_room
from fastot._kernels.base.types import Floats, Indices, Ints, signed, unsigned
from fastot._kernels.exact.large.bounds import ROUNDING, Boxes, lowest
from fastot._kernels.exact.large.network import insert
from fastot._kernels.model.formulas import CHEBYSHEV, CITYBLOCK
from fastot._kernels.model.ground import Ground
from fastot._kernels.model.one_cost import ground_cost
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, claims, spread, stopped

_QUERIES = 256  # in one task
# A box that promises less, as a share of the potentials, has only ties. Between shifted clouds
# under "cityblock" or "chebyshev" most moves tie, and the bounds' rounding would open every box.
_TIE = 2.0**-45


class _BoxSearch(NamedTuple):
    ground: Ground
    boxes: Boxes
    usual: float  # size of g
    is_whole: bool
    limit: Floats
    least: Floats
    where: Indices


@kernel
def spatial_order(team: Team, points: Floats, order: Indices) -> None:
    """Number the points so that each aligned run of 2**k is a cell of a k-d tree."""
    n = order.size
    keys, moves, earlier = np.empty(n), np.empty(n, np.uint32), np.empty(n, np.uint32)
    room, cell = sort_room(n), 2
    for k in range(n):
        order[k] = k
    while cell < n:
        cell *= 2
    while cell > 2 and not stopped(team):
        for first in range(0, n, cell):
            size = min(cell, n - first)
            _list_widest_axis(points, order[first : first + size], keys, earlier)
            sort(team, keys[:size], moves, room)
            for k in range(size):
                order[first + k] = earlier[moves[k]]
        cell //= 2


@inline
def _extent(points: Floats, members: Indices, axis: int) -> float:
    low, high = np.inf, -np.inf
    for k in members:
        low, high = min(low, points[k, axis]), max(high, points[k, axis])
    return high - low


@helper
def _list_widest_axis(points: Floats, members: Indices, keys: Floats, copy: Indices) -> None:
    widest, best = -1.0, 0
    for axis in range(points.shape[1]):
        extent = _extent(points, members, axis)
        if extent > widest:
            widest, best = extent, axis
    for k in range(members.size):
        keys[k], copy[k] = points[members[k], best], members[k]


@inline
def _tilt(coordinate: Floats, rest: Floats, former: float, grain: float) -> float:
    """Take the least-squares line along one axis out of `rest`, and add its slope to the `former`.

    A sum that comes near a multiple of the `grain` is rounded to it.
    """
    origin, level, total = coordinate[0], rest[0], 0.0
    for u in coordinate:
        total += u - origin
    mean, spread, product = origin + total / rest.size, 1e-300, 0.0
    for k in range(rest.size):
        spread += (coordinate[k] - mean) ** 2
        product += (coordinate[k] - mean) * (rest[k] - level)
    slope = product / spread if abs(product) < 1e120 * spread else 0.0
    total, whole = former + slope, grain * np.rint((former + slope) / grain)
    total = whole if abs(total - whole) < 0.125 * grain else total
    for k in range(rest.size):
        rest[k] -= (total - former) * (coordinate[k] - mean)
    return total


@helper
def _fit(
    boxes: Boxes, box: int, above: int, first: int, stop: int, rest: Floats, grain: float
) -> None:
    """Bound the targets first..stop. `rest` is what the slopes of the box `above` leave of g."""
    axes, allowance = boxes.centre.shape[0], 0.0
    for axis in range(axes):
        coordinate = boxes.centre[axis][first:stop]
        low = high = coordinate[0]
        for u in coordinate:
            low, high = min(low, u), max(high, u)
        centre = boxes.centre[axis, box] = 0.5 * (low + high)
        boxes.radius[axis, box] = max(high - centre, centre - low)
        boxes.slope[axis, box] = _tilt(
            coordinate, rest[first:stop], boxes.slope[axis, above], grain
        )
        allowance += abs(boxes.slope[axis, box]) * boxes.radius[axis, box]
    height = -np.inf
    for j in range(first, stop):
        rise = 0.0
        for axis in range(axes):
            offset = boxes.centre[axis, unsigned(j)] - boxes.centre[axis, unsigned(box)]
            rise += boxes.slope[axis, unsigned(box)] * offset
        height = max(height, boxes.height[unsigned(j)] - rise)
    boxes.height[box] = height + ROUNDING * (abs(height) + allowance)


@allocating
def _enclose(team: Team, ground: Ground, g: Floats) -> Boxes:
    # Where moves tie under a piecewise linear cost, g has just the cost's slope.
    y, is_linear = ground.y, ground.power == 1 and ground.kind in (CITYBLOCK, CHEBYSHEV)
    grain = ground.scale if is_linear else np.nan
    (m, axes), starts = y.shape, np.zeros(16, np.int64)
    levels, count, span = 0, m, 1
    while levels < 2 or count > 1:
        starts[levels + 1] = starts[levels] + simd.padded(count)
        levels, count, span = levels + 1, (count + WIDTH - 1) // WIDTH, span * WIDTH
    shape, height = (axes, starts[levels]), np.full(starts[levels], -np.inf)
    boxes = Boxes(starts[:levels], np.zeros(shape), np.zeros(shape), np.zeros(shape), height)
    rest = np.empty(m)
    for j in range(m):
        boxes.height[j] = rest[j] = g[j]
        for axis in range(axes):
            boxes.centre[axis, j] = y[j, axis]
    for level in range(levels - 1, 0, -1):
        span //= WIDTH
        if stopped(team):
            break
        for k in range((m + span - 1) // span):
            above = starts[level + 1] + k // WIDTH if level < levels - 1 else 0
            _fit(boxes, starts[level] + k, above, k * span, min(k * span + span, m), rest, grain)
    return boxes


@inline
def _search(job: _BoxSearch, i: int, stack: Ints, lanes: Floats) -> None:
    """Put each target that beats the last of row i's `least` among them, depth first."""
    ground, boxes, least, where = job.ground, job.boxes, job.least[i], job.where[i]
    last, height = least.size - 1, 1
    stack[0] = boxes.starts.size - 1  # An entry is 16 times a vector's place, plus its level.
    while height:
        height -= 1
        place, level = stack[height] >> 4, stack[height] & 15
        if level:
            bounds = lowest(ground, boxes, i, boxes.starts[level] + place, level, lanes)
            promising = simd.mask_less(
                bounds + _TIE * min(abs(least[last]) + job.usual, 1e300), least[last]
            )
            for lane in range(WIDTH):
                stack[unsigned(height)] = 16 * WIDTH * (place + lane) + level - 1
                height += promising >> lane & 1
            continue
        values = lowest(ground, boxes, i, place, 0, lanes)
        if simd.mask_less(values, least[last]):
            simd.store(lanes, 0, values)
            for lane in range(WIDTH):
                if lanes[lane] < least[last]:
                    insert(lanes[lane], place + lane, least, where)


@helper
def _search_tasks(team: Team, job: _BoxSearch, counter: Ints, stack: Ints, lanes: Floats) -> None:
    ground, boxes, _, is_whole, limit, least, where = job
    for claimed in claims(team, counter, _QUERIES, limit.size):
        for i in claimed:
            if stopped(team):
                return
            enough, follows = np.inf, i > claimed.start and not is_whole
            if follows:  # The previous point's targets serve this one too, so none worse counts.
                enough = -np.inf
                for j in where[i - 1]:
                    enough = max(enough, ground_cost(ground, i, signed(j)) - boxes.height[j])
            enough = min(enough + ROUNDING * abs(enough) + 1e-300, limit[i])
            for k in range(least.shape[1]):
                least[i, k], where[i, k] = enough, where[i - 1, k] if follows else 0
            _search(job, i, stack, lanes)


@allocating
def _search_worker(team: Team, thread: int, job: _BoxSearch, counter: Ints) -> None:
    lanes = np.empty(WIDTH * job.ground.x.shape[1])
    _search_tasks(team, job, counter, np.empty(16 * WIDTH, np.int64), lanes)


@kernel
def search_boxes(
    team: Team,
    ground: Ground,
    g: Floats,
    usual: float,
    is_whole: bool,
    limit: Floats,
    least: Floats,
    where: Indices,
) -> bool:
    """List the lowest few ``c(x[i], y[j]) - g[j]`` in ``least[i]``, and their j in ``where[i]``.

    ``least[i, 0]`` is the minimum if that is under ``limit[i]``, and otherwise the limit. It may be
    too high by a tie, beside itself and the `usual` size of g.
    If `is_whole`, the same holds for the later ones. Return whether the search ran to its end.
    """
    job = _BoxSearch(ground, _enclose(team, ground, g), usual, is_whole, limit, least, where)
    spread(team, _search_worker, (job, np.zeros(1, np.int64)))
    return not stopped(team)
