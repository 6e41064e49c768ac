"""From gradients with respect to costs to those with respect to the points behind them.

All but `as_given` work on a ground's own points, before its scale.
"""

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._model.distances import Named, distance_of
from fastot._model.geometry import Geometry
from fastot._model.point_sets import slope_unit, wrapped
from fastot._runtime import memory

_FAR = 1e4  # times the distance from the centre within which a quarter of the points lie

Weighted = tuple[Floats, Floats]  # gradients, as a factor for each and a direction on the last axis


def _slopes(geometry: Geometry, x: Floats, y: Floats, weights: Floats) -> tuple[Weighted, Weighted]:
    """Of the weights times the costs between points that broadcast: by x, and by y."""
    record, power = geometry.record, geometry.ground.power
    gaps = wrapped(x - y, geometry.ground.periods)
    distances, steepness, direction = record.slope(x, y, gaps)
    if power != 1:
        weights = weights * power * _powers(distances, power - 1)
    if record.degree:
        return (weights := weights * steepness, direction), (-weights, direction)
    back = record.slope(y, x, -gaps)
    return (weights * steepness, direction), (weights * back.steepness, back.direction)


def _powers(values: Floats, exponent: float) -> Floats:
    """With 0 for 0, since two points that coincide do not pull at each other."""
    if exponent == -1:
        return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)
    return np.power(values, exponent, out=np.zeros(values.shape), where=values > 0)


def of_arcs(geometry: Geometry, tails: np.ndarray, heads: np.ndarray, weights: Floats) -> Floats:
    """Of Σ weights[k]·C[tails[k], heads[k]], where both ends are source points."""
    from scipy.sparse import csc_array

    def summed(ends: list[np.ndarray], factors: list[Floats], directions: Floats) -> Floats:
        starts = len(ends) * np.arange(weights.size + 1)
        entries = np.column_stack(factors).ravel(), np.column_stack(ends).ravel(), starts
        return csc_array(entries, (len(points), weights.size)) @ directions

    points = geometry.ground.x
    (of_x, forth), (of_y, back) = _slopes(geometry, points[tails], points[heads], weights)
    if forth is back:
        return summed([tails, heads], [of_x, of_y], forth)
    return summed([tails], [of_x], forth) + summed([heads], [of_y], back)


def of_block(
    geometry: Geometry, rows: np.ndarray, columns: np.ndarray, weights: Floats
) -> tuple[Floats, Floats]:
    """Of Σ weights[i, j]·C[rows[i], columns[j]], for those rows and for those columns."""
    if geometry.record.norm != 2 or geometry.ground.periods.size:
        return _by_differences(geometry, rows, columns, weights)
    x, y = geometry.ground.x[rows], geometry.ground.y[columns]
    centre = np.partition(y, len(y) // 2, axis=0)[len(y) // 2]
    x, y = x - centre, y - centre  # Far from 0, the products would cancel.
    of_x, of_y = _by_products(geometry, rows, columns, weights, x, y)
    # They still do between two points that are both far from the centre.
    x_sizes, y_sizes = np.abs(x).max(axis=1), np.abs(y).max(axis=1)
    limit = _FAR * np.partition(y_sizes, len(y) // 4)[len(y) // 4]
    if (far_x := x_sizes > limit).any() and (far_y := y_sizes > limit).any():
        of_x[far_x] = _by_differences(geometry, rows[far_x], columns, weights[far_x])[0]
        of_y[far_y] = _by_differences(geometry, rows, columns[far_y], weights[:, far_y])[1]
    return of_x, of_y


def _by_differences(
    geometry: Geometry, rows: np.ndarray, columns: np.ndarray, weights: Floats
) -> tuple[Floats, Floats]:
    x, y = geometry.ground.x[rows], geometry.ground.y[columns]
    of_x, of_y = np.empty(x.shape), np.zeros(y.shape)
    for part in memory.row_blocks(len(x), 16 * y.size):
        by_x, by_y = _slopes(geometry, x[part, None], y, weights[part])
        of_x[part] = np.einsum("ij,ijd->id", *by_x)
        of_y += np.einsum("ij,ijd->jd", *by_y)
    return of_x, of_y


def _by_products(
    geometry: Geometry, rows: np.ndarray, columns: np.ndarray, weights: Floats, x: Floats, y: Floats
) -> tuple[Floats, Floats]:
    """The gradient of |x - y|**p is a multiple of x - y, so matrix products sum it."""
    ground, exponent = geometry.ground, geometry.projected_law[0]
    factor = exponent
    if exponent != 2:
        costs = np.concatenate([costs for _, costs in geometry.chunks(rows, columns)])
        weights, factor = (
            weights * _powers(costs, 1 - 2 / exponent),
            factor * ground.scale ** (2 / exponent - 1),
        )
    x, y = factor * x, factor * y
    return (
        x * weights.sum(axis=1)[:, None] - weights @ y,
        y * weights.sum(axis=0)[:, None] - weights.T @ x,
    )


def as_given(slopes: Floats, geometry: Geometry, points: Floats, metric: Named) -> Floats:
    """From a ground's points back to the caller's `points`, which it may have rescaled."""
    slopes, embedding = (
        slopes * (geometry.ground.scale * slope_unit(geometry)),
        distance_of(metric)._record.embedding,
    )
    return slopes if embedding is None else embedding.pull_back(points, slopes)
