"""Shortest paths in a graph, by Dijkstra's search, and the paths of a flow."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.heap import Heap, pop, push
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Bools, Floats, Indices, Ints, signed, unsigned
from fastot._kernels.model.network import Network, arcs_from
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, claims, spread, stopped

SOURCES_A_SWEEP = WIDTH
SWEEPS_A_SEARCH = 10  # take as long as a search of the whole graph


class PathSearch(NamedTuple):
    heap: Heap
    distance: Floats
    via: Indices  # the node before each on its path; a start has itself
    order: Indices  # in which the nodes were settled
    is_wanted: Bools


@allocating
def _new_search(graph: Network, wanted: Indices) -> PathSearch:
    nodes, room = graph.starts.size, graph.starts.size + graph.heads.size
    heap, is_wanted = Heap(np.empty(room), np.empty(room, np.uint32)), np.zeros(nodes, np.bool_)
    for node in wanted:
        is_wanted[node] = True
    via, order = np.empty(nodes, np.uint32), np.empty(nodes, np.uint32)
    return PathSearch(heap, np.full(nodes, np.inf), via, order, is_wanted)


@inline
def _offer(search: PathSearch, size: int, node: int, distance: float, via: int) -> int:
    if not distance < search.distance[unsigned(node)]:
        return size
    search.distance[unsigned(node)], search.via[unsigned(node)] = distance, via
    return push(search.heap, size, distance, node)


@helper
def _settle(graph: Network, search: PathSearch, size: int, wanted: int) -> tuple[int, int]:
    """Go on until so many `wanted` nodes are settled. Count all that are, and the heap's rest."""
    count = 0
    while size and wanted:
        distance, node, size = pop(search.heap, size)
        if distance == search.distance[unsigned(node)]:
            search.order[unsigned(count)], count = node, count + 1
            wanted -= search.is_wanted[unsigned(node)]
            for arc in arcs_from(graph, node):
                head, length = signed(graph.heads[unsigned(arc)]), graph.costs[unsigned(arc)]
                size = _offer(search, size, head, distance + length, node)
    return count, size


@inline
def _forget(search: PathSearch, count: int, size: int) -> None:
    for node in search.order[:count]:
        search.distance[node] = np.inf
    for node in search.heap.nodes[:size]:
        search.distance[node] = np.inf


class Requests(NamedTuple):
    """Rows of tables of shortest paths. Those from ``starts[k]`` on lead from ``sources[k]``."""

    sources: Indices
    starts: Ints
    targets: Indices
    rows: Ints  # (rows, 4): the first and the stop of its targets, its place in `out` and its step
    out: Floats


@helper
def _sweep(back: Network, sources: Indices, lanes: Floats, budget: int) -> int:
    """Find the paths from a source in each lane, by Bellman and Ford's sweeps over all arcs.

    Return how many sweeps that took, or 0 if more than the `budget`. The bits are a search's.
    """
    nodes = back.starts.size
    vectors.fill(lanes, np.inf)
    for lane in range(sources.size):
        lanes[WIDTH * sources[lane] + lane] = 0.0
    for sweep in range(budget):
        changed = 0
        for k in range(nodes):
            node = nodes - 1 - k if sweep & 1 else k
            least = former = load(lanes, WIDTH * node)
            for arc in arcs_from(back, node):
                tail = signed(back.heads[unsigned(arc)])
                least = simd.minimum(load(lanes, WIDTH * tail) + back.costs[unsigned(arc)], least)
            store(lanes, WIDTH * node, least)
            changed |= simd.mask_less(least, former)
        if not changed:
            return sweep + 1
    return 0


@inline
def _answer(wanted: Requests, k: int, distances: Floats, stride: int) -> None:
    for row in wanted.rows[wanted.starts[k] : wanted.starts[k + 1]]:
        for place, node in enumerate(wanted.targets[row[0] : row[1]]):
            wanted.out[unsigned(row[2] + place * row[3])] = distances[unsigned(stride * node)]


@inline
def _mark(wanted: Requests, k: int, marks: Bools, mark: bool) -> int:
    """Give this mark to the targets of source k, and count them."""
    count = 0
    for row in wanted.rows[wanted.starts[k] : wanted.starts[k + 1]]:
        for node in wanted.targets[row[0] : row[1]]:
            count, marks[node] = count + (marks[node] != mark), mark
    return count


@helper
def _search_from(graph: Network, wanted: Requests, k: int, search: PathSearch) -> int:
    """Answer the requests of source k. Count the nodes that this settled."""
    source, targets = signed(wanted.sources[k]), _mark(wanted, k, search.is_wanted, True)
    count, size = _settle(graph, search, _offer(search, 0, source, 0.0, source), targets)
    _answer(wanted, k, search.distance, 1)
    _mark(wanted, k, search.is_wanted, False)
    _forget(search, count, size)
    return count


@allocating
def _worker(
    team: Team, thread: int, job: tuple[Network, Network, Requests, int], counter: Ints
) -> None:
    """It sweeps once its searches have proved to take longer than the sweeps that are `needed`."""
    graph, back, wanted, needed = job
    search, nodes = _new_search(graph, wanted.targets[:0]), graph.starts.size
    lanes, searches, settled = vectors.aligned(WIDTH * nodes * (needed > 0)), 0, 0
    for claimed in claims(team, counter, WIDTH if needed else 1, wanted.sources.size):
        budget = SWEEPS_A_SEARCH * len(claimed) * settled // (nodes * max(searches, 1))
        sources = wanted.sources[claimed.start : claimed.stop]
        is_swept = 0 < needed < budget and _sweep(back, sources, lanes, budget) > 0
        for k in claimed:
            if is_swept:
                _answer(wanted, k, lanes[k - claimed.start :], WIDTH)
            elif not stopped(team):
                searches, settled = searches + 1, settled + _search_from(graph, wanted, k, search)


@kernel
def shortest_paths(
    team: Team, graph: Network, back: Network, wanted: Requests, sweeps: int
) -> bool:
    """`sweeps` is from `count_sweeps`. Return whether that ran to its end."""
    spread(team, _worker, ((graph, back, wanted, sweeps), np.zeros(1, np.int64)))
    return not stopped(team)


@kernel
def count_sweeps(back: Network, sources: Indices) -> int:
    """The sweeps that these WIDTH sources need, or 0 if searches are quicker."""
    lanes = vectors.aligned(WIDTH * back.starts.size)
    return _sweep(back, sources, lanes, SWEEPS_A_SEARCH * WIDTH // 2)


@kernel
def search_length(graph: Network, source: int, targets: Indices) -> int:
    """The nodes that a search settles until it has reached all `targets`."""
    search = _new_search(graph, targets)
    return _settle(graph, search, _offer(search, 0, source, 0.0, source), targets.size)[0]


@kernel
def nearest_starts(
    graph: Network, starts: Indices, offsets: Floats, least: Floats, where: Indices
) -> None:
    """For each node, the least offset plus distance from one of the `starts`, and that one."""
    search, size = _new_search(graph, starts[:0]), 0
    for k in range(starts.size):
        size = _offer(search, size, signed(starts[k]), offsets[k], signed(starts[k]))
    for node in search.order[: _settle(graph, search, size, 1)[0]]:
        via = search.via[node]
        least[node], where[node] = search.distance[node], node if via == node else where[via]


@kernel
def route(team: Team, graph: Network, plan: Network, flow: Floats) -> None:
    """Add to each arc's `flow` the masses of a `plan`, each sent along a shortest path."""
    search, held = _new_search(graph, plan.heads[:0]), np.zeros(graph.starts.size)
    for source in range(plan.starts.size):
        if stopped(team):
            return
        moves = arcs_from(plan, source)
        for move in moves:
            search.is_wanted[plan.heads[move]], held[plan.heads[move]] = True, plan.costs[move]
        count, size = _settle(graph, search, _offer(search, 0, source, 0.0, source), len(moves))
        for place in range(count - 1, -1, -1):
            node = search.order[place]
            if place and held[node]:
                for arc in arcs_from(graph, signed(search.via[node])):
                    flow[arc] += held[node] * (graph.heads[arc] == node)
            held[search.via[node]] += held[node]
            search.is_wanted[node], held[node] = False, 0.0
        _forget(search, count, size)


class _Parcels(NamedTuple):
    """Each node has a linked list of the masses that have come to it."""

    origin: Ints
    mass: Floats
    following: Ints
    first: Ints  # of each node, or -1
    last: Ints


@inline
def _append(parcels: _Parcels, node: int, first: int, last: int) -> None:
    if parcels.first[node] < 0:
        parcels.first[node] = first
    else:
        parcels.following[parcels.last[node]] = first
    parcels.last[node], parcels.following[last] = last, -1


@helper
def _hand_over(parcels: _Parcels, node: int, head: int, amount: float, count: int) -> int:
    """Pass on this `amount` from the front of the node's list. Return the number of all parcels."""
    while amount > 0 and parcels.first[node] >= 0:
        k = parcels.first[node]
        if parcels.mass[k] > amount:
            parcels.origin[count], parcels.mass[count] = parcels.origin[k], amount
            parcels.mass[k] -= amount
            k, count = count, count + 1
        else:
            parcels.first[node] = parcels.following[k]
        amount -= parcels.mass[k]
        _append(parcels, head, k, k)
    return count


@kernel
def trace(flow: Network, origin: Ints, mass: Floats, target: Ints, count: int) -> int:
    """Follow the first `count` masses from their origins along a flow that has no cycle.

    They split on the way, and end at a `target` with no arcs. Return how many there are then.
    """
    nodes = flow.starts.size
    parcels = _Parcels(
        origin, mass, np.empty(mass.size, np.int64), np.full(nodes, -1), np.full(nodes, -1)
    )
    waiting, ready, size = np.zeros(nodes, np.int64), np.empty(nodes, np.int64), 0
    for head in flow.heads:
        waiting[head] += 1
    for k in range(count):
        _append(parcels, origin[k], k, k)
    for node in range(nodes):
        ready[size], size = node, size + (waiting[node] == 0)
    for place in range(nodes):
        node = ready[place]
        arcs = arcs_from(flow, node)
        largest = arcs.start  # It takes all that the others leave, in one step.
        for arc in arcs:
            largest = arc if flow.costs[arc] > flow.costs[largest] else largest
        for arc in arcs:
            head = signed(flow.heads[arc])
            if arc != largest:
                count = _hand_over(parcels, node, head, flow.costs[arc], count)
            waiting[head] -= 1
            if not waiting[head]:
                ready[size], size = head, size + 1
        k = parcels.first[node]
        if len(arcs) and k >= 0:
            _append(parcels, signed(flow.heads[largest]), k, parcels.last[node])
        while not len(arcs) and k >= 0:
            target[k], k = node, parcels.following[k]
    return count


@kernel
def cheapest_arcs(moves: Network, g: Floats, least: Floats, where: Indices) -> None:
    """For each tail, the least cost less g over its arcs, and that arc's head."""
    for tail in range(moves.starts.size):
        for arc in arcs_from(moves, tail):
            if moves.costs[arc] - g[moves.heads[arc]] < least[tail]:
                least[tail], where[tail] = moves.costs[arc] - g[moves.heads[arc]], moves.heads[arc]
