"""The loops over many lines: of a stack of problems, and of the items of two collections."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.sorting import SortRoom, sort, sort_room
from fastot._kernels.base.sums import accumulate
from fastot._kernels.base.types import Floats, Indices, Ints, unsigned
from fastot._kernels.exact.lines.circle import match
from fastot._kernels.exact.lines.line import GapCost, Line, Steps
from fastot._kernels.model.items import Items, item
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, claims, report, spread, stopped


@helper
def _marginal_error(mass: Floats, places: Indices, flow: Floats) -> float:
    error = served = lost = 0.0
    last = flow.size - 1
    for k in range(flow.size):
        served, lost = accumulate(served, lost, flow[k])
        # Multiplying by 0 or 1 spares a branch that could not be predicted.
        more = 1.0 * ((k < last) & (places[unsigned(min(k + 1, last))] == places[k]))
        error += (1 - more) * abs((served - mass[places[k]]) + lost)
        served, lost = more * served, more * lost
    return error


@kernel
def are_even(shares: Floats) -> bool:
    """Whether all are equal. NumPy takes longer to say so than to sort a short line."""
    same = 0
    while same < shares.size and shares[same] == shares[0]:
        same += 1
    return same == shares.size


@kernel
def match_lines(
    fields: tuple[float, float],
    sides: tuple[Floats, ...],
    ends: Indices,
    flow: Floats,
    costs: Floats,
) -> tuple[int, float]:
    """Solve each row of the `sides` (x, a, y, b), in which the positions rise.

    The `fields` are those of a `GapCost`. Plan k goes to ``ends[:, k]`` and ``flow[k]``, padded
    with its last arc, without flow. Return the most arcs in a plan, and the largest marginal error.
    """
    (x, a, y, b), counts, most, error = sides, np.empty(len(costs), np.int64), 0, 0.0
    gap_cost = GapCost(*fields)
    for k in range(len(costs)):
        steps = Steps(ends[0, k], ends[1, k], flow[k])
        costs[k], count = match(gap_cost, Line(x[k], a[k]), Line(y[k], b[k]), steps)
        counts[k], most = count, max(most, count)
        error = max(error, _marginal_error(a[k], steps.row, steps.flow[:count]))
        error = max(error, _marginal_error(b[k], steps.column, steps.flow[:count]))
    for k in range(len(costs)):
        for step in range(counts[k], most):
            ends[0, k, step], ends[1, k, step] = ends[0, k, step - 1], ends[1, k, step - 1]
            flow[k, step] = 0.0
    return most, error


class Slices(NamedTuple):
    """Items on several lines. Those of item i lie end to end from ``n_lines * starts[i]``."""

    starts: Ints
    n_lines: int
    lines: Line


@inline
def _project(points: Floats, direction: Floats, bins: Indices, positions: Floats) -> None:
    for k in range(bins.size):
        position = 0.0
        for axis in range(direction.size):
            position += points[bins[k], axis] * direction[axis]
        positions[k] = position


@inline
def _slice(slices: Slices, i: int, k: int) -> Line:
    """For `helper` callers only."""
    size = slices.starts[i + 1] - slices.starts[i]
    at = slices.n_lines * slices.starts[i] + k * size
    return Line(slices.lines.position[at : at + size], slices.lines.mass[at : at + size])


class Slicing(NamedTuple):
    """The `chosen` items, of at most `widest` bins, to be laid out along each direction."""

    points: Floats
    directions: Floats
    items: Items
    chosen: Ints
    widest: int
    out: Slices


@helper
def _slice_tasks(team: Team, job: Slicing, counter: Ints, order: Indices, room: SortRoom) -> None:
    count, handful = job.chosen.size * job.out.n_lines, 1 + 2048 // job.widest
    for claimed in claims(team, counter, handful, count):
        for task in claimed:
            i, k = divmod(task, job.out.n_lines)
            side, line = item(job.items, job.chosen[i]), _slice(job.out, i, k)
            _project(job.points, job.directions[k], side.bins, line.position)
            sort(team, line.position, order, room)
            for place in range(side.bins.size):
                line.mass[place] = side.mass[order[place]]


@allocating
def _slice_worker(team: Team, thread: int, job: Slicing, counter: Ints) -> None:
    _slice_tasks(team, job, counter, np.empty(job.widest, np.uint32), sort_room(job.widest))


@kernel
def slice_items(team: Team, job: Slicing) -> None:
    """Project the items on each direction, and sort them."""
    spread(team, _slice_worker, (job, np.zeros(1, np.int64)))


@helper
def _cost_worker(
    team: Team,
    thread: int,
    job: tuple[GapCost, Slices, Slices, Ints, Steps],
    handful: int,
    counter: Ints,
    sums: Floats,
) -> None:
    gap_cost, x, y, pairs, unrecorded = job
    for claimed in claims(team, counter, handful, sums.size):
        for pair in claimed:
            total = sums[pair]
            for k in range(x.n_lines):
                source, target = _slice(x, pairs[0, pair], k), _slice(y, pairs[1, pair], k)
                total += match(gap_cost, source, target, unrecorded)[0]
            sums[pair] = total
        report(team, x.n_lines * len(claimed))


@kernel
def add_costs(
    team: Team, gap_cost: GapCost, x: Slices, y: Slices, pairs: Ints, handful: int, sums: Floats
) -> bool:
    """Add to ``sums[k]`` the cost on each line between the items ``pairs[:, k]``, in order.

    Return whether to go on.
    """
    none = np.empty(0, np.uint32)
    job = gap_cost, x, y, pairs, Steps(none, none, np.empty(0))
    spread(team, _cost_worker, (job, handful, np.zeros(1, np.int64), sums))
    return not stopped(team)
