"""Linearised transport: each cloud as the vector of the moves that lead to it from a reference.

See Wang, Slepčev, Basu, Ozolek and Rohde 2013, "A linear optimal transportation framework for
quantifying and visualizing variations in sets of images".
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats, Records, frozen
from fastot._kernels.exact.simplex.plan import add_moves
from fastot._kernels.model.solvers import TREE_NODE, Exact
from fastot._metrics.engine import Engine, require_results
from fastot._model import labelling
from fastot._model.collection import Collection, cloud_chunks, clouds
from fastot._model.costs import as_points, point_labels
from fastot._model.point_sets import point_geometry
from fastot._runtime import memory, threads
from fastot._runtime import progress as bars
from fastot._runtime.progress import Advance

COST = "sqeuclidean"

GivenClouds = Sequence[ArrayLike | tuple[ArrayLike, ArrayLike | None]]


def require_axes(points: Floats, name: str, chunk: Collection) -> None:
    """Raise unless the `points` have as many coordinates as the clouds."""
    assert chunk.points is not None
    if points.shape[1] != chunk.points.shape[1]:
        raise ValueError(
            f"{name} has {points.shape[1]} coordinates a point, "
            f"but the clouds of {chunk.name} have {chunk.points.shape[1]}"
        )


def solve_moves(
    reference: Floats,
    first: int,
    chunk: Collection,
    out: Floats,
    n_jobs: int | None,
    advance: Advance,
    masses: Floats | None = None,
    trees: Records | None = None,
) -> tuple[Floats, Records]:
    """Add each cloud's (map - reference) / √size to its layer of `out`. Return W2² and the trees.

    If the reference's points have positive `masses`, each move is also times size · its share.
    Given the `trees` of a reference with the same masses, the solves resume from those.
    """
    assert chunk.points is not None
    size, count, items = len(reference), len(chunk), chunk.normalized().items()
    geometry = point_geometry(reference, chunk.points, COST)
    nodes = np.empty((count, size + items.widest), TREE_NODE) if trees is None else trees
    source = clouds([(reference, masses)], "[reference]", COST).normalized().items()
    solver, each = Exact(False, warm=trees is not None), np.arange(count)
    engine = Engine(solver, geometry, source, items, nodes)
    accounts = engine.solve(np.array([0 * each, each, each], np.int64), n_jobs, advance)
    require_results(accounts, ("cost",), lambda k: f"the reference onto {chunk.name}[{first + k}]")
    add_moves(frozen(reference), chunk.points, nodes, accounts, math.sqrt(size), out)
    return accounts["cost"], nodes


def read_chunks(
    X: object, points: object, name: str, size: int
) -> Iterator[tuple[int, Collection]]:
    """`cloud_chunks`, whose coordinates must have the labels of the `points`, if both have any."""
    axes = point_labels(points, name)[1]
    for first, chunk in cloud_chunks(X, "X", COST, size):
        labelling.require_order(axes, name, chunk.item_labels, "X")
        yield first, chunk


def linearize(
    X: GivenClouds, reference: ArrayLike, *, n_jobs: int | None = None, progress: bool | None = None
) -> Floats:
    """Turn each cloud into a vector, so that Euclidean distances approximate W2 between them.

    The reference is moved onto each cloud by exact transport under squared cost. Its *map* takes
    each of its points to the mean of the points that it is sent to. A row of the result is
    (map − reference) / √size, flattened, so its squared norm is at most that W2². So n solves stand
    in for n². The approximation is best where the reference is like the clouds, as their
    `cloud_barycenter` is.

    Parameters
    ----------
    X : list of clouds
        Each is an (m, d) array of points, or a tuple ``(points, weights)``, scaled to mass 1.
    reference : array_like, shape (size, d)
        Points of equal weight.
    n_jobs : int, optional
        The number of threads; by default all cores.
    progress : bool, optional
        Whether to show a progress bar; by default on a terminal or in a notebook.

    Returns
    -------
    ndarray of shape (len(X), size * d)

    Examples
    --------
    >>> import fastot, numpy as np
    >>> square = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> vectors = fastot.linearize([square, square[::-1] + [3, 4]], square)
    >>> float(np.linalg.norm(vectors[0] - vectors[1]))
    5.0
    """
    threads.check(n_jobs)
    points = as_points(reference, "reference")
    chunks = read_chunks(X, reference, "reference", len(points))
    count = len(X) if isinstance(X, list) else 0  # Reading refuses anything else.
    instead = "use a smaller reference, or linearize a part of X at a time"
    memory.require(8 * count * points.size, f"{count:,} vectors of {points.size:,}", instead)
    out = np.zeros((count, *points.shape))
    with bars.bar(count, "cloud", progress) as advance:
        for first, chunk in chunks:
            require_axes(points, "reference", chunk)
            solve_moves(points, first, chunk, out[first:], n_jobs, advance)
    return out.reshape(count, points.size)
