"""What a method is: the problems that it suits, how it runs, and the solution that it leaves."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from fastot._entropic.solution import GibbsPlan
from fastot._exact.solution import tree_of
from fastot._kernels.base import status
from fastot._kernels.base.types import Bools, Floats, Indices, Ints, Records
from fastot._kernels.entropic.gibbs.gibbs import KERNEL_ENTRIES
from fastot._kernels.model.ground import Side
from fastot._kernels.model.items import Items
from fastot._kernels.model.many_axes import STORED_ENTRIES
from fastot._kernels.model.solvers import ACCOUNT, Account, Entropic, Exact, Solver
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem
from fastot._model.transport import Solution
from fastot._runtime import threads
from fastot._runtime.progress import Advance, towards
from fastot._runtime.team import GAINED, Team

Served = TypeVar("Served", bound=Solver)
Sizes = int | Ints  # the non-empty bins of one item, or of each item in a list
Verdicts = bool | Bools
Choice = Callable[[Solver, Geometry, int, int], "Method[Any]"]  # among the methods after one

_PARALLEL_ENTRIES = 1 << 17
# Work that is over before Ctrl-C would be missed, and so needs no second thread to watch it.
_QUICK_ENTRIES, _QUICK_BINS = 1 << 18, 4096
_QUICK_WORK = 1 << 27  # entries times sweeps


class Work(NamedTuple):
    """A list of pairs. The fields up to `nodes` are those of the kernels' `Job`."""

    geometry: Geometry
    x: Items
    y: Items
    pairs: Ints
    symmetric: bool
    nodes: Records | None
    n_threads: int
    advance: Advance


class Earlier(NamedTuple):
    """An exact plan between the same masses under similar costs, and a guess at the potential g."""

    arcs: tuple[Indices, Indices, Floats]  # source bins, target bins and flows at unit mass
    g: Floats  # on all bins


class Method(Generic[Served]):
    """One way to solve. Solvers and accounts are in the geometry's `unit`.

    A method has either a `run`, from which the rest follows, or a `solve_pairs` of its own.
    """

    name: ClassVar[str]
    solvers: ClassVar[tuple[type, ...]]  # those that it serves
    forms: ClassVar[tuple[str, ...]] = "matrix", "points", "moves", "graph"  # of the geometry
    solves_alone: ClassVar[bool] = True  # or else it serves only the pairs of a collection
    leaves_nodes: ClassVar[bool] = True

    def serves(self, solver: Served, geometry: Geometry) -> bool:
        """Whether it gives the right answer."""
        return True

    def pays(self, solver: Served, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        """Whether it is quicker at these sizes than the methods after it, elementwise."""
        return True

    def uses_threads(self, solver: Served, n: int, m: int) -> bool:
        """Whether several threads speed up one pair."""
        return isinstance(solver, Exact) or n * m >= _PARALLEL_ENTRIES

    def team(self, solver: Served, team: Team, problem: Problem) -> Team:
        """As much of another method's `team` as this one uses."""
        uses = self.uses_threads(solver, problem.a.bins.size, problem.b.bins.size)
        return team if uses else Team(1, 0, team.signals)

    def shares_threads(self, count: int, n_threads: int) -> bool:
        """Whether to give each of `count` pairs a thread, rather than each pair all threads."""
        return count >= n_threads

    def is_quick(self, solver: Served, geometry: Geometry, n: int, m: int) -> bool:
        """Whether one solve is sure to be over before Ctrl-C would be missed."""
        if isinstance(solver, Entropic):
            if solver.max_iter > quick_sweeps(n, m):
                return False
            m = m if solver.converges else geometry.shape[1]  # Textbook sweeps start on all.
        if geometry.form == "graph" and geometry.shape[0] > _QUICK_BINS:
            return False
        return n * m * (1 + geometry.axes // 64) <= _QUICK_ENTRIES and n + m <= _QUICK_BINS

    def run(
        self, solver: Served, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Account:
        """Write the solution to `nodes`. Textbook sweeps may store so many `entries`."""
        raise NotImplementedError

    def resume(
        self, solver: Served, team: Team, problem: Problem, nodes: Records, earlier: Earlier
    ) -> Account:
        """`run`, for a balanced exact problem, with a start that it may use."""
        return self.run(solver, team, problem, nodes, STORED_ENTRIES)

    def solution(
        self, solver: Served, problem: Problem, account: Account, nodes: Records
    ) -> Solution:
        """From the `nodes` that it wrote."""
        if isinstance(solver, Entropic):
            return GibbsPlan.of(problem, solver, nodes)
        assert isinstance(solver, Exact)
        size = account.n_rows + account.n_columns
        return tree_of(
            problem, solver, account.n_rows, nodes[:size] if size < nodes.size else nodes
        )

    def solve(
        self, solver: Served, team: Team, problem: Problem, start: Floats | Earlier | None = None
    ) -> tuple[Account, Solution]:
        """One pair. An entropic solve may `start` from the potential g.

        A balanced exact account is at unit mass, where nothing can overflow yet.
        """
        geometry, a, b, _ = posed = problem
        nodes = np.empty(a.bins.size + b.bins.size, solver.node)
        if isinstance(start, np.ndarray):
            nodes["potential"][a.bins.size :] = start
        if isinstance(solver, Exact) and solver.balanced and problem.totals[0] != 1:
            posed = Problem(geometry, a, b, (1.0, 1.0))
        if isinstance(start, Earlier):
            account = self.resume(solver, team, posed, nodes, start)
        else:
            account = self.run(solver, team, posed, nodes, STORED_ENTRIES)
        return account, self.solution(solver, problem, account, nodes)

    def watched(
        self,
        solver: Served,
        problem: Problem,
        start: Floats | Earlier | None,
        n_jobs: int | None,
        progress: bool | None,
    ) -> tuple[Account, Solution]:
        """`solve` on threads, with a progress bar and Ctrl-C."""
        n, m = problem.a.bins.size, problem.b.bins.size
        with towards(solver.tol or getattr(solver, "gap", 0) or 1 / (n + m), progress) as gain:
            return threads.run(
                lambda team: self.solve(solver, team, problem, start),
                n_jobs if self.uses_threads(solver, n, m) else 1,
                gain,
                word=GAINED,
            )

    def value(self, solver: Served, problem: Problem) -> Account | None:
        """What `solve_pairs` would give for a quick pair, if there is a shorter way to its bits."""
        return None

    def solve_pairs(self, solver: Served, work: Work) -> Records:
        """An ACCOUNT for each pair. A loop in Python costs little beside large pairs."""
        pairs, finished = work.pairs, []
        accounts, waiting = np.empty(pairs.shape[1], ACCOUNT), iter(range(pairs.shape[1]))

        def serve(team: Team) -> None:
            for k in waiting:
                problem, turned = _pose(work, *pairs[:2, k])
                size = problem.a.bins.size + problem.b.bins.size
                nodes = (
                    np.empty(size, solver.node) if work.nodes is None else work.nodes[pairs[2, k]]
                )
                account = self.run(solver, team, problem, nodes[:size], KERNEL_ENTRIES)
                accounts[k] = *account, turned
                if account.status == status.STOPPED:
                    return
                if account.status != status.DECLINED:
                    finished.append(k)

        def show(_: int) -> None:
            while work.advance is not None and finished:
                finished.pop()
                work.advance(1)

        if self.shares_threads(accounts.size, work.n_threads):
            threads.run(lambda team: _in_pool(serve, team, work.n_threads), 1, show)
        else:
            threads.run(serve, work.n_threads, show)
        return accounts


def _in_pool(serve: Callable[[Team], None], team: Team, n_threads: int) -> None:
    with ThreadPoolExecutor(n_threads, "fastot") as pool:  # The kernels release the GIL.
        list(pool.map(serve, [team] * n_threads))


def _pose(work: Work, i: int, j: int) -> tuple[Problem, bool]:
    """The problem of two items, and whether their content turned it, as it may if symmetric."""

    def item(items: Items, k: int) -> tuple[Side, float]:
        bins, shares = items.side(k)
        return Side(bins.copy(), shares.copy()), float(items.totals[k])

    def content(side: Side, total: float) -> tuple[bytes, bytes, float]:
        places = work.geometry.ground.x[side.bins] if work.geometry.axes else side.bins
        return side.mass.tobytes(), places.tobytes(), total

    both = item(work.x, i), item(work.y, j)
    turned = work.symmetric and content(*both[1]) < content(*both[0])
    (a, a_total), (b, b_total) = both[::-1] if turned else both
    return Problem(work.geometry, a, b, (a_total, b_total)), turned


def quick_sweeps(n: int, m: int) -> int:
    return _QUICK_WORK // (n * m + 200 * (n + m))
