"""Networks: the simplex's steps where only some arcs exist.

Arcs that the network lacks hold the first tree together. They cost +inf, so the ceiling prices
them, and once they have left the tree they never return.
"""

import numpy as np

from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._kernels.exact.simplex import start
from fastot._kernels.exact.simplex.pool import Pool
from fastot._kernels.exact.simplex.start import Forest, Quotas
from fastot._kernels.exact.simplex.tree import Tree, points_up, sum_subtrees
from fastot._kernels.model.network import Network, arc_cost, arcs_from
from fastot._runtime.compile import allocating, inline, kernel

_NOISE = 2.0**-50  # in a flow, beside the mass of its subtree


@inline
def insert(value: float, place: int, least: Floats, where: Indices) -> None:
    """Put a value that beats the last of the sorted `least` in its place."""
    k = least.size - 1
    while k and least[k - 1] > value:
        least[k], where[k] = least[k - 1], where[k - 1]
        k -= 1
    least[k], where[k] = value, place


@kernel
def pick_arcs(
    network: Network, as_tail: Floats, as_head: Floats, most: int, below: float, out: Pool
) -> int:
    """List the `most` best arcs from each node and the best into it, and return their count.

    Only those count whose ``cost - as_tail + as_head`` is `below`.
    """
    nodes, count = as_tail.size, 0
    least, where = np.empty(most), np.empty(most, np.uint32)
    least_in, arc_in, tail_in = np.full(nodes, below), np.empty(nodes, np.int64), np.full(nodes, -1)
    for tail in range(network.starts.size):
        arcs, own = arcs_from(network, tail), as_tail[tail]
        for k in range(most):
            least[k] = below
        for arc in arcs:
            head = network.heads[unsigned(arc)]
            reduced = (network.costs[unsigned(arc)] - own) + as_head[head]
            if reduced < below:
                if reduced < least[most - 1]:
                    insert(reduced, arc - arcs.start, least, where)
                if reduced < least_in[head]:
                    least_in[head], arc_in[head], tail_in[head] = reduced, arc, tail
        for k in range(most):
            if least[k] < below:
                arc = arcs.start + signed(where[k])
                count = _list(network, tail, arc, out, count)
                if tail_in[network.heads[arc]] == tail:
                    tail_in[network.heads[arc]] = -1
    for head in range(nodes):
        if tail_in[head] >= 0:
            count = _list(network, tail_in[head], arc_in[head], out, count)
    return count


@inline
def _list(network: Network, tail: int, arc: int, out: Pool, count: int) -> int:
    out.row[count], out.column[count] = tail, network.heads[arc]
    out.cost[count] = network.costs[arc]
    return count + 1


@allocating
def _sum_flows(tree: Tree) -> tuple[Floats, Floats]:
    """What each subtree sends, and its mass."""
    size = tree.order.size
    sent, mass, lost = np.empty(size), np.empty(size), np.empty(size)
    sum_subtrees(tree, tree.supply, sent, lost)
    sum_subtrees(tree, tree.weight, mass, lost)
    return sent, mass


@inline
def _set_arc(network: Network, tree: Tree, node: np.uint32, flow: float) -> None:
    own, parent = signed(node), signed(tree.parent[node])
    tail, head = (own, parent) if flow >= 0 else (parent, own)
    tree.flow[node], tree.cost[node] = flow, arc_cost(network, tail, head)


@kernel
def mend_flows(network: Network, tree: Tree) -> bool:
    """Rid the flows of the pivots' rounding. Return whether that has turned an arc round."""
    (sent, mass), has_turned = _sum_flows(tree), False
    for node in tree.order[1:]:
        if (sent[node] >= 0) == points_up(tree, node):
            tree.flow[node] = sent[node]
        elif abs(sent[node]) > _NOISE * mass[node]:
            _set_arc(network, tree, node, sent[node])
            has_turned = True
        else:  # All but nothing, in the direction that it has.
            tree.flow[node] = 0.0 if sent[node] < 0 else -5e-324
    return has_turned


@kernel
def plant(network: Network, tree: Tree, forest: Forest, edges: Indices) -> None:
    """Build a basis from the (2, k) `edges` that close no cycle, in their order.

    Each part that they leave hangs from the heaviest node, by its first node in ``tree.order``.
    """
    root, arcs = start.heaviest(tree.weight), 0
    start.clear_forest(forest, tree.weight)
    for k in range(edges.shape[1]):
        arcs = start.join(forest, arcs, signed(edges[0, k]), signed(edges[1, k]), 0.0)
    for node in tree.order:
        arcs = start.join(forest, arcs, signed(node), root, 0.0)
    start.root_forest(forest, root, tree)
    sent, mass = _sum_flows(tree)
    for node in tree.order[1:]:
        _set_arc(network, tree, node, sent[node] * (abs(sent[node]) > _NOISE * mass[node]))


@kernel
def greedy_forest(tree: Tree, pool: Pool, forest: Forest) -> int:
    """Fill the forest with a greedy plan from rows to columns, and count its arcs."""
    no_quotas = Quotas(pool.row[:0], pool.cost[:0])
    return start.fill_greedily(tree, pool, pool.cost.size, forest, no_quotas)
