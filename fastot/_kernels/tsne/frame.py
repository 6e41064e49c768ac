"""Vectors laid out for the search in `neighbors`: in principal axes, in k-d order, in float32."""

import itertools

import numpy as np

from fastot._kernels.base.simd import WIDTH
from fastot._kernels.base.types import Floats, Indices, Singles, frozen
from fastot._kernels.tsne.neighbors import BLOCK, Blocks, Leaves
from fastot._kernels.tsne.ordering import LEAF, arrange, node_spans
from fastot._runtime.memory import row_blocks
from fastot._runtime.team import Team

_FIRST_STAGE = 14
_MOST_AXES_TO_ROTATE = 1024
_FRAME_SAMPLE = 4096


class Frame:
    """Centred principal axes, in which a few leading coordinates tell most of a distance."""

    def __init__(self, points: Floats) -> None:
        n, d = points.shape
        sample = points[:: 1 + n // _FRAME_SAMPLE]
        self.centre = sample.mean(axis=0)
        self.axes = None
        if d <= min(_MOST_AXES_TO_ROTATE, n // 8):
            centred = sample - self.centre
            self.axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1].copy()
        self.cuts = [0]
        while self.cuts[-1] < d:
            self.cuts.append(d if self.axes is None else min(d, 2 * self.cuts[-1] or _FIRST_STAGE))

    def arranged(self, team: Team, points: Floats) -> tuple[Indices, Singles]:
        """The k-d order of the points, and their coordinates in it, padded to whole blocks."""
        n, d = points.shape
        turned = np.zeros((n, max(d, WIDTH)), np.float32)
        for rows in row_blocks(n, d):
            centred = points[rows] - self.centre
            turned[rows, :d] = centred if self.axes is None else centred @ self.axes
        order = np.arange(n, dtype=np.uint32)
        arrange(team, frozen(turned[:, : 2 * WIDTH].copy()), node_spans(n), order)
        return order, turned[np.pad(order, (0, -n % BLOCK), mode="edge")]

    def _sketch(self, turned: Singles, as_query: bool) -> Singles:
        """Stage by stage, |x − y|² = [−2x, 1, |x|²]·[y, |y|², 1], for a query x and a point y."""
        shrink = np.float32(1 - (2 * self.cuts[-1] + 32) * 2.0**-23)  # covers float32's rounding
        parts, one = [], np.ones((len(turned), 1), np.float32)
        for first, last in itertools.pairwise(self.cuts):
            x = turned[:, first:last]
            norm = shrink * np.einsum("ij,ij->i", x, x)[:, None]
            parts += [-2 * x, one, norm] if as_query else [x, norm, one]
        return np.hstack(parts)

    def blocks(self, points: Floats, order: Indices, turned: Singles) -> Blocks:
        sketches = _runs(self._sketch(turned, True), BLOCK)
        leading = _runs(turned[:, :WIDTH], BLOCK).transpose(0, 2, 1).copy()
        boxes = _boxes(turned, BLOCK)
        return Blocks(frozen(points), order, sketches, boxes, leading)

    def leaves(self, points: Floats, order: Indices, turned: Singles) -> Leaves:
        turned = turned[: len(order) + -len(order) % LEAF]
        sketches = _runs(self._sketch(turned, False), LEAF).transpose(0, 2, 1).copy()
        stages = np.cumsum(np.diff(self.cuts) + 2, dtype=np.int64)
        return Leaves(frozen(points), order, sketches, _boxes(turned, LEAF), stages)


def _runs(rows: Singles, length: int) -> Singles:
    return rows.reshape(-1, length, rows.shape[1])


def _boxes(turned: Singles, length: int) -> Singles:
    """The bounds of the leading coordinates in each run of points, widened for rounding."""
    leading = _runs(turned[:, :WIDTH], length)
    slack = 1e-6 * np.abs(_runs(turned, length)).max(axis=(1, 2))[:, None]
    return np.stack([leading.min(axis=1) - slack, leading.max(axis=1) + slack], axis=1)
