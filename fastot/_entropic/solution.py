"""An entropic plan, kept as its potentials and expanded a few rows at a time."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from fastot._entropic.soft import soften
from fastot._kernels.base.types import Floats, Indices, Records
from fastot._kernels.model.ground import transpose
from fastot._kernels.model.solvers import Entropic
from fastot._model.geometry import Geometry
from fastot._model.point_sets import from_new_points
from fastot._model.problem import Problem
from fastot._model.transport import Solution, other_bins
from fastot._runtime import memory, threads
from fastot._runtime.team import Team

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_QUICK_ENTRIES = 1 << 20
_TABLE_ENTRIES = 1 << 23  # of shortest paths, at a time
Softened = tuple[Floats, Floats, Floats]


def softmin(costs: Floats, reg: float, axis: int) -> Floats:
    """-reg·log Σ exp(-costs/reg). Overwrites `costs` with each term's share; 0 if all are +inf."""
    least = costs.min(axis, keepdims=True)
    costs -= np.where(least < np.inf, least, 0.0)
    with np.errstate(over="ignore", under="ignore"):
        np.exp(np.divide(costs, -reg, out=costs), out=costs)
        total = np.maximum(costs.sum(axis, keepdims=True), 1.0)
        costs /= total
    return (least - reg * np.log(total)).squeeze(axis)


def _joined(reg: float, one: Softened, other: Softened) -> Softened:
    """`soften` over two sets of columns, from that over each."""
    soft = softmin(shares := np.c_[one[0], other[0]], reg, 1)
    means = np.einsum("ik,kid->id", shares, np.nan_to_num([one[2], other[2]]))
    means[soft == np.inf] = np.nan
    return soft, shares[:, 0] * one[1] + shares[:, 1] * other[1], means


@dataclass
class GibbsPlan(Solution):
    """Row i is ``row_mass[i] * softmax((h - C[i]) / reg)``, the very plan that the solver measured.

    The vectors cover the non-empty bins, and all numbers are in the geometry's `unit`.
    """

    _stored_as = "gibbs plan"
    _version = 2
    _n_jobs = cast("int | None", None)
    reg: float
    rho: tuple[float, float]
    tol: float
    f: Floats
    row_mass: Floats
    g: Floats
    h: Floats

    @classmethod
    def of(cls, problem: Problem, solver: Entropic, nodes: Records) -> Self:
        """From the GIBBS_NODE records that a kernel wrote."""
        n = problem.a.bins.size
        potential, weight = nodes["potential"].copy(), nodes["weight"].copy()
        sides = potential[:n], weight[:n], potential[n:], weight[n:]
        return cls(problem, solver.reg, solver.rho, solver.tol, *sides)

    def on_threads(self, n_jobs: int | None) -> Self:
        twin = replace(self)
        twin._n_jobs = n_jobs
        return twin

    def _partners(self, backwards: bool) -> tuple[Indices, Floats]:
        """The non-empty targets and their h, or the same for the way from b to a."""
        a, b = self.problem.a, self.problem.b
        return (a.bins, self.f + self.reg * np.log(a.mass)) if backwards else (b.bins, self.h)

    def shares(self, rows: np.ndarray, backwards: bool = False) -> Iterator[tuple[slice, Floats]]:
        """Yield (part of `rows`, how each divides its mass among the non-empty columns)."""
        columns, h = self._partners(backwards)
        for part, costs in self.problem.geometry.chunks(rows, columns, backwards):
            costs -= h
            softmin(costs, self.reg, 1)
            yield part, costs

    def dense(self) -> Floats:
        rows, columns = self.problem.a.bins, self.problem.b.bins
        plan = np.zeros(self.shape)
        for part, shares in self.shares(rows):
            plan[rows[part, None], columns] = shares * self.row_mass[part, None]
        return plan

    def sparse(self) -> "csr_array":
        from scipy.sparse import csr_array

        rows, columns = self.problem.a.bins, self.problem.b.bins
        counts, places, masses = np.zeros(self.shape[0] + 1, np.int64), [], []
        for part, shares in self.shares(rows):
            kept = shares > self.tol / columns.size  # So no row loses more than `tol` of its mass.
            i, j = np.nonzero(kept)
            counts[rows[part] + 1] = kept.sum(axis=1)
            places.append(columns[j].astype(np.int32))
            masses.append(shares[kept] * self.row_mass[part][i])
            if len(masses) == 16:  # By now the size can be foreseen.
                size = 24 * sum(map(len, masses)) * rows.size // part.stop
                memory.require(size, "the sparse plan", "use .map(), or a smaller reg")
        indptr = counts.cumsum()
        indptr = indptr.astype(np.int32) if indptr[-1] < 2**31 else indptr
        return csr_array((np.concatenate(masses), np.concatenate(places), indptr), self.shape)

    def _soften(
        self,
        bins: np.ndarray,
        pull: Floats,
        backwards: bool,
        values: Floats | None = None,
        new_points: Geometry | None = None,
    ) -> Softened:
        """`soften` from these source bins, or target bins, or from `new_points`."""
        geometry, others = self.problem.geometry, self._partners(backwards)[0]
        geometry.verify()
        width = geometry.axes + (0 if values is None else values.shape[1])

        def to_some(team: Team, part: slice) -> Softened:
            own = pull[part], self.reg, None if values is None else values[part]
            if backwards and not new_points:
                ground, columns, rows = geometry.restricted(team, others[part], bins)
                return soften(team, transpose(ground), (rows, columns), *own)
            ground, rows, columns = (new_points or geometry).restricted(team, bins, others[part])
            return soften(team, ground, (rows, columns), *own)

        def job(team: Team) -> Softened:
            step = (
                1 + _TABLE_ENTRIES // max(bins.size, 1) if geometry.form == "graph" else others.size
            )
            parts = (to_some(team, slice(k, k + step)) for k in range(0, others.size, step))
            return functools.reduce(functools.partial(_joined, self.reg), parts)

        quick = bins.size * others.size * (1 + width // 32) <= _QUICK_ENTRIES
        return threads.run(job, self._n_jobs, quick=quick)

    def _soft_minima(self, bins: np.ndarray, pull: Floats, backwards: bool = False) -> Floats:
        """Each bin's soft minimum of its costs, less `pull`, over its `_partners`."""
        return self._soften(bins, pull, backwards)[0]

    def _moments(self, bins: np.ndarray, values: Floats, backwards: bool) -> tuple[Floats, Floats]:
        """For these source bins, or target bins: the soft minima, and the `mean`."""
        others, h = self._partners(backwards)
        soft, _, means = self._soften(bins, h, backwards, values[others])
        return soft, means

    def updated(self, g: Floats) -> Self:
        """The balanced plan a sweep after g. It sets the potentials of bins however light."""
        a, b, totals = self.problem.a, self.problem.b, self.problem.totals
        log_a, log_b = self.reg * np.log(a.mass), self.reg * np.log(b.mass)
        g = self._soft_minima(b.bins, self._soft_minima(a.bins, g + log_b) + log_a, True)
        f = self._soft_minima(a.bins, g + log_b)
        return replace(self, f=f, row_mass=totals[0] * a.mass, g=g, h=g + log_b)

    def at_masses(self, totals: tuple[float, float]) -> Self:
        """From the plan at unit masses under one finite penalty, that at these masses."""
        rho, (log_a, log_b) = self.rho[0], np.log(totals)
        growth = (log_a + log_b) * (rho + self.reg) / (2 * rho + self.reg)
        f, g = self.f - rho * (growth - log_a), self.g - rho * (growth - log_b)
        problem = self.problem._replace(totals=totals)
        return replace(self, problem=problem, f=f, g=g, row_mass=self.row_mass * np.exp(growth))

    def potentials(self) -> tuple[Floats, Floats]:
        problem, reg, is_balanced = self.problem, self.reg, min(self.rho) == math.inf
        sides, known, found = (problem.a, problem.b), (self.f, self.g), []
        for own, other in (0, 1), (1, 0):
            potential = np.empty(self.shape[own])
            potential[sides[own].bins] = known[own]
            # An empty bin gets the potential that Sinkhorn's update would give it.
            if (empty := other_bins(sides[own].bins, potential.size)).size:
                log_total = 0.0 if is_balanced else math.log(problem.totals[other])
                pull = known[other] + reg * (np.log(sides[other].mass) + log_total)
                soft = np.nan_to_num(self._soft_minima(empty, pull, own == 1), posinf=0.0)
                potential[empty] = soft / (1 + reg / self.rho[own])
            found.append(potential * problem.geometry.unit)
        return found[0], found[1]

    def information(self, cost: float) -> float:
        """KL(P | a⊗b) of this very plan, whose mass is 1 and whose ⟨P, C⟩ is `cost`."""
        from scipy.special import kl_div

        a, b = self.problem.a, self.problem.b
        total = kl_div(self.row_mass, a.mass).sum()
        for part, shares in self.shares(a.bins):
            total += self.row_mass[part] @ kl_div(shares, b.mass).sum(axis=1)
        return float(total)

    def mean_costs(self, backwards: bool = False) -> Floats:
        """For each source bin, the mean cost of its moves over `unit`; or for each target bin."""
        bins = np.arange(self.shape[backwards])
        return self._soften(bins, self._partners(backwards)[1], backwards)[1]

    def _received(self, soft: Floats) -> Floats:
        """What each non-empty column gets, from its soft minimum over the rows."""
        logs = np.where(soft < np.inf, self.h - soft, -np.inf)
        if logs.max() == -np.inf:
            return np.zeros(logs.size)
        with np.errstate(over="ignore", under="ignore"):
            shares = np.exp((logs - logs.max()) / self.reg)
        return shares * (self.row_mass.sum() / shares.sum())

    def column_mass(self) -> Floats:
        """What the plan brings to each non-empty column."""
        return self._received(self._soft_minima(self.problem.b.bins, self._partners(True)[1], True))

    def marginals(self) -> tuple[Floats, Floats]:
        sent, received = map(np.zeros, self.shape)
        sent[self.problem.a.bins], received[self.problem.b.bins] = self.row_mass, self.column_mass()
        return sent, received

    def bin_costs(self) -> tuple[Floats, Floats]:
        by_source, by_target = (
            mass * np.where(mass > 0, self.mean_costs(backwards), 0.0) * self.problem.geometry.unit
            for mass, backwards in zip(self.marginals(), (False, True), strict=True)
        )
        return by_source, by_target

    def mean(self, values: Floats, backwards: bool = False) -> Floats:
        return self._moments(np.arange(self.shape[backwards]), values, backwards)[1]

    def push(self, shares: Floats, backwards: bool = False) -> Floats:
        own = self._partners(backwards)[0]
        soft, means = self._moments(own, shares, not backwards)
        mass = (self.row_mass if backwards else self._received(soft))[:, None]
        out = np.zeros((self.shape[not backwards], means.shape[1]))
        out[own] = np.where(mass > 0, mass * means, 0.0)
        return out

    def mean_at(self, points: Floats, values: Floats, backwards: bool = False) -> Floats:
        others, h = self._partners(backwards)
        new_points = from_new_points(self.problem.geometry, points, backwards)
        return self._soften(np.arange(len(points)), h, backwards, values[others], new_points)[2]
