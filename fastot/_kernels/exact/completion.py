"""All that an optimal tree still needs of its cost matrix, read in one pass.

A bin is *idle* if the plan moves nothing from it or to it. `Transport.map` sends such a bin to its
cheapest partner, by costs less potentials. An empty bin also gets its potential from the costs.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Ints, Records, unsigned
from fastot._runtime.compile import helper, kernel

NOWHERE, _BUSY = -1, -2


class Completion(NamedTuple):
    """For each source bin, and then for each target bin."""

    potentials: Floats
    partners: Ints  # of the idle bins; NOWHERE if all their moves are forbidden


@helper
def _complete_rows(
    costs: Floats, scale: float, columns: Records, f: Floats, partners: Ints
) -> None:
    for i in range(f.size):
        if partners[i] != _BUSY:
            row, least, where = costs[i], np.inf, NOWHERE
            for column in columns:
                reduced = row[column.bin] * scale - column.potential
                if reduced < least:
                    least, where = reduced, column.bin
            partners[i] = where
            if np.isnan(f[i]):
                f[i] = least if least < np.inf else 0.0


@helper
def _complete_columns(
    costs: Floats, scale: float, rows: Records, f: Floats, g: Floats, partners: Ints, least: Floats
) -> None:
    least[:] = np.inf
    for node in rows:  # Whole rows without a branch, so that these loops vectorise.
        row, price, index = costs[node.bin], node.potential, np.int64(node.bin)
        for j in range(g.size):
            reduced = row[j] * scale - price
            partners[j] = index if reduced < least[j] else partners[j]
            least[j] = reduced if reduced < least[j] else least[j]
    place = 0
    for i in range(f.size):  # An empty column's potential is feasible for the empty rows too.
        if place < rows.size and rows[place].bin == i:
            place += 1
            continue
        row, price = costs[i], f[i]
        for j in range(g.size):
            reduced = row[j] * scale - price
            least[j] = reduced if reduced < least[j] else least[j]
    for j in range(g.size):
        if np.isnan(g[j]):
            g[j] = least[j] if least[j] < np.inf else 0.0


@helper
def _complete(
    costs: Floats, scale: float, nodes: Records, n_rows: int, out: Completion, scratch: Floats
) -> None:
    n, (potentials, partners) = len(costs), out
    potentials[:] = np.nan
    partners[:] = NOWHERE
    for k in range(nodes.size):
        node, (own, other) = nodes[k], (0, n) if k < n_rows else (n, 0)
        potentials[unsigned(own + node.bin)] = node.potential
        if node.flow > 0:
            partners[unsigned(own + node.bin)] = partners[unsigned(other + node.parent)] = _BUSY
    f, g, idle = potentials[:n], potentials[n:], False
    _complete_rows(costs, scale, nodes[n_rows:], f, partners[:n])
    for partner in partners[n:]:
        idle |= partner != _BUSY
    if idle:
        _complete_columns(costs, scale, nodes[:n_rows], f, g, partners[n:], scratch)


@kernel
def complete(costs: Floats, scales: Floats, nodes: Records, sizes: Ints, out: Completion) -> None:
    """Fill row k of `out` for matrix k, whose tree has ``sizes[k]`` row and column nodes."""
    scratch = np.empty(costs.shape[2])
    for k in range(len(costs)):
        own, (n, m) = Completion(out.potentials[k], out.partners[k]), sizes[k]
        _complete(costs[k], scales[k], nodes[k, : n + m], n, own, scratch)
