"""Exact distances between other small items than digits."""

import itertools
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

import fastot
from bench import data
from bench.peers import pot_exact
from bench.spec import Peer, Race, Steps, workload


@workload("jets", sizes=[(3, 9, 300), (20, 80, 300)], tracked=[(3, 9, 300), (20, 80, 30)])
def jets(case: tuple[int, int, int]) -> Steps:
    """All pairs of 300 made-up particle jets: normal points in the plane, with exponential weights
    that are scaled to a mass of 1, under Euclidean distance. The peer is the C++ library
    `wasserstein`, which needs NumPy 1. Figures are for one pair."""
    yield _jets(case, None, 1.5 if case[1] < 10 else 8)


@workload("jets-unequal", sizes=[(3, 9, 300), (20, 80, 300)], tracked=[(3, 9, 300)])
def jets_unequal(case: tuple[int, int, int]) -> Steps:
    """The same jets with their own masses. As much as can move does, and the rest of the heavier
    jet costs 1 a unit."""
    yield _jets(case, "max", 1.5)


def _jets(case: tuple[int, int, int], mass: str | None, target: float) -> Race:
    (fewest, most, count), rng = case, np.random.default_rng(0)
    sizes = rng.integers(fewest, most + 1, count)
    clouds = [(rng.normal(size=(n, 2)), rng.exponential(size=n)) for n in sizes]
    events, metric = [np.c_[w, x] for x, w in clouds], fastot.EMD("euclidean", mass=mass)

    def ours() -> np.ndarray:
        moving = fastot.pairwise(clouds, metric=metric, n_jobs=1)
        masses = np.array([w.sum() for _, w in clouds] if mass else [0])
        return moving + np.abs(masses[:, None] - masses) if mass else moving

    def peer(wasserstein: Any) -> np.ndarray:
        solver = wasserstein.PairwiseEMD(norm=not mass, num_threads=1, verbose=0)
        solver(events)
        return solver.emds()

    return Race(
        ours,
        [Peer("wasserstein", "wasserstein", peer, target)],
        f"{fewest} to {most} particles",
        per=count * (count - 1) // 2,
    )


@workload("exact-patches", sizes=[8, 16], tracked=[8])
def exact_patches(side: int) -> Steps:
    """20 against 20 grey patches of a photograph, in which every pixel has mass, under Euclidean
    and squared distance between pixels. Figures are for one pair."""
    from sklearn.datasets import load_sample_image

    grey, rng = load_sample_image("china.jpg").mean(axis=2) + 1, np.random.default_rng(0)
    corners = rng.integers(0, np.subtract(grey.shape, side), (40, 2))
    X, Y = np.split(
        data.shares(np.array([grey[i : i + side, j : j + side] for i, j in corners])), 2
    )
    pixels = np.indices((side, side)).reshape(2, -1).T

    def race(distance: str) -> Race:
        metric, costs = (
            fastot.EMD(fastot.Grid((side, side), distance)),
            cdist(pixels, pixels, distance),
        )
        pairs = list(itertools.product(X, Y))
        return Race(
            lambda: fastot.pairwise(X, Y, metric=metric, n_jobs=1).ravel(),
            [Peer("POT", "ot", lambda ot: [pot_exact(ot, *pair, costs) for pair in pairs], 10)],
            f"{side}×{side}, {distance}",
            per=len(pairs),
        )

    yield race("euclidean")
    yield race("sqeuclidean")
