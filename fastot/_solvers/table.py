"""The table of methods. A problem goes to the first that serves it, pays and does not decline."""

import functools
import math
from collections.abc import Callable

import numpy as np

from fastot._kernels.base import methods, status
from fastot._kernels.base.types import Records
from fastot._kernels.model.solvers import ACCOUNT, Entropic, Exact, Solver
from fastot._model.geometry import Geometry
from fastot._model.networks import SparseGeometry
from fastot._runtime import threads
from fastot._runtime.progress import towards
from fastot._runtime.team import GAINED, Team
from fastot._solvers import direct
from fastot._solvers.large import ByAxes, CoarseToFine
from fastot._solvers.merged import Merged
from fastot._solvers.method import Answer, Method, Task, Work
from fastot._solvers.networks import OnEdges, OnLattice, OnMoves, SparseAssignment
from fastot._solvers.partial_line import LevelSets, Nested
from fastot._solvers.sampled import SampledStart
from fastot._solvers.shared import Gathering, MatrixForm
from fastot._solvers.shortlisted import Shortlisted
from fastot._solvers.sorting import Sorting
from fastot._solvers.staying import MostMass, NearMoves, NothingMoves
from fastot._solvers.stored import AmongFilled, StoredCosts

# For tests and benchmarks: this method pays wherever it serves, and of the others only the last.
FORCED: str | None = None
METHODS: tuple[Method, ...] = (
    NothingMoves(),
    MOST_MASS := MostMass(),
    NearMoves(),
    SparseAssignment(),
    OnMoves(),
    OnEdges(),
    AmongFilled(),
    Sorting(),
    OnLattice(),
    Merged(),
    Nested(),
    LevelSets(),
    MatrixForm(),
    Gathering(),
    Shortlisted(),
    CoarseToFine(),
    ByAxes(),
    StoredCosts(),
    direct.Assignment(),
    direct.Stars(),
    direct.CoarseStart(),
    direct.OnTour(),
    direct.Simplex(),
    direct.Streamed(),
    SampledStart(),
    direct.Sweeps(),
    direct.Smooth(),
    direct.Mirrored(),
    direct.Newton(),
    direct.StagedLbfgs(),
)
_FIRST_CODE = 100  # of the methods that have none from the kernels
_PRUNED_ENTRIES = 1 << 22  # The bounds read all costs, so a sparse cost must be small.


def _rows(
    solver: type, is_whole: bool, form: str, alone: bool, below: Method | None
) -> list[Method]:
    """The rows that Python may choose. Tiny solves would notice the time to ask every one."""
    return [
        method
        for method in METHODS[0 if below is None else METHODS.index(below) + 1 :]
        if issubclass(solver, method.solvers) and form in method.forms
        if method.moves_all >= is_whole
        if method.solves_alone >= alone and not isinstance(method, direct.KernelChoice)
    ]


_listed: Callable[[type, bool, str, bool, Method | None], list[Method]] = functools.cache(_rows)


def _obeying(solver: Solver) -> Solver:
    """The solver, with the method that is forced on its kernel."""
    forced = BY_NAME.get(FORCED)
    if forced and forced.code < _FIRST_CODE and isinstance(solver, Exact | Entropic):
        return solver._replace(method=forced.code) if isinstance(solver, forced.solvers) else solver
    return solver


def choose(
    solver: Solver, geometry: Geometry, n: int, m: int, below: Method | None = None
) -> Method:
    """The first method for one pair of n and m non-empty bins, of all or of those `below` one."""
    listed = _listed(type(solver), solver.balanced, geometry.form, True, below)
    for method in listed:
        if method is listed[-1]:
            break
        is_free = FORCED not in BY_NAME or not method.is_optional
        pays = method.pays(solver, geometry, n, m) if is_free else method.name == FORCED
        if pays and method.serves(solver, geometry):
            break
    return method


def solve(method: Method, task: Task) -> Answer:
    """Try a chosen method, and if it declines, those below it. The account names the last."""
    if FORCED is not None:
        task = task._replace(solver=_obeying(task.solver))
    own = task
    if task.team.n_threads > 1:
        _, a, b, _ = task.problem
        if not method.uses_threads(task.solver, a.bins.size, b.bins.size):
            own = task._replace(team=Team(1, 0, task.team.signals))
    account = (answer := method.attempt(own)).account
    if account.status == status.DECLINED:
        return _solve_below(method, task)
    if account.method == methods.ANY:
        return answer._replace(account=account._replace(method=method.code))
    return answer


def _solve_below(method: Method, task: Task) -> Answer:
    geometry, a, b, _ = task.problem
    return solve(choose(task.solver, geometry, a.bins.size, b.bins.size, method), task)


def watch(method: Method, task: Task, n_jobs: int | None, progress: bool | None) -> Answer:
    """`solve` on a team of threads, with a progress bar and Ctrl-C."""
    solver, n, m = task.solver, task.problem.a.bins.size, task.problem.b.bins.size
    with towards(solver.tol or getattr(solver, "gap", 0) or 1 / (n + m), progress) as gain:
        return threads.run(
            lambda team: solve(method, task._replace(team=team)),
            n_jobs if method.uses_threads(solver, n, m) else 1,
            gain,
            word=GAINED,
        )


def solve_pairs(
    solver: Solver, work: Work, needs_nodes: bool, below: Method | None = None
) -> Records:
    """An ACCOUNT for each pair of a list, by the first method that pays and does not decline it."""
    geometry, solver = work.geometry, _obeying(solver)
    n, m = work.x.sizes(work.pairs[0]), work.y.sizes(work.pairs[1])
    accounts, waiting = np.empty(n.size, ACCOUNT), np.ones(n.size, bool)
    listed = _listed(type(solver), solver.balanced, geometry.form, below is not None, below)
    for method in listed:
        if method.leaves_nodes < needs_nodes or not method.serves(solver, geometry):
            continue
        is_free = FORCED not in BY_NAME or method is listed[-1] or not method.is_optional
        some = waiting & (method.pays(solver, geometry, n, m) if is_free else method.name == FORCED)
        if not some.any():
            continue
        part = work if some.all() else work._replace(pairs=work.pairs.compress(some, axis=1))
        found = method.solve_pairs(solver, part)
        found["method"][found["method"] == methods.ANY] = method.code
        if part is work:
            accounts = found
        else:
            accounts[some] = found
        waiting[some] = found["status"] == status.DECLINED
        if not waiting.any():
            break
    return accounts


def needs_simplex_first(solver: Solver, geometry: Geometry) -> bool:
    """Sweeps alone cannot tell an impossible problem from a hard one, but the simplex can."""
    return geometry.forbids and isinstance(solver, Entropic) and solver.balanced


def may_be_infeasible(solver: Solver, geometry: Geometry) -> bool:
    """Whether sweeps that fell short need the simplex, since a sample may hide forbidden moves."""
    is_held = isinstance(solver, Entropic) and solver.balanced and solver.converges
    return is_held and geometry.function is not None and not geometry.forbids


def allows_pruning(solver: Solver, geometry: Geometry) -> bool:
    """Whether every value is about the exact cost or more, so that lower bounds on that apply.

    An infeasible pair or an overflow is an error, which must not depend on what is pruned.
    """
    is_optimum = isinstance(solver, Exact | Entropic) and solver.converges and solver.balanced
    if geometry.function and not geometry.record.is_metric:  # It may be negative, or forbid moves.
        return False
    if isinstance(geometry, SparseGeometry) and math.prod(geometry.shape) > _PRUNED_ENTRIES:
        return False
    return is_optimum and not geometry.forbids and geometry.unit == 1


for _place, _method in enumerate(METHODS):
    _method.code = getattr(_method, "code", _FIRST_CODE + _place)
    _method.solve_below = functools.partial(_solve_below, _method)
    _method.solve_pairs_below = functools.partial(solve_pairs, needs_nodes=False, below=_method)
    _method.is_forced = functools.partial(lambda name: name == FORCED, _method.name)
BY_CODE = {method.code: method for method in METHODS}
BY_NAME: dict[str | None, Method] = {method.name: method for method in METHODS}
