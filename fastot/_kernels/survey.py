"""Passes over input: checking it, compressing histograms, and finding a matrix's structure."""

import hashlib
import math

import numpy as np

from fastot._kernels import simd
from fastot._kernels.simd import WIDTH, load
from fastot._kernels.types import Floats, Indices, Ints
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.lanes import Team, share, spread, stopped

_INFINITY_BITS = 0x7FF << 52
_MAGNITUDE = (1 << 63) - 1
_LIGHTEST = 1e-300  # A smaller share of the mass counts as empty.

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
def _survey_stretch(values: Floats, number: int, found: Ints) -> None:
    # Integer arithmetic on the bits, since LLVM vectorises that by itself.
    largest, invalid, forbidden, products = found[0], found[1], found[2], np.uint64(0)
    for k in range(values.size):
        bits = simd.bits_of(values[k])
        finite = bits & _MAGNITUDE < _INFINITY_BITS
        largest = max(largest, bits & _MAGNITUDE if finite else 0)
        forbidden += bits == _INFINITY_BITS
        invalid += (not finite) & (bits != _INFINITY_BITS)
        keyed = np.uint64(bits) + _KEYS[k]
        products += (keyed & _LOW_HALF) * (keyed >> _HALF)
    found[0], found[1], found[2] = largest, invalid, forbidden
    # Stretches share their keys, so each sum is tied to its place before it joins the others.
    found[3] = np.uint64(found[3]) + _scramble(products + _scramble(np.uint64(number)))


@helper
def _survey_lane(team: Team, lane: int, values: Floats, found: Ints) -> None:
    first, last = share(team, lane, (values.size + _STRETCH - 1) // _STRETCH)
    for k in range(4):
        found[lane, k] = 0
    for number in range(first, last):
        if not stopped(team):
            start = _STRETCH * number
            _survey_stretch(values[start : start + _STRETCH], number, found[lane])


@kernel
def survey(team: Team, values: Floats) -> tuple[int, int, int, int]:
    """One pass over flat costs.

    Return the binary exponent of the largest finite magnitude, the number of NaN and -inf, the
    number of +inf, and a digest that tells whether the values have changed.
    """
    found = np.empty((team.n_lanes, 4), np.int64)
    spread(team, _survey_lane, (values, found))
    largest = invalid = forbidden = digest = 0
    for lane in range(team.n_lanes):
        largest = max(largest, found[lane, 0])
        invalid, forbidden = invalid + found[lane, 1], forbidden + found[lane, 2]
        digest += found[lane, 3]
    return (largest >> 52) - 1023, invalid, forbidden, digest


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
        grown = total + shares[k]
        lost += (max(total, shares[k]) - grown) + min(total, shares[k])
        total = grown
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
    band = max(4, int(math.ceil(32768 / n)))  # rows that stay in the cache together
    for first in range(0, n, band):
        for k in range(0, n, 4):
            for i in range(first, min(first + band, n)):
                if _shortcut(costs, i, k) or stopped(team):
                    return False
    return True
