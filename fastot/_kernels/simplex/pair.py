"""Exact transport between two histograms."""

from typing import Any, NamedTuple

import numpy as np

from fastot._kernels import status
from fastot._kernels.ground import Ground, Side
from fastot._kernels.simplex.solve import solve
from fastot._kernels.simplex.workspace import Workspace, lay_out, workspace
from fastot._kernels.types import Floats, Indices, signed
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.lanes import Team


class Exact(NamedTuple):
    """The options of an exact solve."""

    cancel: bool  # Under a true metric, mass that both sides have in one bin stays there.


@allocating
def exact_space(solver: Exact, ground: Ground, n: int, m: int) -> Workspace:
    return workspace(ground, n, m)


@helper
def cancel_shared(a: Side, b: Side) -> tuple[int, int]:
    """Overwrite `a` with (a - b)₊ and `b` with (b - a)₊, and return their sizes. Bins must rise."""
    i = j = n = m = 0
    while i < a.bins.size or j < b.bins.size:
        in_a = j == b.bins.size or (i < a.bins.size and a.bins[i] <= b.bins[j])
        in_b = i == a.bins.size or (j < b.bins.size and b.bins[j] <= a.bins[i])
        excess = (a.mass[i] if in_a else 0.0) - (b.mass[j] if in_b else 0.0)
        if excess > 0:
            a.bins[n], a.mass[n] = a.bins[i], excess
            n += 1
        elif excess < 0:
            b.bins[m], b.mass[m] = b.bins[j], -excess
            m += 1
        i, j = i + in_a, j + in_b
    return n, m


@helper
def move(
    solver: Exact, team: Team, ground: Ground, a: Side, b: Side, space: Workspace
) -> tuple[int, float, int, int, int]:
    """Solve at unit mass, overwriting `a` and `b` with what is left to move.

    Return the status, the cost, the pivots and the two sizes left, which are 0 if nothing moves.
    """
    n, m = cancel_shared(a, b) if solver.cancel else (a.bins.size, b.bins.size)
    if n == 0 or m == 0:
        return status.SOLVED, 0.0, 0, 0, 0
    a, b = Side(a.bins[:n], a.mass[:n]), Side(b.bins[:m], b.mass[:m])
    outcome, cost, pivots = solve(team, ground, a, b, space)
    return outcome, cost, pivots, n, m


@helper
def exact_value(
    solver: Exact,
    team: Team,
    ground: Ground,
    a: Side,
    b: Side,
    totals: tuple[float, float],
    space: Workspace,
) -> tuple[int, float, float]:
    """The status, the cost at the mass ``totals[0]``, and an error of 0."""
    outcome, cost, _, _, _ = move(solver, team, ground, a, b, space)
    return outcome, cost * totals[0], 0.0


@helper
def _export(
    space: Workspace, a: Side, b: Side, n: int, m: int, ends: Indices, values: Floats
) -> float:
    """Write the tree out, use up the sides' masses, and return the larger L1 error that is left."""
    tree = lay_out(space, n, m).tree
    for node in range(n + m):
        parent = tree.parent[node]
        ends[0, node] = a.bins[node] if node < n else b.bins[node - n]
        ends[1, node] = a.bins[parent] if parent < n else b.bins[parent - n]
        values[0, node] = tree.flow[node]
        values[1, node] = tree.price[node] if node < n else -tree.price[node]
        if node != parent:
            a.mass[min(node, signed(parent))] -= tree.flow[node]
            b.mass[max(node, signed(parent)) - n] -= tree.flow[node]
    row_error = column_error = 0.0
    for i in range(n):
        row_error += abs(a.mass[i])
    for j in range(m):
        column_error += abs(b.mass[j])
    return max(row_error, column_error)


@allocating
def _copy(side: Side) -> Side:
    copy = Side(np.empty(side.bins.size, np.uint32), np.empty(side.bins.size))
    for k in range(side.bins.size):
        copy.bins[k], copy.mass[k] = side.bins[k], side.mass[k]
    return copy


@kernel
def solve_exact(
    fields: tuple[Any, Any, Any, Any], cancel: bool, ends: Indices, values: Floats
) -> tuple[int, float, float, int, int, int]:
    """`move`, with the marginal error after the cost, and the optimal tree written out, rows first.

    Column k of `ends` gets a node's bin and its parent's, and of `values` its flow and potential.
    `fields` are the team, the ground and both sides as plain tuples: Numba takes a tenth of a tiny
    solve's time to recognise named ones.
    """
    team, ground = Team(*fields[0]), Ground(*fields[1])
    a, b = _copy(Side(*fields[2])), _copy(Side(*fields[3]))
    space = workspace(ground, a.bins.size, b.bins.size)
    outcome, cost, pivots, n, m = move(Exact(cancel), team, ground, a, b, space)
    error = _export(space, a, b, n, m, ends, values) if outcome == status.SOLVED else 0.0
    return outcome, cost, error, pivots, n, m
