"""A first basis from an earlier solution. New costs leave its plan feasible."""

from fastot._kernels.base.types import Floats, Indices, Records
from fastot._kernels.exact.simplex.start import Quotas, Room, build_basis
from fastot._kernels.exact.simplex.workspace import Workspace, lay_out, lay_out_levels
from fastot._kernels.model.block import Block, cost_at
from fastot._runtime.compile import inline
from fastot._runtime.symbols import on_demand
from fastot._runtime.team import Team


@inline
def _place_of(wanted: int, bins: Indices) -> int:
    """By bisection. For a bin that is absent, the place of some other."""
    low, high = 0, bins.size - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if bins[middle] < wanted else (low, middle)
    return low


@on_demand
def restore_basis(
    team: Team, block: Block, a: Floats, b: Floats, nodes: Records, space: Workspace
) -> int:
    """Rebuild the tree of the TREE_NODE records, whose bins rise. Return the arcs in the pool.

    Each old arc gets its old flow as a quota. A root's arc has none, so it may lead anywhere.
    """
    n, count = a.size, a.size + b.size
    parts, scratch = lay_out(space, n, b.size), lay_out_levels(space)
    pool, quotas = parts.pool, Quotas(scratch.bins, scratch.mass)
    for node in range(count):
        other = _place_of(nodes[node].parent, block.columns if node < n else block.rows)
        i, j = (node, other) if node < n else (other, node - n)
        pool.row[node], pool.column[node], pool.cost[node] = i, n + j, cost_at(block, i, j)
        quotas.owner[node], quotas.left[node] = node, nodes[node].flow
        parts.tree.price[node] = 0.0
    room = Room(parts.tree, parts.trail, pool, parts.forest, parts.ranking)
    build_basis(team, block, a, b, room, count, quotas)
    return count
