"""POT's ``ot.partial``: exact transport of a part of the mass."""

from typing import Any

from numpy.typing import ArrayLike

from fastot._gradients.backend import Values
from fastot._kernels.model.solvers import Exact
from fastot._model.problem import pose_partial
from fastot._model.weights import read_mass
from fastot._solvers.emd import solve_exact
from fastot.compat._arguments import Arguments, Log, adapted, number
from fastot.compat._exact import exact_log
from fastot.compat._gromov import GromovArguments, PartialGromovCall

__all__ = [
    "partial_gromov_wasserstein",
    "partial_gromov_wasserstein2",
    "partial_wasserstein",
    "partial_wasserstein2",
]


def _answer(
    field: str, problem: Arguments, m: float | None, log: bool
) -> Values | tuple[Values, Log]:
    """The "plan" or the "cost". The log has the cost, and with the cost it has the plan."""
    if m is None:
        posed = problem.pose()
        mass = 2 * min(posed.totals)  # The solver moves all that there is, also as that changes.
    else:
        mass = read_mass(number(m, "m"), "m")
        posed = pose_partial(problem.a, problem.b, problem.M, mass, normalize=False)
    result, solver = solve_exact(posed, 1, mass), Exact(False, mass)
    if not log:
        return problem.field(result, field, solver)
    found, plan = exact_log(problem, result, False, solver), problem.field(result, "plan", solver)
    found["partial_w_dist"] = cost = found["cost"]
    return (plan, found) if field == "plan" else (cost, found | {"T": plan})


class _HalvedCall(PartialGromovCall):
    """In this module, POT halves the value and has a shorter log."""

    def value(self) -> Values:
        return super().value() / 2

    def log(self, value: Values, has_plan: bool) -> Log:
        return {"err": [self.gap]}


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
    return _answer("plan", Arguments(a, b, M, balanced=False), m, log)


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
    return _answer("cost", Arguments(a, b, M, balanced=False), m, log)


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
    given = GromovArguments(C1, C2, p, q, "square_loss", G0, numItermax, tol, verbose)
    return _HalvedCall(given, m).answer("plan", log)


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
    given = GromovArguments(C1, C2, p, q, "square_loss", G0, numItermax, tol, verbose)
    return _HalvedCall(given, m).answer("value", log)
