"""Corrective steps, which descend within the convex hull of the latest vertices.

If a stationary point is no vertex, steps towards single vertices zigzag, and the gap falls only as
one over their number. So the plan is kept as a mixture, and each step also shifts shares between
its *atoms* (von Hohenbalken 1977, "Simplicial decomposition in nonlinear programming algorithms").
Atom 0 is the plan with which the zigzag began, and the others are vertices.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices
from fastot._kernels.gromov.slopes import copy_table, inner
from fastot._kernels.gromov.vertex import VertexPlan, add_vertex, price
from fastot._runtime.compile import allocating, helper, inline

ATOMS = 128
_SHIFTS = 2000
_LEFT_OVER = 1e-8  # of the gap, within the hull


class Hull(NamedTuple):
    first: Floats  # atom 0
    rows: Indices  # (ATOMS, bins), like the next two
    columns: Indices
    flows: Floats
    shares: Floats
    linear: Floats  # ⟨atom, between⟩
    prices: Floats  # [k, l] is ⟨the slopes at atom k, atom l⟩
    now: Floats  # ⟨the slopes at the mixture, atom⟩


@allocating
def new_hull(plan: Floats, count: int) -> Hull:
    return Hull(
        np.empty(plan.shape), np.empty((ATOMS, count), np.uint32),
        np.empty((ATOMS, count), np.uint32), np.empty((ATOMS, count)), np.empty(ATOMS),
        np.empty(ATOMS), np.empty((ATOMS, ATOMS)), np.empty(ATOMS),
    )  # fmt: skip


@inline
def _atom(hull: Hull, k: int) -> VertexPlan:
    return VertexPlan(hull.rows[k], hull.columns[k], hull.flows[k])


@helper
def begin(hull: Hull, plan: Floats, own_price: float, linear: float) -> int:
    """Make the plan the only atom, and return their number."""
    copy_table(plan, hull.first)
    hull.shares[0], hull.linear[0], hull.prices[0, 0] = 1.0, linear, own_price
    return 1


@helper
def free_place(hull: Hull, count: int) -> int:
    """The first vertex without a share, or else `count`."""
    for k in range(1, count):
        if hull.shares[k] == 0:
            return k
    return count


@helper
def add_atom(hull: Hull, count: int, vertex: VertexPlan, slopes: Floats, linear: float) -> int:
    """Add a vertex that has these `slopes`, with no share yet. Return the number of atoms."""
    new = free_place(hull, count)
    for k in range(vertex.flows.size):
        hull.rows[new, k], hull.columns[new, k] = vertex.rows[k], vertex.columns[k]
        hull.flows[new, k] = vertex.flows[k]
    count, hull.shares[new], hull.linear[new] = max(count, new + 1), 0.0, linear
    for k in range(count):
        hull.prices[new, k] = price(_atom(hull, k), slopes) if k else inner(hull.first, slopes)
        hull.prices[k, new] = hull.prices[new, k] + (linear - hull.linear[k])
    return count


@inline
def _extremes(hull: Hull, count: int) -> tuple[int, int]:
    """The dearest atom that has a share, and the cheapest of all."""
    dear, cheap = -1, 0
    for k in range(count):
        cheap = k if hull.now[k] < hull.now[cheap] else cheap
        if hull.shares[k] > 0 and (dear < 0 or hull.now[k] > hull.now[dear]):
            dear = k
    return dear, cheap


@helper
def shift_shares(hull: Hull, count: int, gap: float) -> None:
    """Move share from the dearest atom to the cheapest, as far as it pays, again and again."""
    shares, prices, now = hull.shares, hull.prices, hull.now
    for k in range(count):
        now[k] = 0.0
        for other in range(count):
            now[k] += shares[other] * prices[other, k]
    for _ in range(_SHIFTS):
        p, q = _extremes(hull, count)
        fall, bend = now[p] - now[q], (prices[p, p] - prices[p, q]) + (prices[q, q] - prices[q, p])
        if fall <= _LEFT_OVER * gap:
            return
        moved = fall / bend if fall < bend * shares[p] else shares[p]
        shares[p], shares[q] = shares[p] - moved, shares[q] + moved
        for k in range(count):
            now[k] += moved * (prices[q, k] - prices[p, k])


@helper
def mix(hull: Hull, count: int, plan: Floats) -> None:
    for i in range(len(plan)):
        for j in range(plan.shape[1]):
            plan[i, j] = hull.shares[0] * hull.first[i, j]
    for k in range(1, count):
        add_vertex(_atom(hull, k), hull.shares[k], plan)
