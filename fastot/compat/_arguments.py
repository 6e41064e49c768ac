"""POT's arguments `a`, `b` and `M`, and what its solvers share."""

from typing import Any

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._kernels.model.survey import MASS_TOLERANCE
from fastot._metrics.metrics import Metric
from fastot._model import inputs, labelling
from fastot._model.geometry import stays_are_free
from fastot._model.transport import Transport
from fastot._model.weights import mass_tolerance, require_masses
from fastot.compat._utils import unif

MANY_COLUMNS = 16  # From here on, it pays to study the cost's structure and to start threads.


def read(a: Any, b: Any, M: Any, *, rescale: bool = False) -> tuple[Any, Any, np.ndarray]:
    """POT's first three arguments as arrays, with the masses checked or `b` rescaled."""
    of_a, of_b, of_M = labelling.own(a)[:1], labelling.own(b)[:1], labelling.own(M)
    M = inputs.real_array(M, "M", inputs.ABSENT_MOVES)
    if M.ndim != 2 or M.size == 0:
        raise ValueError(f"M must be a 2-D array of costs, but has shape {M.shape}")
    labelling.require_order(of_a, "a", of_M[:1], "M")
    labelling.require_order(of_b, "b", of_M[1:], "M")
    if of_a and of_b and stays_are_free(M):
        labelling.require_order(of_a, "a", of_b, "b")
    a, b = _weights(a, "a", M.shape[0], 1), _weights(b, "b", M.shape[1], 2)
    with np.errstate(all="ignore"):
        mass, masses = a.sum(dtype=float), b.sum(axis=0, dtype=float)
        ratio = mass / masses
    usable = (ratio > 0) & (ratio < np.inf)  # The solvers word the error for the others.
    if rescale:
        return a, b * np.where(usable, ratio, 1.0), M
    if (usable & (abs(ratio - 1) > MASS_TOLERANCE)).any():
        require_masses(
            mass,
            np.where(usable, masses, mass),
            max(mass_tolerance(a.dtype), mass_tolerance(b.dtype)),
            lambda k: ("a", "b" if b.ndim == 1 else f"b[:, {k}]"),
            "normalize each by dividing it by its sum",
        )
    return a, b, M


def _weights(value: Any, name: str, bins: int, most_axes: int) -> np.ndarray:
    weights = np.empty(0) if value is None else inputs.real_array(value, name)
    if weights.shape == (0,):
        return unif(bins)
    if weights.shape[:1] != (bins,) or weights.ndim > most_axes or weights.size == 0:
        wanted = f"({bins},)" + (f" or ({bins}, k)" if most_axes == 2 else "")
        raise ValueError(f"{name} has shape {weights.shape}, but M calls for {wanted}, or []")
    return weights


def own_plan(result: Transport) -> Floats:
    plan = result.plan
    plan.setflags(write=True)  # Nobody else will see this result.
    return plan


def to_columns(metric: Metric, a: np.ndarray, b: np.ndarray, warn: bool = True) -> Floats:
    """The values from `a` to each column of `b`, in parallel."""
    pairs = metric._pairs(metric._collect(a[None], "[a]"), metric._collect(b.T, "b.T"))
    columns = np.arange(b.shape[1])
    values = pairs.solve(0 * columns, columns, None)
    if warn:
        pairs.shortfall.warn()
    return values
