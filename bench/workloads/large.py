"""Exact transport at large sizes, on a line and sliced."""

from collections.abc import Callable
from typing import Any

import numpy as np

import fastot
from bench.measure import footprint
from bench.peers import pot_exact
from bench.spec import Figure, Peer, Race, Steps, workload


def photographs(side: int) -> np.ndarray:
    """The central squares of scikit-learn's two photographs, in grey, each with a mass of 1."""
    from sklearn.datasets import load_sample_images

    grey = np.mean(load_sample_images().images, axis=3)[:, :, 106:533]
    grey = grey.repeat(2, 1).repeat(2, 2) if side > 427 else grey
    edges = np.arange(side) * grey.shape[1] // side
    widths = np.diff(edges, append=grey.shape[1])
    sums = np.add.reduceat(np.add.reduceat(grey, edges, axis=1), edges, axis=2)
    small = sums / np.outer(widths, widths)
    return small / small.sum(axis=(1, 2), keepdims=True)


def normal_clouds(n: int, axes: int = 2) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.random.default_rng(0).normal(size=(2, n, axes))
    return x, y + 0.5


@workload("photo-exact", sizes=[64], tracked=[32], counts="pivots")
def photo_exact(side: int) -> Steps:
    """scikit-learn's two sample photographs in grey at 64×64, exact, under squared distance."""
    (a, b), grid = photographs(side), fastot.Grid((side, side), "sqeuclidean")
    problem = a.ravel(), b.ravel(), grid.matrix()
    yield Race(
        lambda: fastot.emd(a, b, grid).cost,
        [Peer("POT", "ot", lambda ot: pot_exact(ot, *problem), 30)],
        count=lambda: fastot.emd(a, b, grid).n_iter,
    )


def _relative_gap(a: Any, b: Any, cost: fastot.Grid | fastot.Points) -> Callable[[], float]:
    """The solve, with its potentials and sparse plan. It returns the duality gap."""
    x, y = normal_clouds(5000)
    fastot.emd(None, None, fastot.Points(x, y, "sqeuclidean"))

    def run() -> float:
        result = fastot.emd(a, b, cost)
        plan, (f, g) = result.sparse_plan, result.potentials
        return abs(plan.sum(axis=1) @ f + plan.sum(axis=0) @ g - result.cost) / result.cost

    return run


def _large_photographs(side: int) -> Callable[[], float]:
    return _relative_gap(*photographs(side), fastot.Grid((side, side), "sqeuclidean"))


def _large_clouds(n: int) -> Callable[[], float]:
    return _relative_gap(None, None, fastot.Points(*normal_clouds(n), "sqeuclidean"))


def _one_large_run(prepare: Callable[[int], Any], size: int, seconds: float) -> Steps:
    run = footprint(prepare, size)
    yield Figure("time", run.seconds, "s", at_most=seconds)
    yield Figure("peak memory", run.peak, "B", at_most=2e9)
    yield Figure("relative duality gap", run.answer, at_most=1e-9, judges=True)


@workload("photo-growth", sizes=[64])
def photo_growth(side: int) -> Steps:
    """The same photographs at 64×64 and at 192×192, with plan and potentials, and the growth of the
    time for those nine times as many pixels."""
    seconds = []
    for size in (side, 3 * side):
        label = f"{size}×{size}"
        outcome = yield Race(
            _large_photographs(size), label=label, warm_up=_large_photographs(side)
        )
        gap = outcome.answers["fastot"]
        yield Figure(f"{label}: relative duality gap", gap, at_most=1e-9, judges=True)
        seconds.append(outcome.seconds["fastot"])
    yield Figure("growth", seconds[1] / seconds[0], "×", at_most=40)


@workload("photo-exact-256", threads=None, sizes=[256])
def photo_exact_large(side: int) -> Steps:
    """The same photographs at 256×256, once, in a fresh process, with plan and potentials."""
    yield from _one_large_run(_large_photographs, side, 60)


@workload("cloud-exact-50k", threads=None, sizes=[50_000])
def cloud_exact_large(n: int) -> Steps:
    """Likewise, 50,000 + 50,000 normal 2-D `Points`, shifted by 0.5, under squared distance."""
    yield from _one_large_run(_large_clouds, n, 120)


@workload("cloud-multiscale", sizes=[], tracked=[5000], counts="pivots")
def cloud_multiscale(n: int) -> Steps:
    """Smaller such clouds, which are still solved from coarse to fine."""
    cost = fastot.Points(*normal_clouds(n), "sqeuclidean")
    yield Race(
        lambda: fastot.emd(None, None, cost, n_jobs=1).cost,
        count=lambda: fastot.emd(None, None, cost).n_iter,
    )


@workload("line", sizes=[10**6], tracked=[10**5])
def line(n: int) -> Steps:
    """Two unsorted clouds of a million normal points on a line, under squared distance."""
    x, y = (points.ravel() for points in normal_clouds(n, 1))
    yield Race(
        lambda: fastot.emd(None, None, fastot.Points(x, y, "sqeuclidean")).cost,
        [Peer("POT `emd2_1d`", "ot", lambda ot: ot.emd2_1d(x, y), 2)],
        label="uniform",
    )
    a, b = np.random.default_rng(1).dirichlet(np.ones(n), 2)
    yield Race(
        lambda: fastot.emd(a, b, fastot.Points(x, y, "sqeuclidean")).cost,
        [Peer("POT `emd2_1d`", "ot", lambda ot: ot.emd2_1d(x, y, a, b))],
        label="random weights",
    )


@workload("sliced", sizes=[10_000], tracked=[1000])
def sliced(n: int) -> Steps:
    """`Sliced` between two clouds of 10,000 normal 2-D points, under squared distance. POT gets the
    same 50 directions."""
    from fastot._metrics.sliced import directions

    (x, y), lines = normal_clouds(n), directions(2, 50, 0).T.copy()
    pot = Peer(
        "POT", "ot", lambda ot: ot.sliced_wasserstein_distance(x, y, projections=lines) ** 2, 3
    )
    yield Race(lambda: fastot.Sliced("sqeuclidean")(x, y), [pot])
