"""Arrays that hold whole vectors: room for them, and arithmetic on them."""

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats, signed
from fastot._runtime.compile import allocating, helper, inline

UNEVEN = 1024


@inline
def dot(x: Floats, y: Floats) -> float:
    even = odd = simd.double(0.0)  # Two sums in turn halve the wait for each addition.
    for j in range(0, x.size, WIDTH):
        even, odd = odd, simd.fma(load(x, j), load(y, j), even)
    return simd.total(even + odd)


@inline
def dot_magnitudes(x: Floats, y: Floats) -> float:
    """``x · |y|``"""
    lanes = simd.double(0.0)
    for j in range(0, x.size, WIDTH):
        lanes = simd.fma(load(x, j), simd.absolute(load(y, j)), lanes)
    return simd.total(lanes)


@inline
def total(x: Floats) -> float:
    lanes = simd.double(0.0)
    for j in range(0, x.size, WIDTH):
        lanes += load(x, j)
    return simd.total(lanes)


@inline
def largest_magnitude(x: Floats) -> float:
    lanes = simd.double(0.0)
    for j in range(0, x.size, WIDTH):
        lanes = simd.maximum(simd.absolute(load(x, j)), lanes)
    return simd.greatest(lanes)


@inline
def add_scaled(y: Floats, factor: float, x: Floats) -> None:
    """``y += factor * x``"""
    for j in range(0, y.size, WIDTH):
        store(y, j, simd.fma(load(x, j), factor, load(y, j)))


@inline
def set_scaled(y: Floats, factor: float, x: Floats) -> None:
    """``y = factor * x``"""
    for j in range(0, y.size, WIDTH):
        store(y, j, load(x, j) * factor)


@inline
def fill(y: Floats, value: float) -> None:
    for j in range(0, y.size, WIDTH):
        store(y, j, value)


@inline
def total_magnitude(x: Floats) -> float:
    lanes = simd.double(0.0)
    for j in range(0, x.size, WIDTH):
        lanes += simd.absolute(load(x, j))
    return simd.total(lanes)


@helper
def is_uneven(mass: Floats) -> bool:
    """Whether most of these masses are UNEVEN times below the largest. Any length will do."""
    heaviest, light = 0.0, 0
    for x in mass:
        heaviest = max(heaviest, x)
    for x in mass:
        light += UNEVEN * x < heaviest
    return 2 * light > mass.size


@allocating
def aligned(size: int) -> Floats:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(size + WIDTH)
    skip = -signed(raw.ctypes.data >> 3) & (WIDTH - 1)
    return raw[skip : skip + size]
