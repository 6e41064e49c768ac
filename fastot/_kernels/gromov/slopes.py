"""The gradient of the objective, kept up to date as the plan changes.

Among plans with the same marginals, the objective is a constant plus ⟨P, M⟩ - 2w·⟨A·P·Bᵀ, P⟩
(Peyré, Cuturi and Solomon 2016, "Gromov-Wasserstein averaging of kernel and distance matrices").
Its *slopes* are M - 2w·(A·P·Bᵀ + Aᵀ·P·B). A and B are taken less their means, which changes only
that constant, and keeps an offset in the costs from drowning the rest.

The *margins* are the terms of one bin each, which complete the gradient. Partial plans differ in
their marginals, so their slopes include them.

The slopes are linear in P, so a change of k rows takes a product of depth k.

Products round at the size of the largest costs, even where the plan matches those with each other
or leaves them out. *Termwise* slopes are the whole gradient, summed from squared differences. They
round at their own size, and take a few times as long.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.simd import padded
from fastot._kernels.base.types import Bools, Floats, Indices, unsigned
from fastot._kernels.base.vectors import add_scaled, aligned, fill, set_scaled, total
from fastot._kernels.gromov.products import (
    BAND,
    BandBuffers,
    add_product,
    add_squares,
    new_buffers,
    place,
)
from fastot._kernels.model.ground import Side
from fastot._runtime.compile import allocating, helper, inline, reassociating
from fastot._runtime.team import Team, stopped


class InnerSpace(NamedTuple):
    """Square costs, and weights with a sum of 1."""

    costs: Floats
    weights: Floats


class SpacePair(NamedTuple):
    """The objective is ⟨P, between⟩ plus `weight` times the four-index sum. P has mass 1."""

    a: InnerSpace
    b: InnerSpace
    between: Floats  # (n, m), or empty for zeros
    weight: float
    totals: tuple[float, float]  # the factors of the weights, which are 1 unless P is partial


class SlopeWork(NamedTuple):
    """What a descent needs beside its plan and its slopes."""

    means: tuple[float, float]  # of A and B, under a⊗a and b⊗b; 0 for termwise slopes
    deviations: tuple[float, float]
    spread: float  # about the most that the quadratic term can differ from its value at a⊗b
    right: Floats  # the panels of Bᵀ and of B, less the mean; of one alone if all is symmetric
    change: Floats  # of the plan, which the slopes do not know of yet
    changed: Bools  # the rows of `change` to take next
    band: Indices
    buffers: BandBuffers
    # A number for each row or column, in whole vectors. Any step may overwrite these four.
    row_terms: Floats
    column_terms: Floats
    row_sums: Floats
    column_sums: Floats
    a: Side
    b: Side
    is_termwise: bool


@inline
def is_partial(spaces: SpacePair) -> bool:
    return spaces.totals[0] != 1 or spaces.totals[1] != 1


@inline
def is_symmetric(work: SlopeWork) -> bool:
    return len(work.right) == 1


@inline
def scale_of(work: SlopeWork, quadratic: float) -> float:
    """What the quadratic term's tolerances are shares of, at a plan where it has this value."""
    return min(work.spread, abs(quadratic)) if work.is_termwise else work.spread


@reassociating
def row_moments(row: Floats, weights: Floats, centre: float) -> tuple[float, float]:
    """The weighted sums of the row less `centre`, and of the squares of that."""
    first = second = 0.0
    for k in range(row.size):
        term = weights[k] * (row[k] - centre)
        first, second = first + term, second + term * (row[k] - centre)
    return first, second


@helper
def _moments(costs: Floats, weights: Floats, centre: float) -> tuple[float, float]:
    """The sums of w⊗w times the costs less `centre`, and times the squares of those."""
    first = second = 0.0
    for i in range(len(costs)):
        own = row_moments(costs[i], weights, centre)
        first, second = first + weights[i] * own[0], second + weights[i] * own[1]
    return first, second


@helper
def _is_own_transpose(costs: Floats) -> bool:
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


@helper
def _set_panels(B: Floats, centre: float, stride: int, right: Floats) -> None:
    for j in range(len(B)):
        for k in range(len(B)):
            right[-1, place(j, k, stride)] = B[j, k] - centre
        for k in range(len(B) if len(right) > 1 else 0):
            right[0, place(j, k, stride)] = B[k, j] - centre


@allocating
def new_work(spaces: SpacePair, stride: int) -> SlopeWork:
    A, a, B, b = spaces.a.costs, spaces.a.weights, spaces.b.costs, spaces.b.weights
    n, means = a.size, (_moments(A, a, 0.0)[0], _moments(B, b, 0.0)[0])
    deviations = np.sqrt(_moments(A, a, means[0])[1]), np.sqrt(_moments(B, b, means[1])[1])
    spread = 2 * spaces.weight * (deviations[0] * deviations[1])
    if is_partial(spaces):
        spread = spaces.weight * (deviations[0] + deviations[1] + abs(means[0] - means[1])) ** 2
    symmetric = _is_own_transpose(A) and _is_own_transpose(B)
    right = zeros(1 if symmetric else 2, stride * stride)
    _set_panels(B, means[1], stride, right)
    return SlopeWork(
        means, deviations, spread, right, zeros(n, stride), np.zeros(n, np.bool_),
        np.empty(min(n, BAND), np.uint32), new_buffers(n, stride), np.zeros(padded(n)),
        np.zeros(stride), np.zeros(padded(n)), np.zeros(stride), _side(a), _side(b), False,
    )  # fmt: skip


@allocating
def made_termwise(spaces: SpacePair, work: SlopeWork) -> SlopeWork:
    """It takes over the arrays of `work`. All slopes must then be set anew."""
    _set_panels(spaces.b.costs, 0.0, work.change.shape[1], work.right)
    for i in range(len(work.change)):
        fill(work.change[i], 0.0)
    return SlopeWork(
        (0.0, 0.0), work.deviations, work.spread, work.right, work.change, work.changed, work.band,
        work.buffers, work.row_terms, work.column_terms, work.row_sums, work.column_sums, work.a,
        work.b, True,
    )  # fmt: skip


@inline
def _squares(costs: Floats, shares: Floats, centre: float, symmetric: bool, out: Floats) -> None:
    """The sums by `shares` of the squared costs less `centre`, out of each bin and into it."""
    fill(out, 0.0)
    for k in range(len(costs)):
        share = shares[k] * (1 + symmetric)
        for i in range(len(costs) if share else 0):
            out[i] += share * (costs[k, i] - centre) ** 2
        for i in range(len(costs) if share and not symmetric else 0):
            out[i] += share * (costs[i, k] - centre) ** 2


@helper
def add_margins(spaces: SpacePair, work: SlopeWork, p: Floats, q: Floats, slopes: Floats) -> None:
    """Those of a plan with the marginals p and q. This overwrites the rows' and columns' terms."""
    u, v, symmetric = work.row_terms, work.column_terms, is_symmetric(work)
    _squares(spaces.a.costs, p, work.means[1], symmetric, u)
    _squares(spaces.b.costs, q, work.means[0], symmetric, v)
    constant = 0.0
    for share in p:
        constant += 2 * (work.means[0] - work.means[1]) ** 2 * share
    for i in range(p.size):
        own = u[i] - constant
        for j in range(q.size):
            slopes[i, j] += spaces.weight * (own + v[j])


@inline
def _add_changed_margins(spaces: SpacePair, work: SlopeWork, slopes: Floats) -> None:
    p, q = work.row_sums[: spaces.a.weights.size], work.column_sums[: spaces.b.weights.size]
    fill(work.column_sums, 0.0)
    for i in range(p.size):
        p[i] = total(work.change[i]) if work.changed[i] else 0.0
        if work.changed[i]:
            add_scaled(work.column_sums, 1.0, work.change[i])
    add_margins(spaces, work, p, q, slopes)


@inline
def _add_band(
    team: Team, spaces: SpacePair, work: SlopeWork, band: Indices, slopes: Floats
) -> None:
    A, n, terms = spaces.a.costs, len(slopes), len(work.right)
    left = work.buffers.left[: n * band.size].reshape(n, band.size)
    factor, mean = 1.0 if work.is_termwise else -4 * spaces.weight / terms, work.means[0]
    for term in range(terms):
        for i in range(n):
            for slot in range(band.size):
                cost = A[band[slot], unsigned(i)] if term else A[unsigned(i), band[slot]]
                left[i, slot] = factor * (cost - mean)
        right, weight = work.right[term], 2 * spaces.weight / terms
        if work.is_termwise:
            add_squares(team, weight, left, work.change, band, right, work.buffers, slopes)
        else:
            add_product(team, left, work.change, band, right, work.buffers, slopes)
    for i in band:
        work.changed[i] = False
        fill(work.change[i], 0.0)


@helper
def apply_change(team: Team, spaces: SpacePair, work: SlopeWork, slopes: Floats) -> None:
    """Bring the slopes up to date with the changed rows, and clear those.

    For termwise slopes, the change must be a whole plan.
    """
    if is_partial(spaces) and not work.is_termwise:
        _add_changed_margins(spaces, work, slopes)
    depth = 0
    for i in range(len(slopes)):
        work.band[depth] = i
        depth += work.changed[i]
        if depth == work.band.size or (depth and i == len(slopes) - 1):
            if not stopped(team):
                _add_band(team, spaces, work, work.band[:depth], slopes)
            depth = 0


@helper
def set_linear(spaces: SpacePair, slopes: Floats) -> None:
    """The slopes of a plan of zeros."""
    for i in range(len(slopes)):
        for j in range(spaces.b.weights.size):
            slopes[i, j] = spaces.between[i, j] if spaces.between.size else 0.0


@inline
def _mean_costs(space: InnerSpace, centre: float, outward: Floats, inward: Floats) -> None:
    costs, weights = space.costs, space.weights
    fill(inward, 0.0)
    for i in range(weights.size):
        outward[i] = row_moments(costs[i], weights, centre)[0]
        for k in range(weights.size):
            inward[k] += weights[i] * (costs[i, k] - centre)


@helper
def start(
    team: Team, spaces: SpacePair, work: SlopeWork, given: bool, plan: Floats, slopes: Floats
) -> None:
    """Set the slopes of the plan. Unless `given`, it becomes a⊗b, whose slopes have rank 2.

    Unless it is partial or they are termwise, their factors stay in `work`: the terms are the mean
    costs out of each bin, and the sums those into it.
    """
    a, b, factor = spaces.a.weights, spaces.b.weights, -2 * spaces.weight
    set_linear(spaces, slopes)
    if given or work.is_termwise:
        for i in range(a.size):
            work.changed[i] = True
            for j in range(b.size):
                work.change[i, j] = plan[i, j] = plan[i, j] if given else a[i] * b[j]
        apply_change(team, spaces, work, slopes)
        return
    _mean_costs(spaces.a, work.means[0], work.row_terms, work.row_sums)
    _mean_costs(spaces.b, work.means[1], work.column_terms, work.column_sums)
    for i in range(a.size):
        outward, inward = factor * work.row_terms[i], factor * work.row_sums[i]
        for j in range(b.size):
            plan[i, j] = a[i] * b[j]
            slopes[i, j] += outward * work.column_terms[j] + inward * work.column_sums[j]
    if is_partial(spaces):
        add_margins(spaces, work, a, b, slopes)


@reassociating
def inner(plan: Floats, costs: Floats) -> float:
    """⟨plan, costs⟩, where the costs may lack the padding, or be empty."""
    whole = 0.0
    for i in range(len(costs)):
        row = 0.0
        for j in range(costs.shape[1]):
            row += plan[i, j] * costs[i, j]
        whole += row
    return whole


@helper
def copy_table(table: Floats, out: Floats) -> None:
    for i in range(len(table)):
        set_scaled(out[i], 1.0, table[i])
