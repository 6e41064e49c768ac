"""Nearest neighbours by sorting all distances."""

import numpy as np
from numpy.testing import assert_array_equal

from fastot import NeighborIndex, pairwise


def nearest(distances, k, skip_diagonal=False):
    """(distances, indices) of each row's k least entries; ties go to the lower index."""
    distances = np.array(distances)
    if skip_diagonal:
        np.fill_diagonal(distances, np.inf)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices


def check(items, queries, metric, k):
    """Query, and compare with the sorted matrix of all distances."""
    near = NeighborIndex(items, metric=metric).query(queries, k)
    full = pairwise(items if queries is None else queries, items, metric=metric)
    distances, indices = nearest(full, k, queries is None)
    assert_array_equal(near.indices, indices)
    assert_array_equal(near.distances, distances)
    return near
