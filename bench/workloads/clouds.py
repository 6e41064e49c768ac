"""Sinkhorn and t-SNE on clouds that no table holds."""

import functools
from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import fastot
from bench import data
from bench.measure import Effort, best_times, footprint, footprint_here
from bench.spec import Figure, Peer, Race, Steps, workload

_BLOCK = 128


def _clouds(n: int, share: float) -> tuple[fastot.Points, float]:
    """Two clouds of digits, and a `reg` that is this share of their median cost."""
    digits = data.digit_components(2 * n, 30)
    if len(digits) > 70_000:  # So that both have the same shifts.
        digits = np.random.default_rng(0).permutation(digits)
    x, y = digits.reshape(2, n, -1)
    reg = share * np.median(cdist(x[:500], y[:500], "sqeuclidean"))
    return fastot.Points(x, y, "sqeuclidean"), float(reg)


def _product_seconds(cost: fastot.Points) -> float:
    x, y = np.float32(cost.x), np.ascontiguousarray(np.float32(cost.y).T)
    out = np.empty((_BLOCK, y.shape[1]), np.float32)

    def product() -> None:
        for first in range(0, len(x) - _BLOCK + 1, _BLOCK):
            np.matmul(x[first : first + _BLOCK], y, out=out)

    return best_times({"": product}).seconds[""] * len(x) / (len(x) // _BLOCK * _BLOCK)


def marginal_error(result: fastot.Transport, cost: fastot.Points, reg: float) -> float:
    """By NumPy, from the potentials of a solve between uniform clouds under squared cost."""
    (f, g), x, y = result.potentials, cost.x, cost.y
    f, g = (f - (x * x).sum(axis=1)) / reg, (g - (y * y).sum(axis=1)) / reg
    rows, columns = np.empty(f.size), np.zeros(g.size)
    for part in (slice(first, first + _BLOCK) for first in range(0, f.size, _BLOCK)):
        plan = np.exp(2 / reg * x[part] @ y.T + f[part, None] + g)
        rows[part], columns = plan.mean(axis=1), columns + plan.sum(axis=0) / f.size
    return float(max(np.abs(rows - 1).mean(), np.abs(columns - 1).mean()))


def _solve(n: int, share: float) -> Callable[[], fastot.Transport]:
    fastot.sinkhorn(None, None, *_clouds(8192, 1.0))
    return functools.partial(fastot.sinkhorn, None, None, *_clouds(n, share))


@workload("cloud-sinkhorn-30k", sizes=[30_000], digits=True)
def cloud_sinkhorn_30k(n: int) -> Steps:
    """30,000 + 30,000 digits on 30 principal components, under squared cost, with `reg` as a share
    of the median cost. A *product* is one float32 BLAS product of the points, in blocks of 128."""
    for share, most in (0.05, 25), (0.01, 50):
        cost, reg = _clouds(n, share)
        run, product = footprint(_solve, n, share), _product_seconds(cost)
        yield Figure(f"{share}: time", run.seconds, "s")
        yield Figure(f"{share}: products", run.seconds / product, at_most=most)
        yield Figure(f"{share}: passes", run.answer.n_iter)
        yield Figure(f"{share}: memory added", run.added, "B", at_most=1.2e9)
        error = marginal_error(run.answer, cost, reg)
        yield Figure(f"{share}: marginal error", error, at_most=1e-6, judges=True)


@workload("cloud-streamed", sizes=[], tracked=[8192], digits=True, counts="sweeps")
def cloud_streamed(n: int) -> Steps:
    """Such clouds at 0.05."""
    solve = _solve(n, 0.05)
    yield Race(solve, count=lambda: solve().n_iter)


@workload("cloud-growth", sizes=[10_000], digits=True)
def cloud_growth(n: int) -> Steps:
    """Such clouds of 10,000 and of 100,000 at 0.05. Beyond the 70,000 digits, they are shifted."""
    runs = [footprint(_solve, size, 0.05) for size in (n, 10 * n)]
    for size, run in zip((n, 10 * n), runs, strict=True):
        yield Figure(f"time, {size:,} points", run.seconds, "s")
        yield Figure(f"error, {size:,} points", run.answer.marginal_error, at_most=1e-6)
    yield Figure("growth", runs[1].seconds / runs[0].seconds, "×", at_most=110)
    yield Figure("memory added", runs[1].added, "B", at_most=2e9)


@workload("cloud-map", sizes=[30_000], digits=True)
def cloud_map(n: int) -> Steps:
    """The result of cloud-sinkhorn-30k at 0.05: the map of the target points, ten labels pushed
    forward, and the marginals."""
    (cost, _), result = _clouds(n, 0.05), _solve(n, 0.05)()
    labels, product = np.eye(10)[np.arange(n) % 10], _product_seconds(cost)
    calls = {
        "`map`": lambda: result.map(cost.y),
        "`push`": lambda: result.push(labels),
        "`marginals`": lambda: result.T.marginals,  # Each .T computes them anew.
    }
    for label, seconds in best_times(calls, Effort(2, 0, 5)).seconds.items():
        yield Figure(f"{label}: products", seconds / product, at_most=4)


@workload("threads-clouds", threads=2, sizes=[30_000], digits=True)
def threads_clouds(n: int) -> Steps:
    """cloud-sinkhorn-30k at 0.05, on two threads against one. The answers must be bit-identical."""
    solve = _solve(n, 0.05)
    one = Peer("one thread", "fastot", lambda _: solve(n_jobs=1).cost, 1.8)
    yield Race(lambda: solve(n_jobs=2).cost, [one], tolerance=0, warm_up=lambda: None)


def _recall(X: np.ndarray, coords: np.ndarray) -> float:
    """The share of their 10 nearest neighbours that 2,000 points keep in the map."""
    rows = np.random.default_rng(0).choice(len(X), min(2000, len(X)), replace=False)
    norms, kept = (X * X).sum(axis=1), KDTree(coords).query(coords[rows], 11)[1]
    near = [
        np.argpartition(norms - 2 * X[part] @ X.T, 11)[:, :11].copy()
        for part in np.array_split(rows, 40)
    ]
    return float(
        ((np.concatenate(near)[:, :, None] == kept[:, None]).any(axis=2).sum(1) - 1).mean() / 10
    )


@workload("tsne-growth", sizes=[70_000], digits=True)
def tsne_growth(n: int) -> Steps:
    """70,000 and 700,000 shifted digits on 50 principal components, from vectors to map. Recall is
    the share of the 10 nearest neighbours that the map keeps. The two searches are compared on the
    smaller set, where the exact one is the default."""
    small, large = (data.digit_components(size, 50) for size in (n, 10 * n))
    fastot.tsne(small[:600], neighbors="approximate")
    runs = [footprint_here(lambda X=X: fastot.tsne(X).coords) for X in (small, large)]
    for X, run in zip((small, large), runs, strict=True):
        yield Figure(f"time, {len(X):,} points", run.seconds, "s")
        yield Figure(f"recall, {len(X):,} points", _recall(X, run.answer))
    yield Figure("growth", runs[1].seconds / runs[0].seconds, "×", at_most=13)
    rough = fastot.tsne(small, neighbors="approximate").coords
    yield Figure(
        "recall lost", _recall(small, runs[0].answer) - _recall(small, rough), at_most=0.005
    )


@workload("tsne-million", threads=None, sizes=[10**6], digits=True)
def tsne_million(n: int) -> Steps:
    """A million such digits, from vectors to map."""
    X = data.digit_components(n, 50)
    fastot.tsne(X[:600], neighbors="approximate")
    run = footprint_here(lambda: fastot.tsne(X).coords)
    yield Figure("time", run.seconds, "s")
    yield Figure("memory added", run.added, "B")
    yield Figure("recall", _recall(X, run.answer))
