"""The fast method's forces, in float32 and in up to three dimensions."""

import math

import numpy as np

from fastot._kernels.base.types import Floats, Indices, frozen
from fastot._kernels.tsne import attraction, repulsion
from fastot._kernels.tsne.ordering import arrange
from fastot._kernels.tsne.tree import MapTree, fit, new_tree
from fastot._kernels.tsne.walk import survey
from fastot._runtime.team import Team
from fastot._tsne.forces import ExactForces, Forces, exact_forces, exact_sums
from fastot._tsne.matrices import Csr

LARGEST_DOF = 100.0  # Nearer to the Gaussian, the tail is too steep for a tree to help.
LEAST_TRUSTED_MASS = 1e-15  # Below this, float32 may have lost weights to underflow.

# A cell's summary serves while the cell looks smaller than an angle. An audit narrows the angle
# wherever the forces cancel so nearly that the usual one would miss 2%.
_USUAL_ANGLE = {1: 0.35, 2: 0.55, 3: 0.7}
_NARROWEST_ANGLE, _ANGLE_FOR_DIVERGENCE = 0.05, 0.2
_AUDIT_EVERY, _AUDIT_POINTS, _AUDIT_TOLERANCE = 20, 128, 0.012
_CORE = 0.25  # the squared length, over dof, within which the kernel counts as smooth

_SORT_COST = 250  # for a point, in direct interactions
_MOST_ITERATIONS_UNSORTED = 50
_RENUMBER_AT = (0, 30, 100, 250)
_MOST_POINTS_FOR_EXACT_Z = 5000


def sort_tree(team: Team, tree: MapTree, coords: Floats) -> None:
    """Order the tree's points for tight cells."""
    arrange(team, frozen(coords.astype(np.float32)), tree.spans, tree.order)


def fit_tree(team: Team, tree: MapTree, coords: Floats, dof: float, angle: float) -> None:
    """Summarise the cells. A lighter tail varies faster across a cell, so it narrows the angle."""
    fit(team, tree, frozen(coords), angle * min(1.0, 2 / (1 + dof)), _CORE * dof)


class TreeForces(ExactForces):
    """Attraction along the edges of P, and repulsion from a tree."""

    def __init__(self, P: Csr, dof: float, n_components: int) -> None:
        super().__init__(P, dof)
        n = P.shape[0]
        self._edges, self._lengths = attraction.new_edges(P.indptr)
        self._tree, self._order = new_tree(n), np.arange(n, dtype=np.uint32)
        self._packed = np.zeros((n, 4 if n_components == 3 else 2), np.float32)
        self._pull, self._push = np.zeros((2, n, n_components))
        self._angle, self._calls = _USUAL_ANGLE[n_components], 0
        self._least_work = self._wasted = math.inf

    def prepare(self, team: Team, coords: Floats, iteration: int) -> Indices | None:
        if iteration not in _RENUMBER_AT:
            return None
        # Number the points as the tree orders them, so that neighbours are close in memory.
        self._sort(team, coords)
        order, n = self._tree.order.copy(), len(coords)
        self._tree.order[:] = np.arange(n)
        self._order, place = self._order[order], np.empty(n, np.uint32)
        place[self._order] = np.arange(n)
        np.cumsum(self._lengths[self._order], out=self._edges.starts[1:])
        attraction.renumber(team, self._rows, self._order, place, self._edges)
        return order

    def __call__(self, team: Team, coords: Floats) -> Forces:
        attraction.attract(team, self._edges, frozen(coords), self._packed, self._dof, self._pull)
        self._refit(team, coords)
        z = repulsion.repel(team, self._tree, self._dof, self._push)
        if z < LEAST_TRUSTED_MASS:
            return exact_forces(team, coords, None, self._dof)._replace(pull=self._pull)
        if self._calls % _AUDIT_EVERY == 0:
            z = self._audit(team, coords, z)
        self._calls += 1
        return Forces(self._pull, self._push, z)

    def log_z(self, team: Team, coords: Floats) -> float:
        if len(coords) > _MOST_POINTS_FOR_EXACT_Z:
            return self._log_z_at(team, coords, _ANGLE_FOR_DIVERGENCE)
        return super().log_z(team, coords)

    def rough_log_z(self, team: Team, coords: Floats) -> float:
        return self._log_z_at(team, coords, self._angle)

    def _log_z_at(self, team: Team, coords: Floats, angle: float) -> float:
        z = self._repel(team, coords, angle)
        return math.log(z) if z >= LEAST_TRUSTED_MASS else super().log_z(team, coords)

    def _refit(self, team: Team, coords: Floats) -> None:
        """Cells loosen as points move, so sort anew once that would cost as much as a sort.

        The cost is surveyed beforehand: one pass over a tree that has burst can take O(n²).
        """
        fit_tree(team, self._tree, coords, self._dof, self._angle)
        work = survey(self._tree)
        self._least_work = min(self._least_work, work)
        self._wasted += work - self._least_work + _SORT_COST / _MOST_ITERATIONS_UNSORTED
        if self._wasted > _SORT_COST:
            self._sort(team, coords)

    def _sort(self, team: Team, coords: Floats) -> None:
        sort_tree(team, self._tree, coords)
        fit_tree(team, self._tree, coords, self._dof, self._angle)
        self._least_work, self._wasted = survey(self._tree), 0.0

    def _repel(self, team: Team, coords: Floats, angle: float) -> float:
        fit_tree(team, self._tree, coords, self._dof, angle)
        return repulsion.repel(team, self._tree, self._dof, self._push)

    def _audit(self, team: Team, coords: Floats, z: float) -> float:
        """Hold the push against exact sums at points all over the tree, and adjust the angle.

        Repeats the repulsion until it passes, and returns its Z.
        """
        n, widest = len(coords), _USUAL_ANGLE[coords.shape[1]]
        sample = self._tree.order[np.linspace(0, n - 1, min(n, _AUDIT_POINTS)).astype(int)]
        expected = exact_sums(team, coords[sample], coords, None, self._dof).push
        while True:
            miss = np.square(self._push[sample] - expected).mean()
            error = math.sqrt(miss / (np.square(self._push).mean() + 1e-300))
            # The error grows about as the angle's fourth power.
            factor = min((0.8 * _AUDIT_TOLERANCE / (error + 1e-300)) ** 0.25, 1.2)
            passed = not error > _AUDIT_TOLERANCE or self._angle == _NARROWEST_ANGLE
            self._angle = min(max(_NARROWEST_ANGLE, factor * self._angle), widest)
            if passed:
                return z
            z = self._repel(team, coords, self._angle)
