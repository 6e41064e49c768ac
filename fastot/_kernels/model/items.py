"""Collections of histograms as kernels see them."""

from typing import NamedTuple

from fastot._kernels.base.types import Floats, Indices, Ints
from fastot._kernels.model.ground import Side
from fastot._runtime.compile import inline


class Items(NamedTuple):
    """Histograms in compressed rows: item i is ``bins[starts[i] : starts[i + 1]]``."""

    starts: Ints
    bins: Indices  # rising within an item
    shares: Floats  # of the item's mass
    totals: Floats
    widest: int  # the most bins in one item

    def side(self, i: int) -> Side:
        """A view of item i. Kernels call `item` instead."""
        start, stop = self.starts[i], self.starts[i + 1]
        return Side(self.bins[start:stop], self.shares[start:stop])

    def sizes(self, chosen: Ints) -> Ints:
        """The non-empty bins of each of these items."""
        return self.starts[chosen + 1] - self.starts[chosen]


item = inline(Items.side)  # for `helper` callers only
