"""Calls that take arrays or tensors. PyTorch is imported only once a tensor appears."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastot._gradients.backend import NUMPY, Backend

Function = TypeVar("Function", bound=Callable[..., Any])
Given = tuple[tuple[Any, ...], dict[str, Any]]  # the arguments and the keywords of one call

_BRIDGE = "fastot._gradients.bridge"


class Many(NamedTuple):
    """How the calls under `vmap` share one solve, if only these `arguments` hold tensors."""

    solve: Callable[[list[Given]], list[Any]]
    arguments: tuple[str, ...]  # the function's first ones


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


def concerns(torch: Any, given: Given) -> bool:
    """Whether PyTorch has a part in a call. The module may be old, half imported, or a mock."""
    if not isinstance(tensor := getattr(torch, "Tensor", None), type):
        return False
    return (
        getattr(getattr(torch, "compiler", None), "is_compiling", bool)()
        or getattr(sys.modules.get(_BRIDGE), "is_in_compiled_call", bool)()
        or has_tensor((*given[0], *given[1].values()), tensor)
    )


def takes_tensors(
    function: Function,
    hints: frozenset[str] = frozenset(),
    many: Many | None = None,
    always: bool = False,
) -> Function:
    """Let a function of arrays give tensors for tensors, or `always`. See `bridge`.

    Its arguments that need gradients are tensors on the CPU, for which it has `backend_of`. The
    keywords in `hints` are dropped.
    """

    @functools.wraps(function)
    def adapted(*args: Any, **keywords: Any) -> Any:
        if keywords:
            for name in hints.intersection(keywords):
                del keywords[name]
        torch = sys.modules.get("torch")
        if torch is not None and (always or concerns(torch, (args, keywords))):
            from fastot._gradients import bridge

            return bridge.call(function, many, (args, keywords), always)
        return function(*args, **keywords)

    return adapted  # type: ignore[return-value]


def backend_of(*arguments: Any) -> Backend:
    """Inside such a function: tensors if any of the arguments needs a gradient."""
    for argument in arguments:
        if type(argument) is not np.ndarray and getattr(argument, "requires_grad", False) is True:
            from fastot._gradients.tensors import TENSORS

            return TENSORS
    return NUMPY
