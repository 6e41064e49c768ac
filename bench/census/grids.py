"""The census's families on grids: Sinkhorn axis by axis, and barycenters."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

import fastot
from bench.census.checks import Verdict, certify, judge, require
from bench.census.problems import Generator, Problem
from fastot._entropic.barycenter import find_barycenter

_TOL = 1e-6


def _grid(rng: Generator, bins: float, axes: int, metric: str) -> fastot.Grid:
    sides = rng.uniform(0.7, 1.4, axes)
    shape = np.ceil(sides * (bins / sides.prod()) ** (1 / axes)).astype(int)
    return fastot.Grid(tuple(shape), metric, rng.uniform(0.7, 1.4, axes) * 10 ** rng.uniform(-2, 2))


def _histogram(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Noise, or a bell that may be rough. A few bins may be empty."""
    counts = rng.gamma(rng.choice([0.2, 1, 100]), size=shape)
    if rng.random() < 0.5:
        places = np.indices(shape).T / shape - rng.random(len(shape))
        counts *= np.exp(-(10 ** rng.uniform(0, 2)) * np.square(places).sum(axis=-1)).T
    counts.flat[1:] *= rng.random(counts.size - 1) >= rng.choice([0, 0.1])
    return counts / counts.sum()


def draw_axis_by_axis(seed: int, largest: int) -> tuple[Problem, fastot.Grid]:
    rng = np.random.default_rng([seed, 3])
    metric = rng.choice(["sqeuclidean", "sqeuclidean", "cityblock"])
    grid = _grid(rng, rng.uniform(700, max(700, largest)), rng.integers(2, 4), metric)
    costs, (a, b) = grid.matrix(), (_histogram(rng, grid.shape).ravel() for _ in range(2))
    reg, rho = np.median(costs) * 10 ** rng.uniform([-4, -2], [1, 2])
    form, penalties = ("balanced", None) if rng.random() < 0.7 else ("unbalanced", (rho, rho))
    tol = rng.choice([1e-6, 1e-9])
    return Problem(seed, "axis by axis", form, a, b, costs, None, reg, penalties, tol), grid


def _axis_by_axis(seed: int, largest: int) -> Verdict:
    p, grid = draw_axis_by_axis(seed, largest)
    result = fastot.sinkhorn(p.a, p.b, grid, p.reg, tol=p.tol, unbalanced=p.rho, n_jobs=1)
    return judge(p.family, "", result.n_iter, str(p), lambda: certify(p, result, "sinkhorn"))


def _certify_barycenter(
    items: np.ndarray, shares: np.ndarray, logs: np.ndarray, p: np.ndarray, h: np.ndarray
) -> None:
    """Every plan starts from p, and their potentials sum to that of p's own plan, or else to 0.

    `logs` is the log of the kernel, and the potentials h are over reg.
    """
    for item, own in zip(items, h[:-1], strict=True):
        plan = own[:, None] + logs
        rows = np.exp(plan - logsumexp(plan, axis=0)) @ item
        require(np.abs(rows - p).sum(), 2 * _TOL, "a plan's marginal error")
    if h[-1].any():
        rows = np.exp(h[-1] + logsumexp(h[-1] + logs, axis=1))
        require(np.abs(rows - p).sum(), 2 * _TOL, "the own plan's marginal error")
    require(p @ np.abs(shares @ h[:-1] - h[-1]), 2 * _TOL, "the potentials' imbalance")


def _barycenter(seed: int, largest: int, shifted: bool) -> Verdict:
    rng = np.random.default_rng([seed, 4])
    metric = "sqeuclidean" if shifted else rng.choice(["sqeuclidean", "cityblock", "euclidean"])
    grid = _grid(rng, 30 * (largest / 60) ** rng.random(), rng.choice([1, 2, 2, 3]), metric)
    costs, debias, middle = grid.matrix(), shifted or rng.random() < 0.5, None
    if shifted:
        way = rng.integers(np.add(grid.shape, 3) // 4)
        middle = np.pad(_histogram(rng, tuple(grid.shape - 2 * way)), np.c_[way, way])
        items = [np.roll(middle, k * way, range(way.size)) for k in (-1, 0, 1)]
        shares = np.array([1, rng.integers(3), 1])
    else:
        items = [_histogram(rng, grid.shape) for _ in range(rng.integers(2, 6))]
        shares = rng.dirichlet(np.ones(len(items)))
    reg = np.median(costs) * 10 ** rng.uniform(-3, -1) if rng.random() < 0.7 else None
    found = find_barycenter(items, grid, reg, shares, debias, _TOL, 20_000, 1, False)

    def check() -> None:
        require(found.error, _TOL, "the error at the end")
        sharp = 0.75 * costs[costs > 0].min()
        wanted = sharp if reg is None else min(reg, sharp) if debias else reg
        require(abs(found.reg / wanted - 1), 1e-9, "the error of reg")
        used, p = np.reshape(items, (len(items), -1))[shares > 0], found.histogram.ravel()
        weights = shares[shares > 0] / shares.sum()
        _certify_barycenter(used, weights, -costs / wanted, p, found.logs)
        if debias:
            rivals = [weights @ used, *used]
            ours, *theirs = (
                fastot.pairwise([p, *rivals], used, metric=fastot.EMD(grid), n_jobs=1) @ weights
            )
            require(ours - min(theirs), wanted / 2, "the mean exact cost's excess over a rival's")
        if middle is not None:
            require(np.abs(p - middle.ravel()).sum(), 0.01, "the distance from the middle copy")

    family = "barycenters of shifted copies" if shifted else "barycenters"
    form, bins = "debiased" if debias else "plain", math.prod(grid.shape)
    name = (
        f"seed {seed}: {family}, {form}, {metric}, {bins} bins as {grid.shape}, reg {found.reg:.2g}"
    )
    return judge(family, "", found.sweeps, name, check)


GRID_FAMILIES: dict[str, Callable[[int, int], Verdict]] = {
    "axis by axis": _axis_by_axis,
    "barycenters": lambda seed, largest: _barycenter(seed, largest, False),
    "barycenters of shifted copies": lambda seed, largest: _barycenter(seed, largest, True),
}


def examine(family: str, seed: int, largest: int) -> Verdict:
    return GRID_FAMILIES[family](seed, largest)
