"""Gromov-Wasserstein."""

import itertools
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

import fastot
from bench.spec import Peer, Race, Steps, workload

_DISTANCES = "Euclidean", "path"


def _tree(rng: np.random.Generator, n: int, distance: str) -> np.ndarray:
    """The distances in a made-up neuron, whose branches wander in space and now and then fork."""
    points, headings, paths = np.zeros((n, 3)), rng.normal(size=(n, 3)), np.zeros((n, n))
    for k in range(1, n):
        forks = rng.random() < 0.1
        parent = rng.integers(k) if forks else k - 1
        heading = headings[parent] + headings[k] * (1.5 if forks else 0.3)
        headings[k], length = heading / np.linalg.norm(heading), rng.uniform(0.5, 1.5)
        points[k] = points[parent] + length * headings[k]
        paths[k, :k] = paths[:k, k] = paths[parent, :k] + length
    return paths if distance == "path" else cdist(points, points)


def _excess(ours: Any, theirs: Any) -> float:
    """The share by which our mean value is above theirs. Local optima differ where plans tie."""
    return max(0.0, np.mean(ours) / np.mean(theirs) - 1)


def _pot(ot: Any, A: np.ndarray, B: np.ndarray) -> float:
    return ot.gromov.gromov_wasserstein2(A, B, symmetric=True, numItermaxEmd=10**9)


@workload("gromov-pairwise", sizes=_DISTANCES, tracked=["path"])
def gromov_pairwise(distance: str) -> Steps:
    """All pairs of 40 made-up branching trees with 50 points, under Euclidean distances or those
    along the branches. POT is told that the costs are symmetric. The mean value may be at most 0.5%
    above POT's. Figures are for one pair."""
    rng = np.random.default_rng(0)
    trees = [_tree(rng, 50, distance) for _ in range(40)]
    pairs, upper = list(itertools.combinations(trees, 2)), np.triu_indices(len(trees), 1)
    yield Race(
        lambda: fastot.pairwise(trees, metric=fastot.Gromov())[upper],
        [Peer("POT", "ot", lambda ot: [_pot(ot, *pair) for pair in pairs], 8)],
        distance,
        per=len(pairs),
        error=_excess,
        tolerance=0.005,
    )


@workload("gromov-pair", sizes=_DISTANCES, tracked=["path"])
def gromov_pair(distance: str) -> Steps:
    """Six pairs of such trees with 500 points, one call for each. Figures are for one pair."""
    rng = np.random.default_rng(1)
    pairs = [(_tree(rng, 500, distance), _tree(rng, 500, distance)) for _ in range(6)]
    yield Race(
        lambda: [fastot.gromov(None, None, *pair).cost for pair in pairs],
        [Peer("POT", "ot", lambda ot: [_pot(ot, *pair) for pair in pairs], 10)],
        distance,
        per=len(pairs),
        error=_excess,
        tolerance=0.005,
    )
