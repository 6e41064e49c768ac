"""Partial transport on a line between any whole masses, where each unit that moves earns a price.

The **shift** of a gap between two neighbouring points is the mass that the targets before it keep,
less that which the sources keep. It can only fall at a source and rise at a target, and each unit
of a rise forgoes the price. No move passes a point that keeps mass, so a gap's shift says where the
mass that crosses it ends. The cost is thus a sum of one convex function for each shift.

The gaps whose optimal shift is above a level are then the cheapest of two states along a chain,
which one pass finds (Hochbaum 2001, "An efficient algorithm for image segmentation, Markov random
fields and related problems"). Each stretch of one state is split again, at a level of its own.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.types import Bools, Floats, Ints, unsigned
from fastot._kernels.exact.lines.line import GapCost, surcharge
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.team import Team, stopped

BEYOND = (1 << 63) - 1


class Quantiles(NamedTuple):
    """Point i has the units from ``starts[i]`` on. One more, at +inf, has all up to BEYOND."""

    position: Floats
    starts: Ints


class Chain(NamedTuple):
    """Both sides in one order. Gap k leads from ``position[k]``, and the outer two are endless."""

    power: float
    position: Floats
    before: Ints  # for each gap: the sources before it. One more makes the last end at a source.
    surplus: Ints  # their mass, less that of the targets before it
    x: Quantiles
    y: Quantiles


class Stretches(NamedTuple):
    """Runs of gaps between points that keep mass. Each has its fields at its first gap's place."""

    stop: Ints
    low: Ints  # the bounds on its shifts
    high: Ints


@inline
def _slope(
    chain: Chain, k: int, shift: int, side: Quantiles, at: int
) -> tuple[float, int, int, int]:
    """What one more unit of shift costs at gap k. The `side` is that whose mass lies past the gap.

    Also return how far the shift can fall and rise with this slope, and the point that has the
    unit. Its search starts `at` an earlier one.
    """
    flow, before = chain.surplus[unsigned(k)] + shift, chain.before[unsigned(k)]
    left, right = chain.position[unsigned(k)], chain.position[unsigned(k + 1)]
    if chain.power == 1 or right - left == np.inf:
        if flow >= 0:
            return right - left, flow, BEYOND, at
        return left - right, BEYOND, -flow, at
    first = k - before if flow >= 0 else before
    unit, at = side.starts[unsigned(first)] + (flow if flow >= 0 else ~flow), max(at, first)
    at += side.starts[unsigned(at + 1)] <= unit  # Most often one step, which needs no branch.
    while side.starts[unsigned(at + 1)] <= unit:
        at += 1
    saved = surcharge(GapCost(chain.power, np.inf), side.position[unsigned(at)], left, right)
    saved = -np.inf if at == side.position.size - 1 else saved
    passed, ahead = unit - side.starts[unsigned(at)], side.starts[unsigned(at + 1)] - unit
    return (-saved, passed, ahead, at) if flow >= 0 else (saved, ahead - 1, passed + 1, at)


@inline
def _advance(chain: Chain, k: int, shift: int, i: int, j: int) -> tuple[float, int, int, int, int]:
    """`_slope`, with the latest source i and target j."""
    if chain.surplus[unsigned(k)] + shift >= 0:
        slope, fall, rise, j = _slope(chain, k, shift, chain.y, j)
    else:
        slope, fall, rise, i = _slope(chain, k, shift, chain.x, i)
    return slope, fall, rise, i, j


@inline
def _ends_at_source(chain: Chain, k: int) -> int:
    return chain.before[unsigned(k + 1)] - chain.before[unsigned(k)]


@helper
def _split(chain: Chain, price: float, parts: Stretches, start: int, cuts: Bools) -> None:
    """Part a stretch into those at or below its middle level, and those above it.

    The `excess` is what the best way to the upper state costs beyond that to the lower one. A gap
    is one of the `cuts` if its state does not depend on those after it.
    """
    stop, low, high = parts.stop[start], parts.low[start], parts.high[start]
    level, limits = (low + high) >> 1, scratch(4)  # Looking them up spares a random branch.
    limits[0], limits[1], limits[2], limits[3] = -np.inf, 0.0, price, np.inf
    excess = 0.0 if start == 0 or _ends_at_source(chain, start - 1) else price
    below, above, i, j = level - low, high - level, 0, 0
    for k in range(start, stop):
        slope, fall, rise, i, j = _advance(chain, k, level, i, j)
        below, above, excess = min(below, fall), min(above, rise), excess + slope
        kind = _ends_at_source(chain, k)
        least, most = limits[unsigned(kind)], limits[unsigned(2 + kind)]
        flows_on = chain.surplus[unsigned(k)] + level >= 0  # It settles what rounding has tied.
        cuts[unsigned(k)] = excess >= most if flows_on else excess <= least
        excess = min(excess, most) if flows_on else max(excess, least)
    is_high = stop < cuts.size and not _ends_at_source(chain, stop - 1)
    for k in range(stop - 1, start - 1, -1):
        if cuts[unsigned(k)] & (is_high != (chain.surplus[unsigned(k)] + level < 0)):
            if k + 1 < stop:
                _open(
                    parts, k + 1, stop, (level + above, high) if is_high else (low, level - below)
                )
            is_high, stop = not is_high, k + 1
    _open(parts, start, stop, (level + above, high) if is_high else (low, level - below))


@inline
def _open(parts: Stretches, start: int, stop: int, bounds: tuple[int, int]) -> None:
    parts.stop[start], parts.low[start], parts.high[start] = stop, bounds[0], bounds[1]


@kernel
def settle(team: Team, chain: Chain, price: float, parts: Stretches) -> bool:
    """Turn ``parts.low`` into each gap's least optimal shift. Say whether that ran to its end."""
    cuts, start = np.empty(parts.low.size, np.bool_), 0
    while start < cuts.size and not stopped(team):
        if parts.low[start] < parts.high[start]:
            _split(chain, price, parts, start, cuts)
        else:
            for k in range(start, parts.stop[start]):
                parts.low[k] = parts.low[start]
            start = parts.stop[start]
    return start == cuts.size


@kernel
def rate_between(chain: Chain, low: Ints, high: Ints, share: float) -> float:
    """The cost's slope on the way between two solutions, as it comes to this `share` of the way."""
    total, i, j = 0.0, 0, 0
    for k in range(low.size):
        change = high[k] - low[k]
        step = max(1, min(int(share * abs(change)), abs(change)))
        shift = low[k] + step - 1 if change > 0 else low[k] - step
        if change:
            slope, _, _, i, j = _advance(chain, k, shift, i, j)
            total, i, j = total + slope * change, max(i - 1, 0), max(j - 1, 0)
    return total
