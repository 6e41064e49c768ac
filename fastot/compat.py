"""POT's most used calls, on fastot's solvers: ``from fastot import compat as ot``.

The arguments, defaults and return shapes are POT's for NumPy input. Results are always float64.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastot import _entropic, _geometry, _inputs, _labels
from fastot._costs import Points, as_points, point_labels
from fastot._errors import warn_not_converged
from fastot._exact import emd as _emd
from fastot._kernels.types import Floats
from fastot._metrics import EMD, Metric, Sinkhorn
from fastot._problem import mass_tolerance, pose
from fastot._transport import Transport

__all__ = ["dist", "emd", "emd2", "sinkhorn", "sinkhorn2", "unif"]

_METHODS = (
    "sinkhorn",
    "sinkhorn_log",
    "sinkhorn_stabilized",
    "sinkhorn_epsilon_scaling",
    "greenkhorn",
)
_WARM_IN_COST_UNITS = ("sinkhorn_stabilized", "sinkhorn_epsilon_scaling")
_TIGHTEST_TOL = 1e-12
_POT_LIMIT = 1000  # POT's default, which stands for our own
_MANY_COLUMNS = 16  # From here on, it pays to study the cost's structure and to start threads.


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"fastot.compat has no {name!r}: it covers {', '.join(__all__)}; "
        "use fastot's own calls, or POT itself, for the rest"
    )


def _read(a: Any, b: Any, M: Any, *, rescale: bool = False) -> tuple[Any, Any, np.ndarray]:
    """POT's first three arguments as arrays, with the masses checked or `b` rescaled."""
    of_a, of_b, of_M = _labels.own(a)[:1], _labels.own(b)[:1], _labels.own(M)
    M = _inputs.real_array(M, "M", _inputs.ABSENT_MOVES)
    if M.ndim != 2 or M.size == 0:
        raise ValueError(f"M must be a 2-D array of costs, but has shape {M.shape}")
    _labels.require_order(of_a, "a", of_M[:1], "M")
    _labels.require_order(of_b, "b", of_M[1:], "M")
    if of_a and of_b and _geometry.stays_are_free(M):
        _labels.require_order(of_a, "a", of_b, "b")
    a, b = _weights(a, "a", M.shape[0], 1), _weights(b, "b", M.shape[1], 2)
    with np.errstate(all="ignore"):
        ratio = a.sum(dtype=float) / b.sum(axis=0, dtype=float)
    usable = (ratio > 0) & (ratio < np.inf)  # The solvers word the error for the others.
    if rescale:
        return a, b * np.where(usable, ratio, 1.0), M
    unequal = usable & (abs(ratio - 1) > max(mass_tolerance(a.dtype), mass_tolerance(b.dtype)))
    if unequal.any():
        which = b if b.ndim == 1 else b[:, unequal.argmax()]
        name = "b" if b.ndim == 1 else f"b[:, {unequal.argmax()}]"
        raise ValueError(
            f"a has a mass of {a.sum(dtype=float):.9g} and {name} of {which.sum(dtype=float):.9g}, "
            "but they must be equal; normalize each by dividing it by its sum"
        )
    return a, b, M


def _weights(value: Any, name: str, bins: int, most_axes: int) -> np.ndarray:
    weights = np.empty(0) if value is None else _inputs.real_array(value, name)
    if weights.shape == (0,):
        return unif(bins)
    if weights.shape[:1] != (bins,) or weights.ndim > most_axes or weights.size == 0:
        wanted = f"({bins},)" + (f" or ({bins}, k)" if most_axes == 2 else "")
        raise ValueError(f"{name} has shape {weights.shape}, but M calls for {wanted}, or []")
    return weights


def _plan(result: Transport) -> Floats:
    plan = result.plan
    plan.setflags(write=True)  # Nobody else will see this result.
    return plan


def _to_columns(metric: Metric, a: np.ndarray, b: np.ndarray, warn: bool = True) -> Floats:
    """The values from `a` to each column of `b`, in parallel."""
    pairs = metric._pairs(metric._collect(a[None], "[a]"), metric._collect(b.T, "b.T"))
    columns = np.arange(b.shape[1])
    values = pairs.solve(0 * columns, columns, None)
    if warn:
        pairs.shortfall.warn()
    return values


def _exact_log(result: Transport, a: np.ndarray, b: np.ndarray, center: bool) -> dict[str, Any]:
    u, v = result.potentials
    shift = (b @ v - a @ u) / (2 * a.sum(dtype=float)) if center else 0.0
    return {"cost": result.cost, "u": u + shift, "v": v - shift, "warning": None, "result_code": 1}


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
    rows, columns, M = _read(a, b, M, rescale=not check_marginals)
    result = _emd(rows, columns, M)
    return (_plan(result), _exact_log(result, rows, columns, center_dual)) if log else _plan(result)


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
    rows, columns, costs = _read(a, b, M, rescale=not check_marginals)

    def answer(column: np.ndarray) -> Any:
        result = _emd(rows, column, costs)
        if not (log or return_matrix):
            return result.cost
        plan = {"G": _plan(result)} if return_matrix else {}
        return [result.cost, _exact_log(result, rows, column, center_dual) | plan]

    if columns.ndim == 1:
        return answer(columns)
    if log or return_matrix or columns.shape[1] < _MANY_COLUMNS:
        return [answer(column) for column in columns.T]
    return _to_columns(EMD(costs, normalize=False), rows, columns).tolist()


class _Entropic:
    """One call of `sinkhorn` or `sinkhorn2`."""

    def __init__(
        self, a: Any, b: Any, M: Any, reg: float, method: str, limit: Any, stop: float, warn: bool
    ) -> None:
        self.a, self.b, self.M = _read(a, b, M)
        self.method = _inputs.choice(str(method).lower(), "method", _METHODS)
        self.reg, self.warn = _inputs.positive(reg, "reg"), warn
        limit = _inputs.integer(limit, "numItermax")
        self.max_iter = limit if limit < _POT_LIMIT else max(limit, _entropic.MAX_ITER)
        # POT bounds an absolute L2 error, and `tol` a relative L1 error. This meets both.
        mass = np.fmax(self.a.sum(dtype=float), 1.0)
        self.tol = max(float(_inputs.real(stop, "stopThr") / mass), _TIGHTEST_TOL)

    def answer(self, want_plan: bool, verbose: bool, log: bool, warmstart: Any) -> Any:
        single, columns = self.b.ndim == 1, self.b.reshape(len(self.b), -1).T
        if len(columns) >= _MANY_COLUMNS and not (verbose or log) and warmstart is None:
            options: Any = {"tol": self.tol, "max_iter": self.max_iter, "normalize": False}
            return _to_columns(Sinkhorn(self.M, self.reg, **options), self.a, self.b, self.warn)
        results = list(map(self._solve, columns, self._starts(warmstart, columns)))
        sweeps = max(result.n_iter for result in results)
        error = max(result.marginal_error for result in results)
        if verbose:
            print(f"{sweeps} sweeps, marginal error {error:.3e}")
        if self.warn and not all(result.converged for result in results):
            stalled = _entropic.ended_early(sweeps, self.max_iter)
            warn_not_converged(
                f"Sinkhorn did not converge in {sweeps} sweeps: the marginal error is {error:.2g}; "
                + _entropic.advice(stalled, "numItermax", "stopThr")
            )
        costs = np.array([result.cost for result in results])
        value = costs if not single else _plan(results[0]) if want_plan else costs[0]
        if not log:
            return value
        scalings = zip(*map(self._log_scalings, results, columns), strict=True)
        log_u, log_v = (side[0] if single else np.stack(side, axis=1) for side in scalings)
        return value, self._log(log_u, log_v, sweeps, error)

    def _solve(self, b: np.ndarray, g: Floats | None) -> Transport:
        problem = pose(self.a, b, self.M, normalize=False)
        solver = _entropic.choose_solver(self.reg, self.tol, self.max_iter, None, None)
        start = None if g is None else g[problem.b.bins] / problem.geometry.unit
        return _entropic.solve(problem, solver, start, None)

    def _starts(self, warmstart: Any, columns: np.ndarray) -> list[Floats | None]:
        """The potential g for each column. The first sweep derives f from it."""
        if warmstart is None:
            return [None] * len(columns)
        given = _inputs.floats(warmstart[1], "warmstart[1]")
        if given.shape not in (self.b.shape, self.b.shape[:1]):
            raise ValueError(f"warmstart[1] has shape {given.shape}, but b has {self.b.shape}")
        g = given.T * (1.0 if self.method in _WARM_IN_COST_UNITS else self.reg)
        g = np.where(columns > 0, g - self.reg * np.log(np.where(columns > 0, columns, 1.0)), 0.0)
        _inputs.require_finite(g.T.reshape(self.b.shape), "warmstart[1]")
        return list(g)

    def _log_scalings(self, result: Transport, b: np.ndarray) -> tuple[Floats, Floats]:
        """log u and log v of P = diag(u)·exp(-M/reg)·diag(v), with equal maxima."""
        f, g = result.potentials
        a, b = np.asarray(self.a, float), np.asarray(b, float)
        with np.errstate(divide="ignore"):
            log_u, log_v = f / self.reg + np.log(a), g / self.reg + np.log(b / b.sum())
        shift = (log_v.max() - log_u.max()) / 2
        return log_u + shift, log_v - shift

    def _log(self, log_u: Floats, log_v: Floats, sweeps: int, error: float) -> dict[str, Any]:
        with np.errstate(over="ignore", under="ignore"):
            u, v = np.exp(log_u), np.exp(log_v)
        log = {"err": [error], "niter": sweeps, "u": u, "v": v, "log_u": log_u, "log_v": log_v}
        if self.method not in _METHODS[:2]:  # These name the same things otherwise.
            alpha, beta = self.reg * log_u, self.reg * log_v
            log |= {"n_iter": sweeps, "logu": log_u, "logv": log_v, "alpha": alpha, "beta": beta}
            log["warmstart"] = alpha, beta
        return log


def sinkhorn(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    method: str = "sinkhorn",
    numItermax: int = 1000,
    stopThr: float = 1e-9,
    verbose: bool = False,
    log: bool = False,
    warn: bool = True,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
) -> Any:
    """The entropic plan P = diag(u)·exp(-M/reg)·diag(v) with P1 = a and Pᵀ1 = b.

    Parameters
    ----------
    a, b, M
        As in `emd2`.
    reg : float
        The weight of the entropy.
    method : str
        Any of POT's five. They name one problem, and one stable solver serves them all.
    numItermax : int
        The most sweeps of the accelerated solver. From POT's default of 1,000 on, it is raised to
        at least the default of `fastot.sinkhorn`, since a few hard problems need more.
    stopThr : float
        The bound on the L1 error of both marginals, absolute and relative to the mass. Nothing
        tighter than a relative 1e-12 is tried.
    verbose : bool
        Print the sweeps and the error at the end.
    log : bool
        Also return a dict with ``u``, ``v``, ``log_u``, ``log_v``, ``niter`` and ``err``, which
        lists the last error alone. At a small `reg`, only the logarithms are in range.
    warn : bool
        Issue a `ConvergenceWarning` if `numItermax` ends the solve.
    warmstart : (log_u, log_v), optional
        The start; times `reg` for the stabilized and epsilon-scaling methods.

    Returns
    -------
    ndarray, or (ndarray, dict)
        The (n, m) plan. For a 2-D `b`, the k costs, as in POT.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.sinkhorn([], [], [[0, 1], [1, 0]], 1.0).round(4)
    array([[0.3655, 0.1345],
           [0.1345, 0.3655]])
    """
    call = _Entropic(a, b, M, reg, method, numItermax, stopThr, warn)
    return call.answer(True, verbose, log, warmstart)


def sinkhorn2(
    a: ArrayLike | None,
    b: ArrayLike | None,
    M: ArrayLike,
    reg: float,
    method: str = "sinkhorn",
    numItermax: int = 1000,
    stopThr: float = 1e-9,
    verbose: bool = False,
    log: bool = False,
    warn: bool = True,
    warmstart: tuple[ArrayLike, ArrayLike] | None = None,
) -> Any:
    """The cost ⟨P, M⟩ of the plan of `sinkhorn`. Unlike POT's, it warns by default.

    Returns
    -------
    float or ndarray of shape (k,), or a pair of that and a dict

    Examples
    --------
    >>> from fastot import compat as ot
    >>> print(round(ot.sinkhorn2([], [], [[0, 1], [1, 0]], 1.0), 4))
    0.2689
    """
    call = _Entropic(a, b, M, reg, method, numItermax, stopThr, warn)
    return call.answer(False, verbose, log, warmstart)


def dist(
    x1: ArrayLike,
    x2: ArrayLike | None = None,
    metric: Any = "sqeuclidean",
    p: float = 2,
    w: ArrayLike | None = None,
    backend: str = "auto",
    nx: None = None,
    use_tensor: bool = False,
) -> Floats:
    """The (n, m) distances between the rows of `x1` and of `x2`, which is `x1` by default.

    `metric`, `p` and `w` are as in `scipy.spatial.distance.cdist`. `backend` and `use_tensor` do
    not change the result, and `nx` must be None.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.dist([[0, 0], [3, 4]])
    array([[ 0., 25.],
           [25.,  0.]])
    """
    from scipy.spatial.distance import cdist

    _inputs.choice(backend, "backend", ("auto", "scipy"))
    if nx is not None:
        raise NotImplementedError("nx cannot be honoured: fastot computes with NumPy arrays only")
    x = as_points(x1, "x1")
    y = x if x2 is None else as_points(x2, "x2")
    _labels.require_order(point_labels(x1, "x1")[1], "x1", point_labels(x2, "x2")[1], "x2")
    if isinstance(metric, str) and metric in _geometry.KINDS and w is None:
        return Points(x, y, metric).matrix()
    options = ({"p": p} if metric == "minkowski" else {}) | ({} if w is None else {"w": w})
    return cdist(x, y, metric, **options)


def unif(n: int, type_as: np.ndarray | None = None) -> np.ndarray:
    """`n` equal weights of mass 1, in the floating dtype of `type_as` if it has one.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.unif(4)
    array([0.25, 0.25, 0.25, 0.25])
    """
    if type_as is not None and not isinstance(type_as, np.ndarray):
        raise NotImplementedError(f"type_as must be a NumPy array, not {type(type_as).__name__}")
    dtype = type_as.dtype if type_as is not None and type_as.dtype.kind == "f" else float
    return np.full(_inputs.integer(n, "n"), 1 / n, dtype)
