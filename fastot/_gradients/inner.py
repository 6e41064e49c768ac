"""A call on its private graph, behind the one operation of `bridge`. Needs ``fastot[torch]``.

The function sees arrays, and plain leaves on the CPU where gradients are needed. The tensors among
its results are the roots of the graph that it builds on those. The caller gets detached copies of
them, in the caller's dtype and on the caller's device.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fastot._gradients.calls import Many, is_nest
from fastot._gradients.tensors import as_tensor, coalesced, numpy
from fastot._model import inputs

_SLOT = object()  # stands for a tensor that was taken out of a nest


class Given(NamedTuple):
    """The arguments of one call."""

    args: tuple[object, ...]
    keywords: dict[str, object]

    def map(self, change: Callable[[object], object]) -> "Given":
        """Change its tensors, or its slots."""

        def visit(value: object) -> object:
            if is_nest(value):
                return (list if type(value) is list else tuple)(map(visit, value))
            return change(value) if value is _SLOT or isinstance(value, Tensor) else value

        keywords = self.keywords.items()
        return Given(tuple(map(visit, self.args)), {name: visit(x) for name, x in keywords})


def with_slots(given: Given) -> tuple[Given, list[Tensor]]:
    """The arguments without their tensors, and those."""
    tensors: list[Tensor] = []
    return given.map(lambda tensor: tensors.append(tensor) or _SLOT), tensors  # type: ignore[func-returns-value]


def _has_slot(value: object) -> bool:
    return value is _SLOT or (is_nest(value) and any(map(_has_slot, value)))


def map_result(
    change: Callable[[object, bool], object], value: Any, whole: bool, logged: bool = False
) -> Any:
    """Change the numbers of a result, and tell which are in a log.

    If `whole`, none stays lazy, and counts are among them.
    """
    if type(value) in (list, tuple):
        return type(value)(map_result(change, part, whole, logged) for part in value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map_result(change, list(value), whole, logged))
    if isinstance(value, dict):
        return {key: map_result(change, part, whole, True) for key, part in value.items()}
    if hasattr(value, "_numbers"):
        parts = value._numbers(whole).items()
        return dataclasses.replace(
            value, **{key: map_result(change, part, whole, logged) for key, part in parts}
        )
    is_number = value is _SLOT or isinstance(value, Tensor | np.ndarray | np.floating | float)
    is_number = is_number or (whole and type(value) is int)
    return change(value, logged) if is_number or inputs.is_sparse(value) else value


def is_stacked(tensor: Tensor) -> bool:
    """Under `vmap`, all are but the sparse ones, which every item shares."""
    return tensor.layout == torch.strided


def _leaf(tensor: Tensor) -> Tensor:
    own = tensor.detach().cpu()
    return (own if own.layout == torch.strided else coalesced(own)).requires_grad_()


def _stacks(numbers: Sequence[list[Tensor]], batch: tuple[int, ...]) -> list[Tensor]:
    """From the numbers of each item of `vmap`, which has no sparse tensors."""
    if len({tuple(x.shape for x in one) for one in numbers}) > 1:
        raise ValueError(
            "under vmap, the items' results must have equal lengths; leave out log, or use a loop"
        )
    return [
        torch.stack([x.to_dense() for x in same]).reshape((*batch, *same[0].shape))
        for same in zip(*numbers, strict=True)
    ]


class PrivateGraph(NamedTuple):
    """A leaf for each of the caller's tensors and a root for each result, or None if constant."""

    leaves: list[Tensor | None]
    roots: list[Tensor | None]
    devices: list[torch.device]  # of the caller's tensors

    def reaches(self, needed: Sequence[bool]) -> bool:
        """Whether each tensor whose gradient is `needed` has a leaf."""
        return all(x is not None for x, on in zip(self.leaves, needed, strict=True) if on)

    def backward(self, needed: Sequence[bool], by_results: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients for the tensors that are `needed`."""
        if not self.reaches(needed):
            raise NotImplementedError("fastot has no gradients through nested torch.func.grad")
        wanted = [k for k, is_needed in enumerate(needed) if is_needed]
        both = zip(self.roots, by_results, strict=True)
        used = [(x, by.cpu().to(x.dtype)) for x, by in both if x is not None and by is not None]
        leaves = [self.leaves[k] for k in wanted]
        if used:
            roots, factors = zip(*used, strict=True)
            found = torch.autograd.grad(
                roots, leaves, factors, retain_graph=True, materialize_grads=True
            )
        else:
            found = map(torch.zeros_like, leaves)
        return tuple(x.detach().to(self.devices[k]) for k, x in zip(wanted, found, strict=True))


@dataclasses.dataclass(eq=False)
class TensorCall:
    """Each of its tensors has `depth` leading axes from `vmap`, and so has each result.

    Each `vmap` passes the work to a `deeper` call. Only the `deepest` runs `forward`, which leaves
    its `graph`, and its `result` with slots.
    """

    function: Callable[..., object]
    many: Many | None
    given: Given  # with slots
    tracked: list[bool]  # for each tensor
    records: bool  # whether gradients are enabled
    dtype: torch.dtype  # of the results
    device: torch.device
    depth: int = 0

    def stacked(self, tensors: Sequence[Tensor]) -> Self:
        self._track(tensors)
        self.deeper = dataclasses.replace(self, depth=self.depth + 1)
        return self.deeper

    @property
    def deepest(self) -> Self:
        return self.deeper.deepest if "deeper" in vars(self) else self

    def _track(self, tensors: Sequence[Tensor]) -> None:
        """A transform's wrapper hides that the tensor in it needs gradients."""
        both = zip(self.tracked, tensors, strict=True)
        self.tracked = [known or (self.records and x.requires_grad) for known, x in both]

    def forward(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        self._track(tensors)
        values = [_leaf(x) if on else numpy(x) for x, on in zip(tensors, self.tracked, strict=True)]
        batch = next((x.shape[: self.depth] for x in tensors if is_stacked(x)), ())
        if 0 in batch:
            raise ValueError("fastot cannot map over an empty batch")
        with torch.enable_grad():
            results = self._solve(list(self._items(tensors, values, math.prod(batch))))
            forms, numbers, logs = zip(*map(self._taken_apart, results), strict=True)
            found = _stacks(numbers, batch) if self.depth else numbers[0]
        self.result = max(forms, key=lambda one: getattr(one, "status", "") == "Not converged")
        self.graph = PrivateGraph(
            leaves=[x if isinstance(x, Tensor) else None for x in values],
            roots=[x if x.requires_grad else None for x in found],
            devices=[x.device for x in tensors],
        )
        return tuple(map(self._handed_out, found, logs[0]))

    def _items(self, tensors: Sequence[Tensor], values: list, count: int) -> Iterator[Given]:
        rows = [
            list(value.reshape(count, *x.shape[self.depth :]))
            if self.depth and is_stacked(x)
            else [value] * count
            for x, value in zip(tensors, values, strict=True)
        ]
        for k in range(count):
            own = iter([row[k] for row in rows])
            yield self.given.map(lambda _, own=own: next(own))  # type: ignore[misc]

    def _solve(self, items: list[Given]) -> list[object]:
        if self.depth and self.many:
            bind, names = inspect.signature(self.function).bind, self.many.arguments
            first, *each = (bind(*x.args, **x.keywords).arguments for x in (self.given, *items))
            options = {name: value for name, value in first.items() if name not in names}
            if not _has_slot(tuple(options.values())):
                lists = ([one[name] for one in each] for name in names)
                return list(self.many.solve(functools.partial(self.function, **options), *lists))
        return [self.function(*args, **keywords) for args, keywords in items]

    def _taken_apart(self, result: object) -> tuple[object, list[Tensor], list[bool]]:
        """The result with slots, its numbers as tensors, and which of these are in a log."""
        found, logs = [], []

        def take(value: object, logged: bool) -> object:
            found.append(value if isinstance(value, Tensor) else as_tensor(value))
            logs.append(logged)
            return _SLOT

        return map_result(take, result, self.depth > 0), found, logs

    def _handed_out(self, value: Tensor, logged: bool) -> Tensor:
        value = value.detach()
        if not value.is_floating_point():
            return value.to(self.device, torch.int64)
        if not (logged or self.dtype == torch.float64 or value.is_sparse) and value.numel():
            least, most = torch.aminmax(value)
            largest = max(-least.item(), most.item())
            if torch.finfo(self.dtype).max < largest < math.inf:
                raise ValueError(
                    f"a value of {largest:.6g} overflows {self.dtype}; rescale the input, or "
                    "convert it to a wider dtype"
                )
        return value.to(self.dtype).to(self.device)  # Not every device has float64.
