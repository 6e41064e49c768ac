"""The methods that never visit all moves of a large problem."""

import math

import numpy as np

from fastot._entropic import axes
from fastot._entropic.grid import SeparablePlan
from fastot._exact.bipartite import Bipartite
from fastot._exact.boxes import in_spatial_order
from fastot._exact.c_transform import boxes_pay
from fastot._exact.multiscale import Cloud, Level, Start, solve_levels, uncommon
from fastot._kernels.base import status
from fastot._kernels.base.types import Records
from fastot._kernels.entropic.ascent.structured import solve_separable
from fastot._kernels.model.ground import Pair, Side
from fastot._kernels.model.solvers import Account, Entropic, Exact
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem
from fastot._model.transport import Solution
from fastot._runtime import memory
from fastot._runtime.team import Team
from fastot._solvers.direct import Direct
from fastot._solvers.method import Earlier, Method, Sizes, Verdicts


class CoarseToFine(Method[Exact]):
    """The simplex on a pool of moves, from coarse to fine, certified by boxes."""

    name, solvers, forms = "coarse to fine", (Exact,), ("points",)

    BYTES_A_BIN = 1500

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return geometry.has_boxes

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return (geometry.axes > 1 or not solver.balanced) and boxes_pay(geometry, n, m)

    def shares_threads(self, count: int, n_threads: int) -> bool:
        return count > 1  # Searches are parallel, but no pivot is.

    def run(
        self, solver: Exact, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Account:
        return self.resume(solver, team, problem, nodes, None)

    def resume(
        self, solver: Exact, team: Team, problem: Problem, nodes: Records, earlier: Earlier | None
    ) -> Account:
        geometry, a, b, totals = problem
        a, b = uncommon(a, b) if solver.cancel else (a, b)
        ground, n, m = geometry.ground, a.bins.size, b.bins.size
        if n == 0 or m == 0:
            return Account(status.SOLVED, 0.0, 0.0, 0.0, 0, 0, 0)
        memory.require(self.BYTES_A_BIN * (n + m), f"moving {n:,} bins onto {m:,}", "use Sliced")
        (i, x), (j, y) = (
            in_spatial_order(team, ground.x, a.bins),
            in_spatial_order(team, ground.y, b.bins),
        )
        ends = Bipartite(
            Problem(geometry, Side(a.bins[i], a.mass[i]), Side(b.bins[j], b.mass[j]), totals),
            solver.mass,
        )
        clouds = Cloud(x, ends.weight[: ends.first]), Cloud(y, ends.weight[ends.first :])
        if earlier is None or solver.cancel:
            # A bin that is capped at more than what moves spoils a bound, though not the optimum.
            level, outcome = solve_levels(team, ground, *clouds, solver.gap * (not ends.is_capped))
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
        return ends.account(level, outcome, (rows, ends.first + columns, flow), nodes)


class ByAxes(Method[Entropic]):
    """Sweeps of a grid's kernel, one axis at a time. If they prove slow, `Direct` goes on."""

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

    def run(
        self, solver: Entropic, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Account:
        geometry, a, b, totals = problem
        costs, bins = geometry.profiles or [], geometry.shape[0]
        memory.require(self.BYTES_A_BIN * bins, f"Sinkhorn on {bins:,} bins", "use a coarser grid")
        with np.errstate(divide="ignore"):
            weighted = [cost - solver.reg * np.log(cost) for cost in costs]
        both = axes.of_profiles(costs), axes.of_profiles(weighted)
        patience = self._patience(solver, geometry, a.bins.size * b.bins.size)
        first = solver._replace(max_iter=patience)
        account = solve_separable(first, team, Pair(geometry.ground, a, b, totals), both, nodes)
        if account.status != status.NOT_CONVERGED or patience == solver.max_iter:
            return account
        rest = solver._replace(max_iter=solver.max_iter - account.steps, warm=True)
        later = Direct().run(rest, team, problem, nodes, entries)
        return later._replace(steps=account.steps + later.steps)

    def solution(
        self, solver: Entropic, problem: Problem, account: Account, nodes: Records
    ) -> Solution:
        return SeparablePlan.of(problem, solver, nodes)
