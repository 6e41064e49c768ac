"""The basis of the network simplex: a spanning tree over the rows and columns.

Rows are the nodes 0..n-1 and columns the nodes n..n+m-1. Each node but the root stores the arc
to its parent; every arc runs from its row to its column. The price of row i is f[i] and that of
column j is -g[j], so an arc's reduced cost is ``cost - price[row] + price[column]``, and 0 in
the tree. A subtree is a run of `order`, the nodes in preorder.

In the tree of a *network*, `n_rows` is 0, and any node can be an arc's tail (its "row") or its head
(its "column"). The flow is then negative on the arcs that point away from the root.

Invariant: the tree is strongly feasible. Every arc without flow has its row as the child, so it
points to the root. Hence degenerate pivots never cycle (Cunningham 1976, "A network simplex
method").
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.sums import accumulate
from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._runtime.compile import helper, inline

HEADROOM = 1024.0  # how far the prices may tower over the plan's costs


class Tree(NamedTuple):
    n_rows: int
    parent: Indices
    size: Indices  # of the subtree
    place: Indices  # in `order`
    order: Indices
    flow: Floats
    cost: Floats
    price: Floats  # padded by a vector
    slack: Floats  # the rounding of each price
    supply: Floats  # what leaves each node
    weight: Floats  # the mass from which that was rounded


class Trail(NamedTuple):
    """Scratch for the steps on a tree, with room for all nodes in each array."""

    from_row: Indices
    from_column: Indices
    moved: Indices
    spare: Floats  # padded like the prices
    flow: Floats  # the tree's, without their rounding


@inline
def set_masses(tree: Tree, a: Floats, b: Floats) -> None:
    for node in range(tree.order.size):
        tree.supply[node] = a[node] if node < a.size else -b[node - a.size]
        tree.weight[node] = abs(tree.supply[node])


@inline
def _path_to_apex(tree: Tree, node: np.uint32, other: np.uint32, path: Indices) -> int:
    """List the nodes from `node` up to, and without, the first one whose subtree has `other`."""
    target, length = tree.place[other], 0
    while np.uint32(target - tree.place[node]) >= tree.size[node]:
        path[length] = node
        length += 1
        node = tree.parent[node]
    return length


@inline
def _push(tree: Tree, path: Indices, amount: float) -> None:
    """Add `amount` to the flow on a path's first arc, take it from the second, and so on."""
    for k in range(path.size):
        tree.flow[path[k]] += amount
        amount = -amount


@inline
def push_round(tree: Tree, row_path: Indices, column_path: Indices) -> tuple[float, bool, int]:
    """Send all that can go round an entering arc's cycle, given the paths up from its two ends.

    Return the amount, whether the leaving arc is on the column's path, and its place on its path.
    """
    # Flow falls on every other arc of both paths. Of those that run dry first, the last one on
    # the way apex -> row -> column -> apex leaves, which keeps the invariant.
    row_room, row_cut = np.inf, 0
    for k in range(0, row_path.size, 2):
        flow = tree.flow[row_path[unsigned(k)]]
        row_cut = k if flow < row_room else row_cut
        row_room = min(flow, row_room)
    column_room, column_cut = np.inf, 0
    for k in range(0, column_path.size, 2):
        flow = tree.flow[column_path[unsigned(k)]]
        column_cut = k if flow <= column_room else column_cut
        column_room = min(flow, column_room)
    amount = min(row_room, column_room)
    if amount > 0:
        _push(tree, row_path, -amount)
        _push(tree, column_path, -amount)
    on_column_path = column_room <= row_room
    return amount, on_column_path, column_cut if on_column_path else row_cut


@inline
def push_round_network(
    tree: Tree, row_path: Indices, column_path: Indices
) -> tuple[float, bool, int]:
    """`push_round` where the arcs of a path do not alternate."""
    row_room, row_cut = np.inf, 0
    for k in range(row_path.size):
        flow = tree.flow[row_path[unsigned(k)]]
        room = flow if flow >= 0 else np.inf
        row_cut, row_room = k if room < row_room else row_cut, min(room, row_room)
    column_room, column_cut = np.inf, 0
    for k in range(column_path.size):
        flow = tree.flow[column_path[unsigned(k)]]
        room = -flow if flow < 0 else np.inf
        column_cut, column_room = k if room <= column_room else column_cut, min(room, column_room)
    amount = min(row_room, column_room)
    if amount > 0:
        for node in row_path:
            tree.flow[node] -= amount
        for node in column_path:
            tree.flow[node] += amount
    on_column_path = column_room <= row_room
    return amount, on_column_path, column_cut if on_column_path else row_cut


@inline
def points_up(tree: Tree, node: np.uint32) -> np.bool_:
    """Whether the node is the tail of the arc to its parent."""
    return node < tree.n_rows if tree.n_rows else tree.flow[node] >= 0


@inline
def count_sizes(tree: Tree) -> None:
    """Derive the sizes of the subtrees from the preorder."""
    for node in range(tree.order.size):
        tree.size[node] = 1
    for place in range(tree.order.size - 1, 0, -1):
        node = tree.order[unsigned(place)]
        tree.size[tree.parent[node]] += tree.size[node]


@inline
def order_nodes(tree: Tree, root: int) -> bool:
    """List each node after its parent, though not in preorder. Return whether they form a tree."""
    nodes, children = tree.order.size, tree.size
    for node in range(nodes):
        children[node] = 0
    for node in range(nodes):  # The root counts as its own child, so it comes last.
        children[tree.parent[node]] += 1
    free = nodes - 1  # Written always and kept by counting: no branch to mispredict.
    for node in range(nodes):
        tree.order[unsigned(free)] = node
        free -= children[node] == 0
    for place in range(nodes - 1, 0, -1):
        if place <= free:
            return False
        parent = tree.order[unsigned(free)] = tree.parent[tree.order[unsigned(place)]]
        children[parent] -= 1
        free -= children[parent] == 0
    tree.order[0] = root
    return True


@helper
def sum_subtrees(tree: Tree, values: Floats, sums: Floats, lost: Floats) -> None:
    """Sum the nodes' `values` over each subtree, with compensation."""
    for node in range(tree.order.size):
        sums[node], lost[node] = values[node], 0.0
    for place in range(tree.order.size - 1, 0, -1):
        node = tree.order[unsigned(place)]
        parent = tree.parent[node]
        sums[parent], lost[parent] = accumulate(sums[parent], lost[parent] + lost[node], sums[node])
        sums[node] += lost[node]


@inline
def _resize(tree: Tree, nodes: Indices, change: int) -> None:
    for k in range(nodes.size):
        tree.size[nodes[k]] += change


@inline
def _shift_prices(tree: Tree, nodes: Indices, change: float) -> None:
    for k in range(nodes.size):
        tree.price[nodes[k]] += change


@inline
def _copy(source: Indices, start: int, stop: int, target: Indices, at: int) -> int:
    for k in range(stop - start):
        target[unsigned(at + k)] = source[unsigned(start + k)]
    return at + stop - start


@inline
def _reroot(
    tree: Tree, stem: Indices, moved: Indices, parent: int, flow: float, cost: float
) -> None:
    """Turn the subtree of ``stem[-1]`` to hang from `parent` by ``stem[0]``; list it in `moved`."""
    total = signed(tree.size[stem[stem.size - 1]])
    count = 0
    inner_start = inner_stop = signed(tree.place[stem[0]])
    for k in range(stem.size):
        node = stem[k]
        start = signed(tree.place[node])
        stop = start + signed(tree.size[node])
        tree.size[node] = total - count
        count = _copy(tree.order, start, inner_start, moved, count)
        count = _copy(tree.order, inner_stop, stop, moved, count)
        inner_start, inner_stop = start, stop
        tree.parent[node], parent = parent, signed(node)
        tree.flow[node], flow = flow, tree.flow[node]
        tree.cost[node], cost = cost, tree.cost[node]


@inline
def _splice(tree: Tree, moved: Indices, start: int, target: int) -> None:
    """Take the run at `start` out of the preorder, and put `moved` in before position `target`."""
    order, place, count = tree.order, tree.place, moved.size
    if target <= start:
        for k in range(start - target):
            node = order[unsigned(start - 1 - k)]
            order[unsigned(start - 1 - k + count)] = node
            place[node] = start - 1 - k + count
    else:
        target -= count
        for k in range(target - start):
            node = order[unsigned(start + count + k)]
            order[unsigned(start + k)] = node
            place[node] = start + k
    for k in range(count):
        order[unsigned(target + k)] = moved[k]
        place[moved[k]] = target + k


@inline
def pivot(
    tree: Tree, trail: Trail, row: np.uint32, column: np.uint32, cost: float, reduced: float
) -> None:
    """Bring the arc from `row` to `column` (nodes) into the tree; `reduced` is negative."""
    row_path = trail.from_row[: _path_to_apex(tree, row, column, trail.from_row)]
    column_path = trail.from_column[: _path_to_apex(tree, column, row, trail.from_column)]
    amount, on_column_path, cut = push_round(tree, row_path, column_path)
    if on_column_path:
        path, other_path, parent, shift = column_path, row_path, row, -reduced
    else:
        path, other_path, parent, shift = row_path, column_path, column, reduced
    start, count = signed(tree.place[path[cut]]), signed(tree.size[path[cut]])
    if 2 * count <= tree.order.size:  # Only differences of prices count: move the smaller side.
        _shift_prices(tree, tree.order[start : start + count], shift)
    else:
        _shift_prices(tree, tree.order[:start], -shift)
        _shift_prices(tree, tree.order[start + count :], -shift)

    # The subtree becomes its new parent's last or first child, whichever is the shorter way.
    end = signed(tree.place[parent]) + signed(tree.size[parent])
    target = end if end <= start else signed(tree.place[parent]) + 1
    _resize(tree, path[cut + 1 :], -count)
    _resize(tree, other_path, count)
    _reroot(tree, path[: cut + 1], trail.moved, signed(parent), amount, cost)
    _splice(tree, trail.moved[:count], start, target)


@helper
def recompute_prices(tree: Tree, ceiling: float, tail: Floats) -> None:
    """Derive the prices from the tree's costs, capped at `ceiling`, to the last bit.

    The sums are compensated, with their low parts in `tail`. A reduced cost below
    ``-(slack[row] + slack[column])`` is then negative for certain.
    """
    root, slack = tree.order[0], tree.slack
    tree.price[root] = tail[root] = slack[root] = 0.0
    for node in tree.order[1:]:
        parent = tree.parent[node]
        above = tree.price[parent]
        step = min(tree.cost[node], ceiling) * (1.0 if points_up(tree, node) else -1.0)
        head, low = accumulate(above, tail[parent], step)
        tree.price[node] = head + low
        tail[node] = low - (tree.price[node] - head)
        slack[node] = slack[parent] + 2.0**-100 * (abs(above) + abs(step))
    for node in range(tree.order.size):
        slack[node] += 2.0**-49 * abs(tree.price[node])
