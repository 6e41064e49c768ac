"""What the estimators share: the parameters of a frozen metric, and reading items."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    column_or_1d,
    validate_data,
)

from fastot._metrics.metrics import Metric, require_metric
from fastot._model import inputs, labelling
from fastot._model.costs import BinLayout, Grid, geometry_of
from fastot._model.distances import Named
from fastot._model.value import Value
from fastot._stored import State, Stored
from fastot._tsne.embedding import Seed


def _nested(value: object, prefix: str) -> dict[str, object]:
    """The arguments of a metric, and of its cost, under scikit-learn's names for them."""
    found: dict[str, object] = {}
    for name, argument in value._arguments.items() if isinstance(value, Value) else ():
        found |= {f"{prefix}__{name}": argument} | _nested(argument, f"{prefix}__{name}")
    return found


def _replaced(value: object, changes: dict[str, object], prefix: str) -> object:
    """A copy of `value` with all the changes that lie under `prefix`, made at once."""
    value = changes.get(prefix, value)
    below = [key.removeprefix(f"{prefix}__") for key in changes if key.startswith(f"{prefix}__")]
    names = {key.partition("__")[0] for key in below}
    known = value._arguments if isinstance(value, Value) else {}
    if unknown := sorted(names - known.keys()):
        raise ValueError(
            f"Invalid parameter {prefix}__{unknown[0]}: {prefix} is {value!r}, "
            f"whose parameters are {list(known)}"
        )
    new = {name: _replaced(known[name], changes, f"{prefix}__{name}") for name in names}
    return value.replace(**new) if new and isinstance(value, Value) else value


def seeded(random_state: Seed) -> Seed:
    """As in scikit-learn, None stands for the generator that `numpy.random.seed` seeds."""
    return check_random_state(None) if random_state is None else random_state


def require_plain_array(X: object) -> None:
    """Refuse what scikit-learn's conversion would misread: a mask, or what is no array."""
    if isinstance(X, np.ma.MaskedArray):
        inputs.real_array(X, "X")
    inputs.require_array_like(X, "X")


class StoredEstimator(Stored, BaseEstimator):
    """Its subclasses are dataclasses, whose constructors only store, as scikit-learn requires."""

    def _state(self) -> State:
        return dict(vars(self))  # its parameters and what it has learnt, as in scikit-learn

    def _restore(self, state: State) -> None:
        self.__dict__.update(state)


class MetricEstimator(StoredEstimator):
    """An estimator with a `metric`: a transport metric, or one of `_metric_names`."""

    metric: Metric | str
    _metric: Metric | str  # the one that was fitted
    _metric_names: ClassVar[tuple[str, ...]] = ()
    _learnt: ClassVar[str]  # the attribute that only a complete fit sets
    _fitted_labels: labelling.Labels = ()  # scikit-learn compares only columns named by strings.

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """The parameters; with `deep`, also the metric's, such as ``metric__reg``."""
        return super().get_params(deep) | (_nested(self.metric, "metric") if deep else {})

    def set_params(self, **params: object) -> Self:
        """Set parameters. One such as ``metric__reg`` replaces the metric by a changed copy."""
        others = {key: value for key, value in params.items() if not key.startswith("metric__")}
        return super().set_params(**others | {"metric": _replaced(self.metric, params, "metric")})

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, self._learnt)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        taken, is_transport = tags.input_tags, isinstance(self.metric, Metric)
        taken.pairwise = isinstance(self.metric, str) and self.metric in ("precomputed", "affinity")
        taken.positive_only = is_transport or taken.pairwise
        taken.three_d_array, taken.sparse = is_transport, True
        return tags

    def _checked_metric(self) -> Metric | str:
        if isinstance(self.metric, str) and self._metric_names:
            return inputs.choice(self.metric, "metric", self._metric_names)
        return require_metric(self.metric)

    def _read(self, X: Any, *, fitting: bool, least: int = 1) -> Any:
        """Check the items, and record or compare their features as scikit-learn does."""
        if fitting:
            self._metric = self._checked_metric()
        else:
            check_is_fitted(self)
        is_transport = isinstance(self._metric, Metric)
        if isinstance(getattr(self._metric, "cost", None), Named):
            return X  # Point clouds have no columns.
        require_plain_array(X)
        taken = self.__sklearn_tags__().input_tags
        if inputs.is_sparse(X) and not taken.sparse:  # scikit-learn would advise toarray().
            inputs.real_array(X, "X", inputs.ABSENT_DISTANCES)
        given, grid = X, getattr(getattr(self._metric, "cost", None), "shape", ())
        checks = {
            "accept_sparse": "csr",
            "allow_nd": is_transport,
            "ensure_all_finite": "allow-nan" if taken.allow_nan else not is_transport,
            "ensure_min_samples": least,
        }
        if not fitting and self._is_other_layout(X, grid):
            X = check_array(X, **checks)
        else:
            X = validate_data(self, X, reset=fitting, **checks)
        self._compare_labels(labelling.of(given, "X"), X.shape[1:], fitting)
        if fitting and taken.pairwise:
            labelling.require_square_order(given, "X")
        if is_transport and not inputs.is_sparse(X):
            remedy = "Negative values in data, NaN and inf cannot be weights"
            inputs.refuse_first(X, ~(np.isfinite(X) & (X >= 0)), "X", remedy)
        return X

    def _is_other_layout(self, X: ArrayLike, grid: tuple[int, ...]) -> bool:
        """Whether items are flat where those for training had the grid's shape, or the reverse."""
        if len(grid) < 2 or not isinstance(getattr(self._metric, "cost", None), Grid):
            return False
        shape = np.shape(X)[1:]
        return shape in (grid, (math.prod(grid),)) and shape[0] != self.n_features_in_

    def _compare_labels(
        self, labels: labelling.Labels, shape: tuple[int, ...], fitting: bool
    ) -> None:
        """Check the labels of an item's axes, which scikit-learn's conversion drops."""
        labels = labels[-len(shape) :]
        if not fitting:
            labelling.require_order(self._fitted_labels, "the training items", labels, "X")
            return
        self._fitted_labels = labelling.kept(labels)
        if isinstance(self._metric, Metric) and labels:
            cost = self._metric._matrix or self._metric.cost
            geometry_of(cost, None, BinLayout("each item of X", shape, labels))

    def _read_labels(self, X: object, y: ArrayLike | None) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        check_consistent_length(X, labels)
        return labels
