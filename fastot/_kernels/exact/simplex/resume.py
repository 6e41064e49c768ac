"""A first basis from an earlier tree. New costs leave its plan feasible."""

from fastot._kernels.base.intrinsics import select
from fastot._kernels.base.types import Indices, Records, signed, unsigned
from fastot._kernels.exact.simplex.start import (
    Quotas,
    build_basis,
    clear_forest,
    fill_greedily,
    join,
    place_rest,
)
from fastot._kernels.exact.simplex.tree import order_nodes
from fastot._kernels.exact.simplex.workspace import SimplexParts, SimplexSpace, lay_out
from fastot._kernels.model.block import Block, cost_at
from fastot._runtime.compile import inline
from fastot._runtime.team import Team


@inline
def _place_of(wanted: int, bins: Indices) -> int:
    """Among bins that rise. For one that is absent, the place of some other."""
    if wanted < bins.size and bins[wanted] == wanted:
        return signed(wanted)
    low, count = 0, bins.size
    while count > 1:
        low = select(bins[unsigned(low + count // 2)] <= wanted, low + count // 2, low)
        count -= count // 2
    return low


@inline
def _parent_of(block: Block, nodes: Records, node: int) -> int:
    n = block.rows.size
    if node < n:
        return n + _place_of(nodes[node].parent, block.columns)
    return _place_of(nodes[node].parent, block.rows)


@inline
def read_tree(block: Block, nodes: Records, root: int, parts: SimplexParts) -> bool:
    """Take the parents and the flows of TREE_NODE records. Return whether they span all nodes."""
    tree = parts.tree
    for node in range(tree.order.size):
        tree.parent[node], tree.flow[node] = _parent_of(block, nodes, node), nodes[node].flow
    tree.parent[root] = root
    return order_nodes(tree, root)


@inline
def _pool_arc(block: Block, parts: SimplexParts, arc: int, one: int, other: int) -> None:
    row, column, pool = min(one, other), max(one, other), parts.pool
    pool.row[arc], pool.column[arc] = row, column
    pool.cost[arc] = cost_at(block, row, column - block.rows.size)


@inline
def mend_basis(team: Team, block: Block, parts: SimplexParts) -> int:
    """Make a priced tree strongly feasible, whatever its flows are. Return the arcs in the pool.

    From the leaves up, each arc takes all that it can. That is its own flow, if none is negative.
    """
    tree, pool, forest, count, arcs = (
        parts.tree,
        parts.pool,
        parts.forest,
        parts.tree.order.size - 1,
        0,
    )
    clear_forest(forest, tree.weight)
    for arc in range(count):
        node = tree.order[count - arc]
        _pool_arc(block, parts, arc, signed(node), signed(tree.parent[node]))
        row, column, forest.ranking[arc] = signed(pool.row[arc]), signed(pool.column[arc]), arc
        flow = min(forest.left[row], forest.left[column])
        if flow > 0:
            arcs = join(forest, arcs, row, column, flow)
    build_basis(block, tree, pool, count, forest, place_rest(team, block, tree.price, forest, arcs))
    return count


@inline
def restore_basis(block: Block, nodes: Records, space: SimplexSpace) -> int:
    """Rebuild the tree of the TREE_NODE records, whose bins rise. Return the arcs in the pool.

    Each old arc gets its old flow as a quota. A root's arc has none, so it may lead anywhere.
    """
    count = block.rows.size + block.columns.size
    parts = lay_out(space, block.rows.size, block.columns.size)
    quotas = Quotas(space.other_indices, space.other_floats)
    for node in range(count):
        _pool_arc(block, parts, node, node, _parent_of(block, nodes, node))
        quotas.owner[node], quotas.left[node] = node, nodes[node].flow
        parts.tree.price[node] = 0.0
    arcs = fill_greedily(parts.tree, parts.pool, count, parts.forest, quotas)
    build_basis(block, parts.tree, parts.pool, count, parts.forest, arcs)
    return count
