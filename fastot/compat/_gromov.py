"""What POT's Gromov-Wasserstein calls share: one solve from POT's start, and its log."""

from typing import Any

import numpy as np

from fastot._gradients import objective
from fastot._gradients.adapter import backend_of
from fastot._gromov.solve import TOL, read_limits, solve_gromov
from fastot._kernels.gromov.exact import PRODUCT
from fastot._kernels.model.solvers import Exact
from fastot._model import inputs
from fastot._model.errors import warn_not_converged
from fastot._model.weights import read_mass
from fastot.compat._arguments import (
    number,
    read_weights,
    refuse_gradients,
    refuse_options,
    with_mass_of,
)
from fastot.compat._sweeps import whole


class Call:
    """One solve. `given` is (p, q, C1, C2, M). A `partial` one holds POT's `m`."""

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
        partial: tuple[Any] | None = None,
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
        self.mass = None
        if partial is not None:
            given_mass, most = number(partial[0], "m"), float(min(np.sum(p), np.sum(q)))
            self.mass = most if given_mass is None else read_mass(given_mass, "m")
            refuse_gradients(p=given[0], q=given[1])
        elif type(p) is type(q) is np.ndarray:
            q = with_mass_of(p, q, ("p", "q"))
        options = read_limits(tol, whole(max_iter), PRODUCT), number(reg, "epsilon")
        self.result, self.gap = solve_gromov(
            (p, q, C1, C2), M, self.alpha, self.mass, *options, self.on.numpy(G0)
        )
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
        rows, columns = plan.sum(1), plan.sum(0)
        squares = rows @ C1**2 @ rows + columns @ C2**2 @ columns
        total = self.alpha * (squares - 2 * (C1 @ plan @ C2.T * plan).sum())
        if self.mass is None:
            p, q = self.on.balanced(p, q, True)
            slopes = objective.by_weights(Exact(False), self.result._solution._linear, False)  # type: ignore[attr-defined]
            f, g = map(self.on.array, slopes)
            total = total + f @ p + g @ q * p.sum() / q.sum()
        total = total + sum((1 - self.alpha) * (M * plan).sum() for M in between)
        return self.on.valued(total, self.result.cost)

    def log(self, key: str) -> dict[str, Any]:
        u, v = map(self.on.array, self.result.potentials)
        found = {key: self.value(), "loss": [self.result.cost], "u": u, "v": v}
        p, q = (np.asarray(side, float) for side in self.arrays[:2])  # Of the last linear problem:
        cost = p @ self.result.potentials[0] + q @ self.result.potentials[1]
        if self.mass is not None:
            cost = self.result._solution._linear.bound()  # type: ignore[attr-defined]
        return found | {"cost": cost, "warning": None, "result_code": 1} | self.terms(found[key])

    def terms(self, value: Any) -> dict[str, Any]:
        """The two parts of a fused value."""
        if self.arrays[4] is None:
            return {}
        M = self.on.array(self.given[4], np.asarray(self.arrays[4]))
        linear = (1 - self.alpha) * (self.on.xp.where(self.plan > 0, M, 0.0) * self.plan).sum()
        return {"lin_loss": linear, "quad_loss": value - linear}

    def answer(self, want_plan: bool, log: bool, key: str) -> Any:
        if not log:
            return self.plan if want_plan else self.value()
        found = self.log(key)
        return (self.plan, found) if want_plan else (found[key], found | {"T": self.plan})


def _needs_reading(weights: Any) -> bool:
    """Labelled weights go to the solver as they are, which compares their labels."""
    return not hasattr(weights, "index") or isinstance(weights, list | tuple)


def exact(
    given: tuple[Any, ...],
    loss_fun: str,
    armijo: bool,
    G0: Any,
    max_iter: Any,
    tol_rel: float,
    verbose: bool,
    alpha: float = 1.0,
    partial: tuple[Any] | None = None,
) -> Call:
    refuse_options(armijo=armijo)
    tol = max(inputs.real(tol_rel, "tol_rel"), TOL)
    return Call(given, loss_fun, G0, max_iter, tol, alpha, None, verbose, partial)


def entropic(
    given: tuple[Any, ...],
    options: tuple[str, Any, Any, float, Any, Any, bool],
    solver: str,
    want_plan: bool,
    log: bool,
) -> Any:
    """The answer of an entropic call. The `options` are those of `Call`, from `loss_fun` on."""
    refuse_options(**{f"solver={solver!r}": solver != "PGD"})
    refuse_gradients(**dict(zip(("p", "q", "C1", "C2", "M"), given, strict=True)))
    call, key = Call(given, *options), "gw_dist" if given[4] is None else "fgw_dist"
    found = {key: call.value(), "err": [call.gap]}
    if want_plan:
        return (call.plan, found) if log else call.plan
    return (found[key], found | {"T": call.plan} | call.terms(found[key])) if log else found[key]
