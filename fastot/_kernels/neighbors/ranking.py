"""From solved pairs to the k best items of each query."""

from fastot._kernels.base.nearest import Nearest, offer
from fastot._kernels.base.types import Floats, Ints
from fastot._runtime.compile import kernel


@kernel
def offer_pairs(nearest: Nearest, rows: Ints, items: Ints, values: Floats) -> None:
    """Offer ``items[p]`` to the query ``rows[p]``, at the distance ``values[p]``."""
    for p in range(values.size):
        offer(nearest.values[rows[p]], nearest.labels[rows[p]], values[p], items[p])
