"""The costs of a large block in pieces that stay in the cache, and the memory of streamed sweeps.

A piece is a band of rows by a chunk of columns. In float32, Euclidean costs and their squares come
from a matrix product of the points. In many dimensions that is most of a pass, so the first pass
may keep its pieces. That changes no bit.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.matmul import PANEL_BYTES, multiply
from fastot._kernels.base.simd import WIDE, load_wide, store
from fastot._kernels.base.types import Floats, Indices, Ints, Records, Singles
from fastot._kernels.entropic.gibbs.sample import Sample, lay_out_sample, sample_size
from fastot._kernels.model.block import NO_RESERVOIRS, Block, fill_block, lay_out_block, layout_size
from fastot._kernels.model.formulas import CITYBLOCK, EUCLIDEAN, is_tuned
from fastot._kernels.model.ground import Ground
from fastot._kernels.model.many_axes import STORED_ENTRIES, are_worth_storing
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, alone, claim

BAND, CHUNK = 48, 256
PIECE = BAND * CHUNK
ROW_ARRAYS, COLUMN_ARRAYS = 2, 6  # for `hessian`
_STATE = np.dtype(
    [
        ("next_task", "i8"),
        ("swept_cost", "f8"),  # the latest pass's ⟨P, C⟩, or NaN
        ("rate", "f8"),  # what the factors' product must still be multiplied by
        ("has_factors", "?"),  # that can steer
        ("are_kept", "?"),  # whether a pass has filled the kept pieces
    ],
    align=True,
)
STATE_SIZE = _STATE.itemsize // 8
_PANEL = PANEL_BYTES // 4
_ROUGHEST = 1e-3  # the mean error of a product's exponents, beyond which it cannot steer

_are_worth_storing = inline(are_worth_storing)


class Stream(NamedTuple):
    """What outlasts a pass. It is laid out anew for each call, so it weighs on no small solve."""

    state: Records  # one _STATE
    left: Singles  # factors of the costs times a rate, or of their squares under EUCLIDEAN
    panels: Singles  # the other factors, a row for each chunk
    runs: Ints  # of each chunk's block
    layouts: Floats  # a row for each chunk's block
    gaps: np.ndarray  # uint8 (bands, chunks): half of -log of each piece's largest entry, at most
    base: Singles  # that of the kernel times the rate, in whole chunks
    v: Singles  # the scalings, likewise
    places: Indices  # 0 to BAND
    threads: Floats  # a row of scratch for each: two pieces, and then those of a whole band
    costs: Floats  # each group's part of ⟨P, C⟩
    rows: Floats
    columns: Floats
    sample: Sample
    kept: Singles  # the products of the first so many pieces


class _Extents(NamedTuple):
    """Where the arrays of a `Stream` lie among float64s."""

    state: slice
    left: slice
    panels: slice
    runs: slice
    layouts: slice
    gaps: slice
    base: slice
    v: slice
    places: slice
    threads: slice
    costs: slice
    rows: slice
    columns: slice
    sample: slice


@inline
def _depth(ground: Ground, n: int, m: int) -> int:
    """The columns of the factors, or 0. Costs that may be stored must give the same bits."""
    axes = ground.x.shape[1]
    is_product = is_tuned(ground) and ground.kind != CITYBLOCK and ground.power == 1
    return (axes + 2) * (is_product and not _are_worth_storing(axes, n, m))


@inline
def _after(before: slice, size: int) -> slice:
    start = simd.padded(before.stop)
    return slice(start, start + size)


@inline
def _extents(ground: Ground, n: int, m: int, n_threads: int) -> _Extents:
    """None of them shrinks as n or m grows."""
    bands, chunks, depth = -(-n // BAND), -(-m // CHUNK), _depth(ground, STORED_ENTRIES, 2)
    state = slice(0, STATE_SIZE)
    left = _after(state, -(-n * depth // 2))
    panels = _after(left, chunks * CHUNK * depth // 2)
    runs = _after(panels, chunks)
    layouts = _after(runs, chunks * layout_size(ground, CHUNK))
    gaps = _after(layouts, -(-bands * chunks // 8))
    base = _after(gaps, chunks * CHUNK // 2)
    v = _after(base, chunks * CHUNK // 2)
    places = _after(v, BAND // 2)
    threads = _after(places, n_threads * max((2 + chunks) * PIECE, simd.padded(depth)))
    costs = _after(threads, bands)
    rows = _after(costs, ROW_ARRAYS * simd.padded(n))
    columns = _after(rows, COLUMN_ARRAYS * simd.padded(m))
    sample = _after(columns, sample_size(n, m))
    return _Extents(
        state, left, panels, runs, layouts, gaps, base, v, places, threads, costs, rows, columns,
        sample,
    )  # fmt: skip


@inline
def stream_size(ground: Ground, n: int, m: int, n_threads: int) -> int:
    return simd.padded(_extents(ground, n, m, n_threads).sample.stop)


@helper
def lay_out(memory: Floats, block: Block, n_threads: int) -> Stream:
    """For `helper` callers only."""
    n, m = block.rows.size, block.columns.size
    bands, chunks, depth = -(-n // BAND), -(-m // CHUNK), _depth(block.ground, n, m)
    at = _extents(block.ground, n, m, n_threads)
    return Stream(
        memory[at.state].view(_STATE),
        memory[at.left].view(np.float32)[: n * depth].reshape(n, depth),
        memory[at.panels].view(np.float32)[: chunks * CHUNK * depth].reshape(chunks, CHUNK * depth),
        memory[at.runs].view(np.int64),
        memory[at.layouts].reshape(chunks, memory[at.layouts].size // chunks),
        memory[at.gaps].view(np.uint8)[: bands * chunks].reshape(bands, chunks),
        memory[at.base].view(np.float32),
        memory[at.v].view(np.float32),
        memory[at.places].view(np.uint32),
        memory[at.threads].reshape(n_threads, memory[at.threads].size // n_threads),
        memory[at.costs],
        memory[at.rows],
        memory[at.columns],
        lay_out_sample(memory[at.sample], n, m),
        memory[simd.padded(at.sample.stop) :].view(np.float32),
    )


@inline
def claim_task(team: Team, stream: Stream, count: int) -> int:
    """The next of `count` tasks. After the last, or after Ctrl-C, it is no less."""
    return claim(team, stream.state["next_task"], 1, count).start


@inline
def group_bands(stream: Stream, group: int, groups: int) -> range:
    return range(len(stream.gaps) * group // groups, len(stream.gaps) * (group + 1) // groups)


@inline
def band_rows(block: Block, band: int) -> range:
    return range(BAND * band, min(BAND * band + BAND, block.rows.size))


@helper
def _factorise(stream: Stream, block: Block, rate: float) -> bool:
    """Set the factors of rate·C, and say whether their product keeps enough digits to steer."""
    ground, (n, depth), m = block.ground, stream.left.shape, block.columns.size
    axes, centre, root = depth - 2, stream.threads[0], ground.kind == EUCLIDEAN
    wanted = rate * ground.scale if root else math.sqrt(rate * ground.scale)
    scale = 1.0 if _are_worth_storing(axes, 1, 1) and 1e-9 < wanted < 1e9 else wanted
    stream.state[0].rate = wanted / scale if root else (wanted / scale) ** 2
    for axis in range(axes):
        centre[axis] = 0.0
    for j in range(m):
        for axis in range(axes):
            centre[axis] += ground.y[block.columns[j], axis] / m
    mean = largest = 0.0  # of the terms that cancel
    for i in range(n):
        norm = 0.0
        for axis in range(axes):
            x = (ground.x[block.rows[i], axis] - centre[axis]) * scale
            stream.left[i, axis], norm = -2 * x, norm + x * x
        stream.left[i, axes], stream.left[i, axes + 1] = norm, 1.0
        mean, largest = mean + norm / n, max(largest, norm)
    for j in range(len(stream.panels) * CHUNK):  # The padding repeats the last column.
        out, norm = stream.panels[j // CHUNK, (j % CHUNK & -_PANEL) * depth + j % _PANEL :], 0.0
        for axis in range(axes):
            y = (ground.y[block.columns[min(j, m - 1)], axis] - centre[axis]) * scale
            out[_PANEL * axis], norm = y, norm + y * y
        out[_PANEL * axes], out[_PANEL * (axes + 1)] = 1.0, norm
        mean, largest = mean + norm / m * (j < m), max(largest, norm)
    mean, largest = mean * (wanted / scale) ** 2, largest * (wanted / scale) ** 2
    worst = 2.0**-22 * math.sqrt(depth) * largest
    return worst < 1 and 2.0**-24 * (math.sqrt(mean) if root else mean) < _ROUGHEST


@helper
def prepare(stream: Stream, block: Block, base: Floats, rate: float) -> None:
    """Get ready for `double_costs`, and if it has factors, also for `single_costs` at this rate."""
    for j in range(stream.base.size):
        stream.base[j], stream.v[j] = rate * base[j] if j < block.columns.size else -np.inf, 0.0
    for i in range(BAND):
        stream.places[i] = i
    for chunk in range(len(stream.layouts)):
        columns, layout = block.columns[CHUNK * chunk : CHUNK * (chunk + 1)], stream.layouts[chunk]
        stream.runs[chunk] = lay_out_block(block.ground, block.rows, columns, layout).runs
    stream.state[0].has_factors = stream.left.size > 0 and _factorise(stream, block, rate)


@helper
def double_costs(
    team: Team, stream: Stream, block: Block, rows: range, chunk: int, out: Floats
) -> Block:
    """Write a piece's costs to `out`, and return it. For `helper` callers only."""
    columns, layout = block.columns[CHUNK * chunk : CHUNK * (chunk + 1)], stream.layouts[chunk]
    stride, bins = simd.padded(columns.size), block.rows[rows.start : rows.stop]
    runs = stream.runs[chunk]
    piece = Block(block.ground, bins, columns, stride, False, runs, out, layout, NO_RESERVOIRS)
    fill_block(alone(team), piece, NO_RESERVOIRS)
    return piece


@helper
def single_costs(stream: Stream, block: Block, rows: range, chunk: int, out: Singles) -> None:
    """Write a piece's costs times the rate to `out`, in rows of CHUNK."""
    left, height = stream.left[rows.start : rows.stop], len(rows)
    costs = out[: height * CHUNK].reshape(height, CHUNK)
    at, rate = PIECE * (rows.start // BAND * len(stream.panels) + chunk), stream.state[0].rate
    is_kept = rate != 1 and at + PIECE <= stream.kept.size  # At 1, the factors hold the rate.
    product = stream.kept[at : at + costs.size].reshape(height, CHUNK) if is_kept else costs
    if not (is_kept and stream.state[0].are_kept):
        multiply(left, stream.places[:height], stream.panels[chunk], product)
    root = block.ground.kind == EUCLIDEAN
    for k in range(0, costs.size if root or rate != 1 else 0, WIDE):
        entries = load_wide(product, k)
        store(costs, k, (simd.sqrt(simd.maximum(entries, 0.0)) if root else entries) * rate)


@inline
def end_pass(stream: Stream) -> None:
    """After a pass over all pieces."""
    stream.state[0].are_kept |= stream.state[0].has_factors & (stream.state[0].rate != 1)
