"""Lower bounds on one pair, from feasible potentials in float32.

Whatever f is on the query's bins, its c-transform g makes f ⊕ g ≤ C, so ⟨f, a⟩ + ⟨g, b⟩ is at most
the transport cost. A few Sinkhorn sweeps only choose a good f. Rounding can break feasibility by a
few ulps of the potentials, so every bound gives up `doubt` times the largest of them.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.elementary import LOG2_E, exp2_single, log
from fastot._kernels.ground import Side
from fastot._kernels.simd import WIDTH, fma, load, store
from fastot._kernels.simplex.rough import _sweep
from fastot._kernels.types import Indices, Ints, Singles
from fastot._runtime.compile import allocating, helper, inline

_OFF = -1e30  # the potential of a lane without mass, which no minimum then picks
_TINY = 1e-12  # of the largest cost
_LEAST_GAIN = -39.0  # Kernel entries stay clear of float32's denormals.
_REG = 0.3  # of the spread of the cheapest moves
_SWEEPS = 14


class Duel(NamedTuple):
    """A query, in lanes, against an item, in rows. Both are padded with bins of no mass."""

    costs: Singles  # the table's values
    places: Ints  # where each row starts in them; not padded
    a: Singles
    f: Singles
    b: Singles
    g: Singles


class Scratch(NamedTuple):
    bins: Indices
    places: Ints
    lanes: Singles  # a, f, v
    rows: Singles  # b, g, u, sums
    kernel: Singles


@allocating
def new_scratch(n: int, m: int, most_rows: int) -> Scratch:
    """Room for n lanes against m rows, and for a c-transform onto `most_rows`."""
    stride, height = simd.padded(n), simd.padded(max(m, most_rows))
    return Scratch(
        np.empty(height, np.uint32),
        np.empty(height, np.int64),
        np.empty((3, stride), np.float32),
        np.empty((4, height), np.float32),
        np.empty(stride * simd.padded(m), np.float32),
    )


@helper
def weigh(cancel: bool, query: Side, item: Side, scratch: Scratch) -> int:
    """Write both sides' masses and the item's bins to `scratch`, and count the rows.

    With `cancel`, only (a - b)₊ and (b - a)₊ remain; the count is 0 if either is empty.
    """
    a, b = scratch.lanes[0], scratch.rows[0]
    for i in range(simd.padded(query.bins.size)):
        a[i] = query.mass[i] if i < query.bins.size else 0.0
    i = count = 0
    for j in range(item.bins.size):
        mass = item.mass[j]
        while cancel and i + 1 < query.bins.size and query.bins[i] < item.bins[j]:
            i += 1
        if cancel and query.bins[i] == item.bins[j]:
            mass -= query.mass[i]
            a[i] = max(-mass, 0.0)
        scratch.bins[count], b[count] = item.bins[j], mass
        count += mass > 0
    for j in range(count, simd.padded(count)):
        b[j] = scratch.rows[1, j] = 0.0
    for i in range(query.bins.size):
        if a[i] > 0:
            return count
    return 0


@helper
def price_lanes(duel: Duel) -> None:
    """Set f to the c-transform of g."""
    for i in range(0, duel.f.size, WIDTH):
        store(duel.f, i, np.inf)
    for j in range(duel.places.size):
        at, g = duel.places[j], duel.g[j]
        for i in range(0, duel.f.size, WIDTH):
            store(duel.f, i, simd.minimum(load(duel.costs, at + i) - g, load(duel.f, i)))
    for i in range(0, duel.f.size, WIDTH):
        store(duel.f, i, simd.where_less(0.0, load(duel.a, i), load(duel.f, i), _OFF))


@helper
def price_rows(duel: Duel) -> float:
    """Set g to the c-transform of f. Return how much dearer a row's next few moves tend to be."""
    spread, count = simd.single(0.0), simd.single(0.0)
    for j in range(duel.places.size):
        at, least = duel.places[j], simd.single(np.inf)
        for i in range(0, duel.f.size, WIDTH):
            least = simd.minimum(load(duel.costs, at + i) - load(duel.f, i), least)
        duel.g[j] = g = simd.least(least)
        spread += simd.where_less(least, -_OFF / 2, least - g, 0.0)
        count += simd.where_less(least, -_OFF / 2, 1.0, 0.0)
    return simd.total(spread) / simd.total(count)


@inline
def worth(mass: Singles, potential: Singles) -> tuple[float, float]:
    """⟨potential, mass⟩, and the largest size of the potential where there is mass."""
    total, largest = simd.single(0.0), simd.single(_TINY)
    for k in range(0, mass.size, WIDTH):
        value = simd.where_less(0.0, load(mass, k), load(potential, k), 0.0)
        total = fma(value, load(mass, k), total)
        largest = simd.maximum(simd.absolute(value), largest)
    return simd.total(simd.double(total)), simd.greatest(simd.double(largest))


@helper
def bound(duel: Duel, doubt: float) -> float:
    """The bound that a feasible (f, g) gives."""
    (f_term, f_size), (g_term, g_size) = worth(duel.a, duel.f), worth(duel.b, duel.g)
    return f_term + g_term - doubt * (f_size + g_size)


@helper
def improve(duel: Duel, spread: float, scratch: Scratch) -> None:
    """Move a feasible (f, g) toward the optimum. `spread` is what `price_rows` returned."""
    stride, height, kernel, reg = duel.f.size, duel.b.size, scratch.kernel, _REG * spread
    if not reg > _TINY * _TINY:
        return
    v, u, sums = scratch.lanes[2][:stride], scratch.rows[2][:height], scratch.rows[3][:height]
    for j in range(height):
        at, g = duel.places[min(j, duel.places.size - 1)], duel.g[j] if duel.b[j] > 0 else _OFF
        for i in range(0, stride, WIDTH):
            gain = (load(duel.f, i) + g - load(duel.costs, at + i)) * (LOG2_E / reg)
            store(kernel, j * stride + i, exp2_single(simd.minimum(gain, 0.0), _LEAST_GAIN))
        u[j] = duel.b[j]
    for i in range(0, stride, WIDTH):
        store(v, i, 1.0)
    for _ in range(_SWEEPS):
        _sweep(kernel, stride, duel.b, duel.a, u, v, sums)
    for i in range(0, stride, WIDTH):
        store(duel.f, i, fma(log(simd.double(load(v, i))), reg, load(duel.f, i)))
    price_rows(duel)
    price_lanes(duel)
