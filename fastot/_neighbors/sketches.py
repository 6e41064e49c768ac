"""The first, cheapest bound: sketches of the items, where the cost has a geometry to sketch."""

from dataclasses import dataclass

import numpy as np

from fastot._kernels.base.types import Floats, Singles, frozen
from fastot._kernels.model.items import Items
from fastot._kernels.neighbors.duals import Margin
from fastot._kernels.neighbors.sketch import (
    Comparison,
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
_SAMPLE = 256  # points that place the view
_LANDMARK_RANGE = 1e6  # times the usual distance. The rounding of a longer one would swamp it.


@dataclass(frozen=True)
class Sketches:
    """The indexed items' sketches, and the box that holds their points."""

    view: View
    values: Singles
    margins: Singles  # A bound gives up that of each of its two items.
    box: Floats  # (2, d): the least and the greatest of each coordinate

    def compare(self, pairs: Pairs, block: range, span: float, n_jobs: int, out: Singles) -> None:
        """Write bounds from a block of queries to all items, in units of `span`."""
        geometry, view, (norm, degree) = pairs.geometry, self.view, _form(pairs.geometry)
        factor = min(view.length**degree * geometry.ground.scale / span, 1.0)
        points = _points(geometry, geometry.ground.x)
        queries, margins = _sketch(view, pairs, points, pairs.engine.x, block, n_jobs)
        queries = as_queries(queries, len(block))
        rule = Comparison(view, norm, degree, factor, queries, margins, self.values, self.margins)
        threads.run(lambda team: compare_sketches(team, rule, out), n_jobs)


def margin_for(pairs: Pairs, terms: int) -> Margin:
    """For sums of so many terms. An entropic plan's marginals are also off by up to its tol."""
    return Margin(2.0**-23 * (terms + 16), 2.0**-50 * (terms + 16) + 4 * pairs.solver.tol)


def _form(geometry: Geometry) -> tuple[int, int]:
    """The norm and the degree of the distance between sketches."""
    return (geometry.record.norm, geometry.record.degree) if geometry.axes else (1, 1)


def _points(geometry: Geometry, own: Floats) -> Floats:
    """One side's `own` points. In a metric matrix, distances to far-apart bins stand in."""
    ground = geometry.ground
    if geometry.axes:
        return own
    landmarks = [int(ground.x[0].argmax())]
    while len(landmarks) < _LANDMARKS:
        landmarks.append(int(ground.x[landmarks].min(axis=0).argmax()))
    distances = np.ascontiguousarray(ground.x[landmarks].T)
    return frozen(np.minimum(distances, _LANDMARK_RANGE * np.median(distances, axis=0).min()))


def _sketch(
    view: View, pairs: Pairs, points: Floats, items: Items, run: range, n_jobs: int
) -> tuple[Singles, Singles]:
    """The sketches of a run of one side's items, and their margins."""
    out = new_sketches(view, run)
    threads.run(lambda team: sketch_items(team, view, points, items, out), n_jobs)
    norm, degree = _form(pairs.geometry)
    sizes = (np.abs(out.values) ** norm).sum(axis=1, dtype=float).ravel() / view.slabs
    reaches = out.reaches * points.shape[1] ** (1 / norm - 1 / 2)
    if not pairs.geometry.axes:  # The triangle inequality holds up to the distances' rounding.
        reaches += view.centre.max() / view.length
    rounding = margin_for(pairs, out.values.shape[1]).rounding
    stray = margin_for(pairs, items.widest + points.shape[1]).stray
    margins = 4 * (rounding * sizes ** (degree / norm) + stray * reaches**degree)
    return out.values, margins.astype(np.float32)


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
    bins = _points(geometry, geometry.ground.y)
    # Clouds share the geometry with this call's queries, whose points come first.
    points = bins if pairs.y.points is None else bins[-len(pairs.y.points) :]
    box, d = np.array([points.min(axis=0), points.max(axis=0)]), points.shape[1]
    axes, frames = np.eye(d) if 2 * d <= _FEATURES else np.empty((d, 0)), 1
    if not geometry.axes:  # No move changes the distance to a landmark by more than its cost.
        frames = d
    elif d == 2 and geometry.record.norm == 2:
        axes, frames = np.vstack([axes, np.array([[1, 1], [1, -1]]) / np.sqrt(2)]), 2
    # Medians place the view, so that float32 resolves the bulk of the points, whatever the rest.
    sample = points[np.linspace(0, len(points) - 1, min(len(points), _SAMPLE)).astype(int)]
    centre = np.median(sample, axis=0)
    radii = np.abs(sample - centre).max(axis=1)
    length = float(np.median(radii[radii > 0]) if radii.any() else np.ptp(box, axis=0).max())
    view = View(centre, max(length, 1e-150), axes, frames, max(1, _FEATURES // len(axes)))
    values, margins = _sketch(view, pairs, bins, pairs.engine.y, range(len(pairs.y)), n_jobs)
    return Sketches(view, values, margins, box)
