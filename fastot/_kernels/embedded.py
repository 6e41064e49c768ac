"""Whole solves, from checking the input to the answer, for callers that are compiled themselves.

These kernels read arrays of any layout and dtype. They reach the solvers by symbol, with the very
types that Python passes, so both share one compiled copy. Every failure is NaN.
"""

from typing import Any, NamedTuple

import numpy as np

from fastot._kernels import status
from fastot._kernels.entropic.gibbs import lane_tiles
from fastot._kernels.entropic.pair import Entropic, shape_as_solved, solve_entropic
from fastot._kernels.ground import MATRIX, Ground, Side
from fastot._kernels.simplex.pair import solve_exact
from fastot._kernels.survey import compress_into
from fastot._kernels.types import Floats, Indices
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.lanes import Team
from fastot._runtime.symbols import call, read_only

_MASS_TOLERANCE = 1e-6


class Posed(NamedTuple):
    """A problem, cut down to its non-empty bins."""

    ground: Ground
    a: Side  # of the cut-down matrix
    b: Side
    rows: Indices  # the caller's bins
    columns: Indices
    mass: float  # NaN if the input is bad
    forbids: bool


@allocating
def _side(weights: Any) -> tuple[Side, Indices, float]:
    """The side, numbered from 0, with its bins in `weights` and its mass, which is 0 if bad."""
    size = weights.size
    shares, places, bins = np.empty(size), np.empty(size, np.uint32), np.empty(size, np.uint32)
    for k in range(size):
        shares[k], bins[k] = weights[k], k
    count, total = compress_into(shares.copy(), places, shares)
    return Side(bins[:count], shares[:count]), places[:count], total


@helper
def _gather(C: Any, rows: Indices, columns: Indices, block: Floats) -> tuple[float, bool, bool]:
    """Fill the block. Return its largest finite magnitude, whether it is valid, and any +inf."""
    largest, valid, forbids = 0.0, True, False
    for i in range(rows.size):
        row_largest = 0.0
        for j in range(columns.size):
            block[i, j] = C[rows[i], columns[j]]
            cost = block[i, j]
            row_largest = max(row_largest, abs(cost) if cost < np.inf else 0.0)
            valid &= cost > -np.inf
            forbids |= cost == np.inf
        largest = max(largest, row_largest)
    return largest, valid, forbids


@allocating
def _pose(a: Any, b: Any, C: Any) -> Posed:
    source, rows, a_total = _side(a)
    target, columns, b_total = _side(b)
    fits = C.shape[0] == a.size and C.shape[1] == b.size
    if not (fits and abs(a_total - b_total) / max(a_total, b_total) <= _MASS_TOLERANCE):
        rows, a_total = rows[:0], np.nan
    block = np.empty((rows.size, columns.size))
    largest, valid, forbids = _gather(C, rows, columns, block)
    scale = 2.0**-100 if largest >= 2.0**921 else 2.0**500 if largest < 2.0**-700 else 1.0
    ground = Ground(MATRIX, read_only(block), read_only(block), scale if largest else 1.0)
    return Posed(ground, source, target, rows, columns, a_total if valid else np.nan, forbids)


@allocating
def _solve_exact(posed: Posed) -> tuple[float, Indices, Floats]:
    """The cost, with the `ends` and `values` of `solve_exact`."""
    nodes, cost = posed.a.bins.size + posed.b.bins.size, np.nan
    ends, values = np.empty((2, nodes), np.uint32), np.empty((2, nodes))
    if posed.mass > 0:
        job = ((1, 0, 0), posed.ground[:], posed.a[:], posed.b[:]), False, ends, values
        raised, result = call(solve_exact, job)
        if not raised and result[0] == status.SOLVED:
            cost = result[1] / posed.ground.scale * posed.mass
    return cost if abs(cost) < np.inf else np.nan, ends, values


@kernel
def exact_cost(a: Any, b: Any, C: Any) -> float:
    return _solve_exact(_pose(a, b, C))[0]


@kernel
def exact_plan(a: Any, b: Any, C: Any, out: Any) -> float:
    """Return the cost. Unless that is NaN, `out` holds the plan."""
    if out.shape[0] != a.size or out.shape[1] != b.size:
        return np.nan
    posed = _pose(a, b, C)
    cost, ends, values = _solve_exact(posed)
    if cost != cost:
        return cost
    for i in range(a.size):
        for j in range(b.size):
            out[i, j] = 0.0
    for node in range(ends.shape[1]):
        if values[0, node] > 0:  # Rows come first among the nodes.
            own = 0 if node < posed.rows.size else 1
            i, j = posed.rows[ends[own, node]], posed.columns[ends[1 - own, node]]
            out[i, j] = values[0, node] * posed.mass
            cost = cost if out[i, j] < np.inf else np.nan  # `out` may be float32.
    return cost


@kernel
def entropic_cost(a: Any, b: Any, C: Any, reg: float, tol: float, max_iter: int) -> float:
    posed = _pose(a, b, C)
    if not (posed.mass > 0 and 0 < reg < np.inf):
        return np.nan
    # Sweeps alone cannot tell an impossible problem from a hard one.
    if posed.forbids and not _solve_exact(posed)[0] < np.inf:
        return np.nan
    n, m, scale = posed.rows.size, posed.columns.size, posed.ground.scale
    solver = Entropic(reg if scale == 1 else min(reg * scale, 1e290), np.inf, tol, max_iter, False)
    problem = posed.ground, posed.a, posed.b, (posed.mass, posed.mass)
    room = lane_tiles(*shape_as_solved(n, m)), np.empty((2, n)), np.empty((2, m))
    raised, account = call(solve_entropic, (Team(1, 0, 0), solver) + problem + (False,) + room)
    cost = account.cost / scale
    return cost if not raised and account.status == status.SOLVED and abs(cost) < np.inf else np.nan
