"""An entropic plan on a large grid whose cost is a sum over the axes."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fastot._entropic import axes
from fastot._entropic.solution import GibbsPlan
from fastot._kernels.base.types import Floats, Indices, Ints
from fastot._kernels.entropic.gibbs.entries import AxisLevels, CompressedRows, list_entries
from fastot._kernels.entropic.gibbs.product import VOID
from fastot._runtime import memory, threads

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SAMPLED_ROWS = 512
_COLUMNS = 8  # of the values that `mean` takes at a time


class SeparablePlan(GibbsPlan):
    """A plan whose sums are products, so that nothing visits every pair of bins."""

    _stored_as = "separable plan"

    @property
    def _profiles(self) -> list[Floats]:
        return self.problem.geometry.profiles or []

    def _image(self, bins: Indices, values: Floats) -> Floats:
        """(k, non-empty bins) logarithms, on the whole grid."""
        image = np.full((len(values), self.shape[0]), VOID)
        image[:, bins] = values
        return image

    def _product(self, bins: Indices, values: Floats) -> Floats:
        return axes.product(axes.of_profiles(self._profiles), self.reg, self._image(bins, values))

    def _soft_minima(self, bins: np.ndarray, pull: Floats, backwards: bool = False) -> Floats:
        others = self.problem.a if backwards else self.problem.b
        return -self._product(others.bins, pull[None])[0, bins]

    def information(self, cost: float) -> float:
        a, b = self.problem.a, self.problem.b
        reg, rows = self.reg, np.maximum(self.row_mass, 1e-300)
        f, columns = self._soft_minima(a.bins, self.h), self.column_mass()
        g = self.h - reg * np.log(b.mass)
        return float(rows @ np.log(rows / a.mass) + (rows @ f + columns @ g - cost) / reg)

    def mean_costs(self, backwards: bool = False) -> Floats:
        (bins, h), costs = self._partners(backwards), self._profiles
        image, means = self._image(bins, h[None]), np.zeros(self.shape[0])
        whole = self._product(bins, h[None])
        for k, cost in enumerate(costs):  # Each axis in turn weighs the kernel by its own cost.
            with np.errstate(divide="ignore", under="ignore"):
                weighted = [*costs[:k], cost - self.reg * np.log(cost), *costs[k + 1 :]]
                sums = axes.product(axes.of_profiles(weighted), self.reg, image)
                means += np.exp((sums - whole)[0] / self.reg)
        return means

    def _moments(self, bins: np.ndarray, values: Floats, backwards: bool) -> tuple[Floats, Floats]:
        (others, h), means = self._partners(backwards), np.empty(values.shape)
        whole = self._product(others, h[None])
        for first in range(0, values.shape[1], _COLUMNS):
            part = slice(first, first + _COLUMNS)
            # Logarithms need positive values. Two parts keep each mean's relative accuracy.
            means[:, part] = 0.0
            for sign in (1, -1):
                sizes = np.maximum(sign * values[others, part].T, 0.0)
                if sizes.any():
                    with np.errstate(divide="ignore", over="ignore", under="ignore"):
                        sums = self._product(others, h + self.reg * np.log(sizes))
                        means[:, part] += sign * np.exp((sums - whole) / self.reg).T
        return -whole[0, bins], means[bins]

    def _levels(self) -> AxisLevels:
        costs, bins = self._profiles, self.problem.b.bins
        levels = np.repeat(self._image(bins, self.h[None]), len(costs) + 1, axis=0)
        for k in range(len(costs)):
            groups = levels[-1].reshape(math.prod(map(len, costs[:k])), -1)
            levels[k] = axes.product(axes.of_profiles(costs[k:]), self.reg, groups).reshape(-1)
        longest = max(map(len, costs))
        steps = np.abs(np.arange(1 - longest, longest))
        signed = np.array([cost.take(steps, mode="clip") for cost in costs])
        least = math.log(self.tol) - math.log(bins.size)  # So no row loses more than `tol`.
        return AxisLevels(levels, axes.of_profiles(costs).layout, signed, self.reg, least)

    def sparse(self) -> "csr_array":
        from scipy.sparse import csr_array

        plan, rows = self._levels(), self.problem.a.bins

        def lengths(bins: Indices) -> Ints:
            nothing = np.empty(0)
            out = CompressedRows(
                np.zeros(bins.size + 1, np.int64), np.empty(0, np.uint32), nothing, nothing
            )
            threads.run(lambda team: list_entries(team, plan, bins, out), None)
            size = int(out.ends.sum()) * rows.size // bins.size
            each = 12 if size < 2**31 else 20
            memory.require(each * size, "the sparse plan", "use .map(), or a smaller reg")
            return out.ends

        lengths(np.random.default_rng(0).choice(rows, _SAMPLED_ROWS))  # to refuse at once
        counts = lengths(rows)
        ends = counts.cumsum()
        out = CompressedRows(ends, np.empty(ends[-1], np.uint32), np.empty(ends[-1]), self.row_mass)
        threads.run(lambda team: list_entries(team, plan, rows, out), None)
        indptr = np.zeros(self.shape[0] + 1, np.int32 if ends[-1] < 2**31 else np.int64)
        indptr[rows + 1] = counts[1:]
        np.cumsum(indptr, out=indptr)
        return csr_array((out.masses, out.targets.view(np.int32), indptr), self.shape)
