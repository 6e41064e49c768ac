"""Results as float64 tensors on the CPU, whose gradients come from the solutions.

Needs ``fastot[torch]``. Only `bridge` sees the caller's own tensors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from fastot._entropic.solution import GibbsPlan
from fastot._exact.lines import Lines
from fastot._gradients import objective, points, weights
from fastot._gradients.adjoint import Adjoint
from fastot._gradients.backend import NUMPY, Backend
from fastot._kernels.base.types import Floats
from fastot._kernels.exact.lines.line import GapCost
from fastot._model import inputs
from fastot._model.costs import Points, Structured
from fastot._model.transport import Transport
from fastot._model.weights import BFLOAT16
from fastot._runtime import memory

# From the gradient with respect to a result, and which inputs need theirs, to those gradients.
Backward = Callable[[Floats, tuple[bool, ...]], Sequence[Floats | None]]


def coalesced(tensor: Any) -> Any:
    """A sparse tensor in COO layout. Repeated entries add up, as its gradient assumes."""
    if tensor.ndim != 2 or tensor.dense_dim():
        raise TypeError(
            f"a sparse tensor must have two axes, both sparse, which this one of shape "
            f"{tuple(tensor.shape)} has not; pass its to_dense(), with inf for a forbidden move"
        )
    return tensor.to_sparse_coo().coalesce()


def numpy(value: Any) -> Any:
    """A tensor's numbers as an array. Anything else stays as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided:
        from scipy.sparse import coo_array

        listed = coalesced(value.detach().cpu())
        return coo_array((listed.values().double().numpy(), listed.indices().numpy()), value.shape)
    if value.dtype == torch.bfloat16:
        return value.detach().cpu().float().numpy().view(BFLOAT16)
    return value.detach().cpu().numpy(force=True)


def as_tensor(value: Any) -> Any:
    """It may share the memory of an array."""
    if inputs.is_sparse(value):
        rows, columns, values = NUMPY.entries(value)
        return TENSORS.listed(rows, columns, torch.tensor(values), value.shape)
    return torch.from_numpy(np.require(value, requirements=["C", "W"]))


class _Solved(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Any, backward: Backward, *given: Any) -> Any:
        ctx.backward_by_solution, ctx.shapes = backward, [getattr(x, "shape", ()) for x in given]
        return as_tensor(np.asarray(result, np.float64))

    @staticmethod
    def backward(ctx: Any, by_result: Any) -> tuple[Any, ...]:
        needed = ctx.needs_input_grad[2:]
        found = zip(
            ctx.backward_by_solution(numpy(by_result), needed), ctx.shapes, needed, strict=True
        )
        return (
            None,
            None,
            *(torch.tensor(x).reshape(shape) if on else None for x, shape, on in found),
        )


class _Balanced(torch.autograd.Function):
    """Between equal masses, a constant may pass from one side's gradient to the other's."""

    @staticmethod
    def forward(ctx: Any, a: Any, b: Any, centred: bool) -> tuple[Any, Any]:
        ctx.centred = centred
        both = a.clone(), b.clone()
        ctx.mark_non_differentiable(
            *(x for x, on in zip(both, ctx.needs_input_grad, strict=False) if not on)
        )
        return both

    @staticmethod
    def backward(ctx: Any, u: Any, v: Any) -> tuple[Any, ...]:
        n, m, total = len(u), len(v), 0.0  # what each histogram's gradient then sums to
        if all(ctx.needs_input_grad[:2]) and not ctx.centred:
            total = (u.sum() / n + v.sum() / m) / (1 / n + v[0].numel() / m)
        return u - u.mean() + total / n, v - v.mean(0) + total / m, None


def _by_weights(result: Any, solver: Any, normalized: bool) -> weights.Both:
    """`objective.by_weights` for a `Transport`, or stacked for a `TransportBatch`."""
    if isinstance(result, Transport):
        return objective.by_weights(solver, result._solution, normalized)
    u, v = (np.empty((len(result), size)) for size in result._shape[1:])
    for k, one in enumerate(result):
        u[k], v[k] = objective.by_weights(solver, one._solution, normalized)
    return u, v


class Tensors(Backend):
    xp, tracks = torch, True

    def numpy(self, value: Any) -> Any:
        return numpy(value)

    def array(self, value: Any, checked: Any = None) -> Any:
        if inputs.is_sparse(checked):
            return value.double() if isinstance(value, torch.Tensor) else as_tensor(checked)
        if isinstance(value, torch.Tensor) and value.numel():
            return (value if checked is None else value.reshape(checked.shape)).double()
        return torch.from_numpy(np.array(numpy(value) if checked is None else checked, np.float64))

    def precise(self, value: Any) -> Any:
        return value

    def balanced(self, a: Any, b: Any, centred: bool = False) -> tuple[Any, Any]:
        return _Balanced.apply(a, b, centred) if a.requires_grad or b.requires_grad else (a, b)

    def valued(self, formula: Any, value: float) -> Any:
        return value + (formula - formula.detach())

    def attach(self, result: Any, backward: Backward, *inputs: Any) -> Any:
        return _Solved.apply(result, backward, *inputs)

    def entries(self, matrix: Any) -> tuple[Any, Any, Any]:
        return *matrix.indices().numpy(), matrix.values()

    def listed(self, rows: Any, columns: Any, values: Any, shape: tuple[int, int]) -> Any:
        places = torch.from_numpy(np.array([rows, columns], np.int64))
        return torch.sparse_coo_tensor(places, values, shape, check_invariants=False).coalesce()

    def _attach_problem(self, result: Any, backward: Backward, a: Any, b: Any, costs: Any) -> Any:
        """`attach`. Sparse costs get a gradient at each of their entries, and nowhere else."""
        if not getattr(costs, "is_sparse", False):
            return self.attach(result, backward, a, b, costs)
        rows, columns, values = self.entries(costs)

        def at_entries(by_result: Floats, needed: tuple[bool, ...]) -> list[Floats | None]:
            u, v, by_costs = backward(by_result, needed)
            return [u, v, by_costs[rows, columns] if needed[2] and by_costs is not None else None]

        return self.attach(result, at_entries, a, b, values)

    def objective(
        self, result: Any, solver: Any, problem: Sequence[Any], normalized: bool = False
    ) -> Any:
        given = self._weights(problem)

        def backward(by_value: Floats, needed: tuple[bool, ...]) -> list[Floats | None]:
            found: list[Floats | None] = [None, None, None]
            if needed[0] or needed[1]:
                slopes = _by_weights(result, solver, normalized)
                slopes = weights.as_given(slopes, given, solver.balanced, normalized)
                for side, own in enumerate(slopes):
                    own = own * by_value[..., None]
                    found[side] = own if own.size == given[side].size else own.sum(axis=0)
            if needed[2] and problem[2].is_sparse:
                found[2] = result.sparse_plan * by_value.item()
            elif needed[2]:
                found[2] = result.plan * by_value[..., None, None]
            return found

        return self._attach_problem(result.objective, backward, *problem)

    def _weights(self, problem: Sequence[Any]) -> weights.Both:
        """Copies of a and b, with a grid's bins on one axis. None is uniform."""
        *sides, costs = problem
        shape = costs._size if isinstance(costs, Structured) else np.shape(costs)

        def read(side: Any, size: int) -> Floats:
            own = np.full(size, 1 / size) if side is None else np.array(numpy(side), np.float64)
            return own.ravel() if len(shape) == 2 else own

        return read(sides[0], shape[-2]), read(sides[1], shape[-1])

    def field(self, result: Transport, name: str, solver: Any, *problem: Any) -> Any:
        plan, given = result._solution, self._weights(problem)
        if name == "objective" or (name == "cost" and not isinstance(plan, GibbsPlan)):
            return self.objective(result, solver, problem)
        value = NUMPY.field(result, name, solver)
        places = NUMPY.entries(value)[:2] if inputs.is_sparse(value) else None

        def backward(by_result: Floats, needed: tuple[bool, ...]) -> list[Floats | None]:
            if not isinstance(plan, GibbsPlan):
                raise NotImplementedError(
                    "an exact plan has no gradient with respect to the weights here; "
                    "differentiate its cost, as emd2 gives it, or detach the plan"
                )
            if places is not None:
                what, remedy = "the gradient of a sparse plan", "differentiate the objective"
                memory.require(32 * math.prod(plan.shape), what, remedy)
                by_result = NUMPY.listed(*places, by_result, plan.shape).toarray()
            by_weights, by_costs = needed[0] or needed[1], np.zeros(plan.shape)
            adjoint = Adjoint(plan, by_result if name == "plan" else None, by_weights)
            factor = 1.0 if name == "plan" else by_result
            for rows, columns, block in adjoint.by_costs() if needed[2] else ():
                by_costs[np.ix_(rows, columns)] = factor * block
            if not by_weights:
                return [None, None, by_costs]
            u, v = weights.as_given(adjoint.by_weights(), given, solver.balanced, False)
            return [factor * u, factor * v, by_costs]

        # A small change of the costs keeps an exact plan.
        costs = problem[2] if isinstance(plan, GibbsPlan) else None
        numbers = value if places is None else value.data
        found = self._attach_problem(numbers, backward, problem[0], problem[1], costs)
        return found if places is None else self.listed(*places, found, plan.shape)

    def distances(self, cost: Points, x: Any, y: Any) -> Any:
        geometry = cost._geometry

        def backward(by_costs: Floats, needed: tuple[bool, ...]) -> list[Floats]:
            rows, columns = map(np.arange, geometry.shape)
            slopes = points.of_block(geometry, rows, columns, by_costs)
            both = zip(slopes, (cost.x, cost.y), strict=True)
            return [points.as_given(own, geometry, given, cost.metric) for own, given in both]  # type: ignore[arg-type]

        return self.attach(cost.matrix(), backward, x, y)

    def line_costs(self, x: Any, a: Any, y: Any, b: Any, power: float) -> Any:
        x_at, a_has, y_at, b_has = (np.array(numpy(v), np.float64) for v in (x, a, y, b))
        a_has, b_has = (side / side.sum(axis=-1, keepdims=True) for side in (a_has, b_has))
        solved = Lines(x_at, a_has, y_at, b_has, GapCost(power, math.inf))

        def backward(by_costs: Floats, needed: tuple[bool, ...]) -> list[Floats | None]:
            of_x, of_y = (slopes * by_costs[:, None] for slopes in solved.by_positions())
            if not (needed[1] or needed[3]):
                return [of_x, None, of_y, None]
            of_a, of_b = (
                slopes * by_costs[:, None] if shares.ndim == 2 else by_costs @ slopes
                for slopes, shares in zip(solved.potentials(), (a_has, b_has), strict=True)
            )
            return [of_x, of_a, of_y, of_b]

        return self.attach(solved.costs.copy(), backward, x, a, y, b)


TENSORS = Tensors()
