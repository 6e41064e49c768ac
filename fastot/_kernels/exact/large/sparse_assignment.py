"""The assignment solver on a network, whose arcs are each row's whole list."""

import numpy as np

from fastot._kernels.base import methods
from fastot._kernels.base.pieces import split
from fastot._kernels.base.types import Floats, Records
from fastot._kernels.exact.assignment.lists import bid_for_columns
from fastot._kernels.exact.assignment.matching import NONE, Matching
from fastot._kernels.exact.assignment.solve import (
    BUDGET,
    certify,
    match_free_rows,
    takes_assignment,
)
from fastot._kernels.model.ground import Side
from fastot._kernels.model.network import Network
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.team import Team


@allocating
def _new_matching(moves: Network) -> Matching:
    n, arcs = moves.starts.size, moves.heads.size
    column, row, source, settled = split(np.full(4 * n, NONE), 4, n)
    rest, paid, settled_at, distance = split(np.full(4 * (n + 1), np.inf), 4, n + 1)
    g, queue, queued = np.zeros(n), np.empty(arcs), np.empty(arcs, np.uint32)
    return Matching(
        moves, rest, paid, column, row, g, distance, queue, queued, source, settled, settled_at
    )


@helper
def _match(team: Team, moves: Network, x: Matching, mass: Floats, f: Floats) -> tuple[float, int]:
    bid_for_columns(team, moves, x)
    paths = match_free_rows(team, moves, x, BUDGET)
    return certify(moves, x, mass, f) if paths >= 0 else np.nan, paths


@kernel
def match_moves(team: Team, moves: Network, a: Side, b: Side, nodes: Records) -> tuple[float, int]:
    """Write the matching to the TREE_NODE records. Return as `match` does."""
    if not takes_assignment(methods.ANY, a.mass, b.mass):
        return np.nan, 0
    n, x, f = a.bins.size, _new_matching(moves), np.empty(a.bins.size)
    cost, paths = _match(team, moves, x, a.mass, f)
    if paths < 0:
        return np.nan, 0
    for k in range(n):
        row, column = nodes[k], nodes[n + k]
        row.bin, row.parent = a.bins[k], b.bins[x.column[k]]
        column.bin, column.parent = b.bins[k], a.bins[x.row[k]]
        row.flow, row.potential, column.flow, column.potential = a.mass[k], f[k], 0.0, x.g[k]
    return cost, paths
