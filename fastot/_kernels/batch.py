"""The loop over a stack of problems that each have their own cost matrix."""

from typing import Any, NamedTuple

import numpy as np

from fastot._kernels import status
from fastot._kernels.entropic.pair import Entropic
from fastot._kernels.entropic.pair import solve as converge
from fastot._kernels.entropic.result import Account, export
from fastot._kernels.entropic.textbook import Textbook
from fastot._kernels.entropic.textbook import solve as sweep
from fastot._kernels.ground import MATRIX, Ground, Side
from fastot._kernels.pairs import Items, copy_item, solver_space
from fastot._kernels.simplex.pair import Exact, _export, move
from fastot._kernels.survey import survey
from fastot._kernels.types import Floats, Indices, Ints
from fastot._runtime.compile import allocating, generic, helper, kernel
from fastot._runtime.lanes import Team, alone, claim, report, share, spread, stopped


class Stack(NamedTuple):
    """Problems to solve. A side with a single item shares it among them all."""

    costs: Floats  # (B, n, m)
    scale: float
    a: Items
    b: Items
    chosen: Ints  # the problems to solve


class Solutions(NamedTuple):
    """One entry for each problem. Its nodes are its non-empty rows, and then its columns."""

    status: Ints
    cost: Floats
    objective: Floats
    error: Floats
    steps: Ints
    sizes: Ints  # (B, 2): the non-empty rows and columns
    ends: Indices  # (B, 2, nodes): each node's bin and, if exact, its parent's
    values: Floats  # (B, 2, nodes): as `solve_exact` and `solve_entropic` write them


@helper
def _exact(
    solver: Exact, team: Team, problem: Any, space: Any, ends: Indices, values: Floats
) -> Account:
    ground, a, b, totals = problem
    outcome, cost, pivots, n, m = move(solver, team, ground, a, b, space)
    error = _export(space, a, b, n, m, ends, values) if outcome == status.SOLVED else 0.0
    return Account(outcome, cost * totals[0], cost * totals[0], error, pivots)


@helper
def _export_gibbs(space: Any, a: Side, b: Side, ends: Indices, values: Floats) -> None:
    n, m = a.bins.size, b.bins.size
    for node in range(n + m):
        ends[0, node] = a.bins[node] if node < n else b.bins[node - n]
    export(space.shared, n, m, values, values[:, n:])


@helper
def _entropic(
    solver: Entropic, team: Team, problem: Any, space: Any, ends: Indices, values: Floats
) -> Account:
    ground, a, b, totals = problem
    account = converge(solver, team, ground, a, b, totals, False, space)
    _export_gibbs(space, a, b, ends, values)
    return account


@helper
def _textbook(
    solver: Textbook, team: Team, problem: Any, space: Any, ends: Indices, values: Floats
) -> Account:
    ground, a, b, totals = problem
    account = sweep(solver, team, ground, a, b, totals, False, space)
    _export_gibbs(space, a, b, ends, values)
    return account


_solve = generic({Exact: _exact, Entropic: _entropic, Textbook: _textbook})


@helper
def _serve(
    team: Team,
    solver: Any,
    stack: Stack,
    counter: Ints,
    rooms: tuple[Side, Side],
    space: Any,
    out: Solutions,
) -> None:
    count, entries = stack.chosen.size, stack.a.widest * stack.b.widest
    handful = max(1, min(4096 // entries, count // (8 * team.n_lanes)))
    while not stopped(team):
        first = claim(counter, handful)
        if first >= count:
            break
        for k in stack.chosen[first : first + handful]:
            i, j = min(k, stack.a.totals.size - 1), min(k, stack.b.totals.size - 1)
            a, b = copy_item(stack.a, i, rooms[0]), copy_item(stack.b, j, rooms[1])
            ground = Ground(MATRIX, stack.costs[k], stack.costs[k], stack.scale)
            problem = ground, a, b, (stack.a.totals[i], stack.b.totals[j])
            account = _solve(solver, alone(team), problem, space, out.ends[k], out.values[k])
            out.status[k], out.cost[k], out.objective[k], out.error[k], out.steps[k] = account
            out.sizes[k, 0], out.sizes[k, 1] = a.bins.size, b.bins.size
        report(team, min(handful, count - first))


@allocating
def _stack_lane(
    team: Team, lane: int, solver: Any, stack: Stack, counter: Ints, out: Solutions
) -> None:
    n, m = stack.a.widest, stack.b.widest
    rooms = Side(np.empty(n, np.uint32), np.empty(n)), Side(np.empty(m, np.uint32), np.empty(m))
    ground = Ground(MATRIX, stack.costs[0], stack.costs[0], stack.scale)
    _serve(team, solver, stack, counter, rooms, solver_space(solver, ground, n, m), out)


@kernel
def solve_stack(team: Team, solver: Any, stack: Stack, out: Solutions) -> None:
    """Solve the chosen problems, of which there is at least one, in parallel."""
    spread(team, _stack_lane, (solver, stack, np.zeros(1, np.int64), out))


@allocating
def _survey_lane(team: Team, lane: int, costs: Floats, found: Ints) -> None:
    first, last = share(team, lane, len(costs))
    for k in range(first, last):
        found[0, k], found[1, k], found[2, k], found[3, k] = survey(alone(team), costs[k])


@kernel
def survey_stack(team: Team, costs: Floats, found: Ints) -> None:
    """Write `survey` of row k of `costs` to column k of `found`."""
    spread(team, _survey_lane, (costs, found))
