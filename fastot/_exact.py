"""The exact earth mover's distance."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastot._costs import Cost
from fastot._kernels import status
from fastot._kernels.ground import MATRIX, Ground
from fastot._kernels.simplex.pair import solve_exact
from fastot._kernels.types import Floats, Indices
from fastot._problem import Problem, pose, refuse_outcome
from fastot._runtime import threads
from fastot._transport import Transport, other_bins

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_QUICK_ENTRIES = 1 << 18


def emd(
    a: ArrayLike | None, b: ArrayLike | None, cost: Cost, *, normalize: bool = False
) -> Transport:
    """Exact optimal transport: the least ⟨P, C⟩ over all P ≥ 0 with P1 = a and Pᵀ1 = b.

    There is no iteration cap. The result is certified against every move in float64.

    Parameters
    ----------
    a, b : array_like of shapes (n,) and (m,), or shaped like the grid, or None
        The weights; None is uniform with mass 1. The masses must agree to a relative 1e-6, and `b`
        is then rescaled to the mass of `a`.
    cost : Grid, Points or array_like of shape (n, m)
        In an array any finite value is allowed, and ``+inf`` forbids a move.
    normalize : bool
        Scale both histograms to mass 1.

    Returns
    -------
    Transport

    Raises
    ------
    InfeasibleError
        If the forbidden moves leave no plan.

    Examples
    --------
    >>> import fastot
    >>> result = fastot.emd([0.5, 0.3, 0.2], [0.1, 0.3, 0.6], fastot.Grid(3, "sqeuclidean"))
    >>> round(result.cost, 12)
    1.0
    >>> result.plan
    array([[0.1, 0.3, 0.1],
           [0. , 0. , 0.3],
           [0. , 0. , 0.2]])
    """
    return solve(pose(a, b, cost, normalize=normalize))


def is_quick(n: int, m: int, ground: Ground) -> bool:
    """Whether a solve of this size is over before Ctrl-C would be missed."""
    axes = 0 if ground.kind == MATRIX else ground.x.shape[1]
    return n * m * (1 + axes // 64) <= _QUICK_ENTRIES and n + m <= 4096


def solve(problem: Problem) -> Transport:
    """`emd` for checked input."""
    geometry, a, b, totals = problem
    nodes, ground, cancel = a.bins.size + b.bins.size, geometry.ground, geometry.is_distance
    ends, values = np.empty((2, nodes), np.uint32), np.empty((2, nodes))
    arguments = cancel, ground, a, b, ends, values
    if is_quick(a.bins.size, b.bins.size, ground):
        outcome, cost, error, pivots, n, m = solve_exact(threads.SOLO, *arguments)
    else:
        job = threads.run(lambda team: solve_exact(team, *arguments), 1)
        outcome, cost, error, pivots, n, m = job
    cost = cost * geometry.unit * totals[0]
    if outcome != status.SOLVED or not math.isfinite(cost):
        refuse_outcome(outcome, "a onto b")
    if n + m < nodes:
        ends, values = ends[:, : n + m], values[:, : n + m]
    return Transport(cost, cost, True, pivots, error, _Tree(problem, cancel, n, ends, values))


@dataclass
class _Tree:
    """An optimal basis. Each node has its arc to its parent; the first `n_rows` nodes are rows."""

    problem: Problem
    cancelled: bool  # whether the shared mass stayed in place, and the tree moves only the rest
    n_rows: int
    ends: Indices  # (2, nodes): the bins of the node and of its parent
    values: Floats  # (2, nodes): the flow at unit mass, and the potential

    @property
    def shape(self) -> tuple[int, int]:
        return self.problem.geometry.shape

    @property
    def grid(self) -> tuple[int, ...] | None:
        return self.problem.geometry.grid

    def _arcs(self) -> tuple[Indices, Indices, Floats]:
        (own, parent), n, flow = self.ends, self.n_rows, self.values[0]
        rows, columns = np.r_[own[:n], parent[n:]], np.r_[parent[:n], own[n:]]
        if self.cancelled:
            a, b = self.problem.a, self.problem.b
            both, in_a, in_b = np.intersect1d(a.bins, b.bins, True, return_indices=True)
            rows, columns = np.r_[rows, both], np.r_[columns, both]
            flow = np.r_[flow, np.minimum(a.mass[in_a], b.mass[in_b])]
        used = flow > 0
        return rows[used], columns[used], flow[used]

    def dense(self) -> Floats:
        rows, columns, flow = self._arcs()
        plan = np.zeros(self.shape)
        plan[rows, columns] = flow * self.problem.totals[0]
        return plan

    def sparse(self) -> "csr_array":
        from scipy.sparse import csr_array

        rows, columns, flow = self._arcs()
        places = rows.astype(np.int32), columns.astype(np.int32)
        return csr_array((flow * self.problem.totals[0], places), self.shape)

    def _cheapest(self, rows: np.ndarray, columns: Indices, g: Floats) -> tuple[Floats, Indices]:
        """For each row, the least C - g over `columns`, and the column that has it."""
        least, where = np.zeros(rows.size), np.zeros(rows.size, np.uint32)
        for part, costs in self.problem.geometry.chunks(rows, columns) if rows.size else ():
            costs -= g
            least[part], where[part] = costs.min(axis=1), columns[costs.argmin(axis=1)]
        return least, where

    def potentials(self) -> tuple[Floats, Floats]:
        geometry, (n, m), k = self.problem.geometry, self.shape, self.n_rows
        rows, columns = self.ends[0, :k], self.ends[0, k:]
        f, g = np.zeros(n), np.zeros(m)
        f[rows], g[columns] = self.values[1, :k], self.values[1, k:]
        if self.cancelled:  # The c-transform is 1-Lipschitz, so it serves both sides everywhere.
            others = other_bins(np.r_[rows, columns], n)
            f[columns], f[others] = -g[columns], self._cheapest(others, columns, g[columns])[0]
            return f * geometry.unit, 0.0 - f * geometry.unit
        others = other_bins(rows, n)
        f[others] = np.nan_to_num(self._cheapest(others, columns, g[columns])[0], posinf=0.0)
        others = other_bins(columns, m)
        if others.size:
            least = np.full(others.size, np.inf)
            for part, costs in geometry.chunks(np.arange(n, dtype=np.uint32), others):
                np.minimum(least, (costs - f[part, None]).min(axis=0), out=least)
            g[others] = np.nan_to_num(least, posinf=0.0)
        return f * geometry.unit, g * geometry.unit

    def mean(self, values: Floats) -> Floats:
        from scipy.sparse import csr_array

        rows, columns, flow = self._arcs()
        mass = np.bincount(rows, flow, self.shape[0])
        means = csr_array((flow / mass[rows], (rows, columns)), self.shape) @ values
        empty, targets = np.flatnonzero(mass == 0), self.problem.b.bins
        if empty.size:
            g = self.potentials()[1][targets] / self.problem.geometry.unit
            least, where = self._cheapest(empty, targets, g)
            means[empty] = np.where(np.isfinite(least)[:, None], values[where], np.nan)
        return means
