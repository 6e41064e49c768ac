"""The product with a Gibbs kernel, in the log domain: reg·log Σ exp((x[j] - C[i, j]) / reg).

Where C is a sum of one cost for each axis of a grid, the product is one such sum along each axis
in turn. Any other cost is a single axis. A vector holds the same place of eight lines.

An axis's cost is cut into square tiles. Within a tile the sum is an ordinary matrix product of
exponentials, each scaled by its tile's extreme. Bounds on the result tell which tiles matter, and
whether float64 can span the terms that do. If it cannot, each term gets its own exponential. So
nothing that matters underflows, at any reg.

On a long axis those bounds are loose at a narrow reg. If its cost is convex, the terms that matter
move along with the row (Monge's property), and bisection over the rows finds them line by line.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.elementary import exp, exp_above, log
from fastot._kernels.base.simd import WIDTH, Vector, fma, load, store
from fastot._kernels.base.types import Floats, Ints, Records, unsigned
from fastot._kernels.base.vectors import aligned
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, share, spread, stopped

EDGE = 16  # of a tile
VOID = -1e300  # the logarithm of nothing; a forbidden move costs -VOID
LINES = WIDTH  # that are multiplied together
LONG_AXIS = 256
_AREA = EDGE * EDGE
# In units of reg: how far below the sum a term still counts, the widest gap between the bounds
# that the matrix product can serve, and where its factors become 0.
_DEPTH, _SPAN, _CUT = 40.0, 600.0, 650.0
_LIFT = 2.0**938  # about exp(_CUT), so that no product of two factors is denormal

# An axis has `size` bins, which lie a `step` apart. Its tile (I, J) is number
# ``origin + I * down + J * across``. It `bisects` if it is a LONG_AXIS with a convex cost.
AXIS = np.dtype([(name, "i8") for name in ("size", "step", "origin", "down", "across", "bisects")])


class Axes(NamedTuple):
    """Costs by axis."""

    layout: Records  # an AXIS for each
    costs: Floats  # tile by tile, each in C order
    low: Floats  # the least cost of each tile
    high: Floats
    gibbs: Floats  # _LIFT·exp((low - costs) / reg), as `exponentiate` sets it


class LineBuffers(NamedTuple):
    lines: Floats  # `length` numbers for each thread
    starts: Ints  # for each thread, where its lines begin
    length: int


@allocating
def new_line_buffers(axes: Axes, n_threads: int) -> LineBuffers:
    longest = 0
    for axis in range(len(axes.layout)):
        longest = max(longest, axes.layout[axis].size)
    length = WIDTH * (3 * longest + EDGE)
    # Rows of `starts` are long, to keep the threads on different cache lines.
    starts = np.empty((n_threads, 4 * WIDTH), np.int64)
    return LineBuffers(aligned(n_threads * length), starts, length)


class _AxisProduct(NamedTuple):
    axes: Axes
    axis: int
    reg: float
    source: Floats
    target: Floats
    scratch: LineBuffers


class _AxisBuffers(NamedTuple):
    """Eight lines along one axis, a vector for each place."""

    values: Floats
    weights: Floats  # exp((values - their tile's peak) / reg)
    peaks: Floats
    sums: Floats  # the result, for the rows of one tile
    size: int
    reg: float


@inline
def bin_count(axes: Axes) -> int:
    return axes.layout[0].size * axes.layout[0].step


@inline
def _factor(exponent: Vector) -> Vector:
    return exp_above(exponent, -_CUT)


@helper
def exponentiate(axes: Axes, reg: float) -> None:
    """Prepare `axes` for products at this reg."""
    for at in range(0, axes.costs.size, WIDTH):
        store(axes.gibbs, at, _factor((axes.low[at // _AREA] - load(axes.costs, at)) / reg) * _LIFT)


@inline
def _are_adjacent(starts: Ints) -> bool:
    return starts[WIDTH - 1] - starts[0] == WIDTH - 1 and starts[WIDTH - 1] > starts[WIDTH - 2]


@inline
def _read(source: Floats, starts: Ints, step: int, lines: _AxisBuffers) -> None:
    adjacent, rate = _are_adjacent(starts), 1 / lines.reg
    for j in range(lines.size):
        if adjacent:
            store(lines.values, WIDTH * j, load(source, starts[0] + j * step))
        else:
            for k in range(WIDTH):
                lines.values[unsigned(WIDTH * j + k)] = source[unsigned(starts[k] + j * step)]
    for first in range(0, lines.size, EDGE):
        places = range(WIDTH * first, WIDTH * min(first + EDGE, lines.size), WIDTH)
        peak = simd.double(VOID)
        for at in places:
            peak = simd.maximum(load(lines.values, at), peak)
        store(lines.peaks, first // EDGE * WIDTH, peak)
        for at in places:
            store(lines.weights, at, _factor((load(lines.values, at) - peak) * rate))


@inline
def _write(sums: Floats, rows: range, target: Floats, starts: Ints, step: int) -> None:
    adjacent = _are_adjacent(starts)
    for i in rows:
        at = WIDTH * (i - rows.start)
        if adjacent:
            store(target, starts[0] + i * step, load(sums, at))
        else:
            for k in range(WIDTH):
                target[unsigned(starts[k] + i * step)] = sums[unsigned(at + k)]


@inline
def _sum_by_tiles(
    axes: Axes,
    lines: _AxisBuffers,
    origin: int,
    across: int,
    blocks: range,
    height: int,
    top: Vector,
) -> None:
    sums, gibbs = lines.sums, axes.gibbs
    for p in range(EDGE):
        store(sums, WIDTH * p, 0.0)
    for block in blocks:
        tile, first = origin + block * across, EDGE * block
        scale = _factor((load(lines.peaks, WIDTH * block) - axes.low[tile] - top) / lines.reg)
        for p in range(0, height, 4):  # Four rows share each load, and hide the adder's latency.
            s0 = s1 = s2 = s3 = simd.double(0.0)
            for q in range(min(EDGE, lines.size - first)):
                w, at = load(lines.weights, WIDTH * (first + q)), _AREA * tile + EDGE * p + q
                s0 = fma(w, gibbs[unsigned(at)], s0)
                s1 = fma(w, gibbs[unsigned(at + EDGE)], s1)
                s2 = fma(w, gibbs[unsigned(at + 2 * EDGE)], s2)
                s3 = fma(w, gibbs[unsigned(at + 3 * EDGE)], s3)
            at = WIDTH * p
            store(sums, at, fma(s0, scale, load(sums, at)))
            store(sums, at + WIDTH, fma(s1, scale, load(sums, at + WIDTH)))
            store(sums, at + 2 * WIDTH, fma(s2, scale, load(sums, at + 2 * WIDTH)))
            store(sums, at + 3 * WIDTH, fma(s3, scale, load(sums, at + 3 * WIDTH)))
    for at in range(0, WIDTH * height, WIDTH):
        total = simd.maximum(load(sums, at) * (1 / _LIFT), 1e-300)
        store(sums, at, simd.maximum(fma(log(total), lines.reg, top), VOID))


@inline
def _sum_by_terms(
    axes: Axes, lines: _AxisBuffers, origin: int, across: int, blocks: range, height: int
) -> None:
    values, costs, rate = lines.values, axes.costs, 1 / lines.reg
    for p in range(height):
        top, total = simd.double(0.5 * VOID), simd.double(0.0)
        for block in blocks:
            row, first = _AREA * (origin + block * across) + EDGE * p, EDGE * block
            for q in range(min(EDGE, lines.size - first)):
                term = load(values, WIDTH * (first + q)) - costs[unsigned(row + q)]
                top = simd.maximum(term, top)
        for block in blocks:
            row, first = _AREA * (origin + block * across) + EDGE * p, EDGE * block
            for q in range(min(EDGE, lines.size - first)):
                gap = load(values, WIDTH * (first + q)) - costs[unsigned(row + q)] - top
                if simd.mask_less(-_DEPTH * lines.reg, gap):
                    total += exp(gap * rate)
        result = fma(log(simd.maximum(total, 1.0)), lines.reg, top)
        store(lines.sums, WIDTH * p, simd.where_less(0.0, total, result, VOID))


@inline
def _sum_rows(axes: Axes, lines: _AxisBuffers, origin: int, across: int, height: int) -> None:
    """Set `lines.sums` for the row of tiles that starts at `origin`."""
    count = (lines.size + EDGE - 1) // EDGE
    # The largest term of each sum lies between `bottom` and `top`.
    top, bottom = simd.double(VOID), simd.double(0.5 * VOID)
    for block in range(count):
        peak, tile = load(lines.peaks, WIDTH * block), unsigned(origin + block * across)
        top = simd.maximum(peak - axes.low[tile], top)
        bottom = simd.maximum(peak - axes.high[tile], bottom)
    first, last = count, 0
    for block in range(count):
        reach = load(lines.peaks, WIDTH * block) - axes.low[unsigned(origin + block * across)]
        if simd.mask_less(-_DEPTH * lines.reg, reach - bottom):
            first, last = min(first, block), block + 1
    if simd.mask_less(_SPAN * lines.reg, top - bottom):
        _sum_by_terms(axes, lines, origin, across, range(first, last), height)
    else:
        _sum_by_tiles(axes, lines, origin, across, range(first, last), height, top)


@helper
def _sum_by_bisection(axes: Axes, axis: int, reg: float, line: Floats, room: Floats) -> None:
    """Overwrite one `line`, of whole tiles, with its product."""
    own = axes.layout[axis]
    size, origin, down, across = own.size, own.origin, own.down, own.across
    length, rate = line.size, 1 / reg
    terms, tops, totals = room, room[length:], room[2 * length :]
    # Row i's terms that matter lie in the vectors from first[i + 1] to last[i + 1].
    first, last = room[3 * length :].view(np.int64), room[5 * length :].view(np.int64)
    first[0], last[size + 1], stride = 0, (size - 1) // WIDTH * WIDTH, 1
    while 2 * stride <= size:
        stride *= 2
    while stride:
        for i in range(stride - 1, size, 2 * stride):
            low, high = first[unsigned(i + 1 - stride)], last[min(i + stride, size) + 1]
            row, peak = _AREA * (origin + i // EDGE * down) + i % EDGE * EDGE, simd.double(VOID)
            for j in range(low, high + 1, WIDTH):
                term = load(line, j) - load(axes.costs, row + j // EDGE * across * _AREA + j % EDGE)
                store(terms, j, term)
                peak = simd.maximum(term, peak)
            top, total, begin, end = simd.greatest(peak), simd.double(0.0), high, low
            for j in range(low, high + 1 if top > 0.5 * VOID else 0, WIDTH):
                gap = (load(terms, j) - top) * rate
                if simd.mask_less(-_DEPTH, gap):
                    total, begin, end = total + _factor(gap), min(begin, j), j
            tops[unsigned(i)], totals[unsigned(i)] = top, simd.total(total)
            first[unsigned(i + 1)], last[unsigned(i + 1)] = begin, end
        stride //= 2
    for i in range(0, size, WIDTH):
        store(line, i, fma(log(simd.maximum(load(totals, i), 1.0)), reg, load(tops, i)))


@helper
def _line_worker(team: Team, thread: int, job: _AxisProduct) -> None:
    source, target, own = job.source, job.target, job.axes.layout[job.axis]
    size, step, stride = own.size, own.step, simd.padded(bin_count(job.axes))
    per_item, length = bin_count(job.axes) // size, size + -size % EDGE
    room = job.scratch.lines[thread * job.scratch.length :]
    line, room = room[:length], room[length:]
    for task in share(team, thread, source.size // stride * per_item):
        if stopped(team):
            return
        start = _start(task, per_item, size, step, stride)
        store(line, length - EDGE, VOID)
        store(line, length - WIDTH, VOID)
        for j in range(size):
            line[unsigned(j)] = source[unsigned(start + j * step)]
        _sum_by_bisection(job.axes, job.axis, job.reg, line, room)
        for i in range(size):
            target[unsigned(start + i * step)] = line[unsigned(i)]


@inline
def _start(index: int, per_item: int, size: int, step: int, stride: int) -> int:
    """Where a line begins."""
    item, line = divmod(index, per_item)
    return item * stride + line // step * step * size + line % step


@helper
def _axis_worker(team: Team, thread: int, job: _AxisProduct) -> None:
    axes, source, target, own = job.axes, job.source, job.target, job.axes.layout[job.axis]
    size, step, stride = own.size, own.step, simd.padded(bin_count(axes))
    room, starts = job.scratch.lines[thread * job.scratch.length :], job.scratch.starts[thread]
    per_item, length = bin_count(axes) // size, WIDTH * size
    lines = _AxisBuffers(room, room[length:], room[2 * length :], room[3 * length :], size, job.reg)
    count, blocks = source.size // stride * per_item, (size + EDGE - 1) // EDGE
    # Threads may share a group of lines only if they do not overwrite it.
    parts = 1 if source.ctypes.data == target.ctypes.data else min(team.n_threads, blocks)
    tasks = share(team, thread, (count + WIDTH - 1) // WIDTH * parts)
    for task in tasks:
        group, part = task // parts, task % parts
        if task == tasks.start or part == 0:
            for k in range(WIDTH):  # A group that overhangs repeats the last line.
                starts[k] = _start(min(WIDTH * group + k, count - 1), per_item, size, step, stride)
            _read(source, starts, step, lines)
        for block in range(blocks * part // parts, blocks * (part + 1) // parts):
            if stopped(team):
                return
            rows = range(EDGE * block, min(EDGE * block + EDGE, size))
            _sum_rows(axes, lines, own.origin + block * own.down, own.across, len(rows))
            _write(lines.sums, rows, target, starts, step)


@helper
def multiply_along(
    team: Team,
    axes: Axes,
    axis: int,
    reg: float,
    source: Floats,
    target: Floats,
    scratch: LineBuffers,
) -> None:
    """One axis's share of `multiply`."""
    own, job = axes.layout[axis], _AxisProduct(axes, axis, reg, source, target, scratch)
    corner = own.origin + max((own.size - 1) // EDGE - 1, 0) * own.across
    if own.bisects and axes.high[corner] - axes.low[corner] > _SPAN * reg:
        spread(team, _line_worker, (job,))
    else:
        spread(team, _axis_worker, (job,))


@helper
def multiply(
    team: Team, axes: Axes, reg: float, source: Floats, target: Floats, scratch: LineBuffers
) -> None:
    """The product for each item of `source`. Items lie end to end, padded to whole vectors.

    Numbers at or below VOID / 2 stand for -inf, in and out. The padding is left alone.
    """
    for axis in range(len(axes.layout)):
        multiply_along(team, axes, axis, reg, target if axis else source, target, scratch)


@kernel
def multiply_once(team: Team, axes: Axes, reg: float, source: Floats, target: Floats) -> None:
    """`multiply`, with all its preparation."""
    exponentiate(axes, reg)
    multiply(team, axes, reg, source, target, new_line_buffers(axes, team.n_threads))
