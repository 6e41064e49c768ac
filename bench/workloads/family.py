"""Barycenters, and Sinkhorn on large images."""

import numpy as np

import fastot
from bench import data
from bench.spec import Peer, Race, Steps, workload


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
