"""The order in which a matrix is solved, and the size of its tiles.

Pairs are numbered row by row, and a tile is a range of these numbers. No value depends on its tile,
so tiles are free to follow the speed of the work.
"""

from typing import TypeVar

import numpy as np

from fastot._kernels.base.types import Ints

_FASTEST_GROWTH = 4.0
_Count = TypeVar("_Count", int, Ints)


class Order:
    """The pairs of an (n, m) matrix. With `mirror`, only those on and above the diagonal."""

    def __init__(self, shape: tuple[int, int], mirror: bool) -> None:
        self.shape, self.mirror = shape, mirror
        self.count = self.count_before(shape[0] * shape[1])
        if mirror:
            self._row_starts = self.count_before(shape[1] * np.arange(shape[0], dtype=np.int64))

    def count_before(self, entries: _Count) -> _Count:
        """The number of pairs among the matrix's first `entries`, in C order."""
        if not self.mirror:
            return entries
        row, column = divmod(entries, max(self.shape[1], 1))
        return entries - row * (row - 1) // 2 - np.minimum(row, column, dtype=np.int64)

    def places(self, tile: range) -> tuple[Ints, Ints]:
        """The rows and columns of a tile's pairs."""
        numbers = np.arange(tile.start, tile.stop, dtype=np.int64)
        if not self.mirror:
            return np.divmod(numbers, self.shape[1])
        rows = np.searchsorted(self._row_starts, numbers, "right") - 1
        return rows, numbers - self._row_starts[rows] + rows


class Pace:
    """The size of tile, from `least` to `most`, that takes about `seconds`."""

    def __init__(self, least: int, most: int, seconds: float = 0.5) -> None:
        self.least, self.most, self.seconds, self.size = least, most, seconds, least

    def observe(self, size: int, seconds: float) -> None:
        growth = min(self.seconds / max(seconds, 1e-9), _FASTEST_GROWTH)
        self.size = max(self.least, min(int(size * growth), self.most))
