"""Steer to a tree in whole numbers, and then try to certify it in float64.

The rounding can leave a flow or a reduced cost slightly negative. The general simplex then goes on
from that tree. So nothing here can make an answer wrong.
"""

import numpy as np

from fastot._kernels.base import methods, status
from fastot._kernels.base.intrinsics import select
from fastot._kernels.base.simd import WIDE
from fastot._kernels.base.types import Records, signed, unsigned
from fastot._kernels.exact.simplex.optimum import certify
from fastot._kernels.exact.simplex.resume import read_tree
from fastot._kernels.exact.simplex.start import heaviest_column
from fastot._kernels.exact.simplex.tree import Tree, order_nodes
from fastot._kernels.exact.simplex.workspace import SimplexParts, SimplexSpace
from fastot._kernels.exact.tour.pivots import Tour, is_on_column_side, pivot_to_optimum
from fastot._kernels.exact.tour.rough import estimate_prices
from fastot._kernels.exact.tour.rounding import COST_BITS, round_costs
from fastot._kernels.exact.tour.space import fits_tour, lay_out_tour
from fastot._kernels.exact.tour.start import peel_greedily, peel_tree, walk
from fastot._kernels.model.block import Block, cost_at
from fastot._runtime.compile import inline
from fastot._runtime.team import Team, stopped

# From these many bins, plus this ratio to the few, stars are quicker. See "exact-aspect-*".
_NARROW_BINS, _NARROW_RATIO = 1024, 80
_DROWNED = 1 << (COST_BITS - 10)  # If no arc of the tree costs more, the unit was far too coarse.
_HEADROOM = 8  # of the next ceiling, over the dearest of those arcs


@inline
def takes_tour(method: int, n: int, m: int) -> bool:
    is_square = max(n, m) < _NARROW_BINS + _NARROW_RATIO * min(n, m)
    return fits_tour(n, m) and (is_square if method == methods.ANY else method == methods.TOUR)


@inline
def is_tall(method: int, n: int, m: int) -> bool:
    """Whether to solve the transpose. The tour prices whole rows, so it wants the long ones."""
    return n >= 2 * m + WIDE and takes_tour(method, n, m)


@inline
def _hang(block: Block, tour: Tour, root: int, tree: Tree) -> int:
    """Give the tree the tour's arcs, with their true costs. Return the dearest whole cost."""
    n, dearest = tour.n_rows, 0
    tree.parent[root], tree.cost[root], at_root = root, 0.0, tour.place[root - n]
    for arc in range(n + tour.n_columns - 1):
        i, j = signed(tour.row[arc]), signed(tour.column[arc])
        child = select(is_on_column_side(tour, arc, at_root), i, n + j)
        tree.parent[unsigned(child)] = i + n + j - child
        tree.cost[unsigned(child)] = cost_at(block, i, j)
        dearest = max(dearest, signed(tour.costs[unsigned(i * tour.stride + j)]))
    return dearest


@inline
def solve_on_tour(
    team: Team, block: Block, parts: SimplexParts, space: SimplexSpace, earlier: Records
) -> tuple[int, float, int]:
    """Return the status, the cost and the pivots. `parts.tree` has the masses, and gets the tree.

    The status is NOT_CONVERGED without a certificate. If there are `earlier` TREE_NODE records for
    the same masses, their tree is the start. If costs that the plan avoids, such as fill values,
    have drowned the others in the rounding, it starts again under a ceiling.
    """
    if stopped(team):  # The block may be unfilled, and its padding must be dear.
        return status.STOPPED, 0.0, 0
    tree, n = parts.tree, block.rows.size
    tour, peeling, singles = lay_out_tour(space.whole, parts.trail.flow, n, block.columns.size)
    root, ceiling, pivots = heaviest_column(tree), np.inf, 0
    is_warm = earlier.size > 0 and read_tree(block, earlier, root, parts)
    while True:
        mean, unit, _ = round_costs(block, tour, ceiling, singles)
        if is_warm:
            peel_tree(tour, tree, peeling)
        else:
            estimate_prices(tour, tree.weight[:n], tree.weight[n:], mean, peeling.span, singles)
            peel_greedily(tour, tree, peeling)
        walk(tour, peeling)
        pivots += pivot_to_optimum(team, tour)
        dearest = _hang(block, tour, root, tree)
        order_nodes(tree, root)
        outcome, cost = certify(team, block, parts)
        lower = _HEADROOM * (dearest + 1) * unit
        is_drowned = dearest < _DROWNED and lower < ceiling / 2
        if outcome == status.SOLVED or not is_drowned or stopped(team):
            return outcome, cost, pivots
        ceiling, is_warm = lower, False
