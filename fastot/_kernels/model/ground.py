"""A problem as kernels see it: two histograms, and a cost that is a matrix or two point sets."""

from typing import NamedTuple

from fastot._kernels.base.types import Floats, Indices, named
from fastot._kernels.model.many_axes import MANY_AXES
from fastot._runtime.compile import inline

MATRIX, EUCLIDEAN, SQEUCLIDEAN, CITYBLOCK = range(4)
TRANSPOSED = 4  # a matrix that is read as ``x[j, i]``; only `transposed` makes these


class Ground(NamedTuple):
    """The cost of moving bin i to bin j: `scale` times ``x[i, j]``, or a distance of x[i], y[j]."""

    kind: int
    x: Floats
    y: Floats  # unused for a matrix
    scale: float


def of_matrix(costs: Floats, scale: float) -> Ground:
    return named(Ground, (MATRIX, costs, costs, scale))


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
def transposed(ground: Ground) -> Ground:
    """The costs of the way back, for `open_block`. For `helper` callers only."""
    if ground.kind == MATRIX:
        return Ground(TRANSPOSED, ground.x, ground.y, ground.scale)
    return Ground(ground.kind, ground.y, ground.x, ground.scale)


@inline
def has_many_axes(ground: Ground) -> bool:
    return ground.kind != MATRIX and ground.kind != TRANSPOSED and ground.x.shape[1] >= MANY_AXES
