"""The interface of a Gibbs kernel: what the iterations ask of it, and each kind's answer.

The choice is made while compiling. The functions for `Gibbs` have the docstrings.
"""

import numpy as np

from fastot._kernels.entropic.gibbs import gibbs, sample, separable, softmin, sparse, stream
from fastot._kernels.entropic.gibbs.gibbs import Gibbs
from fastot._kernels.entropic.gibbs.sample import Sample
from fastot._kernels.entropic.gibbs.separable import Separable
from fastot._kernels.entropic.gibbs.sparse import Sparse
from fastot._kernels.model.block import Block
from fastot._runtime.compile import generic, inline
from fastot._runtime.team import Team

Kernel = Gibbs | Separable | Sparse  # All have `base` and `floor`.


@inline
def _yes(kernel: Kernel) -> bool:
    return True


@inline
def _no(kernel: Kernel) -> bool:
    return False


@inline
def _unknown(kernel: Kernel, team: Team, block: Block, depth: float) -> float:
    return np.nan


has_tiles = generic({Gibbs: _yes, Separable: _no, Sparse: _no})
# Whether its entries can be read one by one, as Newton's method needs.
has_entries = generic({Gibbs: _yes, Separable: _no, Sparse: _yes})
is_streamed = generic({Gibbs: gibbs.is_streamed, Separable: _no, Sparse: _no})
build = generic({Gibbs: stream.build, Separable: separable.build, Sparse: sparse.build})
sweep = generic({Gibbs: stream.sweep, Separable: separable.sweep, Sparse: sparse.sweep})
measure = generic({Gibbs: stream.measure, Separable: separable.measure, Sparse: sparse.measure})
swept_cost = generic({Gibbs: stream.swept_cost, Separable: _unknown, Sparse: _unknown})
column_minima = generic(
    {Gibbs: stream.column_minima, Separable: separable.column_minima, Sparse: sparse.column_minima}
)
soft_columns = generic(
    {Gibbs: softmin.soft_columns, Separable: separable.soft_columns, Sparse: sparse.soft_columns}
)
cost_at = generic({Gibbs: gibbs.block_cost, Separable: gibbs.block_cost, Sparse: sparse.cost_at})
spread = generic({Gibbs: gibbs.swap_spread, Separable: gibbs.swap_spread, Sparse: sparse.spread})

# For a kernel that `has_entries`, and for the sample of a streamed one.
row_tiles = generic({Gibbs: gibbs.row_tiles, Sparse: sparse.row_tiles, Sample: sample.row_tiles})
tile_row = generic({Gibbs: gibbs.tile_row, Sparse: sparse.tile_row, Sample: sample.tile_row})
