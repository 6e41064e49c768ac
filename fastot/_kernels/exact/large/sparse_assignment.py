"""The assignment solver on a network, whose arcs are each row's whole list."""

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.pieces import split
from fastot._kernels.base.types import Floats, Indices, signed
from fastot._kernels.exact.assignment.lists import bid, bid_for_columns, entries, listed_cost
from fastot._kernels.exact.assignment.matching import NONE, Matching
from fastot._kernels.exact.assignment.solve import (
    BUDGET,
    certify,
    match_free_rows,
)
from fastot._kernels.model.network import Network
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.team import Team, stopped

_PATIENCE = 12  # steps of the searches for each row, before an auction. See "sparse-random".
_ROUNDS, _FALL, _BIDS = 3, 0.1, 20  # of an auction; the last for each row in a round


@allocating
def _new_matching(moves: Network) -> Matching:
    n, arcs = moves.starts.size, moves.heads.size
    column, row, source, settled = split(np.full(4 * n, NONE), 4, n)
    rest, paid, settled_at, distance = split(np.full(4 * (n + 1), np.inf), 4, n + 1)
    g, queue, queued = np.zeros(simd.padded(n)), np.empty(arcs), np.empty(arcs, np.uint32)
    return Matching(
        moves, rest, paid, column, row, g, distance, queue, queued, source, settled, settled_at
    )


@helper
def _release(x: Matching, premium: float) -> None:
    """Free each row whose column is worse than its best by more than the `premium`."""
    for i in range(x.row.size):
        j, least = x.column[i], np.inf
        for k in entries(x, i):
            least = min(least, listed_cost(x, k))
        if j != NONE and x.paid[i] - x.g[j] > least + premium:
            x.row[j] = x.column[i] = NONE


@helper
def _hold_auction(team: Team, moves: Network, x: Matching, premium: float) -> None:
    """Bring the prices near their optimum, by rounds of bids at a falling `premium`.

    See Bertsekas 1988, "The auction algorithm". It only steers, so a long round is cut short.
    """
    for _ in range(_ROUNDS if premium < np.inf else 0):
        _release(x, premium)
        bids, count = _BIDS * x.row.size, 0
        for i in range(x.row.size):
            x.settled[count], count = i, count + (x.column[i] == NONE)
        while count and bids > 0 and not stopped(team):
            bids, free, count = bids - count, count, 0
            for i in x.settled[:free]:
                ousted = bid(moves, x, signed(i), premium)
                x.settled[count], count = ousted, count + (ousted != NONE)
        premium *= _FALL
    _release(x, 0.0)


@helper
def _match(team: Team, moves: Network, x: Matching, mass: Floats, f: Floats) -> tuple[float, int]:
    bid_for_columns(team, moves, x)
    paths = match_free_rows(team, moves, x, _PATIENCE)
    if paths < 0:  # Among random moves, a search visits most columns unless the prices guide it.
        _hold_auction(team, moves, x, _FALL * vectors.total_magnitude(x.g) / x.g.size)
        bid_for_columns(team, moves, x)
        paths = match_free_rows(team, moves, x, BUDGET)
    return certify(moves, x, mass, f) if paths >= 0 else np.nan, paths


@kernel
def match_moves(
    team: Team, moves: Network, partner: Indices, f: Floats, g: Floats, paid: Floats
) -> int:
    """Write each row's column and its cost, and the potentials. Count the paths, or return -1."""
    x = _new_matching(moves)
    cost, paths = _match(team, moves, x, np.ones(f.size), f)
    for k in range(f.size):
        partner[k], g[k], paid[k] = x.column[k], x.g[k], x.paid[k]
    return -1 if np.isnan(cost) else paths
