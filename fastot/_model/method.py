"""The one place that chooses how a pair is solved, with every threshold between two methods.

A choice depends on the solver, the cost and the pair's numbers of non-empty bins, n and m. So a
pair gets the same method alone as in any collection.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastot._kernels.base.types import Ints
from fastot._kernels.entropic.axes import sweep_time
from fastot._kernels.entropic.smooth import MOST_ENTRIES
from fastot._kernels.entropic.stages import SINGLE_TOL
from fastot._kernels.model.ground import MATRIX, Ground
from fastot._kernels.model.many_axes import MANY_AXES
from fastot._kernels.model.solvers import Entropic, Exact, Projected, Solver
from fastot._model.geometry import Geometry
from fastot._runtime import memory

_BOX_AXES = 6  # With more, boxes overlap too much to rule each other out.
_BOX_ARCS = 1 << 22  # With fewer, the gain would seldom repay compiling the kernels for boxes.
_BOX_BINS = 256
_AXES_ENTRIES = 1 << 18  # A smaller kernel is quicker to store.
_STORABLE_ENTRIES = 1 << 32
_PATIENCE = 1000  # sweeps
_ORDERED_ENTRIES = 1 << 22
_PARALLEL_ENTRIES = 1 << 17
_KEPT_COSTS = 1 << 16  # entries; a solver reads fewer in one pass, and keeps them by itself
_TABLE_ENTRIES = range(1 << 6, (1 << 24) + 1)
_TABLE_SHARES = {True: 0.25, False: 0.1}  # of its entries that a pair uses, by `solver.converges`
_OFFSETS = 1 << 16  # Larger tables are slow to make and to read.
_GATHERED_DEPTH = 80.0  # the largest cost over reg

# Work that is over before Ctrl-C would be missed, and so needs no second thread to watch it.
_QUICK_ENTRIES, _QUICK_BINS = 1 << 18, 4096
_QUICK_WORK = 1 << 27  # entries times sweeps
_EASY_SOLVES, _MOST_SOLVES = 100, 1000  # sweeps; a trial that ends in between would waste much


Method = int
COMPILED = 0  # the loop over pairs: the simplex, or sweeps of a stored kernel
SORTING = 1  # along one line or several
MULTISCALE = 2  # the simplex from coarse to fine, certified by boxes
BY_AXES = 3  # sweeps of a grid's kernel, one axis at a time
STORED_COSTS = 4  # COMPILED, on costs between points in many dimensions that are computed once
# First attempts on the pairs of a collection, which `choose` never gives:
MATRIX_FORM = 5  # sweeps of many pairs together
GATHERED = 6  # sweeps of a small kernel that is gathered from a grid's tables


def choose(solver: Solver, geometry: Geometry, n: Any, m: Any) -> Any:
    """The `Method`, or for arrays of sizes perhaps an array of them.

    Where it is COMPILED or SORTING, so it is for all smaller pairs.
    """
    if geometry.ground.kind == MATRIX:
        return COMPILED
    if isinstance(solver, Exact):
        if is_line(geometry.ground):  # Neither sorting nor boxes have room for a reservoir.
            return SORTING if solver.balanced else COMPILED
        if not _has_many_axes(geometry):
            return _where(solver.balanced and suits_boxes(geometry.ground, n, m), MULTISCALE)
    if isinstance(solver, Projected):
        return SORTING
    if _has_many_axes(geometry):
        # Textbook sweeps start on all targets, and read the costs only a few times.
        return _where(solver.converges and n * m > _KEPT_COSTS, STORED_COSTS)
    return _where(solver.converges and n * m > _break_even(geometry), BY_AXES)


def _where(is_large: Any, method: Method) -> Any:
    if isinstance(is_large, np.ndarray):
        return np.where(is_large, method, COMPILED)
    return method if is_large else COMPILED


def _has_many_axes(geometry: Geometry) -> bool:
    return geometry.grid is None and geometry.ground.x.shape[1] >= MANY_AXES


def has_room_for_costs(n: int, m: int) -> bool:
    """Whether STORED_COSTS may store them. It depends on the machine, and changes no bit."""
    return memory.spare(8 * n * m) == 8 * n * m


def suits_matrix_form(solver: Solver, geometry: Geometry, n: Any, m: Any) -> Any:
    """Whether a pair of a collection first tries sweeps on the kernel of all bins, elementwise."""
    entries = math.prod(geometry.shape)
    if not isinstance(solver, Entropic) or not solver.shared_bins or entries not in _TABLE_ENTRIES:
        return False
    if entries > _break_even(geometry) and solver.converges:
        return False
    return n * m >= _TABLE_SHARES[solver.converges] * entries


def _suits_gathering(solver: Solver, geometry: Geometry, n: Any, m: Any) -> Any:
    """Whether a pair is small and smooth enough, on a grid, elementwise."""
    if not isinstance(solver, Entropic) or not solver.converges or not solver.balanced:
        return False
    axes = len(geometry.grid or ())
    if solver.tol < SINGLE_TOL or geometry.shape[0] << axes > _OFFSETS or not geometry.offsets:
        return False
    is_wide = geometry.offsets.largest * geometry.unit <= _GATHERED_DEPTH * solver.reg
    return is_wide and n * m < MOST_ENTRIES


def attempts(
    solver: Solver, geometry: Geometry, n: Ints, m: Ints, values_only: bool
) -> Iterator[tuple[Method, Any]]:
    """The methods for a collection's pairs, in the order to try, each with the pairs it suits."""
    chosen, together = choose(solver, geometry, n, m), suits_matrix_form(solver, geometry, n, m)
    if values_only:  # These two leave no solution.
        yield MATRIX_FORM, together
        is_small = _suits_gathering(solver, geometry, n, m) & (chosen == COMPILED)
        yield GATHERED, is_small & (together == 0)
    for method in (COMPILED, MULTISCALE, BY_AXES, STORED_COSTS):
        yield method, chosen == method


def needs_simplex_first(solver: Solver, geometry: Geometry) -> bool:
    """Sweeps alone cannot tell an impossible problem from a hard one, but the simplex can."""
    return geometry.forbids and isinstance(solver, Entropic) and solver.balanced


def is_line(ground: Ground) -> bool:
    return ground.kind != MATRIX and ground.x.shape[1] == 1


def suits_boxes(ground: Ground, n: Any, m: Any) -> Any:
    """Whether n by m arcs are better searched by boxes than measured one by one, elementwise."""
    few_axes = ground.kind != MATRIX and ground.x.shape[1] <= _BOX_AXES
    return few_axes and (n * m > _BOX_ARCS) & (n >= _BOX_BINS) & (m >= _BOX_BINS)


def _break_even(geometry: Geometry) -> float:
    """The number of entries above which sweeps by axes beat those of a stored kernel."""
    if geometry.grid is None or geometry.shape[0] ** 2 <= _AXES_ENTRIES:
        return math.inf
    sizes = [profile.size for profile in geometry.profiles or ()]
    return max(_AXES_ENTRIES, sweep_time(sizes)) if len(sizes) > 1 else math.inf


def sweeps_by_axes(solver: Entropic, geometry: Geometry, n: int, m: int) -> int:
    """The sweeps after which a stored kernel takes over, since it allows Newton's method."""
    if n * m > _STORABLE_ENTRIES:
        return solver.max_iter
    advantage = n * m / _break_even(geometry)
    return min(int(_PATIENCE * min(max(1, advantage / 4), 10)), solver.max_iter)


def suits_spatial_order(geometry: Geometry, n: int, m: int) -> bool:
    """Whether to put close points side by side, so that few tiles of a stored kernel matter."""
    return n * m >= _ORDERED_ENTRIES and geometry.ground.kind != MATRIX and geometry.grid is None


def suits_threads(method: Method, solver: Solver, n: int, m: int) -> bool:
    """Whether several threads speed up one pair."""
    if isinstance(solver, Exact):
        return method != COMPILED  # Searches and costs are parallel, though no pivot is.
    return n * m >= _PARALLEL_ENTRIES


def suits_threaded_products(n: int, m: int) -> bool:
    """Whether several threads speed up one Gromov-Wasserstein pair."""
    return n * m >= _PARALLEL_ENTRIES


def side_by_side(method: Method, count: int, n_threads: int) -> bool:
    """Whether to give each of `count` large pairs a thread, rather than each pair all threads."""
    return count > 1 if method == MULTISCALE else count >= n_threads


def is_quick(solver: Solver, geometry: Geometry, n: int, m: int) -> bool:
    """Whether one solve is sure to be over before Ctrl-C would be missed."""
    if isinstance(solver, Entropic):
        if solver.max_iter > _quick_sweeps(n, m):
            return False
        m = m if solver.converges else geometry.shape[1]  # Textbook sweeps start on all targets.
    return _is_small(geometry.ground, n, m)


def _is_small(ground: Ground, n: int, m: int) -> bool:
    kind, x, _, _ = ground
    passes = 1 if kind == MATRIX else 1 + x.shape[1] // 64
    return n * m * passes <= _QUICK_ENTRIES and n + m <= _QUICK_BINS


def _quick_sweeps(n: int, m: int) -> int:
    return _QUICK_WORK // (n * m + 200 * (n + m))


def trial_sweeps(solver: Entropic, geometry: Geometry, n: int, m: int) -> int:
    """The sweeps of a quick first try, or 0. Most small solves end long before their limit."""
    if not solver.converges or not _is_small(geometry.ground, n, m):
        return 0
    sweeps = _quick_sweeps(n, m)
    return sweeps if sweeps >= _MOST_SOLVES else min(sweeps, _EASY_SOLVES)


def allows_pruning(solver: Solver, geometry: Geometry) -> bool:
    """Whether every value is about the exact cost or more, so that lower bounds on that apply.

    An infeasible pair or an overflow is an error, which must not depend on what is pruned.
    """
    is_optimum = solver.converges and solver.balanced and not isinstance(solver, Projected)
    return is_optimum and not geometry.forbids and geometry.unit == 1
