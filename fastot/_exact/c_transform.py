"""The c-transform: each bin's least cost, less a potential, over the bins of the other side."""

import functools

import numpy as np

from fastot._exact.boxes import in_spatial_order, search
from fastot._kernels.base.types import Bools, Floats, Indices, Ints
from fastot._kernels.exact.lines.line import GapCost, cheapest_on_line
from fastot._kernels.model.ground import Ground
from fastot._model.geometry import Geometry
from fastot._model.networks import SparseGeometry
from fastot._runtime import threads
from fastot._runtime.team import Team

BOX_AXES = 6  # With more, boxes overlap too much to rule each other out.
_BOX_ARCS = 1 << 22  # With fewer, the gain would seldom repay compiling the kernels for boxes.
_BOX_BINS = 256


def boxes_pay(n: int | Ints, m: int | Ints) -> bool | Bools:
    """Whether n by m arcs are better searched by boxes than measured one by one, elementwise."""
    return (n * m > _BOX_ARCS) & (n >= _BOX_BINS) & (m >= _BOX_BINS)


def cheapest(
    geometry: Geometry, bins: np.ndarray, others: np.ndarray, g: Floats, *, backwards: bool = False
) -> tuple[Floats, Indices]:
    """For each of `bins`, the least C/unit - g over `others`, and the one that has it.

    `bins` are sources and `others` targets, or the reverse if `backwards`.
    """
    least, where = np.full(bins.size, np.inf), np.zeros(bins.size, np.uint32)
    if not bins.size or not others.size:
        return np.zeros(bins.size), where
    if isinstance(geometry, SparseGeometry):
        least, where = geometry.cheapest(others, g, backwards)
        return least[bins], where[bins]
    ground, gap_cost = geometry.ground, geometry.gap_cost
    has_boxes = geometry.has_boxes and geometry.axes <= BOX_AXES
    if gap_cost or (has_boxes and boxes_pay(bins.size, others.size)):
        ground = ground._replace(x=ground.y, y=ground.x) if backwards else ground
        find = functools.partial(_on_line, gap_cost) if gap_cost else _by_boxes
        order, values, places = threads.run(lambda team: find(team, ground, bins, others, g), 1)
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
    gap_cost: GapCost, team: Team, ground: Ground, bins: np.ndarray, others: np.ndarray, g: Floats
) -> tuple[np.ndarray, Floats, np.ndarray]:
    x, y = ground.x[bins, 0], ground.y[others, 0]
    i, j = x.argsort(), y.argsort()
    x, y, period = x[i], y[j], gap_cost.period
    if max(x[-1], y[-1]) - min(x[0], y[0]) > period / 2:  # A circle is unrolled over three turns.
        y, j = np.concatenate([y - period, y, y + period]), np.tile(j, 3)
    least, where = np.empty(x.size), np.zeros(x.size, np.uint32)
    cheapest_on_line(team, gap_cost, x, y, g[j] / ground.scale, least, where)
    return i, least * ground.scale, j[where]


def _by_boxes(
    team: Team, ground: Ground, bins: np.ndarray, others: np.ndarray, g: Floats
) -> tuple[np.ndarray, Floats, np.ndarray]:
    i, x = in_spatial_order(team, ground.x, bins)
    j, y = in_spatial_order(team, ground.y, others)
    least, where = search(team, ground._replace(x=x, y=y), g[j])
    return i, least[:, 0], j[where[:, 0]]
