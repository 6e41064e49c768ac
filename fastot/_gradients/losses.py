"""Batches of values in one parallel call, with gradients for the arguments that are tensors."""

from typing import Any, NamedTuple

import numpy as np

from fastot._gradients.adapter import backend_of
from fastot._gradients.paired import Paired, Wanted
from fastot._kernels.base.types import Floats
from fastot._kernels.model.solvers import Entropic, Exact
from fastot._matrix.pairwise import paired
from fastot._metrics.batch.solve import solve_stack
from fastot._metrics.metrics import Metric
from fastot._model import inputs
from fastot._model.distances import Named


class _Part(NamedTuple):
    """Some of a collection's weights or points."""

    given: Any
    kind: int  # the field of a `Gradient`: 0 for weights, 1 for points
    first: int  # the item that it starts at
    items: int


def plain(value: Any) -> Any:
    return backend_of(value).numpy(value)


def points_and_weights(X: Any) -> tuple[Any, Any]:
    return X if isinstance(X, tuple) and len(X) == 2 else (X, None)


def read_clouds(X: Any, name: str) -> tuple[list[Any], list[_Part]]:
    """The items as `fastot.paired` takes them, and their parts."""
    if isinstance(X, list):
        both = [item if isinstance(item, tuple) else (item,) for item in X]
        items = [tuple(map(plain, item)) if isinstance(item, tuple) else plain(item) for item in X]
        return items, [
            _Part(part, kind, k, 1)
            for k, item in enumerate(both)
            for part, kind in zip(item, (1, 0), strict=False)
        ]
    at, held = points_and_weights(X)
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
    items = list(zip(points, weights, strict=True))
    return items, [_Part(at, 1, 0, count), _Part(held, 0, 0, count)]


def _read_histograms(X: Any, name: str) -> tuple[Any, list[_Part]]:
    if isinstance(X, list | tuple):
        return list(map(plain, X)), [_Part(item, 0, k, 1) for k, item in enumerate(X)]
    return plain(X), [_Part(X, 0, 0, len(X))] if backend_of(X).tracks and X.ndim else []


def paired_losses(X: Any, Y: Any, metric: Metric, n_jobs: int | None) -> Any:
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
    solved, tensors = Paired(metric, x, y, n_jobs), [part.given for _, part in tracked]

    def backward(by_values: Floats, needed: tuple[bool, ...]) -> list[Floats]:
        kinds = {(part.kind, side) for side, part in tracked}
        wanted = Wanted(*(((kind, 0) in kinds, (kind, 1) in kinds) for kind in (0, 1)))
        gradient, found = solved.gradient(by_values, wanted), []
        for side, (_, kind, first, count) in tracked:
            starts = solved.starts[side * by_values.size + first :]
            found.append(gradient[kind][starts[0] : starts[count]])
        return found

    return backend_of(*tensors).attach(solved.values, backward, *tensors)


def stacked(values: Any, shape: tuple[int, ...]) -> Any:
    """One argument of several calls, each broadcast to `shape`."""
    if values[0] is None:
        return None
    xp = backend_of(*values).xp
    stack = xp.stack([xp.broadcast_to(value, shape) for value in values])
    return stack.view(values[0].dtype) if type(values[0]) is np.ndarray else stack


def stack_losses(
    solver: Exact | Entropic, problem: tuple[Any, Any, Any], normalize: bool, n_jobs: int | None
) -> Any:
    """The objectives of a stack of problems (a, b, costs)."""
    result = solve_stack(solver, *map(plain, problem), normalize, n_jobs, False)  # type: ignore[call-arg]
    return backend_of(*problem).objective(result, solver, problem, normalize)
