"""The table of methods. A problem goes to the first one that serves it and pays."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from fastot._kernels.model.solvers import Entropic, Exact, Solver
from fastot._model.geometry import Geometry
from fastot._model.networks import SparseGeometry
from fastot._solvers.direct import Direct, StoredCosts
from fastot._solvers.large import ByAxes, CoarseToFine
from fastot._solvers.merged import Merged
from fastot._solvers.method import Method
from fastot._solvers.nested import Nested
from fastot._solvers.networks import AmongFilled, OnEdges, OnLattice, OnMoves
from fastot._solvers.shared import Gathered, MatrixForm
from fastot._solvers.shortlisted import Shortlisted
from fastot._solvers.sorting import Sorting
from fastot._solvers.streamed import Streamed

FORCED: str | None = None
METHODS: tuple[Method[Any], ...] = (
    OnMoves(),
    OnEdges(),
    AmongFilled(),
    Sorting(),
    OnLattice(),
    Merged(lambda solver, geometry, n, m: choose(solver, geometry, n, m, after="merged")),
    Nested(lambda solver, geometry, n, m: choose(solver, geometry, n, m, after="nested")),
    MatrixForm(),
    Gathered(),
    CoarseToFine(),
    ByAxes(),
    Streamed(),
    Shortlisted(),
    StoredCosts(),
    Direct(),
)
_PRUNED_ENTRIES = 1 << 22  # The bounds read all costs, so a sparse cost must be small.


def _listed(solver: type, form: str, alone: bool) -> list[Method[Any]]:
    """Tiny solves would notice the time to ask every method."""
    listed = (m for m in METHODS if issubclass(solver, m.solvers) and m.solves_alone >= alone)
    return [method for method in listed if form in method.forms]


_candidates: Callable[[type, str, bool], list[Method[Any]]] = functools.cache(_listed)


def choose(solver: Solver, geometry: Geometry, n: int, m: int, after: str = "") -> Method[Any]:
    """The method for one pair of n and m non-empty bins, perhaps of those `after` one."""
    listed = _candidates(type(solver), geometry.form, True)
    if after:
        listed = listed[1 + [method.name for method in listed].index(after) :]
    for method in listed:
        if method is listed[-1] or (
            method.pays(solver, geometry, n, m) and method.serves(solver, geometry)
        ):
            break
    return method


def serving(solver: Solver, geometry: Geometry, needs_nodes: bool) -> Iterator[Method[Any]]:
    """The methods that a collection's pairs may go to, in order."""
    listed = _candidates(type(solver), geometry.form, False)
    return (m for m in listed if m.leaves_nodes >= needs_nodes and m.serves(solver, geometry))


def needs_simplex_first(solver: Solver, geometry: Geometry) -> bool:
    """Sweeps alone cannot tell an impossible problem from a hard one, but the simplex can."""
    return geometry.forbids and isinstance(solver, Entropic) and solver.balanced


def allows_pruning(solver: Solver, geometry: Geometry) -> bool:
    """Whether every value is about the exact cost or more, so that lower bounds on that apply.

    An infeasible pair or an overflow is an error, which must not depend on what is pruned.
    """
    is_optimum = isinstance(solver, Exact | Entropic) and solver.converges and solver.balanced
    if isinstance(geometry, SparseGeometry) and math.prod(geometry.shape) > _PRUNED_ENTRIES:
        return False
    return is_optimum and not geometry.forbids and geometry.unit == 1
