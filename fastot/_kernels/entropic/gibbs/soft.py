"""Each row's soft minimum and its means under a Gibbs plan, in one pass that stores no costs."""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.elementary import LOG2_E, exp2
from fastot._kernels.base.matmul import PANEL_BYTES, multiply
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Indices, Ints
from fastot._kernels.entropic.gibbs.softmin import FAR
from fastot._kernels.model.block import Block, block_space, least_reduced, open_block
from fastot._kernels.model.ground import Ground
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, alone, claim, spread, stopped

BAND, CHUNK = 192, 256  # the rows and the columns of the costs that stay in the cache together
_PANEL = PANEL_BYTES // 8


class _Columns(NamedTuple):
    """In chunks of equal length. The padding has an h of -inf."""

    bins: Indices  # (chunks, length)
    h: Floats
    panels: Floats  # the values of each chunk, as `multiply` takes them


class Soft(NamedTuple):
    """Row i has the terms exp((least[i] + h - C[i]) / reg). The last three are sums of these."""

    least: Floats
    total: Floats
    costs: Floats  # times the costs
    values: Floats  # (rows, k): times the values


@inline
def _add_terms(block: Block, i: int, h: Floats, reg: float, out: Soft) -> None:
    """Take in one chunk of row i, and leave its terms in place of its costs."""
    at, rate = i * block.stride, LOG2_E / reg
    least = least_reduced(block, at, h)
    if least < out.least[i]:
        factor, out.least[i] = math.exp((least - out.least[i]) / reg), least
        out.total[i], out.costs[i] = out.total[i] * factor, out.costs[i] * factor
        for k in range(out.values.shape[1]):
            out.values[i, k] *= factor
    least, total, paid = out.least[i], simd.double(0.0), simd.double(0.0)
    for j in range(0, block.stride, WIDTH):
        costs = load(block.values, at + j)
        terms = exp2((least - (costs - load(h, j))) * rate, -1000.0)
        store(block.values, at + j, terms)
        total, paid = total + terms, simd.fma(terms, simd.minimum(costs, FAR), paid)
    out.total[i] += simd.total(total)
    out.costs[i] += simd.total(paid)


@helper
def _take_band(
    team: Team,
    job: tuple[Ground, Indices, _Columns, float, Soft],
    first: int,
    room: tuple[Floats, Floats, Indices],
) -> None:
    (ground, rows, columns, reg, whole), (space, products, places) = job, room
    rows, part = rows[first : first + BAND], slice(first, first + BAND)
    out = Soft(whole.least[part], whole.total[part], whole.costs[part], whole.values[part])
    for chunk in range(len(columns.bins)):
        block = open_block(team, ground, rows, columns.bins[chunk], space)
        if stopped(team):
            return
        for i in range(rows.size):
            _add_terms(block, i, columns.h[chunk], reg, out)
        if products.size:
            terms = block.values[: rows.size * block.stride].reshape(rows.size, block.stride)
            multiply(terms, places[: rows.size], columns.panels[chunk], products)
            for i in range(rows.size):
                for k in range(products.shape[1]):
                    out.values[i, k] += products[i, k]


@allocating
def _worker(
    team: Team, thread: int, job: tuple[Ground, Indices, _Columns, float, Soft], counter: Ints
) -> None:
    ground, rows, columns, _, out = job
    height, places = min(BAND, rows.size), np.empty(BAND, np.uint32)
    for i in range(BAND):
        places[i] = i
    space = block_space(ground, height, columns.bins.shape[1], 1)
    room = space, np.empty((height, out.values.shape[1])), places
    while True:
        claimed = claim(team, counter, BAND, rows.size)
        if not len(claimed):
            return
        _take_band(alone(team), job, claimed.start, room)


@kernel
def _soften(team: Team, job: tuple[Ground, Indices, _Columns, float, Soft]) -> None:
    spread(team, _worker, (job, np.zeros(1, np.int64)))


def in_chunks(values: np.ndarray, length: int, padding: float) -> np.ndarray:
    """The first axis, cut into chunks of this `length`."""
    chunks = np.full((-(-len(values) // length), length, *values.shape[1:]), padding, values.dtype)
    chunks.reshape(len(chunks) * length, *values.shape[1:])[: len(values)] = values
    return chunks


def soften(
    team: Team,
    ground: Ground,
    bins: tuple[np.ndarray, Indices],
    h: Floats,
    reg: float,
    values: Floats | None = None,
) -> tuple[Floats, Floats, Floats]:
    """For each of the rows in `bins`: the soft minimum of C - h, the mean cost and mean `values`.

    `h` and `values` belong to the columns. A row that reaches none gets inf, 0 and NaN.
    """
    (rows, columns), length = bins, min(CHUNK, -(-h.size // WIDTH) * WIDTH)
    values = np.empty((h.size, 0)) if values is None else values
    wide = in_chunks(in_chunks(values.T, _PANEL, 0.0).transpose(2, 0, 1), length, 0.0)
    panels = np.ascontiguousarray(wide.transpose(0, 2, 1, 3)).reshape(len(wide), wide[0].size)
    chunks = _Columns(in_chunks(columns, length, columns[0]), in_chunks(h, length, -np.inf), panels)
    sums = np.zeros(rows.size), np.zeros(rows.size), np.zeros((rows.size, values.shape[1]))
    least, total, costs, means = out = Soft(np.full(rows.size, FAR), *sums)
    _soften(team, (ground, np.array(rows, np.uint32), chunks, reg, out))
    with np.errstate(divide="ignore", invalid="ignore"):
        return least - reg * np.log(total), costs / np.maximum(total, 1.0), means / total[:, None]
