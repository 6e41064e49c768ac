"""Many dimensions, few to many, and assignments.

The clouds are normal, with uniform weights and squared cost.
"""

import functools
import itertools

import numpy as np
from scipy.spatial.distance import cdist

import fastot
from bench import data
from bench.peers import ENTROPIC_TOLERANCE, assignment_peers, pot_exact, pot_sinkhorn
from bench.spec import Figure, Peer, Race, Steps, workload
from fastot import compat

_DIMENSIONS = 768
_ASSIGNMENTS = {
    "random costs": data.random_costs,
    "clouds": lambda n: data.cloud_problem(n, n)[2],
    "near-identical clouds": lambda n: data.noisy_copy_costs(n, 0.01),
}


@workload("embeddings", sizes=[2000], tracked=[300])
def embeddings(n: int) -> Steps:
    """2,000 + 2,000 normal points in 768 dimensions, with uniform weights and squared cost. Both
    sides start from the points: fastot's time includes `Points`, and POT's includes `ot.dist`.
    `reg` is a share of the median cost, and POT stops at an L2 error of 1e-6/√n."""
    (x, y), even = data.normal_points(n, n, _DIMENSIONS), data.even(n)
    points = functools.partial(fastot.Points, x, y, "sqeuclidean")
    pot = Peer("POT", "ot", lambda ot: pot_exact(ot, even, even, ot.dist(x, y)), 3)
    yield Race(lambda: fastot.emd(None, None, points(), n_jobs=1).cost, [pot], "exact")

    def entropic(share: float, median: float) -> Race:
        reg = share * median
        return Race(
            lambda: fastot.sinkhorn(None, None, points(), reg, n_jobs=1).cost,
            [Peer("POT", "ot", lambda ot: pot_sinkhorn(ot, even, even, ot.dist(x, y), reg), 3)],
            f"Sinkhorn, `reg` {share}",
            tolerance=ENTROPIC_TOLERANCE,
        )

    median = float(np.median(cdist(x, y, "sqeuclidean")))
    yield entropic(0.05, median)
    yield entropic(0.005, median)


@workload("dist", sizes=[2000], tracked=[300])
def dist(n: int) -> Steps:
    """`compat.dist` on the points of embeddings, in float64."""
    x, y = data.normal_points(n, n, _DIMENSIONS)
    yield Race(lambda: compat.dist(x, y), [Peer("POT", "ot", lambda ot: ot.dist(x, y), 0.8)])


def _label(n: int, m: int) -> str:
    return f"{n:,} to {m:,}"


@workload("few-to-many", sizes=[(10, 30_000), (30_000, 10)], tracked=[(10, 3000)])
def few_to_many(shape: tuple[int, int]) -> Steps:
    """Sinkhorn between 10 and 30,000 normal 2-D points at `reg=0.1`, with uniform weights and the
    squared cost as an array. POT stops at an L2 error of 1e-6/√m, for m targets."""
    problem = data.cloud_problem(*shape)
    yield Race(
        lambda: fastot.sinkhorn(*problem, 0.1, n_jobs=1).cost,
        [Peer("POT", "ot", lambda ot: pot_sinkhorn(ot, *problem, 0.1), 2)],
        _label(*shape),
        tolerance=ENTROPIC_TOLERANCE,
    )


def _optimality_error(a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> float:
    """The worst of the plan's marginal error, and its cost's relative gap to a lower bound."""
    result = fastot.emd(a, b, cost)
    plan, f = result.plan, result.potentials[0]
    bound = a @ f + b @ (cost - f[:, None]).min(axis=0)
    gaps = np.array([np.vdot(plan, cost), result.cost]) / bound - 1
    return max(
        *np.abs(gaps), np.abs(plan.sum(axis=1) - a).sum(), np.abs(plan.sum(axis=0) - b).sum()
    )


def _exact_race(n: int, m: int, *, with_pot: bool) -> Race:
    problem = data.cloud_problem(n, m)
    pot = Peer("POT", "ot", lambda ot: pot_exact(ot, *problem))
    return Race(
        lambda: fastot.emd(*problem).cost,
        [pot] if with_pot else [],
        _label(n, m),
        warm_up=lambda: fastot.emd(*data.cloud_problem(min(n, 3000), min(m, 3000))),
    )


@workload("few-to-many-exact", sizes=[(2, 30_000), (30_000, 2), (10, 30_000)], tracked=[(2, 5000)])
def few_to_many_exact(shape: tuple[int, int]) -> Steps:
    """Exact transport between such clouds, and its growth for ten times as many points on the
    larger side. POT would take minutes there, so NumPy checks that answer by its marginals and by
    its relative gap to a lower bound."""
    larger = [10 * size if size == max(shape) else size for size in shape]
    small = yield _exact_race(*shape, with_pot=True)
    large = yield _exact_race(*larger, with_pot=False)
    growth = large.seconds["fastot"] / small.seconds["fastot"]
    yield Figure(f"{_label(*larger)}: growth", growth, "×", at_most=20)
    error = _optimality_error(*data.cloud_problem(*larger))
    yield Figure(f"{_label(*larger)}: error", error, at_most=1e-9, judges=True)


@workload(
    "assignment",
    sizes=list(itertools.product(_ASSIGNMENTS, (128, 500, 1000, 2500))),
    tracked=list(itertools.product(_ASSIGNMENTS, [500])),
)
def assignment(case: tuple[str, int]) -> Steps:
    """Uniform weights and equal sizes, with the cost as an array for everyone: independent uniform
    costs, two normal 2-D clouds, and a cloud against its shuffled copy with a noise of 0.01. The
    peers are lapx's `lapjvh` and SciPy's `linear_sum_assignment`."""
    kind, n = case
    cost = _ASSIGNMENTS[kind](n)
    peers = assignment_peers(cost, 1)
    yield Race(lambda: fastot.emd(None, None, cost).cost, peers, f"{kind}, {n:,}×{n:,}")
