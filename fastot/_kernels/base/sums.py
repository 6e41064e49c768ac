"""Sums that keep what their rounding loses."""

from fastot._runtime.compile import inline


@inline
def two_sum(x: float, y: float) -> tuple[float, float]:
    """Knuth's x + y, and exactly what its rounding lost."""
    head = x + y
    taken = head - x
    return head, (x - (head - taken)) + (y - taken)


@inline
def accumulate(total: float, lost: float, term: float) -> tuple[float, float]:
    """Add a term to a compensated sum, whose value is ``total + lost``."""
    total, low = two_sum(total, term)
    return total, lost + low
