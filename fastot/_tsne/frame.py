"""Vectors laid out for the exact search: in principal axes, in k-d order, in float32."""

import itertools
import math

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Singles, frozen
from fastot._kernels.tsne.neighbors import BLOCK, FARTHEST, LEADING, Blocks, Leaves
from fastot._kernels.tsne.ordering import LEAF, arrange, node_spans
from fastot._runtime.memory import row_blocks
from fastot._runtime.team import Team

_FIRST_STAGE = 14
_MOST_AXES_TO_ROTATE = 1024
_FRAME_SAMPLE = 4096
_LEAST_RADIUS = 2.0**-400  # so that no distance whose square underflows float64 is ruled out


def rounding(d: int) -> float:
    """The share of two squared lengths that covers float32's error in a squared distance."""
    return (2 * d + 32) * 2.0**-23


class Frame:
    """Principal axes about a centre, in which a few leading coordinates tell most of a distance.

    The axes and the scale suit the bulk of the points, whatever their outliers. Coordinates that
    would overflow are clipped, which lengthens no distance.
    """

    def __init__(self, points: Floats, members: Indices, centre: Floats) -> None:
        n, d = len(members), points.shape[1]
        sample = points[members[:: 1 + n // _FRAME_SAMPLE]] - centre
        radii = np.abs(sample).max(axis=1)
        typical = max(np.median(radii[radii > 0]), _LEAST_RADIUS) if radii.any() else 1.0
        self.centre, self.scale, self.axes = centre, 2.0 ** -math.frexp(typical)[1], None
        if d <= min(_MOST_AXES_TO_ROTATE, n // 8):
            sample /= np.maximum(radii, 4 * typical)[:, None]  # No far point outweighs the rest.
            sample -= sample.mean(axis=0)
            self.axes = np.linalg.eigh(sample.T @ sample)[1][:, ::-1].copy()
        self.cuts = [0]
        while self.cuts[-1] < d:
            self.cuts.append(d if self.axes is None else min(d, 2 * self.cuts[-1] or _FIRST_STAGE))

    def arranged(self, team: Team, points: Floats, members: Indices) -> tuple[Indices, Singles]:
        """The `members` in k-d order, and their coordinates in it, padded to whole blocks."""
        n, d = len(members), points.shape[1]
        turned = np.zeros((n, max(d, LEADING)), np.float32)
        for rows in row_blocks(n, d):
            centred = points[members[rows]]
            centred -= self.centre
            centred *= self.scale
            centred.clip(-FARTHEST, FARTHEST, out=centred)
            turned[rows, :d] = centred if self.axes is None else centred @ self.axes
        order = np.arange(n, dtype=np.uint32)
        arrange(team, frozen(turned[:, : 2 * LEADING].copy()), node_spans(n), order)
        return members[order], turned[np.pad(order, (0, -n % BLOCK), mode="edge")]

    def _sketch(self, turned: Singles, as_query: bool) -> Singles:
        """Stage by stage, |x − y|² = [−2x, 1, |x|²]·[y, |y|², 1], for a query x and a point y."""
        shrink = np.float32(1 - rounding(self.cuts[-1]))
        parts, one = [], np.ones((len(turned), 1), np.float32)
        for first, last in itertools.pairwise(self.cuts):
            x = turned[:, first:last]
            norm = shrink * np.einsum("ij,ij->i", x, x)[:, None]
            parts += [-2 * x, one, norm] if as_query else [x, norm, one]
        return np.hstack(parts)

    def blocks(
        self, points: Floats, order: Indices, turned: Singles, skip_self: bool, are_new: bool
    ) -> Blocks:
        sketches = _runs(self._sketch(turned, True), BLOCK)
        leading = _runs(turned[:, :LEADING], BLOCK).transpose(0, 2, 1).copy()
        boxes = _boxes(turned, BLOCK)
        return Blocks(frozen(points), order, sketches, boxes, leading, skip_self, are_new)

    def leaves(self, points: Floats, order: Indices, turned: Singles) -> Leaves:
        turned = turned[: len(order) + -len(order) % LEAF]
        sketches = _runs(self._sketch(turned, False), LEAF).transpose(0, 2, 1).copy()
        stages = np.cumsum(np.diff(self.cuts) + 2, dtype=np.int64)
        return Leaves(frozen(points), order, sketches, _boxes(turned, LEAF), stages, self.scale**2)


def _runs(rows: Singles, length: int) -> Singles:
    return rows.reshape(-1, length, rows.shape[1])


def _boxes(turned: Singles, length: int) -> Singles:
    """The bounds of the leading coordinates in each run of points, widened for rounding."""
    leading = _runs(turned[:, :LEADING], length)
    slack = 1e-6 * np.abs(_runs(turned, length)).max(axis=(1, 2))[:, None]
    return np.stack([leading.min(axis=1) - slack, leading.max(axis=1) + slack], axis=1)
