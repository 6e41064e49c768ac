"""The package's exceptions and warnings."""

import sys
import warnings
from types import FrameType

from fastot._stored import State, Stored


class _Raised(Stored):
    args: tuple[object, ...]

    def _state(self) -> State:
        return {"args": self.args} | vars(self)

    def _restore(self, state: State) -> None:
        for name, value in state.items():
            setattr(self, name, value)


class InfeasibleError(_Raised, ValueError):
    """The forbidden moves (costs of ``+inf``) leave no plan with the given marginals."""

    _stored_as = "InfeasibleError"


class ConvergenceWarning(_Raised, UserWarning):
    """An iteration ended short of its target. The message says by how much."""

    _stored_as = "ConvergenceWarning"


def warn_not_converged(message: str) -> None:
    """Issue a `ConvergenceWarning` that points at the first caller outside the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] == "fastot":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
