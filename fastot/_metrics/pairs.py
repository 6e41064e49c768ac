"""Two collections under one metric, ready to have any list of their pairs solved."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, Records
from fastot._kernels.model.solvers import Entropic, Exact, Solver
from fastot._metrics.engine import Engine, require_results
from fastot._metrics.solved import Solved
from fastot._model.collection import Collection
from fastot._model.errors import warn_not_converged
from fastot._model.geometry import Geometry
from fastot._model.weights import require_enough, require_masses
from fastot._runtime.progress import Advance, bar
from fastot._solvers.table import allows_pruning

Measured = tuple[Floats, ...]


@dataclass
class Shortfall:
    """The solves of one call that did not converge."""

    count: int = 0
    error: float = 0.0
    worst: str = ""  # that pair and its remedy, short enough for a progress record

    def add(self, other: "Shortfall") -> None:
        self.count += other.count
        if other.error > self.error:
            self.error, self.worst = other.error, other.worst

    def warn(self) -> None:
        if self.count:
            warn_not_converged(
                f"{self.count:,} pair(s) fell short of tol, with an error of up to "
                f"{self.error:.2g}; the worst is {self.worst}"
            )


def remedy(solver: Solver, stalled: bool) -> str:
    if not isinstance(solver, Entropic):
        return "raise max_iter or tol"
    return (
        "more sweeps cannot help, so raise tol or reg" if stalled else "raise max_iter, tol or reg"
    )


def require_fit(
    solver: Solver, a: Floats, b: Floats, allowed: float, names: Callable[[int], tuple[str, str]]
) -> None:
    """Raise unless the masses `a` and `b` suit the solver. The rest is as in `require_masses`."""
    require_masses(a, b, allowed if solver.balanced else 1.0, names)
    if isinstance(solver, Exact) and not solver.balanced:
        require_enough(solver.mass, a, allowed, lambda k: names(k)[0])
        require_enough(solver.mass, b, allowed, lambda k: names(k)[1])


class Pairs:
    """Values of a transport metric. A pair's value depends on nothing but its two items."""

    solved: list[Solved] | None = None
    at_unit_mass = False  # whether the engine's items are scaled to mass 1, whatever their own

    def __init__(
        self, solver: Solver, geometry: Geometry, x: Collection, y: Collection, y_first_bin: int = 0
    ) -> None:
        self.solver, self.geometry, self.x, self.y = solver, geometry, x, y
        items = x.items()
        others = items if y is x and not y_first_bin else y.items(y_first_bin)
        self.engine, self.shortfall = Engine(solver, geometry, items, others), Shortfall()
        self.balanced = solver.balanced
        # An unbalanced cost falls to 0 for items that are too far apart to move.
        self.field = "cost" if self.balanced else "objective"

    @property
    def allows_pruning(self) -> bool:
        """Whether lower bounds on the exact cost can rule pairs out."""
        return allows_pruning(self.solver, self.geometry)

    def keep_solutions(self) -> list[Solved]:
        """The list to which each later run of an engine is added."""
        self.solved = []
        return self.solved

    def _run(self, engine: Engine, pairs: Ints, n_jobs: int | None, advance: Advance) -> Records:
        if self.solved is None:
            return engine.solve(pairs, n_jobs, advance)
        self.solved.append(solved := Solved(engine, pairs, n_jobs, advance))
        return solved.accounts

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
            worst += f"; {remedy(self.solver, bool(stalled[k]))}"
            self.shortfall.add(Shortfall(count, float(errors[k]), worst))
        return values

    def _measure(self, pairs: Ints, n_jobs: int | None, advance: Advance) -> Measured:
        """The values, the errors of those that fell short (else 0), and 1 if they stalled."""
        return self._solve(self.engine, (self.x, self.y), pairs, n_jobs, advance)

    def _solve(
        self,
        engine: Engine,
        sides: tuple[Collection, Collection],
        pairs: Ints,
        n_jobs: int | None,
        advance: Advance,
    ) -> Measured:
        x, y = sides

        def names(k: int) -> tuple[str, str]:
            return f"{x.name}[{pairs[0, k]}]", f"{y.name}[{pairs[1, k]}]"

        if pairs.size and pairs.min() < 0:
            raise IndexError("an item's index is negative")
        a, b = x.totals[pairs[0]], y.totals[pairs[1]]  # Raises for an index that is too large.
        require_fit(self.solver, a, b, max(x.mass_tolerance, y.mass_tolerance), names)
        accounts = self._run(engine, pairs, n_jobs, advance)
        require_results(
            accounts, (self.field,), lambda k: " onto ".join(names(k)), engine.explain(pairs)
        )
        short = (accounts["status"] != status.SOLVED) & self.solver.converges
        stalled = accounts["status"] == status.STALLED
        return accounts[self.field].copy(), np.where(short, accounts["error"], 0.0), 1.0 * stalled


def solve_paired(pairs: Pairs, n_jobs: int | None, progress: bool | None) -> Floats:
    """The value of ``x[k]`` against ``y[k]`` for each k."""
    if len(pairs.x) != len(pairs.y):
        raise ValueError(
            f"X has {len(pairs.x)} items and Y has {len(pairs.y)}, but paired needs as many of "
            "each; pairwise compares all with all"
        )
    places = np.arange(len(pairs.x))
    with bar(places.size, "pair", progress) as advance:
        values = pairs.solve(places, places, n_jobs, advance)
    pairs.shortfall.warn()
    return values
