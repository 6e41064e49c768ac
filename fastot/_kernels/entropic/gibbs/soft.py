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
from fastot._runtime.team import Team, alone, claims, spread, stopped

BAND, CHUNK = 192, 256  # the rows and the columns of the costs that stay in the cache together
LANES, PANEL = WIDTH, PANEL_BYTES // 8  # A chunk has whole vectors, and its values whole panels.


class Chunks(NamedTuple):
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


class Softening(NamedTuple):
    ground: Ground
    rows: Indices
    columns: Chunks
    reg: float
    out: Soft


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
    team: Team, job: Softening, first: int, space: Floats, products: Floats, places: Indices
) -> None:
    part, columns, whole = slice(first, first + BAND), job.columns, job.out
    rows = job.rows[part]
    out = Soft(whole.least[part], whole.total[part], whole.costs[part], whole.values[part])
    for chunk in range(len(columns.bins)):
        block = open_block(team, job.ground, rows, columns.bins[chunk], space)
        if stopped(team):
            return
        for i in range(rows.size):
            _add_terms(block, i, columns.h[chunk], job.reg, out)
        if products.size:
            terms = block.values[: rows.size * block.stride].reshape(rows.size, block.stride)
            multiply(terms, places[: rows.size], columns.panels[chunk], products)
            for i in range(rows.size):
                for k in range(products.shape[1]):
                    out.values[i, k] += products[i, k]


@allocating
def _worker(team: Team, thread: int, job: Softening, counter: Ints) -> None:
    height, places = min(BAND, job.rows.size), np.empty(BAND, np.uint32)
    for i in range(BAND):
        places[i] = i
    space = block_space(job.ground, height, job.columns.bins.shape[1], 1)
    products = np.empty((height, job.out.values.shape[1]))
    for claimed in claims(team, counter, BAND, job.rows.size):
        _take_band(alone(team), job, claimed.start, space, products, places)


@kernel
def add_up(team: Team, job: Softening) -> None:
    spread(team, _worker, (job, np.zeros(1, np.int64)))
