"""Exact values over collections, with each pair sent to the solver that its structure suits."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fastot import _inputs
from fastot._cheapest import is_line, suits_boxes
from fastot._kernels import status
from fastot._kernels.ground import Side
from fastot._kernels.pairs import Items, Outcomes
from fastot._kernels.types import Ints
from fastot._large import solve_large
from fastot._pairs import Advance, Pairs
from fastot._runtime import threads
from fastot._runtime.lanes import Team
from fastot._slices import mean_costs

_ALONG_THE_LINE = _inputs.floats([[1.0]], "direction")


class ExactPairs(Pairs):
    """Values of `EMD`. The choice of solver depends on nothing but the cost and the pair."""

    def _run(
        self, solver: Any, x: Items, y: Items, pairs: Ints, n_jobs: int | None, advance: Advance
    ) -> Outcomes:
        ground, count = self.geometry.ground, pairs.shape[1]
        if not is_line(ground) and not suits_boxes(ground, x.widest, y.widest):
            return super()._run(solver, x, y, pairs, n_jobs, advance)
        out = Outcomes(np.full(count, status.SOLVED), np.empty(count), np.zeros(count))
        if is_line(ground):
            costs = mean_costs(_ALONG_THE_LINE, self.geometry, (x, y), pairs, n_jobs, advance)
            totals = x.totals[pairs[0]], y.totals[pairs[1]]  # They agree, up to their rounding.
            with np.errstate(over="ignore"):
                out.value[:] = costs * (np.minimum(*totals) if self.symmetric else totals[0])
            return out
        large = suits_boxes(ground, np.diff(x.starts)[pairs[0]], np.diff(y.starts)[pairs[1]])
        small = super()._run(solver, x, y, pairs[:, ~large].copy(), n_jobs, advance)
        out.status[~large], out.value[~large] = small.status, small.value
        lanes, places = threads.count(n_jobs), np.flatnonzero(large)
        for first in range(0, places.size, 4 * lanes):
            some = places[first : first + 4 * lanes]
            out.status[some], out.value[some] = self._run_large(x, y, pairs[:, some], lanes)
            if advance is not None:
                advance(some.size)
        return out

    def _run_large(self, x: Items, y: Items, pairs: Ints, lanes: int) -> Any:
        """The statuses and the values, with a thread for each pair: pivots are serial."""
        ground = self.geometry.ground

        def content(item: tuple[Side, float]) -> tuple[bytes, bytes, float]:
            return item[0].mass.tobytes(), ground.x[item[0].bins].tobytes(), item[1]

        def solve(team: Team, i: int, j: int) -> tuple[int, float]:
            items = [_item(x, i), _item(y, j)]
            (a, total), (b, _) = sorted(items, key=content) if self.symmetric else items
            shape = 2, a.bins.size + b.bins.size
            room = np.empty(shape, np.uint32), np.empty(shape)
            outcome, cost = solve_large(team, self.solver.cancel, ground, a, b, *room)[:2]
            return outcome, cost * total * self.geometry.unit

        def job(team: Team) -> list[tuple[int, float]]:
            with ThreadPoolExecutor(lanes, "fastot") as pool:
                return list(pool.map(solve, [team] * pairs.shape[1], *pairs))

        if pairs.shape[1] == 1:
            return threads.run(lambda team: solve(team, *pairs[:, 0]), lanes)
        return zip(*threads.run(job, 1), strict=True)


def _item(items: Items, i: int) -> tuple[Side, float]:
    part = slice(items.starts[i], items.starts[i + 1])
    return Side(items.bins[part], items.shares[part]), float(items.totals[i])
