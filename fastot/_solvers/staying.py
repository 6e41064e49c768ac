"""The methods that decide how much mass stays: at its prices, or because it cannot move."""

import math

import numpy as np

from fastot._exact.boxes import in_spatial_order, search
from fastot._exact.c_transform import BOX_AXES, boxes_pay
from fastot._kernels.base import status
from fastot._kernels.base.types import Records, frozen
from fastot._kernels.model.ground import Side
from fastot._kernels.model.solvers import FREE, MOST, Account, Exact
from fastot._model.geometry import Geometry
from fastot._model.networks import MoveGeometry, of_entries
from fastot._model.problem import Problem
from fastot._model.staying import Prices
from fastot._solvers.method import (
    DECLINED,
    Answer,
    Method,
    Sizes,
    Task,
    Verdicts,
    Work,
    as_own,
    in_given_bins,
)


class NothingMoves(Method[Exact]):
    """An empty item, against which all of the other stays."""

    name, solvers = "nothing moves", (Exact,)
    is_optional = moves_all = False

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return solver.mass in (FREE, MOST)

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return n * m == 0

    def solve(self, task: Task[Exact]) -> Answer:
        (geometry, a, b, totals), nodes = task.problem, task.new_nodes()
        nodes["bin"], nodes["parent"] = np.r_[a.bins, b.bins], 0
        nodes["flow"] = nodes["potential"] = 0.0
        if prices := geometry.prices:
            nodes["potential"] = np.r_[prices.x[a.bins], prices.y[b.bins]]
        paid = float((nodes["potential"] * np.r_[a.mass * totals[0], b.mass * totals[1]]).sum())
        outcome = status.INFEASIBLE if np.isinf(nodes["potential"]).any() else status.SOLVED
        return Answer(Account(outcome, 0.0, paid, 0.0, 0, a.bins.size, b.bins.size), nodes)


def _largest_cost(problem: Problem) -> float:
    geometry, a, b, _ = problem
    if isinstance(geometry, MoveGeometry):
        return geometry.largest
    parts = (costs[costs < np.inf] for _, costs in geometry.chunks(a.bins, b.bins))
    return max(float(np.abs(costs).max(initial=0.0)) for costs in parts)


class MostMass(Method[Exact]):
    """`mass="max"`, where forbidden moves keep some of the lighter side from moving."""

    name, solvers = "most mass", (Exact,)
    is_optional = moves_all = False

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return solver.mass == MOST and (geometry.forbids or geometry.function is not None)

    def movable(self, task: Task[Exact]) -> float:
        """What moves if staying is dearer than any way to move one more unit. NaN after Ctrl-C."""
        geometry, a, b, totals = task.problem
        price = min((1 + min(a.bins.size, b.bins.size)) * 2 * _largest_cost(task.problem), 1e290)
        prices = Prices(*(frozen(np.full(size, price or 1.0)) for size in geometry.shape))
        priced = task.problem._replace(geometry=geometry.priced(prices))
        account, nodes, _ = self.solve_below(Task(Exact(False, FREE), task.team, priced))
        is_solved = account.status == status.SOLVED
        return min(math.fsum(nodes["flow"]) * sum(totals), *totals) if is_solved else math.nan

    def solve(self, task: Task[Exact]) -> Answer:
        """The flows are shares of the lighter side's mass, also where less than that moves."""
        if (answer := self.solve_below(task)).account.status != status.INFEASIBLE:
            return answer
        if math.isnan(mass := self.movable(task)):
            return answer._replace(account=answer.account._replace(status=status.STOPPED))
        answer = self.solve_below(task._replace(solver=task.solver._replace(mass=mass)))
        if answer.account.status == status.SOLVED:
            answer.nodes["flow"] *= mass / min(task.problem.totals)
        return as_own(answer)

    def solve_pairs(self, solver: Exact, work: Work) -> Records:
        accounts = self.solve_pairs_below(solver, work)
        short = accounts["status"] == status.INFEASIBLE
        rest = work._replace(pairs=work.pairs.compress(short, 1), advance=None)
        accounts[short] = super().solve_pairs(solver, rest)
        return accounts


class NearMoves(Method[Exact]):
    """Large clouds with prices, between which only a few moves are cheaper than staying."""

    name, solvers, forms = "near moves", (Exact,), ("points",)
    moves_all = False

    PROBES, MOST_LISTED = 256, 48  # sources, and the mean of their moves. See "tracking".
    MOST_ENTRIES = 1 << 25  # of the lists

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return solver.mass == FREE and geometry.has_boxes

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return geometry.axes <= BOX_AXES and boxes_pay(8 * n, m)

    def solve(self, task: Task[Exact]) -> Answer:
        geometry, a, b, totals = task.problem
        assert geometry.prices is not None
        p, q = geometry.prices.x[a.bins], geometry.prices.y[b.bins]
        if max(p.max(), q.max()) == np.inf:
            return DECLINED
        i, x = in_spatial_order(task.team, geometry.ground.x, a.bins)
        j, y = in_spatial_order(task.team, geometry.ground.y, b.bins)
        waiting, length, found = np.arange(i.size), 8, []
        probes = waiting[:: 1 + i.size // self.PROBES]

        def list_moves(rows: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
            ground = geometry.ground._replace(x=frozen(x[rows]), y=y)
            least, where = search(task.team, ground, q[j], length, p[i[rows]], is_whole=True)
            return least < p[i[rows], None], where

        if list_moves(probes, 2 * self.MOST_LISTED)[0].sum(axis=1).mean() > self.MOST_LISTED:
            return DECLINED
        while waiting.size:  # A row that fills its list is searched again for a longer one.
            if waiting.size * length > self.MOST_ENTRIES or length > 4096:
                return DECLINED
            are_near, where = list_moves(waiting, length)
            is_full = are_near[:, -1] & (length < j.size)
            rows, places = np.nonzero(are_near & ~is_full[:, None])
            found.append([waiting[rows], where[rows, places]])
            waiting, length = waiting[is_full], 4 * length
        rows, columns = np.concatenate(found, axis=1)
        # In spatial order, the bins that a path visits lie together in memory too.
        a, b = Side(a.bins[i], a.mass[i]), Side(b.bins[j], b.mass[j])
        costs = geometry.arc_costs(a.bins[rows], b.bins[columns])
        moves = MoveGeometry(of_entries(costs, rows, columns, (i.size, j.size)))
        moves.largest, moves.unit = moves.largest * moves.unit, 1.0  # They are in range already.
        return in_given_bins(task, Problem(geometry, a, b, totals), moves, self.solve_below)
