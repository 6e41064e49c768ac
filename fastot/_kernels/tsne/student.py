"""The map's kernel, w = (1 + d²/dof)^(-dof), which is exp(-d²) for an infinite dof.

Forces also need t = 1 / (1 + d²/dof), since dw/d(d²) = -w·t. For dof = 1, w is t.
"""

import math

from fastot._kernels.base import elementary, simd
from fastot._kernels.base.simd import Vector, fma
from fastot._runtime.compile import inline


@inline
def damping(squared: Vector, dof: float) -> Vector:
    """t."""
    return 1.0 / fma(squared, 1 / dof, 1.0)


@inline
def log_weight(squared: Vector, dof: float) -> Vector:
    """log w, for a float64 vector."""
    if dof == math.inf:
        return squared * -1.0
    x = simd.minimum(squared * (1 / dof), 1e300)
    rounded = x + 1.0
    lost = (x - (rounded - 1.0)) / rounded  # makes this log1p, which a large dof needs
    return (elementary.log(rounded) + lost) * -dof


@inline
def single_weight(t: Vector, dof: float) -> Vector:
    """w from t, for a float32 vector and a finite dof."""
    if dof == 1:
        return t
    log_t = elementary.log(simd.maximum(simd.double(t), 1e-300))
    return elementary.exp2_single(simd.single(log_t * (dof * elementary.LOG2_E)), -86.0)
