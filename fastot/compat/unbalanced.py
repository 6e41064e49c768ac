"""POT's ``ot.unbalanced``: Sinkhorn with penalties in place of the marginals."""

from typing import Any

from numpy.typing import ArrayLike

from fastot._gradients.backend import Values
from fastot._model import inputs
from fastot.compat._arguments import Arguments, Log, adapted, refuse_options
from fastot.compat._sweeps import ColumnSolves, SweepOptions, is_weighted, penalties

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
    reg_m: ArrayLike,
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
    options = SweepOptions(method, numItermax, stopThr, verbose, log, True, warmstart)
    return _answer("plan", (a, b, M), reg, reg_m, reg_type, c, options)


@adapted
def sinkhorn_knopp_unbalanced(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    reg_m: ArrayLike,
    reg_type: str = "kl",
    c: None = None,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
    numItermax: int = 1000,
    stopThr: float = 1e-6,
    verbose: bool = False,
    log: bool = False,
) -> Any:
    """`sinkhorn_unbalanced`, without its `method`."""
    options = SweepOptions("sinkhorn", numItermax, stopThr, verbose, log, True, warmstart)
    return _answer("plan", (a, b, M), reg, reg_m, reg_type, c, options)


@adapted
def sinkhorn_unbalanced2(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    reg_m: ArrayLike,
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
    options = SweepOptions(method, numItermax, stopThr, verbose, log, True, warmstart)
    return _answer("total" if is_total else "cost", (a, b, M), reg, reg_m, reg_type, c, options)


def _answer(
    field: str,
    given: tuple[object, object, object],
    reg: float,
    reg_m: ArrayLike,
    reg_type: str,
    c: None,
    options: SweepOptions,
) -> Values | tuple[Values, Log]:
    options.read_method(_METHODS)
    refuse_options(c=c)
    solver = options.solver(reg, penalty=penalties(reg_m, "reg_m"))
    problem = Arguments(*given, solver.balanced)
    solved = ColumnSolves(solver, problem, options, is_weighted(reg_type) and problem.b.ndim == 1)
    value = solved.value(field)
    if not options.log:
        return value
    (log_u, log_v), one = solved.log_scalings(), solved.each[0]
    costs = {"cost": one.cost(), "total_cost": one.total()} if solved.is_single else {}
    return value, {"err": [solved.error], "logu": log_u, "logv": log_v} | costs
