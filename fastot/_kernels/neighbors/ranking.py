"""The k best items of each query so far."""

from fastot._kernels.base.types import Floats, Ints
from fastot._runtime.compile import kernel


@kernel
def offer(distances: Floats, indices: Ints, pairs: Ints, values: Floats) -> None:
    """Offer the item ``pairs[1, p]`` to the row ``pairs[0, p]``, at the distance ``values[p]``.

    Rows stay sorted by (distance, index), so the order of the offers does not matter.
    """
    k = distances.shape[1]
    for p in range(values.size):
        near, who = distances[pairs[0, p]], indices[pairs[0, p]]
        value, item, place = values[p], pairs[1, p], k
        while place and (value, item) < (near[place - 1], who[place - 1]):
            place -= 1
            if place + 1 < k:
                near[place + 1], who[place + 1] = near[place], who[place]
        if place < k:
            near[place], who[place] = value, item
