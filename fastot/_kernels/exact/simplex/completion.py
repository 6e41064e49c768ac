"""All that an optimal tree still needs of its cost matrix, read in one pass.

A bin is *idle* if the plan moves nothing from it or to it. `Transport.map` sends such a bin to its
cheapest partner, by costs less potentials. An empty bin also gets its potential from the costs.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.pieces import split
from fastot._kernels.base.simd import WIDTH, Vector, load, store
from fastot._kernels.base.types import Floats, Ints, Records, unsigned
from fastot._runtime.compile import helper, inline, kernel

NOWHERE, _BUSY = -1, -2


class Completion(NamedTuple):
    """For each source bin, and then for each target bin."""

    potentials: Floats
    partners: Ints  # of the idle bins; NOWHERE if all their moves are forbidden


@inline
def _reduced(row: Floats, scale: float, j: int, prices: Vector | float) -> Vector:
    return load(row, j) * scale - prices


@helper
def _cheapest_column(row: Floats, scale: float, g: Floats) -> tuple[float, int]:
    """The least cost less g, and its first column."""
    whole, lanes, places = row.size & -WIDTH, simd.double(np.inf), simd.double(0.0)
    for j in range(0, whole, WIDTH):
        reduced = _reduced(row, scale, j, load(g, j))
        places, lanes = simd.where_less(reduced, lanes, j, places), simd.minimum(reduced, lanes)
    least = simd.least(lanes)
    where = int(simd.least(simd.where_less(least, lanes, np.inf, places + simd.ramp())))
    for j in range(whole, row.size):
        if row[j] * scale - g[j] < least:
            least, where = row[j] * scale - g[j], j
    return least, where if least < np.inf else NOWHERE


@helper
def _offer(row: Floats, scale: float, price: float, i: int, least: Floats, where: Floats) -> None:
    """Let row i be the cheapest of each column in which it beats `least`."""
    whole = row.size & -WIDTH
    for j in range(0, whole, WIDTH):
        reduced, best = _reduced(row, scale, j, price), load(least, j)
        if simd.mask_less(reduced, best):
            store(where, j, simd.where_less(reduced, best, i, load(where, j)))
            store(least, j, simd.minimum(reduced, best))
    for j in range(whole, row.size):
        if row[j] * scale - price < least[j]:
            least[j], where[j] = row[j] * scale - price, i


@helper
def _complete(
    costs: Floats, scale: float, nodes: Records, n_rows: int, out: Completion, scratch: Floats
) -> None:
    n, potentials, partners = len(costs), out.potentials, out.partners
    potentials[:] = np.nan
    partners[:] = NOWHERE
    for k in range(nodes.size):
        node, (own, other) = nodes[k], (0, n) if k < n_rows else (n, 0)
        potentials[unsigned(own + node.bin)] = node.potential
        if node.flow > 0:
            partners[unsigned(own + node.bin)] = partners[unsigned(other + node.parent)] = _BUSY
    f, g, idle = potentials[:n], potentials[n:], False
    # Non-empty rows can be partners. An empty column's potential is feasible for empty rows too.
    known, least, where, floor, unused = split(scratch, 5, g.size)
    for j in range(g.size):
        known[j], least[j], floor[j] = -np.inf if np.isnan(g[j]) else g[j], np.inf, np.inf
        where[j], idle = NOWHERE, idle or partners[n + j] != _BUSY
    for i in range(n):
        is_empty = np.isnan(f[i])
        if partners[i] != _BUSY:
            price, partners[i] = _cheapest_column(costs[i], scale, known)
            f[i] = f[i] if not is_empty else price if price < np.inf else 0.0
        if idle:
            best, owner = (floor, unused) if is_empty else (least, where)
            _offer(costs[i], scale, f[i], i, best, owner)
    for j in range(g.size if idle else 0):
        price, partners[n + j] = min(least[j], floor[j]), where[j]
        g[j] = g[j] if not np.isnan(g[j]) else price if price < np.inf else 0.0


@kernel
def complete(costs: Floats, scales: Floats, nodes: Records, sizes: Ints, out: Completion) -> None:
    """Fill row k of `out` for matrix k, whose tree has ``sizes[k]`` row and column nodes."""
    scratch = np.empty(5 * costs.shape[2])
    for k in range(len(costs)):
        own, (n, m) = Completion(out.potentials[k], out.partners[k]), sizes[k]
        _complete(costs[k], scales[k], nodes[k, : n + m], n, own, scratch)
