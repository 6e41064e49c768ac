"""The loop over pairs of items that each have their own square costs."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Ints, Records
from fastot._kernels.gromov.exact import Limits, descend
from fastot._kernels.gromov.slopes import PANEL, Space, Spaces, zeros
from fastot._runtime.compile import allocating, kernel
from fastot._runtime.symbols import call
from fastot._runtime.team import Team, alone, claim, report, spread


class SpaceList(NamedTuple):
    """Item k has the weights from ``starts[k]`` on, and its costs from ``corners[k]`` on."""

    starts: Ints
    weights: Floats
    corners: Ints
    costs: Floats


@allocating
def _space(listed: SpaceList, k: int) -> Space:
    weights = listed.weights[listed.starts[k] : listed.starts[k + 1]]
    costs = listed.costs[listed.corners[k] : listed.corners[k + 1]]
    return Space(costs.reshape(weights.size, weights.size), weights)


@allocating
def _pairs_worker(
    team: Team,
    thread: int,
    listed: SpaceList,
    limits: Limits,
    pairs: Ints,
    out: Records,
    counter: Ints,
) -> None:
    while True:
        claimed = claim(team, counter, 1, out.size)
        if not len(claimed):
            return
        for k in claimed:
            a, b = _space(listed, pairs[0, k]), _space(listed, pairs[1, k])
            spaces = Spaces(a, b, listed.costs[:0].reshape(0, 0), 1.0)
            n, stride = a.weights.size, (b.weights.size + PANEL - 1) & -PANEL
            end = call(descend, (alone(team), spaces, limits, zeros(n, stride), zeros(n, stride)))
            out[k].status, out[k].cost, out[k].error = end.status, end.value, end.gap
            report(team, 1)


@kernel
def descend_pairs(
    team: Team, listed: SpaceList, limits: Limits, pairs: Ints, accounts: Records
) -> None:
    """Fill the status, the cost and, as the error, the gap of each column of `pairs`."""
    spread(team, _pairs_worker, (listed, limits, pairs, accounts, np.zeros(1, np.int64)))
