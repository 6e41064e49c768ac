"""Neighbours among vectors, dense or sparse, by Euclidean or cosine distance."""

import math
from typing import ClassVar

import numpy as np

from fastot._kernels.base.nearest import Nearest
from fastot._kernels.base.types import Floats
from fastot._kernels.tsne.neighbors import FARTHEST, SparseSearch, search_sparse
from fastot._kernels.tsne.rows import sparse_rows
from fastot._model import inputs, labelling
from fastot._runtime import extras, memory, threads
from fastot._runtime import progress as bars
from fastot._runtime.team import Team
from fastot._stored import Stored
from fastot._tsne import approximate, matrices
from fastot._tsne.bulk import Bulk, squared_lengths
from fastot._tsne.matrices import Csr, Matrix, values_of
from fastot._tsne.regions import search_regions

# Up to so many points or axes, or if more of the points must be searched, "auto" is exact.
_EXACT_POINTS, _EXACT_AXES, _SEARCHED_SHARE = 100_000, 8, 0.5
# Sparse rows are searched as dense ones from this share of entries, or up to so many axes.
_DENSE_SHARE, _DENSE_AXES, _DENSE_ENTRIES = 0.02, 128, 1 << 27
_FARTHEST_QUERY = 1e12  # in units of the data's extent
_LARGEST_ORDINARY_EXPONENT = 333  # Data up to 1e100 loses only distances below 1e-54 to its scale.


def as_dense(points: Matrix, name: str) -> Floats:
    if isinstance(points, np.ndarray):
        return points
    memory.require(8 * math.prod(points.shape), f"a dense copy of {name}", "pass fewer rows")
    return points.toarray()


def _is_better_dense(points: Csr) -> bool:
    size = math.prod(points.shape)
    is_filled = points.nnz >= _DENSE_SHARE * size or points.shape[1] <= _DENSE_AXES
    return is_filled and size <= max(_DENSE_ENTRIES, 4 * points.nnz)


def read_vectors(X: object, name: str, cosine: bool = False) -> Matrix:
    """Our own finite float64 copy, a row an item. Under the cosine, the rows have length 1."""
    if inputs.is_sparse(X):
        points: Csr = matrices.table(X, name)
        remedy = "drop or replace values that are not finite"
        inputs.refuse_stored(points, ~np.isfinite(points.data), name, remedy)
        points = as_dense(points, name) if _is_better_dense(points) else points
    else:
        given = inputs.real_array(X, name)
        memory.require(8 * given.size, f"a float64 copy of {name}", "pass fewer points")
        points = np.array(given, np.float64, order="C")
        if points.ndim < 2:
            raise ValueError(
                f"{name} must have a row for each point, but has shape {points.shape}; "
                "reshape it to (n, 1) for one feature, or to (1, d) for one point"
            )
        inputs.require_finite(points, name)
        points = points.reshape(len(points), math.prod(points.shape[1:]))
    if points.shape[1] == 0:
        raise ValueError(f"{name} must have at least one feature, but has shape {points.shape}")
    if cosine and points.shape[0]:
        peaks = abs(points).max(axis=1)
        peaks = peaks.toarray().ravel() if inputs.is_sparse(peaks) else peaks
        if not peaks.all():
            raise ValueError(
                f"row {peaks.argmin()} of {name} is all zeros, so it has no cosine distance; "
                'drop it or use metric="euclidean"'
            )
        matrices.by_row(np.divide, points, peaks)  # first, so that no square overflows
        matrices.by_row(np.divide, points, np.sqrt((points * points).sum(axis=1)))
    return points


def peak(points: Matrix) -> float:
    return max(values_of(points).max(initial=0.0), -values_of(points).min(initial=0.0))


class Features(Stored):
    """Remembers the columns of a table, which new rows must have too."""

    def _keep_features(self, X: object) -> None:
        self._labels = list(X.columns) if hasattr(X, "columns") else None
        self._features = labelling.kept(labelling.of(X, "X")[-1:])

    def _require_features(self, Q: object, queries: Matrix, points: Matrix) -> None:
        if queries.shape[1] != points.shape[1]:
            raise ValueError(f"X_new has {queries.shape[1]} features, but X had {points.shape[1]}")
        if self._labels is not None and list(getattr(Q, "columns", self._labels)) != self._labels:
            raise ValueError(
                "the columns of X_new differ from those of X; select them in X's order"
            )
        labelling.require_order(self._features, "X", labelling.of(Q, "X_new"), "X_new")


class Vectors(Features):
    """Points in a vector space. They are kept at a scale where no square overflows."""

    _stored_as = "vectors"
    _kept: ClassVar[tuple[str, ...]] = ("points", "n", "_labels", "_features", "_cosine")
    _kept += "_exponent", "_search", "_seed"
    _version = 2

    def __init__(self, X: object, cosine: bool, search: str, seed: int) -> None:
        self._cosine, self._search, self._seed = cosine, search, seed
        self.points = self._read(X, "X")
        if search == "approximate" and inputs.is_sparse(self.points):
            raise ValueError(
                'neighbors="approximate" needs dense vectors; reduce X with TruncatedSVD first, '
                'or use "exact" or "pynndescent"'
            )
        self.n = self.points.shape[0]
        self._keep_features(X)
        self._exponent = 0 if cosine else math.frexp(peak(self.points))[1]
        np.ldexp(values_of(self.points), -self._exponent, out=values_of(self.points))

    def _read(self, X: object, name: str) -> Matrix:
        return read_vectors(X, name, self._cosine)

    def neighbors(self, Q: object, k: int, n_jobs: int | None, progress: bool | None) -> Csr:
        """The distances from each query to its k nearest; without `Q`, from each point."""
        queries = self.points if Q is None else self._read_queries(Q)
        if Q is None and self._search == "pynndescent" and k < self.n - 1:
            found = self._descend(k)
        else:
            found = approximate.empty_heaps(queries.shape[0], k)
            search = self._search_sparse if inputs.is_sparse(queries) else self._search_dense
            if len(found.values):
                with bars.bar(len(found.values), "point", progress) as advance:
                    threads.run(lambda team: search(team, queries, found), n_jobs, advance)
        if self._exponent > _LARGEST_ORDINARY_EXPONENT:
            self._require_measured(queries, found)
        squared = found.values
        if self._cosine:
            squared *= 0.5
        else:
            np.ldexp(np.sqrt(squared, out=squared), self._exponent, out=squared)
        return matrices.graph(squared, found.labels, self.n)

    def _require_measured(self, queries: Matrix, found: Nearest) -> None:
        """Raise if scaling a far point into range has made different neighbours look equal."""
        rows, places = np.nonzero(found.values < np.finfo(float).tiny)
        for part in memory.row_blocks(rows.size, queries.shape[1]):
            if peak(queries[rows[part]] - self.points[found.labels[rows[part], places[part]]]):
                raise ValueError(
                    "float64 cannot measure the closest points beside the largest values of X, "
                    f"which are near 2**{self._exponent}; drop the farthest points"
                )

    def _read_queries(self, Q: object) -> Matrix:
        from scipy import sparse

        queries = self._read(Q, "X_new")
        self._require_features(Q, queries, self.points)
        if peak(queries) > _FARTHEST_QUERY * 2.0 ** min(self._exponent, 1023):
            row = abs(queries).argmax() // queries.shape[1]
            raise ValueError(
                f"row {row} of X_new is over 1e12 times as large as X; "
                "scale it as X was scaled, or drop it"
            )
        np.ldexp(values_of(queries), -self._exponent, out=values_of(queries))
        is_sparse = inputs.is_sparse(self.points)
        return sparse.csr_array(queries) if is_sparse else as_dense(queries, "X_new")

    def _search_dense(self, team: Team, queries: Floats, found: Nearest) -> None:
        is_large = self.n > _EXACT_POINTS and self.points.shape[1] > _EXACT_AXES
        if self._search == "approximate" or (self._search == "auto" and is_large):
            index = approximate.Index(team, self.points, found.values.shape[1], self._seed)
            if self._search == "approximate" or index.share < _SEARCHED_SHARE:
                return index.search(queries, found)
        return search_regions(team, self.points, queries, found)

    def _search_sparse(self, team: Team, queries: Csr, found: Nearest) -> None:
        points: Csr = self.points
        rows, columns, own = sparse_rows(points), sparse_rows(points.T.tocsr()), queries is points
        job = SparseSearch(sparse_rows(queries), rows, columns, squared_lengths(points), own)
        search_sparse(team, job, found)

    def _descend(self, k: int) -> Nearest:
        """Approximate neighbours by PyNNDescent, on one thread: its result depends on the count."""
        from scipy import sparse

        bulk = Bulk(self.points)
        points = bulk.offsets(self.points)
        np.clip(values_of(points) / bulk.radius, -FARTHEST, FARTHEST, out=values_of(points))
        points = (sparse.csr_matrix(points) if inputs.is_sparse(points) else points).astype("f4")
        with threads.guest("PyNNDescent", 'use neighbors="exact"'):
            library = extras.load("pynndescent", "pynndescent")
            index = library.NNDescent(points, n_neighbors=k + 1, random_state=self._seed, n_jobs=1)
            labels = index.neighbor_graph[0]
        if labels.min() < 0:
            raise ValueError('PyNNDescent found too few neighbours in X; use neighbors="exact"')
        others = labels != np.arange(self.n)[:, None]
        others[others.all(axis=1), -1] = False  # Among duplicates, a point may miss itself.
        labels, squared = labels[others].reshape(self.n, k), np.empty((self.n, k))
        for rows in memory.row_blocks(self.n, -(-values_of(points).size // self.n)):
            own = self.points[rows]
            for rank in range(k):  # Float32 has only steered.
                squared[rows, rank] = squared_lengths(own - self.points[labels[rows, rank]])
        return Nearest(squared, labels)
