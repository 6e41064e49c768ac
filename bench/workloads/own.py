"""A distance of one's own, and mass that stays at a price."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from scipy.sparse import coo_array
from scipy.spatial import KDTree

import fastot
from bench.measure import footprint
from bench.peers import ENTROPIC_TOLERANCE
from bench.spec import Figure, Peer, Race, Steps, workload

_REG = 0.1  # about 0.05 of the median distance


@numba.njit
def _hyperbolic(x: np.ndarray, y: np.ndarray) -> float:
    gap = x_norm = y_norm = 0.0
    for k in range(x.size):
        gap, x_norm, y_norm = gap + (x[k] - y[k]) ** 2, x_norm + x[k] ** 2, y_norm + y[k] ** 2
    return math.acosh(1 + 2 * gap / ((1 - x_norm) * (1 - y_norm)))


@numba.njit
def _fill(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> np.ndarray:
    for i in range(len(x)):
        for j in range(len(y)):
            out[i, j] = _hyperbolic(x[i], y[j])
    return out


def _in_ball(n: int, reg: float | None, on_array: bool = False) -> Callable[[], float]:
    def solver(n: int) -> Callable[[], float]:
        points = np.random.default_rng(0).normal(0, 0.5, (2, n, 3))
        x, y = points / np.sqrt(1 + np.square(points).sum(axis=2, keepdims=True))

        def solve() -> float:
            cost = _fill(x, y, np.empty((n, n))) if on_array else fastot.Points(x, y, _hyperbolic)
            return (
                fastot.sinkhorn(None, None, cost, reg) if reg else fastot.emd(None, None, cost)
            ).cost

        return solve

    solver(min(n, 1500))()
    return solver(n)


@workload("own-distance", sizes=[20_000], tracked=[2000])
def own_distance(n: int) -> Steps:
    """The hyperbolic distance as a Numba function, between two samples in the 3-D Poincaré ball.
    The peer fills an array with the same function, and passes that to fastot."""
    for label, reg in ("`emd`", None), ("`sinkhorn`", _REG):
        on_array = _in_ball(n, reg, True)
        peer = Peer("an array", "fastot", lambda _, solve=on_array: solve(), 1)
        tolerance = ENTROPIC_TOLERANCE if reg else 1e-9
        yield Race(_in_ball(n, reg), [peer], label, tolerance=tolerance, warm_up=lambda: None)
    yield Figure("`emd`: memory added", footprint(_in_ball, n, None).added, "B", at_most=5e8)


@workload("tracking", sizes=[100_000], tracked=[10_000])
def tracking(n: int) -> Steps:
    """Particles in the plane at a spacing of 1, which move by 0.3 along each axis. 5% are lost and
    5% are new, each at a price of 1 under squared cost. The peer lists the pairs with a k-d tree,
    and gives every particle a twin."""
    rng = np.random.default_rng(0)
    x = rng.random((n, 2)) * n**0.5
    y = x + rng.normal(0, 0.3, x.shape)
    y[: n // 20] = rng.random((n // 20, 2)) * n**0.5
    y, ones, own = rng.permutation(y), np.ones(n), np.arange(n)

    def lapmod(lap: Any) -> float:
        near = KDTree(x).sparse_distance_matrix(KDTree(y), 2**0.5, output_type="ndarray")
        i, j = near["i"], near["j"]
        ends = np.r_[i, n + j, own, n + own], np.r_[j, n + i, n + own, own]
        costs = np.r_[near["v"] ** 2, 0 * near["v"], ones, ones] + 1  # It drops a cost of 0.
        moves = coo_array((costs, tuple(side.astype(np.int32) for side in ends))).tocsr()
        return lap.lapmod(2 * n, moves.data, moves.indptr, moves.indices)[0] - 2 * n

    yield Race(
        lambda: fastot.emd(ones, ones, fastot.Points(x, y, "sqeuclidean"), unmatched=1).objective,
        [Peer("lapx", "lap", lapmod, 5)],
    )


def _diagrams(n: int, count: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return list(np.stack([rng.random((count, n)), rng.exponential(0.1, (count, n))], 2).cumsum(2))


def _between_diagrams(n: int, count: int, power: int) -> Callable[[], np.ndarray]:
    metric = fastot.EMD(fastot.Distance("chebyshev", power=power), unmatched="own")

    def solve(diagrams: list[np.ndarray]) -> np.ndarray:
        clouds = [(x, np.ones(len(x)), ((x[:, 1] - x[:, 0]) / 2) ** power) for x in diagrams]
        return fastot.paired(clouds[::2], clouds[1::2], metric=metric) ** (1 / power)

    solve(_diagrams(min(n, 2500), 2))
    diagrams = _diagrams(n, 2 * count)
    return lambda: solve(diagrams)


@workload("diagrams", sizes=[70, 10_000], tracked=[70])
def diagrams(n: int) -> Steps:
    """Persistence diagrams with uniform births and exponential lifetimes, under W1 and W2. GUDHI's
    Hera is allowed an error of 1%, and fastot is exact. Figures are for one pair."""
    count = 1 + 7000 // n
    each = _diagrams(n, 2 * count)
    for power in 1, 2:

        def hera(module: Any, power: int = power) -> list[float]:
            pairs = zip(each[::2], each[1::2], strict=True)
            return [module.wasserstein_distance(*pair, power, delta=0.01) for pair in pairs]

        peer = Peer("Hera", "gudhi.hera", hera, 15 if n < 1000 else 4)
        ours = _between_diagrams(n, count, power)
        yield Race(ours, [peer], f"W{power}, {n:,} points", count, tolerance=0.01)
    if n > 1000:
        yield Figure("memory added", footprint(_between_diagrams, n, 1, 1).added, "B", at_most=3e8)
