"""The distances between points: one record for each, and `Distance`, which names one."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._kernels.model import formulas
from fastot._kernels.model.ground import MATRIX, METRIC, OWN
from fastot._model import inputs
from fastot._model.functions import Function
from fastot._model.spheres import DEVIATIONS, DIRECTIONS, GLOBE, SphereMap
from fastot._model.value import Value


class Slope(NamedTuple):
    """Distances, and their gradients by x as `steepness` times a `direction` on the last axis.

    Where two points coincide, 0 stands in for the gradient: it is the least subgradient.
    """

    distance: Floats
    steepness: Floats | float
    direction: Floats


@dataclass(frozen=True)
class Record:
    """What is known of a distance. Where it makes no claim, the general path runs.

    All but `embedding` and `factor` concern the points as kernels see them. It is symmetric,
    unless it is a user's function that does not claim to be a metric.
    """

    kind: int  # its formula in `formulas`
    slope: Callable[[Floats, Floats, Floats], Slope]  # from x, y and the gaps x - y
    largest: Callable[[Floats], float]  # between points that spread so far along each axis
    is_metric: bool = False
    # If positive, it is a norm of the gaps to this power. So it serves periods, lines and grids,
    # and its points can be rescaled.
    degree: int = 0
    norm: int = 0  # 1 or 2, if it is that norm. Projections then bound it from below.
    sums_axes: bool = False  # whether it is a sum of one term for each axis
    has_boxes: bool = False  # whether `formulas.tangent` knows it
    embedding: SphereMap | None = None  # from the caller's points to the kernels'
    factor: float = 1.0  # of the formula

    @property
    def of_gaps(self) -> bool:
        """Whether the differences of the caller's coordinates decide it."""
        return self.degree > 0 and self.embedding is None


def _dot(x: Floats, y: Floats) -> Floats:
    return np.einsum("...d,...d->...", x, y)


def _inverse(values: Floats) -> Floats:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


def _euclidean(x: Floats, y: Floats, gaps: Floats) -> Slope:
    lengths = np.sqrt(_dot(gaps, gaps))
    return Slope(lengths, _inverse(lengths), gaps)


def _squared(x: Floats, y: Floats, gaps: Floats) -> Slope:
    return Slope(_dot(gaps, gaps), 2.0, gaps)


def _cityblock(x: Floats, y: Floats, gaps: Floats) -> Slope:
    return Slope(_dot(signs := np.sign(gaps), gaps), 1.0, signs)


def _chebyshev(x: Floats, y: Floats, gaps: Floats) -> Slope:
    longest = np.abs(gaps).max(axis=-1)
    ties = np.abs(gaps) == longest[..., None]
    return Slope(longest, 1 / ties.sum(axis=-1), np.sign(gaps) * ties)


def _angle(x: Floats, y: Floats, gaps: Floats) -> Slope:
    along = gaps - _dot(gaps, x)[..., None] * x
    angles = 2 * np.arctan2(np.sqrt(_dot(gaps, gaps)), np.sqrt(_dot(x + y, x + y)))
    return Slope(angles, _inverse(np.sqrt(_dot(along, along))), along)


def _diagonal(extents: Floats) -> float:
    return float(np.linalg.norm(extents))


_SQUARED = Record(
    formulas.SQEUCLIDEAN,
    _squared,
    lambda extents: float(np.square(_diagonal(extents))),
    degree=2,
    norm=2,
    sums_axes=True,
    has_boxes=True,
)
RECORDS = {
    "euclidean": Record(
        formulas.EUCLIDEAN, _euclidean, _diagonal, is_metric=True, degree=1, norm=2, has_boxes=True
    ),
    "sqeuclidean": _SQUARED,
    "cityblock": Record(
        formulas.CITYBLOCK,
        _cityblock,
        np.sum,
        is_metric=True,
        degree=1,
        norm=1,
        sums_axes=True,
        has_boxes=True,
    ),
    "chebyshev": Record(
        formulas.CHEBYSHEV, _chebyshev, np.max, is_metric=True, degree=1, has_boxes=True
    ),
    "cosine": replace(_SQUARED, embedding=DIRECTIONS, factor=0.5),
    "correlation": replace(_SQUARED, embedding=DEVIATIONS, factor=0.5),
    "haversine": Record(
        formulas.ANGLE,
        _angle,
        lambda extents: 2 * math.asin(min(_diagonal(extents) / 2 + 1e-15, 1)),
        is_metric=True,
        has_boxes=True,
        embedding=GLOBE,
    ),
}
NAMES = {record.kind: name for name, record in reversed(RECORDS.items())}  # of the formulas
BY_KIND = {kind: RECORDS[name] for kind, name in NAMES.items()}
BY_KIND[MATRIX] = Record(MATRIX, NotImplemented, NotImplemented)  # It has no points, and no claims.
# SciPy's and scikit-learn's other spellings.
SPELLINGS = {
    "manhattan": "cityblock",
    "l1": "cityblock",
    "l2": "euclidean",
    "chebychev": "chebyshev",
    "infinity": "chebyshev",
}
NO_GRADIENT = (
    "a distance of your own has no gradient for its points; detach them, or pass its costs"
)


def _no_slope(x: Floats, y: Floats, gaps: Floats) -> Slope:
    raise NotImplementedError(NO_GRADIENT)


def record_of(kind: int) -> Record:
    """That of a ground."""
    if kind < OWN:
        return BY_KIND[kind]
    return Record(kind, _no_slope, lambda extents: math.inf, is_metric=bool(kind & METRIC))


class Distance(Value):
    """A distance between points, raised to a power. It stands wherever a distance's name does.

    Parameters
    ----------
    name : str or function
        "euclidean", "sqeuclidean", "cityblock"; "chebyshev", the longest gap along any axis;
        "cosine", one minus the cosine of the angle; "correlation", the same once each point has
        lost its mean; or "haversine", the angle between two (latitude, longitude) in radians.
        A function ``f(x, y)`` takes two rows and returns a number, or ``inf`` to forbid the move.
        Numba compiles it.
    power : float
        The cost is the distance to this power, which may be any positive number.
    period : float or sequence, optional
        The length after which every axis wraps around, or one for each axis, with None for an axis
        that does not wrap. It is in the units of the coordinates.
    is_metric : bool
        Claim that a function is finite, symmetric and 0 from a point to itself, and obeys the
        triangle inequality. That is checked on a sample, and saves work.

    Examples
    --------
    >>> import fastot
    >>> hours = fastot.Distance(period=24)
    >>> fastot.Points([23, 6], [1], hours).matrix()
    array([[2.],
           [5.]])
    >>> fastot.EMD(fastot.Distance("chebyshev", power=3))([[0, 0]], [[1, 2]])
    8.0
    >>> fastot.EMD(lambda x, y: max(y[0] - x[0], 0))([1], [4])  # Only the way up costs.
    3.0
    """

    _stored_as = "Distance"
    _version = 2
    name: str | Function
    power: float
    period: float | tuple[float | None, ...] | None
    is_metric: bool
    _record: Record

    def __init__(
        self,
        name: str | Callable[[Floats, Floats], float] = "euclidean",
        *,
        power: float = 1,
        period: object = None,
        is_metric: bool = False,
    ) -> None:
        is_metric = inputs.flag(is_metric, "is_metric")
        if callable(name):
            name = Function.of(name)
            record = record_of(name.address | METRIC * is_metric)
        else:
            record = RECORDS[name := _read_name(name, "name", ())]
            if is_metric:
                raise ValueError(
                    f"is_metric is for a function of your own; leave it out for {name!r}"
                )
        power, period = inputs.positive(power, "power"), _read_period(period)
        if period is not None and not record.of_gaps:
            raise ValueError(f"the {name!r} distance has no axes that could wrap; leave period out")
        self._set(name=name, power=power, period=period, is_metric=is_metric, _record=record)

    @functools.cached_property
    def _formula(self) -> tuple[Record, float]:
        """A record and its power. A Euclidean power takes the one that needs the least work."""
        record, exponent = self._record, self._record.degree * self.power
        if record.norm != 2:
            return record, self.power
        if exponent % 2:
            return RECORDS["euclidean"], exponent
        return RECORDS["sqeuclidean"], exponent / 2

    @property
    def _axes(self) -> int | None:
        """The coordinates that a point must have, if any number will not do."""
        if isinstance(self.period, tuple):
            return len(self.period)
        return self._record.embedding.axes if self._record.embedding else None

    def _require(self, points: Floats, name: str) -> None:
        """Raise unless it can measure these (n, d) points."""
        if self._axes not in (None, points.shape[1]):
            raise ValueError(
                f"{name} has {points.shape[1]} coordinates a point, but {self!r} takes {self._axes}"
            )
        if self._record.embedding:
            self._record.embedding.require(points, name)


def _read_name(value: object, name: str, others: tuple[str, ...]) -> str:
    if isinstance(value, str) and (known := SPELLINGS.get(value, value)) in (*RECORDS, *others):
        return known
    raise ValueError(
        f"{name} must be one of {', '.join(map(repr, (*others, *RECORDS)))}, or a Distance, not "
        f"{value!r}; for a distance of your own, pass a function f(x, y) that Numba can compile"
    )


def _read_period(period: Any) -> float | tuple[float | None, ...] | None:
    if not isinstance(period, tuple | list) and getattr(period, "ndim", 0) != 1:
        return None if period is None else inputs.positive(period, "period")
    if not len(period):
        raise ValueError("period is empty; pass a length or None for each axis, or just None")
    lengths = enumerate(period)
    return tuple(None if p is None else inputs.positive(p, f"period[{k}]") for k, p in lengths)


Named = str | Distance
GivenDistance = Named | Callable[[Floats, Floats], float]
_PLAIN = {name: Distance(name) for name in RECORDS}


def is_distance(value: object) -> bool:
    """Whether a cost is meant as a distance alone, with no bins."""
    return isinstance(value, (str, Distance)) or (callable(value) and not isinstance(value, Value))


def read_distance(value: object, name: str, others: tuple[str, ...] = ()) -> Named:
    """Check the argument `name`, which may also be one of some `others`."""
    if (isinstance(value, str) and value in RECORDS) or isinstance(value, Distance):
        return value
    return Distance(value) if callable(value) else _read_name(value, name, others)


def distance_of(named: Named) -> Distance:
    return _PLAIN[named] if isinstance(named, str) else named
