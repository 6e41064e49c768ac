"""t-SNE as a transformer."""

import inspect
import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastot._kernels.base.types import Floats
from fastot._metrics.metrics import Metric
from fastot._model import inputs
from fastot._model.distances import RECORDS, SPELLINGS, Distance
from fastot._tsne.affinity import Perplexity
from fastot._tsne.embedding import Seed, tsne
from fastot._tsne.matrices import Matrix, count_rows
from fastot.estimators._base import MetricEstimator, seeded
from fastot.estimators._measured import SklearnVectors

_OWN_PARAMETERS = inspect.signature(tsne).parameters.keys() - {"X", "callback", "callback_every"}
_GRADIENT_FACTOR = 4  # scikit-learn's rate applies to the gradient with it, and `tsne`'s without.


@dataclass(eq=False, repr=False)
class TSNE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricEstimator):
    """`fastot.tsne` as a transformer, with its parameters, that can also place new items.

    It also takes those of scikit-learn's `TSNE`. The manual lists where the two differ.

    Parameters
    ----------
    metric : str, callable or a transport metric
        As in `fastot.tsne`, or any metric of `sklearn.metrics.pairwise_distances`.
    metric_params : dict, optional
        The keywords of such a metric.
    method : {"auto", "exact", "fast", "barnes_hut"}
        The last is another name for "fast".
    learning_rate : float, "auto" or None
        The last two are the same. A number is in scikit-learn's unit, so it takes the steps that
        `fastot.tsne` takes at 4 times that number.
    max_iter : int, optional
        The iterations of both phases together. It takes the place of `n_iter`.
    verbose : int
        Above 0, show progress unless `progress` is false, and print the final divergence.
    angle, min_grad_norm, n_iter_without_progress
        Without effect: the tree has one accuracy, and the descent runs to its end.

    Attributes
    ----------
    embedding_ : ndarray, shape (n, n_components)
    kl_divergence_ : float
    learning_rate_ : float
        That of the first phase, in the units of `learning_rate`.
    n_iter_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from fastot.estimators import TSNE
    >>> X = np.random.default_rng(0).normal(size=(60, 5))
    >>> TSNE(perplexity=10).fit(X[:50]).transform(X[50:]).shape
    (10, 2)
    """

    _stored_as, _version = "estimators.TSNE", 2
    _metric_names = ("euclidean", "cosine", "precomputed", "affinity")
    _learnt = "embedding_"

    # A pickle from before a parameter existed finds its default here.
    n_components: int = 2
    _: KW_ONLY
    perplexity: Perplexity = 30.0
    metric: Any = "euclidean"
    squared: bool | None = None
    k: int | None = None
    method: str = "auto"
    dof: float = 1.0
    init: str | ArrayLike = "auto"
    random_state: Seed = 0
    early_exaggeration: float = 12.0
    early_iter: int = 150
    exaggeration: float = 1.0
    n_iter: int = 400
    learning_rate: float | str | None = None
    neighbors: str = "auto"
    n_jobs: int | None = None
    progress: bool | None = None
    max_iter: int | None = None
    metric_params: dict[str, object] | None = None
    verbose: int = 0
    angle: float = 0.5
    min_grad_norm: float = 1e-7
    n_iter_without_progress: int = 300

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = isinstance(self.metric, str) and self.metric == "nan_euclidean"
        return tags

    def _checked_metric(self) -> Metric | str:
        is_own = isinstance(self.metric, Metric | Distance) or self.metric in self._metric_names
        if is_own and self.metric_params:
            raise ValueError(f"metric={self.metric!r} takes no metric_params")
        if not (is_own or isinstance(self.metric, str) or callable(self.metric)):
            return super()._checked_metric()
        return self.metric  # scikit-learn checks its own names.

    def _is_ours(self, X: Matrix) -> bool:
        """scikit-learn keeps sparse rows sparse, and calls functions that Numba cannot compile."""
        if isinstance(self.metric, Metric | Distance) or self.metric in self._metric_names:
            return True
        is_known = hasattr(self.metric, "py_func") or self.metric in (*RECORDS, *SPELLINGS)
        return is_known and not self.metric_params and not inputs.is_sparse(X)

    def _options(self, X: Matrix) -> dict[str, Any]:
        """The arguments of `fastot.tsne`."""
        options = {name: getattr(self, name) for name in _OWN_PARAMETERS}
        if not self._is_ours(X):
            options["metric"] = SklearnVectors(X, self.metric, self.metric_params)
        options["random_state"] = seeded(self.random_state)
        count, asked = count_rows(X), self.perplexity
        if isinstance(asked, numbers.Real) and 0 < float(asked) < count:  # scikit-learn's range
            options["perplexity"] = min(max(float(asked), 1), count - 1)  # what a row can reach
        if self.method == "barnes_hut":
            options["method"] = "fast"
        if isinstance(self.learning_rate, str):
            inputs.choice(self.learning_rate, "learning_rate", ("auto",))
            options["learning_rate"] = None
        elif self.learning_rate is not None:
            rate = inputs.positive(self.learning_rate, "learning_rate")
            options["learning_rate"] = _GRADIENT_FACTOR * rate
        if self.max_iter is not None:
            total = inputs.integer(self.max_iter, "max_iter")
            early = min(inputs.integer(self.early_iter, "early_iter", 0), total)
            options |= {"early_iter": early, "n_iter": total - early}
        if self.verbose and self.progress is None:
            options["progress"] = True
        return options

    def fit(self, X: object, y: object = None) -> Self:
        """Map the items `X`."""
        X = self._read(X, fitting=True, least=2)
        self._map = tsne(X, **(options := self._options(X)))
        automatic = len(self._map.coords) / self.early_exaggeration
        self.learning_rate_ = float(options["learning_rate"] or automatic) / _GRADIENT_FACTOR
        self.embedding_, self.kl_divergence_ = self._map.coords.copy(), self._map.kl
        self.n_iter_, self._n_features_out = self._map.n_iter, self.embedding_.shape[1]
        if self.verbose:
            print(f"KL divergence after {self.n_iter_} iterations: {self.kl_divergence_:.6f}")
        return self

    def fit_transform(self, X: object, y: object = None) -> Floats:
        """Map the items `X`, and return their places."""
        return self.fit(X).embedding_

    def transform(self, X: object) -> Floats:
        """Place items into the fitted map as new ones. A training item lands near its own place."""
        check_is_fitted(self)
        self._map._require_room(X)  # scikit-learn's checks would read all of X first.
        X = self._read(X, fitting=False)
        return self._map.transform(X, n_jobs=self.n_jobs, progress=self.progress)
