"""t-SNE as a transformer."""

from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastot._kernels.base.types import Floats
from fastot._metrics.metrics import Metric
from fastot._tsne.embedding import tsne
from fastot.estimators._base import MetricEstimator


class TSNE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricEstimator):
    """`fastot.tsne` as a transformer, with the same parameters, that can also place new items.

    Attributes
    ----------
    embedding_ : ndarray, shape (n, n_components)
    kl_divergence_ : float
    n_iter_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from fastot.estimators import TSNE
    >>> X = np.random.default_rng(0).normal(size=(60, 5))
    >>> TSNE(perplexity=10).fit(X[:50]).transform(X[50:]).shape
    (10, 2)
    """

    _stored_as = "estimators.TSNE"
    _metric_names = ("euclidean", "cosine", "precomputed", "affinity")

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: Any = 30.0,
        metric: Metric | str = "euclidean",
        squared: bool | None = None,
        k: int | None = None,
        method: str = "auto",
        dof: float = 1.0,
        init: Any = "auto",
        random_state: Any = 0,
        early_exaggeration: float = 12.0,
        early_iter: int = 150,
        exaggeration: float = 1.0,
        n_iter: int = 400,
        learning_rate: float | None = None,
        neighbors: str = "exact",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.metric = metric
        self.squared = squared
        self.k = k
        self.method = method
        self.dof = dof
        self.init = init
        self.random_state = random_state
        self.early_exaggeration = early_exaggeration
        self.early_iter = early_iter
        self.exaggeration = exaggeration
        self.n_iter = n_iter
        self.learning_rate = learning_rate
        self.neighbors = neighbors
        self.n_jobs = n_jobs
        self.progress = progress

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "embedding_")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Map the items `X`."""
        self._map = tsne(self._read(X, fitting=True, least=2), **self.get_params(deep=False))
        self.embedding_, self.kl_divergence_ = self._map.coords.copy(), self._map.kl
        self.n_iter_, self._n_features_out = self._map.n_iter, self.embedding_.shape[1]
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        """Map the items `X`, and return their places."""
        return self.fit(X).embedding_

    def transform(self, X: Any) -> Floats:
        """Place items into the fitted map as new ones. A training item lands near its own place."""
        check_is_fitted(self)
        self._map._require_room(X)  # scikit-learn's checks would read all of X first.
        X = self._read(X, fitting=False)
        return self._map.transform(X, n_jobs=self.n_jobs, progress=self.progress)
