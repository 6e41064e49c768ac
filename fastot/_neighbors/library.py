"""The indexed items, and what is prepared of them once for all queries."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.model.survey import magnitudes
from fastot._metrics.metrics import Metric
from fastot._model.collection import Collection
from fastot._model.distances import Named
from fastot._model.geometry import Geometry
from fastot._model.point_sets import point_geometry
from fastot._neighbors.sketches import Sketches
from fastot._runtime import memory

_ROOM = 16  # indexed points for each that a query may have. More queries repay a copy of all.


def _is_ordinary(geometry: Geometry) -> bool:
    """Whether its points need no rescaling, even beside other such points."""
    largest, least = magnitudes(geometry.ground.x)
    reach = 1e40 ** (1 / max(geometry.ground.power, 1))
    return not geometry.shift and largest < reach and least > 1e-100


@dataclass(frozen=True)
class _Staged(Collection):
    """Clouds whose points, as the kernels take them, lie behind some room for those of queries."""

    stage: Floats = field(kw_only=True)

    def after(self, points: Floats, cost: Named) -> Geometry:
        own, room = point_geometry(points, None, cost), len(self.stage) - self.bins.size
        if len(points) > room or not _is_ordinary(own):
            return super().after(points, cost)
        self.stage[room - len(points) : room] = own.ground.x
        both = frozen(self.stage[room - len(points) :])
        return replace(own, ground=own.ground._replace(x=both, y=both))


class Library:
    """The items of an index under its metric."""

    def __init__(self, metric: Metric, items: Collection) -> None:
        self.metric, self.items = metric, items
        self.sketches: Sketches | None = None  # made by the first query that can use them
        self._idle: list[Collection] | None = None

    def _stage(self) -> Collection:
        items, cost = self.items, self.metric.cost
        if type(items) is not Collection or not isinstance(cost, Named) or not items.bins.size:
            return items
        assert items.points is not None
        room = max(len(items.points) // _ROOM, 256)
        for rows in memory.row_blocks(*items.points.shape):
            if not _is_ordinary(part := point_geometry(given := items.points[rows], None, cost)):
                return items
            if not rows.start:
                stage = np.empty((room + len(items.points), part.axes))
            stage[room:][rows] = part.ground.x
        if part.ground.x is given:  # One copy serves for both.
            self.items = items = replace(items, points=frozen(stage[room:]))
        return _Staged(**vars(items), stage=stage)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Collection]:
        """The items for one search. Only one search at a time can put its queries beside them."""
        idle = self._idle = [self._stage()] if self._idle is None else self._idle
        try:
            items = idle.pop()
        except IndexError:
            items = self.items
        try:
            yield items
        finally:
            idle.extend([items] * isinstance(items, _Staged))

    def __reduce__(self) -> tuple[type, tuple[Metric, Collection]]:
        return Library, (self.metric, self.items)
