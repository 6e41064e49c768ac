"""The objective of a plan, and the error of its marginals."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices
from fastot._kernels.gromov.slopes import Spaces, Work, inner, moments
from fastot._runtime.compile import allocating, helper, reassociating

_FEW = 4  # entries for each bin


class Ending(NamedTuple):
    """How a descent ended."""

    status: int
    value: float
    gap: float  # what `tol` bounds
    error: float  # of the marginals
    steps: int


@reassociating
def _four_index_sum(spaces: Spaces, rows: Indices, columns: Indices, flows: Floats) -> float:
    total = 0.0
    for one in range(flows.size):
        in_a, in_b, own = spaces.a.costs[rows[one]], spaces.b.costs[columns[one]], 0.0
        for other in range(flows.size):
            own += flows[other] * (in_a[rows[other]] - in_b[columns[other]]) ** 2
        total += flows[one] * own
    return total


@helper
def _expanded(spaces: Spaces, work: Work, p: Floats, q: Floats, cross: float) -> float:
    """The quadratic term of a plan with the marginals p and q, given the `cross` term's part."""
    offset, mass = work.means[0] - work.means[1], 0.0
    for share in p:
        mass += share
    of_a, of_b = (
        moments(spaces.a.costs, p, work.means[0]),
        moments(spaces.b.costs, q, work.means[1]),
    )
    squares = of_a[1] + of_b[1] + offset * (offset * mass**2 + 2 * (of_a[0] - of_b[0]))
    return max(spaces.weight * squares + cross, 0.0)


@allocating
def measure(spaces: Spaces, work: Work, plan: Floats, slopes: Floats) -> tuple[float, float]:
    """A plan with few entries is summed term by term, so that a value near 0 keeps its digits."""
    a, b = spaces.a.weights, spaces.b.weights
    p, q, room = np.zeros(a.size), np.zeros(b.size), _FEW * (a.size + b.size)
    rows, columns, flows, count = (
        np.empty(room, np.uint32),
        np.empty(room, np.uint32),
        np.empty(room),
        0,
    )
    for i in range(a.size):
        for j in range(b.size):
            if plan[i, j] > 0:
                p[i], q[j] = p[i] + plan[i, j], q[j] + plan[i, j]
                if count < room:
                    rows[count], columns[count], flows[count] = i, j, plan[i, j]
                count += 1
    linear = inner(plan, spaces.between)
    if count <= room:
        quadratic = spaces.weight * _four_index_sum(spaces, rows, columns, flows[:count])
    else:
        quadratic = _expanded(spaces, work, p, q, (inner(plan, slopes) - linear) / 2)
    row_error = column_error = 0.0
    for i in range(a.size):
        row_error += abs(p[i] - a[i])
    for j in range(b.size):
        column_error += abs(q[j] - b[j])
    return linear + quadratic, max(row_error, column_error)
