"""Sparse matrices as the kernels take them."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Ints, frozen
from fastot._runtime.compile import inline

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class SparseRows(NamedTuple):
    starts: Ints
    columns: Indices
    values: Floats


@inline
def row_of(matrix: SparseRows, i: int) -> tuple[Indices, Floats]:
    """The columns and the values of one row. For `helper` callers only."""
    begin, end = matrix.starts[i], matrix.starts[i + 1]
    return matrix.columns[begin:end], matrix.values[begin:end]


def sparse_rows(matrix: "csr_array") -> SparseRows:
    """Read-only views of a float64 CSR matrix whose structure has been checked."""
    narrow = matrix.indices.dtype == np.int32
    columns = matrix.indices.view(np.uint32) if narrow else matrix.indices.astype(np.uint32)
    return SparseRows(frozen(matrix.indptr.astype(np.int64)), frozen(columns), frozen(matrix.data))
