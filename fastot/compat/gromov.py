"""POT's ``ot.gromov``, under the squared loss.

`symmetric` has no effect, since fastot looks at the costs. Neither has `tol_abs`. Where `tol_rel`
is looser than the default `tol` of `fastot.gromov`, it takes its place. Plans carry no gradients,
and the exact values carry those at the plan.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._gradients import objective
from fastot._gradients.adapter import backend_of
from fastot._gromov.solve import TOL, read_limits, solve_gromov
from fastot._model import inputs
from fastot._model.errors import warn_not_converged
from fastot.compat._arguments import (
    HINTS,
    adapted,
    number,
    read_weights,
    refuse_gradients,
    refuse_options,
    with_mass_of,
)
from fastot.compat._exact import EXACT
from fastot.compat._sweeps import whole

__all__ = [
    "entropic_gromov_wasserstein",
    "entropic_gromov_wasserstein2",
    "fused_gromov_wasserstein",
    "fused_gromov_wasserstein2",
    "gromov_wasserstein",
    "gromov_wasserstein2",
]

_entropic = functools.partial(adapted, hints=HINTS | {"method", "warn"})  # those of its Sinkhorn


class _Call:
    """One solve. `given` is (p, q, C1, C2, M)."""

    def __init__(
        self,
        given: tuple[Any, ...],
        loss_fun: str,
        G0: Any,
        max_iter: Any,
        tol: float,
        alpha: Any = 1.0,
        reg: Any = None,
        verbose: bool = False,
    ) -> None:
        refuse_options(**{f"loss_fun={loss_fun!r}": loss_fun != "square_loss"})
        self.on, self.alpha = backend_of(*given), number(alpha, "alpha")
        p, q, C1, C2, M = map(self.on.numpy, given)
        p, q = (
            read_weights(side, name, len(inputs.floats(C, cost, ndim=2)), 1)
            if _needs_reading(side)
            else side
            for side, name, C, cost in ((p, "p", C1, "C1"), (q, "q", C2, "C2"))
        )
        if type(p) is type(q) is np.ndarray:
            q = with_mass_of(p, q, ("p", "q"))
        limits = read_limits(tol, whole(max_iter))
        options = {"reg": number(reg, "epsilon"), "init": self.on.numpy(G0)}
        self.result, self.gap = solve_gromov(p, q, C1, C2, M, self.alpha, limits, **options)
        self.given, self.arrays = given, (p, q, C1, C2, M)
        summary = f"{self.result.n_iter} steps, at {self.gap:.2g} from a stationary point"
        if verbose:
            print(summary)
        if not self.result.converged:
            warn_not_converged(f"Gromov-Wasserstein stopped after {summary}; raise max_iter")
        self.plan = self.on.array(self.result._solution.dense())

    def value(self) -> Any:
        plan = self.plan
        if not self.on.tracks:
            return np.float64(self.result.cost)
        # Only the gradient of this sum counts: that of the objective at a fixed plan and prices.
        p, q, C1, C2, *between = (
            self.on.array(own, np.asarray(array))
            for own, array in zip(self.given, self.arrays, strict=True)
            if array is not None
        )
        p, q = self.on.balanced(p, q, True)
        slopes = objective.by_weights(EXACT, self.result._solution._linear, False)  # type: ignore[attr-defined]
        (f, g), rows, columns = map(self.on.array, slopes), plan.sum(1), plan.sum(0)
        squares = rows @ C1**2 @ rows + columns @ C2**2 @ columns
        total = self.alpha * (squares - 2 * (C1 @ plan @ C2.T * plan).sum())
        total = total + f @ p + g @ q * p.sum() / q.sum()
        total = total + sum((1 - self.alpha) * (M * plan).sum() for M in between)
        return self.on.valued(total, self.result.cost)

    def log(self, key: str) -> dict[str, Any]:
        u, v = map(self.on.array, self.result.potentials)
        found = {key: self.value(), "loss": [self.result.cost], "u": u, "v": v}
        p, q = (np.asarray(side, float) for side in self.arrays[:2])  # Of the last linear problem:
        cost = p @ self.result.potentials[0] + q @ self.result.potentials[1]
        found |= {"cost": cost, "warning": None, "result_code": 1}
        if self.arrays[4] is None:
            return found
        M = self.on.array(self.given[4], np.asarray(self.arrays[4]))
        linear = (1 - self.alpha) * (self.on.xp.where(self.plan > 0, M, 0.0) * self.plan).sum()
        return found | {"lin_loss": linear, "quad_loss": found[key] - linear}

    def answer(self, want_plan: bool, log: bool, key: str) -> Any:
        if not log:
            return self.plan if want_plan else self.value()
        found = self.log(key)
        return (self.plan, found) if want_plan else (found[key], found | {"T": self.plan})


def _needs_reading(weights: Any) -> bool:
    """Labelled weights go to the solver as they are, which compares their labels."""
    return not hasattr(weights, "index") or isinstance(weights, list | tuple)


def _exact(
    given: tuple[Any, ...],
    loss_fun: str,
    armijo: bool,
    G0: Any,
    max_iter: Any,
    tol_rel: float,
    verbose: bool,
    alpha: float = 1.0,
) -> _Call:
    refuse_options(armijo=armijo)
    tol = max(inputs.real(tol_rel, "tol_rel"), TOL)
    return _Call(given, loss_fun, G0, max_iter, tol, alpha, None, verbose)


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
    call = _exact((p, q, C1, C2, None), loss_fun, armijo, G0, max_iter, tol_rel, verbose)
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
    call = _exact((p, q, C1, C2, None), loss_fun, armijo, G0, max_iter, tol_rel, verbose)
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
    call = _exact((p, q, C1, C2, M), loss_fun, armijo, G0, max_iter, tol_rel, verbose, alpha)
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
    call = _exact((p, q, C1, C2, M), loss_fun, armijo, G0, max_iter, tol_rel, verbose, alpha)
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
    refuse_options(**{f"solver={solver!r}": solver != "PGD"})
    refuse_gradients(C1=C1, C2=C2, p=p, q=q)
    call = _Call((p, q, C1, C2, None), loss_fun, G0, max_iter, tol, 1.0, epsilon, verbose)
    return (call.plan, {"gw_dist": call.value(), "err": [call.gap]}) if log else call.plan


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
    options = epsilon, symmetric, G0, max_iter, tol, solver, warmstart, verbose
    plan, found = entropic_gromov_wasserstein.__wrapped__(C1, C2, p, q, loss_fun, *options, True)  # type: ignore[attr-defined]
    return (found["gw_dist"], found | {"T": plan}) if log else found["gw_dist"]
