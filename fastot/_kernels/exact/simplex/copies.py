"""Tell near copies, such as a cloud and its next frame, by a few probes.

Prices of 0 are almost right for them, so any other start only does harm.
"""

import numpy as np

from fastot._kernels.base.types import signed
from fastot._kernels.model.ground import Ground, Side, transposed
from fastot._kernels.model.one_cost import ground_cost
from fastot._runtime.compile import helper, kernel

SLACK = 5e-3  # the share by which the masses of two partners may differ
_PROBES, _MOST_MISSES = 32, 3


@helper
def _nearest(ground: Ground, row: int, columns: Side) -> int:
    least, place = np.inf, 0
    for j in range(columns.bins.size):
        cost = ground_cost(ground, row, signed(columns.bins[j]))
        if cost < least:
            least, place = cost, j
    return place


@helper
def are_partnered(ground: Ground, a: Side, b: Side, slack: float) -> bool:
    """Whether nearly all rows are the best of their best columns, and have about their masses."""
    misses = 0
    for i in range(0, a.bins.size, 1 + a.bins.size // _PROBES):
        j = _nearest(ground, signed(a.bins[i]), b)
        is_alike = abs(a.mass[i] - b.mass[j]) <= slack * a.mass[i]
        misses += not (is_alike and _nearest(transposed(ground), signed(b.bins[j]), a) == i)
        if misses > _MOST_MISSES:
            return False
    return True


@kernel
def have_partners(ground: Ground, a: Side, b: Side, slack: float) -> bool:
    """`are_partnered`, for Python."""
    return are_partnered(ground, a, b, slack)
