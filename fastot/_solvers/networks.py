"""The methods for sparse costs. A small one goes to the dense methods, whose loops are compiled."""

import math
from typing import TYPE_CHECKING, ClassVar, cast

import numpy as np

from fastot._entropic.sparse import SparsePlan
from fastot._exact.basis import Flow
from fastot._exact.bipartite import Bipartite
from fastot._exact.flows import EdgeFlow, node_masses
from fastot._exact.hierarchy import hierarchy_of
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.ascent.structured import solve_sparse
from fastot._kernels.exact.large.sparse_assignment import match_moves
from fastot._kernels.exact.lines.slices import are_even
from fastot._kernels.exact.simplex.optimum import ROUNDING
from fastot._kernels.model.ground import NO_COSTS, Pair
from fastot._kernels.model.network import Network
from fastot._kernels.model.solvers import Account, Entropic, Exact
from fastot._model.geometry import Geometry
from fastot._model.networks import (
    KEPT_NODES,
    GraphGeometry,
    MoveGeometry,
    SparseGeometry,
    is_lattice,
    lattice,
    network_of,
    of_entries,
)
from fastot._model.problem import Problem
from fastot._model.transport import Solution
from fastot._runtime import threads
from fastot._runtime.team import Team
from fastot._solvers.method import DECLINED, NO_NODES, Answer, Serial, Sizes, Task, Verdicts, as_own
from fastot._solvers.stored import is_large

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def _moves(problem: Problem) -> Network:
    geometry, a, b, _ = problem
    return network_of(cast(MoveGeometry, geometry).among(a.bins, b.bins))


def _flow_on_moves(
    team: Team, problem: Problem, ends: Bipartite, moves: Network
) -> tuple[Flow, int]:
    f, g = np.zeros(ends.n), np.full(ends.m, np.inf)
    served, counts = moves.stops > moves.starts, moves.stops - moves.starts
    f[served] = np.minimum.reduceat(moves.costs, moves.starts[served])
    np.minimum.at(g, moves.heads, moves.costs - f.repeat(counts))
    stays = np.concatenate(ends.stays)
    largest = stays[stays < np.inf].max(initial=cast(MoveGeometry, problem.geometry).largest)
    flow = Flow(
        team, ends.network(moves), ends.supply, ends.weight, largest, -moves.costs.min(initial=0.0)
    )
    flow.noise = ROUNDING * ends.weight.sum() * any(ends.reservoirs)
    pool = flow.plant_greedily(ends.prices(f, np.where(g < np.inf, g, 0.0)))
    return flow, flow.optimise(pool, True)


def _flow_on_edges(team: Team, problem: Problem) -> tuple[Flow, int]:
    graph = cast(
        GraphGeometry,
        problem.geometry if problem.geometry.form == "graph" else lattice(problem.geometry),
    )
    return hierarchy_of(graph).solve(team, node_masses(problem), graph.largest, True)


class OnMoves(Serial[Exact | Entropic]):
    """Large `Moves`, by the simplex or the entropic stages on the stored entries alone."""

    name, forms = "on moves", ("moves",)
    solvers: ClassVar[tuple[type, ...]] = Exact, Entropic

    def serves(self, solver: Exact | Entropic, geometry: Geometry) -> bool:
        return solver.converges

    def pays(self, solver: Exact | Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        stored = cast(MoveGeometry, geometry).matrix.nnz
        return is_large(geometry) and 2 * stored < math.prod(geometry.shape)

    def solve(self, task: Task[Exact | Entropic]) -> Answer:
        solver, problem, nodes = task.solver, task.problem, task.new_nodes()
        if isinstance(solver, Exact):
            ends = Bipartite(problem, solver.mass, problem.geometry.prices)
            flow, outcome = _flow_on_moves(task.team, problem, ends, _moves(problem))
            return Answer(ends.account(flow, outcome, flow.arcs(), nodes), nodes)
        if not solver.balanced and _stranded(problem, solver.rho):
            return Answer(Account(status.INFEASIBLE, 0.0, 0.0, 0.0, 0, 0, 0), nodes)
        pair = Pair(NO_COSTS, problem.a, problem.b, problem.totals)
        return as_own(Answer(solve_sparse(solver, task.team, pair, _moves(problem), nodes), nodes))

    def solution(self, solver: Exact | Entropic, problem: Problem, answer: Answer) -> Solution:
        if isinstance(solver, Entropic):
            return SparsePlan.of(problem, solver, answer.nodes)
        return super().solution(solver, problem, answer)


def _with_twins(moves: "csr_array", p: Floats, q: Floats) -> Network:
    """A bin stays by taking its twin on the other side. Twins pair as their bins may.

    Each of the two copies of the problem pays half, since free moves between twins would all tie.
    """
    (n, m), listed = moves.shape, moves.tocoo()
    i, j = np.flatnonzero(p < np.inf), np.flatnonzero(q < np.inf)
    rows, columns = (
        np.r_[listed.row, n + listed.col, i, n + j],
        np.r_[listed.col, m + listed.row, m + i, j],
    )
    costs = np.r_[listed.data / 2, listed.data / 2, p[i], q[j]]
    return network_of(of_entries(costs, rows, columns, (n + m, n + m)))


class SparseAssignment(OnMoves):
    """Equal weights under large `Moves`: on equally many bins, or with prices on any."""

    name, solvers = "sparse assignment", (Exact,)

    def serves(self, solver: Exact | Entropic, geometry: Geometry) -> bool:
        return solver.balanced or geometry.prices is not None

    def solve(self, task: Task[Exact | Entropic]) -> Answer:
        (geometry, a, b, totals), prices = task.problem, task.problem.geometry.prices
        n, m, weights = a.bins.size, b.bins.size, (a.mass[0] * totals[0], b.mass[0] * totals[1])
        is_even = math.isclose(*weights, rel_tol=2.0**-50) if prices else n == m
        if not (is_even and are_even(a.mass) and are_even(b.mass)):
            return DECLINED
        moves = cast(MoveGeometry, geometry).among(a.bins, b.bins)
        network = (
            _with_twins(moves, prices.x[a.bins], prices.y[b.bins]) if prices else network_of(moves)
        )
        partner, (f, g, paid) = (
            np.empty(size := network.starts.size, np.uint32),
            np.empty((3, size)),
        )
        if (steps := match_moves(task.team, network, partner, f, g, paid)) < 0:
            return DECLINED
        rows, nodes = np.flatnonzero(partner[:n] < m), task.new_nodes()
        nodes["bin"], nodes["flow"] = np.r_[a.bins, b.bins], 0.0
        nodes["parent"] = np.r_[b.bins.take(partner[:n], mode="clip"), np.full(m, a.bins[0])]
        nodes["flow"][rows] = 1 / size
        nodes["potential"] = np.r_[f[:n] + g[m:], g[:m] + f[n:]] if prices else np.r_[f, g]
        values = weights[0] * paid[rows].sum() * (2 if prices else 1), weights[0] * paid.sum()
        return Answer(Account(status.SOLVED, *values, 0.0, steps, n, m), nodes)


class OnEdges(Serial[Exact]):
    """A large `Graph` with many non-empty nodes, as one cheapest flow on its edges."""

    name, solvers, leaves_nodes = "on edges", (Exact,), False
    forms: ClassVar[tuple[str, ...]] = ("graph",)

    BINS = 32  # From fewer on either side, the shortest paths are quicker to find.
    # So many searches of the whole graph take as long as the flow: on a tree or a ring, and from
    # one independent cycle a node on, as on a grid. See "graph-few".
    SEARCHES = 10, 60
    ENTRIES_A_NODE = 4  # of a table, which take as long to solve as a search takes to settle a node

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return solver.balanced

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        # A small graph keeps its paths, so the pairs of a collection find their tables ready.
        least = 16 * self.BINS * geometry.shape[0] ** 0.5 * (geometry.shape[0] <= KEPT_NODES)
        return is_large(geometry) and (n >= self.BINS) & (m >= self.BINS) & (n * m >= least)

    def suits(self, task: Task[Exact]) -> bool:
        """Searches stop at their targets, so they are short if the filled nodes lie together."""
        graph, a, b, _ = task.problem
        if not isinstance(graph, GraphGeometry) or graph.shape[0] <= KEPT_NODES:
            return True
        nodes, edges = graph.shape[0], graph.matrix.nnz / (1 if graph.directed else 2)
        searches = float(np.interp(edges / nodes - 1, (0, 1), self.SEARCHES))
        allowed = searches - a.bins.size * b.bins.size / self.ENTRIES_A_NODE / nodes
        return allowed <= 0 or not graph.takes_fewer_searches(a.bins, b.bins, allowed)

    def solve(self, task: Task[Exact]) -> Answer:
        flow, outcome = _flow_on_edges(task.team, task.problem)
        tails, heads, mass = edges = flow.arcs()
        sent = np.bincount(tails, mass, flow.size) - np.bincount(heads, mass, flow.size)
        cost, error = flow.cost * task.problem.totals[0], float(np.abs(sent - flow.supply).sum())
        account = Account(outcome, cost, cost, error, flow.pivots, 0, 0)
        return Answer(
            account, NO_NODES, EdgeFlow(task.problem, True, edges, flow.tree.price.copy())
        )


class OnLattice(OnEdges):
    """A large, well-filled `"cityblock"` grid, as a flow between neighbouring bins."""

    name, forms = "on a lattice", ("points",)

    ENTRIES = 1 << 19
    FILL = 1 / 11  # of the bins. For fewer, most of the graph would be solved in vain.

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return solver.balanced and is_lattice(geometry)

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return (n * m >= self.ENTRIES) & (n * m >= (self.FILL * geometry.shape[0]) ** 2)


def _stranded(problem: Problem, rho: tuple[float, float]) -> str:
    """The name of a bin whose marginal must hold, and that reaches no non-empty bin; or ""."""
    geometry, a, b, _ = problem
    for side, (own, other) in enumerate([(a, b), (b, a)]):
        if rho[side] == math.inf:
            least = cast(SparseGeometry, geometry).cheapest(
                other.bins, np.zeros(other.bins.size), bool(side)
            )[0]
            if (lost := own.bins[least[own.bins] == np.inf]).size:
                return f"bin {lost[0]} of {'ab'[side]}"
    return ""


def unserved(
    outcome: int, problem: Problem, rho: tuple[float, float] = (math.inf, math.inf)
) -> str:
    """If a problem under a sparse cost has no plan: why, with the name of a bin."""
    if outcome != status.INFEASIBLE or not isinstance(problem.geometry, SparseGeometry):
        return ""
    if name := _stranded(problem, rho):
        return (
            f"{name} cannot be served, since no move links it to a non-empty bin of the other side"
        )
    is_graph = problem.geometry.form == "graph"
    ends = Bipartite(problem, math.inf)
    flow = threads.run(
        lambda team: (
            _flow_on_edges(team, problem)
            if is_graph
            else _flow_on_moves(team, problem, ends, _moves(problem))
        ),
        1,
    )[0]
    nodes = flow.overfull()
    bins = nodes if is_graph else problem.a.bins[nodes]
    others = f"it and {bins.size - 1:,} more bins hold" if bins.size > 1 else "it holds"
    return f"bin {bins[0]} of a cannot be served, since {others} more than the bins in reach take"
