"""The costs in whole numbers, less the least of each row and then of each column.

Their unit is a power of two, so that whole costs keep their ties, which spares many pivots.
"""

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import bits_of
from fastot._kernels.base.simd import WIDTH, load, store, where_less
from fastot._kernels.base.types import Singles
from fastot._kernels.exact.tour.pivots import Tour
from fastot._kernels.model.block import Block, read_row
from fastot._runtime.compile import inline

COST_BITS = 25  # The largest cost under the ceiling gets one bit more than this.
DEAREST = 1 << (COST_BITS + 2)  # for forbidden moves, and for those far above the ceiling
_PADDING = 1 << 30
_LEAST_CEILING = 2.0**-100  # so that the scale fits float32


@inline
def _exponent(x: float) -> int:
    return (bits_of(x) >> 52) - 1023


@inline
def _power_of_two(exponent: int) -> np.float64:
    return np.int64(1023 + exponent << 52).view(np.float64)


@inline
def _reduce(
    block: Block, factor: float, ceiling: float, reduced: Singles, least: Singles
) -> tuple[float, float]:
    """Write each row less its least cost, and each column's least of those, times a `factor`.

    Return the mean of what both leave, and the largest, among the costs below the ceiling.
    """
    n, stride = block.rows.size, block.stride
    total = largest = simd.single(0.0)
    for j in range(0, stride, WIDTH):
        store(least, j, np.inf)
    for i in range(n):
        at, lanes = read_row(block, i), simd.double(1e300)
        for j in range(0, stride, WIDTH):
            lanes = simd.minimum(load(block.values, at + j), lanes)
        own = simd.least(lanes)
        for j in range(0, stride, WIDTH):
            costs = simd.single((load(block.values, at + j) - own) * factor)
            store(reduced, i * stride + j, costs)
            store(least, j, simd.minimum(costs, load(least, j)))
            costs = where_less(costs, ceiling, costs, 0.0)
            total, largest = total + costs, simd.maximum(costs, largest)
    for j in range(0, stride, WIDTH):
        costs = load(least, j)
        store(least, j, where_less(costs, np.inf, costs, 0.0))
        total -= where_less(costs, ceiling, costs, 0.0) * n
    return simd.total(total) / (n * block.columns.size), simd.greatest(largest)


@inline
def round_costs(
    block: Block, tour: Tour, ceiling: float, space: Singles
) -> tuple[float, float, float]:
    """Fill the tour's costs, at a scale that suits those below the `ceiling`.

    Return the mean of those as a whole cost, the true size of a whole cost of 1, and the unit of
    the columns' least costs, which start the `space`. It brings far costs into float32's range.
    """
    stride = block.stride
    least, caps, reduced = space, space[stride:], space[2 * stride :]
    usual = (
        ceiling
        if ceiling < np.inf
        else abs(block.values[read_row(block, 0) + block.columns.size // 2])
    )
    factor = _power_of_two(-_exponent(usual)) if 0 < usual < 1e-12 or 1e24 < usual < np.inf else 1.0
    mean, largest = _reduce(block, factor, ceiling * factor, reduced, least)
    scale = _power_of_two(COST_BITS - _exponent(max(np.float64(largest), _LEAST_CEILING)))
    for j in range(0, stride, WIDTH):
        store(caps, j, where_less(simd.ramp() + j, tour.n_columns, DEAREST, _PADDING))
    for i in range(tour.n_rows):
        for j in range(0, stride, WIDTH):
            costs = (load(reduced, i * stride + j) - load(least, j)) * scale
            store(tour.costs, i * stride + j, simd.minimum(costs, load(caps, j)))
    return mean * scale, 1 / scale / factor, 1 / factor
