"""The calls that the host tests make. Each feature with threads or long work has a line here."""

import sys

import numba
import numpy as np
from scipy import sparse

import fastot
from fastot import compat
from fastot._kernels.metrics import pairs
from fastot._runtime.cache import KernelCache

rng = np.random.default_rng(0)
ITEMS, POINTS = rng.random((24, 36)), rng.normal(size=(30_000, 3))
GRID, CLOUDS = fastot.Grid((6, 6)), list(POINTS.reshape(-1, 50, 3))
CIRCLE = fastot.EMD(fastot.Grid(36, fastot.Distance(period=36)))
TORUS = fastot.EMD(fastot.Distance(power=1.5, period=3))
BAND = sparse.csr_array(np.triu(np.tril(rng.random((300, 300)), 2), -2))
ON_NODES = rng.dirichlet(np.ones(300), 4)
LARGE_COSTS = rng.random((513, 513))


def clouds(n):
    return None, None, fastot.Points(POINTS[:n], POINTS[-n:], "sqeuclidean")


def shapes(n, metric="sqeuclidean"):
    return fastot.Points(POINTS[:n] ** 2, metric=metric), fastot.Points(
        POINTS[-n:, 0] ** 2, None, metric
    )


def embeddings(n):
    return None, None, fastot.Points(*POINTS[: 20 * n].reshape(2, n, 30))


# Quick, and parallel where they can be: n_jobs -> an array.
QUICK = {
    "emd": lambda n_jobs: fastot.emd(ITEMS[0], ITEMS[1], GRID, normalize=True).plan,
    "compat": lambda n_jobs: compat.emd(np.ones(24), np.full(36, 2 / 3), ITEMS),
    "sinkhorn": lambda n_jobs: fastot.sinkhorn(*clouds(400), 1.0, n_jobs=n_jobs).potentials[0],
    "pairwise": lambda n_jobs: fastot.pairwise(ITEMS, metric=fastot.EMD(GRID), n_jobs=n_jobs),
    "gram": lambda n_jobs: fastot.gram(
        ITEMS, metric=fastot.Sinkhorn(GRID, 0.5), gamma=1, n_jobs=n_jobs
    ),
    "gathered": lambda n_jobs: fastot.pairwise(
        ITEMS * (ITEMS > 0.6), metric=fastot.Sinkhorn(GRID, 0.5), n_jobs=n_jobs
    ),
    "streamed": lambda n_jobs: fastot.sinkhorn(*clouds(8192), 9.0, tol=0.01, n_jobs=n_jobs).map(
        POINTS[:8192], at=POINTS[:400]
    ),
    "cells": lambda n_jobs: (
        fastot.affinities(POINTS[:900], neighbors="approximate", n_jobs=n_jobs).data
    ),
    "many axes": lambda n_jobs: fastot.emd(*embeddings(300), n_jobs=n_jobs).potentials[0],
    "shortlisted": lambda n_jobs: fastot.emd(
        None, None, fastot.Points(*POINTS.ravel()[:57_344].reshape(2, 4096, 7)), n_jobs=n_jobs
    ).potentials[0],
    "graph": lambda n_jobs: fastot.pairwise(
        ON_NODES, metric=fastot.EMD(fastot.Graph(BAND)), n_jobs=n_jobs
    ),
    "paths": lambda n_jobs: fastot.sinkhorn(
        *ON_NODES[:2], fastot.Graph(BAND), 9, n_jobs=n_jobs
    ).potentials[0],
    "moves": lambda n_jobs: fastot.sinkhorn(
        None, None, fastot.Moves(BAND), 1.0, n_jobs=n_jobs
    ).potentials[0],
    "circles": lambda n_jobs: fastot.pairwise(ITEMS, metric=CIRCLE, n_jobs=n_jobs),
    "torus": lambda n_jobs: fastot.pairwise(CLOUDS[:6], metric=TORUS, n_jobs=n_jobs),
    "affinities": lambda n_jobs: fastot.affinities(POINTS[:300], n_jobs=n_jobs).data,
    "tsne": lambda n_jobs: (
        fastot.tsne(POINTS[:600], method="fast", early_iter=10, n_iter=10, n_jobs=n_jobs).coords
    ),
    "sliced": lambda n_jobs: fastot.pairwise(ITEMS, metric=fastot.Sliced(GRID), n_jobs=n_jobs),
    "neighbors": lambda n_jobs: (
        fastot.NeighborIndex(ITEMS, metric=fastot.EMD(GRID)).query(k=2, n_jobs=n_jobs).distances
    ),
    "batch": lambda n_jobs: (
        fastot.solve_batch(None, None, ITEMS.reshape(24, 6, 6), n_jobs=n_jobs).plan
    ),
    "linearize": lambda n_jobs: fastot.linearize(CLOUDS[:24], POINTS[:9], n_jobs=n_jobs),
    "barycenter": lambda n_jobs: fastot.barycenter(ITEMS[:4], GRID, 0.5, n_jobs=n_jobs),
    "long line": lambda n_jobs: fastot.barycenter(
        np.square(POINTS[:3000].T), fastot.Grid(3000, "sqeuclidean"), 4, tol=0.01, n_jobs=n_jobs
    ),
    "detached": lambda n_jobs: fastot.emd(None, None, LARGE_COSTS, n_jobs=n_jobs).potentials[0],
    "entropic gromov": lambda n_jobs: (
        fastot.gromov(None, None, *shapes(370, "euclidean"), reg=2.0, n_jobs=n_jobs).plan
    ),
    "low rank": lambda n_jobs: fastot.gromov(None, None, *shapes(600), n_jobs=n_jobs).plan,
    "gromov": lambda n_jobs: fastot.pairwise(
        CLOUDS[:6], metric=fastot.Gromov("euclidean"), n_jobs=n_jobs
    ),
}

# Each takes many seconds unless it is interrupted.
LONG = {
    "emd": lambda: fastot.emd(None, None, fastot.Points(POINTS, -POINTS, "sqeuclidean")),
    "sinkhorn": lambda: fastot.sinkhorn(None, None, fastot.Points(POINTS, -POINTS), 1e-4),
    "sweeps": lambda: fastot.sinkhorn(*clouds(3), 1.0, sweeps=10**12),
    "pairwise": lambda: fastot.pairwise(np.tile(ITEMS, (200, 1)), metric=fastot.EMD(GRID)),
    "matrix form": lambda: fastot.pairwise(ITEMS, metric=fastot.Sinkhorn(GRID, 1.0, sweeps=10**9)),
    "linearize": lambda: fastot.linearize(CLOUDS * 50, POINTS[:500]),
    "large pairs": lambda: fastot.pairwise([POINTS, -POINTS], metric=fastot.EMD("euclidean")),
    "tsne": lambda: fastot.tsne(POINTS[:1000], method="exact", n_iter=10**6),
    "fast tsne": lambda: fastot.tsne(POINTS, n_iter=10**6),
}


# These start only at a large size, and take most of the time of all the quick calls.
HEAVY = "streamed", "shortlisted", "long line", "low rank"


def digest(n_jobs=None, without=()):
    """The bytes of every quick result."""
    results = (call(n_jobs) for name, call in QUICK.items() if name not in without)
    return b"".join(np.ascontiguousarray(result).tobytes() for result in results)


def light_digest(n_jobs=None):
    return digest(n_jobs, HEAVY)


def solver_copies():
    return len(pairs.solve_pairs.signatures)


def dispatchers():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("fastot")]
    modules = filter(None, modules)
    values = (
        getattr(value, "kernel", value) for module in modules for value in vars(module).values()
    )
    return {value for value in values if isinstance(value, numba.core.dispatcher.Dispatcher)}


def signature_counts():
    return {function: len(function.signatures) for function in dispatchers()}


def _cached():
    return [f for f in dispatchers() if isinstance(f._cache, KernelCache)]


def compilations():
    """The kernels that this process compiled rather than loaded."""
    return sorted(f.__qualname__ for f in _cached() if f.stats.cache_misses)


def unloaded():
    """The kernels that this process has not used."""
    return sorted(f.__qualname__ for f in _cached() if not f.signatures)
