"""The base of costs and metrics: frozen, comparable, hashable and picklable."""

import dataclasses
import inspect
from typing import Any, ClassVar, Self

import numpy as np

from fastot._model.inputs import is_sparse
from fastot._stored import State, Stored


class Value(Stored):
    """An object that is defined by its constructor's arguments, kept under the same names."""

    _parameters: ClassVar[dict[str, inspect.Parameter]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._parameters = dict(inspect.signature(cls).parameters)

    def _set(self, **attributes: object) -> None:
        self.__dict__.update(attributes)

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(
            f"{type(self).__name__} is frozen; use .replace({name}=...) to get a changed copy"
        )

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    @property
    def _arguments(self) -> State:
        return {name: getattr(self, name) for name in self._parameters}

    def replace(self, **changes: object) -> Self:
        """A copy with the given arguments changed."""
        return type(self)(**self._arguments | changes)

    def _state(self) -> State:
        return self._arguments

    def _restore(self, state: State) -> None:
        type(self).__init__(self, **state)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Value)
            and type(other) is type(self)
            and all(map(are_same, self._arguments.values(), other._arguments.values()))
        )

    def __hash__(self) -> int:
        parts = self._arguments.values()
        return hash(_outline(tuple(parts)))

    def __repr__(self) -> str:
        shown = []
        for name, parameter in self._parameters.items():
            value = self._arguments[name]
            text = _shown(value)
            if parameter.default is parameter.empty:
                shown.append(text)
            elif not are_same(value, parameter.default):
                shown.append(f"{name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_sparse(value)


def _outline(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple(map(_outline, value))
    return value.shape if _is_array(value) else value


def _shown(value: Any) -> str:
    if isinstance(value, tuple) and any(map(_is_array, value)):
        return f"({', '.join(map(_shown, value))})"
    return f"<array {value.shape}>" if _is_array(value) else repr(value)


def are_same(x: object, y: object) -> bool:
    """`==` for arguments. Sparse matrices must store the same entries, zeros included."""
    if is_sparse(x) and is_sparse(y):
        parts = "shape", "indptr", "indices", "data"
        return all(np.array_equal(getattr(x, part), getattr(y, part)) for part in parts)
    if isinstance(x, tuple) and isinstance(y, tuple):
        return len(x) == len(y) and all(map(are_same, x, y))
    if isinstance(x, np.ndarray) or isinstance(y, np.ndarray):
        return type(x) is type(y) and np.array_equal(np.asarray(x), np.asarray(y))
    return bool(x == y)
