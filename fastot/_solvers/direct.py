"""The methods that serve every cost. Compiled code chooses between them, pair by pair.

One call of a kernel runs whichever it chooses, so only the last of each solver's rows ever pays.
The others are rows so that they can be forced and named. Their thresholds stand in their kernels.
"""

from collections.abc import Callable

import numpy as np

from fastot._exact.boxes import in_spatial_order
from fastot._kernels.base import methods
from fastot._kernels.base.types import Floats, Records, named
from fastot._kernels.entropic.ascent.solve import solved_shape
from fastot._kernels.entropic.gibbs.gibbs import TILE, kernel_entries, may_outgrow, tile_entries
from fastot._kernels.metrics.pairs import Job, solve_entropic_pair, solve_exact_pair, solve_pairs
from fastot._kernels.model.ground import Side
from fastot._kernels.model.many_axes import are_worth_storing
from fastot._kernels.model.solvers import ACCOUNT, TREE_NODE, Account, Entropic, Exact, Textbook
from fastot._model.geometry import Geometry
from fastot._model.problem import has_long_tails, is_uneven
from fastot._runtime import memory, threads
from fastot._runtime.team import Team
from fastot._solvers.method import NO_NODES, Answer, Method, Served, Sizes, Task, Verdicts, Work

_SMALL_ENTRIES = 1 << 14  # The loop over pairs allocates such a kernel in less time.
_ORDERED_ENTRIES = 1 << 22  # From here on, close points go side by side, so that few tiles matter.


class Compiled(Method[Served]):
    """A method whose lists of pairs never leave compiled code."""

    def solve_pairs(self, solver: Served, work: Work) -> Records:
        accounts, geometry = np.empty(work.pairs.shape[1], ACCOUNT), work.geometry
        nodes = np.empty((1, 0), solver.node) if work.nodes is None else work.nodes
        posed = work.x, work.y, work.pairs, work.symmetric
        job = Job(geometry.ground, geometry.height, *posed, accounts, nodes, np.empty(0))
        quick = accounts.size == 1 and self.is_quick(solver, geometry, work.x.widest, work.y.widest)
        threads.run(
            lambda team: self.share(solver, team, geometry, job),
            min(work.n_threads, accounts.size),
            work.advance,
            quick=quick,
        )
        return accounts

    def share(self, solver: Served, team: Team, geometry: Geometry, job: Job) -> None:
        """Let the team share the job's pairs."""
        solve_pairs(team, Team(1, 0, team.signals), solver, job)


class KernelChoice(Method[Served]):
    """A method that the kernel of a row below it chooses by itself."""


class Assignment(KernelChoice[Exact]):
    """Equal weights on equally many bins, unless they are two clouds in few dimensions."""

    name, solvers, code = "assignment", (Exact,), methods.ASSIGNMENT


class Stars(KernelChoice[Exact]):
    """Few bins against many."""

    name, solvers, code = "stars", (Exact,), methods.STARS


class CoarseStart(KernelChoice[Exact]):
    """Millions of moves, from the potentials of a coarser problem."""

    name, solvers, code = "coarse start", (Exact,), methods.COARSE_START


class OnTour(KernelChoice[Exact]):
    """Most other problems, by pivots in whole numbers on the tree's Euler tour."""

    name, solvers, code = "Euler tour", (Exact,), methods.TOUR


class Simplex(Compiled[Exact]):
    """Near copies, what the Euler tour cannot certify, and a large solve that resumes another."""

    name, solvers, code = "simplex", (Exact,), methods.SIMPLEX

    def uses_threads(self, solver: Exact, n: int, m: int) -> bool:
        return False

    def solve(self, task: Task[Exact]) -> Answer:
        (geometry, a, b, totals), is_value = task.problem, task.is_value
        nodes = NO_NODES if is_value else np.empty(a.bins.size + b.bins.size, TREE_NODE)
        turns = is_value and geometry.is_symmetric
        fields = task.team[:], geometry.ground[:], a[:], b[:], totals, turns
        account = named(Account, solve_exact_pair(task.solver[:], fields, nodes))
        return named(Answer, (account, nodes, None))


class Streamed(Method[Entropic]):
    """A Gibbs kernel that is computed anew in each pass: too large, or uneven with long tails."""

    name, solvers, code = "streamed", (Entropic,), methods.STREAMED

    BYTES_A_BIN, BYTES_A_THREAD = 2000, 500  # The second is for each bin too.
    KEPT_BYTES = 780_000_000  # With the rest, 15,000 embeddings a side then take under 1 GB.
    TAILED_BINS = 1400  # a side. From here on, such tails slow a stored kernel. See "regret-*".

    def pays(self, solver: Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        """Only the kernel sees whether its tiles fit. No other pair may decide that by its size."""
        is_large = (n >= self.TAILED_BINS) & (m >= self.TAILED_BINS)
        if is_large is not False and solver.converges:
            is_cheap = geometry.axes > 0 and not are_worth_storing(geometry.axes, 1, 1)
            return may_outgrow(n, m) | (is_large & (is_cheap and not geometry.function))
        return may_outgrow(n, m)

    def suits(self, task: Task[Entropic]) -> bool:
        if may_outgrow(task.problem.a.bins.size, task.problem.b.bins.size):
            return True
        return is_uneven(task.problem) and has_long_tails(task.problem)

    def solve(self, task: Task[Entropic]) -> Answer:
        geometry, a, b, _ = task.problem
        n, m = a.bins.size, b.bins.size
        columns = min(m, 2 * n) if task.solver.converges else m
        size = (self.BYTES_A_BIN + 24 * geometry.axes) * (n + m)
        size += self.BYTES_A_THREAD * task.team.n_threads * columns
        memory.require(size, f"Sinkhorn on {n:,} by {m:,} bins", "use fewer bins or threads")
        if (solver := task.solver).converges:
            if task.spare_entries and are_worth_storing(geometry.axes, 1, 1):
                kept = memory.spare(min(5 * n * m, self.KEPT_BYTES)) // 4
                solver = solver._replace(kept_costs=kept)
            if not geometry.function and is_uneven(task.problem):
                solver = solver._replace(method=methods.STREAMED)  # in a tenth of the passes
        return self.solve_below(task._replace(solver=solver))


class Sweeps(KernelChoice[Entropic]):
    """A fixed number of sweeps, as in the textbook."""

    name, solvers, code = "textbook", (Textbook,), methods.TEXTBOOK


class Smooth(KernelChoice[Entropic]):
    """Small balanced problems at a wide `reg`, by plain sweeps and Anderson's mixing."""

    name, solvers, code = "smooth", (Entropic,), methods.SMOOTH


class Mirrored(KernelChoice[Entropic]):
    """An item against itself, by averaged sweeps."""

    name, solvers, code = "mirrored", (Entropic,), methods.MIRRORED


class Newton(KernelChoice[Entropic]):
    """Problems on which L-BFGS proves slow."""

    name, solvers, code = "Newton", (Entropic,), methods.NEWTON


class StagedLbfgs(Compiled[Entropic]):
    """All other entropic problems, in stages of falling `reg`."""

    name, solvers, code = "L-BFGS", (Entropic,), methods.LBFGS

    def solve(self, task: Task[Entropic]) -> Answer:
        return with_near_points_together(task, _sweep)


def _sweep(task: Task[Entropic]) -> Answer:
    solver, team, (geometry, a, b, totals) = task.solver, task.team, task.problem
    n, m, nodes = a.bins.size, b.bins.size, task.new_nodes()
    entries = kernel_entries(n, m)
    if not solver.converges and can_spare(min(n * m, task.spare_entries)):
        entries = max(entries, task.spare_entries)
    entries *= solver.method != methods.STREAMED
    if n * m <= min(entries, _SMALL_ENTRIES) and team.n_threads == 1:
        tiles = np.empty(0)
    else:
        tiles = new_tiles(
            *(solved_shape(n, m) if solver.converges else (n, m)), entries, team.n_threads
        )
    fields = team[:], geometry.ground[:], a[:], b[:], totals, False
    return Answer(named(Account, solve_entropic_pair(solver, fields, nodes, tiles)), nodes)


def with_near_points_together(
    task: Task[Entropic], solve: Callable[[Task[Entropic]], Answer]
) -> Answer:
    """`solve`, with the bins of large clouds in spatial order."""
    geometry, a, b, _ = task.problem
    if a.bins.size * b.bins.size < _ORDERED_ENTRIES or not geometry.axes or geometry.grid:
        return solve(task)
    i = in_spatial_order(task.team, geometry.ground.x, a.bins)[0]
    j = in_spatial_order(task.team, geometry.ground.y, b.bins)[0]
    ordered = task.problem._replace(a=Side(a.bins[i], a.mass[i]), b=Side(b.bins[j], b.mass[j]))
    start = task.start[j] if isinstance(task.start, np.ndarray) else None
    answer = solve(task._replace(problem=ordered, start=start))
    answer.nodes[np.r_[i, i.size + j]] = answer.nodes.copy()
    return answer


def new_tiles(n: int, m: int, entries: int, n_threads: int) -> Floats:
    """The stored kernel, on a cache line. NumPy allocates it, because it asks for huge pages."""
    size = tile_entries(n, m, entries, n_threads)
    memory.require(8 * size, "Sinkhorn's kernel", "free some memory, or use fewer bins")
    raw = np.empty(size + TILE)
    skip = -raw.ctypes.data // 8 % 8
    return raw[skip : skip + size]


def can_spare(entries: int) -> bool:
    return memory.spare(8 * entries) == 8 * entries
