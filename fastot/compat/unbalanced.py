"""POT's ``ot.unbalanced``: Sinkhorn with penalties in place of the marginals."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._model import inputs
from fastot.compat._arguments import Arguments, adapted, refuse_options
from fastot.compat._regularised import Regularised, is_weighted, penalties
from fastot.compat._sweeps import Sweeps, warm_starts

__all__ = ["sinkhorn_knopp_unbalanced", "sinkhorn_unbalanced", "sinkhorn_unbalanced2"]

_METHODS = (
    "sinkhorn",
    "sinkhorn_stabilized",
    "sinkhorn_translation_invariant",
    "sinkhorn_reg_scaling",
)


@adapted
def sinkhorn_unbalanced(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    reg_m: Any,
    method: str = "sinkhorn",
    reg_type: str = "kl",
    c: None = None,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
    numItermax: int = 1000,
    stopThr: float = 1e-6,
    verbose: bool = False,
    log: bool = False,
) -> Any:
    """The plan with the least ⟨P, M⟩ + reg·KL(P | R) + ρa·KL(P1 | a) + ρb·KL(Pᵀ1 | b).

    Parameters
    ----------
    a, b, M, reg, warmstart, numItermax, stopThr, verbose
        As in `sinkhorn`.
    reg_m : float or (float, float)
        (ρa, ρb), or one for both. ``inf`` keeps a marginal.
    method : str
        Any of POT's. One stable solver serves them all.
    reg_type : {"kl", "entropy"}
        R is a⊗b, or all ones, whose constant sum is left out of the minimum. For a 2-D `b` it is
        all ones in either case, as in POT.
    c : None
        Another R raises `NotImplementedError`.
    log : bool
        Also return a dict with ``logu``, ``logv`` and ``err``. For one histogram it also has
        ``cost``, which is ⟨P, M⟩, and ``total_cost``, which is the minimum.

    Returns
    -------
    ndarray, or (ndarray, dict)
        The (n, m) plan. For a 2-D `b`, the k costs, as in POT.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.sinkhorn_unbalanced([0.5, 0.5], [1, 1], [[0, 1], [1, 0]], 1.0, (1, 50)).round(4)
    array([[0.7161, 0.2634],
           [0.2634, 0.7161]])
    """
    options = method, reg_type, c, warmstart, numItermax, stopThr, verbose, log
    return _answer("plan", a, b, M, reg, reg_m, *options)


@adapted
def sinkhorn_knopp_unbalanced(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    reg_m: Any,
    reg_type: str = "kl",
    c: None = None,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
    numItermax: int = 1000,
    stopThr: float = 1e-6,
    verbose: bool = False,
    log: bool = False,
) -> Any:
    """`sinkhorn_unbalanced`, without its `method`."""
    options = reg_type, c, warmstart, numItermax, stopThr, verbose, log
    return _answer("plan", a, b, M, reg, reg_m, "sinkhorn", *options)


@adapted
def sinkhorn_unbalanced2(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    reg_m: Any,
    method: str = "sinkhorn",
    reg_type: str = "kl",
    c: None = None,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
    returnCost: str = "linear",
    numItermax: int = 1000,
    stopThr: float = 1e-6,
    verbose: bool = False,
    log: bool = False,
) -> Any:
    """The cost ⟨P, M⟩ of `sinkhorn_unbalanced`, or its minimum if `returnCost` is "total".

    Returns
    -------
    float or ndarray of shape (k,), or a pair of that and a dict
    """
    is_total = inputs.choice(returnCost, "returnCost", ("linear", "total")) == "total"
    options = method, reg_type, c, warmstart, numItermax, stopThr, verbose, log
    return _answer("total" if is_total else "cost", a, b, M, reg, reg_m, *options)


def _answer(
    field: str,
    a: Any,
    b: Any,
    M: Any,
    reg: float,
    reg_m: Any,
    method: str,
    reg_type: str,
    c: None,
    warmstart: Any,
    limit: int,
    stop: float,
    verbose: bool,
    log: bool,
) -> Any:
    inputs.choice(str(method).lower(), "method", _METHODS)
    refuse_options(c=c)
    sweeps = Sweeps(1.0, reg, limit, stop, penalties(reg_m, "reg_m"))
    problem = Arguments(a, b, M, sweeps.solver.balanced)
    single, on = problem.b.ndim == 1, problem.backend
    weighted = is_weighted(reg_type) and single
    each, starts = [problem] if single else problem.columns(), warm_starts(warmstart, problem)
    solved = [Regularised(sweeps, *both, weighted) for both in zip(each, starts, strict=True)]
    _, error = sweeps.report(verbose, True)
    if single:
        value = getattr(solved[0], field)()
        value = value if on.tracks or field == "plan" else np.float64(value)
    else:
        value = on.xp.stack([one.total() if field == "total" else one.cost() for one in solved])
    if not log:
        return value
    scalings = zip(*(one.log_scalings() for one in solved), strict=True)
    log_u, log_v = (on.array(side[0] if single else np.stack(side, axis=1)) for side in scalings)
    costs = {"cost": solved[0].cost(), "total_cost": solved[0].total()} if single else {}
    return value, {"err": [error], "logu": log_u, "logv": log_v} | costs
