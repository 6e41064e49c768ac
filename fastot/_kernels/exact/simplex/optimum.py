"""The test of optimality, in float64 and against every arc.

There is no big M. The tree prices its arcs at ``min(cost, ceiling)``, which is a relaxation: an
optimum that sends nothing over a capped arc is the true one. The ceiling keeps forbidden or huge
arcs that merely hold the tree together from drowning the prices, and rises only if mass uses them.
"""

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.simd import store
from fastot._kernels.base.sums import accumulate
from fastot._kernels.base.types import Floats, signed
from fastot._kernels.exact.simplex.pool import scan
from fastot._kernels.exact.simplex.tree import HEADROOM, Trail, Tree, recompute_prices, sum_subtrees
from fastot._kernels.exact.simplex.workspace import SimplexParts
from fastot._kernels.model.block import NO_RESERVOIRS, STRIP, Block, read_strip, strip_count
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, stopped

LARGEST = 1e300  # for the ceiling
ROUNDING = 2.0**-48  # of a sum of masses


@helper
def _clean_flows(tree: Tree, moved: Floats, below: Floats) -> None:
    """Copy the flows to `moved`, without those that are only the rounding of the masses."""
    faintest, mass = np.inf, 0.0
    for node in range(tree.order.size):
        moved[node], mass = tree.flow[node], mass + tree.weight[node]
        faintest = min(faintest, abs(moved[node]) if moved[node] else np.inf)
    if faintest > 2 * ROUNDING * mass:
        return
    sum_subtrees(tree, tree.weight, below, moved)
    for node in range(tree.order.size):
        flow, noise = tree.flow[node], ROUNDING * below[node]
        if flow != 0 and tree.cost[node] < np.inf:  # A light bin keeps its own flow.
            noise = min(noise, 2.0**-20 * min(tree.weight[node], tree.weight[tree.parent[node]]))
        moved[node] = 0.0 if abs(flow) <= noise else flow


@inline
def _largest_finite(team: Team, block: Block, tree: Tree) -> float:
    """The block's largest finite |cost|. It is sought only if the tree uses a forbidden arc."""
    is_needed, largest = False, 0.0
    for node in range(tree.order.size):
        is_needed |= (tree.cost[node] == np.inf) & (tree.flow[node] != 0)
    for strip in range(strip_count(block.rows.size) if is_needed else 0):
        if not stopped(team):
            at = read_strip(block, strip, 0)
            for cost in block.values[at : at + STRIP * block.stride]:
                largest = max(largest, abs(cost)) if cost < np.inf else largest
    return largest if is_needed else np.inf


@inline
def first_ceiling(costs: Floats) -> float:
    """The ceiling for a new tree whose arcs have these costs."""
    largest, forbidden = 0.0, False
    for cost in costs:
        forbidden |= cost == np.inf
        largest = max(largest, abs(cost)) if cost < np.inf else largest
    return min(4 * largest if largest > 0 else 1.0, LARGEST) if forbidden else LARGEST


@helper
def _review(tree: Tree, moved: Floats) -> tuple[float, float, float, float]:
    """The plan's cost, its mean |cost|, the dearest arc that it uses, and the mean |price|."""
    cost = size = mass = height = 0.0
    dearest = -np.inf
    for node in range(tree.order.size):
        height += abs(tree.price[node]) * tree.weight[node]
        if moved[node] != 0:
            cost += abs(moved[node]) * tree.cost[node]
            size += abs(moved[node] * tree.cost[node])
            mass += abs(moved[node])
            dearest = max(dearest, tree.cost[node])
    return (cost, size / mass, dearest, height / mass) if mass else (0.0, 0.0, 0.0, 0.0)


@helper
def _is_even(tree: Tree, price: float, reach: float) -> bool:
    """Whether the nodes within `reach` of this price have no supply beyond their own rounding."""
    net = lost = mass = 0.0
    for node in range(tree.order.size):
        if price - reach < tree.price[node] < price + reach:
            net, lost = accumulate(net, lost, tree.supply[node])
            mass += tree.weight[node]
    return abs(net + lost) <= ROUNDING * mass


@helper
def _empty_forbidden_arcs(tree: Tree, ceiling: float, noise: float, moved: Floats) -> bool:
    """Take the flows on forbidden arcs out of `moved`. Return whether they were only rounding.

    Under a high ceiling, bins that allowed arcs join have about one price. The rounding of a heavy
    group may pass through light ones, so each group answers for its own supply alone.
    """
    for node in range(tree.order.size):
        if moved[node] == 0 or tree.cost[node] < np.inf:
            continue
        for end in node, signed(tree.parent[node]):
            if abs(moved[node]) > noise and not _is_even(tree, tree.price[end], ceiling / 2):
                return False
        moved[node] = 0.0
    return True


@inline
def check_optimum(
    tree: Tree, trail: Trail, ceiling: float, lowered_at: float, largest: float, noise: float
) -> tuple[int, float, float, float]:
    """Decide whether a tree that is optimal under `ceiling` is the answer, and settle it if so.

    No finite cost exceeds `largest` in size, and a flow of at most `noise` is rounding on any arc.
    Return the status (NOT_CONVERGED to go on), the cost, and the next `ceiling` and `lowered_at`,
    which is the plan's typical cost when the ceiling last fell.
    """
    _clean_flows(tree, trail.flow, trail.spare)
    cost, typical, dearest, height = _review(tree, trail.flow)
    outcome = status.SOLVED if height < np.inf else status.OVERFLOW
    if cost == np.inf and ceiling > 4 * tree.order.size * largest:  # It is above every path.
        if not _empty_forbidden_arcs(tree, ceiling, noise, trail.flow):
            return status.INFEASIBLE, 0.0, ceiling, lowered_at
        outcome, cost = status.SOLVED, _review(tree, trail.flow)[0]
    elif dearest > ceiling:
        outcome = status.OVERFLOW if ceiling >= LARGEST else status.NOT_CONVERGED
        return outcome, cost, min(max(HEADROOM * ceiling, 1 / LARGEST), LARGEST), lowered_at
    elif height > HEADROOM * typical and typical < lowered_at / 2:
        return status.NOT_CONVERGED, cost, min(max(dearest, 4 * typical), ceiling), typical
    for node in range(tree.order.size):
        tree.flow[node] = trail.flow[node]
    return outcome, cost, ceiling, lowered_at


@inline
def check_block(
    team: Team, block: Block, parts: SimplexParts, ceiling: float, lowered_at: float
) -> tuple[int, float, float, float]:
    """`check_optimum` for the tree of a block."""
    tree, noise = parts.tree, 0.0  # A reservoir's mass has the rounding of all the others.
    for node in range(tree.order.size if block.reservoirs != NO_RESERVOIRS else 0):
        noise += ROUNDING * tree.weight[node]
    largest = _largest_finite(team, block, tree)
    return check_optimum(tree, parts.trail, ceiling, lowered_at, largest, noise)


@inline
def scan_for_certain(team: Team, block: Block, parts: SimplexParts) -> float:
    """`scan` under fresh prices, with a margin. What it finds negative is so for certain."""
    tree, lenient = parts.tree, parts.trail.spare
    for node in range(tree.order.size):
        lenient[node] = tree.price[node] + tree.slack[node] * (-4.0 if node < tree.n_rows else 4.0)
    store(lenient, tree.order.size, 0.0)
    return scan(team, block, lenient, parts.picks, False)


@inline
def certify(team: Team, block: Block, parts: SimplexParts) -> tuple[int, float]:
    """Derive the flows and the prices of any spanning tree. Return SOLVED and its cost, if optimal.

    Otherwise the status is NOT_CONVERGED. The `order` need only have each node after its parent.
    """
    tree, trail = parts.tree, parts.trail
    sum_subtrees(tree, tree.supply, tree.flow, trail.spare)
    for node in range(tree.n_rows, tree.order.size):
        tree.flow[node] = -tree.flow[node]
    tree.flow[tree.order[0]], ceiling = 0.0, first_ceiling(tree.cost)
    recompute_prices(tree, ceiling, trail.spare)
    if scan_for_certain(team, block, parts) < 0 or stopped(team):
        return status.NOT_CONVERGED, np.nan
    outcome, cost, _, _ = check_block(team, block, parts, ceiling, np.inf)
    is_optimal = outcome == status.SOLVED
    for flow in tree.flow:
        is_optimal &= flow >= 0
    return (status.SOLVED, cost) if is_optimal else (status.NOT_CONVERGED, np.nan)
