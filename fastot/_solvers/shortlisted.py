"""The method for large problems whose best moves a sample can foresee."""

import math

import numpy as np

from fastot._entropic.soft import in_chunks, soften
from fastot._exact.basis import Flow
from fastot._exact.bipartite import Bipartite
from fastot._exact.c_transform import BOX_AXES
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats
from fastot._kernels.exact.large.shortlist import CHUNK, LISTED, Lists, list_rows
from fastot._kernels.exact.simplex.pool import Pool
from fastot._kernels.model.ground import MATRIX, OWN, Ground, transpose
from fastot._kernels.model.network import Network
from fastot._kernels.model.solvers import Exact
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem, cost_rank, is_uneven, sampled
from fastot._model.staying import Prices
from fastot._runtime import memory
from fastot._runtime.team import Stopped, Team, unnoted
from fastot._solvers.large import CoarseToFine, are_near_copies, is_assignment
from fastot._solvers.method import (
    DECLINED,
    Answer,
    Method,
    Sizes,
    Task,
    Verdicts,
    without_shared_mass,
)
from fastot._solvers.stored import are_dear, has_room_for_costs, on_a_table


class _ListedFlow(Flow):
    """A flow on each row's list of likely columns.

    Where no listed arc helps, the rows whose other arcs might are listed anew.
    """

    def __init__(self, team: Team, ground: Ground, ends: Bipartite, g: Floats) -> None:
        n, first = ends.n, ends.first
        starts, spare = (LISTED + 1) * np.arange(first, dtype=np.int64), ends.stays[1].size
        size = (LISTED + 1) * n + spare
        network = Network(starts, starts + spare, np.empty(size, np.uint32), np.zeros(size))
        network.heads[-spare:] = first + np.arange(spare)  # the arcs of a reservoir
        network.costs[-spare:] = ends.stays[1]
        super().__init__(team, network, ends.supply, ends.weight, math.inf)
        columns, padded = (
            in_chunks(ends.b.bins, CHUNK, ends.b.bins[0]),
            in_chunks(g, CHUNK, -np.inf),
        )
        self.lists = Lists(network, np.empty(n), ends.a.bins, columns, padded.ravel(), first)
        self.ground, self.ends = ground, ends
        self._list(np.arange(n))

    def _list(self, rows: np.ndarray) -> None:
        if not list_rows(self.team, self.ground, self.lists, rows.astype(np.uint32)):
            raise Stopped
        if not MATRIX < self.ground.kind < OWN:  # An array or a function may have costs below 0.
            self.floor = max(self.floor, -self.network.costs.min())
        if self.ends.reservoirs[1]:
            _, stops, heads, costs = self.network
            heads[stops[rows]], costs[stops[rows]] = self.size - 1, self.ends.stays[0][rows]
            stops[rows] += 1

    def violated(self, as_tail: Floats, as_head: Floats) -> Pool:
        if (found := super().violated(as_tail, as_head)).cost.size:
            return found
        g, former, rest = -as_head[self.ends.columns], self.lists.g[: self.ends.m], self.lists.rest
        rounding = 2.0**-50 * (np.abs(g).max() + np.abs(former).max())
        rest[:] = rest * (1 - 2.0**-50 * np.sign(rest)) - ((g - former).max() + rounding)
        former[:] = g
        self._list(np.flatnonzero(rest < as_tail[: rest.size]))
        return super().violated(as_tail, as_head)


class Shortlisted(Method[Exact]):
    """Large problems that fill more than a few dimensions, on lists of each row's likely moves.

    It reads all costs about twice: under the potentials of a sample, and to certify.
    """

    name, solvers, forms = "shortlisted", (Exact,), ("points", "matrix")

    ENTRIES, BINS = 1 << 21, 1024
    AXES, BOXED_ENTRIES = 4, 1 << 25  # In fewer axes, or above so many entries, boxes are quicker.
    # At a lower rank, a sample's potentials miss too many moves. The second is for costs that are
    # slow to compute, which the rows below would read more often. See "regret-thin".
    RANK, DEAR_RANK = 3.3, 1.4
    TIES = 0.3  # of the moves. No list holds more that are optimal, as in "regret-shifted".
    SHRINKAGE = 8  # from each side to its sample
    BYTES_A_BIN = 4500

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return not (solver.warm or geometry.height or (geometry.forbids and not geometry.axes))

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        is_large = (n * m > self.ENTRIES) & (n >= self.BINS) & (m >= self.BINS)
        if is_large is False or not (geometry.has_boxes and geometry.axes <= BOX_AXES):
            return is_large
        is_open = geometry.axes >= self.AXES and not solver.gap
        return is_open and is_large & (n * m <= self.BOXED_ENTRIES)

    def suits(self, task: Task[Exact]) -> bool:
        geometry, a, b, _ = task.problem
        if (is_assignment(task) and not geometry.axes) or are_near_copies(task):
            return False
        if a.bins.size * b.bins.size <= self.BOXED_ENTRIES and is_uneven(task.problem):
            return False  # Its heavy bins would be most of a sample, and fill all the lists.
        if geometry.axes > CoarseToFine.THIN_AXES or geometry.function:
            return cost_rank(task.problem) >= self.DEAR_RANK
        if geometry.axes > BOX_AXES:
            return cost_rank(task.problem) >= CoarseToFine.THIN_RANK
        return task.start is None and cost_rank(task.problem) >= self.RANK

    def solve(self, task: Task[Exact]) -> Answer:
        if (rest := without_shared_mass(task)) is None:
            return DECLINED
        geometry, n, m = rest.problem.geometry, rest.problem.a.bins.size, rest.problem.b.bins.size
        memory.require(self.BYTES_A_BIN * max(n, m), f"moving {n:,} bins onto {m:,}", "use Sliced")
        if are_dear(geometry) and has_room_for_costs(n, m):
            return on_a_table(rest, self._solve_on_lists)
        return self._solve_on_lists(rest)

    def _solve_on_lists(self, task: Task[Exact]) -> Answer:
        geometry, a, b, totals = posed = task.problem
        ground, n, m, nodes = geometry.ground, a.bins.size, b.bins.size, task.new_nodes()
        if (start := self._start(task)) is None:
            return DECLINED
        f, g = start
        if m > n:  # The larger side has the lists, so that these reach all of the other.
            ground, posed, f, g = transpose(ground), Problem(geometry, b, a, totals[::-1]), g, f
        prices = geometry.prices and Prices(ground.x_prices, ground.y_prices)
        ends = Bipartite(posed, task.solver.mass, prices)
        flow = _ListedFlow(task.team, ground, ends, g)
        outcome = flow.optimise(flow.plant_greedily(ends.prices(f, g)), True)
        if outcome != status.SOLVED:  # The lists cannot tell whether no plan exists.
            return DECLINED
        account = ends.account(flow, outcome, flow.arcs(), nodes)
        return Answer(account._replace(n_rows=n, n_columns=m), np.roll(nodes, n * (m > n)))

    def _start(self, task: Task[Exact]) -> tuple[Floats, Floats] | None:
        """f and g, each as the c-transform of the other on a sample; if lists would serve."""
        team, (geometry, a, b, totals) = task.team, task.problem
        few = Problem(geometry, sampled(a, self.SHRINKAGE), sampled(b, self.SHRINKAGE), totals)
        n, m = few.a.bins.size, few.b.bins.size
        with unnoted(team):
            sample = Task(task.solver, team, few)
            answer = self.solve(sample) if self.pays(task.solver, geometry, n, m) else DECLINED
            account, found, _ = self.solve_below(sample) if answer is DECLINED else answer
        if account.status != status.SOLVED:
            return None
        f, g = np.split(found["potential"], [n])
        i, j = slice(None, None, 1 + n // 64), slice(None, None, 1 + m // 64)
        costs = geometry.costs(team, few.a.bins[i], few.b.bins[j])
        ties = np.isclose(costs, f[i, None] + g[j], 1e-12, 0).mean()
        if ties > self.TIES and geometry.axes <= CoarseToFine.THIN_AXES and not self.is_forced():
            return None
        reg, ground = 1e-3 * np.median(np.abs(g - np.median(g))) + 1e-290, geometry.ground
        f, g = (
            soften(team, ground, (a.bins, few.b.bins), g, reg)[0],
            soften(team, transpose(ground), (b.bins, few.a.bins), f, reg)[0],
        )
        if prices := geometry.prices:
            f, g = np.minimum(f, prices.x[a.bins]), np.minimum(g, prices.y[b.bins])
        return np.nan_to_num(f, posinf=0.0), np.nan_to_num(g, posinf=0.0)
