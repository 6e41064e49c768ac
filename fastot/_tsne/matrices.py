"""Checks and conversions for matrices of distances and of affinities, dense or sparse."""

import math
from collections.abc import Callable, Sized
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from fastot._kernels.base.types import Bools, Floats
from fastot._model import inputs, labelling
from fastot._runtime import memory, threads

if TYPE_CHECKING:  # SciPy is imported on use.
    from scipy.sparse import csr_array

Csr: TypeAlias = "csr_array"
Matrix: TypeAlias = "np.ndarray | csr_array"
Result = TypeVar("Result")

_ROUNDING = 1e-6  # A distance this far below 0, relative to `usual_reach`, is read as 0.
_OUTLIER = 1000  # times the median distance


def interruptibly(job: Callable[[], Result]) -> Result:
    """Run a long call into NumPy or SciPy, whose loops do not hear Ctrl-C."""
    return threads.run(lambda _: job(), 1)


def csr(values: Floats, columns: np.ndarray, starts: np.ndarray, n_columns: int) -> Csr:
    """A CSR matrix of these arrays, with narrow indices where they fit."""
    from scipy import sparse

    kind = np.int32 if max(len(values), n_columns) < 2**31 else np.int64
    parts = (values, columns.astype(kind, copy=False), starts.astype(kind, copy=False))
    return sparse.csr_array(parts, shape=(len(starts) - 1, n_columns))


def graph(values: Floats, columns: np.ndarray, n_columns: int) -> Csr:
    """A CSR matrix from (n, k) values and their columns."""
    n, k = values.shape
    return csr(values.ravel(), columns.ravel(), np.arange(n + 1, dtype=np.int64) * k, n_columns)


def values_of(matrix: Matrix) -> Floats:
    """The entries that a matrix stores, as a view."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def by_row(operation: np.ufunc, matrix: Matrix, operands: Floats) -> None:
    """Multiply or divide each row by a number of its own, in place."""
    if isinstance(matrix, np.ndarray):
        operation(matrix, operands[:, None], out=matrix)
    else:
        operation(matrix.data, np.repeat(operands, np.diff(matrix.indptr)), out=matrix.data)


def row_of_entries(matrix: Csr) -> np.ndarray:
    """The row of each stored entry."""
    rows = np.arange(matrix.shape[0], dtype=matrix.indices.dtype)
    return np.repeat(rows, np.diff(matrix.indptr))


def keep(matrix: Csr, wanted: Bools) -> Csr:
    """The matrix with only the `wanted` stored entries."""
    if wanted.all():
        return matrix
    starts = matrix.indptr - np.searchsorted(np.flatnonzero(~wanted), matrix.indptr)
    return csr(matrix.data[wanted], matrix.indices[wanted], starts, matrix.shape[1])


def without_diagonal(matrix: Csr) -> Csr:
    """The matrix without its stored diagonal entries."""
    return keep(matrix, matrix.indices != row_of_entries(matrix))


def dense_block(matrix: np.ndarray, rows: slice, diagonal: float | None) -> Floats:
    """Some rows in float64, with the matrix's diagonal replaced unless `diagonal` is None."""
    if diagonal is None:
        return np.asarray(matrix[rows], np.float64)
    block = np.array(matrix[rows], np.float64)
    np.fill_diagonal(block[:, rows], diagonal)
    return block


def usual_reach(matrix: Matrix, skip_diagonal: bool = False) -> float:
    """The largest of these finite distances but for outliers, which rounding is measured by."""
    if not isinstance(matrix, np.ndarray):
        matrix = matrix.data[:, None]
    largest, medians = 0.0, []
    for rows in memory.row_blocks(*matrix.shape):
        block = dense_block(matrix, rows, 0.0 if skip_diagonal else None)
        if (positive := block[block > 0]).size:
            largest = max(largest, float(positive.max()))
            medians.append(float(np.quantile(positive, 0.5, method="lower")))
    return min(largest, _OUTLIER * float(np.quantile(medians or [0], 0.5, method="lower")))


def check_distances(matrix: Matrix, name: str, *, skip_diagonal: bool = False) -> None:
    """Refuse what is not a distance, in an array or a CSR matrix."""
    remedy = "distances must be finite and not negative"
    if not isinstance(matrix, np.ndarray):
        inputs.refuse_stored(matrix, ~np.isfinite(matrix.data), name, remedy)
        if matrix.data.min(initial=0.0) < 0:
            bad = matrix.data < -_ROUNDING * usual_reach(matrix)
            inputs.refuse_stored(matrix, bad, name, remedy)
        return
    least = largest = 0.0
    for rows in memory.row_blocks(*matrix.shape):
        block = dense_block(matrix, rows, 0.0 if skip_diagonal else None)
        least, largest = block.min(initial=least), block.max(initial=largest)
    finite = math.isfinite(least) and math.isfinite(largest)
    floor = -_ROUNDING * usual_reach(matrix, skip_diagonal) if finite and least < 0 else 0.0
    if not finite or least < floor:
        bad = matrix < floor if finite else ~np.isfinite(matrix)
        if skip_diagonal:
            np.fill_diagonal(bad, False)
        inputs.refuse_first(matrix, bad, name, remedy)


def table(value: object, name: str) -> Matrix:
    """A 2-D array in the caller's dtype, or our own float64 copy of a sparse matrix.

    That copy is sorted and has no repeats, and its stored zeros are kept.
    """
    matrix: Matrix = value if inputs.is_sparse(value) else inputs.real_array(value, name)
    if matrix.ndim != 2:
        raise ValueError(f"{name} must be 2-dimensional, but has shape {matrix.shape}")
    if isinstance(matrix, np.ndarray):
        return matrix
    copy = inputs.checked_csr(matrix, name)
    copy = csr(copy.data, copy.indices, copy.indptr, copy.shape[1])
    interruptibly(copy.sum_duplicates)
    return copy


def count_rows(value: object) -> int:
    """The number of items in a collection that is still unread; 0 if it has no length."""
    if hasattr(value, "shape"):
        return int(value.shape[0]) if len(value.shape) else 0
    return len(value) if isinstance(value, Sized) else 0


def require_columns(matrix: Matrix, n: int, name: str) -> None:
    """Refuse a matrix of distances or affinities that lacks a column for each of n points."""
    if matrix.shape[1] != n:
        raise ValueError(
            f"{name} must have a column for each of the {n} points of the map, "
            f"but has shape {matrix.shape}"
        )


def weights(value: object, name: str, n_columns: int | None = None) -> Csr:
    """Checked affinities, at most 1. Without `n_columns`: square, and without the diagonal."""
    from scipy import sparse

    matrix: Csr = table(value, name)
    require_columns(matrix, matrix.shape[0] if n_columns is None else n_columns, name)
    if isinstance(matrix, np.ndarray):
        memory.require(
            32 * int(np.count_nonzero(matrix)), f"a sparse copy of {name}", "pass a sparser one"
        )
        matrix = interruptibly(partial(sparse.csr_array, np.asarray(matrix, np.float64)))
    if n_columns is None:
        labelling.require_square_order(value, name)
        matrix = without_diagonal(matrix)
    bad = ~((matrix.data >= 0) & (matrix.data < np.inf))
    inputs.refuse_stored(matrix, bad, name, "affinities must be finite and not negative")
    if matrix.shape[0] and not matrix.data.any():
        raise ValueError(f"{name} links no two points; it needs a positive entry off the diagonal")
    if n_columns is None:
        peaks = matrix.data.max(initial=0.0)
    else:  # The rows are unrelated.
        counts = np.diff(matrix.indptr)
        peaks = np.maximum.reduceat(matrix.data, matrix.indptr[:-1][counts > 0])
        peaks = np.repeat(peaks, counts[counts > 0])
    # A power of two, so that no sum overflows and no digit changes.
    np.ldexp(matrix.data, -np.frexp(peaks)[1], out=matrix.data)
    matrix.eliminate_zeros()
    return matrix
