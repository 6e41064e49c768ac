"""Cuturi's hard form of entropic transport, as a search for the reg that meets the bound."""

import dataclasses
import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from fastot._entropic.options import read_solver
from fastot._entropic.solution import GibbsPlan
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import MAX_ITER, WIDEST_REG
from fastot._model import inputs
from fastot._model.costs import Cost
from fastot._model.errors import InfeasibleError, warn_not_converged
from fastot._model.geometry import Geometry
from fastot._model.networks import SparseGeometry
from fastot._model.point_sets import largest_cost
from fastot._model.problem import Problem, pose, refuse_outcome
from fastot._model.transport import Transport
from fastot._solvers.emd import solve_exact
from fastot._solvers.sinkhorn import solve_entropic

_TOL = 1e-6  # of the marginals, and of the cost
_TIGHT = 1e-8  # relative, in the KL and in the cost
_NOISE = 1e-14  # in a KL
_STEP = math.log(4)
_COLD = 1e-4  # Below this reg, relative to the costs, the exact solution is worth knowing.


def sinkhorn_constrained(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost: Cost,
    alpha: float,
    *,
    normalize: bool = False,
    n_jobs: int | None = None,
) -> Transport:
    """Cuturi's Sinkhorn distance: the least ⟨P, C⟩ with P1 = a, Pᵀ1 = b and KL(P | a⊗b) ≤ `alpha`.

    The KL is taken at unit mass, where it is the plan's mutual information. ``alpha=0`` gives the
    independent coupling, and an `alpha` of at least the entropy of `a` or `b` the exact cost.

    Parameters
    ----------
    a, b, cost, normalize, n_jobs
        As in `sinkhorn`.
    alpha : float
        The bound, in nats.

    Returns
    -------
    Transport
        That of `sinkhorn` at the reg where the bound is tight, or of `emd` if that plan is within
        the bound. `objective` equals `cost`, and `n_iter` counts the sweeps of the whole search.
        `converged` says that the marginals hold to 1e-6, that the bound holds, and that no plan
        within it is cheaper by 1e-6 of the costs in use.

    Raises
    ------
    InfeasibleError
        If the forbidden moves leave no plan within the bound.

    Examples
    --------
    >>> import fastot
    >>> a, b, line = [0.5, 0.3, 0.2], [0.1, 0.3, 0.6], fastot.Grid(3)
    >>> [round(fastot.sinkhorn_constrained(a, b, line, alpha).cost, 4) for alpha in (0, 0.05, 2)]
    [1.06, 0.8979, 0.8]
    """
    alpha = inputs.real(alpha, "alpha")
    if alpha < 0:
        raise ValueError(f"alpha bounds a KL divergence, so it must not be negative, as {alpha} is")
    problem = pose(a, b, cost, normalize=normalize, n_jobs=n_jobs)
    if alpha > 0 and alpha >= min(-side.mass @ np.log(side.mass) for side in problem[1:3]):
        return solve_exact(problem)._detached()
    # The search runs at unit mass and in the geometry's unit, where nothing can overflow.
    plain = problem.geometry.in_own_unit()
    search = _RegSearch(Problem(plain, problem.a, problem.b, (1.0, 1.0)), alpha, n_jobs)
    trial = search.run()
    if trial is None:
        return dataclasses.replace(solve_exact(problem)._detached(), n_iter=search.sweeps)

    error, mass = trial.result.marginal_error, problem.totals[0]
    converged = error <= _TOL and search.is_optimal(trial, _TOL)
    if not converged:
        warn_not_converged(
            f"sinkhorn_constrained stopped with a marginal error of {error:.2g} and a KL of "
            f"{alpha + trial.excess:.6g}, because float64 cannot resolve so sharp a plan at these "
            "costs; lower alpha, or use emd"
        )
    value = trial.result.cost * problem.geometry.unit * mass
    if not math.isfinite(value):
        refuse_outcome(status.OVERFLOW, "a onto b")
    plan = dataclasses.replace(trial.plan, problem=problem, row_mass=mass * trial.plan.row_mass)
    return Transport(value, value, converged, search.sweeps, error, plan, trial.result.method)


def _extent(geometry: Geometry) -> float:
    """Roughly the largest finite cost in its `unit`, or 1 if that is 0."""
    if geometry.axes:
        return largest_cost(geometry) or 1.0
    if isinstance(geometry, SparseGeometry):
        return geometry.largest * (geometry.shape[0] if geometry.form == "graph" else 1) or 1.0
    costs, scale = geometry.ground.x, geometry.ground.scale
    return float(max(costs.max(where=costs < np.inf, initial=0), -costs.min())) * scale or 1.0


def _typical(problem: Problem) -> float:
    """The median size of some costs that are neither 0 nor forbidden; 0 if there are none."""
    rows, columns = (side.bins[:: 1 + side.bins.size // 64] for side in problem[1:3])
    sizes = np.abs(next(problem.geometry.chunks(rows, columns))[1])
    sizes = np.sort(sizes[(sizes > 0) & (sizes < np.inf)])
    return float(sizes[sizes.size // 2]) if sizes.size else 0.0


class _Trial(NamedTuple):
    """The entropic solution at one reg."""

    result: Transport
    plan: GibbsPlan
    excess: float  # of its KL over the bound; 0 when it is as close as need be


class _RegSearch:
    """The KL of the entropic plan falls as reg rises. Each solve starts from the one before.

    A place is the log of reg over a typical cost.
    """

    def __init__(self, problem: Problem, alpha: float, n_jobs: int | None) -> None:
        self.problem, self.alpha, self.n_jobs = problem, alpha, n_jobs
        extent, self.sweeps = _extent(problem.geometry), 0
        self.scale = _typical(problem) or extent
        # At this place float64 sees no costs, only the forbidden moves.
        self.hottest = 40 + math.log(extent) - math.log(self.scale)
        # A plan's KL is only as steady as its marginals.
        self.tol = min(max(1e-6 * alpha, 1e-13), 1e-9)
        self.trials: dict[float, _Trial] = {}
        self.exact: Transport | None = None

    def solve(self, place: float, start: Floats | None) -> _Trial:
        reg = math.exp(min(math.log(self.scale) + place, math.log(WIDEST_REG)))
        solver = read_solver(reg, self.tol, MAX_ITER, None, None)
        result = solve_entropic(self.problem, solver, start, self.n_jobs)
        plan, self.sweeps = cast(GibbsPlan, result._solution), self.sweeps + result.n_iter
        # The objective gives the KL for nothing, but as if the marginals held exactly.
        excess = (result.objective - result.cost) / reg - self.alpha
        close, size = _TIGHT * self.alpha + _NOISE, np.abs(plan.f).max() + np.abs(plan.g).max()
        if (result.marginal_error + self.tol) * size / reg > max(abs(excess), 0.1 * close):
            excess = plan.information(result.cost) - self.alpha
        return _Trial(result, plan, 0.0 if abs(excess) <= close else excess)

    def excess(self, place: float) -> float:
        if place not in self.trials:
            start = next(reversed(self.trials.values())).plan.g if self.trials else None
            self.trials[place] = self.solve(place, start)
        return self.trials[place].excess

    def run(self) -> _Trial | None:
        """The sharpest trial within the bound, or None if the exact solution is within it."""
        from scipy.optimize import brentq

        if self.problem.geometry.forbids or self.alpha <= _NOISE:
            widest = self.solve(self.hottest, None)
            if widest.excess > _TIGHT:
                raise InfeasibleError(
                    f"without a forbidden move (a cost of +inf), no plan has a KL below "
                    f"{self.alpha + widest.excess:.6g}, but alpha is {self.alpha:g}; raise alpha"
                )
            if widest.excess >= 0:  # The only plan that there is.
                return widest._replace(excess=0.0)

        before = place = -_STEP
        step = _STEP if self.excess(place) > 0 else -_STEP
        while self.excess(place) * step > 0:
            trial = self.trials[place]
            if place > self.hottest or (step < 0 and trial.result.marginal_error > _TOL):
                return self.best()
            if self.exact is None and place < math.log(_COLD):
                self.exact = solve_exact(self.problem)
                if self.information(self.exact) <= self.alpha:
                    return None
            if self.exact is not None and self.is_optimal(trial, _TIGHT):
                return self.best()
            before, place = place, place + step
            step *= 2 if place > 8 * _STEP else 1  # A few huge costs can put it far away.
        if self.excess(place) != 0:
            brentq(self.excess, before, place, xtol=1e-10, disp=False)
        return self.best()

    def best(self) -> _Trial:
        def rank(trial: _Trial) -> tuple[float, ...]:
            return max(trial.result.marginal_error, _TOL), max(trial.excess, 0.0), -trial.excess

        return min(self.trials.values(), key=rank)

    def information(self, exact: Transport) -> float:
        """KL(P | a⊗b)"""
        _, a, b, _ = self.problem
        shares = exact.sparse_plan.data
        plan, rows, columns = (p @ np.log(p) for p in (shares[shares > 0], a.mass, b.mass))
        return float(plan - rows - columns)

    def is_optimal(self, trial: _Trial, tol: float) -> bool:
        """Whether the trial is within the bound, and no such plan is cheaper by a share `tol`.

        Its reg is the bound's multiplier, so the duality gap is reg times the slack. Where optimal
        plans tie, the bound may never be tight, and the exact cost shows when to stop.
        """
        gap, size = -trial.excess * trial.plan.reg, abs(trial.result.cost)
        if self.exact is not None:
            gap = min(gap, trial.result.cost - self.exact.cost)
            (f, g), (_, a, b, _) = self.exact.potentials, self.problem
            size = max(size, float(a.mass @ np.abs(f[a.bins]) + b.mass @ np.abs(g[b.bins])))
        return bool(trial.excess <= 0 and gap <= tol * min(size, self.scale))
