"""Gromov-Wasserstein transport."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._gromov.graphs import FilledNodes
from fastot._gromov.solution import Coupling
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.gromov.entropic import iterate
from fastot._kernels.gromov.exact import NOISE, Limits, descend
from fastot._kernels.gromov.slopes import PANEL, Space, Spaces
from fastot._kernels.gromov.value import Ending
from fastot._model import inputs, labelling
from fastot._model.cost_arrays import matrix_geometry
from fastot._model.costs import Cost, Grid, Points, Structured
from fastot._model.errors import warn_not_converged
from fastot._model.labelling import Labels
from fastot._model.problem import Problem, read_side, refuse_outcome
from fastot._model.spaces import require_room
from fastot._model.sparse_costs import Graph
from fastot._model.transport import Transport
from fastot._model.weights import mass_tolerance, require_masses
from fastot._runtime import progress as bars
from fastot._runtime import threads
from fastot._runtime.team import Team

TOL, MAX_STEPS = 1e-6, 10_000
_RANGE = 1e60  # Fourth powers of numbers within it, and within its inverse, stay in float64.
_START_ERROR = 1e-5
_PARALLEL_ENTRIES = 1 << 17


def gromov(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost_a: Cost,
    cost_b: Cost,
    *,
    between: Cost | None = None,
    alpha: float = 0.5,
    reg: float | None = None,
    init: ArrayLike | None = None,
    tol: float = TOL,
    max_iter: int = MAX_STEPS,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Transport:
    """Match two things that share no space, by the costs A within one and B within the other.

    It seeks the plan P with the least Σ (A[i, k] - B[j, l])²·P[i, j]·P[k, l], with no root and no
    half. **That problem is not convex.** The result is a stationary point that depends on the
    start, and need not be the optimum.

    Parameters
    ----------
    a, b : array_like of shapes (n,) and (m,), or None
        The weights, as in `emd`.
    cost_a, cost_b : array_like of shapes (n, n) and (m, m), or Grid, Points or Graph
        Finite, and not necessarily symmetric.
    between : array_like of shape (n, m), or Grid, or Points, optional
        Finite costs M from one side to the other. The objective is then *fused*:
        (1 - alpha)·⟨P, M⟩ plus `alpha` times the sum above.
    alpha : float
        From 0 to 1. It has no effect without `between`.
    reg : float, optional
        Add reg·KL(P | a⊗b/M) as in `sinkhorn`, and take entropic steps. It is in the units of the
        objective, which are those of a squared cost.
    init : array_like of shape (n, m), optional
        A plan from `a` to `b` to start from; by default a⊗b.
    tol : float
        For exact steps, the bound on the gap, which is how steeply the objective can still fall,
        relative to how much it varies among plans. For entropic ones, that on a step's L1 length
        and on the marginals' error, relative to the mass.
    max_iter : int
        The most steps. Falling short sets ``converged=False``, and issues a `ConvergenceWarning`.
    n_jobs, progress
        As in `barycenter`. The bar counts steps.

    Returns
    -------
    Transport
        Its `cost` is the objective without the entropy, and `n_iter` counts steps. The potentials
        are those of transport under the objective's gradient at the plan.

    Examples
    --------
    >>> import fastot
    >>> flat, turned = fastot.Points([0, 1, 3]), fastot.Points([[5, 3], [5, 2], [5, 0]][::-1])
    >>> result = fastot.gromov(None, None, flat, turned)
    >>> result.cost, result.map([0, 1, 2])
    (0.0, array([2., 1., 0.]))
    """
    options: Any = {"reg": reg, "init": init, "n_jobs": n_jobs, "progress": progress}
    result, gap = solve_gromov(
        a, b, cost_a, cost_b, between, alpha, read_limits(tol, max_iter), **options
    )
    if not result.converged:
        what = "a gap" if reg is None else "a change or a marginal error"
        warn_not_converged(
            f"gromov stopped after {result.n_iter} steps with {what} of {gap:.2g}, above "
            f"tol={tol:g}; raise max_iter or tol" + ("" if reg is None else ", or reg")
        )
    return result


def read_limits(tol: Any, max_iter: Any) -> Limits:
    tol = max(inputs.positive(tol, "tol"), 10 * NOISE)
    return Limits(tol, inputs.integer(max_iter, "max_iter"), False, False)


def require_range(costs: Floats, name: str) -> None:
    """Raise unless the costs are finite, and their products stay in float64."""
    largest = max(costs.max(), -costs.min())
    if not largest < math.inf:
        remedy = "these costs must be finite; between parts with no path, use a large distance"
        inputs.refuse_first(costs, ~np.isfinite(costs), name, remedy)
    if largest > _RANGE or 0 < largest < 1 / _RANGE:
        raise ValueError(f"{name} reaches {largest:g}, too far from 1 for float64; rescale it")


def _table(cost: Any, name: str) -> tuple[Floats, tuple[Labels, Labels]]:
    """Checked costs, and the labels of their rows and columns."""
    if isinstance(cost, Structured):
        costs, labels = frozen(cost.matrix()), cost._geometry.labels
    else:
        costs = inputs.floats(inputs.real_array(cost, name, inputs.ABSENT_MOVES), name, ndim=2)
        labels = labelling.sides(*(None, None, *labelling.of(cost, name))[-2:])
    if costs.size == 0:
        raise ValueError(f"{name} has shape {costs.shape}, and so no bins")
    require_range(costs, name)
    return costs, labels


def read_space(weights: Any, cost: Any, names: tuple[str, str]) -> tuple[Space, float, float]:
    """One side, its mass, and by how much that may differ from the other's."""
    costs, labels = _table(cost, names[1])
    n = len(costs)
    if costs.shape != (n, n):
        raise ValueError(
            f"{names[1]} has shape {costs.shape}, but must be square: the costs within one side; "
            "for points, pass Points(x)"
        )
    labelling.require_square_order(cost, names[1])
    given = np.full(n, 1 / n) if weights is None else inputs.real_array(weights, names[0])
    if given.shape not in ((n,), getattr(cost, "shape", None) if isinstance(cost, Grid) else None):
        raise ValueError(f"{names[0]} has shape {given.shape}, but {names[1]} has {n} bins")
    labelling.require_order(labelling.of(weights, names[0]), names[0], labels[0], names[1])
    (side, mass), shares = read_side(given, names[0]), np.zeros(n)
    shares[side.bins] = side.mass
    return Space(costs, frozen(shares)), mass, mass_tolerance(given.dtype)


def _bin_labels(weights: Any, cost: Any) -> Labels:
    of_cost = cost._geometry.labels[0] if isinstance(cost, Points) else labelling.own(cost)[:1]
    return of_cost or labelling.own(weights)


def _read_between(between: Any, costs: tuple[Any, Any], shape: tuple[int, int]) -> Floats:
    linear, labels = _table(between, "between")
    if linear.shape != shape:
        raise ValueError(f"between has shape {linear.shape}, but the two sides have {shape} bins")
    for own, cost, name in zip(labels, costs, ("cost_a", "cost_b"), strict=True):
        labelling.require_order(own, "between", _bin_labels(None, cost), name)
    return linear


def _read_start(init: Any, spaces: Spaces, mass: float) -> Floats:
    a, b = spaces.a.weights, spaces.b.weights
    plan = inputs.floats(init.toarray() if inputs.is_sparse(init) else init, "init") / mass
    if plan.shape != (a.size, b.size):
        raise ValueError(f"init has shape {plan.shape}, but a plan has {a.size, b.size}")
    inputs.refuse_first(
        plan, ~((plan >= 0) & (plan < np.inf)), "init", "a plan is finite, and 0 or more"
    )
    error = max(np.abs(plan.sum(axis=1) - a).sum(), np.abs(plan.sum(axis=0) - b).sum())
    if error > _START_ERROR:
        raise ValueError(
            f"init misses the marginals a and b by {error:.2g} of their mass; for the plan that "
            "best follows some scores, pass emd(a, b, -scores).plan"
        )
    return plan * np.outer(a > 0, b > 0)


def _run(
    spaces: Spaces,
    limits: Limits,
    reg: float | None,
    start: Floats | None,
    n_jobs: Any,
    advance: Any,
) -> tuple[Ending, Floats, Floats]:
    """How the descent ends, its plan, and its slopes."""
    n, m = spaces.a.weights.size, spaces.b.weights.size
    plan, slopes = np.zeros((2, n, -(-m // PANEL) * PANEL))
    limits = limits._replace(has_start=start is not None, reports=True)
    if start is not None:
        plan[:, :m] = start

    def job(team: Team) -> Ending:
        if reg is None:
            return descend(team, spaces, limits, plan, slopes)
        return iterate(team, spaces, limits, reg, plan, slopes)

    end = threads.run(job, n_jobs if n * m >= _PARALLEL_ENTRIES else 1, advance)
    return end, plan[:, :m], slopes[:, :m]


def _information(plan: Floats, spaces: Spaces) -> float:
    """KL(P | a⊗b), without forming a product that may underflow."""
    from scipy.special import xlogy

    sums = (plan.sum(axis=1), spaces.a.weights), (plan.sum(axis=0), spaces.b.weights)
    return max(0.0, xlogy(plan, plan).sum() - sum(xlogy(*side).sum() for side in sums))


def _gradient(spaces: Spaces, slopes: Floats) -> Floats:
    """The slopes with the terms of one bin each, which a descent leaves out."""
    sides = spaces.a, spaces.b
    means = [np.einsum("i,i", w, np.einsum("ik,k->i", costs, w)) for costs, w in sides]
    u, v = (
        np.einsum("ik,k->i", squares, w) + np.einsum("ki,k->i", squares, w)
        for (costs, w), other in zip(sides, means[::-1], strict=True)
        for squares in [np.square(costs - other)]
    )
    return slopes + spaces.weight * (u[:, None] + (v - 2 * (means[0] - means[1]) ** 2))


def solve_gromov(
    a: Any,
    b: Any,
    cost_a: Any,
    cost_b: Any,
    between: Any,
    alpha: Any,
    limits: Limits,
    *,
    reg: Any = None,
    init: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = False,
) -> tuple[Transport, float]:
    """`gromov` without the warning, and what `tol` bounds. The kernels work at mass 1."""
    threads.check(n_jobs)
    if isinstance(cost_a, Graph) or isinstance(cost_b, Graph):
        filled = FilledNodes(a, b, cost_a, cost_b, n_jobs)
        options: Any = {
            "reg": reg,
            "init": filled.part(init, "init"),
            "n_jobs": n_jobs,
            "progress": progress,
        }
        result, gap = solve_gromov(
            *filled.sides, filled.part(between, "between"), alpha, limits, **options
        )
        return filled.whole(result), gap
    if not 0 <= inputs.real(alpha, "alpha") <= 1:
        raise ValueError(f"alpha is the share of the quadratic term, from 0 to 1, not {alpha!r}")
    reg = None if reg is None else inputs.positive(reg, "reg")
    source, mass, allowed = read_space(a, cost_a, ("a", "cost_a"))
    target, other, also = read_space(b, cost_b, ("b", "cost_b"))
    require_masses(mass, other, max(allowed, also), lambda _: ("a", "b"), "divide each by its sum")
    require_range(np.array(mass), "the mass")
    shape = source.weights.size, target.weights.size
    require_room(*shape)
    linear, weight = np.empty((0, 0)), mass
    if between is not None:
        linear, weight = (1 - alpha) * _read_between(between, (cost_a, cost_b), shape), alpha * mass
    spaces = Spaces(source, target, frozen(linear), float(weight))
    labels = _bin_labels(a, cost_a), _bin_labels(b, cost_b)
    for of_init, of_bins, name in zip(labelling.own(init), labels, "ab", strict=False):
        labelling.require_order((of_init,), "init", of_bins, name)
    start = None if init is None else _read_start(init, spaces, mass)

    def objective(end: Ending, plan: Floats, _: Floats) -> float:
        return end.value + (reg * _information(plan, spaces) if reg else 0.0)

    with bars.bar(None, "step", progress) as advance:
        found = _run(spaces, limits, reg, start, n_jobs, advance)
        if reg and start is None and found[0].steps == 1 and found[0].status == status.SOLVED:
            exact = _run(spaces, read_limits(1e-3, 100), None, None, n_jobs, advance)[1]
            beyond = _run(spaces, limits, reg, exact, n_jobs, advance)  # Symmetry held a⊗b.
            found = min(found, beyond, key=lambda one: objective(*one))
    end, plan, slopes = found
    if end.status > status.STALLED or not math.isfinite(mass * end.value):
        refuse_outcome(end.status, "a onto b")
    sides = read_side(source.weights, "a")[0], read_side(target.weights, "b")[0]
    problem = Problem(matrix_geometry(_gradient(spaces, slopes), own=True), *sides, (mass, mass))
    problem.geometry.labels, places = labels, np.flatnonzero(plan > 0)
    solution = Coupling(problem, places, mass * plan.flat[places], reg)
    values = mass * end.value, mass * objective(*found)
    return Transport(*values, end.status == status.SOLVED, end.steps, end.error, solution), end.gap
