"""The search for one run of queries: choose pairs, solve them, and keep the best."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastot._kernels.base.nearest import Nearest
from fastot._kernels.base.types import Floats, Ints
from fastot._kernels.neighbors.ranking import offer_pairs
from fastot._metrics.pairs import Pairs, Shortfall
from fastot._model.collection import Collection
from fastot._neighbors import bounds
from fastot._neighbors.bounds import Bounds
from fastot._neighbors.library import Library
from fastot._neighbors.sketches import sketch
from fastot._runtime import memory, threads

_PAIRS_A_BATCH = 1 << 16
_MOST_GUESSES = 1 << 10  # for one query in one round


class RunNeighbors(NamedTuple):
    """The neighbours of a run of queries."""

    distances: Floats
    indices: Ints
    n_solved: int
    shortfall: Shortfall


class _Ranking:
    """The k best of the solved pairs, in a heap for each query of a run."""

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

    def limits(self, rows: Ints, guesses: int) -> Floats:
        """How near each further item of these queries must be to count.

        If t items are solved first and all prove nearer, the next must beat the t-th from the end.
        So no solve is wasted, but for the first `guesses`, which save rounds under weak bounds.
        """
        farthest_first = np.sort(self.distances[rows - self.run.start])[:, ::-1]
        return np.pad(farthest_first, ((0, 0), (guesses, 0)), mode="edge")

    def _offer(self, rows: Ints, columns: Ints, values: Floats) -> None:
        rows, columns = np.array([rows - self.run.start, columns], np.int64)
        offer_pairs(Nearest(self.distances, self.indices), rows, columns, np.array(values))

    def finish(self) -> RunNeighbors:
        """Sort each heap by (distance, index)."""
        for rows in memory.row_blocks(*self.indices.shape):
            order = np.lexsort((self.indices[rows], self.distances[rows]))
            for array in self.distances, self.indices:
                array[rows] = np.take_along_axis(array[rows], order, 1)
        return RunNeighbors(self.distances, self.indices, self.n_solved, self.pairs.shortfall)


def search(
    library: Library,
    queries: Collection | None,
    k: int,
    run: range,
    n_jobs: int | None,
    advance: Callable[[int], object] = lambda count: None,
) -> RunNeighbors:
    """The k nearest items of the queries numbered `run`; with no `queries`, of the items.

    The distances and indices do not depend on how the queries are cut into runs. Within a run, no
    pair is solved twice. `advance` is told of finished queries. The caller warns of the shortfall.
    """
    own = queries is None
    with contextlib.nullcontext(library.items) if own else library.borrowed() as items:
        pairs = library.metric._pairs(items if queries is None else queries, items)
        ranking = _Ranking(pairs, run, k, own and pairs.engine.symmetric, n_jobs)
        if run and bounds.apply_to(pairs):
            n_threads = threads.count(n_jobs)
            library.sketches = library.sketches or sketch(pairs, n_threads)
            frontier = Bounds(pairs, library.sketches, len(run), k, n_threads)
            _solve_few(ranking, frontier, own, advance)
        else:
            _solve_all(ranking, len(items), own, advance)
    return ranking.finish()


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


def _solve_few(
    ranking: _Ranking, frontier: Bounds, own: bool, advance: Callable[[int], object]
) -> None:
    """Block by block, alternate between raising bounds and solving what they leave."""
    run, solved = ranking.run, _Reverses(ranking.run, frontier.height)
    for first in run[:: frontier.height]:
        block = range(first, min(first + frontier.height, run.stop))
        frontier.start(block)
        active, guesses = np.array(block, np.int64), 0.25
        if own:
            frontier.exclude(active, active)
        if ranking.mirror:  # What a finished query left unsolved is beyond its last neighbour.
            frontier.raise_to(range(run.start, first), ranking.distances[: first - run.start, 0])
        while active.size:
            frontier.exclude(*solved.take(first))
            rows, columns = frontier.propose(active, ranking.limits(active, int(guesses)))
            going = np.unique(rows)
            if ranking.mirror:
                rows, columns = _unordered(rows, columns)
                solved.add(rows, columns, first)
            ranking.solve(rows, columns)
            advance(active.size - going.size)
            active, guesses = going, min(2 * guesses, _MOST_GUESSES)


class _Reverses:
    """The reverses of solved pairs, kept until the block that they serve has heard of them."""

    def __init__(self, run: range, height: int) -> None:
        self._run, self._height = run, height
        self._waiting: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add(self, rows: Ints, columns: Ints, first: int) -> None:
        """Note these pairs for the blocks from the query `first` on."""
        turned = np.c_[columns, rows][(first <= columns) & (columns < self._run.stop)]
        firsts = turned[:, 0] - (turned[:, 0] - first) % self._height
        for served in np.unique(firsts).tolist():
            self._waiting[served] += turned[firsts == served].tobytes()

    def take(self, first: int) -> Ints:
        """The news for the block that starts at `first`, as a row of queries and one of items."""
        return np.frombuffer(self._waiting.pop(first, b""), np.int64).reshape(-1, 2).T


def _unordered(rows: Ints, columns: Ints) -> tuple[Ints, Ints]:
    """The pairs, without those whose reverse comes earlier."""
    keys = np.minimum(rows, columns) << 32 | np.maximum(rows, columns)
    kept = np.unique(keys, return_index=True)[1]
    return rows[kept], columns[kept]
