"""Exact and entropic transport.

The workloads that the two solvers are tuned on: digits, a tiny problem and large clouds.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import fastot
from bench import data
from bench.measure import footprint
from bench.peers import ENTROPIC_TOLERANCE, pot_exact, pot_sinkhorn
from bench.spec import Figure, Peer, Race, Steps, workload

_SHAPE = (data.SIDE, data.SIDE)


def _digit_problems(metric: str) -> list[tuple[np.ndarray, ...]]:
    cost = data.pixel_costs(metric)
    return [data.trimmed(a, b, cost) for a, b in itertools.product(*data.digit_sets())]


def _digit_race(metric: Any, solve: Callable[..., Any], peers: list[Peer]) -> Race:
    """All 400 pairs through `pairwise`, and again through one call of `solve` each."""
    X, Y = data.digit_sets()

    def each(field: str) -> list[float]:
        return [getattr(solve(a, b, normalize=True), field) for a, b in itertools.product(X, Y)]

    return Race(
        lambda: fastot.pairwise(X, Y, metric=metric, n_jobs=1).ravel(),
        peers,
        label="`pairwise`",
        per=len(X) * len(Y),
        also={"one call a pair": lambda: each("cost")},
        count=lambda: float(np.mean(each("n_iter"))),
    )


def _exact_digits(metric: str, target: float) -> Race:
    grid, problems = fastot.Grid(_SHAPE, metric), _digit_problems(metric)
    pot = Peer("POT", "ot", lambda ot: [pot_exact(ot, *problem) for problem in problems], target)
    return _digit_race(fastot.EMD(grid), functools.partial(fastot.emd, cost=grid), [pot])


@workload("exact-w1", digits=True, tracked=True, counts="pivots")
def exact_w1() -> Steps:
    """MNIST training images 0-19 against 100-119, exact, under Euclidean distance between pixels.
    Figures are for one pair. Peers get the non-empty pixels only."""
    yield _exact_digits("euclidean", 25)

    a, b = (max(images, key=np.count_nonzero) for images in data.digit_sets())
    grid, problem = fastot.Grid(_SHAPE), data.trimmed(a, b, data.pixel_costs("euclidean"))
    linprog = Peer("SciPy `linprog`", "scipy.optimize", lambda _: _linprog(*problem), 200)
    yield Race(lambda: fastot.emd(a, b, grid, normalize=True).cost, [linprog], "the largest pair")


def _linprog(a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> float:
    from fastot.reference import emd_linprog

    return emd_linprog(a, b, cost)


@workload("exact-w2", digits=True, tracked=True, counts="pivots")
def exact_w2() -> Steps:
    """The same digits under squared distance."""
    yield _exact_digits("sqeuclidean", 25)


def _sinkhorn_digits(reg: float, target: float, *others: Peer) -> Race:
    grid, problems = fastot.Grid(_SHAPE), _digit_problems("euclidean")
    pot = Peer("POT", "ot", lambda ot: [pot_sinkhorn(ot, *p, reg, 1e-7) for p in problems], target)
    solve = functools.partial(fastot.sinkhorn, cost=grid, reg=reg)
    race = _digit_race(fastot.Sinkhorn(grid, reg), solve, [pot, *others])
    return replace(race, tolerance=ENTROPIC_TOLERANCE)


@workload("sinkhorn-smooth", digits=True, tracked=True, counts="sweeps")
def sinkhorn_smooth() -> Steps:
    """The same digits under Euclidean distance, at `reg=1` and `tol=1e-6`. POT's `sinkhorn2` stops
    at an L2 error of 1e-7."""
    yield _sinkhorn_digits(1.0, 75)


@workload("sinkhorn-sharp", digits=True, tracked=True, counts="sweeps")
def sinkhorn_sharp() -> Steps:
    """The same at `reg=0.1`, also against RegOT's `sinkhorn_ssns` at `tol=1e-7`."""
    problems = [(np.asfortranarray(cost), a, b) for a, b, cost in _digit_problems("euclidean")]

    def solve(regot: Any) -> list[Any]:
        return [regot.sinkhorn_ssns(*p, 0.1, tol=1e-7, max_iter=100_000) for p in problems]

    def costs(results: list[Any]) -> list[float]:
        return [np.sum(result.plan * p[0]) for result, p in zip(results, problems, strict=True)]

    yield _sinkhorn_digits(0.1, 100, Peer("RegOT", "regot", solve, 20, costs))


@workload("tiny", tracked=True)
def tiny() -> Steps:
    """One exact call on a random 5×5 problem."""
    rng = np.random.default_rng(0)
    (a, b), cost = rng.dirichlet(np.ones(5), 2), rng.random((5, 5))
    pot = Peer("POT", "ot", lambda ot: ot.emd2(a, b, cost), 5)
    yield Race(lambda: fastot.emd(a, b, cost).cost, [pot])


@workload("cloud-exact", sizes=[4000], tracked=[30, 100, 1000], counts="pivots")
def cloud_exact(n: int) -> Steps:
    """4,000 + 4,000 normal 2-D points, shifted by 0.5, with uniform weights and the squared cost as
    a dense array."""
    problem = data.clouds(n)
    yield Race(
        lambda: fastot.emd(*problem).cost,
        [Peer("POT", "ot", lambda ot: pot_exact(ot, *problem), 5)],
        count=lambda: fastot.emd(*problem).n_iter,
    )


@workload("cloud-linprog", sizes=[], tracked=[10, 30, 100], reference=True)
def cloud_linprog(n: int) -> Steps:
    """`emd` beside SciPy's `linprog`, on such clouds."""
    problem = data.clouds(n)
    linprog = Peer("SciPy `linprog`", "scipy.optimize", lambda _: _linprog(*problem))
    yield Race(lambda: fastot.emd(*problem).cost, [linprog])


@workload("cloud-sinkhorn", sizes=[4000], tracked=[30, 100, 1000], counts="sweeps")
def cloud_sinkhorn(n: int) -> Steps:
    """The same clouds at `reg=0.1`. POT stops at an L2 error of 1e-6/√n."""
    problem = data.clouds(n)
    yield Race(
        lambda: fastot.sinkhorn(*problem, 0.1, n_jobs=1).cost,
        [Peer("POT", "ot", lambda ot: pot_sinkhorn(ot, *problem, 0.1), 10)],
        tolerance=ENTROPIC_TOLERANCE,
        count=lambda: fastot.sinkhorn(*problem, 0.1, n_jobs=1).n_iter,
    )


@workload("cloud-sweeps", sizes=[], tracked=[300])
def cloud_sweeps(n: int) -> Steps:
    """500 textbook sweeps on such clouds, which take nearly all of the time."""
    problem = data.clouds(n)
    yield Race(lambda: fastot.sinkhorn(*problem, 1.0, sweeps=500, n_jobs=1).cost)


@workload("gram", threads=None, sizes=[], tracked=[10, 40], digits=True)
def gram(n: int) -> Steps:
    """The exact kernel matrix of n digits, on all cores."""
    images, metric = data.digits(n)[0], fastot.EMD(fastot.Grid(_SHAPE))
    yield Race(lambda: fastot.gram(images, metric=metric, gamma=1.0))


def _large_exact(n: int) -> Callable[[], float]:
    fastot.emd(*data.clouds(n // 8))
    problem = data.clouds(n)
    return lambda: fastot.emd(*problem).cost


@workload("exact-memory", sizes=[4000])
def exact_memory(n: int) -> Steps:
    """What `emd` adds to the peak memory of a fresh process that holds cloud-exact's cost."""
    added = footprint(_large_exact, n).added
    yield Figure("beyond the cost array", added / n**2, "bytes an entry", at_most=4)
