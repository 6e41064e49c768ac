"""Sparse moves and graphs. LEMON and OR-Tools take whole numbers, so all libraries get those.

Each library starts from the same arrays of arcs, and builds its own structures within its time.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, csr_matrix
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import Delaunay, KDTree

import fastot
from bench.measure import footprint
from bench.spec import Figure, Peer, Race, Steps, workload

_CHOICES = 20


def nearest_moves(n: int, m: int) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """Whole costs from n points to their nearest of m, and whole masses that some plan moves.

    The points have a mean spacing of 100. With equal sizes, each moves by about that much.
    """
    rng = np.random.default_rng(0)
    y = rng.random((m, 2)) * 100 * m**0.5
    origin = rng.permutation(np.arange(n) % m)
    gaps, nearest = KDTree(y).query(x := y[origin] + rng.normal(0, 70, (n, 2)), _CHOICES)
    lacks = (nearest != origin[:, None]).all(axis=1)
    nearest[lacks, -1], gaps[lacks, -1] = origin[lacks], np.hypot(*(x - y[origin])[lacks].T)
    moves = csr_array(
        (np.round(gaps.ravel() ** 2) + 1, nearest.ravel(), _CHOICES * np.arange(n + 1))
    )
    a = np.ones(n) if n == m else rng.integers(1, 100, n).astype(float)
    return moves.sorted_indices(), a, np.bincount(origin, a)


def graph(n: int, kind: str) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """A triangulated mesh, or *roads*: its shortest spanning tree and a fifth of the rest."""
    rng = np.random.default_rng(0)
    x = rng.random((n, 2))
    starts, ends = Delaunay(x).vertex_neighbor_vertices
    lengths = np.hypot(*(x.repeat(np.diff(starts), axis=0) - x[ends]).T)
    edges = csr_array((np.ceil(lengths * 100 * n**0.5), ends, starts))
    if kind == "roads":
        others = edges.copy()
        others.data *= rng.random(edges.nnz) < 0.1
        edges = others.maximum(minimum_spanning_tree(edges))
        edges = csr_array(edges.maximum(edges.T))
    # Two towns of different places, with noise, so that mass travels both near and far.
    shares = (0.2 + np.exp(-20 * np.square(x - centre).sum(axis=1)) for centre in (0.3, 0.7))
    a, b = (rng.multinomial(50 * n, p / p.sum()).astype(float) for p in shares)
    return edges.sorted_indices(), a, b


def _lemon(arcs: csr_array, supply: np.ndarray, first_head: int, target: float) -> Peer:
    tails, heads = arcs.tocoo().row.astype(np.int32), (arcs.indices + first_head).astype(np.int32)

    def solve(pylmcf: Any) -> float:
        network = pylmcf.Graph(supply.size, tails, heads)
        network.set_node_supply(supply.astype(np.int64))
        network.set_edge_costs(arcs.data.astype(np.int64))
        network.set_edge_capacities(np.full(arcs.nnz, int(np.abs(supply).sum())))
        network.solve()
        return float(network.total_cost())

    return Peer("LEMON", "pylmcf", solve, target)


@workload("sparse-assignment", sizes=[10_000, 100_000], tracked=[10_000])
def sparse_assignment(n: int) -> Steps:
    """Points in the plane that have each moved by about their spacing, and may go back to their 20
    nearest, under squared cost. SciPy is far the slowest at 10,000, and is left out beyond."""
    moves, a, b = nearest_moves(n, n)
    rows, columns = moves.tocoo().row, moves.indices.astype(np.int32)

    def lapmod(lap: Any) -> float:
        return lap.lapmod(n, moves.data, moves.indptr.astype(np.int32), columns)[0]

    def scipy(csgraph: Any) -> float:
        return moves[csgraph.min_weight_full_bipartite_matching(csr_matrix(moves))].sum()

    def or_tools(module: Any) -> float:
        solver = module.SimpleLinearSumAssignment()
        solver.add_arcs_with_cost(rows, columns, moves.data.astype(np.int64))
        solver.solve()
        return float(solver.optimal_cost())

    peers = [
        Peer("lapx", "lap", lapmod, 1),
        Peer("OR-Tools", "ortools.graph.python.linear_sum_assignment", or_tools, 1),
        *[Peer("SciPy", "scipy.sparse.csgraph", scipy, 1)] * (n <= 10_000),
    ]
    yield Race(lambda: fastot.emd(a, b, fastot.Moves(moves)).cost, peers, f"{n:,} points")


@workload("sparse-transport", sizes=[10_000, 100_000], tracked=[10_000])
def sparse_transport(n: int) -> Steps:
    """The same from weighted points to four fifths as many."""
    moves, a, b = nearest_moves(n, 4 * n // 5)
    pot = Peer("POT", "ot", lambda ot: ot.emd2(a, b, coo_array(moves), numItermax=10**9), 3)
    peers = [pot, _lemon(moves, np.r_[a, -b], n, 1)]
    yield Race(lambda: fastot.emd(a, b, fastot.Moves(moves)).cost, peers, f"{n:,} points")


def _solve(n: int, reg: float | None) -> Any:
    def solve(n: int) -> Any:
        moves, a, b = nearest_moves(n, 4 * n // 5)
        if reg is None:
            return lambda: fastot.emd(a, b, fastot.Moves(moves)).n_iter
        return lambda: fastot.sinkhorn(a, b, fastot.Moves(moves), reg).n_iter

    solve(1000)()
    return solve(n)


@workload("sparse-memory", sizes=[100_000])
def sparse_memory(n: int) -> Steps:
    """The larger sparse-transport, exactly and with Sinkhorn at a `reg` of the squared spacing."""
    for label, reg in ("`emd`", None), ("`sinkhorn`", 1e4):
        run = footprint(_solve, n, reg)
        yield Figure(f"{label}: time", run.seconds, "s")
        yield Figure(f"{label}: memory added", run.added, "B", at_most=5e8)


@workload("graph-w1", sizes=[5000, 50_000], tracked=[5000])
def graph_w1(n: int) -> Steps:
    """Two noisy histograms with a peak each, on a triangulated mesh of random points, and on
    *roads*: its shortest spanning tree and a fifth of its other edges."""
    for kind in "mesh", "roads":
        edges, a, b = graph(n, kind)
        lemon = _lemon(edges, a - b, 0, 2 if n > 5000 else 1)
        yield Race(
            lambda a=a, b=b, edges=edges: fastot.emd(a, b, fastot.Graph(edges)).cost,
            [lemon],
            f"{kind}, {n:,} nodes",
        )


@workload("graph-paths", sizes=[], tracked=[5000])
def graph_paths(n: int) -> Steps:
    """The flow between 20 nodes a side of those roads, which is found by shortest paths."""
    roads, (a, b) = fastot.Graph(graph(n, "roads")[0]), np.zeros((2, n))
    a[:20] = b[-20:] = 1.0
    yield Race(lambda: fastot.emd(a, b, roads, n_jobs=1).flow)


def _few_nodes(side: int, filled: int) -> tuple[np.ndarray, np.ndarray, csr_array]:
    """Random weights on so many nodes a side of a square grid, whose edges have random lengths."""
    rng, nodes = np.random.default_rng(0), np.arange(side * side, dtype=np.int32).reshape(side, -1)
    tails = np.r_[nodes[:-1].ravel(), nodes[:, :-1].ravel()]
    heads = np.r_[nodes[1:].ravel(), nodes[:, 1:].ravel()]
    edges = coo_array((rng.uniform(0.5, 1.5, tails.size), (tails, heads)), (nodes.size,) * 2)
    places = rng.permutation(nodes.size)[: 2 * filled].reshape(2, -1)
    a, b = (np.bincount(own, rng.dirichlet(np.ones(filled)), nodes.size) for own in places)
    return a, b, edges.tocsr()


@workload("graph-few")
def graph_few() -> Steps:
    """30 to 1,000 filled nodes a side on a grid graph of 250,000, beside 3,000. Then `push` after
    Sinkhorn between 2,000 filled nodes a side of 90,000, beside that solve."""

    def exact(filled: int) -> Race:
        a, b, edges = _few_nodes(500, filled)
        return Race(lambda: fastot.emd(a, b, fastot.Graph(edges)), label=f"{filled:,} filled")

    many = (yield exact(3000)).seconds["fastot"]
    for filled in 30, 100, 500, 1000:
        few = (yield exact(filled)).seconds["fastot"]
        yield Figure(f"{filled:,} filled: time over that of 3,000", few / many, "×", at_most=2)

    a, b, edges = _few_nodes(300, 2000)
    race = Race(lambda: fastot.sinkhorn(a, b, fastot.Graph(edges), 20.0), label="Sinkhorn")
    solved = yield replace(race, warm_up=lambda: fastot.sinkhorn(None, None, np.eye(9), 1.0))
    race = Race(lambda: solved.answers["fastot"].push(a > 0), label="`push`", warm_up=lambda: None)
    ratio = (yield race).seconds["fastot"] / solved.seconds["fastot"]
    yield Figure("`push`: time over that of the solve", ratio, "×", at_most=1)
