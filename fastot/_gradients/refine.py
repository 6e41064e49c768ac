"""Entropic potentials that are accurate, and not only their plan.

`tol` bounds the marginals. But the potentials of a *cluster*, a group of bins that exchanges less
than `tol` with the rest, can shift a long way without upsetting those. Between near-identical
clouds, every outlying pair of points is one. So the solve goes on to the limit of float64, and the
clusters that are left even then are balanced by their own flows.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from fastot._entropic.grid import SeparablePlan
from fastot._entropic.solution import GibbsPlan
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.ascent import balancing
from fastot._kernels.model.solvers import MAX_ITER, Entropic
from fastot._model.errors import warn_not_converged
from fastot._runtime import memory
from fastot._solvers.sinkhorn import solve_entropic

_TOL = 1e-13
_MARGIN = 1e6  # An entry of so many times the marginals' error ties its two ends together.
_SEARCHED_ENTRIES = 1 << 26  # of a grid, whose solve never visits them one by one
_SETTLED, _MOST_CYCLES, _MIXED = 1e-10, 2000, 20
_NUDGE = 1e-4
_UNSEEN = 60.0  # in the log of a flow, below the weakest that holds the clusters together

# From some non-empty rows and their costs over reg, a number for each of their entries.
Change = Callable[[slice, Floats], Floats]


def refined(plan: GibbsPlan) -> tuple[GibbsPlan, "PlanClusters | None"]:
    """The plan with accurate potentials, and its clusters if it has several."""
    geometry, a, b, _ = problem = plan.problem
    size = (a.mass @ np.abs(plan.f) + b.mass @ np.abs(plan.g)) / plan.reg
    tol = max(_TOL, 4e-15 * float(size), 1e-13 * plan.reg / min(plan.rho))
    solver = Entropic(plan.reg, *plan.rho, tol, MAX_ITER)
    plain = problem._replace(geometry=geometry.in_own_unit())
    result = solve_entropic(plain, solver, plan.g, None)
    plan = replace(cast(GibbsPlan, result._solution), problem=problem)
    if not solver.balanced:  # The penalties hold every potential in its place.
        return plan, None
    entries, clusters = a.bins.size * b.bins.size, None
    if entries <= _SEARCHED_ENTRIES or not isinstance(plan, SeparablePlan):
        clusters = PlanClusters(plan, min(_MARGIN * max(result.marginal_error, tol), 0.1 / entries))
    if clusters is None or clusters.count == 1:
        return plan.updated(plan.g), None
    clusters.plan = plan = plan.updated(plan.g - plan.reg * clusters.shifts()[clusters.columns])
    return plan, clusters


class PlanClusters:
    """The parts of a balanced plan that no entry of a `strong` share of the mass connects."""

    def __init__(self, plan: GibbsPlan, strong: float) -> None:
        self.plan, a, b = plan, plan.problem.a, plan.problem.b
        m = b.bins.size
        nodes = np.arange(m + a.bins.size, dtype=np.int64)
        heaviest = balancing.Heaviest(np.full(m, -np.inf), np.zeros(m, np.int64))
        for part, logs in self._logs():
            balancing.link(logs, part.start, np.log(strong), nodes, heaviest)
        self.count = balancing.label(nodes, heaviest)
        self.rows, self.columns = nodes[m:], nodes[:m]
        sent, received = (
            np.bincount(own, side.mass, self.count).astype(float)
            for own, side in ((self.rows, a), (self.columns, b))
        )
        excess, total = sent - received, sent + received
        is_even, largest = np.abs(excess) <= balancing.ROUNDING * total, total.argmax()
        is_even[largest] = True  # Its own rounding hides light partners, so they speak for it.
        excess[is_even] = total[is_even] = 0
        excess[largest], total[largest] = -excess.sum(), total.sum()
        self.masses = balancing.ClusterMasses(excess, total)

    def _logs(self, change: Change | None = None) -> Iterator[tuple[slice, Floats]]:
        plan, (geometry, a, b, _) = self.plan, self.plan.problem
        rows, columns = plan.f / plan.reg + np.log(a.mass), plan.h / plan.reg
        for part, costs in geometry.chunks(a.bins, b.bins):
            with np.errstate(over="ignore", invalid="ignore"):
                logs = rows[part, None] + columns - np.divide(costs, plan.reg, out=costs)
                if change is not None:
                    logs += np.where(logs > -np.inf, change(part, costs), 0.0)
            yield part, logs

    def _flows(self, change: Change | None = None) -> Floats:
        """The logs of the flows from each cluster to each other."""
        what = f"the gradient for weights that fall into {self.count:,} separate clusters"
        memory.require(24 * self.count**2, what, "raise reg")
        flows = np.full((self.count,) * 2, -np.inf)
        for part, logs in self._logs(change):
            balancing.add_flows(logs, self.rows[part], self.columns, flows)
        return flows

    def carriers(self) -> np.ndarray:
        """Which entries between non-empty bins are heavy enough to bear on a shift."""
        from scipy.sparse.csgraph import minimum_spanning_tree

        weakness = np.maximum(1.0 - self._flows(), 1.0)  # SciPy takes 0 and inf for no edge.
        weakest = 1.0 - minimum_spanning_tree(weakness).max()
        return np.concatenate([logs > weakest - _UNSEEN for _, logs in self._logs()])

    def shifts(self, change: Change | None = None) -> Floats:
        """Over reg, how far each cluster's f must rise, and its g fall, to balance the flows."""
        flows, shifts = self._flows(change), np.zeros(self.count)
        history: deque[Floats] = deque(maxlen=_MIXED)
        for _ in range(_MOST_CYCLES):
            steps = np.zeros(self.count)
            balancing.cycle(flows + (shifts[:, None] - shifts), self.masses, steps)
            steps -= steps.mean()
            shifts = shifts + steps
            if np.ptp(steps) <= _SETTLED * (1 + 1e-3 * np.ptp(shifts)):
                return shifts
            if history and np.ptp(steps) > min(1, 2 * np.ptp(history[-1][0])):
                history.clear()
            history.append(np.array([steps, shifts]))
            changes, moves = np.diff(history, axis=0).transpose(1, 2, 0)  # Anderson's mixing
            shifts = shifts - moves @ np.linalg.lstsq(changes, steps, rcond=1e-10)[0]
        warn_not_converged("the potentials behind this gradient did not settle; raise reg")
        return shifts

    def response(self, change: Change) -> Floats:
        """The slope of the `shifts`, as the logs of the entries move along `change`."""
        up, down = (
            self.shifts(lambda part, costs, step=step: step * change(part, costs))  # type: ignore[misc]
            for step in (_NUDGE, -_NUDGE)
        )
        return (up - down) / (2 * _NUDGE)
