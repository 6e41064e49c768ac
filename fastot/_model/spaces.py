"""Items that each have their own square costs, as Gromov-Wasserstein compares them."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from fastot._kernels.base.types import Floats, Ints, frozen
from fastot._kernels.gromov.pairs import SpaceList
from fastot._kernels.gromov.slopes import Space
from fastot._kernels.model.ground import of_matrix
from fastot._model.collection import Collection
from fastot._model.geometry import Geometry, absent_costs
from fastot._runtime import memory

_BYTES_AN_ENTRY = 72  # of a plan, with its slopes and their working copies


@dataclass(frozen=True)
class Spaces(Collection):
    """A collection with the costs within each item, laid end to end. No bin is empty."""

    _stored_as = "spaces"
    costs: Floats = field(kw_only=True)

    @classmethod
    def of(cls, spaces: list[Space], name: str) -> "Spaces":
        starts = np.cumsum([0] + [space.weights.size for space in spaces], dtype=np.int64)
        shares = np.concatenate([np.empty(0)] + [space.weights for space in spaces])
        costs = np.concatenate([np.empty(0)] + [space.costs.ravel() for space in spaces])
        bins, totals = np.arange(shares.size, dtype=np.uint32), np.ones(len(spaces))
        return cls(name, starts, bins, shares, totals, (), 0.0, costs=frozen(costs))


class InnerCosts(Geometry):
    """The geometry of two `Spaces`: there are costs within each item, and none between two."""

    def __init__(self, x: Spaces, y: Spaces) -> None:
        super().__init__(of_matrix(absent_costs((x.bins.size or 1, y.bins.size or 1)), 1.0))
        both = [x] if y is x else [x, y]
        sizes = np.concatenate([np.diff(items.starts) for items in both])
        starts, corners = (np.cumsum(np.r_[0, own], dtype=np.int64) for own in (sizes, sizes**2))
        weights = np.concatenate([items.shares for items in both])
        costs = np.concatenate([items.costs for items in both])
        keys = [
            content(Space(costs[corners[k] : corners[k + 1]], weights[starts[k] : starts[k + 1]]))
            for k in range(sizes.size)
        ]
        rank = {key: place for place, key in enumerate(sorted(set(keys)))}
        self.items = SpaceList._make(map(frozen, (starts, weights, corners, costs)))
        self.ranks: Ints = np.array([rank[key] for key in keys], np.int64)  # by their `content`
        self.y_first, self.is_symmetric = 0 if y is x else len(x), True


def content(space: Space) -> tuple[int, bytes]:
    """An order on items by their content alone, in which only equal ones tie."""
    digest = hashlib.sha256((space.costs + 0.0).data)  # The sum turns -0 into 0.
    digest.update(space.weights.data)
    return space.weights.size, digest.digest()


def require_room(n: int, m: int, count: int = 1) -> None:
    """Raise unless so many solves fit in memory at once."""
    size = count * (_BYTES_AN_ENTRY * n * m + 16 * m * m)
    memory.require(size, f"Gromov-Wasserstein on {n:,} by {m:,} bins", "sample fewer points")
