"""Ordinary inputs beside other workloads, on which a poor choice of method would be far slower."""

import functools
import timeit
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, csr_matrix
from scipy.sparse.csgraph import shortest_path

import fastot
from bench import data
from bench.measure import footprint
from bench.peers import ENTROPIC_TOLERANCE
from bench.spec import Figure, Peer, Race, Steps, beside, workload


def _exact(label: str, a: Any, b: Any, cost: Callable[[], Any], mass: float | None = None) -> Race:
    return Race(lambda: fastot.emd(a, b, cost(), mass=mass).cost, label=label)


def _between(label: str, x: Any, y: Any, distance: Any, *weights: Any, mass: Any = None) -> Race:
    a, b = weights or (None, None)
    return _exact(label, a, b, lambda: fastot.Points(x, y, distance), mass)


def _weights(n: int) -> np.ndarray:
    return data.shares(np.random.default_rng(1).uniform(0.5, 1.5, (2, n)))


@workload("partial-line-shapes")
def partial_line_shapes(n: int = 100_000) -> Steps:
    """90% of the mass between 100,000 normal values a side, shifted by 1. Beside it are one value
    fewer, random weights, a circle of length 2π, and the slowest of 100 seeds."""

    def race(label: str, distance: Any, m: int = n, seed: int = 0, weights: Any = ()) -> Race:
        x, y = np.random.default_rng(seed).normal(size=(2, n))
        label = f"{label}, power {distance.power:g}"
        return _between(label, x, y[:m] + 1, distance, *weights, mass=0.9)

    for line in fastot.Distance(), fastot.Distance(power=2):
        others = [race("one fewer", line, n - 1), race("weights", line, weights=tuple(_weights(n)))]
        others.append(race("circle", line.replace(period=2 * np.pi)))
        if line.power == 2:
            seeds = (race("slowest seed", line, seed=seed) for seed in range(100))
            others.append(max(seeds, key=lambda race: timeit.timeit(race.ours, number=1)))
        yield from beside(race("equal sizes", line), others, 5)


def _ring(label: str, n: int, chords: int, directed: bool = False) -> Race:
    rng, nodes = np.random.default_rng(0), np.arange(n)
    ends = np.c_[[nodes, np.roll(nodes, -1)], rng.integers(n, size=(2, chords))].astype(np.int32)
    edges = coo_array((rng.uniform(0.5, 1.5, n + chords), tuple(ends)), (n, n))
    return _exact(label, *_weights(n), lambda: fastot.Graph(edges, directed=directed))


@workload("graph-shapes")
def graph_shapes() -> Steps:
    """Random weights on all nodes of a ring of 50,000, whose edges lead both ways or one. Then
    rings of 10,000 and 100,000 nodes, with a random chord for every tenth node."""
    yield from beside(_ring("both ways", 50_000, 0), [_ring("one way", 50_000, 0, True)], 5)
    small, large = (_ring(f"{n:,} with chords", n, n // 10) for n in (10_000, 100_000))
    yield from beside(small, [large], 25)


def _preferential_attachment(n: int, links: int) -> csr_array:
    """Each new node links to earlier ones in proportion to their degrees."""
    rng, ends = np.random.default_rng(0), [1, 0]
    for node in range(2, n):
        for other in {ends[k] for k in rng.integers(len(ends), size=links)}:
            ends += [node, other]
    tails, heads = np.array(ends, np.int32).reshape(-1, 2).T
    edges = coo_array((np.ones(tails.size), (tails, heads)), (n, n))
    return csr_array(edges + edges.T)


@workload("curvature", sizes=[20_000], tracked=[2000])
def curvature(n: int) -> Steps:
    """`paired` between the neighbours of each edge's two ends, on a scale-free graph with three
    links a node. POT is given the table of all shortest paths, and fastot only the edges."""
    edges = _preferential_attachment(n, 3)
    tails, heads = (ends[np.less(*edges.nonzero())] for ends in edges.nonzero())
    X, Y, neighbours = edges[tails], edges[heads], np.split(edges.indices, edges.indptr[1:-1])
    table = functools.cache(
        lambda: np.vstack([
            shortest_path(edges, unweighted=True, indices=rows).astype(np.uint8)
            for rows in np.array_split(np.arange(n), 20)
        ])
    )  # fmt: skip

    def pot(ot: Any) -> list[float]:
        sides = ((neighbours[u], neighbours[v]) for u, v in zip(tails, heads, strict=True))
        return [ot.emd2([], [], table()[np.ix_(*both)].astype(float)) for both in sides]

    def ours() -> np.ndarray:
        return fastot.paired(X, Y, metric=fastot.EMD(fastot.Graph(edges)))

    peers = [Peer("POT", "ot", pot, 1)]
    yield Race(ours, peers, per=tails.size, warm_up=lambda: (ours(), table()))


@workload("thin-clouds")
def thin_clouds() -> Steps:
    """4,200 points a side within 0.01 of a line in 10-D, beside 4,000. Then 8,000 a side in the
    unit square, where a shift of 0.5 makes most moves tie, beside no shift."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 4200, 1)) * rng.normal(size=10) + rng.normal(0, 0.01, (2, 4200, 10))
    small, large = (_between(f"{n:,} points", x[:n], y[:n], "sqeuclidean") for n in (4000, 4200))
    yield from beside(small, [large], 2.5)
    x, y = rng.random((2, 8000, 2))
    for name in "cityblock", "chebyshev":
        shifted = _between(f"{name}, shifted", x, y + 0.5, name)
        yield from beside(_between(name, x, y, name), [shifted], 4)


def _embeddings(count: int, topics: float = 1.0, axes: int = 384) -> np.ndarray:
    """Unit vectors in float32, round 50 centres whose spread over the noise is `topics`."""
    rng = np.random.default_rng(0)
    x = rng.normal(0, topics, (50, axes))[rng.integers(50, size=count)] + rng.normal(
        size=(count, axes)
    )
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32)


def _whole_kernel(x: np.ndarray, y: np.ndarray, reg: float) -> float:
    """Plain sweeps in float32, until the marginals are as near as fastot's default has them."""
    kernel, v = x @ y.T, np.ones(len(y), np.float32)  # For unit vectors, a cost is 2 - 2·x·y.
    np.exp(np.multiply(kernel, 2 / reg, out=kernel), out=kernel)
    for _ in range(1000):
        u = 1 / (len(x) * (kernel @ v))
        sums = u @ kernel
        if np.abs(v * sums - 1 / len(y)).sum() < 1e-6:
            break
        v = 1 / (len(y) * sums)
    return 2 - 2 * float(np.sum(u[:, None] * x * (kernel @ (v[:, None] * y)), dtype=float))


def _embedded(n: int, topics: float) -> Callable[[], float]:
    def solve(n: int) -> Callable[[], float]:
        cost = fastot.Points(*np.split(_embeddings(2 * n, topics), 2), "sqeuclidean")
        return lambda: fastot.sinkhorn(None, None, cost, 0.1).cost

    solve(300)()
    return solve(n)


@workload("embeddings-large")
def embeddings_large(n: int = 15_000) -> Steps:
    """Sinkhorn between 15,000 unit vectors a side in 384 dimensions, at 0.05 of the median cost.
    They point anywhere, which takes few sweeps, or lie round 50 topics."""
    for label, topics in ("anywhere", 0.0), ("topics", 1.0):
        x, y = np.split(_embeddings(2 * n, topics), 2)
        numpy = Peer("NumPy, float32", "numpy", lambda _, x=x, y=y: _whole_kernel(x, y, 0.1), 1)
        race = Race(_embedded(n, topics), [numpy], label, tolerance=ENTROPIC_TOLERANCE)
        yield replace(race, warm_up=lambda: None)
    yield Figure("memory added", footprint(_embedded, n, 0.0).added, "B", at_most=1e9)


def _documents(count: int) -> list[np.ndarray]:
    rng, words = np.random.default_rng(0), _embeddings(20_000)
    return [words[rng.integers(len(words), size=rng.integers(5, 14))] for _ in range(count)]


def _indexed(count: int) -> Callable[[], Any]:
    documents, metric = _documents(count + 1), fastot.EMD("euclidean")
    fastot.NeighborIndex(documents[:50], metric=metric).query(documents[-1:])
    return lambda: fastot.NeighborIndex(documents[:count], metric=metric).query(documents[-1:])


@workload("cloud-index")
def cloud_index(count: int = 15_000) -> Steps:
    """30 queries of an index of 15,000 clouds, each of 5 to 13 points in 384 dimensions."""
    documents = _documents(count + 30)
    index = fastot.NeighborIndex(documents[:count], metric=fastot.EMD("euclidean"))
    batch = Race(lambda: index.query(documents[count:]), label="a batch", per=30)
    singly = replace(batch, ours=lambda: [index.query([one]) for one in documents[count:]])
    yield from beside(batch, [replace(singly, label="one at a time")], 1.5)
    ratio = footprint(_indexed, count).added / sum(8 * one.size for one in documents[:count])
    yield Figure("memory added, over the points in float64", ratio, "×", at_most=3)


@workload("sparse-random", sizes=[40_000, 200_000], tracked=[40_000])
def sparse_random(n: int) -> Steps:
    """An assignment in which each row has about ten random moves at uniform costs."""
    rng = np.random.default_rng(0)
    columns = np.c_[rng.permutation(n), rng.integers(n, size=(n, 9))].ravel().astype(np.int32)
    moves = coo_array(
        (rng.random(10 * n), (np.arange(n, dtype=np.int32).repeat(10), columns))
    ).tocsr()

    def lapmod(lap: Any) -> float:
        return lap.lapmod(n, moves.data, moves.indptr, moves.indices)[0] / n

    def scipy(csgraph: Any) -> float:
        return moves[csgraph.min_weight_full_bipartite_matching(csr_matrix(moves))].mean()

    peers = [Peer("lapx", "lap", lapmod, 2), Peer("SciPy", "scipy.sparse.csgraph", scipy, 2)]
    race = _exact(f"{n:,} rows", None, None, lambda: fastot.Moves(moves))
    yield replace(race, peers=peers)
