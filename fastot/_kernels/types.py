"""Array annotations, shared by the kernels and the API."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
# Unsigned, so that Numba indexes with these without testing for a negative index.
Indices = NDArray[np.uint32]
