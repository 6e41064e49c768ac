"""The gradient of the objective, kept up to date as the plan changes.

Among plans with the same marginals, the objective is a constant plus ⟨P, M⟩ - 2w·⟨A·P·Bᵀ, P⟩
(Peyré, Cuturi and Solomon 2016, "Gromov-Wasserstein averaging of kernel and distance matrices").
Its *slopes* are M - 2w·(A·P·Bᵀ + Aᵀ·P·B). A and B are taken less their means, which changes only
that constant, and keeps an offset in the costs from drowning the rest.

The slopes are linear in P, so a change of k rows takes a product of depth k. A change's zeros cost
nothing in the product with B.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.matmul import HEIGHT, PANEL_BYTES, PRODUCTS, sum_tile, tile_rows
from fastot._kernels.base.simd import WIDTH, load, load_span, store
from fastot._kernels.base.types import Bools, Floats, Indices, signed, unsigned
from fastot._kernels.base.vectors import aligned
from fastot._kernels.model.ground import Side
from fastot._runtime.compile import allocating, helper, inline, reassociating
from fastot._runtime.team import Team, share, spread, stopped

PANEL = PANEL_BYTES // 8  # Rows of plans and of slopes are padded with zeros to whole panels.
_BAND = 128  # changed rows, whose panels then stay in the second cache


class Space(NamedTuple):
    """Square costs, and weights with a sum of 1."""

    costs: Floats
    weights: Floats


class Spaces(NamedTuple):
    """The objective is ⟨P, between⟩ plus `weight` times the four-index sum."""

    a: Space
    b: Space
    between: Floats  # (n, m), or empty for zeros
    weight: float


class Work(NamedTuple):
    """What a descent needs beside its plan and its slopes."""

    means: tuple[float, float]  # of A and B, under a⊗a and b⊗b
    spread: float  # the most that the quadratic term can differ from its value at a⊗b
    right: Floats  # Bᵀ and then B, less the mean; one of them alone if all is symmetric
    change: Floats  # of the plan, which the slopes do not know of yet
    changed: Bools  # the rows of `change` to take next
    left: Floats
    panels: Floats
    order: Indices  # 0, 1, 2, ...
    band: Indices
    columns: Indices
    sums: Floats  # four rows of scratch, for n or m numbers each
    a: Side
    b: Side


@reassociating
def _row_moments(row: Floats, weights: Floats, centre: float) -> tuple[float, float]:
    first = second = 0.0
    for k in range(row.size):
        term = weights[k] * (row[k] - centre)
        first, second = first + term, second + term * (row[k] - centre)
    return first, second


@helper
def moments(costs: Floats, weights: Floats, centre: float) -> tuple[float, float]:
    """The sums of w⊗w times the costs less `centre`, and times the squares of those."""
    first = second = 0.0
    for i in range(len(costs)):
        own = _row_moments(costs[i], weights, centre)
        first, second = first + weights[i] * own[0], second + weights[i] * own[1]
    return first, second


@helper
def _is_symmetric(costs: Floats) -> bool:
    """To within rounding, as sums along the same path in two directions are."""
    for i in range(len(costs)):
        for k in range(i):
            if abs(costs[i, k] - costs[k, i]) > 2.0**-48 * abs(costs[i, k]):
                return False
    return True


@allocating
def zeros(n: int, stride: int) -> Floats:
    table = aligned(n * stride)
    for k in range(table.size):
        table[k] = 0.0
    return table.reshape(n, stride)


@allocating
def _side(weights: Floats) -> Side:
    bins, mass, count = np.empty(weights.size, np.uint32), np.empty(weights.size), 0
    for k in range(weights.size):
        bins[count], mass[count] = k, weights[k]
        count += weights[k] > 0
    return Side(bins[:count], mass[:count])


@allocating
def new_work(spaces: Spaces, stride: int) -> Work:
    (A, a), (B, b) = spaces.a, spaces.b
    n, m, means = a.size, b.size, (moments(A, a, 0.0)[0], moments(B, b, 0.0)[0])
    deviations = np.sqrt(moments(A, a, means[0])[1]) * np.sqrt(moments(B, b, means[1])[1])
    symmetric = _is_symmetric(A) and _is_symmetric(B)
    right, order = zeros(m if symmetric else 2 * m, stride), np.empty(n, np.uint32)
    for j in range(m):
        for k in range(m):
            right[len(right) - m + j, k] = B[j, k] - means[1]
        for k in range(0 if symmetric else m):
            right[j, k] = B[k, j] - means[1]
    for i in range(n):
        order[i] = i
    depth = min(n, _BAND)
    return Work(
        means, 2 * spaces.weight * deviations, right, zeros(n, stride), np.zeros(n, np.bool_),
        np.empty(n * depth), aligned(depth * stride), order, np.empty(depth, np.uint32),
        np.empty(stride, np.uint32), zeros(4, max(n, stride)), _side(a), _side(b),
    )  # fmt: skip


@inline
def _times_right(work: Work, right: Floats, slot: int, depth: int) -> None:
    """Write one changed row times `right` to its `slot` in the panels."""
    row, stride, count = work.change[work.band[slot]], work.change.shape[1], 0
    for j in range(0, stride, WIDTH):
        lanes = simd.mask_less(0.0, simd.absolute(load(row, j)))
        while lanes:
            work.columns[count], count = j + simd.lowest_bit(lanes), count + 1
            lanes &= lanes - 1
    for j in range(0, stride, simd.span(right)):
        total = simd.like(0.0, load_span(right, j))
        for k in work.columns[:count]:
            total = simd.fma(load_span(right, signed(k) * stride + j), row[k], total)
        store(work.panels, (j & -PANEL) * depth + slot * PANEL + j % PANEL, total)


@helper
def _product_worker(team: Team, thread: int, left: Floats, work: Work, out: Floats) -> None:
    (n, stride), span = out.shape, simd.span(out)
    for tile in share(team, thread, -(-n // HEIGHT)):
        rows = tile_rows(work.order, HEIGHT * tile)
        for j in range(0, stride, span):
            sums = sum_tile(PRODUCTS, left, rows, work.panels, j, (0, 1))
            for k in range(HEIGHT):
                if HEIGHT * tile + k < n:
                    at = rows[k] * stride + j
                    store(out, at, load_span(out, at) + sums[k])


@inline
def _add_band(team: Team, spaces: Spaces, work: Work, depth: int, slopes: Floats) -> None:
    A, n, m, band = spaces.a.costs, len(slopes), spaces.b.weights.size, work.band
    left, terms = work.left[: n * depth].reshape(n, depth), len(work.right) // m
    factor, mean = -4 * spaces.weight / terms, work.means[0]
    for term in range(terms):
        for slot in range(depth):
            _times_right(work, work.right[term * m :], slot, depth)
        for i in range(n):
            for slot in range(depth):
                cost = A[band[slot], unsigned(i)] if term else A[unsigned(i), band[slot]]
                left[i, slot] = factor * (cost - mean)
        spread(team, _product_worker, (left, work, slopes))
    for i in band[:depth]:
        work.changed[i] = False
        for j in range(m):
            work.change[i, j] = 0.0


@helper
def apply_change(team: Team, spaces: Spaces, work: Work, slopes: Floats) -> None:
    """Bring the slopes up to date with the changed rows, and clear those."""
    depth = 0
    for i in range(len(slopes)):
        work.band[depth] = i
        depth += work.changed[i]
        if depth == work.band.size or (depth and i == len(slopes) - 1):
            if not stopped(team):
                _add_band(team, spaces, work, depth, slopes)
            depth = 0


@helper
def set_linear(spaces: Spaces, slopes: Floats) -> None:
    """The slopes of a plan of zeros."""
    for i in range(len(slopes)):
        for j in range(spaces.b.weights.size):
            slopes[i, j] = spaces.between[i, j] if spaces.between.size else 0.0


@inline
def _mean_costs(space: Space, centre: float, outward: Floats, inward: Floats) -> None:
    costs, weights = space
    for k in range(weights.size):
        inward[k] = 0.0
    for i in range(weights.size):
        outward[i] = _row_moments(costs[i], weights, centre)[0]
        for k in range(weights.size):
            inward[k] += weights[i] * (costs[i, k] - centre)


@helper
def start(
    team: Team, spaces: Spaces, work: Work, given: bool, plan: Floats, slopes: Floats
) -> None:
    """Set the slopes of the plan. Unless `given`, it becomes a⊗b, whose slopes have rank 2.

    Their factors stay in ``work.sums``: the mean costs out of and into each bin of a, then of b.
    """
    a, b, sums = spaces.a.weights, spaces.b.weights, work.sums
    set_linear(spaces, slopes)
    if given:
        for i in range(a.size):
            work.changed[i] = True
            for j in range(b.size):
                work.change[i, j] = plan[i, j]
        apply_change(team, spaces, work, slopes)
        return
    _mean_costs(spaces.a, work.means[0], sums[0], sums[1])
    _mean_costs(spaces.b, work.means[1], sums[2], sums[3])
    for i in range(a.size):
        outward, inward = -2 * spaces.weight * sums[0, i], -2 * spaces.weight * sums[1, i]
        for j in range(b.size):
            plan[i, j] = a[i] * b[j]
            slopes[i, j] += outward * sums[2, j] + inward * sums[3, j]


@reassociating
def inner(plan: Floats, costs: Floats) -> float:
    """⟨plan, costs⟩, where the costs may lack the padding, or be empty."""
    total = 0.0
    for i in range(len(costs)):
        row = 0.0
        for j in range(costs.shape[1]):
            row += plan[i, j] * costs[i, j]
        total += row
    return total
