"""The arguments of a call that may hold tensors. This does not import PyTorch."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeGuard

import numpy as np


class Many(NamedTuple):
    """How the calls under `vmap` share one solve, if only these `arguments` hold tensors.

    `solve` takes the function with its other arguments bound, and then a list for each of these.
    It gives a result for each call.
    """

    solve: Callable[..., Iterable[object]]
    arguments: tuple[str, ...]  # the function's first ones


def has_tensor(values: Iterable[object], tensor: type) -> bool:
    """Whether there is one among the `values`, or in their tuples and lists."""
    for value in values:
        if type(value) is np.ndarray:
            continue
        if isinstance(value, tensor) or (is_nest(value) and has_tensor(value, tensor)):
            return True
    return False


def is_nest(value: object) -> TypeGuard[list | tuple]:
    """A list that starts with a number is an array, which is not worth searching."""
    if type(value) is list:
        return bool(value) and not isinstance(value[0], float | int)
    return isinstance(value, tuple)
