"""Doctests import each module, so those on PyTorch are left out where it is missing."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    collect_ignore = [
        "fastot/torch.py",
        "fastot/_gradients/bridge.py",
        "fastot/_gradients/tensors.py",
    ]
