"""The operations of a call's private graph: float64 results, with gradients from the solutions.

Needs ``fastot[torch]``. All tensors here are on the CPU; see `inner`.
"""

import numpy as np
import torch

from fastot._gradients.backend import NUMPY, Backend, Backward, Entries, Matrix, T, Values
from fastot._kernels.base.types import Floats
from fastot._model import inputs
from fastot._model.weights import BFLOAT16

if not hasattr(getattr(torch, "amp", None), "is_autocast_available"):
    raise ImportError(
        f"fastot takes tensors from PyTorch 2.4 on, not {torch.__version__}: pip install -U torch"
    )

from torch import Tensor
from torch.autograd.function import FunctionCtx


def coalesced(tensor: Tensor) -> Tensor:
    """A sparse tensor in COO layout. Repeated entries add up, as its gradient assumes."""
    if tensor.ndim != 2 or tensor.dense_dim():
        raise TypeError(
            f"a sparse tensor must have two axes, both sparse, which this one of shape "
            f"{tuple(tensor.shape)} has not; pass its to_dense(), with inf for a forbidden move"
        )
    return tensor.to_sparse_coo().coalesce()


def numpy(value: Tensor) -> Floats | Matrix:
    """A tensor's numbers as an array. Anything else stays as it is."""
    if not isinstance(value, Tensor):
        return value
    if value.layout != torch.strided:
        rows, columns, values = TENSORS.entries(coalesced(value.detach().cpu()).double())
        return NUMPY.listed(Entries(rows, columns, numpy(values)), value.shape)
    if value.dtype == torch.bfloat16:
        return value.detach().cpu().float().numpy().view(BFLOAT16)
    return value.detach().cpu().numpy(force=True)


def as_tensor(value: Matrix) -> Tensor:
    """Of an array or a sparse matrix. It may share the memory of an array."""
    if inputs.is_sparse(value):
        entries = NUMPY.entries(value)
        return TENSORS.listed(entries._replace(values=torch.tensor(entries.values)), value.shape)
    return torch.from_numpy(np.require(value, requirements=["C", "W"]))


class _Attached(torch.autograd.Function):
    """A result that NumPy has computed, with a backward pass in NumPy too."""

    @staticmethod
    def forward(ctx: FunctionCtx, result: Values, backward: Backward, *given: object) -> Tensor:
        ctx.backward_by_solution, ctx.shapes = backward, [getattr(x, "shape", ()) for x in given]
        return as_tensor(np.asarray(result, np.float64))

    @staticmethod
    def backward(ctx: FunctionCtx, by_result: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[2:]
        found = ctx.backward_by_solution(numpy(by_result), needed)
        each = zip(found, ctx.shapes, needed, strict=True)
        return None, None, *(torch.tensor(x).reshape(to) if on else None for x, to, on in each)


class _Balanced(torch.autograd.Function):
    """Between equal masses, a constant may pass from one side's gradient to the other's."""

    @staticmethod
    def forward(ctx: FunctionCtx, a: Tensor, b: Tensor, centred: bool) -> tuple[Tensor, Tensor]:
        ctx.centred = centred
        both = a.clone(), b.clone()
        ctx.mark_non_differentiable(
            *(x for x, on in zip(both, ctx.needs_input_grad, strict=False) if not on)
        )
        return both

    @staticmethod
    def backward(ctx: FunctionCtx, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor, None]:
        n, m, total = len(u), len(v), 0.0  # what each histogram's gradient then sums to
        if all(ctx.needs_input_grad[:2]) and not ctx.centred:
            total = (u.sum() / n + v.sum() / m) / (1 / n + v[0].numel() / m)
        return u - u.mean() + total / n, v - v.mean(0) + total / m, None


class Tensors(Backend):
    xp, tracks = torch, True

    def numpy(self, value: T) -> T | np.ndarray:
        return numpy(value)

    def array(self, value: Tensor, checked: Matrix = None) -> Tensor:
        if inputs.is_sparse(checked):
            return value.double() if isinstance(value, Tensor) else as_tensor(checked)
        if isinstance(value, Tensor) and value.numel():
            return (value if checked is None else value.reshape(checked.shape)).double()
        return torch.from_numpy(np.array(numpy(value) if checked is None else checked, np.float64))

    def precise(self, value: Tensor) -> Tensor:
        return value

    def balanced(self, a: Tensor, b: Tensor, centred: bool = False) -> tuple[Tensor, Tensor]:
        return _Balanced.apply(a, b, centred) if a.requires_grad or b.requires_grad else (a, b)

    def valued(self, formula: Tensor, value: float) -> Tensor:
        return value + (formula - formula.detach())

    def attach(self, result: Values, backward: Backward, *given: object) -> Tensor:
        return _Attached.apply(result, backward, *given)

    def entries(self, matrix: Tensor) -> Entries:
        rows, columns = matrix.indices().numpy()
        return Entries(rows, columns, matrix.values())

    def listed(self, entries: Entries, shape: tuple[int, int]) -> Tensor:
        rows, columns, values = entries
        places = torch.from_numpy(np.array([rows, columns], np.int64))
        return torch.sparse_coo_tensor(places, values, shape, check_invariants=False).coalesce()


TENSORS = Tensors()
