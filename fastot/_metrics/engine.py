"""The engine: it solves any list of pairs, each by the method that suits it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Bools, Ints, Records
from fastot._kernels.model.items import Items
from fastot._kernels.model.solvers import Exact, Solver
from fastot._model.geometry import Geometry
from fastot._model.problem import refuse_outcome
from fastot._runtime import threads
from fastot._runtime.progress import Advance
from fastot._solvers.method import Work
from fastot._solvers.table import needs_simplex_first, solve_pairs


@dataclass(frozen=True)
class Engine:
    """A solver, a cost, and the items on its two sides."""

    solver: Solver
    geometry: Geometry
    x: Items
    y: Items
    nodes: Records | None = None  # room for the solutions, if they are wanted; see `Job`
    needs_nodes: bool = True  # whether that rules out the methods that leave none

    @property
    def symmetric(self) -> bool:
        """Whether a pair and its reverse have the same value."""
        return not self.solver.directed and self.geometry.is_symmetric

    def solve(self, pairs: Ints, n_jobs: int | None, advance: Advance) -> Records:
        """An ACCOUNT for each column of `pairs`, which is as in `Job`. See `require_results`."""
        if needs_simplex_first(self.solver, self.geometry):
            exact = replace(self, solver=Exact(False), nodes=None).solve(pairs, n_jobs, None)
            if _failed(exact).any():
                return exact
        sides, n_threads = (self.geometry, self.x, self.y), threads.count(n_jobs)
        work = Work(*sides, pairs, self.symmetric, self.nodes, n_threads, advance)
        needs_nodes = self.nodes is not None and self.needs_nodes
        accounts = solve_pairs(self.solver.in_units(self.geometry.unit), work, needs_nodes)
        if self.geometry.unit != 1:
            with np.errstate(over="ignore", under="ignore"):
                accounts["cost"] *= self.geometry.unit
                accounts["objective"] *= self.geometry.unit
        return accounts


def _failed(accounts: Records, fields: tuple[str, ...] = ("cost",)) -> Bools:
    failed = accounts["status"] > status.STALLED
    for field in fields:
        failed |= ~np.isfinite(accounts[field])
    return failed


def require_results(accounts: Records, fields: tuple[str, ...], name: Callable[[int], str]) -> None:
    """Raise for the first solve that has no result in these `fields`. ``name(k)`` describes it."""
    failed = _failed(accounts, fields)
    if failed.any():
        k = int(failed.argmax())
        refuse_outcome(accounts["status"][k], name(k))
