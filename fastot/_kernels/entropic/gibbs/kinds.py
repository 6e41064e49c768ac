"""What the iteration asks of a Gibbs kernel, for each kind. The choice is made while compiling."""

from typing import Any

from fastot._kernels.entropic.gibbs import gibbs, sample, separable, softmin, sparse, stream
from fastot._kernels.entropic.gibbs.gibbs import Gibbs
from fastot._kernels.entropic.gibbs.sample import Sample
from fastot._kernels.entropic.gibbs.separable import Separable
from fastot._kernels.entropic.gibbs.sparse import Sparse
from fastot._runtime.compile import generic, inline

Kernel = Any  # a Gibbs, a Separable or a Sparse; all have `base` and `floor`


@inline
def _never(kernel: Kernel) -> bool:
    return False


is_streamed = generic({Gibbs: gibbs.is_streamed, Separable: _never, Sparse: _never})
build = generic({Gibbs: stream.build, Separable: separable.build, Sparse: sparse.build})
sweep = generic({Gibbs: stream.sweep, Separable: separable.sweep, Sparse: sparse.sweep})
measure = generic({Gibbs: stream.measure, Separable: separable.measure, Sparse: sparse.measure})
column_minima = generic(
    {Gibbs: stream.column_minima, Separable: separable.column_minima, Sparse: sparse.column_minima}
)
soft_columns = generic(
    {Gibbs: softmin.soft_columns, Separable: separable.soft_columns, Sparse: sparse.soft_columns}
)
cost_at = generic({Gibbs: gibbs.block_cost, Separable: gibbs.block_cost, Sparse: sparse.cost_at})
spread = generic({Gibbs: gibbs.swap_spread, Separable: gibbs.swap_spread, Sparse: sparse.spread})

# For Newton's method.
round_trip = generic({Gibbs: stream.round_trip, Sparse: sparse.round_trip})
row_tiles = generic({Gibbs: gibbs.row_tiles, Sparse: sparse.row_tiles, Sample: sample.row_tiles})
tile_row = generic({Gibbs: gibbs.tile_row, Sparse: sparse.tile_row, Sample: sample.tile_row})
