"""First attempts on the pairs of a collection, which share one Gibbs kernel and may decline."""

import math

import numpy as np

from fastot._kernels.entropic.ascent.smooth import MOST_ENTRIES
from fastot._kernels.entropic.ascent.stages import SINGLE_TOL
from fastot._kernels.entropic.shared import tables
from fastot._kernels.entropic.shared.gathered import with_tables
from fastot._kernels.metrics.groups import solve_groups
from fastot._kernels.metrics.pairs import Job, solve_pairs
from fastot._kernels.model.solvers import Entropic
from fastot._model.geometry import Geometry
from fastot._runtime import memory, threads
from fastot._runtime.team import Team
from fastot._solvers.direct import Compiled
from fastot._solvers.large import ByAxes
from fastot._solvers.method import Sizes, Verdicts

_TABLE_ENTRIES = 1 << 24  # A larger kernel on all bins is not stored.


def _tables(solver: Entropic, geometry: Geometry) -> tables.Tables:
    """The Gibbs kernel on all bins."""
    ground, entries = geometry.ground, math.prod(geometry.shape)
    if entries > _TABLE_ENTRIES:
        floor = 0.0 if geometry.axes else min(ground.x.min() * ground.scale, 1e300)
        return tables.unstored(ground, geometry.shape, floor, solver.reg)
    memory.require(48 * entries, "the kernel on all bins", "use fewer bins")
    costs = geometry.costs(threads.SOLO, *(np.arange(size, dtype="u4") for size in geometry.shape))
    return tables.build(costs, solver.reg, geometry.is_symmetric, solver.converges)


class MatrixForm(Compiled[Entropic]):
    """Well-filled pairs of a collection, which matrix products sweep together on all bins."""

    name, solvers = "matrix form", (Entropic,)
    solves_alone = leaves_nodes = False

    ENTRIES = range(1 << 6, (1 << 30) + 1)
    SHARE, TEXTBOOK_SHARE = 0.25, 0.1  # of the kernel's entries, that a pair must use
    SHARPNESS = 38.0  # the costs' spread over reg, beyond which most pairs would be declined

    def serves(self, solver: Entropic, geometry: Geometry) -> bool:
        is_bounded = not geometry.function or geometry.record.is_metric  # A table would tell.
        return solver.shared_bins and (is_bounded or math.prod(geometry.shape) <= _TABLE_ENTRIES)

    def pays(self, solver: Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        entries = math.prod(geometry.shape)
        if entries not in self.ENTRIES or (solver.converges and entries > ByAxes.least(geometry)):
            return False
        if solver.converges and geometry.spread > self.SHARPNESS * solver.reg:
            return False
        return n * m >= (self.SHARE if solver.converges else self.TEXTBOOK_SHARE) * entries

    def share(self, solver: Entropic, team: Team, geometry: Geometry, job: Job) -> None:
        key = solver.reg, solver.converges
        solve_groups(
            team, solver, geometry.kept("tables", key, lambda: _tables(solver, geometry)), job
        )
        job.accounts["method"] = self.code


class Gathering(Compiled[Entropic]):
    """Small, smooth pairs of a collection on a grid, which copy their kernel from one table."""

    name, solvers = "gathered", (Entropic,)
    solves_alone = leaves_nodes = False

    OFFSETS = 1 << 16  # Larger tables are slow to make and to read.
    DEPTH = 80.0  # the largest cost over reg

    def serves(self, solver: Entropic, geometry: Geometry) -> bool:
        if not (solver.converges and solver.balanced and solver.tol >= SINGLE_TOL):
            return False
        if geometry.shape[0] << len(geometry.grid or ()) > self.OFFSETS or not geometry.offsets:
            return False
        return geometry.offsets.largest <= self.DEPTH * solver.reg

    def pays(self, solver: Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        tried = MatrixForm().pays(solver, geometry, n, m)  # What that declines is not smooth.
        return (n * m < MOST_ENTRIES) & (tried == 0)

    def share(self, solver: Entropic, team: Team, geometry: Geometry, job: Job) -> None:
        offsets = geometry.offsets
        assert offsets is not None
        posed = geometry.kept(
            "gathered", solver, lambda: with_tables(solver, offsets.place, offsets.costs)
        )
        solve_pairs(team, Team(1, 0, team.signals), posed, job)
        job.accounts["method"] = self.code
