"""Distance and Gram matrices over collections."""

from typing import Any

import numpy as np

from fastot import _inputs
from fastot._kernels.types import Floats
from fastot._metrics import Metric, require_metric
from fastot._runtime import memory
from fastot._runtime.progress import bar

_PAIRS_A_BATCH = 1 << 18


def pairwise(
    X: Any,
    Y: Any = None,
    *,
    metric: Metric,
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
    n_jobs : int, optional
        The number of threads; by default all cores. They do not change the result.
    progress : bool, optional
        Show a bar. By default one appears on a terminal or in a notebook once the work proves long.

    Returns
    -------
    ndarray, shape (n, m)

    Examples
    --------
    >>> import fastot
    >>> fastot.pairwise([[1, 0, 0], [0, 1, 0], [0, 1, 1]], metric=fastot.EMD(fastot.Grid(3)))
    array([[0. , 1. , 1.5],
           [1. , 0. , 0.5],
           [1.5, 0.5, 0. ]])
    """
    x = require_metric(metric)._collect(X, "X")
    y = x if Y is None or Y is X else metric._collect(Y, "Y")
    n, m = len(x), len(y)
    instead = "use NeighborIndex, or pass out= a .npy file"
    memory.require(8 * n * m, f"a distance matrix of {n:,} by {m:,}", instead)
    pairs, result = metric._pairs(x, y), np.empty((n, m))
    mirror, height = y is x and pairs.symmetric, max(1, _PAIRS_A_BATCH // max(m, 1))
    with bar(n * (n + 1) // 2 if mirror else n * m, "pair", progress) as advance:
        for first in range(0, n, height):
            rows, columns = np.indices((min(height, n - first), m)).reshape(2, -1)
            rows += first
            if mirror:
                rows, columns = rows[rows <= columns], columns[rows <= columns]
            result[rows, columns] = values = pairs.solve(rows, columns, n_jobs, advance)
            if mirror:
                result[columns, rows] = values
    pairs.shortfall.warn()
    return result


def paired(
    X: Any, Y: Any, *, metric: Metric, n_jobs: int | None = None, progress: bool | None = None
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
    if len(x) != len(y):
        raise ValueError(
            f"X has {len(x)} items and Y has {len(y)}, but paired needs as many of each; "
            "pairwise compares all with all"
        )
    pairs, places = metric._pairs(x, y), np.arange(len(x))
    with bar(len(x), "pair", progress) as advance:
        values = pairs.solve(places, places, n_jobs, advance)
    pairs.shortfall.warn()
    return values


def gram(
    X: Any,
    Y: Any = None,
    *,
    metric: Metric,
    gamma: float,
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
    gamma = _inputs.positive(gamma, "gamma")
    values = pairwise(X, Y, metric=metric, n_jobs=n_jobs, progress=progress)
    if -gamma * float(values.min(initial=0.0)) > 709:
        raise ValueError("exp(-gamma * distance) overflows for negative distances; lower gamma")
    with np.errstate(over="ignore", under="ignore"):
        values *= -gamma
        return np.exp(values, out=values)
