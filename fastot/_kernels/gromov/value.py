"""The objective of a plan, and the error of its marginals."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices
from fastot._kernels.gromov.slopes import SlopeWork, SpacePair, add_margins, inner, is_partial
from fastot._runtime.compile import allocating, helper, reassociating

_FEW = 4  # entries for each bin


class DescentEnd(NamedTuple):
    """Where the descent from one start ended."""

    status: int
    gap: float  # what `tol` bounds
    steps: int
    level: float  # the objective with the entropy, up to a constant
    entropy: float  # reg·KL


class Ending(NamedTuple):
    """How a solve ended, from the best of its starts."""

    status: int
    value: float
    entropy: float
    gap: float
    error: float  # of the marginals
    steps: int
    is_termwise: bool  # whether its last steps were


class PlanValue(NamedTuple):
    value: float
    size: float  # of its terms, which is the value unless costs `between` are negative
    error: float  # of the marginals


@reassociating
def _four_index_sum(spaces: SpacePair, rows: Indices, columns: Indices, flows: Floats) -> float:
    total = 0.0
    for one in range(flows.size):
        in_a, in_b, own = spaces.a.costs[rows[one]], spaces.b.costs[columns[one]], 0.0
        for other in range(flows.size):
            gap = in_a[rows[other]] - in_b[columns[other]]
            own += flows[other] * (
                gap * gap
            )  # `** 2` takes the flags of whatever compiled it first.
        total += flows[one] * own
    return total


@helper
def _missed(marginal: Floats, weights: Floats, total: float) -> float:
    """The L1 distance to the weights. If only a part of them moves, what exceeds them."""
    error = 0.0
    for i in range(weights.size):
        excess = marginal[i] - total * weights[i]
        error += abs(excess) if total == 1 else max(excess, 0.0)
    return error


@allocating
def measure(spaces: SpacePair, work: SlopeWork, plan: Floats, slopes: Floats) -> PlanValue:
    """Measure a plan. The slopes become the whole gradient.

    A plan with few entries is summed term by term, so that a value near 0 keeps its digits.
    """
    a, b = spaces.a.weights, spaces.b.weights
    p, q, room = np.zeros(a.size), np.zeros(b.size), _FEW * (a.size + b.size)
    rows, columns = np.empty(room, np.uint32), np.empty(room, np.uint32)
    flows, count = np.empty(room), 0
    for i in range(a.size):
        for j in range(b.size):
            if plan[i, j] > 0:
                p[i], q[j] = p[i] + plan[i, j], q[j] + plan[i, j]
                if count < room:
                    rows[count], columns[count], flows[count] = i, j, plan[i, j]
                count += 1
    if not is_partial(spaces) and not work.is_termwise:
        add_margins(spaces, work, p, q, slopes)
    linear = inner(plan, spaces.between)
    if count <= room:
        quadratic = spaces.weight * _four_index_sum(spaces, rows, columns, flows[:count])
    else:
        quadratic = max((inner(plan, slopes) - linear) / 2, 0.0)
    error = max(_missed(p, a, spaces.totals[0]), _missed(q, b, spaces.totals[1]))
    return PlanValue(linear + quadratic, quadratic + abs(linear), error)
