"""Gromov-Wasserstein."""

import functools
import itertools
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from scipy.special import xlogy

import fastot
from bench.measure import footprint
from bench.spec import Figure, Peer, Race, Steps, workload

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


def _race_for_values(
    ours: Callable[[], Any], theirs: Callable[[Any], Any], label: str, per: int
) -> Generator[Race | Figure, Any, None]:
    peers = [Peer("POT", "ot", theirs, 6)]
    answers = (yield Race(ours, peers, label, per, _excess, 0.005)).answers
    if "POT" in answers:
        share = np.mean(answers["fastot"]) / np.mean(answers["POT"])
        yield Figure(f"{label}: mean value over POT's", share, at_most=0.97)


@workload("gromov-pairwise", sizes=_DISTANCES, tracked=["path"])
def gromov_pairwise(distance: str) -> Steps:
    """All pairs of 40 made-up branching trees with 50 points, under Euclidean distances or those
    along the branches. POT is told that the costs are symmetric. Figures are for one pair."""
    rng = np.random.default_rng(0)
    trees = [_tree(rng, 50, distance) for _ in range(40)]
    pairs, upper = list(itertools.combinations(trees, 2)), np.triu_indices(len(trees), 1)
    yield from _race_for_values(
        lambda: fastot.pairwise(trees, metric=fastot.Gromov())[upper],
        lambda ot: [_pot(ot, *pair) for pair in pairs],
        distance,
        len(pairs),
    )


@workload("gromov-pair", sizes=_DISTANCES, tracked=["path"])
def gromov_pair(distance: str) -> Steps:
    """Six pairs of such trees with 500 points, one call for each. Figures are for one pair."""
    rng = np.random.default_rng(1)
    pairs = [(_tree(rng, 500, distance), _tree(rng, 500, distance)) for _ in range(6)]
    yield from _race_for_values(
        lambda: [fastot.gromov(None, None, *pair).cost for pair in pairs],
        lambda ot: [_pot(ot, *pair) for pair in pairs],
        distance,
        len(pairs),
    )


@workload("gromov-entropic", sizes=[250, 1000], tracked=[250])
def gromov_entropic(n: int) -> Steps:
    """Two such trees under Euclidean distances that are scaled to at most 1, with `reg` 0.02 and
    0.002. Both libraries run to their default tolerances. The value, with the entropy, may be at
    most 0.001% above POT's."""
    rng = np.random.default_rng(2)
    A, B = (costs / costs.max() for costs in (_tree(rng, n, "Euclidean") for _ in range(2)))

    def objective(plan: np.ndarray, reg: float) -> float:
        p, q = plan.sum(axis=1), plan.sum(axis=0)
        value = p @ A**2 @ p + q @ B**2 @ q - 2 * (A @ plan @ B * plan).sum()
        return value + reg * xlogy(plan, plan * n * n).sum()

    for reg in 0.02, 0.002:
        peer = Peer(
            "POT",
            "ot",
            lambda ot, reg=reg: ot.gromov.entropic_gromov_wasserstein(
                A, B, epsilon=reg, symmetric=True, warmstart=True
            ),
            4,
            functools.partial(objective, reg=reg),
        )
        yield Race(
            lambda reg=reg: fastot.gromov(None, None, A, B, reg=reg).objective,
            [peer],
            f"{n:,} points, `reg` {reg}",
            error=_excess,
            tolerance=1e-5,
        )


def _molecule(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The path lengths in a made-up molecule with two rings, and its one-hot kinds of atom."""
    n = rng.integers(15, 26)
    bonds = np.zeros((n, n))
    bonds[np.arange(1, n), [max(0, k - rng.geometric(0.6)) for k in range(1, n)]] = 1
    bonds[rng.integers(n, size=2), rng.integers(n, size=2)] = 1
    return shortest_path(bonds, directed=False), np.eye(4)[rng.choice(4, n, p=[0.6, 0.2, 0.1, 0.1])]


@workload("gromov-fused", tracked=True)
def gromov_fused() -> Steps:
    """All pairs of 100 made-up molecules with 15 to 25 atoms of four kinds, under path lengths and
    squared distances between one-hot features. Figures are for one pair."""
    rng = np.random.default_rng(3)
    graphs, metric = [_molecule(rng) for _ in range(100)], fastot.Gromov(between="sqeuclidean")
    pairs, upper = list(itertools.combinations(graphs, 2)), np.triu_indices(len(graphs), 1)
    posed = [(A, B, cdist(f, g, "sqeuclidean")) for (A, f), (B, g) in pairs]

    def pot(ot: Any) -> list[float]:
        return [ot.gromov.fused_gromov_wasserstein2(M, A, B, symmetric=True) for A, B, M in posed]

    calls = {
        "one call of the metric": lambda: [metric(*pair) for pair in pairs],
        "one call of `gromov`": lambda: [
            fastot.gromov(None, None, A, B, between=M).cost for A, B, M in posed
        ],
    }
    race = Race(
        lambda: fastot.pairwise(graphs, metric=metric)[upper],
        [Peer("POT", "ot", pot, 10)],
        "`pairwise`",
        len(pairs),
        _excess,
        0.005,
        calls,
    )
    seconds = (yield race).seconds
    for name in calls:
        yield Figure(f"{name}, over `pairwise`", seconds[name] / seconds["fastot"], "×", at_most=2)


def _clouds(n: int) -> tuple[fastot.Points, fastot.Points]:
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=(n, 3)) * [3, 2, 1], rng.exponential(size=(n, 3)) * [2, 2, 1]
    return fastot.Points(x, metric="sqeuclidean"), fastot.Points(y, metric="sqeuclidean")


def _solve(n: int) -> Callable[[], float]:
    fastot.gromov(None, None, *_clouds(2000))
    return lambda: fastot.gromov(None, None, *_clouds(n)).cost


@workload("gromov-clouds", sizes=[4000], tracked=[1000])
def gromov_clouds(n: int) -> Steps:
    """A normal and an exponential cloud of 4,000 points in three dimensions, under squared
    distances. The baseline is one descent from a⊗b on their cost arrays. Then 30,000 points."""
    arrays = Peer(
        "cost arrays",
        "fastot.compat",
        lambda ot: ot.gromov_wasserstein2(*(cloud.matrix() for cloud in _clouds(n))),
        10,
    )
    yield Race(_solve(n), [arrays], f"{n:,} points", error=_excess, warm_up=lambda: None)
    run = footprint(_solve, 30_000)
    yield Figure("30,000 points: time", run.seconds, "s")
    yield Figure("30,000 points: memory added", run.added, "B", at_most=1e9)
