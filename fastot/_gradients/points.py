"""From gradients with respect to costs to those with respect to the points behind them.

All but `as_given` work on a ground's own points, before its scale.
"""

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._model.distances import Named, distance_of
from fastot._model.geometry import Geometry
from fastot._model.point_sets import slope_unit, wrapped
from fastot._runtime import memory

_CANCELS = 1e-4  # A sum that is a smaller share of its terms has lost too many digits.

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
    if geometry.record.norm == 2 and not geometry.ground.periods.size:
        return _by_products(geometry, rows, columns, weights)
    x, y = geometry.ground.x[rows], geometry.ground.y[columns]
    of_x, of_y = np.empty(x.shape), np.zeros(y.shape)
    for part in memory.row_blocks(len(x), 16 * y.size):
        by_x, by_y = _slopes(geometry, x[part, None], y, weights[part])
        of_x[part] = np.einsum("ij,ijd->id", *by_x)
        of_y += np.einsum("ij,ijd->jd", *by_y)
    return of_x, of_y


def _by_products(
    geometry: Geometry, rows: np.ndarray, columns: np.ndarray, weights: Floats
) -> tuple[Floats, Floats]:
    """The gradient of |x - y|**p is a multiple of x - y, so matrix products sum it."""
    ground, exponent = geometry.ground, geometry.projected_cost.power
    x, y, factor = ground.x[rows], ground.y[columns], exponent
    if exponent != 2:
        costs = np.concatenate([costs for _, costs in geometry.chunks(rows, columns)])
        weights = weights * _powers(costs, 1 - 2 / exponent)
        factor *= ground.scale ** (2 / exponent - 1)
    centre = np.partition(x, len(x) // 2, axis=0)[len(x) // 2]
    return factor * _pulls(x, y, weights, centre), factor * _pulls(y, x, weights.T, centre)


def _pulls(x: Floats, y: Floats, weights: Floats, centre: Floats) -> Floats:
    """Σ weights[i, j]·(x[i] - y[j]) for each i.

    The product cancels where a point's partners are far nearer to it than the `centre` is. Most
    such points have one partner that matters, so the heaviest is first taken by itself.
    """

    def summed(
        sources: Floats, factors: Floats, exact: Floats | float
    ) -> tuple[Floats, np.ndarray]:
        own = sources * factors.sum(axis=1)[:, None]
        sums = own - factors @ targets + exact
        kept, whole = (np.einsum("id,id->i", rows, rows) for rows in (sums, own))
        return sums, kept < _CANCELS**2 * whole

    sources, targets = x - centre, y - centre
    found, is_lost = summed(sources, weights, 0.0)
    if (lost := is_lost.nonzero()[0]).size:
        others = weights[lost]
        heaviest = np.arange(lost.size), np.abs(others).argmax(axis=1)
        exact, others[heaviest] = others[heaviest][:, None] * (x[lost] - y[heaviest[1]]), 0.0
        found[lost], is_lost = summed(sources[lost], others, exact)
        for i in lost[is_lost]:
            found[i] = weights[i] @ (x[i] - y)
    return found


def as_given(slopes: Floats, geometry: Geometry, points: Floats, metric: Named) -> Floats:
    """From a ground's points back to the caller's `points`, which it may have rescaled."""
    slopes = slopes * (geometry.ground.scale * slope_unit(geometry))
    embedding = distance_of(metric)._record.embedding
    return slopes if embedding is None else embedding.pull_back(points, slopes)
