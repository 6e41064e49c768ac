"""The methods that serve every cost: the simplex, or sweeps of a stored Gibbs kernel."""

import math
from typing import ClassVar

import numpy as np

from fastot._exact.boxes import in_spatial_order
from fastot._exact.multiscale import uncommon
from fastot._exact.solution import Tree
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Records, frozen, named
from fastot._kernels.entropic.ascent.solve import solved_shape
from fastot._kernels.entropic.gibbs.gibbs import TILE, kernel_entries, tile_entries
from fastot._kernels.metrics.pairs import Job, solve_entropic_pair, solve_exact_pair, solve_pairs
from fastot._kernels.model.ground import Side, of_matrix
from fastot._kernels.model.many_axes import MANY_AXES, STORED_ENTRIES
from fastot._kernels.model.solvers import ACCOUNT, TREE_NODE, Account, Entropic, Exact
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem
from fastot._model.transport import Solution
from fastot._runtime import memory, threads
from fastot._runtime.team import Team
from fastot._solvers.method import Earlier, Method, Sizes, Verdicts, Work

_SMALL_ENTRIES = 1 << 14  # The loop over pairs allocates such a kernel in less time.
_ORDERED_ENTRIES = 1 << 22  # From here on, close points go side by side, so that few tiles matter.
_NO_NODES = np.empty(0, TREE_NODE)


class Direct(Method[Exact | Entropic]):
    """Kernels read the costs as they need them. A list of pairs never leaves compiled code."""

    name = "direct"
    solvers: ClassVar[tuple[type, ...]] = Exact, Entropic

    def uses_threads(self, solver: Exact | Entropic, n: int, m: int) -> bool:
        return not isinstance(solver, Exact) and super().uses_threads(solver, n, m)

    def run(
        self, solver: Exact | Entropic, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Account:
        geometry, a, b, totals = problem
        if isinstance(solver, Exact):
            fields = team[:], geometry.ground[:], a[:], b[:], totals, False
            return named(Account, solve_exact_pair(solver[:], fields, nodes))
        n, m = a.bins.size, b.bins.size
        shape = solved_shape(n, m) if solver.converges else (n, m)
        is_roomy = not solver.converges and _can_spare(min(n * m, entries))
        entries = max(kernel_entries(n, m), entries * is_roomy)
        is_small = n * m <= min(entries, _SMALL_ENTRIES) and team.n_threads == 1
        tiles = np.empty(0) if is_small else new_tiles(*shape, entries, team.n_threads)
        if n * m < _ORDERED_ENTRIES or not geometry.axes or geometry.grid:
            return self.sweep(solver, team, problem, nodes, tiles)
        i = in_spatial_order(team, geometry.ground.x, a.bins)[0]
        j = in_spatial_order(team, geometry.ground.y, b.bins)[0]
        ordered = problem._replace(a=Side(a.bins[i], a.mass[i]), b=Side(b.bins[j], b.mass[j]))
        own_nodes = nodes[order := np.r_[i, n + j]]
        account = self.sweep(solver, team, ordered, own_nodes, tiles)
        nodes[order] = own_nodes
        return account

    def sweep(
        self, solver: Entropic, team: Team, problem: Problem, nodes: Records, tiles: Floats
    ) -> Account:
        geometry, a, b, totals = problem
        fields = team[:], geometry.ground[:], a[:], b[:], totals, False
        return named(Account, solve_entropic_pair(solver, fields, nodes, tiles))

    def solve(
        self,
        solver: Exact | Entropic,
        team: Team,
        problem: Problem,
        start: Floats | Earlier | None = None,
    ) -> tuple[Account, Solution]:
        """The exact case is spelled out, since a tiny solve would notice every further call."""
        if not isinstance(solver, Exact) or solver.mass != math.inf:
            return super().solve(solver, team, problem, start)
        geometry, a, b, _ = problem
        nodes = np.empty(a.bins.size + b.bins.size, TREE_NODE)
        fields = team[:], geometry.ground[:], a[:], b[:], (1.0, 1.0), False
        _, _, _, _, _, n, m, _ = account = solve_exact_pair(solver[:], fields, nodes)
        tree = Tree(problem, solver.cancel, n, nodes if n + m == nodes.size else nodes[: n + m])
        return named(Account, account), tree

    def value(self, solver: Exact | Entropic, problem: Problem) -> Account | None:
        geometry, a, b, totals = problem
        if not isinstance(solver, Exact):
            return None
        fields = threads.SOLO[:], geometry.ground[:], a[:], b[:], totals, geometry.is_symmetric
        return named(Account, solve_exact_pair(solver[:], fields, _NO_NODES))

    def solve_pairs(self, solver: Exact | Entropic, work: Work) -> Records:
        accounts = np.empty(work.pairs.shape[1], ACCOUNT)
        nodes = np.empty((1, 0), solver.node) if work.nodes is None else work.nodes
        ground, height, widest = work.geometry.ground, work.geometry.height, work.x.widest
        job = Job(ground, height, *work[1:5], accounts, nodes, np.empty(0))
        quick = accounts.size == 1 and self.is_quick(solver, work.geometry, widest, work.y.widest)
        threads.run(
            lambda team: self._share(solver, team, work.geometry, job),
            min(work.n_threads, accounts.size),
            work.advance,
            quick=quick,
        )
        return accounts

    def _share(self, solver: Exact | Entropic, team: Team, geometry: Geometry, job: Job) -> None:
        solve_pairs(team, Team(1, 0, team.signals), solver, job)


def new_tiles(n: int, m: int, entries: int, n_threads: int) -> Floats:
    """The stored kernel, on a cache line. NumPy allocates it, because it asks for huge pages."""
    size = tile_entries(n, m, entries, n_threads)
    memory.require(8 * size, "Sinkhorn's kernel", "free some memory, or use fewer bins")
    raw = np.empty(size + TILE)
    skip = -raw.ctypes.data // 8 % 8
    return raw[skip : skip + size]


class StoredCosts(Direct):
    """`Direct`, on costs between points in many dimensions that are computed only once.

    Beyond 1 GB, or where memory is short, they are not stored. That changes no bit.
    """

    name, forms = "stored costs", ("points",)
    uses_threads, solve = Method.uses_threads, Method.solve
    value, solve_pairs = Method.value, Method.solve_pairs

    KEPT_COSTS = 1 << 16  # entries; a solver reads fewer in one pass, and keeps them by itself

    def serves(self, solver: Exact | Entropic, geometry: Geometry) -> bool:
        return solver.converges  # Textbook sweeps start on all targets.

    def pays(self, solver: Exact | Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return geometry.axes >= MANY_AXES and not geometry.grid and n * m > self.KEPT_COSTS

    def run(
        self, solver: Exact | Entropic, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Account:
        if not isinstance(solver, Exact):
            return super().run(solver, team, problem, nodes, entries)
        a, b = uncommon(problem.a, problem.b) if solver.cancel else (problem.a, problem.b)
        if not (a.bins.size and b.bins.size):
            return Account(status.SOLVED, 0.0, 0.0, 0.0, 0, 0, 0)
        problem, alone = problem._replace(a=a, b=b), Team(1, 0, team.signals)
        stored = with_stored_costs(team, problem)
        account = super().run(Exact(False, solver.mass), alone, stored, nodes, entries)
        return account if stored is problem else renumbered(account, problem, nodes)

    def sweep(
        self, solver: Entropic, team: Team, problem: Problem, nodes: Records, tiles: Floats
    ) -> Account:
        stored = with_stored_costs(team, problem)
        account = super().sweep(solver, team, stored, nodes, tiles)
        return account if stored is problem else renumbered(account, problem, nodes)


def general(solver: Exact | Entropic, geometry: Geometry, n: int, m: int) -> Direct:
    """The quicker of the two methods that serve everything."""
    return StoredCosts() if StoredCosts().pays(solver, geometry, n, m) else Direct()


def _can_spare(entries: int) -> bool:
    return memory.spare(8 * entries) == 8 * entries


def has_room_for_costs(n: int, m: int) -> bool:
    return n * m <= STORED_ENTRIES and _can_spare(n * m)


def with_stored_costs(team: Team, problem: Problem) -> Problem:
    """The problem on a matrix between its non-empty bins, if memory allows."""
    geometry, a, b, totals = problem
    if not has_room_for_costs(a.bins.size, b.bins.size):
        return problem
    costs = frozen(geometry.costs(team, a.bins, b.bins))
    rows, columns = (Side(np.arange(side.bins.size, dtype="u4"), side.mass) for side in (a, b))
    return Problem(Geometry(of_matrix(costs, 1.0)), rows, columns, totals)


def renumbered(account: Account, problem: Problem, nodes: Records) -> Account:
    """Turn the rows and columns of that matrix in `nodes` into the problem's own bins."""
    _, a, b, _ = problem
    n, m = a.bins.size, b.bins.size
    for part, own, other in (nodes[:n], a, b), (nodes[n : n + m], b, a):
        part["bin"] = own.bins
        if nodes.dtype == TREE_NODE:  # The parents are unset after a failure.
            part["parent"] = other.bins.take(part["parent"], mode="clip")
    return account
