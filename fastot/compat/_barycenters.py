"""POT's barycenters. They have no gradients, and refuse input that needs them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._entropic.barycenter import find_barycenter
from fastot._gradients.backend import Matrix
from fastot._kernels.base.types import frozen
from fastot._linear.barycenter import MeanMove
from fastot._linear.linearize import read_chunks, require_axes
from fastot._model import inputs
from fastot._model.costs import Cost, Grid, as_points
from fastot._model.errors import warn_not_converged
from fastot._model.sparse_costs import Moves
from fastot._model.weights import item_shares
from fastot._solvers.sinkhorn import sinkhorn
from fastot.compat._arguments import (
    Log,
    adapted,
    number,
    read_weights,
    refuse_gradients,
    whole,
    with_mass_of,
)
from fastot.compat._sweeps import SweepOptions, with_equal_maxima

_METHODS = "sinkhorn", "sinkhorn_log", "sinkhorn_stabilized"


def _entropic(
    items: np.ndarray, cost: Cost, reg: float, weights: ArrayLike | None, options: SweepOptions
) -> np.ndarray | tuple[np.ndarray, Log]:
    options.read_method(_METHODS)
    reg, tol = number(reg, "reg"), options.tol()
    columns = items.reshape(len(items), -1).T
    with_mass_of(columns[:, 0], columns, ("the first histogram", "A"))
    found = find_barycenter(items, cost, reg, weights, False, tol, options.limit, None, False)
    summary = f"{found.sweeps} sweeps, marginal error {found.error:.3e}"
    if options.verbose:
        print(summary)
    if options.warn and not found.converged:
        warn_not_converged(f"the barycenter did not converge: {summary}; raise numItermax or reg")
    mean = found.histogram * columns[:, 0].sum(dtype=float)
    if not options.log:
        return mean
    scalings = _scalings(items, mean, cost, reg, tol) if isinstance(cost, Grid) else {}
    return mean, {"err": [found.error], "niter": found.sweeps} | scalings


def _scalings(images: np.ndarray, mean: np.ndarray, grid: Grid, reg: float, tol: float) -> Log:
    """For each image, the plan diag(U)·exp(-M/reg)·diag(V) from it to their `mean`."""
    log_u, log_v = np.empty((2, *images.shape))
    for k, image in enumerate(images):
        f, g = sinkhorn(image, mean, grid, reg, tol=tol, normalize=True, progress=False).potentials
        with np.errstate(divide="ignore"):
            of_image = f.reshape(mean.shape) / reg + np.log(image / mean.sum())
            of_mean = g.reshape(mean.shape) / reg + np.log(mean)
        log_u[k], log_v[k] = with_equal_maxima(of_image, of_mean)
    with np.errstate(over="ignore", under="ignore"):
        return {"U": np.exp(log_u), "V": np.exp(log_v)}


def _stack(A: ArrayLike, axes: int, shape: str) -> np.ndarray:
    items = inputs.real_array(A, "A")
    if items.ndim != axes or items.size == 0:
        raise ValueError(f"A must have shape {shape}, not {items.shape}")
    return items


@adapted
def barycenter(
    A: ArrayLike,
    M: ArrayLike,
    reg: float,
    weights: ArrayLike | None = None,
    method: str = "sinkhorn",
    numItermax: int = 10000,
    stopThr: float = 1e-4,
    verbose: bool = False,
    log: bool = False,
    warn: bool = True,
) -> Any:
    """The entropic barycenter of the columns of `A`: `fastot.barycenter` without debiasing.

    The columns must have equal masses. `stopThr` is that call's `tol`, and the log has ``err`` and
    ``niter``.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.barycenter([[1, 0], [0, 0], [0, 1]], ot.dist([0, 1, 2]), 0.1).round(3)
    array([0., 1., 0.])
    """
    refuse_gradients(A=A, M=M, reg=reg, weights=weights)
    moves: Matrix = M._entries if isinstance(M, Moves) else M
    costs = Moves(moves.T) if inputs.is_sparse(moves) else inputs.real_array(M, "M").T
    options = SweepOptions(method, numItermax, stopThr, verbose, log, warn)
    return _entropic(_stack(A, 2, "(bins, k)").T, costs, reg, weights, options)


@adapted
def convolutional_barycenter2d(
    A: ArrayLike,
    reg: float,
    weights: ArrayLike | None = None,
    method: str = "sinkhorn",
    numItermax: int = 10000,
    stopThr: float = 1e-4,
    verbose: bool = False,
    log: bool = False,
    warn: bool = True,
) -> Any:
    """`barycenter` for (k, height, width) images, under squared distances on the unit square.

    The log also has the scalings ``U`` and ``V`` of the plans, which take a solve for each image.
    """
    refuse_gradients(A=A, reg=reg, weights=weights)
    images = _stack(A, 3, "(k, height, width)")
    grid = Grid(images.shape[1:], "sqeuclidean", [1 / max(n - 1, 1) for n in images.shape[1:]])
    options = SweepOptions(method, numItermax, stopThr, verbose, log, warn)
    return _entropic(images, grid, reg, weights, options)


@adapted
def free_support_barycenter(
    measures_locations: Iterable[ArrayLike],
    measures_weights: Iterable[ArrayLike],
    X_init: ArrayLike,
    b: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    numItermax: int = 100,
    stopThr: float = 1e-7,
    verbose: bool = False,
    log: bool | None = None,
    numThreads: int | str = 1,
) -> Any:
    """The steps of `fastot.cloud_barycenter` from `X_init`, whose points have the weights `b`.

    They end after one whose squared moves sum to at most `stopThr`, or with a `ConvergenceWarning`
    after `numItermax`. The log lists those sums as ``displacement_square_norms``. The clouds are
    solved on all cores, whatever `numThreads` is.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.lp.free_support_barycenter([[[0, 0]], [[2, 4]]], [[1], [1]], [[9, 9]])
    array([[1., 2.]])
    """
    locations, masses = list(measures_locations), list(measures_weights)
    refuse_gradients(
        measures_locations=locations, measures_weights=masses, X_init=X_init, b=b, weights=weights
    )
    if len(locations) != len(masses):
        raise ValueError(
            f"measures_locations has {len(locations)} clouds, but {len(masses)} have weights"
        )
    points, shares = as_points(X_init, "X_init"), item_shares(weights, len(locations))
    clouds = list(zip(locations, masses, strict=True))
    chunks = list(read_chunks(clouds, X_init, "X_init", len(points)))
    require_axes(points, "X_init", chunks[0][1])
    held = inputs.floats(read_weights(b, "b", len(points), 1), "b")
    inputs.refuse_first(held, ~((held > 0) & (held < np.inf)), "b", "each point needs a weight")
    stop, lengths = inputs.real(stopThr, "stopThr"), []
    mean_move = MeanMove(len(points), held, chunks, shares)
    for count in range(inputs.integer(whole(numItermax), "numItermax")):
        step, _ = mean_move(points)
        points = frozen(points + step)
        lengths.append(np.square(step).sum())
        if verbose:
            print(f"step {count}, squared moves {lengths[-1]:.3e}")
        if lengths[-1] <= stop:
            break
    else:
        warn_not_converged(
            f"the barycenter's last squared moves were {lengths[-1]:.2g}, above stopThr={stop:g}; "
            "raise numItermax"
        )
    return (points.copy(), {"displacement_square_norms": lengths}) if log else points.copy()
