"""POT's ``ot.bregman``: entropic transport."""

from fastot.compat._barycenters import barycenter, convolutional_barycenter2d
from fastot.compat._entropic import empirical_sinkhorn_divergence, sinkhorn, sinkhorn2

__all__ = [
    "barycenter",
    "convolutional_barycenter2d",
    "empirical_sinkhorn_divergence",
    "sinkhorn",
    "sinkhorn2",
]
