"""POT's helpers for costs and weights."""

from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from fastot._gradients.adapter import backend_of
from fastot._gradients.backend import Backend
from fastot._model import inputs, labelling
from fastot._model.costs import Points, as_points, point_labels
from fastot._model.distances import RECORDS, Distance
from fastot.compat._arguments import Arguments, adapted, refuse_gradients

PointMetric = str | Distance | Callable[[np.ndarray, np.ndarray], float]


@adapted
def dist(
    x1: ArrayLike,
    x2: ArrayLike | None = None,
    metric: PointMetric = "sqeuclidean",
    p: float = 2,
    w: ArrayLike | None = None,
    backend: str = "auto",
    nx: object = None,
    use_tensor: bool = False,
) -> Any:
    """The (n, m) distances between the rows of `x1` and of `x2`, which is `x1` by default.

    `metric`, `p` and `w` are as in `scipy.spatial.distance.cdist`. `backend`, `nx` and
    `use_tensor` do not change the result. Gradients reach the points under the metrics of
    `fastot.Points`, without `w`.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.dist([[0, 0], [3, 4]])
    array([[ 0., 25.],
           [25.,  0.]])
    """
    inputs.choice(backend, "backend", ("auto", "scipy", "numpy", "torch"))
    x2, on = x1 if x2 is None else x2, backend_of(x1, x2)
    x, y = _samples(on.numpy(x1), on.numpy(x2))
    if _is_known(metric) and w is None:
        return on.distances(Points(x, y, metric), on.array(x1, x), on.array(x2, y))
    from scipy.spatial.distance import cdist

    refuse_gradients(x1=x1, x2=x2, w=w)
    options = ({"p": p} if metric == "minkowski" else {}) | ({} if w is None else {"w": w})
    return cdist(x, y, metric, **options)


def _is_known(metric: object) -> TypeGuard[str | Distance]:
    return isinstance(metric, Distance) or (isinstance(metric, str) and metric in RECORDS)


def _samples(x1: object, x2: object) -> tuple[np.ndarray, np.ndarray]:
    x = as_points(x1, "x1")
    labelling.require_order(point_labels(x1, "x1")[1], "x1", point_labels(x2, "x2")[1], "x2")
    return x, x if x2 is x1 else as_points(x2, "x2")


def between_samples(
    x1: ArrayLike,
    x2: ArrayLike,
    a: ArrayLike | None,
    b: ArrayLike | None,
    metric: PointMetric,
    on: Backend,
    balanced: bool = True,
    centred: bool = False,
) -> Arguments:
    """The problem between two clouds. It has no cost matrix, unless the call needs gradients."""
    if _is_known(metric) and not on.tracks:
        return Arguments(a, b, Points(x1, x2, metric), balanced)
    return Arguments(a, b, on.array(dist.__wrapped__(x1, x2, metric)), balanced, False, on, centred)  # type: ignore[attr-defined]


def dist0(n: int, method: str = "lin_square") -> np.ndarray:
    """The (n, n) squared distances between 0, 1, ..., n - 1."""
    inputs.choice(method, "method", ("lin_square",))
    return dist(np.arange(inputs.integer(n, "n")))


def unif(n: int, type_as: Any = None) -> Any:
    """`n` equal weights of mass 1, in the floating dtype of `type_as` if it has one.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.unif(4)
    array([0.25, 0.25, 0.25, 0.25])
    """
    if hasattr(type_as, "new_full") and type_as.is_floating_point():  # a tensor
        return type_as.new_full((inputs.integer(n, "n"),), 1 / n)
    if type_as is not None and not isinstance(type_as, np.ndarray):
        raise NotImplementedError(
            f"type_as must be a NumPy array or a floating tensor, not {type(type_as).__name__}"
        )
    dtype = type_as.dtype if type_as is not None and type_as.dtype.kind == "f" else float
    return np.full(inputs.integer(n, "n"), 1 / n, dtype)
