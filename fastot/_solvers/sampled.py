"""The method that starts a large entropic problem from the potentials of a sample."""

import numpy as np

from fastot._entropic.soft import soften
from fastot._kernels.base import status
from fastot._kernels.entropic.ascent.solve import SAMPLED_ENTRIES
from fastot._kernels.model.ground import transpose
from fastot._kernels.model.many_axes import are_worth_storing
from fastot._kernels.model.solvers import Entropic
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem, cost_rank, has_long_tails, sampled
from fastot._runtime.team import unnoted
from fastot._solvers.direct import with_near_points_together
from fastot._solvers.method import Answer, Method, Sizes, Task, Verdicts, as_own


class SampledStart(Method[Entropic]):
    """Large clouds in few dimensions, whose stages of falling `reg` a sample goes through.

    In spatial order the sample covers each cloud evenly.
    """

    name, solvers, forms = "sampled start", (Entropic,), ("points",)

    BINS = 1024
    SHRINKAGE = 4  # from each side to its sample
    TOL, SWEEPS = 1e-3, 400  # for the sample
    RANK = 4  # In more dimensions a sample is too sparse to give a start. See "cloud-streamed".

    def serves(self, solver: Entropic, geometry: Geometry) -> bool:
        return solver.converges and not (solver.warm or geometry.forbids)

    def pays(self, solver: Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        if are_worth_storing(geometry.axes, 1, 1):  # Embeddings take few passes from any start.
            return False
        return (n * m > SAMPLED_ENTRIES) & (n >= self.BINS) & (m >= self.BINS)

    def suits(self, task: Task[Entropic]) -> bool:
        """A sample misses long tails, whose potentials then take longest to mend."""
        geometry, a, b, _ = task.problem
        if has_long_tails(task.problem) or not cost_rank(task.problem) < self.RANK:
            return False
        if not np.array_equal(a.mass, b.mass):
            return True
        few = slice(None, None, 1 + a.bins.size // 8)  # An item against itself has a quicker start.
        return bool(geometry.costs(task.team, a.bins[few], b.bins[few]).diagonal().any())

    def solve(self, task: Task[Entropic]) -> Answer:
        return as_own(with_near_points_together(task, self._solve_in_order))

    def _solve_in_order(self, task: Task[Entropic]) -> Answer:
        solver, team, (geometry, a, b, totals) = task.solver, task.team, task.problem
        x, y = sampled(a, self.SHRINKAGE), sampled(b, self.SHRINKAGE)
        rough = solver._replace(tol=self.TOL, max_iter=self.SWEEPS)
        is_large = self.pays(solver, geometry, x.bins.size, y.bins.size)
        with unnoted(team):
            sample = Task(rough, team, Problem(geometry, x, y, totals))
            account, nodes, _ = (self._solve_in_order if is_large else self.solve_below)(sample)
        if account.status == status.SOLVED:
            h = nodes["potential"][: x.bins.size] + solver.reg * np.log(x.mass)
            g = soften(team, transpose(geometry.ground), (b.bins, x.bins), h, solver.reg)[0]
            g = np.nan_to_num(g, posinf=0.0) / (1 + solver.reg / solver.rho_b)
            task = task._replace(solver=solver._replace(warm=True), start=g)
        return self.solve_below(task)
