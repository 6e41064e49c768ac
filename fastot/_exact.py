"""The exact earth mover's distance."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastot import _line
from fastot._cheapest import is_line, suits_boxes
from fastot._costs import Cost
from fastot._kernels import status
from fastot._kernels.ground import MATRIX, Ground
from fastot._kernels.simplex.pair import solve_exact
from fastot._kernels.types import Floats, Indices
from fastot._large import solve_large
from fastot._problem import Problem, pose, refuse_outcome
from fastot._runtime import threads
from fastot._runtime.lanes import Team
from fastot._transport import Transport
from fastot._vertex import Vertex

_QUICK_ENTRIES = 1 << 18

_Found = tuple[int, float, float, int, int, int]


def emd(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost: Cost,
    *,
    normalize: bool = False,
    n_jobs: int | None = None,
) -> Transport:
    """Exact optimal transport: the least ⟨P, C⟩ over all P ≥ 0 with P1 = a and Pᵀ1 = b.

    There is no iteration cap. The result is certified against every move in float64. A line is
    solved by sorting, and a large `Grid` or `Points` from coarse to fine, in linear memory.

    Parameters
    ----------
    a, b : array_like of shapes (n,) and (m,), or shaped like the grid, or None
        The weights; None is uniform with mass 1. The masses must agree to a relative 1e-6, and `b`
        is then rescaled to the mass of `a`.
    cost : Grid, Points or array_like of shape (n, m)
        In an array any finite value is allowed, and ``+inf`` forbids a move.
    normalize : bool
        Scale both histograms to mass 1.
    n_jobs : int, optional
        The threads that search a large `Grid` or `Points`; by default all cores. Pivots take one.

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
    lanes = n_jobs if n_jobs is None else threads.count(n_jobs)
    return solve(pose(a, b, cost, normalize=normalize), lanes)


def is_quick(n: int, m: int, ground: Ground) -> bool:
    """Whether a solve of this size is over before Ctrl-C would be missed."""
    axes = 0 if ground.kind == MATRIX else ground.x.shape[1]
    return n * m * (1 + axes // 64) <= _QUICK_ENTRIES and n + m <= 4096


def solve(problem: Problem, n_jobs: int | None = 1) -> Transport:
    """`emd` for checked input."""
    geometry, a, b, totals = problem
    solution: Vertex
    if is_line(geometry.ground):
        outcome, pivots = status.SOLVED, 0
        cost, error, solution = _line.solve(problem)
    else:
        nodes, ground, cancel = a.bins.size + b.bins.size, geometry.ground, geometry.is_distance
        ends, values = np.empty((2, nodes), np.uint32), np.empty((2, nodes))

        def small(team: Team) -> _Found:
            return solve_exact((team[:], ground[:], a[:], b[:]), cancel, ends, values)

        def large(team: Team) -> _Found:
            return solve_large(team, cancel, ground, a, b, ends, values)

        if is_quick(a.bins.size, b.bins.size, ground):
            found = small(threads.SOLO)
        elif suits_boxes(ground, a.bins.size, b.bins.size):
            found = threads.run(large, n_jobs)
        else:
            found = threads.run(small, 1)
        outcome, cost, error, pivots, n, m = found
        if n + m < nodes:
            ends, values = ends[:, : n + m], values[:, : n + m]
        solution = _Tree(problem, cancel, n, ends, values)
    cost = cost * geometry.unit * totals[0]
    if outcome != status.SOLVED or not math.isfinite(cost):
        refuse_outcome(outcome, "a onto b")
    return Transport(cost, cost, True, pivots, error, solution)


@dataclass
class _Tree(Vertex):
    """An optimal basis. Each node has its arc to its parent; the first `n_rows` nodes are rows."""

    n_rows: int
    ends: Indices  # (2, nodes): the bins of the node and of its parent
    values: Floats  # (2, nodes): the flow at unit mass, and the potential

    def _moves(self) -> tuple[Indices, Indices, Floats]:
        (own, parent), n = self.ends, self.n_rows
        return np.r_[own[:n], parent[n:]], np.r_[parent[:n], own[n:]], self.values[0]

    def _prices(self) -> tuple[Indices, Floats, Indices, Floats]:
        bins, potentials, n = self.ends[0], self.values[1], self.n_rows
        return bins[:n], potentials[:n], bins[n:], potentials[n:]
