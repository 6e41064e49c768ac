"""The perplexity search: each point's Gaussian bandwidth σ.

A point gives its neighbour j the probability pⱼ ∝ exp(−β·dⱼ²), where β = 1/2σ². The entropy
H = −Σ pⱼ·log pⱼ falls as β grows, and the search finds the β at which H = log(perplexity).

Read from the top: `calibrate` spreads the points over the threads, `_calibrate_row` solves one, and
`_search` is the textbook's bisection, with Halley's steps while they stay inside its bracket.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import elementary, simd
from fastot._kernels.base.simd import WIDTH, fma
from fastot._kernels.base.types import Floats, Ints
from fastot._runtime.compile import helper, kernel
from fastot._runtime.team import Team, claims, spread

_ENTROPY_TOLERANCE = 1e-9
_TIE = 1e-14  # Squared distances this close to the least differ by rounding alone.
_LOG_BETA_LIMIT = 700.0
_FAR = 1e100  # The square of a greater ratio of two distances might leave float64.
_NEWTON_STEPS, _MAX_STEPS = 40, 120
_ROWS_A_CLAIM = 32


class DistanceRows(NamedTuple):
    """Point i is at ``distances[starts[i] : starts[i + 1]]`` from its neighbours."""

    starts: Ints
    distances: Floats
    longest: int  # the most entries in one row
    are_squared: bool
    skip_diagonal: bool  # whether row i leaves out its entry i


class Calibration(NamedTuple):
    probabilities: Floats  # one for each distance
    sigma: Floats
    perplexity: Floats  # what each row reached


class _GapSummary(NamedTuple):
    """A gap is a squared distance less the row's least, in units of its largest."""

    present: int  # the number of entries
    tied: int  # of those, for nearest
    total: float  # of the gaps
    unit: float  # as a distance


class _Gaussian(NamedTuple):
    """The weights exp(−β·gap) of one row."""

    beta: float
    mass: float  # their sum
    entropy: float
    slope: float  # of −H by log β
    curvature: float  # likewise


@kernel
def calibrate(team: Team, rows: DistanceRows, perplexity: float, out: Calibration) -> None:
    """Fill `out`, so that every row has this perplexity or the nearest that it can reach."""
    shape = team.n_threads, simd.padded(rows.longest) + 2 * WIDTH  # the threads cache lines apart
    gaps, weights, counter = np.empty(shape), np.empty(shape), np.zeros(1, np.int64)
    spread(team, _calibrate_rows, (rows, perplexity, out, gaps, weights, counter))


@helper
def _calibrate_rows(
    team: Team,
    thread: int,
    rows: DistanceRows,
    perplexity: float,
    out: Calibration,
    gaps: Floats,
    weights: Floats,
    counter: Ints,
) -> None:
    for points in claims(team, counter, _ROWS_A_CLAIM, len(out.sigma)):
        for i in points:
            size = simd.padded(rows.starts[i + 1] - rows.starts[i])
            _calibrate_row(rows, i, perplexity, out, gaps[thread][:size], weights[thread][:size])


@helper
def _calibrate_row(
    rows: DistanceRows, i: int, perplexity: float, out: Calibration, gaps: Floats, weights: Floats
) -> None:
    row = _measure_gaps(rows, i, perplexity, gaps)
    if row.tied < perplexity < row.present:
        guess = (1 + 2 * math.log(row.present / perplexity)) * row.present / row.total
        found = _search(gaps, weights, math.log(perplexity), math.log(guess))
        mass, sigma = found.mass, row.unit / math.sqrt(2 * found.beta)
        out.sigma[i], out.perplexity[i] = sigma, math.exp(found.entropy)
    else:  # The two limits: even over all entries, or even over the nearest.
        wide = perplexity >= row.present
        for j in range(len(gaps)):
            weights[j] = gaps[j] < np.inf if wide else gaps[j] == 0
        mass = float(row.present if wide else row.tied)
        out.sigma[i], out.perplexity[i] = np.inf if wide else 0.0, mass
    probabilities, scale = out.probabilities[rows.starts[i] : rows.starts[i + 1]], 1 / mass
    for j in range(len(probabilities)):
        probabilities[j] = weights[j] * scale


@helper
def _search(gaps: Floats, weights: Floats, target: float, log_beta: float) -> _Gaussian:
    """Find the β whose entropy is `target`. Every trial narrows the bracket of log β."""
    low, high, stride = -_LOG_BETA_LIMIT, _LOG_BETA_LIMIT, 2.0
    for trial in range(_MAX_STEPS):
        gaussian = _weigh(gaps, weights, math.exp(log_beta))
        excess = gaussian.entropy - target
        if abs(excess) < _ENTROPY_TOLERANCE:
            break
        if excess > 0:
            low = log_beta
        else:
            high = log_beta
        # Newton's step with Halley's correction, which saves about one trial in three.
        step = excess / gaussian.slope
        step /= min(max(1 + 0.5 * step * gaussian.curvature / gaussian.slope, 0.5), 2.0)
        if not abs(step) < stride:  # a plateau, between two scales of distance
            step = math.copysign(stride, excess)
            stride *= 2
        log_beta += step
        if trial >= _NEWTON_STEPS or not low < log_beta < high:
            log_beta = 0.5 * (low + high)
    return gaussian


@helper
def _weigh(gaps: Floats, weights: Floats, beta: float) -> _Gaussian:
    """Set ``weights = exp(-beta * gaps)``. The rest follows from three moments of the exponent."""
    s0 = s1 = s2 = s3 = simd.double(0.0)
    for j in range(0, len(gaps), WIDTH):
        x = simd.maximum(simd.load(gaps, j) * -beta, -750.0)
        w = elementary.exp(x)
        simd.store(weights, j, w)
        wx = w * x
        wxx = wx * x
        s0, s1, s2, s3 = s0 + w, s1 - wx, s2 + wxx, fma(wxx, x, s3)
    mass = simd.total(s0)
    mean, second, third = simd.total(s1) / mass, simd.total(s2) / mass, -simd.total(s3) / mass
    variance = second - mean * mean
    skew = third - mean * (3 * variance + mean * mean)
    return _Gaussian(beta, mass, math.log(mass) + mean, variance, 2 * variance - skew)


@helper
def _measure_gaps(rows: DistanceRows, i: int, perplexity: float, gaps: Floats) -> _GapSummary:
    """Fill `gaps` for row i. The padding and a skipped entry are infinite, so they weigh 0."""
    distances = rows.distances[rows.starts[i] : rows.starts[i + 1]]
    if len(distances) < len(gaps):
        simd.store(gaps, len(gaps) - WIDTH, np.inf)
    for j in range(len(distances)):
        gaps[j] = max(distances[j], 0.0)
    if rows.skip_diagonal:
        gaps[i] = np.inf
    low, high = simd.double(np.inf), simd.double(1e-300)
    for j in range(0, len(gaps), WIDTH):
        d = simd.load(gaps, j)
        low = simd.minimum(d, low)
        high = simd.maximum(simd.where_less(d, np.inf, d, 0.0), high)
    least, largest = simd.least(low), simd.greatest(high)
    if least * _FAR < largest:
        largest = _bring_in(gaps, largest, perplexity)
    scale = 1 / largest
    nearest = least * scale
    tie = _TIE * (nearest if rows.are_squared else nearest * nearest) + 1e-300
    present = tied = total = simd.double(0.0)
    for j in range(0, len(gaps), WIDTH):
        d = simd.load(gaps, j)
        gap = (d - least) * scale
        if not rows.are_squared:
            gap = gap * fma(d, scale, nearest)
        simd.store(gaps, j, simd.where_less(gap, tie, 0.0, gap))
        present += simd.where_less(gap, np.inf, 1.0, 0.0)
        tied += simd.where_less(gap, tie, 1.0, 0.0)
        total += simd.where_less(gap, np.inf, gap, 0.0)
    unit = math.sqrt(largest) if rows.are_squared else largest
    return _GapSummary(int(simd.total(present)), int(simd.total(tied)), simd.total(total), unit)


@helper
def _bring_in(distances: Floats, largest: float, perplexity: float) -> float:
    """Cap distances so far that they get no probability, capped or not. Return the new largest."""
    while True:
        near, reach = 0, 0.0
        for d in distances:
            if d * _FAR < largest:
                near, reach = near + 1, max(reach, d)
        if near < perplexity or reach == 0:
            return largest
        largest = reach * _FAR**0.5
        for j in range(len(distances)):
            distances[j] = min(distances[j], largest) if distances[j] < np.inf else np.inf
