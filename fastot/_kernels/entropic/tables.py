"""The Gibbs kernel over all bins of a cost, built once for many pairs."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.elementary import exp_above
from fastot._kernels.base.matmul import PANEL_BYTES, Reals, panel_width
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, Singles
from fastot._kernels.entropic.gibbs import FULL_DEPTH
from fastot._runtime.compile import helper, kernel

_SINGLE_DEPTH = 69.0  # Entries below 1e-30 are 0 in float32.


class Tables(NamedTuple):
    """K = exp((floor - C) / reg), in the panels of `matmul`, with both sides padded by zeros."""

    shape: tuple[int, int]
    floor: float  # the least cost
    doubles: tuple[Floats, Floats]  # Kᵀ and K
    singles: tuple[Singles, Singles]  # the same; empty if they are not needed
    weighted: Floats  # (K∘C / reg)ᵀ


@helper
def _fill(costs: Floats, floor: float, reg: float, weighted: bool, out: Reals) -> None:
    (height, stride), width = costs.shape, panel_width(out)
    depth = _SINGLE_DEPTH if out.itemsize == 4 else FULL_DEPTH
    for k in range(height if out.size else 0):
        for j in range(0, stride, WIDTH):
            cost = load(costs, k * stride + j)
            entry = exp_above((floor - cost) / reg, -depth)
            if weighted:
                entry = simd.where_less(0.0, entry, entry * (cost / reg), 0.0)
            store(out, (j & -width) * height + k * width + j % width, entry)


@kernel
def _fill_all(
    costs: Floats, floor: float, reg: float, doubles: Floats, singles: Singles, weighted: Floats
) -> None:
    _fill(costs, floor, reg, False, doubles)
    _fill(costs, floor, reg, False, singles)
    _fill(costs, floor, reg, True, weighted)


def _on_a_line(size: int, dtype: type) -> Reals:
    """An empty array that starts on a cache line."""
    raw: np.ndarray = np.empty(size + PANEL_BYTES, dtype)
    skip = -raw.ctypes.data % PANEL_BYTES // raw.itemsize
    return raw[skip : skip + size]


def build(costs: Floats, reg: float, symmetric: bool, with_singles: bool) -> Tables:
    """The tables of an (n, m) array of costs."""
    floor = min(float(costs.min()), 1e300)

    def panels(matrix: Floats, with_weighted: bool) -> tuple[Floats, Singles, Floats]:
        n, m = matrix.shape
        padded = np.full((n + -n % WIDTH, m + -m % (PANEL_BYTES // 4)), np.inf)
        padded[:n, :m] = matrix
        doubles = _on_a_line(padded.size, np.float64)
        singles = _on_a_line(padded.size * with_singles, np.float32)
        weighted = _on_a_line(padded.size * with_weighted, np.float64)
        _fill_all(padded, floor, reg, doubles, singles, weighted)
        return doubles, singles, weighted

    back = panels(costs if symmetric else costs.T, True)
    forth = back if symmetric else panels(costs, False)
    n, m = costs.shape
    return Tables((n, m), floor, (back[0], forth[0]), (back[1], forth[1]), back[2])
