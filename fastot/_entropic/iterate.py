"""The two ways to sweep one problem.

Each writes the solution to `nodes`, and stores at most so many `entries` of the Gibbs kernel.
"""

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Records
from fastot._kernels.entropic import axes
from fastot._kernels.entropic.gibbs import TILE, tile_entries
from fastot._kernels.entropic.grid import solve_separable
from fastot._kernels.entropic.solve import solved_shape
from fastot._kernels.exact.boxes import in_spatial_order
from fastot._kernels.metrics.pairs import solve_entropic_pair
from fastot._kernels.model.ground import Pair, Side
from fastot._kernels.model.solvers import Account, Entropic
from fastot._model import method
from fastot._model.problem import Problem
from fastot._model.stored_costs import on_stored_costs
from fastot._runtime import memory
from fastot._runtime.team import Team

_SMALL_ENTRIES = 1 << 14  # The loop over pairs allocates such a kernel in less time.
_BYTES_A_BIN = 300  # of a grid


def run_stored(
    solver: Entropic, team: Team, problem: Problem, nodes: Records, entries: int
) -> Account:
    """Sweep a stored kernel."""
    geometry, a, b, totals = problem
    n, m = a.bins.size, b.bins.size
    shape = solved_shape(n, m) if solver.converges else (n, m)
    is_small = n * m <= min(entries, _SMALL_ENTRIES) and team.n_threads == 1
    tiles = np.empty(0) if is_small else _tiles(*shape, entries, team.n_threads)

    stores_costs = method.choose(solver, geometry, n, m) == method.STORED_COSTS

    def run(a: Side, b: Side, nodes: Records) -> Account:
        def sweep(posed: Problem) -> Account:
            fields = team[:], posed.geometry.ground[:], posed.a[:], posed.b[:], totals
            return Account(*solve_entropic_pair(solver, fields, nodes, tiles))

        posed = Problem(geometry, a, b, totals)
        return on_stored_costs(sweep, team, posed, nodes) if stores_costs else sweep(posed)

    if not method.suits_spatial_order(geometry, n, m):
        return run(a, b, nodes)
    i = in_spatial_order(team, geometry.ground.x, a.bins)[0]
    j = in_spatial_order(team, geometry.ground.y, b.bins)[0]
    order = np.r_[i, n + j]
    ordered_nodes = nodes[order]
    account = run(Side(a.bins[i], a.mass[i]), Side(b.bins[j], b.mass[j]), ordered_nodes)
    nodes[order] = ordered_nodes
    return account


def _tiles(n: int, m: int, entries: int, n_threads: int) -> Floats:
    """The stored kernel, on a cache line. NumPy allocates it, because it asks for huge pages."""
    entries = memory.spare(8 * tile_entries(n, m, entries, 0)) // 8
    size = tile_entries(n, m, entries, n_threads)
    memory.require(8 * size, "Sinkhorn's kernel", "free some memory, or use fewer bins")
    raw = np.empty(size + TILE)
    skip = -raw.ctypes.data // 8 % 8
    return raw[skip : skip + size]


def run_by_axes(
    solver: Entropic, team: Team, problem: Problem, nodes: Records, entries: int
) -> Account:
    """Sweep a grid one axis at a time. If that proves slow, go on with a stored kernel."""
    geometry, a, b, totals = problem
    costs, bins = geometry.profiles or [], geometry.shape[0]
    memory.require(_BYTES_A_BIN * bins, f"Sinkhorn on {bins:,} bins", "use a coarser grid")
    with np.errstate(divide="ignore"):
        weighted = [cost - solver.reg * np.log(cost) for cost in costs]
    both = axes.of_profiles(costs), axes.of_profiles(weighted)
    patience = method.sweeps_by_axes(solver, geometry, a.bins.size, b.bins.size)
    first = solver._replace(max_iter=patience)
    account = solve_separable(first, team, Pair(geometry.ground, a, b, totals), both, nodes)
    if account.status != status.NOT_CONVERGED or patience == solver.max_iter:
        return account
    spent = account.steps
    rest = solver._replace(max_iter=solver.max_iter - spent, warm=True)
    account = run_stored(rest, team, problem, nodes, entries)
    return account._replace(steps=spent + account.steps)
