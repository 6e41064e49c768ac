"""Climb the dual at one reg, by L-BFGS with a line search.

The plain update that L-BFGS improves on is Sinkhorn's own or, for hard problems, Newton's,
through an approximate factorisation that is renewed every few steps.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.entropic import memory, vectors
from fastot._kernels.entropic.dual import (
    DEPTH,
    REG,
    RHO,
    SINGLE,
    Dual,
    evaluate,
    has_drifted,
    rebase,
    rounding,
    value,
    value_noise,
)
from fastot._kernels.entropic.laplacian import Laplacian, apply_inverse, factorise
from fastot._kernels.entropic.memory import Memory
from fastot._kernels.simd import WIDTH, load, store
from fastot._kernels.types import Floats
from fastot._runtime.compile import helper, inline
from fastot._runtime.lanes import Team, stopped

_SHORT_STEP = 0.25
_STEPS_A_FACTOR = 20
_FIRST_RADIUS = 8.0  # the longest step, in units of reg; it adapts
_PLAIN_RADIUS = 64.0  # Only Newton's update knows which columns must travel further together.
_RETREATS = 20


class Climber(NamedTuple):
    memory: Memory
    laplacian: Laplacian
    direction: Floats
    fall: Floats  # of the gradient, over the latest step
    gains: Floats  # Sinkhorn's update over the gradient


@inline
def _sinkhorn_gains(dual: Dual, gains: Floats, negligible: float) -> None:
    """Sinkhorn's update, log(wanted / sums), is the gradient over their logarithmic mean.

    A blend of two simpler means is as good, and bounds the update. Columns too light to matter
    stay where they are.
    """
    softness = 1 / (1 + dual.scalars[REG] / dual.scalars[RHO])
    for j in range(0, gains.size, WIDTH):
        wanted, sums = load(dual.wanted, j), load(dual.x.sums, j)
        gain = 6 * softness / simd.fma(simd.sqrt(wanted * sums), 4.0, wanted + sums)
        store(gains, j, simd.where_less(negligible, simd.maximum(wanted, sums), gain, 0.0))


@inline
def _apply_gains(climber: Climber, count: int) -> None:
    """Multiply the direction by the gains, scaled to the curvature that the latest step met."""
    scale = 1.0
    if count:
        fall, squares = memory.entry(climber.memory, count - 1)[1], simd.double(0.0)
        for j in range(0, fall.size, WIDTH):
            squares = simd.fma(load(fall, j) * load(climber.gains, j), load(fall, j), squares)
        scale = climber.memory.curvature[(count - 1) % memory.LENGTH] / simd.total(squares)
    for j in range(0, climber.direction.size, WIDTH):
        store(climber.direction, j, load(climber.direction, j) * load(climber.gains, j) * scale)


@helper
def _search(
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
    taken, sweeps, doubt = 0.0, 0, value_noise(dual)
    # Over a short step the dual is a parabola, and its slopes tell more than its rounded values.
    short = length * vectors.largest_magnitude(direction) < _SHORT_STEP
    if not short and before != before:
        before = value(dual)
    while True:
        vectors.add_scaled(dual.y, length - taken, direction)
        taken, sweeps = length, sweeps + 1
        if has_drifted(dual):
            rebase(team, dual, dual.scalars[DEPTH], dual.scalars[SINGLE] != 0)
            doubt = value_noise(dual) + 0.01 * tol  # Other entries are dropped now.
        error, end_slope = evaluate(team, dual), vectors.dot(dual.gradient, direction)
        after = np.nan if short else value(dual)
        rise = after - before if abs(after - before) > doubt else 0.5 * (slope + end_slope) * length
        if rise > 1e-4 * slope * length or end_slope >= 0 or error <= tol:
            return length, after, error, sweeps
        if sweeps >= min(budget, _RETREATS) or stopped(team):
            return length, after, error, sweeps
        fraction = slope / (slope - end_slope)
        length *= min(fraction, 0.5) if fraction > 0.1 else 0.1


@helper
def climb(
    team: Team,
    dual: Dual,
    climber: Climber,
    tol: float,
    negligible: float,
    newton: bool,
    budget: int,
) -> tuple[bool, int]:
    """Climb for at most `budget` sweeps. Say whether the error got down to `tol`, and the sweeps.

    Newton's update needs the kernel in float64.
    """
    n, m, direction = dual.block.rows.size, dual.block.columns.size, climber.direction
    error, height = evaluate(team, dual), np.nan
    sweeps, count, age, radius = 1, 0, _STEPS_A_FACTOR, _FIRST_RADIUS
    while error > max(tol, 0.1 * rounding(dual)):
        if sweeps >= budget or stopped(team):
            return False, sweeps
        if newton and age >= _STEPS_A_FACTOR:
            factorise(team, dual, climber.laplacian, radius, sweeps)
            count = age = 0
        vectors.set_scaled(direction, 1.0, dual.gradient)
        memory.discount(climber.memory, count, direction)
        if newton:
            for j in range(m):  # Columns too light to matter only follow their neighbours.
                direction[j] *= max(dual.wanted[j], dual.x.sums[j]) > negligible
            apply_inverse(climber.laplacian, n, m, direction)
            age += 1
        else:
            _sinkhorn_gains(dual, climber.gains, negligible)
            _apply_gains(climber, count)
        memory.correct(climber.memory, count, direction)

        reach, slope = vectors.largest_magnitude(direction), vectors.dot(direction, dual.gradient)
        if not (slope > 0 and reach < 1e300):  # Rounding has spoilt the memory.
            if count == 0:
                return False, sweeps
            count, age = 0, _STEPS_A_FACTOR
            continue
        vectors.set_scaled(climber.fall, 1.0, dual.gradient)
        tried = min(1.0, radius / reach)
        line = tried, slope, height
        length, height, error, spent = _search(team, dual, direction, line, tol, budget - sweeps)
        sweeps += spent
        if length < tried:
            radius, age = max(1.0, radius / 4, length * reach), age + spent
        elif 2 * reach >= radius and (newton or radius < _PLAIN_RADIUS):
            radius, age = 2 * radius, age + 2
        vectors.add_scaled(climber.fall, -1.0, dual.gradient)
        count = memory.remember(climber.memory, count, length, direction, climber.fall)
    return True, sweeps
