"""Distance and Gram matrices over collections."""

import contextlib
import functools
import os
from typing import TYPE_CHECKING

from fastot._kernels.base.types import Floats
from fastot._matrix import cluster, fingerprint
from fastot._matrix.array import MatrixArray
from fastot._matrix.file import MatrixFile, open_matrix
from fastot._matrix.order import Pace
from fastot._matrix.record import ProgressRecord
from fastot._matrix.work import LARGEST_TILE, TileSolver, solve_here
from fastot._metrics.metrics import Metric, require_metric
from fastot._metrics.pairs import solve_paired
from fastot._model import inputs, labelling
from fastot._runtime import memory, threads
from fastot._runtime.progress import bar

if TYPE_CHECKING:
    from distributed import Client

Out = str | os.PathLike[str] | Floats | None


def pairwise(
    X: object,
    Y: object = None,
    *,
    metric: Metric,
    out: Out = None,
    client: "Client | None" = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Floats:
    """The metric between every item of `X` and every item of `Y`.

    Parameters
    ----------
    X, Y : collections of n and m items
        Items lie along the first axis: an (n, bins) array, an (n, *grid) stack, a DataFrame or a
        SciPy sparse matrix. If the metric's cost is only a name, a list of point clouds. `Y` is
        `X` by default; under a symmetric cost, only one triangle is then solved.
    metric : EMD, Sinkhorn or Sliced
    out : path or float64 ndarray of shape (n, m), optional
        A path is filled in bounded memory, and appears as a standard ``.npy`` file only once it is
        complete. After any interruption the same call goes on where it stopped, by the record
        ``<out>.progress``. No other call's file is ever overwritten. An array holds NaN wherever
        it is unfinished.
    client : dask.distributed.Client, optional
        Solve on its workers, one tile on each of their threads, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads; by default all cores. They do not change the result.
    progress : bool, optional
        Show a bar. By default one appears on a terminal or in a notebook once the work proves long.

    Returns
    -------
    ndarray, shape (n, m)
        `out` itself if that is an array, and a read-only memory map if it is a path.

    Examples
    --------
    >>> import fastot
    >>> fastot.pairwise([[1, 0, 0], [0, 1, 0], [0, 1, 1]], metric=fastot.EMD(fastot.Grid(3)))
    array([[0. , 1. , 1.5],
           [1. , 0. , 0.5],
           [1.5, 0.5, 0. ]])
    """
    return _matrix(X, Y, metric, None, out, client, n_jobs, progress)


def paired(
    X: object, Y: object, *, metric: Metric, n_jobs: int | None = None, progress: bool | None = None
) -> Floats:
    """The metric between ``X[i]`` and ``Y[i]`` for each i. The arguments are as in `pairwise`.

    Returns
    -------
    ndarray, shape (n,)

    Examples
    --------
    >>> import fastot
    >>> fastot.paired([[1, 0, 0], [0, 1, 0]], [[0, 0, 1]] * 2, metric=fastot.EMD(fastot.Grid(3)))
    array([2., 1.])
    """
    x, y = require_metric(metric)._collect(X, "X"), metric._collect(Y, "Y")
    labelling.require_same_rows(X, "the rows of X", Y, "those of Y")
    return solve_paired(metric._pairs(x, y), n_jobs, progress)


def gram(
    X: object,
    Y: object = None,
    *,
    metric: Metric,
    gamma: float,
    out: Out = None,
    client: "Client | None" = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Floats:
    """The kernel matrix ``exp(-gamma * pairwise(X, Y))``, for ``SVC(kernel="precomputed")``.

    It need not be positive semi-definite. A good first `gamma` is one over the median distance.
    The other arguments are as in `pairwise`.

    Returns
    -------
    ndarray, shape (n, m)

    Examples
    --------
    >>> import fastot
    >>> fastot.gram([[1, 0], [0, 1]], metric=fastot.EMD(fastot.Grid(2)), gamma=1.0).round(3)
    array([[1.   , 0.368],
           [0.368, 1.   ]])
    """
    return _matrix(X, Y, metric, inputs.positive(gamma, "gamma"), out, client, n_jobs, progress)


def _matrix(
    X: object,
    Y: object,
    metric: Metric,
    gamma: float | None,
    out: Out,
    client: "Client | None",
    n_jobs: int | None,
    progress: bool | None,
) -> Floats:
    """`pairwise`, or `gram` if there is a `gamma`."""
    n_threads = threads.count(n_jobs)
    cluster.require_client(client)
    x = require_metric(metric)._collect(X, "X")
    y = x if Y is None or Y is X else metric._collect(Y, "Y")
    n, m = len(x), len(y)
    if out is None:
        instead = "use NeighborIndex, or pass out= a .npy file"
        memory.require(8 * n * m, f"a distance matrix of {n:,} by {m:,}", instead)
    job = TileSolver(metric, x, y, gamma)
    order = job.order
    store: MatrixFile | MatrixArray
    with contextlib.ExitStack() as stack:
        advance = stack.enter_context(bar(order.count, "pair", progress))
        if isinstance(out, str | os.PathLike):
            of_x = fingerprint.of_items(X, x)
            of_y = of_x if y is x else fingerprint.of_items(Y, y)
            record = ProgressRecord(
                (n, m), of_x, of_y, fingerprint.of_metric(metric, of_x == of_y), gamma
            )
            store = stack.enter_context(open_matrix(out, record, order))
            least = 4 * n_threads  # Tiles are kept short, since each is lost if it is interrupted.
        else:
            store, least = MatrixArray(out, order, (X, Y)), LARGEST_TILE
        left = range(order.count_before(store.done), order.count)
        advance(left.start)
        if client is None:
            tiles = solve_here(job, left, Pace(least, LARGEST_TILE), n_threads, advance)
        else:
            make = functools.partial(TileSolver, metric, x, y, gamma)
            tiles = cluster.solve(client, make, left, Pace(1, LARGEST_TILE), advance)
        for tile, (values, shortfall) in stack.enter_context(contextlib.closing(tiles)):
            store.write(*order.places(tile), values, shortfall)
        result = store.finish()
    store.shortfall.warn()
    return result
