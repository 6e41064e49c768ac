"""Pairs of items, solved by sorting them along lines."""

import numpy as np

from fastot import _problem
from fastot._collection import Collection
from fastot._geometry import Geometry
from fastot._kernels import status
from fastot._kernels.ground import SQEUCLIDEAN
from fastot._kernels.line import Line, Slices, add_costs, slice_items
from fastot._kernels.pairs import Items
from fastot._kernels.types import Floats, Ints
from fastot._pairs import Shortfall
from fastot._runtime import threads
from fastot._runtime.lanes import Team
from fastot._runtime.progress import Advance

_SORTED_AT_ONCE = 1 << 21  # projected bins, unless one direction has more
_QUICK_STEPS = 1 << 18


class _Chosen:
    """The distinct items on one side of a list of pairs."""

    def __init__(self, points: Floats, items: Items, wanted: Ints) -> None:
        self.points, self.items = points, items
        self.indices, self.places = np.unique(wanted, return_inverse=True)
        if self.indices[0] < 0 or self.indices[-1] >= items.totals.size:
            raise IndexError("an item's index is out of range")
        sizes = items.starts[self.indices + 1] - items.starts[self.indices]
        self.starts, self.widest = np.concatenate([[0], sizes.cumsum()]), int(sizes.max())

    def slices(self, team: Team, directions: Floats) -> Slices:
        count = len(directions)
        out = Slices(self.starts, count, Line(*np.empty((2, count * self.starts[-1]))))
        slice_items(team, self.points, directions, self.items[:3], self.indices, self.widest, out)
        return out


def mean_costs(
    directions: Floats,
    geometry: Geometry,
    items: tuple[Items, Items],
    pairs: Ints,
    n_jobs: int | None,
    advance: Advance,
) -> Floats:
    """The mean over the directions of each pair's cost at unit mass; infinite if it overflows."""
    ground, lanes, sums = geometry.ground, threads.count(n_jobs), np.zeros(pairs.shape[1])
    if not sums.size:
        return sums
    x, y = _Chosen(ground.x, items[0], pairs[0]), _Chosen(ground.y, items[1], pairs[1])
    places, steps = np.array([x.places, y.places], np.int64), x.widest + y.widest
    at_once = max(1, _SORTED_AT_ONCE // int(x.starts[-1] + y.starts[-1]))
    handful, merges = 1 + 4096 // (steps * len(directions)), 0

    def job(team: Team) -> None:
        for first in range(0, len(directions), at_once):
            some = directions[first : first + at_once]
            sides = x.slices(team, some), y.slices(team, some)
            if not add_costs(team, ground.kind == SQEUCLIDEAN, *sides, places, handful, sums):
                break

    def advance_by_merges(count: int) -> None:
        nonlocal merges
        if advance is not None:
            advance((merges + count) // len(directions) - merges // len(directions))
        merges += count

    if sums.size * steps * len(directions) <= _QUICK_STEPS:
        with threads.team(1) as team:
            job(team)
        advance_by_merges(sums.size * len(directions))
    else:
        threads.run(job, lanes, advance_by_merges)
    with np.errstate(over="ignore"):
        return sums / len(directions) * ground.scale * geometry.unit


class SlicedPairs:
    """Values of `Sliced`, behind the interface of `Pairs`."""

    def __init__(
        self, directions: Floats, geometry: Geometry, x: Collection, y: Collection, y_first_bin: int
    ) -> None:
        self.directions, self.geometry, self.x, self.y = directions, geometry, x, y
        self.y_first_bin, self.symmetric = y_first_bin, geometry.is_symmetric
        self.shortfall = Shortfall()

    def solve(
        self, rows: Ints, columns: Ints, n_jobs: int | None, advance: Advance = None
    ) -> Floats:
        """The values of ``x[rows[k]]`` against ``y[columns[k]]``."""
        items = self.x.items(), self.y.items(self.y_first_bin)
        pairs = np.array([rows, columns], np.int64)
        values = mean_costs(self.directions, self.geometry, items, pairs, n_jobs, advance)
        if not np.isfinite(values).all():
            i, j = pairs[:, np.isfinite(values).argmin()]
            _problem.refuse_outcome(status.OVERFLOW, f"{self.x.name}[{i}] onto {self.y.name}[{j}]")
        return values
