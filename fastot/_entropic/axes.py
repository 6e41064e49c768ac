"""Costs in the tiles that the log-domain product takes."""

import math

import numpy as np

from fastot._kernels.base.types import Floats, Indices
from fastot._kernels.entropic.gibbs.product import (
    AXIS,
    EDGE,
    LINES,
    LONG_AXIS,
    VOID,
    Axes,
    multiply_once,
)
from fastot._model.geometry import Geometry
from fastot._runtime import memory, threads

PARALLEL_BINS = 1 << 13  # in all items together


def _assemble(layout: list[tuple[int, ...]], tiles: Floats) -> Axes:
    np.minimum(tiles, -VOID, out=tiles)
    low, high, costs = tiles.min(axis=(1, 2)), tiles.max(axis=(1, 2)), tiles.reshape(-1)
    return Axes(np.array(layout, AXIS), costs, low, high, np.empty_like(costs))


def _is_convex(profile: Floats) -> bool:
    if not np.abs(profile).max() < -0.25 * VOID:
        return False
    return bool((np.diff(np.r_[profile[1], profile], 2) >= -1e-15 * np.abs(profile[1:])).all())


def of_profiles(costs: list[Floats]) -> Axes:
    """Each axis needs only one tile for each diagonal."""
    layout, tiles = [], []
    step, count = math.prod(map(len, costs)), 0
    for profile in costs:
        step, reach = step // profile.size, (profile.size - 1) // EDGE
        is_convex = profile.size >= LONG_AXIS and _is_convex(profile)
        layout.append((profile.size, step, count + reach, 1, -1, int(is_convex)))
        diagonals, within = EDGE * np.arange(-reach, reach + 1), np.arange(EDGE)
        gaps = np.abs(diagonals[:, None, None] + within[:, None] - within)
        tiles.append(profile.take(gaps, mode="clip"))
        count += diagonals.size
    return _assemble(list(layout), np.concatenate(tiles))


def of_matrix(geometry: Geometry, order: Indices) -> tuple[Axes, Axes]:
    """A square cost and its transpose, with the bins in this `order`."""
    n, is_symmetric = order.size, geometry.is_symmetric
    count = -(-n // EDGE)
    memory.require(
        (16 if is_symmetric else 32) * (EDGE * count) ** 2,
        f"the kernel between {n:,} bins",
        'use fewer bins, or a Grid with "sqeuclidean" or "cityblock", which needs none',
    )
    tiles = np.empty((count, count, EDGE, EDGE))
    bins = order[np.minimum(np.arange(EDGE * count), n - 1)]  # The last bin pads the tiles.
    for part, rows in geometry.chunks(bins, bins):
        i = np.arange(EDGE * count)[part]
        tiles[i // EDGE, :, i % EDGE] = rows.reshape(-1, count, EDGE)
    forward = _assemble([(n, 1, 0, count, 1, 0)], tiles.reshape(-1, EDGE, EDGE))
    if is_symmetric:
        return forward, forward
    turned = tiles.transpose(1, 0, 3, 2).copy().reshape(-1, EDGE, EDGE)
    return forward, _assemble([(n, 1, 0, count, 1, 0)], turned)


def padded(items: Floats) -> Floats:
    """(k, bins) logarithms, with rows of whole vectors, and VOID for -inf."""
    rows = np.full((len(items), -(-items.shape[1] // LINES) * LINES), VOID)
    np.maximum(items, VOID, out=rows[:, : items.shape[1]])
    return rows


def product(axes: Axes, reg: float, items: Floats, n_jobs: int | None = None) -> Floats:
    """reg·log Σ exp((items[k, j] - C[i, j]) / reg) as (k, bins). An empty sum is about VOID."""
    source = padded(items)
    target = np.empty_like(source)
    threads.run(
        lambda team: multiply_once(team, axes, reg, source.reshape(-1), target.reshape(-1)),
        n_jobs if items.size >= PARALLEL_BINS else 1,
    )
    return target[:, : items.shape[1]]


def sweep_time(grid: list[int]) -> float:
    """The time of a product on a grid, in that of one entry of a stored kernel."""
    bins = math.prod(grid)  # Each bin takes an exp and a log on each axis, and a row of its tiles.
    return bins * sum(128 + size * max(1, LINES * size / bins) for size in grid)
