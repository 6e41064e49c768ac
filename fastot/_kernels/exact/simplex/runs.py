"""Pivots for large trees, at a price of about the square root of their size.

A pivot shifts the prices of a subtree and moves it in the preorder, and subtrees are a fair share
of all nodes. So for a round of pivots, the preorder gives way to the tree's Euler tour: the closed
walk that takes each arc once down and once up. The tour is a linked ring of *runs* of steps. A
subtree is a stretch of runs, moving it changes six links, and a price is the node's own plus the
offset of its run. Each pivot cuts a few runs in two, so the tour is laid afresh after each round.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.pieces import split
from fastot._kernels.base.types import Floats, Indices, Ints, signed, unsigned
from fastot._kernels.exact.simplex.pool import TRUSTED, Pool, best_certain
from fastot._kernels.exact.simplex.tree import (
    Trail,
    Tree,
    count_sizes,
    push_round,
    push_round_network,
    recompute_prices,
)
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, stopped

_RUN = 128  # steps, in a tour that is freshly laid
_RUNS_A_PIVOT = 6  # four cuts, and the two steps along the new arc


class Tour(NamedTuple):
    """A step stays in the tour when its arc leaves the tree, as a mere visit to its head."""

    head: Indices  # for each step: the node that it reaches
    run: Indices  # for each step
    down: Indices  # for each node: the step from its parent
    up: Indices  # the step back
    home: Indices  # a step that reaches it, for the whole round
    label: Indices  # the run of that step
    first: Indices  # for each run: its steps are first..stop
    stop: Indices
    after: Indices  # the next run
    before: Indices
    offset: Floats
    n_runs: Indices  # its only entry counts them


@allocating
def _tour_space(nodes: int, round_length: int) -> Tour:
    steps, runs = 2 * (nodes + round_length), 2 * nodes // _RUN + 1 + _RUNS_A_PIVOT * round_length
    head, run = split(np.empty(2 * steps, np.uint32), 2, steps)
    down, up, home, label = split(np.empty(4 * nodes, np.uint32), 4, nodes)
    first, stop, after, before = split(np.empty(4 * runs, np.uint32), 4, runs)
    offset, n_runs = np.empty(runs), np.empty(1, np.uint32)
    return Tour(head, run, down, up, home, label, first, stop, after, before, offset, n_runs)


@inline
def _link(tour: Tour, run: int, following: int) -> None:
    tour.after[unsigned(run)], tour.before[unsigned(following)] = following, run


@helper
def _lay(tree: Tree, tour: Tour) -> None:
    """Write the tour of the tree's preorder."""
    steps = 2 * tree.order.size
    tour.down[tree.order[0]] = 1
    for place in range(tree.order.size):
        node = tree.order[place]
        parent = tree.parent[node]
        down = signed(tour.down[parent]) + 2 * (place - signed(tree.place[parent])) - 1
        up = down + 2 * signed(tree.size[node]) - 1
        tour.down[node], tour.up[node], tour.home[node] = down, up, down
        tour.head[unsigned(down)], tour.head[unsigned(up)] = node, parent
        tour.label[node] = down // _RUN
    for step in range(steps):
        tour.run[step] = step // _RUN
    runs = (steps - 1) // _RUN + 1
    for run in range(runs):
        tour.first[run], tour.stop[run] = run * _RUN, min((run + 1) * _RUN, steps)
        tour.offset[run] = 0.0
        _link(tour, run, (run + 1) % runs)
    tour.n_runs[0] = runs


@helper
def _read_preorder(tree: Tree, tour: Tour) -> None:
    run, count, last = 0, 0, tree.order.size - 1
    while count <= last:
        for step in range(signed(tour.first[run]), signed(tour.stop[run])):
            node = tour.head[unsigned(step)]
            if count <= last:
                tree.order[unsigned(count)] = node
            count += tour.down[node] == step
        run = signed(tour.after[run])
    for place in range(last + 1):
        tree.place[tree.order[place]] = place
    count_sizes(tree)


@inline
def _new_run(tour: Tour, first: int, stop: int, offset: float) -> int:
    run = signed(tour.n_runs[0])
    tour.n_runs[0] += 1
    tour.first[run], tour.stop[run], tour.offset[run] = first, stop, offset
    for step in range(first, stop):
        tour.run[unsigned(step)] = run
    return run


@helper
def _cut_before(tour: Tour, run: int, step: int) -> int:
    """Let `run` end before `step`, which is in it or just past it. Return the next run."""
    stop = signed(tour.stop[run])
    if step < stop:
        new = _new_run(tour, step, stop, tour.offset[run])
        tour.stop[run] = step
        _link(tour, new, signed(tour.after[run]))
        _link(tour, run, new)
        for node in tour.head[step:stop]:
            tour.label[node] = tour.run[tour.home[node]]
    return signed(tour.after[run])


@inline
def _run_from(tour: Tour, step: int) -> int:
    run = signed(tour.run[step])
    return run if tour.first[run] == step else _cut_before(tour, run, step)


@inline
def _run_until(tour: Tour, step: int) -> int:
    run = signed(tour.run[step])
    _cut_before(tour, run, step + 1)
    return run


@helper
def _move_subtree(tour: Tour, top: int, child: int, parent: int, shift: float, step: int) -> None:
    """Move the subtree of `top` to hang from `parent` by `child`, with a new `step` down and up."""
    start, past = _run_from(tour, signed(tour.down[top])), _run_from(tour, signed(tour.up[top]))
    inner = _run_until(tour, signed(tour.home[child]))
    outer = _run_until(tour, signed(tour.home[parent]))
    run = unsigned(start)
    while run != unsigned(past):
        tour.offset[run] += shift
        run = unsigned(tour.after[run])
    # Close both parts into rings, then open them at the ends of the new arc.
    last = signed(tour.before[past])
    _link(tour, signed(tour.before[start]), past)
    _link(tour, last, start)
    tour.head[step], tour.head[step + 1] = child, parent
    down, up = _new_run(tour, step, step + 1, 0.0), _new_run(tour, step + 1, step + 2, 0.0)
    _link(tour, down, signed(tour.after[inner]))
    _link(tour, up, signed(tour.after[outer]))
    _link(tour, outer, down)
    _link(tour, inner, up)


@inline
def paths_to_apex(
    tree: Tree, trail: Trail, row: np.uint32, column: np.uint32, stamp: int
) -> tuple[int, int]:
    """List the paths from both ends up to their apex, and return their lengths without it."""
    seen, k = trail.moved, unsigned(0)
    while True:
        trail.from_row[k], trail.from_column[k] = row, column
        if seen[row] == stamp + 1:
            return signed(k), _position(trail.from_column, row)
        seen[row] = stamp
        if seen[column] == stamp:
            return _position(trail.from_row, column), signed(k)
        seen[column] = stamp + 1
        row, column, k = tree.parent[row], tree.parent[column], k + unsigned(1)


@inline
def _position(path: Indices, node: np.uint32) -> int:
    k = unsigned(0)
    while path[k] != node:
        k += unsigned(1)
    return signed(k)


@inline
def _pivot(
    tree: Tree, trail: Trail, tour: Tour, pool: Pool, arc: int, reduced: float, turn: int
) -> None:
    """Make the pivot that is number `turn` of its round."""
    row, column, cost = pool.row[arc], pool.column[arc], pool.cost[arc]
    rise, fall = paths_to_apex(tree, trail, row, column, 2 * turn + 1)
    paths = trail.from_row[:rise], trail.from_column[:fall]
    if tree.n_rows:
        (flow, on_column_path, cut), sign = push_round(tree, *paths), 1.0
    else:
        (flow, on_column_path, cut), sign = push_round_network(tree, *paths), -1.0
    if on_column_path:
        stem, parent, shift, flow = trail.from_column[: cut + 1], row, -reduced, sign * flow
    else:
        stem, parent, shift = trail.from_row[: cut + 1], column, reduced
    step = 2 * (tree.order.size + turn)
    _move_subtree(tour, signed(stem[cut]), signed(stem[0]), signed(parent), shift, step)
    down, up = np.uint32(step), np.uint32(step + 1)
    for node in stem:  # Each arc of the stem turns round, and passes to the next node.
        tree.parent[node], parent = parent, node
        tree.flow[node], flow = flow, sign * tree.flow[node]
        tree.cost[node], cost = cost, tree.cost[node]
        tour.down[node], tour.up[node], down, up = down, up, tour.up[node], tour.down[node]


@inline
def _price(tree: Tree, tour: Tour, node: np.uint32) -> float:
    return tree.price[node] + tour.offset[tour.label[node]]


@allocating
def _region(pool: Pool, regions: Ints, k: int) -> Pool:
    first, stop = regions[k, 0], regions[k, 1]
    return Pool(pool.row[first:stop], pool.column[first:stop], pool.cost[first:stop])


@inline
def _next_trusted(
    tree: Tree, tour: Tour, pool: Pool, start: int, rounding: float
) -> tuple[int, int]:
    """The best clearly negative arc of the first batch that has one, or -1; and where to go on."""
    count, searched, least, best = pool.cost.size, 0, 0.0, -1
    batch = max(16, int(np.sqrt(count) / 2))
    while best < 0 and searched < count:
        stop = min(start + batch, count)
        for arc in range(start, stop):
            row, column = pool.row[unsigned(arc)], pool.column[unsigned(arc)]
            reduced = pool.cost[unsigned(arc)] - _price(tree, tour, row)
            reduced += _price(tree, tour, column)
            if reduced < least and reduced < -(tree.slack[row] + tree.slack[column] + rounding):
                least, best = reduced, arc
        searched += stop - start
        start = stop if stop < count else 0
    return best, start


@inline
def _allow_for_ties(tree: Tree, ceiling: float) -> None:
    """Widen the slack by the rounding of the plan's costs, which adds up along a long cycle.

    Moves that tie but for this rounding would each take a round of their own.
    """
    paid = moved = 0.0
    for node in range(tree.order.size):
        paid += abs(tree.flow[node] * min(tree.cost[node], ceiling))
        moved += abs(tree.flow[node])
    for node in range(tree.order.size if moved else 0):
        tree.slack[node] += 2.0**-47 * (paid / moved)


@kernel
def pivot_by_tour(
    team: Team, tree: Tree, trail: Trail, arcs: Pool, regions: Ints, ceiling: float
) -> int:
    """As `pivot_on_pool`, with each of the `regions` as the pool in turn.

    A region is the (first, stop) of a run of the `arcs`. Only the last is optimal for certain.
    """
    nodes, last = tree.order.size, len(regions) - 1
    round_length = int(6 * np.sqrt(nodes))
    tour = _tour_space(nodes, round_length)
    pivots = k = start = 0
    while k <= last and not stopped(team):
        recompute_prices(tree, ceiling, trail.spare)
        _allow_for_ties(tree, ceiling)
        arc = -1
        while arc < 0 and k <= last:
            pool = _region(arcs, regions, k)
            arc = best_certain(tree, pool, pool.cost.size)
            if arc < 0:
                k, start = k + 1, 0
        if arc < 0:
            break
        _lay(tree, tour)
        for node in range(nodes):
            trail.moved[node] = 0  # the stamps of `paths_to_apex`
        # The nodes' own prices never change, so they err only once for each new arc, by `drift` in
        # all. Offsets are rounded again and again, but are only as large as the shifts.
        drift = largest_shift = 0.0
        for turn in range(round_length):
            row, column = pool.row[arc], pool.column[arc]
            reduced = min(pool.cost[arc], ceiling) - _price(tree, tour, row)
            reduced += _price(tree, tour, column)
            _pivot(tree, trail, tour, pool, arc, reduced, turn)
            pivots += 1
            drift += (tree.slack[row] + tree.slack[column]) / 4
            largest_shift = max(largest_shift, -reduced)
            rounding = drift + TRUSTED * largest_shift
            arc, start = _next_trusted(tree, tour, pool, start, rounding)
            while arc < 0 and k < last:
                k += 1
                pool = _region(arcs, regions, k)
                arc, start = _next_trusted(tree, tour, pool, 0, rounding)
            if arc < 0 or stopped(team):
                break
        _read_preorder(tree, tour)
    return pivots
