"""Blocks: how kernels read the costs between one pair's non-empty bins.

Solvers read costs a *strip* of four rows at a time, and never learn where they come from. A small
block is filled once. A large one is produced strip by strip, in linear memory.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import prefetch
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._kernels.base.vectors import aligned
from fastot._kernels.model import formulas, many_axes
from fastot._kernels.model.formulas import (
    CITYBLOCK,
    EUCLIDEAN,
    add_tuned,
    finish_tuned,
    has_many_axes,
    is_tuned,
)
from fastot._kernels.model.ground import MATRIX, OWN, TRANSPOSED, Ground, is_matrix, is_priced
from fastot._kernels.model.many_axes import BAND, DistanceForm
from fastot._kernels.model.one_cost import ground_cost
from fastot._kernels.model.own import measure_own
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.symbols import read_only
from fastot._runtime.team import Team, share, spread, stopped

STRIP = 4
WHOLE_BLOCK = 1 << 21  # entries

NO_RESERVOIRS = False, False

_Rows = tuple[int, int, int, int]


class Block(NamedTuple):
    """The costs between two lists of bins. Rows are padded with +inf to `stride` entries."""

    ground: Ground
    rows: Indices
    columns: Indices
    stride: int
    whole: bool  # whether `values` holds all strips, or one for each thread
    runs: int  # of adjacent columns of a matrix, which are copied a vector at a time
    values: Floats
    # For points, the columns' coordinates: a vector of them at a time, axis by axis.
    # With MANY_AXES, see `many_axes.layout_size`. For a user's function, the points end to end.
    # For a matrix, where each run starts, and then where the last one ends.
    layout: Floats
    # Whether the last row, and the last column, is a *reservoir* for the mass that partial
    # transport does not move. It stands for no bin. It costs the ground's prices; or without
    # those nothing, and then two may not trade.
    reservoirs: tuple[bool, bool]


@inline
def strip_count(n_rows: int) -> int:
    return (n_rows + STRIP - 1) // STRIP


@inline
def strip_rows(block: Block, strip: int) -> range:
    return range(STRIP * strip, min(STRIP * strip + STRIP, block.rows.size))


@inline
def scattering_step(count: int) -> int:
    """A step that visits all of ``range(count)``, keeping successive visits far apart."""
    step = int(0.382 * count) + 1  # about the golden section, raised until it is coprime
    while True:
        x, y = step, count
        while y:
            x, y = y, x % y
        if x == 1:
            return step
        step += 1


@inline
def layout_size(ground: Ground, m: int) -> int:
    if has_many_axes(ground):
        return many_axes.layout_size(m, ground.x.shape[1])
    return simd.padded(m) * (1 if is_matrix(ground) else ground.x.shape[1])


@inline
def block_size(ground: Ground, n: int, m: int, n_threads: int) -> int:
    """The entries that any block of at most n by m needs."""
    stride = simd.padded(m)
    whole = min(STRIP * strip_count(n) * stride, WHOLE_BLOCK)
    return layout_size(ground, m) + max(whole, n_threads * STRIP * stride)


@allocating
def block_space(ground: Ground, n: int, m: int, n_threads: int) -> Floats:
    return aligned(block_size(ground, n, m, n_threads))


@inline
def _first_scale(ground: Ground) -> float:
    """The factor of the distances. Under a power, the scale waits for `raise_all`."""
    return ground.scale if ground.power == 1 else 1.0


@inline
def _measure_strip(block: Block, rows: _Rows, at: int, kind: int) -> None:
    ground, stride = block.ground, block.stride
    x, scale = ground.x, _first_scale(ground)
    step = min(stride, WIDTH)  # WIDTH; given a constant, LLVM unrolls and runs out of registers
    i0, i1, i2, i3 = unsigned(rows[0]), unsigned(rows[1]), unsigned(rows[2]), unsigned(rows[3])
    for j in range(0, stride, WIDTH):
        d0 = d1 = d2 = d3 = simd.double(0.0)
        for axis in range(x.shape[1]):
            y = load(block.layout, j * x.shape[1] + step * axis)
            d0 = add_tuned(kind, d0, y - x[i0, axis])
            d1 = add_tuned(kind, d1, y - x[i1, axis])
            d2 = add_tuned(kind, d2, y - x[i2, axis])
            d3 = add_tuned(kind, d3, y - x[i3, axis])
        store(block.values, at + j, finish_tuned(ground.kind, d0) * scale)
        store(block.values, at + stride + j, finish_tuned(ground.kind, d1) * scale)
        store(block.values, at + 2 * stride + j, finish_tuned(ground.kind, d2) * scale)
        store(block.values, at + 3 * stride + j, finish_tuned(ground.kind, d3) * scale)


@inline
def _gather_strip(block: Block, rows: _Rows, ahead: _Rows, at: int) -> None:
    x, columns, scale, stride = block.ground.x, block.columns, block.ground.scale, block.stride
    for run in range(block.runs):  # Each overwrites what the one before copied past its end.
        j = signed(block.layout[run])
        start = signed(columns[unsigned(j)])
        for k in range(STRIP):
            prefetch(x, ahead[k] * x.shape[1] + start)
            store(block.values, at + k * stride + j, load(x, rows[k] * x.shape[1] + start) * scale)
    rest = signed(block.layout[block.runs]) if block.runs else 0
    for j in range(rest, columns.size):  # Four rows at once wait for memory together.
        column = columns[unsigned(j)]
        for k in range(STRIP):
            block.values[unsigned(at + k * stride + j)] = x[unsigned(rows[k]), column] * scale


@inline
def _gather_transposed(block: Block, rows: _Rows, at: int) -> None:
    x, scale, stride = block.ground.x, block.ground.scale, block.stride
    for j in range(block.columns.size):
        column = block.columns[unsigned(j)]
        for k in range(STRIP):
            block.values[unsigned(at + k * stride + j)] = x[column, unsigned(rows[k])] * scale


@inline
def _strip_bins(bins: Indices, strip: int) -> _Rows:
    """A strip that overhangs repeats the last bin."""
    first, last = unsigned(STRIP * strip), unsigned(bins.size - 1)
    second, third = min(first + unsigned(1), last), min(first + unsigned(2), last)
    fourth = min(first + unsigned(3), last)
    return (
        signed(bins[min(first, last)]),
        signed(bins[second]),
        signed(bins[third]),
        signed(bins[fourth]),
    )


@inline
def measure_rows(
    team: Team, ground: Ground, rows: Indices, m: int, layout: Floats, out: Floats, stride: int
) -> None:
    """Write the costs from `rows` to m columns of points with MANY_AXES, `stride` apart."""
    form = DistanceForm(ground.kind == CITYBLOCK, ground.kind == EUCLIDEAN, _first_scale(ground))
    for first in range(0, rows.size, BAND):
        if not stopped(team):
            band = read_only(rows[first : first + BAND])
            many_axes.measure(ground.x, band, m, layout, form, out[first * stride :], stride)
            for i in range(first, first + band.size if ground.power != 1 else first):
                formulas.raise_all(out[i * stride : i * stride + m], ground.power, ground.scale)


@inline
def _measure_strips(team: Team, block: Block, strips: range, at: int) -> None:
    rows, out = block.rows[STRIP * strips.start : STRIP * strips.stop], block.values[at:]
    measure_rows(team, block.ground, rows, block.columns.size, block.layout, out, block.stride)


@inline
def _are_reservoirs(block: Block, i: int, j: int) -> tuple[bool, bool]:
    is_last_row, is_last_column = i == block.rows.size - 1, j == block.columns.size - 1
    return block.reservoirs[0] and is_last_row, block.reservoirs[1] and is_last_column


@inline
def _reservoir_cost(block: Block, i: int, j: int, row: bool, column: bool) -> float:
    """That in row i and column j, of which one or both are reservoirs."""
    ground = block.ground
    if not is_priced(ground):
        return np.inf if row and column else 0.0
    if row and column:
        return 0.0
    return ground.y_prices[block.columns[j]] if row else ground.x_prices[block.rows[i]]


@helper
def _price_reservoirs(block: Block, strip: int, at: int) -> None:
    last = block.columns.size - 1
    for i in strip_rows(block, strip):
        out, (row, column) = block.values[at:], _are_reservoirs(block, i, last)
        for j in range(last + 1 if row else 0):
            out[j] = _reservoir_cost(block, i, j, True, False)
        if column:
            out[last] = _reservoir_cost(block, i, last, row, True)
        at += block.stride


@helper
def _pad_strip(block: Block, strip: int, at: int) -> None:
    """Fill the strip's last columns, and repeat the last row where it overhangs."""
    if block.reservoirs[0] or block.reservoirs[1]:
        _price_reservoirs(block, strip, at)
    stride, rows = block.stride, len(strip_rows(block, strip))
    for k in range(STRIP):
        out = block.values[at + k * stride :]
        for j in range(0, stride if k >= rows else 0, WIDTH):
            store(out, j, load(block.values, at + (rows - 1) * stride + j))
        for j in range(block.columns.size, stride):
            out[j] = np.inf


@inline
def _fill_from_points(block: Block, rows: _Rows, at: int) -> None:
    ground, stride = block.ground, block.stride
    if not is_tuned(ground):
        for k in range(STRIP):
            out = block.values[at + k * stride : at + (k + 1) * stride]
            formulas.measure_row(ground, rows[k], block.layout, _first_scale(ground), out)
    elif ground.kind == CITYBLOCK:  # A constant takes the branch out of the innermost loop.
        _measure_strip(block, rows, at, CITYBLOCK)
    else:
        _measure_strip(block, rows, at, EUCLIDEAN)
    if ground.power != 1:
        formulas.raise_all(block.values[at : at + STRIP * stride], ground.power, ground.scale)


@helper
def _fill_strip(block: Block, strip: int, at: int) -> None:
    ground, rows = block.ground, _strip_bins(block.rows, strip)
    if ground.kind == MATRIX:
        _gather_strip(block, rows, _strip_bins(block.rows, strip + 1), at)
    elif ground.kind == TRANSPOSED:
        _gather_transposed(block, rows, at)
    elif ground.kind >= OWN:
        for k, i in enumerate(strip_rows(block, strip)):
            out = block.values[at + k * block.stride :][: block.columns.size]
            measure_own(ground, signed(block.rows[i]), read_only(block.layout), out)
    elif has_many_axes(ground):
        _measure_strips(Team(1, 0, 0), block, range(strip, strip + 1), at)
    else:
        _fill_from_points(block, rows, at)
    _pad_strip(block, strip, at)


@helper
def _fill_worker(team: Team, thread: int, block: Block) -> None:
    strips = share(team, thread, strip_count(block.rows.size))
    if has_many_axes(block.ground):  # Many rows at once make better use of the columns.
        _measure_strips(team, block, strips, STRIP * strips.start * block.stride)
    for strip in strips:
        if has_many_axes(block.ground):
            _pad_strip(block, strip, STRIP * strip * block.stride)
        elif not stopped(team):
            _fill_strip(block, strip, STRIP * strip * block.stride)


@inline
def _find_runs(columns: Indices, width: int, layout: Floats) -> int:
    """Cut the columns into runs while whole vectors stay in bounds. 0 if that does not pay."""
    runs = j = 0
    while j + WIDTH <= layout.size and j < columns.size and signed(columns[j]) + WIDTH <= width:
        layout[runs], runs, first = j, runs + 1, j
        j += 1
        while j < min(first + WIDTH, columns.size) and columns[j] == columns[j - 1] + 1:
            j += 1
    layout[runs] = j
    return runs if 2 * runs <= j else 0


@inline
def _lay_out_points(y: Floats, columns: Indices, layout: Floats) -> None:
    axes = y.shape[1]
    for j in range(0, simd.padded(columns.size), STRIP):  # Four points wait for memory together.
        points, at = _strip_bins(columns, j // STRIP), (j & -WIDTH) * axes + j % WIDTH
        for axis in range(axes):
            for k in range(STRIP):
                layout[unsigned(at + WIDTH * axis + k)] = y[unsigned(points[k]), axis]


@helper
def lay_out_block(ground: Ground, rows: Indices, columns: Indices, space: Floats) -> Block:
    """A block in `space` that is read a strip at a time. For `helper` callers only."""
    stride, runs = simd.padded(columns.size), 0
    size = layout_size(ground, columns.size)
    layout, values = space[:size], space[size:]
    if ground.kind == MATRIX:
        runs = _find_runs(columns, ground.x.shape[1], layout) if stride else 0
    elif has_many_axes(ground):
        many_axes.lay_out(ground.y, read_only(columns), layout)
    elif ground.kind >= OWN:
        for j in range(columns.size):
            for axis in range(ground.y.shape[1]):
                layout[j * ground.y.shape[1] + axis] = ground.y[columns[j], axis]
    elif ground.kind != TRANSPOSED:
        _lay_out_points(ground.y, columns, layout)
    return Block(ground, rows, columns, stride, False, runs, values, layout, NO_RESERVOIRS)


@inline
def _changed(block: Block, rows: Indices, whole: bool, reservoirs: tuple[bool, bool]) -> Block:
    """`_replace`, which Numba lacks."""
    ground, columns, values, layout = block.ground, block.columns, block.values, block.layout
    return Block(ground, rows, columns, block.stride, whole, block.runs, values, layout, reservoirs)


@helper
def fill_block(team: Team, laid_out: Block, reservoirs: tuple[bool, bool]) -> Block:
    """Give a block its `reservoirs`, and fill it if it is small. For `helper` callers only."""
    entries = STRIP * strip_count(laid_out.rows.size) * laid_out.stride
    whole = entries <= min(laid_out.values.size, WHOLE_BLOCK)
    block = _changed(laid_out, laid_out.rows, whole, reservoirs)
    if whole:
        spread(team, _fill_worker, (block,))
    return block


@inline
def open_block(team: Team, ground: Ground, rows: Indices, columns: Indices, space: Floats) -> Block:
    """`lay_out_block` and `fill_block`. For `helper` callers only."""
    return fill_block(team, lay_out_block(ground, rows, columns, space), NO_RESERVOIRS)


@inline
def read_strip(block: Block, strip: int, thread: int) -> int:
    """Where in `block.values` the strip's rows lie, until this thread reads another strip."""
    if block.whole:
        return STRIP * strip * block.stride
    at = STRIP * thread * block.stride
    _fill_strip(block, strip, at)
    return at


@inline
def read_row(block: Block, i: int) -> int:
    """As `read_strip`, for one thread that reads the rows in order."""
    if block.whole:
        return i * block.stride
    if i % STRIP == 0:
        _fill_strip(block, i // STRIP, 0)
    return i % STRIP * block.stride


@helper
def read_one_row(block: Block, i: int) -> int:
    """As `read_row`, in any order, for a block without reservoirs."""
    if block.whole:
        return i * block.stride
    _fill_strip(_changed(block, block.rows[i : i + 1], block.whole, block.reservoirs), 0, 0)
    return 0


@inline
def cost_at(block: Block, i: int, j: int) -> float:
    """The cost in row i and column j of the block."""
    if block.whole:
        return block.values[unsigned(i * block.stride + j)]
    row, column = _are_reservoirs(block, i, j)
    if row or column:
        return _reservoir_cost(block, i, j, row, column)
    return ground_cost(block.ground, signed(block.rows[i]), signed(block.columns[j]))


@inline
def least_reduced(block: Block, at: int, g: Floats) -> float:
    """``min(C[j] - g[j])`` over the row at `at`, where `g` is padded with finite numbers."""
    least = simd.double(np.inf)
    for j in range(0, block.stride, WIDTH):
        least = simd.minimum(load(block.values, at + j) - load(g, j), least)
    return simd.least(least)
