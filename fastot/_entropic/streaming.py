"""An entropic solve in few passes: L-BFGS on both potentials, from the sampled Hessian.

Passes in float32 steer as far as they can, and the last is always in float64.
"""

import math
from collections import deque

import numpy as np

from fastot._entropic.hessian import Hessian, dot, log_ratios
from fastot._entropic.passes import Passes, Point
from fastot._kernels.base.types import Floats
from fastot._runtime.team import tell_left

_FAR = 0.7  # At a larger error, the sample is of no use yet.
_STALE = 0.5  # the typical move of g, over reg, after which the sample is drawn anew
_RADIUS = 6.0  # the most that a step moves any g, over reg
_PATIENCE = 20  # passes, for the error to fall tenfold
_MEMORY = 10


class Ascent:
    """`point` is the latest that raised the dual.

    From an item to itself, which `is_mirrored`, f and g are one potential. Steps as in
    `_kernels.entropic.mirrored` then need no sample.
    """

    def __init__(self, passes: Passes, start: Floats, tol: float, is_mirrored: bool) -> None:
        self.is_mirrored = is_mirrored
        self.passes, self.hessian, self.tol = passes, Hessian(passes), tol
        self.memory: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)  # (step, gradient's fall)
        self.radius, self.rate, self.single = _RADIUS, 0.3, passes.noise < 1e-3
        self.point = self._measure(self._allowed(start), not is_mirrored)

    def _allowed(self, step: Floats) -> Floats:
        return (step + np.roll(step, self.passes.n)) / 2 if self.is_mirrored else step

    def _measure(self, potentials: Floats, draws: bool) -> Point:
        point = self.passes.measure(potentials, self.single, self.hessian.sample, draws)
        if draws:
            self.hessian.origin = point.potentials[self.passes.n :]
        return point

    def _direction(self) -> Floats:
        """The two-loop recursion."""
        rest, shares = self.point.gradient, []
        for step, fall in reversed(self.memory):
            shares.append(dot(step, rest) / dot(step, fall))
            rest = rest - shares[-1] * fall
        direction = self.hessian.solve(rest)
        for (step, fall), share in zip(self.memory, reversed(shares), strict=True):
            direction += (share - dot(fall, direction) / dot(step, fall)) * step
        return direction

    def _is_stale(self, potentials: Floats) -> bool:
        n, wanted = self.passes.n, self.point.wanted[self.passes.n :]
        moves = potentials[n:] - self.hessian.origin
        moves = moves - dot(wanted, moves) / wanted.sum()
        return dot(wanted, moves**2) > _STALE**2 * wanted.sum()

    def _step(self) -> None:
        """Try one step. If it fails, the next is shorter."""
        old, n, was_single = self.point, self.passes.n, math.isnan(self.point.cost)
        self.single &= old.error * self.rate > max(self.tol, 2 * self.passes.noise)
        if old.error > _FAR or self.is_mirrored:  # Both of Sinkhorn's half-steps at once, damped.
            step = log_ratios(old) / ((2 if old.error > _FAR else 1.5) + self.passes.softness)
            self.point = self._measure(old.potentials + self._allowed(step), not self.is_mirrored)
            return
        if was_single and old.error < self.passes.noise:  # A step would follow the rounding.
            self.point = self._measure(old.potentials, False)
            return
        self.hessian.move_to(old, self.radius)
        direction = self._direction()
        reach = np.abs(direction[n:] - np.median(direction[n:])).max()
        step = self.hessian.curved(direction, self.radius)
        new = self._measure(old.potentials + step, self._is_stale(old.potentials + step))
        is_short, same = reach < 0.25, was_single == math.isnan(new.cost)
        # Over a short step the dual is a parabola, and slopes tell more than rounded values.
        rise = dot(old.gradient + new.gradient, step) if is_short else new.value - old.value
        if same and reach < 2 and dot(step, fall := old.gradient - new.gradient) > 0:
            self.memory.append((step, fall))
        elif same:
            self.memory.clear()
        if new.error > old.error / 1.5 and old.error < 3 * self.passes.noise:
            self.single = False
        if rise > 0 or new.error < old.error or not same:
            self.point, self.rate = new, min(max(new.error / old.error, 0.05), 0.5)
            self.radius = min(2 * self.radius, _RADIUS)
        else:
            self.radius = max(min(reach, self.radius) / 3, 0.1)

    def _is_solved(self) -> bool:
        """Light bins must have their potentials too, though they hardly count in the error."""
        if math.isnan(self.point.cost) or self.point.error > self.tol:
            return False
        return bool(np.abs(log_ratios(self.point)).max() < max(1e-3, 100 * self.tol))

    def run(self, budget: int) -> bool:
        """Go on while it goes quickly, and return whether the point is certified."""
        milestone = deadline = math.inf
        while not self._is_solved():
            if self.point.error < milestone:
                milestone, deadline = self.point.error / 10, self.passes.count + _PATIENCE
            if self.passes.count >= min(budget, deadline) or not self.point.error < math.inf:
                return False
            tell_left(self.passes.team, self.point.error)
            self._step()
        return True
