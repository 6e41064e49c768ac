"""The dual's Hessian, from a sparse sample of the plan.

It is the Laplacian of the graph whose edges are the plan's entries. The sample's entries are scaled
to the marginals of each new point, so only the smooth part of a step suffers from their noise.
"""

import numpy as np

from fastot._entropic.passes import Passes, Point
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.soft import CHUNK
from fastot._kernels.entropic.stream import SLOTS, TICKETS, Sample, Trip, round_trip

_GROUPS = 8
_BALANCINGS = 4
_FORCING, _MOST_PRODUCTS = 0.03, 200  # of conjugate gradients


def dot(x: Floats, y: Floats) -> float:
    """BLAS would let its number of threads change the last bits."""
    return float(np.einsum("k,k", x, y))


def log_ratios(point: Point) -> Floats:
    """Of the wanted marginals to the plan's. They are bounded where a pass has underflowed."""
    return np.clip(np.log(point.wanted / point.got), -60, 60)


class Hessian:
    def __init__(self, passes: Passes) -> None:
        n, m = passes.n, passes.mass.size - passes.n
        self.passes, self.n = passes, n
        tickets = np.resize(np.random.default_rng(0).permutation(TICKETS), TICKETS + CHUNK)
        entries = np.empty((n, SLOTS), np.uint32), np.empty((n, SLOTS), np.float32)
        self.sample = Sample(
            *entries, np.zeros(n, np.int64), np.full(n, 16.0), tickets.astype(np.float32)
        )
        self.origin = np.zeros(m)  # the g at which the sample was drawn
        self._zeros, self._sums = np.zeros(n), np.empty((_GROUPS, m))

    def _trip(
        self, v: Floats, weights: Floats, fixed: Floats | None = None, divides: bool = False
    ) -> tuple[Floats, Floats]:
        fixed = self._zeros if fixed is None else fixed
        trip = Trip(v, fixed, weights, divides, np.empty(self.n), self._sums)
        round_trip(self.passes.team, self.sample, trip)
        return trip.z, self._sums.sum(axis=0)

    def move_to(self, point: Point, radius: float) -> None:
        """Make the sample u·S·v, and damp it so that a step stays within about `radius`.

        Its marginals are the logarithmic means of the wanted ones and the plan's. A bin alone then
        gets Sinkhorn's own update, however far off it is.
        """
        n, logs = self.n, log_ratios(point)
        means = point.wanted * np.where(logs == 0, 1.0, -np.expm1(-logs) / logs)
        v = np.exp(np.clip(point.potentials[n:] - self.origin, -30, 30))
        for left in range(_BALANCINGS, -1, -1):
            z, sums = self._trip(v, means[:n], divides=True)
            v = v * np.clip(means[n:] / (v * sums), 0.25, 4) if left else v
        self.u, self.v, self.z = np.where(z > 0, means[:n] / z, 0.0), v, z
        penalties, sums = self.passes.softness * point.wanted, v * sums
        self.rows = means[:n] + penalties[:n]
        self.columns = np.where(sums < means[n:] / 2, means[n:], sums) + penalties[n:]
        self.columns += np.abs(means[n:] * logs[n:]) / radius + 1e-12 * means[n:]

    def solve(self, gradient: Floats) -> Floats:
        """The Newton step, by conjugate gradients on the columns' system."""
        n, u, v, inverse = self.n, self.u, self.v, 1 / self.columns
        of_rows, weights = gradient[:n] / self.rows, u * (u / self.rows)
        residual = gradient[n:] - v * self._trip(v, self._zeros, u * of_rows)[1]
        if not self.passes.softness.any():  # No step changes the total, so its rounding must go.
            residual -= self.columns * (residual.sum() / self.columns.sum())
        step, direction = np.zeros(v.size), residual * inverse
        size = first = dot(residual, direction)
        for _ in range(_MOST_PRODUCTS):
            if not size > _FORCING**2 * first:
                break
            product = self.columns * direction - v * self._trip(v * direction, weights)[1]
            length = size / dot(direction, product)
            if not 0 < length < np.inf:  # Rounding has swamped the curvature.
                break
            step, residual = step + length * direction, residual - length * product
            size, former = dot(residual, residual * inverse), size
            direction = residual * inverse + size / former * direction
        return np.r_[of_rows - u * self._trip(v * step, self._zeros)[0] / self.rows, step]

    def curved(self, step: Floats, radius: float) -> Floats:
        """The step within the `radius`, with each row following its soft minimum, not its mean."""
        n, softness, centre = self.n, self.passes.softness[0], np.median(step[self.n :])
        moves = step[n:] - centre
        kept = np.clip(moves, -radius, radius)
        means, grown = (self._trip(self.v * x, self._zeros)[0] for x in (moves, np.exp(kept)))
        excess = np.where(self.z > 0, np.log(grown / self.z) - means / self.z, 0.0)
        return np.r_[step[:n] - excess / (1 + softness), centre + kept]
