"""Entropic barycenters."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastot._entropic import axes
from fastot._entropic.barycenter_spacing import SHARPNESS, neighbor_cost, stay_costs
from fastot._entropic.barycenter_stages import BarycenterStages, bin_order, both_ways
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.barycenter import Barycenter
from fastot._model import inputs, labelling
from fastot._model.collection import histograms
from fastot._model.costs import Cost, geometry_of
from fastot._model.errors import InfeasibleError, warn_not_converged
from fastot._model.weights import item_shares
from fastot._runtime import memory, threads
from fastot._runtime import progress as bars


def barycenter(
    X: object,
    cost: Cost,
    reg: float | None = None,
    *,
    weights: ArrayLike | None = None,
    debias: bool = True,
    tol: float = 1e-6,
    max_iter: int = 20_000,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Floats:
    """The histogram p with the least Σ weights[k]·D(p, X[k]): a mean that moves mass.

    With `debias`, D is the Sinkhorn divergence (Janati, Cuturi and Gramfort, 2020). Without, it is
    the least ⟨P, C⟩ + reg·Σ P·log P over plans P (Benamou et al., 2015), which blurs the result.

    Parameters
    ----------
    X : array_like, shape (k, n) or (k, *grid), or a sparse matrix
        The items. Each is scaled to mass 1.
    cost : Grid, Points or array_like of shape (n, n)
        ``cost[i, j]`` is the cost from bin i of p to bin j of an item. Squared and cityblock grids
        need memory for the items only; any other cost takes 16·n² bytes.
    reg : float, optional
        As in `sinkhorn`; by default 3/4 of the cost between neighbouring bins. With `debias`, a
        wider one gives that same result, since debiasing would sharpen it into dots.
    weights : array_like of shape (k,), optional
        Scaled to sum to 1; equal by default. With two items, ``(1 - t, t)`` interpolates.
    debias : bool
        Needs a symmetric cost, under which mass may stay in its bin.
    tol : float
        The bound on the L1 distance between p and the marginal of each plan.
    max_iter : int
        The most sweeps. A result that falls short comes with a `ConvergenceWarning`.
    n_jobs : int, optional
        The threads; by default all cores. They do not change the result.
    progress : bool, optional
        Show a count of the sweeps. By default it appears on a terminal, once the work proves long.

    Returns
    -------
    ndarray
        Shaped like one item, with mass 1.

    Examples
    --------
    >>> import fastot
    >>> ends = [[1, 0, 0, 0, 0], [0, 0, 0, 0, 1]]
    >>> fastot.barycenter(ends, fastot.Grid(5, "sqeuclidean")).round(3)
    array([0., 0., 1., 0., 0.])
    """
    found = find_barycenter(X, cost, reg, weights, debias, tol, max_iter, n_jobs, progress)
    if not found.converged:
        warn_not_converged(
            f"barycenter stopped after {found.sweeps} sweeps with a marginal error of "
            f"{found.error:.2g}, above tol={tol:g}; raise max_iter or tol"
            + ("" if found.is_widest else ", or reg")
        )
    return found.histogram


class FoundBarycenter(NamedTuple):
    histogram: Floats
    converged: bool
    error: float
    sweeps: int
    reg: float  # at which it was found
    is_widest: bool  # whether a wider reg would change nothing
    logs: Floats  # of the plans' scalings: a row for each item that counts, and one for p's own


def find_barycenter(
    X: object,
    cost: Cost,
    reg: float | None,
    weights: ArrayLike | None,
    debias: bool,
    tol: float,
    max_iter: int,
    n_jobs: int | None,
    progress: bool | None,
) -> FoundBarycenter:
    """`barycenter`, without the warning."""
    reg, tol = None if reg is None else inputs.positive(reg, "reg"), inputs.positive(tol, "tol")
    debias, max_iter = inputs.flag(debias, "debias"), inputs.integer(max_iter, "max_iter")
    n_threads, items = threads.count(n_jobs), histograms(X, "X")
    shares = item_shares(weights, len(items))
    of_items = labelling.of(X, "X")[: -len(items.shape)]
    labelling.require_order(of_items, "the rows of X", labelling.of(weights, "weights"), "weights")
    geometry = geometry_of(cost, items.layout, None, n_jobs)
    n, m = geometry.shape
    if n != m:
        raise ValueError(f"cost must be square, as the result has the items' bins, not {n} by {m}")
    labelling.require_order(items.item_labels, "X", geometry.labels[1], "the cost")
    if debias and not geometry.is_symmetric:
        raise ValueError(
            "debias=True needs a symmetric cost; pass debias=False, or (cost + cost.T) / 2"
        )

    used = np.flatnonzero(shares)
    memory.require(48 * used.size * n, f"a barycenter of {used.size:,} items", "use fewer")
    ways, order, masses = both_ways(geometry), bin_order(geometry), np.zeros((used.size, n))
    for row, k in zip(masses, used, strict=True):
        entries = slice(*items.starts[k : k + 2])
        row[items.bins[entries]] = items.shares[entries]
    if debias and geometry.forbids and (stays := stay_costs(geometry)).max() == math.inf:
        raise ValueError(
            "debias=True needs mass to be able to stay, but the cost forbids that in bin "
            f"{stays.argmax()}; put zeros on its diagonal, or pass debias=False"
        )
    widest = SHARPNESS * neighbor_cost(geometry, masses) if debias or reg is None else math.inf
    if reg is None:
        reg = widest if widest < math.inf else 1.0  # Where no cost parts two bins, any will do.
    else:
        reg = min(reg / geometry.unit, widest)
    is_widest, reg = debias and reg == widest, min(max(reg, 1e-290), 1e280)
    with np.errstate(divide="ignore"):
        log_items = axes.padded(np.log(masses, out=masses)[:, order])
    h, mean = np.zeros(log_items.size + log_items.shape[1]), np.empty(log_items.shape[1])
    problem = Barycenter(log_items.reshape(-1), shares[used], h, mean, reg, debias)

    with bars.bar(math.inf, "sweep", progress) as advance:  # type: ignore[arg-type]
        stages = BarycenterStages(geometry, ways, problem, max_iter, n_threads, advance)
        outcome, error, sweeps = *stages.solve(tol), stages.sweeps
    if outcome == status.INFEASIBLE:
        raise InfeasibleError("no histogram reaches all of X without a forbidden move (+inf)")
    if not 0 < mean.sum() < math.inf:
        raise ValueError(
            f"the barycenter has no mass within float64 after {sweeps} sweeps; "
            "raise reg or max_iter"
        )
    places = np.argsort(order)
    histogram = (mean[places] / mean.sum()).reshape(items.shape)
    with np.errstate(over="ignore"):
        logs = h.reshape(-1, mean.size)[:, places] / reg
    converged = outcome == status.SOLVED
    return FoundBarycenter(
        histogram, converged, error, sweeps, reg * geometry.unit, is_widest, logs
    )
