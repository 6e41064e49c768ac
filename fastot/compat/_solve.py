"""POT's `solve` and `solve_sample`, and their result."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastot._gradients.adapter import backend_of
from fastot._gradients.backend import Operands, Values, writable_plan
from fastot._kernels.model.solvers import FREE, Exact
from fastot._model import inputs
from fastot._model.staying import prices_on
from fastot._model.transport import Transport
from fastot._solvers.emd import solve_exact
from fastot._stored import Stored
from fastot.compat._arguments import Arguments, adapted, number, refuse_options
from fastot.compat._exact import EXACT, exact_log
from fastot.compat._sweeps import POT_LIMIT, Regularised, SweepOptions, is_weighted, penalties
from fastot.compat._utils import PointMetric, between_samples

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_GRADIENTS = "autodiff", "envelope", "last_step", "detach"


@adapted
def _plan(transport: Transport, like: object) -> Values:
    return writable_plan(transport)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class OTResult(Stored):
    """What `solve` and `solve_sample` return.

    Attributes
    ----------
    value : float
        The minimum.
    value_linear : float
        ⟨P, M⟩.
    potentials : (ndarray, ndarray)
        The dual potentials if exact, and otherwise the logarithms of the scalings.
    status : str
        "Converged" or "Not converged".
    log : dict
        With `debias`, the three results ``res_ab``, ``res_aa`` and ``res_bb``.
    """

    _stored_as = "compat.OTResult"
    value: Any
    value_linear: Any
    potentials: tuple[Any, Any]
    status: str
    log: dict[str, Any]
    _transport: Transport
    _tracked_plan: Values | None

    @functools.cached_property
    def plan(self) -> Any:
        """The (n, m) plan, built on first use."""
        if self._tracked_plan is None:
            return _plan(self._transport, self.value)
        return self._tracked_plan

    def _numbers(self, whole: bool) -> dict[str, object]:
        """The fields that become tensors. Under `vmap`, no plan can wait for its first use."""
        names = "value", "value_linear", "potentials", "log", "_tracked_plan"
        fields = {name: getattr(self, name) for name in names}
        return fields | {"_tracked_plan": self.plan, "_transport": None} if whole else fields

    @property
    def sparse_plan(self) -> "csr_array":
        """As in `fastot.Transport`, and without gradients."""
        return self._transport.sparse_plan

    potential_a = property(lambda self: self.potentials[0], doc="The first of `potentials`.")
    potential_b = property(lambda self: self.potentials[1], doc="The second of `potentials`.")
    marginal_a = property(lambda self: self.plan.sum(1), doc="P1.")
    marginal_b = property(lambda self: self.plan.sum(0), doc="Pᵀ1.")
    marginals = property(lambda self: (self.marginal_a, self.marginal_b), doc="Both of these.")

    def __repr__(self) -> str:
        return f"OTResult(value={self.value}, value_linear={self.value_linear}, {self.status})"


class _SolveOptions:
    """The options that both calls share."""

    def __init__(
        self,
        reg: float | None,
        reg_type: str,
        unbalanced: ArrayLike | None,
        unbalanced_type: str,
        limit: int | None,
        tol: float | None,
        verbose: bool,
        grad: str,
    ) -> None:
        limit, tol = POT_LIMIT if limit is None else limit, 1e-9 if tol is None else tol
        self.reg = number(reg, "reg")
        self.sweeps = SweepOptions("sinkhorn", limit, tol, verbose, log=False, warn=True)
        self.detaches = inputs.choice(grad, "grad", _GRADIENTS) == "detach"
        self.centres = not self.reg or grad == "envelope"
        self.penalty = None if unbalanced is None else penalties(unbalanced, "unbalanced")
        self.balanced = self.penalty is None or self.penalty == (float("inf"),) * 2
        self.weighted = not self.reg or is_weighted(reg_type)
        self.is_priced = not self.balanced and not self.reg
        if not self.balanced and str(unbalanced_type).lower() != ("kl" if self.reg else "tv"):
            raise NotImplementedError(
                'fastot has unbalanced transport with unbalanced_type="KL" and reg > 0, and with '
                '"TV" and no reg; for a plan of a given mass, use partial.partial_wasserstein'
            )

    def _at_prices(self, problem: Arguments) -> OTResult:
        """Total variation also lets a bin send more than it has, but only a low cost repays it."""
        assert self.penalty is not None
        (p, q), posed = np.broadcast_to(self.penalty, 2).tolist(), problem.pose()
        geometry, a, b, _ = posed
        is_safe = p == q and geometry.axes and not geometry.function
        if not is_safe and any(
            costs.min() * geometry.unit < abs(p - q) for _, costs in geometry.chunks(a.bins, b.bins)
        ):
            raise NotImplementedError(
                'under "TV", a cost below the difference of the two penalties would create mass; '
                "fastot.emd with unmatched= only lets mass stay"
            )
        prices = prices_on((p, q), geometry.shape, geometry.unit, None, ((), ()))
        result = solve_exact(posed._replace(geometry=geometry.priced(prices)), None, FREE)
        value = problem.field(result, "objective", solver := Exact(False, FREE))
        plan = problem.field(result, "plan", solver) if problem.backend.tracks else None
        fixed = Operands(None, None, problem.given.costs)
        cost = problem.backend.field(result, "cost", solver, fixed)
        u, v = map(problem.backend.array, result.potentials)
        return OTResult(value, cost, (u, v), "Converged", {}, result._detached(), plan)

    def solve(self, problem: Arguments, hint: tuple[ArrayLike, ArrayLike] | None) -> OTResult:
        tracks = problem.backend.tracks
        if self.is_priced:
            return self._at_prices(problem)
        if not self.reg:
            result = solve_exact(problem.pose(), None)
            log = exact_log(problem, result, True)
            plan = problem.field(result, "plan", EXACT) if tracks else None
            cost, potentials = log["cost"], (log["u"], log["v"])
            return OTResult(cost, cost, potentials, "Converged", {}, result._detached(), plan)
        mass = float(problem.a.sum(dtype=float)) if self.balanced else 1.0
        solver = self.sweeps.solver(self.reg, mass, self.penalty)
        start = None if self.balanced else self.sweeps._replace(warmstart=hint).starts(problem)[0]
        solved = Regularised(solver, problem, start, self.weighted)
        self.sweeps.report([solved])
        found: list[Any] = [solved.total(), solved.cost(), solved.plan() if tracks else None]
        value, cost, plan = (x.detach() for x in found) if tracks and self.detaches else found
        status = "Converged" if solved.result.converged else "Not converged"
        u, v = map(problem.backend.array, solved.log_scalings(self.weighted and not self.balanced))
        return OTResult(value, cost, (u, v), status, {}, solved.result, plan)


@adapted
def solve(
    M: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    reg: float | None = None,
    c: None = None,
    reg_type: str = "KL",
    unbalanced: ArrayLike | None = None,
    unbalanced_type: str = "KL",
    method: str | None = None,
    n_threads: int = 1,
    max_iter: int | None = None,
    plan_init: object = None,
    potentials_init: tuple[ArrayLike, ArrayLike] | None = None,
    tol: float | None = None,
    verbose: bool = False,
    grad: str = "autodiff",
) -> OTResult:
    """Exact transport; or with `reg` entropic transport. Either may be `unbalanced`.

    Parameters
    ----------
    M, a, b
        As in `emd`.
    reg, reg_type, unbalanced
        As `reg`, `reg_type` and `reg_m` in `sinkhorn_unbalanced`.
    max_iter, tol
        As `numItermax` and `stopThr` in `sinkhorn`.
    method, n_threads, plan_init, potentials_init
        Hints, which do not change the result.
    grad : str
        Under "detach", entropic results carry no gradients. Otherwise they carry the exact ones.
    unbalanced_type : str
        "KL" with `reg`, or "TV" without.
    c
        Anything but the default raises `NotImplementedError`.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.solve([[1, 3], [3, 2]]).value
    1.5
    """
    refuse_options(c=c)
    how = _SolveOptions(reg, reg_type, unbalanced, unbalanced_type, max_iter, tol, verbose, grad)
    return how.solve(Arguments(a, b, M, how.balanced, centred=how.centres), potentials_init)


@adapted
def solve_sample(
    X_a: ArrayLike,
    X_b: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    metric: PointMetric = "sqeuclidean",
    reg: float | None = None,
    c: None = None,
    reg_type: str = "KL",
    unbalanced: ArrayLike | None = None,
    unbalanced_type: str = "KL",
    lazy: bool = False,
    batch_size: int | None = None,
    method: None = None,
    n_threads: int = 1,
    max_iter: int | None = None,
    plan_init: object = None,
    rank: int = 100,
    scaling: float = 0.95,
    potentials_init: tuple[ArrayLike, ArrayLike] | None = None,
    X_init: object = None,
    tol: float | None = None,
    verbose: bool = False,
    grad: str = "autodiff",
    random_state: object = None,
    debias: bool = False,
    n_projections: int = 50,
    projections: object = None,
    scaler: None = None,
) -> OTResult:
    """`solve` on ``dist(X_a, X_b, metric)``. Without gradients, it builds no cost matrix.

    With `debias`, half the values of each cloud against itself are subtracted. POT's
    approximations, which `method` selects, raise `NotImplementedError`, and their options have no
    effect. Neither has `lazy`, since the plan is always built on first use.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.solve_sample([[0, 0]], [[3, 4]]).value
    25.0
    """
    refuse_options(c=c, method=method, scaler=scaler, debias=debias == "split")
    how = _SolveOptions(reg, reg_type, unbalanced, unbalanced_type, max_iter, tol, verbose, grad)
    form = metric, backend_of(X_a, X_b, a, b), how.balanced, how.centres
    ab = how.solve(between_samples(X_a, X_b, a, b, *form), potentials_init)
    if not debias:
        return ab
    aa, bb = (how.solve(between_samples(X, X, w, w, *form), None) for X, w in ((X_a, a), (X_b, b)))
    return dataclasses.replace(
        ab,
        value=ab.value - (aa.value + bb.value) / 2,
        value_linear=ab.value_linear - (aa.value_linear + bb.value_linear) / 2,
        status=max(ab.status, aa.status, bb.status, key=len),
        log={"res_ab": ab, "res_aa": aa, "res_bb": bb},
    )
