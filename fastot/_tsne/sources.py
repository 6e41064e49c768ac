"""Where neighbours come from: vectors, precomputed distances or a transport metric."""

from typing import Protocol, runtime_checkable

import numpy as np

from fastot._kernels.base.nearest import Nearest
from fastot._kernels.base.types import frozen
from fastot._kernels.tsne.blocks import offer_block
from fastot._matrix.pairwise import pairwise
from fastot._metrics.metrics import Metric
from fastot._model import inputs, labelling
from fastot._model.distances import distance_of, is_distance, read_distance
from fastot._neighbors.index import NeighborIndex
from fastot._runtime import memory, threads
from fastot._stored import Stored
from fastot._tsne import matrices
from fastot._tsne.approximate import empty_heaps
from fastot._tsne.matrices import Csr, Matrix
from fastot._tsne.measured import Chords, Measured, rises_with_chords
from fastot._tsne.vectors import Vectors

_SHARE_BEYOND_PRUNING = 0.25  # With this many neighbours, bounds rule out too few pairs to pay.


@runtime_checkable
class Source(Protocol):
    """The n items of a map. A source pickles, and owns whatever it needs for later queries."""

    n: int

    def neighbors(self, Q: object, k: int, n_jobs: int | None, progress: bool | None) -> Csr:
        """The distances from each query to its k nearest items, ties going to the lower index.

        Without `Q`, the items are the queries and each leaves itself out.
        """


def _nearest_dense(distances: np.ndarray, k: int, skip_diagonal: bool) -> Csr:
    m, n = distances.shape
    found = empty_heaps(m, k)
    for rows in memory.row_blocks(m, n):
        block = frozen(np.maximum(matrices.dense_block(distances, rows, None), 0.0, order="C"))
        heaps = Nearest(found.values[rows], found.labels[rows])
        offer_block(threads.SOLO, block, 0, rows.start if skip_diagonal else -m, heaps)
    graph = matrices.graph(found.values, found.labels, n)
    graph.sort_indices()
    return graph


def _nearest_stored(graph: Csr, k: int) -> Csr:
    if np.diff(graph.indptr).max(initial=0) <= k:
        return graph
    rows = matrices.row_of_entries(graph)
    wanted = np.empty(graph.nnz, bool)
    wanted[np.lexsort((graph.data, rows))] = np.arange(graph.nnz) - graph.indptr[rows] < k
    return matrices.keep(graph, wanted)


def nearest(distances: Matrix, k: int, name: str, skip_diagonal: bool) -> Csr:
    """Check a dense or CSR matrix of distances, and keep at most the k least of each row."""
    if isinstance(distances, np.ndarray):
        matrices.check_distances(distances, name, skip_diagonal=skip_diagonal)
        return _nearest_dense(distances, k, skip_diagonal)

    def from_graph() -> Csr:
        graph = matrices.without_diagonal(distances) if skip_diagonal else distances
        matrices.check_distances(graph, name)
        return _nearest_stored(graph, k)

    return matrices.interruptibly(from_graph)


class Precomputed(Stored):
    """Distances from the caller. They are read once, and not kept."""

    _stored_as, _kept = "precomputed", ("n", "_columns")

    def __init__(self, X: object) -> None:
        distances = matrices.table(X, "X")
        self.n, self._distances = distances.shape[0], distances
        self.stored = None if isinstance(distances, np.ndarray) else distances.nnz
        if distances.shape[1] != self.n:
            raise ValueError(
                f'with metric="precomputed", X must be square, not of shape {distances.shape}'
            )
        labelling.require_square_order(X, "X")
        self._columns = labelling.kept(labelling.of(X, "X")[-1:])

    def neighbors(self, Q: object, k: int, n_jobs: int | None, progress: bool | None) -> Csr:
        if Q is None:
            distances, self._distances = self._distances, None
            return nearest(distances, k, "X", True)
        distances = matrices.table(Q, "X_new")
        matrices.require_columns(distances, self.n, "X_new")
        labelling.require_order(self._columns, "X", labelling.of(Q, "X_new"), "X_new")
        return nearest(distances, k, "X_new", False)


class Transported(Stored):
    """Items under a transport metric. Only the index keeps them beyond the first search."""

    _stored_as, _kept = "transported", ("n", "_index")
    _items: object = None

    def __init__(self, X: object, metric: Metric) -> None:
        self._items, self._index = X, NeighborIndex(X, metric=metric)
        self.n = len(self._index)

    def neighbors(self, Q: object, k: int, n_jobs: int | None, progress: bool | None) -> Csr:
        metric, name = self._index.metric, "the metric's value"
        if Q is None:
            items, self._items = self._items, None
            if items is not None and k >= _SHARE_BEYOND_PRUNING * self.n:
                distances = pairwise(items, metric=metric, n_jobs=n_jobs, progress=progress)
                return nearest(distances, k, name, True)
        else:
            metric._collect(Q, "X_new")  # so that its errors name it
        found = self._index.query(Q, k, n_jobs=n_jobs, progress=progress)
        graph = matrices.graph(found.distances.copy(), found.indices.copy(), self.n)
        matrices.check_distances(graph, name)
        return graph


def choose(X: object, metric: object, neighbors: str, seed: int) -> Source:
    """The source for `X` under `metric`. An adapter may pass its own source as the metric."""
    inputs.choice(neighbors, "neighbors", ("auto", "exact", "approximate", "pynndescent"))
    if isinstance(metric, str) and metric in ("euclidean", "cosine"):
        return Vectors(X, metric == "cosine", neighbors, seed)
    distance = None
    if is_distance(metric) and not isinstance(metric, Source) and metric != "precomputed":
        distance = distance_of(read_distance(metric, "metric", ("precomputed", "affinity")))
        if rises_with_chords(distance):
            return Chords(X, distance, neighbors, seed)
    if neighbors not in ("auto", "exact"):
        raise ValueError(
            f'neighbors="{neighbors}" needs metric="euclidean", "cosine", or another distance that '
            'has Euclidean neighbours: "sqeuclidean", "correlation" or "haversine"'
        )
    if distance is not None:
        return Measured(X, distance)
    if isinstance(metric, str):
        return Precomputed(X)
    if isinstance(metric, Metric):
        return Transported(X, metric)
    if isinstance(metric, Source):
        return metric
    raise TypeError(
        'metric must be a distance such as "euclidean", a function, "precomputed", "affinity" or a '
        f"transport metric such as fastot.EMD(cost), not {metric!r}"
    )
