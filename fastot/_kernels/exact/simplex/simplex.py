"""The primal network simplex, from two lists of non-empty bins to an optimal tree.

There is no big M. The tree prices its arcs at ``min(cost, ceiling)``, which is a relaxation: an
optimum that sends nothing over a capped arc is the true one. The ceiling keeps forbidden or huge
arcs that merely hold the tree together from drowning the prices, and rises only if mass uses them.
"""

import numpy as np

from fastot._kernels.base import methods, simd, status
from fastot._kernels.base.simd import WIDTH
from fastot._kernels.base.sums import accumulate
from fastot._kernels.base.types import Floats, Indices, signed
from fastot._kernels.exact.simplex.coarse import cell_sizes, count_levels, describe, merge_bins
from fastot._kernels.exact.simplex.pool import BANKS, add_picks, pivot_on_pool, scan, thin
from fastot._kernels.exact.simplex.rough import estimate_prices, takes_rough_start
from fastot._kernels.exact.simplex.stars import pivot_on_stars, takes_stars
from fastot._kernels.exact.simplex.start import Quotas, build_basis, fill_greedily, place_rest
from fastot._kernels.exact.simplex.tree import HEADROOM, Trail, Tree, set_masses, sum_subtrees
from fastot._kernels.exact.simplex.workspace import (
    SimplexParts,
    SimplexSpace,
    lay_out,
    lay_out_merged,
    lay_out_potentials,
    pick_count,
)
from fastot._kernels.model.block import (
    NO_RESERVOIRS,
    STRIP,
    Block,
    fill_block,
    lay_out_block,
    read_strip,
    strip_count,
)
from fastot._kernels.model.ground import Pair
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, note_left, stopped

LARGEST = 1e300  # for the ceiling
ROUNDING = 2.0**-48  # of a sum of masses


@helper
def _clean_flows(tree: Tree, moved: Floats, below: Floats) -> None:
    """Copy the flows to `moved`, without those that are only the rounding of the masses."""
    sum_subtrees(tree, tree.weight, below, moved)
    for node in range(tree.order.size):
        flow, noise = tree.flow[node], ROUNDING * below[node]
        if flow != 0 and tree.cost[node] < np.inf:  # A light bin keeps its own flow.
            noise = min(noise, 2.0**-20 * min(tree.weight[node], tree.weight[tree.parent[node]]))
        moved[node] = 0.0 if abs(flow) <= noise else flow


@helper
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
def _first_basis(team: Team, block: Block, parts: SimplexParts, likely: float) -> int:
    """Build it from arcs whose reduced costs are below `likely`. Return how many are pooled."""
    tree, pool, forest = parts.tree, parts.pool, parts.forest
    scan(team, block, tree.price, parts.picks, True)
    if stopped(team):
        return 0
    count = add_picks(block, parts.picks, likely, pool, 0)
    arcs = fill_greedily(tree, pool, count, forest, Quotas(pool.row[:0], pool.cost[:0]))
    build_basis(block, tree, pool, count, forest, place_rest(team, block, tree.price, forest, arcs))
    return count


@helper
def optimise(
    team: Team, block: Block, parts: SimplexParts, count: int, stars: bool, reports: bool
) -> tuple[int, float, int]:
    """Go from any basis, and `count` pooled arcs, to the optimum.

    Return the status, the cost and the pivots. If it `reports`, that is the share of the rows with
    an arc that could still lower the cost.
    """
    tree, trail, pool, picks = parts.tree, parts.trail, parts.pool, parts.picks
    n, nodes, picked = tree.n_rows, tree.order.size, pick_count(tree.n_rows, block.columns.size)
    if stopped(team):
        return status.STOPPED, 0.0, 0
    noise = 0.0  # A reservoir's mass is a difference, with the rounding of all the others.
    for node in range(nodes if block.reservoirs != NO_RESERVOIRS else 0):
        noise += ROUNDING * tree.weight[node]

    ceiling, lowered_at, pivots = first_ceiling(tree.cost), np.inf, 0
    while True:
        if stars:
            pivots += pivot_on_stars(team, tree, trail, pool, count, ceiling)
        pivots += pivot_on_pool(team, tree, trail, pool, count, ceiling)
        # The scan errs on the side of feasibility, so whatever it finds is negative for certain.
        for node in range(nodes + WIDTH):
            margin = 0.0 if node >= nodes else 4 * tree.slack[node] * (-1.0 if node < n else 1.0)
            trail.spare[node] = tree.price[node] + margin
        least = scan(team, block, trail.spare, picks, False)
        if stopped(team):
            return status.STOPPED, 0.0, pivots
        if least < 0:
            open_rows = 0
            for i in range(n if reports and team.signals else 0):
                open_rows += picks.by_row[i * WIDTH] < np.inf
            note_left(team, open_rows / n)
            if 2 * count > 3 * picked:
                count = thin(pool, count, tree.price, picked)
            count = add_picks(block, picks, -least, pool, count)  # near misses too
            continue
        outcome, cost, ceiling, lowered_at = check_optimum(
            tree, trail, ceiling, lowered_at, _largest_finite(team, block, tree), noise
        )
        if outcome != status.NOT_CONVERGED:
            return outcome, cost, pivots


@inline
def _set_prices(tree: Tree, f: Floats, g: Floats) -> None:
    """From these potentials. Nodes beyond the end of either get 0."""
    for node in range(tree.price.size):
        j = node - tree.n_rows
        tree.price[node] = f[node] if node < f.size else -g[j] if 0 <= j < g.size else 0.0


@inline
def _price_rows(team: Team, block: Block, g: Floats, parts: SimplexParts, f: Floats) -> None:
    """Set f to the c-transform of g, roughly. It is 0 where a row reaches no column."""
    _set_prices(parts.tree, f[:0], g[: block.columns.size])
    scan(team, block, parts.tree.price, parts.picks, True)
    for i in range(block.rows.size):
        least = simd.least(simd.load(parts.picks.by_row, i * WIDTH))
        f[i] = least if abs(least) < LARGEST else 0.0


@inline
def _price_columns(team: Team, block: Block, f: Floats, parts: SimplexParts, g: Floats) -> None:
    """Set g to the c-transform of f, likewise."""
    _set_prices(parts.tree, f[: block.rows.size], g[:0])
    scan(team, block, parts.tree.price, parts.picks, True)
    for j in range(block.columns.size):
        least = np.inf
        for bank in range(BANKS):
            least = min(least, parts.picks.by_column[bank * block.stride + j])
        g[j] = least if abs(least) < LARGEST else 0.0


@helper
def network_simplex(
    team: Team, pair: Pair, reservoirs: tuple[bool, bool], method: int, space: SimplexSpace
) -> tuple[int, float, int, int]:
    """Move one side onto the other, of equal mass. Return the status, cost, pivots and method.

    When solved, ``lay_out(space, n, m).tree`` holds the optimal plan and feasible prices.
    A large problem starts from the prices of a coarser one, and a small one from rough potentials.
    """
    ground, a, b, n, m = pair.ground, pair.a, pair.b, pair.a.bins.size, pair.b.bins.size
    levels = count_levels(method, n, m, reservoirs)
    if levels:
        describe(ground, a.bins, b.bins, space.signatures)

    f, g = lay_out_potentials(space)
    outcome, cost, pivots, start = status.SOLVED, 0.0, 0, methods.SIMPLEX
    earlier: Indices = b.bins
    for level in range(levels, -1, -1):
        rows, columns = a, b
        if level:
            cells, out = cell_sizes(n, m, level), lay_out_merged(space, level, 0)
            rows = merge_bins(a, reservoirs[0], m, space.signatures, cells[0], out)
            signatures, out = space.signatures[WIDTH * n :], lay_out_merged(space, level, n)
            columns = merge_bins(b, reservoirs[1], n, signatures, cells[1], out)
        height, width = rows.bins.size, columns.bins.size
        if level < levels:
            block = lay_out_block(ground, rows.bins, earlier, space.block)
            block = fill_block(team, block, reservoirs)
            _price_rows(team, block, g, lay_out(space, height, earlier.size), f)
        block = lay_out_block(ground, rows.bins, columns.bins, space.block)
        block = fill_block(team, block, reservoirs)
        parts, likely = lay_out(space, height, width), np.inf
        if level < levels:
            start = methods.COARSE_START
            _price_columns(team, block, f, parts, g)
        elif takes_rough_start(method, height, width, space.rough):
            start, spare = methods.ROUGH_START, parts.trail.spare
            likely = estimate_prices(block, rows.mass, columns.mass, f, g, space.rough, spare)
        is_known = start != methods.SIMPLEX
        _set_prices(parts.tree, f[: height * is_known], g[: width * is_known])
        set_masses(parts.tree, rows.mass, columns.mass)
        count, stars = _first_basis(team, block, parts, likely), takes_stars(method, height, width)
        outcome, cost, steps = optimise(team, block, parts, count, stars, level == 0)
        pivots += steps
        if outcome == status.STOPPED:
            break
        for j in range(width):
            g[j] = -parts.tree.price[height + j]
        earlier = columns.bins
    return outcome, cost, pivots, methods.STARS if takes_stars(method, n, m) else start
