"""First attempts on the pairs of a collection, which share one Gibbs kernel and may decline."""

import math
from typing import cast

from fastot._kernels.entropic.ascent.smooth import MOST_ENTRIES
from fastot._kernels.entropic.ascent.stages import SINGLE_TOL
from fastot._kernels.metrics.groups import solve_groups
from fastot._kernels.metrics.pairs import Job, solve_pairs
from fastot._kernels.model.solvers import Entropic, Exact
from fastot._model.geometry import Geometry
from fastot._runtime.team import Team
from fastot._solvers.direct import Direct
from fastot._solvers.large import ByAxes
from fastot._solvers.method import Sizes, Verdicts


class MatrixForm(Direct):
    """Matrix products sweep many pairs together, on the kernel of all bins."""

    name, solvers = "matrix form", (Entropic,)
    solves_alone = leaves_nodes = False

    ENTRIES = range(1 << 6, (1 << 30) + 1)
    SHARE, TEXTBOOK_SHARE = 0.25, 0.1  # of the kernel's entries, that a pair must use
    SHARPNESS = 38.0  # the costs' spread over reg, beyond which most pairs would be declined

    def serves(self, solver: Exact | Entropic, geometry: Geometry) -> bool:
        return isinstance(solver, Entropic) and solver.shared_bins

    def pays(self, solver: Exact | Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        entries = math.prod(geometry.shape)
        if entries not in self.ENTRIES or (solver.converges and entries > ByAxes.least(geometry)):
            return False
        if solver.converges and geometry.spread > self.SHARPNESS * cast(Entropic, solver).reg:
            return False
        return n * m >= (self.SHARE if solver.converges else self.TEXTBOOK_SHARE) * entries

    def _share(self, solver: Exact | Entropic, team: Team, geometry: Geometry, job: Job) -> None:
        assert isinstance(solver, Entropic)
        solve_groups(team, solver, geometry.tables(solver), job)


class Gathered(Direct):
    """A small, smooth pair on a grid copies its kernel from a table of the offsets between bins."""

    name, solvers = "gathered", (Entropic,)
    solves_alone = leaves_nodes = False

    OFFSETS = 1 << 16  # Larger tables are slow to make and to read.
    DEPTH = 80.0  # the largest cost over reg

    def serves(self, solver: Exact | Entropic, geometry: Geometry) -> bool:
        assert isinstance(solver, Entropic)
        if not (solver.converges and solver.balanced and solver.tol >= SINGLE_TOL):
            return False
        if geometry.shape[0] << len(geometry.grid or ()) > self.OFFSETS or not geometry.offsets:
            return False
        return geometry.offsets.largest <= self.DEPTH * solver.reg

    def pays(self, solver: Exact | Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        tried = MatrixForm().pays(solver, geometry, n, m)  # What that declines is not smooth.
        return (n * m < MOST_ENTRIES) & (tried == 0)

    def _share(self, solver: Exact | Entropic, team: Team, geometry: Geometry, job: Job) -> None:
        assert isinstance(solver, Entropic)
        solve_pairs(team, Team(1, 0, team.signals), geometry.gathered(solver), job)
