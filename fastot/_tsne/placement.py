"""New points into a fixed map.

Point i minimises KL(pᵢ‖qᵢ) with qᵢ normalised over the map alone, so no new point feels another,
and its place does not depend on its batch.
"""

from dataclasses import dataclass

import numpy as np

from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.tsne.descent import COORDS, at_rest, move
from fastot._kernels.tsne.repulsion import probe
from fastot._kernels.tsne.tree import Tree, new_tree
from fastot._runtime.team import Team
from fastot._stored import Stored
from fastot._tsne import fast, forces, matrices
from fastot._tsne.matrices import Csr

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
        tree = None
        if self.with_tree:
            tree = new_tree(len(coords))
            fast.sort_tree(team, tree, coords)
            fast.fit_tree(team, tree, coords, self.dof, _ANGLE)
        places = np.empty((P.shape[0], coords.shape[1]))
        widest = int(np.diff(P.indptr).max(initial=1)) * coords.shape[1]
        height = max(1, min(_BATCH, _BATCH_ENTRIES // widest))
        for first in range(0, len(places), height):
            rows = slice(first, first + height)
            places[rows] = self._descend(team, coords, tree, P[rows])
        return places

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

    def _descend(self, team: Team, coords: Floats, tree: Tree | None, P: Csr) -> Floats:
        neighbors, rows = coords[P.indices], matrices.row_of_entries(P)
        start = self._start(P, neighbors, rows)
        state = at_rest(start)
        places, push, mass = state[COORDS], np.zeros(start.shape), np.zeros(len(start))
        for _ in range(_STEPS):
            offsets = places.take(rows, axis=0) - neighbors
            strength = P.data / (1 + sum(axis * axis for axis in offsets.T) / self.dof)
            pull = np.add.reduceat(offsets * strength[:, None], P.indptr[:-1])
            if tree is None:
                _, push, mass, _ = forces.exact_sums(team, places, coords, None, self.dof)
            else:
                probe(team, tree, frozen(places), self.dof, (push, mass))
            push /= np.maximum(mass, fast.LEAST_TRUSTED_MASS)[:, None]
            if not move(team, state, pull, push, (_RATE, _RATE / self.exaggeration, _MOMENTUM)):
                raise KeyboardInterrupt
        return places
