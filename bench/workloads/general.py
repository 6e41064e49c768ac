"""Other kinds of problem.

Inputs that the solvers were not tuned on, where fastot must never be slower than POT.
"""

import numpy as np
from scipy.spatial.distance import cdist

import fastot
from bench import data
from bench.peers import ENTROPIC_TOLERANCE, pot_exact, pot_sinkhorn
from bench.spec import Peer, Race, Steps, workload

_SIZES = (5, 50, 500, 4000)


def _weights(rng: np.random.Generator, *sizes: int) -> list[np.ndarray]:
    return [rng.dirichlet(np.ones(size)) for size in sizes]


def _both_solvers(a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> Steps:
    shape, reg = f"{len(a):,}×{len(b):,}", 0.05 * float(np.median(cost))
    yield Race(
        lambda: fastot.emd(a, b, cost).cost,
        [Peer("POT", "ot", lambda ot: pot_exact(ot, a, b, cost), 1)],
        f"exact, {shape}",
    )
    if cost.size <= _SIZES[0] ** 2:
        return  # The ratio would only show how many thousands of sweeps POT needs on that draw.
    yield Race(
        lambda: fastot.sinkhorn(a, b, cost, reg, n_jobs=1).cost,
        [Peer("POT", "ot", lambda ot: pot_sinkhorn(ot, a, b, cost, reg), 1)],
        f"Sinkhorn, {shape}",
        tolerance=ENTROPIC_TOLERANCE,
    )


@workload("general-dense", sizes=_SIZES, tracked=[500])
def dense(n: int) -> Steps:
    """Two histograms without an empty bin, on the same random points of a square, with Euclidean
    distance as an array. In this section, Sinkhorn's `reg` is 0.05 of the median cost."""
    rng = np.random.default_rng(n)
    points = rng.random((n, 2))
    yield from _both_solvers(*_weights(rng, n, n), cdist(points, points))


@workload("general-random", sizes=_SIZES, tracked=[500])
def random(n: int) -> Steps:
    """Random weights, and independent uniform costs that form no metric."""
    rng = np.random.default_rng(n)
    yield from _both_solvers(*_weights(rng, n, n), rng.random((n, n)))


@workload("general-unequal", sizes=[(5, 500), (5, 4000), (4000, 5), (50, 4000), (4000, 200)])
def unequal(shape: tuple[int, int]) -> Steps:
    """Weighted 3-D clouds of very different sizes, under squared cost."""
    rng = np.random.default_rng(shape)
    x, y = (rng.normal(size=(size, 3)) for size in shape)
    yield from _both_solvers(*_weights(rng, *shape), cdist(x, y, "sqeuclidean"))


@workload("general-assignment", sizes=_SIZES, tracked=[500])
def assignment(n: int) -> Steps:
    """Uniform weights and whole costs from 1 to 1,000, so that most pivots are degenerate."""
    cost = np.random.default_rng(n).integers(1, 1001, (n, n)).astype(float)
    yield from _both_solvers(np.full(n, 1 / n), np.full(n, 1 / n), cost)


@workload("array-cost", digits=True)
def array_cost() -> Steps:
    """`pairwise` on the digits of exact-w1, with the cost as a plain 784×784 array instead of a
    `Grid`. The target is the same speed, less 5% for the noise of a timing."""
    X, Y = (images.reshape(len(images), -1) for images in data.digit_sets())

    def race(label: str, plain: object, on_grid: object, tolerance: float) -> Race:
        def solve(metric: object) -> np.ndarray:
            return fastot.pairwise(X, Y, metric=metric, n_jobs=1)

        peers = [Peer("`Grid`", "fastot", lambda _: solve(on_grid), 0.95)]
        return Race(lambda: solve(plain), peers, label, len(X) * len(Y), tolerance=tolerance)

    for name, metric in (("exact-w1", "euclidean"), ("exact-w2", "sqeuclidean")):
        costs = data.pixel_costs(metric), fastot.Grid((data.SIDE, data.SIDE), metric)
        yield race(name, *map(fastot.EMD, costs), 1e-9)
    costs = data.pixel_costs("euclidean"), fastot.Grid((data.SIDE, data.SIDE))
    yield race("sinkhorn-smooth", *(fastot.Sinkhorn(c, 1.0) for c in costs), ENTROPIC_TOLERANCE)
