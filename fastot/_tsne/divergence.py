"""The objective of t-SNE."""

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.tsne.exact import edge_divergence
from fastot._kernels.tsne.rows import sparse_rows
from fastot._model import inputs, labelling
from fastot._runtime import threads
from fastot._runtime.team import Team
from fastot._tsne import matrices
from fastot._tsne.forces import exact_log_z
from fastot._tsne.matrices import Csr


def checked_dof(dof: object) -> float:
    """The degrees of freedom of the map's kernel: positive, and possibly infinite."""
    value = inputs.real(dof, "dof")
    if value < 1e-6:
        raise ValueError(f"dof must be positive (at least 1e-6) or inf, not {dof!r}")
    return value


def attraction_term(team: Team, P: Csr, coords: Floats, dof: float) -> float:
    """Σ p·log(p / w), the part of the divergence that attraction lowers."""
    terms = np.zeros(len(coords))
    edge_divergence(team, frozen(coords), sparse_rows(P), dof, terms)
    return float(terms.sum())


def divergence(team: Team, P: Csr, coords: Floats, dof: float, log_z: float) -> float:
    """KL(P‖Q) = Σ p·log(p / w) + log Z, for a P that sums to 1."""
    return max(float(attraction_term(team, P, coords, dof) + log_z), 0.0)


def kl_divergence(
    P: "ArrayLike | Csr", coords: ArrayLike, *, dof: float = 1.0, n_jobs: int | None = None
) -> float:
    """KL(P‖Q) = Σ pᵢⱼ log(pᵢⱼ / qᵢⱼ) of a map, with qᵢⱼ ∝ (1 + |yᵢ − yⱼ|²/dof)^(−dof).

    Q is summed over all pairs i ≠ j, in O(n²) time and O(n) memory.

    Parameters
    ----------
    P : array-like or sparse matrix of shape (n, n)
        Joint probabilities, as from `affinities`. The diagonal is ignored, and the rest is scaled
        to sum to 1.
    coords : array-like of shape (n, n_components)
        The map.
    dof : float
        1 for t-SNE, inf for the Gaussian kernel of symmetric SNE.
    n_jobs : int, optional
        Threads. All cores by default.

    Examples
    --------
    >>> import fastot
    >>> P = [[0, 0.25, 0], [0.25, 0, 0.25], [0, 0.25, 0]]
    >>> round(fastot.kl_divergence(P, [[0.0], [1.0], [2.0]]), 4)
    0.1823
    """
    dof = checked_dof(dof)
    points = inputs.floats(coords, "coords", ndim=2)
    inputs.require_finite(points, "coords")
    inputs.refuse_first(points, np.abs(points) > 1e100, "coords", "scale the map down")
    labelling.require_same_rows(P, "the rows of P", coords, "those of coords")
    joint = matrices.weights(P, "P")
    if len(points) != joint.shape[0] or len(points) < 2:
        raise ValueError(
            f"coords has {len(points)} rows and P has {joint.shape[0]}; "
            "both need a row for each of at least 2 points"
        )
    joint.data /= joint.data.sum()
    return threads.run(
        lambda team: divergence(team, joint, points, dof, exact_log_z(team, points, dof)), n_jobs
    )
