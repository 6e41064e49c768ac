"""The solver for a stack of problems."""

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._entropic.options import Penalty, advice, ended_early, read_solver
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, Records
from fastot._kernels.model.items import Items
from fastot._kernels.model.solvers import ACCOUNT, FREE, MAX_ITER, MOST, Entropic, Exact, Solver
from fastot._metrics.batch.ragged import is_ragged, solve_ragged
from fastot._metrics.batch.result import TransportBatch
from fastot._metrics.batch.solutions import (
    GibbsPlans,
    PartialTrees,
    PricedTrees,
    Solutions,
    Stays,
    Trees,
)
from fastot._metrics.engine import Engine, require_results
from fastot._metrics.pairs import require_fit
from fastot._model import inputs, labelling
from fastot._model.collection import Collection, histograms
from fastot._model.cost_arrays import Stack
from fastot._model.errors import warn_not_converged
from fastot._model.geometry import stays_are_free
from fastot._model.problem import uniform
from fastot._model.staying import Prices, Unmatched, in_unit, read_moved, read_unmatched, sides_of
from fastot._model.value import Value
from fastot._model.weights import require_weights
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
    mass: float | str | None = None,
    unmatched: Unmatched = None,
    normalize: bool = False,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> TransportBatch:
    """Solve many problems, each with its own cost matrix, in one parallel call.

    Problem k is ``emd(a[k], b[k], costs[k])``, or ``sinkhorn(a[k], b[k], costs[k], reg)``.

    Parameters
    ----------
    a, b : array_like of shapes (B, n) and (B, m), or (n,) and (m,), or None
        The weights of each problem, or one set for all; None is uniform with mass 1.
    costs : array_like of shape (B, n, m), or list of B matrices
        Any finite value is allowed, and ``+inf`` forbids a move. If the matrices differ in shape,
        `a` and `b` are lists too, or None.
    reg : float, optional
        As in `sinkhorn`. By default the problems are solved exactly.
    tol, max_iter, sweeps, unbalanced, normalize
        As in `sinkhorn`. An exact solve needs no `tol` or `max_iter`, and ignores them.
    mass, unmatched
        As in `emd`, for exact solves. A side's prices may have any shape that its weights may.
    n_jobs, progress
        As in `pairwise`.

    Returns
    -------
    TransportBatch
        The fields of `Transport`, stacked along a first axis of length B. Item k is the
        `Transport` of problem k. Between problems of different shapes, a field with an axis of bins
        is a tuple of arrays, and `map` and `push` take lists.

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
    solver = read_any_solver(reg, tol, max_iter, sweeps, unbalanced, mass, unmatched)
    if not is_ragged(costs):
        return solve_stack(solver, a, b, costs, normalize, n_jobs, progress, unmatched)._detached()

    def solve(p: Floats, q: Floats, stack: Floats, prices: Any, numbers: Ints) -> TransportBatch:
        def part(rows: slice) -> TransportBatch:
            own = prices and (prices[0][rows], prices[1][rows])
            posed = _pose(p[rows], q[rows], stack[rows], normalize, solver, n_threads, True)
            return _solve_posed(solver, *posed, own, n_threads, advance)

        try:
            return part(slice(None))
        except ValueError:
            for place, k in enumerate(numbers):  # Alone, a problem can be named by its own number.
                try:
                    part(slice(place, place + 1))
                except ValueError as error:
                    raise type(error)(f"problem {k}, as a batch of one: {error}") from None
            raise

    n_threads = threads.count(n_jobs)
    with bar(len(costs), "problem", progress) as advance:  # type: ignore[arg-type]
        # Textbook sweeps start on all targets, so the padding must be out of their reach.
        result = solve_ragged(solve, a, b, costs, unmatched, 0.0 if solver.converges else np.inf)
    return _warned(result, solver)


def solve_stack(
    solver: Exact | Entropic,
    a: Any,
    b: Any,
    costs: Any,
    normalize: bool,
    n_jobs: int | None,
    progress: bool | None,
    unmatched: Unmatched = None,
) -> TransportBatch:
    """`solve_batch` for checked options and one shape. The result may still borrow the costs."""
    n_threads = threads.count(n_jobs)
    posed = _pose(a, b, costs, normalize, solver, n_threads, False)
    with bar(len(posed[0].costs), "problem", progress) as advance:
        result = _solve_posed(solver, *posed, unmatched, n_threads, advance)
    return _warned(result, solver)


def _warned(result: TransportBatch, solver: Exact | Entropic) -> TransportBatch:
    if isinstance(solver, Entropic) and solver.converges and not result.converged.all():
        worst = result.marginal_error.argmax()
        warn_not_converged(
            f"{np.sum(~result.converged):,} of {len(result):,} problems fell short of tol; the "
            f"worst, problem {worst}, has a marginal error of {result.marginal_error[worst]:.2g}; "
            + advice(ended_early(result.n_iter[worst], solver.max_iter))
        )
    return result


def _prices(unmatched: Unmatched, stack: Stack, sides: tuple[Collection, Collection]) -> Stays:
    """For each problem and bin, over that problem's unit."""
    read, units, found = read_unmatched(unmatched), stack.surveys["unit"][:, None], []
    for side, price in enumerate(read if isinstance(read, tuple) else (read, read)):
        name, shape = f"unmatched[{side}]", (len(units), stack.costs.shape[1 + side])
        if np.shape(price) not in ((), shape[1:], shape):
            raise ValueError(f"{name} has shape {np.shape(price)}, but its weights have {shape}")
        labels = labelling.own(sides_of(unmatched)[side])[-1:]
        labelling.require_order(labels, name, sides[side].item_labels, "ab"[side])
        found.append(in_unit(np.broadcast_to(price, shape), units))
    return found[0], found[1]


def _solve_posed(
    solver: Exact | Entropic,
    stack: Stack,
    sources: Collection,
    targets: Collection,
    unmatched: Unmatched,
    n_threads: int,
    advance: Advance,
) -> TransportBatch:
    count, x, y = len(stack.costs), sources.items(), targets.items()
    memory.require(
        count * (solver.node.itemsize * (x.widest + y.widest) + 2 * ACCOUNT.itemsize),
        "the batch's results",
        "solve a part at a time",
    )
    nodes = np.zeros((count, x.widest + y.widest), solver.node)
    stays = None if unmatched is None else _prices(unmatched, stack, (sources, targets))
    accounts = _solve(solver, stack, (x, y), stays, nodes, n_threads, advance)
    sizes = accounts["n_rows"].copy(), accounts["n_columns"].copy()
    shared = stack, sources, targets, *sizes, nodes
    solutions: Solutions
    if isinstance(solver, Entropic):
        solutions = GibbsPlans(*shared, solver.reg, solver.rho, solver.tol)
    elif stays is not None:
        solutions = PricedTrees(*shared, stays)
    else:
        solutions = Trees(*shared) if solver.balanced else PartialTrees(*shared, solver.mass)
    cost, objective, steps, error = (
        accounts[field].copy() for field in ("cost", "objective", "steps", "error")
    )
    converged = accounts["status"] == status.SOLVED
    codes, places = np.unique(accounts["method"], return_inverse=True)
    names = np.array([BY_CODE[code].name for code in codes.tolist()], object)[places]
    return TransportBatch(cost, objective, converged, steps, error, names, solutions)


def read_any_solver(
    reg: Any, tol: Any, max_iter: Any, sweeps: Any, unbalanced: Any, mass: Any, unmatched: Any
) -> Exact | Entropic:
    """Check the options of a call that is exact unless it has a `reg`."""
    if reg is None and (sweeps is not None or unbalanced is not None):
        name = "sweeps" if unbalanced is None else "unbalanced"
        raise ValueError(f"{name} is an option of entropic transport; pass reg too")
    if reg is None:
        return Exact(False, read_moved(mass, unmatched))
    if mass is not None or unmatched is not None:
        name = "unmatched" if mass is None else "mass"
        raise ValueError(
            f"{name} is an option of exact transport; leave reg out, or use unbalanced"
        )
    return read_solver(reg, tol, max_iter, sweeps, unbalanced)


def _solve(
    solver: Solver,
    stack: Stack,
    items: tuple[Items, Items],
    stays: Stays | None,
    nodes: Records,
    n_jobs: int,
    advance: Advance,
) -> Records:
    """The accounts of all problems. Those that may be infeasible go first, to fail early."""
    accounts, (x, y) = np.zeros(len(nodes), ACCOUNT), items
    units, forbids = stack.surveys["unit"], stack.surveys["forbids"]
    prices = stays and Prices(stays[0].ravel(), stays[1].ravel())
    for forbidding in (True, False):
        for unit in np.unique(units[forbids == forbidding]).tolist():
            chosen = np.flatnonzero((units == unit) & (forbids == forbidding))
            # A side with a single item shares it among all problems.
            pairs = np.array([chosen % x.totals.size, chosen % y.totals.size, chosen], np.int64)
            engine = Engine(solver, stack.whole(unit, forbidding).priced(prices), x, y, nodes)
            accounts[chosen] = found = engine.solve(pairs, n_jobs, advance)
            name = functools.partial(_name, chosen)
            require_results(found, ("cost", "objective"), name, engine.explain(pairs))
    return accounts


def _name(chosen: Ints, k: int) -> str:
    return f"a onto b in problem {chosen[k]} (costs[{chosen[k]}])"


def _weights(value: Any, name: str, count: int, bins: int, may_be_empty: bool) -> Collection:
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
    if isinstance(value, np.ndarray) and value.ndim == 1 and (value.any() or not may_be_empty):
        require_weights(value, name)  # which would otherwise be called row 0
    return dataclasses.replace(
        histograms(value.reshape((-1, bins)), name, may_be_empty), item_labels=labels
    )


def _pose(
    a: Any, b: Any, costs: Any, normalize: bool, solver: Solver, n_jobs: int, own: bool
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
    is_open = getattr(solver, "mass", None) in (FREE, MOST) and not normalize
    x, y = _weights(a, "a", count, n, is_open), _weights(b, "b", count, m, is_open)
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
    return Stack.of(array, own=own, n_jobs=n_jobs), x, y
