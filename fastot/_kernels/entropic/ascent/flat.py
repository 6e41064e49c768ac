"""Potentials for a flat problem: one whose reg dwarfs its costs, so that the plan is about a⊗b.

The solver's unknown, g + reg·log b, then holds few digits of g or none. Its plan is right all the
same, but the potentials and the objective must be found again.
"""

import math

import numpy as np

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import expm1
from fastot._kernels.base.simd import WIDTH, fma, load, store
from fastot._kernels.base.types import Floats, Indices
from fastot._kernels.entropic.ascent.dual import Dual, hardness, read_potential, read_rows
from fastot._kernels.entropic.gibbs.gibbs import Gibbs
from fastot._kernels.entropic.gibbs.separable import Separable, Source, soft_minima
from fastot._kernels.entropic.gibbs.sparse import Sparse
from fastot._kernels.model.block import read_row
from fastot._runtime.compile import generic, helper, inline
from fastot._runtime.team import Team, stopped

_FLAT = 1e5  # reg over the potentials
_REFINEMENTS = 32  # Each gains 15 digits, and reg can exceed the costs by 300 or more.


@inline
def _centre(dual: Dual, f: Floats, g: Floats) -> float:
    """Shift g to a mean of 0 under the plan, and f with it. Return their mean size."""
    shift = vectors.dot(dual.x.sums, g)
    for j in range(0, g.size, WIDTH):
        store(g, j, load(g, j) - shift)
    for i in range(0, f.size, WIDTH):
        store(f, i, load(f, i) + shift)
    return vectors.dot_magnitudes(dual.a, f) + vectors.dot_magnitudes(dual.b, g)


@inline
def read_potentials(dual: Dual, f: Floats, g: Floats) -> bool:
    """Read the latest sweep's soft minima and potential, centred. Say if the problem is flat."""
    reg = dual.state[0].reg
    read_potential(dual, g)
    read_rows(dual, reg, f)
    return _centre(dual, f, g) < reg / _FLAT


@inline
def _corrected(potential: float, excess: float, reg: float) -> float:
    return potential - reg * math.log1p(max(excess, 2.0**-53 - 1))


@helper
def _refine_by_entries(
    kernel: Gibbs, team: Team, dual: Dual, b: Floats, f: Floats, g: Floats
) -> None:
    """Sinkhorn's updates in expm1 and log1p, until the potentials settle."""
    block, reg, excess, shares = dual.block, dual.state[0].reg, dual.gradient, dual.best
    of_f, of_g = hardness(reg, dual.row_rho), hardness(reg, dual.column_rho)
    size = np.inf
    for j in range(shares.size):
        shares[j] = b[j] if j < b.size else 0.0
    for left in range(_REFINEMENTS, -1, -1):
        vectors.fill(excess, 0.0)
        for i in range(block.rows.size):
            if stopped(team):
                return
            at = read_row(block, i)
            total = simd.double(0.0)
            for j in range(0, g.size, WIDTH):
                slack = load(g, j) - load(block.values, at + j)
                total = fma(expm1((slack + f[i]) / reg), load(shares, j), total)
            f[i] = _corrected(f[i], simd.total(total), reg)
            for j in range(0, g.size, WIDTH):
                slack = load(g, j) - load(block.values, at + j)
                change = expm1((slack + of_f * f[i]) / reg)
                store(excess, j, fma(change, dual.a[i], load(excess, j)))
        former, size = size, _centre(dual, f, g)
        if abs(former - size) <= 1e-12 * size or not left:  # Only here is f the soft minimum of g.
            return
        for j in range(b.size):
            g[j] = of_g * _corrected(g[j], excess[j], reg)
        _centre(dual, f, g)


@helper
def _extrapolate(
    kernel: Separable,
    team: Team,
    regs: tuple[float, float],
    source: Source,
    targets: Indices,
    out: Floats,
) -> None:
    """Soft minima at a `wide` reg, from those at a `narrow` one and twice that: a line in 1/reg."""
    narrow, wide = regs
    beyond = 2 * (1 - narrow / wide)
    vectors.fill(out, 0.0)
    for reg, share in ((narrow, 1 - beyond), (2 * narrow, beyond)):
        soft_minima(kernel, team, reg, source, targets)
        for k in range(targets.size):
            out[k] -= share * kernel.logs[k]


@helper
def _refine_by_axes(
    kernel: Separable, team: Team, dual: Dual, b: Floats, f: Floats, g: Floats
) -> None:
    """Sinkhorn's updates, by products at a reg that leaves the costs their digits."""
    block, reg, largest = dual.block, dual.state[0].reg, 0.0
    for high in kernel.axes.high:
        largest = max(largest, high)
    if reg <= _FLAT * largest:
        return
    regs = 0.1 * _FLAT * largest, reg
    vectors.fill(g, 0.0)
    for _ in range(2):  # Each gains five digits.
        _extrapolate(kernel, team, regs, (block.columns, dual.b, g), block.rows, f)
        vectors.set_scaled(f, hardness(reg, dual.row_rho), f)
        _extrapolate(kernel, team, regs, (block.rows, dual.a, f), block.columns, g)
        vectors.set_scaled(g, hardness(reg, dual.column_rho), g)
    _extrapolate(kernel, team, regs, (block.columns, dual.b, g), block.rows, f)


@inline
def _keep(kernel: Sparse, team: Team, dual: Dual, b: Floats, f: Floats, g: Floats) -> None:
    """Where most moves are forbidden, their share of reg outweighs its rounding."""


refine = generic({Gibbs: _refine_by_entries, Separable: _refine_by_axes, Sparse: _keep})
