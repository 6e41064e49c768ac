"""Doctests import each module, so those on PyTorch are left out where it is missing."""

import importlib.util
from pathlib import Path

if importlib.util.find_spec("torch") is None:
    modules = Path(__file__).with_name("fastot").rglob("*.py")
    collect_ignore = [str(path) for path in modules if b"\nimport torch" in path.read_bytes()]
