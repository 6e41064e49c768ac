"""L-BFGS: the latest steps, and how the gradient answered, correct a plain update's direction."""

from typing import NamedTuple

from fastot._kernels.entropic import vectors
from fastot._kernels.types import Floats
from fastot._runtime.compile import helper, inline

LENGTH = 8
ARRAYS = 2 * LENGTH


class Memory(NamedTuple):
    """A ring of (step, fall of the gradient). The number stored so far is passed beside it."""

    ring: Floats  # ARRAYS arrays, end to end
    curvature: Floats  # step · fall, for each entry
    shares: Floats  # scratch, one for each entry
    size: int  # of one array


@inline
def entry(memory: Memory, k: int) -> tuple[Floats, Floats]:
    """The k-th step and fall. For `helper` callers only."""
    both = memory.ring[k % LENGTH * 2 * memory.size :]
    return both[: memory.size], both[memory.size : 2 * memory.size]


@helper
def remember(memory: Memory, count: int, length: float, direction: Floats, fall: Floats) -> int:
    """Store a step of `length` along `direction`, if it met curvature. Return the new count."""
    curvature = length * vectors.dot(direction, fall)
    if not curvature > 1e-290:
        return count
    kept_step, kept_fall = entry(memory, count)
    vectors.set_scaled(kept_step, length, direction)
    vectors.set_scaled(kept_fall, 1.0, fall)
    memory.curvature[count % LENGTH] = curvature
    return count + 1


@helper
def discount(memory: Memory, count: int, gradient: Floats) -> None:
    """Take out of `gradient` what the stored steps explain."""
    for k in range(count - 1, max(count - LENGTH, 0) - 1, -1):
        step, fall = entry(memory, k)
        memory.shares[k % LENGTH] = vectors.dot(step, gradient) / memory.curvature[k % LENGTH]
        vectors.add_scaled(gradient, -memory.shares[k % LENGTH], fall)


@helper
def correct(memory: Memory, count: int, direction: Floats) -> None:
    """Add the stored steps to the update for a `discount`ed gradient."""
    for k in range(max(count - LENGTH, 0), count):
        step, fall = entry(memory, k)
        excess = vectors.dot(fall, direction) / memory.curvature[k % LENGTH]
        vectors.add_scaled(direction, memory.shares[k % LENGTH] - excess, step)
