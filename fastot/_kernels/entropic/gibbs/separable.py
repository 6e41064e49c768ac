"""The Gibbs kernel of a grid whose cost is a sum over its axes. It is applied, never stored.

Each function stands in for its namesake on `gibbs.Gibbs`. The product is exact, so there is
nothing to truncate, and `depth` and `single` have no effect.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import exp, log
from fastot._kernels.base.simd import WIDTH, Vector, fma, load, store
from fastot._kernels.base.types import Floats, Indices, Records
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.gibbs.gibbs import BUILT
from fastot._kernels.entropic.gibbs.product import (
    VOID,
    Axes,
    LineBuffers,
    bin_count,
    exponentiate,
    multiply,
    multiply_along,
    new_line_buffers,
)
from fastot._kernels.entropic.gibbs.sweep import Scalings
from fastot._kernels.model.block import Block
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team

Source = tuple[Indices, Floats, Floats]  # the bins of one side, their masses and their potential


class Separable(NamedTuple):
    """K[i, j] = exp((base[j] + floor[i] - C[i, j]) / reg), where `floor` makes rows sum to 1."""

    axes: Axes
    weighted: Axes  # each axis's cost c as c - reg·log c, at the final reg
    base: Floats
    floor: Floats
    image: Floats  # a number for each bin of the grid
    logs: Floats  # a number for each row or column
    scratch: LineBuffers
    built: Records  # one BUILT, of which only the reg counts


@allocating
def new_separable(axes: Axes, weighted: Axes, n: int, m: int, n_threads: int) -> Separable:
    height, stride = simd.padded(n), simd.padded(m)
    image = aligned(simd.padded(bin_count(axes)))
    logs, scratch = aligned(max(height, stride)), new_line_buffers(axes, n_threads)
    return Separable(
        axes, weighted, aligned(stride), aligned(height), image, logs, scratch, np.zeros(1, BUILT)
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
    if kernel.built[0].reg != reg:
        kernel.built[0].reg = reg
        exponentiate(kernel.axes, reg)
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
def sweep(
    kernel: Separable, team: Team, block: Block, x: Scalings, power: float, v: Floats
) -> None:
    reg, logs = kernel.built[0].reg, kernel.logs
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
        store(x.sums, j, exp((load(logs, j) + load(kernel.base, j)) / reg) * load(v, j))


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
    sweep(kernel, team, block, x, power, x.v)
    reg, image, count = kernel.built[0].reg, kernel.image, len(kernel.axes.layout)
    exponentiate(kernel.weighted, reg)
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
def column_minima(kernel: Separable, team: Team, block: Block, reg: float, g: Floats) -> None:
    cold = 2.0**-60 * kernel.axes.high[0] + 1e-290  # At this reg a soft minimum is the minimum.
    vectors.fill(kernel.base, 0.0)
    build(kernel, team, block, cold, 0.0, False)
    _carry(kernel, team, cold, kernel.floor, block.rows, block.columns)
    for j in range(block.stride):
        g[j] = -kernel.logs[j] if j < block.columns.size else np.inf


@helper
def soft_minima(
    kernel: Separable, team: Team, reg: float, source: Source, targets: Indices
) -> None:
    """Leave minus the targets' soft minima of C less the potential in `kernel.logs`."""
    bins, mass, potential = source
    _lift(kernel, potential, mass, reg)
    _carry(kernel, team, reg, kernel.logs, bins, targets)


@helper
def soft_columns(
    kernel: Separable, team: Team, block: Block, a: Floats, f: Floats, reg: float, g: Floats,
    total: Floats,
) -> None:  # fmt: skip
    soft_minima(kernel, team, reg, (block.rows, a, f), block.columns)
    vectors.set_scaled(g, -1.0, kernel.logs)
