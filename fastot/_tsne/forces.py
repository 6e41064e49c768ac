"""The gradient of KL(P‖Q) by point i is 4·(pull − push / Z). `ExactForces` sums its parts.

With r = yᵢ − yⱼ, t = 1 / (1 + |r|²/dof) and w = t^dof: pull is Σⱼ pᵢⱼ·t·r, push is Σⱼ w·t·r, and
Z is the sum of w over all pairs.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices, frozen
from fastot._kernels.tsne.exact import ForceSums, sum_forces
from fastot._kernels.tsne.rows import SparseRows, sparse_rows
from fastot._runtime.team import Team
from fastot._tsne.matrices import Csr


class Forces(NamedTuple):
    """The last two may share any factor."""

    pull: Floats
    push: Floats
    z: float


def exact_sums(
    team: Team, points: Floats, coords: Floats, P: SparseRows | None, dof: float
) -> ForceSums:
    """The sums of `points` in the map `coords`, which they may be. Without P, nothing pulls."""
    m = len(points)
    if P is None:
        starts, columns = np.zeros(m + 1, np.int64), np.empty(0, np.uint32)
        P = SparseRows(frozen(starts), frozen(columns), frozen(np.empty(0)))
    sums = ForceSums(np.zeros(points.shape), np.zeros(points.shape), np.ones(m), np.zeros(m))
    sum_forces(team, frozen(points), frozen(coords), points is coords, P, dof, sums)
    return sums


def exact_log_z(team: Team, coords: Floats, dof: float) -> float:
    """log Z, over all pairs."""
    sums = exact_sums(team, coords, coords, None, dof)
    log_unit = sums.log_unit.max()
    return log_unit + math.log((sums.mass * np.exp(sums.log_unit - log_unit)).sum())


def exact_forces(team: Team, coords: Floats, P: SparseRows | None, dof: float) -> Forces:
    sums = exact_sums(team, coords, coords, P, dof)
    if dof == 1:  # All units are 1.
        return Forces(sums.pull, sums.push, float(sums.mass.sum()))
    units = np.exp(sums.log_unit - sums.log_unit.max())
    return Forces(sums.pull, sums.push * units[:, None], float((sums.mass * units).sum()))


class ExactForces:
    """All pairs, in float64."""

    def __init__(self, P: Csr, dof: float) -> None:
        self._rows, self._dof = sparse_rows(P), dof

    def prepare(self, team: Team, coords: Floats, iteration: int) -> Indices | None:
        """Called every few iterations. May ask for the points in a new order, from now on."""
        return None

    def __call__(self, team: Team, coords: Floats) -> Forces:
        return exact_forces(team, coords, self._rows, self._dof)

    def log_z(self, team: Team, coords: Floats) -> float:
        """log Z, accurately enough to report the divergence."""
        return exact_log_z(team, coords, self._dof)

    def rough_log_z(self, team: Team, coords: Floats) -> float:
        """log Z, at about the cost and the accuracy of the forces."""
        return exact_log_z(team, coords, self._dof)
