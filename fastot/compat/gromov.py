"""POT's ``ot.gromov``, under the squared loss.

The descent starts from `G0` or from p⊗q alone, as POT's does.
`symmetric` has no effect, since fastot looks at the costs. Neither has `tol_abs`, nor `armijo`, as
the line search is exact. Where `tol_rel` is looser than the default `tol` of `fastot.gromov`, it
takes its place. Plans carry no gradients, and the exact values carry those at the plan.
"""

import functools
from typing import Any

from numpy.typing import ArrayLike

from fastot.compat._arguments import (
    HINTS,
    adapted,
)
from fastot.compat._gromov import entropic, exact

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
    call = exact((p, q, C1, C2, None), loss_fun, G0, max_iter, tol_rel, verbose)
    return call.answer(True, log, "gw_dist")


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
    call = exact((p, q, C1, C2, None), loss_fun, G0, max_iter, tol_rel, verbose)
    return call.answer(False, log, "gw_dist")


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
    call = exact((p, q, C1, C2, M), loss_fun, G0, max_iter, tol_rel, verbose, alpha)
    return call.answer(True, log, "fgw_dist")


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
    call = exact((p, q, C1, C2, M), loss_fun, G0, max_iter, tol_rel, verbose, alpha)
    return call.answer(False, log, "fgw_dist")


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
    options = loss_fun, G0, max_iter, tol, 1.0, epsilon, verbose
    return entropic((p, q, C1, C2, None), options, solver, True, log)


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
    options = loss_fun, G0, max_iter, tol, 1.0, epsilon, verbose
    return entropic((p, q, C1, C2, None), options, solver, False, log)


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
    options = loss_fun, G0, max_iter, tol, alpha, epsilon, verbose
    return entropic((p, q, C1, C2, M), options, solver, True, log)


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
    options = loss_fun, G0, max_iter, tol, alpha, epsilon, verbose
    return entropic((p, q, C1, C2, M), options, solver, False, log)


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
    options = loss_fun, G0, numItermax, tol, verbose, 1.0, (m,)
    return exact((p, q, C1, C2, None), *options).answer(True, log, "partial_gw_dist")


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
    options = loss_fun, G0, numItermax, tol, verbose, 1.0, (m,)
    return exact((p, q, C1, C2, None), *options).answer(False, log, "partial_gw_dist")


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
    options = loss_fun, G0, numItermax, tol, verbose, alpha, (m,)
    return exact((p, q, C1, C2, M), *options).answer(True, log, "partial_fgw_dist")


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
    options = loss_fun, G0, numItermax, tol, verbose, alpha, (m,)
    return exact((p, q, C1, C2, M), *options).answer(False, log, "partial_fgw_dist")
