"""The steps of a large solve between points. `fastot._large` runs them."""

import numpy as np

from fastot._kernels.ground import Block, Ground, Side, ground_cost
from fastot._kernels.simplex.pair import cancel_shared
from fastot._kernels.simplex.pool import Pool
from fastot._kernels.simplex.solve import judge
from fastot._kernels.simplex.start import Forest, clear, complete, join, rank
from fastot._kernels.simplex.tree import Trail, Tree
from fastot._kernels.types import Floats, Indices, signed
from fastot._runtime.compile import kernel


@kernel
def cancel_masses(a: Side, b: Side) -> tuple[int, int]:
    """`cancel_shared`, from Python."""
    return cancel_shared(a, b)


@kernel
def measure_arcs(ground: Ground, pool: Pool) -> None:
    """Fill in the pool's costs."""
    n = ground.x.shape[0]
    for arc in range(pool.cost.size):
        pool.cost[arc] = ground_cost(ground, signed(pool.row[arc]), signed(pool.column[arc]) - n)


@kernel
def split_plan(
    block: Block,
    a: Floats,
    b: Floats,
    pool: Pool,
    origin: Indices,
    quota: Floats,
    tree: Tree,
    trail: Trail,
) -> None:
    """Build a basis by sharing each coarse arc's flow out among the arcs between its ends' parts.

    Arc k draws on ``quota[origin[k]]``, cheap ones first. Each uses up its row, its column or its
    quota, and a cycle would need all three again, so there is none. Nor is any mass left over to
    travel far, as in a plain greedy start.
    """
    nodes, count = tree.order.size, pool.cost.size
    indices, floats = np.empty((3, nodes), np.uint32), np.empty((2, nodes))
    forest = Forest(indices[0], indices[1], floats[0], floats[1], indices[2])
    scratch, arcs = np.empty(max(2 * count, 3 * nodes), np.uint32), 0
    clear(forest, a, b)
    rank(pool, count, tree.price, scratch, trail.moved)
    for arc in scratch[:count]:
        row, column = pool.row[arc], pool.column[arc]
        flow = min(forest.left[row], forest.left[column], quota[origin[arc]])
        if flow > 0:
            quota[origin[arc]] -= flow
            arcs = join(forest, arcs, signed(row), signed(column), flow)
    complete(block, a, b, pool, scratch, count, tree, trail, forest, arcs)


@kernel
def judge_level(
    tree: Tree, a: Floats, b: Floats, ceiling: float, lowered_at: float
) -> tuple[int, float, float, float]:
    """`judge`, with scratch of its own."""
    scratch = np.empty((2, tree.order.size))
    return judge(tree, a, b, ceiling, lowered_at, scratch[0], scratch[1])
