"""A sparse sample of a plan that is too large to store.

Entry (i, j) is kept with a chance of `rates[i]` times its share of the row, and is divided by that
chance. Each row finds the rate at which its entries just fit, so it keeps light ones too if it has
few heavy ones. A row with more mass has more slots. Otherwise each of its entries would outweigh a
light column, and those columns would seem cut off from all other rows.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.matmul import Reals
from fastot._kernels.base.simd import WIDTH, Vector, load
from fastot._kernels.base.types import Floats, Indices, Ints, Singles, signed, unsigned
from fastot._kernels.entropic.gibbs.laplacian import uniform
from fastot._runtime.compile import helper, inline

_LEAST_SLOTS, _MORE_SLOTS = 32, 96  # for the entries of any row, and of a row of mean mass
_LEVELS = 4096
_LEAP, _HIGHEST_RATE = 64.0, 1e12


class Sample(NamedTuple):
    columns: Indices  # for each slot
    shares: Singles  # likewise
    starts: Ints  # each row's first slot, and then the end of the last
    counts: Ints
    rates: Floats
    origin: Floats  # the columns' scalings at which it was drawn, or NaN before that
    thresholds: Singles  # the numbers below _LEVELS, shuffled, twice over


@inline
def _all_slots(n: int, m: int) -> int:
    """Where rows far outnumber the columns, each needs fewer."""
    return _LEAST_SLOTS * n + _MORE_SLOTS * min(n, 2 * m)


@inline
def sample_size(n: int, m: int) -> int:
    """The float64s that the sample of n rows and m columns takes."""
    return simd.padded(m) + _LEVELS + 3 * n + 1 + _all_slots(n, m)


@helper
def lay_out_sample(memory: Floats, n: int, m: int) -> Sample:
    """For `helper` callers only."""
    stride, slots = simd.padded(m), _all_slots(n, m)
    rows = memory[stride + _LEVELS :]
    entries = rows[3 * n + 1 :].view(np.float32)
    return Sample(
        entries[:slots].view(np.uint32),
        entries[slots : 2 * slots],
        rows[2 * n : 3 * n + 1].view(np.int64),
        rows[:n].view(np.int64),
        rows[n : 2 * n],
        memory[:stride],
        memory[stride : stride + _LEVELS].view(np.float32),
    )


@inline
def _slots(sample: Sample, i: int) -> int:
    return sample.starts[i + 1] - sample.starts[i]


@inline
def row(sample: Sample, i: int) -> tuple[Indices, Singles]:
    """The columns and the shares, from row i's first slot on. For `helper` callers only."""
    return sample.columns[sample.starts[i] :], sample.shares[sample.starts[i] :]


@helper
def reset(sample: Sample, weights: Floats) -> None:
    """Empty it, and share the slots out among rows of these `weights`, which sum to 1."""
    n, thresholds, mass, sample.starts[0] = sample.rates.size, sample.thresholds, 0.0, 0
    for i in range(n):
        mass += weights[i]
        more = (sample.shares.size - _LEAST_SLOTS * n) * (mass if mass < 1 else 1.0)
        sample.starts[i + 1] = _LEAST_SLOTS * (i + 1) + int(more)
        sample.rates[i], sample.counts[i] = 2 * _slots(sample, i) / _LEAP, 0
    for k in range(_LEVELS):
        other = int(uniform(k) * (k + 1))
        thresholds[k], thresholds[other] = thresholds[other], k
    for k in range(_LEVELS):
        thresholds[_LEVELS + k] = thresholds[k]


@inline
def is_underfilled(sample: Sample, i: int) -> bool:
    """Whether a higher rate could give row i many more entries."""
    return sample.counts[i] < _slots(sample, i) // 4 and sample.rates[i] < _HIGHEST_RATE


@inline
def begin_row(sample: Sample, i: int) -> float:
    """Empty row i, and return its new rate."""
    gentle = 1.5 if 2 * sample.counts[i] < _slots(sample, i) else 1.0
    rise = _LEAP if is_underfilled(sample, i) else gentle
    sample.rates[i], sample.counts[i] = min(sample.rates[i] * rise, _HIGHEST_RATE), 0
    return sample.rates[i]


@helper
def _thin(sample: Sample, i: int, count: int, seed: int) -> int:
    """Lower the row's rate until some of its slots are free, and return its new count."""
    columns, shares = row(sample, i)
    while 4 * count > 3 * _slots(sample, i):
        sample.rates[i] *= 0.5
        kept, rate, seed = 0, sample.rates[i], seed + (1 << 52)
        for k in range(count):
            share = shares[k]
            columns[kept], shares[kept] = columns[k], max(share, 1 / rate)
            kept += uniform(seed + k) < share * rate
        count = kept
    return count


@inline
def draw(sample: Sample, i: int, first: int, entries: Reals, v: Reals, z: float) -> None:
    """Sample the shares entries·v/z of row i, from column `first`.

    An entry is kept if its chance exceeds its threshold. These start at a random place, with a
    random fraction.
    """
    seed = (i << 28) + first
    offset, count, rate = _LEVELS * uniform(seed), sample.counts[i], sample.rates[i]
    thresholds, fraction = sample.thresholds[int(offset) :], offset - int(offset)
    (columns, shares), scale = row(sample, i), rate * _LEVELS / z
    for j in range(0, v.size, WIDTH):
        chances = simd.single(load(entries, j) * load(v, j) * scale)
        drawn = simd.mask_less(load(thresholds, j), chances - fraction)
        if not drawn:
            continue
        while drawn:
            k, drawn = unsigned(j + simd.lowest_bit(drawn)), drawn & (drawn - 1)
            columns[count] = unsigned(first) + k
            shares[count] = max(entries[k] * v[k] / z, 1 / rate)
            count += 1
        if count > _slots(sample, i) - WIDTH:
            count, rate = _thin(sample, i, count, seed + j), sample.rates[i]
            scale = rate * _LEVELS / z
    sample.counts[i] = count


@inline
def row_tiles(sample: Sample, i: int) -> range:
    """Each entry counts as a tile."""
    return range(sample.starts[i], sample.starts[i] + sample.counts[i])


@inline
def tile_row(sample: Sample, t: int, i: int) -> tuple[int, Vector]:
    j = signed(sample.columns[t])
    return j & -WIDTH, simd.one_lane(j % WIDTH, sample.shares[t])
