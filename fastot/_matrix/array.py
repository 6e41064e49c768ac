"""A matrix that is filled in memory."""

import numpy as np

from fastot._kernels.base.types import Floats, Ints
from fastot._matrix.order import Order
from fastot._metrics.pairs import Shortfall


class MatrixArray:
    """A new array, or the caller's `out`, which holds NaN wherever it is unfinished."""

    done = 0  # entries, as in `MatrixFile`

    def __init__(self, out: object, order: Order, inputs: tuple[object, ...]) -> None:
        self._mirror, self.shortfall = order.mirror, Shortfall()
        self._result = np.empty(order.shape) if out is None else _checked(out, order.shape, inputs)
        self._entries = np.asarray(self._result)
        if out is not None:
            self._entries.fill(np.nan)

    def write(self, rows: Ints, columns: Ints, values: Floats, shortfall: Shortfall) -> None:
        self._entries[rows, columns] = values
        if self._mirror:
            self._entries[columns, rows] = values
        self.shortfall.add(shortfall)

    def finish(self) -> Floats:
        return self._result


def _checked(out: object, shape: tuple[int, int], inputs: tuple[object, ...]) -> Floats:
    if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a path or a plain NumPy array, not {type(out).__name__}")
    if out.dtype.kind != "f" or out.dtype.itemsize != 8:
        raise TypeError(f"out must have dtype float64, not {out.dtype}; convert the result instead")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the matrix has shape {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass a writable array, or a path")
    if any(isinstance(given, np.ndarray) and np.shares_memory(given, out) for given in inputs):
        raise ValueError("out shares memory with X or Y, which it would change; pass another array")
    return out
