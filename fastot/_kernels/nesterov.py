"""Nesterov's momentum for Sinkhorn-like updates, with restarts in place of a known curvature."""

from fastot._kernels import simd
from fastot._kernels.simd import Vector
from fastot._runtime.compile import inline

_STRETCH = 0.3  # With full momentum, steps are stable up to 4/3 of their length.
_KEPT = 0.7  # of the run of good steps, after a bad one


@inline
def lengthened(step: Vector, reg: float) -> Vector:
    """A plain step, stretched as far as it is short enough for the dual to be a parabola."""
    short = simd.maximum(simd.minimum(step, _STRETCH * reg), -_STRETCH * reg)
    return simd.fma(short, _STRETCH, step)


@inline
def momentum(run: float, slope: float) -> tuple[float, float]:
    """The share of the latest move to repeat, given the slope along it, and the new `run`."""
    return (run / (run + 3), run + 1) if slope >= 0 else (0.0, _KEPT * run)
