"""Transport losses for PyTorch, with exact gradients. Needs ``fastot[torch]``.

The gradients are those of the returned value at the solution, so no iteration is unrolled or kept.
Results take the dtype and the device of the input. The solves run in float64 on the CPU.
"""

# ruff: noqa: E402 - Without PyTorch, the error must come from `extras`.

import functools
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from fastot._runtime import extras as _extras

_extras.load("torch", "torch")

import torch

from fastot._entropic.options import Penalty
from fastot._gradients import bridge as _bridge  # noqa: F401 - before any code is traced
from fastot._gradients import losses as _losses
from fastot._gradients.adapter import backend_of, takes_tensors
from fastot._gradients.backend import Operands, Values
from fastot._gradients.calls import Many
from fastot._gradients.paired import Paired
from fastot._kernels.model.solvers import MAX_ITER
from fastot._metrics.batch.solve import read_any_solver
from fastot._metrics.exact import EMD
from fastot._metrics.gromov import Gromov
from fastot._metrics.metrics import Metric, Sinkhorn, require_metric
from fastot._metrics.sliced import Sliced
from fastot._model import inputs
from fastot._model.costs import Cost, Grid, Points, Structured
from fastot._model.distances import Distance, Named, read_distance
from fastot._model.sparse_costs import Graph, Moves
from fastot._model.staying import Unmatched
from fastot._solvers.emd import borrowing_emd
from fastot._solvers.sinkhorn import sinkhorn

__all__ = ["match", "paired", "solve"]

_ABSENT = (
    "pass Moves(costs) if the entries of a SciPy matrix are the only moves, or Graph(costs) if "
    "they are edges. fastot.compat.solve takes those of a sparse tensor as the only moves, with "
    "their gradients. For a batch, pass a dense array with np.inf for no move"
)

# A compiled function may make these.
for _kind in Distance, Grid, Points, Moves, Graph, EMD, Sinkhorn, Sliced:
    _kind.__init__ = torch.compiler.disable(_kind.__init__)  # type: ignore[method-assign]


def _are_single(X: object, Y: object, metric: Metric) -> bool:
    points = (_losses.parts_of(side)[0] for side in (X, Y))
    return isinstance(metric.cost, Named) and all(getattr(x, "ndim", 0) in (1, 2) for x in points)


def _many_pairs(solved: functools.partial, X: list, Y: list) -> Values:
    metric = require_metric(solved.keywords["metric"])
    if _are_single(X[0], Y[0], metric):
        return solved(X, Y)

    def items(one: Iterable[object]) -> Iterable[object]:
        if isinstance(metric.cost, Named) and not isinstance(one, list):
            _losses.read_clouds(one, "each batch")  # for its checks
            if not isinstance(one, tuple):
                return one
            return zip(*([None] * len(one[0]) if x is None else x for x in one), strict=True)
        return one

    both = ([item for one in side for item in items(one)] for side in (X, Y))
    return solved(*both).reshape(len(X), -1)


def _many_solves(solved: functools.partial, a: list, b: list, costs: list) -> Iterable[Values]:
    if isinstance(costs[0], Structured) or inputs.is_sparse(_losses.plain(costs[0])):
        return map(solved, a, b, costs)
    *batch, n, m = np.shape(costs[0])
    shapes = zip((a, b, costs), ((n,), (m,), (n, m)), strict=True)
    stacks = (
        None if side[0] is None else _losses.stacked(side, (*batch, *shape)).reshape(-1, *shape)
        for side, shape in shapes
    )
    return solved(*stacks).reshape(len(costs), *batch)


def _many_matches(solved: functools.partial, x: list, y: list) -> Values:
    shape = _matched_shape(np.shape(x[0]), np.shape(y[0]))
    stack = len(x) * math.prod(shape[:-1]), shape[-1], -1
    both = (np.reshape(list(map(_losses.plain, side)), stack) for side in (x, y))
    return solved(*both).reshape(len(x), *shape)


def _matched_shape(x: tuple[int, ...], y: tuple[int, ...]) -> tuple[int, ...]:
    if x != y or not 1 <= len(x) <= 3 or 0 in x:
        raise ValueError(
            f"x and y must both have one shape, (n, d) or (B, n, d), not {tuple(x)} and "
            f"{tuple(y)}; flatten images with x.flatten(1), or use emd for unequal sizes"
        )
    return x[:2] if len(x) == 3 else x[:1]


@functools.partial(takes_tensors, many=Many(_many_pairs, ("X", "Y")), always=True)
def paired(X: object, Y: object, *, metric: Metric, n_jobs: int | None = None) -> torch.Tensor:
    """The metric between ``X[i]`` and ``Y[i]`` for each i, in one parallel call.

    Gradients reach the items' points and weights, and the prices that clouds bring.
    No dense plan is kept for them.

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
    a: ArrayLike | None,
    b: ArrayLike | None,
    costs: Cost,
    reg: float | None = None,
    *,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    unbalanced: Penalty = None,
    mass: float | str | None = None,
    unmatched: Unmatched = None,
    normalize: bool = False,
    n_jobs: int | None = None,
) -> torch.Tensor:
    """The objective of one problem or of a batch, with gradients for `a`, `b` and `costs`.

    Parameters
    ----------
    a, b : Tensor of shapes (n,) and (m,), or (B, n) and (B, m), or None
    costs : Tensor of shape (n, m) or (B, n, m), or Grid, Points, Moves or Graph
        The last four are constants, and pose one problem.
    reg, tol, max_iter, unbalanced, mass, unmatched, normalize, n_jobs
        As in `fastot.solve_batch`. Without `reg`, the solves are exact. Prices are constants.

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
    solver = read_any_solver(reg, tol, max_iter, None, unbalanced, mass, unmatched)
    unmatched = _losses.constant_prices(unmatched)
    given = Operands(a, b, costs)
    a, b, costs = _losses.plain(a), _losses.plain(b), _losses.plain(costs)
    if not isinstance(costs, Structured):
        costs = inputs.real_array(costs, "costs", _ABSENT)
        if costs.ndim != 2:
            return _losses.stack_losses(solver, given, normalize, n_jobs, unmatched)
    if reg is None:
        result = borrowing_emd(a, b, costs, mass, normalize, n_jobs, unmatched=unmatched)
    else:
        entropic = functools.partial(sinkhorn, tol=tol, max_iter=max_iter, unbalanced=unbalanced)
        result = entropic(a, b, costs, reg, normalize=normalize, n_jobs=n_jobs)
    return backend_of(*given).field(result, "objective", solver, given, normalize)


@functools.partial(takes_tensors, many=Many(_many_matches, ("x", "y")), always=True)
def match(
    x: ArrayLike, y: ArrayLike, *, metric: Named = "sqeuclidean", n_jobs: int | None = None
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
