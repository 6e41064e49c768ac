"""POT's exact solvers on a line, and on a circle."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastot._exact.lines import Lines
from fastot._gradients.adapter import backend_of
from fastot._gradients.backend import NUMPY, Backend, Entries, Matrix, Values
from fastot._gradients.losses import paired_losses
from fastot._kernels.base.types import Floats
from fastot._kernels.exact.lines.line import GapCost
from fastot._metrics.exact import EMD
from fastot._model import inputs
from fastot._model.distances import Distance
from fastot._model.weights import require_weights
from fastot._runtime import memory
from fastot.compat._arguments import adapted, read_weights, refuse_gradients, with_mass_of

_POWERS = {"sqeuclidean": 2, "euclidean": 1, "cityblock": 1, "minkowski": None}
_NAMES = "u_values v_values u_weights v_weights"


class PlanTuple(NamedTuple):
    """The entries of a plan."""

    data: Values
    rows: Values
    cols: Values


class OnLines:
    """Two sides, each with positions of shape (n, ...) and weights of that shape or of (n,).

    `names` are those of x, y, a and b. Inside, each line is a row.
    """

    def __init__(
        self, on: Backend, given: tuple[Values, ...], names: str, p: float, rescale: bool = False
    ) -> None:
        self.on, self.power, labels = on, inputs.real(p, "p"), names.split()
        if not 1 <= self.power < math.inf:
            raise ValueError(f"p must be finite and at least 1, not {p!r}; for less, use emd")
        x, y = (self._positions(*both) for both in zip(given[:2], labels, strict=False))
        self.shape = x.shape[1:]
        if y.shape[1:] != self.shape:
            raise ValueError(
                f"{labels[0]} has shape {x.shape} and {labels[1]} has {y.shape}, but they must "
                "agree in all axes but the first"
            )
        a, b = map(self._weights, given[2:], labels[2:], (x, y))
        if not rescale:
            with_mass_of(a, b, (labels[2], labels[3]))
        self.checked = [side.reshape(len(side), -1) for side in (x, y)] + [a, b]
        x, y, a, b = map(on.array, given, self.checked)
        if not rescale and a.ndim == 1:
            a, b = on.balanced(a, b)
        self.x, self.y, self.a, self.b = map(_turned, (x, y, a, b))

    def _positions(self, value: object, name: str) -> Floats:
        positions = inputs.floats(self.on.numpy(value), name)
        if positions.ndim == 0 or positions.size == 0:
            raise ValueError(f"{name} must hold positions, but has shape {positions.shape}")
        inputs.require_finite(positions, name)
        return positions

    def _weights(self, value: Values | None, name: str, positions: Floats) -> np.ndarray:
        value, n = self.on.numpy(value), len(positions)
        is_own = positions.ndim > 1 and value is not None and np.shape(value) == positions.shape
        weights = (
            inputs.real_array(value, name).reshape(n, -1)
            if is_own
            else read_weights(value, name, n, 1)
        )
        require_weights(weights, name)
        for line in np.flatnonzero(~weights.any(axis=0)):
            require_weights(weights[:, line], f"{name}[:, {line}]")
        return weights

    def costs(self) -> Values:
        """The least cost on each line, in the shape of the positions' other axes."""
        a, b = (self.on.precise(side) for side in (self.a, self.b))
        mass = a.sum(-1)
        shares = a / mass[..., None], b / b.sum(-1)[..., None]
        with np.errstate(over="ignore"):
            costs = self.on.line_costs(self.x, shares[0], self.y, shares[1], self.power) * mass
        if not self.on.xp.isfinite(costs).all():
            raise ValueError("the costs overflow; rescale the positions, or lower p")
        return self.on.array(costs).reshape(self.shape)[()]

    def circle_costs(self) -> Values:
        """`costs` on circles of length 1, with an axis even for one."""
        xp, metric = self.on.xp, EMD(Distance(power=self.power, period=1))
        sides = (self.x, self.a), (self.y, self.b)
        X, Y = ((x[..., None], xp.broadcast_to(a, x.shape)) for x, a in sides)
        return (paired_losses(X, Y, metric, None) * self.a.sum(-1)).reshape(self.shape or 1)

    def arcs(self) -> list[PlanTuple]:
        """The staircase of each line."""
        refuse_gradients(a=self.a, b=self.b)
        x, y, a, b = (_turned(np.asarray(side, float)) for side in self.checked)
        mass = a.sum(-1, keepdims=True)
        solved = Lines(x, a / mass, y, b / b.sum(-1, keepdims=True), GapCost(self.power, math.inf))
        return list(map(PlanTuple, solved.flow * mass, *solved.bins))

    def plan(self, arcs: PlanTuple, dense: bool = False) -> Matrix:
        n, m = map(len, self.checked[:2])
        plan = NUMPY.listed(Entries(arcs.rows, arcs.cols, arcs.data), (n, m))
        if dense:
            memory.require(8 * n * m, "the dense plan", "pass dense=False")
        return plan.toarray() if dense else plan


def _turned(side: Values) -> Values:
    return side.T if side.ndim == 2 else side


def _one_line(given: tuple[Values, ...], metric: str, p: float, rescale: bool) -> OnLines:
    power = _POWERS[inputs.choice(metric, "metric", tuple(_POWERS))] or p
    on, (x_a, x_b, a, b) = backend_of(*given), given

    def flat(positions: Values, name: str) -> Values:
        if (shape := np.shape(own := on.numpy(positions)))[1:] not in ((), (1,)):
            raise ValueError(f"{name} must have shape (n,) or (n, 1), not {shape}")
        return on.array(positions, np.ravel(own))

    return OnLines(on, (flat(x_a, "x_a"), flat(x_b, "x_b"), a, b), "x_a x_b a b", power, rescale)


@adapted
def emd_1d(
    x_a: ArrayLike,
    x_b: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    metric: str = "sqeuclidean",
    p: float = 1.0,
    dense: bool = True,
    log: bool = False,
    check_marginals: bool = True,
) -> Any:
    """The exact plan between the weights `a` at the positions `x_a`, and `b` at `x_b`.

    Parameters
    ----------
    metric : {"sqeuclidean", "euclidean", "cityblock", "minkowski"}
        Under "minkowski", a gap t costs ``abs(t) ** p``, for any p ≥ 1.
    dense : bool
        If false, return a SciPy ``coo_array``.
    log : bool
        Also return a dict with ``cost``, and the arcs' ends as ``perms_x_a`` and ``perms_x_b``.
    check_marginals : bool
        As in `emd`.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.emd_1d([2, 0], [0, 3])
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
    line = _one_line((x_a, x_b, a, b), metric, p, not check_marginals)
    plan = line.plan(arcs := line.arcs()[0], dense)
    if not log:
        return plan
    return plan, {"cost": line.costs(), "perms_x_a": arcs.rows, "perms_x_b": arcs.cols}


@adapted
def emd2_1d(
    x_a: ArrayLike,
    x_b: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    metric: str = "sqeuclidean",
    p: float = 1.0,
    dense: bool = True,
    log: bool = False,
) -> Any:
    """The cost of the plan of `emd_1d`. The log has that plan as ``G``."""
    line = _one_line((x_a, x_b, a, b), metric, p, False)
    return (line.costs(), {"G": line.plan(line.arcs()[0], dense)}) if log else line.costs()


@adapted
def wasserstein_1d(
    u_values: ArrayLike,
    v_values: ArrayLike,
    u_weights: ArrayLike | None = None,
    v_weights: ArrayLike | None = None,
    p: float = 1,
    require_sort: bool = True,
    return_plans: bool | str = False,
) -> Any:
    """The p-th power of the Wasserstein distance, along the first axis of the values.

    The weights have the shape of their values, or that of the first axis. The values are always
    sorted. With `return_plans`, a list with each line's plan comes too: a ``coo_array``, or under
    "coo_tuple" its ``data``, ``rows`` and ``cols``.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.wasserstein_1d([[0, 0], [1, 1]], [[2, 3]], p=3)
    array([ 4.5, 17.5])
    """
    given = u_values, v_values, u_weights, v_weights
    lines = OnLines(backend_of(*given), given, _NAMES, p)
    if not return_plans:
        return lines.costs()
    arcs = lines.arcs()
    return lines.costs(), arcs if return_plans == "coo_tuple" else list(map(lines.plan, arcs))


@adapted
def wasserstein_circle(
    u_values: ArrayLike,
    v_values: ArrayLike,
    u_weights: ArrayLike | None = None,
    v_weights: ArrayLike | None = None,
    p: float = 1,
    Lm: int = 10,
    Lp: int = 10,
    tm: float = -1,
    tp: float = 1,
    eps: float = 1e-6,
    require_sort: bool = True,
) -> Any:
    """`wasserstein_1d` on a circle of length 1. It is exact, so the last six have no effect.

    Examples
    --------
    >>> from fastot import compat as ot
    >>> ot.wasserstein_circle([0.125], [0.875])
    array([0.25])
    """
    given = u_values, v_values, u_weights, v_weights
    return OnLines(backend_of(*given), given, _NAMES, p).circle_costs()
