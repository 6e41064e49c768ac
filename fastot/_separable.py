"""Entropic transport on large grids whose cost is a sum over the axes."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fastot import _axes
from fastot._geometry import Geometry
from fastot._gibbs import GibbsPlan
from fastot._kernels.entries import Levels, Rows, list_entries
from fastot._kernels.entropic.grid import solve_separable
from fastot._kernels.entropic.pair import Entropic
from fastot._kernels.entropic.result import Account
from fastot._kernels.product import VOID
from fastot._kernels.simd import WIDTH
from fastot._kernels.types import Floats, Indices, Ints
from fastot._problem import Problem
from fastot._runtime import memory, threads
from fastot._runtime.lanes import Team

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LEAST_ENTRIES = 1 << 20
_STORABLE_ENTRIES = 1 << 32
_PATIENCE = 1000
_BYTES_A_BIN = 300
_SAMPLED_ROWS = 512
_COLUMNS = 8  # of the values that `mean` takes at a time


def break_even(geometry: Geometry, solver: object) -> float:
    """The number of pairs of non-empty bins above which the product beats a stored kernel."""
    if not isinstance(solver, Entropic) or geometry.grid is None:
        return math.inf
    bins, sizes = geometry.shape[0], [size for size in geometry.grid if size > 1]
    if bins**2 <= _LEAST_ENTRIES or len(sizes) < 2 or _axes.profiles(geometry) is None:
        return math.inf
    # In a stored entry's time: an exp and a log for each axis, and a row of its tiles.
    work = sum(128 + size * max(1, WIDTH * size / bins) for size in sizes)
    return max(_LEAST_ENTRIES, bins * work)


def patience(problem: Problem, solver: Entropic) -> int:
    """The sweeps after which a stored kernel takes over, since it allows Newton's method."""
    entries = problem.a.bins.size * problem.b.bins.size
    if entries > _STORABLE_ENTRIES:
        return solver.max_iter
    advantage = entries / break_even(problem.geometry, solver)
    return min(int(_PATIENCE * min(max(1, advantage / 4), 10)), solver.max_iter)


def solve(
    team: Team, problem: Problem, solver: Entropic, warm: bool, rows: Floats, columns: Floats
) -> Account:
    """As `solve_entropic`."""
    geometry, a, b, totals = problem
    costs, bins = _profiles(geometry), geometry.shape[0]
    memory.require(_BYTES_A_BIN * bins, f"Sinkhorn on {bins:,} bins", "use a coarser grid")
    with np.errstate(divide="ignore"):
        weighted = [cost - solver.reg * np.log(cost) for cost in costs]
    axes = _axes.of_profiles(costs), _axes.of_profiles(weighted)
    return solve_separable(team, solver, geometry.ground, a, b, totals, warm, axes, rows, columns)


def _profiles(geometry: Geometry) -> list[Floats]:
    costs = _axes.profiles(geometry)
    assert costs is not None
    return costs


class SeparablePlan(GibbsPlan):
    """A plan whose sums are products, so that nothing visits every pair of bins."""

    def _image(self, bins: Indices, values: Floats) -> Floats:
        """(k, non-empty bins) logarithms, on the whole grid."""
        image = np.full((len(values), self.shape[0]), VOID)
        image[:, bins] = values
        return image

    def _product(self, bins: Indices, values: Floats) -> Floats:
        axes = _axes.of_profiles(_profiles(self.problem.geometry))
        return _axes.product(axes, self.reg, self._image(bins, values))

    def _soft_rows(self, rows: np.ndarray, pull: Floats) -> Floats:
        return -self._product(self.problem.b.bins, pull[None])[0, rows]

    def _soft_columns(self, columns: np.ndarray, pull: Floats) -> Floats:
        return -self._product(self.problem.a.bins, pull[None])[0, columns]

    def information(self, cost: float) -> float:
        _, a, b, _ = self.problem
        reg, rows = self.reg, np.maximum(self.row_mass, 1e-300)
        f = self._soft_rows(a.bins, self.h)
        columns = np.exp((self.h - self._soft_columns(b.bins, f + reg * np.log(rows))) / reg)
        g = self.h - reg * np.log(b.mass)
        return float(rows @ np.log(rows / a.mass) + (rows @ f + columns @ g - cost) / reg)

    def mean(self, values: Floats) -> Floats:
        bins, means = self.problem.b.bins, np.empty(values.shape)
        whole = self._product(bins, self.h[None])
        for first in range(0, values.shape[1], _COLUMNS):
            part = slice(first, first + _COLUMNS)
            # Logarithms need positive values. Two parts keep each mean's relative accuracy.
            means[:, part] = 0.0
            for sign in (1, -1):
                sizes = np.maximum(sign * values[bins, part].T, 0.0)
                if sizes.any():
                    with np.errstate(divide="ignore", over="ignore", under="ignore"):
                        sums = self._product(bins, self.h + self.reg * np.log(sizes))
                        means[:, part] += sign * np.exp((sums - whole) / self.reg).T
        return means

    def _levels(self) -> Levels:
        costs, bins = _profiles(self.problem.geometry), self.problem.b.bins
        levels = np.repeat(self._image(bins, self.h[None]), len(costs) + 1, axis=0)
        for k in range(len(costs)):
            groups = levels[-1].reshape(math.prod(map(len, costs[:k])), -1)
            levels[k] = _axes.product(_axes.of_profiles(costs[k:]), self.reg, groups).reshape(-1)
        longest = max(map(len, costs))
        steps = np.abs(np.arange(1 - longest, longest))
        signed = np.array([cost.take(steps, mode="clip") for cost in costs])
        least = math.log(self.tol) - math.log(bins.size)  # So no row loses more than `tol`.
        return Levels(levels, _axes.of_profiles(costs).layout, signed, self.reg, least)

    def sparse(self) -> "csr_array":
        from scipy.sparse import csr_array

        plan, rows = self._levels(), self.problem.a.bins

        def lengths(bins: Indices) -> Ints:
            nothing = np.empty(0)
            out = Rows(np.zeros(bins.size + 1, np.int64), np.empty(0, np.uint32), nothing, nothing)
            threads.run(lambda team: list_entries(team, plan, bins, out), None)
            size = int(out.ends.sum()) * rows.size // bins.size
            each = 12 if size < 2**31 else 20
            memory.require(each * size, "the sparse plan", "use .map(), or a smaller reg")
            return out.ends

        lengths(np.random.default_rng(0).choice(rows, _SAMPLED_ROWS))  # to refuse at once
        counts = lengths(rows)
        ends = counts.cumsum()
        out = Rows(ends, np.empty(ends[-1], np.uint32), np.empty(ends[-1]), self.row_mass)
        threads.run(lambda team: list_entries(team, plan, rows, out), None)
        indptr = np.zeros(self.shape[0] + 1, np.int32 if ends[-1] < 2**31 else np.int64)
        indptr[rows + 1] = counts[1:]
        np.cumsum(indptr, out=indptr)
        return csr_array((out.masses, out.targets.view(np.int32), indptr), self.shape)
