"""The k nearest items that each query has met so far.

A query keeps them in a max-heap that is ordered by (distance, index). So the worst is in place 0,
and the order of the offers does not decide which are kept.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastot._kernels.base.types import Floats, unsigned
from fastot._runtime.compile import helper

Labels = NDArray[np.signedinteger]


class Nearest(NamedTuple):
    """A row of k for each query. A free place is at an infinite distance."""

    values: Floats  # the distances, or anything that rises with them
    labels: Labels  # the items' indices


@helper
def offer(values: Floats, labels: Labels, value: float, label: int) -> None:
    """Let a candidate replace the worst entry of one query's heap, if it is better."""
    if not (value < values[0] or (value == values[0] and label <= labels[0])):
        return
    at, child, size = unsigned(0), unsigned(1), unsigned(len(values))
    while child < size:
        other = min(child + unsigned(1), size - unsigned(1))
        a, b = values[child], values[other]
        child += unsigned((b > a) | ((b == a) & (labels[other] > labels[child])))
        if values[child] < value or (values[child] == value and labels[child] < label):
            break
        values[at], labels[at] = values[child], labels[child]
        at, child = child, child + child + unsigned(1)
    values[at], labels[at] = value, label
