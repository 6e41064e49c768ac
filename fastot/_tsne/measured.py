"""Neighbours among vectors under any `Distance`: by Euclidean chords, or by measuring all pairs."""

import math

import numpy as np

from fastot._kernels.base.nearest import Nearest
from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.tsne.blocks import offer_block
from fastot._model.distances import Distance
from fastot._model.point_sets import point_geometry
from fastot._runtime import progress as bars
from fastot._runtime import threads
from fastot._runtime.team import Stopped, Team
from fastot._tsne import approximate, matrices
from fastot._tsne.matrices import Csr, Matrix
from fastot._tsne.vectors import Features, Vectors, as_dense, peak, read_vectors

_ROWS, _COLUMNS = 512, 2048  # of a block of distances


def rises_with_chords(distance: Distance) -> bool:
    """Whether its neighbours are the Euclidean ones, at least once the points are on a sphere."""
    return distance.period is None and (distance._record.norm == 2 or distance.name == "haversine")


class Chords(Vectors):
    """Points under a distance that `rises_with_chords`."""

    _stored_as, _version = "chords", 1
    _kept = *Vectors._kept, "_distance"

    def __init__(self, X: object, distance: Distance, search: str, seed: int) -> None:
        self._distance = distance
        super().__init__(X, distance.name == "cosine", search, seed)

    def _read(self, X: object, name: str) -> Matrix:
        points, embedding = super()._read(X, name), self._distance._record.embedding
        if self._cosine or not embedding:
            return points
        self._distance._require(points := as_dense(points, name), name)
        return np.ascontiguousarray(embedding.embed(points))

    def neighbors(self, Q: object, k: int, n_jobs: int | None, progress: bool | None) -> Csr:
        graph, record = super().neighbors(Q, k, n_jobs, progress), self._distance._record
        with np.errstate(over="ignore"):
            if not record.norm:
                graph.data = 2 * np.arcsin(np.minimum(graph.data / 2, 1))
            elif not self._cosine:
                graph.data = record.factor * graph.data**record.degree
            graph.data **= self._distance.power
        matrices.check_distances(graph, "the distance")
        return graph


class Measured(Features):
    """Points under any other distance. It is measured from each query to every point."""

    _stored_as, _kept = "measured", ("n", "_items", "_distance", "_labels", "_features")

    def __init__(self, X: object, distance: Distance) -> None:
        self._distance = distance
        self._items = self._read(X, "X")
        self.n = len(self._items)
        self._keep_features(X)

    def _read(self, X: object, name: str) -> Floats:
        self._distance._require(points := as_dense(read_vectors(X, name), name), name)
        return frozen(points)

    @property
    def points(self) -> Floats:
        """What a start by PCA reads."""
        return np.ldexp(self._items, -math.frexp(peak(self._items))[1])

    def neighbors(self, Q: object, k: int, n_jobs: int | None, progress: bool | None) -> Csr:
        queries = self._items if Q is None else self._read(Q, "X_new")
        if Q is not None:
            self._require_features(Q, queries, self._items)
        found = approximate.empty_heaps(len(queries), k)
        if len(queries):
            with bars.bar(len(queries), "point", progress) as advance:
                threads.run(lambda team: self._search(team, queries, found), n_jobs, advance)
        graph = matrices.graph(found.values, found.labels, self.n)
        matrices.check_distances(graph, "the distance")
        np.maximum(graph.data, 0.0, out=graph.data)
        return graph

    def _search(self, team: Team, queries: Floats, found: Nearest) -> None:
        are_items = queries is self._items
        geometry = point_geometry(queries, None if are_items else self._items, self._distance)
        for top in range(0, len(queries), _ROWS):
            rows = np.arange(top, min(top + _ROWS, len(queries)), dtype=np.uint32)
            heaps = Nearest(found.values[top : top + _ROWS], found.labels[top : top + _ROWS])
            for left in range(0, self.n, _COLUMNS):
                columns = np.arange(left, min(left + _COLUMNS, self.n), dtype=np.uint32)
                block = frozen(geometry.costs(team, rows, columns))
                if not offer_block(team, block, left, top if are_items else -_ROWS, heaps):
                    raise Stopped
        found.values[:] *= geometry.unit
