"""Batches of values in one parallel call, with gradients for the arguments that are tensors."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fastot._gradients.adapter import backend_of
from fastot._gradients.backend import Operands, T, Values
from fastot._gradients.paired import Paired, Wanted
from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import Entropic, Exact
from fastot._matrix.pairwise import paired
from fastot._metrics.batch.solve import solve_stack
from fastot._metrics.metrics import Metric
from fastot._model import inputs
from fastot._model.distances import NO_GRADIENT, Distance, Named


class _Input(NamedTuple):
    """Some of a collection's weights or points."""

    given: object
    kind: Literal["weights", "points", "prices"]  # the field of a `Gradient`
    first: int  # the item that it starts at
    items: int


def plain(value: T) -> T | np.ndarray:
    return backend_of(value).numpy(value)


def parts_of(X: Any) -> tuple[Any, ...]:
    """The points, the weights and the prices of a cloud, or of a stack of them."""
    return (*X, None)[:3] if isinstance(X, tuple) and len(X) in (2, 3) else (X, None, None)


def constant_prices(unmatched: Any) -> Any:
    if isinstance(unmatched, tuple):
        return tuple(map(constant_prices, unmatched))
    if getattr(unmatched, "requires_grad", False):
        raise NotImplementedError(
            'unmatched has no gradient here; detach it, or use paired with unmatched="own"'
        )
    return plain(unmatched)


def read_clouds(X: object, name: str) -> tuple[list, list[_Input]]:
    """The items as `fastot.paired` takes them, and the inputs that they are made of."""
    if isinstance(X, list):
        items = [tuple(map(plain, item)) if isinstance(item, tuple) else plain(item) for item in X]
        return items, [part for k, item in enumerate(X) for part in _inputs(item, k, 1)]
    at, held, prices = parts_of(X)
    points = inputs.floats(plain(at), name)
    if points.ndim != 3 or 0 in points.shape[1:]:
        raise ValueError(
            f"{name} has shape {points.shape}, but under a named cost X and Y must both be one "
            "cloud of shape (n, d), or both B clouds: of shape (B, n, d), or in a list"
        )
    count, n, _ = points.shape
    weights = np.full((count, n), 1 / n) if held is None else plain(held)
    if np.shape(weights) != (count, n):
        raise ValueError(f"the weights of {name} have shape {np.shape(weights)}, not {count, n}")
    others = () if prices is None else (np.broadcast_to(plain(prices), (count, n)),)
    if prices is not None and backend_of(prices).tracks and prices.shape != (count, n):
        raise ValueError(f"the prices of {name} have shape {tuple(prices.shape)}, not {count, n}")
    return list(zip(points, weights, *others, strict=True)), _inputs(X, 0, count)


def _inputs(X: object, first: int, count: int) -> list[_Input]:
    kinds: Any = "points", "weights", "prices"
    return [_Input(part, kind, first, count) for part, kind in zip(parts_of(X), kinds, strict=True)]


def _read_histograms(X: Any, name: str) -> tuple[list | Values, list[_Input]]:
    if isinstance(X, list | tuple):
        return list(map(plain, X)), [_Input(item, "weights", k, 1) for k, item in enumerate(X)]
    return plain(X), [_Input(X, "weights", 0, len(X))] if backend_of(X).tracks and X.ndim else []


def paired_losses(X: object, Y: object, metric: Metric, n_jobs: int | None) -> Values:
    """`fastot.torch.paired` for two collections."""
    read = read_clouds if isinstance(metric.cost, Named) else _read_histograms
    (x, x_parts), (y, y_parts) = read(X, "X"), read(Y, "Y")
    tracked = [
        (side, part)
        for side, parts in enumerate((x_parts, y_parts))
        for part in parts
        if backend_of(part.given).tracks
    ]
    if not tracked:
        return paired(x, y, metric=metric, n_jobs=n_jobs, progress=False)
    moves_points = (getattr(p.given, "requires_grad", 0) for _, p in tracked if p.kind == "points")
    if isinstance(metric.cost, Distance) and callable(metric.cost.name) and any(moves_points):
        raise NotImplementedError(NO_GRADIENT)
    solved, tensors = Paired(metric, x, y, n_jobs), [part.given for _, part in tracked]

    def backward(by_values: Floats, needed: tuple[bool, ...]) -> list[Floats]:
        parts = [one for one, is_needed in zip(tracked, needed, strict=True) if is_needed]
        sides = ({side for side, part in parts if part.kind == kind} for kind in Wanted._fields)
        gradient = solved.gradient(by_values, Wanted(*sides))
        slopes = (
            getattr(gradient, part.kind)[solved.span(side, part.first, part.items)]
            for side, part in tracked
        )
        # One price may serve a whole cloud.
        return [x if own.ndim else x.sum() for x, own in zip(slopes, tensors, strict=True)]  # type: ignore[attr-defined]

    return backend_of(*tensors).attach(solved.values, backward, *tensors)


def stack_losses(
    solver: Exact | Entropic,
    given: Operands,
    normalize: bool,
    n_jobs: int | None,
    unmatched: Any = None,
) -> Values:
    """The objectives of a stack of problems."""
    a, b, costs = map(plain, given)
    result = solve_stack(solver, a, b, costs, normalize, n_jobs, False, unmatched)
    return backend_of(*given).field(result, "objective", solver, given, normalize)


def stacked(values: Sequence[Values], shape: tuple[int, ...]) -> Values:
    """One argument of several calls, each broadcast to `shape`."""
    xp = backend_of(*values).xp
    stack = xp.stack([xp.broadcast_to(value, shape) for value in values])
    return stack.view(values[0].dtype) if type(values[0]) is np.ndarray else stack
