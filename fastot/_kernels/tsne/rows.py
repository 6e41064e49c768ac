"""Sparse matrices as the kernels take them."""

from typing import Any

import numpy as np

from fastot._kernels.types import Floats, Indices, Ints

SparseRows = tuple[Ints, Indices, Floats]  # (starts, columns, values)


def sparse_rows(matrix: Any) -> SparseRows:
    """Read-only views of a float64 CSR matrix whose structure has been checked."""
    narrow = matrix.indices.dtype == np.int32
    columns = matrix.indices.view(np.uint32) if narrow else matrix.indices.astype(np.uint32)
    arrays = (matrix.indptr.astype(np.int64), columns, matrix.data.view())
    for array in arrays:
        array.setflags(write=False)
    return arrays
