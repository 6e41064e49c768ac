"""The tour's memory: one array of words, laid out anew for each problem."""

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.pieces import split
from fastot._kernels.base.simd import WIDE, WIDTH, load, store
from fastot._kernels.base.types import Floats, Singles, Words
from fastot._kernels.exact.tour.pivots import MOST_NODES, Tour
from fastot._kernels.exact.tour.rough import estimate_prices, rough_space
from fastot._kernels.exact.tour.rounding import round_costs
from fastot._kernels.exact.tour.start import Peeling
from fastot._kernels.model.block import Block
from fastot._runtime.compile import inline

TOUR_ENTRIES = 1 << 21  # Beyond this, the coarse start is quicker. See the series "exact-*-size".
_LISTS = 10  # of words for each node


@inline
def fits_tour(n: int, m: int) -> bool:
    return n * m <= TOUR_ENTRIES and n + m <= MOST_NODES


@inline
def _length(n: int, m: int) -> int:
    return (n + m + WIDE - 1) & -WIDE


@inline
def tour_words(n: int, m: int) -> int:
    """The room for any problem of at most n by m that `fits_tour`."""
    n, m = min(n, MOST_NODES), min(m, MOST_NODES)
    return _LISTS * _length(n, m) + 2 * min(rough_space(n, m), TOUR_ENTRIES + 32 * MOST_NODES)


@inline
def lay_out_tour(words: Words, left: Floats, n: int, m: int) -> tuple[Tour, Peeling, Singles]:
    """The last is scratch for the rounding and the rough prices. For `helper` callers only."""
    length, stride, slots = _length(n, m), simd.padded(m), WIDE
    while slots < length:
        slots *= 2
    price, flow, liked, span = split(words, 4, length)
    row, column, leaf, queue = split(words[4 * length :].view(np.uint32), 4, length)
    place, out, back, sign = split(words[8 * length :].view(np.int16), 4, length)
    costs = words[_LISTS * length :]
    tour = Tour(n, m, stride, slots, costs, price, place, row, column, flow, out, back, sign)
    singles = costs[simd.padded(n) * stride :].view(np.float32)
    return tour, Peeling(leaf, queue, liked, span, left), singles


@inline
def rough_potentials(block: Block, mass: Floats, words: Words, g: Floats) -> None:
    """Set the padded g as the tour would at its start, for a matching between equal masses."""
    tour, peeling, singles = lay_out_tour(words, g, mass.size, mass.size)
    mean, unit, unit_of_least = round_costs(block, tour, np.inf, singles)
    for j in range(0, block.stride, WIDTH):
        store(g, j, simd.double(load(singles, j)) * unit_of_least)
    estimate_prices(tour, mass, mass, mean, peeling.span, singles)
    for j in range(0, block.stride, WIDTH):
        store(g, j, load(g, j) - simd.double(load(tour.price, j)) * unit)
