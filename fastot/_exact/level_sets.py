"""Partial transport on a line between any whole masses: the search for the price of a unit."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Ints
from fastot._kernels.exact.lines.level_sets import (
    BEYOND,
    Chain,
    Quantiles,
    Stretches,
    rate_between,
    settle,
)
from fastot._runtime.team import Stopped, Team

_TIE = 2.0**-42  # Prices that differ by this share are equal, up to the rounding of a long chain.
_SLACK = 48  # So many bits down, a mass is rounding, which must not be sent to a far point.


class _Optimum(NamedTuple):
    price: float
    shifts: Ints
    moved: int


def _chain(power: float, x: Floats, a: Ints, y: Floats, b: Ints) -> Chain:
    both = np.concatenate([x, y])
    order = both.argsort(kind="stable")
    return Chain(
        power,
        np.r_[-np.inf, both[order], np.inf],
        np.r_[0, (order < x.size).cumsum(), x.size + 1],
        np.r_[0, np.concatenate([a, -b])[order].cumsum()],
        Quantiles(np.r_[x, np.inf], np.r_[0, a.cumsum(), BEYOND]),
        Quantiles(np.r_[y, np.inf], np.r_[0, b.cumsum(), BEYOND]),
    )


def _runs(values: Ints) -> tuple[Ints, Ints]:
    """Where each run of equal values starts, and where it stops."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    return starts, np.r_[starts[1:], values.size]


def _between(low: Ints, high: Ints) -> Stretches:
    """For a price between those of two optima. A point that keeps mass at one does so below it."""
    (starts, stops), parts = _runs(high), Stretches(*np.empty((3, low.size), np.int64))
    parts.stop[starts] = stops
    parts.low[starts] = np.minimum(np.minimum.reduceat(low, starts), high[starts])
    parts.high[starts] = np.maximum(np.maximum.reduceat(low, starts), high[starts])
    return parts


def _part_of(change: Ints, missing: int) -> Ints:
    """The part of a `change` of the shifts that moves so much more mass, from the left.

    Each level of the change is an augmenting path. All but one are taken whole or not at all, so
    whole weights get a whole plan.
    """
    starts, stops = _runs(change)
    levels = change[starts]
    earlier = np.r_[0, levels[:-1]] * np.sign(levels)
    opened = np.maximum(np.abs(levels) - np.maximum(earlier, 0), 0).cumsum()
    k = min(int(opened.searchsorted(missing)), opened.size - 1)
    sign, rest = np.sign(levels[k]), levels[k:].copy()
    rest[0] -= sign * max(opened[k] - missing, 0)
    levels[k:] = sign * np.minimum.accumulate(np.maximum(sign * rest, 0))
    return levels.repeat(stops - starts)


def used_masses(
    team: Team, power: float, x: Floats, a: Ints, y: Floats, b: Ints, goal: int
) -> tuple[Ints, Ints, float]:
    """What each of the rising x sends and each y receives, and the price of the `goal`'s last unit.

    More mass moves at a higher price. The price is held between two optima, and the next one tried
    is the cost's slope on the way from one to the other, where that passes the goal.
    """
    chain, total = _chain(power, x, a, y, b), int(a.sum())
    is_source = np.diff(chain.before[:-1]) > 0

    def solve(price: float, parts: Stretches) -> _Optimum:
        if not settle(team, chain, price, parts):
            raise Stopped
        return _Optimum(price, parts.low, total + int(np.minimum(np.diff(parts.low), 0).sum()))

    quartiles = (side[np.arange(1, 4) * side.size // 4] for side in (x, y))
    price = float(np.abs(np.subtract(*quartiles)).max() or np.ptp(chain.position[1:-1]) or 1.0)
    low, price, growth = _Optimum(0.0, -chain.surplus, 0), max(price**power, 1e-300), 4.0
    enough, nowhere = goal - (goal >> _SLACK), np.zeros_like(low.shifts)
    while (high := solve(price, _between(-chain.surplus, nowhere))).moved < enough:
        low, price, growth = high, min(price * growth, 1e300), min(growth * growth, 1e20)
    margin = _TIE  # It grows while rounding keeps the slope at one end.
    while True:
        gain = high.moved - low.moved
        price = rate_between(chain, low.shifts, high.shifts, (goal - low.moved) / gain) / gain
        if price <= 0 or high.price <= low.price * (1 + 2 * _TIE):
            break
        room = min(margin * min(max(price, low.price), high.price), (high.price - low.price) / 2)
        tried = min(max(price, low.price + room), high.price - room)
        margin = _TIE if tried == price else 16 * margin
        found = solve(tried, _between(low.shifts, high.shifts))
        low, high = (found, high) if found.moved < enough else (low, found)
    kept = np.abs(np.diff(low.shifts + _part_of(high.shifts - low.shifts, goal - low.moved)))
    return a - kept[is_source], b - kept[~is_source], min(max(price, low.price), high.price)
