"""POT's arguments `a`, `b` and `M`, and what its solvers share."""

from typing import Any

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._kernels.model.survey import MASS_TOLERANCE
from fastot._metrics.metrics import Metric
from fastot._model import inputs, labelling
from fastot._model.geometry import stays_are_free
from fastot._model.problem import Problem, pose
from fastot._model.transport import Transport
from fastot._model.weights import mass_tolerance, require_masses

MANY_COLUMNS = 16  # From here on, it pays to study the cost's structure and to start threads.
_SMALL_PLAN = 1 << 16  # entries, too few to ask whether they fit in memory
_UNLABELLED = np.ndarray, list, type(None)


def read(a: Any, b: Any, M: Any, *, rescale: bool = False) -> tuple[Any, Any, np.ndarray]:
    """POT's first three arguments as arrays that fit each other, with `b` rescaled if asked.

    The masses of a 2-D `b` are checked here, and that of a single histogram by `pose_pair`.
    """
    costs = inputs.real_array(M, "M", inputs.ABSENT_MOVES)
    if costs.ndim != 2 or costs.size == 0:
        raise ValueError(f"M must be a 2-D array of costs, but has shape {costs.shape}")
    if type(a) not in _UNLABELLED or type(b) not in _UNLABELLED:
        _require_labels(a, b, M, costs)
    a, b = _weights(a, "a", costs.shape[0], 1), _weights(b, "b", costs.shape[1], 2)
    if rescale:
        b = b * _mass_ratios(a, b)
    elif b.ndim == 2:
        _require_masses(a, b)
    return a, b, costs


def pose_pair(a: np.ndarray, b: np.ndarray, M: np.ndarray) -> Problem:
    """`pose`, with a remedy for unequal masses that POT's arguments allow."""
    try:
        return pose(a, b, M, normalize=False)
    except ValueError as error:
        refusal = error
    _require_masses(a, b)
    raise refusal


def _require_labels(a: Any, b: Any, M: Any, costs: np.ndarray) -> None:
    of_a, of_b, of_M = labelling.own(a)[:1], labelling.own(b)[:1], labelling.own(M)
    labelling.require_order(of_a, "a", of_M[:1], "M")
    labelling.require_order(of_b, "b", of_M[1:], "M")
    if of_a and of_b and stays_are_free(costs):
        labelling.require_order(of_a, "a", of_b, "b")


def _mass_ratios(a: np.ndarray, b: np.ndarray) -> Floats:
    """The mass of `a` over that of each column of `b`, or 1 where the solvers refuse a weight."""
    with np.errstate(all="ignore"):
        ratio = a.sum(dtype=float) / b.sum(axis=0, dtype=float)
    return np.where((ratio > 0) & (ratio < np.inf), ratio, 1.0)


def _require_masses(a: np.ndarray, b: np.ndarray) -> None:
    unequal = abs(_mass_ratios(a, b) - 1) > MASS_TOLERANCE
    if unequal.any():
        with np.errstate(all="ignore"):
            mass, masses = a.sum(dtype=float), b.sum(axis=0, dtype=float)
        require_masses(
            mass,
            np.where(unequal, masses, mass),
            max(mass_tolerance(a.dtype), mass_tolerance(b.dtype)),
            lambda k: ("a", "b" if b.ndim == 1 else f"b[:, {k}]"),
            "normalize each by dividing it by its sum",
        )


def _weights(value: Any, name: str, bins: int, most_axes: int) -> np.ndarray:
    if type(value) is np.ndarray and value.shape == (bins,) and value.dtype.kind == "f":
        return value
    is_absent = value is None or (type(value) is list and not value)
    if is_absent or (weights := inputs.real_array(value, name)).shape == (0,):
        return np.full(bins, 1 / bins)
    if weights.shape[:1] != (bins,) or weights.ndim > most_axes or weights.size == 0:
        wanted = f"({bins},)" + (f" or ({bins}, k)" if most_axes == 2 else "")
        raise ValueError(f"{name} has shape {weights.shape}, but M calls for {wanted}, or []")
    return weights


def own_plan(result: Transport) -> Floats:
    """The plan, writable, since nobody else will see this result."""
    solution = result._solution
    if solution.problem.geometry.ground.x.size <= _SMALL_PLAN:
        return solution.dense()
    plan = result.plan
    plan.setflags(write=True)
    return plan


def to_columns(metric: Metric, a: np.ndarray, b: np.ndarray, warn: bool = True) -> Floats:
    """The values from `a` to each column of `b`, in parallel."""
    pairs = metric._pairs(metric._collect(a[None], "[a]"), metric._collect(b.T, "b.T"))
    columns = np.arange(b.shape[1])
    values = pairs.solve(0 * columns, columns, None)
    if warn:
        pairs.shortfall.warn()
    return values
