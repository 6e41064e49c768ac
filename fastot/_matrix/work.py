"""The work on one tile of a matrix."""

import copy
import time
from collections.abc import Generator

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._matrix.order import Order, Pace
from fastot._metrics.metrics import Metric
from fastot._metrics.pairs import Shortfall
from fastot._model.collection import Collection
from fastot._runtime.progress import Advance

LARGEST_TILE = 1 << 18  # pairs
_LARGEST_EXPONENT = 709


class TileSolver:
    """A distance matrix, or with `gamma` its kernel. Several threads may call it at once."""

    def __init__(self, metric: Metric, x: Collection, y: Collection, gamma: float | None) -> None:
        self.pairs, self.gamma = metric._pairs(x, y), gamma
        self.order = Order((len(x), len(y)), y is x and self.pairs.engine.symmetric)

    def __call__(
        self, tile: range, n_jobs: int, advance: Advance = None
    ) -> tuple[Floats, Shortfall]:
        pairs = copy.copy(self.pairs)
        pairs.shortfall = Shortfall()
        values = pairs.solve(*self.order.places(tile), n_jobs, advance)
        if self.gamma is None:
            return values, pairs.shortfall
        if -self.gamma * float(values.min()) > _LARGEST_EXPONENT:
            raise ValueError("exp(-gamma * distance) overflows for negative distances; lower gamma")
        with np.errstate(over="ignore", under="ignore"):
            return np.exp(-self.gamma * values), pairs.shortfall


def solve_here(
    job: TileSolver, left: range, pace: Pace, n_jobs: int, advance: Advance
) -> Generator[tuple[range, tuple[Floats, Shortfall]], None, None]:
    """Yield (tile, its result) for the pairs numbered `left`, in order."""
    while left:
        tile, left, start = left[: pace.size], left[pace.size :], time.perf_counter()
        result = job(tile, n_jobs, advance)
        pace.observe(len(tile), time.perf_counter() - start)
        yield tile, result
