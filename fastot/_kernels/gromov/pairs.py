"""The loop over pairs of items that each have their own square costs."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Ints, Records
from fastot._kernels.gromov.exact import BOTH, Limits, descend
from fastot._kernels.gromov.products import PANEL
from fastot._kernels.gromov.slopes import InnerSpace, SpacePair, zeros
from fastot._kernels.model.fill import fill_costs
from fastot._kernels.model.ground import Ground
from fastot._kernels.model.solvers import Descent
from fastot._runtime.compile import allocating, kernel
from fastot._runtime.symbols import call, read_only
from fastot._runtime.team import Team, alone, claims, report, spread


class SpaceList(NamedTuple):
    """Item k has the weights and features from ``starts[k]`` on, and costs from ``corners[k]``."""

    starts: Ints
    weights: Floats
    corners: Ints
    costs: Floats
    features: Ground
    unit: float  # of the costs between features, or 0 if there are none


@allocating
def _space(listed: SpaceList, k: int) -> InnerSpace:
    weights = listed.weights[listed.starts[k] : listed.starts[k + 1]]
    costs = listed.costs[listed.corners[k] : listed.corners[k + 1]]
    return InnerSpace(costs.reshape(weights.size, weights.size), weights)


@allocating
def _bins(listed: SpaceList, k: int) -> Indices:
    bins = np.empty(listed.starts[k + 1] - listed.starts[k], np.uint32)
    for place in range(bins.size):
        bins[place] = listed.starts[k] + place
    return bins


@allocating
def _between(team: Team, listed: SpaceList, i: int, j: int, share: float) -> Floats:
    if not listed.unit:
        return np.empty((0, 0))
    rows, columns = _bins(listed, i), _bins(listed, j)
    costs = np.empty((rows.size, columns.size))
    call(fill_costs, (team, listed.features, rows, columns, costs))
    for row in range(rows.size):
        for column in range(columns.size):
            costs[row, column] *= share * listed.unit
    return costs


@allocating
def _solve(team: Team, solver: Descent, listed: SpaceList, i: int, j: int, out: Records) -> None:
    alpha, moved = solver.alpha, solver.moved
    a, b, between = _space(listed, i), _space(listed, j), _between(team, listed, i, j, 1 - alpha)
    spaces = SpacePair(a, b, read_only(between), alpha * moved, (1 / moved, 1 / moved))
    n, stride = a.weights.size, (b.weights.size + PANEL - 1) & -PANEL
    limits = Limits(solver.tol, solver.max_iter, BOTH, False, False)
    end = call(descend, (team, spaces, limits, zeros(n, stride), zeros(n, stride)))
    out[0].status, out[0].cost, out[0].error = end.status, moved * end.value, end.gap


@allocating
def _pairs_worker(
    team: Team, thread: int, solver: Descent, listed: SpaceList, pairs: Ints, out: Records,
    counter: Ints,
) -> None:  # fmt: skip
    for claimed in claims(team, counter, 1, out.size):
        for k in claimed:
            _solve(alone(team), solver, listed, pairs[0, k], pairs[1, k], out[k:])
            report(team, 1)


@kernel
def descend_pairs(
    team: Team, solver: Descent, listed: SpaceList, pairs: Ints, accounts: Records
) -> None:
    """Fill the status, the cost and, as the error, the gap of each column of `pairs`."""
    spread(team, _pairs_worker, (solver, listed, pairs, accounts, np.zeros(1, np.int64)))
