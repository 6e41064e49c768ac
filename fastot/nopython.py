"""The solvers for your own ``@numba.njit`` and ``prange`` code.

The arguments are NumPy arrays of any layout and real dtype. An exception cannot leave a parallel
loop, so **every failure is NaN**; `fastot.emd` or `fastot.sinkhorn` on the same input says why.
Each call runs on the caller's thread, and Ctrl-C waits for it.
"""

import numpy as np

from fastot._kernels.embedded import (
    entropic_cost,
    entropic_plan,
    exact_cost,
    exact_plan,
    row_bandwidth,
)
from fastot._kernels.model.solvers import MAX_ITER
from fastot._runtime.symbols import any_input, any_output, call_or_nan, embeddable

__all__ = ["emd_cost", "emd_plan", "perplexity_row", "sinkhorn_cost", "sinkhorn_plan"]


@embeddable
def _unless_nan(result: float, out: np.ndarray) -> float:
    if result != result:
        for place in np.ndindex(out.shape):
            out[place] = np.nan
    return result


@embeddable
def emd_cost(a: np.ndarray, b: np.ndarray, C: np.ndarray) -> float:
    """The least ⟨P, C⟩ over all P ≥ 0 with P1 = a and Pᵀ1 = b.

    Parameters
    ----------
    a, b : ndarray of shapes (n,) and (m,)
        The weights. Their masses must agree to a relative 1e-6.
    C : ndarray, shape (n, m)
        The costs; ``+inf`` forbids a move. Those of empty bins are not read.

    Returns
    -------
    float
        NaN for bad input, if there is no plan, and if the cost overflows.

    Examples
    --------
    >>> import numba, numpy as np
    >>> from fastot.nopython import emd_cost
    >>> @numba.njit(parallel=True)
    ... def to_first(X, C):
    ...     costs = np.empty(len(X))
    ...     for i in numba.prange(len(X)):
    ...         costs[i] = emd_cost(X[i], X[0], C)
    ...     return costs
    >>> to_first(np.array([[1, 0], [0.5, 0.5], [3, 3]]), 1 - np.eye(2))
    array([0. , 0.5, nan])
    """
    return call_or_nan(exact_cost, (any_input(a, 1), any_input(b, 1), any_input(C, 2)))


@embeddable
def emd_plan(a: np.ndarray, b: np.ndarray, C: np.ndarray, out: np.ndarray) -> float:
    """`emd_cost`, which also writes the plan to `out`, an (n, m) array of floats.

    On failure, the result and all of `out` are NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from fastot.nopython import emd_plan
    >>> plan = np.empty((2, 2))
    >>> emd_plan(np.array([0.5, 0.5]), np.array([0.25, 0.75]), 1 - np.eye(2), plan)
    0.25
    >>> plan
    array([[0.25, 0.25],
           [0.  , 0.5 ]])
    """
    job = any_input(a, 1), any_input(b, 1), any_input(C, 2), any_output(out, 2)
    return _unless_nan(call_or_nan(exact_plan, job), out)


@embeddable
def sinkhorn_cost(a: np.ndarray, b: np.ndarray, C: np.ndarray, reg: float) -> float:
    """⟨P, C⟩ for the plan of `fastot.sinkhorn` at its default `tol` and `max_iter`.

    `a`, `b` and `C` are as in `emd_cost`. A solve that does not converge is NaN too.

    Examples
    --------
    >>> import numpy as np
    >>> from fastot.nopython import sinkhorn_cost
    >>> round(sinkhorn_cost(np.full(2, 0.5), np.full(2, 0.5), 1 - np.eye(2), 1.0), 4)
    0.2689
    """
    job = any_input(a, 1), any_input(b, 1), any_input(C, 2), np.float64(reg), 1e-6, MAX_ITER
    return call_or_nan(entropic_cost, job)


@embeddable
def sinkhorn_plan(
    a: np.ndarray, b: np.ndarray, C: np.ndarray, reg: float, out: np.ndarray
) -> float:
    """`sinkhorn_cost`, which also writes the plan to `out`, as `emd_plan` does.

    Examples
    --------
    >>> import numpy as np
    >>> from fastot.nopython import sinkhorn_plan
    >>> plan = np.empty((2, 2))
    >>> round(sinkhorn_plan(np.full(2, 0.5), np.full(2, 0.5), 1 - np.eye(2), 1.0, plan), 4)
    0.2689
    >>> plan.round(3)
    array([[0.366, 0.134],
           [0.134, 0.366]])
    """
    job = any_input(a, 1), any_input(b, 1), any_input(C, 2), np.float64(reg), any_output(out, 2)
    return _unless_nan(call_or_nan(entropic_plan, job), out)


@embeddable
def perplexity_row(distances: np.ndarray, perplexity: float, out: np.ndarray) -> float:
    """One row of `fastot.perplexity_search`. Return its bandwidth σ.

    Parameters
    ----------
    distances : ndarray, shape (k,)
        From one point to k others, not squared.
    perplexity : float
        Between 1 and k.
    out : ndarray of floats, shape (k,)
        It gets the probabilities.

    Returns
    -------
    float
        0 if the points that tie for nearest share all the probability, and inf if all k share it
        equally. For bad input, it and all of `out` are NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from fastot.nopython import perplexity_row
    >>> p = np.empty(3)
    >>> round(perplexity_row(np.array([1.0, 2.0, 3.0]), 2, p), 2), p.round(2)
    (1.16, array([0.73, 0.24, 0.04]))
    """
    job = any_input(distances, 1), np.float64(perplexity), any_output(out, 1)
    return _unless_nan(call_or_nan(row_bandwidth, job), out)
