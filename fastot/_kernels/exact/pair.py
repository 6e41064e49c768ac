"""Exact transport between two histograms, as the loop over pairs calls it."""

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Records, signed
from fastot._kernels.exact.assignment import is_assignment, match
from fastot._kernels.exact.simplex import HEADROOM, network_simplex
from fastot._kernels.exact.workspace import Workspace, lay_out, lay_out_matching, workspace
from fastot._kernels.model.ground import MATRIX, Ground, Pair, Side, lay_out_block, open_block
from fastot._kernels.model.solvers import Account, Exact
from fastot._runtime.compile import allocating, helper
from fastot._runtime.team import Team


@allocating
def new_space(
    solver: Exact, ground: Ground, n: int, m: int, n_threads: int, tiles: Floats
) -> Workspace:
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
def _export(space: Workspace, a: Side, b: Side, nodes: Records) -> float:
    """Write the tree out, use up the sides' masses, and return the larger L1 error that is left."""
    n, m = a.bins.size, b.bins.size
    tree = lay_out(space, n, m).tree
    for node in range(n + m):
        out, parent = nodes[node], signed(tree.parent[node])
        out.bin = a.bins[node] if node < n else b.bins[node - n]
        out.parent = a.bins[parent] if parent < n else b.bins[parent - n]
        out.flow = tree.flow[node]
        out.potential = tree.price[node] if node < n else -tree.price[node]
        if node != parent:
            a.mass[min(node, parent)] -= tree.flow[node]
            b.mass[max(node, parent) - n] -= tree.flow[node]
    row_error = column_error = 0.0
    for i in range(n):
        row_error += abs(a.mass[i])
    for j in range(m):
        column_error += abs(b.mass[j])
    return max(row_error, column_error)


@helper
def solve(solver: Exact, team: Team, pair: Pair, space: Workspace, nodes: Records) -> Account:
    """Move `a` onto `b`, overwriting both. Write the optimal tree to `nodes`, if there are any."""
    ground, a, b, totals = pair
    n, m = cancel_shared(a, b) if solver.cancel else (a.bins.size, b.bins.size)
    if n == 0 or m == 0:
        return Account(status.SOLVED, 0.0, 0.0, 0.0, 0, 0, 0)
    a, b = Side(a.bins[:n], a.mass[:n]), Side(b.bins[:m], b.mass[:m])
    outcome, cost, pivots = status.SOLVED, np.nan, 0
    if is_assignment(a.mass, b.mass):
        if ground.kind == MATRIX and n > 256:  # Its rows are read too seldom to repay a copy.
            block = lay_out_block(ground, a.bins, b.bins, space.block)
        else:
            block = open_block(team, ground, a.bins, b.bins, space.block)
        tree = lay_out(space, n, m).tree
        cost, pivots = match(team, block, a.mass, lay_out_matching(space, n), tree, HEADROOM)
    if np.isnan(cost):
        outcome, cost, pivots = network_simplex(team, ground, a, b, space)
    error = _export(space, a, b, nodes) if nodes.size and outcome == status.SOLVED else 0.0
    return Account(outcome, cost * totals[0], cost * totals[0], error, pivots, n, m)
