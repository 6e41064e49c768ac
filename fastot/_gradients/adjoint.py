"""Implicit differentiation of an entropic plan: the gradients of ⟨P, G⟩ as P follows its problem.

See Luise, Rudi, Pontil and Ciliberto 2018, "Differential properties of Sinkhorn approximation for
learning with Wasserstein distance". The optimality conditions give a linear system for a vector u
on the sources and a vector v on the targets. With means taken over each bin's moves,

    (1 + reg/ρa)·u = mean(G - v)    and    (1 + reg/ρb)·v = mean(G - u).

The gradient with respect to the costs is then P∘(u ⊕ v - G)/reg. Those with respect to the weights
are the two means, each times the share of its bin's weight that moves.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from fastot._entropic.grid import SeparablePlan
from fastot._entropic.solution import GibbsPlan
from fastot._gradients.refine import PlanClusters, refined
from fastot._gradients.weights import Both
from fastot._kernels.base.types import Floats
from fastot._model.errors import warn_not_converged

_STORED_ENTRIES = 1 << 24  # A larger plan is computed anew for each product.
_DIRECT_BINS = 1024
_DAMPING = 1e-12  # Groups of bins that exchange a smaller share of their mass count as apart.
_TOL = 1e-9
_ROUNDING = 1e-14  # of the means. Nothing larger may hide the residual, since one mean can be huge.

CostBlock = tuple[np.ndarray, np.ndarray, Floats]  # rows, columns, and a gradient by their costs


class Adjoint:
    """For a given (n, m) array G; or, by default, for the cost ⟨P, C⟩ as C changes too.

    Side 0 has the sources, and side 1 the targets. Their vectors cover all bins. Only if `precise`
    are they good enough for `by_weights`.
    """

    def __init__(self, plan: GibbsPlan, G: Floats | None, precise: bool) -> None:
        plan, clusters = refined(plan) if precise else (plan, None)
        a, b = plan.problem.a, plan.problem.b
        self.plan, self.G, self.bins = plan, G, (a.bins, b.bins)
        self.is_stored = G is not None or (
            math.prod(plan.shape) <= _STORED_ENTRIES and not isinstance(plan, SeparablePlan)
        )
        self.softness = [plan.reg / rho for rho in plan.rho]
        self.means_of_G = self._mean_of_G(0), self._mean_of_G(1)
        self.vectors = self._solve(int(b.bins.size <= a.bins.size))
        if clusters is not None:
            self._balance(clusters)

    @functools.cached_property
    def _shares(self) -> list[Floats]:
        """For each side, how each of its bins divides its mass among the other's non-empty ones."""
        plan, everyone = self.plan, map(np.arange, self.plan.shape)
        return [
            np.concatenate([shares for _, shares in plan.shares(bins, bool(side))])
            for side, bins in enumerate(everyone)
        ]

    def _mean(self, values: Floats, side: int) -> Floats:
        """The other side's `values`, averaged over the moves of each bin of `side`."""
        if self.is_stored:
            return self._shares[side] @ values[self.bins[1 - side]]
        return np.nan_to_num(self.plan.mean(values[:, None], bool(side))[:, 0])

    def _mean_of_G(self, side: int) -> Floats:
        if self.G is None:
            return self.plan.mean_costs(bool(side))
        G = self.G.T if side else self.G
        return np.einsum("ij,ij->i", self._shares[side], G[:, self.bins[1 - side]])

    def _eliminated(self, values: Floats, side: int) -> Floats:
        """The vector of `side` that its own equation gives for the other side's `values`."""
        return (self.means_of_G[side] - self._mean(values, side)) / (1 + self.softness[side])

    def _solve(self, side: int) -> Both:
        """u and v, by a system on the bins of `side` alone."""
        bins, other, own = self.bins[side], 1 - side, np.zeros(self.plan.shape[side])
        if self.G is None:  # As reg falls, u and v tend to the potentials.
            own[bins] = (self.plan.f, self.plan.g)[side] * (min(self.plan.rho) == np.inf)
        residual = self._eliminated(self._eliminated(own, other), side) - own
        residual = residual[bins] * (1 + self.softness[side])
        is_small = self.is_stored and bins.size <= _DIRECT_BINS
        own[bins] += (self._solve_directly if is_small else self._solve_by_products)(side, residual)
        theirs = self._eliminated(own, other)
        return (theirs, own) if side else (own, theirs)

    def _solve_directly(self, side: int, residual: Floats) -> Floats:
        other, shares, softness = 1 - side, self._shares, self.softness
        there_and_back = shares[side][self.bins[side]] @ shares[other][self.bins[other]]
        np.fill_diagonal(there_and_back, 0.0)  # It is 1 less the rest, which would cancel.
        diagonal = (there_and_back.sum(axis=1) + softness[other]) / (1 + softness[other])
        system = np.diag(diagonal + softness[side] + _DAMPING)
        return np.linalg.solve(system - there_and_back / (1 + softness[other]), residual)

    def _solve_by_products(self, side: int, residual: Floats) -> Floats:
        """By conjugate gradients. The system is symmetric once each bin is weighted by its mass."""
        from scipy.sparse.linalg import LinearOperator, cg

        bins, values, softness = self.bins[side], np.zeros(self.plan.shape[side]), self.softness
        mass = self.plan.column_mass() if side else self.plan.row_mass
        root = np.sqrt(np.maximum(mass / (mass.sum() or 1.0), 1e-300))

        def product(scaled: Floats) -> Floats:
            values[bins] = scaled / root
            back = self._mean(self._mean(values, 1 - side), side)[bins] / (1 + softness[1 - side])
            return (1 + softness[side] + _DAMPING) * scaled - root * back

        system = LinearOperator((bins.size, bins.size), product, dtype=float)
        floor = _ROUNDING * np.linalg.norm(root * self.means_of_G[side][bins])
        scaled, failed = cg(system, root * residual, rtol=_TOL, atol=floor)
        if failed:
            warn_not_converged(
                "the linear system behind this gradient did not converge; raise reg, or "
                "differentiate the objective or the divergence, which need no such system"
            )
        return scaled / root

    def _balance(self, clusters: PlanClusters) -> None:
        """Shift u and v on each cluster, whose flows are too faint for the system to see."""
        (u, v), (rows, columns) = self.vectors, self.bins
        G, (counts, scale) = self.G, (None, self.plan.reg)
        if G is not None:  # An entry that carries no flow may be huge, and must not set the scale.
            counts, G = clusters.carriers(), G[np.ix_(rows, columns)]
            scale = np.abs(G[counts]).max() or 1.0

        def change(part: slice, costs: Floats) -> Floats:
            sums = u[rows[part], None] + v[columns]
            if G is None or counts is None:
                return sums / scale - costs
            return np.where(counts[part], (sums - G[part]) / scale, 0.0)

        shifts = scale * clusters.response(change)
        u[rows] += shifts[clusters.rows]
        v[columns] -= shifts[clusters.columns]

    def by_weights(self) -> Both:
        """With respect to the weights that the solver saw."""
        plan, unit = self.plan, self.plan.problem.geometry.unit
        of_a, of_b = (
            (self.means_of_G[side] - self._mean(self.vectors[1 - side], side))
            * np.exp(-potential / unit / plan.rho[side])
            * (unit if self.G is None else 1.0)
            for side, potential in enumerate(plan.potentials())
        )
        return of_a, of_b

    def by_costs(self) -> Iterator[CostBlock]:
        (u, v), geometry = self.vectors, self.plan.problem.geometry
        for rows, columns, plan in blocks(self.plan):
            if self.G is None:
                costs = np.concatenate([costs for _, costs in geometry.chunks(rows, columns)])
                change = u[rows, None] + v[columns] - np.where(plan > 0, costs, 0.0)
                yield rows, columns, plan * (1 + change / self.plan.reg)
            else:
                change = u[rows, None] + v[columns] - self.G[np.ix_(rows, columns)]
                yield rows, columns, plan * (change / (self.plan.reg * geometry.unit))


def blocks(plan: GibbsPlan) -> Iterator[CostBlock]:
    """The plan a few rows at a time. It is the objective's gradient with respect to the costs."""
    a, b = plan.problem.a, plan.problem.b
    for part, shares in plan.shares(a.bins):
        yield a.bins[part], b.bins, np.multiply(shares, plan.row_mass[part, None], out=shares)
