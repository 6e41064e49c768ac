"""Sinkhorn's scaling: find u and v so that the plan u[i]·K[i, j]·v[j] has the marginals a and b.

Start from v = 1, and repeat until the columns' sums are close enough to b:

    u = a / K v
    v = b / Kᵀu

See Cuturi 2013, "Sinkhorn distances". The one liberty is that Anderson's method mixes each new
log v with the last few, which saves most of the sweeps.

K is dense and in float32, so the result only steers, and the caller measures it in float64. The
callers are `shared.gathered`, for pairs of images, and `ascent.smooth`, for any other small pair.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.dense import Dense, band_height, multiply_band
from fastot._kernels.base.elementary import LOG2_E, exp2, log
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.ascent import anderson
from fastot._runtime.compile import helper, inline

_NEAR = 0.3  # A smaller step needs no logarithm, to within 1% of itself.
_FARTHEST = 30.0  # A larger log v could raise entries that K has flushed to 0 until they matter.


class ColumnScaling(NamedTuple):
    """The columns' side, in float64 and padded to whole vectors."""

    b: Floats
    v: Floats
    log_v: Floats
    step: Floats  # from log v to log(b / Kᵀu)
    best: Floats  # log v where the error was least; empty if that is not wanted


@inline
def _scale_rows(dense: Dense, x: ColumnScaling) -> None:
    """u = a / K v, and then Kᵀu. A band of rows does both while it is in the cache."""
    for j in range(0, x.v.size, WIDTH):
        v = exp2(load(x.log_v, j) * LOG2_E, -1000.0)
        store(x.v, j, v)
        store(dense.v, j, v)
    n, height = dense.a.size, band_height(dense)
    for first in range(0, n + height, height):
        multiply_band(dense, first, height)  # z = K v here, and sums = Kᵀu up to here
        for i in range(first, min(first + height, n), WIDTH):
            store(dense.u, i, load(dense.a, i) / load(dense.z, i))


@inline
def _scale_columns(dense: Dense, x: ColumnScaling) -> float:
    """Set the step to v = b / Kᵀu, and return the L1 error of the columns before it."""
    error = simd.double(0.0)
    for j in range(0, x.v.size, WIDTH):
        b, received = load(x.b, j), load(x.v, j) * load(dense.sums, j)
        error += simd.absolute(b - received)
        step = 2 * (b - received) / (b + received)  # Near 0, this is log(b / received).
        if simd.mask_less(_NEAR, simd.where_less(0.0, b, simd.absolute(step), 0.0)):
            step = log(b / received)
        store(x.step, j, simd.where_less(0.0, b, step, 0.0))
    return simd.total(error)


@helper
def scale(
    dense: Dense, x: ColumnScaling, memory: Floats, tol: float, budget: int
) -> tuple[float, float, int]:
    """Sweep until the error is `tol`, or give up. `memory` is for `anderson`.

    Return the last error and the least, as float32 sees them, and the sweeps.
    """
    error = least = np.inf
    vectors.fill(x.log_v, 0.0)
    for sweeps in range(1, budget + 1):
        _scale_rows(dense, x)
        error = _scale_columns(dense, x)
        if error < least:
            least = error
            vectors.set_scaled(x.best, 1.0, x.log_v)
        # The second test is for columns too light to show in the first.
        if error <= tol and vectors.largest_magnitude(x.step) < 0.5:
            return error, least, sweeps
        anderson.step(memory, sweeps - 1, x.b, x.step, x.log_v)
        if not vectors.largest_magnitude(x.log_v) + 0 * vectors.total(x.log_v) < _FARTHEST:
            return np.inf, least, sweeps
    return max(error, 2 * tol), least, budget
