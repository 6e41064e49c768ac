"""Points in spatial order, and searches of the boxes around them."""

import numpy as np

from fastot._kernels.base.types import Floats, Indices, frozen
from fastot._kernels.exact.large.boxes import search_boxes, spatial_order
from fastot._kernels.model.ground import Ground
from fastot._runtime.team import Stopped, Team


def in_spatial_order(team: Team, points: Floats, bins: np.ndarray) -> tuple[Indices, Floats]:
    """The order that boxes need the `bins` in, and their points in that order."""
    points, order = frozen(points[bins]), np.empty(bins.size, np.uint32)
    spatial_order(team, points, order)
    return order, frozen(points[order])


def search(
    team: Team,
    ground: Ground,
    g: Floats,
    count: int = 1,
    limit: Floats | None = None,
    is_whole: bool = False,
) -> tuple[Floats, Indices]:
    """For each x, the `count` lowest c - g and their places in y. See `search_boxes`."""
    shape = len(ground.x), min(count, g.size)
    least, where = np.empty(shape), np.empty(shape, np.uint32)
    limit = np.full(shape[0], np.inf) if limit is None else limit
    usual = float(np.median(np.abs(g[:: 1 + g.size // 256])))
    if not search_boxes(team, ground, g, usual, is_whole, limit, least, where):
        raise Stopped
    return least, where
