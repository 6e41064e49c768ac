"""The steps of a large solve between points. `multiscale` runs them."""

import numpy as np

from fastot._kernels.base.types import Floats, signed
from fastot._kernels.exact.pair import cancel_shared, recount_flows
from fastot._kernels.exact.simplex.pool import Pool
from fastot._kernels.exact.simplex.simplex import check_optimum, clean_flows, without_rounding
from fastot._kernels.exact.simplex.start import Quotas, Room, build_basis
from fastot._kernels.exact.simplex.tree import Tree
from fastot._kernels.model.block import Block, cost_at
from fastot._kernels.model.ground import Side
from fastot._runtime.compile import kernel
from fastot._runtime.team import Team


@kernel
def cancel_masses(a: Side, b: Side) -> tuple[int, int]:
    """`cancel_shared`, from Python."""
    return cancel_shared(a, b)


@kernel
def measure_arcs(block: Block, pool: Pool) -> None:
    """Fill in the pool's costs."""
    for arc in range(pool.cost.size):
        pool.cost[arc] = cost_at(
            block, signed(pool.row[arc]), signed(pool.column[arc]) - block.rows.size
        )


@kernel
def recount(tree: Tree, a: Floats, b: Floats) -> float:
    """`recount_flows`, from Python."""
    return recount_flows(tree, a, b, np.empty(tree.order.size), np.empty(tree.order.size))


@kernel
def split_plan(team: Team, block: Block, a: Floats, b: Floats, room: Room, quotas: Quotas) -> None:
    """Build a basis by sharing each coarse arc's flow among the arcs between its ends' parts."""
    build_basis(team, block, a, b, room, room.pool.cost.size, quotas)


@kernel
def check_level(
    tree: Tree, a: Floats, b: Floats, ceiling: float, lowered_at: float
) -> tuple[int, float, float, float]:
    """`check_optimum`, with scratch of its own."""
    scratch = np.empty((2, tree.order.size))
    return check_optimum(tree, a, b, ceiling, lowered_at, scratch[0], scratch[1])


@kernel
def drop_rounding(
    tree: Tree, weight: Floats, supply: Floats, ceiling: float, noise: float
) -> float:
    """`without_rounding`, for the tree of a network."""
    moved, none = np.empty((2, weight.size)), weight[:0]
    clean_flows(tree, weight, none, moved[0], moved[1])
    return without_rounding(tree, weight, none, supply, ceiling, noise, moved[0])
