"""The options of an entropic solve, and what to say when one falls short."""

import math
from collections.abc import Sequence
from typing import cast

from fastot._kernels.entropic.ascent.stages import SPARE_SWEEPS
from fastot._kernels.model.solvers import Entropic, Textbook
from fastot._model import inputs

Penalty = float | tuple[float, float] | None


def read_penalty(unbalanced: object, name: str = "unbalanced") -> Penalty:
    """Check one ρ, or a pair of them."""
    if unbalanced is None:
        return None
    if not isinstance(unbalanced, tuple | list) and getattr(unbalanced, "ndim", 0) != 1:
        return inputs.positive(unbalanced, name)
    pair = cast(Sequence[object], unbalanced)
    if len(pair) != 2:
        raise ValueError(f"{name} must be one penalty, or a pair for a and b, not {unbalanced!r}")
    rho_a, rho_b = (inputs.real(rho, f"{name}[{k}]") for k, rho in enumerate(pair))
    if min(rho_a, rho_b) <= 0:
        raise ValueError(f"{name} must hold positive penalties, or inf, not {unbalanced!r}")
    return rho_a, rho_b


def read_solver(
    reg: object, tol: object, max_iter: object, sweeps: object, unbalanced: object
) -> Entropic:
    """Check the options of `sinkhorn`."""
    reg, tol = inputs.positive(reg, "reg"), inputs.positive(tol, "tol")
    penalty = read_penalty(unbalanced) or math.inf
    rho = penalty if isinstance(penalty, tuple) else (penalty, penalty)
    max_iter = inputs.integer(max_iter, "max_iter")
    if sweeps is None:
        return Entropic(reg, *rho, tol, max_iter)
    return Textbook(reg, *rho, tol, inputs.integer(sweeps, "sweeps"))


def ended_early(sweeps: int, max_iter: int) -> bool:
    """Whether a solve ended by itself, rather than for want of sweeps."""
    return sweeps + SPARE_SWEEPS < max_iter


def advice(stalled: bool, limit: str = "max_iter", tol: str = "tol") -> str:
    """The remedy for a solve that fell short, under the caller's names for the options."""
    if stalled:
        return (
            "more sweeps cannot help, because float64 resolves no less at this ratio of the costs "
            f"in use to reg; raise {tol} above that error, or raise reg"
        )
    return f"raise {limit}, {tol} or reg"
