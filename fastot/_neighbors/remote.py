"""The search on a Dask cluster."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fastot._matrix import cluster
from fastot._matrix.order import Pace
from fastot._metrics.pairs import Shortfall
from fastot._model.collection import Collection
from fastot._neighbors.library import Library
from fastot._neighbors.search import RunNeighbors, search

if TYPE_CHECKING:
    from distributed import Client

_LONGEST_RUN = 1 << 12
_RUN_SECONDS = 2.0  # longer than a matrix's tiles, since each run prepares its own bounds


def search_on(
    client: "Client",
    library: Library,
    queries: Collection | None,
    k: int,
    advance: Callable[[int], object],
) -> RunNeighbors:
    """`search` for all queries, a run of them to each task."""
    n = len(library.items if queries is None else queries)
    distances, indices = np.empty((n, k)), np.empty((n, k), np.int64)
    n_solved, shortfall = 0, Shortfall()
    # A worker makes its search once, so its library keeps the sketches from run to run.
    make = partial(partial, search, library, queries, k)
    pace = Pace(1, _LONGEST_RUN, _RUN_SECONDS)
    with contextlib.closing(cluster.solve(client, make, range(n), pace, advance)) as runs:
        for run, found in runs:
            distances[run], indices[run] = found.distances, found.indices
            n_solved += found.n_solved
            shortfall.add(found.shortfall)
    return RunNeighbors(distances, indices, n_solved, shortfall)
