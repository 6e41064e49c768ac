"""The sliced transport cost."""

import functools
from typing import Any, NoReturn

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import Projected
from fastot._metrics.metrics import Metric
from fastot._metrics.pairs import Pairs
from fastot._model import inputs
from fastot._model.collection import Collection
from fastot._model.costs import Grid, Points
from fastot._model.distances import Distance, Named, distance_of, is_distance, read_distance
from fastot._runtime import memory


class Sliced(Metric):
    """The mean exact cost between two items' projections on lines through the origin.

    With unit directions θ₁..θₖ, the value is (1/k)·Σ emd(θ·a, θ·b), for items scaled to mass 1. It
    takes O(k·n·log n), never exceeds `EMD`, and equals it on a line. Under "euclidean",
    `gram` is positive semi-definite for every `gamma`.

    Parameters
    ----------
    cost : Grid, Points, str or Distance
        As in `EMD`, but not an array, which has no points to project. A gap t on a line costs
        abs(t) under "euclidean" and "cityblock", and t² under "sqeuclidean"; no root is taken.
        Under "cosine", points are scaled to length 1 and the cost is t²/2; "correlation" centres
        them first. A power applies to that cost, which must stay convex. Periodic axes and the
        other distances are refused.
    n_projections : int
        The number of directions.
    random_state : int
        Their seed. All pairs get the same directions.

    Examples
    --------
    >>> import fastot
    >>> metric = fastot.Sliced("sqeuclidean", n_projections=60)
    >>> round(metric([[0, 0, 0]], [[1, 2, 2]]), 9)  # 9 over three dimensions
    3.0
    """

    _stored_as = "Sliced"
    n_projections: int
    random_state: int

    def __init__(
        self, cost: Grid | Points | Named, *, n_projections: int = 50, random_state: int = 0
    ) -> None:
        if is_distance(cost):
            cost = read_distance(cost, "cost")
        elif not isinstance(cost, Grid | Points):
            raise TypeError(
                "cost must be a Grid, a Points or a distance, since an array of costs has no "
                "points to project; pass Points(x), or use EMD"
            )
        self._set_cost(cost)
        _require_lines(distance_of(cost if isinstance(cost, Named) else cost.metric))
        self._set(
            n_projections=inputs.integer(n_projections, "n_projections"),
            random_state=inputs.integer(random_state, "random_state", 0),
        )

    @property
    def _normalizes(self) -> bool:
        return True

    def _pairs(self, x: Collection, y: Collection) -> Pairs:
        geometry, first_bin = self._place(x, y)
        lines = directions(geometry.ground.x.shape[1], self.n_projections, self.random_state)
        return Pairs(Projected(lines), geometry, x, y, first_bin)

    def transport(self, a: Any, b: Any) -> NoReturn:
        """Raise `TypeError`: each direction has a plan of its own, and none has the mean's cost."""
        raise TypeError(
            "Sliced averages over many plans, so no one Transport is behind its value; "
            "use EMD(metric.cost).transport(a, b) for a plan"
        )


def _require_lines(distance: Distance) -> None:
    record = distance._record
    if not record.norm:
        why = "a gap on a straight line says too little about it"
    elif distance.period is not None:
        why = "a projection on a straight line does not wrap around"
    elif record.degree * distance.power < 1:
        why = "sorting does not solve a line under a concave cost"
    else:
        return
    raise ValueError(f"Sliced cannot serve {distance!r}, since {why}; use EMD or Sinkhorn")


@functools.lru_cache(maxsize=4)
def directions(axes: int, count: int, seed: int) -> Floats:
    """(count, axes) unit vectors. They estimate the uniform mean better than independent ones."""
    rng = np.random.default_rng(seed)
    if axes > 1:  # Drawing them takes about four copies.
        memory.require(32 * count * axes, f"n_projections={count:,}", "use fewer")
    if axes == 1:
        vectors = np.ones((1, 1))
    elif axes == 2:  # one in each sector of the half circle
        angles = (np.arange(count) + rng.random(count)) * (np.pi / count)
        vectors = np.column_stack([np.cos(angles), np.sin(angles)])
    else:  # random orthonormal frames
        width = min(axes, count)
        frames = np.linalg.qr(rng.normal(size=(-(-count // width), axes, width))).Q
        vectors = frames.transpose(0, 2, 1).reshape(-1, axes)[:count]
    return inputs.floats(vectors, "directions")
