"""Exact transport between two histograms, as the loop over pairs calls it."""

import numpy as np

from fastot._kernels.base import methods, status
from fastot._kernels.base.sums import accumulate
from fastot._kernels.base.types import Floats, Records, signed
from fastot._kernels.exact.assignment.solve import match, takes_assignment
from fastot._kernels.exact.simplex.simplex import network_simplex
from fastot._kernels.exact.simplex.tree import Trail, Tree, sum_subtrees
from fastot._kernels.exact.simplex.workspace import (
    SimplexSpace,
    lay_out,
    workspace,
)
from fastot._kernels.exact.tour.solve import is_tall
from fastot._kernels.model.block import NO_RESERVOIRS, lay_out_block
from fastot._kernels.model.ground import Ground, Pair, Side, transposed
from fastot._kernels.model.solvers import FREE, Account, Exact
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team

# No bin can send more than all that moves. So a cap above that changes neither the plan nor the
# potentials, and it keeps a small mass from drowning in the rounding of a large one.
PLENTY = 2.0
FAINT = 2.0**-40  # a share of the mass


@allocating
def new_space(
    solver: Exact, ground: Ground, n: int, m: int, n_threads: int, tiles: Floats
) -> SimplexSpace:
    reservoir = int(solver.mass < np.inf)
    return workspace(ground, n + reservoir, m + reservoir)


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
def _with_reservoir(side: Side, scale: float, other_side: float, room: Side, at: int) -> Side:
    """A side of a partial problem, at `scale` and with a reservoir of `other_side`, if that is > 0.

    The mass to move is 1. For `helper` callers only.
    """
    bins, mass, size = room.bins[at:], room.mass[at:], side.bins.size
    for k in range(size):
        bins[k], mass[k] = side.bins[k], min(side.mass[k] * scale, PLENTY)
    bins[size], mass[size] = side.bins[size - 1], other_side
    return Side(bins[: size + (other_side > 0)], mass[: size + (other_side > 0)])


@helper
def _surplus(side: Side, scale: float) -> float:
    """What a side holds, as `_with_reservoir` copies it, beyond the mass to move."""
    total = lost = 0.0
    for share in side.mass:  # Compensated, so that the two sides' masses agree at any size.
        total, lost = accumulate(total, lost, min(share * scale, PLENTY))
    return (total + lost) - 1 if scale > 1 else 0.0


@helper
def recount_flows(tree: Tree, trail: Trail) -> float:
    """Sum the flows afresh from the leaves, and return their cost.

    A reservoir's many pivots leave a rounding that is large beside a small mass to move. So do the
    pivots of heavy bins beside a light one.
    """
    cost, sent = 0.0, trail.flow
    sum_subtrees(tree, tree.supply, sent, trail.spare)
    for place in range(tree.order.size - 1, 0, -1):
        node = tree.order[place]
        if tree.flow[node] > 0:
            tree.flow[node] = max(sent[node] if node < tree.n_rows else -sent[node], 0.0)
            cost += tree.flow[node] * tree.cost[node]
    return cost


@inline
def _has_faint_flow(tree: Tree) -> bool:
    """Whether some flow may be mostly rounding."""
    is_faint = False
    for flow in tree.flow:
        is_faint |= (flow > 0) & (flow < FAINT)
    return is_faint


@helper
def _without_reservoirs(tree: Tree, real: tuple[int, int]) -> float:
    """The cost of the moves between the `real` bins. Each potential takes up its reservoir's."""
    n, nodes, cost = tree.n_rows, tree.order.size, 0.0
    of_rows = tree.price[nodes - 1] if nodes - n > real[1] else tree.price[n - 1]
    of_columns = tree.price[n - 1] if n > real[0] else of_rows
    for node in range(nodes):
        parent = signed(tree.parent[node])
        if tree.flow[node] > 0 and min(node, parent) < real[0] and max(node, parent) < n + real[1]:
            cost += tree.flow[node] * tree.cost[node]
        tree.price[node] -= of_rows if node < n else of_columns
    return cost


@inline
def _export(tree: Tree, a: Side, b: Side, real: tuple[int, int], nodes: Records) -> float:
    """Write the tree out, use up the sides' masses, and return the larger L1 error that is left.

    Each side has so many `real` bins. Its reservoir is left out, and so are the arcs to it.
    """
    n, m, written = a.bins.size, b.bins.size, 0
    for node in range(n + m):
        parent = signed(tree.parent[node])
        row, column = min(node, parent), max(node, parent) - n
        if node != parent:
            a.mass[row] -= tree.flow[node]
            b.mass[column] -= tree.flow[node]
        if node < real[0] or n <= node < n + real[1]:
            out, written = nodes[written], written + 1
            out.bin = a.bins[node] if node < n else b.bins[node - n]
            out.parent = a.bins[parent] if parent < n else b.bins[parent - n]
            out.flow = tree.flow[node] if row < real[0] and column < real[1] else 0.0
            out.potential = tree.price[node] if node < n else -tree.price[node]
    row_error = column_error = 0.0
    for i in range(n):
        row_error += abs(a.mass[i])
    for j in range(m):
        column_error += abs(b.mass[j])
    return max(row_error, column_error)


@helper
def _rotate(nodes: Records, by: int) -> None:
    """Move the first so many records to the end."""
    for start, stop in (0, by), (by, nodes.size), (0, nodes.size):
        for k in range((stop - start) // 2):
            one, other = nodes[start + k], nodes[stop - 1 - k]
            one.bin, other.bin, one.parent, other.parent = (
                other.bin,
                one.bin,
                other.parent,
                one.parent,
            )
            one.flow, other.flow = other.flow, one.flow
            one.potential, other.potential = other.potential, one.potential


@inline
def _solve_posed(
    solver: Exact, team: Team, posed: Pair, reservoirs: tuple[bool, bool], space: SimplexSpace,
    earlier: Records,
) -> tuple[int, float, int, int]:  # fmt: skip
    """Return the status, the cost, the pivots and the method, and leave a tree in the space."""
    is_forced, a, b = solver.method == methods.ASSIGNMENT, posed.a, posed.b
    if reservoirs == NO_RESERVOIRS and takes_assignment(solver.method, a.mass, b.mass):
        block = lay_out_block(posed.ground, a.bins, b.bins, space.block)
        cost, paths = match(team, block, a.mass, space, earlier, is_forced)
        if not np.isnan(cost):
            return status.SOLVED, cost, paths, methods.ASSIGNMENT
    wanted = methods.ANY if is_forced else solver.method
    return network_simplex(team, posed, reservoirs, wanted, space, earlier)


@inline
def solve(solver: Exact, team: Team, pair: Pair, space: SimplexSpace, nodes: Records) -> Account:
    """Move `a` onto `b`, overwriting both. Write the optimal tree to `nodes`, if there are any.

    Its flows are shares of the mass that moves. What is not to move goes to a reservoir on the
    other side (Caffarelli and McCann 2010, "Free boundaries in optimal transport"). At prices, a
    reservoir can take all of the other side, and the flows are shares of both masses together.
    """
    ground, a, b, totals = pair
    n, m = cancel_shared(a, b) if solver.cancel else (a.bins.size, b.bins.size)
    if n == 0 or m == 0:
        return Account(status.SOLVED, 0.0, 0.0, 0.0, 0, 0, 0, methods.SIMPLEX)
    a, b, moved = Side(a.bins[:n], a.mass[:n]), Side(b.bins[:m], b.mass[:m]), totals[0]
    if solver.mass < np.inf:
        is_free, room = solver.mass == FREE, space.sides
        moved = totals[0] + totals[1] if is_free else min(solver.mass, totals[0], totals[1])
        a_scale, b_scale = totals[0] / moved, totals[1] / moved
        a_surplus = a_scale if is_free else _surplus(a, a_scale)
        b_surplus = b_scale if is_free else _surplus(b, b_scale)
        a = _with_reservoir(a, a_scale, b_surplus, room, 0)
        b = _with_reservoir(b, b_scale, a_surplus, room, n + 1)
    real, nodes = (n, m), nodes[: n + m]
    is_turned = is_tall(solver.method, a.bins.size, b.bins.size)
    if is_turned:
        ground, a, b, real = transposed(ground), b, a, (m, n)
        _rotate(nodes[: nodes.size * solver.warm], n * solver.warm)
    reservoirs = a.bins.size > real[0], b.bins.size > real[1]
    posed, earlier = Pair(ground, a, b, totals), nodes[: nodes.size * solver.warm]
    outcome, cost, pivots, method = _solve_posed(solver, team, posed, reservoirs, space, earlier)
    parts = lay_out(space, a.bins.size, b.bins.size)
    if moved == 0 and outcome == status.INFEASIBLE:  # No move is allowed, and none is needed.
        outcome = status.SOLVED
        for node in range(parts.tree.order.size):
            parts.tree.flow[node] = parts.tree.price[node] = 0.0
    is_pivoted = outcome == status.SOLVED and method not in (methods.TOUR, methods.ASSIGNMENT)
    if is_pivoted and (reservoirs != NO_RESERVOIRS or _has_faint_flow(parts.tree)):
        cost = recount_flows(parts.tree, parts.trail)
    error, objective = 0.0, cost
    if solver.mass == FREE and outcome == status.SOLVED:
        cost = _without_reservoirs(parts.tree, real)
    if nodes.size > 0 and outcome == status.SOLVED:
        error = _export(parts.tree, a, b, real, nodes)
        _rotate(nodes[: nodes.size * is_turned], m * is_turned)
    error *= moved > 0
    return Account(outcome, cost * moved, objective * moved, error, pivots, n, m, method)
