"""The Gibbs kernel of a grid whose cost is a sum over its axes. It is applied, never stored.

Each function stands in for its namesake on `gibbs.Gibbs`. The product is exact, so there is
nothing to truncate, and `depth` and `single` have no effect.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels import simd
from fastot._kernels.elementary import exp, log
from fastot._kernels.entropic import vectors
from fastot._kernels.entropic.sweep import Scalings
from fastot._kernels.ground import Block, aligned
from fastot._kernels.product import (
    VOID,
    Axes,
    Scratch,
    multiply,
    multiply_along,
    new_scratch,
    temper,
)
from fastot._kernels.simd import WIDTH, Vector, fma, load, store
from fastot._kernels.types import Floats, Indices
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.lanes import Team


class Separable(NamedTuple):
    """K[i, j] = exp((base[j] + floor[i] - C[i, j]) / reg), where `floor` makes rows sum to 1."""

    axes: Axes
    weighted: Axes  # each axis's cost c as c - reg·log c, at the final reg
    base: Floats
    floor: Floats
    image: Floats  # a number for each bin of the grid
    logs: Floats  # a number for each row or column
    scratch: Scratch
    state: Floats  # reg, as last built


@allocating
def new_separable(axes: Axes, weighted: Axes, n: int, m: int, n_lanes: int) -> Separable:
    height, stride = simd.padded(n), simd.padded(m)
    image = aligned(simd.padded(axes.layout[0, 0] * axes.layout[0, 1]))
    logs, scratch = aligned(max(height, stride)), new_scratch(axes, n_lanes)
    return Separable(
        axes, weighted, aligned(stride), aligned(height), image, logs, scratch, np.zeros(1)
    )


@helper
def _scatter(values: Floats, bins: Indices, image: Floats) -> None:
    if bins.size < image.size:
        vectors.fill(image, VOID)
    for k in range(bins.size):
        image[bins[k]] = values[k]


@helper
def _gather(image: Floats, bins: Indices, values: Floats) -> None:
    for k in range(bins.size):
        values[k] = image[bins[k]]
    for k in range(bins.size, simd.padded(bins.size)):
        values[k] = VOID


@helper
def _carry(
    kernel: Separable, team: Team, reg: float, values: Floats, sources: Indices, targets: Indices
) -> None:
    """logs[t] = reg·log Σ exp((values[s] - C[s, t]) / reg), padded with VOID."""
    if kernel.state[0] != reg:
        kernel.state[0] = reg
        temper(kernel.axes, reg)
    _scatter(values, sources, kernel.image)
    multiply(team, kernel.axes, reg, kernel.image, kernel.image, kernel.scratch)
    _gather(kernel.image, targets, kernel.logs)


@inline
def _lifted(potential: Vector, scaling: Vector, reg: float) -> Vector:
    """potential + reg·log(scaling)"""
    lifted = fma(log(simd.maximum(scaling, 1e-305)), reg, potential)
    return simd.where_less(0.0, scaling, lifted, VOID)


@helper
def _lift(kernel: Separable, potential: Floats, scaling: Floats, reg: float) -> None:
    for k in range(0, scaling.size, WIDTH):
        store(kernel.logs, k, _lifted(load(potential, k), load(scaling, k), reg))


@helper
def build(
    kernel: Separable, team: Team, block: Block, reg: float, depth: float, single: bool
) -> None:
    _carry(kernel, team, reg, kernel.base, block.columns, block.rows)
    for i in range(block.rows.size):
        kernel.floor[i] = -kernel.logs[i]


@helper
def sweep(kernel: Separable, team: Team, block: Block, x: Scalings, power: float) -> None:
    reg, logs = kernel.state[0], kernel.logs
    _lift(kernel, kernel.base, x.v, reg)
    _carry(kernel, team, reg, logs, block.columns, block.rows)
    for i in range(0, x.z.size, WIDTH):
        # Padding gets z = 1. Its weight is 0.
        log_z = (load(logs, i) + load(kernel.floor, i)) / reg
        log_z = simd.where_less(load(logs, i), 0.5 * VOID, 0.0, log_z)
        z = simd.maximum(exp(log_z), 1e-300)
        u = load(x.weights, i) * exp(log_z * (power - 1)) if power else load(x.weights, i) / z
        store(x.z, i, z)
        store(x.u, i, u)
    _lift(kernel, kernel.floor, x.u, reg)
    _carry(kernel, team, reg, logs, block.rows, block.columns)
    for j in range(0, x.v.size, WIDTH):
        store(x.sums, j, exp((load(logs, j) + load(kernel.base, j)) / reg) * load(x.v, j))


@helper
def measure(
    kernel: Separable,
    team: Team,
    block: Block,
    x: Scalings,
    power: float,
    depth: float,
    spare: Floats,
) -> float:
    """Each axis's part of ⟨P, C⟩ is a product with that axis's kernel times its cost."""
    sweep(kernel, team, block, x, power)
    reg, image, count = kernel.state[0], kernel.image, len(kernel.axes.layout)
    temper(kernel.weighted, reg)
    total = simd.double(0.0)
    for paid in range(count):
        _lift(kernel, kernel.base, x.v, reg)
        _scatter(kernel.logs, block.columns, image)
        for axis in range(count):
            axes = kernel.weighted if axis == paid else kernel.axes
            multiply_along(team, axes, axis, reg, image, image, kernel.scratch)
        _gather(image, block.rows, spare)
        for i in range(0, x.u.size, WIDTH):
            total = fma(exp((load(spare, i) + load(kernel.floor, i)) / reg), load(x.u, i), total)
    return simd.total(total)


@helper
def column_minima(kernel: Separable, team: Team, block: Block, g: Floats) -> None:
    cold = 2.0**-60 * kernel.axes.high[0] + 1e-290  # At this reg a soft minimum is the minimum.
    vectors.fill(kernel.base, 0.0)
    build(kernel, team, block, cold, 0.0, False)
    _carry(kernel, team, cold, kernel.floor, block.rows, block.columns)
    for j in range(block.stride):
        g[j] = -kernel.logs[j] if j < block.columns.size else np.inf


@inline
def soft_minima(
    kernel: Separable,
    team: Team,
    reg: float,
    mass: Floats,
    potential: Floats,
    sources: Indices,
    targets: Indices,
) -> None:
    """Leave minus the targets' soft minima of C - `potential` in `kernel.logs`."""
    _lift(kernel, potential, mass, reg)
    _carry(kernel, team, reg, kernel.logs, sources, targets)


@helper
def soft_columns(
    kernel: Separable,
    team: Team,
    block: Block,
    a: Floats,
    f: Floats,
    reg: float,
    g: Floats,
    spare: Floats,
) -> None:
    soft_minima(kernel, team, reg, a, f, block.rows, block.columns)
    vectors.set_scaled(g, -1.0, kernel.logs)
