"""The solver for a stack of problems."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._entropic.options import Penalty, advice, read_solver
from fastot._kernels.base import status
from fastot._kernels.base.types import Records
from fastot._kernels.model.items import Items
from fastot._kernels.model.solvers import ACCOUNT, MAX_ITER, Entropic, Exact, Solver
from fastot._metrics.batch.result import TransportBatch
from fastot._metrics.batch.solutions import GibbsPlans, PartialTrees, Solutions, Trees
from fastot._metrics.engine import Engine, require_results
from fastot._metrics.pairs import require_fit
from fastot._model import inputs, labelling
from fastot._model.collection import Collection, histograms
from fastot._model.cost_arrays import Stack
from fastot._model.errors import warn_not_converged
from fastot._model.geometry import stays_are_free
from fastot._model.problem import uniform
from fastot._model.value import Value
from fastot._model.weights import read_mass, require_weights
from fastot._runtime import memory, threads
from fastot._runtime.progress import Advance, bar
from fastot._solvers.table import BY_CODE


def solve_batch(
    a: ArrayLike | None,
    b: ArrayLike | None,
    costs: ArrayLike,
    reg: float | None = None,
    *,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    sweeps: int | None = None,
    unbalanced: Penalty = None,
    mass: float | None = None,
    normalize: bool = False,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> TransportBatch:
    """Solve many problems, each with its own cost matrix, in one parallel call.

    Problem k is ``emd(a[k], b[k], costs[k])``, or ``sinkhorn(a[k], b[k], costs[k], reg)``.

    Parameters
    ----------
    a, b : array_like of shapes (B, n) and (B, m), or (n,) and (m,), or None
        The weights of each problem, or one set for all; None is uniform with mass 1. Empty bins
        cost no time, so pad problems of different sizes with weights of 0.
    costs : array_like, shape (B, n, m)
        Any finite value is allowed, and ``+inf`` forbids a move.
    reg : float, optional
        As in `sinkhorn`. By default the problems are solved exactly.
    tol, max_iter, sweeps, unbalanced, normalize
        As in `sinkhorn`. An exact solve needs no `tol` or `max_iter`, and ignores them.
    mass : float, optional
        As in `emd`, for exact solves.
    n_jobs, progress
        As in `pairwise`.

    Returns
    -------
    TransportBatch
        The fields of `Transport`, stacked along a first axis of length B. Item k is the
        `Transport` of problem k.

    Raises
    ------
    InfeasibleError
        If the forbidden moves leave a problem no plan. The message names the first.

    Examples
    --------
    >>> import fastot
    >>> result = fastot.solve_batch(None, None, [[[0, 2], [2, 1]], [[5, 1], [3, 5]]])
    >>> result.cost
    array([0.5, 2. ])
    >>> result.plan[1]
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
    solver = read_any_solver(reg, tol, max_iter, sweeps, unbalanced, mass)
    return solve_stack(solver, a, b, costs, normalize, n_jobs, progress)._detached()


def solve_stack(
    solver: Exact | Entropic,
    a: Any,
    b: Any,
    costs: Any,
    normalize: bool,
    n_jobs: int | None,
    progress: bool | None,
) -> TransportBatch:
    """`solve_batch` for checked options. The result may still borrow the costs."""
    n_threads = threads.count(n_jobs)
    stack, sources, targets = _pose(a, b, costs, normalize, solver, n_threads)
    count, x, y = len(stack.costs), sources.items(), targets.items()
    memory.require(
        count * (solver.node.itemsize * (x.widest + y.widest) + 2 * ACCOUNT.itemsize),
        "the batch's results",
        "solve a part at a time",
    )
    nodes = np.zeros((count, x.widest + y.widest), solver.node)
    with bar(count, "problem", progress) as advance:
        accounts = _solve(solver, stack, (x, y), nodes, n_threads, advance)
    sizes = accounts["n_rows"].copy(), accounts["n_columns"].copy()
    shared = stack, sources, targets, *sizes, nodes
    solutions: Solutions
    if isinstance(solver, Entropic):
        solutions = GibbsPlans(*shared, solver.reg, solver.rho, solver.tol)
    else:
        solutions = Trees(*shared) if solver.balanced else PartialTrees(*shared, solver.mass)
    cost, objective, steps, error = (
        accounts[field].copy() for field in ("cost", "objective", "steps", "error")
    )
    converged = accounts["status"] == status.SOLVED
    if solver.converges and not converged.all():
        worst = error.argmax()
        warn_not_converged(
            f"{count - converged.sum():,} of {count:,} problems fell short of tol; the worst, "
            f"problem {worst}, has a marginal error of {error[worst]:.2g}; "
            + advice(accounts["status"][worst] == status.STALLED)
        )
    codes, places = np.unique(accounts["method"], return_inverse=True)
    names = np.array([BY_CODE[code].name for code in codes.tolist()], object)[places]
    return TransportBatch(cost, objective, converged, steps, error, names, solutions)


def read_any_solver(
    reg: Any, tol: Any, max_iter: Any, sweeps: Any, unbalanced: Any, mass: Any
) -> Exact | Entropic:
    """Check the options of a call that is exact unless it has a `reg`."""
    if reg is None and (sweeps is not None or unbalanced is not None):
        name = "sweeps" if unbalanced is None else "unbalanced"
        raise ValueError(f"{name} is an option of entropic transport; pass reg too")
    if reg is None:
        return Exact(False, read_mass(mass))
    if mass is not None:
        raise ValueError("mass is an option of exact transport; leave reg out, or use unbalanced")
    return read_solver(reg, tol, max_iter, sweeps, unbalanced)


def _solve(
    solver: Solver,
    stack: Stack,
    items: tuple[Items, Items],
    nodes: Records,
    n_jobs: int,
    advance: Advance,
) -> Records:
    """The accounts of all problems. Those that may be infeasible go first, to fail early."""
    accounts, (x, y) = np.zeros(len(nodes), ACCOUNT), items
    units, forbids = stack.surveys["unit"], stack.surveys["forbids"]
    for forbidding in (True, False):
        for unit in np.unique(units[forbids == forbidding]).tolist():
            chosen = np.flatnonzero((units == unit) & (forbids == forbidding))
            # A side with a single item shares it among all problems.
            pairs = np.array([chosen % x.totals.size, chosen % y.totals.size, chosen], np.int64)
            engine = Engine(solver, stack.whole(unit, forbidding), x, y, nodes)
            accounts[chosen] = engine.solve(pairs, n_jobs, advance)
        require_results(
            accounts, ("cost", "objective"), "a onto b in problem {0} (costs[{0}])".format
        )
    return accounts


def _weights(value: Any, name: str, count: int, bins: int) -> Collection:
    if value is None:
        starts = np.array([0, bins], np.int64)
        return Collection(name, starts, *uniform(bins), np.ones(1), (bins,), 0.0)
    labels = labelling.kept(labelling.own(value)[-1:])
    value = value if inputs.is_sparse(value) else inputs.real_array(value, name)
    if value.shape not in ((bins,), (1, bins), (count, bins)):
        raise ValueError(
            f"{name} has shape {value.shape}, but to fit costs it must have shape "
            f"({count}, {bins}), or ({bins},) to serve every problem, or be None for uniform"
        )
    if isinstance(value, np.ndarray) and value.ndim == 1:
        require_weights(value, name)  # which would otherwise be called row 0
    return dataclasses.replace(histograms(value.reshape((-1, bins)), name), item_labels=labels)


def _pose(
    a: Any, b: Any, costs: Any, normalize: bool, solver: Solver, n_jobs: int
) -> tuple[Stack, Collection, Collection]:
    """The arguments, checked and converted."""
    if isinstance(costs, Value):
        raise TypeError(
            "costs must be an array with a matrix for each problem; "
            f"for problems that share one {type(costs).__name__}, use paired"
        )
    array = inputs.real_array(costs, "costs", inputs.ABSENT_MOVES)
    if array.ndim != 3 or 0 in array.shape[1:]:
        raise ValueError(
            f"costs must have shape (B, n, m), a matrix for each problem, not {array.shape}; "
            "for problems that share one cost, use paired"
        )
    count, n, m = array.shape
    x, y = _weights(a, "a", count, n), _weights(b, "b", count, m)
    of_a, of_b = labelling.own(a)[-1:], labelling.own(b)[-1:]
    if of_a and of_b and stays_are_free(array):
        labelling.require_order(of_a, "a", of_b, "b", same_bins=True)
    if len(x) > 1 and len(y) > 1:
        labelling.require_same_rows(a, "the rows of a", b, "those of b")
    if inputs.flag(normalize, "normalize"):
        x, y = x.normalized(), y.normalized()

    def names(k: int) -> tuple[str, str]:
        return f"a[{k}]" if len(x) > 1 else "a", f"b[{k}]" if len(y) > 1 else "b"

    require_fit(solver, x.totals, y.totals, max(x.mass_tolerance, y.mass_tolerance), names)
    return Stack.of(array, own=False, n_jobs=n_jobs), x, y
