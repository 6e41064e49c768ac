"""The methods that never visit all moves of a large problem."""

import math

import numpy as np

from fastot._entropic import axes
from fastot._entropic.grid import SeparablePlan
from fastot._exact.bipartite import Bipartite
from fastot._exact.boxes import in_spatial_order
from fastot._exact.c_transform import BOX_AXES, boxes_pay
from fastot._exact.multiscale import Cloud, Level, Start, solve_levels
from fastot._kernels.base import status
from fastot._kernels.base.types import frozen
from fastot._kernels.entropic.ascent.structured import solve_separable
from fastot._kernels.exact.lines.slices import are_even
from fastot._kernels.exact.simplex.copies import SLACK, have_partners
from fastot._kernels.model.ground import NO_PRICES, Pair, Side
from fastot._kernels.model.solvers import Entropic, Exact
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem, cost_rank
from fastot._model.transport import Solution
from fastot._runtime import memory
from fastot._solvers.method import (
    DECLINED,
    Answer,
    Earlier,
    Method,
    Sizes,
    Task,
    Verdicts,
    as_own,
    without_shared_mass,
)

# Beyond so many bins, passes over all costs are too slow. An assignment takes only one.
_COPIED_BINS, _ASSIGNED_BINS = 5000, 12_000
_ROUNDING = 1e-9


def is_assignment(task: Task[Exact]) -> bool:
    _, a, b, _ = task.problem
    return (
        task.solver.balanced
        and a.mass.size == b.mass.size
        and are_even(a.mass)
        and are_even(b.mass)
    )


def are_near_copies(task: Task[Exact]) -> bool:
    """Whether the rows below would finish in a few passes. Under a metric, surpluses go direct."""
    geometry, a, b, _ = task.problem
    most = _ASSIGNED_BINS if is_assignment(task) else _COPIED_BINS
    if max(a.bins.size, b.bins.size) > most or task.start is not None:
        return False
    goes_direct = geometry.record.is_metric and geometry.ground.power <= 1
    slack = SLACK if goes_direct and not task.solver.cancel else _ROUNDING
    a, b = (Side(frozen(side.bins), frozen(side.mass)) for side in (a, b))
    return have_partners(geometry.ground, a, b, slack)


class CoarseToFine(Method[Exact]):
    """Large clouds and grids in few dimensions, by the simplex on a pool of moves."""

    name, solvers, forms = "coarse to fine", (Exact,), ("points",)

    BYTES_A_BIN = 1500
    THIN_AXES, THIN_RANK = 16, 2.4  # Boxes also fit points near a line or a plane in more axes.

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return geometry.has_boxes

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return geometry.axes <= self.THIN_AXES and boxes_pay(n, m)

    def suits(self, task: Task[Exact]) -> bool:
        if are_near_copies(task):
            return False
        return task.problem.geometry.axes <= BOX_AXES or cost_rank(task.problem) < self.THIN_RANK

    def shares_threads(self, count: int, n_threads: int) -> bool:
        return count > 1  # Searches are parallel, but no pivot is.

    def solve(self, task: Task[Exact]) -> Answer:
        earlier = None if task.solver.cancel else task.start
        if (rest := without_shared_mass(task)) is None:
            return DECLINED
        solver, team, (geometry, a, b, totals) = rest.solver, rest.team, rest.problem
        ground, n, m, nodes = geometry.ground, a.bins.size, b.bins.size, rest.new_nodes()
        memory.require(self.BYTES_A_BIN * (n + m), f"moving {n:,} bins onto {m:,}", "use Sliced")
        (i, x), (j, y) = (
            in_spatial_order(team, ground.x, a.bins),
            in_spatial_order(team, ground.y, b.bins),
        )
        ends = Bipartite(
            Problem(geometry, Side(a.bins[i], a.mass[i]), Side(b.bins[j], b.mass[j]), totals),
            solver.mass,
            geometry.prices,
        )
        p, q = (ends.stays[0], ends.stays[1][:m]) if ends.is_priced else (NO_PRICES, NO_PRICES)
        clouds = Cloud(x, ends.weight[: ends.first], p), Cloud(y, ends.weight[ends.first :], q)
        if not isinstance(earlier, Earlier):
            # A bin that is capped at more than what moves spoils a bound, though not the optimum.
            gap = solver.gap * (not (ends.is_capped or ends.is_priced))
            level, outcome = solve_levels(team, ground, *clouds, gap)
        else:
            level = Level(team, ground, *clouds, solver.gap)
            tails, heads = (
                order.argsort()[side.bins.searchsorted(bins)]
                for order, side, bins in zip((i, j), (a, b), earlier.arcs[:2], strict=True)
            )
            g = earlier.g[b.bins[j]] / geometry.unit
            start = Start(clouds[1], g, (tails, heads, earlier.arcs[2]))
            outcome = level.resume(start)
        rows, columns, flow = level.arcs()
        return Answer(
            ends.account(level, outcome, (rows, ends.first + columns, flow), nodes), nodes
        )


class ByAxes(Method[Entropic]):
    """Large grids whose cost is a sum over the axes, by sweeps along one axis at a time.

    If these prove slow, the rows below go on from where they got.
    """

    name, solvers, forms = "axis by axis", (Entropic,), ("points",)

    ENTRIES = 1 << 18  # A smaller kernel is quicker to store.
    STORABLE_ENTRIES = 1 << 32
    PATIENCE = 1000  # sweeps
    BYTES_A_BIN = 300

    @classmethod
    def least(cls, geometry: Geometry) -> float:
        """The number of entries above which these sweeps beat those of a stored kernel."""
        if geometry.grid is None or geometry.shape[0] ** 2 <= cls.ENTRIES:
            return math.inf
        sizes = [profile.size for profile in geometry.profiles or ()]
        return max(cls.ENTRIES, axes.sweep_time(sizes)) if len(sizes) > 1 else math.inf

    def serves(self, solver: Entropic, geometry: Geometry) -> bool:
        return solver.converges and geometry.profiles is not None

    def pays(self, solver: Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return n * m > self.least(geometry)

    def _patience(self, solver: Entropic, geometry: Geometry, entries: int) -> int:
        """The sweeps after which a stored kernel takes over, since it allows Newton's method."""
        if entries > self.STORABLE_ENTRIES:
            return solver.max_iter
        advantage = entries / self.least(geometry)
        return min(int(self.PATIENCE * min(max(1, advantage / 4), 10)), solver.max_iter)

    def solve(self, task: Task[Entropic]) -> Answer:
        solver, (geometry, a, b, totals), nodes = task.solver, task.problem, task.new_nodes()
        costs, bins = geometry.profiles or [], geometry.shape[0]
        memory.require(self.BYTES_A_BIN * bins, f"Sinkhorn on {bins:,} bins", "use a coarser grid")
        with np.errstate(divide="ignore"):
            weighted = [cost - solver.reg * np.log(cost) for cost in costs]
        both = axes.of_profiles(costs), axes.of_profiles(weighted)
        patience = self._patience(solver, geometry, a.bins.size * b.bins.size)
        first = solver._replace(max_iter=patience)
        pair = Pair(geometry.ground, a, b, totals)
        account = solve_separable(first, task.team, pair, both, nodes)
        if account.status == status.NOT_CONVERGED and patience < solver.max_iter:
            rest = solver._replace(max_iter=solver.max_iter - account.steps, warm=True)
            later = self.solve_below(
                task._replace(solver=rest, start=nodes["potential"][a.bins.size :])
            )
            account, nodes = (
                later.account._replace(steps=account.steps + later.account.steps),
                later.nodes,
            )
        return as_own(Answer(account, nodes))

    def solution(self, solver: Entropic, problem: Problem, answer: Answer) -> Solution:
        return SeparablePlan.of(problem, solver, answer.nodes)
