"""New points into a fixed map.

Point i minimises KL(pᵢ‖qᵢ) with qᵢ normalised over the map alone, so no new point feels another,
and its place does not depend on its batch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.tsne.descent import StepRates, at_rest, move
from fastot._kernels.tsne.repulsion import probe
from fastot._kernels.tsne.tree import MapTree, new_tree
from fastot._runtime.team import Stopped, Team
from fastot._stored import Stored
from fastot._tsne import fast, forces, matrices
from fastot._tsne.matrices import Csr

_Repulsion = Callable[[Floats], tuple[Floats, Floats]]  # from places to their push and sum of w

_CANDIDATES = 8
_STEPS, _RATE, _MOMENTUM = 80, 0.25, 0.7
_ANGLE = 0.4
_BATCH, _BATCH_ENTRIES = 4096, 1 << 22  # points, and coordinates of their neighbours


@dataclass(frozen=True)
class Placement(Stored):
    """The forces that made a map, for points that come later."""

    _stored_as = "placement"
    dof: float
    exaggeration: float
    with_tree: bool

    def __call__(self, team: Team, coords: Floats, P: Csr) -> Floats:
        """The places of points whose p(j|i) over the map's points are the sorted rows of `P`."""
        repulsion: _Repulsion = partial(self._repel_exactly, team, coords)
        if self.with_tree:
            tree = new_tree(len(coords))
            fast.sort_tree(team, tree, coords)
            fast.fit_tree(team, tree, coords, self.dof, _ANGLE)
            repulsion = partial(self._repel_by_tree, team, tree)
        places = np.empty((P.shape[0], coords.shape[1]))
        widest = int(np.diff(P.indptr).max(initial=1)) * coords.shape[1]
        height = max(1, min(_BATCH, _BATCH_ENTRIES // widest))
        for first in range(0, len(places), height):
            rows = slice(first, first + height)
            places[rows] = self._descend(team, coords, repulsion, P[rows])
        return places

    def _repel_exactly(self, team: Team, coords: Floats, places: Floats) -> tuple[Floats, Floats]:
        sums = forces.exact_sums(team, places, coords, None, self.dof)
        return sums.push, sums.mass

    def _repel_by_tree(self, team: Team, tree: MapTree, places: Floats) -> tuple[Floats, Floats]:
        push, mass = np.zeros(places.shape), np.zeros(len(places))
        probe(team, tree, frozen(places), self.dof, push, mass)
        return push, mass

    def _start(self, P: Csr, neighbors: Floats, rows: np.ndarray) -> Floats:
        """The best of each point's likeliest neighbours. A mean could lie between two clusters."""
        starts, counts = P.indptr[:-1], np.diff(P.indptr)
        likeliest = np.lexsort((-P.data, rows))
        best, least = neighbors[likeliest[starts]], np.full(len(starts), np.inf)
        for rank in range(_CANDIDATES):
            candidate = neighbors[likeliest[starts + np.minimum(rank, counts - 1)]]
            squared = ((candidate[rows] - neighbors) ** 2).sum(axis=1)
            penalty = squared if self.dof == np.inf else np.log1p(squared / self.dof)
            cost = np.add.reduceat(P.data * penalty, starts)
            best[cost < least], least = candidate[cost < least], np.minimum(cost, least)
        return best

    def _descend(self, team: Team, coords: Floats, repulsion: _Repulsion, P: Csr) -> Floats:
        neighbors, rows = coords[P.indices], matrices.row_of_entries(P)
        motion = at_rest(self._start(P, neighbors, rows))
        places, rates = motion.coords, StepRates(_RATE, _RATE / self.exaggeration, _MOMENTUM)
        for _ in range(_STEPS):
            offsets = places.take(rows, axis=0) - neighbors
            strength = P.data / (1 + sum(axis * axis for axis in offsets.T) / self.dof)
            pull = np.add.reduceat(offsets * strength[:, None], P.indptr[:-1])
            push, mass = repulsion(places)
            push /= np.maximum(mass, fast.LEAST_TRUSTED_MASS)[:, None]
            if not move(team, motion, pull, push, rates):
                raise Stopped
        return places
