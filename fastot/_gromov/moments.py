"""The objective between two clouds under squared distances, from a few moments of the plan.

With s = |x|², the costs s[i] + s[k] - 2·x[i]·x[k] are a product of two factors with d + 2 columns.
For centred clouds, the objective is a constant less 4·⟨P, s⊗t⟩ and less 8·|xᵀ·P·y|² (Scetbon, Peyré
and Cuturi 2022, "Linear-time Gromov Wasserstein distances using low rank couplings and costs").
"""

from typing import Any

import numpy as np

from fastot._kernels.base.types import Floats

_NEGLIGIBLE = 1e-14  # of the largest axis of the lifted points, squared


def _columns(x: Floats) -> Floats:
    """The right factor of squared distances to these points."""
    return np.c_[np.ones(len(x)), np.square(x).sum(axis=1), x]


def _partner(columns: Floats) -> Floats:
    """The left factor that goes with a right one."""
    return np.c_[columns[:, 1], columns[:, 0], -2 * columns[:, 2:]]


class Cloud:
    """One side. Its costs are ``left @ right.T``."""

    def __init__(self, points: Floats, shares: Floats) -> None:
        moved = points - shares @ points
        self.x, self.shares = moved - shares @ moved, shares  # A far origin leaves a rounding.
        self.right = _columns(self.x)
        self.left = _partner(self.right)
        self.s = self.right[:, 1] - shares @ self.right[:, 1]
        self.variances = shares @ self.s**2, (shares @ self.right[:, 1])  # of s, and of the points
        self.deviation = np.sqrt(2 * self.variances[0] + 4 * np.square(self.covariance).sum())

    @property
    def covariance(self) -> Floats:
        return self.x.T @ (self.shares[:, None] * self.x)

    def squares(self, shares: Floats) -> Floats:
        """For each bin, the sum of its squared costs by these shares."""
        return ((self.left @ (self.right.T @ (shares[:, None] * self.right))) * self.left).sum(1)


class Objective:
    """⟨P, |f - g|²⟩ plus `weight` times the four-index sum, for plans of mass 1.

    All that it needs of a plan is `pushed`: Pᵀ times the `values` at the sources.
    """

    def __init__(self, a: Cloud, b: Cloud, features: tuple[Floats, Floats], weight: float) -> None:
        centre = a.shares @ features[0]
        self.a, self.b, self.weight = a, b, weight
        self.f, self.g = features[0] - centre, features[1] - centre
        self.values, self._width = np.c_[a.right, _partner(_columns(self.f))], a.right.shape[1]
        self.spread = 2 * weight * a.deviation * b.deviation

    def covariance(self, pushed: Floats) -> Floats:
        """xᵀ·P·y, which is all that the slopes depend on."""
        return pushed[:, 2 : self._width].T @ self.b.x

    def linear(self, pushed: Floats) -> float:
        return float((pushed[:, self._width :] * _columns(self.g)).sum())

    def level(self, pushed: Floats) -> float:
        """The objective, up to a constant."""
        radial = (pushed[:, 1] - self.a.variances[1] * pushed[:, 0]) @ self.b.s
        quadratic = -4 * radial - 8 * np.square(self.covariance(pushed)).sum()
        return self.linear(pushed) + self.weight * quadratic

    def lifted(self, covariance: Floats) -> tuple[Floats, Floats]:
        """Points whose squared distances are the slopes, but for terms of one bin each."""
        left, sizes, right = np.linalg.svd(covariance, full_matrices=False)
        u = np.c_[2 * self.weight * self.a.s, 8 * self.weight * self.a.x @ (left * sizes)]
        v = np.c_[self.b.s, self.b.x @ right.T]
        of_u, of_v = np.sqrt(self.a.shares @ u**2), np.sqrt(self.b.shares @ v**2)
        kept = of_u * of_v > _NEGLIGIBLE * self.spread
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

    def sparse_value(self, plan: Any) -> float:
        """Of a plan in COO form. The clouds are aligned first, so a value near 0 keeps its digits.

        The two costs then differ by the product of the changes in x + y and in x - y.
        """
        flows, width = plan.data / plan.data.sum(), max(self.a.x.shape[1], self.b.x.shape[1])
        x, y = (
            np.pad(points, ((0, 0), (0, width - points.shape[1])))
            for points in (self.a.x[plan.row], self.b.x[plan.col])
        )
        left, _, right = np.linalg.svd(y.T @ (flows[:, None] * x))
        sums, gaps = (z - flows @ z for z in (x + y @ left @ right, x - y @ left @ right))
        own, mixed = (sums * gaps).sum(axis=1), sums.T @ (flows[:, None] * gaps)
        pure = (sums.T @ (flows[:, None] * sums)) * (gaps.T @ (flows[:, None] * gaps))
        quadratic = 2 * (flows @ own**2 + (flows @ own) ** 2 + pure.sum() + (mixed * mixed.T).sum())
        linear = flows @ np.square(self.f[plan.row] - self.g[plan.col]).sum(axis=1)
        return float(linear + self.weight * max(quadratic, 0.0))

    def margins(self, pushed: Floats, u: Floats, v: Floats) -> tuple[Floats, Floats]:
        """The terms of one bin each, by which the gradient exceeds the lifted points' costs."""
        a, b, cross = self.a, self.b, self._cross(pushed)
        squares = a.squares(a.shares), b.squares(b.shares)

        def excess(i: Any, j: Any) -> Floats:
            product = ((a.left[i] @ cross) * b.left[j]).sum(axis=-1)
            linear = np.square(self.f[i] - self.g[j]).sum(axis=-1)
            gradient = linear + 2 * self.weight * (squares[0][i] + squares[1][j] - 2 * product)
            return gradient - np.square(u[i] - v[j]).sum(axis=-1)

        i, j, every = a.shares.argmax(), b.shares.argmax(), slice(None)
        return excess(every, j), excess(i, every) - excess(i, j)
