"""The engine: it solves any list of pairs, each by the method that suits it."""

import functools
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
from fastot._solvers.emd import why_not
from fastot._solvers.method import Work
from fastot._solvers.table import may_be_infeasible, needs_simplex_first, solve_pairs


@dataclass(frozen=True)
class Engine:
    """A solver, a cost, and the items on its two sides."""

    solver: Solver
    geometry: Geometry
    x: Items
    y: Items
    nodes: Records | None = None  # room for the solutions, if they are wanted; see `Job`
    needs_nodes: bool = True  # whether that rules out the methods that leave none

    @functools.cached_property
    def symmetric(self) -> bool:
        """Whether a pair and its reverse have the same value."""
        is_alike = not self.geometry.prices or np.array_equal(*self.geometry.prices)
        return not self.solver.directed and self.geometry.is_symmetric and is_alike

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
        short = accounts["status"] != status.SOLVED
        if short.any() and may_be_infeasible(self.solver, self.geometry):
            rest = replace(self, solver=Exact(False), nodes=None)
            exact = rest.solve(pairs.compress(short, 1), n_jobs, None)["status"]
            accounts["status"][short] = np.maximum(accounts["status"][short], exact)
        if self.geometry.unit != 1:
            with np.errstate(over="ignore", under="ignore"):
                accounts["cost"] *= self.geometry.unit
                accounts["objective"] *= self.geometry.unit
        return accounts

    def explain(self, pairs: Ints) -> Callable[[int], str]:
        """For the number of a pair that has no plan, why not."""

        def cause(k: int) -> str:
            if not isinstance(self.solver, Exact) or self.solver.balanced:
                return ""
            work = Work(self.geometry, self.x, self.y, pairs, False, None, 1, None)
            return why_not(status.INFEASIBLE, work.problem(k, False), self.solver.mass)

        return cause


def _failed(accounts: Records, fields: tuple[str, ...] = ("cost",)) -> Bools:
    failed = accounts["status"] > status.STALLED
    for field in fields:
        failed |= ~np.isfinite(accounts[field])
    return failed


def require_results(
    accounts: Records,
    fields: tuple[str, ...],
    name: Callable[[int], str],
    cause: Callable[[int], str] = lambda k: "",
) -> None:
    """Raise for the first solve with no result in these `fields`, by its `name` and `cause`."""
    failed = _failed(accounts, fields)
    if failed.any():
        k = int(failed.argmax())
        outcome = accounts["status"][k]
        refuse_outcome(outcome, name(k), cause(k) if outcome == status.INFEASIBLE else "")
