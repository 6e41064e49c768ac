"""Where most of the points lie, and how widely, whatever their outliers."""

from typing import Any

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._model import inputs

Rows = Any  # points, as a dense array or a CSR matrix

_SAMPLE = 255  # rows


def squared_lengths(rows: Rows) -> Floats:
    if inputs.is_sparse(rows):
        return np.asarray(rows.multiply(rows).sum(axis=1)).ravel()
    return np.einsum("id,id->i", rows, rows)


class Bulk:
    """The median of dense or sparse points, and their median distance from it, by a sample."""

    def __init__(self, points: Rows) -> None:
        n, d = points.shape
        sample = points[np.sort(np.random.default_rng(0).choice(n, min(n, _SAMPLE), replace=False))]
        if inputs.is_sparse(points):  # The median is 0 in all but the full columns.
            full = np.flatnonzero(2 * np.bincount(sample.indices, minlength=d) >= sample.shape[0])
            self.centre = np.zeros(d)
            self.centre[full] = _middle(sample[:, full].toarray())
        else:
            self.centre = _middle(sample)
        squared = squared_lengths(self.offsets(sample))
        self.radius = float(_middle(squared[squared > 0])) ** 0.5 if squared.any() else 1.0

    def offsets(self, rows: Rows) -> Rows:
        """The rows less the centre, as dense or as sparse as they were."""
        from scipy.sparse import csr_array

        if inputs.is_sparse(rows):
            return csr_array(rows) - csr_array(self.centre[None])[np.zeros(rows.shape[0], int)]
        return rows - self.centre


def _middle(values: Floats) -> Floats:
    """The lower median along the first axis. A mean of two could lie halfway to an outlier."""
    rank = (len(values) - 1) // 2
    return np.partition(values, rank, axis=0)[rank]
