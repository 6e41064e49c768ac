"""The problems that the series step through, each beside its peers.

`reg` is None for an exact solve. Between clouds and on a grid it is a share of the typical cost.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

import fastot
from bench import data
from bench.cliffs.walk import Case
from bench.peers import (
    ENTROPIC_TOLERANCE,
    assignment_peers,
    pot_exact,
    pot_if_converged,
    pot_sweeps,
)
from bench.spec import Peer, Race

_TYPICAL = {"euclidean": 0.5, "sqeuclidean": 0.3}  # costs between two points of the unit square
_WAVES = 6
_TRACE = 1e-100


def _pot(ot: Any, a: np.ndarray, b: np.ndarray, cost: np.ndarray, reg: float | None) -> Any:
    return pot_exact(ot, a, b, cost) if reg is None else pot_if_converged(ot, a, b, cost, reg)


def _race(ours: Callable[[], Any], peers: list[Peer], reg: float | None) -> Race:
    return Race(ours, peers) if reg is None else Race(ours, peers, tolerance=ENTROPIC_TOLERANCE)


def _solve(a: np.ndarray, b: np.ndarray, cost: Any, reg: float | None) -> float:
    return (fastot.emd(a, b, cost) if reg is None else fastot.sinkhorn(a, b, cost, reg)).cost


def _weights(n: int, m: int) -> list[np.ndarray]:
    rng = np.random.default_rng(2)
    return [data.shares(rng.uniform(0.5, 1.5, (1, size)))[0] for size in (n, m)]


def _on_array(cost: np.ndarray, reg: float | None) -> Case:
    a, b = _weights(*cost.shape)
    pot = Peer("POT", "ot", lambda ot: _pot(ot, a, b, cost, reg))
    return Case(_race(lambda: _solve(a, b, cost, reg), [pot], reg), cost.size)


def random_costs(n: int, reg: float | None) -> Case:
    """Weighted bins with independent uniform costs."""
    return _on_array(data.random_costs(n), reg and reg / 2)


def array(n: int, m: int, reg: float | None) -> Case:
    """Weighted normal 2-D clouds, with the squared cost as an array."""
    return _on_array(data.cloud_problem(n, m)[2], reg and 4 * reg)


def points(n: int, m: int, reg: float | None, axes: int = 2) -> Case:
    """Such clouds as `Points`. POT's time includes its `dist`."""
    (a, b), (x, y) = _weights(n, m), data.normal_points(n, m, axes)
    reg = reg and 2 * axes * reg
    pot = Peer("POT", "ot", lambda ot: _pot(ot, a, b, ot.dist(x, y), reg))
    race = _race(lambda: _solve(a, b, fastot.Points(x, y, "sqeuclidean"), reg), [pot], reg)
    return Case(race, n * m * axes)


def large(n: int, reg: float | None, real: bool, tol: float = 1e-6) -> Case:
    """Digits on 30 principal components, or normal samples in as many. No peer has the memory."""
    x, y = (
        data.digit_components(2 * n, 30).reshape(2, n, 30) if real else data.normal_points(n, n, 30)
    )
    cost, median = fastot.Points(x, y, "sqeuclidean"), np.median(cdist(x[:300], y[:300]) ** 2)
    if reg is None:
        return Case(Race(lambda: fastot.emd(None, None, cost)), n * n)
    return Case(Race(lambda: fastot.sinkhorn(None, None, cost, reg * median, tol=tol)), n * n)


def assignment(cost: np.ndarray) -> Case:
    return Case(Race(lambda: fastot.emd(None, None, cost).cost, assignment_peers(cost)), cost.size)


def _pixels(side: int) -> np.ndarray:
    return np.indices((side, side), float).reshape(2, -1).T


def _images(count: int, side: int, fill: float) -> np.ndarray:
    """Smooth pictures as rows, the same at any `side`, with their brightest `fill` of pixels."""
    waves = np.random.default_rng(0).uniform(-8, 8, (count, _WAVES, 3))
    phases = waves[..., :2] @ _pixels(side).T / side + waves[..., 2:]
    images = np.exp(np.cos(phases).sum(axis=1) / 3)
    return data.shares(images * (images >= np.quantile(images, 1 - fill, axis=1, keepdims=True)))


def grid(side: int, metric: str, reg: float | None, fill: float = 1.0) -> Case:
    """Two pictures on a `Grid` over the unit square. POT gets the non-empty pixels."""
    (a, b), cost = _images(2, side, fill), fastot.Grid((side, side), metric, 1 / side)
    reg, pixels = reg and reg * _TYPICAL[metric], _pixels(side) / side
    problem = a[a > 0], b[b > 0], cdist(pixels[a > 0], pixels[b > 0], metric)
    pot = Peer("POT", "ot", lambda ot: _pot(ot, *problem, reg))
    return Case(_race(lambda: _solve(a, b, cost, reg), [pot], reg), problem[2].size)


def pairwise(
    reg: float | None, sweeps: int | None, side: int = 28, fill: float = 1.0, count: int = 16
) -> Case:
    """`count` pictures against one, under Euclidean distance, with `reg` in pixels."""
    images, cost = _images(1 + count, side, fill), fastot.Grid((side, side))
    one, many, matrix = images[0], images[1:], cost.matrix()
    metric = fastot.EMD(cost) if reg is None else fastot.Sinkhorn(cost, reg, sweeps=sweeps)

    def ours() -> np.ndarray:
        return fastot.pairwise(many, images[:1], metric=metric).ravel()

    peers = _pairwise_peers(one, many, matrix, reg, sweeps)
    return Case(_race(ours, peers, reg), count * np.count_nonzero(one) ** 2)


def _pairwise_peers(
    one: np.ndarray, many: np.ndarray, cost: np.ndarray, reg: float | None, sweeps: int | None
) -> list[Peer]:
    """POT with the many as columns, and pair by pair on the non-empty bins, where each applies."""
    used = many.any(axis=0)
    columns, cost_to_used = np.ascontiguousarray(many.T[used]), np.ascontiguousarray(cost[:, used])
    if sweeps:
        # The textbook starts on every bin, and POT divides by the weights, so none may be 0.
        problem = np.maximum(one, _TRACE), columns, cost_to_used, reg, sweeps
        return [Peer("POT", "ot", lambda ot: pot_sweeps(ot, *problem))]

    together = one[one > 0], columns, cost_to_used[one > 0], reg
    on_columns = Peer("POT on columns", "ot", lambda ot: pot_if_converged(ot, *together))
    if reg is not None and many.all():  # A loop would have no bins to leave out.
        return [on_columns]
    pairs = [data.trimmed(one, other, cost) for other in many]

    def loop(ot: Any) -> list[float] | None:
        values = []
        for pair in pairs:
            values.append(_pot(ot, *pair, reg))
            if values[-1] is None:
                return None
        return values

    return [Peer("POT in a loop", "ot", loop), *([] if reg is None else [on_columns])]
