"""The dense search for neighbours, one region of the data at a time.

Float32 cannot tell apart points that are much closer to each other than to their frame's centre.
So each large cluster that lies far from the rest gets a centre and a frame of its own. A **region**
is the points that are nearest to one centre, and most data has only one. The regions decide the
time of a search, but never which neighbours it finds.
"""

from collections.abc import Iterator

import numpy as np

from fastot._kernels.base.nearest import Nearest
from fastot._kernels.base.types import Floats, Indices
from fastot._kernels.tsne.neighbors import search_dense
from fastot._runtime.memory import row_blocks
from fastot._runtime.team import Stopped, Team
from fastot._tsne.bulk import squared_lengths
from fastot._tsne.frame import Frame, rounding

_MOST_PROBES = 256
_POINTS_A_PROBE = 128
_CLUSTER_PROBES = 4  # A cluster with fewer is quick to measure in full.
_BLUR = 0.1  # the share of a cluster's squared spacing that rounding may hide


def _squared_distances(points: Floats, centre: Floats) -> Floats:
    blocks = row_blocks(*points.shape)
    return np.concatenate([squared_lengths(points[rows] - centre) for rows in blocks])


def choose_centres(points: Floats) -> list[Floats]:
    """The median of some random probes, and a probe in each cluster that is too far from it."""
    n, d = points.shape
    count = min(n, max(n // _POINTS_A_PROBE, 2 * _CLUSTER_PROBES), _MOST_PROBES)
    probes = points[np.random.default_rng(0).choice(n, count, replace=False)]
    centres = [np.median(probes, axis=0)]
    if n < _CLUSTER_PROBES * _POINTS_A_PROBE:
        return centres
    between = np.array([_squared_distances(probes, probe) for probe in probes])
    spacing = np.sort(np.where(between > 0, between, np.inf))[:, _CLUSTER_PROBES - 2]
    to_centre = _squared_distances(probes, centres[0])
    for k in spacing.argsort():
        if rounding(d) * to_centre[k] > _BLUR * spacing[k]:
            centres.append(probes[k])
            to_centre = np.minimum(to_centre, between[k])
    return centres


def _nearest_centre(points: Floats, centres: list[Floats]) -> tuple[Indices, Floats]:
    """Each point's region, and its distances to all centres."""
    if len(centres) == 1:
        return np.zeros(len(points), np.uint32), np.zeros((1, len(points)))
    distances = np.sqrt([_squared_distances(points, centre) for centre in centres])
    return distances.argmin(axis=0), distances


def _where(chosen: np.ndarray) -> Indices:
    return np.flatnonzero(chosen).astype(np.uint32)


def _visitors(
    home: Indices, distances: Floats, nearest: Nearest
) -> Iterator[tuple[int, Indices, bool]]:
    """Yield (a region, the queries that must search it, whether it is their own), own ones first.

    By the triangle inequality, no point of a region is nearer to a query than half the difference
    between its distances to that centre and to its own. The margins cover rounding and underflow.
    """
    for k in range(len(distances)):
        yield k, _where(home == k), True
    to_home = distances.min(axis=0)
    for k in range(len(distances)):
        reach = (to_home + 2 * np.sqrt(nearest.values[:, 0])) * (1 + 1e-6) + 1e-150
        yield k, _where((home != k) & (distances[k] <= reach)), False


def search_regions(
    team: Team, points: Floats, queries: Floats, nearest: Nearest, is_progress: bool = True
) -> None:
    """Fill `nearest` for each query. If the queries are `points`, each leaves itself out."""
    centres, own = choose_centres(points), queries is points
    region, distances = _nearest_centre(points, centres)
    home, distances = (region, distances) if own else _nearest_centre(queries, centres)
    for k, asking, at_home in _visitors(home, distances, nearest):
        members = _where(region == k)
        if not (members.size and asking.size):
            continue
        frame = Frame(points, members, centres[k])
        arranged = frame.arranged(team, points, members)
        data = frame.leaves(points, *arranged)
        arranged = arranged if own and at_home else frame.arranged(team, queries, asking)
        blocks = frame.blocks(queries, *arranged, own, at_home and is_progress)
        if not search_dense(team, blocks, data, nearest):
            raise Stopped
