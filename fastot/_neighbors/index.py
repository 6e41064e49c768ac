"""The public face of the neighbour search."""

from typing import TYPE_CHECKING

from fastot._matrix.cluster import require_client
from fastot._metrics.metrics import Metric, require_metric
from fastot._model import inputs
from fastot._model.distances import Named
from fastot._neighbors.library import Library
from fastot._neighbors.remote import search_on
from fastot._neighbors.result import Neighbors
from fastot._neighbors.search import search
from fastot._runtime import memory, threads
from fastot._runtime.progress import bar
from fastot._stored import State, Stored

if TYPE_CHECKING:
    from distributed import Client


class NeighborIndex(Stored):
    """The exact nearest neighbours under a transport metric, without solving all pairs.

    A query solves only the pairs that lower bounds cannot rule out, and every pair under a metric
    that has no such bounds. Either way, the result is that of sorting ``pairwise(Q, X)``.

    Parameters
    ----------
    X : collection of m items
        As in `pairwise`. The index keeps a compressed copy.
    metric : EMD, Sinkhorn or Sliced

    Examples
    --------
    >>> import fastot
    >>> items = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    >>> index = fastot.NeighborIndex(items, metric=fastot.EMD(fastot.Grid(4)))
    >>> index.query([[0, 0, 1, 1]], k=2).indices
    array([[2, 1]])
    """

    _stored_as = "NeighborIndex"
    _version = 2

    def __init__(self, X: object, *, metric: Metric) -> None:
        items = require_metric(metric)._collect(X, "X")
        if not len(items):
            raise ValueError("X has no items, so nothing can be near them; pass at least one")
        if not isinstance(metric.cost, Named):
            metric._fit(None, items)
        self._library = Library(metric, items)

    def _state(self) -> State:
        return {"metric": self.metric, "items": self._library.items}

    def _restore(self, state: State) -> None:
        self._library = Library(state["metric"], state["items"])

    @property
    def metric(self) -> Metric:
        """The metric that the index was built with."""
        return self._library.metric

    def __len__(self) -> int:
        return len(self._library.items)

    def __repr__(self) -> str:
        return f"NeighborIndex(<{len(self)} items>, metric={self.metric!r})"

    def query(
        self,
        Q: object = None,
        k: int = 5,
        *,
        client: "Client | None" = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Neighbors:
        """The k items x with the least ``metric(q, x)``, for each query q.

        Parameters
        ----------
        Q : collection of n items, optional
            By default the indexed items. Each then leaves itself out, though not its duplicates,
            and no pair is solved twice.
        k : int
            The number of neighbours. Ties go to the lower index.
        client : dask.distributed.Client, optional
            Search on its workers, a run of queries on each of their threads. The neighbours are
            the same, but two runs of a self-query may each solve the pair that joins them.
        n_jobs, progress
            As in `pairwise`.

        Returns
        -------
        Neighbors

        Examples
        --------
        >>> import fastot
        >>> items = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
        >>> near = fastot.NeighborIndex(items, metric=fastot.EMD(fastot.Grid(4))).query(k=1)
        >>> near.indices.ravel(), near.distances.ravel()
        (array([1, 0, 1]), array([1., 1., 2.]))
        """
        k, own = inputs.integer(k, "k"), Q is None
        if k > len(self) - own:
            among = f"each item has only {len(self) - 1} others" if own else f"X has {len(self)}"
            raise ValueError(f"k is {k}, but {among}; ask for fewer neighbours")
        threads.count(n_jobs)
        require_client(client)
        queries = None if own else self.metric._collect(Q, "Q")
        n = len(self if queries is None else queries)
        memory.require(16 * n * k, f"{k:,} neighbours of {n:,} queries", "ask for fewer at a time")
        with bar(n, "query", progress) as advance:
            if client is None:
                found = search(self._library, queries, k, range(n), n_jobs, advance)
            else:
                found = search_on(client, self._library, queries, k, advance)
        found.shortfall.warn()
        return Neighbors(found.distances, found.indices, found.n_solved, len(self), own)
