"""Costs that a sparse matrix describes."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastot._model import inputs, labelling
from fastot._model.costs import Labelled, Structured
from fastot._model.geometry import Geometry
from fastot._model.networks import (
    GraphGeometry,
    MoveGeometry,
    restored_matrix,
    stored_matrix,
    undirected,
)
from fastot._stored import State

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray


def _pads_with_zeros(matrix: "sparray") -> bool:
    return matrix.format == "dia" or (matrix.format == "bsr" and matrix.blocksize != (1, 1))


def _read(matrix: "sparray", name: str) -> "csr_array":
    """A copy in compressed rows, with sorted indices, and only the least of duplicate entries."""
    from scipy.sparse import csr_array

    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(f"{name} must have rows and columns, but has shape {matrix.shape}")
    rows = csr_array(inputs.checked_csr(matrix, name))
    rows.sum_duplicates()
    if matrix.format != "dia" and rows.nnz < matrix.nnz:
        listed = matrix.tocoo()
        order = np.lexsort((listed.col, listed.row))
        is_first = np.diff([listed.row[order], listed.col[order]], prepend=-1).any(axis=0)
        rows.data = np.minimum.reduceat(listed.data[order].astype(float), np.flatnonzero(is_first))
    return rows


def _kept(matrix: "csr_array", keep: np.ndarray) -> "csr_array":
    """The read-only matrix of some of the entries."""
    if not keep.all():
        starts = np.r_[0, keep.cumsum()][matrix.indptr]
        matrix = restored_matrix((matrix.shape, starts, matrix.indices[keep], matrix.data[keep]))
    matrix.data.setflags(write=False)
    return matrix


class SparseCost(Structured):
    """Its first argument is kept as the geometry's matrix."""

    @property
    def _arguments(self) -> State:
        first, *others = self._parameters
        return {first: self._entries} | {name: getattr(self, name) for name in others}

    _entries: "csr_array"

    def _state(self) -> State:
        return self._arguments | {next(iter(self._parameters)): stored_matrix(self._entries)}

    def _restore(self, state: State) -> None:
        first = next(iter(self._parameters))
        super()._restore(state | {first: restored_matrix(state[first])})


class Moves(SparseCost):
    """Costs for some moves only. All others are forbidden.

    Parameters
    ----------
    matrix : sparse array or matrix, shape (n, m)
        Its stored entries are the moves, and a stored 0 is a free one. Of duplicate entries, the
        least counts. A stored ``inf`` is the same as no entry.

    Examples
    --------
    >>> import fastot
    >>> from scipy.sparse import coo_array
    >>> moves = fastot.Moves(coo_array(([0, 2, 0], ([0, 0, 1], [0, 1, 1]))))
    >>> fastot.emd([0.75, 0.25], [0.5, 0.5], moves).cost
    0.5
    """

    _stored_as = "Moves"

    def __init__(self, matrix: "sparray") -> None:
        if not inputs.is_sparse(matrix):
            raise TypeError(
                f"matrix must be a SciPy sparse array, not {type(matrix).__name__}; pass a dense "
                "array itself as the cost, with np.inf for the forbidden moves"
            )
        rows = _read(matrix, "matrix")
        if _pads_with_zeros(matrix) and np.count_nonzero(rows.data) < matrix.nnz:
            raise ValueError(
                f"matrix is in {matrix.format.upper()} format, which pads with zeros, so its free "
                "moves cannot be told from absent ones; build it in COO or CSR format"
            )
        inputs.refuse_stored(
            rows, ~(rows.data > -np.inf), "matrix", "costs must be finite, or +inf"
        )
        rows = _kept(rows, rows.data < np.inf)
        self._set(_entries=rows, _geometry=MoveGeometry(rows))


class Graph(Labelled, SparseCost):
    """The nodes of a graph are the bins, and a move costs its shortest path.

    Parameters
    ----------
    edges : sparse array or matrix, or array_like, shape (n, n)
        The edges' lengths, as in `scipy.sparse.csgraph`. A stored 0 is an edge of no length. A 0 in
        a dense array, or in DIA or BSR format, is no edge, and nor is ``inf``. Duplicate entries
        are parallel edges, so the shortest counts.
    directed : bool
        If true, ``edges[i, j]`` leads only from i to j. If not, it leads both ways, and the shorter
        of ``edges[i, j]`` and ``edges[j, i]`` counts.

    Examples
    --------
    >>> import fastot
    >>> path = fastot.Graph([[0, 1, 0], [0, 0, 2], [0, 0, 0]])
    >>> result = fastot.emd([1, 0, 0], [0, 0.5, 0.5], path)
    >>> result.cost, result.flow.toarray().tolist()
    (2.0, [[0.0, 1.0, 0.0], [0.0, 0.0, 0.5], [0.0, 0.0, 0.0]])
    """

    _stored_as = "Graph"
    _version = 2
    _labelled_arguments = ("edges",), ("edges",)
    directed: bool

    def __init__(self, edges: "sparray | ArrayLike", *, directed: bool = False) -> None:
        from scipy.sparse import csr_array

        labelling.require_square_order(edges, "edges")
        nodes = labelling.of_square(edges)
        if not inputs.is_sparse(edges):
            edges = csr_array(inputs.floats(edges, "edges", ndim=2))
        rows, directed = _read(edges, "edges"), inputs.flag(directed, "directed")
        if rows.shape[0] != rows.shape[1]:
            raise ValueError(
                f"edges has shape {rows.shape}, but must be square, with a row for each node; "
                "for moves between two sets of bins, use Moves"
            )
        inputs.refuse_stored(rows, ~(rows.data >= 0), "edges", "a length must be 0 or more")
        tails = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        keep = (rows.data < np.inf) & (rows.indices != tails)
        rows = _kept(rows, keep & (rows.data > 0) if _pads_with_zeros(edges) else keep)
        geometry = GraphGeometry(rows if directed else undirected(rows), directed)
        geometry.labels = nodes, nodes
        self._set(_entries=rows, directed=directed, _geometry=geometry)

    @property
    def _labelled(self) -> Geometry:
        return self._geometry

    @property
    def edges(self) -> "csr_array":
        """The lengths, without loops from a node to itself."""
        return self._entries.copy()
