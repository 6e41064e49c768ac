"""Estimators for scikit-learn's pipelines and searches. Needs ``fastot[sklearn]``.

Each module adapts the part of fastot that it is named after. `_base` holds what they share, and
`_measured` lets t-SNE use scikit-learn's own metrics.
"""

from fastot._runtime import extras as _extras

_extras.load("sklearn", "sklearn")

from fastot.estimators._linear import LinearTransport, PixelClouds  # noqa: E402
from fastot.estimators._neighbors import NeighborsClassifier, NeighborsTransformer  # noqa: E402
from fastot.estimators._svc import KernelSVC  # noqa: E402
from fastot.estimators._transport import TransportMap  # noqa: E402
from fastot.estimators._tsne import TSNE  # noqa: E402

__all__ = [
    "TSNE",
    "KernelSVC",
    "LinearTransport",
    "NeighborsClassifier",
    "NeighborsTransformer",
    "PixelClouds",
    "TransportMap",
]
