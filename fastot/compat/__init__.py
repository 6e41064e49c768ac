"""POT's most used calls, on fastot's solvers: ``from fastot import compat as ot``.

The arguments, defaults and return shapes are POT's for NumPy input. Results are always float64.
"""

from typing import Any

from fastot.compat._entropic import sinkhorn, sinkhorn2
from fastot.compat._exact import emd, emd2
from fastot.compat._utils import dist, unif

__all__ = ["dist", "emd", "emd2", "sinkhorn", "sinkhorn2", "unif"]


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"fastot.compat has no {name!r}: it covers {', '.join(__all__)}; "
        "use fastot's own calls, or POT itself, for the rest"
    )
