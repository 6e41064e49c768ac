"""Calls that take arrays or tensors. PyTorch is imported only once a tensor appears."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastot._gradients.backend import NUMPY, Backend

Function = TypeVar("Function", bound=Callable[..., Any])
Given = tuple[tuple[Any, ...], dict[str, Any]]  # the arguments and the keywords of one call
Many = Callable[[list[Given]], list[Any]]


def has_tensor(values: Any, tensor: type) -> bool:
    """Whether there is one among the `values`, or in their tuples and lists."""
    for value in values:
        if type(value) is np.ndarray:
            continue
        if isinstance(value, tensor) or (is_nest(value) and has_tensor(value, tensor)):
            return True
    return False


def is_nest(value: Any) -> bool:
    """A list that starts with a number is an array, which is not worth searching."""
    if type(value) is list:
        return bool(value) and not isinstance(value[0], float | int)
    return isinstance(value, tuple)


def takes_tensors(
    function: Function,
    hints: frozenset[str] = frozenset(),
    many: Many | None = None,
    always: bool = False,
) -> Function:
    """Let a function of arrays give tensors for tensors, or `always`. See `bridge`.

    Its arguments that need gradients are tensors on the CPU, for which it has `backend_of`. The
    keywords in `hints` are dropped. `many` makes the calls under `vmap`, if they can share a solve.
    """

    @functools.wraps(function)
    def adapted(*args: Any, **keywords: Any) -> Any:
        if keywords and not hints.isdisjoint(keywords):
            keywords = {name: value for name, value in keywords.items() if name not in hints}
        if (torch := sys.modules.get("torch")) is not None:
            converts = always or has_tensor((*args, *keywords.values()), torch.Tensor)
            if converts or torch.compiler.is_compiling():
                from fastot._gradients import bridge

                return bridge.call(function, many, (args, keywords), converts)
        return function(*args, **keywords)

    return adapted  # type: ignore[return-value]


def backend_of(*arguments: Any) -> Backend:
    """Inside such a function: tensors if any of the arguments needs a gradient."""
    for argument in arguments:
        if type(argument) is not np.ndarray and getattr(argument, "requires_grad", False) is True:
            from fastot._gradients.tensors import TENSORS

            return TENSORS
    return NUMPY
