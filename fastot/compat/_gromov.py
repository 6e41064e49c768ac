"""What POT's Gromov-Wasserstein calls share: one solve from POT's start, and its log."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastot._gradients.adapter import backend_of
from fastot._gradients.backend import NUMPY, Matrix, Values
from fastot._gradients.derivative import Envelope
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
    TIGHTEST_TOL,
    Log,
    number,
    read_weights,
    refuse_gradients,
    refuse_options,
    whole,
    with_mass_of,
)

_SMALL_ALPHA = 1e-3  # Below it, the fused value has too few digits of its quadratic term.
_MISSED = 1e-6  # the share of the mass by which a start may miss its marginals, and still be a plan
_OPERANDS = "p", "q", "C1", "C2", "M", "alpha"  # what the value depends on


class GromovArguments(NamedTuple):
    """Under POT's names."""

    C1: ArrayLike
    C2: ArrayLike
    p: ArrayLike | None
    q: ArrayLike | None
    loss_fun: str
    G0: ArrayLike | None
    max_iter: float
    tol: float
    verbose: bool
    M: ArrayLike | None = None
    alpha: float = 1.0


class GromovCall:
    """One solve by exact steps. `given` has its arguments, and `own` has them without tensors."""

    prefix = ""  # of the value's key in a log
    tol_name, least_tol = "tol_rel", TOL
    mass: float | None = None
    reg: float | None = None

    def __init__(self, given: GromovArguments) -> None:
        self.given, tol = given, max(inputs.real(given.tol, self.tol_name), self.least_tol)
        refuse_options(**{f"loss_fun={given.loss_fun!r}": given.loss_fun != "square_loss"})
        self.key = self.prefix + ("gw_dist" if given.M is None else "fgw_dist")
        operands = [getattr(given, name) for name in _OPERANDS]
        self.on = backend_of(*operands)
        p, q, C1, C2, M, alpha = map(self.on.numpy, operands)
        p, q = self._fit_masses(_read_side(p, "p", C1, "C1"), _read_side(q, "q", C2, "C2"))
        self.own = own = given._replace(p=p, q=q, C1=C1, C2=C2, M=M, alpha=number(alpha, "alpha"))  # type: ignore[arg-type]
        limits = read_limits(tol, whole(given.max_iter), PRODUCT)
        start = backend_of(given.G0).numpy(given.G0)
        first = None if self.reg is None or start is None else self._onto_plans(start)
        if first is not None:
            start, limits = first, limits._replace(max_iter=max(1, limits.max_iter - 1))
        self.result, self.gap = solve_gromov(
            (p, q, C1, C2), M, own.alpha, self.mass, limits, self.reg, start
        )
        summary = f"{self.result.n_iter} steps, at {self.gap:.2g} from a stationary point"
        if given.verbose:
            print(summary)
        if not self.result.converged:
            warn_not_converged(f"Gromov-Wasserstein stopped after {summary}; raise max_iter")
        self.plan = self.on.array(self.result._solution.dense())

    def _fit_masses(self, p: Values, q: Values) -> tuple[Values, Values]:
        return p, with_mass_of(p, q, ("p", "q")) if type(p) is type(q) is np.ndarray else q

    def _floats(self, *names: str) -> list[Floats]:
        return [np.asarray(getattr(self.own, name), float) for name in names]

    def _operand(self, name: str) -> Values:
        return self.on.array(getattr(self.given, name), np.asarray(getattr(self.own, name)))

    def _onto_plans(self, start: Matrix) -> Floats | None:
        """POT's first entropic step, if the `start` is no plan. It reads only the slopes there."""
        (p, q, A, B), M = self._floats("p", "q", "C1", "C2"), self.own.M
        G = inputs.floats(start.toarray() if inputs.is_sparse(start) else start, "G0")
        if G.shape != (len(p), len(q)):
            raise ValueError(f"G0 has shape {G.shape}, but a plan has {len(p), len(q)}")
        inputs.require_finite(G, "G0")
        if G.min() >= 0 and abs(G.sum(1) - p).sum() + abs(G.sum(0) - q).sum() <= _MISSED * p.sum():
            return None
        alpha = pose(p, q, A, B, M, self.own.alpha).alpha  # which checks them all
        slopes = -2 * alpha * (A @ G @ B.T + A.T @ G @ B)
        slopes += 0.0 if M is None else (1 - alpha) * np.asarray(M, float)
        reg = inputs.positive(self.reg, "epsilon")
        return sinkhorn(p, q, slopes, reg, tol=_MISSED, progress=False).plan

    def _by_alpha(self) -> float:
        """The quadratic term less the linear one."""
        A, B, M = self._floats("C1", "C2", "M")
        rows, columns, flows = NUMPY.entries(self.result.sparse_plan)
        linear = flows @ M[rows, columns]
        if self.own.alpha >= _SMALL_ALPHA:
            return (self.result.cost - linear) / self.own.alpha
        quadratic = 0.0
        for part in memory.row_blocks(flows.size, flows.size):
            gaps = A[np.ix_(rows[part], rows)] - B[np.ix_(columns[part], columns)]
            quadratic += flows[part] @ gaps**2 @ flows
        return quadratic - linear

    def value(self) -> Values:
        plan, alpha = self.plan, self.own.alpha
        if not self.on.tracks:
            return np.float64(self.result.cost)
        # Only the gradient of this sum counts: that of the objective at a fixed plan and prices.
        p, q, C1, C2 = map(self._operand, ("p", "q", "C1", "C2"))
        rows, columns = plan.sum(1), plan.sum(0)
        squares = rows @ C1**2 @ rows + columns @ C2**2 @ columns
        total = alpha * (squares - 2 * (C1 @ plan @ C2.T * plan).sum())
        if backend_of(p, q).tracks:
            p, q = self.on.balanced(p, q, True)
            slopes = Envelope(Exact(False), self.result._solution._linear).by_weights()  # type: ignore[attr-defined]
            f, g = map(self.on.array, slopes)
            total = total + f @ p + g @ q * p.sum() / q.sum()
        if self.own.M is not None:
            total = total + (1 - alpha) * (self._operand("M") * plan).sum()
        if backend_of(self.given.alpha).tracks:
            total = total + self._operand("alpha") * self._by_alpha()
        return self.on.valued(total, self.result.cost)

    def terms(self, value: Values) -> Log:
        """The two parts of a fused value."""
        if self.own.M is None:
            return {}
        moved = self.on.xp.where(self.plan > 0, self._operand("M"), 0.0) * self.plan
        linear = (1 - self._operand("alpha")) * moved.sum()
        return {"lin_loss": linear, "quad_loss": value - linear}

    def log(self, value: Values, has_plan: bool) -> Log:
        (f, g), (p, q) = self.result.potentials, self._floats("p", "q")
        # The cost is that of the last linear problem.
        cost = p @ f + q @ g if self.mass is None else self.result._solution._linear.bound()  # type: ignore[attr-defined]
        found = {"loss": [self.result.cost], "u": self.on.array(f), "v": self.on.array(g)}
        return found | {"cost": cost, "warning": None, "result_code": 1} | self.terms(value)

    def answer(self, field: str, log: bool) -> Values | tuple[Values, Log]:
        """The "plan" or the "value". The log has the value, and with the value it has the plan."""
        if not log:
            return self.plan if field == "plan" else self.value()
        value = self.value()
        found = {self.key: value} | self.log(value, field == "value")
        return (self.plan, found) if field == "plan" else (value, found | {"T": self.plan})


class PartialGromovCall(GromovCall):
    """It moves the mass `m`, which by default is the smaller one."""

    prefix = "partial_"

    def __init__(self, given: GromovArguments, m: float | None) -> None:
        self.mass = None if m is None else read_mass(number(m, "m"), "m")
        refuse_gradients(p=given.p, q=given.q)
        super().__init__(given)

    def _fit_masses(self, p: Values, q: Values) -> tuple[Values, Values]:
        if self.mass is None:
            self.mass = float(min(np.sum(p), np.sum(q)))
        return p, q


class EntropicGromovCall(GromovCall):
    """One solve by entropic steps, which has no gradients."""

    tol_name, least_tol = "tol", TIGHTEST_TOL

    def __init__(self, given: GromovArguments, epsilon: float, solver: str) -> None:
        refuse_options(**{f"solver={solver!r}": solver != "PGD"})
        refuse_gradients(**{name: getattr(given, name) for name in _OPERANDS})
        self.reg = number(epsilon, "epsilon")
        super().__init__(given)

    def log(self, value: Values, has_plan: bool) -> Log:
        return {"err": [self.gap]} | ({"T": self.plan} | self.terms(value) if has_plan else {})


def _read_side(weights: Values, name: str, costs: object, costs_name: str) -> Values:
    """Labelled weights go to the solver as they are, which compares their labels."""
    if hasattr(weights, "index") and not isinstance(weights, list | tuple):
        return weights
    return read_weights(weights, name, len(inputs.floats(costs, costs_name, ndim=2)), 1)
