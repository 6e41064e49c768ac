"""A support vector classifier on a transport kernel."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigvalsh
from sklearn.base import ClassifierMixin
from sklearn.svm import SVC
from sklearn.utils import Tags

from fastot._kernels.base.types import Floats
from fastot._matrix.pairwise import pairwise
from fastot._metrics.metrics import Metric
from fastot._model import inputs
from fastot._model.weights import require_weights
from fastot.estimators._base import MetricEstimator

_ROWS_A_BATCH = 1024


@dataclass(eq=False, repr=False)
class KernelSVC(ClassifierMixin, MetricEstimator):
    """scikit-learn's `SVC` on the kernel exp(-gamma·metric).

    Fitting solves all pairs of training items. Prediction solves against support vectors only.

    Parameters
    ----------
    metric : EMD, Sinkhorn, Sliced or "precomputed"
        With "precomputed", X holds *distances* to the training items, as `pairwise` gives them.
        A metric that depends on direction is averaged over both; of precomputed distances, only
        those for training can be.
    C : float
        The penalty on margin violations.
    gamma : float, "scale" or None
        The last two are the same: one over the median distance between training items.
    indefinite : {"keep", "shift"}
        Transport kernels can have negative eigenvalues. "keep" trains on the kernel as it is: the
        solver then ends at a stationary point, which need not be the global optimum. "shift" adds
        to the training kernel's diagonal just enough to make it positive semi-definite.
    class_weight : dict or "balanced", optional
        As in `SVC`.
    n_jobs, progress
        As in `pairwise`.

    Attributes
    ----------
    classes_ : ndarray
    gamma_ : float
    shift_ : float
        What was added to the diagonal.
    support_ : ndarray
        The indices of the support vectors.
    svc_ : SVC

    Examples
    --------
    >>> import fastot
    >>> from fastot.estimators import KernelSVC
    >>> model = KernelSVC(fastot.EMD(fastot.Grid(4))).fit([[1, 0, 0, 0], [0, 0, 0, 1]], [5, 7])
    >>> model.predict([[0, 1, 0, 0], [0, 0, 1, 0]])
    array([5, 7])
    """

    _stored_as = "estimators.KernelSVC"
    _metric_names = ("precomputed",)
    _learnt = "svc_"

    metric: Metric | str
    _: KW_ONLY
    C: float = 1.0
    gamma: float | str | None = None
    indefinite: str = "keep"
    class_weight: dict[Any, float] | str | None = None
    n_jobs: int | None = None
    progress: bool | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not tags.input_tags.pairwise  # An absent distance is not 0.
        return tags

    def fit(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the items `X`, which are as in `pairwise`, and their labels `y`."""
        is_named = isinstance(self.gamma, str) and inputs.choice(self.gamma, "gamma", ("scale",))
        gamma = None if is_named or self.gamma is None else inputs.positive(self.gamma, "gamma")
        penalty = inputs.positive(self.C, "C")
        svc = SVC(C=penalty, kernel="precomputed", class_weight=self.class_weight)
        inputs.choice(self.indefinite, "indefinite", ("keep", "shift"))
        items = self._read(X, fitting=True, least=2)
        y = self._read_labels(items, y)
        weights = _sample_weights(sample_weight, len(y))
        kept = np.flatnonzero(weights)  # An item of weight 0 takes no part in anything.
        distances = self._training_distances(items, kept, len(y))
        self._directed = not np.array_equal(distances, distances.T)
        if self._directed:
            distances = (distances + distances.T) / 2
        self.gamma_ = gamma or 1 / _typical(distances)
        kernel, self.shift_ = self._kernel(distances), 0.0
        if self.indefinite == "shift":
            self.shift_ = max(0.0, -float(eigvalsh(kernel, subset_by_index=(0, 0))[0]))
            kernel[np.diag_indices(kept.size)] += self.shift_
        self.svc_ = svc.fit(kernel, y[kept], weights[kept])
        self.classes_, self.support_ = svc.classes_, kept[svc.support_]
        if isinstance(items, list):
            self._support = copy.deepcopy([items[i] for i in self.support_])
        elif isinstance(self._metric, Metric):
            self._support = items[self.support_]
        return self

    def _training_distances(self, X: object, kept: np.ndarray, count: int) -> Floats:
        distances = self._distances(X, None)
        if distances.shape != (count, count):
            raise ValueError(f'with metric="precomputed", X must be square, not {distances.shape}')
        return distances if kept.size == count else distances[np.ix_(kept, kept)]

    def _distances(self, X: object, Y: object) -> Floats:
        if isinstance(self._metric, Metric):
            return pairwise(X, Y, metric=self._metric, n_jobs=self.n_jobs, progress=self.progress)
        given = np.array(X, float)
        usual = np.median(given[given > 0]) if given.min() < 0 < given.max() else 0.0
        negative = given < -1e-8 * usual  # beyond rounding
        inputs.refuse_first(given, negative, "X", "Negative values in data cannot be distances")
        return given

    def _kernel(self, distances: Floats) -> Floats:
        """Overwrites `distances`."""
        with np.errstate(over="ignore", under="ignore"):  # SVC refuses what overflows.
            return np.exp(np.multiply(distances, -self.gamma_, out=distances), out=distances)

    def _ask(self, X: object, question: Callable[[SVC, Floats], np.ndarray]) -> np.ndarray:
        X = self._read(X, fitting=False)
        if not isinstance(self._metric, Metric):
            distances = self._distances(X, None)[:, self.support_]
        else:
            distances = self._distances(X, self._support)
            if self._directed:
                distances = (distances + self._distances(self._support, X).T) / 2
        answers = []
        for rows in np.array_split(self._kernel(distances), len(distances) // _ROWS_A_BATCH + 1):
            kernel = np.zeros((len(rows), self.svc_.shape_fit_[0]))  # SVC reads no other column.
            kernel[:, self.svc_.support_] = rows
            answers.append(question(self.svc_, kernel))
        return np.concatenate(answers)

    def predict(self, X: object) -> np.ndarray:
        """The label of each item."""
        return self._ask(X, SVC.predict)

    def decision_function(self, X: object) -> Floats:
        """`SVC`'s scores: shape (n,) for two classes, and (n, n_classes) for more."""
        return self._ask(X, SVC.decision_function)


def _sample_weights(value: object, count: int) -> Floats:
    weights = np.ones(count) if value is None else inputs.floats(value, "sample_weight")
    if weights.shape != (count,) or not weights.any():
        raise ValueError(f"sample_weight must hold {count} weights, and not all zero")
    require_weights(weights, "sample_weight")
    return weights


def _typical(distances: Floats) -> float:
    """The median distance between different items; where most are 0, that of the others."""
    between = np.abs(distances[~np.tri(len(distances), dtype=bool)])
    if not between.any():
        return 1.0
    return float(np.median(between) or np.median(between[between > 0]))
