"""Costs written out as an array."""

from fastot._kernels.base.types import Floats, Indices, signed
from fastot._kernels.model import many_axes
from fastot._kernels.model.block import block_space, measure_rows, open_block, read_row
from fastot._kernels.model.formulas import has_many_axes
from fastot._kernels.model.ground import MATRIX, Ground
from fastot._kernels.model.one_cost import ground_cost
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.symbols import read_only
from fastot._runtime.team import Team, alone, share, spread, stopped

_CHUNK = 1 << 19  # coordinates of columns, which are laid out at a time


@helper
def _write_costs(
    team: Team, ground: Ground, rows: Indices, columns: Indices, space: Floats, out: Floats, at: int
) -> None:
    """Write a block to `out`, from column `at`."""
    if has_many_axes(ground):  # These go straight to their place, whatever the block's size.
        many_axes.lay_out(ground.y, read_only(columns), space)
        flat = out.reshape(out.size)
        measure_rows(team, ground, rows, columns.size, space, flat[at:], out.shape[1])
        return
    block = open_block(team, ground, rows, columns, space)
    for i in range(rows.size):
        if stopped(team):
            return
        source, target = block.values[read_row(block, i) :], out[i, at:]
        for j in range(columns.size):
            target[j] = source[j]


@allocating
def _fill_worker(
    team: Team, thread: int, ground: Ground, rows: Indices, columns: Indices, out: Floats
) -> None:
    own = share(team, thread, rows.size)
    rows, out = rows[own.start : own.stop], out[own.start : own.stop]
    width = _CHUNK if ground.kind == MATRIX else _CHUNK // ground.x.shape[1] & -many_axes.PANEL
    width = max(many_axes.PANEL, min(width, columns.size))
    space = block_space(ground, rows.size, width, 1)
    for at in range(0, columns.size if rows.size else 0, width):
        _write_costs(alone(team), ground, rows, columns[at : at + width], space, out, at)


@kernel
def fill_costs(team: Team, ground: Ground, rows: Indices, columns: Indices, out: Floats) -> None:
    """Write the costs between `rows` and `columns` to `out`."""
    spread(team, _fill_worker, (ground, rows, columns, out))


@kernel
def fill_arcs(ground: Ground, rows: Indices, columns: Indices, out: Floats) -> None:
    """Write the cost from each of the `rows` to its own one of the `columns`."""
    for k in range(out.size):
        out[k] = ground_cost(ground, signed(rows[k]), signed(columns[k]))
