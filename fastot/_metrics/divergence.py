"""Sinkhorn divergences over collections."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, frozen
from fastot._kernels.model.items import Items
from fastot._kernels.model.solvers import Entropic
from fastot._metrics.engine import Engine
from fastot._metrics.pairs import Measured, Pairs
from fastot._model.collection import Collection
from fastot._model.geometry import Geometry
from fastot._model.problem import refuse_outcome
from fastot._runtime.progress import Advance


class _Own(NamedTuple):
    """One side's items against themselves."""

    engine: Engine
    items: Collection
    known: Floats  # as `Pairs._measure` gives them; NaN until then

    @classmethod
    def of(cls, engine: Engine, items: Collection) -> "_Own":
        return cls(engine, items, np.full((3, len(items)), np.nan))


class DebiasedPairs(Pairs):
    """Sinkhorn divergences. Each item is solved against itself once, when it is first needed.

    A pair falls short if any of its three solves does, so the tally depends on no order of work.
    Each `solve` runs the engine three times: x to y, x to x and y to y.
    Where `x` and `y` lie on two sets of bins, `own_costs` has the costs within each set.
    """

    solver: Entropic
    allows_pruning = False

    def __init__(self, *arguments: Any, own_costs: tuple[Geometry, ...] = ()) -> None:
        super().__init__(*arguments)
        self.field = "objective"
        x, y = self.engine.x, self.engine.y
        is_one_side = x is y and not own_costs
        # Masses only scale a converged plan, but their terms can bury the divergence in rounding.
        self.at_unit_mass = not self.balanced and not self.solver.directed
        if self.at_unit_mass:
            x, y = _at_unit_mass(x), _at_unit_mass(y)
            self.engine = replace(self.engine, x=x, y=y)
        x_costs, y_costs = own_costs or (self.geometry, self.geometry)
        self.x_own = self.y_own = _Own.of(Engine(self.solver, x_costs, x, x), self.x)
        if not is_one_side:
            self.y_own = _Own.of(Engine(self.solver, y_costs, y, y), self.y)

    def _measure_own(self, own: _Own, wanted: Ints, n_jobs: int | None) -> Floats:
        # Threads may share `known`: they write equal numbers, and trust only complete entries.
        new = np.unique(wanted[np.isnan(own.known[:, wanted]).any(axis=0)])
        pairs = np.array([new, new], np.int64)
        own.known[:, new] = self._solve(own.engine, (own.items, own.items), pairs, n_jobs, None)
        return own.known[:, wanted]

    def _measure(self, pairs: Ints, n_jobs: int | None, advance: Advance) -> Measured:
        rows, columns = pairs
        cross = super()._measure(pairs, n_jobs, advance)
        x_own = self._measure_own(self.x_own, rows, n_jobs)
        y_own = self._measure_own(self.y_own, columns, n_jobs)
        objectives, errors, stalled = np.stack([cross, x_own, y_own], axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._divergences(objectives, self.x.totals[rows], self.y.totals[columns])
        if not np.isfinite(values).all():
            k = np.isfinite(values).argmin()
            names = f"{self.x.name}[{rows[k]}] onto {self.y.name}[{columns[k]}]"
            refuse_outcome(status.OVERFLOW, names)
        return values, errors.max(axis=0), stalled[errors.argmax(axis=0), np.arange(rows.size)]

    def _divergences(self, objectives: Floats, a: Floats, b: Floats) -> Floats:
        """From the objectives of (a, b), (a, a) and (b, b), and the masses of a and b."""
        reg, rho, tol = self.solver.reg, min(self.solver.rho), max(self.solver.tol, 1e-14)
        weight = 0.0 if self.balanced else reg
        if self.at_unit_mass:  # The formulas are in `_kernels.entropic.ascent.objective`.
            weight = 2 * rho + reg
            a, b = a ** (1 - rho / weight), b ** (1 - rho / weight)
            objectives = objectives * [a * b, a * a, b * b]
        cross, own = objectives[0], 0.5 * (objectives[1] + objectives[2])
        values = cross - own + (0.5 * weight * (a - b) * (a - b) if weight else 0.0)
        size, mass = np.abs(cross) + np.abs(own), a * a + b * b if self.at_unit_mass else a + b
        if weight and not self.at_unit_mass:
            _require_resolved(size, rho * mass, tol)
            # The masses' products are exact, so the solver's error is a share of the rest alone.
            size = np.abs(cross - reg * a * b) + np.abs(own - reg * (a * a + b * b) / 2)
        values[(values < 0) & (values >= -tol * (size + np.minimum(reg * mass, 1e5 * size)))] = 0.0
        return values


def _at_unit_mass(items: Items) -> Items:
    return items._replace(totals=frozen(np.ones(items.totals.size)))


def _require_resolved(objectives: Floats, penalties: Floats, tol: float) -> None:
    """Refuse a divergence, of the size of the `penalties`, that its terms' rounding would bury."""
    if (2.0**-52 * objectives > max(tol, 1e-9) * penalties).any():
        raise ValueError(
            "with sweeps= or unequal penalties, the unbalanced divergence of such large masses "
            "is lost in the rounding of its terms; do without those, or lower the masses"
        )
