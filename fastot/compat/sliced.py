"""POT's ``ot.sliced``: transport along random directions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._gradients.adapter import backend_of
from fastot._model import inputs
from fastot._model.costs import Points
from fastot._runtime import memory
from fastot.compat._arguments import adapted, refuse_options
from fastot.compat._lines import OnLines

__all__ = ["sliced_wasserstein_distance"]


@adapted
def sliced_wasserstein_distance(
    X_s: ArrayLike,
    X_t: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    n_projections: int = 50,
    p: float = 2,
    projections: ArrayLike | None = None,
    seed: Any = None,
    log: bool = False,
    scaler: None = None,
) -> Any:
    """The p-th root of the mean of `wasserstein_1d` along some directions.

    Parameters
    ----------
    projections : array_like of shape (d, k), optional
        The directions. By default, `n_projections` of them are drawn.
    seed : int, numpy.random.RandomState or torch.Generator, optional
        It gives the directions that POT draws. An int gives those for NumPy input.
    log : bool
        Also return a dict with the ``projections`` and their ``projected_emds``.
    scaler : None
        Anything else raises `NotImplementedError`.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> print(ot.sliced_wasserstein_distance([[0, 0]], [[3, 4]], projections=[[1], [0]]))
    3.0
    """
    refuse_options(scaler=scaler)
    on = backend_of(X_s, X_t, a, b, projections)
    clouds = Points(on.numpy(X_s), on.numpy(X_t))
    assert clouds.y is not None
    axes = clouds.x.shape[1]
    if projections is None and hasattr(seed, "manual_seed"):
        import torch

        dtype = torch.float64 if np.asarray(on.numpy(X_s)).itemsize == 8 else torch.float32
        shape = axes, inputs.integer(n_projections, "n_projections")
        drawn = torch.randn(shape, generator=seed, dtype=dtype, device=seed.device).cpu().double()
        projections = (drawn / drawn.norm(dim=0)).numpy()
    elif projections is None:
        rng = seed if isinstance(seed, np.random.RandomState) else np.random.RandomState(seed)
        projections = rng.randn(axes, inputs.integer(n_projections, "n_projections"))
        projections /= np.linalg.norm(projections, axis=0)
    directions = inputs.floats(on.numpy(projections), "projections", ndim=2, own=True)
    if len(directions) != axes or directions.size == 0:
        raise ValueError(f"projections has shape {directions.shape}, but must have ({axes}, k)")
    entries = directions.shape[1] * (len(clouds.x) + len(clouds.y))
    memory.require(16 * entries, "the projected points", "use fastot.Sliced, which keeps none")
    along = on.array(projections, directions)
    x, y = on.array(X_s, clouds.x) @ along, on.array(X_t, clouds.y) @ along
    costs = OnLines(on, (x, y, a, b), "X_s X_t a b", p).costs()
    value = costs.mean() ** (1 / p)
    return (value, {"projections": along, "projected_emds": costs}) if log else value
