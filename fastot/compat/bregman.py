"""POT's ``ot.bregman``: entropic transport."""

from fastot.compat._barycenters import barycenter, convolutional_barycenter2d
from fastot.compat._entropic import (
    empirical_sinkhorn_divergence,
    sinkhorn,
    sinkhorn2,
    sinkhorn_epsilon_scaling,
    sinkhorn_stabilized,
)

__all__ = [
    "barycenter",
    "convolutional_barycenter2d",
    "empirical_sinkhorn_divergence",
    "sinkhorn",
    "sinkhorn2",
    "sinkhorn_epsilon_scaling",
    "sinkhorn_stabilized",
]
