"""POT's ``ot.gromov``, under the squared loss.

The descent starts from `G0` or from p⊗q alone, as POT's does.
`symmetric` has no effect, since fastot looks at the costs. Neither has `tol_abs`, nor `armijo`, as
the line search is exact. Where `tol_rel` is looser than the default `tol` of `fastot.gromov`, it
takes its place. Plans carry no gradients, and the exact values carry those at the plan.
"""

import functools
from typing import Any

from numpy.typing import ArrayLike

from fastot.compat._arguments import HINTS, adapted
from fastot.compat._gromov import EntropicGromovCall, GromovArguments, GromovCall, PartialGromovCall

__all__ = [
    "entropic_fused_gromov_wasserstein",
    "entropic_fused_gromov_wasserstein2",
    "entropic_gromov_wasserstein",
    "entropic_gromov_wasserstein2",
    "fused_gromov_wasserstein",
    "fused_gromov_wasserstein2",
    "gromov_wasserstein",
    "gromov_wasserstein2",
    "partial_fused_gromov_wasserstein",
    "partial_fused_gromov_wasserstein2",
    "partial_gromov_wasserstein",
    "partial_gromov_wasserstein2",
]

_entropic = functools.partial(adapted, hints=HINTS | {"method"})  # those of its Sinkhorn


@adapted
def gromov_wasserstein(
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    loss_fun: str = "square_loss",
    symmetric: bool | None = None,
    log: bool = False,
    armijo: bool = False,
    G0: ArrayLike | None = None,
    max_iter: float = 1e4,
    tol_rel: float = 1e-9,
    tol_abs: float = 1e-9,
    verbose: bool = False,
) -> Any:
    """The plan of `fastot.gromov` from `G0`. The log has ``gw_dist``, ``loss``, ``u`` and ``v``.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> 3 * ot.gromov.gromov_wasserstein(ot.dist([0, 1, 3]), ot.dist([0, 2, 3]))
    array([[0., 0., 1.],
           [0., 1., 0.],
           [1., 0., 0.]])
    """
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, max_iter, tol_rel, verbose)
    return GromovCall(given).answer("plan", log)


@adapted
def gromov_wasserstein2(
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    loss_fun: str = "square_loss",
    symmetric: bool | None = None,
    log: bool = False,
    armijo: bool = False,
    G0: ArrayLike | None = None,
    max_iter: float = 1e4,
    tol_rel: float = 1e-9,
    tol_abs: float = 1e-9,
    verbose: bool = False,
) -> Any:
    """The value of `gromov_wasserstein`. The log has its plan as ``T``."""
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, max_iter, tol_rel, verbose)
    return GromovCall(given).answer("value", log)


@adapted
def fused_gromov_wasserstein(
    M: ArrayLike,
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    loss_fun: str = "square_loss",
    symmetric: bool | None = None,
    alpha: float = 0.5,
    armijo: bool = False,
    G0: ArrayLike | None = None,
    log: bool = False,
    max_iter: float = 1e4,
    tol_rel: float = 1e-9,
    tol_abs: float = 1e-9,
    verbose: bool = False,
) -> Any:
    """The same with `M` between the sides. The log has ``fgw_dist``, and its two terms."""
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, max_iter, tol_rel, verbose, M, alpha)
    return GromovCall(given).answer("plan", log)


@adapted
def fused_gromov_wasserstein2(
    M: ArrayLike,
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    loss_fun: str = "square_loss",
    symmetric: bool | None = None,
    alpha: float = 0.5,
    armijo: bool = False,
    G0: ArrayLike | None = None,
    log: bool = False,
    max_iter: float = 1e4,
    tol_rel: float = 1e-9,
    tol_abs: float = 1e-9,
    verbose: bool = False,
) -> Any:
    """The value of `fused_gromov_wasserstein`. The log has its plan as ``T``."""
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, max_iter, tol_rel, verbose, M, alpha)
    return GromovCall(given).answer("value", log)


@_entropic
def entropic_gromov_wasserstein(
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    loss_fun: str = "square_loss",
    epsilon: float = 0.1,
    symmetric: bool | None = None,
    G0: ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float = 1e-9,
    solver: str = "PGD",
    warmstart: bool = False,
    verbose: bool = False,
    log: bool = False,
) -> Any:
    """The plan of `fastot.gromov` with ``reg=epsilon``. The log has ``gw_dist`` and ``err``.

    Each step starts from the last one's potentials, whatever `warmstart` is.
    """
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, max_iter, tol, verbose)
    return EntropicGromovCall(given, epsilon, solver).answer("plan", log)


@_entropic
def entropic_gromov_wasserstein2(
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    loss_fun: str = "square_loss",
    epsilon: float = 0.1,
    symmetric: bool | None = None,
    G0: ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float = 1e-9,
    solver: str = "PGD",
    warmstart: bool = False,
    verbose: bool = False,
    log: bool = False,
) -> Any:
    """The value of `entropic_gromov_wasserstein`, without the entropy. The log has ``T``."""
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, max_iter, tol, verbose)
    return EntropicGromovCall(given, epsilon, solver).answer("value", log)


@_entropic
def entropic_fused_gromov_wasserstein(
    M: ArrayLike,
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    loss_fun: str = "square_loss",
    epsilon: float = 0.1,
    symmetric: bool | None = None,
    alpha: float = 0.5,
    G0: ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float = 1e-9,
    solver: str = "PGD",
    warmstart: bool = False,
    verbose: bool = False,
    log: bool = False,
) -> Any:
    """`entropic_gromov_wasserstein` with `M` between the sides. The log has ``fgw_dist``."""
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, max_iter, tol, verbose, M, alpha)
    return EntropicGromovCall(given, epsilon, solver).answer("plan", log)


@_entropic
def entropic_fused_gromov_wasserstein2(
    M: ArrayLike,
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    loss_fun: str = "square_loss",
    epsilon: float = 0.1,
    symmetric: bool | None = None,
    alpha: float = 0.5,
    G0: ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float = 1e-9,
    solver: str = "PGD",
    warmstart: bool = False,
    verbose: bool = False,
    log: bool = False,
) -> Any:
    """The value of `entropic_fused_gromov_wasserstein`. The log has ``T``, and its two terms."""
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, max_iter, tol, verbose, M, alpha)
    return EntropicGromovCall(given, epsilon, solver).answer("value", log)


@adapted
def partial_gromov_wasserstein(
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    m: float | None = None,
    loss_fun: str = "square_loss",
    nb_dummies: int = 1,
    G0: ArrayLike | None = None,
    thres: float = 1,
    numItermax: float = 1e4,
    tol: float = 1e-8,
    symmetric: bool | None = None,
    warn: bool = True,
    log: bool = False,
    verbose: bool = False,
) -> Any:
    """The plan of `fastot.gromov` with ``mass=m``, which by default is the smaller mass.

    The log has ``partial_gw_dist``. `nb_dummies`, `thres` and `warn` have no effect.
    """
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, numItermax, tol, verbose)
    return PartialGromovCall(given, m).answer("plan", log)


@adapted
def partial_gromov_wasserstein2(
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    m: float | None = None,
    loss_fun: str = "square_loss",
    nb_dummies: int = 1,
    G0: ArrayLike | None = None,
    thres: float = 1,
    numItermax: float = 1e4,
    tol: float = 1e-7,
    symmetric: bool | None = None,
    warn: bool = False,
    log: bool = False,
    verbose: bool = False,
) -> Any:
    """The value of `partial_gromov_wasserstein`. The log has its plan as ``T``."""
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, numItermax, tol, verbose)
    return PartialGromovCall(given, m).answer("value", log)


@adapted
def partial_fused_gromov_wasserstein(
    M: ArrayLike,
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    m: float | None = None,
    loss_fun: str = "square_loss",
    alpha: float = 0.5,
    nb_dummies: int = 1,
    G0: ArrayLike | None = None,
    thres: float = 1,
    numItermax: float = 1e4,
    tol: float = 1e-8,
    symmetric: bool | None = None,
    warn: bool = True,
    log: bool = False,
    verbose: bool = False,
) -> Any:
    """The same with `M` between the sides. The log has ``partial_fgw_dist``, and its two terms."""
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, numItermax, tol, verbose, M, alpha)
    return PartialGromovCall(given, m).answer("plan", log)


@adapted
def partial_fused_gromov_wasserstein2(
    M: ArrayLike,
    C1: ArrayLike,
    C2: ArrayLike,
    p: ArrayLike | None = None,
    q: ArrayLike | None = None,
    m: float | None = None,
    loss_fun: str = "square_loss",
    alpha: float = 0.5,
    nb_dummies: int = 1,
    G0: ArrayLike | None = None,
    thres: float = 1,
    numItermax: float = 1e4,
    tol: float = 1e-7,
    symmetric: bool | None = None,
    warn: bool = False,
    log: bool = False,
    verbose: bool = False,
) -> Any:
    """The value of `partial_fused_gromov_wasserstein`. The log has its plan as ``T``."""
    given = GromovArguments(C1, C2, p, q, loss_fun, G0, numItermax, tol, verbose, M, alpha)
    return PartialGromovCall(given, m).answer("value", log)
