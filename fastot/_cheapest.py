"""The c-transform: each bin's least cost, less a potential, over the bins of the other side."""

from typing import Any

import numpy as np

from fastot._geometry import Geometry
from fastot._inputs import frozen
from fastot._kernels.boxes import search_boxes, spatial_order
from fastot._kernels.ground import MATRIX, SQEUCLIDEAN, Ground
from fastot._kernels.line import cheapest_on_line
from fastot._kernels.types import Floats, Indices
from fastot._runtime import threads
from fastot._runtime.lanes import Team

_MOST_AXES = 6  # With more, boxes overlap too much to rule each other out.
_FEWEST_ARCS = 1 << 22  # With fewer, the gain would seldom repay compiling the kernels for boxes.
_FEWEST_BINS = 256


class Stopped(Exception):
    """Ctrl-C ended a kernel early. Nobody waits for the result."""


def is_line(ground: Ground) -> bool:
    return ground.kind != MATRIX and ground.x.shape[1] == 1


def suits_boxes(ground: Ground, n: Any, m: Any) -> Any:
    """Whether n by m arcs are better searched by boxes than measured one by one, elementwise."""
    few_axes = ground.kind != MATRIX and ground.x.shape[1] <= _MOST_AXES
    return few_axes and (n * m > _FEWEST_ARCS) & (n >= _FEWEST_BINS) & (m >= _FEWEST_BINS)


def in_spatial_order(team: Team, points: Floats, bins: np.ndarray) -> tuple[Indices, Floats]:
    """The order that boxes need the `bins` in, and their points in that order."""
    points, order = frozen(points[bins]), np.empty(bins.size, np.uint32)
    spatial_order(team, points, order)
    return order, frozen(points[order])


def search(
    team: Team, ground: Ground, g: Floats, count: int = 1, limit: Floats | None = None
) -> tuple[Floats, Indices]:
    """For each x, the `count` lowest c - g and their places in y. See `search_boxes`."""
    shape = len(ground.x), min(count, g.size)
    least, where = np.empty(shape), np.empty(shape, np.uint32)
    limit = np.full(shape[0], np.inf) if limit is None else limit
    if not search_boxes(team, ground, g, limit, least, where):
        raise Stopped
    return least, where


def cheapest(
    geometry: Geometry, bins: np.ndarray, others: np.ndarray, g: Floats, *, backwards: bool = False
) -> tuple[Floats, Indices]:
    """For each of `bins`, the least C/unit - g over `others`, and the one that has it.

    `bins` are sources and `others` targets, or the reverse if `backwards`.
    """
    ground = geometry.ground
    least, where = np.full(bins.size, np.inf), np.zeros(bins.size, np.uint32)
    if not bins.size or not others.size:
        return np.zeros(bins.size), where
    if is_line(ground) or suits_boxes(ground, bins.size, others.size):
        ground = ground._replace(x=ground.y, y=ground.x) if backwards else ground
        method = _on_line if is_line(ground) else _by_boxes
        order, values, places = threads.run(lambda team: method(team, ground, bins, others, g), 1)
        least[order], where[order] = values, others[places]
    elif backwards:
        for part, costs in geometry.chunks(others, bins):
            costs -= g[part, None]
            values = costs.min(axis=0)
            where = np.where(values < least, others[part][costs.argmin(axis=0)], where)
            np.minimum(least, values, out=least)
    else:
        for part, costs in geometry.chunks(bins, others):
            costs -= g
            least[part], where[part] = costs.min(axis=1), others[costs.argmin(axis=1)]
    return least, where


def _on_line(
    team: Team, ground: Ground, bins: np.ndarray, others: np.ndarray, g: Floats
) -> tuple[np.ndarray, Floats, np.ndarray]:
    x, y = ground.x[bins, 0], ground.y[others, 0]
    i, j = x.argsort(), y.argsort()
    least, where = np.empty(x.size), np.zeros(x.size, np.uint32)
    squared = ground.kind == SQEUCLIDEAN
    cheapest_on_line(team, squared, x[i], y[j], g[j] / ground.scale, least, where)
    return i, least * ground.scale, j[where]


def _by_boxes(
    team: Team, ground: Ground, bins: np.ndarray, others: np.ndarray, g: Floats
) -> tuple[np.ndarray, Floats, np.ndarray]:
    (i, x), (j, y) = (
        in_spatial_order(team, ground.x, bins),
        in_spatial_order(team, ground.y, others),
    )
    least, where = search(team, ground._replace(x=x, y=y), g[j])
    return i, least[:, 0], j[where[:, 0]]
