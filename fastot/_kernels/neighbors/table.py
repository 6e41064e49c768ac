"""The costs from one query to the bins of the indexed items, each computed once.

Items share bins, so all candidates of a query read the same float32 rows: one for each bin of
theirs, with a lane for each bin of the query. When the table is full, it starts afresh.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Indices, Ints, Singles, signed
from fastot._kernels.model.block import (
    NO_RESERVOIRS,
    Block,
    block_space,
    open_block,
    read_strip,
    strip_count,
    strip_rows,
)
from fastot._kernels.model.ground import MATRIX, Ground, transposed
from fastot._kernels.model.items import Items
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, stopped


class CostTable(NamedTuple):
    """Bin j has a row if ``slots[j] < filled[0]`` and ``owners[slots[j]] == j``."""

    values: Singles
    slots: Indices
    owners: Indices
    filled: Ints
    space: Floats  # for the block


def table_capacity(queries: Items, items: Items, bins: int, entries: int) -> int:
    """The rows of a table with at most so many `entries`; 0 if the widest item would not fit."""
    capacity = min(bins, entries // (WIDTH * -(-queries.widest // WIDTH)))
    return capacity if capacity >= items.widest else 0


@allocating
def new_table(ground: Ground, widest: int, capacity: int) -> CostTable:
    """Room for `capacity` rows, and queries of at most `widest` bins."""
    bins = ground.x.shape[1] if ground.kind == MATRIX else len(ground.y)
    return CostTable(
        np.empty(capacity * simd.padded(widest), np.float32),
        np.zeros(bins, np.uint32),
        np.empty(capacity, np.uint32),
        np.zeros(1, np.int64),
        block_space(ground, 1, widest, 1),
    )


@inline
def open_table(team: Team, table: CostTable, ground: Ground, query: Indices) -> Block:
    """Empty the table for a new query. The block has the query's bins as its columns."""
    table.filled[0] = 0
    turned = ground if ground.kind == MATRIX else transposed(ground)
    return open_block(team, turned, query[:0], query, table.space)


@inline
def _fill(team: Team, table: CostTable, query: Block, first: int) -> None:
    ground, bins, stride = query.ground, table.owners[first : table.filled[0]], query.stride
    block = Block(
        ground, bins, query.columns, stride, False, 0, query.values, query.layout, NO_RESERVOIRS
    )
    for strip in range(strip_count(bins.size)):
        if stopped(team):
            return
        at = 0 if ground.kind == MATRIX else read_strip(block, strip, 0)
        for j in strip_rows(block, strip):
            if ground.kind == MATRIX:  # A matrix cannot be turned, so read down its column.
                for i in range(stride):
                    source = block.columns[min(i, block.columns.size - 1)]
                    block.values[at + i] = ground.x[source, bins[j]] * ground.scale
            for i in range(0, stride, WIDTH):  # Outliers stay in range, and padding is finite.
                cost = simd.minimum(load(block.values, at + i), 2.0)
                store(table.values, (first + j) * stride + i, cost)
            at += stride


@helper
def fetch(team: Team, table: CostTable, query: Block, bins: Indices, places: Ints) -> None:
    """Set `places` to where in ``table.values`` the rows of the distinct `bins` start."""
    if table.owners.size < table.slots.size and table.filled[0] + bins.size > table.owners.size:
        table.filled[0] = 0
    first = filled = table.filled[0]
    for j in range(bins.size):
        slot = signed(table.slots[bins[j]])
        if slot >= filled or table.owners[slot] != bins[j]:
            table.slots[bins[j]], table.owners[filled], slot = filled, bins[j], filled
            filled += 1
        places[j] = slot * query.stride
    table.filled[0] = filled
    _fill(team, table, query, first)
