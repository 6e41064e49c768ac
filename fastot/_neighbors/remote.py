"""The search on a Dask cluster."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastot._matrix import cluster
from fastot._matrix.order import Pace
from fastot._metrics.pairs import Shortfall
from fastot._model.collection import Collection
from fastot._neighbors.search import Found, Library, search

_LONGEST_RUN = 1 << 12
_RUN_SECONDS = 2.0  # longer than a matrix's tiles, since each run prepares its own bounds


@dataclass
class _Runs:
    """A worker's copy of the search. Its library keeps the sketches from run to run."""

    library: Library
    queries: Collection | None
    k: int

    def __call__(self, run: range, n_jobs: int) -> Found:
        return search(self.library, self.queries, run, self.k, n_jobs)


def search_on(
    client: Any,
    library: Library,
    queries: Collection | None,
    k: int,
    advance: Callable[[int], object],
) -> Found:
    """`search` for all queries, a run of them to each task."""
    n = len(library.items if queries is None else queries)
    distances, indices = np.empty((n, k)), np.empty((n, k), np.int64)
    n_solved, shortfall = 0, Shortfall()
    make, pace = functools.partial(_Runs, library, queries, k), Pace(1, _LONGEST_RUN, _RUN_SECONDS)
    with contextlib.closing(cluster.solve(client, make, range(n), pace, advance)) as runs:
        for run, found in runs:
            distances[run], indices[run] = found.distances, found.indices
            n_solved += found.n_solved
            shortfall.add(found.shortfall)
    return Found(distances, indices, n_solved, shortfall)
