"""Lower bounds on one pair, from feasible potentials in float32.

Whatever f is on the query's bins, its c-transform g makes f ⊕ g ≤ C, so ⟨f, a⟩ + ⟨g, b⟩ is at most
the transport cost. A few Sinkhorn sweeps only choose a good f. Rounding can break feasibility by a
few ulps of the two potentials of a move, so every bound gives up a `Margin`.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import dense, simd
from fastot._kernels.base.elementary import LOG2_E, exp2_single, log
from fastot._kernels.base.simd import WIDTH, fma, load, store
from fastot._kernels.base.types import Indices, Ints, Singles
from fastot._kernels.model.ground import Side
from fastot._runtime.compile import allocating, helper, inline

_OFF = -1e30  # the potential of an empty bin, which no minimum then picks
_TINY = 1e-24  # of the ceiling on the costs
_LEAST_GAIN = -39.0  # Kernel entries stay clear of float32's denormals.
_REG = 0.3  # of the spread of the cheapest moves
_SWEEPS = 14


class Margin(NamedTuple):
    """The shares of a potential's size that a bound gives up."""

    rounding: float  # of its mean size, for the sums in float32
    stray: float  # of its largest size, for the mass that a solver's plan may misplace


class DualTerm(NamedTuple):
    """One side's part of a bound."""

    value: float  # ⟨potential, mass⟩, less its margin
    size: float  # the potential's largest, where there is mass


class Duals(NamedTuple):
    """An item's bins as rows, against a query's as columns. Both are padded with empty bins."""

    costs: Singles  # the table's values
    places: Ints  # where each row starts in them; not padded
    a: Singles  # the query's masses
    f: Singles
    b: Singles  # the item's
    g: Singles


class DualBuffers(NamedTuple):
    """The arrays behind a `Duals` and its `Dense` sweeps."""

    bins: Indices
    places: Ints
    a: Singles
    f: Singles
    b: Singles
    g: Singles
    kernel: Singles
    vectors: Singles


@allocating
def new_buffers(n: int, m: int, most_rows: int) -> DualBuffers:
    """Room for n columns against m rows, and for a c-transform onto `most_rows`."""
    (height, stride), longest = dense.shape(m, n), simd.padded(max(m, most_rows))
    return DualBuffers(
        bins=np.empty(longest, np.uint32),
        places=np.empty(longest, np.int64),
        a=np.empty(stride, np.float32),
        f=np.empty(stride, np.float32),
        b=np.empty(longest, np.float32),
        g=np.empty(longest, np.float32),
        kernel=np.empty(height * stride, np.float32),
        vectors=np.empty(dense.vector_entries(m, n), np.float32),
    )


@helper
def load_masses(cancel: bool, query: Side, item: Side, buffers: DualBuffers) -> int:
    """Write both sides' masses and the item's bins to `buffers`, and count the rows.

    With `cancel`, only (a - b)₊ and (b - a)₊ remain; the count is 0 if either is empty.
    """
    a, b = buffers.a, buffers.b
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
        buffers.bins[count], b[count] = item.bins[j], mass
        count += mass > 0
    for j in range(count, simd.padded(count)):
        b[j] = buffers.g[j] = 0.0
    for i in range(query.bins.size):
        if a[i] > 0:
            return count
    return 0


@helper
def update_f(pair: Duals) -> None:
    """Set f to the c-transform of g."""
    for i in range(0, pair.f.size, WIDTH):
        store(pair.f, i, np.inf)
    for j in range(pair.places.size):
        at, g = pair.places[j], pair.g[j]
        for i in range(0, pair.f.size, WIDTH):
            store(pair.f, i, simd.minimum(load(pair.costs, at + i) - g, load(pair.f, i)))
    for i in range(0, pair.f.size, WIDTH):
        store(pair.f, i, simd.where_less(0.0, load(pair.a, i), load(pair.f, i), _OFF))


@helper
def update_g(pair: Duals, usual: float) -> float:
    """Set g to the c-transform of f. Return how much dearer a row's next few moves tend to be.

    None counts as dearer by more than the `usual` cost, so that an outlier cannot swell that mean.
    """
    spread, count = simd.single(0.0), simd.single(0.0)
    for j in range(pair.places.size):
        at, least = pair.places[j], simd.single(np.inf)
        for i in range(0, pair.f.size, WIDTH):
            least = simd.minimum(load(pair.costs, at + i) - load(pair.f, i), least)
        pair.g[j] = g = simd.least(least)
        spread += simd.where_less(least, -_OFF / 2, simd.minimum(least - g, usual), 0.0)
        count += simd.where_less(least, -_OFF / 2, 1.0, 0.0)
    return simd.total(spread) / simd.total(count)


@inline
def dual_term(mass: Singles, potential: Singles, margin: Margin) -> DualTerm:
    total, largest = simd.single(0.0), simd.single(_TINY)
    for k in range(0, mass.size, WIDTH):
        value = simd.where_less(0.0, load(mass, k), load(potential, k), 0.0)
        total = fma(value - simd.absolute(value) * margin.rounding, load(mass, k), total)
        largest = simd.maximum(simd.absolute(value), largest)
    size = simd.greatest(simd.double(largest))
    return DualTerm(simd.total(simd.double(total)) - margin.stray * size, size)


@helper
def bound(pair: Duals, margin: Margin) -> float:
    """The bound that a feasible (f, g) gives."""
    return dual_term(pair.a, pair.f, margin).value + dual_term(pair.b, pair.g, margin).value


@helper
def improve(pair: Duals, spread: float, buffers: DualBuffers) -> None:
    """Move a feasible (f, g) toward the optimum. `spread` is what `update_g` returned."""
    reg, width = _REG * spread, pair.f.size
    if not reg > _TINY:
        return
    x = dense.lay_out(buffers.kernel, buffers.vectors, pair.places.size, width)
    for j in range(pair.places.size):
        at, g = pair.places[j], pair.g[j] if pair.b[j] > 0 else _OFF
        for i in range(0, width, WIDTH):
            gain = (load(pair.f, i) + g - load(pair.costs, at + i)) * (LOG2_E / reg)
            store(x.kernel, j * x.v.size + i, exp2_single(simd.minimum(gain, 0.0), _LEAST_GAIN))
    for j in range(0, pair.b.size, WIDTH):
        store(x.a, j, load(pair.b, j))
        store(x.u, j, load(pair.b, j))
    for i in range(0, width, WIDTH):
        store(x.b, i, load(pair.a, i))
        store(x.v, i, 1.0)
    dense.over_relax(x, _SWEEPS)
    for i in range(0, width, WIDTH):
        store(pair.f, i, fma(log(simd.double(load(x.v, i))), reg, load(pair.f, i)))
    update_g(pair, spread)
    update_f(pair)
