"""Where most of the points lie, and how widely, whatever their outliers."""

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._tsne.matrices import Matrix

_SAMPLE = 255  # rows


def squared_lengths(rows: Matrix) -> Floats:
    if isinstance(rows, np.ndarray):
        return np.einsum("id,id->i", rows, rows)
    return np.asarray(rows.multiply(rows).sum(axis=1)).ravel()


class Bulk:
    """The median of dense or sparse points, and their median distance from it, by a sample."""

    def __init__(self, points: Matrix) -> None:
        n, d = points.shape
        sample = points[np.sort(np.random.default_rng(0).choice(n, min(n, _SAMPLE), replace=False))]
        if isinstance(sample, np.ndarray):
            self.centre = _middle(sample)
        else:  # The median is 0 in all but the full columns.
            full = np.flatnonzero(2 * np.bincount(sample.indices, minlength=d) >= sample.shape[0])
            self.centre = np.zeros(d)
            self.centre[full] = _middle(sample[:, full].toarray())
        squared = squared_lengths(self.offsets(sample))
        self.radius = float(_middle(squared[squared > 0])) ** 0.5 if squared.any() else 1.0

    def offsets(self, rows: Matrix) -> Matrix:
        """The rows less the centre, as dense or as sparse as they were."""
        from scipy.sparse import csr_array

        if isinstance(rows, np.ndarray):
            return rows - self.centre
        return csr_array(rows) - csr_array(self.centre[None])[np.zeros(rows.shape[0], int)]


def _middle(values: Floats) -> Floats:
    """The lower median along the first axis. A mean of two could lie halfway to an outlier."""
    rank = (len(values) - 1) // 2
    return np.partition(values, rank, axis=0)[rank]
