"""Fill the compile cache ahead of time."""

import numpy as np

import fastot
from fastot._runtime import threads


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
    from scipy import sparse

    from fastot import nopython

    threads.driver_address()
    line, items = fastot.Grid(8), np.eye(8)[:2] + 1

    fastot.emd(items[0], items[1], line.matrix())
    fastot.emd(items[0] - 1, items[1] - 1, line).map(items[0])
    fastot.emd(np.eye(48) + 1, None, fastot.Grid((48, 48)), normalize=True)  # a large problem
    fastot.solve_batch(items[0], items[1], [line.matrix()])
    fastot.pairwise(items, metric=fastot.EMD(line.matrix()))
    fastot.pairwise(items, metric=fastot.Sliced(line))
    fastot.NeighborIndex(items, metric=fastot.EMD(line)).query(k=1)
    fastot.barycenter(items, line, 0.5)
    image = fastot.Grid((48, 48), "sqeuclidean")
    _ = fastot.sinkhorn(None, None, image, 1.0, tol=0.1).sparse_plan
    for sweeps in (None, 1):
        fastot.sinkhorn(items[0], items[1], line, 1.0, sweeps=sweeps)
        fastot.solve_batch(items[0], items[1], [line.matrix()], 1.0, sweeps=sweeps)
        fastot.pairwise(items, metric=fastot.Sinkhorn(line, 1.0, sweeps=sweeps))

    points = np.arange(8.0).reshape(4, 2) ** 2
    fastot.affinities(sparse.csr_array(points), 2)
    fastot.tsne(points, perplexity=2, method="fast", init="spectral").transform(points)

    even, costs = np.ones(8), line.matrix()
    nopython.emd_cost(even, even, costs)
    nopython.emd_plan(even, even, costs, np.empty((8, 8)))
    nopython.sinkhorn_cost(even, even, costs, 1.0)
