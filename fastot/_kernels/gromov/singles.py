"""The slopes of a dense change, by products in float32, which take half the time.

The error is about 1e-6 of the change's effect, so it fades as the steps shorten. What has built up
goes once the slopes are computed afresh. They steer only where that error is small beside `reg`.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.matmul import HEIGHT, PANEL_BYTES, multiply
from fastot._kernels.base.types import Floats, Indices, Singles
from fastot._kernels.base.vectors import aligned, fill
from fastot._kernels.gromov.slopes import SlopeWork, SpacePair
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, share, spread, stopped

_PANEL = PANEL_BYTES // 4
_CACHED_ENTRIES = 1 << 16  # of the rows that pass a panel together
_SHARPEST = 1e4  # spread, over reg
_FARTHEST = 1e12  # cost, in deviations. Only a bin with next to no weight can have such a one.
_TINY = 1e-25  # A smaller entry counts as 0, so that none is denormal.


class SingleCosts(NamedTuple):
    """The costs, less their mean and over their deviation, and room for their products."""

    left: Singles  # A and Aᵀ, or A alone if all is symmetric
    right: Singles  # the panels of Bᵀ and of B likewise
    change: Singles  # padded, like the next
    product: Singles
    panels: Singles


@helper
def _is_in_range(costs: Floats, mean: float, deviation: float) -> bool:
    beyond = 0
    for i in range(len(costs)):
        for k in range(len(costs)):
            beyond += abs(costs[i, k] - mean) > _FARTHEST * deviation
    return beyond == 0


@helper
def can_steer(spaces: SpacePair, work: SlopeWork, reg: float) -> bool:
    return (
        work.spread <= _SHARPEST * reg
        and _is_in_range(spaces.a.costs, work.means[0], work.deviations[0])
        and _is_in_range(spaces.b.costs, work.means[1], work.deviations[1])
    )


@allocating
def _zeros(size: int) -> Singles:
    room = aligned((size + 1) // 2).view(np.float32)[:size]
    for k in range(size):
        room[k] = 0.0
    return room


@inline
def _place(row: int, column: int, depth: int) -> int:
    return (column & -_PANEL) * depth + row * _PANEL + column % _PANEL


@allocating
def new_singles(spaces: SpacePair, work: SlopeWork) -> SingleCosts:
    A, B, (n, stride), terms = spaces.a.costs, spaces.b.costs, work.change.shape, len(work.right)
    width = (stride + _PANEL - 1) & -_PANEL
    left = _zeros(terms * n * n).reshape(terms, n, n)
    right = _zeros(terms * stride * width).reshape(terms, stride * width)
    for term in range(terms if work.spread > 0 else 0):
        for i in range(n):
            for k in range(n):
                cost = A[k, i] if term else A[i, k]
                left[term, i, k] = (cost - work.means[0]) / work.deviations[0]
        for j in range(len(B)):
            for k in range(len(B)):
                cost = B[j, k] if term == terms - 1 else B[k, j]
                right[term, _place(j, k, stride)] = (cost - work.means[1]) / work.deviations[1]
    change, product = _zeros(n * stride).reshape(n, stride), _zeros(n * stride).reshape(n, stride)
    return SingleCosts(left, right, change, product, _zeros(n * width))


@helper
def _worker(
    team: Team, thread: int, x: Singles, order: Indices, panels: Singles, out: Singles
) -> None:
    height = HEIGHT * max(_CACHED_ENTRIES // (HEIGHT * x.shape[1]), 4)
    own = share(team, thread, order.size)
    for first in range(own.start, own.stop, height):
        if not stopped(team):
            multiply(x, order[first : min(first + height, own.stop)], panels, out)


@helper
def apply_roughly(team: Team, work: SlopeWork, singles: SingleCosts, slopes: Floats) -> None:
    """`apply_change` for all rows."""
    (n, stride), terms, order = slopes.shape, len(singles.left), work.buffers.order
    change, product = singles.change, singles.product
    for i in range(n):
        for j in range(stride):
            change[i, j] = work.change[i, j] if abs(work.change[i, j]) > _TINY else 0.0
        fill(work.change[i], 0.0)
    for term in range(terms):
        spread(team, _worker, (change, order, singles.right[term], product))
        for i in range(n):
            for first in range(0, stride, _PANEL):
                part = product[i, first : first + _PANEL]
                out = singles.panels[_place(i, first, n) :]
                for j in range(part.size):
                    out[j] = part[j]
        spread(team, _worker, (singles.left[term], order, singles.panels, product))
        for i in range(n):
            for j in range(stride):
                slopes[i, j] -= 2 * work.spread / terms * product[i, j]
