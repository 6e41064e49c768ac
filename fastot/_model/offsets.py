"""Costs that depend only on the offset between two bins of a grid."""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Ints


class Offsets(NamedTuple):
    """The cost from bin i to bin j is ``costs[costs.size // 2 + place[j] - place[i]]``."""

    costs: Floats
    place: Ints
    largest: float


def of_grid(first_row: Floats, shape: tuple[int, ...]) -> Offsets:
    """From the costs of a grid's first bin, which is in a corner."""
    table = first_row.reshape(shape)[np.ix_(*(np.abs(np.arange(1 - k, k)) for k in shape))]
    place = np.ravel_multi_index(np.unravel_index(np.arange(math.prod(shape)), shape), table.shape)
    return Offsets(table.ravel(), np.asarray(place, np.int64), float(first_row.max()))


def of_array(costs: Floats) -> Offsets | None:
    """The same, if an array is exactly such a cost between the pixels of an image, or on a line."""
    n = len(costs)
    if costs.shape != (n, n) or n < 2 or costs[0].min() < 0:
        return None
    width = int(np.argmax(costs.diagonal(1) != costs[0, 1])) + 1  # The next pixel is then far.
    shape = (n // width, width) if n % width == 0 else (n,)
    found = of_grid(costs[0], shape)
    columns = found.costs.size // 2 + found.place
    rows = (found.costs[columns - place] for place in found.place)
    return found if all(map(np.array_equal, costs, rows)) else None
