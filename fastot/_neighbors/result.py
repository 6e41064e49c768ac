"""What a neighbour query returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastot._kernels.base.types import Floats, Ints
from fastot._model import inputs
from fastot._runtime import memory
from fastot._stored import Stored

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False, repr=False)
class Neighbors(Stored):
    """The k nearest items of each of n queries, nearest first; ties go to the lower index.

    Attributes
    ----------
    distances : ndarray, shape (n, k)
        The same values, bit for bit, as in ``pairwise(Q, X)``.
    indices : ndarray, shape (n, k)
        Rows of the indexed collection.
    n_solved : int
        The number of pairs that the call solved. Lower bounds ruled out the rest.

    Examples
    --------
    >>> import fastot
    >>> index = fastot.NeighborIndex([[1, 0, 0], [0, 0, 1]], metric=fastot.EMD(fastot.Grid(3)))
    >>> index.query([[3, 1, 0]], k=2).distances
    array([[0.25, 1.75]])
    """

    _stored_as = "Neighbors"
    distances: Floats
    indices: Ints
    n_solved: int
    _n_items: int
    _is_self_query: bool

    def __repr__(self) -> str:
        n, k = self.indices.shape
        return f"Neighbors(queries={n}, k={k}, n_solved={self.n_solved})"

    def graph(self, symmetric: bool = False) -> "csr_array":
        """The distances as a sparse matrix, for ``metric="precomputed"``.

        Rows are sorted by distance, and zeros are stored. After a query without `Q`, each row
        starts with the item itself at distance 0, as scikit-learn expects.

        Parameters
        ----------
        symmetric : bool
            Also store each edge backwards, as UMAP needs. Where the two directions were both found
            and differ, the shorter distance is kept. Only for a query without `Q`. For umap-learn
            0.5, wrap the result in ``scipy.sparse.csr_matrix``.

        Returns
        -------
        csr_array, shape (n, number of indexed items)

        Examples
        --------
        >>> import fastot
        >>> items = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
        >>> near = fastot.NeighborIndex(items, metric=fastot.EMD(fastot.Grid(4))).query(k=1)
        >>> near.graph(symmetric=True).toarray()
        array([[0., 1., 0.],
               [1., 0., 2.],
               [0., 2., 0.]])
        """
        from scipy.sparse import csr_array

        n, k = self.indices.shape
        memory.require(48 * n * k, f"a graph of {n * k:,} edges", "ask for fewer at a time")
        rows, columns = np.repeat(np.arange(n), k), self.indices.flatten()
        values = self.distances.flatten()
        if inputs.flag(symmetric, "symmetric"):
            if not self._is_self_query:
                raise ValueError(
                    "symmetric=True needs the neighbours of the indexed items themselves; "
                    "call query() without Q"
                )
            rows, columns, values = _both_ways(rows, columns, values, n)
        if self._is_self_query:
            own = np.arange(n)
            firsts = np.searchsorted(rows, own)
            rows, columns = np.insert(rows, firsts, own), np.insert(columns, firsts, own)
            values = np.insert(values, firsts, 0.0)
        starts = np.searchsorted(rows, np.arange(n + 1))
        dtype = np.int32 if max(values.size, self._n_items) < 2**31 else np.int64
        return csr_array((values, columns.astype(dtype), starts.astype(dtype)), (n, self._n_items))


def _both_ways(rows: Ints, columns: Ints, values: Floats, n: int) -> tuple[Ints, Ints, Floats]:
    """The edges and their reverses, each once, sorted by row, value and column."""
    rows, columns, values = np.r_[rows, columns], np.r_[columns, rows], np.r_[values, values]
    order = np.lexsort((columns, values, rows))
    kept = order[np.sort(np.unique((rows * n + columns)[order], return_index=True)[1])]
    return rows[kept], columns[kept], values[kept]
