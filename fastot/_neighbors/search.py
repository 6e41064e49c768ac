"""The search for one run of queries: choose pairs, solve them, and keep the best."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastot._collection import Collection
from fastot._kernels.neighbors.ranking import offer
from fastot._kernels.types import Floats, Ints
from fastot._metrics import Metric
from fastot._pairs import Pairs, Shortfall

_PAIRS_A_BATCH = 1 << 16


@dataclass(frozen=True)
class Library:
    """The indexed items, and what is known of them before any query."""

    metric: Metric
    items: Collection


class Found(NamedTuple):
    """The neighbours of a run of queries."""

    distances: Floats
    indices: Ints
    n_solved: int
    shortfall: Shortfall


class _Ranking:
    """The k best of the solved pairs, for each query of a run."""

    def __init__(self, pairs: Pairs, run: range, k: int, mirror: bool, n_jobs: int | None) -> None:
        self.pairs, self.run, self.mirror, self.n_jobs = pairs, run, mirror, n_jobs
        self.distances = np.full((len(run), k), np.inf)
        self.indices = np.full((len(run), k), -1, np.int64)
        self.n_solved = 0

    def solve(self, rows: Ints, columns: Ints) -> None:
        """Solve these pairs. With `mirror`, each also serves its column as a query."""
        values = self.pairs.solve(rows, columns, self.n_jobs)
        self.n_solved += values.size
        self._offer(rows, columns, values)
        if self.mirror:
            ours = (columns >= self.run.start) & (columns < self.run.stop)
            self._offer(columns[ours], rows[ours], values[ours])

    def _offer(self, rows: Ints, columns: Ints, values: Floats) -> None:
        places = np.array([rows - self.run.start, columns], np.int64)
        offer(self.distances, self.indices, places, np.array(values))


def search(
    library: Library,
    queries: Collection | None,
    run: range,
    k: int,
    n_jobs: int | None,
    advance: Callable[[int], object] = lambda count: None,
) -> Found:
    """The k nearest items of the queries numbered `run`; with no `queries`, of the items.

    The distances and indices do not depend on how the queries are cut into runs. Within a run, no
    pair is solved twice. `advance` is told of finished queries. The caller warns of the shortfall.
    """
    items, own = library.items, queries is None
    pairs = library.metric._pairs(items if queries is None else queries, items)
    ranking = _Ranking(pairs, run, k, own and pairs.symmetric, n_jobs)
    _solve_all(ranking, len(items), own, advance)
    return Found(ranking.distances, ranking.indices, ranking.n_solved, pairs.shortfall)


def _solve_all(ranking: _Ranking, count: int, own: bool, advance: Callable[[int], object]) -> None:
    run, height = ranking.run, max(1, _PAIRS_A_BATCH // count)
    for first in run[::height]:
        block = range(first, min(first + height, run.stop))
        rows, columns = np.indices((len(block), count)).reshape(2, -1)
        rows += first
        if own:
            mirrored = ranking.mirror & (run.start <= columns) & (columns < rows)
            wanted = (rows != columns) & ~mirrored
            rows, columns = rows[wanted], columns[wanted]
        ranking.solve(rows, columns)
        advance(len(block))
