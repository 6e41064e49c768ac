"""Sinkhorn's half-steps in the log domain: slow, but exact for bins of any weight or distance."""

import math

from fastot._kernels import simd
from fastot._kernels.elementary import exp, log
from fastot._kernels.entropic import vectors
from fastot._kernels.entropic.gibbs import Gibbs
from fastot._kernels.ground import Block, least_reduced, read_strip, strip_count, strip_rows
from fastot._kernels.simd import WIDTH, load, store
from fastot._kernels.types import Floats
from fastot._runtime.compile import helper
from fastot._runtime.lanes import Team, stopped

FAR = 1e300  # the soft minimum of nothing but forbidden moves


@helper
def soft_rows(team: Team, block: Block, h: Floats, reg: float, f: Floats) -> None:
    """f[i] = -reg·log Σ exp((h[j] - C[i, j]) / reg)"""
    for strip in range(strip_count(block.rows.size)):
        if stopped(team):
            return
        at = read_strip(block, strip, 0)
        for i in strip_rows(block, strip):
            least, total = min(least_reduced(block, at, h), FAR), simd.double(0.0)
            for j in range(0, block.stride, WIDTH):
                total += exp((least - (load(block.values, at + j) - load(h, j))) / reg)
            f[i] = least - reg * math.log(max(simd.total(total), 1.0))
            at += block.stride


@helper
def soft_columns(
    gibbs: Gibbs,
    team: Team,
    block: Block,
    a: Floats,
    f: Floats,
    reg: float,
    g: Floats,
    total: Floats,
) -> None:
    """g[j] = -reg·log Σ a[i]·exp((f[i] - C[i, j]) / reg), in two passes. `total` is scratch."""
    vectors.fill(g, FAR)
    vectors.fill(total, 0.0)
    for summing in range(2):
        for strip in range(strip_count(block.rows.size)):
            if stopped(team):
                return
            at = read_strip(block, strip, 0)
            for i in strip_rows(block, strip):
                own = f[i] + reg * math.log(a[i])
                for j in range(0, block.stride, WIDTH):
                    reduced = load(block.values, at + j) - own
                    if summing:
                        store(total, j, load(total, j) + exp((load(g, j) - reduced) / reg))
                    else:
                        store(g, j, simd.minimum(reduced, load(g, j)))
                at += block.stride
    for j in range(0, g.size, WIDTH):
        store(g, j, load(g, j) - log(simd.maximum(load(total, j), 1.0)) * reg)
