"""A stable sort of finite floats that spreads them over buckets by value, instead of comparing."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices, signed, unsigned
from fastot._runtime.compile import allocating, helper, inline
from fastot._runtime.team import Team, stopped

_FEW = 16  # keys, which are left to insertion
_CACHED = 1 << 15  # A run of at most so many keys gets two buckets for each.
_STREAMS = 2048  # the buckets of a longer run: few enough that each one's end stays in the cache


class SortRoom(NamedTuple):
    keys: Floats
    order: Indices
    ends: Indices  # of the buckets
    runs: Indices  # a stack of (start, stop), still to be spread


@allocating
def sort_room(size: int) -> SortRoom:
    """Room to sort at most `size` keys."""
    return SortRoom(
        np.empty(size),
        np.empty(size, np.uint32),
        np.empty(2 * min(size, _CACHED), np.uint32),
        np.empty(2 * (size // _FEW + 1), np.uint32),
    )


@inline
def _spread(keys: Floats, order: Indices, room: SortRoom) -> int:
    """Group the keys into rising buckets, and return how many; 0 if they are in order already."""
    low = high = keys[0]
    rising = True
    for k in range(keys.size):
        room.keys[k], room.order[k] = keys[k], order[k]
        rising &= keys[k] >= high
        low, high = min(low, keys[k]), max(high, keys[k])
    if rising:
        return 0
    count, ends = 2 * keys.size if keys.size <= _CACHED else _STREAMS, room.ends
    width, last = high - low, count - 1.0
    for bucket in range(count):
        ends[bucket] = 0
    for key in keys:
        ends[unsigned(signed((key - low) / width * last))] += 1
    filled = 0
    for bucket in range(count):
        ends[bucket], filled = filled, filled + ends[bucket]
    for k in range(keys.size):
        bucket = unsigned(signed((room.keys[k] - low) / width * last))
        place = ends[bucket]
        keys[place], order[place], ends[bucket] = room.keys[k], room.order[k], place + 1
    return count


@helper
def sort(team: Team, keys: Floats, order: Indices, room: SortRoom) -> None:
    """Sort `keys` in place, and write to `order` where each one was."""
    for k in range(keys.size):
        order[k] = k
    runs = room.runs
    runs[0], runs[1], height = 0, keys.size, 2 * (keys.size > _FEW)
    while height:
        if stopped(team):
            return
        height -= 2
        first, last = signed(runs[height]), signed(runs[height + 1])
        start = first
        for bucket in range(_spread(keys[first:last], order[first:last], room)):
            stop = first + signed(room.ends[bucket])
            if stop - start > _FEW:
                runs[height], runs[height + 1] = start, stop
                height += 2
            start = stop
    for k in range(1, keys.size):  # No key is more than _FEW places from its own.
        key, origin, place = keys[k], order[k], k
        while place and keys[unsigned(place - 1)] > key:
            keys[unsigned(place)] = keys[unsigned(place - 1)]
            order[unsigned(place)] = order[unsigned(place - 1)]
            place -= 1
        keys[unsigned(place)], order[unsigned(place)] = key, origin
