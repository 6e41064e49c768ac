"""Gradients with respect to the weights. The last axis of each array has the bins."""

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import FREE, Entropic, Exact, Solver

Both = tuple[Floats, Floats]  # for a and for b


def by_potentials(solver: Solver, potentials: Both, totals: tuple[float, float]) -> Both:
    """By the envelope theorem, the derivatives of the dual objective at fixed potentials."""
    (f, g), (a, b) = potentials, totals
    if solver.balanced or (isinstance(solver, Exact) and solver.mass == FREE):
        return f, g
    if isinstance(solver, Exact):
        f_top, g_top = f.max(axis=-1, keepdims=True), g.max(axis=-1, keepdims=True)
        # Where a side holds less than `mass`, all that it gains moves too.
        price = (f_top + g_top) * (np.minimum(a, b) < solver.mass)
        return f - f_top + price * (a <= b), g - g_top + price * (b < a)
    assert isinstance(solver, Entropic)

    def of_side(potential: Floats, rho: float, other: float) -> Floats:
        if rho == np.inf:
            return potential + solver.reg * (other - 1)
        return solver.reg * (other - 1) - (rho + solver.reg) * np.expm1(-potential / rho)

    return of_side(f, solver.rho_a, b), of_side(g, solver.rho_b, a)


def as_given(slopes: Both, weights: Both, balanced: bool, normalized: bool) -> Both:
    """From the weights that the solver saw back to the caller's `weights`, which it rescaled."""
    if not (balanced or normalized):
        return slopes
    (u, v), (a, b) = slopes, (side.sum(axis=-1, keepdims=True) for side in weights)
    u_mean = (u * (weights[0] / a)).sum(axis=-1, keepdims=True)
    v_mean = (v * (weights[1] / b)).sum(axis=-1, keepdims=True)
    if normalized:
        return (u - u_mean) / a, (v - v_mean) / b
    return u + v_mean, (v - v_mean) * (a / b)  # b took the mass of a.
