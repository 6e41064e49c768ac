"""The first, cheapest bound: sketches of the items, where the cost has a geometry to sketch."""

from dataclasses import dataclass

import numpy as np

from fastot._kernels.base.types import Floats, Singles, frozen
from fastot._kernels.model.items import Items
from fastot._kernels.neighbors.sketch import (
    View,
    as_queries,
    compare_sketches,
    new_sketches,
    sketch_items,
)
from fastot._metrics.pairs import Pairs
from fastot._model.geometry import Geometry
from fastot._runtime import threads

_FEATURES = 64  # of a sketch, unless the points have more coordinates
_LANDMARKS = 4
_MOST_STRETCH = 1e12  # Queries that are this much wider than the items would overflow float32.


@dataclass(frozen=True)
class Sketches:
    """The indexed items' sketches, and the box that holds their points."""

    view: View
    values: Singles
    box: Floats  # (2, d)

    def compare(self, pairs: Pairs, block: range, span: float, n_jobs: int, out: Singles) -> None:
        """Write bounds from a block of queries to all items, in units of `span`."""
        geometry, view = pairs.geometry, self.view
        form = (geometry.record.norm, geometry.record.degree) if geometry.axes else (1, 1)
        factor = view.length ** form[1] * geometry.ground.scale / span
        if factor < 1 / _MOST_STRETCH:
            return
        queries = _sketch(view, _points(pairs.geometry, 0), pairs.engine.x, block, n_jobs)
        queries, items = as_queries(queries, len(block)), frozen(self.values)
        # Every feature, and every sum of them, is rounded by a part in 2**24 of at most the span.
        rule = form, _frozen(view), factor, 2.0**-22 * (items.shape[1] + 8)
        threads.run(lambda team: compare_sketches(team, rule, queries, items, out), n_jobs)


def _box_of(points: Floats) -> Floats:
    """The least and the greatest of each coordinate."""
    return np.array([points.min(axis=0), points.max(axis=0)])


def _frozen(view: View) -> View:
    return view._replace(centre=frozen(view.centre), axes=frozen(view.axes))


def _points(geometry: Geometry, side: int) -> Floats:
    """Where one side's bins are. In a metric matrix, distances to far-apart bins stand in."""
    ground = geometry.ground
    if geometry.axes:
        return ground.y if side else ground.x
    landmarks = [int(ground.x[0].argmax())]
    while len(landmarks) < _LANDMARKS:
        landmarks.append(int(ground.x[landmarks].min(axis=0).argmax()))
    return frozen(np.ascontiguousarray(ground.x[landmarks].T))


def _sketch(view: View, points: Floats, items: Items, run: range, n_jobs: int) -> Singles:
    view, out = _frozen(view), new_sketches(view, len(run))
    threads.run(lambda team: sketch_items(team, view, points, items, run.start, out), n_jobs)
    return out


def _has_sketches(geometry: Geometry) -> bool:
    if not geometry.axes:
        return geometry.is_metric
    ground = geometry.ground
    return geometry.record.norm > 0 and ground.power == 1 and not ground.periods.size


def sketch(pairs: Pairs, n_jobs: int) -> Sketches | None:
    """Sketch the items of ``pairs.y``, if their cost allows it."""
    geometry = pairs.geometry
    if not _has_sketches(geometry):
        return None
    points = _points(geometry, 1)
    # Clouds share the geometry with this call's queries, whose points come first.
    box = _box_of(points if pairs.y.points is None else points[-len(pairs.y.points) :])
    d = points.shape[1]
    axes, frames = np.eye(d) if 2 * d <= _FEATURES else np.empty((d, 0)), 1
    if not geometry.axes:  # No move changes the distance to a landmark by more than its cost.
        frames = d
    elif d == 2 and geometry.record.norm == 2:
        axes, frames = np.vstack([axes, np.array([[1, 1], [1, -1]]) / np.sqrt(2)]), 2
    length = float(np.linalg.norm(box[1] - box[0])) or 1e-150
    view = View(box.mean(axis=0), length, axes, frames, max(1, _FEATURES // len(axes)))
    return Sketches(view, _sketch(view, points, pairs.engine.y, range(len(pairs.y)), n_jobs), box)
