"""A cast for kernels that mix unsigned indices with plain integers."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Numba's `int` leaves an unsigned number unsigned. In a kernel, the result is an ordinary integer.
signed: Callable[[Any], Any] = np.int64
