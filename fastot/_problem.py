"""One pair of histograms and their cost, checked and converted."""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastot import _costs, _inputs, _labels
from fastot._errors import InfeasibleError
from fastot._geometry import Geometry
from fastot._kernels import status
from fastot._kernels.ground import Side
from fastot._kernels.survey import compress

_MASS_TOLERANCE = 1e-6


class Problem(NamedTuple):
    geometry: Geometry
    a: Side
    b: Side
    totals: tuple[float, float]


def mass_tolerance(dtype: np.dtype[Any]) -> float:
    """How far two masses may differ, relatively, when stored in this dtype."""
    coarse = dtype.kind == "f" and dtype.itemsize < 4
    return 4 * float(np.finfo(dtype).eps) if coarse else _MASS_TOLERANCE


def refuse_weights(weights: np.ndarray, name: str) -> NoReturn:
    """Say what is wrong with weights that `compress` found no bins in."""
    bad = ~((weights >= 0) & (weights < np.inf))
    _inputs.refuse_first(weights, bad, name, "weights must be finite and not negative")
    raise ValueError(f"{name} is all zeros, so it has no mass to move; drop it")


def refuse_masses(names: tuple[str, str], totals: tuple[float, float]) -> NoReturn:
    raise ValueError(
        f"{names[0]} has a mass of {totals[0]:.9g} and {names[1]} of {totals[1]:.9g}, but they "
        "must be equal and finite; pass normalize=True to scale both to 1, or use Sinkhorn's "
        "unbalanced="
    )


def refuse_outcome(outcome: int, what: str) -> NoReturn:
    """Raise for a solve that has no result."""
    if outcome == status.INFEASIBLE:
        raise InfeasibleError(f"no plan moves {what} without a forbidden move (a cost of +inf)")
    raise ValueError(f"moving {what} overflows float64; rescale the costs, the masses or reg")


def read_weights(value: Any, name: str) -> tuple[np.ndarray | None, _costs.Layout | None]:
    """One histogram as an array, and what a cost must fit. None, for uniform, fits any."""
    if value is None:
        return None, None
    array = _inputs.real_array(value, name)
    return array, (name, array.shape, () if array is value else _labels.of(value, name))


def _side(weights: np.ndarray | None, name: str, bins: int) -> tuple[Side, float]:
    if weights is None:
        return Side(np.arange(bins, dtype=np.uint32), np.full(bins, 1 / bins)), 1.0
    places, shares = np.empty(bins, np.uint32), weights.astype(np.float64, "C").ravel()
    count, total = compress(places, shares)
    if count == 0:
        refuse_weights(weights, name)
    if count < bins:
        places, shares = places[:count].copy(), shares[:count].copy()
    return Side(places, shares), total


def pose(
    a: Any, b: Any, cost: Any, *, normalize: bool, balanced: bool = True, n_jobs: int | None = 1
) -> Problem:
    """The problem that a solver's arguments describe."""
    (a, a_layout), (b, b_layout) = read_weights(a, "a"), read_weights(b, "b")
    geometry = _costs.geometry_of(cost, a_layout, b_layout, n_jobs)
    n, m = geometry.shape
    source, a_total = _side(a, "a", n)
    target, b_total = _side(b, "b", m)
    if _inputs.flag(normalize, "normalize"):
        return Problem(geometry, source, target, (1.0, 1.0))
    gap = abs(a_total - b_total) / max(a_total, b_total)
    if not gap <= _MASS_TOLERANCE:
        allowed = max(mass_tolerance(weights.dtype) for weights in (a, b) if weights is not None)
        if math.isnan(gap) or (balanced and gap > allowed):
            refuse_masses(("a", "b"), (a_total, b_total))
    return Problem(geometry, source, target, (a_total, a_total if balanced else b_total))
