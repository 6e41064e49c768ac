"""Whole jobs: maps under other distances, a test for drift, and an adapted domain."""

from typing import Any

import numpy as np
from scipy import sparse, stats

import fastot
from bench import data
from bench.spec import Peer, Race, Steps, beside, workload


def _map(label: str, X: Any, metric: str = "euclidean") -> Race:
    return Race(
        lambda: fastot.tsne(X, metric=metric).kl,
        label=label,
        warm_up=lambda: fastot.tsne(X[:600], metric=metric),
    )


@workload("tsne-distances", threads=None, sizes=[20_000], digits=True)
def tsne_distances(n: int) -> Steps:
    """Whole maps of digits on their 50 principal axes."""
    X = data.digit_components(n, 50)
    others = [_map(name, X, name) for name in ("correlation", "cityblock")]
    yield from beside(_map("Euclidean", X), others, 1.3, 2)


@workload("tsne-sparse", threads=None, sizes=[10_000], digits=True)
def tsne_sparse(n: int) -> Steps:
    """Whole maps of the digits' pixels, of which the brightest 16% are kept."""
    X = data.digits(n)[0].reshape(n, -1).astype(float)
    X[np.quantile(X, 0.84) > X] = 0
    yield from beside(_map("dense rows", X), [_map("sparse rows", sparse.csr_array(X))], 1.3)


@workload("two-sample", threads=None, sizes=[1000], tracked=[100])
def two_sample(n: int) -> Steps:
    """999 permutations of two normal samples in 8-D, under W1. The peer is SciPy's
    `permutation_test` around POT. The statistics must agree."""
    x, y = data.normal_points(n, n, 8)
    pool = np.r_[x, y]

    def around_pot(ot: Any) -> float:
        def statistic(i: np.ndarray, j: np.ndarray) -> float:
            return ot.emd2([], [], ot.dist(pool[i], pool[j], "euclidean"), numItermax=10**7)

        rows = np.arange(n), np.arange(n, 2 * n)
        return stats.permutation_test(
            rows, statistic, n_resamples=999, alternative="greater"
        ).statistic

    yield Race(
        lambda: fastot.two_sample_test(x, y).statistic,
        [Peer("POT", "ot", around_pot, 15)],
        warm_up=lambda: fastot.two_sample_test(x, y, n_permutations=3),
    )


@workload("transport-map", threads=None, sizes=[100_000], tracked=[5000], needs="sklearn")
def transport_map(n: int) -> Steps:
    """`TransportMap` between two normal samples in 3-D: the fit, and then as many new rows."""
    from fastot.estimators import TransportMap

    x, y, new = np.random.default_rng(0).normal(size=(3, n, 3))
    y = y * [2, 1, 0.5] + 1
    yield Race(
        lambda: TransportMap(y).fit(x).transform(new),
        label=f"{n:,} rows",
        warm_up=lambda: TransportMap(y[:3000]).fit_transform(x[:3000]),
    )
