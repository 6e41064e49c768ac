"""Sinkhorn between samples.

Equal sizes with uniform weights, and each family of the convergence census.
"""

import functools
import itertools
import math
import time
import timeit
import warnings
from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

import fastot
from bench.census.checks import marginal_error
from bench.census.problems import FAMILIES, Problem, draw
from bench.measure import spread
from bench.spec import Figure, Race, Steps, workload

_FIRST_SEED, _PROBLEMS, _LARGEST = 2_400_000, 12, 500
_PATIENCE = 100  # A peer is stopped once it has taken so many times as long as fastot.

Solve = Callable[[Problem, float, int], np.ndarray]  # (problem, its L2 bound, iterations) -> plan


def _fastot(p: Problem) -> fastot.Transport:
    return fastot.sinkhorn(p.a, p.b, p.costs, p.reg, tol=p.tol, n_jobs=1)


def _pot(method: str, p: Problem, stop: float, limit: int) -> np.ndarray:
    import ot

    return ot.sinkhorn(p.a, p.b, p.costs, p.reg, method, numItermax=limit, stopThr=stop)


def _regot(method: str, p: Problem, stop: float, limit: int) -> np.ndarray:
    import regot

    return getattr(regot, method)(p.costs, p.a, p.b, p.reg, tol=stop, max_iter=limit).plan


_PEERS = {
    "POT": [
        functools.partial(_pot, m) for m in ("sinkhorn", "sinkhorn_stabilized", "sinkhorn_log")
    ],
    "RegOT": [functools.partial(_regot, m) for m in ("sinkhorn_ssns", "sinkhorn_splr")],
}


def _time_to_tol(solve: Solve, p: Problem, allowed: float) -> tuple[float, bool]:
    """The seconds that a peer takes to `tol`, or `allowed`; and whether it got there.

    Peers stop on an L2 error. Runs with ever more iterations find the loosest of three bounds on
    that which gives the L1 error, and only the run that does is timed.
    """
    limit = 32
    for stop in p.tol * np.geomspace(1, 1 / math.sqrt(len(p.a) + len(p.b)), 3):
        former = math.nan
        while True:
            start = time.perf_counter()
            plan = solve(p, stop, limit)
            seconds, error = time.perf_counter() - start, marginal_error(plan, p.a, p.b)
            if error <= p.tol:
                again = timeit.repeat(functools.partial(solve, p, stop, limit), repeat=2, number=1)
                return min(seconds, *again), True
            if seconds > allowed or math.isnan(error):
                return allowed, False
            if error == former:  # It has stopped by itself.
                break
            former, limit = error, 2 * limit
        limit //= 2
    return allowed, False


def _race(label: str, problems: list[Problem]) -> Steps:
    """Each peer gets its quickest method on each problem."""
    assert all(marginal_error(_fastot(p).plan, p.a, p.b) <= p.tol + 1e-12 for p in problems)
    runs = [timeit.repeat(functools.partial(_fastot, p), repeat=3, number=1) for p in problems]
    ours, totals = [min(times) for times in runs], np.sort(runs).sum(axis=0)
    yield Figure(f"{label}: fastot", sum(ours), "s", spread=spread(totals))
    for peer, methods in _PEERS.items():
        total, missed = 0.0, 0
        for p, own in zip(problems, ours, strict=True):
            best, reached = _PATIENCE * own, False
            for solve in methods:
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    seconds, done = _time_to_tol(solve, _for_peers(p), best)
                best, reached = min(best, seconds), reached or done
            total, missed = total + best, missed + (not reached)
        note = f", stopped on {missed} of {len(problems)}" if missed else ""
        yield Figure(f"{label}: {peer}'s time over that{note}", total / sum(ours), "×", at_least=1)


def _for_peers(p: Problem) -> Problem:
    """No empty bins, and the costs in the order that RegOT reads them."""
    rows, columns = p.a > 0, p.b > 0
    costs = np.asfortranarray(p.costs[np.ix_(rows, columns)])
    return p._replace(a=p.a[rows], b=p.b[columns], costs=costs)


def _equal_samples(n: int, share: float, seed: int) -> Problem:
    costs = cdist(*np.random.default_rng(seed).normal(size=(2, n, 2)), "sqeuclidean")
    even, reg = np.full(n, 1 / n), share * float(np.median(costs))
    return Problem(seed, "normal", "balanced", even, even, costs, None, reg, None, 1e-6)


@workload("equal-samples", sizes=[200, 1000])
def equal_samples(n: int) -> Steps:
    """Three pairs of normal 2-D samples of equal size, with uniform weights, squared cost and `reg`
    as a share of the median cost. Times are totals, to an L1 error of 1e-6 in both marginals as
    NumPy measures it. On each problem a peer gets the quickest of its methods (POT's plain,
    stabilized and log-domain ones; RegOT's `ssns` and `splr`). A peer that has not arrived in 100
    times fastot's time is stopped and charged that, so its ratio is then a lower bound."""
    for share in (0.01, 0.001):
        yield from _race(f"{n:,} points, {share}", [_equal_samples(n, share, k) for k in range(3)])


@workload("equal-sinkhorn", sizes=[], tracked=[200, 1000], counts="sweeps")
def equal_sinkhorn(n: int) -> Steps:
    """One of the sharper problems of equal-samples, for the regression suites."""
    problem = _equal_samples(n, 0.001, 0)
    yield Race(lambda: _fastot(problem).cost, count=lambda: _fastot(problem).n_iter)


@workload("census-families", sizes=list(FAMILIES))
def families(family: str) -> Steps:
    """Twelve balanced problems of each family of the census, of 5 to 500 points, with the census's
    `reg` and `tol`. The rules are those of equal-samples. Problems that fastot reports to be past
    the limit of float64 are left out."""
    seeds = itertools.count(_FIRST_SEED + list(FAMILIES).index(family), len(FAMILIES))
    problems = (draw(seed, _LARGEST) for seed in seeds)
    with warnings.catch_warnings(action="ignore", category=fastot.ConvergenceWarning):
        usable = (p for p in problems if p.rho is None and _fastot(p).converged)
        chosen = list(itertools.islice(usable, _PROBLEMS))
    yield from _race(family, chosen)
