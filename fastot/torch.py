"""Transport losses for PyTorch, with exact gradients. Needs ``fastot[torch]``.

The gradients are those of the returned value at the solution, so no iteration is unrolled or kept.
Results take the dtype and the device of the input. The solves run in float64 on the CPU.
"""

from typing import Any, NamedTuple

import numpy as np

from fastot._runtime import extras as _extras

_extras.load("torch", "torch")

import torch  # noqa: E402

from fastot._entropic.options import Penalty  # noqa: E402
from fastot._gradients.paired import Paired, Wanted  # noqa: E402
from fastot._gradients.tensors import Tensors, numpy, refuse_tangent  # noqa: E402
from fastot._kernels.base.types import Floats  # noqa: E402
from fastot._kernels.model.solvers import MAX_ITER  # noqa: E402
from fastot._matrix.pairwise import paired as paired_values  # noqa: E402
from fastot._metrics.batch.solve import read_any_solver, solve_stack  # noqa: E402
from fastot._metrics.gromov import Gromov  # noqa: E402
from fastot._metrics.metrics import EMD, Metric, require_metric  # noqa: E402
from fastot._model import inputs  # noqa: E402
from fastot._model.distances import Named, read_distance  # noqa: E402
from fastot._solvers.emd import borrowing_emd  # noqa: E402
from fastot._solvers.sinkhorn import sinkhorn  # noqa: E402

__all__ = ["match", "paired", "solve"]


class _Part(NamedTuple):
    """Some of a collection's weights or points."""

    given: Any
    kind: int  # the field of a `Gradient`: 0 for weights, 1 for points
    first: int  # the item that it starts at
    items: int


def _clouds(X: Any, name: str) -> tuple[list[Any], list[_Part]]:
    """The items as `fastot.paired` takes them, and their parts."""
    if isinstance(X, list):
        both = [item if isinstance(item, tuple) else (item,) for item in X]
        items = [tuple(map(numpy, item)) if isinstance(item, tuple) else numpy(item) for item in X]
        return items, [
            _Part(part, kind, k, 1)
            for k, item in enumerate(both)
            for part, kind in zip(item, (1, 0), strict=False)
        ]
    at, held = X if isinstance(X, tuple) and len(X) == 2 else (X, None)
    points = inputs.floats(numpy(at), name)
    if points.ndim != 3 or 0 in points.shape[1:]:
        raise ValueError(
            f"{name} has shape {points.shape}, but under a named cost it must be B clouds of shape "
            f"(B, n, d), or a list of clouds; for a single cloud pass {name}[None]"
        )
    count, n, _ = points.shape
    weights = np.full((count, n), 1 / n) if held is None else numpy(held)
    if np.shape(weights) != (count, n):
        raise ValueError(f"the weights of {name} have shape {np.shape(weights)}, not {count, n}")
    items = list(zip(points, weights, strict=True))
    return items, [_Part(at, 1, 0, count), _Part(held, 0, 0, count)]


def _histograms(X: Any, name: str) -> tuple[Any, list[_Part]]:
    if isinstance(X, list | tuple):
        return list(map(numpy, X)), [_Part(item, 0, k, 1) for k, item in enumerate(X)]
    return numpy(X), [_Part(X, 0, 0, len(X))] if isinstance(X, torch.Tensor) and X.ndim else []


def _refuse_tangents(*arguments: Any) -> None:
    for argument in arguments:
        refuse_tangent(argument)
        if isinstance(argument, list | tuple):
            _refuse_tangents(*(part for part in argument if not isinstance(part, float | int)))


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled()


def paired(X: Any, Y: Any, *, metric: Metric, n_jobs: int | None = None) -> torch.Tensor:
    """The metric between ``X[i]`` and ``Y[i]`` for each i, in one parallel call.

    Gradients reach the items' points and weights. No dense plan is kept for them.

    Parameters
    ----------
    X, Y : collections of B items
        On the bins of a cost, (B, bins) or (B, *grid) weights. If the cost is only a distance,
        (B, n, d) points, a tuple of those and (B, n) weights, or a list of clouds of any sizes.
    metric : EMD, Sinkhorn or Sliced
        With `sweeps`, a Sinkhorn metric has no gradient, and asking for one raises `ValueError`.
    n_jobs : int, optional
        As in `fastot.paired`.

    Returns
    -------
    Tensor, shape (B,)

    Examples
    --------
    >>> import torch, fastot, fastot.torch
    >>> x = torch.tensor([[[0.0, 0.0], [1.0, 0.0]]], requires_grad=True)
    >>> loss = fastot.torch.paired(x, x.detach().flip(1) + 2, metric=fastot.EMD("sqeuclidean"))
    >>> loss.sum().backward()
    >>> loss.tolist(), x.grad.tolist()
    ([8.0], [[[-2.0, -2.0], [-2.0, -2.0]]])
    """
    if isinstance(metric, Gromov):
        raise TypeError(
            "fastot.torch.paired has no gradients for Gromov; use "
            "fastot.compat.gromov.gromov_wasserstein2, which has them"
        )
    read = _clouds if isinstance(require_metric(metric).cost, Named) else _histograms
    _refuse_tangents(X, Y)
    (x, x_parts), (y, y_parts) = read(X, "X"), read(Y, "Y")
    tensors = Tensors(*(part.given for part in x_parts + y_parts))
    tracked = [
        (side, part)
        for side, parts in enumerate((x_parts, y_parts))
        for part in parts
        if _needs_gradient(part.given)
    ]
    if not tracked:
        return tensors.result(paired_values(x, y, metric=metric, n_jobs=n_jobs, progress=False))
    solved = Paired(metric, x, y, n_jobs)

    def backward(by_values: Floats, needed: tuple[bool, ...]) -> list[Floats]:
        kinds = {(part.kind, side) for side, part in tracked}
        wanted = Wanted(*(((kind, 0) in kinds, (kind, 1) in kinds) for kind in (0, 1)))
        gradient, found = solved.gradient(by_values, wanted), []
        for side, (_, kind, first, count) in tracked:
            starts = solved.starts[side * by_values.size + first :]
            found.append(gradient[kind][starts[0] : starts[count]])
        return found

    return tensors.attach(solved.values, backward, *(part.given for _, part in tracked))


def solve(
    a: Any,
    b: Any,
    costs: Any,
    reg: float | None = None,
    *,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    unbalanced: Penalty = None,
    mass: float | None = None,
    normalize: bool = False,
    n_jobs: int | None = None,
) -> torch.Tensor:
    """The objective of one problem or of a batch, with gradients for `a`, `b` and `costs`.

    Parameters
    ----------
    a, b : Tensor of shapes (n,) and (m,), or (B, n) and (B, m), or None
    costs : Tensor, shape (n, m) or (B, n, m)
    reg, tol, max_iter, unbalanced, mass, normalize, n_jobs
        As in `fastot.solve_batch`. Without `reg`, the solves are exact.

    Returns
    -------
    Tensor, shape () or (B,)

    Examples
    --------
    >>> import torch, fastot.torch
    >>> costs = torch.tensor([[5.0, 1.0], [3.0, 5.0]], requires_grad=True)
    >>> fastot.torch.solve(None, None, costs).backward()
    >>> costs.grad.tolist()  # the plan
    [[0.0, 0.5], [0.5, 0.0]]
    """
    solver = read_any_solver(reg, tol, max_iter, None, unbalanced, mass)
    _refuse_tangents(a, b, costs)
    a_has, b_has = numpy(a), numpy(b)
    given = inputs.real_array(numpy(costs), "costs", inputs.ABSENT_MOVES)
    entropic: Any = {"reg": reg, "tol": tol, "max_iter": max_iter, "unbalanced": unbalanced}
    result: Any
    if given.ndim != 2:
        result = solve_stack(solver, a_has, b_has, given, normalize, n_jobs, False)
    elif reg is None:
        result = borrowing_emd(a_has, b_has, given, mass, normalize, n_jobs)
    else:
        result = sinkhorn(a_has, b_has, given, **entropic, normalize=normalize, n_jobs=n_jobs)
    return Tensors(costs, a, b).objective(result, solver, (a, b, costs), normalize)


def match(
    x: Any, y: Any, *, metric: Named = "sqeuclidean", n_jobs: int | None = None
) -> torch.Tensor:
    """The order of `y` that pairs it with `x` at the least total cost: ``y[match(x, y)]``.

    Parameters
    ----------
    x, y : Tensor, shape (n, d), or (n,) on a line, or (B, n, d) for B pairs of clouds
        Flatten images first, as with ``x.flatten(1)``.
    metric : str or Distance
    n_jobs : int, optional
        As in `fastot.paired`.

    Returns
    -------
    Tensor of int64, shape (n,) or (B, n)

    Examples
    --------
    >>> import torch, fastot.torch
    >>> fastot.torch.match(torch.tensor([[0.0, 0], [5, 5]]), torch.tensor([[6.0, 5], [1, 0]]))
    tensor([1, 0])
    """
    sources, targets = inputs.floats(numpy(x), "x"), inputs.floats(numpy(y), "y")
    if sources.shape != targets.shape or not 1 <= sources.ndim <= 3 or not sources.size:
        raise ValueError(
            f"x and y must both have one shape, (n, d) or (B, n, d), not {sources.shape} and "
            f"{targets.shape}; flatten images with x.flatten(1), or use emd for unequal sizes"
        )
    inputs.require_finite(sources, "x")
    inputs.require_finite(targets, "y")
    shape = sources.shape[:2] if sources.ndim == 3 else sources.shape[:1]
    count, n = (1, *shape)[-2:]
    X, Y = (_clouds(points.reshape(count, n, -1), "x")[0] for points in (sources, targets))
    exact = EMD(read_distance(metric, "metric"))
    solved, order = Paired(exact, X, Y, n_jobs), np.empty(count * n, np.int64)
    if solved.on_lines:
        rows, columns = solved.pairs.geometry.ground.x.reshape(2, count, n).argsort(kind="stable")
        np.put_along_axis(order.reshape(count, n), rows, columns, 1)
    else:
        _, tails, heads, shares = solved.solved[0].arcs()
        tails, heads = (ends[shares > 0.5 / n] for ends in (tails, heads))  # The rest is rounding.
        order[np.minimum(tails, heads)] = np.maximum(tails, heads) % n
    return torch.from_numpy(order.reshape(shape)).to(Tensors(y, x).device)
