"""One step of gradient descent with momentum and a gain for each coordinate (Jacobs 1988)."""

import math

from fastot._kernels.types import Floats
from fastot._runtime.compile import helper, kernel
from fastot._runtime.lanes import Team, share, spread, stopped

_LONGEST_STEP = 5.0


@helper
def _move_points(
    team: Team,
    lane: int,
    state: Floats,
    pull: Floats,
    push: Floats,
    rates: tuple[float, float, float],
) -> None:
    n, n_axes = pull.shape
    first, last = share(team, lane, n)
    begin, end = first * n_axes, last * n_axes
    # Flat views, so that the loops vectorise in any dimension.
    flat = state.reshape((3, n * n_axes))
    coords, velocity, gains = flat[0][begin:end], flat[1][begin:end], flat[2][begin:end]
    inward, outward = pull.reshape(n * n_axes)[begin:end], push.reshape(n * n_axes)[begin:end]
    long_steps = 0
    for k in range(len(coords)):
        slope = rates[0] * inward[k] - rates[1] * outward[k]
        gains[k] = gains[k] + 0.2 if slope * velocity[k] < 0 else 0.8 * gains[k] + 0.01
        velocity[k] = rates[2] * velocity[k] - gains[k] * slope
        long_steps += n_axes * velocity[k] ** 2 > 0.9 * _LONGEST_STEP**2
    if long_steps:
        for i in range(first, last):
            _shorten(state[1, i])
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
    """Step `state` (coords, velocity, gains) against ``rates[0] * pull - rates[1] * push``.

    ``rates[2]`` is the momentum. Returns whether to go on.
    """
    spread(team, _move_points, (state, pull, push, rates))
    return not stopped(team)
