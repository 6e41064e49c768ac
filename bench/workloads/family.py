"""Barycenters, and Sinkhorn on large images."""

from collections.abc import Callable

import numpy as np

import fastot
from bench import data, measure
from bench.spec import Figure, Peer, Race, Steps, workload


@workload("barycenter", threads=None, tracked=True, digits=True)
def barycenter() -> Steps:
    """The first 100 threes, under squared cost at a `reg` of 2.916 px², not debiased. POT stops at
    its default, sooner than fastot does; the two barycenters must agree to 1e-4 in L1."""
    images, labels = data.digits(1200)
    threes = images[labels == 3][:100]
    shares = threes / threes.sum(axis=(1, 2), keepdims=True)
    grid, reg = fastot.Grid((data.SIDE, data.SIDE), "sqeuclidean"), 2.916
    on_unit_square = reg / (data.SIDE - 1) ** 2
    yield Race(
        lambda: fastot.barycenter(threes, grid, reg, debias=False),
        [
            Peer(
                "POT",
                "ot",
                lambda ot: ot.bregman.convolutional_barycenter2d(shares, on_unit_square),
                10,
            )
        ],
        error=lambda ours, theirs: float(np.abs(ours - theirs).sum()),
        tolerance=1e-4,
    )


def _photographs(side: int) -> list[np.ndarray]:
    """The central squares of scikit-learn's two sample images, in grey."""
    from scipy.ndimage import zoom
    from sklearn.datasets import load_sample_images

    squares = [image.mean(axis=2)[:, 106:533] for image in load_sample_images().images]
    return [zoom(square, side / len(square), order=1) for square in squares]


def _sinkhorn_on_photographs(side: int) -> Callable[[], float]:
    (a, b), grid = _photographs(side), fastot.Grid((side, side), "sqeuclidean")
    fastot.sinkhorn(None, None, grid.replace(shape=(64, 64)), 25.0)
    return lambda: fastot.sinkhorn(a, b, grid, 25.0, tol=1e-3, normalize=True).cost


@workload("photo-sinkhorn", threads=None, sizes=[512], tracked=[128])
def photo_sinkhorn(side: int) -> Steps:
    """Sinkhorn between two photographs of 512×512, under squared cost at a `reg` of 25 px² and a
    `tol` of 1e-3. The cost matrix would take 550 GB."""
    yield Race(_sinkhorn_on_photographs(side), warm_up=_sinkhorn_on_photographs(64), within=10)
    peak = measure.footprint(_sinkhorn_on_photographs, side).peak
    yield Figure("peak memory", peak, "B", at_most=2e9)
