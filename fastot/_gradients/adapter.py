"""Calls that take arrays or tensors. PyTorch is imported only once a tensor appears."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

import numpy as np

from fastot._gradients.backend import NUMPY, Backend
from fastot._gradients.calls import Many, has_tensor

Function = TypeVar("Function", bound=Callable[..., object])

_BRIDGE = "fastot._gradients.bridge"


def _concerns(torch: ModuleType, arguments: tuple[object, ...]) -> bool:
    """Whether PyTorch has a part in a call. The module may be old, half imported, or a mock."""
    if not isinstance(tensor := getattr(torch, "Tensor", None), type):
        return False
    return (
        getattr(getattr(torch, "compiler", None), "is_compiling", bool)()
        or getattr(sys.modules.get(_BRIDGE), "is_in_compiled_call", bool)()
        or has_tensor(arguments, tensor)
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
    def adapted(*args: object, **keywords: object) -> object:
        if keywords:
            for name in hints.intersection(keywords):
                del keywords[name]
        torch = sys.modules.get("torch")
        if torch is not None and (always or _concerns(torch, (*args, *keywords.values()))):
            from fastot._gradients import bridge  # which needs PyTorch

            return bridge.call(function, args, keywords, many, always, _SHARED_CODE)
        return function(*args, **keywords)

    return adapted  # type: ignore[return-value]


# All calls share this code, so `torch.compile` must skip it: compiled for each call and shape, it
# would soon reach the limit on recompiling.
_SHARED_CODE = takes_tensors(id).__code__, _concerns.__code__


def backend_of(*arguments: object) -> Backend:
    """Inside such a function: tensors if any of the arguments needs a gradient."""
    for argument in arguments:
        if type(argument) is not np.ndarray and getattr(argument, "requires_grad", False) is True:
            from fastot._gradients.tensors import TENSORS  # which needs PyTorch

            return TENSORS
    return NUMPY
