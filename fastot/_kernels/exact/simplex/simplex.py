"""The primal network simplex, from two lists of non-empty bins to an optimal tree."""

import numpy as np

from fastot._kernels.base import methods, simd, status, vectors
from fastot._kernels.base.simd import WIDTH
from fastot._kernels.base.types import Floats, Records
from fastot._kernels.exact.simplex.coarse import cell_sizes, count_levels, describe, merge_bins
from fastot._kernels.exact.simplex.copies import SLACK, are_partnered
from fastot._kernels.exact.simplex.optimum import (
    LARGEST,
    check_block,
    first_ceiling,
    scan_for_certain,
)
from fastot._kernels.exact.simplex.pool import BANKS, add_picks, pivot_on_pool, scan, thin
from fastot._kernels.exact.simplex.resume import mend_basis, restore_basis
from fastot._kernels.exact.simplex.stars import has_stars, pivot_on_stars, takes_stars
from fastot._kernels.exact.simplex.start import Quotas, build_basis, fill_greedily, place_rest
from fastot._kernels.exact.simplex.tree import Tree, set_masses
from fastot._kernels.exact.simplex.workspace import (
    SimplexParts,
    SimplexSpace,
    lay_out,
    lay_out_merged,
    lay_out_potentials,
    pick_count,
)
from fastot._kernels.exact.tour.solve import solve_on_tour, takes_tour
from fastot._kernels.model.block import Block, fill_block, lay_out_block
from fastot._kernels.model.ground import Pair, Side
from fastot._runtime.compile import inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team, note_left, stopped

# A level starts from nothing, from the rows' potentials f of a coarser one, from the tree that the
# tour could not certify, or from the records of an earlier solve.
_NOTHING, _COARSER, _TOUR, _EARLIER = range(4)
_TOURED_ENTRIES = 300**2  # Up to these, the tour is quick on any data. See "regret-*".
_STAYING = 1e6  # the most for the tour of (n + m)² times the share of the mass that stays


@on_demand
def _choose_start(pair: Pair, reservoirs: tuple[bool, bool]) -> int:
    """The method that the data call for, or ANY. It leaves out the last bins, or reservoirs."""
    a, b = Side(pair.a.bins[:-1], pair.a.mass[:-1]), Side(pair.b.bins[:-1], pair.b.mass[:-1])
    n, m = pair.a.bins.size, pair.b.bins.size
    if abs(n - m) <= 1 + SLACK * n and are_partnered(pair.ground, a, b, SLACK):
        return methods.SIMPLEX
    if not takes_tour(methods.ANY, n, m):
        return methods.ANY
    staying = min(pair.a.mass[-1] * reservoirs[0], pair.b.mass[-1] * reservoirs[1])
    if staying * (n + m) ** 2 > _STAYING * a.mass.sum() and not pair.ground.x_prices.size:
        return methods.STARS if has_stars(n, m) else methods.COARSE_START
    # Uneven masses drown in the whole numbers of the tour's flows.
    is_uneven = vectors.is_uneven(a.mass) or vectors.is_uneven(b.mass)
    return methods.COARSE_START if is_uneven else methods.ANY


@inline
def _first_basis(team: Team, block: Block, parts: SimplexParts) -> int:
    """Build it from the best few arcs of each bin. Return how many are pooled."""
    tree, pool, forest = parts.tree, parts.pool, parts.forest
    scan(team, block, tree.price, parts.picks, True)
    if stopped(team):
        return 0
    count = add_picks(block, parts.picks, np.inf, pool, 0)
    arcs = fill_greedily(tree, pool, count, forest, Quotas(pool.row[:0], pool.cost[:0]))
    build_basis(block, tree, pool, count, forest, place_rest(team, block, tree.price, forest, arcs))
    return count


@inline
def optimise(
    team: Team, block: Block, parts: SimplexParts, count: int, stars: bool, reports: bool
) -> tuple[int, float, int]:
    """Go from any basis, and `count` pooled arcs, to the optimum.

    Return the status, the cost and the pivots. If it `reports`, that is the share of the rows with
    an arc that could still lower the cost.
    """
    tree, trail, pool, picks = parts.tree, parts.trail, parts.pool, parts.picks
    n, picked = tree.n_rows, pick_count(tree.n_rows, block.columns.size)
    if stopped(team):
        return status.STOPPED, 0.0, 0
    ceiling, lowered_at, pivots = first_ceiling(tree.cost), np.inf, 0
    while True:
        if stars:
            pivots += pivot_on_stars(team, tree, trail, pool, count, ceiling)
        pivots += pivot_on_pool(team, tree, trail, pool, count, ceiling)
        least = scan_for_certain(team, block, parts)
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
        outcome, cost, ceiling, lowered_at = check_block(team, block, parts, ceiling, lowered_at)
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


@on_demand
def _solve_level(
    team: Team, block: Block, space: SimplexSpace, start: int, earlier: Records, stars: bool,
    reports: bool,
) -> tuple[int, float, int]:  # fmt: skip
    """By the general simplex, from this kind of `start`."""
    n, m = block.rows.size, block.columns.size
    parts, (f, g) = lay_out(space, n, m), lay_out_potentials(space)
    if start == _TOUR:
        count = mend_basis(team, block, parts)
    elif start == _EARLIER:
        count = restore_basis(block, earlier, space)
    else:
        if start == _COARSER:
            _price_columns(team, block, f, parts, g)
        _set_prices(parts.tree, f[: n * (start == _COARSER)], g[: m * (start == _COARSER)])
        count = _first_basis(team, block, parts)
    return optimise(team, block, parts, count, stars, reports)


@on_demand
def _refine_rows(team: Team, block: Block, solved_rows: int, space: SimplexSpace) -> None:
    """Set f for a block's rows. Its columns have just been solved against coarser rows."""
    (f, g), m = lay_out_potentials(space), block.columns.size
    solved = lay_out(space, solved_rows, m).tree
    for j in range(m):
        g[j] = -solved.price[solved_rows + j]
    _price_rows(team, block, g, lay_out(space, block.rows.size, m), f)


@inline
def network_simplex(
    team: Team, pair: Pair, reservoirs: tuple[bool, bool], method: int, space: SimplexSpace,
    earlier: Records,
) -> tuple[int, float, int, int]:  # fmt: skip
    """Move one side onto the other, of equal mass. Return the status, cost, pivots and method.

    When solved, ``lay_out(space, n, m).tree`` holds the optimal plan and feasible prices. It starts
    from the `earlier` TREE_NODE records, if there are any. Otherwise a large problem starts from
    the prices of a coarser one.
    """
    ground, a, b, n, m = pair.ground, pair.a, pair.b, pair.a.bins.size, pair.b.bins.size
    if method == methods.ANY and n * m > _TOURED_ENTRIES and not earlier.size:
        method = _choose_start(pair, reservoirs)
    is_direct = earlier.size > 0 or takes_tour(method, n, m)
    levels = 0 if is_direct else count_levels(method, n, m, reservoirs)
    if levels:
        describe(ground, a.bins, b.bins, space.signatures)

    outcome, cost, pivots, used = status.SOLVED, 0.0, 0, methods.SIMPLEX
    solved_rows, solved_columns = 0, b.bins
    for level in range(levels, -1, -1):
        rows, columns = a, b
        if level:
            cells, out = cell_sizes(n, m, level), lay_out_merged(space, level, 0)
            rows = merge_bins(a, reservoirs[0], m, space.signatures, cells[0], out)
            signatures, out = space.signatures[WIDTH * n :], lay_out_merged(space, level, n)
            columns = merge_bins(b, reservoirs[1], n, signatures, cells[1], out)
        height, width = rows.bins.size, columns.bins.size
        if level < levels:
            coarse = lay_out_block(ground, rows.bins, solved_columns, space.block)
            _refine_rows(team, fill_block(team, coarse, reservoirs), solved_rows, space)
        block = lay_out_block(ground, rows.bins, columns.bins, space.block)
        block, parts = fill_block(team, block, reservoirs), lay_out(space, height, width)
        set_masses(parts.tree, rows.mass, columns.mass)
        start = _EARLIER if earlier.size else _COARSER if level < levels else _NOTHING
        outcome, stars = status.NOT_CONVERGED, takes_stars(method, height, width)
        if level == levels and takes_tour(methods.ANY if levels else method, height, width):
            outcome, cost, steps = solve_on_tour(team, block, parts, space, earlier)
            pivots, used, start, stars = steps, methods.TOUR, _TOUR, False
        if outcome == status.NOT_CONVERGED:
            outcome, cost, steps = _solve_level(
                team, block, space, start, earlier, stars, level == 0
            )
            used = methods.STARS if stars else methods.COARSE_START if levels else methods.SIMPLEX
            pivots += steps
        solved_rows, solved_columns = height, columns.bins
        if outcome == status.STOPPED:
            break
    return outcome, cost, pivots, used
