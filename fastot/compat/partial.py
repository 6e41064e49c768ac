"""POT's ``ot.partial``: exact transport of a part of the mass."""

from typing import Any

from numpy.typing import ArrayLike

from fastot._kernels.model.solvers import Exact
from fastot._model.problem import pose_partial
from fastot._model.transport import Transport
from fastot._model.weights import read_mass
from fastot._solvers.emd import solve_exact
from fastot.compat._arguments import Arguments, adapted, number
from fastot.compat._exact import exact_log
from fastot.compat._gromov import exact

__all__ = [
    "partial_gromov_wasserstein",
    "partial_gromov_wasserstein2",
    "partial_wasserstein",
    "partial_wasserstein2",
]


def _solve(a: Any, b: Any, M: Any, m: Any) -> tuple[Arguments, Transport, Exact]:
    problem = Arguments(a, b, M, balanced=False)
    if m is None:
        posed = problem.pose()
        mass = 2 * min(posed.totals)  # The solver moves all that there is, also as that changes.
    else:
        mass = read_mass(number(m, "m"), "m")
        posed = pose_partial(problem.a, problem.b, problem.M, mass, normalize=False)
    return problem, solve_exact(posed, 1, mass), Exact(False, mass)


def _log(problem: Arguments, result: Transport, solver: Exact) -> dict[str, Any]:
    log = exact_log(problem, result, False, solver)
    return log | {"partial_w_dist": log["cost"]}


@adapted
def partial_wasserstein(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    m: float | None = None,
    nb_dummies: int = 1,
    log: bool = False,
    numItermax: int = 100000,
) -> Any:
    """The plan of mass `m` with P1 ≤ a and Pᵀ1 ≤ b that has the least ⟨P, M⟩.

    Parameters
    ----------
    a, b, M
        As in `emd`, but the masses may differ.
    m : float, optional
        By default the smaller of the two masses.
    nb_dummies, numItermax
        Without effect: the solve needs no dummy cost, and always reaches the optimum.
    log : bool
        Also return the dict of `emd`, with the cost as ``partial_w_dist`` too.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.partial.partial_wasserstein([0.5, 0.5], [0.5, 0.5], [[0, 1], [2, 3]], m=0.25)
    array([[0.25, 0.  ],
           [0.  , 0.  ]])
    """
    problem, result, solver = _solve(a, b, M, m)
    plan = problem.field(result, "plan", solver)
    return (plan, _log(problem, result, solver)) if log else plan


@adapted
def partial_wasserstein2(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    m: float | None = None,
    nb_dummies: int = 1,
    log: bool = False,
    numItermax: int = 100000,
) -> Any:
    """The cost ⟨P, M⟩ of the plan of `partial_wasserstein`. The log has that plan as ``T``."""
    problem, result, solver = _solve(a, b, M, m)
    if not log:
        return problem.field(result, "cost", solver)
    found = _log(problem, result, solver)
    return found["cost"], found | {"T": problem.field(result, "plan", solver)}


@adapted
def partial_gromov_wasserstein(
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike,
    q: ArrayLike,
    m: float | None = None,
    nb_dummies: int = 1,
    G0: ArrayLike | None = None,
    thres: float = 1,
    numItermax: int = 1000,
    tol: float = 1e-7,
    log: bool = False,
    verbose: bool = False,
) -> Any:
    """``gromov.partial_gromov_wasserstein``, with the arguments that POT gives it here."""
    call = exact((p, q, C1, C2, None), "square_loss", G0, numItermax, tol, verbose, 1, (m,))
    found = {"partial_gw_dist": call.value() / 2, "err": [call.gap]}
    return (call.plan, found) if log else call.plan


@adapted
def partial_gromov_wasserstein2(
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike,
    q: ArrayLike,
    m: float | None = None,
    nb_dummies: int = 1,
    G0: ArrayLike | None = None,
    thres: float = 1,
    numItermax: int = 1000,
    tol: float = 1e-7,
    log: bool = False,
    verbose: bool = False,
) -> Any:
    """*Half* of ``gromov.partial_gromov_wasserstein2``, as in POT. The log has ``T``."""
    options = m, nb_dummies, G0, thres, numItermax, tol, True, verbose
    plan, found = partial_gromov_wasserstein.__wrapped__(C1, C2, p, q, *options)  # type: ignore[attr-defined]
    value = found["partial_gw_dist"]
    return (value, found | {"T": plan}) if log else value
