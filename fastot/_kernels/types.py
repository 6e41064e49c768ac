"""Array annotations and integer casts, shared by the kernels and the API."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
# Unsigned, so that Numba indexes with these without testing for a negative index.
Indices = NDArray[np.uint32]

# Casts for kernels. To Python's typing the results are plain ints.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]
