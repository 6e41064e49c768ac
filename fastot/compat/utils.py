"""POT's ``ot.utils``: costs and weights."""

from fastot.compat._utils import dist, unif

__all__ = ["dist", "unif"]
