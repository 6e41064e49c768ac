"""Random problems of many kinds of data, in which the search for regret looks.

A seed draws everything but the kind: the sizes, the weights, the distance and the solver.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

import fastot
from bench.workloads.sparse import graph, nearest_moves

Rng = np.random.Generator

_AXES = 1, 2, 2, 3, 5, 10, 50, 300
_DISTANCES = "sqeuclidean", "sqeuclidean", "euclidean", "cityblock", "chebyshev"
_SAMPLE = 100  # bins of each side, whose median cost is the unit of reg


class Drawn(NamedTuple):
    words: str
    a: np.ndarray
    b: np.ndarray
    cost: Callable[[], Any]  # a fresh one, which has kept nothing from another solve
    reg: float | None = None
    mass: float | None = None

    def solve(self) -> fastot.Transport:
        if self.reg is None:
            return fastot.emd(self.a, self.b, self.cost(), mass=self.mass, n_jobs=1)
        return fastot.sinkhorn(self.a, self.b, self.cost(), self.reg, n_jobs=1)


def _between(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _weights(rng: Rng, *sizes: int) -> tuple[str, list[np.ndarray]]:
    spread, words = [(0, "equal"), (0.5, "random"), (3, "very uneven")][rng.integers(3)]
    sides = [np.exp(spread * rng.normal(size=size)) for size in sizes]
    return f"{words} weights", [side / side.sum() for side in sides]


def _with_solver(rng: Rng, drawn: Drawn, sample: np.ndarray) -> Drawn:
    """Half of the problems are exact, a sixth partial, and a third entropic."""
    choice, share = rng.integers(6), _between(rng, 0.01, 0.5)
    if choice < 3:
        return drawn
    if choice == 3:
        return drawn._replace(words=f"{drawn.words}, mass {1 - share:.2f}", mass=1 - share)
    reg = share * float(np.median(sample[sample > 0]))
    return drawn._replace(words=f"{drawn.words}, reg {share:.2g} of the median", reg=reg)


def _clouds(place: Callable[[Rng, int, int, int], np.ndarray]) -> Callable[[Rng], Drawn]:
    """``place(rng, n, m, axes)`` gives the n sources and then the m targets."""

    def draw(rng: Rng) -> Drawn:
        n, axes, distance = int(_between(rng, 100, 6000)), rng.choice(_AXES), rng.choice(_DISTANCES)
        m = rng.choice([n, n, n - 1, max(2, int(n / _between(rng, 1, 100)))])
        n, m = rng.permutation([n, m]).tolist()
        x, y = np.split(place(rng, n, m, axes), [n])
        words, (a, b) = _weights(rng, n, m)
        array = cdist(x, y, distance) if n * m < 1e7 and rng.random() < 0.3 else None
        words = f"{n:,}×{m:,} in {axes}-D, {distance}{'' if array is None else ' array'}, {words}"
        drawn = Drawn(
            words, a, b, lambda: fastot.Points(x, y, distance) if array is None else array
        )
        return _with_solver(rng, drawn, cdist(x[:_SAMPLE], y[:_SAMPLE], distance))

    return draw


def _normal(rng: Rng, n: int, m: int, axes: int) -> np.ndarray:
    return rng.normal(size=(n + m, axes))


def _thin(rng: Rng, n: int, m: int, axes: int) -> np.ndarray:
    return rng.normal(size=(n + m, 1)) * rng.normal(size=axes) + 0.01 * _normal(rng, n, m, axes)


def _clustered(rng: Rng, n: int, m: int, axes: int) -> np.ndarray:
    return 10 * rng.normal(size=(12, axes))[rng.integers(12, size=n + m)] + _normal(rng, n, m, axes)


def _shifted(rng: Rng, n: int, m: int, axes: int) -> np.ndarray:
    return rng.random((n + m, axes)) + 0.5 * (np.arange(n + m) >= n)[:, None]


def _copies(rng: Rng, n: int, m: int, axes: int) -> np.ndarray:
    x = rng.normal(size=(max(n, m), axes))
    noise = _between(rng, 1e-3, 0.3) * _normal(rng, n, m, axes)
    return np.r_[x[:n], rng.permutation(x[:m])] + noise


def _spread_over(rng: Rng, bins: int, fewest: int, most: int) -> tuple[str, list[np.ndarray]]:
    """Weights on some of the bins, which lie anywhere or else in one run."""
    filled, is_local = int(_between(rng, fewest, min(most, bins // 2))), rng.random() < 0.3
    words, sides = _weights(rng, filled, filled)
    places = rng.permutation(2 * filled if is_local else bins)[: 2 * filled].reshape(2, -1)
    sides = [np.bincount(own, side, bins) for own, side in zip(places, sides, strict=True)]
    return f"{filled:,} filled {'near each other' if is_local else 'anywhere'}, {words}", sides


def _grids(rng: Rng) -> Drawn:
    side, distance = int(_between(rng, 16, 128)), rng.choice(_DISTANCES)
    words, (a, b) = _spread_over(rng, side * side, 100, 6000)
    pixels = np.indices((side, side)).reshape(2, -1).T
    drawn = Drawn(
        f"{side}², {distance}, {words}", a, b, lambda: fastot.Grid((side, side), distance)
    )
    return _with_solver(rng, drawn, cdist(pixels[a > 0][::7], pixels[b > 0][::7], distance))


def _graphs(link: Callable[[Rng, int], csr_array], directed: bool) -> Callable[[Rng], Drawn]:
    def draw(rng: Rng) -> Drawn:
        nodes = int(_between(rng, 500, 30_000))
        edges, (words, (a, b)) = link(rng, nodes), _spread_over(rng, nodes, 10, 1500)
        drawn = Drawn(
            f"{nodes:,} nodes, {words}", a, b, lambda: fastot.Graph(edges, directed=directed)
        )
        return _with_solver(rng, drawn, dijkstra(edges, directed, indices=a.argmax())[b > 0])

    return draw


def _edges(rng: Rng, n: int, tails: np.ndarray, heads: np.ndarray) -> csr_array:
    ends = tails.astype(np.int32), heads.astype(np.int32)
    return coo_array((rng.uniform(0.5, 1.5, tails.size), ends), (n, n)).tocsr()


def _ring(rng: Rng, n: int) -> csr_array:
    """With no chords, or with up to one for each node."""
    chords = rng.integers(n, size=(2, int(n * rng.choice([0, 0.01, 1]))))
    return _edges(rng, n, *np.c_[[np.arange(n), np.roll(np.arange(n), -1)], chords])


def _scale_free(rng: Rng, n: int) -> csr_array:
    """Each node links to three earlier ones, with odds that fall as the root of their number."""
    tails = np.arange(1, n).repeat(3)
    return _edges(rng, n, tails, tails * rng.random(tails.size) ** 2)


def _moves(rng: Rng) -> Drawn:
    n = int(_between(rng, 300, 5000))
    moves, a, b = nearest_moves(n, rng.choice([n, 4 * n // 5]))
    if is_random := rng.random() < 0.5:
        moves.data = rng.permutation(moves.data)
    words = f"{n:,}×{b.size:,}, {'random' if is_random else 'squared'} costs"
    drawn = Drawn(words, a / a.sum(), b / a.sum(), lambda: fastot.Moves(moves))
    return _with_solver(rng, drawn, moves.data)


KINDS: dict[str, Callable[[Rng], Drawn]] = {
    "normal": _clouds(_normal),
    "thin": _clouds(_thin),
    "clustered": _clouds(_clustered),
    "shifted": _clouds(_shifted),
    "copies": _clouds(_copies),
    "tied": _clouds(lambda *shape: np.round(2 * _normal(*shape))),
    "heavy-tailed": _clouds(lambda rng, n, m, axes: rng.standard_t(2, (n + m, axes))),
    "grids": _grids,
    "roads": _graphs(lambda rng, n: graph(n, "roads")[0], False),
    "rings": _graphs(_ring, False),
    "one-way-rings": _graphs(_ring, True),
    "scale-free": _graphs(_scale_free, False),
    "moves": _moves,
}


def draw(kind: str, seed: int) -> Drawn:
    return KINDS[kind](np.random.default_rng([seed, *kind.encode()]))
