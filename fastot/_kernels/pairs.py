"""The loop over pairs of items, which every call on a collection runs."""

from typing import Any, NamedTuple

import numpy as np

from fastot._kernels.entropic.pair import Entropic, entropic_space, entropic_value
from fastot._kernels.entropic.textbook import Textbook, textbook_space, textbook_value
from fastot._kernels.ground import MATRIX, Ground, Side
from fastot._kernels.simplex.pair import Exact, exact_space, exact_value
from fastot._kernels.types import Floats, Indices, Ints
from fastot._runtime.compile import allocating, generic, helper, inline, kernel
from fastot._runtime.lanes import Team, alone, claim, report, spread, stopped

# A solver is a NamedTuple of options, with a function for each of these two.
solver_space = generic({Exact: exact_space, Entropic: entropic_space, Textbook: textbook_space})
solver_value = generic({Exact: exact_value, Entropic: entropic_value, Textbook: textbook_value})


class Items(NamedTuple):
    """Histograms in compressed rows: item i is ``bins[starts[i] : starts[i + 1]]``."""

    starts: Ints
    bins: Indices  # rising within an item
    shares: Floats  # of the item's mass
    totals: Floats
    widest: int  # the most bins in one item


class Outcomes(NamedTuple):
    """One entry for each pair."""

    status: Ints
    value: Floats
    error: Floats


@inline
def copy_item(items: Items, i: int, room: Side) -> Side:
    """Item i, in `room`, where a solver may overwrite it. For `helper` callers only."""
    start, stop = items.starts[i], items.starts[i + 1]
    bins, shares = items.bins[start:stop], items.shares[start:stop]
    for k in range(stop - start):
        room.bins[k], room.mass[k] = bins[k], shares[k]
    return Side(room.bins[: stop - start], room.mass[: stop - start])


@helper
def precedes(ground: Ground, a: Side, b: Side, totals: tuple[float, float]) -> bool:
    """An order on items by their content alone, not by their place in any collection."""
    if a.bins.size != b.bins.size:
        return a.bins.size < b.bins.size
    for k in range(a.bins.size):
        if a.mass[k] != b.mass[k]:
            return a.mass[k] < b.mass[k]
        if a.bins[k] != b.bins[k] and ground.kind == MATRIX:
            return a.bins[k] < b.bins[k]
        for axis in range(0 if ground.kind == MATRIX else ground.x.shape[1]):
            if ground.x[a.bins[k], axis] != ground.x[b.bins[k], axis]:
                return ground.x[a.bins[k], axis] < ground.x[b.bins[k], axis]
    return totals[0] <= totals[1]


@helper
def _serve(
    team: Team,
    job: tuple[Any, Ground, bool, Items, Items, Ints],
    counter: Ints,
    rooms: tuple[Side, Side],
    space: Any,
    out: Outcomes,
) -> None:
    solver, ground, symmetric, x, y, pairs = job
    count = pairs.shape[1]
    # Lanes take pairs as they come free; tiny pairs by the handful, to spare the shared counter.
    handful = max(1, min(4096 // (x.widest * y.widest), count // (8 * team.n_lanes)))
    while not stopped(team):
        first = claim(counter, handful)
        if first >= count:
            break
        for k in range(first, min(first + handful, count)):
            i, j = pairs[0, k], pairs[1, k]
            a, b = copy_item(x, i, rooms[0]), copy_item(y, j, rooms[1])
            totals = x.totals[i], y.totals[j]
            if symmetric and not precedes(ground, a, b, totals):
                a, b, totals = b, a, (totals[1], totals[0])
            outcome = solver_value(solver, alone(team), ground, a, b, totals, space)
            out.status[k], out.value[k], out.error[k] = outcome
        report(team, min(handful, count - first))


@allocating
def _pairs_lane(
    team: Team,
    lane: int,
    job: tuple[Any, Ground, bool, Items, Items, Ints],
    counter: Ints,
    out: Outcomes,
) -> None:
    solver, ground, symmetric, x, y, _ = job
    n, m = x.widest, y.widest
    rooms = Side(np.empty(n, np.uint32), np.empty(n)), Side(np.empty(m, np.uint32), np.empty(m))
    if symmetric:  # The item with fewer bins comes first.
        n, m = min(n, m), max(n, m)
    _serve(team, job, counter, rooms, solver_space(solver, ground, n, m), out)


@kernel
def solve_pairs(
    team: Team,
    solver: Any,
    ground: Ground,
    symmetric: bool,
    x: Items,
    y: Items,
    pairs: Ints,
    out: Outcomes,
) -> None:
    """Solve ``x[pairs[0, k]]`` against ``y[pairs[1, k]]`` for every k, in parallel.

    With `symmetric`, each pair is turned by its content, so its value does not depend on order.
    """
    job = solver, ground, symmetric, x, y, pairs
    spread(team, _pairs_lane, (job, np.zeros(1, np.int64), out))
