"""What a method is: the problems that it suits, how it runs, and the solution that it leaves."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, Generic, NamedTuple, TypeVar, cast

import numpy as np

from fastot._entropic.solution import GibbsPlan
from fastot._exact.multiscale import uncommon
from fastot._exact.solution import OptimalTree, PartialTree, PricedTree
from fastot._kernels.base import methods, status
from fastot._kernels.base.types import Bools, Floats, Indices, Ints, Records, frozen
from fastot._kernels.metrics.pairs import Job, turn_pairs
from fastot._kernels.model.ground import NO_COSTS, OWN, Side
from fastot._kernels.model.items import Items
from fastot._kernels.model.solvers import ACCOUNT, TREE_NODE, Account, Entropic, Exact, Solver
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem
from fastot._model.staying import Prices
from fastot._model.transport import Solution
from fastot._runtime import threads
from fastot._runtime.progress import Advance
from fastot._runtime.team import Team

Served = TypeVar("Served", bound=Solver)
Sizes = int | Ints  # the non-empty bins of one item, or of each item in a list
Verdicts = bool | Bools

_PARALLEL_ENTRIES = 1 << 17
# Work that is over before Ctrl-C would be missed, and so needs no second thread to watch it.
_QUICK_ENTRIES, _QUICK_BINS = 1 << 18, 4096
_QUICK_WORK = 1 << 27  # entries times sweeps


class Earlier(NamedTuple):
    """An exact plan between the same masses under similar costs, and a guess at the potential g."""

    arcs: tuple[Indices, Indices, Floats]  # source bins, target bins and flows at unit mass
    g: Floats  # on all bins


class Task(NamedTuple, Generic[Served]):
    """One pair to solve. Its numbers, and those of the answer, are in the geometry's `unit`."""

    solver: Served
    team: Team
    problem: Problem
    start: Floats | Earlier | None = None  # An entropic one is g on the non-empty bins.
    spare_entries: int = 0  # of the Gibbs kernel, that textbook sweeps may store if memory is free
    is_value: bool = False  # whether only a metric's value is wanted, with a collection's bits

    def new_nodes(self) -> Records:
        """Room for the solution, with the start of an entropic solve."""
        n = self.problem.a.bins.size
        nodes = np.empty(n + self.problem.b.bins.size, self.solver.node)
        if isinstance(self.start, np.ndarray):
            nodes["potential"][n:] = self.start
        return nodes


class Answer(NamedTuple):
    account: Account
    nodes: Records
    solution: Solution | None = None  # from a method that leaves no nodes


NO_NODES = np.empty(0, TREE_NODE)
DECLINED = Answer(Account(status.DECLINED, 0.0, 0.0, 0.0, 0, 0, 0), NO_NODES)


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

    def problem(self, k: int, turned: bool) -> Problem:
        """That of pair k, or its reverse."""

        def item(items: Items, k: int) -> tuple[Side, float]:
            bins, shares = items.side(k)
            return Side(bins.copy(), shares.copy()), float(items.totals[k])

        both = item(self.x, self.pairs[0, k]), item(self.y, self.pairs[1, k])
        (a, a_total), (b, b_total) = both[::-1] if turned else both
        return Problem(self.geometry.of_problem(self.pairs[-1, k]), a, b, (a_total, b_total))

    def new_accounts(self) -> Records:
        """An ACCOUNT for each pair, which says only whether its content turns it."""
        accounts = np.zeros(self.pairs.shape[1], ACCOUNT)
        if self.symmetric:
            ground = self.geometry.ground if self.geometry.axes else NO_COSTS
            posed = self.x, self.y, self.pairs, True
            turn_pairs(Job(ground, 0, *posed, accounts, NO_NODES[None], np.empty(0)))
        return accounts


class Method(Generic[Served]):
    """A row of the table. The first line of its docstring says what it is for.

    It runs in `solve`, and declines by answering DECLINED. It may pose a simpler problem, and hand
    that to the rows below it with `solve_below`. It replaces `solve_pairs` only if a list of pairs
    can share work.
    """

    name: ClassVar[str]
    solvers: ClassVar[tuple[type, ...]]  # those that it serves
    forms: ClassVar[tuple[str, ...]] = "matrix", "points", "moves", "graph"  # of the geometry
    solves_alone: ClassVar[bool] = True  # or else it serves only the pairs of a collection
    leaves_nodes: ClassVar[bool] = True
    moves_all: ClassVar[bool] = True  # whether it serves any balanced problem
    is_optional: ClassVar[bool] = True  # or else no row below is right where this one pays
    cancels: ClassVar[bool] = True  # whether shared mass stays in place if the solver allows that
    # The table sets these.
    code: int  # in an account
    solve_below: Callable[[Task], Answer]
    solve_pairs_below: Callable[[Solver, Work], Records]
    is_forced: Callable[[], bool]

    def serves(self, solver: Served, geometry: Geometry) -> bool:
        """Whether it gives the right answer."""
        return True

    def pays(self, solver: Served, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        """Whether it is quicker at these sizes than the methods after it, elementwise."""
        return True

    def suits(self, task: Task[Served]) -> bool:
        """Whether it is still the quicker after a cheap look at the data."""
        return True

    def attempt(self, task: Task[Served]) -> Answer:
        return self.solve(task) if self.suits(task) or self.is_forced() else DECLINED

    def uses_threads(self, solver: Served, n: int, m: int) -> bool:
        """Whether several threads speed up one pair."""
        return isinstance(solver, Exact) or n * m >= _PARALLEL_ENTRIES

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
        if geometry.record.kind >= OWN:  # Nothing is known of a function's time.
            return False
        return n * m * (1 + geometry.axes // 64) <= _QUICK_ENTRIES and n + m <= _QUICK_BINS

    def solve(self, task: Task[Served]) -> Answer:
        raise NotImplementedError

    def solution(self, solver: Served, problem: Problem, answer: Answer) -> Solution:
        """What a result keeps of the answer."""
        account, nodes, solution = answer
        if solution is not None:
            solution.problem = problem
            return solution
        if not isinstance(solver, Exact):
            return GibbsPlan.of(problem, cast(Entropic, solver), nodes)
        size = account.n_rows + account.n_columns
        nodes = nodes[:size] if size < nodes.size else nodes
        if solver.mass == math.inf:
            return OptimalTree(problem, solver.cancel and self.cancels, account.n_rows, nodes)
        if prices := problem.geometry.prices:
            return PricedTree(problem, False, account.n_rows, nodes, prices[:])
        return PartialTree(problem, False, account.n_rows, nodes, solver.mass)

    def solve_pairs(self, solver: Served, work: Work) -> Records:
        """An ACCOUNT for each pair. A loop in Python costs little beside large pairs."""
        pairs, finished = work.pairs, []
        accounts, waiting = work.new_accounts(), iter(range(pairs.shape[1]))

        def serve(team: Team) -> None:
            for k in waiting:
                problem = work.problem(k, turned := accounts["turned"][k])
                answer = self.attempt(Task(solver, team, problem))
                accounts[k] = *answer.account, turned
                if answer.account.status == status.STOPPED:
                    return
                if answer.account.status != status.DECLINED:
                    finished.append(k)
                if work.nodes is not None and work.nodes.size and answer.nodes.size:
                    work.nodes[pairs[2, k], : answer.nodes.size] = answer.nodes

        def show(_: int) -> None:
            while work.advance is not None and finished:
                finished.pop()
                work.advance(1)

        if self.shares_threads(accounts.size, work.n_threads):
            threads.run(lambda team: _in_pool(serve, team, work.n_threads), 1, show)
        else:
            threads.run(serve, work.n_threads, show)
        return accounts


class Serial(Method[Served]):
    """A method whose steps take one thread, so that each pair of a list gets its own."""

    def uses_threads(self, solver: Served, n: int, m: int) -> bool:
        return False

    def shares_threads(self, count: int, n_threads: int) -> bool:
        return count > 1


def _in_pool(serve: Callable[[Team], None], team: Team, n_threads: int) -> None:
    with ThreadPoolExecutor(n_threads, "fastot") as pool:  # The kernels release the GIL.
        list(pool.map(serve, [team] * n_threads))


def without_shared_mass(task: Task[Exact]) -> Task[Exact] | None:
    """The task for the mass that does not stay in its bin, or None if all of it stays."""
    solver, problem = task.solver, task.problem
    if not solver.cancel:
        return task
    a, b = uncommon(problem.a, problem.b)
    if not (a.bins.size and b.bins.size):
        return None
    return task._replace(solver=solver._replace(cancel=False), problem=problem._replace(a=a, b=b))


def in_given_bins(
    task: Task[Served], given: Problem, among: Geometry, solve: Callable[[Task[Served]], Answer]
) -> Answer:
    """`solve` the `given` problem on a geometry `among` its non-empty bins, and renumber them."""
    geometry, a, b, totals = given
    rows, columns = (Side(np.arange(side.bins.size, dtype="u4"), side.mass) for side in (a, b))
    columns = columns if task.solver.converges else b  # Textbook sweeps start on all targets.
    if prices := geometry.prices:
        among = among.priced(Prices(frozen(prices.x[a.bins]), frozen(prices.y[b.bins])))
    answer = solve(task._replace(problem=Problem(among, rows, columns, totals), is_value=False))
    for part, own, other in zip(np.split(answer.nodes, [a.bins.size]), (a, b), (b, a), strict=True):
        part["bin"] = own.bins
        if part.dtype == TREE_NODE:  # The parents are unset after a failure.
            part["parent"] = other.bins.take(part["parent"], mode="clip")
    return as_own(answer)


def as_own(answer: Answer) -> Answer:
    """The answer of a row below, as that of the method which handed it the problem."""
    return answer._replace(account=answer.account._replace(method=methods.ANY))


def quick_sweeps(n: int, m: int) -> int:
    return _QUICK_WORK // (n * m + 200 * (n + m))
