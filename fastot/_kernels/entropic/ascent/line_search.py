"""A backtracking line search on the dual, for L-BFGS and for Newton's method."""

import numpy as np

from fastot._kernels.base import vectors
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.ascent.dual import (
    Dual,
    evaluate_inline,
    has_drifted,
    rebase,
    value,
    value_noise,
)
from fastot._runtime.compile import inline
from fastot._runtime.team import Team, stopped

_SHORT_STEP = 0.25  # in units of reg
_RETREATS = 20


@inline
def search(
    team: Team,
    dual: Dual,
    direction: Floats,
    line: tuple[float, float, float],
    tol: float,
    budget: int,
) -> tuple[float, float, float, int]:
    """Step along `direction`, and retreat until the dual has risen.

    `line` is the length to try, and the slope and the value (NaN if not known) where it starts.
    Return the length taken, the new value and error, and the sweeps spent.
    """
    length, slope, before = line
    taken, sweeps, noise = 0.0, 0, value_noise(dual)
    # Over a short step the dual is a parabola, and its slopes tell more than its rounded values.
    short = length * vectors.largest_magnitude(direction) < _SHORT_STEP
    if not short and before != before:
        before = value(dual)
    while True:
        vectors.add_scaled(dual.y, length - taken, direction)
        taken, sweeps = length, sweeps + 1
        if has_drifted(dual):
            rebase(team, dual)
            noise = value_noise(dual) + 0.01 * tol  # Other entries are dropped now.
        error, end_slope = evaluate_inline(team, dual), vectors.dot(dual.gradient, direction)
        after = np.nan if short else value(dual)
        rise = after - before if abs(after - before) > noise else 0.5 * (slope + end_slope) * length
        if rise > 1e-4 * slope * length or end_slope >= 0 or error <= tol:
            return length, after, error, sweeps
        if sweeps >= min(budget, _RETREATS) or stopped(team):
            return length, after, error, sweeps
        fraction = slope / (slope - end_slope)
        length *= min(fraction, 0.5) if fraction > 0.1 else 0.1
