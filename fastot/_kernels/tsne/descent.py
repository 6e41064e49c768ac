"""One step of gradient descent with momentum and a gain for each coordinate (Jacobs 1988)."""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._runtime.compile import helper, kernel
from fastot._runtime.team import Team, share, spread, stopped

_LONGEST_STEP = 5.0


class Motion(NamedTuple):
    """The state of a descent. Each array has a row for each point."""

    coords: Floats
    velocity: Floats
    gains: Floats


class StepRates(NamedTuple):
    """A step is ``momentum * velocity - gain * (pull * attraction - push * repulsion)``."""

    pull: float
    push: float
    momentum: float


def at_rest(coords: Floats) -> Motion:
    """The state of a descent that starts here."""
    return Motion(coords.copy(), np.zeros(coords.shape), np.ones(coords.shape))


@helper
def _move_points(
    team: Team, thread: int, motion: Motion, pull: Floats, push: Floats, rates: StepRates
) -> None:
    points, n_axes = share(team, thread, len(pull)), pull.shape[1]
    # Flat views, so that the loops vectorise in any dimension.
    size, own = pull.size, slice(points.start * n_axes, points.stop * n_axes)
    coords, velocity = motion.coords.reshape(size)[own], motion.velocity.reshape(size)[own]
    gains = motion.gains.reshape(size)[own]
    inward, outward = pull.reshape(size)[own], push.reshape(size)[own]
    long_steps = 0
    for k in range(len(coords)):
        slope = rates.pull * inward[k] - rates.push * outward[k]
        gains[k] = gains[k] + 0.2 if slope * velocity[k] < 0 else 0.8 * gains[k] + 0.01
        velocity[k] = rates.momentum * velocity[k] - gains[k] * slope
        long_steps += n_axes * velocity[k] ** 2 > 0.9 * _LONGEST_STEP**2
    if long_steps:
        for i in points:
            _shorten(motion.velocity[i])
    for k in range(len(coords)):
        coords[k] += velocity[k]


@helper
def _shorten(step: Floats) -> None:
    squared = 0.0
    for axis in range(len(step)):
        squared += step[axis] ** 2
    if squared > _LONGEST_STEP**2:
        for axis in range(len(step)):
            step[axis] *= _LONGEST_STEP / math.sqrt(squared)


@kernel
def move(team: Team, motion: Motion, pull: Floats, push: Floats, rates: StepRates) -> bool:
    """Take one step. Say whether to go on."""
    spread(team, _move_points, (motion, pull, push, rates))
    return not stopped(team)
