"""The method for entropic problems whose Gibbs kernel may be too large to store."""

from fastot._kernels.base.types import Records
from fastot._kernels.entropic.gibbs.gibbs import may_outgrow
from fastot._kernels.model.many_axes import are_worth_storing
from fastot._kernels.model.solvers import Account, Entropic
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem
from fastot._runtime import memory
from fastot._runtime.team import Team
from fastot._solvers.direct import Direct, StoredCosts
from fastot._solvers.method import Method, Sizes, Verdicts


class Streamed(Method[Entropic]):
    """`Direct`, with each pair in a workspace of its own, so that no other decides what fits."""

    name, solvers = "streamed", (Entropic,)

    BYTES_A_BIN, BYTES_A_THREAD = 2000, 500  # The second is for each bin too.

    def pays(self, solver: Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return may_outgrow(n, m)

    def run(
        self, solver: Entropic, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Account:
        n, m, axes = problem.a.bins.size, problem.b.bins.size, problem.geometry.axes
        size = (self.BYTES_A_BIN + 24 * axes) * (n + m)
        size += self.BYTES_A_THREAD * team.n_threads * (min(m, 2 * n) if solver.converges else m)
        memory.require(size, f"Sinkhorn on {n:,} by {m:,} bins", "use fewer bins or threads")
        stores = solver.converges and are_worth_storing(axes, n, m)
        return (StoredCosts() if stores else Direct()).run(solver, team, problem, nodes, entries)
