"""POT's ``ot.lp``: exact transport."""

from fastot.compat._barycenters import free_support_barycenter
from fastot.compat._exact import emd, emd2
from fastot.compat._lines import emd2_1d, emd_1d, wasserstein_1d, wasserstein_circle

__all__ = [
    "emd",
    "emd2",
    "emd2_1d",
    "emd_1d",
    "free_support_barycenter",
    "wasserstein_1d",
    "wasserstein_circle",
]
