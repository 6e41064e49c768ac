"""The clusters of a plan, and the shifts of their potentials that balance the flows between them.

Raising f by reg·t on a cluster's rows, and lowering g as much on its columns, leaves the plan in
it alone. What it sends out grows by exp(t), and what it receives shrinks by that. Flows are kept as
logarithms and never subtracted, so a flow of any smallness counts in full. This is Osborne's matrix
balancing, on every level of Borůvka's contraction, so that a group of clusters can move as one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from fastot._kernels.base.disjoint import find_leader
from fastot._kernels.base.types import Floats, Ints
from fastot._runtime.compile import helper, inline, kernel

_NEGLIGIBLE = 37.0  # the log of a ratio that a sum in float64 loses
ROUNDING = 1e-14  # the share of a cluster's mass by which its two sides may differ and be equal

_root = cast("Callable[[Ints, int], int]", find_leader)  # It serves signed nodes as well.


class Heaviest(NamedTuple):
    """Each column's heaviest entry so far."""

    log: Floats
    row: Ints  # as a node


class ClusterMasses(NamedTuple):
    excess: Floats  # of each cluster's rows over its columns
    total: Floats  # the mass whose rounding is in that excess


@helper
def _join(parents: Ints, one: int, other: int) -> None:
    one, other = _root(parents, one), _root(parents, other)
    parents[max(one, other)] = min(one, other)


@helper
def _number(parents: Ints) -> int:
    """Replace each parent by the number of its tree, in the order of the roots. Count the trees."""
    count = 0
    for node in range(parents.size):  # A parent comes before its children.
        is_root = parents[node] == node
        parents[node], count = count if is_root else parents[parents[node]], count + is_root
    return count


@inline
def _add_logs(one: float, other: float) -> float:
    top, gap = max(one, other), abs(one - other)
    return top + math.log1p(math.exp(-gap)) if gap < _NEGLIGIBLE else top


@kernel
def link(logs: Floats, first: int, strong: float, parents: Ints, heaviest: Heaviest) -> None:
    """Join the ends of the `strong` entries of some rows, and each row to its heaviest entry.

    The nodes are the columns, and then the rows.
    """
    m = logs.shape[1]
    for i in range(len(logs)):
        row, best = m + first + i, 0
        for j in range(m):
            if logs[i, j] >= strong and parents[j] != parents[row]:
                _join(parents, j, row)
            if logs[i, j] > heaviest.log[j]:
                heaviest.log[j], heaviest.row[j] = logs[i, j], row
            best = j if logs[i, j] > logs[i, best] else best
        _join(parents, best, row)


@kernel
def label(parents: Ints, heaviest: Heaviest) -> int:
    """End a series of `link`s: overwrite `parents` with each node's cluster, and count these."""
    for j in range(heaviest.row.size):
        _join(parents, j, heaviest.row[j])
    return _number(parents)


@helper
def _add_flows(logs: Floats, rows: Ints, columns: Ints, flows: Floats) -> None:
    for i in range(rows.size):
        out = flows[rows[i]]
        for j in range(columns.size):
            if rows[i] != columns[j]:
                out[columns[j]] = _add_logs(out[columns[j]], logs[i, j])


@kernel
def add_flows(logs: Floats, rows: Ints, columns: Ints, flows: Floats) -> None:
    """Add some entries to the `flows` between the clusters of their `rows` and `columns`."""
    _add_flows(logs, rows, columns, flows)


@inline
def _shift(sent: float, received: float, excess: float) -> float:
    """The t at which exp(sent + t) - exp(received - t) is `excess`; 0 if there is none."""
    if min(sent, received) == -np.inf:
        return 0.0
    ratio = math.log(abs(excess) / 2) - (sent + received) / 2 if excess else -np.inf
    more = math.asinh(math.exp(ratio)) if ratio < _NEGLIGIBLE else ratio + math.log(2)
    return (received - sent) / 2 + math.copysign(more, excess)


@helper
def _balance_each(flows: Floats, masses: ClusterMasses, steps: Floats, parents: Ints) -> None:
    """Balance the clusters in turn. Join each to its closest partner."""
    count = steps.size
    for own in range(count):
        parents[own] = own
    for own in range(count):
        sent, received, closest, partner = -np.inf, -np.inf, -np.inf, own
        for other in range(count):
            there, back = flows[own, other], flows[other, own]
            sent, received = _add_logs(sent, there), _add_logs(received, back)
        is_even = abs(masses.excess[own]) <= ROUNDING * masses.total[own]
        steps[own] = step = _shift(sent, received, 0.0 if is_even else masses.excess[own])
        for other in range(count):
            flows[own, other] += step
            flows[other, own] -= step
            if max(flows[own, other], flows[other, own]) > closest:
                closest, partner = max(flows[own, other], flows[other, own]), other
        _join(parents, own, partner)


@kernel
def cycle(flows: Floats, masses: ClusterMasses, shifts: Floats) -> None:
    """Improve the `shifts` once on each level. `flows` holds the flows at them, and is used up."""
    groups, count = np.arange(shifts.size), shifts.size
    while count > 1:
        steps, merged = np.empty(count), np.empty(count, np.int64)
        _balance_each(flows, masses, steps, merged)
        fewer = _number(merged)
        for k in range(shifts.size):
            shifts[k] += steps[groups[k]]
            groups[k] = merged[groups[k]]
        coarse = np.full((fewer, fewer), -np.inf)
        sums = ClusterMasses(np.zeros(fewer), np.zeros(fewer))
        _add_flows(flows, merged, merged, coarse)
        for k in range(count):
            sums.excess[merged[k]] += masses.excess[k]
            sums.total[merged[k]] += masses.total[k]
        flows, masses, count = coarse, sums, fewer if fewer < count else 0
