"""From gradients with respect to costs to those with respect to the points behind them.

All but `as_given` work on a ground's own points, before its scale. Where two points coincide, their
distance has no gradient, and 0 stands in: it is the least of its subgradients.
"""

import math

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._kernels.model.ground import CITYBLOCK, EUCLIDEAN, SQEUCLIDEAN, Ground
from fastot._model.geometry import Geometry


def of_arcs(ground: Ground, tails: np.ndarray, heads: np.ndarray, weights: Floats) -> Floats:
    """Of Σ weights[k]·C[tails[k], heads[k]], where both ends are points of ``ground.x``."""
    from scipy.sparse import csc_array

    slopes = ground.x[tails] - ground.x[heads]
    if ground.kind == EUCLIDEAN:
        lengths = np.sqrt(np.einsum("kd,kd->k", slopes, slopes))
        weights = np.divide(weights, lengths, out=np.zeros(weights.size), where=lengths > 0)
    elif ground.kind == CITYBLOCK:
        slopes = np.sign(slopes)
    else:
        weights = 2 * weights
    ends, signed = np.column_stack([tails, heads]), np.column_stack([weights, -weights])
    entries = signed.ravel(), ends.ravel(), np.arange(0, ends.size + 1, 2)
    return csc_array(entries, (len(ground.x), weights.size)) @ slopes


def of_block(
    geometry: Geometry, rows: np.ndarray, columns: np.ndarray, weights: Floats
) -> tuple[Floats, Floats]:
    """Of Σ weights[i, j]·C[rows[i], columns[j]], for those rows and for those columns."""
    kind, x, y = geometry.ground.kind, geometry.ground.x[rows], geometry.ground.y[columns]
    if kind == CITYBLOCK:
        of_x, of_y = np.empty(x.shape), np.empty(y.shape)
        for axis in range(x.shape[1]):
            slopes = weights * np.sign(x[:, axis, None] - y[:, axis])
            of_x[:, axis], of_y[:, axis] = slopes.sum(axis=1), -slopes.sum(axis=0)
        return of_x, of_y
    if kind == EUCLIDEAN:
        lengths = np.concatenate([costs for _, costs in geometry.chunks(rows, columns)])
        weights = np.divide(weights, lengths, out=lengths, where=lengths > 0)
    centre, factor = np.median(x, axis=0), 2.0 if kind == SQEUCLIDEAN else 1.0
    x, y = factor * (x - centre), factor * (y - centre)  # Far from 0, the products would cancel.
    return (
        x * weights.sum(axis=1)[:, None] - weights @ y,
        y * weights.sum(axis=0)[:, None] - weights.T @ x,
    )


def as_given(slopes: Floats, geometry: Geometry, points: Floats, metric: str) -> Floats:
    """From a ground's points back to the caller's `points`, which it may have rescaled."""
    ground = geometry.ground
    slopes = slopes * (ground.scale * math.sqrt(geometry.unit) ** (ground.kind == SQEUCLIDEAN))
    if metric != "cosine":
        return slopes
    largest = np.abs(points).max(axis=1, keepdims=True)
    lengths = largest * np.linalg.norm(points / largest, axis=1, keepdims=True)
    along = points / lengths
    return (slopes - along * (slopes * along).sum(axis=1, keepdims=True)) / lengths
