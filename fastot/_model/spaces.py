"""Items that each have their own square costs, as Gromov-Wasserstein compares them."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Ints, frozen
from fastot._kernels.gromov.pairs import SpaceList
from fastot._kernels.model.ground import of_matrix
from fastot._model.collection import Collection
from fastot._model.distances import Named
from fastot._model.geometry import Geometry, absent_costs
from fastot._model.labelling import Labels
from fastot._model.point_sets import point_geometry
from fastot._runtime import memory
from fastot._stored import State

_BYTES_AN_ENTRY = 88  # of two plans, with their slopes and working copies
ABSENT = frozen(np.empty((0, 0)))


class Item(NamedTuple):
    """An array that an item lacks is ABSENT."""

    costs: Floats  # A large cloud under squared distances has none.
    weights: Floats  # with a sum of 1
    features: Floats = ABSENT
    points: Floats = ABSENT  # of any cloud whose low rank can be used

    def filled(self) -> "Item":
        """Without its empty bins."""
        if self.weights.all():
            return self
        kept = self.weights > 0
        costs = self.costs[np.ix_(kept, kept)] if self.costs.size else ABSENT
        rows = (
            frozen(x[kept]) if x.size else x for x in (self.weights, self.features, self.points)
        )
        return Item(frozen(costs), *rows)

    def content(self) -> tuple[int, bytes]:
        """An order on items by their content alone, in which only equal ones tie."""
        own = self.costs if self.costs.size else self.points
        digest = hashlib.sha256((own + 0.0).data)  # The sum turns -0 into 0.
        digest.update(self.weights.data)
        if self.features.size:
            digest.update((self.features + 0.0).data)
        return self.weights.size, digest.digest()


def _end_to_end(parts: list[Floats]) -> tuple[Ints, Floats]:
    """Where each part starts, and all their entries."""
    starts = np.cumsum([0, *map(len, parts)], dtype=np.int64)
    return frozen(starts), frozen(np.concatenate([np.empty(0), *parts]))


@dataclass(frozen=True)
class Spaces(Collection):
    """A collection of `members` with no empty bin. Its `item_labels` are those of the features."""

    _stored_as = "spaces"
    _version = 2
    members: tuple[Item, ...] = field(kw_only=True)

    @classmethod
    def of(cls, members: list[Item], name: str, labels: Labels = ()) -> "Spaces":
        starts, shares = _end_to_end([item.weights for item in members])
        bins, totals = np.arange(shares.size, dtype=np.uint32), np.ones(len(members))
        fields = name, starts, bins, shares, totals, (), 0.0, None, None, labels
        return cls(*fields, members=tuple(members))

    def _state(self) -> State:
        return super()._state() | {"members": tuple(map(tuple, self.members))}

    def _restore(self, state: State) -> None:
        members = tuple(Item._make(map(frozen, arrays)) for arrays in state["members"])
        super()._restore(state | {"members": members})


class InnerCosts(Geometry):
    """The geometry of two `Spaces`: costs within each item, and a distance `between` features."""

    def __init__(self, x: Spaces, y: Spaces, between: Named | None) -> None:
        super().__init__(of_matrix(absent_costs((x.bins.size or 1, y.bins.size or 1)), 1.0))
        self.members = members = x.members if y is x else x.members + y.members
        starts, weights = _end_to_end([item.weights for item in members])
        corners, costs = _end_to_end([item.costs.ravel() for item in members])
        ground, unit = self.ground._replace(x=ABSENT, y=ABSENT), 0.0
        if between is not None and members:
            stacked = frozen(np.concatenate([item.features for item in members]))
            features = point_geometry(stacked, None, between)
            ground, unit = features.ground, features.unit
        self.items = SpaceList(starts, weights, corners, costs, ground, unit)
        self.point_axes = np.array([item.points.shape[1] for item in members], np.int64)
        keys = [item.content() for item in members]
        rank = {key: place for place, key in enumerate(sorted(set(keys)))}
        self.ranks: Ints = np.array([rank[key] for key in keys], np.int64)
        self.y_first, self.is_symmetric = 0 if y is x else len(x), True


def require_room(n: int, m: int, count: int = 1) -> None:
    """Raise unless so many solves fit in memory at once."""
    size = count * (_BYTES_AN_ENTRY * n * m + 24 * m * m + 8 * n * n)
    instead = 'sample fewer points, or use Points under "sqeuclidean", which need no such arrays'
    memory.require(size, f"Gromov-Wasserstein on {n:,} by {m:,} bins", instead)
