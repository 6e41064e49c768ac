"""The free-support barycenter, by the fixed-point iteration of Cuturi and Doucet 2014."""

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats, Records, frozen
from fastot._kernels.model.solvers import TREE_NODE
from fastot._linear.linearize import GivenClouds, read_chunks, require_axes, solve_moves
from fastot._model import inputs
from fastot._model.collection import Collection
from fastot._model.costs import as_points
from fastot._model.errors import warn_not_converged
from fastot._model.weights import item_shares
from fastot._runtime import memory, threads
from fastot._runtime import progress as bars

Chunks = list[tuple[int, Collection]]

_SOLVER_BYTES = 500  # for each point
_SAMPLE = 8  # clouds


def _draw(chunks: Chunks, shares: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Points from the mixture of the clouds, by systematic sampling."""
    masses = [c.shares * shares[k : k + len(c)].repeat(np.diff(c.starts)) for k, c in chunks]
    below = np.concatenate(masses).cumsum()
    drawn = below.searchsorted((np.arange(size) + rng.random(size)) / size * below[-1], "right")
    drawn, start, points = drawn.clip(max=below.size - 1), 0, []
    for (_, chunk), mass in zip(chunks, masses, strict=True):
        assert chunk.points is not None
        points.append(chunk.points[drawn[(start <= drawn) & (drawn < start + mass.size)] - start])
        start += mass.size
    return frozen(np.concatenate(points))


def _spread(chunk: Collection) -> float:
    """The usual squared distance of a point from its cloud's middle, or inf if all lie there."""
    assert chunk.points is not None
    clouds = np.split(chunk.points, chunk.starts[1 : _SAMPLE + 1])[: min(len(chunk), _SAMPLE)]
    squares = np.concatenate([np.square(x - np.median(x, axis=0)).sum(axis=1) for x in clouds])
    return float(np.median(squares[squares > 0])) if squares.any() else np.inf


class MeanMove:
    """The steps for `size` points with these `masses`. Each resumes the solves of the last."""

    def __init__(self, size: int, masses: Floats | None, chunks: Chunks, shares: Floats) -> None:
        nodes = sum(len(chunk) * (size + int(np.diff(chunk.starts).max())) for _, chunk in chunks)
        what = f"a barycenter of {size:,} points for {shares.size:,} clouds"
        coordinates = max(
            (len(c) + 8) * c.points.shape[1] for _, c in chunks if c.points is not None
        )
        needed = nodes * TREE_NODE.itemsize + size * (8 * coordinates + _SOLVER_BYTES)
        memory.require(needed, what, "use fewer points, or take a sample of the clouds")
        self.masses, self.chunks, self.shares = masses, chunks, shares
        self.trees: dict[int, Records] = {}

    def __call__(
        self, points: Floats, n_jobs: int | None = None, advance: bars.Advance = None
    ) -> tuple[Floats, float]:
        """The step that takes each point to the mean of its images, and the objective before it."""
        step, objective, masses = np.zeros(points.shape), 0.0, self.masses
        for first, chunk in self.chunks:
            moves = np.zeros((len(chunk), *points.shape))
            costs, self.trees[first] = solve_moves(
                points, first, chunk, moves, n_jobs, advance, masses, self.trees.get(first)
            )
            own = self.shares[first : first + len(chunk)]
            step += np.einsum("k,kij->ij", own, moves) * np.sqrt(len(points))
            objective += float((own * costs).sum())
        return step if masses is None else step * (masses.mean() / masses)[:, None], objective


def cloud_barycenter(
    X: GivenClouds,
    size: int,
    *,
    weights: ArrayLike | None = None,
    init: ArrayLike | None = None,
    random_state: int | np.random.Generator | None = 0,
    tol: float = 1e-6,
    max_iter: int = 1000,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Floats:
    """`size` points of equal weight with a locally least Σ weights[k]·W2²(points, X[k]).

    Each step solves exact transport to every cloud, and moves each point to the weighted mean of
    its images. That never raises the objective. The problem is not convex, so the result depends
    on the start.

    Parameters
    ----------
    X : list of clouds
        Each is an (m, d) array of points, or a tuple ``(points, weights)``, scaled to mass 1.
    size : int
    weights : array_like of shape (len(X),), optional
        They are scaled to a sum of 1, and are equal by default.
    init : array_like of shape (size, d), optional
        The start. By default it is drawn from the clouds' points.
    random_state : int, numpy.random.Generator or None
        For that draw.
    tol : float
        Stop after a step whose mean squared length is at most this share of the objective, and of
        the median squared distance of a cloud's points from its middle.
    max_iter : int
        The most steps. Reaching it short of `tol` issues a `ConvergenceWarning`.
    n_jobs, progress
        As in `linearize`. The bar counts solves.

    Returns
    -------
    ndarray of shape (size, d)

    Examples
    --------
    >>> import fastot, numpy as np
    >>> clouds = [np.array([[0, 0], [0, 4]]), np.array([[2, 0], [6, 4]])]
    >>> sorted(fastot.cloud_barycenter(clouds, 2).round(9).tolist())
    [[1.0, 0.0], [3.0, 4.0]]
    """
    threads.check(n_jobs)
    size, max_iter = inputs.integer(size, "size"), inputs.integer(max_iter, "max_iter")
    tol, rng = inputs.positive(tol, "tol"), inputs.generator(random_state)
    chunks = list(read_chunks(X, init, "init", size))
    shares = item_shares(weights, len(X))
    mean_move = MeanMove(size, None, chunks, shares)  # first, since it checks the memory
    points = _draw(chunks, shares, size, rng) if init is None else as_points(init, "init")
    require_axes(points, "init", chunks[0][1])
    if len(points) != size:
        raise ValueError(f"init has {len(points)} points, but size is {size}")
    spread = _spread(chunks[0][1])  # An outlier or a far cloud swells the objective, but not this.
    with bars.bar(None, "solve", progress) as advance:
        for _ in range(max_iter):
            step, objective = mean_move(points, n_jobs, advance)
            former, points = points, frozen(points + step)
            # A step within the points' rounding may repeat for ever, however small the objective.
            step[np.abs(step) <= 4 * np.spacing(np.abs(former))] = 0
            if (length := float(np.square(step).sum()) / size) <= tol * min(objective, spread):
                return points.copy()
    warn_not_converged(
        f"the barycenter's last relative step was {length / min(objective, spread):.2g}, above "
        f"tol={tol:g}; raise max_iter, or pass this result as init"
    )
    return points.copy()
