"""A first basis from an earlier solution. New costs leave its plan feasible."""

from fastot._kernels.base.types import Indices, Records
from fastot._kernels.exact.simplex.start import Quotas, build_basis, fill_greedily
from fastot._kernels.exact.simplex.workspace import SimplexSpace, lay_out
from fastot._kernels.model.block import Block, cost_at
from fastot._runtime.compile import inline
from fastot._runtime.symbols import on_demand


@inline
def _place_of(wanted: int, bins: Indices) -> int:
    """By bisection. For a bin that is absent, the place of some other."""
    low, high = 0, bins.size - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if bins[middle] < wanted else (low, middle)
    return low


@on_demand
def restore_basis(block: Block, nodes: Records, space: SimplexSpace) -> int:
    """Rebuild the tree of the TREE_NODE records, whose bins rise. Return the arcs in the pool.

    Each old arc gets its old flow as a quota. A root's arc has none, so it may lead anywhere.
    """
    n, count = block.rows.size, block.rows.size + block.columns.size
    parts = lay_out(space, n, block.columns.size)
    pool, quotas = parts.pool, Quotas(space.other_indices, space.other_floats)
    for node in range(count):
        other = _place_of(nodes[node].parent, block.columns if node < n else block.rows)
        i, j = (node, other) if node < n else (other, node - n)
        pool.row[node], pool.column[node], pool.cost[node] = i, n + j, cost_at(block, i, j)
        quotas.owner[node], quotas.left[node] = node, nodes[node].flow
        parts.tree.price[node] = 0.0
    arcs = fill_greedily(parts.tree, pool, count, parts.forest, quotas)
    build_basis(block, parts.tree, pool, count, parts.forest, arcs)
    return count
