"""A batch of problems of different sizes. Those of like sizes are padded into one stack."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastot._kernels.base.types import Floats, Ints, frozen
from fastot._kernels.model.ground import of_matrix
from fastot._metrics.batch.result import TransportBatch
from fastot._metrics.batch.solutions import Solutions, Trees
from fastot._model import inputs, labelling
from fastot._model.geometry import Geometry
from fastot._model.staying import sides_of
from fastot._model.transport import Solution
from fastot._stored import Stored

_FIELDS = "cost", "objective", "converged", "n_iter", "marginal_error", "method"
_SMALLEST = 4  # bits of a side's size. Smaller problems share a stack.
SolveStack = Callable[[Floats, Floats, Floats, object, Ints], TransportBatch]


@dataclasses.dataclass
class _Stacks(Stored):
    """Problem k has its ``shapes[k]``, and is in the stack and at the place ``places[k]``."""

    _stored_as = "stacks"
    stacks: tuple[Solutions, ...]
    places: Ints
    shapes: Ints

    def __getitem__(self, k: int) -> Solution:
        (stack, place), (n, m) = self.places[k], self.shapes[k]
        padded = self.stacks[stack][place]
        ground, unit = padded.problem.geometry.ground, padded.problem.geometry.unit
        costs = frozen(np.ascontiguousarray(ground.x[:n, :m]))
        geometry = Geometry(
            of_matrix(costs, ground.scale), unit, forbids=bool(costs.max() == np.inf)
        )
        own = dataclasses.replace(padded, problem=padded.problem._replace(geometry=geometry))
        if stays := getattr(padded, "stays", None):
            vars(own)["stays"] = stays[0][:n], stays[1][:m]
        return own


class RaggedBatch(TransportBatch):
    """What has an axis of bins is a tuple here, with an array for each problem."""

    _stored_as, _version = "ragged batch", 1
    _solutions: Any

    def _each(self, field: str) -> tuple[Any, ...]:
        return tuple(getattr(result, field) for result in self)

    @functools.cached_property
    def plan(self) -> tuple[Floats, ...]:  # type: ignore[override]
        return self._each("plan")

    @functools.cached_property
    def potentials(self) -> tuple[Any, Any]:
        return tuple(zip(*self._each("potentials"), strict=True))  # type: ignore[return-value]

    @functools.cached_property
    def marginals(self) -> tuple[Any, Any]:
        return tuple(zip(*self._each("marginals"), strict=True))  # type: ignore[return-value]

    @functools.cached_property
    def gap(self) -> Floats | None:
        is_exact = isinstance(self._solutions.stacks[0], Trees)
        return frozen(np.array(self._each("gap"))) if is_exact else None

    def push(self, shares: Any) -> tuple[Floats, ...]:  # type: ignore[override]
        given = _for_each(shares, "shares", len(self))
        return tuple(result.push(own) for result, own in zip(self, given, strict=True))

    def map(self, values: Any) -> tuple[Floats, ...]:  # type: ignore[override]
        given = _for_each(values, "values", len(self))
        return tuple(result.map(own) for result, own in zip(self, given, strict=True))

    def _detached(self) -> TransportBatch:
        return self

    def __repr__(self) -> str:
        return f"TransportBatch(<{len(self)} of many sizes>, converged={self.converged.all()})"


def is_ragged(costs: object) -> bool:
    """Whether it is a list of matrices of more than one shape."""
    if not isinstance(costs, list | tuple):
        return False
    shapes = (getattr(one, "shape", None) or _listed_shape(one) for one in costs)
    first = next(shapes, None)
    return any(shape != first for shape in shapes)


def _listed_shape(rows: object) -> tuple[int, ...]:
    is_matrix = isinstance(rows, list | tuple) and rows and hasattr(rows[0], "__len__")
    return (len(rows), len(rows[0])) if is_matrix else ()  # type: ignore[arg-type,index]


def _for_each(given: Any, name: str, count: int) -> Iterable[Any]:
    if not hasattr(given, "__len__") or len(given) != count:
        raise ValueError(f"{name} must be a list with an entry for each of the {count} problems")
    return given


def _vectors(given: Any, name: str, sizes: Ints) -> Iterator[np.ndarray | float]:
    """For each problem, a value for each bin. None is uniform, and a number serves all bins."""
    is_shared = given is None or (name != "a" and name != "b" and np.isscalar(given))
    each = [given] * sizes.size if is_shared else _for_each(given, name, sizes.size)
    for k, (one, size) in enumerate(zip(each, sizes.tolist(), strict=True)):
        if one is None or is_shared:
            yield 1 / size if one is None else one
        elif (array := inputs.real_array(one, f"{name}[{k}]")).shape != (size,):
            raise ValueError(f"{name}[{k}] has shape {array.shape}, but costs[{k}] needs ({size},)")
        else:
            yield array


def _matrix(a: Any, b: Any, costs: Any, k: int) -> np.ndarray:
    """Those of problem k, whose labels must agree with its weights'."""
    matrix = inputs.real_array(costs, name := f"costs[{k}]", inputs.ABSENT_MOVES)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"{name} must be a matrix, but has shape {matrix.shape}")
    labels = () if matrix is costs else labelling.of(costs, name)
    for weights, own, side in zip((a, b), labels, "ab", strict=False):
        if weights is not None:
            labelling.require_order(labelling.own(weights[k]), f"{side}[{k}]", (own,), name)
    return matrix


def solve_ragged(
    solve: SolveStack, a: Any, b: Any, costs: Any, unmatched: object, padding: float
) -> TransportBatch:
    """``solve(a, b, costs, unmatched, numbers)`` each stack, whose costs have this `padding`."""
    matrices = [_matrix(a, b, one, k) for k, one in enumerate(costs)]
    shapes = np.array([one.shape for one in matrices], np.int64)
    prices = () if unmatched is None else sides_of(unmatched)
    named = zip((a, b, *prices), ("a", "b", "unmatched[0]", "unmatched[1]"), strict=False)
    vectors = [list(_vectors(one, name, shapes[:, k % 2])) for k, (one, name) in enumerate(named)]
    bits = np.maximum(np.frexp(shapes - 1)[1], _SMALLEST)
    places = np.c_[np.unique(64 * bits[:, 0] + bits[:, 1], return_inverse=True)[1], 0 * bits[:, 0]]
    parts, members = [], [np.flatnonzero(places[:, 0] == k) for k in range(places[:, 0].max() + 1)]
    for own in members:
        places[own, 1], shape = np.arange(own.size), shapes[own].max(axis=0)
        stack = np.full((own.size, *shape), padding)
        rows = [np.zeros((own.size, shape[k % 2])) for k in range(len(vectors))]
        for place, k in enumerate(own.tolist()):
            n, m = size = matrices[k].shape
            stack[place, :n, :m] = matrices[k]
            for side, (padded, given) in enumerate(zip(rows, vectors, strict=True)):
                padded[place, : size[side % 2]] = given[k]
        parts.append(solve(rows[0], rows[1], stack, tuple(rows[2:]) or None, own))
    order = np.concatenate(members).argsort()
    fields: list[Any] = [
        np.concatenate([getattr(x, name) for x in parts])[order] for name in _FIELDS
    ]
    fields.append(_Stacks(tuple(part._solutions for part in parts), places, shapes))
    return RaggedBatch(*fields)
