"""Entropic transport."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot import _exact, _inputs, _separable
from fastot._cheapest import in_spatial_order
from fastot._costs import Cost
from fastot._errors import warn_not_converged
from fastot._gibbs import GibbsPlan
from fastot._kernels import status
from fastot._kernels.entropic.gibbs import STORED_ENTRIES, TILE, tile_entries
from fastot._kernels.entropic.pair import Entropic, solve_entropic, solved_shape
from fastot._kernels.entropic.result import Account
from fastot._kernels.entropic.stages import SPARE_SWEEPS
from fastot._kernels.entropic.textbook import Textbook, solve_textbook
from fastot._kernels.ground import MATRIX, Side
from fastot._kernels.types import Floats, Indices
from fastot._problem import Problem, pose, refuse_outcome
from fastot._runtime import memory, threads
from fastot._runtime.lanes import Team
from fastot._transport import Transport

MAX_ITER = 20_000
WIDEST_REG = 1e290  # in the geometry's unit, where no cost exceeds 1e278
_QUICK_WORK = 1 << 27  # entries times sweeps that are over before Ctrl-C would be missed
_EASY_SOLVES, _MOST_SOLVES = 100, 1000  # sweeps; a try that ends in between would waste much
_PARALLEL_ENTRIES = 1 << 17
_ORDERED_ENTRIES = 1 << 22

Solver = Entropic | Textbook


def sinkhorn(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost: Cost,
    reg: float,
    *,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    sweeps: int | None = None,
    unbalanced: float | None = None,
    init: tuple[ArrayLike, ArrayLike] | None = None,
    normalize: bool = False,
    n_jobs: int | None = None,
) -> Transport:
    """Entropic optimal transport: the least ⟨P, C⟩ + reg·KL(P | a⊗b/M) with P1 = a and Pᵀ1 = b.

    M is the mass, and KL(p | q) = Σ p·log(p/q) - p + q. The one solver is accelerated, and stable
    at any `reg` and with empty bins.

    Parameters
    ----------
    a, b, cost, normalize
        As in `emd`.
    reg : float
        ε in exp(-C/ε), in the cost's units. Cuturi's λ is ``1 / reg``.
    tol : float
        The bound on the L1 error of both marginals, relative to M.
    max_iter : int
        The most sweeps, where a product with the Hessian counts as one. A solve that falls short
        returns its best plan at `reg` with ``converged=False``, and issues a `ConvergenceWarning`.
    sweeps : int, optional
        Run exactly this many textbook sweeps (v = 1 on every bin; then u = a/Kv, v = b/Kᵀu), with
        no acceleration and no warning. `converged` and `marginal_error` tell how far they got.
    unbalanced : float, optional
        ρ: minimise ⟨P, C⟩ + reg·KL(P | a⊗b) + ρ·KL(P1 | a) + ρ·KL(Pᵀ1 | b) instead. The masses may
        then differ, and `tol` bounds the residual of the optimality conditions.
    init : (f, g), optional
        The `Transport.potentials` of a similar problem, to start from.
    n_jobs : int, optional
        The threads for a large problem; by default all cores. They do not change the result.

    Returns
    -------
    Transport

    Raises
    ------
    InfeasibleError
        If the problem is balanced and the forbidden moves leave no plan.

    Examples
    --------
    >>> import fastot
    >>> result = fastot.sinkhorn([0.5, 0.3, 0.2], [0.1, 0.3, 0.6], fastot.Grid(3), reg=1.0)
    >>> round(result.cost, 4), round(result.objective, 4)
    (0.8557, 0.9406)
    """
    solver = choose_solver(reg, tol, max_iter, sweeps, unbalanced)
    problem = pose(a, b, cost, normalize=normalize, balanced=unbalanced is None, n_jobs=n_jobs)
    result = solve(problem, solver, None if init is None else _start(init, problem), n_jobs)
    if not result.converged and isinstance(solver, Entropic):
        warn_not_converged(
            f"sinkhorn stopped after {result.n_iter} sweeps with a marginal error of "
            f"{result.marginal_error:.2g}, above tol={tol:g}; "
            + advice(ended_early(result.n_iter, solver.max_iter))
        )
    return result


def ended_early(sweeps: int, max_iter: int) -> bool:
    """Whether a solve ended by itself, rather than for want of sweeps."""
    return sweeps + SPARE_SWEEPS < max_iter


def advice(stalled: bool, limit: str = "max_iter", tol: str = "tol") -> str:
    """The remedy for a solve that fell short, under the caller's names for the options."""
    if stalled:
        return (
            "more sweeps cannot help, because float64 resolves no less at this ratio of the costs "
            f"in use to reg; raise {tol} above that error, or raise reg"
        )
    return f"raise {limit}, {tol} or reg"


def choose_solver(
    reg: Any, tol: Any, max_iter: Any, sweeps: Any, unbalanced: Any, by_objective: bool = False
) -> Solver:
    """Check the options of `sinkhorn`."""
    reg, tol = _inputs.positive(reg, "reg"), _inputs.positive(tol, "tol")
    rho = math.inf if unbalanced is None else _inputs.positive(unbalanced, "unbalanced")
    max_iter = _inputs.integer(max_iter, "max_iter")
    if sweeps is None:
        return Entropic(reg, rho, tol, max_iter, by_objective)
    return Textbook(reg, rho, tol, _inputs.integer(sweeps, "sweeps"), by_objective, True)


def in_units(solver: Solver, unit: float) -> Solver:
    """The solver for costs that are divided by `unit`."""
    if unit == 1:
        return solver
    return solver._replace(reg=min(solver.reg / unit, WIDEST_REG), rho=solver.rho / unit)


def _start(init: Any, problem: Problem) -> Floats:
    """The potential g on the non-empty bins. A sweep derives f from it."""
    if not isinstance(init, tuple | list | np.ndarray) or len(init) != 2:
        raise TypeError("init must be the pair (f, g), such as another result's .potentials")
    for k, bins in enumerate(problem.geometry.shape):
        potential = _inputs.floats(init[k], f"init[{k}]")
        if potential.shape not in ((bins,), problem.geometry.grid):
            raise ValueError(f"init[{k}] has shape {potential.shape}, but there are {bins} bins")
        _inputs.require_finite(potential, f"init[{k}]")
    return potential.reshape(-1)[problem.b.bins] / problem.geometry.unit


def solve(problem: Problem, solver: Solver, start: Floats | None, n_jobs: int | None) -> Transport:
    """`sinkhorn` for checked input, without the warning."""
    geometry, a, b, _ = problem
    if geometry.forbids and solver.rho == math.inf:
        _exact.solve(problem)  # Sweeps alone cannot tell an impossible problem from a hard one.
    solver = in_units(solver, geometry.unit)
    n, m = a.bins.size, b.bins.size
    rows, columns = np.empty((2, n)), np.empty((2, m))
    separable = n * m > _separable.break_even(geometry, solver)

    def attempt(team: Team, solver: Solver = solver) -> Account:
        return iterate(team, problem, solver, start, rows, columns, separable, STORED_ENTRIES)

    # Most small solves end long before their limit. Those need no second thread to watch them.
    lanes, account = threads.count(n_jobs), None
    limit = solver.max_iter if isinstance(solver, Entropic) else solver.sweeps
    quick = _QUICK_WORK // (n * m + 200 * (n + m))
    if _exact.is_quick(
        n, m if isinstance(solver, Entropic) else geometry.shape[1], geometry.ground
    ):
        if limit <= quick:
            account = attempt(threads.SOLO)
        elif isinstance(solver, Entropic):
            quick = quick if quick >= _MOST_SOLVES else min(quick, _EASY_SOLVES)
            account = attempt(threads.SOLO, solver._replace(max_iter=quick))
            account = account if ended_early(account.sweeps, quick) else None
    if account is None:
        account = threads.run(attempt, lanes if n * m >= _PARALLEL_ENTRIES else 1)

    cost, objective = account.cost * geometry.unit, account.objective * geometry.unit
    if account.status > status.STALLED or not math.isfinite(cost + objective):
        refuse_outcome(account.status, "a onto b")
    kind = _separable.SeparablePlan if separable else GibbsPlan
    plan = kind(problem, solver.reg, solver.rho, solver.tol, *rows, *columns)
    converged = account.status == status.SOLVED
    return Transport(cost, objective, converged, account.sweeps, account.error, plan)


def iterate(
    team: Team,
    problem: Problem,
    solver: Solver,
    start: Floats | None,
    rows: Floats,
    columns: Floats,
    separable: bool,
    entries: int,
) -> Account:
    """Run the kernel that suits the problem, storing at most so many `entries` of the Gibbs kernel.

    It fills `rows` and `columns` as `export` does.
    """
    geometry, a, b, totals = problem
    n, m, warm, spent = a.bins.size, b.bins.size, start is not None, 0
    if separable and isinstance(solver, Entropic):
        columns[0] = 0.0 if start is None else start
        patience = _separable.patience(problem, solver)
        first = solver._replace(max_iter=patience)
        account = _separable.solve(team, problem, first, warm, rows, columns)
        if account.status != status.NOT_CONVERGED or patience == solver.max_iter:
            return account
        spent, solver = account.sweeps, solver._replace(max_iter=solver.max_iter - account.sweeps)
        warm = True
    elif start is not None:
        columns[0] = start
    orders = _spatial_orders(team, problem)
    if orders is not None:
        a, b = (Side(s.bins[k], s.mass[k]) for s, k in zip((a, b), orders, strict=True))
        columns[0] = columns[0, orders[1]]
    kernel: Any = solve_entropic if isinstance(solver, Entropic) else solve_textbook
    shape = solved_shape(n, m) if isinstance(solver, Entropic) else (n, m)
    tiles = _tiles(tile_entries(*shape, entries, team.n_lanes))
    account = kernel(team, solver, geometry.ground, a, b, totals, warm, tiles, rows, columns)
    if orders is not None:
        rows[:, orders[0]], columns[:, orders[1]] = rows.copy(), columns.copy()
    return account._replace(sweeps=spent + account.sweeps) if spent else account


def _spatial_orders(team: Team, problem: Problem) -> tuple[Indices, Indices] | None:
    """Orders that put close points of a large cloud side by side, so that few tiles matter."""
    geometry, a, b, _ = problem
    kind, x, y, _ = geometry.ground
    if a.bins.size * b.bins.size < _ORDERED_ENTRIES or kind == MATRIX or geometry.grid is not None:
        return None
    return in_spatial_order(team, x, a.bins)[0], in_spatial_order(team, y, b.bins)[0]


def _tiles(size: int) -> Floats:
    """The stored kernel, on a cache line. NumPy allocates it, because it asks for huge pages."""
    memory.require(8 * size, "Sinkhorn's kernel", "free some memory, or use fewer bins")
    raw = np.empty(size + TILE)
    skip = -raw.ctypes.data // 8 % 8
    return raw[skip : skip + size]
