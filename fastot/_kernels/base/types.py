"""Array annotations, integer casts and read-only views, shared by the kernels and the API."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Words = NDArray[np.int32]
Shorts = NDArray[np.int16]
Bools = NDArray[np.bool_]
# Unsigned, so that Numba indexes with these without testing for a negative index.
Indices = NDArray[np.uint32]
Records = NDArray[np.void]  # of a structured dtype
Array = TypeVar("Array", bound=np.ndarray)

# Casts for kernels. To Python's typing the results are plain ints.
signed: Callable[[object], int] = np.int64  # type: ignore[assignment]
unsigned: Callable[[object], int] = np.uint64  # type: ignore[assignment]

# ``named(Side, fields)`` is ``Side(*fields)`` in half the time, which tiny solves notice.
named: Any = tuple.__new__


def frozen(array: Array) -> Array:
    """A read-only view. Kernels take all their inputs so, since each flag would compile anew."""
    view = array.view()
    view.setflags(write=False)
    return view
