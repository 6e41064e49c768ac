"""Passes over input: checking it, compressing histograms, and finding a matrix's structure."""

import hashlib
import math

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import bits_of
from fastot._kernels.base.simd import WIDTH, load
from fastot._kernels.base.sums import accumulate
from fastot._kernels.base.types import Floats, Indices, Ints, Records, signed
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, alone, share, spread, stopped

MASS_TOLERANCE = 1e-6  # how far two masses that should be equal may differ, relatively
_INFINITY_BITS = 0x7FF << 52
_MAGNITUDE = (1 << 63) - 1
_LIGHTEST = 1e-300  # A smaller share of the mass counts as empty.

SURVEY = np.dtype([("unit", "f8"), ("digest", "i8"), ("valid", "?"), ("forbids", "?")], align=True)
# What one thread has found: the high bits of the largest finite size, two counts, and its digest.
_TALLY = np.dtype([(name, "i8") for name in ("largest", "invalid", "forbidden", "digest")])
_STRETCH = 1024
_HALF, _LOW_HALF = np.uint64(32), np.uint64((1 << 32) - 1)
# A key for each place in a stretch. Keys with any pattern would let the changes of some edit
# cancel, as those of a swap of two rows do under evenly spaced ones.
_KEYS = np.frombuffer(hashlib.shake_128(b"fastot").digest(8 * _STRETCH), np.uint64).copy()
_ODD = np.uint64(0x9E3779B97F4A7C15)  # the golden ratio's fractional bits


@inline
def _scramble(word: np.uint64) -> np.uint64:
    """A one-to-one map in which each bit of the input changes about half of the output's."""
    for _ in range(3):
        word = (word ^ (word >> _HALF)) * _ODD
    return word


@helper
def _survey_stretch(values: Floats, number: int, tallies: Records) -> None:
    """Add to the first of the `tallies`."""
    tally = tallies[0]
    # Integer arithmetic on the bits, since LLVM vectorises that by itself.
    highest, products = np.int32(0), np.uint64(0)
    for k in range(values.size):
        bits = bits_of(values[k])
        highest = max(highest, np.int32((bits & _MAGNITUDE) >> 32))
        keyed = np.uint64(bits) + _KEYS[k]
        products += (keyed & _LOW_HALF) * (keyed >> _HALF)
    largest, invalid, forbidden = signed(highest) << 32, 0, 0
    if largest >= _INFINITY_BITS:
        largest = 0
        for k in range(values.size):
            bits = bits_of(values[k])
            finite = bits & _MAGNITUDE < _INFINITY_BITS
            largest = max(largest, bits & _MAGNITUDE if finite else 0)
            forbidden += bits == _INFINITY_BITS
            invalid += (not finite) & (bits != _INFINITY_BITS)
    tally.largest = max(tally.largest, largest)
    tally.invalid, tally.forbidden = tally.invalid + invalid, tally.forbidden + forbidden
    # Stretches share their keys, so each sum is tied to its place before it joins the others.
    tally.digest = np.uint64(tally.digest) + _scramble(products + _scramble(np.uint64(number)))


@helper
def _survey_worker(team: Team, thread: int, values: Floats, tallies: Records) -> None:
    own = tallies[thread]
    own.largest = own.invalid = own.forbidden = own.digest = 0
    for number in share(team, thread, (values.size + _STRETCH - 1) // _STRETCH):
        if not stopped(team):
            start = _STRETCH * number
            _survey_stretch(values[start : start + _STRETCH], number, tallies[thread:])


@inline
def _unit(exponent: int) -> float:
    return 2.0**100 if exponent > 920 else 2.0**-500 if exponent < -700 else 1.0


@helper
def _survey(team: Team, values: Floats, tallies: Records) -> tuple[float, bool, bool, int]:
    spread(team, _survey_worker, (values, tallies))
    largest = invalid = forbidden = digest = 0
    for thread in range(team.n_threads):
        tally = tallies[thread]
        largest, digest = max(largest, tally.largest), digest + tally.digest
        invalid, forbidden = invalid + tally.invalid, forbidden + tally.forbidden
    return _unit((largest >> 52) - 1023), invalid == 0, forbidden > 0, digest


@kernel
def survey(team: tuple[int, int, int], values: Floats) -> tuple[float, bool, bool, int]:
    """One pass over a matrix of costs, by a team that comes as a plain tuple.

    Return a power of two to divide them by, so that no solver leaves float64; whether none is NaN
    or -inf; whether any is +inf; and a digest that tells whether they have changed.
    """
    own, flat = Team(*team), values.reshape(values.size)
    return _survey(own, flat, np.empty(own.n_threads, _TALLY))


@kernel
def magnitudes(points: Floats) -> tuple[float, float]:
    """The largest size of a coordinate, which is finite only if all are, and the least above 0."""
    values, largest, least = points.reshape(points.size), 0, _INFINITY_BITS
    for k in range(values.size):
        bits = bits_of(values[k]) & _MAGNITUDE
        largest, least = max(largest, bits), min(least, bits if bits else _INFINITY_BITS)
    return np.int64(largest).view(np.float64), np.int64(least).view(np.float64)


@allocating
def _survey_rows(team: Team, thread: int, rows: Floats, out: Records) -> None:
    tallies = np.empty(1, _TALLY)
    for k in share(team, thread, len(rows)):
        own = out[k]
        own.unit, own.valid, own.forbids, own.digest = _survey(alone(team), rows[k], tallies)


@kernel
def survey_rows(team: Team, rows: Floats, out: Records) -> None:
    """`survey` each row into its SURVEY record."""
    spread(team, _survey_rows, (rows, out))


@helper
def compress_into(weights: Floats, places: Indices, shares: Floats) -> tuple[int, float]:
    """List the non-empty places and their shares of the total. Return their count and the total.

    The count is 0 if a weight is negative or not finite, or if all are 0.
    """
    count, largest, valid = 0, 0.0, True
    for k in range(weights.size):
        places[count], shares[count] = k, weights[k]
        count += weights[k] > 0
        largest = max(largest, weights[k])
        valid &= (weights[k] >= 0) & (weights[k] < np.inf)
    if not valid:
        return 0, 0.0
    unit = 2.0**600 if largest > 1e150 else 2.0**-600 if largest < 1e-150 else 1.0
    total = lost = 0.0
    for k in range(count):  # a compensated sum, so that all sides agree to the last bit or two
        shares[k] /= unit
        total, lost = accumulate(total, lost, shares[k])
    total += lost
    kept = 0
    for k in range(count):
        share = shares[k] / total
        places[kept], shares[kept] = places[k], share
        kept += share > _LIGHTEST
    return kept, total * unit


@kernel
def compress(places: Indices, shares: Floats) -> tuple[int, float]:
    """`compress_into`, for one histogram that `shares` holds a copy of."""
    return compress_into(shares, places, shares)


@kernel
def compress_rows(
    weights: Floats, starts: Ints, places: Indices, shares: Floats, counts: Ints, totals: Floats
) -> int:
    """`compress_into` for each ``weights[starts[i] : starts[i + 1]]``. Return the entries kept."""
    kept = 0
    for i in range(counts.size):
        row = weights[starts[i] : starts[i + 1]]
        counts[i], totals[i] = compress_into(row, places[kept:], shares[kept:])
        kept += counts[i]
    return kept


@inline
def _shortcut(costs: Floats, i: int, k: int) -> bool:
    """Whether a stop at one of the bins k..k+3 shortens a way from bin i to any later bin."""
    n = costs.shape[0]
    k0, k1, k2, k3 = k, min(k + 1, n - 1), min(k + 2, n - 1), min(k + 3, n - 1)
    c0, c1, c2, c3 = costs[i, k0], costs[i, k1], costs[i, k2], costs[i, k3]
    worst = simd.double(0.0)
    for start in range(i, n, WIDTH):
        j = min(start, n - WIDTH)
        first = simd.minimum(load(costs, k0 * n + j) + c0, load(costs, k1 * n + j) + c1)
        second = simd.minimum(load(costs, k2 * n + j) + c2, load(costs, k3 * n + j) + c3)
        detour = simd.minimum(first, second)
        worst = simd.minimum(simd.fma(load(costs, i * n + j), 2.0**-50 - 1, detour), worst)
    return simd.least(worst) < 0


@kernel
def obeys_triangles(team: Team, costs: Floats) -> bool:
    """Whether a finite, symmetric matrix of at least WIDTH rows has no shortcut beyond rounding."""
    n = costs.shape[0]
    if n < WIDTH:
        return False
    band = max(4, int(math.ceil(32768 / n)))  # rows that stay in the cache together
    for first in range(0, n, band):
        for k in range(0, n, 4):
            for i in range(first, min(first + band, n)):
                if _shortcut(costs, i, k) or stopped(team):
                    return False
    return True
