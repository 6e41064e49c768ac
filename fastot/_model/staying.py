"""How much mass an exact solve moves, and the prices of what stays."""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.model.own import LARGEST_COST
from fastot._kernels.model.solvers import FREE, MOST
from fastot._model import inputs, labelling
from fastot._model.labelling import Labels
from fastot._model.weights import read_mass

Price = float | Floats
Unmatched = Price | tuple[Price, Price] | str | None
OWN = "own"  # Each cloud brings its prices.


class Prices(NamedTuple):
    """Of a unit that stays, in each source bin and in each target bin, over a geometry's `unit`."""

    x: Floats
    y: Floats


def read_moved(mass: object, unmatched: object = None) -> float:
    """The `mass` of an `Exact` solver."""
    if unmatched is not None and mass is not None:
        raise ValueError("unmatched lets the prices decide how much moves; leave mass out")
    if isinstance(mass, str):
        inputs.choice(mass, "mass", ("max",))
        return MOST
    return read_mass(mass) if unmatched is None else FREE


def read_price(price: object, name: str) -> Price:
    """A number, or an owned array of them."""
    array = inputs.floats(price, name, own=True)
    if not (array >= 0).all():
        remedy = "a price must be 0 or more, or inf for a bin that must be served"
        if not array.ndim:
            raise ValueError(f"{name} is {array}; {remedy}")
        inputs.refuse_first(array, ~(array >= 0), name, remedy)
    return frozen(array) if array.ndim else array.item()


def sides_of(unmatched: object) -> tuple[object, object]:
    """The source's prices and the target's, as they were given."""
    if isinstance(unmatched, tuple) and len(unmatched) == 2:
        return unmatched
    axes = getattr(unmatched, "ndim", 0)
    if axes or isinstance(unmatched, str | tuple | list):
        raise ValueError(
            "unmatched must be a number, or a tuple (source's, target's) in which each is a number "
            f'or has one for each bin; only a metric on clouds takes "{OWN}"'
        )
    return unmatched, unmatched


def read_unmatched(unmatched: object) -> Price | tuple[Price, Price]:
    source, target = sides_of(unmatched)
    if not isinstance(unmatched, tuple):
        return read_price(source, "unmatched")
    return read_price(source, "unmatched[0]"), read_price(target, "unmatched[1]")


def in_unit(prices: np.ndarray, unit: Floats | float) -> Floats:
    with np.errstate(over="ignore"):
        scaled = np.divide(prices, unit, order="C")
    if (scaled[prices < math.inf] > LARGEST_COST).any():
        raise ValueError("a price in unmatched overflows beside the costs; pass inf in its place")
    return frozen(scaled)


def prices_on(
    unmatched: object,
    shape: tuple[int, int],
    unit: float,
    grid: tuple[int, ...] | None,
    labels: tuple[Labels, Labels],
) -> Prices:
    """For the bins of a cost."""
    given, read, found = sides_of(unmatched), read_unmatched(unmatched), []
    for side, price in enumerate(read if isinstance(read, tuple) else (read, read)):
        name, size = f"unmatched[{side}]", shape[side]
        if np.shape(price) not in ((), (size,), grid):
            raise ValueError(f"{name} has shape {np.shape(price)}, but there are {size} bins")
        labelling.require_order(labelling.own(given[side]), name, labels[side], "ab"[side])
        found.append(in_unit(np.broadcast_to(np.ravel(price), size), unit))
    return Prices(*found)
