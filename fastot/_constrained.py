"""Cuturi's hard form of entropic transport, as a search for the reg that meets the bound."""

import dataclasses
import math
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from fastot import _entropic, _exact, _inputs
from fastot._costs import Cost
from fastot._errors import InfeasibleError, warn_not_converged
from fastot._geometry import Geometry
from fastot._gibbs import GibbsPlan
from fastot._kernels import ground
from fastot._problem import Problem, pose
from fastot._transport import Transport

_SOLVE_TOL = 1e-9  # A plan's KL is only as good as its marginals, times the costs over reg.
_TOL = 1e-6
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
    alpha = _inputs.real(alpha, "alpha")
    if alpha < 0:
        raise ValueError(f"alpha bounds a KL divergence, so it must not be negative, as {alpha} is")
    problem = pose(a, b, cost, normalize=normalize, n_jobs=n_jobs)
    if alpha > 0 and alpha >= min(-side.mass @ np.log(side.mass) for side in problem[1:3]):
        return _exact.solve(problem)
    search = _Search(problem, alpha, n_jobs)
    result = search.run()
    converged = result.marginal_error <= _TOL
    if not converged:
        warn_not_converged(
            f"sinkhorn_constrained stopped with a marginal error of {result.marginal_error:.2g}; "
            "lower alpha, or use emd"
        )
    return dataclasses.replace(
        result, objective=result.cost, converged=converged, n_iter=search.sweeps
    )


def _extent(geometry: Geometry) -> float:
    """Roughly the largest finite cost, or 1 if that is 0."""
    kind, x, y, _ = geometry.ground
    if kind == ground.MATRIX:
        return float(max(x.max(where=x < np.inf, initial=0), -x.min())) or 1.0
    sides = np.maximum(x.max(axis=0), y.max(axis=0)) - np.minimum(x.min(axis=0), y.min(axis=0))
    return float(sides.sum()) ** (2 if kind == ground.SQEUCLIDEAN else 1) * geometry.unit or 1.0


def _typical(problem: Problem) -> float:
    """The median size of some costs that are neither 0 nor forbidden; 0 if there are none."""
    rows, columns = (side.bins[:: 1 + side.bins.size // 64] for side in problem[1:3])
    sizes = np.abs(next(problem.geometry.chunks(rows, columns))[1])
    sizes = np.sort(sizes[(sizes > 0) & (sizes < np.inf)])
    return float(sizes[sizes.size // 2]) * problem.geometry.unit if sizes.size else 0.0


class _Search:
    """The KL of the entropic plan falls as reg rises. Each solve starts from the one before."""

    def __init__(self, problem: Problem, alpha: float, n_jobs: int | None) -> None:
        self.problem, self.alpha, self.n_jobs = problem, alpha, n_jobs
        extent, self.sweeps = _extent(problem.geometry), 0
        self.scale = _typical(problem) or extent
        # At this place float64 sees no costs, only the forbidden moves.
        self.hottest = 40 + math.log(extent) - math.log(self.scale)
        self.known: dict[float, float] = {}
        self.latest: Transport

    def reg(self, place: float) -> float:
        return math.exp(min(math.log(self.scale) + place, 690))

    def solve(self, place: float, warm: bool) -> float:
        """Solve at a reg of scale·exp(place), and return the plan's KL."""
        reg = self.reg(place)
        solver = _entropic.choose_solver(reg, _SOLVE_TOL, _entropic.MAX_ITER, None, None)
        start = cast(GibbsPlan, self.latest._solution).g if warm else None
        self.latest = result = _entropic.solve(self.problem, solver, start, self.n_jobs)
        self.sweeps += result.n_iter
        return (result.objective - result.cost) / self.problem.totals[0] / reg

    def excess(self, place: float) -> float:
        """How far the plan is over the bound; 0 when it is as close as need be."""
        if place not in self.known:
            gap = self.solve(place, bool(self.known)) - self.alpha
            self.known[place] = 0.0 if abs(gap) <= _TIGHT * self.alpha + _NOISE else gap
        return self.known[place]

    def run(self) -> Transport:
        from scipy.optimize import brentq

        forbids = self.problem.geometry.forbids
        if forbids or self.alpha <= _NOISE:
            least = self.solve(self.hottest, False)
            if forbids and least > self.alpha + _TIGHT:
                raise InfeasibleError(
                    f"without a forbidden move (a cost of +inf), no plan has a KL below "
                    f"{least:.6g}, but alpha is {self.alpha:g}; raise alpha"
                )
            if max(least, _NOISE) >= self.alpha:
                return self.latest

        place, exact = -_STEP, None
        step = _STEP if self.excess(place) > 0 else -_STEP
        while self.excess(place) * step > 0:
            if place > self.hottest or self.latest.marginal_error > _TOL:
                return self.latest
            if exact is None and place < math.log(_COLD):
                exact = _exact.solve(self.problem)
                if self.information(exact) <= self.alpha:
                    return exact
            if exact is not None and step < 0 and self.is_optimal(place, exact):
                return self.latest
            place += step
        if self.excess(place) != 0:
            place = brentq(self.excess, place - step, place, xtol=1e-10)
            if place != next(reversed(self.known)):
                self.solve(place, True)
        return self.latest

    def information(self, exact: Transport) -> float:
        """KL(P | a⊗b) at unit mass."""
        _, a, b, totals = self.problem
        shares = exact.sparse_plan.data / totals[0]
        plan, rows, columns = (p @ np.log(p) for p in (shares[shares > 0], a.mass, b.mass))
        return float(plan - rows - columns)

    def is_optimal(self, place: float, exact: Transport) -> bool:
        """Where optimal plans tie, their most even one can be within a bound that `exact` is not.

        The bound is then never tight. A plan within it is done once it costs no more than `exact`.
        """
        mass = self.problem.totals[0]
        gap = min(self.latest.cost - exact.cost, -self.excess(place) * self.reg(place) * mass)
        return gap <= _TIGHT * self.scale * mass
