"""The objective between two clouds under squared distances, from a few moments of the plan.

With s = |x|², the costs s[i] + s[k] - 2·x[i]·x[k] are a product of two factors with d + 2 columns.
For centred clouds, the objective is a constant less 4·⟨P, s⊗t⟩ and less 8·|xᵀ·P·y|² (Scetbon, Peyré
and Cuturi 2022, "Linear-time Gromov Wasserstein distances using low rank couplings and costs").

These sums round at the size of the largest costs. `far` takes over where that is too coarse.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Bools, Floats

FAR = 1e6  # A point is far if its squared distance from the median is so many times the usual cost.
_TAME = 1e4  # Beyond so many, it counts as nearer in the length of a step.
_NEGLIGIBLE = 1e-14
_SAMPLE = 64
PLAIN, TAME = range(2)  # the layers of a plan's covariances, which move together


class CentredPoints(NamedTuple):
    """Points about their median, which no outlier moves."""

    x: Floats
    squares: Floats
    usual: float  # the lowest decile of the positive costs, or 0 if there is none

    @property
    def is_far(self) -> Bools:
        return self.squares > FAR * self.usual


def centred(points: Floats, shares: Floats, factor: float) -> CentredPoints:
    filled = points[shares > 0]
    x = factor * (points - np.median(filled, axis=0))
    some = factor * filled[:: 1 + len(filled) // _SAMPLE]
    costs = np.array([np.square(some - point).sum(axis=1) for point in some])
    usual = np.quantile(costs[costs > 0], 0.1, method="lower") if costs.any() else 0.0
    return CentredPoints(x, np.square(x).sum(axis=1), float(usual))


def columns(x: Floats) -> Floats:
    """The right factor of squared distances to these points."""
    return np.c_[np.ones(len(x)), np.square(x).sum(axis=1), x]


def _partner(columns: Floats) -> Floats:
    """The left factor that goes with a right one."""
    return np.c_[columns[:, 1], columns[:, 0], -2 * columns[:, 2:]]


class FactoredCloud:
    """One side. Its costs are ``left @ right.T``."""

    def __init__(self, points: Floats, own: CentredPoints, shares: Floats) -> None:
        moved = points - shares @ points
        self.x, self.shares = moved - shares @ moved, shares  # A far origin leaves a rounding.
        self.tame, most, inside = self.x, _TAME * own.usual, shares
        if 0 < most < own.squares.max():
            pulled = own.x * np.sqrt(most / own.squares.clip(min=most))[:, None]
            self.tame, inside = pulled - shares @ pulled, shares * (own.squares <= most)
        inside = inside / inside.sum() if inside.sum() > 0.5 else shares
        self.tame_variance = inside @ np.square(self.tame - inside @ self.tame).sum(axis=1)
        self.right = columns(self.x)
        self.left = _partner(self.right)
        self.variance = shares @ self.right[:, 1]
        self.s = self.right[:, 1] - self.variance
        covariance = self.x.T @ (shares[:, None] * self.x)
        self.deviation = np.sqrt(2 * (shares @ self.s**2) + 4 * np.square(covariance).sum())

    def squares(self, shares: Floats) -> Floats:
        """For each bin, the sum of its squared costs by these shares."""
        return ((self.left @ (self.right.T @ (shares[:, None] * self.right))) * self.left).sum(1)


class MomentObjective:
    """⟨P, |f - g|²⟩ plus `weight` times the four-index sum, for plans of mass 1.

    All that it needs of a plan is `pushed`: Pᵀ times the `values` at the sources.
    """

    def __init__(
        self, a: FactoredCloud, b: FactoredCloud, features: tuple[Floats, Floats], weight: float
    ) -> None:
        centre = a.shares @ features[0]
        self.a, self.b, self.weight = a, b, weight
        self.f, self.g = features[0] - centre, features[1] - centre
        self.values = np.c_[a.right, _partner(columns(self.f)), a.tame]
        self._width, self._tame = a.right.shape[1], -a.tame.shape[1]
        self.spread = 2 * weight * a.deviation * b.deviation
        self.tame_size = np.sqrt(a.tame_variance * b.tame_variance) or 1.0
        means = 2 * (a.variance - b.variance)
        self.least = weight * (means**2 + (a.deviation - b.deviation) ** 2)  # No value is below.
        squares = a.shares @ np.square(self.f).sum(1) + b.shares @ np.square(self.g).sum(1)
        self.size = self.spread + squares  # of the terms that cancel in a value

    def covariances(self, pushed: Floats) -> Floats:
        """xᵀ·P·y, which is all that the slopes depend on, and the same of the tame points."""
        return np.array(
            [pushed[:, 2 : self._width].T @ self.b.x, pushed[:, self._tame :].T @ self.b.tame]
        )

    def linear(self, pushed: Floats) -> float:
        return float((pushed[:, self._width : self._tame] * columns(self.g)).sum())

    def level(self, pushed: Floats) -> float:
        """The objective, up to a constant."""
        radial = (pushed[:, 1] - self.a.variance * pushed[:, 0]) @ self.b.s
        quadratic = -4 * radial - 8 * np.square(self.covariances(pushed)[PLAIN]).sum()
        return self.linear(pushed) + self.weight * quadratic

    def lifted(self, covariance: Floats, scale: float) -> tuple[Floats, Floats]:
        """Points whose squared distances are the slopes, but for terms of one bin each.

        They lack the axes that are negligible at this scale.
        """
        left, sizes, right = np.linalg.svd(covariance, full_matrices=False)
        u = np.c_[2 * self.weight * self.a.s, 8 * self.weight * self.a.x @ (left * sizes)]
        v = np.c_[self.b.s, self.b.x @ right.T]
        of_u, of_v = np.sqrt(self.a.shares @ u**2), np.sqrt(self.b.shares @ v**2)
        kept = of_u * of_v > _NEGLIGIBLE * scale
        balance = np.sqrt(of_v[kept] / of_u[kept])  # so that both sides spread alike on each axis
        u, v = np.c_[u[:, kept] * balance, self.f], np.c_[v[:, kept] / balance, self.g]
        return (u, v) if u.size else (np.zeros((len(u), 1)), np.zeros((len(v), 1)))

    def _cross(self, pushed: Floats) -> Floats:
        """A·P·B is ``a.left @ cross @ b.left.T``."""
        return pushed[:, : self._width].T @ self.b.right

    def value(self, pushed: Floats, sent: Floats) -> float:
        """Of any plan, with these row sums."""
        received, cross = pushed[:, 0], self._cross(pushed)
        squares = sent @ self.a.squares(sent) + received @ self.b.squares(received)
        product = (_partner(_partner(cross).T).T * cross).sum()
        return max(self.linear(pushed), 0.0) + self.weight * max(float(squares - 2 * product), 0.0)

    def margins(self, pushed: Floats, u: Floats, v: Floats) -> tuple[Floats, Floats]:
        """The terms of one bin each, by which the gradient exceeds the lifted points' costs."""
        a, b, cross = self.a, self.b, self._cross(pushed)
        squares = a.squares(a.shares), b.squares(b.shares)

        def excess(i: int | slice, j: int | slice) -> Floats:
            product = ((a.left[i] @ cross) * b.left[j]).sum(axis=-1)
            linear = np.square(self.f[i] - self.g[j]).sum(axis=-1)
            gradient = linear + 2 * self.weight * (squares[0][i] + squares[1][j] - 2 * product)
            return gradient - np.square(u[i] - v[j]).sum(axis=-1)

        i, j, every = int(a.shares.argmax()), int(b.shares.argmax()), slice(None)
        return excess(every, j), excess(i, every) - excess(i, j)
