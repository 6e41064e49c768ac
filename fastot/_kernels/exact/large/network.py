"""Networks: the simplex's steps where only some arcs exist.

Arcs that the network lacks hold the first tree together. They cost +inf, so the ceiling prices
them, and once they have left the tree they never return.
"""

import numpy as np

from fastot._kernels.base.disjoint import find_leader
from fastot._kernels.base.sums import two_sum
from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._kernels.exact.simplex.pool import Pool
from fastot._kernels.exact.simplex.start import (
    Forest,
    Room,
    fill_greedily,
    heaviest,
    join,
    root_forest,
)
from fastot._kernels.exact.simplex.tree import Trail, Tree, points_up
from fastot._kernels.model.network import Network, arc_cost, arcs_from
from fastot._runtime.compile import allocating, helper, inline, kernel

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
    out.row[count], out.column[count], out.cost[count] = (
        tail,
        network.heads[arc],
        network.costs[arc],
    )
    return count + 1


@helper
def _sum_subtrees(tree: Tree, supply: Floats, weight: Floats, room: Floats) -> None:
    """``room[0]`` gets what each subtree sends, by compensated sums, and ``room[1]`` its mass."""
    net, mass, lost = room[0], room[1], room[2]
    for node in range(supply.size):
        net[node], mass[node], lost[node] = supply[node], weight[node], 0.0
    for place in range(supply.size - 1, 0, -1):
        node = tree.order[place]
        parent = tree.parent[node]
        net[parent], low = two_sum(net[parent], net[node])
        lost[parent], mass[parent] = lost[parent] + lost[node] + low, mass[parent] + mass[node]
        net[node] += lost[node]


@inline
def _set_arc(network: Network, tree: Tree, node: np.uint32, flow: float) -> None:
    own, parent = signed(node), signed(tree.parent[node])
    tree.flow[node] = flow
    tree.cost[node] = (
        arc_cost(network, own, parent) if flow >= 0 else arc_cost(network, parent, own)
    )


@kernel
def recount_flows(network: Network, tree: Tree, supply: Floats, weight: Floats) -> bool:
    """Rid the flows of the pivots' rounding. Return whether that has turned an arc round."""
    room, has_turned = np.empty((3, supply.size)), False
    _sum_subtrees(tree, supply, weight, room)
    for node in tree.order[1:]:
        net = room[0, node]
        if (net >= 0) == points_up(tree, node):
            tree.flow[node] = net
        elif abs(net) > _NOISE * room[1, node]:
            _set_arc(network, tree, node, net)
            has_turned = True
        else:  # All but nothing, in the direction that it has.
            tree.flow[node] = 0.0 if net < 0 else -5e-324
    return has_turned


@allocating
def _new_forest(nodes: int) -> Forest:
    ends, leader = np.empty((2, nodes), np.uint32), np.empty(nodes, np.uint32)
    for node in range(nodes):
        leader[node] = node
    return Forest(ends[0], ends[1], np.empty(nodes), np.zeros(nodes), leader)


@kernel
def plant(network: Network, tree: Tree, supply: Floats, weight: Floats, edges: Indices) -> None:
    """Build a basis from the (2, k) `edges` that close no cycle, in their order.

    Each part that they leave hangs from the heaviest node, by its first node in ``tree.order``.
    """
    nodes, root, arcs = supply.size, heaviest(weight), 0
    forest, room = _new_forest(nodes), np.empty((3, nodes))
    for k in range(edges.shape[1] + nodes):
        is_given = k < edges.shape[1]
        one = edges[0, k] if is_given else tree.order[k - edges.shape[1]]
        other = edges[1, k] if is_given else np.uint32(root)
        if find_leader(forest.leader, one) != find_leader(forest.leader, other):
            arcs = join(forest, arcs, signed(one), signed(other), 0.0)
    root_forest(forest, root, tree, np.empty(3 * nodes, np.uint32), np.empty(nodes, np.uint32))
    _sum_subtrees(tree, supply, weight, room)
    for node in tree.order[1:]:
        _set_arc(network, tree, node, room[0, node] * (abs(room[0, node]) > _NOISE * room[1, node]))


@kernel
def greedy_edges(
    tree: Tree, trail: Trail, pool: Pool, weight: Floats, edges: Indices, left: Floats
) -> int:
    """List and count the arcs of a greedy plan from rows to columns. Write the mass `left`."""
    nodes, count = weight.size, pool.cost.size
    forest = Forest(edges[0], edges[1], np.empty(nodes), left, np.empty(nodes, np.uint32))
    room = Room(tree, trail, pool, forest, np.empty(2 * count, np.uint32))
    return fill_greedily(weight, weight[:0], room, count, None)
