"""A whole call as one operation in the caller's graph. Needs ``fastot[torch]``.

There are two graphs. The caller's has one node for the call, which is `_WholeCall`. Behind it,
`inner` runs the call on a private graph, and that node's backward pass differentiates this.

They cannot be one. A call reads its numbers between its steps, to check them and to solve, and it
computes in float64. But `torch.func` shows a tensor's numbers only inside an operation, and some
devices have no float64. So dtypes, devices, autocast, `torch.compile` and `torch.func` all end
here. PyTorch's note "Extending torch.func with autograd.Function" has the protocol.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fastot._gradients.calls import Many, has_tensor
from fastot._gradients.inner import Given, TensorCall, is_stacked, map_result, with_slots
from fastot._gradients.tensors import FunctionCtx

_frames = torch._C._dynamo.eval_frame


def _frame_callback() -> object:
    """For a PyTorch that tells the compiler's callback only when that is replaced, as 2.4 does."""
    callback = _frames.set_eval_frame(None)
    _frames.set_eval_frame(callback)
    return callback


# `is_compiling` is false in a frame that `torch.compile` skips, so those ask this.
is_in_compiled_call = getattr(_frames, "get_eval_frame_callback", _frame_callback)


class _VmapInfo(Protocol):
    batch_size: int


def _result_type(tensors: Sequence[Tensor]) -> tuple[torch.dtype, torch.device]:
    """Under autocast the dtype is at least float32, as that of PyTorch's own losses is."""
    device = next((x.device for x in tensors if x.device.type != "cpu"), torch.device("cpu"))
    floating = [x for x in tensors if x.is_floating_point()]
    kinds = [x.dtype for x in [x for x in floating if x.ndim] or floating]
    kinds = kinds or [torch.float64 if device.type == "cpu" else torch.get_default_dtype()]
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        kinds.append(torch.float32)
    return functools.reduce(torch.promote_types, kinds), device


class _Kept(np.ndarray):
    """What a backward pass needs. It lives as long as the saved tensor that is made of it."""

    call: TensorCall
    tensors: list[Tensor]


def _leading(size: int, axes: Sequence[int | None], tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors of `vmap`, each with the batch as its first axis."""

    def stack(x: Tensor, axis: int | None) -> Tensor:
        if x is None or not is_stacked(x):
            return x
        return x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)

    return list(map(stack, tensors, axes))


def _pack(tensor: Tensor) -> tuple[Tensor, int]:
    return tensor.detach(), tensor._version


def _unpack(packed: tuple[Tensor, int]) -> Tensor:
    tensor, version = packed
    if tensor._version != version:
        raise RuntimeError(
            "a tensor that this gradient needs was modified by an inplace operation; clone it first"
        )
    return tensor


def _own_hooks() -> contextlib.ExitStack:
    """Save tensors as they are. The caller's hooks, a checkpoint's too, would drop the solution."""
    stack = contextlib.ExitStack()
    with contextlib.suppress(RuntimeError):  # `torch.func.grad` allows none, so there are none.
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_pack, _unpack))
    return stack


class _WholeCall(torch.autograd.Function):
    @staticmethod
    def forward(call: TensorCall, *tensors: Tensor) -> tuple[Tensor, ...]:
        return call.forward(tensors)

    @staticmethod
    def setup_context(ctx: FunctionCtx, given: tuple, results: tuple[Tensor, ...]) -> None:
        kept = np.zeros(1).view(_Kept)
        kept.call, *kept.tensors = given
        ctx.save_for_backward(torch.from_numpy(kept))  # PyTorch frees it after the last pass.
        ctx.kept = weakref.ref(kept)
        ctx.set_materialize_grads(False)
        if (graph := kept.call.deepest.graph).reaches(ctx.needs_input_grad[1:]):
            both = zip(results, graph.roots, strict=True)
            ctx.mark_non_differentiable(*(x for x, root in both if root is None))

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: FunctionCtx, *by_results: Tensor) -> tuple[Tensor | None, ...]:
        kept, needed = ctx.kept(), ctx.needs_input_grad[1:]
        if kept is None:
            raise RuntimeError(
                "the first backward pass has freed this solution; pass retain_graph=True to it"
            )
        found = iter(_WholeBackward.apply(kept.call, needed, *kept.tensors, *by_results))
        return None, *(next(found) if is_needed else None for is_needed in needed)

    @staticmethod
    def jvp(ctx: FunctionCtx, *tangents: Tensor) -> None:
        raise NotImplementedError(
            "fastot has no forward-mode derivatives; use backward(), or the reverse mode"
        )

    @staticmethod
    def vmap(info: _VmapInfo, axes: tuple, call: TensorCall, *tensors: Tensor) -> tuple:
        stacks = _leading(info.batch_size, axes[1:], tensors)
        results = _WholeCall.apply(call.stacked(tensors), *stacks)
        return results, (0,) * len(results)


class _WholeBackward(torch.autograd.Function):
    """The backward pass reads numbers too, so it is an operation of its own.

    It takes the call's tensors as well, so that a second derivative fails and is not 0.
    """

    @staticmethod
    def forward(call: TensorCall, needed: tuple[bool, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        return call.graph.backward(needed, tensors[len(needed) :])

    @staticmethod
    def setup_context(ctx: FunctionCtx, given: tuple, results: tuple[Tensor, ...]) -> None:
        pass

    @staticmethod
    def backward(ctx: FunctionCtx, *by_gradients: Tensor) -> None:
        raise RuntimeError(
            "fastot has no second derivatives: its gradients come from the solution, and cannot "
            "be differentiated again; detach them, or do without create_graph=True"
        )

    @staticmethod
    def vmap(
        info: _VmapInfo, axes: tuple, call: TensorCall, needed: tuple[bool, ...], *tensors: Tensor
    ) -> tuple:
        count, stacks = len(needed), _leading(info.batch_size, axes[2:], tensors)
        if any(axis is not None for axis in axes[2 : 2 + count]):
            found = _WholeBackward.apply(call.deeper, needed, *stacks)
        else:  # One solution and many cotangents, as in jacrev.
            rows = (
                [by if by is None else by[k] for by in stacks[count:]]
                for k in range(info.batch_size)
            )
            each = [_WholeBackward.apply(call, needed, *tensors[:count], *row) for row in rows]
            found = tuple(map(torch.stack, zip(*each, strict=True)))
        return found, (0,) * len(found)


@torch.compiler.disable
def call(
    function: Callable[..., object],
    args: tuple[object, ...],
    keywords: dict[str, object],
    many: Many | None,
    always: bool,
    never_compiled: tuple[CodeType, ...],
) -> object:
    """The function's result, with tensors for its numbers if it is given any, or `always`."""
    for code in *never_compiled, _frame_callback.__code__:
        torch._dynamo.eval_frame.skip_code(code)  # each time, since a `reset` may forget it
    if not (always or has_tensor((*args, *keywords.values()), Tensor)):
        return function(*args, **keywords)
    (slots, tensors), records = with_slots(Given(args, keywords)), torch.is_grad_enabled()
    tracked = [records and x.requires_grad for x in tensors]
    made = TensorCall(function, many, slots, tracked, records, *_result_type(tensors))
    with _own_hooks():
        results = iter(_WholeCall.apply(made, *tensors))
    return map_result(lambda *_: next(results), made.deepest.result, False)
