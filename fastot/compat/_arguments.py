"""POT's arguments `a`, `b` and `M`, and what its solvers share."""

import inspect
import math

import numpy as np

from fastot._gradients.adapter import Function, backend_of, takes_tensors
from fastot._gradients.backend import Backend, Operands, T, Values
from fastot._gradients.calls import Many
from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import Solver
from fastot._kernels.model.survey import MASS_TOLERANCE
from fastot._metrics.metrics import Metric
from fastot._model import inputs, labelling
from fastot._model.costs import Points
from fastot._model.geometry import stays_are_free
from fastot._model.problem import Problem, pose
from fastot._model.sparse_costs import Moves
from fastot._model.transport import Transport
from fastot._model.weights import mass_tolerance, require_masses

MANY_COLUMNS = 16  # From here on, it pays to study the cost's structure and to start threads.
TIGHTEST_TOL = 1e-12
_NO_LIMIT = 2**31 - 1
_UNLABELLED = np.ndarray, list, type(None)
_DIVIDE = "normalize each by dividing it by its sum"
# Keywords that POT passes on to its iterations or ignores, and that at most tune these.
HINTS = frozenset({
    "tau", "tol", "tol_rel", "tol_abs", "stopThr", "stopThr2", "stabThr", "max_iter", "numItermax",
    "numIterMax", "numItermaxEmd", "numInnerItermax", "epsilon0", "alpha_min", "alpha_max",
    "n_dummies", "nb_dummies", "potentials_init", "center_dual", "check_marginals", "isLazy",
    "batchSize", "numThreads", "print_period", "verbose", "warn",
})  # fmt: skip

Log = dict[str, object]


def adapted(
    function: Function, many: Many | None = None, hints: frozenset[str] = HINTS
) -> Function:
    """One of POT's calls. It gives tensors for tensors, and drops the hints that it lacks."""
    return takes_tensors(function, hints.difference(inspect.signature(function).parameters), many)


class Arguments:
    """POT's first three arguments as arrays that fit each other. `M` may also be `Points`.

    A sparse `M` becomes `Moves`.

    `given` has them as the `backend` computes with them. If `rescale`, b takes the mass of a.
    The gradients of balanced weights are `centred` where POT's are.
    """

    __slots__ = "M", "a", "b", "backend", "balanced", "given"

    def __init__(
        self,
        a: object,
        b: object,
        M: object,
        balanced: bool = True,
        rescale: bool = False,
        backend: Backend | None = None,
        centred: bool = False,
    ) -> None:
        self.backend = on = backend or backend_of(a, b, M)
        self.balanced, (given_a, given_b, given_M) = balanced, (a, b, M)
        if on.tracks:
            a, b, M = map(on.numpy, (a, b, M))
        costs, (n, m) = _costs(M)
        if type(a) not in _UNLABELLED or type(b) not in _UNLABELLED:
            _require_labels(a, b, M, costs)
        a, b = read_weights(a, "a", n, 1), read_weights(b, "b", m, 2)
        if rescale:
            b = b * _mass_ratios(a, b)
        elif balanced and (b.ndim == 2 or a.itemsize < 8 or b.itemsize < 8):
            b = with_mass_of(a, b)
        self.a, self.b, self.M = a, b, costs
        if on.tracks:
            a, b = on.array(given_a, a), on.array(given_b, b)
            costs = on.array(given_M, costs._entries if type(costs) is Moves else costs)
            if balanced and not rescale:
                a, b = on.balanced(a, b, centred)
        self.given = Operands(a, b, costs)

    def columns(self) -> list["Arguments"]:
        """The problem of each column of a 2-D `b`."""
        a, b, M = self.given
        return [
            Arguments(a, column, M, self.balanced, self.balanced, self.backend) for column in b.T
        ]

    def pose(self) -> Problem:
        """`pose`, with the tolerance of `with_mass_of`, and a remedy that POT's arguments allow."""
        try:
            return pose(self.a, self.b, self.M, normalize=False, balanced=self.balanced)
        except ValueError as error:
            refusal = error
        if not self.balanced or (b := with_mass_of(self.a, self.b)) is self.b:
            raise refusal
        return pose(self.a, b, self.M, normalize=False)

    def field(self, result: Transport, name: str, solver: Solver) -> Values:
        """The "cost", "objective" or writable "plan" of this problem's `result`."""
        return self.backend.field(result, name, solver, self.given)

    def to_columns(self, metric: Metric, warn: bool = True) -> Floats:
        """The values from `a` to each column of `b`, in parallel."""
        items = metric._collect(self.a[None], "[a]"), metric._collect(self.b.T, "b.T")
        pairs, columns = metric._pairs(*items), np.arange(self.b.shape[1])
        values = pairs.solve(0 * columns, columns, None)
        if warn:
            pairs.shortfall.warn()
        return values


def _costs(M: object) -> tuple[np.ndarray | Points | Moves, tuple[int, int]]:
    if type(M) is Points:
        return M, M._size
    if type(M) is not np.ndarray and (type(M) is Moves or inputs.is_sparse(M)):
        return (moves := M if type(M) is Moves else Moves(M)), moves._size
    costs = inputs.real_array(M, "M", inputs.ABSENT_MOVES)
    if costs.ndim != 2 or costs.size == 0:
        raise ValueError(f"M must be a 2-D array of costs, but has shape {costs.shape}")
    return costs, costs.shape


def _require_labels(a: object, b: object, M: object, costs: object) -> None:
    of_a, of_b, of_M = labelling.own(a)[:1], labelling.own(b)[:1], labelling.own(M)
    labelling.require_order(of_a, "a", of_M[:1], "M")
    labelling.require_order(of_b, "b", of_M[1:], "M")
    if of_a and of_b and type(costs) is np.ndarray and stays_are_free(costs):
        is_one_set = not labelling.differ(of_M[:1], of_M[1:])
        labelling.require_order(of_a, "a", of_b, "b", same_bins=is_one_set)


def _mass_ratios(a: np.ndarray, b: np.ndarray) -> Floats:
    """The mass of `a` over that of each column of `b`, or 1 where the solvers refuse a weight."""
    with np.errstate(all="ignore"):
        ratio = a.sum(axis=0, dtype=float) / b.sum(axis=0, dtype=float)
    return np.where((ratio > 0) & (ratio < np.inf), ratio, 1.0)


def with_mass_of(a: np.ndarray, b: np.ndarray, names: tuple[str, str] = ("a", "b")) -> Floats:
    """`b`, if each of its columns has the mass of `a`, or misses it only by rounding."""
    ratios = _mass_ratios(a, b)
    unequal = abs(ratios - 1) > MASS_TOLERANCE
    if not unequal.any():
        return b
    allowed = max(mass_tolerance(a.dtype), mass_tolerance(b.dtype))
    if np.float32 in (a.dtype, b.dtype):  # Summed one by one, each weight adds a rounding error.
        allowed = max(allowed, min(max(128, len(a), len(b)) * 2.0**-23, 1e-3))
    with np.errstate(all="ignore"):
        mass, masses = a.sum(axis=0, dtype=float), b.sum(axis=0, dtype=float)
        are_rounded = all(np.allclose(x, x.round(6), 2.0**-23, 0) for x in (a, b))  # as in a file
        rounding = np.fmin(5e-7 * max(3, (len(a) + len(b)) * are_rounded) / mass, 1e-3)

    def name(k: int) -> tuple[str, str]:
        return names[0], names[1] if b.ndim == 1 else f"{names[1]}[:, {k}]"

    require_masses(
        mass, np.where(unequal, masses, mass), np.maximum(allowed, rounding), name, _DIVIDE
    )
    return b * ratios


def read_weights(value: object, name: str, bins: int, most_axes: int) -> np.ndarray:
    """One histogram, or with two axes one in each column. None and [] are uniform."""
    if type(value) is np.ndarray and value.shape == (bins,) and value.dtype.kind == "f":
        return value
    is_absent = value is None or (type(value) is list and not value)
    if is_absent or (weights := inputs.real_array(value, name)).shape == (0,):
        return np.full(bins, 1 / bins)
    if most_axes == 1 and weights.shape == (bins, 1):
        return weights[:, 0]
    if weights.shape[:1] != (bins,) or weights.ndim > most_axes or weights.size == 0:
        wanted = f"({bins},)" + (f" or ({bins}, k)" if most_axes == 2 else "")
        raise ValueError(f"{name} has shape {weights.shape}, but must have {wanted}, or be []")
    return weights


def refuse_gradients(**arguments: object) -> None:
    """Raise for an argument that needs a gradient, where the result would lack it."""
    for name, value in arguments.items():
        if backend_of(*(value if isinstance(value, list | tuple) else [value])).tracks:
            raise NotImplementedError(
                f"this call has no gradient with respect to {name}; detach it"
            )


def number(value: T, name: str) -> T:
    """A scalar option, which may come as an array or a tensor with one entry."""
    if type(value) is float or not hasattr(value, "shape"):
        return value
    refuse_gradients(**{name: value})
    return value.item() if value.size == 1 else value  # type: ignore[attr-defined]


def whole(limit: float) -> float:
    """POT's users also write a limit as 1e4, or as inf."""
    limit = number(limit, "the limit")
    if isinstance(limit, float) and (limit.is_integer() or limit == math.inf):
        return int(min(limit, _NO_LIMIT))
    return limit


def refuse_options(**options: object) -> None:
    """Raise for one of POT's options that is set."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"fastot cannot honour {name}; leave it out, or call POT")
