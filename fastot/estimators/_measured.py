"""Neighbours for t-SNE under any of scikit-learn's metrics."""

from collections.abc import Callable

import numpy as np
from sklearn.neighbors import NearestNeighbors

from fastot._model import inputs
from fastot._runtime import threads
from fastot._stored import Stored
from fastot._tsne import matrices
from fastot._tsne.matrices import Csr, Matrix
from fastot._tsne.vectors import Vectors


class SklearnVectors(Stored):
    """A `Source` of checked vectors, which it keeps a copy of."""

    _stored_as, _kept = "estimators.measured", ("n", "items", "metric", "parameters")

    def __init__(
        self, X: Matrix, metric: str | Callable[..., float], parameters: dict[str, object] | None
    ) -> None:
        self.n, self.items, self.metric = X.shape[0], X.copy(), metric
        self.parameters = dict(parameters or {})
        # `pairwise_distances` takes these from the data. New items must be measured alike.
        if metric == "seuclidean" and "V" not in self.parameters:
            self.parameters["V"] = np.var(X, axis=0, ddof=1)
        if metric == "mahalanobis" and not self.parameters:
            self.parameters["VI"] = np.linalg.inv(np.atleast_2d(np.cov(X.T)))

    @property
    def points(self) -> "Matrix | None":
        """What a start by PCA reads, unless values are missing."""
        points = self.items.astype(float)
        return points if inputs.is_sparse(points) or np.isfinite(points).all() else None

    def neighbors(self, Q: object, k: int, n_jobs: int | None, progress: bool | None) -> Csr:
        parameters = dict(self.parameters)
        p = parameters.pop("p", 2)
        if self.metric in ("l2", "minkowski", "sqeuclidean") and p == 2 and not parameters:
            # scikit-learn expands the square, which cancels far from the origin.
            graph = Vectors(self.items, False, "exact", 0).neighbors(Q, k, n_jobs, progress)
            graph.data **= 1 + (self.metric == "sqeuclidean")
            return graph
        search = NearestNeighbors(
            algorithm="brute",
            metric=self.metric,
            p=p,
            metric_params=parameters or None,
            n_jobs=threads.count(n_jobs),
        )
        distances, indices = search.fit(self.items).kneighbors(Q, k)
        graph = matrices.graph(np.array(distances, float), indices.astype(np.int32), self.n)
        matrices.check_distances(graph, "the metric's value")
        return graph
