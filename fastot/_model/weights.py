"""The rules for weights and masses, which single pairs, collections and batches share."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import MOST
from fastot._kernels.model.survey import MASS_TOLERANCE
from fastot._model import inputs

REMEDY = "weights must be finite and not negative"
BFLOAT16 = np.dtype(np.float32, metadata={"from": "bfloat16"})  # which NumPy lacks
_NORMALIZE = "pass normalize=True to scale both to 1, or use mass= or Sinkhorn's unbalanced="


def mass_tolerance(dtype: np.dtype) -> float:
    """How far two masses may differ, relatively, when stored in this dtype."""
    if dtype.metadata is not None and dtype.metadata == BFLOAT16.metadata:
        return 2.0**-6  # two roundings on each side
    coarse = dtype.kind == "f" and dtype.itemsize < 4
    return 4 * float(np.finfo(dtype).eps) if coarse else MASS_TOLERANCE


def refuse_weights(weights: np.ndarray, name: str) -> NoReturn:
    """Say what is wrong with weights that `compress` found no bins in."""
    inputs.refuse_first(weights, ~((weights >= 0) & (weights < np.inf)), name, REMEDY)
    raise ValueError(f"{name} is all zeros, so it has no mass to move; drop it")


def require_weights(weights: np.ndarray, name: str) -> None:
    """Raise unless these are finite, not negative and not all zero."""
    if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        refuse_weights(weights, name)


def require_masses(
    a: Floats | float,
    b: Floats | float,
    allowed: float,
    names: Callable[[int], tuple[str, str]],
    remedy: str = _NORMALIZE,
) -> None:
    """Raise unless the masses are finite, and relatively within `allowed` of each other.

    `a` and `b` broadcast, and ``names(k)`` names their k-th entries. An `allowed` of 1 takes any.
    """
    with np.errstate(invalid="ignore"):
        unequal = ~(np.abs(a - b) / np.maximum(np.maximum(a, b), 5e-324) <= allowed)
    if unequal.any():
        k = int(unequal.argmax())
        (first, second), (a, b) = names(k), (x.flat[k] for x in np.broadcast_arrays(a, b))
        raise ValueError(
            f"{first} has a mass of {a:.9g} and {second} of {b:.9g}, but they must be equal and "
            f"finite; {remedy}"
        )


def read_mass(mass: object, name: str = "mass") -> float:
    """The mass that partial transport moves; inf for None, where all of it moves."""
    if mass is None:
        return np.inf
    if not 0 <= (number := inputs.real(mass, name)) < np.inf:
        raise ValueError(f"{name} must be finite, and 0 or more, not {mass!r}")
    return number


def read_gap(gap: object) -> float:
    if not 0 <= (share := inputs.real(gap, "gap")) < 1:
        raise ValueError(f"gap is a share of the cost, from 0 to below 1, not {gap!r}")
    return share


def require_enough(
    mass: float, totals: ArrayLike, allowed: float, name: Callable[[int], str]
) -> None:
    """Raise unless each of the `totals` has that `mass` to move, to within a share `allowed`."""
    short = np.ravel(totals) < mass * (1 - max(allowed, MASS_TOLERANCE))
    if mass < MOST and short.any():
        k = int(short.argmax())
        raise ValueError(
            f"mass={mass:.9g} is more than {name(k)} holds, which is {np.ravel(totals)[k]:.9g}; "
            "move at most the smaller of the two masses, or 1 if they are normalised"
        )


def item_shares(weights: ArrayLike | None, count: int) -> Floats:
    """The items' weights in a barycenter, with a sum of 1."""
    if count == 0:
        raise ValueError("X holds no items, so it has no barycenter")
    given = np.ones(count) if weights is None else inputs.floats(weights, "weights")
    if given.shape != (count,):
        raise ValueError(f"weights has shape {given.shape}, but X has {count} items")
    require_weights(given, "weights")
    scaled = given / given.max()
    return scaled / scaled.sum()
