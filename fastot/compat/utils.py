"""POT's ``ot.utils``: costs and weights."""

from fastot.compat._utils import dist, dist0, unif

__all__ = ["dist", "dist0", "unif"]
