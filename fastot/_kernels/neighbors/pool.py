"""The potentials that a query has met so far.

A feasible (f, g), with g extended to every bin, bounds the query's cost to *any* item x by
⟨f, q⟩ + ⟨g, x⟩. That is one dot product, and it is sharp for items like the one that g came from.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, fma, load
from fastot._kernels.base.types import Ints, Singles, signed
from fastot._kernels.model.ground import Side
from fastot._kernels.neighbors.duals import Margin
from fastot._runtime.compile import helper


class PotentialPool(NamedTuple):
    """Entry e bounds item x by ``offsets[e] + potentials[e // WIDTH, :, e % WIDTH] @ x``."""

    potentials: Singles
    offsets: Singles  # -inf for the entries to come
    size: Ints  # one number


@helper
def best_entry(pool: PotentialPool, first: int, item: Side) -> tuple[float, int]:
    """The highest bound on the item among the entries from `first` on, and whose it is."""
    best, leader = -np.inf, -1
    for group in range(first // WIDTH, simd.padded(pool.size[0]) // WIDTH):
        g, last = pool.potentials[group], item.bins.size - 1
        even = odd = simd.single(0.0)  # two chains, to hide the latency of each sum
        for k in range(0, last, 2):
            even = fma(load(g, WIDTH * signed(item.bins[k])), item.mass[k], even)
            odd = fma(load(g, WIDTH * signed(item.bins[k + 1])), item.mass[k + 1], odd)
        if last % 2 == 0:
            even = fma(load(g, WIDTH * signed(item.bins[last])), item.mass[last], even)
        bounds = even + odd + load(pool.offsets, WIDTH * group)
        if simd.greatest(bounds) > best:
            best, leader = simd.greatest(bounds), WIDTH * group
            lower = simd.mask_less(bounds, best)
            while lower & 1:
                leader, lower = leader + 1, lower >> 1
    return best, leader


@helper
def add_entry(pool: PotentialPool, g: Singles, offset: float, margin: Margin) -> None:
    """Keep a potential on all bins, with the query's term."""
    entry, largest = pool.size[0], 0.0
    for j in range(g.size):
        pool.potentials[entry // WIDTH, j, entry % WIDTH] = g[j] - 2 * margin.rounding * abs(g[j])
        largest = max(largest, abs(g[j]))
    pool.offsets[entry] = offset - 2 * margin.stray * largest
    pool.size[0] += 1
