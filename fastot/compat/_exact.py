"""POT's exact solvers."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._gradients.backend import Operands, Values
from fastot._gradients.calls import Many
from fastot._gradients.losses import stack_losses
from fastot._kernels.embedded import exact_small
from fastot._kernels.model.solvers import Exact
from fastot._metrics.exact import EMD
from fastot._model.transport import Transport
from fastot._solvers.emd import solve_exact
from fastot.compat._arguments import MANY_COLUMNS, Arguments, Log, adapted, with_mass_of

EXACT = Exact(False)
_SMALL_ENTRIES, _FLOAT, _NO_PLAN = 1 << 12, np.dtype(np.float64), np.empty((0, 0))


def _is_small(a: object, b: object, M: object) -> bool:
    """Whether one kernel can check and solve it, where checks in Python would take as long.

    That kernel answers NaN to bad input, which `Arguments` then finds words for.
    """
    return (
        type(a) is type(b) is type(M) is np.ndarray
        and a.dtype is b.dtype is M.dtype is _FLOAT
        and (a.ndim, b.ndim, M.ndim) == (1, 1, 2)
        and 0 < M.size <= _SMALL_ENTRIES
        and a.flags.carray
        and b.flags.carray
        and M.flags.carray
    )


def exact_log(problem: Arguments, result: Transport, center: bool, solver: Exact = EXACT) -> Log:
    (u, v), a, b = result.potentials, problem.a, problem.b
    shift = (b @ v - a @ u) / (2 * a.sum(dtype=float)) if center else 0.0
    u, v = map(problem.backend.array, (u + shift, v - shift))
    cost = problem.field(result, "cost", solver)
    return {"cost": cost, "u": u, "v": v, "warning": None, "result_code": 1}


def _value(problem: Arguments, log: bool, with_plan: bool, center: bool) -> Values | list[object]:
    """What `emd2` returns for one histogram."""
    result = solve_exact(problem.pose())
    if not (log or with_plan):
        return problem.field(result, "cost", EXACT)
    found = exact_log(problem, result, center)
    plan = {"G": problem.field(result, "plan", EXACT)} if with_plan else {}
    return [found["cost"], found | plan]


def _many_costs(solved: functools.partial, a: list, b: list, M: list) -> Iterable[object]:
    """`emd2` under `vmap`. Plain calls are one batch."""
    if solved.keywords or len(np.shape(b[0])) > 1:
        return map(solved, a, b, M)
    each = [Arguments(*given, centred=True) for given in zip(a, b, M, strict=True)]
    if type(each[0].M) is not np.ndarray:
        return [_value(one, False, False, True) for one in each]
    for one in each:
        with_mass_of(one.a, one.b)
    p, q, costs = map(each[0].backend.xp.stack, zip(*(one.given for one in each), strict=True))
    return stack_losses(EXACT, Operands(p, q * (p.sum(1) / q.sum(1))[:, None], costs), False, None)


@adapted
def emd(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    numItermax: int = 100000,
    log: bool = False,
    center_dual: bool = True,
    numThreads: int | str = 1,
    check_marginals: bool = True,
    potentials_init: object = None,
) -> Any:
    """The exact plan: the P ≥ 0 with P1 = a and Pᵀ1 = b that has the least ⟨P, M⟩.

    Parameters
    ----------
    a, b : array_like of shapes (n,) and (m,)
        The weights; ``[]`` or None is uniform.
    M : array_like, shape (n, m)
        The costs; ``+inf`` forbids a move. If it is sparse, its entries are the only moves, and the
        plan is a ``coo_array``.
    numItermax, numThreads
        Without effect: the solve always reaches the optimum, on one thread.
    log : bool
        Also return a dict with ``cost``, the potentials ``u`` and ``v``, ``warning`` and
        ``result_code``.
    center_dual : bool
        Shift the potentials so that ⟨a, u⟩ = ⟨b, v⟩.
    check_marginals : bool
        If false, rescale `b` to the mass of `a` however much they differ.
    potentials_init : (u, v), optional
        A hint, which the solver does not need: it finds a start of its own.

    Returns
    -------
    ndarray of shape (n, m), or (ndarray, dict)

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.emd([], [], [[1, 0], [0, 1]])
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
    if not log and _is_small(a, b, M):
        plan = np.empty(np.shape(M))
        if not math.isnan(exact_small(a, b, M, plan)):  # type: ignore[arg-type]
            return plan
    problem = Arguments(a, b, M, rescale=not check_marginals, centred=True)
    result = solve_exact(problem.pose())
    plan = problem.field(result, "plan", EXACT)
    return (plan, exact_log(problem, result, center_dual)) if log else plan


@functools.partial(adapted, many=Many(_many_costs, ("a", "b", "M")))
def emd2(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    processes: int = 1,
    numItermax: int = 100000,
    log: bool = False,
    return_matrix: bool = False,
    center_dual: bool = True,
    numThreads: int | str = 1,
    check_marginals: bool = True,
    potentials_init: object = None,
) -> Any:
    """The exact cost ⟨P, M⟩. The other arguments are as in `emd`.

    Parameters
    ----------
    b : array_like, shape (m,) or (m, k)
        One histogram, or one in each column.
    processes : int
        Without effect, as in POT. Many columns are solved on all cores.
    return_matrix : bool
        Return the log, with the plan as its ``G``.

    Returns
    -------
    float, or [float, dict]; for a 2-D `b`, a list of k of these

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.emd2([1, 0], [[0.5, 0], [0.5, 1]], [[0, 2], [2, 0]])
    [1.0, 2.0]
    """
    if not (log or return_matrix) and _is_small(a, b, M):
        cost = exact_small(a, b, M, _NO_PLAN)  # type: ignore[arg-type]
        if not math.isnan(cost):
            return cost
    problem = Arguments(a, b, M, rescale=not check_marginals, centred=True)
    if problem.b.ndim == 1:
        return _value(problem, log, return_matrix, center_dual)
    if log or return_matrix or problem.backend.tracks or problem.b.shape[1] < MANY_COLUMNS:
        return [_value(one, log, return_matrix, center_dual) for one in problem.columns()]
    return problem.to_columns(EMD(problem.M, normalize=False)).tolist()
