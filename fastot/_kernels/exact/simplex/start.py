"""A first basis: a greedy plan on the pool's arcs, joined into a strongly feasible tree."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.disjoint import find_leader
from fastot._kernels.base.types import Floats, Indices, signed
from fastot._kernels.exact.simplex.pool import Pool, reduced_cost
from fastot._kernels.exact.simplex.tree import Trail, Tree, count_sizes
from fastot._kernels.model.block import Block, cost_at
from fastot._runtime.compile import helper, inline
from fastot._runtime.team import Team, stopped

_NONE = np.uint32(0xFFFFFFFF)


class Forest(NamedTuple):
    """The arcs chosen so far. Each array has room for all nodes."""

    row: Indices
    column: Indices
    flow: Floats
    left: Floats  # each node's mass that no arc carries yet
    leader: Indices  # union-find over the nodes


class Room(NamedTuple):
    tree: Tree
    trail: Trail
    pool: Pool
    forest: Forest
    ranking: Indices  # as long as twice the pool's arcs, and as three times the nodes


class Quotas(NamedTuple):
    """The flows of a coarser plan. Arc k of the pool draws on ``left[owner[k]]``."""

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
def join(forest: Forest, arcs: int, row: int, column: int, flow: float) -> int:
    forest.row[arcs], forest.column[arcs], forest.flow[arcs] = row, column, flow
    forest.left[row] -= flow
    forest.left[column] -= flow
    forest.leader[find_leader(forest.leader, np.uint32(row))] = find_leader(
        forest.leader, np.uint32(column)
    )
    return arcs + 1


@helper
def _place_rest(
    team: Team, block: Block, price: Floats, forest: Forest, arcs: int, unfilled: Indices
) -> int:
    """Pair what the pool could not place: each node of the larger side takes its best partners."""
    n, left, count = block.rows.size, forest.left, 0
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


@helper
def root_forest(forest: Forest, root: int, tree: Tree, links: Indices, stack: Indices) -> None:
    """Turn the spanning forest into the tree, but for its costs, by a walk from `root`."""
    nodes = tree.order.size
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
def fill_greedily(a: Floats, b: Floats, room: Room, count: int, quotas: Quotas | None) -> int:
    """Fill `count` arcs of the pool, cheap ones under `tree.price` first. Return how many got mass.

    Each arc uses up its row, its column or its quota, and a cycle would need all three again, so
    they form a forest. Under quotas, no mass is left over to travel far.
    """
    tree, trail, pool, forest, ranking = room
    for node in range(a.size + b.size):
        forest.left[node] = a[node] if node < a.size else b[node - a.size]
        forest.leader[node] = node
    _rank(pool, count, tree.price, ranking, trail.moved)
    arcs = 0
    for arc in ranking[:count]:
        row, column = pool.row[arc], pool.column[arc]
        flow = min(forest.left[row], forest.left[column])
        if quotas is not None:
            flow = min(flow, quotas.left[quotas.owner[arc]])
            quotas.left[quotas.owner[arc]] -= flow
        if flow > 0:
            arcs = join(forest, arcs, signed(row), signed(column), flow)
    return arcs


@helper
def build_basis(
    team: Team, block: Block, a: Floats, b: Floats, room: Room, count: int, quotas: Quotas | None
) -> None:
    """Build a basis from the greedy plan on `count` arcs of the pool."""
    (tree, trail, _, forest, ranking), arcs = room, fill_greedily(a, b, room, count, quotas)
    if quotas is None:
        arcs = _place_rest(team, block, tree.price, forest, arcs, trail.moved)
    root_forest(forest, _span(a, b, room, count, arcs), tree, ranking, trail.moved)
    for node in tree.order[1:]:
        ends = signed(node), signed(tree.parent[node])
        tree.cost[node] = cost_at(block, min(ends), max(ends) - a.size)


@inline
def _span(a: Floats, b: Floats, room: Room, count: int, arcs: int) -> int:
    """Join a forest that carries the mass into one tree, and return its root."""
    _, trail, pool, forest, ranking = room
    n, nodes, left, ranked = a.size, a.size + b.size, forest.left, ranking[:count]
    # Rounding can leave light bins unserved. The heaviest bins take them, and hardly notice.
    heaviest_row, root = heaviest(a), n + heaviest(b)
    for node in range(nodes):
        if left[node] > 0 and left[node] == (a[node] if node < n else b[node - n]):
            source, target = (node, root) if node < n else (heaviest_row, node)
            if find_leader(forest.leader, np.uint32(source)) != find_leader(
                forest.leader, np.uint32(target)
            ):
                arcs = join(forest, arcs, source, target, left[node])

    # Every part but the root's gets one empty arc, from one of its rows towards the root.
    part, linked = trail.from_row, trail.from_column
    for node in range(nodes):
        part[node], linked[node] = find_leader(forest.leader, np.uint32(node)), False
    linked[part[root]] = True
    for arc in ranked:
        if arcs == nodes - 1:
            break
        row, column = pool.row[arc], pool.column[arc]
        if not linked[part[row]] and find_leader(forest.leader, row) != find_leader(
            forest.leader, column
        ):
            arcs = join(forest, arcs, signed(row), signed(column), 0.0)
            linked[part[row]] = True
    for node in range(n):
        if not linked[part[node]]:
            arcs = join(forest, arcs, node, root, 0.0)
            linked[part[node]] = True
    return root
