"""The entries of an entropic plan on a grid that matter, found one axis at a time.

``levels[k]`` is the columns' potential after the product along the axes from k on. So it gives the
mass that a row sends to all targets with the same first k coordinates, and a search can pass over
every group that gets too little.
"""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Ints, Records, signed, unsigned
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.team import Team, claims, spread

_ROWS = 64  # in one task


class AxisLevels(NamedTuple):
    levels: Floats  # (axes + 1, bins)
    layout: Records  # of the product's `Axes`
    costs: Floats  # (axes, 2·longest - 1): of each signed number of steps, 0 in the middle
    reg: float
    least: float  # the log of the least share of its row that an entry must have


class CompressedRows(NamedTuple):
    """Compressed rows. While `masses` is empty, ``ends[k + 1]`` gets the length of row k."""

    ends: Ints
    targets: Indices
    masses: Floats
    row_masses: Floats


class _Prefix(NamedTuple):
    """Where the search stands, with an entry for each axis."""

    places: Ints
    steps_taken: Ints
    spent: Floats


@helper
def _list_row(plan: AxisLevels, i: int, out: CompressedRows, at: int, branch: _Prefix) -> int:
    """List the targets of bin i in rising order from `at`, and return where they end."""
    last, limit, middle = len(plan.layout) - 1, plan.least * plan.reg, plan.costs.shape[1] // 2
    places, steps_taken, spent = branch.places, branch.steps_taken, branch.spent
    axis, places[0], steps_taken[0], spent[0] = 0, i, 0, plan.levels[0, i]
    while axis >= 0:
        size, step = plan.layout[axis].size, plan.layout[axis].step
        own, paid = i // step % size, spent[axis]
        first = places[axis] - own * step
        level, costs = plan.levels[axis + 1, first:], plan.costs[axis, middle - own :]
        deeper = False
        for j in range(steps_taken[axis], size):
            gain = level[unsigned(j * step)] - costs[unsigned(j)] - paid
            if gain <= limit:
                continue
            if axis < last:
                steps_taken[axis], steps_taken[axis + 1], deeper = j + 1, 0, True
                places[axis + 1], spent[axis + 1] = first + j * step, paid + costs[j]
                break
            if out.masses.size:
                out.targets[at], out.masses[at] = first + j, math.exp(gain / plan.reg)
            at += 1
        axis += 1 if deeper else -1
    return at


@allocating
def _list_worker(
    team: Team, thread: int, plan: AxisLevels, bins: Indices, out: CompressedRows, counter: Ints
) -> None:
    count = len(plan.layout)
    branch = _Prefix(np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count))
    for claimed in claims(team, counter, _ROWS, bins.size):
        for k in claimed:
            if out.masses.size:
                _list_row(plan, signed(bins[k]), out, out.ends[k], branch)
                for at in range(out.ends[k], out.ends[k + 1]):
                    out.masses[at] *= out.row_masses[k]
            else:
                out.ends[k + 1] = _list_row(plan, signed(bins[k]), out, 0, branch)


@kernel
def list_entries(team: Team, plan: AxisLevels, bins: Indices, out: CompressedRows) -> None:
    """Count or list the entries in the rows of `bins`."""
    spread(team, _list_worker, (plan, bins, out, np.zeros(1, np.int64)))
