"""Optional dependencies, imported on use."""

import importlib
from types import ModuleType


def load(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which of the package's extras provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this feature needs {module.partition('.')[0]}, which is not installed: "
            f'pip install "fastot[{extra}]"'
        ) from error
