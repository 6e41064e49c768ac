"""Whole solves, from checking the input to the answer, for callers that are compiled themselves.

These kernels read arrays of any layout and dtype. They reach the solvers by symbol, with the very
types that Python passes, so both share one compiled copy. Every failure is NaN.

Users' cached machine code calls the kernels that `fastot.nopython` imports by name. So this
module never moves, and their signatures never change.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import methods, simd, status, vectors
from fastot._kernels.base.elementary import exp
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Indices, Records
from fastot._kernels.exact.simplex.plan import arc_of
from fastot._kernels.metrics.pairs import solve_entropic_pair, solve_exact_pair
from fastot._kernels.model.ground import MATRIX, Ground, Side
from fastot._kernels.model.solvers import (
    GIBBS_NODE,
    MAX_ITER,
    TREE_NODE,
    WIDEST_REG,
    Account,
    Entropic,
    Exact,
)
from fastot._kernels.model.survey import MASS_TOLERANCE, compress_into, survey
from fastot._kernels.tsne.perplexity import Calibration, DistanceRows, calibrate
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.symbols import call, read_only
from fastot._runtime.team import Team


class _CutDown(NamedTuple):
    """A problem, cut down to its non-empty bins."""

    ground: Ground
    a: Side  # of the cut-down matrix
    b: Side
    rows: Indices  # the caller's bins
    columns: Indices
    mass: float  # NaN if the input is bad
    forbids: bool


@allocating
def _side(weights: np.ndarray) -> tuple[Side, Indices, float]:
    """The side, numbered from 0, with its bins in `weights` and its mass, which is 0 if bad."""
    size = weights.size
    shares, places, bins = np.empty(size), np.empty(size, np.uint32), np.empty(size, np.uint32)
    for k in range(size):
        shares[k], bins[k] = weights[k], k
    count, total = compress_into(shares.copy(), places, shares)
    return Side(bins[:count], shares[:count]), places[:count], total


@helper
def _gather(C: np.ndarray, rows: Indices, columns: Indices, block: Floats) -> None:
    for i in range(rows.size):
        for j in range(columns.size):
            block[i, j] = C[rows[i], columns[j]]


@allocating
def _pose(a: np.ndarray, b: np.ndarray, C: np.ndarray) -> _CutDown:
    source, rows, a_total = _side(a)
    target, columns, b_total = _side(b)
    fits = C.shape[0] == a.size and C.shape[1] == b.size
    if not (fits and abs(a_total - b_total) / max(a_total, b_total) <= MASS_TOLERANCE):
        rows, a_total = rows[:0], np.nan
    block = np.empty((rows.size, columns.size))
    _gather(C, rows, columns, block)
    unit, valid, forbids, _ = call(survey, ((1, 0, 0), read_only(block)))
    costs = read_only(block)
    none = read_only(np.empty(0))
    ground = Ground(MATRIX, costs, costs, 1 / unit, 1.0, none, none, none)
    return _CutDown(ground, source, target, rows, columns, a_total if valid else np.nan, forbids)


@helper
def _cost(account: Account, posed: _CutDown, mass: float) -> float:
    cost = account.cost / posed.ground.scale * mass
    return cost if account.status == status.SOLVED and abs(cost) < np.inf else np.nan


@helper
def _solve_exact(posed: _CutDown, nodes: Records) -> float:
    if not posed.mass > 0:
        return np.nan
    fields = (1, 0, 0), posed.ground[:], posed.a[:], posed.b[:], (1.0, 1.0), False
    solver = Exact(False, np.inf, False, 0.0, methods.ANY)
    return _cost(Account(*call(solve_exact_pair, (solver[:], fields, nodes))), posed, posed.mass)


@allocating
def _solve_into(posed: _CutDown, out: np.ndarray) -> float:
    """Return the cost, and write the plan unless `out` is empty."""
    nodes = np.empty(posed.rows.size + posed.columns.size if out.size else 0, TREE_NODE)
    cost = _solve_exact(posed, nodes)
    return cost if cost == cost and _write_plan(posed, nodes, out) else np.nan


@kernel
def exact_cost(a: np.ndarray, b: np.ndarray, C: np.ndarray) -> float:
    return _solve_exact(_pose(a, b, C), np.empty(0, TREE_NODE))


@kernel
def exact_plan(a: np.ndarray, b: np.ndarray, C: np.ndarray, out: np.ndarray) -> float:
    """Return the cost. Unless that is NaN, `out` holds the plan."""
    if out.shape[0] != a.size or out.shape[1] != b.size:
        return np.nan
    return _solve_into(_pose(a, b, C), out)


@kernel
def exact_small(a: Floats, b: Floats, C: Floats, out: Floats) -> float:
    """`exact_plan`, or `exact_cost` if `out` is empty, that looks at the empty bins' costs too."""
    posed = _pose(a, b, C)
    if posed.ground.x.size < C.size and not call(survey, ((1, 0, 0), read_only(C)))[1]:
        return np.nan
    return _solve_into(posed, out)


@helper
def _write_plan(posed: _CutDown, nodes: Records, out: np.ndarray) -> bool:
    """Return whether the plan fits the dtype of `out`."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
    fits = True
    for k in range(nodes.size):
        if nodes[k].flow > 0:
            row, column = arc_of(nodes, k, posed.rows.size)
            i, j = posed.rows[row], posed.columns[column]
            out[i, j] = nodes[k].flow * posed.mass
            fits &= out[i, j] < np.inf
    return fits


@helper
def _in_unit(reg: float, posed: _CutDown) -> float:
    return reg if posed.ground.scale == 1 else min(reg * posed.ground.scale, WIDEST_REG)


@allocating
def _solve_entropic(
    posed: _CutDown, reg: float, tol: float, max_iter: int, nodes: Records
) -> float:
    if not (posed.mass > 0 and 0 < reg < np.inf):
        return np.nan
    # Compiled callers cannot ask `needs_simplex_first`, which gives the reason for this.
    if posed.forbids and not _solve_exact(posed, np.empty(0, TREE_NODE)) < np.inf:
        return np.nan
    solver = Entropic(
        _in_unit(reg, posed), np.inf, np.inf, tol, max_iter, False, True, methods.ANY, 0
    )
    fields = (1, 0, 0), posed.ground[:], posed.a[:], posed.b[:], (posed.mass, posed.mass), False
    job = solver, fields, nodes, np.empty(0)
    return _cost(Account(*call(solve_entropic_pair, job)), posed, 1.0)


@kernel
def entropic_cost(
    a: np.ndarray, b: np.ndarray, C: np.ndarray, reg: float, tol: float, max_iter: int
) -> float:
    return _solve_entropic(_pose(a, b, C), reg, tol, max_iter, np.empty(0, GIBBS_NODE))


@helper
def _write_gibbs(posed: _CutDown, nodes: Records, reg: float, row: Floats, out: np.ndarray) -> bool:
    """As `_write_plan`, with a padded `row` of scratch."""
    (n, m), fits = posed.ground.x.shape, True
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
    for i in range(n):
        vectors.fill(row, -np.inf)
        top = -np.inf
        for j in range(m):
            row[j] = nodes[n + j].weight - posed.ground.x[i, j] * posed.ground.scale
            top = max(top, row[j])
        for j in range(0, row.size, WIDTH):
            store(row, j, exp(simd.maximum((load(row, j) - top) / reg, -750.0)))
        factor = nodes[i].weight / vectors.total(row)
        for j in range(m):
            out[posed.rows[i], posed.columns[j]] = row[j] * factor
            fits &= out[posed.rows[i], posed.columns[j]] < np.inf
    return fits


@kernel
def entropic_plan(
    a: np.ndarray, b: np.ndarray, C: np.ndarray, reg: float, out: np.ndarray
) -> float:
    """As `exact_plan`, at the default tolerance."""
    if out.shape[0] != a.size or out.shape[1] != b.size:
        return np.nan
    posed = _pose(a, b, C)
    nodes = np.empty(posed.rows.size + posed.columns.size, GIBBS_NODE)
    cost, row = _solve_entropic(posed, reg, 1e-6, MAX_ITER, nodes), np.empty(simd.padded(b.size))
    is_written = cost == cost and _write_gibbs(posed, nodes, _in_unit(reg, posed), row, out)
    return cost if is_written else np.nan


@kernel
def row_bandwidth(distances: np.ndarray, perplexity: float, out: np.ndarray) -> float:
    """Return σ. Unless that is NaN, `out` holds the probabilities."""
    k, starts = distances.size, np.zeros(2, np.int64)
    own, found, is_valid = np.empty(k), np.empty(k + 2), out.size == k and 1 <= perplexity <= k
    for j in range(k):
        own[j] = distances[j]
        is_valid &= 0 <= own[j] < np.inf
    if not is_valid:
        return np.nan
    starts[1] = k
    rows = DistanceRows(read_only(starts), read_only(own), k, False, False)
    results = Calibration(found[:k], found[k : k + 1], found[k + 1 :])
    call(calibrate, (Team(1, 0, 0), rows, perplexity, results))
    for j in range(k):
        out[j] = found[j]
    return found[k]
