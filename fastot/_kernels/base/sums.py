"""Sums that keep what their rounding loses."""

from fastot._runtime.compile import inline


@inline
def two_sum(x: float, y: float) -> tuple[float, float]:
    """Knuth's x + y, and exactly what its rounding lost."""
    head = x + y
    taken = head - x
    return head, (x - (head - taken)) + (y - taken)
