"""The method for large problems whose best moves a sample can foresee."""

import math

import numpy as np

from fastot._entropic.soft import in_chunks, soften
from fastot._exact.basis import Flow
from fastot._exact.bipartite import Bipartite
from fastot._exact.c_transform import BOX_AXES
from fastot._kernels.base.types import Floats
from fastot._kernels.exact.large.shortlist import CHUNK, LISTED, Lists, list_rows
from fastot._kernels.exact.simplex.pool import Pool
from fastot._kernels.model.ground import MATRIX, Ground, transpose
from fastot._kernels.model.many_axes import are_worth_storing
from fastot._kernels.model.network import Network
from fastot._kernels.model.solvers import Exact
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem, cost_rank, sampled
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
from fastot._solvers.stored import has_room_for_costs, on_a_table


class _ListedFlow(Flow):
    """A flow on each row's list of likely columns.

    Where no listed arc helps, the rows whose other arcs might are listed anew.
    """

    def __init__(self, team: Team, ground: Ground, ends: Bipartite, g: Floats) -> None:
        n, m, first = ends.n, ends.m, ends.first
        starts, size = (LISTED + 1) * np.arange(first, dtype=np.int64), (LISTED + 1) * n + m
        network = Network(starts, starts + m, np.empty(size, np.uint32), np.zeros(size))
        network.heads[-m:] = first + np.arange(m)  # the arcs of a reservoir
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
        if self.ground.kind <= MATRIX:  # Only an array can have costs below 0.
            self.floor = max(self.floor, -self.network.costs.min())
        if self.ends.reservoirs[1]:
            _, stops, heads, costs = self.network
            heads[stops[rows]], costs[stops[rows]] = self.size - 1, 0.0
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
    SHRINKAGE = 8  # from each side to its sample
    BYTES_A_BIN = 4500

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return not (solver.warm or geometry.forbids or geometry.height)

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        is_large = (n * m > self.ENTRIES) & (n >= self.BINS) & (m >= self.BINS)
        if is_large is False or not (geometry.has_boxes and geometry.axes <= BOX_AXES):
            return is_large
        is_open = geometry.axes >= self.AXES and not solver.gap
        return is_open and is_large & (n * m <= self.BOXED_ENTRIES)

    def suits(self, task: Task[Exact]) -> bool:
        axes = task.problem.geometry.axes
        if are_near_copies(task) if axes else is_assignment(task):
            return False
        if axes <= BOX_AXES:
            return task.start is None and cost_rank(task.problem) >= self.RANK
        is_dear = axes > CoarseToFine.THIN_AXES
        return cost_rank(task.problem) >= (self.DEAR_RANK if is_dear else CoarseToFine.THIN_RANK)

    def solve(self, task: Task[Exact]) -> Answer:
        if (rest := without_shared_mass(task)) is None:
            return DECLINED
        geometry, n, m = rest.problem.geometry, rest.problem.a.bins.size, rest.problem.b.bins.size
        memory.require(self.BYTES_A_BIN * max(n, m), f"moving {n:,} bins onto {m:,}", "use Sliced")
        if are_worth_storing(geometry.axes, n, m) and has_room_for_costs(n, m):
            return on_a_table(rest, self._solve_on_lists)
        return self._solve_on_lists(rest)

    def _solve_on_lists(self, task: Task[Exact]) -> Answer:
        geometry, a, b, totals = posed = task.problem
        ground, n, m, nodes = geometry.ground, a.bins.size, b.bins.size, task.new_nodes()
        f, g = self._start(task)
        if m > n:  # The larger side has the lists, so that these reach all of the other.
            ground, posed, f, g = transpose(ground), Problem(geometry, b, a, totals[::-1]), g, f
        ends = Bipartite(posed, task.solver.mass)
        flow = _ListedFlow(task.team, ground, ends, g)
        outcome = flow.optimise(flow.plant_greedily(ends.prices(f, g)), True)
        account = ends.account(flow, outcome, flow.arcs(), nodes)
        return Answer(account._replace(n_rows=n, n_columns=m), np.roll(nodes, n * (m > n)))

    def _start(self, task: Task[Exact]) -> tuple[Floats, Floats]:
        """f and g, each as the c-transform of the other on a sample."""
        team, (geometry, a, b, totals) = task.team, task.problem
        few = Problem(geometry, sampled(a, self.SHRINKAGE), sampled(b, self.SHRINKAGE), totals)
        n, m = few.a.bins.size, few.b.bins.size
        solve = self.solve if self.pays(task.solver, geometry, n, m) else self.solve_below
        with unnoted(team):
            found = solve(Task(task.solver, team, few)).nodes
        f, g = np.split(np.nan_to_num(found["potential"]), [n])
        reg, ground = 1e-3 * np.median(np.abs(g - np.median(g))) + 1e-290, geometry.ground
        return (
            soften(team, ground, (a.bins, few.b.bins), g, reg)[0],
            soften(team, transpose(ground), (b.bins, few.a.bins), f, reg)[0],
        )
