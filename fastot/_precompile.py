"""Fill the compile cache ahead of time."""

import functools
from collections.abc import Callable

import numpy as np

import fastot
from fastot._runtime import threads
from fastot._runtime.deferred import without_collections

_ITEMS = np.eye(8)[:2] + 1
_COSTS = np.abs(np.arange(8.0)[:, None] - np.arange(8))


def _exact() -> None:
    (a, b), line, image = _ITEMS, fastot.Grid(8), fastot.Grid((48, 48))
    _ = fastot.emd(a, b, _COSTS).plan
    fastot.emd(a - 1, b, line, normalize=True).map(a)
    fastot.emd(np.eye(48) + 1, None, image, normalize=True).map(np.eye(48))  # a large problem
    fastot.solve_batch(a, b, [_COSTS])


def _exact_collections() -> None:
    for cost in (_COSTS, fastot.Grid(8), fastot.Grid((2, 4))):
        fastot.NeighborIndex(_ITEMS, metric=fastot.EMD(cost)).query(k=1)
        fastot.pairwise(_ITEMS, metric=fastot.EMD(cost))
    fastot.pairwise(_ITEMS, metric=fastot.Sliced(fastot.Grid(8)))


def _entropic(sweeps: int | None) -> None:
    a, b = _ITEMS
    fastot.sinkhorn(a, b, _COSTS, 1.0, sweeps=sweeps).map(a)


def _entropic_collections() -> None:
    full = np.eye(36)[:2] + 1
    for items, sweeps in (full, None), (full, 1), (full - 1, None):
        fastot.pairwise(items, metric=fastot.Sinkhorn(fastot.Grid((6, 6)), 1.0, sweeps=sweeps))


def _entropic_grids() -> None:
    fastot.barycenter(_ITEMS, fastot.Grid(8), 0.5)
    image = fastot.Grid((48, 48), "sqeuclidean")
    _ = fastot.sinkhorn(None, None, image, 1.0, tol=0.1).sparse_plan


def _maps() -> None:
    from scipy import sparse

    points = np.arange(8.0).reshape(4, 2) ** 2
    fastot.affinities(sparse.csr_array(points), 2)
    fastot.tsne(points, perplexity=2, method="fast", init="spectral").transform(points)


def _embedded() -> None:
    from fastot import nopython

    even = np.ones(8)
    nopython.emd_cost(even, even, _COSTS)
    nopython.emd_plan(even, even, _COSTS, np.empty((8, 8)))
    nopython.sinkhorn_cost(even, even, _COSTS, 1.0)


# Between them, these small calls reach every kernel. They can run in separate processes.
STEPS: list[Callable[[], object]] = [
    threads.driver_address,
    functools.partial(_entropic, None),
    _exact,
    _exact_collections,
    _maps,
    functools.partial(_entropic, 1),
    _entropic_grids,
    _entropic_collections,
    _embedded,
]


def precompile() -> None:
    """Compile every kernel into the on-disk cache, so that later processes start at once.

    Run it when building a container image or preparing cluster workers. The cache is keyed by CPU
    type and by the versions of Python, Numba and NumPy, so run it on the kind of machine that will
    do the work. ``FASTOT_CACHE_DIR`` chooses the folder.

    Examples
    --------
    >>> import fastot
    >>> fastot.precompile()
    """
    with without_collections():
        for step in STEPS:
            step()
