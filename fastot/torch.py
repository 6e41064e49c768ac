"""Transport losses for PyTorch, with exact gradients. Needs ``fastot[torch]``.

The gradients are those of the returned value at the solution, so no iteration is unrolled or kept.
Results take the dtype and the device of the input. The solves run in float64 on the CPU.
"""

import functools
import inspect
import math
from typing import Any

import numpy as np

from fastot._runtime import extras as _extras

_extras.load("torch", "torch")

import torch  # noqa: E402

from fastot._entropic.options import Penalty  # noqa: E402
from fastot._gradients import bridge as _bridge  # noqa: E402, F401 - before any code is traced
from fastot._gradients import losses as _losses  # noqa: E402
from fastot._gradients.adapter import Given, Many, backend_of, takes_tensors  # noqa: E402
from fastot._gradients.paired import Paired  # noqa: E402
from fastot._kernels.model.solvers import MAX_ITER  # noqa: E402
from fastot._metrics.batch.solve import read_any_solver  # noqa: E402
from fastot._metrics.gromov import Gromov  # noqa: E402
from fastot._metrics.metrics import EMD, Metric, Sinkhorn, require_metric  # noqa: E402
from fastot._metrics.sliced import Sliced  # noqa: E402
from fastot._model import inputs  # noqa: E402
from fastot._model.costs import Grid, Points, Structured  # noqa: E402
from fastot._model.distances import Distance, Named, read_distance  # noqa: E402
from fastot._model.sparse_costs import Graph, Moves  # noqa: E402
from fastot._solvers.emd import borrowing_emd  # noqa: E402
from fastot._solvers.sinkhorn import sinkhorn  # noqa: E402

__all__ = ["match", "paired", "solve"]

_ABSENT = (
    "pass Moves(costs) if the entries of a SciPy matrix are the only moves, or Graph(costs) if "
    "they are edges. fastot.compat.solve takes those of a sparse tensor as the only moves, with "
    "their gradients. For a batch, pass a dense array with np.inf for no move"
)

for _kind in (
    Distance,
    Grid,
    Points,
    Moves,
    Graph,
    EMD,
    Sinkhorn,
    Sliced,
):  # A compiled function may make them.
    _kind.__init__ = torch.compiler.disable(_kind.__init__)  # type: ignore[method-assign]


def _by_name(function: Any, calls: list[Given], *names: str) -> tuple[list[Any], Any]:
    """The values of some arguments in all calls, and a call with their other arguments."""
    bound = [inspect.signature(function).bind(*args, **more).arguments for args, more in calls]
    values = [[one.pop(name) for one in bound] for name in names]
    return values, lambda *given: function.__wrapped__(*given, **bound[0])


def _are_single(X: Any, Y: Any, metric: Metric) -> bool:
    points = (_losses.points_and_weights(side)[0] for side in (X, Y))
    return isinstance(metric.cost, Named) and all(getattr(x, "ndim", 0) in (1, 2) for x in points)


def _many_pairs(calls: list[Given]) -> list[Any]:
    (X, Y), solved = _by_name(paired, calls, "X", "Y")
    metric = require_metric(calls[0][1]["metric"])
    if _are_single(X[0], Y[0], metric):
        return list(solved(X, Y))

    def items(one: Any) -> Any:
        if isinstance(metric.cost, Named) and not isinstance(one, list):
            points, weights = _losses.points_and_weights(one)
            _losses.read_clouds(one, "each batch")  # for its checks
            return points if weights is None else zip(points, weights, strict=True)
        return one

    return list(
        solved(*([item for one in side for item in items(one)] for side in (X, Y))).reshape(
            len(calls), -1
        )
    )


def _many_solves(calls: list[Given]) -> list[Any]:
    (a, b, costs), solved = _by_name(solve, calls, "a", "b", "costs")
    if isinstance(costs[0], Structured) or inputs.is_sparse(_losses.plain(costs[0])):
        return list(map(solved, a, b, costs))
    *batch, n, m = np.shape(costs[0])
    shapes = zip((a, b, costs), ((n,), (m,), (n, m)), strict=True)
    stacks = (
        side[0] if side[0] is None else _losses.stacked(side, (*batch, *shape)).reshape(-1, *shape)
        for side, shape in shapes
    )
    return list(solved(*stacks).reshape(len(calls), *batch))


def _many_matches(calls: list[Given]) -> list[Any]:
    (x, y), solved = _by_name(match, calls, "x", "y")
    shape = _matched_shape(np.shape(x[0]), np.shape(y[0]))
    both = (
        np.reshape(
            list(map(_losses.plain, side)), (len(calls) * math.prod(shape[:-1]), shape[-1], -1)
        )
        for side in (x, y)
    )
    return list(solved(*both).reshape(len(calls), *shape))


def _matched_shape(x: tuple[int, ...], y: tuple[int, ...]) -> tuple[int, ...]:
    if x != y or not 1 <= len(x) <= 3 or 0 in x:
        raise ValueError(
            f"x and y must both have one shape, (n, d) or (B, n, d), not {tuple(x)} and "
            f"{tuple(y)}; flatten images with x.flatten(1), or use emd for unequal sizes"
        )
    return x[:2] if len(x) == 3 else x[:1]


@functools.partial(takes_tensors, many=Many(_many_pairs, ("X", "Y")), always=True)
def paired(X: Any, Y: Any, *, metric: Metric, n_jobs: int | None = None) -> torch.Tensor:
    """The metric between ``X[i]`` and ``Y[i]`` for each i, in one parallel call.

    Gradients reach the items' points and weights. No dense plan is kept for them.

    Parameters
    ----------
    X, Y : collections of B items
        On the bins of a cost, (B, bins) or (B, *grid) weights. If the cost is only a distance,
        (B, n, d) points, a tuple of those and (B, n) weights, or a list of clouds of any sizes.
        Two single clouds of shape (n, d), or (n,) on a line, need no axis for the batch.
    metric : EMD, Sinkhorn or Sliced
        With `sweeps`, a Sinkhorn metric has no gradient, and asking for one raises `ValueError`.
    n_jobs : int, optional
        As in `fastot.paired`.

    Returns
    -------
    Tensor, shape (B,), or () for two single clouds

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
    if _are_single(X, Y, require_metric(metric)):
        return _losses.paired_losses([X], [Y], metric, n_jobs)[0]
    return _losses.paired_losses(X, Y, metric, n_jobs)


@functools.partial(takes_tensors, many=Many(_many_solves, ("a", "b", "costs")), always=True)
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
    costs : Tensor of shape (n, m) or (B, n, m), or Grid, Points, Moves or Graph
        The last four are constants, and pose one problem.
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
    a_has, b_has = _losses.plain(a), _losses.plain(b)
    given = _losses.plain(costs)
    if not isinstance(given, Structured):
        given = inputs.real_array(given, "costs", _ABSENT)
        if given.ndim != 2:
            return _losses.stack_losses(solver, (a, b, costs), normalize, n_jobs)
    if reg is None:
        result = borrowing_emd(a_has, b_has, given, mass, normalize, n_jobs)
    else:
        entropic: Any = {"reg": reg, "tol": tol, "max_iter": max_iter, "unbalanced": unbalanced}
        result = sinkhorn(a_has, b_has, given, **entropic, normalize=normalize, n_jobs=n_jobs)
    return backend_of(a, b, costs).objective(result, solver, (a, b, costs), normalize)


@functools.partial(takes_tensors, many=Many(_many_matches, ("x", "y")), always=True)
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
    sources, targets = inputs.floats(_losses.plain(x), "x"), inputs.floats(_losses.plain(y), "y")
    shape = _matched_shape(sources.shape, targets.shape)
    inputs.require_finite(sources, "x")
    inputs.require_finite(targets, "y")
    count, n = (1, *shape)[-2:]
    X, Y = (
        _losses.read_clouds(points.reshape(count, n, -1), "x")[0] for points in (sources, targets)
    )
    exact = EMD(read_distance(metric, "metric"))
    solved, order = Paired(exact, X, Y, n_jobs), np.empty(count * n, np.int64)
    if solved.on_lines:
        rows, columns = solved.pairs.geometry.ground.x.reshape(2, count, n).argsort(kind="stable")
        np.put_along_axis(order.reshape(count, n), rows, columns, 1)
    else:
        _, tails, heads, shares = solved.solved[0].arcs()
        tails, heads = (ends[shares > 0.5 / n] for ends in (tails, heads))  # The rest is rounding.
        order[np.minimum(tails, heads)] = np.maximum(tails, heads) % n
    return order.reshape(shape)
