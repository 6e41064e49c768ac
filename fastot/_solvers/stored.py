"""The methods that compute the costs between the non-empty bins once, into a table."""

import math
from collections.abc import Callable

import numpy as np

from fastot._kernels.base.types import Records, frozen
from fastot._kernels.entropic.gibbs.gibbs import may_outgrow
from fastot._kernels.model.ground import of_matrix
from fastot._kernels.model.many_axes import MANY_AXES, STORED_ENTRIES, are_worth_storing
from fastot._kernels.model.solvers import Entropic, Exact
from fastot._model.geometry import Geometry
from fastot._solvers.direct import can_spare, with_near_points_together
from fastot._solvers.method import (
    DECLINED,
    Answer,
    Method,
    Served,
    Sizes,
    Task,
    Verdicts,
    Work,
    in_given_bins,
    without_shared_mass,
)
from fastot._solvers.path_tables import path_tables

_DENSE_ENTRIES = 1 << 16


def is_large(geometry: Geometry) -> bool:
    """A smaller sparse cost is made dense as a whole, for the methods whose loops are compiled."""
    return math.prod(geometry.shape) > _DENSE_ENTRIES


def has_room_for_costs(n: int, m: int) -> bool:
    return n * m <= STORED_ENTRIES and can_spare(n * m)


def on_a_table(task: Task[Served], solve: Callable[[Task[Served]], Answer]) -> Answer:
    """`solve` on a matrix of the costs between the non-empty bins, in the task's own numbering."""
    geometry, a, b, _ = task.problem
    targets = b.bins if task.solver.converges else np.arange(geometry.shape[1], dtype=np.uint32)
    costs = frozen(geometry.costs(task.team, a.bins, targets))
    return in_given_bins(
        task, task.problem, Geometry(of_matrix(costs, 1.0), forbids=geometry.forbids), solve
    )


def are_dear(geometry: Geometry) -> bool:
    """Whether even a method of few passes should compute the costs only once."""
    return geometry.function is not None or are_worth_storing(geometry.axes, 1, 1)


class AmongFilled(Method[Exact | Entropic]):
    """Other problems under large `Moves` or a `Graph`, on a table between the non-empty bins."""

    name, solvers, forms = "among filled bins", (Exact, Entropic), ("moves", "graph")
    cancels = False

    SHARED_PAIRS, SHARED_ENTRIES = 32, 1 << 18

    def pays(self, solver: Exact | Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return is_large(geometry)

    def uses_threads(self, solver: Exact | Entropic, n: int, m: int) -> bool:
        return True

    def solve(self, task: Task[Exact | Entropic]) -> Answer:
        if isinstance(task.solver, Exact):
            task = task._replace(solver=task.solver._replace(cancel=False, warm=False))
        return on_a_table(task, self.solve_below)

    def solve_pairs(self, solver: Exact | Entropic, work: Work) -> Records:
        """Many small pairs on a graph share their searches, and never return to Python."""
        entries = work.x.sizes(work.pairs[0]) * work.y.sizes(work.pairs[1])
        is_shared = work.geometry.form == "graph" and solver.converges and work.nodes is None
        is_shared &= not work.geometry.prices
        small = np.flatnonzero((entries <= self.SHARED_ENTRIES) & is_shared)
        if small.size < self.SHARED_PAIRS:
            return super().solve_pairs(solver, work)
        accounts, large = work.new_accounts(), entries > self.SHARED_ENTRIES
        accounts[large] = super().solve_pairs(
            solver, work._replace(pairs=work.pairs.compress(large, 1))
        )
        solver = solver._replace(cancel=False) if isinstance(solver, Exact) else solver
        parts = np.flatnonzero(np.diff(entries[small].cumsum() // (STORED_ENTRIES // 4))) + 1
        for part in np.split(small, parts):
            for own, table in path_tables(work, part, accounts["turned"][part]):
                found = self.solve_pairs_below(solver, table)
                found["turned"], found["method"] = accounts["turned"][own], self.code
                accounts[own] = found
        return accounts


class StoredCosts(Method[Exact | Entropic]):
    """Points in many dimensions or under a user's function, whose costs are slow to compute.

    Beyond 1 GB, or where memory is short, they are not stored. That changes no bit.
    """

    name, solvers, forms = "stored costs", (Exact, Entropic), ("points",)

    KEPT_COSTS = 1 << 16  # entries; a solver reads fewer in one pass, and keeps them by itself

    def serves(self, solver: Exact | Entropic, geometry: Geometry) -> bool:
        return solver.converges  # Textbook sweeps start on all targets.

    def pays(self, solver: Exact | Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        if (geometry.axes < MANY_AXES or geometry.grid) and not geometry.function:
            return False
        if isinstance(solver, Exact):
            return n * m > self.KEPT_COSTS
        # A streamed kernel takes so few passes that a matrix product is quicker than a table.
        passes_often = (may_outgrow(n, m) == 0) | are_dear(geometry) | (geometry.record.norm != 2)
        return (n * m > self.KEPT_COSTS) & passes_often

    def solve(self, task: Task) -> Answer:
        if isinstance(task.solver, Exact):
            rest = without_shared_mass(task._replace(solver=task.solver._replace(warm=False)))
            if rest is None:
                return DECLINED
            task = rest
        if not has_room_for_costs(task.problem.a.bins.size, task.problem.b.bins.size):
            return self.solve_below(task)
        if isinstance(task.solver, Exact):
            return on_a_table(task, self.solve_below)
        return with_near_points_together(task, lambda near: on_a_table(near, self.solve_below))
