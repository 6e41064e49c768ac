"""A whole call as one operation of PyTorch's. Needs ``fastot[torch]``.

Dtypes, devices, autocast, `torch.compile` and `torch.func` all end here. Inside, a call sees
arrays, and plain tensors on the CPU where gradients are needed. It builds a graph of its own on
these, which the backward pass differentiates. PyTorch's note "Extending torch.func with
autograd.Function" has the protocol.
"""

import contextlib
import dataclasses
import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from fastot._gradients.adapter import Given, Many, concerns, has_tensor, is_nest, takes_tensors
from fastot._gradients.tensors import as_tensor, coalesced, numpy
from fastot._model import inputs

if not hasattr(getattr(torch, "amp", None), "is_autocast_available"):
    raise ImportError(
        f"fastot takes tensors from PyTorch 2.4 on, not {torch.__version__}: pip install -U torch"
    )

from torch._dynamo.eval_frame import skip_code

_SLOT = object()  # stands for a tensor that was taken out of a nest

# All calls share this code, so `torch.compile` must skip it: compiled for each call and shape, it
# would soon reach the limit on recompiling. But `is_compiling` is false in a skipped frame. Where
# PyTorch lacks the other test, every call goes through `call`, which is never compiled.
_SHARED_CODE = takes_tensors(id).__code__, concerns.__code__
is_in_compiled_call = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: True)


def _map_given(change: Callable[[Any], Any], given: Given) -> Given:
    def visit(value: Any) -> Any:
        if is_nest(value):
            return (list if type(value) is list else tuple)(map(visit, value))
        return change(value) if value is _SLOT or isinstance(value, torch.Tensor) else value

    return visit(given[0]), {name: visit(value) for name, value in given[1].items()}


def _has_slot(value: Any) -> bool:
    return value is _SLOT or (is_nest(value) and any(map(_has_slot, value)))


def _is_stacked(tensor: Any) -> bool:
    """Under `vmap`, all are but the sparse ones, which every item shares."""
    return tensor.layout == torch.strided


def _leaf(tensor: Any) -> Any:
    own = tensor.detach().cpu()
    return (own if own.layout == torch.strided else coalesced(own)).requires_grad_()


def _map_result(
    change: Callable[[Any, bool], Any], value: Any, whole: bool, logged: bool = False
) -> Any:
    """Change the numbers of a result, and tell which are in a log.

    If `whole`, none stays lazy, and counts are among them.
    """
    if type(value) in (list, tuple):
        return type(value)(_map_result(change, part, whole, logged) for part in value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*_map_result(change, list(value), whole, logged))
    if isinstance(value, dict):
        return {key: _map_result(change, part, whole, True) for key, part in value.items()}
    if hasattr(value, "_numbers"):
        parts = value._numbers(whole).items()
        return dataclasses.replace(
            value, **{key: _map_result(change, part, whole, logged) for key, part in parts}
        )
    is_number = value is _SLOT or isinstance(value, torch.Tensor | np.ndarray | np.floating | float)
    is_number = is_number or (whole and type(value) is int)
    return change(value, logged) if is_number or inputs.is_sparse(value) else value


def _result_type(tensors: Sequence[Any]) -> tuple[Any, Any]:
    """Under autocast the dtype is at least float32, as that of PyTorch's own losses is."""
    device = next((x.device for x in tensors if x.device.type != "cpu"), torch.device("cpu"))
    floating = [x for x in tensors if x.is_floating_point()]
    kinds = [x.dtype for x in [x for x in floating if x.ndim] or floating]
    kinds = kinds or [torch.float64 if device.type == "cpu" else torch.get_default_dtype()]
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        kinds.append(torch.float32)
    return functools.reduce(torch.promote_types, kinds), device


def _stacks(numbers: Sequence[list[Any]], batch: tuple[int, ...]) -> list[Any]:
    """From the numbers of each item of `vmap`, which has no sparse tensors."""
    if len({tuple(x.shape for x in one) for one in numbers}) > 1:
        raise ValueError(
            "under vmap, the items' results must have equal lengths; leave out log, or use a loop"
        )
    return [
        torch.stack([x.to_dense() for x in same]).reshape((*batch, *same[0].shape))
        for same in zip(*numbers, strict=True)
    ]


@dataclasses.dataclass(eq=False)
class _Call:
    """Each of its tensors has `depth` leading axes from `vmap`, and so has each result."""

    function: Callable[..., Any]
    many: Many | None
    given: Given  # with slots
    tracked: list[bool]  # for each tensor
    records: bool  # whether gradients are enabled
    dtype: Any
    device: Any
    depth: int = 0

    def stacked(self, tensors: Sequence[Any]) -> "_Call":
        self._track(tensors)
        self.inner = dataclasses.replace(self, depth=self.depth + 1)
        return self.inner

    def _track(self, tensors: Sequence[Any]) -> None:
        """A transform's wrapper hides that the tensor in it needs gradients."""
        both = zip(self.tracked, tensors, strict=True)
        self.tracked = [known or (self.records and x.requires_grad) for known, x in both]

    def _items(self, tensors: Sequence[Any], values: list[Any], count: int) -> Iterator[Given]:
        rows = [
            list(value.reshape(count, *x.shape[self.depth :]))
            if self.depth and _is_stacked(x)
            else [value] * count
            for x, value in zip(tensors, values, strict=True)
        ]
        for k in range(count):
            own = iter([row[k] for row in rows])
            yield _map_given(lambda _, own=own: next(own), self.given)  # type: ignore[misc]

    def _solve(self, items: list[Given]) -> list[Any]:
        if self.depth and self.many:
            (args, keywords), names = self.given, self.many.arguments
            options = *args[len(names) :], *(keywords[key] for key in keywords.keys() - names)
            if not _has_slot(options):
                return self.many.solve(items)
        return [self.function(*args, **keywords) for args, keywords in items]

    def forward(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        self._track(tensors)
        self.devices = [x.device for x in tensors]
        values = [_leaf(x) if on else numpy(x) for x, on in zip(tensors, self.tracked, strict=True)]
        self.leaves = [x if isinstance(x, torch.Tensor) else None for x in values]
        batch = next((x.shape[: self.depth] for x in tensors if _is_stacked(x)), ())
        if 0 in batch:
            raise ValueError("fastot cannot map over an empty batch")
        with torch.enable_grad():
            results = self._solve(list(self._items(tensors, values, math.prod(batch))))
            forms, numbers, logs = zip(*map(self._taken_apart, results), strict=True)
            found = _stacks(numbers, batch) if self.depth else numbers[0]
        self.result = max(forms, key=lambda one: getattr(one, "status", "") == "Not converged")
        self.roots = [x if x.requires_grad else None for x in found]
        return tuple(map(self._handed_out, found, logs[0]))

    def _taken_apart(self, result: Any) -> tuple[Any, list[Any], list[bool]]:
        """The result with slots, its numbers as tensors, and which of these are in a log."""
        found, logs = [], []

        def take(value: Any, logged: bool) -> Any:
            found.append(value if isinstance(value, torch.Tensor) else as_tensor(value))
            logs.append(logged)
            return _SLOT

        return _map_result(take, result, self.depth > 0), found, logs

    def _handed_out(self, value: Any, logged: bool) -> Any:
        value = value.detach()
        if not value.is_floating_point():
            return value.to(self.device, torch.int64)
        if not (logged or self.dtype == torch.float64 or value.is_sparse) and value.numel():
            least, most = torch.aminmax(value)
            if (
                torch.finfo(self.dtype).max
                < (largest := max(-least.item(), most.item()))
                < math.inf
            ):
                raise ValueError(
                    f"a value of {largest:.6g} overflows {self.dtype}; rescale the input, or "
                    "convert it to a wider dtype"
                )
        return value.to(self.dtype).to(self.device)  # Not every device has float64.

    def backward(self, needed: Sequence[bool], by_results: Sequence[Any]) -> tuple[Any, ...]:
        """The gradients for the tensors that are `needed`."""
        wanted = [k for k, is_needed in enumerate(needed) if is_needed]
        if not all(self.tracked[k] for k in wanted):
            raise NotImplementedError("fastot has no gradients through nested torch.func.grad")
        both = zip(self.roots, by_results, strict=True)
        used = [
            (root, by.cpu().to(root.dtype))
            for root, by in both
            if root is not None and by is not None
        ]
        leaves = [self.leaves[k] for k in wanted]
        if used:
            roots, factors = zip(*used, strict=True)
            found = torch.autograd.grad(
                roots, leaves, factors, retain_graph=True, materialize_grads=True
            )
        else:
            found = map(torch.zeros_like, leaves)
        return tuple(x.detach().to(self.devices[k]) for k, x in zip(wanted, found, strict=True))

    @property
    def innermost(self) -> "_Call":
        return self.inner.innermost if "inner" in vars(self) else self


class _Kept(np.ndarray):
    """What a backward pass needs. It lives as long as the saved tensor that is made of it."""

    call: _Call
    tensors: tuple[Any, ...]


def _leading(size: int, axes: Sequence[int | None], tensors: Sequence[Any]) -> list[Any]:
    """The tensors of `vmap`, each with the batch as its first axis."""

    def stack(x: Any, axis: int | None) -> Any:
        if x is None or not _is_stacked(x):
            return x
        return x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)

    return list(map(stack, tensors, axes))


def _pack(tensor: Any) -> tuple[Any, int]:
    return tensor.detach(), tensor._version


def _unpack(packed: tuple[Any, int]) -> Any:
    if packed[0]._version != packed[1]:
        raise RuntimeError(
            "a tensor that this gradient needs was modified by an inplace operation; clone it first"
        )
    return packed[0]


def _own_hooks() -> contextlib.ExitStack:
    """Save tensors as they are. The caller's hooks, a checkpoint's too, would drop the solution."""
    stack = contextlib.ExitStack()
    with contextlib.suppress(
        RuntimeError
    ):  # `torch.func.grad` allows none, so the caller has none.
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_pack, _unpack))
    return stack


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *tensors: Any) -> tuple[Any, ...]:
        return call.forward(tensors)

    @staticmethod
    def setup_context(ctx: Any, given: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        call, kept = given[0].innermost, np.zeros(1).view(_Kept)
        kept.call, kept.tensors = given[0], given[1:]
        ctx.save_for_backward(torch.from_numpy(kept))  # PyTorch frees it after the last pass.
        ctx.kept = weakref.ref(kept)
        ctx.set_materialize_grads(False)
        if all(
            on or not needed
            for on, needed in zip(call.tracked, ctx.needs_input_grad[1:], strict=True)
        ):
            ctx.mark_non_differentiable(
                *(x for x, root in zip(results, call.roots, strict=True) if root is None)
            )

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, *by_results: Any) -> tuple[Any, ...]:
        kept, needed = ctx.kept(), ctx.needs_input_grad[1:]
        if kept is None:
            raise RuntimeError(
                "the first backward pass has freed this solution; pass retain_graph=True to it"
            )
        found = iter(_Slopes.apply(kept.call, needed, *kept.tensors, *by_results))
        return None, *(next(found) if is_needed else None for is_needed in needed)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> None:
        raise NotImplementedError(
            "fastot has no forward-mode derivatives; use backward(), or the reverse mode"
        )

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], call: _Call, *tensors: Any) -> tuple[Any, ...]:
        stacks = _leading(info.batch_size, axes[1:], tensors)
        results = _Solve.apply(call.stacked(tensors), *stacks)
        return results, (0,) * len(results)


class _Slopes(torch.autograd.Function):
    """It takes the call's tensors too, so that a second derivative fails and is not 0."""

    @staticmethod
    def forward(call: _Call, needed: tuple[bool, ...], *tensors: Any) -> tuple[Any, ...]:
        return call.backward(needed, tensors[len(needed) :])

    @staticmethod
    def setup_context(ctx: Any, given: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *by_gradients: Any) -> None:
        raise RuntimeError(
            "fastot has no second derivatives: its gradients come from the solution, and cannot "
            "be differentiated again; detach them, or do without create_graph=True"
        )

    @staticmethod
    def vmap(
        info: Any, axes: tuple[Any, ...], call: _Call, needed: tuple[bool, ...], *tensors: Any
    ) -> tuple[Any, ...]:
        count, stacks = len(needed), _leading(info.batch_size, axes[2:], tensors)
        if any(axis is not None for axis in axes[2 : 2 + count]):
            found = _Slopes.apply(call.inner, needed, *stacks)
        else:  # One solution and many cotangents, as in jacrev.
            rows = (
                [by if by is None else by[k] for by in stacks[count:]]
                for k in range(info.batch_size)
            )
            each = [_Slopes.apply(call, needed, *tensors[:count], *row) for row in rows]
            found = tuple(map(torch.stack, zip(*each, strict=True)))
        return found, (0,) * len(found)


@torch.compiler.disable
def call(function: Callable[..., Any], many: Many | None, given: Given, always: bool) -> Any:
    """The function's result, with tensors for its numbers if it is given any, or `always`."""
    for code in _SHARED_CODE:  # each time, since `torch.compiler.reset` may forget it
        skip_code(code)
    if not (always or has_tensor((*given[0], *given[1].values()), torch.Tensor)):
        return function(*given[0], **given[1])
    tensors: list[Any] = []
    slots = _map_given(lambda tensor: tensors.append(tensor) or _SLOT, given)  # type: ignore[func-returns-value]
    records = torch.is_grad_enabled()
    made = _Call(
        function,
        many,
        slots,
        [records and x.requires_grad for x in tensors],
        records,
        *_result_type(tensors),
    )
    with _own_hooks():
        results = iter(_Solve.apply(made, *tensors))
    return _map_result(lambda *_: next(results), made.innermost.result, False)
