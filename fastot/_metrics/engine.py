"""The engine: it solves any list of pairs, each by the method that suits it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastot._entropic.iterate import run_by_axes, run_stored
from fastot._exact.solve import run_multiscale, run_stored_costs
from fastot._kernels.base import status
from fastot._kernels.base.types import Bools, Ints, Records, frozen
from fastot._kernels.entropic.gibbs import THREAD_ENTRIES
from fastot._kernels.metrics.groups import solve_groups
from fastot._kernels.metrics.pairs import Job, solve_pairs
from fastot._kernels.model.items import Items
from fastot._kernels.model.solvers import ACCOUNT, Account, Exact, Solver
from fastot._metrics.large import posing, solve_each
from fastot._metrics.sorting import mean_costs
from fastot._model import method
from fastot._model.geometry import Geometry
from fastot._model.method import Method
from fastot._model.problem import refuse_outcome
from fastot._runtime import threads
from fastot._runtime.progress import Advance
from fastot._runtime.team import Team

_ALONG_THE_LINE = frozen(np.ones((1, 1)))
_LARGE_SOLVES: dict[tuple[Method, bool], Callable[..., Account]] = {  # by whether they are exact
    (method.MULTISCALE, True): run_multiscale,
    (method.STORED_COSTS, True): run_stored_costs,
    (method.BY_AXES, False): functools.partial(run_by_axes, entries=THREAD_ENTRIES),
    (method.STORED_COSTS, False): functools.partial(run_stored, entries=THREAD_ENTRIES),
}


@dataclass(frozen=True)
class Engine:
    """A solver, a cost, and the items on its two sides."""

    solver: Solver
    geometry: Geometry
    x: Items
    y: Items
    nodes: Records | None = None  # room for the solutions, if they are wanted; see `Job`
    turns: bool = True  # whether a pair may be solved as its reverse, where that has the same value

    @property
    def symmetric(self) -> bool:
        """Whether a pair and its reverse have the same value."""
        return self.turns and not self.solver.directed and self.geometry.is_symmetric

    def solve(self, pairs: Ints, n_jobs: int | None, advance: Advance) -> Records:
        """An ACCOUNT for each column of `pairs`, which is as in `Job`. See `require_results`."""
        if method.needs_simplex_first(self.solver, self.geometry):
            exact = replace(self, solver=Exact(False), nodes=None).solve(pairs, n_jobs, None)
            if _failed(exact).any():
                return exact
        posed, largest = (self.solver, self.geometry), (self.x.widest, self.y.widest)
        widest = method.choose(*posed, *largest)
        if widest == method.SORTING and self.nodes is None:
            return self._sort(pairs, n_jobs, advance)
        if widest == method.SORTING:  # It leaves no tree.
            return self._run(method.COMPILED, pairs, n_jobs, advance)
        if widest == method.COMPILED and (self.nodes is not None or isinstance(self.solver, Exact)):
            return self._run(widest, pairs, n_jobs, advance)
        n, m = (
            s.starts[k + 1] - s.starts[k] for s, k in zip((self.x, self.y), pairs, strict=False)
        )
        accounts = np.zeros(n.size, ACCOUNT)
        accounts["status"] = status.DECLINED
        for chosen, suited in method.attempts(*posed, n, m, self.nodes is None):
            some = suited & (accounts["status"] == status.DECLINED)
            if some.any():
                accounts[some] = self._run(chosen, pairs.compress(some, axis=1), n_jobs, advance)
        return accounts

    def _sort(self, pairs: Ints, n_jobs: int | None, advance: Advance) -> Records:
        directions = getattr(self.solver, "directions", _ALONG_THE_LINE)
        costs = mean_costs(directions, self.geometry, (self.x, self.y), pairs, n_jobs, advance)
        a, b = self.x.totals[pairs[0]], self.y.totals[pairs[1]]  # They agree, up to their rounding.
        accounts = np.zeros(costs.size, ACCOUNT)
        with np.errstate(over="ignore"):
            accounts["cost"] = costs * (np.minimum(a, b) if self.symmetric else a)
        accounts["objective"] = accounts["cost"]
        return accounts

    def _run(self, chosen: Method, pairs: Ints, n_jobs: int | None, advance: Advance) -> Records:
        (count,), geometry, n_threads = pairs.shape[1:], self.geometry, threads.count(n_jobs)
        solver, accounts = self.solver.in_units(geometry.unit), np.empty(count, ACCOUNT)
        if not count:
            return accounts
        if chosen in (method.COMPILED, method.MATRIX_FORM, method.GATHERED):
            nodes = np.empty((1, 0), solver.node) if self.nodes is None else self.nodes
            sides = geometry.ground, geometry.height, self.x, self.y
            job = Job(*sides, pairs, self.symmetric, accounts, nodes, np.empty(0))
            quick = count == 1 and method.is_quick(solver, geometry, self.x.widest, self.y.widest)

            def share_pairs(team: Team) -> None:
                if chosen == method.MATRIX_FORM:
                    solve_groups(team, solver, geometry.tables(solver), job)
                else:
                    own = geometry.gathered(solver) if chosen == method.GATHERED else solver
                    solve_pairs(team, Team(1, 0, team.signals), own, job)

            threads.run(share_pairs, min(n_threads, count), advance, quick=quick)
        else:
            run = _LARGE_SOLVES[chosen, isinstance(solver, Exact)]
            share = n_threads, method.side_by_side(chosen, count, n_threads)
            out, pose = (accounts, self.nodes), posing(geometry, self.x, self.y, self.symmetric)
            solve_each(run, solver, pose, pairs, out, *share, advance)
        if geometry.unit != 1:
            with np.errstate(over="ignore", under="ignore"):
                accounts["cost"] *= geometry.unit
                accounts["objective"] *= geometry.unit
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
