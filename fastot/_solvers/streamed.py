"""The method for large entropic problems: a few passes, in linear memory."""

import numpy as np

from fastot._entropic.passes import Passes, Point, product_power
from fastot._entropic.streaming import Ascent
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Records
from fastot._kernels.entropic.gibbs import STORED_ENTRIES
from fastot._kernels.entropic.objective import at_masses
from fastot._kernels.entropic.soft import soften
from fastot._kernels.exact.boxes import Stopped
from fastot._kernels.model.ground import Side, transpose
from fastot._kernels.model.solvers import Account, Entropic
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem, sampled
from fastot._runtime import memory, threads
from fastot._runtime.team import Team, unnoted
from fastot._solvers.direct import Direct, are_worth_storing, general, renumbered, with_stored_costs
from fastot._solvers.method import Method, Sizes, Verdicts


def _is_mirrored(solver: Entropic, problem: Problem) -> bool:
    geometry, a, b, _ = problem
    if solver.directed or not np.array_equal(a.mass, b.mass):
        return False
    if geometry.axes:
        return np.array_equal(geometry.ground.x[a.bins], geometry.ground.y[b.bins])
    return np.array_equal(a.bins, b.bins) and geometry.is_symmetric


class Streamed(Method[Entropic]):
    """It starts from a solve between samples of the bins. If it proves slow, `Direct` goes on."""

    name, solvers = "streamed", (Entropic,)

    ENTRIES = 1 << 25  # A smaller kernel is quicker to store.
    SPARSE_AXES, DEPTH = 6, 25.0  # In so few, a stored kernel drops what is below exp(-DEPTH).
    BINS = 1024  # on the smaller side
    SHRINKAGE = 8  # from each side to its sample
    SAMPLE_SWEEPS = 150  # If the samples need more, the plan is too sharp for this method.
    FIRMEST = 1e6  # the largest finite ρ over reg, beyond which a mass needs more digits
    FLAT = 1e-5  # Below so many reg, its cost and objective would lack digits.
    BYTES_A_BIN = 2000

    def serves(self, solver: Entropic, geometry: Geometry) -> bool:
        is_resolved = all(rho < self.FIRMEST * solver.reg or rho == np.inf for rho in solver.rho)
        return solver.converges and is_resolved and not geometry.forbids and not geometry.height

    def pays(self, solver: Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        return (n * m >= self.ENTRIES) & (n >= self.BINS) & (m >= self.BINS)

    def run(
        self, solver: Entropic, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Account:
        n, m = problem.a.bins.size, problem.b.bins.size
        if (
            are_worth_storing(problem)
            and (stored := with_stored_costs(team, problem)) is not problem
        ):
            account = self.run(solver, team, stored, nodes, min(entries, STORED_ENTRIES - n * m))
            return renumbered(account, problem, nodes)
        size = (self.BYTES_A_BIN + 24 * problem.geometry.axes) * (n + m)
        memory.require(size, f"Sinkhorn on {n:,} by {m:,} bins", "use fewer")
        try:
            with np.errstate(all="ignore"):  # Whatever leaves float64 goes to `Direct`.
                spent, point = self._stream(solver, team, problem, nodes, entries)
        except Stopped:
            return Account(status.STOPPED, 0.0, 0.0, 0.0, 0, n, m)
        if point is not None and (solved := self._account(solver, problem, point, nodes)):
            return solved._replace(steps=spent)
        rest = solver._replace(max_iter=solver.max_iter - spent, warm=solver.warm or spent > 0)
        account = general(rest, problem.geometry, n, m).run(rest, team, problem, nodes, entries)
        return account._replace(steps=spent + account.steps)

    def _stream(
        self, solver: Entropic, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> tuple[int, Point | None]:
        """The passes spent, and the optimum if it was reached. Its g is in `nodes` either way."""
        geometry, a, b, _ = problem
        start = self._start(solver, team, problem, nodes, entries) if solver.max_iter > 1 else None
        if start is None:
            return 0, None
        # Each row has its share of the sample, so the larger side makes the rows.
        n, turn = a.bins.size, a.bins.size * (b.bins.size > a.bins.size)
        posed = solver._replace(rho_a=solver.rho_b, rho_b=solver.rho_a) if turn else solver
        ground, sides = (transpose(geometry.ground), (b, a)) if turn else (geometry.ground, (a, b))
        power = 0 if are_worth_storing(problem) else product_power(geometry)  # the same bits
        passes = Passes(team, posed, ground, sides, power)
        ascent = Ascent(
            passes, np.roll(start, -turn) / solver.reg, solver.tol, _is_mirrored(solver, problem)
        )
        is_solved, point = ascent.run(solver.max_iter - 1), ascent.point
        potentials, wanted, got = (np.roll(vector, turn) for vector in point[:3])
        point = point._replace(potentials=potentials, wanted=wanted, got=got)
        nodes["potential"][n:] = np.nan_to_num(
            solver.reg * point.potentials[n:], posinf=0, neginf=0
        )
        return passes.count, point if is_solved else None

    def _start(
        self, solver: Entropic, team: Team, problem: Problem, nodes: Records, entries: int
    ) -> Floats | None:
        """f and g, each by Sinkhorn's update from the other side or from its sample.

        None if the samples show that a stored kernel would be quicker.
        """
        geometry, a, b, _ = problem
        reg, (of_f, of_g) = solver.reg, 1 / (1 + solver.reg / np.array(solver.rho))

        def update(side: Side, other: Side, potential: Floats, backwards: bool = False) -> Floats:
            ground = transpose(geometry.ground) if backwards else geometry.ground
            h = potential + reg * np.log(other.mass)
            return soften(team, ground, (side.bins, other.bins), h, reg)[0]

        if solver.warm:
            g = nodes["potential"][a.bins.size :]
            return np.r_[of_f * update(a, b, g), g]
        few = Problem(geometry, sampled(a, self.SHRINKAGE), sampled(b, self.SHRINKAGE), (1.0, 1.0))
        n, m = few.a.bins.size, few.b.bins.size
        rough = solver._replace(tol=1e-2, max_iter=self.SAMPLE_SWEEPS)
        is_large = n * m >= self.ENTRIES and self.pays(rough, geometry, n, m)
        method: Streamed | Direct = self if is_large else general(rough, geometry, n, m)
        found = np.empty(n + m, solver.node)
        with unnoted(team):
            if method.run(rough, team, few, found, entries).status != status.SOLVED:
                return None
        f, g = np.split(found["potential"], [n])
        if self._kept_share(few, g, reg) * a.bins.size * b.bins.size < entries / 2:
            return None
        return np.r_[of_f * update(a, few.b, g), of_g * update(b, few.a, f, True)]

    def _kept_share(self, few: Problem, g: Floats, reg: float) -> float:
        """About the share of the kernel that `Direct` would store, or inf if that is not small."""
        geometry, a, b, _ = few
        if not 0 < geometry.axes <= self.SPARSE_AXES:
            return np.inf
        reduced = geometry.costs(threads.SOLO, a.bins[:: 1 + a.bins.size // 64], b.bins) - g
        share = np.mean(reduced - reduced.min(axis=1, keepdims=True) < self.DEPTH * reg)
        return float(share) if share < 0.25 else np.inf

    def _account(
        self, solver: Entropic, problem: Problem, point: Point, nodes: Records
    ) -> Account | None:
        """Write the plan at the problem's masses to `nodes`, unless float64 cannot describe it."""
        _, a, b, totals = problem
        n, reg = a.bins.size, solver.reg
        f, g = np.split(reg * point.potentials, [n])
        mass = point.got[:n].sum()
        with np.errstate(all="ignore"):
            soft = f - reg * np.log(point.got[:n] / a.mass)
        scale, objective, f_shift, g_shift = at_masses(solver, (a.mass, b.mass), (soft, g), totals)
        if not (self.FLAT * reg * mass < abs(point.cost) and np.isfinite(soft).all()):
            return None
        nodes["bin"], nodes["potential"] = np.r_[a.bins, b.bins], np.r_[f + f_shift, g + g_shift]
        nodes["weight"] = np.r_[scale * point.got[:n], g + reg * np.log(b.mass)]
        return Account(status.SOLVED, scale * point.cost, objective, point.error, 0, n, b.bins.size)
