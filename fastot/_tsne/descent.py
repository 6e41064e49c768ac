"""The third stage: gradient descent on KL(P‖Q). It sees only P and a start."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._kernels.tsne.descent import Motion, StepRates, at_rest, move
from fastot._model import inputs
from fastot._runtime import progress as bars
from fastot._runtime import threads
from fastot._runtime.team import Stopped, Team
from fastot._tsne.divergence import attraction_term, divergence
from fastot._tsne.forces import ExactForces
from fastot._tsne.matrices import Csr
from fastot._tsne.starts import SPREAD

Callback = Callable[[int, float, Floats], object]

_UPKEEP_EVERY = 10
_EARLY_MOMENTUM, _LATE_MOMENTUM = 0.8, 0.9
_EASING = 1 / 3  # the last part of the early phase
_TOLERATED_RISE = 0.01  # of the objective; momentum and the tree's errors cause smaller ones


@dataclass(frozen=True)
class Schedule:
    """An early phase under strong exaggeration, then the main one."""

    early_exaggeration: float
    early_iter: int
    exaggeration: float
    n_iter: int
    learning_rate: float | None

    @classmethod
    def of(
        cls, early: float, early_iter: int, late: float, n_iter: int, rate: float | None
    ) -> Self:
        """From the caller's arguments, in the order of the fields."""
        return cls(
            inputs.positive(early, "early_exaggeration"),
            inputs.integer(early_iter, "early_iter", 0),
            inputs.positive(late, "exaggeration"),
            inputs.integer(n_iter, "n_iter", 0),
            None if rate is None else inputs.positive(rate, "learning_rate"),
        )

    @property
    def length(self) -> int:
        return self.early_iter + self.n_iter

    def exaggeration_at(self, iteration: int) -> float:
        """Easing the exaggeration out lets clusters unfold untorn."""
        if iteration >= self.early_iter:
            return self.exaggeration
        left = min(1.0, (self.early_iter - iteration) / (_EASING * self.early_iter))
        return self.early_exaggeration**left * self.exaggeration ** (1 - left)


class _Visit(NamedTuple):
    """A map, and the two terms of its objective."""

    coords: Floats
    attraction_term: float  # the term that exaggeration multiplies
    log_z: float

    def objective(self, exaggeration: float) -> float:
        return exaggeration * self.attraction_term + self.log_z


class MapDescent:
    """The state of a run. The forces choose the order in which it keeps the points."""

    def __init__(
        self, P: Csr, start: Floats, dof: float, forces: ExactForces, schedule: Schedule
    ) -> None:
        self._P, self._dof, self._forces, self._schedule = P, dof, forces, schedule
        self._motion = at_rest(start)
        self._order = np.arange(len(start))
        self.iteration = 0
        self._best: _Visit | None = None
        self._rate_share = 1.0

    def run(
        self, callback: Callback | None, every: int, n_jobs: int | None, progress: bool | None
    ) -> tuple[Floats, float]:
        """Descend until the schedule or the callback ends it. Returns the map and its KL."""
        length = self._schedule.length
        with bars.bar(length, "iteration", progress) as advance:
            shown = 0

            def show(_: int) -> None:
                nonlocal shown
                done = self.iteration
                advance(done - shown)
                shown = done

            while True:
                end = length if callback is None else min(self.iteration + every, length)
                coords, kl = threads.run(partial(self._advance, end), n_jobs, show)
                # The callback runs here, on the caller's thread, where it may draw.
                halt = callback is not None and callback(self.iteration, kl, coords.copy())
                if halt or end == length:
                    return coords, kl

    def _advance(self, end: int, team: Team) -> tuple[Floats, float]:
        if self.iteration == 0:
            self._keep_up(team)
        while self.iteration < end:
            if not self._step(team):
                raise Stopped
            self.iteration += 1
            if self.iteration % _UPKEEP_EVERY == 0:
                self._keep_up(team)
            elif self.iteration == self._schedule.length:
                self._undo_a_rise(team)
        coords = self._coords()
        log_z = self._forces.log_z(team, self._motion.coords)
        return coords, divergence(team, self._P, coords, self._dof, log_z)

    def _coords(self) -> Floats:
        """A copy of the map, in the caller's order."""
        coords = np.empty_like(self._motion.coords)
        coords[self._order] = self._motion.coords
        self._require_finite(coords)
        return coords

    def _undo_a_rise(self, team: Team) -> None:
        """If the objective has risen, go back to the best map and halve the learning rate.

        Under a tail that is lighter than t-SNE's, Z can rest on a few close pairs. Their repulsion
        then flings them away, which lowers Z further, so steps that are too long burst the map.
        """
        if self._dof <= 1:
            return
        coords, exaggeration = self._coords(), self._schedule.exaggeration_at(self.iteration)
        log_z = self._forces.rough_log_z(team, self._motion.coords)
        now = _Visit(coords, attraction_term(team, self._P, coords, self._dof), log_z)
        best = self._best or now
        rise = now.objective(exaggeration) - best.objective(exaggeration)
        if rise <= 0:
            self._best = now
        elif rise > _TOLERATED_RISE:
            self._motion = at_rest(best.coords[self._order])
            self._rate_share /= 2

    def _require_finite(self, values: Floats) -> None:
        if not np.isfinite(values).all():
            raise FloatingPointError(
                f"the map left the floating-point range by iteration {self.iteration}; "
                "lower learning_rate or the exaggeration, or scale init down"
            )

    def _keep_up(self, team: Team) -> None:
        self._undo_a_rise(team)
        coords, velocity = self._motion.coords, self._motion.velocity
        self._require_finite(coords)
        for axis in coords.T:
            axis -= axis.mean()
        extent = max(coords.max(), -coords.min())
        # Exaggeration can shrink a whole map without end. At that size the forces are linear, so
        # magnifying it changes nothing but the time it takes to grow back.
        if 0 < extent < SPREAD:
            coords /= extent / SPREAD
            velocity /= extent / SPREAD
        order = self._forces.prepare(team, coords, self.iteration)
        if order is not None:
            self._motion = Motion._make(array.take(order, axis=0) for array in self._motion)
            self._order = self._order[order]

    def _step(self, team: Team) -> bool:
        exaggeration = self._schedule.exaggeration_at(self.iteration)
        momentum = _EARLY_MOMENTUM if self.iteration < self._schedule.early_iter else _LATE_MOMENTUM
        rate = self._rate_share * (self._schedule.learning_rate or len(self._order) / exaggeration)
        forces = self._forces(team, self._motion.coords)
        rates = StepRates(rate * exaggeration, rate / forces.z, momentum)
        return move(team, self._motion, forces.pull, forces.push, rates)
