"""Points that kernels see as unit vectors: directions, and places on the globe."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats

_POLE = math.pi / 2 + 1e-6  # A float32 rounds π/2 upwards.


class SphereMap(NamedTuple):
    """A change of coordinates that comes before a distance's formula."""

    axes: int | None  # that the caller's points must have
    require: Callable[[Floats, str], None]  # raises for the points of this argument, if it must
    embed: Callable[[Floats], Floats]
    pull_back: Callable[[Floats, Floats], Floats]  # (points, gradients by their images)


def _require_directions(points: Floats, name: str) -> None:
    if not (filled := points.any(axis=1)).all():
        raise ValueError(
            f"row {filled.argmin()} of {name} is all zeros, which has no direction under "
            "the cosine metric; drop it"
        )


def _directions(points: Floats) -> Floats:
    points = points / np.abs(points).max(axis=1, keepdims=True)
    return points / np.sqrt((points * points).sum(axis=1, keepdims=True))


def _by_lengths(points: Floats, slopes: Floats) -> Floats:
    largest = np.abs(points).max(axis=1, keepdims=True)
    lengths = largest * np.linalg.norm(points / largest, axis=1, keepdims=True)
    along = points / lengths
    return (slopes - along * (slopes * along).sum(axis=1, keepdims=True)) / lengths


def _require_spread(points: Floats, name: str) -> None:
    if not (varies := (points != points[:, :1]).any(axis=1)).all():
        raise ValueError(
            f"row {varies.argmin()} of {name} is constant, so it has no correlation; drop it"
        )


def _centred(rows: Floats) -> Floats:
    rows = rows - rows[:, :1]  # This is exact where a large offset would drown the deviations.
    return rows - rows.mean(axis=1, keepdims=True)


def _require_latitudes(points: Floats, name: str) -> None:
    if (beyond := np.abs(points[:, 0]) > _POLE).any():
        row = beyond.argmax()
        raise ValueError(
            f'row {row} of {name} has a latitude of {points[row, 0]:g}, beyond ±π/2; "haversine" '
            "takes (latitude, longitude) in radians, so convert degrees with numpy.radians"
        )


def _on_globe(points: Floats) -> Floats:
    (radius, east), (height, north) = np.cos(points.T), np.sin(points.T)
    return np.column_stack([radius * east, radius * north, height])


def _by_angles(points: Floats, slopes: Floats) -> Floats:
    (radius, east), (height, north), (x, y, z) = np.cos(points.T), np.sin(points.T), slopes.T
    by_latitude = radius * z - height * (east * x + north * y)
    return np.column_stack([by_latitude, radius * (east * y - north * x)])


DIRECTIONS = SphereMap(None, _require_directions, _directions, _by_lengths)
DEVIATIONS = SphereMap(
    None,
    _require_spread,
    lambda points: _directions(_centred(points / 4)),
    lambda points, slopes: _centred(_by_lengths(_centred(points), slopes)),
)
GLOBE = SphereMap(2, _require_latitudes, _on_globe, _by_angles)
