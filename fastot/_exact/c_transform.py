"""The c-transform: each bin's least cost, less a potential, over the bins of the other side."""

import numpy as np

from fastot._kernels.base.types import Floats, Indices
from fastot._kernels.exact.boxes import in_spatial_order, search
from fastot._kernels.exact.line import cheapest_on_line
from fastot._kernels.model.ground import SQEUCLIDEAN, Ground
from fastot._model.geometry import Geometry
from fastot._model.method import is_line, suits_boxes
from fastot._runtime import threads
from fastot._runtime.team import Team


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
