"""A problem as kernels see it: two histograms, and a cost that is a matrix or two point sets."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices, frozen, named
from fastot._runtime.compile import inline

MATRIX = 0
TRANSPOSED = -1  # a matrix that is read as ``x[j, i]``; only `transpose` makes these
NO_PERIODS = NO_PRICES = frozen(np.empty(0))
# A kind from OWN on is a user's function. Its flags say whether x holds the targets, and whether
# the function claims to be a metric.
OWN, BACKWARDS, METRIC, FLAGS = 64, 1, 2, 3


class Ground(NamedTuple):
    """The cost of moving bin i to bin j is `scale` times ``x[i, j]``, or times a distance.

    That is between x[i] and y[j], by the formula of this `kind`, and raised to `power`.
    """

    kind: int
    x: Floats
    y: Floats  # This, `power` and `periods` are unused for a matrix.
    scale: float
    power: float
    periods: Floats  # for each axis, or empty. A coordinate is within half its period of 0.
    x_prices: Floats = NO_PRICES  # of a unit that stays in each source bin, or empty
    y_prices: Floats = NO_PRICES


def of_matrix(costs: Floats, scale: float) -> Ground:
    return named(Ground, (MATRIX, costs, costs, scale, 1.0, NO_PERIODS, NO_PRICES, NO_PRICES))


NO_COSTS = of_matrix(frozen(np.empty((0, 0))), 1.0)  # for a kernel that reads none


class Side(NamedTuple):
    """The non-empty bins of a histogram, and their shares of its mass."""

    bins: Indices
    mass: Floats


class Pair(NamedTuple):
    """Two histograms and the cost between them."""

    ground: Ground
    a: Side
    b: Side
    totals: tuple[float, float]  # their masses


@inline
def is_matrix(ground: Ground) -> bool:
    return ground.kind <= MATRIX


@inline
def is_priced(ground: Ground) -> bool:
    return ground.x_prices.size > 0


def transpose(ground: Ground) -> Ground:
    """The costs of the way back, for `open_block`."""
    kind, x, y = ground.kind, ground.y, ground.x
    if kind == MATRIX:
        kind, x, y = TRANSPOSED, ground.x, ground.y
    kind = kind ^ BACKWARDS if kind >= OWN else kind
    prices = ground.y_prices, ground.x_prices
    return Ground(kind, x, y, ground.scale, ground.power, ground.periods, prices[0], prices[1])


transposed = inline(transpose)  # for `helper` callers only
