"""The engine: it solves any list of pairs, each by the method that suits it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Bools, Ints, Records
from fastot._kernels.model.items import Items
from fastot._kernels.model.solvers import ACCOUNT, Exact, Solver
from fastot._model.geometry import Geometry
from fastot._model.problem import refuse_outcome
from fastot._runtime import threads
from fastot._runtime.progress import Advance
from fastot._solvers.method import Work
from fastot._solvers.table import needs_simplex_first, serving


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
        accounts = self._by_methods(pairs, threads.count(n_jobs), advance)
        if self.geometry.unit != 1:
            with np.errstate(over="ignore", under="ignore"):
                accounts["cost"] *= self.geometry.unit
                accounts["objective"] *= self.geometry.unit
        return accounts

    def _by_methods(self, pairs: Ints, n_threads: int, advance: Advance) -> Records:
        """Each pair goes to the first method that pays for it, and does not decline it."""
        geometry, solver = self.geometry, self.solver.in_units(self.geometry.unit)
        work = Work(geometry, self.x, self.y, pairs, self.symmetric, self.nodes, n_threads, advance)
        n, m = self.x.sizes(pairs[0]), self.y.sizes(pairs[1])
        accounts, waiting = np.empty(n.size, ACCOUNT), np.ones(n.size, bool)
        for method in serving(solver, geometry, self.nodes is not None and self.needs_nodes):
            some = waiting & method.pays(solver, geometry, n, m)
            if some.size and some.all():
                accounts = method.solve_pairs(solver, work)
            elif some.any():
                part = work._replace(pairs=pairs.compress(some, axis=1))
                accounts[some] = method.solve_pairs(solver, part)
            waiting &= ~some | (accounts["status"] == status.DECLINED)
            if not waiting.any():
                break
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
