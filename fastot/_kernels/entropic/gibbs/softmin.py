"""Sinkhorn's half-steps in the log domain: slow, but exact for bins of any weight or distance."""

import math

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import exp, log
from fastot._kernels.base.simd import WIDTH, load, store
from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.gibbs.gibbs import Gibbs
from fastot._kernels.model.block import Block, least_reduced, read_row
from fastot._runtime.compile import helper
from fastot._runtime.team import Team, stopped

FAR = 1e300  # the soft minimum of nothing but forbidden moves


@helper
def soft_rows(team: Team, block: Block, h: Floats, reg: float, f: Floats) -> None:
    """f[i] = -reg·log Σ exp((h[j] - C[i, j]) / reg)"""
    for i in range(block.rows.size):
        if stopped(team):
            return
        at = read_row(block, i)
        least, total = min(least_reduced(block, at, h), FAR), simd.double(0.0)
        for j in range(0, block.stride, WIDTH):
            total += exp((least - (load(block.values, at + j) - load(h, j))) / reg)
        f[i] = least - reg * math.log(max(simd.total(total), 1.0))


@helper
def _column_terms(
    team: Team, block: Block, a: Floats, f: Floats, reg: float, least: Floats, total: Floats
) -> None:
    """Each column's least C - f - reg·log a, and then the sum of its terms relative to that one."""
    vectors.fill(least, FAR)
    vectors.fill(total, 0.0)
    for summing in range(2):
        for i in range(block.rows.size):
            if stopped(team):
                return
            at = read_row(block, i)
            own = f[i] + reg * math.log(a[i])
            for j in range(0, block.stride, WIDTH):
                reduced = load(block.values, at + j) - own
                if summing:
                    store(total, j, load(total, j) + exp((load(least, j) - reduced) / reg))
                else:
                    store(least, j, simd.minimum(reduced, load(least, j)))


@helper
def soft_columns(
    gibbs: Gibbs, team: Team, block: Block, a: Floats, f: Floats, reg: float, g: Floats,
    total: Floats,
) -> None:  # fmt: skip
    """g[j] = -reg·log Σ a[i]·exp((f[i] - C[i, j]) / reg). `total` is scratch, as long as g."""
    _column_terms(team, block, a, f, reg, g, total)
    for j in range(0, g.size, WIDTH):
        store(g, j, load(g, j) - log(simd.maximum(load(total, j), 1.0)) * reg)


@helper
def measure_by_columns(
    team: Team, block: Block, reg: float, plan: tuple[Floats, Floats], spare: Floats, rows: Floats
) -> float:
    """Write the `rows`' sums of a plan that is given by columns, and return its ⟨P, C⟩.

    `plan` is (mass, h), and column j is ``mass[j] * softmax((h - C[:, j]) / reg)``.
    """
    (mass, h), least, scale = plan, spare[: block.stride], spare[block.stride : 2 * block.stride]
    vectors.fill(rows, 1.0)
    _column_terms(team, block, rows, h, reg, least, scale)
    for j in range(0, block.stride, WIDTH):
        store(scale, j, load(mass, j) / simd.maximum(load(scale, j), 1.0))
    cost = simd.double(0.0)
    for i in range(block.rows.size):
        if stopped(team):
            break
        at = read_row(block, i)
        total = simd.double(0.0)
        for j in range(0, block.stride, WIDTH):
            costs = load(block.values, at + j)
            entries = exp((load(least, j) - (costs - h[i])) / reg) * load(scale, j)
            total, cost = total + entries, simd.fma(entries, simd.minimum(costs, FAR), cost)
        rows[i] = simd.total(total)
    return simd.total(cost)
