"""The Gibbs kernel over all bins of a cost, built once for many pairs.

One that is too large to store is computed anew in each product, a panel at a time. All the pairs
of a group share that work.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.elementary import LOG2_E, exp2_single, exp_above
from fastot._kernels.base.matmul import PANEL_BYTES, Reals, multiply, panel_width
from fastot._kernels.base.simd import WIDTH, Vector, load, store
from fastot._kernels.base.types import Floats, Indices, Singles, frozen
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.gibbs.gibbs import FULL_DEPTH
from fastot._kernels.model.block import Block, block_space, lay_out_block, read_row
from fastot._kernels.model.ground import Ground, of_matrix, transposed
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, stopped

_SINGLE_DEPTH = 69.0  # Entries below 1e-30 are 0 in float32.
_WIDEST = PANEL_BYTES // 4
BACK, FORTH, WEIGHTED = range(3)  # Kᵀ, K and (K∘C / reg)ᵀ


class Panels(NamedTuple):
    back: Reals  # Kᵀ
    forth: Reals  # K


class Tables(NamedTuple):
    """K = exp((floor - C) / reg), in the panels of `matmul`, with both sides padded by zeros."""

    shape: tuple[int, int]
    floor: float  # the least cost
    doubles: Panels
    singles: Panels  # empty if they are not needed
    weighted: Floats  # (K∘C / reg)ᵀ
    ground: Ground  # for the products, if the tables are empty
    bins: Indices  # 0, 1, 2, ...
    reg: float


class PanelBuffers(NamedTuple):
    """For products with a kernel that is not stored."""

    block: Floats
    panel: Floats
    out: Floats


@allocating
def new_buffers(tables: Tables, slots: int) -> PanelBuffers:
    height = 0 if tables.weighted.size else simd.padded(max(tables.shape))
    panel = aligned(height * PANEL_BYTES // 8)
    return PanelBuffers(
        block_space(tables.ground, 0, _WIDEST, 1), panel, aligned(slots * PANEL_BYTES // 8)
    )


@inline
def _entries(cost: Vector, floor: float, reg: float, weighted: bool, model: Reals) -> Vector:
    entry = exp_above((floor - cost) / reg, -(_SINGLE_DEPTH if model.itemsize == 4 else FULL_DEPTH))
    return simd.where_less(0.0, entry, entry * (cost / reg), 0.0) if weighted else entry


@helper
def _compute_panel(tables: Tables, block: Block, weighted: bool, panel: Reals) -> None:
    width, rate = panel_width(panel), LOG2_E / tables.reg
    for i in range(simd.padded(block.rows.size)):
        at = read_row(block, i) if i < block.rows.size else 0
        for j in range(0, width, WIDTH):
            is_inside = j < block.stride and i < block.rows.size
            cost = load(block.values, at + j) if is_inside else simd.double(np.inf)
            if panel.itemsize == 4:
                power = simd.single((tables.floor - cost) * rate)
                store(panel, i * width + j, exp2_single(power, -LOG2_E * _SINGLE_DEPTH))
            else:
                entries = _entries(cost, tables.floor, tables.reg, weighted, panel)
                store(panel, i * width + j, entries)


@helper
def apply(
    team: Team,
    tables: Tables,
    buffers: PanelBuffers,
    table: tuple[int, Reals],
    x: Reals,
    slots: Indices,
    out: Reals,
) -> None:
    """``out[slots] = x[slots] @ table``, for BACK, FORTH or WEIGHTED, with its panels."""
    which, stored = table
    if tables.weighted.size:
        multiply(x, slots, stored, out)
        return
    (n, m), width, ground = tables.shape, panel_width(x), tables.ground
    n, m, ground = (n, m, ground) if which == FORTH else (m, n, transposed(ground))
    panel, part = buffers.panel.view(x.dtype), buffers.out.view(x.dtype).reshape(-1, width)
    for first in range(0, m if slots.size else 0, width):
        if stopped(team):
            return
        columns = tables.bins[first : min(first + width, m)]
        block = lay_out_block(ground, tables.bins[:n], columns, buffers.block)
        _compute_panel(tables, block, which == WEIGHTED, panel)
        multiply(x, slots, panel, part)
        for slot in slots:
            for j in range(0, block.stride, WIDTH):
                store(out[slot], first + j, load(part[slot], j))


@helper
def _fill(costs: Floats, floor: float, reg: float, weighted: bool, out: Reals) -> None:
    (height, stride), width = costs.shape, panel_width(out)
    for k in range(height if out.size else 0):
        for j in range(0, stride, WIDTH):
            entry = _entries(load(costs, k * stride + j), floor, reg, weighted, out)
            store(out, (j & -width) * height + k * width + j % width, entry)


@kernel
def _fill_all(
    costs: Floats, floor: float, reg: float, doubles: Floats, singles: Singles, weighted: Floats
) -> None:
    _fill(costs, floor, reg, False, doubles)
    _fill(costs, floor, reg, False, singles)
    _fill(costs, floor, reg, True, weighted)


def _on_a_line(size: int, dtype: type) -> Reals:
    """An empty array that starts on a cache line."""
    raw: np.ndarray = np.empty(size + PANEL_BYTES, dtype)
    skip = -raw.ctypes.data % PANEL_BYTES // raw.itemsize
    return raw[skip : skip + size]


def build(costs: Floats, reg: float, symmetric: bool, with_singles: bool) -> Tables:
    """The tables of an (n, m) array of costs."""
    floor = min(float(costs.min()), 1e300)

    def panels(matrix: Floats, with_weighted: bool) -> tuple[Floats, Singles, Floats]:
        n, m = matrix.shape
        padded = np.full((n + -n % WIDTH, m + -m % (PANEL_BYTES // 4)), np.inf)
        padded[:n, :m] = matrix
        doubles = _on_a_line(padded.size, np.float64)
        singles = _on_a_line(padded.size * with_singles, np.float32)
        weighted = _on_a_line(padded.size * with_weighted, np.float64)
        _fill_all(padded, floor, reg, doubles, singles, weighted)
        return doubles, singles, weighted

    doubles, singles, weighted = panels(costs if symmetric else costs.T, True)
    forth, single_forth, _ = (doubles, singles, weighted) if symmetric else panels(costs, False)
    both = Panels(doubles, forth), Panels(singles, single_forth)
    unused = of_matrix(frozen(np.empty((0, 0))), 1.0), np.empty(0, np.uint32)
    return Tables((len(costs), costs.shape[1]), floor, *both, weighted, *unused, reg)


def unstored(ground: Ground, shape: tuple[int, int], floor: float, reg: float) -> Tables:
    """Empty tables, for costs of at least `floor`."""
    doubles, singles, bins = np.empty(0), np.empty(0, np.float32), np.arange(max(shape), dtype="u4")
    both = Panels(doubles, doubles), Panels(singles, singles)
    return Tables(shape, floor, *both, doubles, ground, bins, reg)
