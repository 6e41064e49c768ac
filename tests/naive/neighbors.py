"""Nearest neighbours by sorting all distances."""

import numpy as np


def nearest(distances, k, skip_diagonal=False):
    """(distances, indices) of each row's k least entries; ties go to the lower index."""
    distances = np.array(distances)
    if skip_diagonal:
        np.fill_diagonal(distances, np.inf)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices
