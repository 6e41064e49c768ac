"""The gradient of KL(P‖Q) by point i is 4·(pull − push / Z). These classes sum its three parts.

With r = yᵢ − yⱼ, t = 1 / (1 + |r|²/dof) and w = t^dof: pull is Σⱼ pᵢⱼ·t·r, push is Σⱼ w·t·r, and
Z is the sum of w over all pairs.
"""

import math

import numpy as np

from fastot._inputs import frozen
from fastot._kernels.simd import WIDTH
from fastot._kernels.tsne import attraction, exact, repulsion
from fastot._kernels.tsne.ordering import LEAF, arrange, node_spans
from fastot._kernels.tsne.rows import SparseRows, sparse_rows
from fastot._kernels.tsne.tree import CELL_WIDTH, Tree, fit
from fastot._kernels.types import Floats, Indices
from fastot._runtime.lanes import Team
from fastot._tsne.matrices import Csr

LARGEST_TREE_DOF = 100.0  # A tree helps no further towards the Gaussian, whose tail is too steep.
LEAST_TRUSTED_MASS = 1e-15  # Below this, float32 may have lost weights to underflow.

_ANGLE, _CORE = 0.5, 0.25
_ANGLE_FOR_DIVERGENCE = 0.2
_MOST_POINTS_FOR_EXACT_Z = 5000
_SORT_COST = 300  # for a point, in direct interactions
_MOST_ITERATIONS_UNSORTED = 50
_RENUMBER_AT = (0, 30, 100, 250)


def exact_sums(
    team: Team, points: Floats, coords: Floats, P: SparseRows | None, dof: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """(pull, push, mass, log_unit) of `points` in the map `coords`, which they may be."""
    m = len(points)
    if P is None:
        P = (frozen(np.zeros(m + 1, np.int64)), frozen(np.empty(0, np.uint32)), frozen(np.empty(0)))
    results = (np.zeros(points.shape), np.zeros(points.shape), np.ones(m), np.zeros(m))
    exact.sum_forces(team, frozen(points), frozen(coords), points is coords, P, dof, results)
    return results


def exact_log_z(team: Team, coords: Floats, dof: float) -> float:
    """log Z, over all pairs."""
    _, _, mass, log_unit = exact_sums(team, coords, coords, None, dof)
    return log_unit.max() + math.log((mass * np.exp(log_unit - log_unit.max())).sum())


def _exact_forces(
    team: Team, coords: Floats, P: SparseRows | None, dof: float
) -> tuple[Floats, Floats, float]:
    pull, push, mass, log_unit = exact_sums(team, coords, coords, P, dof)
    if dof != 1:
        units = np.exp(log_unit - log_unit.max())
        push, mass = push * units[:, None], mass * units
    return pull, push, float(mass.sum())


class ExactForces:
    """All pairs, in float64."""

    def __init__(self, P: Csr, dof: float) -> None:
        self._rows, self._dof = sparse_rows(P), dof

    def prepare(self, team: Team, coords: Floats, iteration: int) -> Indices | None:
        """Called every few iterations. May ask for the points in a new order, from now on."""
        return None

    def __call__(self, team: Team, coords: Floats) -> tuple[Floats, Floats, float]:
        """(pull, push, Z). The last two may share any factor."""
        return _exact_forces(team, coords, self._rows, self._dof)

    def log_z(self, team: Team, coords: Floats) -> float:
        """log Z, accurately enough to report the divergence."""
        return exact_log_z(team, coords, self._dof)


def new_tree(n: int) -> Tree:
    """The storage of a tree over n points, in their given order."""
    spans = node_spans(n)
    return Tree(
        spans,
        np.arange(n, dtype=np.uint32),
        np.zeros((-(-n // LEAF), 3, LEAF), np.float32),
        np.zeros((len(spans), CELL_WIDTH), np.float32),
        np.zeros((len(spans), 2, 3), np.float32),
    )


def sort_tree(team: Team, tree: Tree, coords: Floats) -> None:
    """Order the tree's points for tight cells."""
    arrange(team, frozen(coords.astype(np.float32)), tree.spans, tree.order)


def fit_tree(
    team: Team, tree: Tree, coords: Floats, dof: float, angle: float | None = None
) -> None:
    """Summarise the cells. A lighter tail varies faster across a cell, so it narrows the angle."""
    fit(team, tree, frozen(coords), ((angle or _ANGLE) * min(1.0, 2 / (1 + dof)), _CORE * dof))


class TreeForces(ExactForces):
    """Attraction along P's edges and repulsion from a tree, in float32 and up to 3 dimensions."""

    def __init__(self, P: Csr, dof: float, n_components: int) -> None:
        super().__init__(P, dof)
        n = P.shape[0]
        self._lengths = (np.diff(P.indptr).astype(np.int64) + WIDTH - 1) & -WIDTH
        size = self._lengths.sum()
        self._edges = attraction.Edges(
            np.zeros(n + 1, np.int64), np.empty(size, np.uint32), np.empty(size, np.float32)
        )
        self._tree, self._order = new_tree(n), np.arange(n, dtype=np.uint32)
        self._packed = np.zeros((n, 4 if n_components == 3 else 2), np.float32)
        self._pull, self._push = np.zeros((2, n, n_components))
        self._least_work, self._wasted = math.inf, math.inf

    def _sort(self, team: Team, coords: Floats) -> None:
        """Cells loosen as points move. They are sorted anew once that has cost as much as a sort."""
        sort_tree(team, self._tree, coords)
        self._least_work, self._wasted = math.inf, 0.0

    def prepare(self, team: Team, coords: Floats, iteration: int) -> Indices | None:
        if iteration not in _RENUMBER_AT:
            return None
        self._sort(team, coords)
        # Number the points as the tree orders them, so that neighbours are close in memory.
        order, n = self._tree.order.copy(), len(coords)
        self._tree.order[:] = np.arange(n)
        self._order, place = self._order[order], np.empty(n, np.uint32)
        place[self._order] = np.arange(n)
        np.cumsum(self._lengths[self._order], out=self._edges.starts[1:])
        attraction.renumber(team, self._rows, self._order, place, self._edges)
        return order

    def __call__(self, team: Team, coords: Floats) -> tuple[Floats, Floats, float]:
        attraction.attract(team, self._edges, frozen(coords), self._packed, self._dof, self._pull)
        if self._wasted > _SORT_COST:
            self._sort(team, coords)
        fit_tree(team, self._tree, coords, self._dof)
        z, work = repulsion.repel(team, self._tree, self._dof, self._push)
        self._least_work = min(self._least_work, work)
        self._wasted += work - self._least_work + _SORT_COST / _MOST_ITERATIONS_UNSORTED
        if z < LEAST_TRUSTED_MASS:
            return self._pull, *_exact_forces(team, coords, None, self._dof)[1:]
        return self._pull, self._push, z

    def log_z(self, team: Team, coords: Floats) -> float:
        if len(coords) > _MOST_POINTS_FOR_EXACT_Z:
            fit_tree(team, self._tree, coords, self._dof, _ANGLE_FOR_DIVERGENCE)
            z, _ = repulsion.repel(team, self._tree, self._dof, self._push)
            if z >= LEAST_TRUSTED_MASS:
                return math.log(z)
        return super().log_z(team, coords)
