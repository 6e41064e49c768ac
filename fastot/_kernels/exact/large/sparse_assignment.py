"""The assignment solver on a network, whose arcs are each row's whole list."""

import numpy as np

from fastot._kernels.base import methods
from fastot._kernels.base.heap import Heap, pop, push
from fastot._kernels.base.types import Records, signed, unsigned
from fastot._kernels.exact.simplex.assignment import (
    BUDGET,
    NONE,
    Matching,
    bid,
    certify,
    reprice,
    row_entries,
    takes_assignment,
)
from fastot._kernels.exact.simplex.simplex import HEADROOM
from fastot._kernels.exact.simplex.tree import Tree
from fastot._kernels.model.ground import Side
from fastot._kernels.model.network import Network, arc_cost
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.team import Team, note_left, stopped


@allocating
def _new_matching(moves: Network) -> Matching:
    n = moves.starts.size
    lengths, i, x = np.empty(n, np.uint32), np.full((4, n), NONE), np.full((3, n), np.inf)
    for row in range(n):
        lengths[row] = moves.stops[row] - moves.starts[row]
    return Matching(
        moves.heads, moves.costs, moves.starts, lengths, x[0], x[1], i[0], i[1], np.zeros(n),
        np.full(n + 1, np.inf), x[2][:0], i[2], i[3], x[2],
    )  # fmt: skip


@helper
def _augment(moves: Network, x: Matching, heap: Heap, root: int) -> int:
    """As between dense costs, with a heap for the queue, so that a short search is quick."""
    n = x.row.size
    i, offset, end, count, size = root, 0.0, n, 0, 0
    while i >= 0:
        for k in row_entries(x, i):
            j = x.listed[unsigned(k)]
            distance = (x.listed_costs[unsigned(k)] - x.g[j]) + offset
            if distance < min(x.distance[j], x.distance[unsigned(end)]):
                x.distance[j], x.source[j] = distance, i
                size, end = (
                    push(heap, size, distance, signed(j)),
                    signed(j) if x.row[j] == NONE else end,
                )
        i = -1
        while i < 0 and size and heap.keys[0] < x.distance[end]:
            least, column, size = pop(heap, size)
            if least == x.distance[column]:
                x.settled[count], x.settled_at[column], x.distance[column] = column, least, -np.inf
                i, count = signed(x.row[column]), count + 1
                offset = least - (x.paid[i] - x.g[column])
    if end == n:
        return -1
    reprice(x, count, end)
    for touched in x.settled[:count], heap.nodes[:size]:
        for j in touched:
            x.distance[j] = np.inf
    while end != NONE:
        i = signed(x.source[end])
        x.row[end], x.paid[i] = i, arc_cost(moves, i, end)
        x.column[i], end = end, signed(x.column[i])
    return count


@kernel
def match_moves(team: Team, moves: Network, a: Side, b: Side, nodes: Records) -> tuple[float, int]:
    """Write the matching to the TREE_NODE records. Return as `assignment.match` does."""
    if not takes_assignment(methods.ANY, a.mass, b.mass):
        return np.nan, 0
    n, room, x = a.bins.size, moves.heads.size, _new_matching(moves)
    for i in range(2 * n):
        if x.column[i % n] == NONE:
            bid(None, x, i % n)
    heap, budget, searches = Heap(np.empty(room), np.empty(room, np.uint32)), BUDGET * n, 0
    for i in range(n):
        if x.column[i] == NONE:
            steps = _augment(moves, x, heap, i)
            budget, searches = budget - steps, searches + 1
            if min(steps, budget) < 0 or stopped(team):
                return np.nan, searches
            note_left(team, 1 - i / n)
    parent, values = np.empty(2 * n, np.uint32), np.empty((2, 2 * n))
    tree = Tree(n, parent, parent, parent, parent, values[0], values[0], values[1])
    cost = certify(None, x, tree, a.mass, HEADROOM)
    for k in range(n):
        row, column = nodes[k], nodes[n + k]
        row.bin, row.parent, row.flow, row.potential = (
            a.bins[k],
            b.bins[x.column[k]],
            a.mass[k],
            tree.price[k],
        )
        column.bin, column.parent, column.flow, column.potential = (
            b.bins[k],
            a.bins[x.row[k]],
            0.0,
            x.g[k],
        )
    return cost, searches
