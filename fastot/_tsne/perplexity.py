"""From distances to conditional probabilities."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats, Ints, frozen
from fastot._kernels.tsne import perplexity as kernels
from fastot._model import inputs, labelling
from fastot._model.errors import warn_not_converged
from fastot._runtime import memory, threads
from fastot._stored import Stored
from fastot._tsne import matrices


@dataclass(frozen=True, eq=False, repr=False)
class Bandwidths(Stored):
    """The result of `perplexity_search`.

    Attributes
    ----------
    probabilities : ndarray of shape (n, k)
        p(j|i). Each row sums to 1.
    sigma : ndarray of shape (n,)
        The bandwidths: 0 if the neighbours that tie for nearest share all the probability, and inf
        if all k share it equally.
    perplexity : ndarray of shape (n,)
        What each row reached.
    """

    _stored_as = "Bandwidths"
    probabilities: Floats
    sigma: Floats
    perplexity: Floats

    def __repr__(self) -> str:
        return f"Bandwidths(shape={self.probabilities.shape})"


def checked(perplexity: object, most: int, limit: str) -> float:
    """A perplexity between 1 and `most`, which `limit` explains."""
    value = inputs.real(perplexity, "perplexity")
    if not 1 <= value <= most:
        raise ValueError(
            f"perplexity must lie between 1 and {most} ({limit}), not {value:g}; "
            "choose one in that range"
        )
    return value


def calibrate(
    starts: Ints,
    distances: Floats,
    perplexity: float,
    squared: bool,
    n_jobs: int | None,
    skip_diagonal: bool = False,
) -> kernels.Calibration:
    """Solve ragged rows of checked distances."""
    n, longest = len(starts) - 1, int(np.diff(starts).max(initial=0))
    starts = frozen(np.asarray(starts, np.int64))
    rows = kernels.DistanceRows(starts, frozen(distances), longest, squared, skip_diagonal)
    out = kernels.Calibration(np.empty(len(distances)), np.empty(n), np.empty(n))
    threads.run(lambda team: kernels.calibrate(team, rows, perplexity, out), n_jobs)
    return out


def warn_of_misses(reached: Floats, perplexities: tuple[float, ...]) -> None:
    """Warn once if any row of `reached` (perplexities, n) is off its target."""
    misses = np.abs(reached / np.array(perplexities)[:, None] - 1)
    if count := int((misses > 1e-6).any(axis=0).sum()):
        scale, row = np.unravel_index(misses.argmax(), misses.shape)
        warn_not_converged(
            f"{count} of {reached.shape[1]} rows cannot reach perplexity {perplexities[scale]:g}, "
            f"because more neighbours than that tie for nearest; those get equal probabilities "
            f"(row {row} has perplexity {reached[scale, row]:g}). "
            "Remove duplicates, and outliers whose distances all round alike, "
            "or raise the perplexity."
        )


def perplexity_search(
    distances: ArrayLike,
    perplexity: float = 30.0,
    *,
    squared: bool = False,
    exclude_diagonal: bool = False,
    n_jobs: int | None = None,
) -> Bandwidths:
    """Find for each point the Gaussian bandwidth that gives it `perplexity` effective neighbours.

    With p(j|i) ∝ exp(−dᵢⱼ² / 2σᵢ²), this solves exp(−Σⱼ p(j|i) log p(j|i)) = perplexity for σᵢ,
    to a relative 1e-9 at any scale of the distances.

    Parameters
    ----------
    distances : array-like of shape (n, k)
        Row i holds the distances from point i to k *other* points.
    perplexity : float
        Between 1 and the number of other points in a row.
    squared : bool
        Whether the distances are squared already.
    exclude_diagonal : bool
        Whether this is a full (n, n) matrix. Its diagonal is then ignored, and gets probability 0.
    n_jobs : int, optional
        Threads. All cores by default.

    Returns
    -------
    Bandwidths
        With the fields ``probabilities``, ``sigma`` and ``perplexity``.

    Warns
    -----
    ConvergenceWarning
        If more than `perplexity` points tie for nearest in a row. They then get equal
        probabilities, and the others none.

    Examples
    --------
    >>> import fastot
    >>> found = fastot.perplexity_search([[1.0, 2.0, 3.0]], perplexity=2)
    >>> found.probabilities.round(2), found.perplexity.round(6)
    (array([[0.73, 0.24, 0.04]]), array([2.]))
    """
    squared = inputs.flag(squared, "squared")
    exclude_diagonal = inputs.flag(exclude_diagonal, "exclude_diagonal")
    given = inputs.real_array(distances, "distances", inputs.ABSENT_DISTANCES)
    values = inputs.floats(given, "distances", ndim=2)
    n, k = values.shape
    if exclude_diagonal and n != k:
        raise ValueError(f"exclude_diagonal needs square distances, not shape {values.shape}")
    if exclude_diagonal:
        labelling.require_square_order(distances, "distances")
    matrices.check_distances(values, "distances", skip_diagonal=exclude_diagonal)
    if n == k > 0 and not exclude_diagonal:
        rounding = math.sqrt(1e-15) * matrices.usual_reach(values)
        if np.abs(values.diagonal()).max() <= rounding:
            raise ValueError(
                "distances is square with a zero diagonal, so each point would be its own nearest "
                "neighbour; pass exclude_diagonal=True"
            )
    perplexity = checked(perplexity, k - exclude_diagonal, "the other points in a row")
    memory.require(values.nbytes, "the matrix of probabilities", "pass fewer rows at a time")
    starts = np.arange(n + 1, dtype=np.int64) * k
    flat = calibrate(starts, values.ravel(), perplexity, squared, n_jobs, exclude_diagonal)
    warn_of_misses(flat.perplexity[None], (perplexity,))
    return Bandwidths(flat.probabilities.reshape(n, k), flat.sigma, flat.perplexity)
