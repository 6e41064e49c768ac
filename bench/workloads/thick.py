"""Sinkhorn between images that fill much of their pixels."""

import numpy as np
from scipy.ndimage import gaussian_filter

import fastot
from bench import data
from bench.spec import Race, Steps, workload


def thick_digits(count: int) -> np.ndarray:
    """Blurred digits, cut to their darkest 40% to 80% of the pixels."""
    blurred = gaussian_filter(
        data.digits(count)[0].reshape(count, 28, 28).astype(float), (0, 2.5, 2.5)
    )
    rows = blurred.reshape(count, -1)
    levels = np.sort(rows)[np.arange(count), np.linspace(0.6 * 784, 0.2 * 784, count).astype(int)]
    return np.where(rows > levels[:, None], rows, 0.0)


@workload("sinkhorn-thick", sizes=[0.3, 0.1], tracked=[0.3], digits=True)
def sinkhorn_thick(reg: float) -> Steps:
    """All pairs of 16 digits that are widened to fill 40% to 80% of their pixels, under Euclidean
    distance. Figures are for one pair."""
    images, metric = thick_digits(16), fastot.Sinkhorn(fastot.Grid((28, 28)), reg)
    yield Race(lambda: fastot.pairwise(images, metric=metric), label=f"`reg` {reg}", per=136)
