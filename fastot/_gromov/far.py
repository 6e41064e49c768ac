"""The objective between two clouds, where its moments would cancel. Memory stays linear.

Under a plan P, the gradient at (i, j) is twice the squared distance between the rows A[i] and B[j],
as functions of the plan's moves. Each move from a *far* source is one coordinate of those rows, and
is read from the costs themselves. On the other moves, both rows are combinations of (1, |x|², x)
and of (1, |y|², y), so a *root* R of their moments RᵀR gives a few coordinates for all. Differences
are thus taken before squares.
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastot._entropic.solution import GibbsPlan
from fastot._gromov.moments import FAR, CentredPoints, columns
from fastot._gromov.posing import CheckedCosts, GromovProblem
from fastot._kernels.base.types import Floats, Ints
from fastot._model.costs import Structured
from fastot._runtime import threads

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BAND = 32  # far sources that are summed together
_COORDINATES = 1 << 23  # of all lifted points, for the far sources
_PIECE = 1 << 16  # moves
_FLOOR = 1e-8  # of the usual cost, squared. No tolerance is a share of less.
_COPY = 1e-16  # of that floor. A value below is the rounding of one between copies.
EPSILON = 2.0**-52


class UnitPlan:
    """A sparse or an entropic plan, scaled to mass 1."""

    def __init__(self, given: "csr_array | GibbsPlan") -> None:
        self.given = given
        sent = given.marginals()[0] if isinstance(given, GibbsPlan) else given.sum(axis=1)
        self.mass, self.sent = sent.sum(), sent / sent.sum()

    def push(self, values: Floats, backwards: bool = False) -> Floats:
        if isinstance(self.given, GibbsPlan):
            return self.given.push(values, backwards) / self.mass
        return (self.given if backwards else self.given.T) @ values / self.mass

    def moves(self, rows: Ints) -> Iterator[tuple[Ints, Ints, Floats]]:
        """The sources, targets and masses of those from these non-empty rows, in pieces."""
        if not isinstance(self.given, GibbsPlan):
            own = self.given[rows].tocoo()
            yield from _pieces(rows[own.row], own.col, own.data / self.mass)
            return
        for part, shares in self.given.shares(rows):
            (i, j), own = np.nonzero(shares), rows[part]
            yield from _pieces(
                own[i], self.given.problem.b.bins[j], shares[i, j] * self.sent[own[i]]
            )

    def divergence(self, a: Floats, b: Floats) -> float:
        """KL(P | a⊗b), term by term."""
        moves = self.moves(np.flatnonzero(self.sent))
        return sum(flows @ np.log((flows / a[i] / b[j]).clip(min=1e-300)) for i, j, flows in moves)


def _pieces(i: Ints, j: np.ndarray, flows: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
    for first in range(0, flows.size, _PIECE):
        yield i[first : first + _PIECE], j[first : first + _PIECE], flows[first : first + _PIECE]


def _costs(cost: CheckedCosts, rows: Ints) -> Floats:
    assert isinstance(cost, Structured)
    geometry, every = cost._geometry, np.arange(cost._size[1], dtype=np.uint32)
    return geometry.costs(threads.SOLO, rows.astype(np.uint32), every) * geometry.unit


def _coefficients(side: CentredPoints) -> Floats:
    """Of each point's costs, in (1, |x|², x). From far enough, float64 makes those all equal."""
    squares = side.squares[:, None]
    varies = squares * EPSILON**2 <= 64 * side.usual * FAR**0.5
    return np.c_[squares, varies, -2 * side.x * varies]


def orders(side: CentredPoints, shares: Floats) -> tuple[Floats, Floats]:
    """Two columns to sort by: one that a turn keeps, and one that a relabelling keeps exactly.

    They are the distance from the mean of the points that are not far, and the lexical rank.
    """
    near = shares * ~side.is_far
    radii = np.linalg.norm(side.x - near @ side.x / (near.sum() or 1.0), axis=1)
    return radii[:, None], np.lexsort(side.x.T).argsort()[:, None].astype(float)


class FarObjective:
    """⟨P, |f - g|²⟩ plus `weight` times the four-index sum."""

    def __init__(
        self,
        posed: GromovProblem,
        a: CentredPoints,
        b: CentredPoints,
        features: tuple[Floats, Floats],
    ) -> None:
        self.posed, self.a, self.b, (self.f, self.g) = posed, a, b, features
        self.weight, self.columns = posed.alpha * posed.moved, (columns(a.x), columns(b.x))
        self.width = self.columns[0].shape[1]

    def scale(self, value: float) -> float:
        """Of the tolerances at this value."""
        return max(value, _FLOOR * self.weight * self.a.usual * self.b.usual) or 1.0

    def is_of_copies(self, value: float) -> bool:
        return value <= _COPY * self.scale(0.0)

    def _sources(self, plan: UnitPlan) -> tuple[Ints, int]:
        """The non-empty ones, from the farthest, and how many are far or go to far targets."""
        rows, usual = np.flatnonzero(plan.sent), max(self.a.usual, self.b.usual)
        reached = plan.push(self.b.squares[:, None], True)[rows, 0] / plan.sent[rows]
        sizes = np.maximum(self.a.squares[rows], reached)
        return rows[np.argsort(-sizes, kind="stable")], int((sizes > FAR * usual).sum())

    def _root(self, plan: UnitPlan, rows: Ints) -> Floats:
        """Of the moves from these rows, by QR, which keeps the digits that moments lose."""
        x, y = self.columns
        root, both = np.zeros((0, self.width + y.shape[1])), min(self.width, y.shape[1])
        for i, j, flows in plan.moves(rows):
            own = np.c_[x[i], y[j]]
            own[:, self.width : self.width + both] -= own[:, :both]  # So a copy is at exactly 0.
            root = np.asarray(np.linalg.qr(np.r_[root, np.sqrt(flows)[:, None] * own], mode="r"))
        root[:, self.width : self.width + both] += root[:, :both]
        return root

    def _rough_root(self, plan: UnitPlan, rows: Ints) -> Floats:
        """The same from the moments, which take no pass over the entries of a dense plan."""
        x, y = np.zeros(self.columns[0].shape), self.columns[1]
        x[rows] = self.columns[0][rows]
        pushed = plan.push(x)
        cross = pushed.T @ y
        moments = np.block(
            [[x.T @ (plan.sent[:, None] * x), cross], [cross.T, y.T @ (pushed[:, :1] * y)]]
        )
        sizes = np.sqrt(moments.diagonal()) + (moments.diagonal() == 0)
        values, vectors = np.linalg.eigh(moments / sizes / sizes[:, None])
        return (vectors * np.sqrt(values.clip(min=0))).T * sizes

    def _far_axes(self, plan: UnitPlan, far: Ints) -> tuple[Floats, Floats, Floats, Floats]:
        """For each far source: its costs, and those of its targets as a base and a mean shift.

        Last comes their variance, summed over these sources by mass.
        """
        base, shift = np.zeros((2, far.size, len(self.b.x)))
        variance, height = np.zeros(len(self.b.x)), 1 + 16 * _PIECE // len(self.b.x)
        for k in range(far.size):
            _, targets, flows = map(np.concatenate, zip(*plan.moves(far[k : k + 1]), strict=True))
            base[k] = _costs(self.posed.cost_b, targets[[flows.argmax()]])
            for first in range(0, flows.size if flows.size > 1 else 0, height):
                gaps = _costs(self.posed.cost_b, targets[first : first + height]) - base[k]
                shift[k] += flows[first : first + height] @ gaps / flows.sum()
                variance += flows[first : first + height] @ gaps**2
            variance -= flows.sum() * shift[k] ** 2
        return _costs(self.posed.cost_a, far), base, shift, variance

    def value(self, plan: UnitPlan) -> float:
        rows, count = self._sources(plan)
        of_a, of_b = np.hsplit(self._root(plan, rows[count:]), [self.width])
        within = [np.outer(r[:, 0], r[:, 1]) - r[:, 2:] @ r[:, 2:].T for r in (of_a, of_b)]
        quadratic = np.square((gaps := within[0] - within[1]) + gaps.T).sum()
        times = np.full(plan.sent.size, 2.0)  # A pair of a near and a far source has two orders.
        times[rows[:count]] = 1.0
        for first in range(0, count, _BAND):
            far = rows[first : min(first + _BAND, count)]
            costs, base, shift, variance = self._far_axes(plan, far)
            for i, j, flows in plan.moves(rows):
                gaps = costs[:, i] - base[:, j] - shift[:, j]
                quadratic += (plan.sent[far] @ gaps**2 + variance[j]) @ (flows * times[i])
        moves = plan.moves(rows) if self.f.size else ()
        linear = sum(flows @ np.square(self.f[i] - self.g[j]).sum(axis=1) for i, j, flows in moves)
        return float(linear + self.weight * quadratic)

    def lifted(self, plan: UnitPlan) -> tuple[Floats, Floats, Floats, float]:
        """Points whose squared distances, plus a term for each target, are the gradient.

        Last comes the root of the objective that their rounding alone can cause.
        """
        rows, count = self._sources(plan)
        far, near = np.split(rows, [min(count, max(_BAND, _COORDINATES // sum(plan.given.shape)))])
        root = (self._rough_root if isinstance(plan.given, GibbsPlan) else self._root)(plan, near)
        root[:, self.width] = root[:, 0]  # Both are the constant 1.
        u = _coefficients(self.a) @ root[:, : self.width].T
        v = _coefficients(self.b) @ root[:, self.width :].T
        rounding = EPSILON * math.sqrt(self.weight * plan.sent[near] @ np.square(u[near]).sum(1))
        for i, j, _ in plan.moves(far):  # A move must not cost the mere rounding of its ends.
            is_level = np.abs(u[i] - v[j]).max(axis=1) <= 4 * EPSILON * np.abs(u[i]).max(axis=1)
            u[i[is_level]] = v[j[is_level]]
        costs, base, shift, variance = self._far_axes(plan, far)
        # Scaling would round away the last bits, in which alone the costs to near points may vary.
        first = costs[:, near[-1:]].sum(axis=1, keepdims=True)
        centres = first * (costs[:, near] != first).any(axis=1, keepdims=True)
        costs, base = costs - centres, base - centres
        roots, factor = np.sqrt(plan.sent[far]), math.sqrt(2 * self.weight)
        u, v = factor * np.c_[u, costs.T * roots], factor * np.c_[v, (base + shift).T * roots]
        return np.c_[u, self.f], np.c_[v, self.g], 2 * self.weight * variance, rounding
