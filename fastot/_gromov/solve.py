"""Gromov-Wasserstein transport."""

from numpy.typing import ArrayLike

from fastot._gromov import table
from fastot._gromov.posing import GromovRequest, Stepping
from fastot._gromov.solution import Stationary
from fastot._kernels.gromov.exact import BOTH, GIVEN, NOISE, Limits
from fastot._model import inputs
from fastot._model.costs import Cost
from fastot._model.errors import warn_not_converged
from fastot._model.transport import Transport
from fastot._runtime import threads

TOL, MAX_STEPS = 1e-6, 10_000


def gromov(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost_a: Cost,
    cost_b: Cost,
    *,
    between: Cost | None = None,
    alpha: float = 0.5,
    mass: float | None = None,
    reg: float | None = None,
    init: ArrayLike | None = None,
    tol: float = TOL,
    max_iter: int = MAX_STEPS,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Transport:
    """Match two things that share no space, by the costs A within one and B within the other.

    It seeks the plan P with the least Σ (A[i, k] - B[j, l])²·P[i, j]·P[k, l], with no root and no
    half. **That problem is not convex.** The result is the lower of two stationary points, one
    reached from a⊗b and one from the structure of the costs. It need not be the optimum.

    Parameters
    ----------
    a, b : array_like of shapes (n,) and (m,), or None
        The weights, as in `emd`.
    cost_a, cost_b : array_like of shapes (n, n) and (m, m), or Grid, Points or Graph
        Finite, and not necessarily symmetric. Large clouds and grids under "sqeuclidean" take
        linear memory.
    between : array_like of shape (n, m), or Grid, or Points, optional
        Finite costs M from one side to the other. The objective is then *fused*:
        (1 - alpha)·⟨P, M⟩ plus `alpha` times the sum above.
    alpha : float
        From 0 to 1. It has no effect without `between`.
    mass : float, optional
        Move only this much, as in `emd`, for sides that overlap in part. It excludes `reg`.
    reg : float, optional
        Add reg·KL(P | a⊗b/M) as in `sinkhorn`, and take entropic steps. It is in the units of the
        objective, which are those of a squared cost.
    init : array_like of shape (n, m), optional
        A plan from `a` to `b`, dense or sparse, which is then the only start.
    tol : float
        For exact steps, the bound on the gap, which is how steeply the objective can still fall,
        relative to how much it varies among plans, or to ten times the cost if that is less. For
        entropic ones, that on a step's L1 length and on the marginals' error, relative to the mass.
    max_iter : int
        The most steps from each start. Falling short sets ``converged=False``, and issues a
        `ConvergenceWarning`.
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
    sides, limits = (a, b, cost_a, cost_b), read_limits(tol, max_iter)
    found = solve_gromov(sides, between, alpha, mass, limits, reg, init, n_jobs, progress)
    return checked_result(found, tol, reg)


def checked_result(found: Stationary, tol: float, reg: float | None) -> Transport:
    """The result, with a warning if it fell short."""
    if not found.result.converged:
        what = "a gap" if reg is None else "a change or a marginal error"
        warn_not_converged(
            f"gromov stopped after {found.result.n_iter} steps with {what} of {found.gap:.2g}, "
            f"above tol={tol:g}; raise max_iter or tol" + ("" if reg is None else ", or reg")
        )
    return found.result


def read_limits(tol: object, max_iter: object, start: int = BOTH) -> Limits:
    """A `tol` of 0 asks for all that rounding allows."""
    tol = max(inputs.real(tol, "tol") and inputs.positive(tol, "tol"), 10 * NOISE)
    return Limits(tol, inputs.integer(max_iter, "max_iter"), start, True, False)


def solve_gromov(
    sides: tuple[object, object, object, object],
    between: object,
    alpha: object,
    mass: object,
    limits: Limits,
    reg: object = None,
    init: object = None,
    n_jobs: int | None = None,
    progress: bool | None = False,
) -> Stationary:
    """`gromov` without the warning. `sides` is its first four arguments."""
    if n_jobs is not None:
        threads.check(n_jobs)
    if reg is not None and mass is not None:
        raise ValueError("mass= takes exact steps, as it does in emd; leave out reg or mass")
    reg = None if reg is None else inputs.positive(reg, "reg")
    limits = limits if init is None else limits._replace(start=GIVEN)
    stepping = Stepping(limits, reg, n_jobs, progress)
    return table.solve(GromovRequest(*sides, between, alpha, mass, init, stepping))
