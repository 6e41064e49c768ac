"""The simplex's steps as kernels, for the drivers in `fastot._exact` that run them from Python."""

from fastot._kernels.base.types import Floats
from fastot._kernels.exact.pair import cancel_shared, recount_flows
from fastot._kernels.exact.simplex.optimum import check_optimum, first_ceiling
from fastot._kernels.exact.simplex.pool import Pool, measure
from fastot._kernels.exact.simplex.start import Forest, Quotas, build_basis, fill_greedily
from fastot._kernels.exact.simplex.tree import Trail, Tree
from fastot._kernels.model.block import Block
from fastot._kernels.model.ground import Side
from fastot._runtime.compile import kernel


@kernel
def cancel_masses(a: Side, b: Side) -> tuple[int, int]:
    """`cancel_shared`, from Python."""
    return cancel_shared(a, b)


@kernel
def measure_arcs(block: Block, pool: Pool) -> None:
    """Fill in the pool's costs."""
    measure(block, pool, range(pool.cost.size))


@kernel
def recount(tree: Tree, trail: Trail) -> float:
    """`recount_flows`, from Python."""
    return recount_flows(tree, trail)


@kernel
def split_plan(block: Block, tree: Tree, pool: Pool, forest: Forest, quotas: Quotas) -> None:
    """Build a basis by sharing each coarse arc's flow among the arcs between its ends' parts."""
    count = pool.cost.size
    build_basis(block, tree, pool, count, forest, fill_greedily(tree, pool, count, forest, quotas))


@kernel
def ceiling_for(costs: Floats) -> float:
    """`first_ceiling`, from Python."""
    return first_ceiling(costs)


@kernel
def check_tree(
    tree: Tree, trail: Trail, ceiling: float, lowered_at: float, largest: float, noise: float
) -> tuple[int, float, float, float]:
    """`check_optimum`, from Python."""
    return check_optimum(tree, trail, ceiling, lowered_at, largest, noise)
