"""The package's exceptions and warnings."""

import sys
import warnings
from types import FrameType


class InfeasibleError(ValueError):
    """The forbidden moves (costs of ``+inf``) leave no plan with the given marginals."""

    __module__ = "fastot"


class ConvergenceWarning(UserWarning):
    """An iteration ended short of its target. The message says by how much."""

    __module__ = "fastot"


def warn_not_converged(message: str) -> None:
    """Issue a `ConvergenceWarning` that points at the first caller outside the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] == "fastot":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
