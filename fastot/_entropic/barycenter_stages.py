"""The way to a barycenter: the runs of sweeps that lead to it, and the corrections between them."""

from collections.abc import Callable

import numpy as np

from fastot._entropic import axes
from fastot._exact.boxes import in_spatial_order
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Indices
from fastot._kernels.entropic.barycenter import Barycenter, solve_barycenter
from fastot._kernels.entropic.gibbs.product import VOID, Axes
from fastot._model.geometry import Geometry
from fastot._runtime import threads

_STAGE_FACTOR = 4.0
_EASY_RATIO = 1000.0  # A reg above the costs' range over this needs no stage before it.
_STAGES = 12  # Wider ones would leave offsets in the potentials that float64 cannot resolve at reg.
_ROUND = 40  # sweeps between two corrections on a line, at first
_REGROWTH = 1.05  # of a round, after a longer one has raised the error
_RAMP = 1e-2  # in reg for each bin: the slope that measures a line's conductance

Ending = tuple[int, float]  # the status, and the largest L1 error of a plan


def bin_order(geometry: Geometry) -> Indices:
    """The sweeps' order of the bins. Near points share tiles, so that far tiles drop out."""
    bins = np.arange(geometry.shape[0], dtype="u4")
    if geometry.grid is not None or not (geometry.axes and geometry.shared):
        return bins
    if geometry.axes == 1:
        return bins[np.argsort(geometry.ground.x[:, 0], kind="stable")]
    return in_spatial_order(threads.SOLO, geometry.ground.x, bins)[0]


def both_ways(geometry: Geometry) -> tuple[Axes, Axes]:
    """A square cost and its transpose, in `bin_order`."""
    if geometry.profiles is not None:
        return (axes.of_profiles(geometry.profiles),) * 2
    return axes.of_matrix(geometry, bin_order(geometry))


def _is_convex_line(geometry: Geometry) -> bool:
    """Whether the bins lie in a row, and mass that moves far passes the bins on its way."""
    in_row = len(geometry.profiles or ()) == 1 or (geometry.axes == 1 and geometry.shared)
    return in_row and geometry.projected_cost.power >= 1 and not geometry.ground.periods.size


class BarycenterStages:
    """One solve. It works in place on the arrays of `problem`, and counts its `sweeps`."""

    def __init__(
        self,
        geometry: Geometry,
        ways: tuple[Axes, Axes],
        problem: Barycenter,
        max_iter: int,
        n_threads: int,
        advance: Callable[[int], object] | None,
    ) -> None:
        self.ways, self.problem = ways, problem
        self.max_iter, self.sweeps, self.advance = max_iter, 0, advance
        work = max(problem.log_items.size, problem.weights.size * self.ways[0].costs.size // 64)
        self.n_threads = n_threads if work >= axes.PARALLEL_BINS else 1
        self.is_line = _is_convex_line(geometry)

    def solve(self, tol: float) -> Ending:
        self._descend(self.problem, tol)
        return self._converge(self.problem, tol, 1)

    def _run(self, problem: Barycenter, tol: float, budget: int) -> Ending:
        outcome, error, sweeps = threads.run(
            lambda team: solve_barycenter(team, self.ways, problem, tol, budget),
            self.n_threads,
            self.advance,
        )
        self.sweeps += sweeps
        return outcome, error

    def _converge(self, problem: Barycenter, tol: float, share: float) -> Ending:
        """Spend up to this `share` of the sweeps that are left, and one of several in any case."""
        left = self.max_iter - self.sweeps
        end = self.sweeps + max(int(share * left), left > 1)
        outcome, error, length = status.NOT_CONVERGED, np.inf, _ROUND if self.is_line else end
        longest = np.inf
        while self.sweeps < end:
            due, before = min(self.sweeps + length, end), error
            outcome, error = self._run(problem, tol, due - self.sweeps)
            if outcome != status.NOT_CONVERGED or not due <= self.sweeps < end:
                break
            self._correct(problem)
            # Each round starts its momentum anew. Too much of it circles, and too little crawls.
            if error > 2 * before and length > _ROUND:
                length = longest = max(_ROUND // 2, length // 3)
            elif error > before / 4:
                longest *= _REGROWTH
                length = int(min(2 * length, longest))
        return outcome, error

    def _descend(self, problem: Barycenter, tol: float) -> None:
        """Plain barycenters at falling reg, each starting the next.

        Each is solved in full, since mass left beyond a wide gap could hardly cross it later.
        """
        costs = self.ways[0].costs
        extent = costs.max(where=costs < -VOID, initial=VOID) - self.ways[0].low.min()
        for reg in problem.reg * _STAGE_FACTOR ** np.arange(_STAGES, 0, -1):
            if reg / _STAGE_FACTOR < extent / _EASY_RATIO:
                self._converge(problem._replace(reg=reg, debias=False), tol, 1 / 4)

    def _correct(self, problem: Barycenter) -> None:
        """On a line, move at once the mass that sweeps would pass on from bin to bin.

        To first order, a step in h between two bins drives a flux across that gap. The fluxes that
        make all plans agree follow from cumulative sums. Long moves count in a gap's conductance
        with their length, so the steps never overshoot.
        """
        n, reg, weights = self.ways[0].layout[0]["size"], problem.reg, problem.weights[:, None]
        h = problem.h.reshape(weights.size + 1, -1)[:-1, :n]
        logs = problem.log_items.reshape(weights.size, -1)[:, :n]
        is_filled = logs > 0.5 * VOID

        def row_sums(h: Floats) -> Floats:
            soft = axes.product(self.ways[1], reg, h, self.n_threads)
            g = np.where(is_filled, reg * (logs * is_filled) - soft, VOID)
            return np.exp((h + axes.product(self.ways[0], reg, g, self.n_threads)) / reg)

        sums = row_sums(h)
        conductance = (sums - row_sums(h + _RAMP * reg * np.arange(n))).cumsum(axis=1) / _RAMP
        resistance = 1 / (np.maximum(conductance[:, :-1], 0) + 1e-9)
        flux = (sums - sums[0]).cumsum(axis=1)[:, :-1]
        steps = (flux - np.average(flux, 0, weights * resistance)) * resistance  # They sum to 0.
        h[:, 1:] += reg * (steps / np.maximum(np.abs(steps).max(axis=0), 1)).cumsum(axis=1)
