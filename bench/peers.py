"""POT's two solvers at their best, for workloads that call them pair by pair."""

import math
from typing import Any

import numpy as np

ENTROPIC_TOLERANCE = 1e-5  # between two costs whose marginals are each off by up to 1e-6

_ENOUGH_PIVOTS, _ENOUGH_SWEEPS = 10**9, 10**6


def pot_exact(ot: Any, a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> float:
    return ot.emd2(a, b, cost, numItermax=_ENOUGH_PIVOTS)


def pot_sinkhorn(
    ot: Any, a: np.ndarray, b: np.ndarray, cost: np.ndarray, reg: float, stop: float | None = None
) -> float:
    """POT stops on an L2 error. The default `stop` is the one that implies an L1 error of 1e-6."""
    stop = stop or 1e-6 / math.sqrt(len(b))
    return ot.sinkhorn2(a, b, cost, reg, stopThr=stop, numItermax=_ENOUGH_SWEEPS)
