"""One step of gradient descent with momentum and a gain for each coordinate (Jacobs 1988)."""

import math

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._runtime.compile import helper, kernel
from fastot._runtime.team import Team, share, spread, stopped

COORDS, VELOCITY, GAINS = range(3)  # the layers of a descent's state
_LONGEST_STEP = 5.0


def at_rest(coords: Floats) -> Floats:
    """The state of a descent that starts here."""
    return np.stack([coords, np.zeros_like(coords), np.ones_like(coords)])


@helper
def _move_points(
    team: Team,
    thread: int,
    state: Floats,
    pull: Floats,
    push: Floats,
    rates: tuple[float, float, float],
) -> None:
    n, n_axes = pull.shape
    points = share(team, thread, n)
    begin, end = points.start * n_axes, points.stop * n_axes
    # Flat views, so that the loops vectorise in any dimension.
    flat = state.reshape((3, n * n_axes))
    coords, velocity = flat[COORDS][begin:end], flat[VELOCITY][begin:end]
    gains, (pull_rate, push_rate, momentum) = flat[GAINS][begin:end], rates
    inward, outward = pull.reshape(n * n_axes)[begin:end], push.reshape(n * n_axes)[begin:end]
    long_steps = 0
    for k in range(len(coords)):
        slope = pull_rate * inward[k] - push_rate * outward[k]
        gains[k] = gains[k] + 0.2 if slope * velocity[k] < 0 else 0.8 * gains[k] + 0.01
        velocity[k] = momentum * velocity[k] - gains[k] * slope
        long_steps += n_axes * velocity[k] ** 2 > 0.9 * _LONGEST_STEP**2
    if long_steps:
        for i in points:
            _shorten(state[VELOCITY, i])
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
def move(
    team: Team, state: Floats, pull: Floats, push: Floats, rates: tuple[float, float, float]
) -> bool:
    """Step `state`, given the `rates` of pull and push and the momentum. Say whether to go on."""
    spread(team, _move_points, (state, pull, push, rates))
    return not stopped(team)
