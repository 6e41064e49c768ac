"""The methods for sparse costs. A small one goes to the dense methods, whose loops are compiled."""

import math
from typing import ClassVar, cast

import numpy as np

from fastot._entropic.sparse import SparsePlan
from fastot._exact.basis import Flow
from fastot._exact.bipartite import Bipartite
from fastot._exact.flows import EdgeFlow, node_masses
from fastot._exact.hierarchy import hierarchy_of
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Records, frozen
from fastot._kernels.entropic.ascent.structured import solve_sparse
from fastot._kernels.exact.large.sparse_assignment import match_moves
from fastot._kernels.exact.simplex.simplex import ROUNDING
from fastot._kernels.model.ground import Pair, Side, of_matrix
from fastot._kernels.model.network import Network
from fastot._kernels.model.solvers import Account, Entropic, Exact
from fastot._model.geometry import Geometry
from fastot._model.networks import (
    GraphGeometry,
    MoveGeometry,
    SparseGeometry,
    is_lattice,
    lattice,
    network_of,
)
from fastot._model.problem import Problem
from fastot._model.transport import Solution
from fastot._runtime import threads
from fastot._runtime.team import Team
from fastot._solvers.direct import Direct, renumbered
from fastot._solvers.method import Earlier, Method, Sizes, Verdicts

_DENSE_ENTRIES = 1 << 16


def _is_large(geometry: Geometry) -> bool:
    return math.prod(geometry.shape) > _DENSE_ENTRIES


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
    largest = cast(MoveGeometry, problem.geometry).largest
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
    return hierarchy_of(graph).solve(team, graph.forth, node_masses(problem), graph.largest, True)


class OnMoves(Method[Exact | Entropic]):
    """The assignment solver, the simplex or the entropic stages, on the stored entries alone."""

    name, solvers, forms = "on moves", (Exact, Entropic), ("moves",)

    def serves(self, solver: Exact | Entropic, geometry: Geometry) -> bool:
        return solver.converges

    def pays(self, solver: Exact | Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        stored = cast(MoveGeometry, geometry).matrix.nnz
        return _is_large(geometry) and 2 * stored < math.prod(geometry.shape)

    def uses_threads(self, solver: Exact | Entropic, n: int, m: int) -> bool:
        return False

    def shares_threads(self, count: int, n_threads: int) -> bool:
        return count > 1

    def run(
        self, solver: Exact | Entropic, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Account:
        moves, (_, a, b, totals) = _moves(problem), problem
        if isinstance(solver, Entropic):
            if not solver.balanced and _stranded(problem, solver.rho):
                return Account(status.INFEASIBLE, 0.0, 0.0, 0.0, 0, 0, 0)
            unused = of_matrix(frozen(np.empty((0, 0))), 1.0)
            return solve_sparse(solver, team, Pair(unused, a, b, totals), moves, nodes)
        if solver.balanced:
            cost, steps = match_moves(team, moves, a, b, nodes)
            if not math.isnan(cost):
                return Account(
                    status.SOLVED,
                    cost * totals[0],
                    cost * totals[0],
                    0.0,
                    steps,
                    a.bins.size,
                    b.bins.size,
                )
        ends = Bipartite(problem, solver.mass)
        flow, outcome = _flow_on_moves(team, problem, ends, moves)
        return ends.account(flow, outcome, flow.arcs(), nodes)

    def solution(
        self, solver: Exact | Entropic, problem: Problem, account: Account, nodes: Records
    ) -> Solution:
        if isinstance(solver, Entropic):
            return SparsePlan.of(problem, solver, nodes)
        return super().solution(solver, problem, account, nodes)


class OnEdges(Method[Exact]):
    """One cheapest flow on a graph's edges."""

    name, solvers, leaves_nodes = "on edges", (Exact,), False
    forms: ClassVar[tuple[str, ...]] = ("graph",)

    BINS = 32  # From fewer on either side, the shortest paths are quicker to find.

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return solver.balanced

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return _is_large(geometry) and (n >= self.BINS) & (m >= self.BINS) & (
            n * m >= 16 * geometry.shape[0] ** 0.5 * self.BINS
        )

    def uses_threads(self, solver: Exact, n: int, m: int) -> bool:
        return False

    def shares_threads(self, count: int, n_threads: int) -> bool:
        return count > 1

    def run(
        self, solver: Exact, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Account:
        account = self.solve(solver, team, problem)[0]
        return account._replace(cost=(cost := account.cost * problem.totals[0]), objective=cost)

    def solve(
        self, solver: Exact, team: Team, problem: Problem, start: Floats | Earlier | None = None
    ) -> tuple[Account, Solution]:
        flow, outcome = _flow_on_edges(team, problem)
        tails, heads, mass = edges = flow.arcs()
        sent = np.bincount(tails, mass, flow.size) - np.bincount(heads, mass, flow.size)
        error = float(np.abs(sent - flow.supply).sum())
        account = Account(outcome, flow.cost, flow.cost, error, flow.pivots, 0, 0)
        return account, EdgeFlow(problem, True, edges, flow.tree.price.copy())


class OnLattice(OnEdges):
    """Under "cityblock", a grid is a graph whose edges join neighbouring bins."""

    name, forms = "on a lattice", ("points",)

    ENTRIES = 1 << 19
    FILL = 1 / 16  # of the bins. For fewer, most of the graph would be solved in vain.

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return solver.balanced and is_lattice(geometry)

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return (n * m >= self.ENTRIES) & (n * m >= (self.FILL * geometry.shape[0]) ** 2)


class AmongFilled(Method[Exact | Entropic]):
    """`Direct`, on a table of the costs between the non-empty bins."""

    name, solvers, forms = "among filled bins", (Exact, Entropic), ("moves", "graph")

    def pays(self, solver: Exact | Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return _is_large(geometry)

    def uses_threads(self, solver: Exact | Entropic, n: int, m: int) -> bool:
        return True

    def run(
        self, solver: Exact | Entropic, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Account:
        geometry, a, b, totals = problem
        # Textbook sweeps start on all targets.
        columns = b.bins if solver.converges else np.arange(geometry.shape[1], dtype=np.uint32)
        ground, rows, places = geometry.restricted(team, a.bins, columns)
        sides = Side(rows, a.mass), Side(places, b.mass) if solver.converges else b
        table = Problem(Geometry(ground, forbids=geometry.forbids), *sides, totals)
        if isinstance(solver, Exact):
            solver, team = Exact(False, solver.mass), Team(1, 0, team.signals)
        return renumbered(Direct().run(solver, team, table, nodes, entries), problem, nodes)

    def solution(
        self, solver: Exact | Entropic, problem: Problem, account: Account, nodes: Records
    ) -> Solution:
        plain = Exact(False, solver.mass) if isinstance(solver, Exact) else solver
        return super().solution(plain, problem, account, nodes)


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
