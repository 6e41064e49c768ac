"""The loop over pairs of histograms. It holds the one compiled copy of each solver.

Matrices, neighbour searches and batches give `solve_pairs` their lists of pairs. A single solve is
a list of one.
"""

from typing import Any, NamedTuple

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, Records
from fastot._kernels.entropic.ascent import scaling
from fastot._kernels.entropic.ascent import solve as entropic
from fastot._kernels.entropic.shared import gathered
from fastot._kernels.exact import pair as exact
from fastot._kernels.model.ground import MATRIX, Ground, Pair, Side
from fastot._kernels.model.items import Items, item
from fastot._kernels.model.solvers import ACCOUNT, Account, Entropic, Exact, Textbook
from fastot._runtime.compile import allocating, generic, helper, inline, kernel
from fastot._runtime.symbols import call, read_only
from fastot._runtime.team import Team, claims, report, spread

# Each solver has a function that allocates its workspace, and one that solves a pair in it.
_SOLVERS: dict[type, Any] = {
    Exact: (exact.new_space, exact.solve),
    Entropic: (entropic.new_workspace, entropic.solve),
    Textbook: (scaling.new_workspace, scaling.solve),
    gathered.Gathered: (gathered.new_workspace, gathered.solve),
}
_new_space = generic({kind: functions[0] for kind, functions in _SOLVERS.items()})
_solve = generic({kind: functions[1] for kind, functions in _SOLVERS.items()})

# The team, the ground, both sides, their totals, and `symmetric` as in `Job`. They are plain
# tuples, since Numba takes a tenth of a tiny solve's time to recognise named ones.
Fields = tuple[Any, ...]


class Job(NamedTuple):
    """Pair k moves item ``pairs[0, k]`` of x onto item ``pairs[1, k]`` of y.

    If `pairs` has a third row, pair k writes its solution to row ``pairs[2, k]`` of `nodes`. With a
    `height`, the ground is a stack of matrices of so many rows each, and that number is its matrix.
    """

    ground: Ground
    height: int
    x: Items
    y: Items
    pairs: Ints
    symmetric: bool  # whether to turn each pair by its content, so that order changes no bit
    accounts: Records  # out: one for each pair
    nodes: Records  # out: rows of length 0, if no solution is wanted
    tiles: Floats  # for the Gibbs kernel of a single pair; if empty, each thread allocates its own


@inline
def _copy(side: Side, copies: Side, at: int) -> Side:
    """The side, in `copies` from `at`, where a solver may overwrite it."""
    copy = Side(copies.bins[at : at + side.bins.size], copies.mass[at : at + side.bins.size])
    for k in range(side.bins.size):
        copy.bins[k], copy.mass[k] = side.bins[k], side.mass[k]
    return copy


@helper
def _precedes(ground: Ground, a: Side, b: Side, totals: tuple[float, float]) -> bool:
    """An order on items by their content alone, not by their place in any collection."""
    if a.bins.size != b.bins.size:
        return a.bins.size < b.bins.size
    for k in range(a.bins.size):
        if a.mass[k] != b.mass[k]:
            return a.mass[k] < b.mass[k]
        if ground.kind == MATRIX:
            if a.bins[k] != b.bins[k]:
                return a.bins[k] < b.bins[k]
            continue
        for axis in range(ground.x.shape[1]):
            if ground.x[a.bins[k], axis] != ground.x[b.bins[k], axis]:
                return ground.x[a.bins[k], axis] < ground.x[b.bins[k], axis]
    return totals[0] <= totals[1]


@helper
def _widest(job: Job) -> tuple[int, int]:
    """The most bins of a first and a second item. Here, reading them counts no references."""
    n, m = job.x.widest, job.y.widest
    return (min(n, m), max(n, m)) if job.symmetric else (n, m)  # The item with fewer comes first.


@allocating
def new_copies(job: Job) -> Side:
    """Room for `read_pair`."""
    n, m = _widest(job)
    return Side(np.empty(n + m, np.uint32), np.empty(n + m))


@inline
def read_pair(job: Job, k: int, copies: Side) -> Pair:
    """Pair k, copied to `copies` and turned if the job is symmetric. For `helper` callers only."""
    (kind, costs, points, scale, power, periods, p, q), x, y = job.ground, job.x, job.y
    i, j = job.pairs[0, k], job.pairs[1, k]
    place = job.pairs[2, k] if job.height else 0
    first, column = place * job.height, place * costs.shape[1]
    ground = Ground(kind, costs[first:], points, scale, power, periods, p[first:], q[column:])
    a, b = _copy(item(x, i), copies, 0), _copy(item(y, j), copies, x.widest)
    totals = x.totals[i], y.totals[j]
    job.accounts[k].turned = job.symmetric and not _precedes(ground, a, b, totals)
    if job.accounts[k].turned:
        return Pair(ground, b, a, (totals[1], totals[0]))
    return Pair(ground, a, b, totals)


@inline
def write_account(job: Job, k: int, found: Account) -> None:
    out = job.accounts[k]
    out.status, out.cost, out.objective, out.error, out.steps = found[:5]
    out.n_rows, out.n_columns, out.method = found.n_rows, found.n_columns, found.method


@helper
def _take_pairs(
    team: Team, inner: Team, solver: Any, job: Job, counter: Ints, copies: Side, space: Any
) -> None:
    x, y, count = job.x, job.y, job.pairs.shape[1]
    # Threads take pairs as they come free; tiny pairs by the handful, to spare the shared counter.
    handful = max(1, min(4096 // (x.widest * y.widest), count // (8 * team.n_threads)))
    for claimed in claims(team, counter, handful, count):
        finished = 0
        for k in claimed:
            nodes = job.nodes[job.pairs[2, k] if len(job.pairs) > 2 else 0]
            write_account(job, k, _solve(solver, inner, read_pair(job, k, copies), space, nodes))
            finished += job.accounts[k].status != status.DECLINED
        report(team, finished)


@allocating
def _pairs_worker(
    team: Team, thread: int, inner: Team, solver: Any, job: Job, counter: Ints
) -> None:
    n, m = _widest(job)
    space = _new_space(solver, job.ground, n, m, inner.n_threads, job.tiles)
    _take_pairs(team, inner, solver, job, counter, new_copies(job), space)


@kernel
def solve_pairs(team: Team, inner: Team, solver: Any, job: Job) -> None:
    """The `team` shares the pairs, and the `inner` team works on each. One has a single thread."""
    spread(team, _pairs_worker, (inner, solver, job, np.zeros(1, np.int64)))


@helper
def _read_all(job: Job, copies: Side) -> None:
    for k in range(job.pairs.shape[1]):
        read_pair(job, k, copies)


@kernel
def turn_pairs(job: Job) -> None:
    """Only note in each account whether its pair is turned."""
    _read_all(job, new_copies(job))


@inline
def _as_items(side: Side, total: float, starts: Ints, totals: Floats) -> Items:
    starts[1], totals[0] = side.bins.size, total
    bins, shares = read_only(side.bins), read_only(side.mass)
    return Items(read_only(starts), bins, shares, read_only(totals), side.bins.size)


@helper
def _solve_alone(
    solver: Any, fields: Fields, nodes: Records, tiles: Floats, room: tuple[Ints, Floats, Records]
) -> tuple[Any, ...]:
    (team, ground, a, b, masses, symmetric), (zeros, totals, accounts) = fields, room
    x = _as_items(Side(*a), masses[0], zeros[2:4], totals[:1])
    y = _as_items(Side(*b), masses[1], zeros[4:6], totals[1:])
    pairs, rows = zeros[:2].reshape(2, 1), nodes.reshape(1, nodes.size)
    job = Job(Ground(*ground), 0, x, y, pairs, symmetric, accounts, rows, tiles)
    call(solve_pairs, (Team(1, 0, 0), Team(*team), solver, job))  # One pair reports no progress.
    one = accounts[0]
    return (
        one.status,
        one.cost,
        one.objective,
        one.error,
        one.steps,
        one.n_rows,
        one.n_columns,
        one.method,
    )


@allocating
def _room() -> tuple[Ints, Floats, Records]:
    return np.zeros(6, np.int64), np.empty(2), np.empty(1, ACCOUNT)


@kernel
def solve_exact_pair(solver: Fields, fields: Fields, nodes: Records) -> tuple[Any, ...]:
    """One pair on the whole team. Fill `nodes`, and return the fields of its `Account`."""
    zeros, totals, accounts = _room()
    return _solve_alone(Exact(*solver), fields, nodes, totals[:0], (zeros, totals, accounts))


@kernel
def solve_entropic_pair(
    solver: Entropic, fields: Fields, nodes: Records, tiles: Floats
) -> tuple[Any, ...]:
    """As `solve_exact_pair`."""
    return _solve_alone(solver, fields, nodes, tiles, _room())
