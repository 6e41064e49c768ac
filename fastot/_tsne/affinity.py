"""The first stage: from items to the joint probabilities P."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._metrics.metrics import Metric
from fastot._model import inputs
from fastot._model.distances import GivenDistance
from fastot._runtime import memory
from fastot._stored import Stored
from fastot._tsne import matrices, sources
from fastot._tsne import perplexity as bandwidths
from fastot._tsne.matrices import Csr

Perplexity = float | Sequence[float] | np.ndarray

_BYTES_AN_EDGE = 48  # at the peak, while P is made symmetric
_BYTES_A_NEW_EDGE = 24  # a distance, a probability and an index
_PLACING_PERPLEXITY = 5


def is_affinity(metric: object) -> bool:
    """Whether `metric` says that the items are a ready P."""
    return isinstance(metric, str) and metric == "affinity"


def perplexities_of(perplexity: Perplexity, most: int, limit: str) -> tuple[float, ...]:
    """One perplexity or a list of them, checked."""
    several = list(cast(Sequence[float], perplexity)) if np.ndim(perplexity) == 1 else [perplexity]
    if not several:
        raise ValueError("perplexity is empty; give a number or a list of numbers")
    return tuple(bandwidths.checked(value, most, limit) for value in several)


def conditional(
    graph: Csr, perplexities: tuple[float, ...], squared: bool, name: str, n_jobs: int | None
) -> Floats:
    """Replace a graph's distances by p(j|i), averaged over the perplexities. Returns the sigmas."""
    counts = np.diff(graph.indptr)
    if (counts < max(perplexities)).any():
        row = counts.argmin()
        raise ValueError(
            f"row {row} of {name} has {counts[row]} neighbours, too few for perplexity "
            f"{max(perplexities):g}; store more neighbours or lower the perplexity"
        )
    distances = graph.data
    sigma, reached = np.empty((2, len(perplexities), len(counts)))
    for scale, perplexity in enumerate(perplexities):
        found = bandwidths.calibrate(graph.indptr, distances, perplexity, squared, n_jobs)
        sigma[scale], reached[scale] = found.sigma, found.perplexity
        if scale == 0:
            graph.data = found.probabilities
        else:
            graph.data += (found.probabilities - graph.data) / (scale + 1)
    bandwidths.warn_of_misses(reached, perplexities)
    return sigma


def joint(weights: Csr) -> Csr:
    """W + Wᵀ, scaled to sum to 1."""

    def symmetrize() -> Csr:
        transposed = weights.T.tocsr()
        # Transposing twice is the quickest way to sort the rows.
        P = transposed + (weights if weights.has_sorted_indices else transposed.T.tocsr())
        P.data /= P.data.sum()
        P.eliminate_zeros()
        return P

    return matrices.interruptibly(symmetrize)


@dataclass(frozen=True)
class Neighborhoods(Stored):
    """How items become probabilities. A map keeps this, to treat new items alike."""

    _stored_as = "neighborhoods"
    source: sources.Source
    squared: bool

    @classmethod
    def of(cls, X: object, metric: object, squared: bool | None, neighbors: str, seed: int) -> Self:
        if squared is None:
            squared = getattr(metric, "_is_squared", False)
        squared = inputs.flag(squared, "squared")
        source = sources.choose(X, metric, neighbors, seed)
        if source.n < 2:
            raise ValueError(f"X must hold at least 2 points, not {source.n}")
        return cls(source, squared)

    def fit(
        self,
        perplexity: Perplexity,
        k: int | None,
        all_pairs: bool,
        n_jobs: int | None,
        progress: bool | None,
    ) -> tuple[Csr, Floats]:
        """P and the bandwidths. Without `k`, over `all_pairs` or else over 3·perplexity."""
        n = self.source.n
        stored = getattr(self.source, "stored", None)
        perplexities = perplexities_of(perplexity, n - 1, "the other points")
        if k is not None:
            k = min(inputs.integer(k, "k"), n - 1)
            bandwidths.checked(max(perplexities), k, "k, the number of neighbours")
        elif all_pairs or stored is not None:
            k = n - 1
        else:
            k = min(math.ceil(3 * max(perplexities)), n - 1)
        memory.require(
            _BYTES_AN_EDGE * (n * k if stored is None else stored),
            f"P for {n:,} points with {k:,} neighbours each",
            'use method="fast" or a smaller k' if all_pairs else "use a smaller k or perplexity",
        )
        graph = self.source.neighbors(None, k, n_jobs, progress)
        sigma = conditional(graph, perplexities, self.squared, "X", n_jobs)
        return joint(graph), sigma if np.ndim(perplexity) else sigma[0]

    def rows(
        self,
        X_new: object,
        perplexity: Perplexity | None,
        n_jobs: int | None,
        progress: bool | None,
    ) -> Csr:
        """p(j|i) from new items i to the map's items j, each row sorted."""
        n = self.source.n
        if X_new is None:
            raise TypeError("X_new must hold the items to place, not None")
        if perplexity is None:
            perplexity = min(_PLACING_PERPLEXITY, n)
        perplexities = perplexities_of(perplexity, n, "the points of the map")
        k = min(math.ceil(3 * max(perplexities)), n)
        count = matrices.count_rows(X_new)
        is_graph = isinstance(self.source, sources.Precomputed) and inputs.is_sparse(X_new)
        memory.require(
            _BYTES_A_NEW_EDGE * (cast(Csr, X_new).nnz if is_graph else count * k),
            f"placing the {count:,} items of X_new by {k:,} neighbours each",
            "transform a part at a time, which gives the same places, or lower perplexity",
        )
        graph = self.source.neighbors(X_new, k, n_jobs, progress)
        graph.sort_indices()  # The order of a search's results depends on the batch.
        conditional(graph, perplexities, self.squared, "X_new", n_jobs)
        return graph


def ready_rows(X_new: object, n: int) -> Csr:
    """p(j|i) from the caller's affinities between new items and the map's n."""
    P = matrices.weights(X_new, "X_new", n)
    counts = np.diff(P.indptr)
    if not counts.all():
        raise ValueError(f"row {counts.argmin()} of X_new has no positive affinity to place it by")
    matrices.by_row(np.divide, P, np.add.reduceat(P.data, P.indptr[:-1]))
    return P


def affinities(
    X: object,
    perplexity: Perplexity = 30.0,
    *,
    metric: GivenDistance | Metric = "euclidean",
    k: int | None = None,
    squared: bool | None = None,
    neighbors: str = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Csr:
    """The joint probabilities of t-SNE, P = (p(j|i) + p(i|j)) / 2n, over k neighbours.

    Parameters
    ----------
    X : array-like, sparse matrix or list
        The n items along the first axis, or their (n, n) distances or affinities.
    perplexity : float or list of float
        Between 1 and n − 1. With a list, p(j|i) is the mean over its values.
    metric : str, function, Distance or a transport metric
        For vectors, any distance that `Points` takes; or "precomputed" or "affinity".
        Precomputed distances are dense, or a sparse graph whose stored entries, zeros included,
        are the neighbours. Affinities are made symmetric and scaled to sum to 1. The diagonal of
        either is ignored.
    k : int, optional
        Neighbours of each point, at most n − 1: by default 3·perplexity, or all of a sparse graph.
    squared : bool, optional
        Whether the distances are squared already. By default, true only for a transport metric
        on ``"sqeuclidean"``.
    neighbors : {"auto", "exact", "approximate", "pynndescent"}
        How to search among vectors. "approximate" finds at least 95% of the true neighbours, and
        "auto" takes it above 100,000 points, where it is the quicker. PyNNDescent is an extra.
    n_jobs : int, optional
        Threads. All cores by default.
    progress : bool, optional
        Whether to show a bar. By default, on a terminal once the work proves long.

    Returns
    -------
    scipy.sparse.csr_array of shape (n, n)
        Symmetric, with an empty diagonal and a sum of 1.

    Examples
    --------
    >>> import fastot
    >>> fastot.affinities([[0.0], [1.0], [3.0]], perplexity=2).toarray().round(3)
    array([[0.   , 0.167, 0.167],
           [0.167, 0.   , 0.167],
           [0.167, 0.167, 0.   ]])
    """
    if is_affinity(metric):
        return joint(matrices.weights(X, "X"))
    neighborhoods = Neighborhoods.of(X, metric, squared, neighbors, 0)
    return neighborhoods.fit(perplexity, k, False, n_jobs, progress)[0]
