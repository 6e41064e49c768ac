"""POT's helpers for costs and weights."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats
from fastot._model import inputs, labelling
from fastot._model.costs import Points, as_points, point_labels
from fastot._model.geometry import KINDS


def dist(
    x1: ArrayLike,
    x2: ArrayLike | None = None,
    metric: Any = "sqeuclidean",
    p: float = 2,
    w: ArrayLike | None = None,
    backend: str = "auto",
    nx: None = None,
    use_tensor: bool = False,
) -> Floats:
    """The (n, m) distances between the rows of `x1` and of `x2`, which is `x1` by default.

    `metric`, `p` and `w` are as in `scipy.spatial.distance.cdist`. `backend` and `use_tensor` do
    not change the result, and `nx` must be None.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.dist([[0, 0], [3, 4]])
    array([[ 0., 25.],
           [25.,  0.]])
    """
    from scipy.spatial.distance import cdist

    inputs.choice(backend, "backend", ("auto", "scipy"))
    if nx is not None:
        raise NotImplementedError("nx cannot be honoured: fastot computes with NumPy arrays only")
    x = as_points(x1, "x1")
    y = x if x2 is None else as_points(x2, "x2")
    labelling.require_order(point_labels(x1, "x1")[1], "x1", point_labels(x2, "x2")[1], "x2")
    if isinstance(metric, str) and metric in KINDS and w is None:
        return Points(x, y, metric).matrix()
    options = ({"p": p} if metric == "minkowski" else {}) | ({} if w is None else {"w": w})
    return cdist(x, y, metric, **options)


def unif(n: int, type_as: np.ndarray | None = None) -> np.ndarray:
    """`n` equal weights of mass 1, in the floating dtype of `type_as` if it has one.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.unif(4)
    array([0.25, 0.25, 0.25, 0.25])
    """
    if type_as is not None and not isinstance(type_as, np.ndarray):
        raise NotImplementedError(f"type_as must be a NumPy array, not {type(type_as).__name__}")
    dtype = type_as.dtype if type_as is not None and type_as.dtype.kind == "f" else float
    return np.full(inputs.integer(n, "n"), 1 / n, dtype)
