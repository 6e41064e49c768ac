"""POT's exact solvers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._exact.solve import solve_exact
from fastot._metrics.metrics import EMD
from fastot._model.transport import Transport
from fastot.compat._arguments import MANY_COLUMNS, own_plan, pose_pair, read, to_columns


def _exact_log(result: Transport, a: np.ndarray, b: np.ndarray, center: bool) -> dict[str, Any]:
    u, v = result.potentials
    shift = (b @ v - a @ u) / (2 * a.sum(dtype=float)) if center else 0.0
    return {"cost": result.cost, "u": u + shift, "v": v - shift, "warning": None, "result_code": 1}


def _value(
    a: np.ndarray, b: np.ndarray, M: np.ndarray, log: bool, with_plan: bool, center: bool
) -> Any:
    """What `emd2` returns for one histogram."""
    result = solve_exact(pose_pair(a, b, M))
    if not (log or with_plan):
        return result.cost
    plan = {"G": own_plan(result)} if with_plan else {}
    return [result.cost, _exact_log(result, a, b, center) | plan]


def _refuse_potentials(potentials_init: Any) -> None:
    if potentials_init is not None:
        raise NotImplementedError(
            "potentials_init cannot be honoured, because the solver finds its own start; "
            "leave it out, which does not change the optimal cost"
        )


def emd(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    numItermax: int = 100000,
    log: bool = False,
    center_dual: bool = True,
    numThreads: int | str = 1,
    check_marginals: bool = True,
    potentials_init: None = None,
) -> Any:
    """The exact plan: the P ≥ 0 with P1 = a and Pᵀ1 = b that has the least ⟨P, M⟩.

    Parameters
    ----------
    a, b : array_like of shapes (n,) and (m,)
        The weights; ``[]`` or None is uniform.
    M : array_like, shape (n, m)
        The costs; ``+inf`` forbids a move.
    numItermax, numThreads
        Without effect: the solve always reaches the optimum, on one thread.
    log : bool
        Also return a dict with ``cost``, the potentials ``u`` and ``v``, ``warning`` and
        ``result_code``.
    center_dual : bool
        Shift the potentials so that ⟨a, u⟩ = ⟨b, v⟩.
    check_marginals : bool
        If false, rescale `b` to the mass of `a` however much they differ.
    potentials_init : None
        Anything else raises `NotImplementedError`.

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
    _refuse_potentials(potentials_init)
    rows, columns, M = read(a, b, M, rescale=not check_marginals)
    result = solve_exact(pose_pair(rows, columns, M))
    return (
        (own_plan(result), _exact_log(result, rows, columns, center_dual))
        if log
        else own_plan(result)
    )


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
    potentials_init: None = None,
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
    _refuse_potentials(potentials_init)
    rows, columns, costs = read(a, b, M, rescale=not check_marginals)
    if columns.ndim == 1:
        return _value(rows, columns, costs, log, return_matrix, center_dual)
    if log or return_matrix or columns.shape[1] < MANY_COLUMNS:
        return [_value(rows, one, costs, log, return_matrix, center_dual) for one in columns.T]
    return to_columns(EMD(costs, normalize=False), rows, columns).tolist()
