"""The primal network simplex, from two lists of non-empty bins to an optimal tree.

There is no big M. The tree prices its arcs at ``min(cost, ceiling)``, which is a relaxation: an
optimum that sends nothing over a capped arc is the true one. The ceiling keeps forbidden or huge
arcs that merely hold the tree together from drowning the prices, and rises only if mass uses them.
"""

import numpy as np

from fastot._kernels.base import methods, simd, status
from fastot._kernels.base.simd import WIDTH
from fastot._kernels.base.sums import two_sum
from fastot._kernels.base.types import Floats, Indices, signed
from fastot._kernels.exact.simplex.coarse import cell_sizes, coarsen, count_levels, describe, sample
from fastot._kernels.exact.simplex.pool import BANKS, add_picks, pivot_on_pool, scan, thin
from fastot._kernels.exact.simplex.rough import estimate_prices, takes_rough_start
from fastot._kernels.exact.simplex.stars import has_stars, pivot_on_stars, takes_stars
from fastot._kernels.exact.simplex.start import Room, build_basis
from fastot._kernels.exact.simplex.tree import Tree
from fastot._kernels.exact.simplex.workspace import (
    Levels,
    Parts,
    Workspace,
    lay_out,
    lay_out_levels,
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
from fastot._kernels.model.ground import Ground, Side
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, note_left, stopped

LARGEST = 1e300  # for the ceiling
HEADROOM = 1024.0  # how far the prices may tower over the plan's costs
ROUNDING = 2.0**-48  # of a sum of masses


@inline
def _weight(a: Floats, b: Floats, node: int) -> float:
    return a[node] if node < a.size else b[node - a.size]


@helper
def clean_flows(tree: Tree, a: Floats, b: Floats, moved: Floats, below: Floats) -> None:
    """Copy the flows to `moved`, without those that are only the rounding of the masses."""
    for node in range(tree.order.size):
        below[node] = _weight(a, b, node)
    for place in range(tree.order.size - 1, 0, -1):
        below[tree.parent[tree.order[place]]] += below[tree.order[place]]
    for node in range(tree.order.size):
        flow, noise = tree.flow[node], ROUNDING * below[node]
        if flow != 0 and tree.cost[node] < np.inf:  # A light bin keeps its own flow.
            lighter = min(_weight(a, b, node), _weight(a, b, signed(tree.parent[node])))
            noise = min(noise, 2.0**-20 * lighter)
        moved[node] = 0.0 if abs(flow) <= noise else flow


@helper
def _largest_finite(team: Team, block: Block) -> float:
    largest = 0.0
    for strip in range(strip_count(block.rows.size)):
        if not stopped(team):
            at = read_strip(block, strip, 0)
            for cost in block.values[at : at + STRIP * block.stride]:
                largest = max(largest, abs(cost)) if cost < np.inf else largest
    return largest


@inline
def _first_ceiling(tree: Tree) -> float:
    largest, forbidden = 0.0, False
    for cost in tree.cost:
        forbidden |= cost == np.inf
        largest = max(largest, abs(cost)) if cost < np.inf else largest
    return min(4 * largest if largest > 0 else 1.0, LARGEST) if forbidden else LARGEST


@helper
def _review(tree: Tree, a: Floats, b: Floats, moved: Floats) -> tuple[float, float, float, float]:
    """The plan's cost, its mean |cost|, the dearest arc that it uses, and the mean |price|."""
    cost = size = mass = height = 0.0
    dearest = -np.inf
    for node in range(tree.order.size):
        height += abs(tree.price[node]) * _weight(a, b, node)
        if moved[node] != 0:
            cost += abs(moved[node]) * tree.cost[node]
            size += abs(moved[node] * tree.cost[node])
            mass += abs(moved[node])
            dearest = max(dearest, tree.cost[node])
    return (cost, size / mass, dearest, height / mass) if mass else (0.0, 0.0, 0.0, 0.0)


@inline
def check_optimum(
    tree: Tree,
    a: Floats,
    b: Floats,
    ceiling: float,
    lowered_at: float,
    moved: Floats,
    spare: Floats,
) -> tuple[int, float, float, float]:
    """Decide whether a tree that is optimal under `ceiling` is the answer, and settle it if so.

    Return the status (NOT_CONVERGED to go on), the cost, and the next `ceiling` and `lowered_at`,
    which is the plan's typical cost when the ceiling last fell.
    """
    clean_flows(tree, a, b, moved, spare)
    cost, typical, dearest, height = _review(tree, a, b, moved)
    if dearest > ceiling:
        outcome = status.OVERFLOW if ceiling >= LARGEST else status.NOT_CONVERGED
        return outcome, cost, min(max(HEADROOM * ceiling, 1 / LARGEST), LARGEST), lowered_at
    if height > HEADROOM * typical and typical < lowered_at / 2:
        return status.NOT_CONVERGED, cost, min(max(dearest, 4 * typical), ceiling), typical
    for node in range(tree.order.size):
        tree.flow[node] = moved[node]
    return status.SOLVED if height < np.inf else status.OVERFLOW, cost, ceiling, lowered_at


@helper
def _is_even(tree: Tree, a: Floats, b: Floats, supply: Floats, group: tuple[float, float]) -> bool:
    """Whether the nodes with prices in this range have no supply beyond their own rounding."""
    net = lost = mass = 0.0
    for node in range(tree.order.size):
        if group[0] < tree.price[node] < group[1]:
            net, low = two_sum(net, supply[node])
            lost, mass = lost + low, mass + _weight(a, b, node)
    return abs(net + lost) <= ROUNDING * mass


@helper
def without_rounding(
    tree: Tree, a: Floats, b: Floats, supply: Floats, ceiling: float, noise: float, moved: Floats
) -> float:
    """Settle a plan whose forbidden arcs carry only rounding, and return its cost; or else inf.

    Under a high ceiling, bins that allowed arcs join have about one price. The rounding of a heavy
    group may pass through light ones, so each group answers for its own `supply` alone. A flow of
    at most `noise` counts as rounding wherever it is.
    """
    for node in range(tree.order.size):
        if moved[node] == 0 or tree.cost[node] < np.inf:
            continue
        for end in node, signed(tree.parent[node]):
            group = tree.price[end] - ceiling / 2, tree.price[end] + ceiling / 2
            if abs(moved[node]) > noise and not _is_even(tree, a, b, supply, group):
                return np.inf
        moved[node] = 0.0
    for node in range(tree.order.size):
        tree.flow[node] = moved[node]
    return _review(tree, a, b, moved)[0]


@inline
def _first_basis(
    team: Team, block: Block, a: Floats, b: Floats, parts: Parts, likely: float
) -> int:
    """Build it from arcs whose reduced costs are below `likely`. Return how many are pooled."""
    scan(team, block, parts.tree.price, parts.picks, True)
    if stopped(team):
        return 0
    count = add_picks(block, parts.picks, likely, parts.pool, 0)
    room = Room(parts.tree, parts.trail, parts.pool, parts.forest, parts.ranking)
    build_basis(team, block, a, b, room, count, None)
    return count


@helper
def optimise(
    team: Team,
    block: Block,
    a: Floats,
    b: Floats,
    parts: Parts,
    count: int,
    stars: bool,
    reports: bool,
) -> tuple[int, float, int]:
    """Go from any basis, and `count` pooled arcs, to the optimum.

    Return the status, the cost and the pivots. If it `reports`, that is the share of the rows with
    an arc that could still lower the cost.
    """
    tree, trail, pool, picks = parts.tree, parts.trail, parts.pool, parts.picks
    n, nodes, picked = a.size, a.size + b.size, pick_count(a.size, b.size)
    slack, spare, moved = parts.slack, parts.spare, parts.moved
    if stopped(team):
        return status.STOPPED, 0.0, 0

    ceiling, lowered_at, pivots = _first_ceiling(tree), np.inf, 0
    while True:
        if stars:
            pivots += pivot_on_stars(team, tree, trail, pool, count, ceiling, slack, spare)
        pivots += pivot_on_pool(team, tree, trail, pool, count, ceiling, slack, spare)
        # The scan errs on the side of feasibility, so whatever it finds is negative for certain.
        for node in range(nodes + WIDTH):
            margin = 0.0 if node >= nodes else 4 * slack[node] * (-1.0 if node < n else 1.0)
            spare[node] = tree.price[node] + margin
        least = scan(team, block, spare, picks, False)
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

        outcome, cost, next_ceiling, lowered_at = check_optimum(
            tree, a, b, ceiling, lowered_at, moved, spare
        )
        if cost == np.inf and ceiling > 4 * nodes * _largest_finite(team, block):
            noise = 0.0  # A reservoir's mass is a difference, with the rounding of all the others.
            for node in range(nodes):
                spare[node] = a[node] if node < n else -b[node - n]
                noise += ROUNDING * abs(spare[node]) * (block.reservoirs != NO_RESERVOIRS)
            cost = without_rounding(tree, a, b, spare, ceiling, noise, moved)
            return (
                (status.SOLVED, cost, pivots) if cost < np.inf else (status.INFEASIBLE, 0.0, pivots)
            )
        if outcome != status.NOT_CONVERGED:
            return outcome, cost, pivots
        ceiling = next_ceiling


@inline
def _price_rows(team: Team, block: Block, g: Floats, parts: Parts, f: Floats) -> None:
    """Set f to the c-transform of g, roughly. It is 0 where a row reaches no column."""
    n = block.rows.size
    for node in range(parts.tree.price.size):
        parts.tree.price[node] = -g[node - n] if n <= node < n + block.columns.size else 0.0
    scan(team, block, parts.tree.price, parts.picks, True)
    for i in range(n):
        least = simd.least(simd.load(parts.picks.by_row, i * WIDTH))
        f[i] = least if abs(least) < LARGEST else 0.0


@inline
def _price_columns(team: Team, block: Block, f: Floats, parts: Parts, g: Floats) -> None:
    """Set g to the c-transform of f, likewise."""
    for node in range(parts.tree.price.size):
        parts.tree.price[node] = f[node] if node < block.rows.size else 0.0
    scan(team, block, parts.tree.price, parts.picks, True)
    for j in range(block.columns.size):
        least = np.inf
        for bank in range(BANKS):
            least = min(least, parts.picks.by_column[bank * block.stride + j])
        g[j] = least if abs(least) < LARGEST else 0.0


@helper
def _merge(
    whole: Side, reservoir: bool, others: int, signatures: Floats, cell: int, space: Levels, at: int
) -> Side:
    """A coarser side, from `at` in ``space.bins``. For `helper` callers only."""
    bins, mass, size = space.bins[at:], space.mass[at:], whole.bins.size - reservoir
    side = Side(whole.bins[:size], whole.mass[:size])
    if side.bins.size > others and has_stars(side.bins.size, others):
        count = sample(side, cell, bins, mass)  # A few borders are found well enough, and sooner.
    else:
        count = coarsen(side, signatures, cell, bins, mass, (space.order, space.stops))
    if reservoir:
        bins[count], mass[count], count = whole.bins[size], whole.mass[size], count + 1
    return Side(bins[:count], mass[:count])


@helper
def network_simplex(
    team: Team,
    ground: Ground,
    a: Side,
    b: Side,
    reservoirs: tuple[bool, bool],
    method: int,
    space: Workspace,
) -> tuple[int, float, int, int]:
    """Move `a` onto `b`, of equal mass. Return the status, the cost, the pivots and the method.

    When solved, ``lay_out(space, n, m).tree`` holds the optimal plan and feasible prices.
    A large problem starts from the prices of a coarser one, and a small one from rough potentials.
    """
    n, m = a.bins.size, b.bins.size
    levels = count_levels(method, n, m, reservoirs)
    if levels:
        describe(ground, a.bins, b.bins, space.signatures)

    f, g, bins, former_bins, mass, order, stops = lay_out_levels(space)
    outcome, cost, pivots, start = status.SOLVED, 0.0, 0, methods.SIMPLEX
    earlier: Indices = b.bins
    for level in range(levels, -1, -1):
        rows, columns = a, b
        if level:
            bins, former_bins, cells = former_bins, bins, cell_sizes(n, m, level)
            room = Levels(f, g, bins, former_bins, mass, order, stops)
            rows = _merge(a, reservoirs[0], m, space.signatures, cells[0], room, 0)
            columns = _merge(b, reservoirs[1], n, space.signatures[WIDTH * n :], cells[1], room, n)
        height, width = rows.bins.size, columns.bins.size
        if level < levels:
            block = fill_block(
                team, lay_out_block(ground, rows.bins, earlier, space.block), reservoirs
            )
            _price_rows(team, block, g, lay_out(space, height, earlier.size), f)
        block = lay_out_block(ground, rows.bins, columns.bins, space.block)
        block = fill_block(team, block, reservoirs)
        parts = lay_out(space, height, width)
        likely, stars = np.inf, takes_stars(method, height, width)
        if level < levels:
            start = methods.COARSE_START
            _price_columns(team, block, f, parts, g)
        elif takes_rough_start(method, height, width, space.rough):
            start = methods.ROUGH_START
            likely = estimate_prices(block, rows.mass, columns.mass, f, g, space.rough, parts.spare)
        price = parts.tree.price
        for node in range(price.size):
            known = start != methods.SIMPLEX and node < height + width
            price[node] = 0.0 if not known else f[node] if node < height else -g[node - height]
        count = _first_basis(team, block, rows.mass, columns.mass, parts, likely)
        outcome, cost, steps = optimise(
            team, block, rows.mass, columns.mass, parts, count, stars, level == 0
        )
        pivots += steps
        if outcome == status.STOPPED:
            break
        for j in range(width):
            g[j] = -price[height + j]
        earlier = columns.bins
    return outcome, cost, pivots, methods.STARS if takes_stars(method, n, m) else start
