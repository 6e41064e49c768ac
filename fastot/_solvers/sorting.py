"""The method for convex costs on a line, on a circle, or along several directions."""

import numpy as np

from fastot._exact.lines import Lines, sliced_by_gaps
from fastot._exact.staircase import Staircase, positions
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, Records, frozen, named
from fastot._kernels.exact.lines.line import Line
from fastot._kernels.exact.lines.slices import Slices, Slicing, add_costs, slice_items
from fastot._kernels.model.items import Items
from fastot._kernels.model.solvers import ACCOUNT, Account, Exact, Projected
from fastot._model.geometry import Geometry
from fastot._runtime import threads
from fastot._runtime.team import Team
from fastot._solvers.method import NO_NODES, Answer, Method, Task, Work

_SORTED_AT_ONCE = 1 << 21  # projected bins, unless one direction has more
_QUICK_STEPS, _QUICK_BINS = 1 << 18, 1 << 19
_BLURRED = 2.0**-33  # Gaps below this share of the projections have lost most digits to them.
_EXTREMES = np.minimum, np.maximum
_ALONG_THE_LINE = frozen(np.ones((1, 1)))


def directions_of(solver: Exact | Projected) -> Floats:
    return solver.directions if isinstance(solver, Projected) else _ALONG_THE_LINE


class Sorting(Method[Exact | Projected]):
    """Convex costs on a line or a circle, and `Sliced`.

    A collection sorts each item once, however many pairs it is in, and keeps no plan.
    """

    name, solvers, forms = "sorting", (Exact, Projected), ("points",)
    leaves_nodes = False

    def serves(self, solver: Exact | Projected, geometry: Geometry) -> bool:
        # A line has no room for the reservoir of partial transport.
        return (geometry.gap_cost is not None and solver.balanced) or isinstance(solver, Projected)

    def uses_threads(self, solver: Exact | Projected, n: int, m: int) -> bool:
        return False

    def is_quick(self, solver: Exact | Projected, geometry: Geometry, n: int, m: int) -> bool:
        return n + m <= _QUICK_BINS

    def solve(self, task: Task[Exact | Projected]) -> Answer:
        geometry, a, b, totals = task.problem
        ground, gap_cost = geometry.ground, geometry.gap_cost
        assert gap_cost is not None  # Only collections are sliced.
        line = Lines(positions(ground.x, a), a.mass, positions(ground.y, b), b.mass, gap_cost)
        cost = line.costs.item() * ground.scale * totals[0]
        account = named(Account, (status.SOLVED, cost, cost, line.error, 0, 0, 0, self.code))
        return named(Answer, (account, NO_NODES, Staircase(task.problem, False, *line.staircase())))

    def solve_pairs(self, solver: Exact | Projected, work: Work) -> Records:
        costs = _mean_costs(directions_of(solver), work) * work.geometry.ground.scale
        a, b = work.x.totals[work.pairs[0]], work.y.totals[work.pairs[1]]  # equal up to rounding
        accounts = np.zeros(costs.size, ACCOUNT)
        with np.errstate(over="ignore"):
            accounts["cost"] = costs * (np.minimum(a, b) if work.symmetric else a)
        accounts["objective"] = accounts["cost"]
        return accounts


class _Chosen:
    """The distinct items on one side of a list of pairs."""

    def __init__(self, points: Floats, items: Items, wanted: Ints) -> None:
        self.points, self.items = points, items
        self.indices, self.places = np.unique(wanted, return_inverse=True)
        sizes = items.sizes(self.indices)
        self.starts, self.widest = np.concatenate([[0], sizes.cumsum()]), int(sizes.max())
        self.reach = np.zeros(sizes.size)  # the largest size of each item's projections so far

    def slices(self, team: Team, directions: Floats) -> Slices:
        count = len(directions)
        out = Slices(self.starts, count, Line(*np.empty((2, count * self.starts[-1]))))
        slice_items(
            team, Slicing(self.points, directions, self.items, self.indices, self.widest, out)
        )
        ends = np.abs([f.reduceat(out.lines.position, count * self.starts[:-1]) for f in _EXTREMES])
        np.maximum(self.reach, ends.max(axis=0), out=self.reach)
        return out

    def cloud(self, pair: int) -> tuple[Floats, Floats]:
        bins, shares = self.items.side(self.indices[self.places[pair]])
        return self.points[bins], shares


def _mean_costs(directions: Floats, work: Work) -> Floats:
    """The mean over the directions of each pair's cost at unit mass."""
    geometry, pairs, advance = work.geometry, work.pairs, work.advance
    ground, sums = geometry.ground, np.zeros(pairs.shape[1])
    x, y = _Chosen(ground.x, work.x, pairs[0]), _Chosen(ground.y, work.y, pairs[1])
    places, steps = np.array([x.places, y.places], np.int64), x.widest + y.widest
    at_once = max(1, _SORTED_AT_ONCE // int(x.starts[-1] + y.starts[-1]))
    handful, merges = 1 + 4096 // (steps * len(directions)), 0

    def job(team: Team) -> None:
        for first in range(0, len(directions), at_once):
            some = directions[first : first + at_once]
            sides = x.slices(team, some), y.slices(team, some)
            if not add_costs(team, geometry.projected_cost, *sides, places, handful, sums):
                break

    def advance_by_merges(count: int) -> None:
        nonlocal merges
        if advance is not None:
            advance((merges + count) // len(directions) - merges // len(directions))
        merges += count

    quick = sums.size * steps * len(directions) <= _QUICK_STEPS
    threads.run(job, work.n_threads, advance_by_merges, quick=quick)
    means, reach = sums / len(directions), np.maximum(x.reach[x.places], y.reach[y.places])
    if geometry.axes > 1:  # A fill value in both items drowns their other coordinates.
        gap_cost = geometry.projected_cost
        for k in np.flatnonzero(means ** (1 / gap_cost.power) < _BLURRED * reach).tolist():
            means[k] = sliced_by_gaps(gap_cost, x.cloud(k), y.cloud(k), directions)
    return means
