"""Images to clouds, and clouds to vectors."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from fastot._kernels.base.types import Floats
from fastot._linear.barycenter import cloud_barycenter
from fastot._linear.linearize import COST, linearize
from fastot._linear.pixels import STRENGTH, THRESHOLD, Cloud, pixel_clouds
from fastot._model import inputs, labelling
from fastot._model.collection import cloud_chunks, clouds, require_cloud_list
from fastot._tsne.embedding import Seed
from fastot.estimators._base import StoredEstimator, require_plain_array, seeded

_TOL = 1e-4  # A reference need only be like the clouds.


@dataclass(eq=False, repr=False, kw_only=True)
class PixelClouds(TransformerMixin, StoredEstimator, auto_wrap_output_keys=None):
    """`fastot.pixel_clouds` as a step of a pipeline. It needs no fitting.

    Parameters
    ----------
    patch, strength, threshold, center
        As in `fastot.pixel_clouds`.
    shape : tuple of int, optional
        The (height, width) of images that come as flat rows. One of the two may be -1. By default,
        flat rows take the shape of an array of images that the step was fitted on.

    Examples
    --------
    >>> from fastot.estimators import PixelClouds
    >>> ((points, weights),) = PixelClouds(shape=(2, 2)).transform([[0, 1, 1, 0]])
    >>> points.shape, weights.tolist()
    ((2, 20), [0.5, 0.5])
    """

    _stored_as = "estimators.PixelClouds"
    patch: int = 3
    strength: float = STRENGTH
    threshold: float = THRESHOLD
    center: bool = True
    shape: tuple[int, int] | None = None
    _fitted_shape: tuple[int, ...] = field(default=(), init=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit, taken = False, tags.input_tags
        taken.two_d_array, taken.three_d_array = self.shape is not None, self.shape is None
        taken.positive_only = True
        return tags

    def _images(self, X: ArrayLike, fitting: bool) -> ArrayLike:
        if self.shape is None:
            seen = tuple(getattr(X, "shape", ()))[1:]
            if fitting:
                self._fitted_shape = seen if len(seen) == 2 else ()
            elif self._fitted_shape and seen == (math.prod(self._fitted_shape),):
                return inputs.real_array(X, "X").reshape(-1, *self._fitted_shape)
            return X
        require_plain_array(X)
        rows = validate_data(self, X, reset=fitting)
        check_non_negative(rows, "PixelClouds")
        return rows.reshape(len(rows), *rows[0].reshape(self.shape).shape)

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Check the parameters, and record the images' shape."""
        self._images(X, fitting=True)
        self._convert([])
        return self

    def transform(self, X: ArrayLike) -> list[Cloud]:
        """A cloud ``(points, weights)`` for each image."""
        return self._convert(self._images(X, fitting=False))

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """The names of a point's coordinates."""
        pixels = range(inputs.integer(self.patch, "patch", 0) ** 2)
        slopes = [f"{way}{pixel}" for way in ("down", "across") for pixel in pixels]
        return np.array(["row", "column", *slopes], object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Clouds are no table, so this changes nothing. It lets a pipeline set its other steps."""
        return self

    def _convert(self, images: ArrayLike) -> list[Cloud]:
        options = {name: value for name, value in self.get_params().items() if name != "shape"}
        return pixel_clouds(images, **options)


@dataclass(eq=False, repr=False)
class LinearTransport(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StoredEstimator):
    """`fastot.linearize` around the barycenter of the training clouds.

    Parameters
    ----------
    size : int
        The points of the reference. A cloud of d coordinates becomes ``size * d`` features.
    subsample : int or None
        The most training clouds that the barycenter is taken of; None takes all.
    random_state : int, RandomState or None
        For drawing those, and the barycenter's start.
    n_jobs : int, optional
        The number of threads; by default all cores.

    Attributes
    ----------
    reference_ : ndarray of shape (size, d)

    Examples
    --------
    >>> import numpy as np
    >>> from fastot.estimators import LinearTransport
    >>> clouds = [np.array([[0.0], [2.0]]), np.array([[4.0], [8.0]])]
    >>> model = LinearTransport(2).fit(clouds)
    >>> middle = model.transform(clouds).mean(axis=0, keepdims=True)
    >>> sorted(model.inverse_transform(middle)[0].round(9).tolist())
    [[2.0], [5.0]]
    """

    _stored_as = "estimators.LinearTransport"
    size: int = 128
    _: KW_ONLY
    subsample: int | None = 500
    random_state: Seed = 0
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.reference_.size

    def fit(self, X: Sequence[ArrayLike], y: object = None) -> Self:
        """Find the reference for a list of clouds."""
        require_cloud_list(X, "X", COST)
        rng = inputs.generator(seeded(self.random_state))
        if self.subsample is not None and len(X) > inputs.integer(self.subsample, "subsample"):
            for _ in cloud_chunks(X, "X", COST, 0):  # An error must name its item's place in X.
                pass
            X = [X[k] for k in np.sort(rng.choice(len(X), self.subsample, replace=False))]
        self.reference_ = cloud_barycenter(
            X, self.size, random_state=rng, tol=_TOL, n_jobs=self.n_jobs
        )
        self._axes = clouds(X[:1], "X", COST).item_labels
        return self

    def transform(self, X: Sequence[ArrayLike]) -> Floats:
        """The (len(X), size * d) vectors of a list of clouds."""
        check_is_fitted(self)
        require_cloud_list(X, "X", COST)
        axes = clouds(X[:1], "X", COST).item_labels
        labelling.require_order(self._axes, "the training clouds", axes, "X")
        return linearize(X, self.reference_, n_jobs=self.n_jobs)

    def inverse_transform(self, X: ArrayLike) -> list[Floats]:
        """For each vector, the reference's points after its moves: a cloud of equal weights."""
        check_is_fitted(self)
        rows, reference = inputs.floats(X, "X", ndim=2), self.reference_
        if rows.shape[1] != reference.size:
            raise ValueError(
                f"X has {rows.shape[1]} features, but the vectors have {reference.size}"
            )
        inputs.require_finite(rows, "X")
        return list(reference + math.sqrt(len(reference)) * rows.reshape(-1, *reference.shape))
