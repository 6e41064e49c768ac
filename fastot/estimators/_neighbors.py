"""Estimators on the exact neighbour index."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastot._kernels.base.types import Floats, Ints
from fastot._metrics.metrics import Metric
from fastot._model import inputs
from fastot._neighbors.index import NeighborIndex
from fastot._neighbors.result import Neighbors
from fastot.estimators._base import MetricEstimator


class _Indexed(MetricEstimator):
    _learnt = "index_"
    metric: Metric
    n_neighbors: int
    n_jobs: int | None
    progress: bool | None

    def _build(self, X: object) -> None:
        inputs.integer(self.n_neighbors, "n_neighbors")
        self.index_ = NeighborIndex(X, metric=self.metric)
        self.n_samples_fit_ = len(self.index_)

    def _query(self, X: object, k: int) -> Neighbors:
        check_is_fitted(self)
        X = None if X is None else self._read(X, fitting=False)
        return self.index_.query(X, k, n_jobs=self.n_jobs, progress=self.progress)

    def kneighbors(
        self, X: object = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Floats, Ints] | Ints:
        """The (n, k) distances and indices of the nearest training items, or the indices alone.

        Without `X`, each training item is a query, and leaves itself out.
        """
        with_distances = inputs.flag(return_distance, "return_distance")
        near = self._query(X, self.n_neighbors if n_neighbors is None else n_neighbors)
        return (near.distances, near.indices) if with_distances else near.indices


@dataclass(eq=False, repr=False)
class NeighborsClassifier(ClassifierMixin, _Indexed):
    """A vote among the exact nearest neighbours under a transport metric.

    Parameters
    ----------
    metric : EMD, Sinkhorn or Sliced
    n_neighbors : int
    weights : {"uniform", "distance"}
        "distance" weighs a vote by one over its distance; neighbours at 0 then vote alone.
    n_jobs, progress
        As in `pairwise`.

    Attributes
    ----------
    classes_ : ndarray
    index_ : NeighborIndex

    Examples
    --------
    >>> import fastot
    >>> from fastot.estimators import NeighborsClassifier
    >>> model = NeighborsClassifier(fastot.EMD(fastot.Grid(4)), n_neighbors=1)
    >>> model.fit([[1, 0, 0, 0], [0, 0, 0, 1]], [5, 7]).predict([[0, 0, 1, 0]])
    array([7])
    """

    _stored_as = "estimators.NeighborsClassifier"
    metric: Metric
    _: KW_ONLY
    n_neighbors: int = 5
    weights: str = "uniform"
    n_jobs: int | None = None
    progress: bool | None = None

    def fit(self, X: object, y: ArrayLike) -> Self:
        """Index the items `X`, which are as in `pairwise`, and keep their labels `y`."""
        inputs.choice(self.weights, "weights", ("uniform", "distance"))
        X = self._read(X, fitting=True)
        classes, codes = np.unique(self._read_labels(X, y), return_inverse=True)
        self._build(X)
        self.classes_, self._codes = classes, codes
        return self

    def predict_proba(self, X: object) -> Floats:
        """The (n, n_classes) shares of the vote. `X` may be None, as in `kneighbors`."""
        distances, indices = self.kneighbors(X)
        votes = np.ones(distances.shape)
        if self.weights == "distance":
            inputs.refuse_first(distances, distances < 0, "distance", 'use weights="uniform"')
            np.divide(distances[:, :1], distances, out=votes, where=distances > 0)
        shares = np.zeros((len(votes), len(self.classes_)))
        np.add.at(shares, (np.arange(len(votes))[:, None], self._codes[indices]), votes)
        return shares / shares.sum(axis=1, keepdims=True)

    def predict(self, X: object) -> np.ndarray:
        """The label of each item. A tie goes to the first of `classes_`."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]


@dataclass(eq=False, repr=False)
class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Indexed):
    """Items to a sparse graph of their exact neighbours, for ``metric="precomputed"``.

    As in scikit-learn's `KNeighborsTransformer`, a row holds ``n_neighbors + 1`` distances, since a
    training item is its own first neighbour. `fit_transform` stores that distance as 0.

    Parameters
    ----------
    metric : EMD, Sinkhorn or Sliced
    n_neighbors : int
    n_jobs, progress
        As in `pairwise`.

    Attributes
    ----------
    index_ : NeighborIndex

    Examples
    --------
    >>> import fastot, numpy as np
    >>> from fastot.estimators import NeighborsTransformer
    >>> graph = NeighborsTransformer(fastot.EMD(fastot.Grid(9)), n_neighbors=2)
    >>> graph.fit_transform(np.eye(9)).data[:3]
    array([0., 1., 2.])
    """

    _stored_as = "estimators.NeighborsTransformer"
    metric: Metric
    _: KW_ONLY
    n_neighbors: int = 5
    n_jobs: int | None = None
    progress: bool | None = None

    def fit(self, X: object, y: object = None) -> Self:
        """Index the items `X`, which are as in `pairwise`."""
        self._build(self._read(X, fitting=True, least=2))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: object) -> csr_array:
        """The graph from the items `X` to the training items."""
        return self._query(X, self.n_neighbors + (X is not None)).graph()

    def fit_transform(self, X: object, y: object = None) -> csr_array:
        """The graph of the training items, solving no pair twice."""
        return self.fit(X)._query(None, self.n_neighbors).graph()
