"""The arguments of a Gromov-Wasserstein problem: checked and converted."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.gromov.exact import Limits
from fastot._kernels.model.ground import Side
from fastot._kernels.model.survey import magnitudes
from fastot._model import inputs, labelling
from fastot._model.costs import Grid, Structured
from fastot._model.labelling import Labels
from fastot._model.problem import read_side
from fastot._model.weights import mass_tolerance, read_mass, require_enough, require_masses

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_RANGE = 1e60  # Fourth powers of numbers within it, and within its inverse, stay in float64.
_START_ERROR = 1e-5
_SHARED_BINS = 1024
_UNEQUAL = "divide each by its sum, or pass mass= to move a part"
ABSENT_BETWEEN = "pass {name}.toarray() if an absent entry costs 0, or else an array of all costs"
_ABSENT_WITHIN = (
    "pass Graph({name}) to compare the lengths of its shortest paths, or {name}.toarray() to "
    "compare its entries, with 0 for an absent one"
)

CheckedCosts = Floats | Structured  # checked costs, which become an array only if they must


class Weights(NamedTuple):
    shares: Floats  # of all bins, with a sum of 1
    side: Side
    mass: float
    allowed: float  # by how much the mass may differ from the other side's


class GromovProblem(NamedTuple):
    a: Weights
    b: Weights
    cost_a: CheckedCosts
    cost_b: CheckedCosts
    between: CheckedCosts | None
    alpha: float  # 1 without `between`
    totals: tuple[float, float]
    moved: float
    labels: tuple[Labels, Labels]
    start: "Floats | csr_array | None" = None  # a plan of mass 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.a.shares.size, self.b.shares.size

    @property
    def is_partial(self) -> bool:
        return self.totals != (self.moved, self.moved)


class Stepping(NamedTuple):
    """How to descend."""

    limits: Limits
    reg: float | None  # or None for exact steps
    n_jobs: int | None
    progress: bool | None


@dataclass
class GromovRequest:
    """The arguments of `gromov`. They stay unchecked until a method asks for the `problem`."""

    a: object
    b: object
    cost_a: object
    cost_b: object
    between: object
    alpha: object
    mass: object
    init: object
    stepping: Stepping

    @functools.cached_property
    def problem(self) -> GromovProblem:
        posed = pose(self.a, self.b, self.cost_a, self.cost_b, self.between, self.alpha, self.mass)
        if self.init is None:
            return posed
        return posed._replace(start=_read_start(self.init, posed, self.stepping.reg is not None))


def require_size(largest: float, name: str) -> None:
    if largest > _RANGE or 0 < largest < 1 / _RANGE:
        raise ValueError(f"{name} reaches {largest:g}, too far from 1 for float64; rescale it")


def require_range(costs: Floats, name: str) -> Floats:
    """The costs, if they are finite and their products stay in float64."""
    largest = magnitudes(costs)[0]
    if not largest < math.inf:
        remedy = "these costs must be finite; between parts with no path, use a large distance"
        inputs.refuse_first(costs, ~np.isfinite(costs), name, remedy)
    require_size(largest, name)
    return costs


def as_array(costs: CheckedCosts, name: str) -> Floats:
    return require_range(frozen(costs.matrix()), name) if isinstance(costs, Structured) else costs


def _read_table(cost: object, name: str, absent: str) -> tuple[CheckedCosts, tuple[Labels, Labels]]:
    """Checked costs, and the labels of their rows and of their columns."""
    if isinstance(cost, Structured):
        return cost, ((), ()) if isinstance(cost, Grid) else cost._geometry.labels
    costs = inputs.floats(inputs.real_array(cost, name, absent), name, ndim=2)
    if costs.size == 0:
        raise ValueError(f"{name} has shape {costs.shape}, and so no bins")
    labels: tuple[Labels, Labels] = (), ()
    if type(cost) is not np.ndarray:
        labels = labelling.sides(*(None, None, *labelling.of(cost, name))[-2:])
    return require_range(costs, name), labels


def shape_of(table: "CheckedCosts | csr_array") -> tuple[int, ...]:
    return table._size if isinstance(table, Structured) else table.shape


def require_shape(table: "CheckedCosts | csr_array", name: str, wanted: tuple[int, int]) -> None:
    if (shape := shape_of(table)) != wanted:
        raise ValueError(f"{name} has shape {shape}, but the two sides have {wanted} bins")


def _weights(given: np.ndarray, name: str) -> Weights:
    (side, mass), shares = read_side(given, name), np.zeros(given.size)
    shares[side.bins] = side.mass
    return Weights(frozen(shares), side, mass, mass_tolerance(given.dtype))


def _new_uniform(bins: int) -> Weights:
    return _weights(np.full(bins, 1 / bins), "a")


_shared_uniform = functools.lru_cache(maxsize=256)(_new_uniform)  # Nothing writes to them.


class LabelledSpace(NamedTuple):
    weights: Weights
    costs: CheckedCosts
    labels: Labels  # of the bins


def read_space(weights: object, cost: object, name: str, cost_name: str) -> LabelledSpace:
    """One side. `name` is that of its weights."""
    costs, (labels, _) = _read_table(cost, cost_name, _ABSENT_WITHIN)
    n, m = shape_of(costs)
    if n != m:
        raise ValueError(
            f"{cost_name} has shape {n, m}, but must be square: the costs within one side; "
            "for points, pass Points(x)"
        )
    if labels:
        labelling.require_square_order(cost, cost_name)
    if weights is None:
        uniform = _shared_uniform if n <= _SHARED_BINS else _new_uniform
        return LabelledSpace(uniform(n), costs, labels)
    given, own = inputs.real_array(weights, name), labelling.own(weights)
    if given.shape not in ((n,), cost.shape if isinstance(cost, Grid) else None):
        raise ValueError(f"{name} has shape {given.shape}, but {cost_name} has {n} bins")
    labelling.require_order(own, name, labels, cost_name)
    return LabelledSpace(_weights(given, name), costs, labels or own)


def read_alpha(alpha: object) -> float:
    if not 0 <= (share := inputs.real(alpha, "alpha")) <= 1:
        raise ValueError(f"alpha is the share of the quadratic term, from 0 to 1, not {alpha!r}")
    return share


def _read_masses(a: Weights, b: Weights, mass: object) -> tuple[tuple[float, float], float]:
    """The masses of both sides, and what moves."""
    totals, allowed = (a.mass, b.mass), max(a.allowed, b.allowed)
    if not math.isclose(*totals, rel_tol=allowed) or a.mass == math.inf:
        require_masses(*totals, allowed if mass is None else 1.0, lambda _: ("a", "b"), _UNEQUAL)
    if mass is None:
        totals, moved = (a.mass, a.mass), a.mass
    else:
        require_enough(wanted := read_mass(mass), totals, allowed, "ab".__getitem__)
        moved = min(wanted, *totals)
    for size in *totals, moved:
        require_size(size, "the mass")
    return totals, moved


def _read_start(init: object, posed: GromovProblem, is_entropic: bool) -> "Floats | csr_array":
    """An entropic step needs only its slopes, and so takes any marginals."""
    a, b = posed.a.shares, posed.b.shares
    for of_init, of_bins, name in zip(labelling.own(init), posed.labels, "ab", strict=False):
        labelling.require_order((of_init,), "init", of_bins, name)
    is_sparse, remedy = inputs.is_sparse(init), "a plan is finite, and 0 or more"
    plan = inputs.checked_csr(init, "init") if is_sparse else inputs.floats(init, "init")
    if plan.shape != (a.size, b.size):
        raise ValueError(f"init has shape {plan.shape}, but a plan has {a.size, b.size}")
    entries: Any = plan.data if is_sparse else plan
    refuse = inputs.refuse_stored if is_sparse else inputs.refuse_first
    refuse(plan, ~((entries >= 0) & (entries < np.inf)), "init", remedy)
    sent, received, moved = plan @ np.ones(b.size), np.ones(a.size) @ plan, posed.moved or 1.0
    excesses = sent - posed.totals[0] * a, received - posed.totals[1] * b
    missed = abs(sent.sum() - posed.moved) + 2 * max(np.maximum(e, 0).sum() for e in excesses)
    if not is_entropic and missed > _START_ERROR * moved:
        option = ", mass=mass" * posed.is_partial
        raise ValueError(
            f"init misses the marginals a and b by {missed / moved:.2g} of the mass; for the plan "
            f"that best follows some scores, pass emd(a, b, -scores{option}).plan"
        )
    return plan / moved


def pose(
    a: object, b: object, cost_a: object, cost_b: object, between: object, alpha: object,
    mass: object = None,
) -> GromovProblem:  # fmt: skip
    """The problem that the arguments of `gromov` describe, without a start."""
    share, linear = read_alpha(alpha), None
    x, y = read_space(a, cost_a, "a", "cost_a"), read_space(b, cost_b, "b", "cost_b")
    if between is not None:
        linear, (of_rows, of_columns) = _read_table(between, "between", ABSENT_BETWEEN)
        require_shape(linear, "between", (x.weights.shares.size, y.weights.shares.size))
        labelling.require_order(of_rows, "between", x.labels, "cost_a")
        labelling.require_order(of_columns, "between", y.labels, "cost_b")
    return GromovProblem(
        x.weights, y.weights, x.costs, y.costs, linear, 1.0 if between is None else share,
        *_read_masses(x.weights, y.weights, mass), (x.labels, y.labels),
    )  # fmt: skip
