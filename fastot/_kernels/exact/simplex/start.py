"""A first basis: a greedy plan on the pool's arcs, joined into a strongly feasible tree."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.disjoint import find_leader
from fastot._kernels.base.types import Floats, Indices, signed
from fastot._kernels.exact.simplex.pool import Pool, reduced_cost
from fastot._kernels.exact.simplex.tree import Tree, count_sizes
from fastot._kernels.model.block import Block, cost_at
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, stopped

_NONE = np.uint32(0xFFFFFFFF)


class Forest(NamedTuple):
    """The arcs chosen so far, and scratch to join them. Each array has an entry for each node."""

    flow: Floats
    left: Floats  # each node's mass that no arc carries yet
    row: Indices
    column: Indices
    leader: Indices  # union-find over the nodes
    part: Indices  # each node's leader, once the mass is placed
    linked: Indices  # for each part: whether it has its arc towards the root
    stack: Indices
    ranking: Indices  # as long as twice the pool's arcs, and as three times the nodes


class Quotas(NamedTuple):
    """The flows of an earlier plan. Arc k of the pool draws on ``left[owner[k]]``.

    Arcs beyond the end of `owner` have no limit.
    """

    owner: Indices
    left: Floats


@helper
def _rank(pool: Pool, count: int, price: Floats, ranked: Indices, buckets: Indices) -> None:
    """Sort the arcs roughly by reduced cost, with one counting pass."""
    least, mean = np.inf, 0.0
    for arc in range(count):
        reduced = reduced_cost(pool, price, arc)
        least, mean = min(least, reduced), mean + reduced / count
    last = buckets.size - 1
    scale = 0.5 * last / (mean - least)
    for k in range(buckets.size):
        buckets[k] = 0
    keys = ranked[count:]
    for arc in range(count):
        key = (reduced_cost(pool, price, arc) - least) * scale
        keys[arc] = int(key) if 0 <= key < last else last
        buckets[keys[arc]] += 1
    filled = 0
    for k in range(buckets.size):
        buckets[k], filled = filled, filled + buckets[k]
    for arc in range(count):
        ranked[buckets[keys[arc]]] = arc
        buckets[keys[arc]] += 1


@inline
def clear_forest(forest: Forest, weight: Floats) -> None:
    for node in range(weight.size):
        forest.left[node], forest.leader[node] = weight[node], node


@inline
def join(forest: Forest, arcs: int, row: int, column: int, flow: float) -> int:
    """Add an arc to the forest's `arcs`, unless it would close a cycle. Return their number."""
    one = find_leader(forest.leader, np.uint32(row))
    other = find_leader(forest.leader, np.uint32(column))
    if one == other:
        return arcs
    forest.row[arcs], forest.column[arcs], forest.flow[arcs] = row, column, flow
    forest.left[row] -= flow
    forest.left[column] -= flow
    forest.leader[one] = other
    return arcs + 1


@helper
def place_rest(team: Team, block: Block, price: Floats, forest: Forest, arcs: int) -> int:
    """Pair what the pool could not place: each node of the larger side takes its best partners."""
    n, left, unfilled, count = block.rows.size, forest.left, forest.stack, 0
    rows, columns = range(n), range(n, left.size)
    by_rows = 2 * len(rows) >= len(columns)
    for node in columns if by_rows else rows:
        unfilled[count] = node
        count += left[node] > 0
    for node in rows if by_rows else columns:
        while left[node] > 0 and count > 0:
            least, best = np.inf, 0
            candidates = 1 if stopped(team) else count  # After Ctrl-C, any valid tree will do.
            for k in range(candidates):
                row, column = min(node, signed(unfilled[k])), max(node, signed(unfilled[k]))
                reduced = cost_at(block, row, column - n) + (price[column] - price[row])
                if reduced < least:
                    least, best = reduced, k
            other = signed(unfilled[best])
            flow = min(left[node], left[other])
            arcs = join(forest, arcs, min(node, other), max(node, other), flow)
            if left[other] == 0:
                count -= 1
                unfilled[best] = unfilled[count]
    return arcs


@inline
def heaviest(mass: Floats) -> int:
    best = 0
    for k in range(mass.size):
        best = k if mass[k] > mass[best] else best
    return best


@inline
def heaviest_column(tree: Tree) -> int:
    """The root of every tree. It takes the rounding of all masses, and hardly notices."""
    return tree.n_rows + heaviest(tree.weight[tree.n_rows :])


@helper
def root_forest(forest: Forest, root: int, tree: Tree) -> None:
    """Turn the spanning forest into the tree, but for its costs, by a walk from `root`."""
    nodes, links, stack = tree.order.size, forest.ranking, forest.stack
    first, following = links[:nodes], links[nodes:]  # Arc k has the ends 2k and 2k + 1.
    for node in range(nodes):
        first[node] = _NONE
    for end in range(2 * nodes - 2):
        owner = forest.column[end >> 1] if end & 1 else forest.row[end >> 1]
        following[end], first[owner] = first[owner], end
    tree.parent[root], tree.flow[root], tree.cost[root] = root, 0.0, 0.0
    stack[0], height = root, 1
    for place in range(nodes):
        height -= 1
        owner = stack[height]
        tree.order[place], tree.place[owner] = owner, place
        link = first[owner]
        while link != _NONE:
            row, column = forest.row[link >> 1], forest.column[link >> 1]
            child = row if link & 1 else column
            if child != tree.parent[owner]:
                tree.parent[child], tree.flow[child] = owner, forest.flow[link >> 1]
                stack[height] = child
                height += 1
            link = following[link]
    count_sizes(tree)


@helper
def fill_greedily(tree: Tree, pool: Pool, count: int, forest: Forest, quotas: Quotas) -> int:
    """Fill `count` arcs of the pool, cheap ones under `tree.price` first. Return how many got mass.

    Each arc uses up its row, its column or its quota, and a cycle would need all three again, so
    they form a forest. Under quotas, no mass is left over to travel far.
    """
    clear_forest(forest, tree.weight)
    _rank(pool, count, tree.price, forest.ranking, forest.stack)
    arcs = 0
    for arc in forest.ranking[:count]:
        row, column = pool.row[arc], pool.column[arc]
        flow = min(forest.left[row], forest.left[column])
        if arc < quotas.owner.size:
            flow = min(flow, quotas.left[quotas.owner[arc]])
            quotas.left[quotas.owner[arc]] -= flow
        if flow > 0:
            arcs = join(forest, arcs, signed(row), signed(column), flow)
    return arcs


@helper
def build_basis(
    block: Block, tree: Tree, pool: Pool, count: int, forest: Forest, arcs: int
) -> None:
    """Join a forest of so many `arcs`, which `fill_greedily` has begun, into the tree."""
    n, nodes, left = tree.n_rows, tree.order.size, forest.left
    # Rounding can leave light bins unserved. The heaviest bins take them, and hardly notice.
    heaviest_row, root = heaviest(tree.weight[:n]), heaviest_column(tree)
    for node in range(nodes):
        if left[node] > 0 and left[node] == tree.weight[node]:
            source, target = (node, root) if node < n else (heaviest_row, node)
            arcs = join(forest, arcs, source, target, left[node])

    # Every part but the root's gets one empty arc, from one of its rows towards the root.
    part, linked = forest.part, forest.linked
    for node in range(nodes):
        part[node], linked[node] = find_leader(forest.leader, np.uint32(node)), False
    linked[part[root]] = True
    for arc in forest.ranking[:count]:
        if arcs == nodes - 1:
            break
        row, before = pool.row[arc], arcs
        if not linked[part[row]]:
            arcs = join(forest, arcs, signed(row), signed(pool.column[arc]), 0.0)
            linked[part[row]] = arcs > before
    for node in range(n):
        if not linked[part[node]]:
            arcs = join(forest, arcs, node, root, 0.0)
            linked[part[node]] = True

    root_forest(forest, root, tree)
    for child in tree.order[1:]:
        ends = signed(child), signed(tree.parent[child])
        tree.cost[child] = cost_at(block, min(ends), max(ends) - n)
