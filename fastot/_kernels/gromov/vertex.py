"""A vertex of the set of plans, as the simplex finds it: one arc for each bin."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.sorting import sort, sort_room
from fastot._kernels.base.types import Floats, Indices, Records
from fastot._kernels.exact.lines.line import LENGTH, Line, Steps, merge
from fastot._kernels.gromov.slopes import SlopeWork
from fastot._kernels.model.ground import Side
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team


class VertexPlan(NamedTuple):
    rows: Indices
    columns: Indices
    flows: Floats


@allocating
def new_vertex(count: int) -> VertexPlan:
    return VertexPlan(np.zeros(count, np.uint32), np.zeros(count, np.uint32), np.zeros(count))


@helper
def add_vertex(vertex: VertexPlan, factor: float, plan: Floats) -> None:
    for k in range(vertex.flows.size):
        plan[vertex.rows[k], vertex.columns[k]] += factor * vertex.flows[k]


@helper
def price(vertex: VertexPlan, costs: Floats) -> float:
    """⟨vertex, costs⟩, where the costs may be empty."""
    total = 0.0
    for k in range(vertex.flows.size if costs.size else 0):
        total += vertex.flows[k] * costs[vertex.rows[k], vertex.columns[k]]
    return total


@inline
def _mark_if_changed(work: SlopeWork, vertex: VertexPlan, k: int) -> None:
    """A change that is only the rounding of a flow waits for another in its row."""
    i, j = vertex.rows[k], vertex.columns[k]
    work.changed[i] |= vertex.flows[k] > 0 and abs(work.change[i, j]) > 2.0**-48 * vertex.flows[k]


@helper
def read_vertex(work: SlopeWork, nodes: Records, vertex: VertexPlan) -> None:
    """Take the arcs from TREE_NODE records, and note how they differ from the former ones."""
    n = work.a.bins.size
    add_vertex(vertex, -1.0, work.change)
    for k in range(nodes.size):
        if nodes[k].flow > 0:
            i, j = (nodes[k].bin, nodes[k].parent) if k < n else (nodes[k].parent, nodes[k].bin)
            work.change[i, j] += nodes[k].flow
    for k in range(nodes.size):
        _mark_if_changed(work, vertex, k)
        vertex.flows[k] = nodes[k].flow
        if nodes[k].flow > 0:
            i, j = (nodes[k].bin, nodes[k].parent) if k < n else (nodes[k].parent, nodes[k].bin)
            vertex.rows[k], vertex.columns[k] = i, j
        _mark_if_changed(work, vertex, k)


@allocating
def _ordered(team: Team, side: Side, keys: Floats) -> Side:
    bins, mass = np.empty(side.bins.size, np.uint32), np.empty(side.bins.size)
    for k in range(mass.size):
        mass[k] = keys[side.bins[k]]
    sort(team, mass, bins, sort_room(mass.size))
    for k in range(mass.size):
        bins[k], mass[k] = side.bins[bins[k]], side.mass[bins[k]]
    return Side(bins, mass)


@allocating
def sort_vertex(team: Team, work: SlopeWork, u: Floats, v: Floats, vertex: VertexPlan) -> None:
    """Make a new vertex the optimum under the slopes -u⊗v, which keeps both sides in order."""
    a, b = _ordered(team, work.a, u), _ordered(team, work.b, v)
    rows, columns, flows = vertex.rows, vertex.columns, vertex.flows
    sides = Line(a.mass, a.mass), Line(b.mass, b.mass)  # Only the order matters, not the positions.
    count = merge(LENGTH, sides[0], sides[1], Steps(rows, columns, flows))[1]
    for k in range(count):
        rows[k], columns[k] = a.bins[rows[k]], b.bins[columns[k]]
        work.changed[rows[k]] = True
    add_vertex(vertex, 1.0, work.change)
