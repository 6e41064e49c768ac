"""The approximate search among dense vectors, whose recall the exact search checks."""

import math

import numpy as np

from fastot._kernels.base.matmul import PANEL_BYTES
from fastot._kernels.base.nearest import Nearest
from fastot._kernels.base.types import Floats, Indices, Ints, frozen
from fastot._kernels.tsne import cells as kernels
from fastot._kernels.tsne.cells import PANEL, Homes, Queries, Voronoi
from fastot._kernels.tsne.neighbors import FARTHEST
from fastot._runtime.team import Stopped, Team
from fastot._tsne.bulk import squared_lengths
from fastot._tsne.regions import search_regions

RECALL = 0.97  # on a sample, so that it is at least 0.95 on all points
_REMOTE = 0.02  # of the points
_SAMPLES = 600, 200  # of the usual points, and of the remote ones
_TRAINERS, _ROUNDS = 40, 6  # of k-means: the points for each cell, and Lloyd's iterations
_HANDICAP = 1.5  # in spreads
_LEAST_SPREAD = 2.0**-800  # so that no distance whose square underflows float64 is ruled out


def empty_heaps(count: int, k: int) -> Nearest:
    labels = np.full((count, k), np.iinfo(np.int32).max, np.int32)
    return Nearest(np.full((count, k), np.inf), labels)


def _panels(rows: np.ndarray) -> np.ndarray:
    """The rows as the right factor of a product in `matmul`."""
    width = PANEL_BYTES // rows.itemsize
    padded = np.zeros((len(rows) + -len(rows) % width, rows.shape[1]), rows.dtype)
    padded[: len(rows)] = rows
    return padded.reshape(-1, width, rows.shape[1]).transpose(0, 2, 1).ravel()


def _cells(points: Floats, centres: Floats, home: Indices) -> Voronoi:
    """Lay out the points of each centre that has any."""
    (n, d), sizes = points.shape, np.bincount(home, minlength=len(centres))
    centres, sizes = centres[sizes > 0], sizes[sizes > 0]
    padded = sizes + -sizes % PANEL
    starts, members = padded.cumsum() - padded, np.zeros(padded.sum(), np.uint32)
    places = np.arange(n) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    members[places] = home.argsort(kind="stable")
    own, panels = frozen(points[members]), np.empty(members.size * (d + 2), np.float32)
    scales, margin = np.empty(len(centres)), 1 - 2.0**-22 * (d + 4)
    for cell, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        y = own[start : start + size] - centres[cell]
        spread = np.median(squared_lengths(y))
        scales[cell] = max(spread, _LEAST_SPREAD) ** -0.5
        y *= scales[cell]
        y.clip(-FARTHEST, FARTHEST, out=y)
        factors = np.ones((size, d + 2), np.float32)
        factors[:, :d], factors[:, -1] = y, margin * squared_lengths(y)
        panels[start * (d + 2) : (start + padded[cell]) * (d + 2)] = _panels(factors)
    return Voronoi(centres, _panels(centres), scales, margin, starts, sizes, members, own, panels)


class Index:
    """The points in about √n cells, and how many of these a query must search for k neighbours.

    That is measured on samples of the points, so a query's neighbours do not depend on its batch.
    The points farthest from any centre need more cells, and are too few to show in a plain sample.
    So these **remote** ones have a sample and a number of probes of their own.
    """

    def __init__(self, team: Team, points: Floats, k: int, seed: int) -> None:
        self.team, self.points, rng = team, points, np.random.default_rng(seed)
        n, count = len(points), math.isqrt(len(points))
        trainers = points[rng.choice(n, min(n, _TRAINERS * count), replace=False)]
        centres = self._k_means(trainers, count)
        self.homes = self._nearest(points, centres)
        self.cells = _cells(points, centres, self.homes.cells)
        self.remote = np.quantile(self.homes.squared, 1 - _REMOTE, method="lower")
        usual, remote = (
            rng.choice(rows, min(size, rows.size), replace=False)
            for rows, size in zip(self._groups(self.homes), _SAMPLES, strict=True)
        )
        sample = points[np.concatenate([usual, remote])]
        true = empty_heaps(len(sample), min(k + 1, n))  # Each finds itself too.
        search_regions(team, points, sample, true, is_progress=False)
        reach, cut = true.values[:, :1], usual.size
        # Noise in many dimensions brings every centre nearer than its points, by about the cell's
        # spread. That is at most half of a usual neighbour's squared distance.
        self.handicaps = _HANDICAP * np.minimum(self.cells.scales**-2, np.median(reach[:cut]) / 2)
        probes, met = self._calibrate(sample[:cut], reach[:cut], k, 2 + 3 * k * count // n)
        self.probes = probes, self._calibrate(sample[cut:], reach[cut:], k, probes)[0]
        self.share = float(met.mean()) / n  # of the points, that a usual query meets

    def _nearest(self, points: Floats, centres: Floats) -> Homes:
        out = Homes(np.zeros(len(points), np.uint32), np.zeros(len(points)))
        kernels.nearest_centres(self.team, frozen(points), _panels(centres), len(centres), out)
        return out

    def _k_means(self, points: Floats, count: int) -> Floats:
        """Centres move by the mean offset, which keeps a far value that all their points share."""
        from scipy.sparse import csr_array

        centres, each = points[:count].copy(), np.arange(len(points))
        for _ in range(_ROUNDS):
            home = self._nearest(points, centres).cells
            means = csr_array((1 / np.bincount(home)[home], (home, each)), (count, each.size))
            centres += means @ (points - centres[home])
        return centres

    def _groups(self, homes: Homes) -> tuple[Indices, Indices]:
        """The usual queries and the remote ones, each cell by cell."""
        rows = homes.cells.argsort(kind="stable").astype(np.uint32)
        is_remote = homes.squared[rows] > self.remote
        return rows[~is_remote], rows[is_remote]

    def _search(
        self, queries: Floats, rows: Indices, probes: int, heaps: Nearest, is_progress: bool
    ) -> Ints:
        """Return the number of points in the cells that each query searched."""
        own, met = queries is self.points, np.zeros(len(queries), np.int64)
        asked = Queries(rows, frozen(queries), own, probes, self.handicaps, heaps, met, is_progress)
        if not kernels.search_cells(self.team, asked, self.cells):
            raise Stopped
        return met

    def _calibrate(self, sample: Floats, reach: Floats, k: int, probes: int) -> tuple[int, Ints]:
        """Raise `probes` until they find RECALL of the k neighbours that lie within `reach`."""
        rows, count = np.arange(len(sample), dtype=np.uint32), len(self.cells.sizes)
        while True:
            found, probes = empty_heaps(rows.size, min(k + 1, len(self.points))), min(probes, count)
            met = self._search(sample, rows, probes, found, is_progress=False)
            missed = np.count_nonzero(found.values > reach * (1 + 1e-13))
            if missed <= (1 - RECALL) * k * rows.size or probes == count:
                return probes, met
            probes = math.ceil(1.2 * probes)

    def search(self, queries: Floats, heaps: Nearest) -> None:
        """Fill `heaps` with each query's neighbours. If the queries are the points, with others."""
        homes = self.homes if queries is self.points else self._nearest(queries, self.cells.centres)
        for rows, probes in zip(self._groups(homes), self.probes, strict=True):
            self._search(queries, rows, probes, heaps, is_progress=True)
