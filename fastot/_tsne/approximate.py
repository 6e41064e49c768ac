"""The approximate search among dense vectors, which checks its own recall."""

import math

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Singles, frozen
from fastot._kernels.exact.boxes import Stopped
from fastot._kernels.tsne.cells import PANEL, Cells, Queries, nearest_centres, search_cells
from fastot._kernels.tsne.neighbors import Heaps
from fastot._runtime.memory import row_blocks
from fastot._runtime.team import Team

RECALL = 0.97  # on the sample, so that it is at least 0.95 on all queries
_SAMPLE = 600  # queries
_TRAINERS, _ROUNDS = 40, 6  # of k-means: the points for each cell, and Lloyd's iterations
_FAR = 1e30


def empty_heaps(count: int, k: int) -> Heaps:
    return Heaps(np.full((count, k), np.inf), np.full((count, k), np.iinfo(np.int32).max, np.int32))


class Index:
    """The points, grouped into about √n cells."""

    def __init__(self, team: Team, points: Floats, seed: int) -> None:
        self.team, self.points, self.rng = team, points, np.random.default_rng(seed)
        n, count = len(points), math.isqrt(len(points))
        trainers = points[self.rng.choice(n, min(n, _TRAINERS * count), replace=False)]
        self.origin, self.margin = np.median(trainers, axis=0), 1 - 2.0**-22 * (points.shape[1] + 4)
        self.centres = self._k_means(trainers, count)
        self.home = self._nearest(points, self.centres)
        order, sizes = self.home.argsort(kind="stable"), np.bincount(self.home, minlength=count)
        padded = sizes + -sizes % PANEL
        starts, members = padded.cumsum() - padded, np.zeros(padded.sum(), np.uint32)
        members[np.arange(n) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)] = order
        own = frozen(points[members])
        self.cells = Cells(
            self._panels(self.centres), starts, sizes, members, own, self._panels(own)
        )

    def _factors(self, points: Floats, left: bool) -> Singles:
        """|x - y|² is the product of (-2x, |x|², 1) and (y, 1, |y|²). The norms leave a margin."""
        out = np.ones((len(points), points.shape[1] + 2), np.float32)
        for rows in row_blocks(*points.shape):
            centred = points[rows] - self.origin
            out[rows, :-2] = -2 * centred if left else centred
            out[rows, -1 - left] = self.margin * np.einsum("id,id->i", centred, centred)
        return out

    def _panels(self, points: Floats) -> Singles:
        padding = np.zeros((-len(points) % PANEL, points.shape[1] + 2), np.float32)
        padding[:, -1] = _FAR
        factors = np.concatenate([self._factors(points, False), padding])
        return factors.reshape(-1, PANEL, factors.shape[1]).transpose(0, 2, 1).ravel()

    def _nearest(self, points: Floats, centres: Floats) -> Indices:
        out = np.zeros(len(points), np.uint32)
        nearest_centres(self.team, self._factors(points, True), self._panels(centres), out)
        return out

    def _k_means(self, points: Floats, count: int) -> Floats:
        from scipy.sparse import csr_array

        centres, each = points[:count].copy(), np.arange(len(points))
        for _ in range(_ROUNDS):
            home = self._nearest(points, centres)
            sums = csr_array((np.ones(each.size), (home, each)), (count, each.size)) @ points
            sizes = np.bincount(home, minlength=count)
            centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
        return centres

    def _search(self, queries: Floats, rows: np.ndarray, probes: int, heaps: Heaps) -> None:
        factors, own = self._factors(queries[rows], True), queries is self.points
        asked = Queries(rows.astype(np.uint32), frozen(queries), factors, own, probes)
        if not search_cells(self.team, asked, self.cells, heaps):
            raise Stopped

    def calibrate(self, queries: Floats, heaps: Heaps) -> tuple[int, float]:
        """Search all cells for a sample of the queries, and leave their neighbours in `heaps`.

        Return the fewest probes that find a share RECALL of these, and the share of the points that
        so many cells hold.
        """
        rows = self.rng.choice(len(queries), min(_SAMPLE, len(queries)), replace=False)
        self._search(queries, rows, len(self.centres), heaps)
        distances = np.array([np.square(self.centres - queries[i]).sum(axis=1) for i in rows])
        order = distances.argsort(axis=1, kind="stable")
        ranks = np.take_along_axis(order.argsort(axis=1), self.home[heaps.labels[rows]], 1)
        probes = 1 + int(np.quantile(ranks, RECALL, method="higher"))
        self.searched = rows
        return probes, self.cells.sizes[order[:, :probes]].sum(axis=1).mean() / len(self.points)

    def search(self, queries: Floats, probes: int, heaps: Heaps) -> None:
        """Fill the rest of `heaps`. A query whose cells hold too few points searches more."""
        home = self.home if queries is self.points else self._nearest(queries, self.centres)
        rows = home.argsort(kind="stable")
        rows = rows[~np.isin(rows, self.searched)]
        while rows.size:
            self._search(queries, rows, min(probes, len(self.centres)), heaps)
            rows, probes = rows[heaps.squared[rows, 0] == np.inf], 4 * probes
            heaps.squared[rows], heaps.labels[rows] = empty_heaps(1, 1)
