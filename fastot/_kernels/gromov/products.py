"""The product L·Δ·R, where Δ is a *band* of the changed rows of a plan.

R is stored in panels, as in `matmul`. An exact step changes a few entries of each row, and an
entropic one all of them. Either way an entry is the same chain of multiply-adds.

`add_squares` takes the same band, and sums squared differences in place of products.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.matmul import HEIGHT, PANEL_BYTES, PRODUCTS, sum_tile, tile_rows
from fastot._kernels.base.simd import WIDTH, load, load_span, store
from fastot._kernels.base.types import Floats, Indices, signed
from fastot._kernels.base.vectors import aligned
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, share, spread

PANEL = PANEL_BYTES // 8  # Rows of plans and of slopes are padded with zeros to whole panels.
BAND = 128  # changed rows, whose panels then stay in the second cache
_TILES = 8  # of changed rows, which stay there while R passes
_SPARSE = 8  # columns for each entry of a row, above which skipping its zeros pays


class BandBuffers(NamedTuple):
    left: Floats  # the columns of L that meet the band
    panels: Floats  # Δ·R
    order: Indices  # 0, 1, 2, ...
    columns: Indices
    dense: Indices  # the places in the band of the rows with many entries
    heaviest: Indices  # the column of each row's largest entry
    masses: Floats  # of the rows


@allocating
def new_buffers(n: int, stride: int) -> BandBuffers:
    depth, order = min(n, BAND), np.empty(n, np.uint32)
    for i in range(n):
        order[i] = i
    return BandBuffers(
        np.empty(n * depth), aligned(depth * stride), order, np.empty(stride, np.uint32),
        np.empty(depth, np.uint32), np.empty(depth, np.uint32), np.empty(depth),
    )  # fmt: skip


@inline
def place(row: int, column: int, depth: int) -> int:
    """Of an entry in panels with so many rows."""
    return (column & -PANEL) * depth + row * PANEL + column % PANEL


@inline
def _list_entries(row: Floats, columns: Indices) -> int:
    """Their number, or else a number that is too large for the row to count as sparse."""
    count = 0
    for j in range(0, row.size, WIDTH):
        lanes = simd.mask_less(0.0, simd.absolute(load(row, j)))
        while lanes:
            columns[count], count = j + simd.lowest_bit(lanes), count + 1
            lanes &= lanes - 1
        if count * _SPARSE > row.size:
            break
    return count


@helper
def _dense_worker(
    team: Team, thread: int, change: Floats, band: Indices, dense: Indices, right: Floats,
    panels: Floats,
) -> None:  # fmt: skip
    span, tiles = simd.span(right), -(-dense.size // HEIGHT)
    for first in range(0, tiles, _TILES):
        count = min(_TILES, tiles - first)
        for part in share(team, thread, change.shape[1] // span):
            for tile in range(count):
                s0, s1, s2, s3, s4, s5 = slots = tile_rows(dense, HEIGHT * (first + tile))
                rows = band[s0], band[s1], band[s2], band[s3], band[s4], band[s5]
                sums = sum_tile(PRODUCTS, change, rows, right, part * span, (tile, count))
                for k in range(HEIGHT):
                    store(panels, place(slots[k], part * span, band.size), sums[k])


@helper
def _left_worker(team: Team, thread: int, left: Floats, buffers: BandBuffers, out: Floats) -> None:
    (n, stride), span = out.shape, simd.span(out)
    for tile in share(team, thread, -(-n // HEIGHT)):
        rows = tile_rows(buffers.order, HEIGHT * tile)
        for j in range(0, stride, span):
            sums = sum_tile(PRODUCTS, left, rows, buffers.panels, j, (0, 1))
            for k in range(HEIGHT):
                if HEIGHT * tile + k < n:
                    at = rows[k] * stride + j
                    store(out, at, load_span(out, at) + sums[k])


@helper
def add_product(
    team: Team, left: Floats, change: Floats, band: Indices, right: Floats, buffers: BandBuffers,
    out: Floats,
) -> None:  # fmt: skip
    """``out += left @ change[band] @ right``"""
    stride, dense = change.shape[1], 0
    for slot in range(band.size):
        row = change[band[slot]]
        count = _list_entries(row, buffers.columns)
        if count * _SPARSE > stride:
            buffers.dense[dense], dense = slot, dense + 1
            continue
        for j in range(0, stride, simd.span(right)):
            total = simd.like(0.0, load_span(right, 0))
            for k in buffers.columns[:count]:
                total = simd.fma(load_span(right, place(signed(k), j, stride)), row[k], total)
            store(buffers.panels, place(slot, j, band.size), total)
    if dense:
        spread(team, _dense_worker, (change, band, buffers.dense[:dense], right, buffers.panels))
    spread(team, _left_worker, (left, buffers, out))


@helper
def _squares_worker(
    team: Team, thread: int, factor: float, left: Floats, change: Floats, band: Indices,
    right: Floats, buffers: BandBuffers, out: Floats,
) -> None:  # fmt: skip
    (n, stride), span = out.shape, simd.span(out)
    for part in share(team, thread, stride // span):
        j, zero = part * span, simd.like(0.0, load_span(right, 0))
        variance = zero
        for slot in range(band.size):
            base = load_span(right, place(signed(buffers.heaviest[slot]), j, stride))
            row, first, second = change[band[slot]], zero, zero
            for k in range(stride):
                if row[k]:
                    gaps = load_span(right, place(k, j, stride)) - base
                    first, second = first + gaps * row[k], simd.fma(gaps * row[k], gaps, second)
            shift = first / (buffers.masses[slot] if buffers.masses[slot] else 1.0)
            variance = variance + (second - shift * first)
            store(buffers.panels, place(slot, j, band.size), shift)
        for i in range(n):
            total = variance
            for slot in range(band.size):
                base = load_span(right, place(signed(buffers.heaviest[slot]), j, stride))
                gaps = (base - left[i, slot]) + load_span(buffers.panels, place(slot, j, band.size))
                total = simd.fma(gaps * buffers.masses[slot], gaps, total)
            store(out, i * stride + j, simd.fma(total, factor, load_span(out, i * stride + j)))


@helper
def add_squares(
    team: Team, factor: float, left: Floats, plan: Floats, band: Indices, right: Floats,
    buffers: BandBuffers, out: Floats,
) -> None:  # fmt: skip
    """``out[i, j] += factor * Σ plan[band[s], l] * (left[i, s] - right[l, j])²``

    The sum over l is the squared difference from the mean of `right`, plus its variance. Both are
    taken about the row's heaviest entry, so no large cost cancels.
    """
    for slot in range(band.size):
        row, heaviest, mass = plan[band[slot]], 0, 0.0
        for k in range(row.size):
            heaviest, mass = k if row[k] > row[heaviest] else heaviest, mass + row[k]
        buffers.heaviest[slot], buffers.masses[slot] = heaviest, mass
    spread(team, _squares_worker, (factor, left, plan, band, right, buffers, out))
