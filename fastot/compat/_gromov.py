"""What POT's Gromov-Wasserstein calls share: one solve from POT's start, and its log."""

from typing import Any

import numpy as np

from fastot._gradients import objective
from fastot._gradients.adapter import backend_of
from fastot._gradients.backend import NUMPY
from fastot._gromov.posing import pose
from fastot._gromov.solve import TOL, read_limits, solve_gromov
from fastot._kernels.base.types import Floats
from fastot._kernels.gromov.exact import PRODUCT
from fastot._kernels.model.solvers import Exact
from fastot._model import inputs
from fastot._model.errors import warn_not_converged
from fastot._model.weights import read_mass
from fastot._runtime import memory
from fastot._solvers.sinkhorn import sinkhorn
from fastot.compat._arguments import (
    number,
    read_weights,
    refuse_gradients,
    refuse_options,
    with_mass_of,
)
from fastot.compat._sweeps import TIGHTEST_TOL, whole

_SMALL_ALPHA = 1e-3  # Below it, the fused value has too few digits of its quadratic term.
_MISSED = 1e-6  # the share of the mass by which a start may miss its marginals, and still be a plan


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
        self.on, self.given_alpha = backend_of(*given, alpha), alpha
        self.alpha = number(self.on.numpy(alpha), "alpha")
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
        limits = read_limits(max(inputs.real(tol, "tol"), TIGHTEST_TOL), whole(max_iter), PRODUCT)
        reg, start = number(reg, "epsilon"), backend_of(G0).numpy(G0)
        self.given, self.arrays = given, (p, q, C1, C2, M)
        first = None if reg is None or start is None else self._onto_plans(start, reg)
        if first is not None:
            start, limits = first, limits._replace(max_iter=max(1, limits.max_iter - 1))
        self.result, self.gap = solve_gromov(
            (p, q, C1, C2), M, self.alpha, self.mass, limits, reg, start
        )
        summary = f"{self.result.n_iter} steps, at {self.gap:.2g} from a stationary point"
        if verbose:
            print(summary)
        if not self.result.converged:
            warn_not_converged(f"Gromov-Wasserstein stopped after {summary}; raise max_iter")
        self.plan = self.on.array(self.result._solution.dense())

    def _onto_plans(self, start: Any, reg: float) -> Floats | None:
        """POT's first entropic step, if the `start` is no plan. It reads only the slopes there."""
        (p, q, A, B), M = (np.asarray(side, float) for side in self.arrays[:4]), self.arrays[4]
        G = inputs.floats(start.toarray() if inputs.is_sparse(start) else start, "G0")
        if G.shape != (len(p), len(q)):
            raise ValueError(f"G0 has shape {G.shape}, but a plan has {len(p), len(q)}")
        inputs.require_finite(G, "G0")
        if G.min() >= 0 and abs(G.sum(1) - p).sum() + abs(G.sum(0) - q).sum() <= _MISSED * p.sum():
            return None
        alpha = pose(p, q, A, B, M, self.alpha).alpha  # which checks them all
        slopes = -2 * alpha * (A @ G @ B.T + A.T @ G @ B)
        slopes += 0.0 if M is None else (1 - alpha) * np.asarray(M, float)
        reg = inputs.positive(reg, "epsilon")
        return sinkhorn(p, q, slopes, reg, tol=_MISSED, progress=False).plan

    def _by_alpha(self) -> float:
        """The quadratic term less the linear one."""
        A, B, M = (np.asarray(side, float) for side in self.arrays[2:])
        rows, columns, flows = NUMPY.entries(self.result.sparse_plan)
        linear = flows @ M[rows, columns]
        if self.alpha >= _SMALL_ALPHA:
            return (self.result.cost - linear) / self.alpha
        quadratic = 0.0
        for part in memory.row_blocks(flows.size, flows.size):
            gaps = A[np.ix_(rows[part], rows)] - B[np.ix_(columns[part], columns)]
            quadratic += flows[part] @ gaps**2 @ flows
        return quadratic - linear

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
        if self.mass is None and (p.requires_grad or q.requires_grad):
            p, q = self.on.balanced(p, q, True)
            slopes = objective.by_weights(Exact(False), self.result._solution._linear, False)  # type: ignore[attr-defined]
            f, g = map(self.on.array, slopes)
            total = total + f @ p + g @ q * p.sum() / q.sum()
        total = total + sum((1 - self.alpha) * (M * plan).sum() for M in between)
        if backend_of(self.given_alpha).tracks:
            total = total + self._alpha() * self._by_alpha()
        return self.on.valued(total, self.result.cost)

    def _alpha(self) -> Any:
        return self.on.array(self.given_alpha, np.asarray(self.alpha, float))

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
        linear = (1 - self._alpha()) * (self.on.xp.where(self.plan > 0, M, 0.0) * self.plan).sum()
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
    G0: Any,
    max_iter: Any,
    tol_rel: float,
    verbose: bool,
    alpha: float = 1.0,
    partial: tuple[Any] | None = None,
) -> Call:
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
    refuse_gradients(**dict(zip(("p", "q", "C1", "C2", "M"), given, strict=True)), alpha=options[4])
    call, key = Call(given, *options), "gw_dist" if given[4] is None else "fgw_dist"
    found = {key: call.value(), "err": [call.gap]}
    if want_plan:
        return (call.plan, found) if log else call.plan
    return (found[key], found | {"T": call.plan} | call.terms(found[key])) if log else found[key]
