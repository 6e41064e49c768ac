"""Each point's Gaussian bandwidth, by a bracketed search on the entropy of its row."""

import math

import numpy as np

from fastot._kernels.base import elementary, simd
from fastot._kernels.base.simd import WIDTH, fma
from fastot._kernels.base.types import Floats, Ints
from fastot._runtime.compile import helper, kernel
from fastot._runtime.team import Team, claim, spread

_ENTROPY_TOLERANCE = 1e-9
_TIE = 1e-14  # Squared distances this close to the least differ by rounding alone.
_LOG_BETA_LIMIT = 700.0
_FAR = 1e100  # The square of a greater ratio of two distances might leave float64.
_NEWTON_STEPS, _MAX_STEPS = 40, 120
_ROWS_A_CLAIM = 32


@helper
def _bring_in(distances: Floats, size: int, largest: float, perplexity: float) -> float:
    """Cap distances so far that they get no probability, capped or not. Return the new largest."""
    while True:
        near, reach = 0, 0.0
        for d in distances[:size]:
            if d * _FAR < largest:
                near, reach = near + 1, max(reach, d)
        if near < perplexity or reach == 0:
            return largest
        largest = reach * _FAR**0.5
        for j in range(size):
            distances[j] = min(distances[j], largest) if distances[j] < np.inf else np.inf


@helper
def _measure_gaps(
    gaps: Floats, size: int, squared: bool, perplexity: float
) -> tuple[int, int, float, float]:
    """Turn distances into their squares' excess over the least, in units of the largest.

    Absent entries are infinite and stay so. Returns the number of entries, the number tied for
    nearest, the sum of the gaps, and their unit as a distance.
    """
    low, high = simd.double(np.inf), simd.double(1e-300)
    for j in range(0, size, WIDTH):
        d = simd.load(gaps, j)
        low = simd.minimum(d, low)
        high = simd.maximum(simd.where_less(d, np.inf, d, 0.0), high)
    least, unit = simd.least(low), simd.greatest(high)
    if least * _FAR < unit:
        unit = _bring_in(gaps, size, unit, perplexity)
    scale = 1 / unit
    nearest = least * scale
    tie = _TIE * (nearest if squared else nearest * nearest) + 1e-300
    present = tied = total = simd.double(0.0)
    for j in range(0, size, WIDTH):
        d = simd.load(gaps, j)
        gap = (d - least) * scale
        if not squared:
            gap = gap * fma(d, scale, nearest)
        simd.store(gaps, j, simd.where_less(gap, tie, 0.0, gap))
        present += simd.where_less(gap, np.inf, 1.0, 0.0)
        tied += simd.where_less(gap, tie, 1.0, 0.0)
        total += simd.where_less(gap, np.inf, gap, 0.0)
    length = math.sqrt(unit) if squared else unit
    return int(simd.total(present)), int(simd.total(tied)), simd.total(total), length


@helper
def _weigh(
    gaps: Floats, weights: Floats, size: int, beta: float
) -> tuple[float, float, float, float]:
    """Set ``weights = exp(-beta * gaps)``. Returns their sum, their entropy H, and the first two
    derivatives of -H by log(beta)."""
    s0 = s1 = s2 = s3 = simd.double(0.0)
    for j in range(0, size, WIDTH):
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
    return mass, math.log(mass) + mean, variance, 2 * variance - skew


@helper
def _search(
    gaps: Floats, weights: Floats, size: int, target: float, log_beta: float
) -> tuple[float, float, float]:
    """Find the beta whose entropy is `target`. Returns it, the weights' sum and their entropy.

    The entropy falls as beta grows, so every trial narrows the bracket (low, high) of log(beta).
    """
    low, high, stride = -_LOG_BETA_LIMIT, _LOG_BETA_LIMIT, 2.0
    beta = mass = entropy = 0.0
    for trial in range(_MAX_STEPS):
        beta = math.exp(log_beta)
        mass, entropy, slope, curvature = _weigh(gaps, weights, size, beta)
        excess = entropy - target
        if abs(excess) < _ENTROPY_TOLERANCE:
            break
        if excess > 0:
            low = log_beta
        else:
            high = log_beta
        # Newton's step with Halley's correction, which saves about one trial in three.
        step = excess / slope
        step /= min(max(1 + 0.5 * step * curvature / slope, 0.5), 2.0)
        if not abs(step) < stride:  # a plateau, between two scales of distance
            step = math.copysign(stride, excess)
            stride *= 2
        log_beta += step
        if trial >= _NEWTON_STEPS or not low < log_beta < high:
            log_beta = 0.5 * (low + high)
    return beta, mass, entropy


@helper
def _calibrate_row(
    gaps: Floats, weights: Floats, size: int, perplexity: float, squared: bool
) -> tuple[float, float, float]:
    """From the distances in `gaps`: the sum of `weights`, sigma and the perplexity reached."""
    present, tied, total, length = _measure_gaps(gaps, size, squared, perplexity)
    if tied < perplexity < present:
        guess = (1 + 2 * math.log(present / perplexity)) * present / total
        beta, mass, entropy = _search(gaps, weights, size, math.log(perplexity), math.log(guess))
        return mass, length / math.sqrt(2 * beta), math.exp(entropy)
    # The two limits: even over all entries, or even over the nearest.
    wide = perplexity >= present
    for j in range(size):
        weights[j] = gaps[j] < np.inf if wide else gaps[j] == 0
    count = float(present if wide else tied)
    return count, np.inf if wide else 0.0, count


@helper
def _calibrate_rows(
    team: Team,
    thread: int,
    rows: tuple[Ints, Floats],
    options: tuple[float, bool, bool],
    results: tuple[Floats, Floats, Floats],
    scratch: Floats,
    counter: Ints,
) -> None:
    starts, distances = rows
    perplexity, squared, skip_diagonal = options
    probabilities, sigma, reached = results
    gaps, weights = scratch[thread, 0], scratch[thread, 1]
    while True:
        claimed = claim(team, counter, _ROWS_A_CLAIM, len(sigma))
        if not len(claimed):
            return
        for i in claimed:
            row = distances[starts[i] : starts[i + 1]]
            simd.store(gaps, len(row) & -WIDTH, np.inf)
            for j in range(len(row)):
                gaps[j] = max(row[j], 0.0)
            if skip_diagonal:
                gaps[i] = np.inf
            size = simd.padded(len(row))
            mass, sigma[i], reached[i] = _calibrate_row(gaps, weights, size, perplexity, squared)
            out, scale = probabilities[starts[i] : starts[i + 1]], 1 / mass
            for j in range(len(out)):
                out[j] = weights[j] * scale


@kernel
def calibrate(
    team: Team,
    rows: tuple[Ints, Floats],
    longest: int,
    options: tuple[float, bool, bool],
    results: tuple[Floats, Floats, Floats],
) -> None:
    """Fill (probabilities, sigma, perplexity reached) for ragged rows (starts, distances).

    The options are (perplexity, whether the distances are squared, whether row i skips entry i).
    """
    scratch = np.empty((team.n_threads, 2, simd.padded(longest) + 2 * WIDTH))
    spread(team, _calibrate_rows, (rows, options, results, scratch, np.zeros(1, np.int64)))
