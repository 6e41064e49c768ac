"""Exact transport on many lines at once, under any convex power of the distance."""

import numpy as np

from fastot._exact.line import potential_steps
from fastot._gradients.weights import Both
from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.exact.line import Steps, match_in_order

_TIE = 1e-13  # Shares that differ by less are equal.
ENTRIES = 1 << 20  # Callers with more positions take some of their lines at a time.


def _in_order(positions: Floats, shares: Floats) -> tuple[np.ndarray, Floats]:
    order = positions.argsort(axis=1)
    ordered = shares[order] if shares.ndim == 1 else np.take_along_axis(shares, order, 1)
    return order, frozen(np.ascontiguousarray(ordered))


class Lines:
    """Line k has the shares a at the positions x[k], and b at y[k]. A gap t costs abs(t)**power.

    Each side's shares have a sum of 1, and may differ from line to line.
    """

    def __init__(self, x: Floats, a: Floats, y: Floats, b: Floats, power: float) -> None:
        (x_order, a), (y_order, b) = _in_order(x, a), _in_order(y, b)
        shape = len(x), x.shape[1] + y.shape[1] - 1
        steps = Steps(np.empty(shape, np.uint32), np.empty(shape, np.uint32), np.empty(shape))
        match_in_order(a, b, steps)
        self.rows = np.take_along_axis(x_order, steps.row, 1)
        self.columns = np.take_along_axis(y_order, steps.column, 1)
        self.ends = np.take_along_axis(x, self.rows, 1), np.take_along_axis(y, self.columns, 1)
        self.sides = (x, x_order, a), (y, y_order, b)
        self.flow, self.power, self.shapes = steps.flow, power, (x.shape, y.shape)

    def _cost(self, gaps: Floats) -> Floats:
        return np.abs(gaps) ** self.power

    def costs(self) -> Floats:
        """The least cost on each line."""
        gaps = np.where(self.flow > 0, self.ends[0] - self.ends[1], 0.0)
        return np.einsum("ks,ks->k", self.flow, self._cost(gaps))

    def by_positions(self) -> Both:
        """The gradients of each line's cost with respect to its x and its y."""
        gaps = np.where(self.flow > 0, self.ends[0] - self.ends[1], 0.0)
        slopes = self.flow * self.power * np.sign(gaps) * np.abs(gaps) ** (self.power - 1)

        def summed(bins: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
            places = bins + shape[1] * np.arange(shape[0])[:, None]
            return np.bincount(places.ravel(), slopes.ravel(), shape[0] * shape[1]).reshape(shape)

        return summed(self.rows, self.shapes[0]), -summed(self.columns, self.shapes[1])

    def potentials(self) -> Both:
        """f and g on each line. At an empty bin they give the one-sided derivative."""
        (x, y), along = self.ends, np.zeros(self.flow.shape)
        potential_steps(x, y, self._cost).cumsum(axis=1, out=along[:, 1:])
        f, g = map(np.empty, self.shapes)
        np.put_along_axis(f, self.rows, along, 1)
        np.put_along_axis(g, self.columns, self._cost(x - y) - along, 1)
        for side, potentials in enumerate((f, g)):
            for k in np.flatnonzero((self.sides[side][2] == 0).any(axis=1)):
                self._set_empty_bins(side, int(k), potentials[k])
        return f, g

    def _set_empty_bins(self, side: int, k: int, f: Floats) -> None:
        """Weight in an empty bin lowers the shares below each gap before it, and raises the rest.

        Mass then crosses that gap to the target at that share. Where the share lies between two
        targets, it matters which way it moves.
        """
        (x, order, a), (y, y_order, b) = (
            [part[k] for part in self.sides[s]] for s in (side, ~side)
        )
        x, y, ends = x[order], y[y_order][b > 0], b[b > 0].cumsum()[:-1]
        below = a.cumsum()[:-1]
        down, up = (
            self._cost(x[:-1] - target) - self._cost(x[1:] - target)
            for target in (y[ends.searchsorted(below + nudge)] for nudge in (-_TIE, _TIE))
        )
        after = np.r_[((1 - below) * up)[::-1].cumsum()[::-1], 0.0]
        slopes = after - np.r_[0.0, (below * down).cumsum()]
        f[order[a == 0]] = slopes[a == 0] + f[order] @ a
