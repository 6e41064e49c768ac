"""Maximise the dual at one reg by L-BFGS.

The latest steps, and how the gradient answered them, correct a first guess at the inverse Hessian
(Nocedal 1980, "Updating quasi-Newton matrices with limited storage"). Here that guess is
Sinkhorn's own update, or comes from the `hessian` of a sample where the kernel is streamed.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.ascent import hessian
from fastot._kernels.entropic.ascent.dual import Dual, hardness, rounding
from fastot._kernels.entropic.ascent.line_search import search
from fastot._kernels.entropic.gibbs.kinds import Kernel, is_streamed
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, stopped

LENGTH = 8  # of the memory
ARRAYS = 2 * LENGTH + 4  # as long as the columns, for `maximise`
_FIRST_RADIUS, _LARGEST_RADIUS = 8.0, 64.0  # of a step, in units of reg
_PATIENCE = 80  # sweeps, for the error to fall tenfold
# On a streamed kernel, in units of reg: a step after which the memory would mislead the sample, and
# one after which a loose stage goes on, since the way would be longer at the next stage's reg.
_FAR, _RESTLESS = 2.0, 4.0


class StepMemory(NamedTuple):
    """A ring of (step, fall of the gradient). The number stored so far is passed beside it."""

    ring: Floats  # 2·LENGTH arrays, end to end
    curvature: Floats  # step · fall, for each entry
    shares: Floats  # scratch, one for each entry
    size: int  # of one array


@inline
def _entry(memory: StepMemory, k: int) -> tuple[Floats, Floats]:
    """The k-th step and fall. For `helper` callers only."""
    both = memory.ring[k % LENGTH * 2 * memory.size :]
    return both[: memory.size], both[memory.size : 2 * memory.size]


@helper
def _remember(
    memory: StepMemory, count: int, length: float, direction: Floats, fall: Floats
) -> int:
    """Store a step of `length` along `direction`, if it met curvature. Return the new count."""
    curvature = length * vectors.dot(direction, fall)
    if not curvature > 1e-290:
        return count
    kept_step, kept_fall = _entry(memory, count)
    vectors.set_scaled(kept_step, length, direction)
    vectors.set_scaled(kept_fall, 1.0, fall)
    memory.curvature[count % LENGTH] = curvature
    return count + 1


@helper
def _first_loop(memory: StepMemory, count: int, gradient: Floats) -> None:
    """The first half of the two-loop recursion: take what the steps explain out of `gradient`."""
    for k in range(count - 1, max(count - LENGTH, 0) - 1, -1):
        step, fall = _entry(memory, k)
        memory.shares[k % LENGTH] = vectors.dot(step, gradient) / memory.curvature[k % LENGTH]
        vectors.add_scaled(gradient, -memory.shares[k % LENGTH], fall)


@helper
def _second_loop(memory: StepMemory, count: int, direction: Floats) -> None:
    """The second half: add the stored steps to the update for what the first half left."""
    for k in range(max(count - LENGTH, 0), count):
        step, fall = _entry(memory, k)
        excess = vectors.dot(fall, direction) / memory.curvature[k % LENGTH]
        vectors.add_scaled(direction, memory.shares[k % LENGTH] - excess, step)


class Lbfgs(NamedTuple):
    memory: StepMemory
    direction: Floats
    fall: Floats  # of the gradient, over the latest step
    gains: Floats  # Sinkhorn's update over the gradient, or scratch
    radii: Floats  # for `hessian`


@inline
def _sinkhorn_gains(dual: Dual, gains: Floats, negligible: float) -> None:
    """Sinkhorn's update, log(wanted / sums), is the gradient over their logarithmic mean.

    A blend of two simpler means is as good, and bounds the update. Columns too light to matter
    stay where they are.
    """
    kept = hardness(dual.state[0].reg, dual.column_rho)
    for j in range(0, gains.size, WIDTH):
        wanted, sums = load(dual.wanted, j), load(dual.x.sums, j)
        gain = 6 * kept / simd.fma(simd.sqrt(wanted * sums), 4.0, wanted + sums)
        store(gains, j, simd.where_less(negligible, simd.maximum(wanted, sums), gain, 0.0))


@inline
def _apply_gains(state: Lbfgs, count: int) -> None:
    """Multiply the direction by the gains, scaled to the curvature that the latest step met."""
    scale = 1.0
    if count:
        fall, squares = _entry(state.memory, count - 1)[1], simd.double(0.0)
        for j in range(0, fall.size, WIDTH):
            squares = simd.fma(load(fall, j) * load(state.gains, j), load(fall, j), squares)
        scale = state.memory.curvature[(count - 1) % LENGTH] / simd.total(squares)
    for j in range(0, state.direction.size, WIDTH):
        store(state.direction, j, load(state.direction, j) * load(state.gains, j) * scale)


@inline
def _find_direction(team: Team, dual: Dual, state: Lbfgs, count: int, negligible: float) -> None:
    vectors.set_scaled(state.direction, 1.0, dual.gradient)
    _first_loop(state.memory, count, state.direction)
    if is_streamed(dual.gibbs):
        hessian.apply_inverse(team, dual, state.direction, negligible, state.radii)
    else:
        _sinkhorn_gains(dual, state.gains, negligible)
        _apply_gains(state, count)
    _second_loop(state.memory, count, state.direction)


@helper
def maximise(
    kernel: Kernel, team: Team, dual: Dual, work: Floats, error: float, tol: float,
    negligible: float, budget: int,
) -> tuple[bool, int]:  # fmt: skip
    """Go on from a sweep with this `error`, while it goes quickly.

    Say whether the error got down to `tol`, and the sweeps, that first one among them.
    """
    m, height = dual.y.size, np.nan
    direction, memory = work[:m], StepMemory(work[4 * m :], scratch(LENGTH), scratch(LENGTH), m)
    state = Lbfgs(memory, direction, work[m : 2 * m], work[2 * m : 3 * m], work[3 * m : 4 * m])
    sweeps, count, radius = 1, 0, _FIRST_RADIUS
    milestone, deadline = 0.1 * error, _PATIENCE
    travel, is_loose = 0.0, dual.state[0].reg > dual.final_reg
    vectors.fill(state.radii, hessian.LEAST_RADIUS)
    while error > max(tol, 0.1 * rounding(dual)) or (is_loose and travel > _RESTLESS):
        if error < milestone:
            milestone, deadline = 0.1 * error, sweeps + _PATIENCE
        if sweeps >= min(budget, deadline) or stopped(team):
            return error <= tol, sweeps
        _find_direction(team, dual, state, count, negligible)
        reach, slope = vectors.largest_magnitude(direction), vectors.dot(direction, dual.gradient)
        if not (slope > 0 and reach < 1e300):  # Rounding has spoilt the memory.
            if count == 0:
                return error <= tol, sweeps
            count = 0
            continue
        vectors.set_scaled(state.fall, 1.0, dual.gradient)
        tried = min(1.0, radius / reach)
        line = tried, slope, height
        length, height, error, spent = search(team, dual, direction, line, tol, budget - sweeps)
        sweeps, travel = sweeps + spent, length * reach * is_streamed(dual.gibbs)
        if length < tried:
            radius = max(1.0, radius / 4, length * reach)
        elif 2 * reach >= radius and radius < _LARGEST_RADIUS:
            radius *= 2
        if is_streamed(dual.gibbs):
            vectors.set_scaled(state.gains, length, direction)
            hessian.adapt_radii(state.radii, state.gains, state.fall, dual.gradient, radius)
        vectors.add_scaled(state.fall, -1.0, dual.gradient)
        count = 0 if travel > _FAR else _remember(memory, count, length, direction, state.fall)
    return True, sweeps
