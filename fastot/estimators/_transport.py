"""Domain adaptation: rows are carried to where another sample lies."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import MAX_ITER
from fastot._model import labelling
from fastot._model.collection import cloud, cloud_columns
from fastot._model.costs import Points
from fastot._model.distances import GivenDistance, distance_of, read_distance
from fastot._solvers.emd import emd
from fastot._solvers.sinkhorn import sinkhorn
from fastot._tsne.vectors import Vectors
from fastot.estimators._base import StoredEstimator, require_plain_array

_SURROUNDINGS = 8  # training rows


@dataclass(eq=False, repr=False)
class TransportMap(OneToOneFeatureMixin, TransformerMixin, StoredEstimator):
    """Carries rows to the domain of `target`, along the optimal plan from the training rows.

    A training row goes to the mean of its targets. Any other row moves as its eight nearest
    training rows do, which count by their inverse squared Euclidean distances.

    Parameters
    ----------
    target : array_like of shape (m, d), or (points, weights)
        A sample of the other domain, with the columns of X.
    cost : str, function or Distance
        As in `Points`. Points on a circle or on the globe have no mean, and are refused.
    reg : float, optional
        As in `sinkhorn`, for a smoother map. By default the plan is exact.
    tol, max_iter
        As in `sinkhorn`, with `reg`.
    n_jobs, progress
        As in `emd`.

    Attributes
    ----------
    cost_ : float
        The plan's cost for each unit of mass.

    Examples
    --------
    >>> from fastot.estimators import TransportMap
    >>> TransportMap([[10], [11], [12]]).fit([[2], [0], [1]]).transform([[0], [1.5], [4]])
    array([[10. ],
           [11.5],
           [14. ]])
    """

    _stored_as = "estimators.TransportMap"
    target: Any
    _: KW_ONLY
    cost: GivenDistance = "sqeuclidean"
    reg: float | None = None
    tol: float = 1e-6
    max_iter: int = MAX_ITER
    n_jobs: int | None = None
    progress: bool | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cost_")

    def _read_target(self, X: object) -> tuple[Floats, np.ndarray]:
        points, weights = cloud(self.target, "target")
        labelling.require_same_columns(cloud_columns(X), "X", cloud_columns(self.target), "target")
        if points.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {self.n_features_in_} columns, but target has {points.shape[1]}"
            )
        if len(points) < 2:
            raise ValueError("target has one row, but a sample needs at least 2")
        return points, weights

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Solve for the plan from the rows of `X` to those of `target`."""
        self.__dict__.pop("cost_", None)
        require_plain_array(X)
        rows = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        (points, weights), cost = self._read_target(X), read_distance(self.cost, "cost")
        if distance_of(cost).period is not None or distance_of(cost).name == "haversine":
            raise ValueError(f"points under {cost!r} have no mean; use emd and read its plan")
        rows, counts = np.unique(rows, axis=0, return_counts=True)  # Equal rows move alike.
        costs = Points(rows, points, cost)
        solve: Any = emd
        if self.reg is not None:
            solve = partial(sinkhorn, reg=self.reg, tol=self.tol, max_iter=self.max_iter)
        result = solve(
            counts, weights, costs, normalize=True, n_jobs=self.n_jobs, progress=self.progress
        )
        self._images, self._rows = result.map(points), rows
        self._search, self._columns = Vectors(rows, False, "exact", 0), cloud_columns(X)
        self.cost_, self.n_iter_ = result.cost, max(result.n_iter, 1)
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """The rows of `X` in the target's domain."""
        check_is_fitted(self)
        require_plain_array(X)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        labelling.require_same_columns(self._columns, "X_train", cloud_columns(X), "X")
        k = min(_SURROUNDINGS, len(self._rows))
        graph = self._search.neighbors(rows, k, self.n_jobs, self.progress)
        graph.sort_indices()  # The order of a search's results depends on the batch.
        distances = graph.data.reshape(-1, k)
        least = distances.min(axis=1, keepdims=True)
        nearest = graph.indices.reshape(-1, k)[np.arange(len(rows)), distances.argmin(axis=1)]
        shares = np.divide(least, distances, out=np.ones(distances.shape), where=distances > 0) ** 2
        graph.data = (shares / shares.sum(axis=1, keepdims=True)).ravel()
        return np.where(
            least > 0, rows + graph @ (self._images - self._rows), self._images[nearest]
        )
