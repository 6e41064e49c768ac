"""The peers that several workloads share, each at its best."""

import math
import warnings
from typing import Any

import numpy as np

from bench.spec import Peer

ENTROPIC_TOLERANCE = 1e-5  # between two costs whose marginals are each off by up to 1e-6

_ENOUGH_PIVOTS, _ENOUGH_SWEEPS = 10**9, 10**6
_PATIENT_SWEEPS = 5000


def pot_exact(ot: Any, a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> float:
    return ot.emd2(a, b, cost, numItermax=_ENOUGH_PIVOTS)


def pot_sinkhorn(
    ot: Any, a: np.ndarray, b: np.ndarray, cost: np.ndarray, reg: float, stop: float | None = None
) -> float:
    """POT stops on an L2 error. The default `stop` is the one that implies an L1 error of 1e-6."""
    stop = stop or 1e-6 / math.sqrt(len(b))
    return ot.sinkhorn2(a, b, cost, reg, stopThr=stop, numItermax=_ENOUGH_SWEEPS)


def pot_if_converged(ot: Any, a: np.ndarray, b: np.ndarray, cost: np.ndarray, reg: float) -> Any:
    """`pot_sinkhorn` for a problem that may be beyond POT: None if it underflows or crawls."""
    stop = 1e-6 / math.sqrt(len(b))
    with warnings.catch_warnings(action="ignore"):
        value, log = ot.sinkhorn2(
            a, b, cost, reg, stopThr=stop, numItermax=_PATIENT_SWEEPS, log=True
        )
    return value if log["err"] and log["err"][-1] < stop else None


def pot_sweeps(
    ot: Any, a: np.ndarray, b: np.ndarray, cost: np.ndarray, reg: float, sweeps: int
) -> np.ndarray:
    """A fixed number of sweeps. POT scales `b` first, so these are fastot's from `b` to `a`."""
    return ot.sinkhorn2(a, b, cost, reg, stopThr=0, numItermax=sweeps, warn=False)


def numpy_sweeps(
    rows: np.ndarray, columns: np.ndarray, cost: np.ndarray, reg: float, sweeps: int
) -> np.ndarray:
    """`pot_sweeps` for each of `rows`, as the textbook's loop on one kernel."""
    kernel = np.exp(-cost / reg)
    weighted, values = kernel * cost, []
    for a in rows:
        u = np.ones((len(a), columns.shape[1]))
        for _ in range(sweeps):
            v = columns / (kernel.T @ u)
            u = a[:, None] / (kernel @ v)
        values.append((u * (weighted @ v)).sum(axis=0))
    return np.array(values)


def assignment_peers(cost: np.ndarray, target: float | None = None) -> list[Peer]:
    """The solvers of the assignment problem. Their matchings are priced outside the timer."""

    def mean_cost(matching: tuple[np.ndarray, np.ndarray]) -> float:
        return cost[matching].mean()

    return [
        Peer("lapx", "lap", lambda lap: lap.lapjvh(cost, return_cost=False), target, mean_cost),
        Peer(
            "SciPy",
            "scipy.optimize",
            lambda lib: lib.linear_sum_assignment(cost),
            target,
            mean_cost,
        ),
    ]
