"""Pairs of items, solved by sorting them along lines."""

import numpy as np

from fastot._kernels.base.types import Floats, Ints
from fastot._kernels.exact.line import Line, Slices, Slicing, add_costs, slice_items
from fastot._kernels.model.ground import SQEUCLIDEAN
from fastot._kernels.model.items import Items
from fastot._model.geometry import Geometry
from fastot._runtime import threads
from fastot._runtime.progress import Advance
from fastot._runtime.team import Team

_SORTED_AT_ONCE = 1 << 21  # projected bins, unless one direction has more
_QUICK_STEPS = 1 << 18


class _Chosen:
    """The distinct items on one side of a list of pairs."""

    def __init__(self, points: Floats, items: Items, wanted: Ints) -> None:
        self.points, self.items = points, items
        self.indices, self.places = np.unique(wanted, return_inverse=True)
        sizes = items.starts[self.indices + 1] - items.starts[self.indices]
        self.starts, self.widest = np.concatenate([[0], sizes.cumsum()]), int(sizes.max())

    def slices(self, team: Team, directions: Floats) -> Slices:
        count = len(directions)
        out = Slices(self.starts, count, Line(*np.empty((2, count * self.starts[-1]))))
        slice_items(
            team, Slicing(self.points, directions, self.items, self.indices, self.widest, out)
        )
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
    ground, n_threads, sums = geometry.ground, threads.count(n_jobs), np.zeros(pairs.shape[1])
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

    quick = sums.size * steps * len(directions) <= _QUICK_STEPS
    threads.run(job, n_threads, advance_by_merges, quick=quick)
    with np.errstate(over="ignore"):
        return sums / len(directions) * ground.scale * geometry.unit
