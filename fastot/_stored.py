"""How objects are pickled.

THIS IS A STORED FORMAT, which docs/formats.md defines. A pickle names `blank` in this module, and
gives each object a label, a version, and a dict of plain values and other such objects. To change
what a class keeps, raise its `_version` and give `fastot._legacy` an upgrade from the last one.
"""

import dataclasses
import importlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

State = dict[str, Any]

UPGRADES: dict[tuple[str, int], Callable[[State], State]] = {}
"""From a label's state at one version to that at the next. Version 0 is an unversioned pickle."""

_CLASSES: dict[str, type] = {}


def blank(kind: str | type) -> object:
    """An object without a state: one of ours by its label, or one of a user's subclass."""
    if isinstance(kind, str):
        module, _, _ = kind.rpartition(".")
        if module in ("compat", "estimators"):  # These are imported on use.
            importlib.import_module(f"fastot.{module}")
        if kind not in _CLASSES:
            raise pickle.UnpicklingError(f"this pickle holds a {kind}, which needs a later fastot")
        kind = _CLASSES[kind]
    return kind.__new__(kind)  # type: ignore[call-overload]


def publish(module: str) -> None:
    """Let the private functions that a public module exports pickle under its name."""
    names = vars(sys.modules[module])
    for name in names["__all__"]:
        if inspect.isfunction(names[name]) and "._" in names[name].__module__:
            names[name].__module__ = module


class Stored:
    """An object that pickles as a versioned state, wherever its class is defined."""

    _stored_as: ClassVar[str]
    _version: ClassVar[int] = 1
    # The attributes in the state, which drops their leading underscores; by default, the fields.
    _kept: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "_stored_as" in vars(cls):
            _CLASSES[cls._stored_as] = cls

    def _attributes(self) -> Iterable[str]:
        return self._kept or (field.name for field in dataclasses.fields(self))  # type: ignore[arg-type]

    def _state(self) -> State:
        return {name.lstrip("_"): getattr(self, name) for name in self._attributes()}

    def _restore(self, state: State) -> None:
        vars(self).update({name: state[name.lstrip("_")] for name in self._attributes()})

    def __reduce__(self) -> tuple[object, ...]:
        is_ours = "_stored_as" in vars(type(self))
        return blank, (self._stored_as if is_ours else type(self),), (self._version, self._state())

    def __setstate__(self, stored: Any) -> None:
        version, state = (0, stored) if isinstance(stored, dict) else stored
        if version > self._version:
            raise pickle.UnpicklingError(
                f"this {self._stored_as} has format version {version}, which needs a later fastot"
            )
        for earlier in range(version, self._version):
            state = UPGRADES.get((self._stored_as, earlier), dict)(state)
        self._restore(state)
