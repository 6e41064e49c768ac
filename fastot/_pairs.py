"""Two collections under one metric, ready to have any list of their pairs solved."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastot import _entropic, _exact, _inputs, _large_pairs, _problem, _separable
from fastot._collection import Collection
from fastot._errors import warn_not_converged
from fastot._geometry import Geometry
from fastot._kernels import status
from fastot._kernels.entropic.gibbs import LANE_ENTRIES
from fastot._kernels.entropic.textbook import Textbook
from fastot._kernels.pairs import Items, Outcomes, solve_pairs
from fastot._kernels.simplex.pair import Exact
from fastot._kernels.types import Bools, Floats, Ints
from fastot._runtime import threads
from fastot._runtime.lanes import Team
from fastot._runtime.progress import Advance

Measured = tuple[Floats, ...]

_STALLED = ", which stalled"  # Part of a name, so that a stored progress record keeps it.


@dataclass
class Shortfall:
    """The solves of one call that did not converge."""

    count: int = 0
    error: float = 0.0
    worst: str = ""

    def add(self, other: "Shortfall") -> None:
        self.count += other.count
        if other.error > self.error:
            self.error, self.worst = other.error, other.worst

    def warn(self) -> None:
        if self.count:
            warn_not_converged(
                f"{self.count:,} pair(s) fell short of tol; the worst, {self.worst}, has a "
                f"marginal error of {self.error:.2g}; "
                + _entropic.advice(self.worst.endswith(_STALLED))
            )


def masses_differ(a: Floats, b: Floats, allowed: float) -> Bools:
    """Where two masses are relatively further apart than `allowed`, or one is not finite."""
    with np.errstate(invalid="ignore"):
        return ~(np.abs(a - b) / np.maximum(a, b) <= allowed)


def _outcomes(count: int) -> Outcomes:
    return Outcomes(np.empty(count, np.int64), np.empty(count), np.empty(count))


class Pairs:
    """Values of a transport metric. A pair's value depends on nothing but its two items."""

    def __init__(
        self, solver: Any, geometry: Geometry, x: Collection, y: Collection, y_first_bin: int = 0
    ) -> None:
        self.solver, self.geometry, self.x, self.y = solver, geometry, x, y
        self.x_items = x.items()
        self.y_items = self.x_items if y is x and not y_first_bin else y.items(y_first_bin)
        self.symmetric = geometry.is_symmetric and not isinstance(solver, Textbook)
        self.balanced = isinstance(solver, Exact) or solver.rho == math.inf
        self.shortfall = Shortfall()

    def solve(
        self, rows: Ints, columns: Ints, n_jobs: int | None, advance: Advance = None
    ) -> Floats:
        """The values of ``x[rows[k]]`` against ``y[columns[k]]``. `shortfall` tallies misses."""
        values, errors, stalled = self._measure(
            np.array([rows, columns], np.int64), n_jobs, advance
        )
        if errors.any():
            k, count = errors.argmax(), int(np.count_nonzero(errors))
            worst = f"{self.x.name}[{rows[k]}] to {self.y.name}[{columns[k]}]"
            self.shortfall.add(
                Shortfall(count, float(errors[k]), worst + _STALLED * int(stalled[k]))
            )
        return values

    def _measure(self, pairs: Ints, n_jobs: int | None, advance: Advance) -> Measured:
        """The values, the errors of those that fell short (else 0), and 1 if they stalled."""
        return self._solve(((self.x, self.x_items), (self.y, self.y_items)), pairs, n_jobs, advance)

    def _solve(
        self,
        sides: tuple[tuple[Collection, Items], ...],
        pairs: Ints,
        n_jobs: int | None,
        advance: Advance,
    ) -> Measured:
        (x, x_items), (y, y_items) = sides

        def names(k: Any) -> tuple[str, str]:
            return f"{x.name}[{pairs[0, k]}]", f"{y.name}[{pairs[1, k]}]"

        def run(solver: Any, advance: Advance) -> Outcomes:
            out = self._route(solver, x_items, y_items, pairs, n_jobs, advance)
            failed = (out.status > status.STALLED) | ~np.isfinite(out.value)
            if failed.any():
                k = failed.argmax()
                _problem.refuse_outcome(out.status[k], " onto ".join(names(k)))
            return out

        if pairs.size and pairs.min() < 0:
            raise IndexError("an item's index is negative")
        a, b = x.totals[pairs[0]], y.totals[pairs[1]]  # Raises for an index that is too large.
        allowed = max(x.mass_tolerance, y.mass_tolerance) if self.balanced else 1.0
        unequal = masses_differ(a, b, allowed)
        if unequal.any():
            k = unequal.argmax()
            _problem.refuse_masses(names(k), (a[k], b[k]))

        if isinstance(self.solver, Exact):
            return run(self.solver, advance).value, *np.zeros((2, pairs.shape[1]))
        if self.geometry.forbids and self.balanced:
            run(Exact(False), None)  # Sweeps alone cannot tell an impossible pair from a hard one.
        out = run(_entropic.in_units(self.solver, self.geometry.unit), advance)
        errors = np.where(out.status == status.SOLVED, 0.0, out.error)
        return out.value, errors, 1.0 * (out.status == status.STALLED)

    def _route(
        self, solver: Any, x: Items, y: Items, pairs: Ints, n_jobs: int | None, advance: Advance
    ) -> Outcomes:
        """Send each pair to the kernel that suits its two items."""
        if not self._is_large(solver, x.widest, y.widest):
            return self._run(solver, x, y, pairs, n_jobs, advance)
        sizes = [s.starts[k + 1] - s.starts[k] for s, k in zip((x, y), pairs, strict=True)]
        large = self._is_large(solver, *sizes)
        out = _outcomes(large.size)
        for chosen, run in ((~large, self._run), (large, self._run_large)):
            if chosen.any():
                part = run(solver, x, y, pairs.compress(chosen, axis=1), n_jobs, advance)
                for field, values in zip(out, part, strict=True):
                    field[chosen] = values
        return out

    def _is_large(self, solver: Any, n: Any, m: Any) -> Any:
        """Whether pairs of n and m bins go to `_solve_large`, elementwise."""
        return n * m > _separable.break_even(self.geometry, solver)

    def _solve_large(
        self, solver: Any, team: Team, problem: _problem.Problem
    ) -> tuple[int, float, float]:
        ends = np.empty((2, problem.a.bins.size)), np.empty((2, problem.b.bins.size))
        account = _entropic.iterate(team, problem, solver, None, *ends, True, LANE_ENTRIES)
        value = account.objective if solver.by_objective else account.cost
        return account.status, value * self.geometry.unit, account.error

    def _run_large(
        self, solver: Any, x: Items, y: Items, pairs: Ints, n_jobs: int | None, advance: Advance
    ) -> Outcomes:
        count, lanes = pairs.shape[1], threads.count(n_jobs)
        # Pivots are serial, whereas sweeps keep all threads busy.
        side_by_side = count > 1 if isinstance(solver, Exact) else count >= lanes
        solve, out = functools.partial(self._solve_large, solver), _outcomes(count)
        _large_pairs.solve_each(
            solve, self.geometry, (x, y), pairs, out, lanes, side_by_side, advance
        )
        return out

    def _run(
        self, solver: Any, x: Items, y: Items, pairs: Ints, n_jobs: int | None, advance: Advance
    ) -> Outcomes:
        count, ground = pairs.shape[1], self.geometry.ground
        out = _outcomes(count)

        def job(team: Team) -> None:
            solve_pairs(team, solver, ground, self.symmetric, x, y, pairs, out)

        lanes = min(threads.count(n_jobs), max(count, 1))
        if count == 1 and isinstance(solver, Exact) and _exact.is_quick(x.widest, y.widest, ground):
            with threads.team(1) as team:
                job(team)
            if advance is not None:
                advance(1)
        elif count:
            threads.run(job, lanes, advance)
        with np.errstate(over="ignore"):
            np.multiply(out.value, self.geometry.unit, out=out.value)
        return out


class DebiasedPairs(Pairs):
    """Sinkhorn divergences. Each item is solved against itself once, when it is first needed.

    A pair falls short if any of its three solves does, so the tally depends on no order of work.
    Where `x` and `y` lie on two sets of bins, `own_costs` has the costs within each set.
    """

    def __init__(self, *arguments: Any, own_costs: tuple[Geometry, ...] = ()) -> None:
        super().__init__(*arguments)
        sides = zip(own_costs, (self.x, self.y), strict=False)
        self.apart = [Pairs(self.solver, costs, items, items) for costs, items in sides]
        self.x_own = np.full((3, len(self.x)), np.nan)  # as `_measure` gives them
        same = self.y_items is self.x_items and not self.apart
        self.y_own = self.x_own if same else np.full((3, len(self.y)), np.nan)
        # Masses only scale a converged plan, but their terms can bury the divergence in rounding.
        self.at_unit_mass = not self.balanced and not isinstance(self.solver, Textbook)
        if self.at_unit_mass:
            self.x_items = _at_unit_mass(self.x_items)
            self.y_items = self.x_items if same else _at_unit_mass(self.y_items)

    def _own(
        self, side: tuple[Collection, Items], known: Floats, wanted: Ints, n_jobs: int | None
    ) -> Floats:
        # Threads may share `known`: they write equal numbers, and trust only complete entries.
        new = np.unique(wanted[np.isnan(known[:, wanted]).any(axis=0)])
        engine = self.apart[0 if known is self.x_own else 1] if self.apart else self
        known[:, new] = engine._solve((side, side), np.array([new, new], np.int64), n_jobs, None)
        return known[:, wanted]

    def _measure(self, pairs: Ints, n_jobs: int | None, advance: Advance) -> Measured:
        rows, columns = pairs
        cross = super()._measure(pairs, n_jobs, advance)
        x_own = self._own((self.x, self.x_items), self.x_own, rows, n_jobs)
        y_own = self._own((self.y, self.y_items), self.y_own, columns, n_jobs)
        objectives, errors, stalled = np.stack([cross, x_own, y_own], axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._divergences(objectives, self.x.totals[rows], self.y.totals[columns])
        if not np.isfinite(values).all():
            k = np.isfinite(values).argmin()
            names = f"{self.x.name}[{rows[k]}] onto {self.y.name}[{columns[k]}]"
            _problem.refuse_outcome(status.OVERFLOW, names)
        return values, errors.max(axis=0), stalled[errors.argmax(axis=0), np.arange(rows.size)]

    def _divergences(self, objectives: Floats, a: Floats, b: Floats) -> Floats:
        """From the objectives of (a, b), (a, a) and (b, b), and the masses of a and b."""
        reg, rho, tol = self.solver.reg, self.solver.rho, max(self.solver.tol, 1e-14)
        weight = 0.0 if self.balanced else reg
        if self.at_unit_mass:  # The formulas are in `_kernels.entropic.objective`.
            weight = 2 * rho + reg
            a, b = a ** (1 - rho / weight), b ** (1 - rho / weight)
            objectives = objectives * [a * b, a * a, b * b]
        cross, own = objectives[0], 0.5 * (objectives[1] + objectives[2])
        values = cross - own + (0.5 * weight * (a - b) * (a - b) if weight else 0.0)
        size, mass = np.abs(cross) + np.abs(own), a * a + b * b if self.at_unit_mass else a + b
        if weight and not self.at_unit_mass:
            _require_resolved(size, rho * mass, tol)
        values[(values < 0) & (values >= -tol * (size + np.minimum(reg * mass, 1e5 * size)))] = 0.0
        return values


def _at_unit_mass(items: Items) -> Items:
    return items._replace(totals=_inputs.frozen(np.ones(items.totals.size)))


def _require_resolved(objectives: Floats, penalties: Floats, tol: float) -> None:
    """Refuse a divergence, of the size of the `penalties`, that its terms' rounding would bury."""
    if (2.0**-52 * objectives > max(tol, 1e-9) * penalties).any():
        raise ValueError(
            "with sweeps=, the unbalanced divergence of such large masses is lost in the rounding "
            "of its terms; leave sweeps out, or scale the masses down"
        )
