"""Climb the dual at one reg by L-BFGS, with Sinkhorn's own update as the first guess."""

from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.entropic import memory, vectors
from fastot._kernels.entropic.dual import REG, RHO, Dual, evaluate, rounding
from fastot._kernels.entropic.line_search import search
from fastot._kernels.entropic.memory import Memory
from fastot._kernels.simd import WIDTH, load, store
from fastot._kernels.types import Floats
from fastot._runtime.compile import helper, inline
from fastot._runtime.lanes import Team, stopped

_FIRST_RADIUS, _LARGEST_RADIUS = 8.0, 64.0  # of a step, in units of reg
_PATIENCE = 80  # sweeps, for the error to fall tenfold


class Climber(NamedTuple):
    memory: Memory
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
def climb(
    team: Team, dual: Dual, climber: Climber, tol: float, negligible: float, budget: int
) -> tuple[bool, int]:
    """Climb while it goes quickly. Say whether the error got down to `tol`, and the sweeps."""
    error, height, direction = evaluate(team, dual), np.nan, climber.direction
    sweeps, count, radius = 1, 0, _FIRST_RADIUS
    milestone, deadline = 0.1 * error, _PATIENCE
    while error > max(tol, 0.1 * rounding(dual)):
        if error < milestone:
            milestone, deadline = 0.1 * error, sweeps + _PATIENCE
        if sweeps >= min(budget, deadline) or stopped(team):
            return False, sweeps
        vectors.set_scaled(direction, 1.0, dual.gradient)
        memory.discount(climber.memory, count, direction)
        _sinkhorn_gains(dual, climber.gains, negligible)
        _apply_gains(climber, count)
        memory.correct(climber.memory, count, direction)

        reach, slope = vectors.largest_magnitude(direction), vectors.dot(direction, dual.gradient)
        if not (slope > 0 and reach < 1e300):  # Rounding has spoilt the memory.
            if count == 0:
                return False, sweeps
            count = 0
            continue
        vectors.set_scaled(climber.fall, 1.0, dual.gradient)
        tried = min(1.0, radius / reach)
        line = tried, slope, height
        length, height, error, spent = search(team, dual, direction, line, tol, budget - sweeps)
        sweeps += spent
        if length < tried:
            radius = max(1.0, radius / 4, length * reach)
        elif 2 * reach >= radius and radius < _LARGEST_RADIUS:
            radius *= 2
        vectors.add_scaled(climber.fall, -1.0, dual.gradient)
        count = memory.remember(climber.memory, count, length, direction, climber.fall)
    return True, sweeps
