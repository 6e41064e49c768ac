"""Exact transport on many lines at once, or on circles, under any convex power of the distance."""

import functools
import math

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Ints
from fastot._kernels.exact.lines.line import LENGTH, GapCost
from fastot._kernels.exact.lines.slices import are_even, match_lines

ENTRIES = 1 << 20  # Callers with more positions take some of their lines at a time.
_TIE = 1e-13  # Shares that differ by less are equal.
_REFINEMENTS = 3  # Each resolves about 13 more digits of a projection.
_FEW = 512  # positions, which a plain stable sort orders soonest


def _rough_order(positions: Floats) -> Ints:
    """An argsort of rounded positions. Bare integers sort fastest, so each carries its index."""
    bits, scaled = positions.shape[1].bit_length(), 0.5 * positions
    scaled -= scaled.min()
    scaled /= scaled.max() or 1.0
    keys = np.multiply(scaled, 2.0 ** (62 - bits), out=scaled).astype(np.int64)
    keys <<= bits
    keys |= np.arange(keys.shape[1], dtype=np.uint32)
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


def _take(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each row of `values` in its `order`. A single row serves all orders."""
    if values.size == values.shape[-1]:
        return values.take(order)
    return np.take_along_axis(values, order, 1)


def arrange(positions: Floats, shares: Floats) -> tuple[Floats, Floats, Ints | None]:
    """Both in the order of the positions, and that order, unless the cost does not need it."""
    if len(positions) == 1 and are_even(shares := shares.ravel()):
        (positions := positions.copy()).sort()
        return positions, shares[None], None
    if positions.size <= _FEW:
        order = positions.argsort(kind="stable")
        return _take(positions, order), _take(shares, order), order
    order = _rough_order(np.ascontiguousarray(positions))
    positions = _take(positions, order)
    if (positions[:, 1:] < positions[:, :-1]).any():
        mended = positions.argsort(kind="stable")  # It takes one pass if few are out of order.
        order, positions = _take(order, mended), _take(positions, mended)
    return positions, _take(shares, order), order


def gap_costs(gap_cost: GapCost, gaps: Floats) -> Floats:
    """On a line, or on an unrolled circle as in `convex_cost`."""
    power, period, sizes = gap_cost.power, gap_cost.period, np.abs(gaps)
    if period == math.inf:
        return sizes**power
    beyond = np.maximum(2 * sizes / period - 1, 0.0)
    return np.minimum(sizes, period / 2) ** power * (1 + power * beyond)


def potential_steps(gap_cost: GapCost, x: Floats, y: Floats) -> Floats:
    """How f changes from each arc of a staircase to the next. The last axis has the arcs' ends.

    It must change by so much that neither crossed arc is negative. That leaves a choice only where
    both ends advance, and the least change is the most exact.
    """
    used = gap_costs(gap_cost, x - y)
    low = used[..., 1:] - gap_costs(gap_cost, x[..., :-1] - y[..., 1:])
    high = gap_costs(gap_cost, x[..., 1:] - y[..., :-1]) - used[..., :-1]
    return np.minimum(np.maximum(low, 0.0), high)


def circle_steps(
    gap_cost: GapCost, x: Floats, y: Floats, turns: tuple[Ints, Ints], flow: Floats
) -> tuple[Floats, Floats]:
    """The costs of a staircase's arcs round a circle, and its `potential_steps`.

    Each end has passed the seam so many `turns`. The steps must bring f back to its start, so the
    junctions that have a choice share out what is left.
    """
    x, y = np.r_[x, x[0]], np.r_[y, y[0]]
    x_turns, y_turns = (np.r_[side, side[0] + 1] for side in turns)

    def costs(sources: slice, targets: slice, lead: int) -> Floats:
        whole = x_turns[sources] - y_turns[targets] + lead
        return gap_costs(gap_cost, (x[sources] - y[targets]) + gap_cost.period * whole)

    own, following, every = slice(-1), slice(1, None), slice(None)
    lead = min(range(-2, 3), key=lambda lead: flow @ costs(own, own, lead))
    used = costs(every, every, lead)
    low, high = used[1:] - costs(own, following, lead), costs(following, own, lead) - used[:-1]
    steps = np.minimum(np.maximum(low, 0.0), high)
    excess = math.fsum(steps)
    room = np.maximum(steps - low if excess > 0 else high - steps, 0.0)
    if room.any():
        steps -= excess * (room / max(room.sum(), abs(excess)))
    return used[:-1], steps[:-1]


class Lines:
    """Line k has the shares a at the positions x[k], and b at y[k]. Making this solves them.

    Each side's shares have a sum of 1, and may differ from line to line.
    """

    def __init__(self, x: Floats, a: Floats, y: Floats, b: Floats, gap_cost: GapCost) -> None:
        self.gap_cost, self.positions, self.costs = gap_cost, (x, y), np.empty(len(x))
        (x, a, x_order), (y, b, y_order) = arrange(x, a), arrange(y, b)
        lines, size = len(x), x.shape[1] + y.shape[1]
        places, flow = np.empty((2, lines, size), np.uint32), np.empty((lines, size))
        self.count, self.error = match_lines(gap_cost[:], (x, a, y, b), places, flow, self.costs)
        self.sorted, self.orders = ((x, a), (y, b)), (x_order, y_order)
        self._places, self._flow = places, flow

    @property
    def places(self) -> np.ndarray:
        """Of the arcs' two ends, in the sorted lines."""
        return self._places[:, :, : self.count]

    @property
    def flow(self) -> Floats:
        return self._flow[:, : self.count]

    def staircase(self) -> tuple[tuple[Ints | None, Ints | None], tuple[Indices, Indices, Floats]]:
        """The `orders` and the `steps` of the first line's `Staircase`."""
        (x_order, y_order), places, arcs = self.orders, self._places, slice(self.count)
        orders = None if x_order is None else x_order[0], None if y_order is None else y_order[0]
        return orders, (places[0, 0, arcs], places[1, 0, arcs], self._flow[0, arcs])

    def _order(self, side: int) -> Ints:
        order = self.orders[side]
        return self.positions[side].argsort() if order is None else order

    @functools.cached_property
    def bins(self) -> tuple[Ints, Ints]:
        """The row and the column of each arc."""
        return _take(self._order(0), self.places[0]), _take(self._order(1), self.places[1])

    def _ends(self) -> tuple[Floats, Floats]:
        assert self.gap_cost.period == math.inf  # A circle's slopes come from its `Staircase`.
        return _take(self.sorted[0][0], self.places[0]), _take(self.sorted[1][0], self.places[1])

    def by_positions(self) -> tuple[Floats, Floats]:
        """The gradients of each line's cost with respect to its x and its y."""
        gaps, power = np.where(self.flow > 0, np.subtract(*self._ends()), 0.0), self.gap_cost.power
        slopes = self.flow * power * np.sign(gaps) * np.abs(gaps) ** (power - 1)

        def summed(side: int) -> np.ndarray:
            count, size = self.positions[side].shape
            places = self.bins[side] + size * np.arange(count)[:, None]
            return np.bincount(places.ravel(), slopes.ravel(), count * size).reshape(count, size)

        return summed(0), -summed(1)

    def potentials(self) -> tuple[Floats, Floats]:
        """f and g on each line. At an empty bin they give the one-sided derivative."""
        (x, y), along = self._ends(), np.zeros(self.flow.shape)
        potential_steps(self.gap_cost, x, y).cumsum(axis=1, out=along[:, 1:])
        f, g = (np.empty(side.shape) for side in self.positions)
        np.put_along_axis(f, self.bins[0], along, 1)
        np.put_along_axis(g, self.bins[1], gap_costs(self.gap_cost, x - y) - along, 1)
        for side, potentials in enumerate((f, g)):
            for k in np.flatnonzero((self.sorted[side][1] == 0).any(axis=1)):
                self._set_empty_bins(side, int(k), potentials[k])
        return f, g

    def _set_empty_bins(self, side: int, k: int, f: Floats) -> None:
        """Weight in an empty bin lowers the shares below each gap before it, and raises the rest.

        Mass then crosses that gap to the target at that share. Where the share lies between two
        targets, it matters which way it moves.
        """
        (x, a), (y, b) = ([part[k] for part in self.sorted[s]] for s in (side, ~side))
        order, y, ends = self._order(side)[k], y[b > 0], b[b > 0].cumsum()[:-1]
        below = a.cumsum()[:-1]
        down, up = (
            gap_costs(self.gap_cost, x[:-1] - target) - gap_costs(self.gap_cost, x[1:] - target)
            for target in (y[ends.searchsorted(below + nudge)] for nudge in (-_TIE, _TIE))
        )
        after = np.r_[((1 - below) * up)[::-1].cumsum()[::-1], 0.0]
        slopes = after - np.r_[0.0, (below * down).cumsum()]
        f[order[a == 0]] = slopes[a == 0] + f[order] @ a


def _ranks(points: Floats, direction: Floats) -> Floats:
    """The points' places along a direction, even where their projections round to one number.

    Points that may be out of order form a run, which is sorted anew as seen from its first point.
    """
    order, run, offsets = np.arange(len(points)), np.zeros(len(points), np.int64), points
    for _ in range(_REFINEMENTS):
        along, noise = (offsets * direction).sum(axis=1), 2.0**-44 * np.abs(offsets).sum(axis=1)
        turn = np.lexsort((along, run))
        order, along, noise = order[turn], along[turn], noise[turn]
        is_first = np.r_[True, (np.diff(along) > noise[1:] + noise[:-1]) | (np.diff(run) > 0)]
        run = is_first.cumsum() - 1
        offsets = points[order] - points[order[is_first][run]]
    return order.argsort().astype(float)


def sliced_by_gaps(
    gap_cost: GapCost,
    source: tuple[Floats, Floats],
    target: tuple[Floats, Floats],
    directions: Floats,
) -> float:
    """The mean cost between two weighted clouds, with the gaps taken before they are projected."""
    if all(map(np.array_equal, source, target)):
        return 0.0
    (x, a), (y, b) = sorted([source, target], key=lambda side: [part.tobytes() for part in side])
    total = 0.0
    for direction in directions:
        line = Lines(_ranks(x, direction)[None], a, _ranks(y, direction)[None], b, LENGTH)
        gaps = ((x[line.bins[0][0]] - y[line.bins[1][0]]) * direction).sum(axis=1)
        total += (line.flow[0] * gap_costs(gap_cost, gaps)).sum()
    return total / len(directions)
